"""The job for one model, and the session that checks and repairs it under the user's allowances and baseline."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.typecheck.checker import typecheck
from onnxlint.ir.build import build_program
from onnxlint.model.model import Model
from onnxlint.report.checks import statuses_of_checks
from onnxlint.report.results import CheckStatus, FileReport, Overview, SkipReason
from onnxlint.repository.config import AllowEntry
from onnxlint.rules.base import Evidence, RuleOptions
from onnxlint.rules.lint import LintResult, Problem, ProblemKey
from onnxlint.rules.passes import ModelChecker
from onnxlint.rules.registry import DEFAULT_RULES

if TYPE_CHECKING:
    from onnxlint.model.writer import ByteProgress
    from onnxlint.repair.fixer import RepairResult
    from onnxlint.report.changes import ModelVersionChanges
    from onnxlint.report.finding import Finding
    from onnxlint.report.measured import MeasurementReport
    from onnxlint.repository.baseline import BaselineEntry
    from onnxlint.repository.known import BaselineMatcher
    from onnxlint.repository.previous import PreviousVersionLocation
    from onnxlint.repository.source import SourceModelInfo

# What only a finding or a fix needs is imported where it is used, to keep a clean check quick.


class Job(NamedTuple):
    """All the settings for checking, fixing or converting one model, from the flags and its config."""

    rules: frozenset[str] = DEFAULT_RULES
    allow: Mapping[int, AllowEntry] = {}  # those for this file, by their place in the config
    baseline: Sequence[BaselineEntry] = ()  # its entries for this file
    options: RuleOptions = RuleOptions()
    against: PreviousVersionLocation | None = None
    variant: SourceModelInfo | None = None  # if it has a source, or may have had one
    mode: Literal["check", "fix", "diff"] = "check"
    unsafe: bool = False
    retype_outputs: bool = False
    destination: str | None = None
    convert: str | None = None  # the 16-bit type
    converts_io: bool = False
    keep_float32: tuple[str, ...] = ()  # globs of nodes' names or op types
    wants_overview: bool = False
    writes_baseline: bool = False
    verbose: bool = False
    is_pre_commit_hook: bool = False  # a hook is asking, so it is what is committed that counts

    @property
    def is_source_found_by_name(self) -> bool:
        """Whether the model's source was found by its file name alone, and not named by a flag or a config key."""
        return self.variant is not None and self.variant.source is not None and self.variant.is_by_name


Task = tuple[str, Job]  # a model's path, and its job


class CheckSession:
    """Checks one model, holds its report, and repairs it on request.

    Findings that the config allows, or that the baseline file lists, are not reported.
    """

    def __init__(self, model: Model, job: Job, path: str, evidence: Evidence) -> None:
        self.model, self.job = model, job
        self.allowances_used: set[int] = set()
        self._known: BaselineMatcher | None = None
        self._checker = ModelChecker(
            job.rules,
            job.options,
            evidence,
            self._is_ignored_and_not_in_baseline,
            self._is_reported,
            job.writes_baseline,
        )
        self.lint = self._checker.lint_and_run(model)
        self.findings = self._reported_findings(self.lint)
        suppressed = sum(self._is_rule_selected(problem) for problem in self.lint.problems) - len(self.findings)
        unfetched = job.options.measure.unfetched if job.options.measure else ()
        self.report = FileReport(
            path,
            tuple(self.findings.values()),
            unchecked_nodes=self.lint.unchecked_node_count,
            skipped_data_files=model.count_unfetched_data_files() + len(unfetched) if job.options.skip_pointers else 0,
            suppressed=suppressed,
            has_rules=bool(job.rules),
            allowances_used=frozenset(self.allowances_used),
            measured=self._measurement_report(self.lint, None),
            checks=self._status_of_each_check(self.lint, list(self.findings.values())),
            overview=self._precision_overview(self.lint),
            changes=self._changes_since_last_version(self.lint),
            source=other.path if (other := evidence.source or evidence.lost_source) else None,
            size=self._file_size_for_report(model),
        )

    def _file_size_for_report(self, model: Model) -> int | None:
        if not (self.job.options.measure or self.job.against):  # nothing shows it
            return None
        from onnxlint.analysis.interface.versions import file_size_with_external_data

        return file_size_with_external_data(model)

    def _status_of_each_check(self, result: LintResult, findings: list[Finding]) -> tuple[CheckStatus, ...]:
        """Whether each check passed, failed or was skipped.

        If the model's inputs or outputs differ from its source model's, the `reference` check fails.
        """
        if (source := result.evidence.source) is None:
            return statuses_of_checks(result, self.job.rules, findings)
        from onnxlint.rules.interface_changed import SOURCE_ORIGIN_PREFIX

        misfits = [
            f for f in findings if f.rule == "interface-changed" and (f.origin or "").startswith(SOURCE_ORIGIN_PREFIX)
        ]
        checks = {
            check.name: check
            for check in statuses_of_checks(result, self.job.rules, [f for f in findings if f not in misfits])
        }
        if misfits:
            checks["reference"] = CheckStatus("reference", "failed", f"{misfits[0].rule}: {misfits[0].message}")
        elif source.why_not_run:
            checks.setdefault(
                "reference", CheckStatus("reference", "skipped", source.why_not_run, SkipReason.NO_SOURCE)
            )
        return tuple(checks.values())

    def _measurement_report(self, before: LintResult, after: LintResult | None) -> MeasurementReport | None:
        if self.job.options.measure is None:
            return None
        from onnxlint.report.measured import summarize_measurements

        return summarize_measurements(
            before, after, self.job.options.measure.reference or self._reference_label(before)
        )

    def _reference_label(self, result: LintResult) -> str | None:
        """The label of the model that this one was compared with, or None.

        The report uses it when no option names a reference, as during a conversion.
        """
        return result.evidence.reference.label if result.evidence.reference else None

    def _precision_overview(self, result: LintResult) -> Overview:
        if not self.job.wants_overview:
            return ()
        from onnxlint.report.overview import precision_overview

        return precision_overview(result.typing, self.job.options.expect)

    def _changes_since_last_version(self, result: LintResult) -> ModelVersionChanges | None:
        if result.evidence.previous is None:
            return None
        from onnxlint.report.changes import summarize_version_changes

        return summarize_version_changes(result.evidence.previous, result)

    def _reported_findings(self, result: LintResult) -> dict[ProblemKey, Finding]:
        if not result.problems:
            return {}
        from onnxlint.repair.safety import FixSafety
        from onnxlint.report.describe import finding_from_problem

        safety = FixSafety(result)
        return {p.key: finding_from_problem(p, result.typing, safety) for p in result.problems if self._is_reported(p)}

    def _is_reported(self, problem: Problem) -> bool:
        return not self._is_ignored_by_user(problem) and not self._is_in_baseline(problem)

    def _is_ignored_and_not_in_baseline(self, problem: Problem) -> bool:
        return self._is_ignored_by_user(problem) and not self._is_in_baseline(problem)

    def _is_ignored_by_user(self, problem: Problem) -> bool:
        """Whether an `allow` entry of the config covers the problem, or its rule is not selected.

        The matching entries are recorded as used.
        """
        node = problem.diagnostic.node
        name = node.name if node else None
        used = {
            number
            for number, entry in self.job.allow.items()
            if entry.matches_finding(problem.rule, name, problem.origin)
        }
        self.allowances_used |= used
        return bool(used) or not self._is_rule_selected(problem)

    def _is_rule_selected(self, problem: Problem) -> bool:
        """Whether a problem's rule is selected.

        If the source model was found only by its file name, the user did not ask for the comparison. The rule
        `not-measured` then counts only for a 16-bit model.
        """
        if problem.rule == "not-measured" and self.job.is_source_found_by_name:
            return problem.rule in self.job.rules and self._computes_in_16_bits
        return problem.rule in self.job.rules

    @cached_property
    def _computes_in_16_bits(self) -> bool:
        typing = typecheck(build_program(self.model))
        return computes_in_16_bits(typing.program, typing.types)

    def _is_in_baseline(self, problem: Problem) -> bool:
        if not self.job.baseline:
            return False
        from onnxlint.repository.known import BaselineMatcher

        self._known = self._known or BaselineMatcher(self.job.baseline, self.model)
        return self._known.is_in_baseline(problem)

    def repair(self) -> tuple[LintResult | None, FileReport]:
        """Repair the model in memory, and return (new lint result, report after the repair).

        The lint result is None if nothing was fixed.
        """
        if not any(finding.fix for finding in self.findings.values()):
            return None, self.report
        from onnxlint.repair.fixer import repair_model
        from onnxlint.repair.rounds import FixOptions

        repairs = repair_model(self.lint, FixOptions(self._checker, self.job.unsafe, self.job.retype_outputs))
        report = self.report._replace(findings=tuple(self._findings_after_repair(repairs)))
        if (verification := repairs.verification) is None:
            return None, report
        lints = (self.lint, *(each.lint for each in repairs.applied), repairs.lint)
        return repairs.lint, report._replace(
            changed=True,
            unchecked_nodes=repairs.lint.unchecked_node_count,
            verified=verification.passed,
            not_verified=tuple(f"{check}: {reason}" for check, reason in verification.skipped),
            max_difference=verification.difference,
            measured=self._measurement_report(
                next((lint for lint in lints if lint.measurement), self.lint), repairs.lint
            ),
            checks=self._status_of_each_check(repairs.lint, report.unfixed_findings),
            overview=self._precision_overview(repairs.lint),
            changes=self._changes_since_last_version(repairs.lint),
        )

    def _findings_after_repair(self, repairs: RepairResult) -> Iterator[Finding]:
        """Yield the findings for the report after a repair: those that remain, and those marked as fixed.

        A fixed one is described as it was when its fix was made.
        """
        from dataclasses import replace

        fixed: dict[ProblemKey, Finding] = {}
        for lint, keys in repairs.applied:
            found = self.findings if lint.typing is self.lint.typing else self._reported_findings(lint)
            fixed |= {key: finding for key, finding in found.items() if key in keys}
        left = self._reported_findings(repairs.lint) if repairs.verification else self.findings
        for key, finding in (self.findings | fixed | left).items():
            if key in left:
                yield replace(finding, _details=finding._details._replace(dropped=repairs.dropped.get(key)))
            elif key in repairs.partly_fixed:
                continue  # it is not gone, and what is left of it is reported under its new origin
            elif key in fixed and finding.rule == "quantization-loss":
                summary = "; then ".join((finding.fix_summary or "", *repairs.further_rewrites))
                yield replace(finding, fixed=True, fix_summary=summary)
            elif key in fixed or not finding.fix:
                yield replace(finding, fixed=True)
            else:
                yield replace(finding, fixed=True, fix_summary="none of its own, as another fix has ended it")

    def repair_and_write(self, destination: str, progress: ByteProgress | None) -> FileReport:
        """Repair the model, write it to `destination`, and return the report.

        Nothing is written if nothing was fixed and `destination` is the model's own file.
        """
        repaired, report = self.repair()
        if repaired is None and destination == report.path:
            return report
        from onnxlint.model import external
        from onnxlint.model.writer import save
        from onnxlint.report.text import escape_invalid_utf8

        gc.collect(0)  # the versions that the repair was compared with make room for the writer's index
        save((repaired or self.lint).model, destination, progress)
        shared = external.data_file_locations((repaired or self.lint).model.proto) if destination != report.path else ()
        return report._replace(written_to=destination, shared_data=tuple(map(escape_invalid_utf8, sorted(shared))))

    def report_with_fix_diff(self) -> FileReport:
        """The report, with the diff of the graph that a fix would make."""
        from onnxlint.report.diff import unified_diff
        from onnxlint.report.graph_text import graph_text_lines

        repaired, report = self.repair()
        if repaired is None:
            return report
        before, after = (graph_text_lines(result.typing, checksums=False) for result in (self.lint, repaired))
        return self.report._replace(diff=unified_diff(report.path, before, after))
