"""Findings as a compiler prints them, with the chain from origin to collision. One cause is shown once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import location
from onnxlint.report.terminal import paint, render_files, tag
from onnxlint.report.text import plain

if TYPE_CHECKING:
    from onnxlint.report.changes import Changes
    from onnxlint.report.finding import Finding
    from onnxlint.report.groups import FindingGroup

_COLUMNS = 120
_HANGING = " " * 4


def render(report: Report) -> str:
    start = (line for file, changes in report.news() for line in _before_and_after(report, file, changes))
    return render_files(report, _findings, start)


def _before_and_after(report: Report, file: FileReport, changes: Changes) -> Iterator[str]:
    """As a diff."""
    yield paint(report, "bold", plain(f"{file.path} {changes.headline}"))
    rows = changes.rows()
    width = max((len(row.label) for row in rows), default=0)
    for label, before, after, is_changed in rows:
        sides = (("before", "-", before), ("after", "+", after)) if is_changed else (("dim", " ", after),)
        yield from (
            paint(report, style, f"  {sign} {label:{width}}  {plain(text)}") for style, sign, text in sides if text
        )
    yield from (f"  {plain(remark)}" for remark in changes.remarks)
    yield ""


def _findings(report: Report, file: FileReport, findings: list[Finding]) -> Iterator[str]:
    from onnxlint.report.groups import grouped

    for group in grouped(findings):
        yield from (_fixed if group.first.fixed else _found)(report, file, group)


def _fixed(report: Report, file: FileReport, group: FindingGroup) -> Iterator[str]:
    from onnxlint.report.chain import short_names

    for finding in (group.first, *group.others):
        where = plain(location(file, finding))
        what = plain(short_names(finding)(finding.fix_summary or "mended by another fix"))
        if len(f"{_plain_tag(finding)}: {where}: {what}") <= _COLUMNS:
            yield f"{tag(report, finding)}: {where}: {what}"
        else:
            yield from (f"{tag(report, finding)}: {where}:", *(_HANGING + line for line in _wrapped(what, _HANGING)))
    if group.unlisted:
        yield f"{tag(report, group.first)}: {plain(file.path)}: {group.unlisted}"


def _found(report: Report, file: FileReport, group: FindingGroup) -> Iterator[str]:
    from onnxlint.report.chain import chain_lines, short_names

    first = group.first
    shorten = short_names(first)
    headline, *rest = _wrapped(shorten(group.headline) + group.tally, f"{_plain_tag(first)}: ")
    yield f"{tag(report, first)}: {paint(report, 'bold', headline)}"
    yield from (_HANGING + paint(report, "bold", line) for line in rest)
    yield f"  {paint(report, 'frame', '-->')} {plain(location(file, first))}"
    for code, remark in chain_lines(first._details.steps, shorten):
        yield f"   {paint(report, 'frame', '|')} {code}{paint(report, 'dim', remark)}"
    for label, text in group.explanation(shorten):
        line, *rest = _wrapped(text, f"  {label}: ")
        yield from (f"  {paint(report, 'bold', label)}: {line}", *(_HANGING + line for line in rest))
    yield from (f"  {paint(report, 'bold', label)}: {plain(place)}" for label, place in group.other_places())
    yield ""


def _plain_tag(finding: Finding) -> str:
    return tag(Report([]), finding)


def _wrapped(text: str, lead: str) -> list[str]:
    """The first line leaves room for `lead`, and the others for the hanging indent."""
    if len(lead) + len(text := plain(text)) <= _COLUMNS:
        return [text]
    import textwrap

    wrapper = textwrap.TextWrapper(_COLUMNS, " " * len(lead), _HANGING, break_long_words=False, break_on_hyphens=False)
    # A line that now begins with `::` would be a command to a CI runner.
    return [plain(line.lstrip()) for line in wrapper.wrap(text)] or [""]
