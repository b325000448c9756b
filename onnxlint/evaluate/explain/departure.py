"""Find out why a model is off its reference before anything is rounded in the run."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from onnxlint.analysis.facts.idioms.mask_flow import LEAST_MASK
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.explain.origins import MOST_JUDGED_ALONE, OWN_SHARE
from onnxlint.evaluate.explain.search import LossySites, earliest_bad
from onnxlint.evaluate.judge.errors import Array, error_between
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.reference import Reference
from onnxlint.evaluate.result import Damage, Origin
from onnxlint.evaluate.run import Baseline, Version
from onnxlint.evaluate.twin import Twin
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import FLOATS
from onnxlint.model.proto import TensorProto
from onnxlint.precision.assignment import Assignment
from onnxlint.runtime.emulation.cuts import is_computed
from onnxlint.runtime.emulation.overrides import Overrides
from onnxlint.runtime.failures import RunError


def restoring(typing: Typing, constants: Mapping[Value, TensorProto]) -> Overrides:
    """The overrides that put other numbers into these constants, and leave all types as they are."""
    assignment = Assignment(typing)
    assignment.restores |= constants
    return Overrides(assignment)


def rounded_inputs(evaluator: Evaluator, reference: Reference, baseline: Baseline) -> tuple[list[Origin], Baseline]:
    """Find the inputs whose 16-bit type spoils a sample, and return them with a baseline on the rounded numbers."""
    names = list(dict.fromkeys(name for case in baseline.cases for name in case.unrounded))
    if not names:
        return [], baseline

    def with_rounded(some: Collection[str]) -> Baseline:
        unrounded = [{n: feed for n, feed in case.unrounded.items() if n not in some} for case in baseline.cases]
        cases = [case._replace(unrounded=kept) for case, kept in zip(baseline.cases, unrounded, strict=True)]
        return reference.baseline(evaluator, cases)._replace(cases=baseline.cases)

    sites, origins = (
        LossySites[str](evaluator, lambda some: evaluator.verdict_on(baseline, with_rounded(some).outputs)),
        [],
    )
    for (name,), _ in sites.causes(names, OWN_SHARE * evaluator.tolerance, lambda name, _: [name]):
        peak = max(float(np.abs(case.unrounded[name]).max()) for case in baseline.cases if name in case.unrounded)
        origins.append(Origin(evaluator.typing.program.main.values[name], Damage.INPUT, sites.effect([name]), peak))
    return origins, with_rounded(names)


def harmful_constants(
    evaluator: Evaluator, best: Baseline, lost: Mapping[Value, TensorProto], threshold: float
) -> Iterator[Origin]:
    """Find the lost constants that spoil the outputs even in exact arithmetic. `best` has them all restored."""

    def with_converted(some: Collection[Value]) -> Verdict:
        restored = {value: tensor for value, tensor in lost.items() if value not in some}
        return evaluator.verdict(best, Version((), restoring(evaluator.typing, restored)))

    def with_copies(constant: Value, suspects: Sequence[Value]) -> list[Value]:
        copies = [value for value in suspects if lost[value] == lost[constant]]  # one for each layer
        return copies if len(copies) > MOST_JUDGED_ALONE else [constant]

    sites = LossySites(evaluator, with_converted)
    for group, _ in sites.causes(list(lost), threshold, with_copies):
        yield from (Origin(value, Damage.CONSTANT, sites.effect(group), siblings=len(group) - 1) for value in group)


def first_apart(twin: Twin, reference: Reference, baseline: Baseline, gap: Verdict) -> Value | None:
    """The first value of a name that both models have, and that differs on the worst case. None if none is found."""
    evaluator, theirs = twin.evaluator, reference.typing.program.main.values
    errors = [each.error for each in gap.by_case] or [0.0]
    case = baseline.cases[errors.index(max(errors))]
    threshold = min(evaluator.tolerance, gap.error / 2)

    def apart_among(values: list[Value]) -> list[Value]:
        (expected,) = reference.run([case.feeds], [value.name for value in values], evaluator.runs.counter)
        pairs = zip(values, twin.values(case, values), strict=True)
        return [value for value, own in pairs if _error(expected[value.name][0], own) > threshold]

    shared = [
        value for value in twin.floats() if value.name in theirs and _is_float_result(reference, theirs[value.name])
    ]
    if not shared or (output := twin.typing.program.main.values.get(gap.output or "")) is None:
        return None
    with suppress(RunError):  # then it goes unnamed
        return earliest_bad(twin.typing.program, output, shared, apart_among)
    return None


def _is_float_result(reference: Reference, value: Value) -> bool:
    return is_computed(value) and reference.typing.types.actual(value) in FLOATS


def _error(expected: Array, actual: Array) -> float:
    """The error between two arrays, in which it makes no difference how low a mask is."""
    return error_between(np.maximum(expected, -LEAST_MASK), np.maximum(actual, -LEAST_MASK)).relative
