"""The HTML format: one self-contained page, with no script and no request to the network."""

from collections.abc import Iterator
from html import escape
from pathlib import Path

from onnxlint.report import table
from onnxlint.report.chain import name_shortener_for, trace_step_lines
from onnxlint.report.families import (
    FindingsOfOneCause,
    SharedDifferenceRows,
    group_findings_across_models,
    group_rows_shared_by_models,
)
from onnxlint.report.groups import FindingGroup
from onnxlint.report.plot import peak_magnitude_plot_html
from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import how_to_accept_warnings, summary_lines, verification_lines
from onnxlint.report.svg import draw_finding_svg
from onnxlint.report.text import join_first_few, sanitize_text

# A cause takes about 3 KB with its picture, and a page of many megabytes is slow to open.
_MAX_PICTURES = 200
_MAX_CAUSES = 2_000
_MAX_SUMMARY_ROWS = 10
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
        _page_heading_html(report),
        f"<p>{_escape_with_code_spans(' '.join(summary_lines(report)))}</p>",
    ]
    found = group_findings_across_models(report.files)
    lines += _findings_summary_table(report, found)
    lines += _models_table(report)
    lines += (
        line
        for comparison in group_rows_shared_by_models(report.files)
        for line in _version_changes_section(comparison)
    )
    if accepting := how_to_accept_warnings(report, follows_findings=False):
        lines.append(f'<p>{accepting[0]}</p><pre class="command">{escape(accepting[1])}</pre>')
    by_path: dict[str, list[str]] = {}
    for number, cause in enumerate(found[:_MAX_CAUSES]):
        by_path.setdefault(cause.file.path, []).extend(
            _finding_group_article_html(cause, number)
            if number < _MAX_PICTURES
            else [_brief_finding_paragraph(cause.group)]
        )
    for file in sorted(report.files, key=lambda file: not table.has_failed(file)):
        if file.findings or file.error or file.skipped or file.measured or file.overview:
            lines += _file_section_html(file, by_path.get(file.path, []))
    if len(found) > _MAX_CAUSES:
        lines.append(f"<p>{len(found) - _MAX_CAUSES:,} more are listed by <code>--output-format concise</code>.</p>")
    return "\n".join([*lines, "</html>", ""])


def _page_heading_html(report: Report) -> str:
    if not (files := table.files_in_table_order(report.files)):
        return "<h1>onnxlint report</h1>"
    level = ' class="error"' if any(map(table.has_failed, files)) else ""
    return f"<h1{level}>onnxlint: {table.overall_outcome_phrase(files)}</h1>"


def _escape_with_code_spans(text: str) -> str:
    parts = escape(sanitize_text(text)).split("`")
    return "".join(f"<code>{part}</code>" if index % 2 else part for index, part in enumerate(parts))


def _findings_summary_table(report: Report, found: list[FindingsOfOneCause]) -> Iterator[str]:
    """Yield a summary table of the unreadable files and the first few finding groups, for the top of the page.

    It is left out if there is no table of models, since the detailed findings then come first anyway.
    """
    if not table.files_in_table_order(report.files):
        return
    rows = [
        ("error", "error", escape(sanitize_text(f.path)), _escape_with_code_spans(f.error))
        for f in report.files
        if f.error
    ]
    for number, cause in enumerate(found[:_MAX_SUMMARY_ROWS]):
        group, level = cause.group, _severity_or_fixed_label(cause.group)
        link = f'<a href="#cause-{number}">{level}: {group.first.rule}</a>'
        headline = _escape_with_code_spans(name_shortener_for(group.first)(group.headline)) + group.count_suffix
        if way_out := group.first._details.no_fix:
            headline += f'<br><span class="place">{_escape_with_code_spans(way_out)}</span>'
        rows.append((level, link, escape(sanitize_text(join_first_few(cause.model_paths, 1))), headline))
    if len(found) > _MAX_SUMMARY_ROWS:
        rows.append(("", "", "", f"{len(found) - _MAX_SUMMARY_ROWS:,} more follow below."))
    if rows:
        yield '<table class="grid">'
        yield from (f'<tr class="{level}"><td>{"</td><td>".join(cells)}</td></tr>' for level, *cells in rows)
        yield "</table>"


def _models_table(report: Report) -> Iterator[str]:
    if not (files := table.files_in_table_order(report.files)):
        return
    (headings, rows), notes = table.table_and_notes_for_page(files)
    yield f'<table class="grid models"><tr><th>{"</th><th>".join(headings)}</th></tr>'
    for file, row in zip(files, rows, strict=True):
        cells = "".join(f"<td>{escape(sanitize_text(cell))}</td>" for cell in row)
        yield f'<tr class="{"error" if table.has_failed(file) else "sound"}">{cells}</tr>'
    yield "</table>"
    yield from (f'<p class="place">{_escape_with_code_spans(note)}</p>' for note in notes)


def _version_changes_section(comparison: SharedDifferenceRows) -> Iterator[str]:
    yield f'<section class="changes"><h2>{escape(sanitize_text(comparison.title))}</h2><table>'
    yield "" if comparison.is_new else "<tr><th></th><th>Before</th><th>After</th></tr>"
    for label, before, after in comparison.rows:
        texts = (after,) if comparison.is_new else (before, after or "gone")
        cells = "".join(f"<td>{escape(sanitize_text(text))}</td>" for text in texts)
        yield f'<tr class="{"" if comparison.is_new else "changed"}"><th>{label}</th>{cells}</tr>'
    yield "</table></section>"


def _file_section_html(file: FileReport, articles: list[str]) -> Iterator[str]:
    yield f"<h2>{escape(sanitize_text(file.path))}</h2>"
    if why := file.error or file.skipped:
        level = "error" if file.error else "skipped"
        reason = _escape_with_code_spans(why)
        yield f'<article class="{level}"><h3><span>{level}</span> The file {reason}</h3></article>'
    yield from articles
    if file.overview:
        rows = (f"<tr><th>{label}</th><td>{_escape_with_code_spans(text)}</td></tr>" for label, text in file.overview)
        yield f"<table>{''.join(rows)}</table>"
    yield from (f"<p>{_escape_with_code_spans(line)}</p>" for line in verification_lines(file))
    if file.measured:
        yield peak_magnitude_plot_html(file.measured.points)
    if file.measured and file.measured.block_list:
        names = ", ".join(escape(sanitize_text(name)) for name in file.measured.block_list)
        title = "The nodes for a converter's <code>node_block_list</code>"
        yield f"<details><summary>{title}</summary><p>{names}</p></details>"


def _severity_or_fixed_label(group: FindingGroup) -> str:
    return "fixed" if group.first.fixed else group.first.severity


def _brief_finding_paragraph(group: FindingGroup) -> str:
    first = group.first
    parts = (group.headline, first._details.place)
    text, place = (_escape_with_code_spans(sanitize_text(part, _LONGEST_BRIEF)) for part in parts)
    level = _severity_or_fixed_label(group)
    return f'<p><b>{level}: {first.rule}</b> {text}{group.count_suffix} <span class="place">{place}</span></p>'


def _finding_group_article_html(cause: FindingsOfOneCause, number: int) -> Iterator[str]:
    group = cause.group
    first, level, steps = group.first, _severity_or_fixed_label(group), group.first._details.steps
    shorten = name_shortener_for(first)
    headline = _escape_with_code_spans(shorten(group.headline))
    yield f'<article class="{level}" id="cause-{number}"><div>'
    yield f"<h3><span>{level}: {first.rule}{group.count_suffix}</span> {headline}</h3>"
    if first._details.place:
        yield f'<p class="place">{_escape_with_code_spans(first._details.place)}</p>'
    if steps:
        chain = "<br>".join(
            f"{escape(code)}<i>{escape(remark)}</i>" for code, remark in trace_step_lines(steps, shorten)
        )
        yield f"<pre>{chain}</pre>"
    remarks = group.explanation_lines(shorten) + group.other_location_lines() + cause.lines_naming_other_models()
    yield from (f"<p><b>{label}:</b> {_escape_with_code_spans(line)}</p>" for label, line in remarks)
    yield f"</div>{draw_finding_svg(steps)}</article>"
