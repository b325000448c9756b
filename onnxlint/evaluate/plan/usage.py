"""Cases for the ways in which a model is used, and that one sample or plain noise does not show."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.analysis.facts.idioms.paths import uses_up_to_layers
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.plan.planner import TOKENS, Planner, Tried, has_filters, has_nan, signals
from onnxlint.evaluate.plan.stress import Cost
from onnxlint.ir.flow import carried_to, closure
from onnxlint.ir.graph import Program, Value
from onnxlint.model.dtypes import ALL_FLOATS, HALVES
from onnxlint.ops import traits
from onnxlint.runtime.emulation.cuts import with_nested
from onnxlint.runtime.emulation.halves import rounded
from onnxlint.runtime.emulation.runner import Feeds, Outputs
from onnxlint.runtime.inputs.axes import Axis
from onnxlint.runtime.inputs.draws import DrawKind, Recipe, completed, sizes_of, voice
from onnxlint.runtime.inputs.ports import Port
from onnxlint.runtime.inputs.roles import Meaning, Role

FAR_END = 8192  # positions; most models with rotary angles are made for at least as many
_SHORTEST_SOUND = 256  # samples: less holds no period of a voice
_STATE_WORDS = {"state", "cache", "memory", "h", "c", "key", "value"}
# These tell a state's input from its output, and nothing else.
_TURN_WORDS = {"past", "present", "values", "prev", "initial", "new", "next", "in", "input", "out", "output", "n"}


class Usage:
    """Makes cases for the ways in which a model is really used: decoding steps, far positions and speech."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._program, self._inputs = planner, planner.program, planner.inputs
        self.is_far_end_too_costly = False

    def beside(self, base: Case, outputs: Outputs, *, has_angles: bool) -> list[Case]:
        """The cases to run beside `base`, which the model runs on with these outputs."""
        far = self._far_end(base, outputs) if has_angles else ()
        return [*self._steps(base, outputs), *far, *self._voiced(base)]

    def _tried(self, label: str, make: Callable[[], Feeds]) -> Iterator[Tried]:
        """Run a case, and yield it unless the model refuses it or turns it into NaN."""
        tried = self._planner.attempt(lambda: Case(make(), label=label))
        if isinstance(tried, Tried) and not has_nan(tried.outputs):
            yield tried

    def _steps(self, base: Case, outputs: Outputs) -> Iterator[Case]:
        """A first step with an empty cache or state, and a later one with what the model itself gave."""
        inputs = self._inputs
        layouts = zip(inputs.ports, inputs.layouts.at(sizes_of(inputs, base.feeds).rank), strict=True)
        caches = [port for port, layout in layouts if Axis.PAST in layout]
        if not (handed_on := _handed_on(self._program, inputs.ports, caches)):
            return
        if (first := next(self._first_steps(base, outputs, [] if caches else list(handed_on)), None)) is None:
            return
        case, given = first
        if case is not base:
            yield case
        past = {port.value.name: _held_in(port, given[name][0]) for port, name in handed_on.items() if given[name]}
        later = self._tried("a later step", lambda: completed(inputs, past) if caches else {**base.feeds, **past})
        yield from (case for case, _ in later)

    def _first_steps(self, base: Case, outputs: Outputs, states: list[Port]) -> Iterator[Tried]:
        """Cases for a first step: with these states at zero, or else with an empty cache and perhaps a prompt."""
        if states:
            zeros = {port.value.name: np.zeros_like(base.feeds[port.value.name]) for port in states}
            yield from self._tried("a first step", lambda: {**base.feeds, **zeros})
        elif base.is_generated and not sizes_of(self._inputs, base.feeds).past:
            yield Tried(base, outputs)
        else:
            for length in (TOKENS, 1):
                yield from self._tried("a first step", partial(completed, self._inputs, {}, length))

    def _far_end(self, base: Case, outputs: Outputs) -> Iterator[Case]:
        """A case with very large positions: given as an input, or else brought about by a long sequence."""
        inputs, label = self._inputs, f"positions up to {FAR_END:,}"
        ports = (port for port, role in zip(inputs.ports, inputs.roles, strict=True) if role == Role(Meaning.POSITION))
        if given := {port.value.name: np.asarray(base.feeds[port.value.name]) for port in ports}:
            if (shift := FAR_END - 1 - max(int(each.max(initial=0)) for each in given.values())) > 0:
                moved = {name: (each.astype(np.int64) + shift).astype(each.dtype) for name, each in given.items()}
                yield from (case for case, _ in self._tried(label, lambda: {**base.feeds, **moved}))
            return
        sizes = sizes_of(inputs, base.feeds)
        has_length = any(Axis.LENGTH in layout or Axis.PAST in layout for layout in inputs.layouts.at(sizes.rank))
        if (
            not has_length or sizes.length + sizes.past >= FAR_END or has_filters(self._program)
        ):  # no image is that long
            return
        recipe, far = Recipe(DrawKind.ORDINARY, sizes), sizes._replace(batch=1, length=FAR_END, past=0)
        if Cost(inputs, list(with_nested(self._program.main.nodes)), sizes, outputs).allows(far):
            yield from (case for case, _ in self._tried(label, lambda: inputs.feeds(recipe._replace(sizes=far))))
        else:
            self.is_far_end_too_costly = True

    def _voiced(self, base: Case) -> Iterator[Case]:
        """A voice in place of each row of sound, as loud as the base case."""
        names, voices = signals(self._program, self._inputs), {}
        for port in (port for port in self._inputs.ports if port.value.name in names and _is_filtered(port.value)):
            sound = np.asarray(base.feeds[port.value.name])
            rows = sound.size // max(sound.shape[-1], 1) if sound.ndim else 0
            if (
                sound.ndim in (1, 2, 3)
                and sound.shape[-1] >= _SHORTEST_SOUND
                and rows == (len(sound) if sound.ndim > 1 else 1)
            ):
                wave = voice(sound.shape[-1]) * np.sqrt(np.square(sound, dtype=np.float64).mean())
                voices[port.value.name] = _held_in(port, np.broadcast_to(wave, sound.shape).astype(sound.dtype))
        if voices:
            yield from (case for case, _ in self._tried("a voiced sound", lambda: {**base.feeds, **voices}))


def _is_filtered(start: Value) -> bool:
    """Whether the first layer that meets this input is a filter. A row that goes to a MatMul is an embedding."""
    return any(node.op in traits.FILTERS and slot == 0 for node, slot in uses_up_to_layers(start))


def _handed_on(program: Program, ports: list[Port], caches: list[Port]) -> dict[Port, str]:
    """For each cache or state, the output that a caller feeds to it in the next step."""
    outputs = program.main.exit.inputs
    by_words = {_own_words(value): value for value in outputs}
    found = {}
    for port in (port for port in ports if port.type in ALL_FLOATS):
        words = _own_words(port.value)
        grown = closure([port.value], lambda value: (later for use in value.uses for later in carried_to(use)))
        candidates = [value for value in grown if value in outputs and port in caches]
        if words in by_words and (port in caches or not _STATE_WORDS.isdisjoint(words)):
            candidates.append(by_words[words])
        if candidates:
            found[port] = candidates[0].name
    return found


def _own_words(value: Value) -> tuple[str, ...]:
    """The words of a name without those that tell input from output, so that `past.0.key` equals `present.0.key`."""
    name = re.sub("past_key_values|(?<=[a-z])N$|(?<=^[hc])n$", "", value.name).lower()
    return tuple(word for word in re.findall(r"[a-z]+|\d+", name) if word not in _TURN_WORDS)


def _held_in(port: Port, array: NDArray[Any]) -> NDArray[Any]:
    return rounded(array, port.type) if port.type in HALVES else array
