"""Find out why a model differs from its reference even when it is run with nothing rounded."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from onnxlint.analysis.facts.idioms.mask_flow import MIN_MASK_MAGNITUDE
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.explain.origins import MOST_JUDGED_ALONE, OWN_SHARE
from onnxlint.evaluate.explain.search import ErrorSourceSearch, find_earliest_bad_value
from onnxlint.evaluate.judge.errors import Array, error_between
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.result import ErrorOrigin, PrecisionLossKind
from onnxlint.evaluate.run import Baseline, RunConfiguration
from onnxlint.evaluate.twin import UnroundedModelRunner
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import FLOATS
from onnxlint.model.proto import TensorProto
from onnxlint.precision.assignment import Assignment
from onnxlint.runtime.emulation.cuts import is_neither_model_input_nor_stored
from onnxlint.runtime.emulation.overrides import EmulationOverrides
from onnxlint.runtime.failures import RunError


def overrides_restoring_constants(
    typing: TypeCheckResult, constants: Mapping[Value, TensorProto]
) -> EmulationOverrides:
    """The run overrides that replace these constants' data with the given tensors, and change no type."""
    assignment = Assignment(typing)
    assignment.restores |= constants
    return EmulationOverrides(assignment)


def find_harmful_input_rounding(
    evaluator: Evaluator, reference: ReferenceModel, baseline: Baseline
) -> tuple[list[ErrorOrigin], Baseline]:
    """Find the model inputs at which rounding a sample to 16 bits is enough to spoil the outputs.

    Returns them as error origins, and a new baseline: the reference's outputs on the rounded samples.
    """
    names = list(dict.fromkeys(name for case in baseline.cases for name in case.unrounded))
    if not names:
        return [], baseline

    def baseline_with_inputs_rounded(some: Collection[str]) -> Baseline:
        unrounded = [{n: feed for n, feed in case.unrounded.items() if n not in some} for case in baseline.cases]
        cases = [case._replace(unrounded=kept) for case, kept in zip(baseline.cases, unrounded, strict=True)]
        return reference.run_as_baseline(evaluator, cases)._replace(cases=baseline.cases)

    sites = ErrorSourceSearch[str](
        evaluator, lambda some: evaluator.judge_outputs(baseline, baseline_with_inputs_rounded(some).outputs)
    )
    origins = []
    for (name,), _ in sites.find_harmful_groups(names, OWN_SHARE * evaluator.tolerance, lambda name, _: [name]):
        peak = max(float(np.abs(case.unrounded[name]).max()) for case in baseline.cases if name in case.unrounded)
        origins.append(
            ErrorOrigin(
                evaluator.typing.program.main.values[name],
                PrecisionLossKind.INPUT,
                sites.verdict_with_rounding_only_at([name]),
                peak,
            )
        )
    return origins, baseline_with_inputs_rounded(names)


def find_harmful_constants(
    evaluator: Evaluator, best: Baseline, lost: Mapping[Value, TensorProto], threshold: float
) -> Iterator[ErrorOrigin]:
    """Find the constants, among those that a conversion changed, that spoil the outputs even in exact arithmetic.

    `lost` has their original tensors, and `best` is the run with all of them restored.
    """

    def judge_with_constants_rounded(some: Collection[Value]) -> Verdict:
        restored = {value: tensor for value, tensor in lost.items() if value not in some}
        return evaluator.run_and_judge(
            best, RunConfiguration((), overrides_restoring_constants(evaluator.typing, restored))
        )

    def group_with_equal_constants(constant: Value, suspects: Sequence[Value]) -> list[Value]:
        copies = [value for value in suspects if lost[value] == lost[constant]]  # one for each layer
        return copies if len(copies) > MOST_JUDGED_ALONE else [constant]

    sites = ErrorSourceSearch(evaluator, judge_with_constants_rounded)
    for group, _ in sites.find_harmful_groups(list(lost), threshold, group_with_equal_constants):
        yield from (
            ErrorOrigin(
                value, PrecisionLossKind.CONSTANT, sites.verdict_with_rounding_only_at(group), siblings=len(group) - 1
            )
            for value in group
        )


def first_value_unlike_reference(
    twin: UnroundedModelRunner, reference: ReferenceModel, baseline: Baseline, gap: Verdict
) -> Value | None:
    """The earliest tensor upstream of the worst output that differs from the reference's of the same name.

    They are compared on the inputs that gave the largest error. None if no such comparison can be made.
    """
    evaluator, theirs = twin.evaluator, reference.typing.program.main.values
    errors = [each.error for each in gap.by_case] or [0.0]
    case = baseline.cases[errors.index(max(errors))]
    threshold = min(evaluator.tolerance, gap.error / 2)

    def values_off_reference(values: list[Value]) -> list[Value]:
        (expected,) = reference.run([case.feeds], [value.name for value in values], evaluator.runs.counter)
        pairs = zip(values, twin.compute_values(case, values), strict=True)
        return [
            value for value, own in pairs if _error_with_masked_scores_clamped(expected[value.name][0], own) > threshold
        ]

    shared = [
        value
        for value in twin.computed_float_values()
        if value.name in theirs and _is_computed_float_value(reference, theirs[value.name])
    ]
    if not shared or (output := twin.typing.program.main.values.get(gap.output or "")) is None:
        return None
    with suppress(RunError):  # then it goes unnamed
        return find_earliest_bad_value(twin.typing.program, output, shared, values_off_reference)
    return None


def _is_computed_float_value(reference: ReferenceModel, value: Value) -> bool:
    return is_neither_model_input_nor_stored(value) and reference.typing.types.actual_type(value) in FLOATS


def _error_with_masked_scores_clamped(expected: Array, actual: Array) -> float:
    """The relative error between two arrays, with all very negative (masked) numbers treated as equal."""
    return error_between(np.maximum(expected, -MIN_MASK_MAGNITUDE), np.maximum(actual, -MIN_MASK_MAGNITUDE)).relative
