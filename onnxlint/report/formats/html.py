"""One self-contained page, with no script and no request to the network."""

from collections.abc import Iterator
from html import escape
from pathlib import Path

from onnxlint.report import table
from onnxlint.report.chain import chain_lines, short_names
from onnxlint.report.families import Cause, Comparison, causes, comparisons
from onnxlint.report.groups import FindingGroup
from onnxlint.report.plot import plot
from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import how_to_accept, summary, verification
from onnxlint.report.svg import svg
from onnxlint.report.text import plain, some

# A cause takes about 3 KB with its picture, and a page of many megabytes is slow to open.
_MOST_PICTURES = 200
_MOST_CAUSES = 2_000
_MOST_AT_A_GLANCE = 10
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
        _heading(report),
        f"<p>{_text(' '.join(summary(report)))}</p>",
    ]
    found = causes(report.files)
    lines += _findings_table(report, found)
    lines += _models(report)
    lines += (line for comparison in comparisons(report.files) for line in _before_and_after(comparison))
    if accepting := how_to_accept(report, follows_findings=False):
        lines.append(f'<p>{accepting[0]}</p><pre class="command">{escape(accepting[1])}</pre>')
    by_path: dict[str, list[str]] = {}
    for number, cause in enumerate(found[:_MOST_CAUSES]):
        by_path.setdefault(cause.file.path, []).extend(
            _cause(cause, number) if number < _MOST_PICTURES else [_brief(cause.group)]
        )
    for file in sorted(report.files, key=lambda file: not table.has_failed(file)):
        if file.findings or file.error or file.skipped or file.measured or file.overview:
            lines += _file(file, by_path.get(file.path, []))
    if len(found) > _MOST_CAUSES:
        lines.append(f"<p>{len(found) - _MOST_CAUSES:,} more are listed by <code>--output-format concise</code>.</p>")
    return "\n".join([*lines, "</html>", ""])


def _heading(report: Report) -> str:
    if not (files := table.for_review(report.files)):
        return "<h1>onnxlint report</h1>"
    level = ' class="error"' if any(map(table.has_failed, files)) else ""
    return f"<h1{level}>onnxlint: {table.verdict(files)}</h1>"


def _text(text: str) -> str:
    parts = escape(plain(text)).split("`")
    return "".join(f"<code>{part}</code>" if index % 2 else part for index, part in enumerate(parts))


def _findings_table(report: Report, found: list[Cause]) -> Iterator[str]:
    """The first few at a glance, if the table of models stands between the top of the page and their pictures."""
    if not table.for_review(report.files):
        return
    rows = [("error", "error", escape(plain(f.path)), _text(f.error)) for f in report.files if f.error]
    for number, cause in enumerate(found[:_MOST_AT_A_GLANCE]):
        group, level = cause.group, _level(cause.group)
        link = f'<a href="#cause-{number}">{level}: {group.first.rule}</a>'
        headline = _text(short_names(group.first)(group.headline)) + group.tally
        if way_out := group.first._details.no_fix:
            headline += f'<br><span class="place">{_text(way_out)}</span>'
        rows.append((level, link, escape(plain(some(cause.paths, 1))), headline))
    if len(found) > _MOST_AT_A_GLANCE:
        rows.append(("", "", "", f"{len(found) - _MOST_AT_A_GLANCE:,} more follow below."))
    if rows:
        yield '<table class="grid">'
        yield from (f'<tr class="{level}"><td>{"</td><td>".join(cells)}</td></tr>' for level, *cells in rows)
        yield "</table>"


def _models(report: Report) -> Iterator[str]:
    if not (files := table.for_review(report.files)):
        return
    (headings, rows), notes = table.for_page(files)
    yield f'<table class="grid models"><tr><th>{"</th><th>".join(headings)}</th></tr>'
    for file, row in zip(files, rows, strict=True):
        cells = "".join(f"<td>{escape(plain(cell))}</td>" for cell in row)
        yield f'<tr class="{"error" if table.has_failed(file) else "sound"}">{cells}</tr>'
    yield "</table>"
    yield from (f'<p class="place">{_text(note)}</p>' for note in notes)


def _before_and_after(comparison: Comparison) -> Iterator[str]:
    yield f'<section class="changes"><h2>{escape(plain(comparison.title))}</h2><table>'
    yield "" if comparison.is_new else "<tr><th></th><th>Before</th><th>After</th></tr>"
    for label, before, after in comparison.rows:
        texts = (after,) if comparison.is_new else (before, after or "gone")
        cells = "".join(f"<td>{escape(plain(text))}</td>" for text in texts)
        yield f'<tr class="{"" if comparison.is_new else "changed"}"><th>{label}</th>{cells}</tr>'
    yield "</table></section>"


def _file(file: FileReport, articles: list[str]) -> Iterator[str]:
    yield f"<h2>{escape(plain(file.path))}</h2>"
    if why := file.error or file.skipped:
        level = "error" if file.error else "skipped"
        yield f'<article class="{level}"><h3><span>{level}</span> The file {_text(why)}</h3></article>'
    yield from articles
    if file.overview:
        rows = (f"<tr><th>{label}</th><td>{_text(text)}</td></tr>" for label, text in file.overview)
        yield f"<table>{''.join(rows)}</table>"
    yield from (f"<p>{_text(line)}</p>" for line in verification(file))
    if file.measured:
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


def _cause(cause: Cause, number: int) -> Iterator[str]:
    group = cause.group
    first, level, steps = group.first, _level(group), group.first._details.steps
    shorten = short_names(first)
    yield f'<article class="{level}" id="cause-{number}"><div>'
    yield f"<h3><span>{level}: {first.rule}{group.tally}</span> {_text(shorten(group.headline))}</h3>"
    if first._details.place:
        yield f'<p class="place">{_text(first._details.place)}</p>'
    if steps:
        chain = "<br>".join(f"{escape(code)}<i>{escape(remark)}</i>" for code, remark in chain_lines(steps, shorten))
        yield f"<pre>{chain}</pre>"
    remarks = group.explanation(shorten) + group.other_places() + cause.likewise()
    yield from (f"<p><b>{label}:</b> {_text(line)}</p>" for label, line in remarks)
    yield f"</div>{svg(steps)}</article>"
