"""The passes of a check and of a fix, in their order, and what each needs before it can begin."""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.model.errors import MeasurementInputError
from onnxlint.model.model import Model
from onnxlint.rules.base import Evidence, RuleOptions
from onnxlint.rules.lint import IsWaived, LintResult, Problem, apply_rules, lint
from onnxlint.rules.registry import DRIFT_RULES, MEASURED_RULES, RULES, RUN_RULES, RUNTIME_RULES, TARGET_RULES


class Precondition(Enum):
    """What state a model must be in, such as free of type conflicts, before a group of rules is applied."""

    NOTHING = auto()
    RIGHT_TYPES = auto()  # no conflict is left
    NO_KNOWN_ERROR = auto()  # but for those that the user waives; a runtime would only repeat it
    NO_REPORTED_ERROR = auto()  # with only hidden errors, silence would pass for a sound model


class RulePass(NamedTuple):
    """A group of rules that are applied and repaired together, as one stage of a check or a fix.

    If they need the model to be loaded or run, the function `run` does that, and returns the results.
    """

    rules: frozenset[str]
    needs: Precondition = Precondition.NOTHING
    run: Callable[[LintResult], Evidence] | None = None
    is_always_run: bool = False  # since the report shows its result, whether or not a rule is selected
    verifies_own_fixes: bool = False  # by its run, so they are not compared with the original


def _try_loading_in_runtime(result: LintResult) -> Evidence:
    from onnxlint.runtime import checks

    return result.evidence._replace(was_loaded=True, refusal=checks.why_load_fails_with_stub_weights(result.model))


def _try_loading_by_running_model(result: LintResult) -> Evidence:
    """Find out whether ONNX Runtime can load the model from a test run, which saves a separate load.

    Returns the updated evidence. If the run did not use the file unmodified, the model is loaded separately after all.
    If that load fails, the run's results are discarded.
    """
    if result.evidence.run:  # which may be the run of a repair's original
        return _try_loading_in_runtime(result)
    evidence = result.evidence
    with suppress(MeasurementInputError):  # the pass of the `run` check raises it again, if the model loads
        evidence = _run_model_to_find_failures(result)
    was_shipped = evidence.run and evidence.run.declarations.was_shipped
    if not was_shipped and (refused := _try_loading_in_runtime(result)).refusal:
        return refused
    return evidence._replace(was_loaded=True, refusal=None)


def _measure_model_if_needed(result: LintResult) -> Evidence:
    request, typing = result.options.measure, result.typing
    reference = result.evidence.reference
    has_lossy_types = computes_in_16_bits(typing.program, typing.types) or is_quantized(typing.program)
    if request is None or result.measurement:
        return result.evidence
    if not (has_lossy_types or reference or request.provider or request.runs_any_model):
        return result.evidence
    from onnxlint.runtime import checks

    checks.start_workers_early(with_checker=False)  # while this process imports NumPy
    from onnxlint.rules.measuring import measure_model

    return result.evidence._replace(measurement=measure_model(typing, request, reference, result.options.targets))


def _run_model_to_find_failures(result: LintResult) -> Evidence:
    """Run the model to look for failures, NaNs and wrong shapes, and return the evidence with the result.

    If its accuracy is to be measured too, that is done first, since this check can reuse that run.
    """
    request, evidence = result.options.measure, result.evidence
    if request is None or evidence.run:
        return evidence
    from onnxlint.runtime import checks

    checks.start_workers_early(with_checker=False)
    from onnxlint.evaluate.policies import is_quantized_without_16_bit_math
    from onnxlint.evaluate.reference import ReferenceModel
    from onnxlint.evaluate.running.check import check_model_runs

    # The run of such a quantised model has to record the peaks, which this check's run does not.
    if not is_quantized_without_16_bit_math(result.typing):
        evidence = _measure_model_if_needed(result)
    others = [("its source", evidence.reference)] if evidence.reference else []
    if (previous := evidence.previous) and previous.typing:
        others.append((previous.description, ReferenceModel(previous.typing, previous.description)))
    evidence = evidence._replace(run=check_model_runs(result.typing, request, others))
    return _measure_model_if_needed(result._replace(evidence=evidence))


def _run_on_execution_provider(result: LintResult) -> Evidence:
    request = result.options.measure
    if request is None or request.provider is None:
        return result.evidence
    from onnxlint.evaluate.provider import run_on_provider

    return result.evidence._replace(provider=run_on_provider(result.typing, request, result.evidence.reference))


def _measure_and_check_variant_staleness(result: LintResult) -> Evidence:
    evidence, request = _measure_model_if_needed(result), result.options.measure
    if evidence.source is None or request is None:
        return evidence
    from onnxlint.evaluate.mismatch import find_stale_variant_evidence

    return evidence._replace(
        staleness=find_stale_variant_evidence(result.typing, evidence.source, evidence.measurement, request)
    )


def _compare_outputs_with_previous(result: LintResult) -> Evidence:
    request, previous = result.options.measure, result.evidence.previous
    if request is None or previous is None or previous.typing is None:
        return result.evidence
    from onnxlint.evaluate.last_version import measure_output_drift
    from onnxlint.evaluate.reference import ReferenceModel

    old = ReferenceModel(previous.typing, f"({previous.description})")
    return result.evidence._replace(drift=measure_output_drift(result.typing, old, request))


def _measure_if_quantized(result: LintResult) -> Evidence:
    """Measure the output error of a quantised model, and return the evidence with the result.

    Nothing is done if the model is not quantised, has errors, or has been measured already.
    """
    return (
        _measure_model_if_needed(result)
        if is_quantized(result.typing.program) and not result.errors
        else result.evidence
    )


_PROVIDER_RULES = frozenset({"provider-mismatch"})
_LATER_PASSES = (
    # The rules on quantisers have a pass each, since their rewrites may meet at one node.
    RulePass(frozenset({"invalid-quantization"}), Precondition.RIGHT_TYPES),
    RulePass(frozenset({"quantization-scale"}), Precondition.RIGHT_TYPES),
    RulePass(TARGET_RULES, Precondition.RIGHT_TYPES),
    RulePass(RUNTIME_RULES, Precondition.NO_KNOWN_ERROR, _try_loading_in_runtime),
    RulePass(RUN_RULES, Precondition.NO_REPORTED_ERROR, _run_model_to_find_failures),
    RulePass(
        MEASURED_RULES - RUN_RULES - _PROVIDER_RULES,
        Precondition.NO_REPORTED_ERROR,
        _measure_and_check_variant_staleness,
        verifies_own_fixes=True,
    ),
    RulePass(_PROVIDER_RULES, Precondition.NO_REPORTED_ERROR, _run_on_execution_provider, verifies_own_fixes=True),
    RulePass(frozenset({"int8-saturation"}), Precondition.NOTHING, _measure_if_quantized, verifies_own_fixes=True),
    # After measuring, or mending what can go wrong would hide some of what does.
    RulePass(frozenset({"float16-hazard"})),
    RulePass(DRIFT_RULES, Precondition.NO_REPORTED_ERROR, _compare_outputs_with_previous, is_always_run=True),
)
# Types come first, since only a valid model can be run.
PASSES = (RulePass(frozenset(RULES).difference(*(each.rules for each in _LATER_PASSES))), *_LATER_PASSES)


class ModelChecker(NamedTuple):
    """Applies the selected rules to a model or its repaired copy, with the user's options and suppressions."""

    rules: frozenset[str]
    options: RuleOptions = RuleOptions()
    evidence: Evidence = Evidence()  # what holds for the repairs too
    is_waived: IsWaived = lambda problem: False
    is_reported: Callable[[Problem], bool] = lambda problem: True  # selected, and neither allowed nor in the baseline
    writes_baseline: bool = False  # which has to record what a run with it will find

    def lint_and_run(self, model: Model) -> LintResult:
        """Apply all selected rules to a model, running the model if any of them needs that."""
        if self._is_run_check_selected:
            from onnxlint.runtime import checks

            checks.start_workers_early(with_checker=False)  # while the weights are read
        return self.run_model_and_add_problems(self.lint_without_running(model))

    @property
    def _is_run_check_selected(self) -> bool:
        return self.options.measure is not None and not RUN_RULES.isdisjoint(self.rules)

    def lint_without_running(self, model: Model) -> LintResult:
        """Apply the rules that need no run of the model."""
        return lint(model, self.rules, self.options, self.is_waived, self.evidence)

    def run_model_and_add_problems(self, result: LintResult) -> LintResult:
        """Apply the selected rules that need the model to be run, and return `result` with their problems added.

        A group of rules is skipped if the model does not meet its precondition.
        """
        evidence = result.evidence._replace(run=result.evidence.run or self.evidence.run)
        result = result._replace(options=self.options, evidence=evidence)
        for each in PASSES:
            selected = each.rules & self.rules
            if each.run and (selected or each.is_always_run) and self.meets_precondition_of_pass(each, result):
                run = (
                    _try_loading_by_running_model
                    if each.run is _try_loading_in_runtime and self._is_run_check_selected
                    else each.run
                )
                result = apply_rules(result._replace(evidence=run(result)), selected, self.is_waived)
        return result

    def meets_precondition_of_pass(self, pass_: RulePass, result: LintResult) -> bool:
        """Whether the model meets the precondition of a group of rules. Errors from those same rules are ignored."""
        errors = [problem for problem in result.errors if problem.rule not in pass_.rules]
        match pass_.needs:
            case Precondition.RIGHT_TYPES:
                return not result.typing.conflicts
            case Precondition.NO_KNOWN_ERROR:
                return all(map(self.is_waived, errors))
            case Precondition.NO_REPORTED_ERROR:
                return self.writes_baseline or not any(map(self.is_reported, errors))
        return True

    def copy_for_checking_repairs(self, measured: LintResult) -> "ModelChecker":
        """Return a copy of this checker for verifying the repairs of a model whose accuracy was measured.

        The copy measures a repair even if it has no 16-bit arithmetic left. It reuses a `run` check that found nothing,
        since such repairs change no shape. If quantisation lost too much, it keeps looking for fixes until the error is
        well under the tolerance.
        """
        request, run = self.options.measure, measured.evidence.run
        loses_too_much = any(problem.rule == "quantization-loss" for problem in measured.problems)
        return self._replace(
            evidence=self.evidence._replace(run=None if run is None or run.has_faults else run),
            options=self.options._replace(
                measure=request and request._replace(runs_any_model=True, wants_headroom=loses_too_much)
            ),
        )
