"""Make cases for real uses of a model that one sample or plain noise does not cover."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.analysis.facts.idioms.paths import uses_up_to_heavy_ops
from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.plan.planner import (
    TOKENS,
    CaseWithOutputs,
    InputPlanner,
    has_convolution_or_fft,
    has_nan,
    possible_sound_or_image_inputs,
)
from onnxlint.evaluate.plan.stress import RunCostEstimator
from onnxlint.ir.flow import pass_through_outputs, reachable_from
from onnxlint.ir.graph import Program, Value
from onnxlint.model.dtypes import ALL_FLOATS, HALVES
from onnxlint.ops import traits
from onnxlint.runtime.emulation.cuts import with_nested_nodes
from onnxlint.runtime.emulation.halves import round_to_half
from onnxlint.runtime.emulation.runner import Feeds, Outputs
from onnxlint.runtime.inputs.axes import AxisKind
from onnxlint.runtime.inputs.draws import (
    GeneratedInputKind,
    RandomInputRecipe,
    axis_sizes_in_feeds,
    fill_missing_inputs,
    synthesize_speech,
)
from onnxlint.runtime.inputs.ports import InputSpec
from onnxlint.runtime.inputs.roles import InputMeaning, InputRole

FAR_END = 8192  # positions; most models with rotary angles are made for at least as many
_SHORTEST_SOUND = 256  # samples: less holds no period of a voice
_STATE_WORDS = {"state", "cache", "memory", "h", "c", "key", "value"}
# These tell a state's input from its output, and nothing else.
_TURN_WORDS = {"past", "present", "values", "prev", "initial", "new", "next", "in", "input", "out", "output", "n"}


class RealisticCaseMaker:
    """Makes test inputs that imitate real use: decoding steps, very large token positions, and speech."""

    def __init__(self, planner: InputPlanner) -> None:
        self._planner, self._program, self._inputs = planner, planner.program, planner.inputs
        self.is_far_end_too_costly = False

    def make_extra_cases(self, base: InputCase, outputs: Outputs, *, has_angles: bool) -> list[InputCase]:
        """Make the realistic cases to run in addition to `base`, on which the model gave these `outputs`.

        Large token positions are tried only if the model `has_angles`, as in rotary position embeddings.
        """
        far = self._large_token_position_cases(base, outputs) if has_angles else ()
        return [*self._decoding_step_cases(base, outputs), *far, *self._synthetic_speech_cases(base)]

    def _yield_case_if_runs_without_nan(self, label: str, make: Callable[[], Feeds]) -> Iterator[CaseWithOutputs]:
        """Run the model on the inputs from `make`, and yield them with their outputs unless it fails or gives NaN."""
        tried = self._planner.try_case(lambda: InputCase(make(), label=label))
        if isinstance(tried, CaseWithOutputs) and not has_nan(tried.outputs):
            yield tried

    def _decoding_step_cases(self, base: InputCase, outputs: Outputs) -> Iterator[InputCase]:
        """Yield inputs for two decoding steps: a first one with an empty cache or state, and a later one.

        The later step is fed the cache or state that the first step returned.
        """
        inputs = self._inputs
        layouts = zip(
            inputs.ports, inputs.layouts.axis_sizes_or_kinds(axis_sizes_in_feeds(inputs, base.feeds).rank), strict=True
        )
        caches = [port for port, layout in layouts if AxisKind.PAST in layout]
        if not (handed_on := _match_states_to_outputs(self._program, inputs.ports, caches)):
            return
        first = next(self._first_decoding_step_cases(base, outputs, [] if caches else list(handed_on)), None)
        if first is None:
            return
        case, given = first
        if case is not base:
            yield case
        past = {
            port.value.name: _round_to_input_type(port, given[name][0])
            for port, name in handed_on.items()
            if given[name]
        }
        later = self._yield_case_if_runs_without_nan(
            "a later step", lambda: fill_missing_inputs(inputs, past) if caches else {**base.feeds, **past}
        )
        yield from (case for case, _ in later)

    def _first_decoding_step_cases(
        self, base: InputCase, outputs: Outputs, states: list[InputSpec]
    ) -> Iterator[CaseWithOutputs]:
        """Run and yield candidate inputs for a first decoding step.

        The recurrent `states` are set to zero. If there are none, the KV cache is empty, and the input is a prompt or a
        single token.
        """
        if states:
            zeros = {port.value.name: np.zeros_like(base.feeds[port.value.name]) for port in states}
            yield from self._yield_case_if_runs_without_nan("a first step", lambda: {**base.feeds, **zeros})
        elif base.is_generated and not axis_sizes_in_feeds(self._inputs, base.feeds).past:
            yield CaseWithOutputs(base, outputs)
        else:
            for length in (TOKENS, 1):
                yield from self._yield_case_if_runs_without_nan(
                    "a first step", partial(fill_missing_inputs, self._inputs, {}, length)
                )

    def _large_token_position_cases(self, base: InputCase, outputs: Outputs) -> Iterator[InputCase]:
        """Yield a case with very large token positions, if one runs.

        They are fed directly if they are an input, or else reached by a long sequence, unless that is too costly.
        """
        inputs, label = self._inputs, f"positions up to {FAR_END:,}"
        ports = (
            port
            for port, role in zip(inputs.ports, inputs.roles, strict=True)
            if role == InputRole(InputMeaning.POSITION)
        )
        if given := {port.value.name: np.asarray(base.feeds[port.value.name]) for port in ports}:
            if (shift := FAR_END - 1 - max(int(each.max(initial=0)) for each in given.values())) > 0:
                moved = {name: (each.astype(np.int64) + shift).astype(each.dtype) for name, each in given.items()}
                yield from (
                    case for case, _ in self._yield_case_if_runs_without_nan(label, lambda: {**base.feeds, **moved})
                )
            return
        sizes = axis_sizes_in_feeds(inputs, base.feeds)
        has_length = any(
            AxisKind.LENGTH in layout or AxisKind.PAST in layout
            for layout in inputs.layouts.axis_sizes_or_kinds(sizes.rank)
        )
        # A convolution or an FFT rules it out, as no image is that long.
        if not has_length or sizes.length + sizes.past >= FAR_END or has_convolution_or_fft(self._program):
            return
        recipe = RandomInputRecipe(GeneratedInputKind.ORDINARY, sizes)
        far = sizes._replace(batch=1, length=FAR_END, past=0)
        costs = RunCostEstimator(inputs, list(with_nested_nodes(self._program.main.nodes)), sizes, outputs)
        if costs.is_affordable(far):
            yield from (
                case
                for case, _ in self._yield_case_if_runs_without_nan(
                    label, lambda: inputs.generate_feeds(recipe._replace(sizes=far))
                )
            )
        else:
            self.is_far_end_too_costly = True

    def _synthetic_speech_cases(self, base: InputCase) -> Iterator[InputCase]:
        """A case in which each audio input is replaced by synthetic speech, as loud as in the base case."""
        names, voices = possible_sound_or_image_inputs(self._program, self._inputs), {}
        for port in (
            port for port in self._inputs.ports if port.value.name in names and _feeds_convolution_or_fft(port.value)
        ):
            sound = np.asarray(base.feeds[port.value.name])
            rows = sound.size // max(sound.shape[-1], 1) if sound.ndim else 0
            if (
                sound.ndim in (1, 2, 3)
                and sound.shape[-1] >= _SHORTEST_SOUND
                and rows == (len(sound) if sound.ndim > 1 else 1)
            ):
                wave = synthesize_speech(sound.shape[-1]) * np.sqrt(np.square(sound, dtype=np.float64).mean())
                voices[port.value.name] = _round_to_input_type(
                    port, np.broadcast_to(wave, sound.shape).astype(sound.dtype)
                )
        if voices:
            yield from (
                case
                for case, _ in self._yield_case_if_runs_without_nan("a voiced sound", lambda: {**base.feeds, **voices})
            )


def _feeds_convolution_or_fft(start: Value) -> bool:
    """Whether a convolution or a Fourier transform is among the first layers that read this input.

    That tells sound from an embedding vector, which would go to a MatMul.
    """
    return any(node.op in traits.FILTERS and slot == 0 for node, slot in uses_up_to_heavy_ops(start))


def _match_states_to_outputs(program: Program, ports: list[InputSpec], caches: list[InputSpec]) -> dict[InputSpec, str]:
    """Map each KV cache or recurrent state input to the name of the output that feeds it in the next step."""
    outputs = program.main.exit.inputs
    by_words = {_state_name_matching_key(value): value for value in outputs}
    found = {}
    for port in (port for port in ports if port.type in ALL_FLOATS):
        words = _state_name_matching_key(port.value)
        grown = reachable_from(
            [port.value], lambda value: (later for use in value.uses for later in pass_through_outputs(use))
        )
        candidates = [value for value in grown if value in outputs and port in caches]
        if words in by_words and (port in caches or not _STATE_WORDS.isdisjoint(words)):
            candidates.append(by_words[words])
        if candidates:
            found[port] = candidates[0].name
    return found


def _state_name_matching_key(value: Value) -> tuple[str, ...]:
    """The words of a name without those that tell input from output, so that `past.0.key` equals `present.0.key`."""
    name = re.sub("past_key_values|(?<=[a-z])N$|(?<=^[hc])n$", "", value.name).lower()
    return tuple(word for word in re.findall(r"[a-z]+|\d+", name) if word not in _TURN_WORDS)


def _round_to_input_type(port: InputSpec, array: NDArray[Any]) -> NDArray[Any]:
    return round_to_half(array, port.type) if port.type in HALVES else array
