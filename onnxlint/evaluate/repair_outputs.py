"""Compare repairs of a model with a version of it that is known to be right, both in true 16-bit arithmetic.

That version is called the *original* here. If the model itself does not load, its widest repair stands for it.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import StrEnum
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate import policies
from onnxlint.evaluate.cases import InputCase, InputTrustLevel
from onnxlint.evaluate.evaluator import Evaluator, WatchedInnerValues
from onnxlint.evaluate.judge.verdict import (
    NO_OUTPUTS,
    ComparisonPolicy,
    DifferenceExcuse,
    OutputPair,
    Verdict,
    judge_output_pairs,
)
from onnxlint.evaluate.pairing import ValuePairing, find_changed_nodes
from onnxlint.evaluate.plan.fitting import case_from_sample
from onnxlint.evaluate.plan.planner import CaseWithOutputs, InputPlanner, lowest_finite_fraction
from onnxlint.evaluate.plan.sample_files import read_samples
from onnxlint.evaluate.regions import graph_slice_around_changes, input_specs_of_graph_cut
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.evaluate.run import DEPLOYED, EXACT, Baseline, ModelRunner, RunCounter
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import innermost_type
from onnxlint.runtime.emulation.cuts import (
    GraphSlice,
    nodes_in_slice,
    stored_tensors_read_by,
    total_weight_bytes,
    whole_model_slice,
)
from onnxlint.runtime.emulation.halves import LARGEST_HALF_VALUES, round_to_half
from onnxlint.runtime.emulation.runner import Feeds, Outputs
from onnxlint.runtime.failures import FailureCause, RunError, RunFailure
from onnxlint.runtime.inputs.draws import GeneratedInputKind, InputGenerator
from onnxlint.runtime.inputs.ports import ValueBounds

# A model past either would take seconds to run whole, for each candidate.
MOST_WEIGHT_BYTES = 16 << 20
MOST_NODES = 5_000
SECONDS = 15.0  # of processor time, for one run of the original
_PATIENCE = 3  # a candidate gets this many times as long, so that one which is a little slower is still compared
# An error of this many tolerances is more than every 16-bit layer adds. Where the original is that far from its exact
# run, the inputs are too much for the model, repaired or not.
WRONG_FACTOR = 5


class ComparedModelPart(StrEnum):
    """How much of a model could be run for a comparison."""

    MODEL = "the model"
    REGION = "the changed region"
    NOTHING = "nothing"


class RepairCaseOutcome(NamedTuple):
    """The result of comparing a repaired model with the original on one set of inputs."""

    kind: GeneratedInputKind
    verdict: Verdict
    is_conclusive: bool = True  # the original is right on the case, or the candidate is
    failure: RunFailure | None = None  # why the candidate did not run on it
    is_less_finite: bool = False  # the candidate gives NaN or infinity where the original does not
    largest: float = 0.0  # absolute difference from the original's outputs, whatever excuses it


class RepairComparison(NamedTuple):
    """The result of comparing a repaired model with the original on all sets of inputs."""

    extent: ComparedModelPart
    tolerance: float = 0.0
    outcomes: tuple[RepairCaseOutcome, ...] = ()  # a kind may have several, such as two lengths or both sides of a flag
    obstacle: RunFailure | None = None  # why no more was run; None for the whole model
    skipped: tuple[tuple[GeneratedInputKind, RunFailure], ...] = ()  # the kinds that the original could not be run on

    @property
    def repaired_model_run_failure(self) -> RunFailure | None:
        """The repaired model's first failure on inputs that the original runs on, or None."""
        return next((outcome.failure for outcome in self.outcomes if outcome.failure), None)


class _OriginalRuns(NamedTuple):
    """The unrepaired model's outputs for one part of its graph, and how accurate and finite they are."""

    baseline: Baseline
    own_errors: list[float]  # against its exact run; infinite if there is none, or nothing finite to compare
    finite_shares: list[float]
    skipped: dict[GeneratedInputKind, RunFailure]


class RepairComparer:
    """Runs the model as it was before a repair, and compares repaired candidates with its outputs."""

    def __init__(
        self,
        typing: TypeCheckResult,
        request: MeasureRequest | None = None,
        bounds: Callable[[Value], ValueBounds] | None = None,
        seconds: float = SECONDS,
    ) -> None:
        """Prepare to compare repairs with the original model, which `typing` holds.

        If the whole model is run, the `request`'s samples are run too. If only a part is run, `bounds` gives the range
        of numbers to generate for each tensor that feeds it. By default that comes from range analysis.
        """
        self.typing = typing
        self._request = request
        self._bounds = bounds or self._bounds_from_range_analysis
        self._seconds = seconds
        self._whole = whole_model_slice(typing.program)
        self._runs: dict[GraphSlice, _OriginalRuns | RunFailure] = {}

    def compare_with_original(self, candidate: TypeCheckResult) -> RepairComparison:
        """Run a repaired model, or only the part around its changes, and compare it with the original."""
        obstacles = [self._failure_if_model_too_large] if self._failure_if_model_too_large else []
        policy = policies.repair_policy(candidate)
        try:
            for cut in self._graph_parts_to_compare(candidate):
                if isinstance(runs := self._cached_original_runs(cut), _OriginalRuns):
                    evaluator = Evaluator(candidate, cut, policy, seconds=_PATIENCE * self._seconds)
                    if cut == self._whole:
                        extent, obstacle = ComparedModelPart.MODEL, None
                    else:
                        extent, obstacle = ComparedModelPart.REGION, obstacles[0]
                    outcomes = self._judge_candidate_per_case(evaluator, runs)
                    return RepairComparison(extent, policy.tolerance, outcomes, obstacle, tuple(runs.skipped.items()))
                obstacles.append(runs)
                if runs.cause is FailureCause.UNAVAILABLE:
                    break
        except RunError as error:
            obstacles.append(error.failure)
        return RepairComparison(
            ComparedModelPart.NOTHING, policy.tolerance, obstacle=min(obstacles, key=_failure_sort_key)
        )

    def _bounds_from_range_analysis(self, value: Value) -> ValueBounds:
        range_ = self.typing.ranges_after_widening.range_of(value)
        return ValueBounds(range_.low, range_.high, range_.integral)

    @cached_property
    def _failure_if_model_too_large(self) -> RunFailure | None:
        program = self.typing.program
        if (nodes := sum(len(scope.nodes) for scope in program.scopes)) > MOST_NODES:
            return RunFailure(FailureCause.LARGE, f"it has {nodes:,} nodes")
        size = total_weight_bytes(stored_tensors_read_by([*program.main.nodes, program.main.exit]))
        if size > MOST_WEIGHT_BYTES:
            return RunFailure(FailureCause.LARGE, f"it has {size / 2**20:,.0f} MiB of weights")
        return None

    def _graph_parts_to_compare(self, candidate: TypeCheckResult) -> Iterator[GraphSlice]:
        """Yield the parts of the graph to try comparing, the best first: the whole, or a region around the changes."""
        if not self._failure_if_model_too_large:
            yield self._whole
        changes = find_changed_nodes(self.typing, candidate)
        # A region of most of the model saves little, and its border would have to be guessed.
        if 2 * len(changes.old) > len(self.typing.program.main.nodes):
            yield self._whole
        yield graph_slice_around_changes(self.typing, candidate, changes, with_producers=True)
        yield graph_slice_around_changes(self.typing, candidate, changes, with_producers=False)
        yield self._whole

    def _cached_original_runs(self, cut: GraphSlice) -> _OriginalRuns | RunFailure:
        if cut not in self._runs:
            try:
                self._runs[cut] = self._run_original(cut)
            except RunError as error:
                self._runs[cut] = error.failure
        return self._runs[cut]

    def _run_original(self, cut: GraphSlice) -> _OriginalRuns:
        typing, program = self.typing, self.typing.program
        watched = WatchedInnerValues.needed_for_comparison(typing, cut, list(DifferenceExcuse))
        runs = ModelRunner(typing, watched.cut_with_watched_outputs(cut), RunCounter(), seconds=self._seconds)
        inner: dict[int, Outputs] = {}  # by the id of the outputs that they came with

        with runs.open_session(DEPLOYED) as runner:

            def run_and_keep_inner_values(feeds: Feeds) -> Outputs:
                everything = runs.run(runner, feeds)
                inner[id(outputs := {name: everything[name] for name in cut.outputs})] = everything
                return outputs

            planner = InputPlanner(
                program,
                InputGenerator(typing.facts, input_specs_of_graph_cut(typing, cut, self._bounds)),
                run_and_keep_inner_values,
            )
            taken, skipped = planner.find_stress_cases(nodes_in_slice(program, cut))
            taken += self._run_user_samples(planner) if cut == self._whole else []
        cases = [each.case for each in taken]
        exact = self._run_without_rounding(runs, cut, cases) if runner.rounds else [each.outputs for each in taken]
        known = [_replace_overflows_with_nan(each.outputs, twin) for each, twin in zip(taken, exact, strict=True)]
        outputs = [inner[id(each.outputs)] | part for each, part in zip(taken, known, strict=True)]
        return _OriginalRuns(
            Baseline(cases, outputs, exact=[twin if twin and lowest_finite_fraction(twin) else None for twin in exact]),
            list(map(_error_against_exact_run, taken, exact)),
            [lowest_finite_fraction(each.outputs) for each in taken],
            skipped,
        )

    def _run_user_samples(self, planner: InputPlanner) -> list[CaseWithOutputs]:
        """Run the user's samples. One that fails is left out, since measuring reports it."""
        taken = []
        for sample in read_samples(self._request, self.typing.program) if self._request else ():
            with suppress(RunError):
                taken.append(planner.try_case(partial(case_from_sample, sample, planner.inputs)))
        return [each for each in taken if isinstance(each, CaseWithOutputs)]

    def _run_without_rounding(self, runs: ModelRunner, cut: GraphSlice, cases: list[InputCase]) -> list[Outputs | None]:
        try:
            results = runs.try_run_on_each_feed_set(EXACT, [case.feeds for case in cases], cut)
        except RunError:
            return [None] * len(cases)
        return [
            None if isinstance(result, RunFailure) else self._replace_overflows_with_infinity(result)
            for result in results
        ]

    def _replace_overflows_with_infinity(self, exact: Outputs) -> Outputs:
        """Replace in `exact` each number that overflows its output's 16-bit type with infinity, and return it."""
        for name, arrays in exact.items():
            dtype = innermost_type(self.typing.types.actual_type(self.typing.program.main.values[name]) or "")
            for index, array in enumerate(arrays if dtype in LARGEST_HALF_VALUES else ()):
                if (beyond := np.abs(array) > LARGEST_HALF_VALUES[dtype]).any():
                    arrays[index] = np.where(beyond, round_to_half(array, dtype), array)
        return exact

    def _judge_candidate_per_case(self, evaluator: Evaluator, runs: _OriginalRuns) -> tuple[RepairCaseOutcome, ...]:
        baseline, pairing, watched = runs.baseline, ValuePairing(self.typing.program), evaluator.watched.values
        try:
            results = evaluator.runs.try_run_on_each_feed_set(DEPLOYED, [case.feeds for case in baseline.cases])
        except RunError as error:
            results = [error.failure] * len(baseline.cases)
        outcomes = []
        for index, (case, result) in enumerate(zip(baseline.cases, results, strict=True)):
            is_sound = runs.own_errors[index] <= WRONG_FACTOR * evaluator.tolerance
            if isinstance(result, RunFailure):
                outcomes.append(
                    RepairCaseOutcome(case.input_kind, NO_OUTPUTS if is_sound else Verdict(), is_sound, result)
                )
                continue
            expected = baseline.outputs[index]
            expected = pairing.counterpart_outputs_by_name(watched, expected) | {
                name: expected[name] for name in evaluator.outputs
            }
            case = case if is_sound else case._replace(trust=InputTrustLevel.DOUBTFUL)
            verdict, _ = evaluator.judge_and_return_output_pairs(
                Baseline([case], [expected], exact=[baseline.exact[index]]), [result], DEPLOYED
            )
            is_conclusive = is_sound or _agrees_with_exact_run(evaluator, case, baseline.exact[index], result)
            is_less_finite = (
                lowest_finite_fraction({name: result[name] for name in evaluator.outputs}) < runs.finite_shares[index]
            )
            pair = OutputPair(case, expected, result)
            largest = judge_output_pairs([pair], evaluator.outputs, ComparisonPolicy(tolerance=math.inf)).largest
            outcomes.append(RepairCaseOutcome(case.input_kind, verdict, is_conclusive, None, is_less_finite, largest))
        return tuple(outcomes)


def _agrees_with_exact_run(evaluator: Evaluator, case: InputCase, exact: Outputs | None, actual: Outputs) -> bool:
    """Whether the repaired model's outputs agree with those of the original run without rounding.

    That shows a fix which moves nodes to float32 to be right, even where the original in 16 bits is wrong.
    """
    trusted = case._replace(trust=InputTrustLevel.PLAUSIBLE)
    return exact is not None and not evaluator.judge_outputs(Baseline([trusted], [exact]), [actual]).failed


def _error_against_exact_run(tried: CaseWithOutputs, exact: Outputs | None) -> float:
    if exact is None or not lowest_finite_fraction(tried.outputs):
        return math.inf
    pair = OutputPair(tried.case, exact, tried.outputs)
    return judge_output_pairs([pair], exact, ComparisonPolicy(tolerance=math.inf)).error


def _replace_overflows_with_nan(outputs: Outputs, exact: Outputs | None) -> Outputs:
    """A copy of `outputs` with NaN in place of each infinity that the unrounded run `exact` does not have.

    The right answer is not known there, and an expected NaN accepts any number.
    """
    known = {name: list(arrays) for name, arrays in outputs.items()}
    for name, arrays in known.items():
        for index, (array, twin) in enumerate(zip(arrays, exact[name] if exact else (), strict=False)):
            if array.dtype.kind == "f" and array.shape == twin.shape and np.isinf(array).any():
                arrays[index] = np.where(np.isinf(array) & (array != twin), np.nan, array)
    return known


def _failure_sort_key(obstacle: RunFailure) -> tuple[bool, bool]:
    """A sort key for the failures that prevented a comparison, of which the first is reported.

    Trouble with the machine sorts first, and a model that is too large sorts last.
    """
    return not obstacle.is_machine_dependent, obstacle.cause is FailureCause.LARGE
