"""Find out why a model is off its reference before anything is rounded in the run."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.compare.comparator import BEYOND_NOISE, Truth
from onnxlint.compare.differences import Difference, difference
from onnxlint.compare.reference import Reference
from onnxlint.compare.search import LossySites, earliest_bad
from onnxlint.compare.trials import Trials
from onnxlint.facts.idioms.masks import LEAST_MASK
from onnxlint.ir.graph import Value
from onnxlint.measure.origins import MOST_JUDGED_ALONE, OWN_SHARE
from onnxlint.measure.result import Damage, Departure, Origin
from onnxlint.measure.twin import Twin
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS, HALVES
from onnxlint.model.proto import TensorProto
from onnxlint.precision.assignment import Assignment
from onnxlint.runtime.emulation.cuts import is_computed
from onnxlint.runtime.emulation.disturbances import constants_stored_as
from onnxlint.runtime.emulation.emitter import Variant
from onnxlint.runtime.failures import RunError
from onnxlint.typecheck.checker import Typing

# In an output with few numbers, two errors of one size may differ by a large factor by chance.
_ENOUGH_NUMBERS, _BEYOND_CHANCE = 100, 25
_BEYOND_ROUNDING = 2  # a quantiser that moves weights on purpose, as GPTQ does, ends up closer than rounding would
_MOST_HAND_WRITTEN = 16  # numbers in a constant that is no weight

Stale = tuple[Difference, Departure]


def restoring(typing: Typing, constants: Mapping[Value, TensorProto]) -> Variant:
    """The model with other numbers in these constants, and with all its types as they are."""
    assignment = Assignment(typing)
    assignment.restores |= constants
    return Variant(assignment)


def rounded_inputs(trials: Trials, reference: Reference, truth: Truth) -> tuple[list[Origin], Truth]:
    """The inputs whose type spoils a sample, and the truth on what the model is given, which no repair can change."""
    names = list(dict.fromkeys(name for case in truth.cases for name in case.unrounded))
    if not names:
        return [], truth

    def with_rounded(some: Collection[str]) -> Truth:
        unrounded = [{n: feed for n, feed in case.unrounded.items() if n not in some} for case in truth.cases]
        cases = [case._replace(unrounded=kept) for case, kept in zip(truth.cases, unrounded, strict=True)]
        return reference.truth(trials, cases)._replace(cases=truth.cases)

    sites, origins = LossySites[str](trials, lambda some: trials.compare(truth, with_rounded(some).outputs)), []
    for (name,), _ in sites.causes(names, OWN_SHARE * trials.tolerance, lambda name, _: [name]):
        peak = max(float(np.abs(case.unrounded[name]).max()) for case in truth.cases if name in case.unrounded)
        origins.append(Origin(trials.typing.program.main.values[name], Damage.INPUT, sites.effect([name]), peak))
    return origins, with_rounded(names)


def harmful_constants(
    trials: Trials, best: Truth, lost: Mapping[Value, TensorProto], threshold: float
) -> Iterator[Origin]:
    """Those that put even exact arithmetic off the `best` run, which has all of `lost` restored."""

    def with_converted(some: Collection[Value]) -> Difference:
        restored = {value: tensor for value, tensor in lost.items() if value not in some}
        return trials.difference(best, (), restoring(trials.typing, restored))

    def with_copies(constant: Value, suspects: Sequence[Value]) -> list[Value]:
        copies = [value for value in suspects if lost[value] == lost[constant]]  # one for each layer
        return copies if len(copies) > MOST_JUDGED_ALONE else [constant]

    sites = LossySites(trials, with_converted)
    for group, _ in sites.causes(list(lost), threshold, with_copies):
        yield from (Origin(value, Damage.CONSTANT, sites.effect(group), siblings=len(group) - 1) for value in group)


def departure(twin: Twin, reference: Reference, truth: Truth, exact: Truth, gap: Difference) -> Departure | None:
    """How the model departs from its reference. None if rounding the reference's weights does as much."""
    typing = twin.trials.typing
    foreign, compared = reference.originals.foreign(typing.program)
    if not foreign and _rounding_explains(twin.trials, reference, truth, gap):
        return None
    is_swapped = reference.is_16_bit and HALVES.isdisjoint(typing.types.table.values())
    first = None
    with suppress(RunError):  # then it goes unnamed
        first = first_apart(twin, reference, truth, exact, gap)
    return Departure(first, foreign, compared, is_swapped)


def _rounding_explains(trials: Trials, reference: Reference, truth: Truth, gap: Difference) -> bool:
    for rounding in _roundings(trials, reference):
        with suppress(RunError):
            converted = reference.truth(trials, truth.cases, rounding)
            if BEYOND_NOISE * trials.comparator.worst(truth, converted.outputs).harm >= gap.harm:
                return True
    return False


def _roundings(trials: Trials, reference: Reference) -> list[Variant]:
    halves = sorted(HALVES.intersection(trials.typing.program.stored_types))
    return [Variant(disturbances=constants_stored_as(reference.typing, half)) for half in halves]


def of_stale_halves(twin: Twin, reference: Reference, truth: Truth, exact: Truth) -> Stale | None:
    trials = twin.trials
    if trials.compare(truth, exact.outputs).error <= trials.goal:
        return None
    departure = Departure(None, *reference.originals.foreign(trials.typing.program), is_swapped=False)
    return of_stale_variant(twin, reference, truth, departure, _roundings(trials, reference))


def of_stale_variant(
    twin: Twin, reference: Reference, truth: Truth, departure: Departure, roundings: Sequence[Variant]
) -> Stale | None:
    """A tolerance is for rounding, and excuses no weights of another checkpoint.

    An optimiser changes weights too, so the outputs have to move clearly more than by `roundings` of the reference's.
    """
    trials = twin.trials
    weights = (value.tensor for value in departure.foreign if value.tensor is not None)
    if not roundings or all(tensors.count(tensor) <= _MOST_HAND_WRITTEN for tensor in weights):
        return None
    with suppress(RunError):  # then nothing is proved
        gap = trials.difference(truth, (), twin.variant)
        if gap.output is None or gap.error <= trials.goal:
            return None
        numbers = sum(array.size for outputs in truth.outputs for array in outputs[gap.output])
        factor = _BEYOND_ROUNDING if numbers >= _ENOUGH_NUMBERS else _BEYOND_CHANCE
        rounded = (reference.truth(trials, truth.cases, each).outputs for each in roundings)
        if all(gap.error > factor * trials.compare(truth, outputs).error for outputs in rounded):
            return gap, departure
    return None


def first_apart(twin: Twin, reference: Reference, truth: Truth, exact: Truth, gap: Difference) -> Value | None:
    trials, theirs = twin.trials, reference.typing.program.main.values
    runs = zip(truth.cases, truth.outputs, exact.outputs, strict=True)
    case = max(runs, key=lambda run: trials.comparator.plain(*run).error)[0]

    def apart_among(values: list[Value]) -> list[Value]:
        (expected,) = reference.run(trials, [case.feeds], [value.name for value in values], Variant())
        pairs = zip(values, twin.values(case, values), strict=True)
        return [value for value, own in pairs if _error(expected[value.name][0], own) > trials.tolerance]

    shared = [
        value for value in twin.floats() if value.name in theirs and _is_float_result(reference, theirs[value.name])
    ]
    output = trials.typing.program.main.values.get(gap.output or "")
    return earliest_bad(trials.typing.program, output, shared, apart_among) if output and shared else None


def _is_float_result(reference: Reference, value: Value) -> bool:
    return is_computed(value) and reference.typing.types.actual(value) in FLOATS


def _error(expected: NDArray[Any], actual: NDArray[Any]) -> float:
    """How low a mask is makes no difference."""
    old, new = ({"": [np.maximum(array, -LEAST_MASK)]} for array in (expected, actual))
    return difference(old, new).error
