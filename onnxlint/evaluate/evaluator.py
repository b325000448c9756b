"""Run a model in several configurations, and judge each against a baseline, allowing for harmless differences."""

import logging
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.excuses import EXCUSES, Pinned, error_between_noisy_runs, mark_masked_positions
from onnxlint.evaluate.judge.verdict import (
    NO_OUTPUTS,
    ComparisonPolicy,
    DifferenceExcuse,
    OutputPair,
    Verdict,
    judge_output_pairs,
    merge_verdicts,
)
from onnxlint.evaluate.near_ties import DiscreteChoices
from onnxlint.evaluate.quantizer_noise import QuantizerNoiseCheck
from onnxlint.evaluate.run import (
    EXACT,
    RUN_SECONDS,
    Baseline,
    ModelRunner,
    RunConfiguration,
    RunCounter,
    is_small_model,
)
from onnxlint.ir.graph import Value
from onnxlint.runtime.emulation.cuts import GraphSlice, call_qualified_name, nodes_in_slice
from onnxlint.runtime.emulation.disturbances import weight_noise_perturbations
from onnxlint.runtime.emulation.overrides import EmulationOverrides
from onnxlint.runtime.emulation.runner import Outputs
from onnxlint.runtime.failures import FailureCause, RunError, RunFailure

log = logging.getLogger(__name__)
# A search starts nothing new after this many runs of each case, and is cut off at twice as many. They are counted and
# not timed, so that every machine finds the same.
_RUNS_IF_SMALL, _RUNS_IF_LARGE = 400, 60
_MOST_SMALL_INPUT = 3 * 256 * 256  # numbers; with more, even few weights make for a slow run


class WatchedInnerValues(NamedTuple):
    """The intermediate tensors that a run also returns, to tell harmless differences from real errors.

    They are the inputs and results of quantisers, and of discrete choices such as TopK.
    """

    decisions: DiscreteChoices
    quantizers: QuantizerNoiseCheck

    @classmethod
    def needed_for_comparison(
        cls, typing: TypeCheckResult, cut: GraphSlice, excuses: Collection[DifferenceExcuse]
    ) -> "WatchedInnerValues":
        """Find the intermediate tensors to watch in the part of the graph `cut`.

        `excuses` are the kinds of harmless difference that the comparison allows.
        """
        nodes = nodes_in_slice(typing.program, cut)
        return cls(
            DiscreteChoices(typing, nodes),
            QuantizerNoiseCheck(nodes if DifferenceExcuse.REDRAWN_NOISE in excuses else []),
        )

    @property
    def values(self) -> list[Value]:
        return list(dict.fromkeys((*self.decisions.choices_and_operands, *self.quantizers.watched)))

    def cut_with_watched_outputs(self, cut: GraphSlice) -> GraphSlice:
        """A copy of `cut`, a part of the graph, with the watched tensors as further outputs."""
        return cut._replace(outputs=tuple(dict.fromkeys((*cut.outputs, *map(call_qualified_name, self.values)))))


class Evaluator:
    """Runs a model, or a part of it, in chosen configurations and judges the outputs against a baseline.

    Its methods raise `RunError` if the model does not run.
    """

    def __init__(
        self,
        typing: TypeCheckResult,
        cut: GraphSlice,
        policy: ComparisonPolicy,
        counter: RunCounter | None = None,
        sums_in_16_bits: frozenset[str] = frozenset(),
        seconds: float = RUN_SECONDS,
    ) -> None:
        self.typing, self.cut, self.policy = typing, cut, policy
        self.outputs, self.tolerance, self.goal = cut.outputs, policy.tolerance, policy.repair_error_goal
        self.watched = WatchedInnerValues.needed_for_comparison(typing, cut, policy.excuses)
        self.runs = ModelRunner(
            typing, self.watched.cut_with_watched_outputs(cut), counter or RunCounter(), sums_in_16_bits, seconds
        )
        self.is_small = is_small_model(typing)
        self.changed_shapes: dict[Value, None] = {}  # the decisions on a shape that have tipped over in some run
        self._is_searching, self._spent = False, 0
        # The case is held, so that its id stays its own.
        self._jittered: dict[int, tuple[InputCase, OutputPair | None]] = {}

    def record_input_size(self, numbers: int) -> None:
        """Note how many elements the inputs have. With many, a search for an error's cause gets fewer runs."""
        self.is_small &= numbers <= _MOST_SMALL_INPUT

    def begin_step(self, step: str, *, is_search: bool = True) -> None:
        """Start a named step, for the log and the progress display, and reset the search's count of runs."""
        log.debug("%s", step)
        self.runs.counter.step, self._is_searching, self._spent = step, is_search, 0

    @property
    def _search_run_budget(self) -> int:
        return _RUNS_IF_SMALL if self.is_small else _RUNS_IF_LARGE

    @property
    def has_search_runs_left(self) -> bool:
        """Whether the current search for a cause or a repair is still within its budget of model runs.

        It is asked before each new test, which may itself take several runs.
        """
        if self._spent >= self._search_run_budget:
            log.debug("the search stops: it has had its %d runs", self._search_run_budget)
        return self._spent < self._search_run_budget

    def run_exact_baseline(
        self, cases: Sequence[InputCase], overrides: EmulationOverrides = EXACT.overrides
    ) -> Baseline:
        """Run the model with nothing rounded, and return that as a baseline."""
        return Baseline(cases, self.runs.run_cases(RunConfiguration((), overrides), cases))

    def run_and_judge(self, baseline: Baseline, version: RunConfiguration) -> Verdict:
        """Run the model in one configuration on the baseline's cases, and judge its outputs against the baseline."""
        return self.run_and_judge_with_outputs(baseline, version)[0]

    def run_and_judge_with_outputs(
        self, baseline: Baseline, version: RunConfiguration
    ) -> tuple[Verdict, list[OutputPair]]:
        """Like `run_and_judge`, but also return the pairs of outputs that were compared: none if a run fails."""
        self._spent += 1
        if self._is_searching and self._spent > 2 * max(self._search_run_budget, _RUNS_IF_LARGE):
            raise RunError(FailureCause.SEARCH_OVER, f"{self._spent - 1} runs")
        if (outputs := self._try_run_cases(baseline, version)) is None:
            return NO_OUTPUTS, []
        return self.judge_and_return_output_pairs(baseline, outputs, version)

    def run_for_whole_error(self, baseline: Baseline, version: RunConfiguration, negligible: float) -> float:
        """Run a version, and return the error of its worst whole output, or 0 if that is the model's own noise.

        Excuses can take further runs, so they are tried only if the error is above `negligible`.
        """
        if (outputs := self._try_run_cases(baseline, version)) is None:
            return math.inf
        pairs = [OutputPair(*each) for each in zip(baseline.cases, baseline.outputs, outputs, strict=True)]
        verdict = judge_output_pairs(
            pairs, [name for name in self.outputs if name not in baseline.ignored], self.policy
        )
        if not verdict.error <= negligible:
            verdict, _ = self.judge_and_return_output_pairs(baseline, outputs, version)
        return 0.0 if verdict.is_noise else verdict.error

    def _try_run_cases(self, baseline: Baseline, version: RunConfiguration) -> list[Outputs] | None:
        """Run a version on each of the baseline's cases, and return its outputs; None if it fails on any."""
        results = self.runs.try_run_on_each_feed_set(version, [case.feeds for case in baseline.cases])
        outputs = [result for result in results if not isinstance(result, RunFailure)]
        return outputs if len(outputs) == len(results) else None

    def judge_outputs(self, baseline: Baseline, outputs: Sequence[Outputs]) -> Verdict:
        """Compare outputs that are already computed with the baseline's, and return the verdict.

        Near ties and changed quantiser noise count as errors here, since excusing them takes a rerun of the model.
        """
        return self.judge_and_return_output_pairs(baseline, outputs, None)[0]

    def judge_and_return_output_pairs(
        self, baseline: Baseline, outputs: Sequence[Outputs], version: RunConfiguration | None
    ) -> tuple[Verdict, list[OutputPair]]:
        """Compare outputs with the baseline's, discounting each kind of difference that the policy excuses.

        Returns the verdict, and the pairs of expected and actual outputs as they were finally compared.
        """
        trial = _ExcuseContext(self, baseline, version)
        pairs = [OutputPair(*each) for each in zip(baseline.cases, baseline.outputs, outputs, strict=True)]
        verdicts = judge_output_pairs(pairs, trial.names, self.policy).by_case
        for excuse, condition in EXCUSES.items():
            if excuse not in self.policy.excuses:
                continue
            excused = [condition.apply(trial, pair, verdict) for pair, verdict in zip(pairs, verdicts, strict=True)]
            if any(excused):
                pairs = [new or old for old, new in zip(pairs, excused, strict=True)]
                after = judge_output_pairs(pairs, trial.names, self.policy).by_case
                verdicts = [
                    _record_excuse_in_verdict(old, new, excuse) for old, new in zip(verdicts, after, strict=True)
                ]
        verdict = merge_verdicts(verdicts)
        log.debug("run %d: %s", self.runs.counter.runs, _describe_verdict(verdict))
        return verdict, pairs

    def error_from_weight_jitter(self, case: InputCase) -> float:
        """The output error on a case when the weights get random noise of up to half a 16-bit rounding step."""
        jittered = self.exact_and_jittered_outputs(case)
        return error_between_noisy_runs(_ExcuseContext(self, Baseline([], []), None), jittered) if jittered else 0.0

    def exact_and_jittered_outputs(self, case: InputCase) -> OutputPair | None:
        """The unrounded model's outputs on a case, without and with random noise on its weights.

        The noise is up to half a 16-bit rounding step. None if there are no weights to add it to, or the noisy run
        fails.
        """
        if id(case) not in self._jittered:
            self._jittered[id(case)] = case, self._run_with_jittered_weights(case)
        return self._jittered[id(case)][1]

    def _run_with_jittered_weights(self, case: InputCase) -> OutputPair | None:
        if not (disturbances := weight_noise_perturbations(self.typing)):
            return None
        version = RunConfiguration((), EmulationOverrides(disturbances=disturbances))
        calm = self.run_exact_baseline([case])
        (shaken,) = self.runs.try_run_on_each_feed_set(version, [case.feeds])
        if isinstance(shaken, RunFailure):
            return None
        # A choice that the jitter tips over is no noise of the numbers.
        trial, pair = _ExcuseContext(self, calm, version), OutputPair(case, calm.outputs[0], shaken)
        for excuse in (DifferenceExcuse.MASKED, DifferenceExcuse.REDRAWN_NOISE, DifferenceExcuse.NEAR_TIES):
            pair = EXCUSES[excuse].apply(trial, pair, judge_output_pairs([pair], trial.names, self.policy)) or pair
        return pair


class _ExcuseContext:
    """The evaluator's `ExcuseContext`: what the tests for harmless differences can read and rerun."""

    def __init__(self, evaluator: Evaluator, baseline: Baseline, version: RunConfiguration | None) -> None:
        self._evaluator, self._version = evaluator, version
        self.typing, self.policy, self.changed_shapes = evaluator.typing, evaluator.policy, evaluator.changed_shapes
        self.names: Collection[str] = [name for name in evaluator.outputs if name not in baseline.ignored]
        self.decisions, self.quantizers = evaluator.watched
        self._baseline = baseline

    def _case_index(self, pair: OutputPair) -> int:
        return next(index for index, case in enumerate(self._baseline.cases) if case is pair.case)

    def rerun_with_pinned_values(self, pair: OutputPair, pinned: Pinned) -> OutputPair | None:
        if self._version is None:
            return None
        runs, pinned = self._evaluator.runs, {**pair.pinned, **pinned}
        cut = runs.cut._replace(inputs=(*runs.cut.inputs, *pinned))
        (actual,) = runs.try_run_on_each_feed_set(self._version, [{**pair.case.feeds, **pinned}], cut)
        if isinstance(actual, RunFailure):
            return None
        return mark_masked_positions(self.typing, self.names, pair._replace(actual=actual, pinned=pinned))

    def exact_and_jittered_outputs(self, pair: OutputPair) -> OutputPair | None:
        return self._evaluator.exact_and_jittered_outputs(pair.case)

    def exact_baseline_outputs(self, pair: OutputPair) -> Outputs | None:
        return self._baseline.exact[self._case_index(pair)] if self._baseline.exact else None


def _record_excuse_in_verdict(before: Verdict, after: Verdict, excuse: DifferenceExcuse) -> Verdict:
    """A copy of the verdict `after` that lists the excuses (kinds of harmless difference) applied so far.

    They are those of `before`, plus `excuse` if it changed the result.
    """
    has_mattered = (before.failed, before.worst_error, before.unjudged) != (
        after.failed,
        after.worst_error,
        after.unjudged,
    )
    if has_mattered:
        log.debug(
            "excused, from %.3g to %.3g: %s, as %s",
            before.worst_error,
            after.worst_error,
            excuse,
            EXCUSES[excuse].words,
        )
    return after._replace(
        excuses=(*before.excuses, excuse) if has_mattered else before.excuses, raw_error=before.raw_error
    )


def _describe_verdict(verdict: Verdict) -> str:
    where = f", and {verdict.bad_slice.error:.3g} in `{verdict.bad_slice.place}`" if verdict.bad_slice else ""
    return f"the error is {verdict.error:.3g}{where}; it {'fails' if verdict.failed else 'passes'}"
