"""The concise format: one line for each finding."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import format_location
from onnxlint.report.terminal import render_terminal_report, severity_rule_tag
from onnxlint.report.text import sanitize_text

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding


def render(report: Report) -> str:
    lines = {
        file.path: [
            _finding_line(report, file, finding)
            for finding in (file.unfixed_findings if report.quiet else file.findings)
        ]
        for file in report.files
    }
    return render_terminal_report(report, lines, with_changes=False)


def _finding_line(report: Report, file: FileReport, finding: Finding) -> str:
    fix = f" [{finding.fix} fix]" if finding.fix and not finding.fixed else ""
    if finding._details.dropped:
        fix = f" [fix dropped: {sanitize_text(finding._details.dropped)}]"
    location = sanitize_text(format_location(file, finding))
    return f"{location}: {severity_rule_tag(report, finding)}: {sanitize_text(finding.message)}{fix}"
