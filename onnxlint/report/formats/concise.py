"""One line to a finding."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import location
from onnxlint.report.terminal import render_files, tag
from onnxlint.report.text import plain

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding


def render(report: Report) -> str:
    skipped = ((file, changes) for file, changes in report.news() if changes.reason)
    return render_files(report, _findings, (plain(f"{file.path} {changes.headline}") for file, changes in skipped))


def _findings(report: Report, file: FileReport, findings: list[Finding]) -> Iterator[str]:
    return (_line(report, file, finding) for finding in findings)


def _line(report: Report, file: FileReport, finding: Finding) -> str:
    fix = f" [{finding.fix} fix]" if finding.fix and not finding.fixed else ""
    if finding._details.dropped:
        fix = f" [fix dropped: {plain(finding._details.dropped)}]"
    return f"{plain(location(file, finding))}: {tag(report, finding)}: {plain(finding.message)}{fix}"
