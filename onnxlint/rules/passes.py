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
    """What has to hold of a model before a pass can begin."""

    NOTHING = auto()
    RIGHT_TYPES = auto()  # no conflict is left
    NO_KNOWN_ERROR = auto()  # but for those that the user waives; a runtime would only repeat it
    NO_REPORTED_ERROR = auto()  # with only hidden errors, silence would pass for a sound model


class RulePass(NamedTuple):
    """A group of rules whose problems are repaired together. `run` gathers their evidence, if that takes a run."""

    rules: frozenset[str]
    needs: Precondition = Precondition.NOTHING
    run: Callable[[LintResult], Evidence] | None = None
    is_always_run: bool = False  # since the report shows its result, whether or not a rule is selected
    verifies_own_fixes: bool = False  # by its run, so they are not compared with the original


def _gather_load_evidence(result: LintResult) -> Evidence:
    from onnxlint.runtime import checks

    return result.evidence._replace(was_loaded=True, refusal=checks.find_load_refusal(result.model))


def _gather_load_evidence_by_run(result: LintResult) -> Evidence:
    """Find out whether the model loads by making the `run` check first, which saves a separate load.

    If that did not run the file as it is shipped, the model is loaded after all, and a refusal discards the run.
    """
    if result.evidence.run:  # which may be the run of a repair's original
        return _gather_load_evidence(result)
    evidence = result.evidence
    with suppress(MeasurementInputError):  # the pass of the `run` check raises it again, if the model loads
        evidence = _gather_run_evidence(result)
    if (evidence.run and evidence.run.declarations.was_shipped) or not (
        refused := _gather_load_evidence(result)
    ).refusal:
        return evidence._replace(was_loaded=True, refusal=None)
    return refused


def _gather_measurement(result: LintResult) -> Evidence:
    request, typing = result.options.measure, result.typing
    reference = result.evidence.reference
    has_lossy_types = computes_in_16_bits(typing.program, typing.types) or is_quantized(typing.program)
    if request is None or result.measurement:
        return result.evidence
    if not (has_lossy_types or reference or request.provider or request.runs_any_model):
        return result.evidence
    from onnxlint.runtime import checks

    checks.start_worker_early(with_checker=False)  # while this process imports NumPy
    from onnxlint.rules.measuring import measure_model

    return result.evidence._replace(measurement=measure_model(typing, request, reference, result.options.targets))


def _gather_run_evidence(result: LintResult) -> Evidence:
    """Make the `run` check, and return the evidence with its result.

    A model that is to be measured is measured first, since that run serves this check too.
    """
    request, evidence = result.options.measure, result.evidence
    if request is None or evidence.run:
        return evidence
    from onnxlint.runtime import checks

    checks.start_worker_early(with_checker=False)
    from onnxlint.evaluate.policies import is_quantized_without_halves
    from onnxlint.evaluate.reference import ReferenceModel
    from onnxlint.evaluate.running.check import check_model_runs

    if not is_quantized_without_halves(result.typing):  # its run has to record the peaks, which this check's does not
        evidence = _gather_measurement(result)
    others = [("its source", evidence.reference)] if evidence.reference else []
    if (previous := evidence.previous) and previous.typing:
        others.append((previous.description, ReferenceModel(previous.typing, previous.description)))
    evidence = evidence._replace(run=check_model_runs(result.typing, request, others))
    return _gather_measurement(result._replace(evidence=evidence))


def _gather_provider_evidence(result: LintResult) -> Evidence:
    request = result.options.measure
    if request is None or request.provider is None:
        return result.evidence
    from onnxlint.evaluate.provider import run_on_provider

    return result.evidence._replace(provider=run_on_provider(result.typing, request, result.evidence.reference))


def _measure_and_check_staleness(result: LintResult) -> Evidence:
    evidence, request = _gather_measurement(result), result.options.measure
    if evidence.source is None or request is None:
        return evidence
    from onnxlint.evaluate.mismatch import find_stale_variant_evidence

    return evidence._replace(
        staleness=find_stale_variant_evidence(result.typing, evidence.source, evidence.measurement, request)
    )


def _measure_drift_from_previous(result: LintResult) -> Evidence:
    request, previous = result.options.measure, result.evidence.previous
    if request is None or previous is None or previous.typing is None:
        return result.evidence
    from onnxlint.evaluate.last_version import measure_output_drift
    from onnxlint.evaluate.reference import ReferenceModel

    old = ReferenceModel(previous.typing, f"({previous.description})")
    return result.evidence._replace(drift=measure_output_drift(result.typing, old, request))


def _measure_if_quantized(result: LintResult) -> Evidence:
    """Measure a quantised model that has no errors, unless an earlier pass has."""
    return _gather_measurement(result) if is_quantized(result.typing.program) and not result.errors else result.evidence


_PROVIDER_RULES = frozenset({"provider-mismatch"})
_LATER_PASSES = (
    # The rules on quantisers have a pass each, since their rewrites may meet at one node.
    RulePass(frozenset({"invalid-quantization"}), Precondition.RIGHT_TYPES),
    RulePass(frozenset({"quantization-scale"}), Precondition.RIGHT_TYPES),
    RulePass(TARGET_RULES, Precondition.RIGHT_TYPES),
    RulePass(RUNTIME_RULES, Precondition.NO_KNOWN_ERROR, _gather_load_evidence),
    RulePass(RUN_RULES, Precondition.NO_REPORTED_ERROR, _gather_run_evidence),
    RulePass(
        MEASURED_RULES - RUN_RULES - _PROVIDER_RULES,
        Precondition.NO_REPORTED_ERROR,
        _measure_and_check_staleness,
        verifies_own_fixes=True,
    ),
    RulePass(_PROVIDER_RULES, Precondition.NO_REPORTED_ERROR, _gather_provider_evidence, verifies_own_fixes=True),
    RulePass(frozenset({"int8-saturation"}), Precondition.NOTHING, _measure_if_quantized, verifies_own_fixes=True),
    # After measuring, or mending what can go wrong would hide some of what does.
    RulePass(frozenset({"float16-hazard"})),
    RulePass(DRIFT_RULES, Precondition.NO_REPORTED_ERROR, _measure_drift_from_previous, is_always_run=True),
)
# Types come first, since only a valid model can be run.
PASSES = (RulePass(frozenset(RULES).difference(*(each.rules for each in _LATER_PASSES))), *_LATER_PASSES)


class ModelChecker(NamedTuple):
    """Applies the selected rules to a model, or to a repair of it, with the user's options, allowances and baseline."""

    rules: frozenset[str]
    options: RuleOptions = RuleOptions()
    evidence: Evidence = Evidence()  # what holds for the repairs too
    is_waived: IsWaived = lambda problem: False
    is_reported: Callable[[Problem], bool] = lambda problem: True  # selected, and neither allowed nor in the baseline
    writes_baseline: bool = False  # which has to record what a run with it will find

    def lint_and_run(self, model: Model) -> LintResult:
        """Apply all selected rules to a model, and run it for those that need a run."""
        if self._is_run_check_selected:
            from onnxlint.runtime import checks

            checks.start_worker_early(with_checker=False)  # while the weights are read
        return self.add_run_problems(self.lint_without_running(model))

    @property
    def _is_run_check_selected(self) -> bool:
        return self.options.measure is not None and not RUN_RULES.isdisjoint(self.rules)

    def lint_without_running(self, model: Model) -> LintResult:
        """Apply the rules that need no run of the model."""
        return lint(model, self.rules, self.options, self.is_waived, self.evidence)

    def add_run_problems(self, result: LintResult) -> LintResult:
        """Run the model for each selected pass that can begin, and return `result` with what those passes find."""
        evidence = result.evidence._replace(run=result.evidence.run or self.evidence.run)
        result = result._replace(options=self.options, evidence=evidence)
        for each in PASSES:
            selected = each.rules & self.rules
            if each.run and (selected or each.is_always_run) and self.can_begin_pass(each, result):
                run = (
                    _gather_load_evidence_by_run
                    if each.run is _gather_load_evidence and self._is_run_check_selected
                    else each.run
                )
                result = apply_rules(result._replace(evidence=run(result)), selected, self.is_waived)
        return result

    def can_begin_pass(self, pass_: RulePass, result: LintResult) -> bool:
        """Whether the model meets the pass's precondition. Errors from the pass's own rules do not count against it."""
        errors = [problem for problem in result.errors if problem.rule not in pass_.rules]
        match pass_.needs:
            case Precondition.RIGHT_TYPES:
                return not result.typing.conflicts
            case Precondition.NO_KNOWN_ERROR:
                return all(map(self.is_waived, errors))
            case Precondition.NO_REPORTED_ERROR:
                return self.writes_baseline or not any(map(self.is_reported, errors))
        return True

    def adapted_for_repairs(self, measured: LintResult) -> "ModelChecker":
        """A copy for checking repairs of a measured model, which measures even those with no 16-bit arithmetic left.

        It changes no shape, so if the `run` check has found nothing, that is not made again. A quantised model is
        repaired in rounds, which go on until it has headroom.
        """
        request, run = self.options.measure, measured.evidence.run
        loses_too_much = any(problem.rule == "quantization-loss" for problem in measured.problems)
        return self._replace(
            evidence=self.evidence._replace(run=None if run is None or run.has_faults else run),
            options=self.options._replace(
                measure=request and request._replace(runs_any_model=True, wants_headroom=loses_too_much)
            ),
        )
