"""The passes of a check and of a fix, in their order, and what each needs before it can begin."""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.model.errors import MisfitError
from onnxlint.model.model import Model
from onnxlint.rules.base import Evidence, RuleOptions
from onnxlint.rules.lint import IsWaived, Lint, Problem, lint, with_rules
from onnxlint.rules.registry import DRIFT_RULES, MEASURED_RULES, RULES, RUN_RULES, RUNTIME_RULES, TARGET_RULES


class Need(Enum):
    """What has to hold of a model before a pass can begin."""

    NOTHING = auto()
    RIGHT_TYPES = auto()  # no conflict is left
    NO_KNOWN_ERROR = auto()  # but for those that the user waives; a runtime would only repeat it
    NO_REPORTED_ERROR = auto()  # with only hidden errors, silence would pass for a sound model


class Pass(NamedTuple):
    """Some rules whose problems are repaired together. If they rest on a run of the model, `run` makes it."""

    rules: frozenset[str]
    needs: Need = Need.NOTHING
    run: Callable[[Lint], Evidence] | None = None
    is_always_run: bool = False  # since the report shows its result, whether or not a rule is selected
    judges_its_fixes: bool = False  # by its run, so they are not compared with the original


def _load(result: Lint) -> Evidence:
    from onnxlint.runtime import checks

    return result.evidence._replace(was_loaded=True, refusal=checks.refusal(result.model))


def _load_by_running(result: Lint) -> Evidence:
    """A file that has been run as it is shipped loads, so the `run` check is made first. A refusal still voids it."""
    if result.evidence.run:  # which may be the run of a repair's original
        return _load(result)
    evidence = result.evidence
    with suppress(MisfitError):  # the pass of the `run` check raises it again, if the model loads
        evidence = _run(result)
    if (evidence.run and evidence.run.declarations.was_shipped) or not (refused := _load(result)).refusal:
        return evidence._replace(was_loaded=True, refusal=None)
    return refused


def _measure(result: Lint) -> Evidence:
    request, typing = result.options.measure, result.typing
    reference = result.evidence.reference
    has_lossy_types = computes_in_16_bits(typing.program, typing.types) or is_quantized(typing.program)
    if request is None or result.measurement:
        return result.evidence
    if not (has_lossy_types or reference or request.provider or request.runs_any_model):
        return result.evidence
    from onnxlint.runtime import checks

    checks.warm_up(with_checker=False)  # while this process imports NumPy
    from onnxlint.rules.measuring import measure

    return result.evidence._replace(measurement=measure(typing, request, reference, result.options.targets))


def _run(result: Lint) -> Evidence:
    """Make the `run` check. A model that is to be measured is measured first, since that run serves here too."""
    request, evidence = result.options.measure, result.evidence
    if request is None or evidence.run:
        return evidence
    from onnxlint.runtime import checks

    checks.warm_up(with_checker=False)
    evidence = _measure(result)
    from onnxlint.evaluate.reference import Reference
    from onnxlint.evaluate.running.check import check_running

    others = [("its source", evidence.reference)] if evidence.reference else []
    if (previous := evidence.previous) and previous.typing:
        others.append((previous.place, Reference(previous.typing, previous.place)))
    return evidence._replace(run=check_running(result.typing, request, others))


def _run_on_provider(result: Lint) -> Evidence:
    request = result.options.measure
    if request is None or request.provider is None:
        return result.evidence
    from onnxlint.evaluate.provider import run_on_provider

    return result.evidence._replace(provider=run_on_provider(result.typing, request, result.evidence.reference))


def _measure_with_source(result: Lint) -> Evidence:
    evidence, request = _measure(result), result.options.measure
    if evidence.source is None or request is None:
        return evidence
    from onnxlint.evaluate.mismatch import find_staleness

    return evidence._replace(staleness=find_staleness(result.typing, evidence.source, evidence.measurement, request))


def _compare_versions(result: Lint) -> Evidence:
    request, previous = result.options.measure, result.evidence.previous
    if request is None or previous is None or previous.typing is None:
        return result.evidence
    from onnxlint.evaluate.last_version import drift
    from onnxlint.evaluate.reference import Reference

    old = Reference(previous.typing, f"({previous.place})")
    return result.evidence._replace(drift=drift(result.typing, old, request))


def _measure_saturation(result: Lint) -> Evidence:
    """Measure a quantised model, unless an earlier pass has."""
    return _measure(result) if is_quantized(result.typing.program) and not result.errors else result.evidence


_ON_PROVIDER = frozenset({"provider-mismatch"})
_LATER_PASSES = (
    # The rules on quantisers have a pass each, since their rewrites may meet at one node.
    Pass(frozenset({"invalid-quantization"}), Need.RIGHT_TYPES),
    Pass(frozenset({"quantization-scale"}), Need.RIGHT_TYPES),
    Pass(TARGET_RULES, Need.RIGHT_TYPES),
    Pass(RUNTIME_RULES, Need.NO_KNOWN_ERROR, _load),
    Pass(RUN_RULES, Need.NO_REPORTED_ERROR, _run),
    Pass(
        MEASURED_RULES - RUN_RULES - _ON_PROVIDER, Need.NO_REPORTED_ERROR, _measure_with_source, judges_its_fixes=True
    ),
    Pass(_ON_PROVIDER, Need.NO_REPORTED_ERROR, _run_on_provider, judges_its_fixes=True),
    Pass(frozenset({"int8-saturation"}), Need.NOTHING, _measure_saturation, judges_its_fixes=True),
    # After measuring, or mending what can go wrong would hide some of what does.
    Pass(frozenset({"float16-hazard"})),
    Pass(DRIFT_RULES, Need.NO_REPORTED_ERROR, _compare_versions, is_always_run=True),
)
# Types come first, since only a valid model can be run.
PASSES = (Pass(frozenset(RULES).difference(*(each.rules for each in _LATER_PASSES))), *_LATER_PASSES)


class Checker(NamedTuple):
    """Finds the problems of a model, and of its repairs, under one user's choices."""

    rules: frozenset[str]
    options: RuleOptions = RuleOptions()
    evidence: Evidence = Evidence()  # what holds for the repairs too
    is_waived: IsWaived = lambda problem: False
    is_reported: Callable[[Problem], bool] = lambda problem: True  # selected, and neither allowed nor in the baseline
    writes_baseline: bool = False  # which has to record what a run with it will find

    def check(self, model: Model) -> Lint:
        """Apply all selected rules to a model, and run it for those that need a run."""
        if self._runs_every_model:
            from onnxlint.runtime import checks

            checks.warm_up(with_checker=False)  # while the weights are read
        return self.with_runs(self.lint(model))

    @property
    def _runs_every_model(self) -> bool:
        return self.options.measure is not None and not RUN_RULES.isdisjoint(self.rules)

    def lint(self, model: Model) -> Lint:
        """Apply the rules that need no run of the model."""
        return lint(model, self.rules, self.options, self.is_waived, self.evidence)

    def with_runs(self, result: Lint) -> Lint:
        """Run the model for each selected pass that can begin, and add what that pass finds."""
        evidence = result.evidence._replace(run=result.evidence.run or self.evidence.run)
        result = result._replace(options=self.options, evidence=evidence)
        for each in PASSES:
            selected = each.rules & self.rules
            if each.run and (selected or each.is_always_run) and self.can_begin(each, result):
                run = _load_by_running if each.run is _load and self._runs_every_model else each.run
                result = with_rules(result._replace(evidence=run(result)), selected, self.is_waived)
        return result

    def can_begin(self, pass_: Pass, result: Lint) -> bool:
        """Whether the model is as the pass needs it. The errors that it finds itself do not stand in its way."""
        errors = [problem for problem in result.errors if problem.rule not in pass_.rules]
        match pass_.needs:
            case Need.RIGHT_TYPES:
                return not result.typing.conflicts
            case Need.NO_KNOWN_ERROR:
                return all(map(self.is_waived, errors))
            case Need.NO_REPORTED_ERROR:
                return self.writes_baseline or not any(map(self.is_reported, errors))
        return True

    def for_repairs_of(self, measured: Lint) -> "Checker":
        """The checker for repairs of a measured model, which measures even those with no 16-bit arithmetic left.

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
