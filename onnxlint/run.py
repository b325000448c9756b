"""What is asked of one model, and its findings and repairs under the user's allowances and baseline."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from onnxlint.config.baseline import Known
from onnxlint.config.file import Allowance
from onnxlint.model.model import Model
from onnxlint.passes import Checker
from onnxlint.report.checks import checks_of
from onnxlint.report.results import FileReport, Overview
from onnxlint.rules.base import Evidence, RuleOptions
from onnxlint.rules.lint import Key, Lint, Problem
from onnxlint.rules.registry import DEFAULT_RULES

if TYPE_CHECKING:
    from onnxlint.history.previous import Against
    from onnxlint.model.writer import ByteProgress
    from onnxlint.repair.fixer import Repairs
    from onnxlint.report.changes import Changes
    from onnxlint.report.finding import Finding
    from onnxlint.report.measured import Measured

# What only a finding or a fix needs is imported where it is used, to keep a clean check quick.


class Job(NamedTuple):
    rules: frozenset[str] = DEFAULT_RULES
    allow: Mapping[int, Allowance] = {}  # those for this file, by their place in the config
    baseline: Mapping[str, Known] = {}  # by fingerprint
    options: RuleOptions = RuleOptions()
    against: Against | None = None
    source_against: tuple[str, Against] | None = None  # the reference's path, and what `--against` means for it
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


class Run:
    """One model's findings under the user's allowances and baseline, and its repair if that is asked for."""

    def __init__(self, model: Model, job: Job, path: str, evidence: Evidence) -> None:
        self.model, self.job = model, job
        self.allowances_used: set[int] = set()
        self._recognised: dict[Key, bool] = {}
        self._checker = Checker(
            job.rules, job.options, evidence, self._is_waived, self._is_reported, job.writes_baseline
        )
        self.lint = self._checker.check(model)
        self.findings = self._describe(self.lint)
        suppressed = sum(problem.rule in job.rules for problem in self.lint.problems) - len(self.findings)
        unfetched = job.options.measure.unfetched if job.options.measure else ()
        self.report = FileReport(
            path,
            tuple(self.findings.values()),
            unchecked_nodes=self.lint.unchecked_nodes,
            skipped_data_files=model.data_pointers() + len(unfetched) if job.options.skip_pointers else 0,
            suppressed=suppressed,
            has_rules=bool(job.rules),
            allowances_used=frozenset(self.allowances_used),
            measured=self._measured(self.lint, None),
            checks=checks_of(self.lint, job.rules, list(self.findings.values())),
            overview=self._overview(self.lint),
            changes=self._changes(self.lint),
        )

    def _measured(self, before: Lint, after: Lint | None) -> Measured | None:
        if self.job.options.measure is None:
            return None
        from onnxlint.report.measured import measured

        return measured(before, after, self.job.options.measure.reference or self._source(before))

    def _source(self, result: Lint) -> str | None:
        """The name of a reference that was not asked for by one: the model that is being converted."""
        return result.evidence.reference.label if result.evidence.reference else None

    def _overview(self, result: Lint) -> Overview:
        if not self.job.wants_overview:
            return ()
        from onnxlint.report.overview import overview

        return overview(result.typing, self.job.options.expect)

    def _changes(self, result: Lint) -> Changes | None:
        if result.evidence.previous is None:
            return None
        from onnxlint.report.changes import changes

        return changes(result.evidence.previous, result)

    def _describe(self, result: Lint) -> dict[Key, Finding]:
        if not result.problems:
            return {}
        from onnxlint.repair.safety import Safety
        from onnxlint.report.describe import describe

        safety = Safety(result)
        return {p.key: describe(p, result.typing, safety) for p in result.problems if self._is_reported(p)}

    def _is_reported(self, problem: Problem) -> bool:
        return not self._is_silenced(problem) and not self._is_in_baseline(problem)

    def _is_waived(self, problem: Problem) -> bool:
        return self._is_silenced(problem) and not self._is_in_baseline(problem)

    def _is_silenced(self, problem: Problem) -> bool:
        node = problem.diagnostic.node
        name = node.name if node else None
        used = {number for number, entry in self.job.allow.items() if entry.covers(problem.rule, name, problem.origin)}
        self.allowances_used |= used
        return bool(used) or problem.rule not in self.job.rules

    def _is_in_baseline(self, problem: Problem) -> bool:
        if not self.job.baseline:
            return False
        from onnxlint.config.baseline_migration import former_entries
        from onnxlint.report.context import context_of
        from onnxlint.report.fingerprint import fingerprint

        if (known := self.job.baseline.get(fingerprint(problem))) is None:
            return any(entry.hides(problem.severity) for entry in former_entries(problem, self.job.baseline))
        # The first answer stands, since the repair of a neighbour may change the context.
        if problem.key not in self._recognised:
            self._recognised[problem.key] = known.context is None or known.context.fits(context_of(problem, self.model))
        return self._recognised[problem.key] and known.hides(problem.severity)

    def repair(self) -> tuple[Lint | None, FileReport]:
        """The repaired model's lint, if anything was fixed, and the report as it stands once that is written."""
        if not any(finding.fix for finding in self.findings.values()):
            return None, self.report
        from onnxlint.repair.fixer import repair
        from onnxlint.repair.rounds import Policy

        repairs = repair(self.lint, Policy(self._checker, self.job.unsafe, self.job.retype_outputs))
        report = self.report._replace(findings=tuple(self._findings_after(repairs)))
        if (verification := repairs.verification) is None:
            return None, report
        lints = (self.lint, *(each.lint for each in repairs.applied), repairs.lint)
        return repairs.lint, report._replace(
            changed=True,
            unchecked_nodes=repairs.lint.unchecked_nodes,
            verified=verification.passed,
            not_verified=tuple(f"{check}: {reason}" for check, reason in verification.skipped),
            max_difference=verification.difference,
            measured=self._measured(next((lint for lint in lints if lint.measurement), self.lint), repairs.lint),
            checks=checks_of(repairs.lint, self.job.rules, report.remaining),
            overview=self._overview(repairs.lint),
            changes=self._changes(repairs.lint),
        )

    def _findings_after(self, repairs: Repairs) -> Iterator[Finding]:
        """Each is told as it stood when its fix was made. What showed only after an earlier pass is among them."""
        from dataclasses import replace

        fixed: dict[Key, Finding] = {}
        for lint, keys in repairs.applied:
            found = self.findings if lint.typing is self.lint.typing else self._describe(lint)
            fixed |= {key: finding for key, finding in found.items() if key in keys}
        left = self._describe(repairs.lint) if repairs.verification else self.findings
        for key, finding in (self.findings | fixed | left).items():
            if key in left:
                yield replace(finding, _details=finding._details._replace(dropped=repairs.dropped.get(key)))
            elif key in repairs.lessened:
                continue  # it is not gone, and what is left of it is reported under its new origin
            elif key in fixed or not finding.fix:
                yield replace(finding, fixed=True)
            else:
                yield replace(finding, fixed=True, fix_summary="none of its own, as another fix has ended it")

    def fix_file(self, destination: str, progress: ByteProgress | None) -> FileReport:
        repaired, report = self.repair()
        if repaired is None and destination == report.path:
            return report
        from onnxlint.model import external
        from onnxlint.model.writer import save
        from onnxlint.report.text import unicode

        gc.collect(0)  # the versions that the repair was compared with make room for the writer's index
        save((repaired or self.lint).model, destination, progress)
        shared = external.locations((repaired or self.lint).model.proto) if destination != report.path else ()
        return report._replace(written_to=destination, shared_data=tuple(map(unicode, sorted(shared))))

    def diff(self) -> FileReport:
        from onnxlint.report.diff import unified_diff
        from onnxlint.report.graph_text import graph_text

        repaired, report = self.repair()
        if repaired is None:
            return report
        before, after = (graph_text(result.typing, checksums=False) for result in (self.lint, repaired))
        return self.report._replace(diff=unified_diff(report.path, before, after))
