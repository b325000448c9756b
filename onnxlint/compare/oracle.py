"""Compare repairs of a model with a version of it that is known to be right, both in true 16-bit arithmetic."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxlint.compare.comparator import Comparator, Truth
from onnxlint.compare.differences import Difference, difference
from onnxlint.compare.pairing import Pairing, changes_between
from onnxlint.compare.regions import changed_region, ports_of
from onnxlint.compare.trials import Trials
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import element
from onnxlint.runtime.emulation.cuts import Cut, bytes_of, name_of, nodes_of, weights_of, whole
from onnxlint.runtime.emulation.emitter import Rounding, everywhere, nowhere
from onnxlint.runtime.emulation.halves import LARGEST, rounded
from onnxlint.runtime.emulation.runner import Feeds, Outputs, open_runner
from onnxlint.runtime.failures import Cause, Failure, RunError
from onnxlint.runtime.inputs.cases import Case
from onnxlint.runtime.inputs.draws import DrawKind, Inputs
from onnxlint.runtime.inputs.ports import Bounds
from onnxlint.runtime.inputs.samples import Sample, finite_share, take_samples
from onnxlint.typecheck.checker import Typing

# A model past either would take seconds to run whole, for each candidate.
MOST_WEIGHT_BYTES = 16 << 20
MOST_NODES = 5_000
SECONDS = 15.0  # for one run of the oracle
_PATIENCE = 3  # a candidate gets this many times as long, so that a busy machine does not fail it


class Extent(StrEnum):
    MODEL = "the model"
    REGION = "the changed region"
    NOTHING = "nothing"


class Trial(NamedTuple):
    """The outcome on one set of inputs. `difference` says what an error is."""

    kind: DrawKind
    error: float  # of the candidate against the oracle
    largest_difference: float
    oracle_error: float  # against its exact twin; infinite if that does not run
    finite_share: float  # of the oracle's least finite output: at 0, agreeing with it shows nothing
    output: str | None  # where the candidate is worst
    failure: Failure | None = None  # why the candidate did not run on these inputs; the error is then infinite
    is_less_finite: bool = False  # the candidate gives NaN or infinity where the oracle does not
    exact_error: float = math.inf  # of the candidate against the oracle's exact twin
    is_near_tie: bool = False  # nothing is off but choices that tipped over, which a wider repair may still avoid


class Comparison(NamedTuple):
    extent: Extent
    trials: tuple[Trial, ...] = ()  # a kind may have several, such as two lengths or both sides of a flag
    obstacle: Failure | None = None  # why no more was run; None for the whole model
    skipped: tuple[tuple[DrawKind, Failure], ...] = ()  # the kinds that the oracle could not be run on

    @property
    def candidate_failure(self) -> Failure | None:
        """Why the candidate does not run where the oracle does."""
        return next((trial.failure for trial in self.trials if trial.failure), None)


class _ExpectedRun(NamedTuple):
    kind: DrawKind
    feeds: Feeds
    outputs: Outputs
    error: float
    finite_share: float
    exact: Outputs | None = None


class _Runs(NamedTuple):
    """The oracle's runs of one cut."""

    expectations: list[_ExpectedRun]
    skipped: dict[DrawKind, Failure]


class Oracle:
    def __init__(
        self, typing: Typing, bounds: Callable[[Value], Bounds], seconds: float = SECONDS, samples: Sequence[Feeds] = ()
    ) -> None:
        """`bounds` tells what the producer of a value can give, for when that is not run.

        The user's `samples` are run beside the generated inputs, where the model is run whole.
        """
        self.typing, self.bounds, self.seconds, self.samples = typing, bounds, seconds, samples
        self._whole = whole(typing.program)
        self._runs: dict[Cut, _Runs | Failure] = {}

    def compare(self, candidate: Typing, tolerance: float = 0.0) -> Comparison:
        """The candidate has the oracle's inputs and output names. An error past the tolerance is looked into."""
        obstacles = [self._size_obstacle] if self._size_obstacle else []
        try:
            for cut in self._cuts(candidate):
                if isinstance(runs := self._runs_of(cut), _Runs):
                    trials, skipped = (
                        self._try(Comparator(candidate, cut, tolerance), runs),
                        tuple(runs.skipped.items()),
                    )
                    if cut == self._whole:
                        return Comparison(Extent.MODEL, trials, None, skipped)
                    return Comparison(Extent.REGION, trials, obstacles[0], skipped)
                obstacles.append(runs)
                if runs.cause is Cause.UNAVAILABLE:
                    break
        except RunError as error:
            obstacles.append(error.failure)
        return Comparison(Extent.NOTHING, obstacle=min(obstacles, key=_precedence))

    @cached_property
    def _size_obstacle(self) -> Failure | None:
        program = self.typing.program
        if (nodes := sum(len(scope.nodes) for scope in program.scopes)) > MOST_NODES:
            return Failure(Cause.LARGE, f"it has {nodes:,} nodes")
        if (size := bytes_of(weights_of([*program.main.nodes, program.main.exit]))) > MOST_WEIGHT_BYTES:
            return Failure(Cause.LARGE, f"it has {size / 2**20:,.0f} MiB of weights")
        return None

    def _cuts(self, candidate: Typing) -> Iterator[Cut]:
        """What to run, the best first."""
        if not self._size_obstacle:
            yield self._whole
        changes = changes_between(self.typing, candidate)
        # A region of most of the model saves little, and its border would have to be guessed.
        if 2 * len(changes.oracle) > len(self.typing.program.main.nodes):
            yield self._whole
        yield changed_region(self.typing, candidate, changes, with_producers=True)
        yield changed_region(self.typing, candidate, changes, with_producers=False)
        yield self._whole

    def _runs_of(self, cut: Cut) -> _Runs | Failure:
        if cut not in self._runs:
            try:
                self._runs[cut] = self._run_oracle(cut)
            except RunError as error:
                self._runs[cut] = error.failure
        return self._runs[cut]

    def _run_oracle(self, cut: Cut) -> _Runs:
        program = self.typing.program
        with open_runner(self.typing, cut) as runner:
            inputs = Inputs(self.typing.facts, ports_of(self.typing, cut, self.bounds))
            taken, skipped = take_samples(runner, inputs, nodes_of(program, cut), self.seconds)
            for feeds in self.samples if cut == self._whole else ():
                with suppress(RunError):  # measuring says why
                    taken.append(taken[0]._replace(feeds=feeds, outputs=runner.run(feeds, self.seconds)))
        exact = self._run_twin(cut, taken) if runner.rounds else [sample.outputs for sample in taken]
        return _Runs(list(map(_expectation, taken, exact)), skipped)

    def _run_twin(self, cut: Cut, samples: list[Sample]) -> list[Outputs | None]:
        results = _run_all(self.typing, cut, [sample.feeds for sample in samples], self.seconds, nowhere)
        return [None if isinstance(result, Failure) else self._saturated(result) for result in results]

    def _saturated(self, exact: Outputs) -> Outputs:
        """A number that its output's type cannot hold is rightly infinite there."""
        for name, arrays in exact.items():
            dtype = element(self.typing.types.actual(self.typing.program.main.values[name]) or "")
            for index, array in enumerate(arrays if dtype in LARGEST else ()):
                if (beyond := np.abs(array) > LARGEST[dtype]).any():
                    arrays[index] = np.where(beyond, rounded(array, dtype), array)
        return exact

    def _try(self, comparator: Comparator, runs: _Runs) -> tuple[Trial, ...]:
        feeds = [expectation.feeds for expectation in runs.expectations]
        results = _run_all(comparator.typing, comparator.cut, feeds, _PATIENCE * self.seconds, everywhere)
        trials = []
        for expected, result in zip(runs.expectations, results, strict=True):
            trial = _trial(comparator, expected, result)
            if comparator.tolerance < trial.error and not trial.failure and comparator.watched:
                with suppress(RunError):  # then the error stands
                    trial = self._looked_into(trial, comparator, expected)
            trials.append(trial)
        return tuple(trials)

    def _looked_into(self, trial: Trial, comparator: Comparator, expected: _ExpectedRun) -> Trial:
        """The trial without quantisation noise, and with a word on near ties. Both need the oracle's inner values."""
        candidate, cut, tolerance = comparator.typing, comparator.cut, comparator.tolerance
        own = tuple(map(name_of, Comparator(self.typing, cut, tolerance).watched))
        with open_runner(self.typing, cut._replace(outputs=own or cut.outputs)) as runner:
            inner = Pairing(self.typing.program).translated(
                comparator.watched, runner.run(expected.feeds, self.seconds)
            )
        truth, nodes = Truth([Case(expected.feeds)], [inner | expected.outputs]), list(candidate.program.nodes())
        if comparator.has_quantizers:
            steady = Trials(Comparator(candidate, cut, tolerance, excuses_ties=False)).difference(truth, nodes)
            trial = trial._replace(error=min(trial.error, steady.error))
        if trial.error > tolerance and comparator.decisions.watched:
            trial = trial._replace(is_near_tie=Trials(comparator).difference(truth, nodes).error <= tolerance)
        return trial


def _run_all(
    typing: Typing, cut: Cut, feeds: list[Feeds], seconds: float, rounding: Rounding
) -> list[Outputs | Failure]:
    results: list[Outputs | Failure] = []
    try:
        with open_runner(typing, cut, rounding) as runner:
            for feed in feeds:
                try:
                    results.append(runner.run(feed, seconds))
                except RunError as error:
                    if error.failure.cause not in (Cause.RUN_FAILED, Cause.OUT_OF_MEMORY):
                        raise  # other inputs would fare no better
                    results.append(error.failure)
    except RunError as error:
        results += [error.failure] * (len(feeds) - len(results))
    return results


def _expectation(sample: Sample, exact: Outputs | None) -> _ExpectedRun:
    kind, share = sample.recipe.kind, finite_share(sample.outputs)
    if exact is None:
        return _ExpectedRun(kind, sample.feeds, sample.outputs, math.inf, share)
    outputs = {name: list(arrays) for name, arrays in sample.outputs.items()}
    # Where the oracle overflows and its twin does not, nothing is known of the right answer.
    for name, arrays in outputs.items() if share < 1 else ():
        for index, (array, twin) in enumerate(zip(arrays, exact[name], strict=False)):
            if array.dtype.kind == "f" and array.shape == twin.shape:
                arrays[index] = np.where(np.isinf(array) & (array != twin), np.nan, array)
    return _ExpectedRun(kind, sample.feeds, outputs, difference(exact, sample.outputs).error, share, exact)


def _trial(comparator: Comparator, expected: _ExpectedRun, result: Outputs | Failure) -> Trial:
    failure = result if isinstance(result, Failure) else None
    case = Case(expected.feeds)
    found = Difference(math.inf) if isinstance(result, Failure) else comparator.plain(case, expected.outputs, result)
    return Trial(
        kind=expected.kind,
        error=found.error,
        largest_difference=found.largest,
        oracle_error=expected.error,
        finite_share=expected.finite_share,
        output=found.output,
        failure=failure,
        exact_error=_exact_error(expected, result),
        is_less_finite=not isinstance(result, Failure) and finite_share(result) < expected.finite_share,
    )


def _exact_error(expected: _ExpectedRun, result: Outputs | Failure) -> float:
    if expected.exact is None or isinstance(result, Failure) or not finite_share(expected.exact):
        return math.inf
    return difference(expected.exact, result).error


def _precedence(obstacle: Failure) -> tuple[bool, bool]:
    """Trouble with the machine is the first thing to tell, and the model's size the last."""
    return not obstacle.is_about_machine, obstacle.cause is Cause.LARGE
