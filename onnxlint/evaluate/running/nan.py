"""Find an output that holds NaN by the model's own fault, and not because the inputs are unsuitable."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.explain.search import find_earliest_bad_value
from onnxlint.evaluate.plan.planner import has_nan
from onnxlint.evaluate.run import EXACT
from onnxlint.evaluate.running.crashes import Others, try_run_other_model
from onnxlint.evaluate.running.probe import ShapeRecordingRunner, SuccessfulRun
from onnxlint.evaluate.running.resizing import RunsAtTwoSizes
from onnxlint.ir.graph import Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import ALL_FLOATS, FLOATS
from onnxlint.ops import traits
from onnxlint.runtime.emulation.cuts import is_neither_model_input_nor_stored
from onnxlint.runtime.emulation.runner import Feed, Feeds, Outputs
from onnxlint.runtime.inputs.draws import InputGenerator

_LARGE = 1000.0  # as pixels, prices and kelvins are


class NanOutput(NamedTuple):
    case: InputCase
    output: Value
    origin: Value  # the first value that holds NaN
    where: str  # on which inputs, in words


def find_nan_output(
    probe: ShapeRecordingRunner,
    inputs: InputGenerator,
    usual: Sequence[SuccessfulRun],
    resizes: Sequence[RunsAtTwoSizes],
    others: Others,
) -> NanOutput | None:
    """Find an output that holds NaN by the model's own fault, or return None.

    That is NaN on a user's sample, on inputs for which one of the `others` (its source or its last version) gives none,
    or on every input tried.
    """
    for seen in usual:
        if not (outputs := _values_with_nan(probe.typing.program.main.exit.inputs, seen.outputs)):
            continue
        case, cases = seen.case, [seen.case]
        if (
            not case.is_generated
            and not case.completed
            and (lasting := _outputs_still_nan_on_clean_input(probe, case, outputs))
        ):
            outputs, where = lasting, f"on the sample {case.label}"
        elif words := _name_of_other_model_without_nan(probe, case, others):
            where = f"on inputs for which {words} gives none"
        elif case.is_generated:
            cases += map(InputCase, _feeds_with_other_value_ranges(case, inputs))
            outputs = _outputs_always_with_nan(probe, cases[1:], resizes, outputs)
            where = "on every kind of input that was tried"
        else:
            continue
        for output in outputs:
            if not _is_deliberate_nan(probe, origin := _first_value_with_nan(probe, cases, output)):
                return NanOutput(case, output, origin, where)
    return None


def _values_with_nan(values: Sequence[Value], outputs: Outputs) -> list[Value]:
    return [value for value in values if has_nan({value.name: outputs[value.name]})]


def _outputs_with_nan_on_case(probe: ShapeRecordingRunner, case: InputCase, outputs: Sequence[Value]) -> list[Value]:
    seen = probe.run(case)
    return _values_with_nan(outputs, seen.outputs) if isinstance(seen, SuccessfulRun) else []


def _outputs_still_nan_on_clean_input(
    probe: ShapeRecordingRunner, sample: InputCase, outputs: list[Value]
) -> list[Value]:
    """The `outputs` that still hold NaN after each NaN in the sample is replaced by 1.

    A sample may hold NaN on purpose, for the missing values of a table.
    """
    gappy = {
        name: feed for name, feed in sample.feeds.items() if isinstance(feed, np.ndarray) and has_nan({"": [feed]})
    }
    filled = {name: np.where(np.isnan(feed), feed.dtype.type(1), feed) for name, feed in gappy.items()}
    return _outputs_with_nan_on_case(probe, InputCase({**sample.feeds, **filled}), outputs) if filled else outputs


def _name_of_other_model_without_nan(probe: ShapeRecordingRunner, case: InputCase, others: Others) -> str | None:
    results = ((words, try_run_other_model(other, case, probe.runs.counter)) for words, other in others)
    return next((words for words, outputs in results if outputs and not has_nan(outputs)), None)


def _outputs_always_with_nan(
    probe: ShapeRecordingRunner, cases: Sequence[InputCase], resizes: Sequence[RunsAtTwoSizes], outputs: list[Value]
) -> list[Value]:
    """The outputs that hold NaN on all these cases, and in the runs at other sizes too.

    Other sizes matter because a single row has no variance, which alone can cause NaN.
    """
    for seen in (seen for each in resizes for seen in (each.small, each.large)):
        outputs = _values_with_nan(outputs, seen.outputs)
    for case in cases:
        outputs = outputs and _outputs_with_nan_on_case(probe, case, outputs)
    return outputs


def _feeds_with_other_value_ranges(case: InputCase, inputs: InputGenerator) -> Iterator[Feeds]:
    """Yield the case's feeds with the floats replaced by numbers from other ranges.

    These are normal noise; 0..1, 1..2 and -1..0; and large numbers that rise or fall, as a box's corners do.
    """
    floats = [port.value.name for port in inputs.ports if port.type in ALL_FLOATS]
    random = np.random.default_rng(0)
    feeds = dict(case.feeds)
    sizes = {name: np.size(feeds[name]) for name in floats if isinstance(feeds[name], np.ndarray)}
    total = sum(sizes.values())
    rising = np.linspace(_LARGE, 2 * _LARGE, total)
    fractions = (random.random(total) + shift for shift in (0, 1, -1))
    for draw, numbers in enumerate((random.standard_normal(total), *fractions, rising, rising[::-1]), start=1):
        if case.recipe:  # for other ids and flags
            feeds = dict(inputs.generate_feeds(case.recipe._replace(draw=draw, flag=bool(draw % 2))))
        parts = np.split(numbers, np.cumsum(list(sizes.values()), dtype=int))
        yield feeds | {
            name: _reshape_and_cast_like(case.feeds[name], part) for name, part in zip(sizes, parts, strict=False)
        }


def _reshape_and_cast_like(feed: Feed, numbers: Feed) -> Feed:
    return np.reshape(numbers, np.shape(feed)).astype(np.asarray(feed).dtype)


def _first_value_with_nan(probe: ShapeRecordingRunner, cases: Sequence[InputCase], output: Value) -> Value:
    """The earliest tensor upstream of `output` that holds NaN on all the cases.

    One with NaN on only some cases may just have been given numbers outside its op's domain.
    """
    program, type_of = probe.typing.program, probe.typing.types.actual_type

    def values_with_nan_on_all_cases(values: list[Value]) -> list[Value]:
        cut = probe.runs.cut._replace(outputs=tuple(value.name for value in values))
        return reduce(_values_with_nan, probe.runs.run_cases(EXACT, cases, cut), values)

    floats = [
        value
        for value in program.main.values.values()
        if is_neither_model_input_nor_stored(value) and type_of(value) in FLOATS
    ]
    return find_earliest_bad_value(program, output, floats, values_with_nan_on_all_cases)


def _is_deliberate_nan(probe: ShapeRecordingRunner, origin: Value) -> bool:
    """Whether the NaN is a copy of a scalar NaN constant, and so is meant to be there.

    A pose model, for example, marks in this way the points that it has not found.
    """
    is_copied = origin.node is not None and origin.producer_op in traits.MOVES
    sources = [origin, *origin.node.inputs] if origin.node and is_copied else [origin]
    for known in filter(None, map(probe.typing.facts.constants.known, sources)):
        is_single = all(
            source.stored_tensor is not None and tensors.element_count(source.stored_tensor) == 1
            for source in known.sources
        )
        if is_single and np.isnan(known.numbers).any():
            return True
    return False
