"""One line to a finding."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import location
from onnxlint.report.terminal import render_files, tag
from onnxlint.report.text import plain

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding


def render(report: Report) -> str:
    lines = {
        file.path: [_line(report, file, finding) for finding in (file.remaining if report.quiet else file.findings)]
        for file in report.files
    }
    return render_files(report, lines, with_changes=False)


def _line(report: Report, file: FileReport, finding: Finding) -> str:
    fix = f" [{finding.fix} fix]" if finding.fix and not finding.fixed else ""
    if finding._details.dropped:
        fix = f" [fix dropped: {plain(finding._details.dropped)}]"
    return f"{plain(location(file, finding))}: {tag(report, finding)}: {plain(finding.message)}{fix}"
