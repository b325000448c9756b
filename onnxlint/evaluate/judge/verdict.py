"""Decide whether two sets of outputs agree: the judging function, its policy and its verdict."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from onnxlint.evaluate.cases import InputCase, InputTrustLevel
from onnxlint.evaluate.judge.errors import Array, ArrayDifference, error_between
from onnxlint.evaluate.judge.slices import (
    SLICE_MARGIN,
    WrongSlice,
    can_compare_by_slice,
    slice_flattened_by_quantizer,
    worst_failing_slice,
)
from onnxlint.evaluate.judge.unaligned import error_between_unaligned_outputs
from onnxlint.runtime.emulation.runner import Outputs

_GOAL = 0.1  # of the tolerance: a repair aims this low, so that other inputs and a GPU's own roundings stay within it
_MANY_NUMBERS = 1000  # in an output: chance does not make them all small
Place = tuple[str, int]  # an output, and one of its arrays


class DifferenceExcuse(StrEnum):
    """A reason why a difference between two runs is harmless, and does not count as an error.

    `excuses.py` has the condition for each.
    """

    MASKED = "masked positions"
    REDRAWN_NOISE = "redrawn quantisation noise"
    NEAR_TIES = "near ties"
    EXACT_ARITHMETIC = "agreement with exact arithmetic"
    BASELINE_NOISE = "the original's own rounding"
    OWN_NOISE = "the model's own noise"
    QUANTIZATION_NOISE = "ordinary quantisation noise"


class ComparisonPolicy(NamedTuple):
    """The settings that decide whether outputs agree, such as the tolerance and the differences to ignore."""

    tolerance: float
    excuses: frozenset[DifferenceExcuse] = frozenset()
    may_resize: frozenset[str] = frozenset()  # the outputs whose length the model's numbers decide
    may_shift: frozenset[str] = frozenset()  # those in which the least change moves all that follows, as in speech
    steps: Mapping[str, float | None] = {}  # by output of a quantised model: its step, None if dynamic, or else 0

    @property
    def repair_error_goal(self) -> float:
        """The error at which a search for a repair stops, well within the tolerance."""
        return _GOAL * self.tolerance

    @property
    def slice_tolerance(self) -> float:
        """The relative error above which a single row or plane of an output fails."""
        return self.tolerance + SLICE_MARGIN


class NoiseAllowance(NamedTuple):
    """How large a difference may be and still count as noise."""

    error: float = 0.0  # of a whole output
    slice_error: float = 0.0
    moves: Mapping[Place, Array] = {}  # how far each number may move


class OutputPair(NamedTuple):
    """The expected and the actual outputs on one set of inputs. Either may also hold intermediate tensors."""

    case: InputCase
    expected: Outputs
    actual: Outputs
    masked: Mapping[Place, Array] = {}  # the numbers that nobody reads
    allowance: NoiseAllowance = NoiseAllowance()
    pinned: Mapping[str, Array] = {}  # the inner values that the second run was given from the first

    def expected_and_actual_arrays(self, names: Collection[str]) -> Iterator[tuple[Place, Array, Array]]:
        """Yield ((output name, index), expected, actual) for each array of these outputs, zeroed where masked."""
        for name in names:
            for index, (old, new) in enumerate(zip(self.expected[name], self.actual[name], strict=False)):
                if (masked := self.masked.get((name, index))) is not None:
                    old, new = np.where(masked, 0, old), np.where(masked, 0, new)
                yield (name, index), old, new


class Verdict(NamedTuple):
    """The result of comparing two sets of outputs."""

    failed: bool = False
    error: float = 0.0  # of the worst output
    largest: float = 0.0  # absolute difference, among finite numbers
    output: str | None = None  # the worst, if any differs
    bad_slice: WrongSlice | None = None  # one that fails, however well the whole output agrees
    shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # expected and actual, if they differ
    is_unaligned: bool = False  # the error is one that needs no alignment
    is_noise: bool = False  # the error is past the tolerance, and within the allowance
    unjudged: tuple[str, ...] = ()  # the outputs that differ, on inputs that prove nothing about them
    excuses: tuple[DifferenceExcuse, ...] = ()  # those that made a difference
    raw_error: float = 0.0  # before them
    by_case: Sequence["Verdict"] = ()

    @property
    def worst_error(self) -> float:
        """The larger of the worst output's error and a failing slice's error. Searches try to lower this.

        An output's error counts as 0 if it was excused as noise.
        """
        return max(0.0 if self.is_noise else self.error, self.bad_slice.error if self.bad_slice else 0.0)


NO_OUTPUTS = Verdict(failed=True, error=math.inf, raw_error=math.inf)  # of a run that fails


def judge_output_pairs(pairs: Sequence[OutputPair], names: Collection[str], policy: ComparisonPolicy) -> Verdict:
    """Compare the named outputs on each case, whole and slice by slice. The worst case counts."""
    pooled = _pooled_errors_of_small_outputs(pairs, names)
    verdicts = [_judge_case(pair, names, policy, pooled if pair.case.is_plain_random_input else {}) for pair in pairs]
    if not all(pair.case.is_generated for pair in pairs):  # what a sample has judged is not left unjudged
        verdicts = [v._replace(unjudged=()) if p.case.is_generated else v for p, v in zip(pairs, verdicts, strict=True)]
    return merge_verdicts(verdicts)


def merge_verdicts(verdicts: Sequence[Verdict]) -> Verdict:
    """Merge the verdicts on several sets of inputs into one: the worst of them.

    It also lists, from all of them, the reasons for ignoring differences and the outputs left unjudged.
    """
    real = [each for each in verdicts if each.failed or not each.is_noise] or verdicts
    return max(real, key=lambda each: (each.failed, each.worst_error))._replace(
        error=max(each.error for each in real),
        raw_error=max(each.raw_error for each in verdicts),
        unjudged=tuple(dict.fromkeys(name for each in verdicts for name in each.unjudged)),
        excuses=tuple(dict.fromkeys(excuse for each in verdicts for excuse in each.excuses)),
        by_case=verdicts,
    )


def _judge_case(
    pair: OutputPair, names: Collection[str], policy: ComparisonPolicy, pooled: Mapping[str, ArrayDifference]
) -> Verdict:
    verdict, aligned = Verdict(), []
    for name in names:
        if len(pair.expected[name]) != len(pair.actual[name]):
            verdict = verdict._replace(error=math.inf, output=name)
    for place, old, new in pair.expected_and_actual_arrays(names):
        name = place[0]
        error, largest = pooled.get(name) or error_between(old, new)
        if is_unaligned := error > policy.tolerance and _may_be_unaligned(name, old, new, policy):
            if pair.case.is_generated:  # a made-up voice or picture is off by any measure
                verdict = verdict._replace(unjudged=(*verdict.unjudged, name))
                continue
            error = error_between_unaligned_outputs(old, new)
        elif error and name not in pooled and can_compare_by_slice(old, new):
            aligned.append((place, old, new))
        if error > verdict.error:
            shapes = None if old.shape == new.shape or math.isfinite(error) else (old.shape, new.shape)
            verdict = verdict._replace(error=error, output=name, shapes=shapes, is_unaligned=is_unaligned)
        verdict = verdict._replace(largest=max(verdict.largest, largest))
    verdict = verdict._replace(raw_error=verdict.error)
    if verdict.error > max(policy.tolerance, pair.allowance.error):
        return _fail_unless_inputs_implausible(verdict, pair.case)
    verdict = verdict._replace(is_noise=verdict.error > policy.tolerance)
    for place, old, new in aligned:
        if bad_slice := _find_failing_slice(place, old, new, pair.allowance, policy):
            return _fail_unless_inputs_implausible(verdict._replace(output=place[0], bad_slice=bad_slice), pair.case)
    return verdict


def _fail_unless_inputs_implausible(verdict: Verdict, case: InputCase) -> Verdict:
    if case.trust is InputTrustLevel.DOUBTFUL:
        return Verdict(unjudged=(verdict.output or "",), raw_error=verdict.raw_error)
    return verdict._replace(failed=True)


def _may_be_unaligned(name: str, old: Array, new: Array, policy: ComparisonPolicy) -> bool:
    """Whether the output may be right but shifted or resized. An empty or non-finite one is simply wrong."""
    is_there = new.size > 0 and old.ndim == new.ndim and (new.dtype.kind != "f" or bool(np.isfinite(new).all()))
    return is_there and name in (policy.may_shift if old.shape == new.shape else policy.may_resize)


def _find_failing_slice(
    place: Place, old: Array, new: Array, allowance: NoiseAllowance, policy: ComparisonPolicy
) -> WrongSlice | None:
    name = place[0]
    if name in policy.steps:
        step = policy.steps[name]
        if step is None:
            step = _dynamic_quantization_step(new)
        if wiped_out := slice_flattened_by_quantizer(name, old, new, step):
            return wiped_out
    return worst_failing_slice(
        name, old, new, max(policy.slice_tolerance, allowance.slice_error), allowance.moves.get(place)
    )


def _dynamic_quantization_step(numbers: Array) -> float:
    """The step that DynamicQuantizeLinear would choose for these numbers."""
    finite = numbers[np.isfinite(numbers)]
    return float(finite.max(initial=0) - finite.min(initial=0)) / 255


def _pooled_errors_of_small_outputs(pairs: Sequence[OutputPair], names: Collection[str]) -> dict[str, ArrayDifference]:
    """The error of each small output, computed over all the ordinary random cases together.

    In a single case the output may be near 0 by chance, which would inflate its relative error.
    """
    pool = [pair for pair in pairs if pair.case.is_plain_random_input]
    pooled = {}
    for name in names if len(pool) > 1 else ():
        if min(sum(array.size for array in pair.expected[name]) for pair in pool) >= _MANY_NUMBERS:
            continue
        arrays = [(old, new) for pair in pool for _, old, new in pair.expected_and_actual_arrays([name])]
        if arrays and all(old.shape == new.shape for old, new in arrays):
            olds, news = (np.concatenate([array.ravel() for array in side]) for side in zip(*arrays, strict=True))
            pooled[name] = error_between(olds, news)
    return pooled
