"""Find an output that holds NaN by the model's own fault, and not for inputs which it was not made for."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.explain.search import earliest_bad
from onnxlint.evaluate.plan.planner import has_nan
from onnxlint.evaluate.run import EXACT
from onnxlint.evaluate.running.crashes import Others, outputs_of
from onnxlint.evaluate.running.probe import Observation, Probe
from onnxlint.evaluate.running.resizing import Resize
from onnxlint.ir.graph import Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import ALL_FLOATS, FLOATS
from onnxlint.ops import traits
from onnxlint.runtime.emulation.cuts import is_computed
from onnxlint.runtime.emulation.runner import Feed, Feeds, Outputs
from onnxlint.runtime.inputs.draws import Inputs

_LARGE = 1000.0  # as pixels, prices and kelvins are


class NanOutput(NamedTuple):
    case: Case
    output: Value
    origin: Value  # the first value that holds NaN
    where: str  # on which inputs, in words


def nan_output(
    probe: Probe, inputs: Inputs, usual: Sequence[Observation], resizes: Sequence[Resize], others: Others
) -> NanOutput | None:
    """An output with NaN on a sample, where one of the other models has none, or on every plausible input."""
    for seen in usual:
        if not (outputs := _with_nan(probe.typing.program.main.exit.inputs, seen.outputs)):
            continue
        case, cases = seen.case, [seen.case]
        if not case.is_generated and not case.completed and (lasting := _without_missing_values(probe, case, outputs)):
            outputs, where = lasting, f"on the sample {case.label}"
        elif words := _other_without_nan(probe, case, others):
            where = f"on inputs for which {words} gives none"
        elif case.is_generated:
            cases += map(Case, _in_other_ranges(case, inputs))
            outputs, where = _on_any_input(probe, cases[1:], resizes, outputs), "on every kind of input that was tried"
        else:
            continue
        for output in outputs:
            if not _is_marker(probe, origin := _origin(probe, cases, output)):
                return NanOutput(case, output, origin, where)
    return None


def _with_nan(values: Sequence[Value], outputs: Outputs) -> list[Value]:
    return [value for value in values if has_nan({value.name: outputs[value.name]})]


def _still_with_nan(probe: Probe, case: Case, outputs: Sequence[Value]) -> list[Value]:
    seen = probe.run(case)
    return _with_nan(outputs, seen.outputs) if isinstance(seen, Observation) else []


def _without_missing_values(probe: Probe, sample: Case, outputs: list[Value]) -> list[Value]:
    """The outputs whose NaN is not just the sample's own, which stands for a missing value in a table."""
    gappy = {
        name: feed for name, feed in sample.feeds.items() if isinstance(feed, np.ndarray) and has_nan({"": [feed]})
    }
    filled = {name: np.where(np.isnan(feed), feed.dtype.type(1), feed) for name, feed in gappy.items()}
    return _still_with_nan(probe, Case({**sample.feeds, **filled}), outputs) if filled else outputs


def _other_without_nan(probe: Probe, case: Case, others: Others) -> str | None:
    results = ((words, outputs_of(other, case, probe.runs.counter)) for words, other in others)
    return next((words for words, outputs in results if outputs and not has_nan(outputs)), None)


def _on_any_input(probe: Probe, cases: Sequence[Case], resizes: Sequence[Resize], outputs: list[Value]) -> list[Value]:
    """The outputs that hold NaN on all these cases, and at other sizes too, since one row has no variance."""
    for seen in (seen for each in resizes for seen in (each.small, each.large)):
        outputs = _with_nan(outputs, seen.outputs)
    for case in cases:
        outputs = outputs and _still_with_nan(probe, case, outputs)
    return outputs


def _in_other_ranges(case: Case, inputs: Inputs) -> Iterator[Feeds]:
    """Normal noise; numbers in 0..1, 1..2 and -1..0; and large ones that rise or fall, as a box's corners do."""
    floats = [port.value.name for port in inputs.ports if port.type in ALL_FLOATS]
    random = np.random.default_rng(0)
    feeds = dict(case.feeds)
    sizes = {name: np.size(feeds[name]) for name in floats if isinstance(feeds[name], np.ndarray)}
    total = sum(sizes.values())
    rising = np.linspace(_LARGE, 2 * _LARGE, total)
    fractions = (random.random(total) + shift for shift in (0, 1, -1))
    for draw, numbers in enumerate((random.standard_normal(total), *fractions, rising, rising[::-1]), start=1):
        if case.recipe:  # for other ids and flags
            feeds = dict(inputs.feeds(case.recipe._replace(draw=draw, flag=bool(draw % 2))))
        parts = np.split(numbers, np.cumsum(list(sizes.values()), dtype=int))
        yield feeds | {name: _like(case.feeds[name], part) for name, part in zip(sizes, parts, strict=False)}


def _like(feed: Feed, numbers: Feed) -> Feed:
    return np.reshape(numbers, np.shape(feed)).astype(np.asarray(feed).dtype)


def _origin(probe: Probe, cases: Sequence[Case], output: Value) -> Value:
    """The first value with NaN on all the cases. An earlier one may only have met numbers outside its domain."""
    program, type_of = probe.typing.program, probe.typing.types.actual

    def with_nan(values: list[Value]) -> list[Value]:
        cut = probe.runs.cut._replace(outputs=tuple(value.name for value in values))
        return reduce(_with_nan, probe.runs.outputs(EXACT, cases, cut), values)

    floats = [value for value in program.main.values.values() if is_computed(value) and type_of(value) in FLOATS]
    return earliest_bad(program, output, floats, with_nan)


def _is_marker(probe: Probe, origin: Value) -> bool:
    """Whether a single stored NaN is copied into place, as a pose model marks the points that it has not found."""
    is_copied = origin.node is not None and origin.op in traits.MOVES
    sources = [origin, *origin.node.inputs] if origin.node and is_copied else [origin]
    for known in filter(None, map(probe.typing.facts.constants.known, sources)):
        is_single = all(source.tensor is not None and tensors.count(source.tensor) == 1 for source in known.sources)
        if is_single and np.isnan(known.numbers).any():
            return True
    return False
