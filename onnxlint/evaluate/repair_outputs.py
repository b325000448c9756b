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

from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate import policies
from onnxlint.evaluate.cases import Case, Trust
from onnxlint.evaluate.evaluator import Evaluator, Watched
from onnxlint.evaluate.judge.verdict import NO_OUTPUTS, Excuse, Pair, Policy, Verdict, judge
from onnxlint.evaluate.pairing import Pairing, changes_between
from onnxlint.evaluate.plan.fitting import fitted
from onnxlint.evaluate.plan.planner import Planner, Tried, finite_share
from onnxlint.evaluate.plan.sample_files import read_samples
from onnxlint.evaluate.regions import changed_region, ports_of
from onnxlint.evaluate.request import Request
from onnxlint.evaluate.run import DEPLOYED, EXACT, Baseline, RunCounter, Runs
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import element
from onnxlint.runtime.emulation.cuts import Cut, bytes_of, nodes_of, weights_of, whole
from onnxlint.runtime.emulation.halves import LARGEST, rounded
from onnxlint.runtime.emulation.runner import Feeds, Outputs
from onnxlint.runtime.failures import Cause, Failure, RunError
from onnxlint.runtime.inputs.draws import DrawKind, Inputs
from onnxlint.runtime.inputs.ports import Bounds

# A model past either would take seconds to run whole, for each candidate.
MOST_WEIGHT_BYTES = 16 << 20
MOST_NODES = 5_000
SECONDS = 15.0  # of processor time, for one run of the original
_PATIENCE = 3  # a candidate gets this many times as long, so that one which is a little slower is still compared
# An error of this many tolerances is more than every 16-bit layer adds. Where the original is that far from its exact
# run, the inputs are too much for the model, repaired or not.
WRONG_FACTOR = 5


class Extent(StrEnum):
    """How much of a model could be run for a comparison."""

    MODEL = "the model"
    REGION = "the changed region"
    NOTHING = "nothing"


class Outcome(NamedTuple):
    """How a repaired model fares on one case."""

    kind: DrawKind
    verdict: Verdict
    is_conclusive: bool = True  # the original is right on the case, or the candidate is
    failure: Failure | None = None  # why the candidate did not run on it
    is_less_finite: bool = False  # the candidate gives NaN or infinity where the original does not
    largest: float = 0.0  # absolute difference from the original's outputs, whatever excuses it


class Comparison(NamedTuple):
    """How a repaired model fares against the original, on all cases."""

    extent: Extent
    tolerance: float = 0.0
    outcomes: tuple[Outcome, ...] = ()  # a kind may have several, such as two lengths or both sides of a flag
    obstacle: Failure | None = None  # why no more was run; None for the whole model
    skipped: tuple[tuple[DrawKind, Failure], ...] = ()  # the kinds that the original could not be run on

    @property
    def candidate_failure(self) -> Failure | None:
        """Why the candidate does not run where the original does."""
        return next((outcome.failure for outcome in self.outcomes if outcome.failure), None)


class _OriginalRuns(NamedTuple):
    """The original's outputs for one cut, and how far they can be trusted."""

    baseline: Baseline
    own_errors: list[float]  # against its exact run; infinite if there is none, or nothing finite to compare
    finite_shares: list[float]
    skipped: dict[DrawKind, Failure]


class Original:
    """The model before a repair, whose outputs the repaired candidates are compared with."""

    def __init__(
        self,
        typing: Typing,
        request: Request | None = None,
        bounds: Callable[[Value], Bounds] | None = None,
        seconds: float = SECONDS,
    ) -> None:
        """The samples of the `request` are run beside the generated inputs, where the model is run whole.

        `bounds` tells what the producer of a value can give, for when that is not run. By default its range does.
        """
        self.typing, self._request, self._bounds, self._seconds = typing, request, bounds or self._range_of, seconds
        self._whole = whole(typing.program)
        self._runs: dict[Cut, _OriginalRuns | Failure] = {}

    def compare(self, candidate: Typing) -> Comparison:
        """Run a repaired model, or its changed region, and judge it against this one."""
        obstacles, policy = [self._size_obstacle] if self._size_obstacle else [], policies.for_repair(candidate)
        try:
            for cut in self._cuts(candidate):
                if isinstance(runs := self._runs_of(cut), _OriginalRuns):
                    evaluator = Evaluator(candidate, cut, policy, seconds=_PATIENCE * self._seconds)
                    extent, obstacle = (Extent.MODEL, None) if cut == self._whole else (Extent.REGION, obstacles[0])
                    outcomes = self._outcomes(evaluator, runs)
                    return Comparison(extent, policy.tolerance, outcomes, obstacle, tuple(runs.skipped.items()))
                obstacles.append(runs)
                if runs.cause is Cause.UNAVAILABLE:
                    break
        except RunError as error:
            obstacles.append(error.failure)
        return Comparison(Extent.NOTHING, policy.tolerance, obstacle=min(obstacles, key=_precedence))

    def _range_of(self, value: Value) -> Bounds:
        range_ = self.typing.ranges.of(value)
        return Bounds(range_.low, range_.high, range_.integral)

    @cached_property
    def _size_obstacle(self) -> Failure | None:
        program = self.typing.program
        if (nodes := sum(len(scope.nodes) for scope in program.scopes)) > MOST_NODES:
            return Failure(Cause.LARGE, f"it has {nodes:,} nodes")
        if (size := bytes_of(weights_of([*program.main.nodes, program.main.exit]))) > MOST_WEIGHT_BYTES:
            return Failure(Cause.LARGE, f"it has {size / 2**20:,.0f} MiB of weights")
        return None

    def _cuts(self, candidate: Typing) -> Iterator[Cut]:
        """The parts of the model that could be compared, the best first."""
        if not self._size_obstacle:
            yield self._whole
        changes = changes_between(self.typing, candidate)
        # A region of most of the model saves little, and its border would have to be guessed.
        if 2 * len(changes.old) > len(self.typing.program.main.nodes):
            yield self._whole
        yield changed_region(self.typing, candidate, changes, with_producers=True)
        yield changed_region(self.typing, candidate, changes, with_producers=False)
        yield self._whole

    def _runs_of(self, cut: Cut) -> _OriginalRuns | Failure:
        if cut not in self._runs:
            try:
                self._runs[cut] = self._run(cut)
            except RunError as error:
                self._runs[cut] = error.failure
        return self._runs[cut]

    def _run(self, cut: Cut) -> _OriginalRuns:
        typing, program = self.typing, self.typing.program
        watched = Watched.of(typing, cut, list(Excuse))
        runs = Runs(typing, watched.added_to(cut), RunCounter(), seconds=self._seconds)
        inner: dict[int, Outputs] = {}  # by the id of the outputs that they came with

        with runs.open(DEPLOYED) as runner:

            def run(feeds: Feeds) -> Outputs:
                everything = runs.run(runner, feeds)
                inner[id(outputs := {name: everything[name] for name in cut.outputs})] = everything
                return outputs

            planner = Planner(program, Inputs(typing.facts, ports_of(typing, cut, self._bounds)), run)
            taken, skipped = planner.stressing(nodes_of(program, cut))
            taken += self._samples(planner) if cut == self._whole else []
        cases = [each.case for each in taken]
        exact = self._exact_outputs(runs, cut, cases) if runner.rounds else [each.outputs for each in taken]
        known = [_known_part(each.outputs, twin) for each, twin in zip(taken, exact, strict=True)]
        outputs = [inner[id(each.outputs)] | part for each, part in zip(taken, known, strict=True)]
        return _OriginalRuns(
            Baseline(cases, outputs, exact=[twin if twin and finite_share(twin) else None for twin in exact]),
            list(map(_own_error, taken, exact)),
            [finite_share(each.outputs) for each in taken],
            skipped,
        )

    def _samples(self, planner: Planner) -> list[Tried]:
        """Run the user's samples. One that fails is left out, since measuring reports it."""
        taken = []
        for sample in read_samples(self._request, self.typing.program) if self._request else ():
            with suppress(RunError):
                taken.append(planner.attempt(partial(fitted, sample, planner.inputs)))
        return [each for each in taken if isinstance(each, Tried)]

    def _exact_outputs(self, runs: Runs, cut: Cut, cases: list[Case]) -> list[Outputs | None]:
        try:
            results = runs.attempts(EXACT, [case.feeds for case in cases], cut)
        except RunError:
            return [None] * len(cases)
        return [None if isinstance(result, Failure) else self._saturated(result) for result in results]

    def _saturated(self, exact: Outputs) -> Outputs:
        """The exact outputs, with infinity for each number that its output's type cannot hold."""
        for name, arrays in exact.items():
            dtype = element(self.typing.types.actual(self.typing.program.main.values[name]) or "")
            for index, array in enumerate(arrays if dtype in LARGEST else ()):
                if (beyond := np.abs(array) > LARGEST[dtype]).any():
                    arrays[index] = np.where(beyond, rounded(array, dtype), array)
        return exact

    def _outcomes(self, evaluator: Evaluator, runs: _OriginalRuns) -> tuple[Outcome, ...]:
        baseline, pairing, watched = runs.baseline, Pairing(self.typing.program), evaluator.watched.values
        try:
            results = evaluator.runs.attempts(DEPLOYED, [case.feeds for case in baseline.cases])
        except RunError as error:
            results = [error.failure] * len(baseline.cases)
        outcomes = []
        for index, (case, result) in enumerate(zip(baseline.cases, results, strict=True)):
            is_sound = runs.own_errors[index] <= WRONG_FACTOR * evaluator.tolerance
            if isinstance(result, Failure):
                outcomes.append(Outcome(case.kind, NO_OUTPUTS if is_sound else Verdict(), is_sound, result))
                continue
            expected = baseline.outputs[index]
            expected = pairing.translated(watched, expected) | {name: expected[name] for name in evaluator.outputs}
            case = case if is_sound else case._replace(trust=Trust.DOUBTFUL)
            verdict, _ = evaluator.judged(
                Baseline([case], [expected], exact=[baseline.exact[index]]), [result], DEPLOYED
            )
            is_conclusive = is_sound or _is_exact(evaluator, case, baseline.exact[index], result)
            is_less_finite = (
                finite_share({name: result[name] for name in evaluator.outputs}) < runs.finite_shares[index]
            )
            largest = judge([Pair(case, expected, result)], evaluator.outputs, Policy(tolerance=math.inf)).largest
            outcomes.append(Outcome(case.kind, verdict, is_conclusive, None, is_less_finite, largest))
        return tuple(outcomes)


def _is_exact(evaluator: Evaluator, case: Case, exact: Outputs | None, actual: Outputs) -> bool:
    """Whether the candidate is right, however the original fares. That is how a widening fix shows."""
    trusted = case._replace(trust=Trust.PLAUSIBLE)
    return exact is not None and not evaluator.verdict_on(Baseline([trusted], [exact]), [actual]).failed


def _own_error(tried: Tried, exact: Outputs | None) -> float:
    if exact is None or not finite_share(tried.outputs):
        return math.inf
    return judge([Pair(tried.case, exact, tried.outputs)], exact, Policy(tolerance=math.inf)).error


def _known_part(outputs: Outputs, exact: Outputs | None) -> Outputs:
    """The original's outputs, with NaN wherever it overflows, since the right answer is not known there."""
    known = {name: list(arrays) for name, arrays in outputs.items()}
    for name, arrays in known.items():
        for index, (array, twin) in enumerate(zip(arrays, exact[name] if exact else (), strict=False)):
            if array.dtype.kind == "f" and array.shape == twin.shape and np.isinf(array).any():
                arrays[index] = np.where(np.isinf(array) & (array != twin), np.nan, array)
    return known


def _precedence(obstacle: Failure) -> tuple[bool, bool]:
    """Sorts the obstacles to a comparison: trouble with the machine is told first, and the model's size last."""
    return not obstacle.is_about_machine, obstacle.cause is Cause.LARGE
