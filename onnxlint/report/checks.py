"""Give each check of a model its status: passed, failed or skipped.

A check fails exactly if one of its findings is reported, and passes only if it was made and found nothing wrong. So the
exit status and the summary, which count findings and skipped checks, cannot disagree with it.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.report.results import CheckStatus, SkipReason
from onnxlint.rules.lint import LintResult
from onnxlint.rules.registry import MEASURED_RULES, RULES, RUN_RULES, RUNTIME_RULES

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding

_HAS_ERRORS_REASON = "its errors have to be repaired first"


def statuses_of_checks(
    lint: LintResult, selected: Collection[str], findings: Sequence["Finding"]
) -> tuple[CheckStatus, ...]:
    """Return whether each check of a model, such as `types` or `load`, passed, failed or was skipped.

    `findings` are those that are reported and not fixed. Each fails the check that its rule belongs to.
    """
    if not selected:
        return (CheckStatus("types", "skipped", "no rule is selected"),)
    first: dict[str, Finding] = {}
    for finding in findings:
        first.setdefault(_name_of_check_failed_by_rule(finding.rule, lint), finding)
    if (
        lint.evidence.reference
        and lint.measurement
        and lint.measurement.is_float_arithmetic_wrong
        and "rounding" in first
    ):
        first.setdefault("reference", first["rounding"])
    outcomes = {check.name: check for check in _statuses_if_no_findings(lint, selected, has_findings=bool(findings))}
    failures = {
        name: CheckStatus(name, "failed", f"{each.rule}: {each.message}") for name, each in first.items() if name
    }
    return tuple((outcomes | failures).values())


def _name_of_check_failed_by_rule(rule: str, lint: LintResult) -> str:
    is_measured_saturation = rule == "int8-saturation" and lint.measurement is not None
    return "rounding" if is_measured_saturation else RULES[rule].check_name


def _statuses_if_no_findings(
    lint: LintResult, selected: Collection[str], *, has_findings: bool
) -> Iterator[CheckStatus]:
    """Yield each requested check's status as passed or skipped; the caller marks those that findings fail."""
    static = (RULES[rule].check_name for rule in RULES if rule in selected)
    for name in dict.fromkeys(static):
        if name in ("types", "precision", "target"):
            yield _status_of_target_check(lint) if name == "target" else CheckStatus(name, "passed")
    if not RUNTIME_RULES.isdisjoint(selected):
        yield _status_of_load_check(lint)
    if lint.options.measure and not RUN_RULES.isdisjoint(selected):
        yield _status_of_run_check(lint, has_findings)
    yield from _statuses_of_accuracy_checks(lint, selected, has_findings)
    if lint.options.measure and lint.options.measure.provider:
        yield _status_of_provider_check(lint, has_findings)
    if lint.evidence.previous:
        yield _status_of_version_comparison(lint)


def _status_of_target_check(lint: LintResult) -> CheckStatus:
    if lint.options.versioned_targets:
        from onnxlint.analysis.targets.versions import version_limits_of_target

        for ceiling in filter(None, map(version_limits_of_target, lint.options.versioned_targets)):
            if ceiling.assumed:
                reason = (
                    f"{ceiling.runtime} is newer than any that is known, so the limits of {ceiling.assumed} were used"
                )
                return CheckStatus("target", "passed", reason, SkipReason.NEWER_TARGET)
    return CheckStatus("target", "passed")


def _status_of_run_check(lint: LintResult, has_findings: bool) -> CheckStatus:
    from onnxlint.runtime.failures import FailureCause

    if (run := lint.evidence.run) is None:
        return CheckStatus("run", "skipped", _HAS_ERRORS_REASON, SkipReason.HAS_ERRORS)
    if run.has_faults:
        return CheckStatus("run", "skipped", "it has a fault whose finding is ignored, allowed or put down to another")
    if run.not_run:
        skip = SkipReason.NOT_RUN if run.not_run.cause is FailureCause.NO_INPUTS else SkipReason.CANNOT_RUN
        is_counted = has_findings or bool(lint.measurement and lint.measurement.why_skipped)
        return CheckStatus("run", "skipped", str(run.not_run), None if is_counted else skip)
    stuck = [f"{each.axis.description} took no size but {each.axis.size_in_case(each.base.case)}" for each in run.stuck]
    return CheckStatus("run", "passed", f"{'; '.join(stuck)}, which may be meant" if stuck else None)


def _status_of_load_check(lint: LintResult) -> CheckStatus:
    if not lint.evidence.was_loaded:
        return CheckStatus("load", "skipped", _HAS_ERRORS_REASON)
    refusal = lint.evidence.refusal
    return CheckStatus("load", "skipped", str(refusal.failure)) if refusal else CheckStatus("load", "passed")


def _statuses_of_accuracy_checks(
    lint: LintResult, selected: Collection[str], has_findings: bool
) -> Iterator[CheckStatus]:
    program, measurement = lint.typing.program, lint.measurement
    is_16_bit = computes_in_16_bits(program, lint.typing.types)
    if lint.options.measure is None:
        if is_16_bit:
            yield CheckStatus("rounding", "skipped", "it takes --measure", SkipReason.NOT_ASKED)
        return
    names = ["rounding"] * (is_16_bit or is_quantized(program)) + ["reference"] * bool(lint.evidence.reference)
    for name in names:
        if measurement is None:
            is_ignored = MEASURED_RULES.isdisjoint(selected)
            yield CheckStatus(
                name,
                "skipped",
                *(("its rules are ignored", None) if is_ignored else (_HAS_ERRORS_REASON, SkipReason.HAS_ERRORS)),
            )
        elif reason := measurement.why_skipped:
            yield CheckStatus(name, "skipped", reason, None if has_findings else SkipReason.NEEDS_SAMPLE)
        elif measurement.mismatch and name == "rounding":
            yield CheckStatus(name, "skipped", "it is not a rounding of its reference")
        elif measurement.has_failed:
            reason = "it is past the tolerance, and the finding is ignored, allowed or put down to another"
            yield CheckStatus(name, "skipped", reason, None if has_findings else SkipReason.WAIVED)
        else:
            yield CheckStatus(name, "passed")


def _status_of_provider_check(lint: LintResult, has_findings: bool) -> CheckStatus:
    if (run := lint.evidence.provider) is None:
        return CheckStatus("provider", "skipped", _HAS_ERRORS_REASON, SkipReason.HAS_ERRORS)
    if run.not_run:
        return CheckStatus("provider", "skipped", str(run.not_run), SkipReason.NOT_ON_PROVIDER)
    if run.has_failed:
        reason = "it is wrong there, and the finding is ignored, allowed or put down to another"
        return CheckStatus("provider", "skipped", reason, None if has_findings else SkipReason.WAIVED)
    return CheckStatus("provider", "passed", run.describe(lint.measurement.error if lint.measurement else None))


def _status_of_version_comparison(lint: LintResult) -> CheckStatus:
    previous, drift = lint.evidence.previous, lint.evidence.drift
    assert previous
    if previous.status in ("new", "not-compared"):
        return CheckStatus("last-version", "skipped", previous.reason or "the model is new")
    if previous.status == "changed" and lint.options.measure and (drift is None or drift.failure):
        return CheckStatus(
            "last-version",
            "skipped",
            f"its outputs were not compared: {drift.failure if drift else _HAS_ERRORS_REASON}",
        )
    has_moved = drift is not None and drift.verdict.failed
    return CheckStatus(
        "last-version", "passed", "its outputs have moved, which only outputs-changed forbids" if has_moved else None
    )
