"""The default format: findings as a compiler prints them, with the values from origin to node. Each cause is shown
once.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import format_location
from onnxlint.report.terminal import COLUMNS, colorize, render_terminal_report, severity_rule_tag
from onnxlint.report.text import sanitize_text

if TYPE_CHECKING:
    from onnxlint.report.families import FindingsOfOneCause
    from onnxlint.report.finding import Finding
    from onnxlint.report.groups import FindingGroup

_HANGING_INDENT = " " * 4
_COPYABLE_TEXT_PATTERN = (
    r"`(?:[^`]* --convert |{rule: )[^`]*`"  # a command or an `allow` entry, which stays on one line
)


def render(report: Report) -> str:
    return render_terminal_report(report, _finding_lines_by_path(report), with_changes=True)


def _finding_lines_by_path(report: Report) -> dict[str, list[str]]:
    """The lines that show each model's findings, by the model's path."""
    lines: dict[str, list[str]] = {}
    if any(file.findings for file in report.files):
        from onnxlint.report.families import group_findings_across_models

        for cause in group_findings_across_models(report.files):
            if not cause.group.first.fixed:
                lines.setdefault(cause.file.path, []).extend(_unfixed_finding_lines(report, cause))
            elif not report.quiet:
                lines.setdefault(cause.file.path, []).extend(_fixed_finding_lines(report, cause.file, cause.group))
    return lines


def _fixed_finding_lines(report: Report, file: FileReport, group: FindingGroup) -> Iterator[str]:
    from onnxlint.report.chain import name_shortener_for

    for finding in (group.first, *group.findings_listed_after_first):
        where = sanitize_text(format_location(file, finding))
        what = sanitize_text(name_shortener_for(finding)(finding.fix_summary or "mended by another fix"))
        if len(f"{_uncolored_severity_rule_tag(finding)}: {where}: {what}") <= COLUMNS:
            yield f"{severity_rule_tag(report, finding)}: {where}: {what}"
        else:
            yield from (
                f"{severity_rule_tag(report, finding)}: {where}:",
                *(_HANGING_INDENT + line for line in _wrap_text(what, _HANGING_INDENT)),
            )
    if group.unlisted_count_note:
        yield f"{severity_rule_tag(report, group.first)}: {sanitize_text(file.path)}: {group.unlisted_count_note}"


def _unfixed_finding_lines(report: Report, cause: FindingsOfOneCause) -> Iterator[str]:
    from onnxlint.report.chain import name_shortener_for, trace_step_lines

    file, group, first = cause.file, cause.group, cause.group.first
    shorten = name_shortener_for(first)
    headline, *rest = _wrap_text(
        shorten(group.headline) + group.count_suffix, f"{_uncolored_severity_rule_tag(first)}: "
    )
    yield f"{severity_rule_tag(report, first)}: {colorize(report, 'bold', headline)}"
    yield from (_HANGING_INDENT + colorize(report, "bold", line) for line in rest)
    yield f"  {colorize(report, 'frame', '-->')} {sanitize_text(format_location(file, first))}"
    for code, remark in trace_step_lines(first._details.steps, shorten):
        yield f"   {colorize(report, 'frame', '|')} {code}{colorize(report, 'dim', remark)}"
    for label, text in group.explanation_lines(shorten) + cause.lines_naming_other_models():
        line, *rest = _wrap_text(text, f"  {label}: ")
        yield from (f"  {colorize(report, 'bold', label)}: {line}", *(_HANGING_INDENT + line for line in rest))
    yield from (
        f"  {colorize(report, 'bold', label)}: {sanitize_text(place)}" for label, place in group.other_location_lines()
    )
    yield ""


def _uncolored_severity_rule_tag(finding: Finding) -> str:
    return severity_rule_tag(Report([]), finding)


def _wrap_text(text: str, lead: str) -> list[str]:
    """Escape a text, and wrap it to the report's width.

    The first line leaves room for the prefix `lead`, and later lines for the hanging indent.
    """
    if len(lead) + len(text := sanitize_text(text)) <= COLUMNS:
        return [text]
    import textwrap

    wrapper = textwrap.TextWrapper(
        COLUMNS, " " * len(lead), _HANGING_INDENT, break_long_words=False, break_on_hyphens=False
    )
    glued = re.sub(_COPYABLE_TEXT_PATTERN, lambda match: match[0].replace(" ", "\0"), text)
    # A line that now begins with `::` would be a command to a CI runner.
    return [sanitize_text(line.lstrip().replace("\0", " ")) for line in wrapper.wrap(glued)] or [""]
