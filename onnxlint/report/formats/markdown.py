"""Markdown: each model's precision, a table of every cause, then the first ones in detail with a Mermaid picture."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxlint.report.chain import short_names
from onnxlint.report.finding import Finding
from onnxlint.report.groups import FindingGroup, grouped
from onnxlint.report.mermaid import mermaid
from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import measurement, summary, verification
from onnxlint.report.text import plain

if TYPE_CHECKING:
    from onnxlint.report.changes import Changes, Row

_OVERVIEW_COLUMNS = ("inputs", "outputs", "heavy ops", "weights", "Casts", "wide")
_MOST_PICTURES = 25  # a page with many more is slow to draw
# Left alone, so that the source stays readable: `_` inside a word, and `:` before a space.
_ACTIVE = re.compile(r"[^\w ,.;'=/():-]|(?<![^\W_])_|_(?![^\W_])|:(?! )|(?<=www)\.", re.IGNORECASE)


def render(report: Report) -> str:
    lines = ["## onnxlint", "", " ".join(summary(report, _escape)), ""]
    for file, changes in report.news():
        lines += _before_and_after(file, changes)
    groups = [(file, group) for file in report.files for group in grouped(file.findings)]
    if report.news():  # a reviewer wants to know what is wrong with the change, before what else there is
        lines += ["---", "", *_causes(groups), *_models(report)]
    else:
        lines += [*_models(report), *_causes(groups)]
    for file, group in sorted(groups, key=lambda pair: pair[1].first.fixed)[:_MOST_PICTURES]:
        lines += _details(file, group)
    if len(groups) > _MOST_PICTURES:
        lines += [
            f"The other {len(groups) - _MOST_PICTURES:,} are only in the table.",
            "",
        ]
    return "\n".join(lines)


def _models(report: Report) -> Iterator[str]:
    if about_files := [line for file in report.files for line in _about_file(file)]:
        yield from (*about_files, "")
    if with_overview := [file for file in report.files if file.overview]:
        yield from ("| Model | Inputs | Outputs | Heavy ops | Weights | Casts | Wide regions |", "|---" * 7 + "|")
        yield from (*map(_overview_row, with_overview), "")


def _causes(groups: list[tuple[FileReport, FindingGroup]]) -> Iterator[str]:
    if groups:
        yield from ("| Level | Rule | Where | Finding | Fix |", "|---|---|---|---|---|")
        yield from (*(_row(file, group) for file, group in groups), "")


def inert(text: str) -> str:
    """Backticks mark names, which become code. All other punctuation loses its meaning."""
    parts = [_escape(part) for part in plain(text).split("`")]
    return "".join(f"<code>{part}</code>" if index % 2 else part for index, part in enumerate(parts))


def _escape(text: str) -> str:
    return _ACTIVE.sub(lambda match: f"&#{ord(match[0])};", text)


def _before_and_after(file: FileReport, changes: "Changes") -> Iterator[str]:
    yield from (f"#### {_code(file.path)} {inert(changes.headline)}", "")
    if rows := changes.rows():
        yield from ("| | Before | After |", "|---|---|---|") if changes.before else ("| | New |", "|---|---|")
        yield from (_change_row(row, is_new=changes.before is None) for row in rows)
        yield ""
    yield from (line for remark in changes.remarks for line in (inert(remark), ""))


def _change_row(row: "Row", *, is_new: bool) -> str:
    before, after = (_escape(plain(text)) for text in (row.before, row.after))
    if is_new:
        return _table_row(row.label, after)
    if not row.is_changed:
        return _table_row(row.label, before, after)
    return _table_row(f"**{row.label}**", f"<b>{before}</b>" if before else "", f"<b>{after or 'gone'}</b>")


def _about_file(file: FileReport) -> Iterator[str]:
    if why := file.error or file.skipped:
        yield f"- **{'error' if file.error else 'skipped'}:** {inert(f'`{file.path}` {why}')}"
    if line := measurement(file):
        yield f"- **measured:** {inert(f'`{file.path}` {line}')}"
    if file.changed:
        yield f"- **fixed:** {inert(f'`{file.path}`; ' + '; '.join(verification(file)))}"


def _where(file: FileReport, finding: Finding) -> str:
    return ", ".join(filter(None, (_code(file.path), inert(finding._details.place))))


def _code(text: str) -> str:
    return f"<code>{_escape(plain(text))}</code>"


def _overview_row(file: FileReport) -> str:
    cells: dict[str, list[str]] = {label: [] for label in _OVERVIEW_COLUMNS}
    for label, text in file.overview:  # any other line says more of the heavy ops, as how they are quantised
        cells.get(label, cells["heavy ops"]).append(inert(text))
    return _table_row(_code(file.path), *("<br>".join(lines) or "none" for lines in cells.values()))


def _row(file: FileReport, group: FindingGroup) -> str:
    first = group.first
    level, headline = "fixed" if first.fixed else first.severity, short_names(first)(group.headline)
    return _table_row(level, first.rule, _where(file, first), inert(headline + group.tally), first.fix or "none")


def _table_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _details(file: FileReport, group: FindingGroup) -> Iterator[str]:
    first = group.first
    shorten = short_names(first)
    title = f"{first.rule}{' (fixed)' if first.fixed else ''}: {inert(shorten(group.headline) + group.tally)}"
    yield from (f"### {title}", "", f"In {_where(file, first)}", "")
    if first._details.steps:
        yield from ("```mermaid", *mermaid(first._details.steps), "```", "")
    yield from (f"- **{label}:** {inert(line)}" for label, line in group.explanation(shorten) + group.other_places())
    yield ""
