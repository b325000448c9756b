"""Run versions of one model against a baseline, and have the judge decide on each, with the excuses that apply."""

import logging
from collections.abc import Collection, Sequence
from typing import NamedTuple

from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.excuses import EXCUSES, Pinned, noise_error, with_masks
from onnxlint.evaluate.judge.verdict import NO_OUTPUTS, Excuse, Pair, Policy, Verdict, judge, worst_of
from onnxlint.evaluate.near_ties import Decisions
from onnxlint.evaluate.quantizer_noise import QuantizerNoise
from onnxlint.evaluate.run import EXACT, RUN_SECONDS, Baseline, RunCounter, Runs, Version, is_small
from onnxlint.ir.graph import Value
from onnxlint.runtime.emulation.cuts import Cut, name_of, nodes_of
from onnxlint.runtime.emulation.disturbances import jittered_weights
from onnxlint.runtime.emulation.overrides import Overrides
from onnxlint.runtime.emulation.runner import Outputs
from onnxlint.runtime.failures import Cause, Failure, RunError

log = logging.getLogger(__name__)
# A search starts nothing new after this many runs of each case, and is cut off at twice as many. They are counted and
# not timed, so that every machine finds the same.
_RUNS_IF_SMALL, _RUNS_IF_LARGE = 400, 60
_MOST_SMALL_INPUT = 3 * 256 * 256  # numbers; with more, even few weights make for a slow run


class Watched(NamedTuple):
    """The nodes whose inner values are returned along with the outputs, since excuses compare them."""

    decisions: Decisions
    quantizers: QuantizerNoise

    @classmethod
    def of(cls, typing: Typing, cut: Cut, excuses: Collection[Excuse]) -> "Watched":
        """Find the nodes of a cut that these excuses look at."""
        nodes = nodes_of(typing.program, cut)
        return cls(Decisions(typing, nodes), QuantizerNoise(nodes if Excuse.REDRAWN_NOISE in excuses else []))

    @property
    def values(self) -> list[Value]:
        return list(dict.fromkeys((*self.decisions.watched, *self.quantizers.watched)))

    def added_to(self, cut: Cut) -> Cut:
        """The cut, with the watched values as further outputs."""
        return cut._replace(outputs=tuple(dict.fromkeys((*cut.outputs, *map(name_of, self.values)))))


class Evaluator:
    """Runs and judges versions of one model, or of a part of it. Its methods raise `RunError` if it does not run."""

    def __init__(
        self,
        typing: Typing,
        cut: Cut,
        policy: Policy,
        counter: RunCounter | None = None,
        sums_in_16_bits: frozenset[str] = frozenset(),
        seconds: float = RUN_SECONDS,
    ) -> None:
        self.typing, self.cut, self.policy = typing, cut, policy
        self.outputs, self.tolerance, self.goal = cut.outputs, policy.tolerance, policy.goal
        self.watched = Watched.of(typing, cut, policy.excuses)
        self.runs = Runs(typing, self.watched.added_to(cut), counter or RunCounter(), sums_in_16_bits, seconds)
        self.is_small = is_small(typing)
        self.changed_shapes: dict[Value, None] = {}  # the decisions on a shape that have tipped over in some run
        self._is_searching, self._spent = False, 0
        self._jittered: dict[int, tuple[Case, Pair | None]] = {}  # the case is held, so that its id stays its own

    def note_input_size(self, numbers: int) -> None:
        """Record how many numbers the inputs hold, since a search gets fewer runs if they are many."""
        self.is_small &= numbers <= _MOST_SMALL_INPUT

    def begin(self, step: str, *, is_search: bool = True) -> None:
        """Name what the next runs are for. Each search has a budget of its own."""
        log.debug("%s", step)
        self.runs.counter.step, self._is_searching, self._spent = step, is_search, 0

    @property
    def _budget(self) -> int:
        return _RUNS_IF_SMALL if self.is_small else _RUNS_IF_LARGE

    @property
    def has_budget(self) -> bool:
        """Whether a search may start on a new question, which takes several runs to answer."""
        if self._spent >= self._budget:
            log.debug("the search stops: it has had its %d runs", self._budget)
        return self._spent < self._budget

    def exact(self, cases: Sequence[Case], overrides: Overrides = EXACT.overrides) -> Baseline:
        """Run the model with nothing rounded, and return that as a baseline."""
        return Baseline(cases, self.runs.outputs(Version((), overrides), cases))

    def verdict(self, baseline: Baseline, version: Version) -> Verdict:
        """Run a version on the baseline's cases, and judge it."""
        return self.verdict_with_pairs(baseline, version)[0]

    def verdict_with_pairs(self, baseline: Baseline, version: Version) -> tuple[Verdict, list[Pair]]:
        """Run and judge a version, and also return the outputs that were compared: none if a run fails."""
        self._spent += 1
        if self._is_searching and self._spent > 2 * max(self._budget, _RUNS_IF_LARGE):
            raise RunError(Cause.SEARCH_OVER, f"{self._spent - 1} runs")
        results = self.runs.attempts(version, [case.feeds for case in baseline.cases])
        outputs = [result for result in results if not isinstance(result, Failure)]
        return self.judged(baseline, outputs, version) if len(outputs) == len(results) else (NO_OUTPUTS, [])

    def verdict_on(self, baseline: Baseline, outputs: Sequence[Outputs]) -> Verdict:
        """Judge outputs that are at hand. The excuses that would run them again do not apply."""
        return self.judged(baseline, outputs, None)[0]

    def judged(
        self, baseline: Baseline, outputs: Sequence[Outputs], version: Version | None
    ) -> tuple[Verdict, list[Pair]]:
        """Judge the outputs of a version, and again after each excuse that applies."""
        trial = _Trial(self, baseline, version)
        pairs = [Pair(*each) for each in zip(baseline.cases, baseline.outputs, outputs, strict=True)]
        verdicts = judge(pairs, trial.names, self.policy).by_case
        for excuse, condition in EXCUSES.items():
            if excuse not in self.policy.excuses:
                continue
            excused = [condition.apply(trial, pair, verdict) for pair, verdict in zip(pairs, verdicts, strict=True)]
            if any(excused):
                pairs = [new or old for old, new in zip(pairs, excused, strict=True)]
                after = judge(pairs, trial.names, self.policy).by_case
                verdicts = [_excused(old, new, excuse) for old, new in zip(verdicts, after, strict=True)]
        verdict = worst_of(verdicts)
        log.debug("run %d: %s", self.runs.counter.runs, _described(verdict))
        return verdict, pairs

    def noise(self, case: Case) -> float:
        """How far the outputs move on a case if the weights are jittered by half a step of their type."""
        jittered = self.jittered(case)
        return noise_error(_Trial(self, Baseline([], []), None), jittered) if jittered else 0.0

    def jittered(self, case: Case) -> Pair | None:
        """The exact outputs on a case, paired with those for weights that are off by half a rounding step."""
        if id(case) not in self._jittered:
            self._jittered[id(case)] = case, self._jitter(case)
        return self._jittered[id(case)][1]

    def _jitter(self, case: Case) -> Pair | None:
        if not (disturbances := jittered_weights(self.typing)):
            return None
        version, calm = Version((), Overrides(disturbances=disturbances)), self.exact([case])
        (shaken,) = self.runs.attempts(version, [case.feeds])
        if isinstance(shaken, Failure):
            return None
        # A choice that the jitter tips over is no noise of the numbers.
        trial, pair = _Trial(self, calm, version), Pair(case, calm.outputs[0], shaken)
        for excuse in (Excuse.MASKED, Excuse.REDRAWN_NOISE, Excuse.NEAR_TIES):
            pair = EXCUSES[excuse].apply(trial, pair, judge([pair], trial.names, self.policy)) or pair
        return pair


class _Trial:
    """One comparison, as the excuses see it."""

    def __init__(self, evaluator: Evaluator, baseline: Baseline, version: Version | None) -> None:
        self._evaluator, self._version = evaluator, version
        self.typing, self.policy, self.changed_shapes = evaluator.typing, evaluator.policy, evaluator.changed_shapes
        self.names: Collection[str] = [name for name in evaluator.outputs if name not in baseline.ignored]
        self.decisions, self.quantizers = evaluator.watched
        self._baseline = baseline

    def _index(self, pair: Pair) -> int:
        return next(index for index, case in enumerate(self._baseline.cases) if case is pair.case)

    def rerun(self, pair: Pair, pinned: Pinned) -> Pair | None:
        if self._version is None:
            return None
        runs, pinned = self._evaluator.runs, {**pair.pinned, **pinned}
        cut = runs.cut._replace(inputs=(*runs.cut.inputs, *pinned))
        (actual,) = runs.attempts(self._version, [{**pair.case.feeds, **pinned}], cut)
        if isinstance(actual, Failure):
            return None
        return with_masks(self.typing, self.names, pair._replace(actual=actual, pinned=pinned))

    def jittered(self, pair: Pair) -> Pair | None:
        return self._evaluator.jittered(pair.case)

    def exact_baseline(self, pair: Pair) -> Outputs | None:
        return self._baseline.exact[self._index(pair)] if self._baseline.exact else None


def _excused(before: Verdict, after: Verdict, excuse: Excuse) -> Verdict:
    """The new verdict on a case, with the record of the excuses that led to it."""
    has_mattered = (before.failed, before.harm, before.unjudged) != (after.failed, after.harm, after.unjudged)
    if has_mattered:
        log.debug("excused, from %.3g to %.3g: %s, as %s", before.harm, after.harm, excuse, EXCUSES[excuse].words)
    return after._replace(
        excuses=(*before.excuses, excuse) if has_mattered else before.excuses, raw_error=before.raw_error
    )


def _described(verdict: Verdict) -> str:
    where = f", and {verdict.bad_slice.error:.3g} in `{verdict.bad_slice.place}`" if verdict.bad_slice else ""
    return f"the error is {verdict.error:.3g}{where}; it {'fails' if verdict.failed else 'passes'}"
