"""What is asked of one model, and its findings and repairs under the user's allowances and baseline."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.typecheck.checker import typecheck
from onnxlint.ir.build import build
from onnxlint.model.model import Model
from onnxlint.report.checks import checks_of
from onnxlint.report.results import Check, FileReport, Overview, Skip
from onnxlint.repository.config import Allowance
from onnxlint.rules.base import Evidence, RuleOptions
from onnxlint.rules.lint import Key, Lint, Problem
from onnxlint.rules.passes import Checker
from onnxlint.rules.registry import DEFAULT_RULES

if TYPE_CHECKING:
    from onnxlint.model.writer import ByteProgress
    from onnxlint.repair.fixer import Repairs
    from onnxlint.report.changes import Changes
    from onnxlint.report.finding import Finding
    from onnxlint.report.measured import Measured
    from onnxlint.repository.baseline import Entry
    from onnxlint.repository.known import KnownFindings
    from onnxlint.repository.previous import Against
    from onnxlint.repository.source import Variant

# What only a finding or a fix needs is imported where it is used, to keep a clean check quick.


class Job(NamedTuple):
    """All that is to be done to one model, from the flags and its config."""

    rules: frozenset[str] = DEFAULT_RULES
    allow: Mapping[int, Allowance] = {}  # those for this file, by their place in the config
    baseline: Sequence[Entry] = ()  # its entries for this file
    options: RuleOptions = RuleOptions()
    against: Against | None = None
    variant: Variant | None = None  # if it has a source, or may have had one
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
    is_of_commit: bool = False  # a hook is asking, so it is what is committed that counts

    @property
    def is_paired_by_name(self) -> bool:
        """Whether the model has a source that no flag and no key has named."""
        return self.variant is not None and self.variant.source is not None and self.variant.is_by_name


Task = tuple[str, Job]  # a model's path, and its job


class Run:
    """One model's findings under the user's allowances and baseline, and its repair if that is asked for."""

    def __init__(self, model: Model, job: Job, path: str, evidence: Evidence) -> None:
        self.model, self.job = model, job
        self.allowances_used: set[int] = set()
        self._known: KnownFindings | None = None
        self._checker = Checker(
            job.rules, job.options, evidence, self._is_waived, self._is_reported, job.writes_baseline
        )
        self.lint = self._checker.check(model)
        self.findings = self._describe(self.lint)
        suppressed = sum(self._is_asked_for(problem) for problem in self.lint.problems) - len(self.findings)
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
            checks=self._checks(self.lint, list(self.findings.values())),
            overview=self._overview(self.lint),
            changes=self._changes(self.lint),
            source=other.path if (other := evidence.source or evidence.lost_source) else None,
            size=self._size(model),
        )

    def _size(self, model: Model) -> int | None:
        if not (self.job.options.measure or self.job.against):  # nothing shows it
            return None
        from onnxlint.analysis.interface.versions import size_of

        return size_of(model)

    def _checks(self, result: Lint, findings: list[Finding]) -> tuple[Check, ...]:
        """The status of each check. A variant's `reference` check also covers its interface."""
        if (source := result.evidence.source) is None:
            return checks_of(result, self.job.rules, findings)
        from onnxlint.rules.interface_changed import OF_SOURCE

        misfits = [f for f in findings if f.rule == "interface-changed" and (f.origin or "").startswith(OF_SOURCE)]
        checks = {
            check.name: check for check in checks_of(result, self.job.rules, [f for f in findings if f not in misfits])
        }
        if misfits:
            checks["reference"] = Check("reference", "failed", f"{misfits[0].rule}: {misfits[0].message}")
        elif source.why_not_run:
            checks.setdefault("reference", Check("reference", "skipped", source.why_not_run, Skip.NO_SOURCE))
        return tuple(checks.values())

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
        return bool(used) or not self._is_asked_for(problem)

    def _is_asked_for(self, problem: Problem) -> bool:
        """Whether its rule is selected. Nobody has asked for a run that only a file's name calls for."""
        if problem.rule == "not-measured" and self.job.is_paired_by_name:
            return problem.rule in self.job.rules and self._is_16_bit
        return problem.rule in self.job.rules

    @cached_property
    def _is_16_bit(self) -> bool:
        typing = typecheck(build(self.model))
        return computes_in_16_bits(typing.program, typing.types)

    def _is_in_baseline(self, problem: Problem) -> bool:
        if not self.job.baseline:
            return False
        from onnxlint.repository.known import KnownFindings

        self._known = self._known or KnownFindings(self.job.baseline, self.model)
        return self._known.hides(problem)

    def repair(self) -> tuple[Lint | None, FileReport]:
        """The repaired model's lint, if anything was fixed, and the report as it stands once that is written."""
        if not any(finding.fix for finding in self.findings.values()):
            return None, self.report
        from onnxlint.repair.fixer import repair
        from onnxlint.repair.rounds import FixOptions

        repairs = repair(self.lint, FixOptions(self._checker, self.job.unsafe, self.job.retype_outputs))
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
            checks=self._checks(repairs.lint, report.remaining),
            overview=self._overview(repairs.lint),
            changes=self._changes(repairs.lint),
        )

    def _findings_after(self, repairs: Repairs) -> Iterator[Finding]:
        """The findings after a repair. One that is fixed is told as it stood when its fix was made."""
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
            elif key in fixed and finding.rule == "quantization-loss":
                summary = "; then ".join((finding.fix_summary or "", *repairs.further_rewrites))
                yield replace(finding, fixed=True, fix_summary=summary)
            elif key in fixed or not finding.fix:
                yield replace(finding, fixed=True)
            else:
                yield replace(finding, fixed=True, fix_summary="none of its own, as another fix has ended it")

    def fix_file(self, destination: str, progress: ByteProgress | None) -> FileReport:
        """Repair the model, and write it to the destination if that changes anything there."""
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
        """The report, with the diff of the graph that a fix would make."""
        from onnxlint.report.diff import unified_diff
        from onnxlint.report.graph_text import graph_text

        repaired, report = self.repair()
        if repaired is None:
            return report
        before, after = (graph_text(result.typing, checksums=False) for result in (self.lint, repaired))
        return self.report._replace(diff=unified_diff(report.path, before, after))
