"""Tell a model that is broken from one that was given inputs which it was not made for.

A guessed input that fails, or gives NaN, proves nothing by itself.
"""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.explain.search import earliest_bad
from onnxlint.evaluate.reference import Reference
from onnxlint.evaluate.run import EXACT, RunCounter
from onnxlint.evaluate.running.probe import Crash, Observation, Probe
from onnxlint.facts.idioms import steering
from onnxlint.ir.graph import Node, Value
from onnxlint.model.dtypes import ALL_FLOATS, FLOATS
from onnxlint.runtime.emulation.cuts import is_computed, whole
from onnxlint.runtime.emulation.runner import Feed, Outputs
from onnxlint.runtime.failures import RunError
from onnxlint.runtime.inputs.draws import Inputs

log = logging.getLogger(__name__)

_MOST_COMPARED = 8  # failing cases that another model is tried on


class NanOutput(NamedTuple):
    case: Case
    output: Value
    origin: Value  # the first value that holds NaN
    where: str  # on which inputs, in words


def outputs_of(other: Reference, case: Case, counter: RunCounter) -> Outputs | None:
    """What a source or a last version gives on a case, if it takes it."""
    cut = whole(other.typing.program)
    try:
        return other.run([case.feeds], cut.outputs, counter)[0] if case.feeds.keys() >= set(cut.inputs) else None
    except RunError:
        return None


def crash_that_others_avoid(probe: Probe, others: Sequence[tuple[str, Reference]]) -> Crash | None:
    """A case that the model fails on, and that one of these runs. Each comes with the words for it."""
    firsts = {crash.node: crash for crash in reversed(probe.crashes)}.values()
    varied = {id(crash): crash for crash in (*firsts, *probe.crashes)}.values()  # one at each node comes first
    for crash in list(varied)[:_MOST_COMPARED]:
        for words, other in others:
            if outputs_of(other, crash.case, probe.runs.counter):
                return crash._replace(note=f"{words} runs on these inputs")
    return None


def crash_on_any_input(probe: Probe, inputs: Inputs) -> Crash | None:
    """A failure that the sizes alone bring about, in a model that allows only one size for each input."""
    is_fixed = all(port.dims is not None and all(isinstance(dim, int) for dim in port.dims) for port in inputs.ports)
    if not is_fixed or not probe.crashes:
        return None
    first = probe.crashes[0]
    if first.node is None or not _is_beyond_inputs(probe, first.node):
        return None
    for number in (0, 1, 2):
        again = probe.run(Case({name: _filled(feed, number) for name, feed in first.case.feeds.items()}))
        if not isinstance(again, Crash) or again.failure != first.failure:
            return None
    return first._replace(
        note="no input can avoid this: all sizes are fixed, and the inputs' numbers play no part in it"
    )


def _is_beyond_inputs(probe: Probe, node: Node) -> bool:
    """Whether the node always runs, and the inputs' numbers decide neither its shapes nor its integers."""
    scope, facts = node.scope, probe.typing.facts
    while scope.owner and scope.is_function:
        scope = scope.owner.scope
    if scope.owner or node.bodies:
        return False
    from_inputs, reshaped = steering.computed_from_inputs(facts), steering.shaped_by_numbers(facts)
    integers = (value for value in node.inputs if facts.types.actual(value) not in ALL_FLOATS)
    return from_inputs.isdisjoint(integers) and reshaped.isdisjoint((*node.inputs, *node.outputs))


def _filled(feed: Feed, number: int) -> Feed:
    if isinstance(feed, list):
        return [np.asarray(_filled(part, number)) for part in feed]
    return feed if feed.dtype == object else np.full_like(feed, number)


def nan_output(
    probe: Probe, inputs: Inputs, runs: Sequence[Observation], others: Sequence[tuple[str, Reference]]
) -> NanOutput | None:
    """An output with NaN on a sample, where one of the other models has none, or on every plausible input."""
    for seen in runs:
        if not (names := _with_nan(probe, seen.outputs)):
            continue
        if not seen.case.is_generated and not seen.case.completed:
            return _traced(probe, seen.case, names[0], f"on the sample {seen.case.label}")
        for words, other in others:
            outputs = outputs_of(other, seen.case, probe.runs.counter)
            if outputs and not any(map(_has_nan, outputs.values())):
                return _traced(probe, seen.case, names[0], f"on inputs for which {words} gives none")
        for case in _in_other_ranges(seen.case, inputs):
            again = probe.run(case)
            names = [name for name in names if isinstance(again, Observation) and _has_nan(again.outputs[name])]
            if not names:
                break
        if names and seen.case.is_generated:
            return _traced(probe, seen.case, names[0], "on every kind of input that was tried")
    return None


def _in_other_ranges(case: Case, inputs: Inputs) -> Iterator[Case]:
    """Normal noise, and numbers in 0..1, 1..2 and -1..0: a root, a logarithm or an arc takes one of these."""
    if case.recipe is None:
        return
    yield Case(inputs.feeds(case.recipe._replace(draw=1, is_fraction=False, has_fractional_pictures=False)))
    floats = {port.value.name for port in inputs.ports if port.type in ALL_FLOATS}
    for draw, shift in enumerate((0, 1, -1), start=2):
        feeds = inputs.feeds(case.recipe._replace(draw=draw, is_fraction=True, flag=bool(draw % 2)))
        yield Case(
            {name: np.asarray(np.asarray(feed) + shift) if name in floats else feed for name, feed in feeds.items()}
        )


def _has_nan(arrays: Sequence[Feed]) -> bool:
    return any(np.asarray(array).dtype.kind == "f" and np.isnan(array).any() for array in arrays)


def _with_nan(probe: Probe, outputs: Outputs) -> list[str]:
    return [value.name for value in probe.typing.program.main.exit.inputs if _has_nan(outputs[value.name])]


def _traced(probe: Probe, case: Case, name: str, where: str) -> NanOutput:
    program, type_of = probe.typing.program, probe.typing.types.actual

    def with_nan(values: list[Value]) -> list[Value]:
        cut = probe.runs.cut._replace(outputs=tuple(value.name for value in values))
        (outputs,) = probe.runs.outputs(EXACT, [case], cut)
        return [value for value in values if _has_nan(outputs[value.name])]

    floats = [value for value in program.main.values.values() if is_computed(value) and type_of(value) in FLOATS]
    output = program.main.values[name]
    return NanOutput(case, output, earliest_bad(program, output, floats, with_nan), where)
