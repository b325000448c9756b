"""Findings as a compiler prints them, with the chain from origin to collision. One cause is shown once."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import location
from onnxlint.report.terminal import COLUMNS, paint, render_files, tag
from onnxlint.report.text import plain

if TYPE_CHECKING:
    from onnxlint.report.families import Cause
    from onnxlint.report.finding import Finding
    from onnxlint.report.groups import FindingGroup

_HANGING = " " * 4
_TO_COPY = r"`(?:[^`]* --convert |{rule: )[^`]*`"  # a command or an `allow` entry, which stays on one line


def render(report: Report) -> str:
    return render_files(report, _findings(report), with_changes=True)


def _findings(report: Report) -> dict[str, list[str]]:
    """The lines for each model, by its path."""
    lines: dict[str, list[str]] = {}
    if any(file.findings for file in report.files):
        from onnxlint.report.families import causes

        for cause in causes(report.files):
            if not cause.group.first.fixed:
                lines.setdefault(cause.file.path, []).extend(_found(report, cause))
            elif not report.quiet:
                lines.setdefault(cause.file.path, []).extend(_fixed(report, cause.file, cause.group))
    return lines


def _fixed(report: Report, file: FileReport, group: FindingGroup) -> Iterator[str]:
    from onnxlint.report.chain import short_names

    for finding in (group.first, *group.others):
        where = plain(location(file, finding))
        what = plain(short_names(finding)(finding.fix_summary or "mended by another fix"))
        if len(f"{_plain_tag(finding)}: {where}: {what}") <= COLUMNS:
            yield f"{tag(report, finding)}: {where}: {what}"
        else:
            yield from (f"{tag(report, finding)}: {where}:", *(_HANGING + line for line in _wrapped(what, _HANGING)))
    if group.unlisted:
        yield f"{tag(report, group.first)}: {plain(file.path)}: {group.unlisted}"


def _found(report: Report, cause: Cause) -> Iterator[str]:
    from onnxlint.report.chain import chain_lines, short_names

    file, group, first = cause.file, cause.group, cause.group.first
    shorten = short_names(first)
    headline, *rest = _wrapped(shorten(group.headline) + group.tally, f"{_plain_tag(first)}: ")
    yield f"{tag(report, first)}: {paint(report, 'bold', headline)}"
    yield from (_HANGING + paint(report, "bold", line) for line in rest)
    yield f"  {paint(report, 'frame', '-->')} {plain(location(file, first))}"
    for code, remark in chain_lines(first._details.steps, shorten):
        yield f"   {paint(report, 'frame', '|')} {code}{paint(report, 'dim', remark)}"
    for label, text in group.explanation(shorten) + cause.likewise():
        line, *rest = _wrapped(text, f"  {label}: ")
        yield from (f"  {paint(report, 'bold', label)}: {line}", *(_HANGING + line for line in rest))
    yield from (f"  {paint(report, 'bold', label)}: {plain(place)}" for label, place in group.other_places())
    yield ""


def _plain_tag(finding: Finding) -> str:
    return tag(Report([]), finding)


def _wrapped(text: str, lead: str) -> list[str]:
    """The first line leaves room for `lead`, and the others for the hanging indent."""
    if len(lead) + len(text := plain(text)) <= COLUMNS:
        return [text]
    import textwrap

    wrapper = textwrap.TextWrapper(COLUMNS, " " * len(lead), _HANGING, break_long_words=False, break_on_hyphens=False)
    glued = re.sub(_TO_COPY, lambda match: match[0].replace(" ", "\0"), text)
    # A line that now begins with `::` would be a command to a CI runner.
    return [plain(line.lstrip().replace("\0", " ")) for line in wrapper.wrap(glued)] or [""]
