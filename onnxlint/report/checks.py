"""Give each check of a model its status: passed, failed or skipped.

A check fails exactly if one of its findings is reported, and passes only if it was made and found nothing wrong. So the
exit status and the summary, which count findings and skipped checks, cannot disagree with it.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.report.results import Check, Skip
from onnxlint.rules.lint import Lint
from onnxlint.rules.registry import MEASURED_RULES, RULES, RUN_RULES, RUNTIME_RULES

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding

_HAS_ERRORS = "its errors have to be repaired first"


def checks_of(lint: Lint, selected: Collection[str], findings: Sequence["Finding"]) -> tuple[Check, ...]:
    """The status of each check of a model. `findings` are those that are reported, and not fixed."""
    if not selected:
        return (Check("types", "skipped", "no rule is selected"),)
    first: dict[str, Finding] = {}
    for finding in findings:
        first.setdefault(_check_of(finding.rule, lint), finding)
    if lint.evidence.reference and lint.measurement and lint.measurement.is_wrong and "rounding" in first:
        first.setdefault("reference", first["rounding"])
    outcomes = {check.name: check for check in _without_findings(lint, selected, has_findings=bool(findings))}
    failures = {name: Check(name, "failed", f"{each.rule}: {each.message}") for name, each in first.items() if name}
    return tuple((outcomes | failures).values())


def _check_of(rule: str, lint: Lint) -> str:
    is_measured_saturation = rule == "int8-saturation" and lint.measurement is not None
    return "rounding" if is_measured_saturation else RULES[rule].check_name


def _without_findings(lint: Lint, selected: Collection[str], *, has_findings: bool) -> Iterator[Check]:
    """The status that each check has if none of its findings is reported."""
    static = (RULES[rule].check_name for rule in RULES if rule in selected)
    for name in dict.fromkeys(static):
        if name in ("types", "precision", "target"):
            yield _target(lint) if name == "target" else Check(name, "passed")
    if not RUNTIME_RULES.isdisjoint(selected):
        yield _load(lint)
    if lint.options.measure and not RUN_RULES.isdisjoint(selected):
        yield _run(lint, has_findings)
    yield from _measured(lint, selected, has_findings)
    if lint.options.measure and lint.options.measure.provider:
        yield _provider(lint, has_findings)
    if lint.evidence.previous:
        yield _last_version(lint)


def _target(lint: Lint) -> Check:
    if lint.options.versioned_targets:
        from onnxlint.analysis.targets.versions import ceiling_of

        for ceiling in filter(None, map(ceiling_of, lint.options.versioned_targets)):
            if ceiling.assumed:
                reason = (
                    f"{ceiling.runtime} is newer than any that is known, so the limits of {ceiling.assumed} were used"
                )
                return Check("target", "passed", reason, Skip.NEWER_TARGET)
    return Check("target", "passed")


def _run(lint: Lint, has_findings: bool) -> Check:
    from onnxlint.runtime.failures import Cause

    if (run := lint.evidence.run) is None:
        return Check("run", "skipped", _HAS_ERRORS, Skip.HAS_ERRORS)
    if run.has_faults:
        return Check("run", "skipped", "it has a fault whose finding is ignored, allowed or put down to another")
    if run.not_run:
        skip = Skip.NOT_RUN if run.not_run.cause is Cause.NO_INPUTS else Skip.CANNOT_RUN
        is_counted = has_findings or bool(lint.measurement and lint.measurement.why_skipped)
        return Check("run", "skipped", str(run.not_run), None if is_counted else skip)
    stuck = [f"{each.axis.words} took no size but {each.axis.size_in(each.base.case)}" for each in run.stuck]
    return Check("run", "passed", f"{'; '.join(stuck)}, which may be meant" if stuck else None)


def _load(lint: Lint) -> Check:
    if not lint.evidence.was_loaded:
        return Check("load", "skipped", _HAS_ERRORS)
    refusal = lint.evidence.refusal
    return Check("load", "skipped", str(refusal.failure)) if refusal else Check("load", "passed")


def _measured(lint: Lint, selected: Collection[str], has_findings: bool) -> Iterator[Check]:
    program, measurement = lint.typing.program, lint.measurement
    is_16_bit = computes_in_16_bits(program, lint.typing.types)
    if lint.options.measure is None:
        if is_16_bit:
            yield Check("rounding", "skipped", "it takes --measure", Skip.NOT_ASKED)
        return
    names = ["rounding"] * (is_16_bit or is_quantized(program)) + ["reference"] * bool(lint.evidence.reference)
    for name in names:
        if measurement is None:
            is_ignored = MEASURED_RULES.isdisjoint(selected)
            yield Check(
                name, "skipped", *(("its rules are ignored", None) if is_ignored else (_HAS_ERRORS, Skip.HAS_ERRORS))
            )
        elif reason := measurement.why_skipped:
            yield Check(name, "skipped", reason, None if has_findings else Skip.NEEDS_SAMPLE)
        elif measurement.mismatch and name == "rounding":
            yield Check(name, "skipped", "it is not a rounding of its reference")
        elif measurement.has_failed:
            reason = "it is past the tolerance, and the finding is ignored, allowed or put down to another"
            yield Check(name, "skipped", reason, None if has_findings else Skip.WAIVED)
        else:
            yield Check(name, "passed")


def _provider(lint: Lint, has_findings: bool) -> Check:
    if (run := lint.evidence.provider) is None:
        return Check("provider", "skipped", _HAS_ERRORS, Skip.HAS_ERRORS)
    if run.not_run:
        return Check("provider", "skipped", str(run.not_run), Skip.NOT_ON_PROVIDER)
    if run.has_failed:
        reason = "it is wrong there, and the finding is ignored, allowed or put down to another"
        return Check("provider", "skipped", reason, None if has_findings else Skip.WAIVED)
    return Check("provider", "passed", run.in_words(lint.measurement.error if lint.measurement else None))


def _last_version(lint: Lint) -> Check:
    previous, drift = lint.evidence.previous, lint.evidence.drift
    assert previous
    if previous.status in ("new", "not-compared"):
        return Check("last-version", "skipped", previous.reason or "the model is new")
    if previous.status == "changed" and lint.options.measure and (drift is None or drift.failure):
        return Check(
            "last-version", "skipped", f"its outputs were not compared: {drift.failure if drift else _HAS_ERRORS}"
        )
    has_moved = drift is not None and drift.verdict.failed
    return Check(
        "last-version", "passed", "its outputs have moved, which only outputs-changed forbids" if has_moved else None
    )
