"""One self-contained page, with no script and no request to the network."""

from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from onnxlint.report.chain import chain_lines, short_names
from onnxlint.report.groups import FindingGroup, grouped
from onnxlint.report.plot import plot
from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import measurement, summary, verification
from onnxlint.report.svg import svg
from onnxlint.report.text import plain

if TYPE_CHECKING:
    from onnxlint.report.changes import Changes

# A cause takes about 3 KB with its picture, and a page of many megabytes is slow to open.
_MOST_PICTURES = 200
_MOST_CAUSES = 2_000
_LONGEST_BRIEF = 160
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>onnxlint report</title>"""


def render(report: Report) -> str:
    style = Path(__file__).with_suffix(".css").read_text("utf-8")
    lines = [
        _HEAD,
        f"<style>\n{style}</style>",
        "<h1>onnxlint report</h1>",
        f"<p>{_text(' '.join(summary(report)))}</p>",
    ]
    for file, changes in report.news():
        lines += _before_and_after(file, changes)
    causes = 0
    for file in report.files:
        if file.findings or file.error or file.skipped or file.measured or file.overview:
            lines += _file(file)
        for group in grouped(file.findings):
            causes += 1
            lines += _cause(group) if causes <= _MOST_PICTURES else [_brief(group)] if causes <= _MOST_CAUSES else []
    if causes > _MOST_CAUSES:
        lines.append(f"<p>{causes - _MOST_CAUSES:,} more are listed by <code>--output-format concise</code>.</p>")
    return "\n".join([*lines, "</html>", ""])


def _text(text: str) -> str:
    parts = escape(plain(text)).split("`")
    return "".join(f"<code>{part}</code>" if index % 2 else part for index, part in enumerate(parts))


def _before_and_after(file: FileReport, changes: "Changes") -> Iterator[str]:
    yield f'<section class="changes"><h2>{escape(plain(file.path))} <span>{_text(changes.headline)}</span></h2>'
    if rows := changes.rows():
        yield "<table><tr><th></th><th>Before</th><th>After</th></tr>" if changes.before else "<table>"
        for label, before, after, is_changed in rows:
            texts = (before, after or "gone") if changes.before else (after,)
            cells = "".join(f"<td>{escape(plain(text))}</td>" for text in texts)
            yield f'<tr class="{"changed" if is_changed and changes.before else ""}"><th>{label}</th>{cells}</tr>'
        yield "</table>"
    yield from (f"<p>{_text(remark)}</p>" for remark in changes.remarks)
    yield "</section>"


def _file(file: FileReport) -> Iterator[str]:
    yield f"<h2>{escape(plain(file.path))}</h2>"
    if why := file.error or file.skipped:
        level = "error" if file.error else "skipped"
        yield f'<article class="{level}"><h3><span>{level}</span> The file {_text(why)}</h3></article>'
    if file.overview:
        rows = (f"<tr><th>{label}</th><td>{_text(text)}</td></tr>" for label, text in file.overview)
        yield f"<table>{''.join(rows)}</table>"
    yield from (f"<p>{_text(line)}</p>" for line in verification(file))
    if file.measured:
        yield f"<p>Measured {escape(plain(measurement(file) or ''))}.</p>"
        yield plot(file.measured.points)
    if file.measured and file.measured.block_list:
        names = ", ".join(escape(plain(name)) for name in file.measured.block_list)
        title = "The nodes for a converter's <code>node_block_list</code>"
        yield f"<details><summary>{title}</summary><p>{names}</p></details>"


def _level(group: FindingGroup) -> str:
    return "fixed" if group.first.fixed else group.first.severity


def _brief(group: FindingGroup) -> str:
    first = group.first
    text, place = (_text(plain(part, _LONGEST_BRIEF)) for part in (group.headline, first._details.place))
    return f'<p><b>{_level(group)}: {first.rule}</b> {text}{group.tally} <span class="place">{place}</span></p>'


def _cause(group: FindingGroup) -> Iterator[str]:
    first, level, steps = group.first, _level(group), group.first._details.steps
    shorten = short_names(first)
    yield f'<article class="{level}"><div>'
    yield f"<h3><span>{level}: {first.rule}{group.tally}</span> {_text(shorten(group.headline))}</h3>"
    if first._details.place:
        yield f'<p class="place">{_text(first._details.place)}</p>'
    if steps:
        chain = "<br>".join(f"{escape(code)}<i>{escape(remark)}</i>" for code, remark in chain_lines(steps, shorten))
        yield f"<pre>{chain}</pre>"
    remarks = group.explanation(shorten) + group.other_places()
    yield from (f"<p><b>{label}:</b> {_text(line)}</p>" for label, line in remarks)
    yield f"</div>{svg(steps)}</article>"
