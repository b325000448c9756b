"""The Markdown format: tables of causes, models and their changes, then the first causes with a diagram each."""

import re
from collections.abc import Iterable, Iterator

from onnxlint.report import table
from onnxlint.report.chain import name_shortener_for
from onnxlint.report.families import (
    FindingsOfOneCause,
    SharedDifferenceRows,
    group_findings_across_models,
    group_rows_shared_by_models,
)
from onnxlint.report.finding import Finding
from onnxlint.report.picture import mermaid_flowchart_lines
from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import how_to_accept_warnings, summary_lines, verification_lines
from onnxlint.report.text import sanitize_text

_OVERVIEW_COLUMNS = ("inputs", "outputs", "heavy ops", "weights", "Casts", "wide")
_MAX_PICTURES = 25  # a page with many more is slow to draw
# Left alone, so that the source stays readable: `_` inside a word, and `:` before a space.
_SPECIAL_CHARACTERS = re.compile(r"[^\w ,.;'=/():-]|(?<![^\W_])_|_(?![^\W_])|:(?! )|(?<=www)\.", re.IGNORECASE)
_UNIT = re.compile(r"(?<=\d) (?=[KMG]iB)")  # the space at which a narrow column would break a size


def render(report: Report) -> str:
    reviewed = table.files_in_table_order(report.files)
    heading = f"## onnxlint: {table.overall_outcome_phrase(reviewed)}" if reviewed else "## onnxlint"
    lines = [heading, "", " ".join(summary_lines(report, _escape_markdown)), ""]
    found = group_findings_across_models(report.files)
    if about_files := [line for file in report.files for line in _file_status_bullets(file)]:
        lines += [*about_files, ""]
    if found:
        lines += _table_lines(
            ["Level", "Rule", "Where", "Finding", "Fix"], (_finding_group_row(cause, bool(reviewed)) for cause in found)
        )
    lines += _models_table(report)
    lines += (
        line for comparison in group_rows_shared_by_models(report.files) for line in _version_changes_table(comparison)
    )
    if accepting := how_to_accept_warnings(report, follows_findings=False):
        lines += [accepting[0], "", f"    {accepting[1]}", ""]
    if with_overview := [file for file in report.files if file.overview]:
        headings = ["Model", "Inputs", "Outputs", "Heavy ops", "Weights", "Casts", "Wide regions"]
        lines += _table_lines(headings, map(_precision_overview_row, with_overview))
    for cause in sorted(found, key=lambda cause: cause.group.first.fixed)[:_MAX_PICTURES]:
        lines += _finding_group_section(cause)
    if len(found) > _MAX_PICTURES:
        lines += [f"The other {len(found) - _MAX_PICTURES:,} are only in the table.", ""]
    return "\n".join(lines)


def _table_lines(headings: list[str], rows: Iterable[str]) -> list[str]:
    return [_format_table_row(*headings), "|---" * len(headings) + "|", *rows, ""]


def _models_table(report: Report) -> Iterator[str]:
    if files := table.files_in_table_order(report.files):
        (headings, rows), notes = table.table_and_notes_for_page(files)
        cells = (
            [_code_span(path), *(_UNIT.sub("&nbsp;", _escape_markdown(sanitize_text(cell))) for cell in rest)]
            for path, *rest in rows
        )
        yield from _table_lines(
            [heading.capitalize() for heading in headings], (_format_table_row(*row) for row in cells)
        )
        if notes:
            yield from (*(f"- {escape_with_code_spans(note)}" for note in notes), "")


def escape_with_code_spans(text: str) -> str:
    """Escape a text for Markdown, except that names in backticks become code."""
    parts = [_escape_markdown(part) for part in sanitize_text(text).split("`")]
    return "".join(f"<code>{part}</code>" if index % 2 else part for index, part in enumerate(parts))


def _escape_markdown(text: str) -> str:
    return _SPECIAL_CHARACTERS.sub(lambda match: f"&#{ord(match[0])};", text)


def _version_changes_table(comparison: SharedDifferenceRows) -> Iterator[str]:
    yield from (f"#### {_code_span(comparison.title)}", "")
    rows = (
        (row.label, _escape_markdown(sanitize_text(row.before)), _escape_markdown(sanitize_text(row.after)))
        for row in comparison.rows
    )
    if comparison.is_new:
        yield from _table_lines(["", "New"], (_format_table_row(label, after) for label, _, after in rows))
    else:
        yield from _table_lines(
            ["", "Before", "After"], (_format_table_row(label, old, new or "gone") for label, old, new in rows)
        )


def _file_status_bullets(file: FileReport) -> Iterator[str]:
    if why := file.error or file.skipped:
        yield f"- **{'error' if file.error else 'skipped'}:** {escape_with_code_spans(f'`{file.path}` {why}')}"
    if file.changed:
        yield f"- **fixed:** {escape_with_code_spans(f'`{file.path}`; ' + '; '.join(verification_lines(file)))}"


def _format_location(file: FileReport, finding: Finding) -> str:
    return ", ".join(filter(None, (_code_span(file.path), escape_with_code_spans(finding._details.place))))


def _code_span(text: str) -> str:
    return f"<code>{_escape_markdown(sanitize_text(text))}</code>"


def _precision_overview_row(file: FileReport) -> str:
    cells: dict[str, list[str]] = {label: [] for label in _OVERVIEW_COLUMNS}
    for label, text in file.overview:  # any other line says more of the heavy ops, as how they are quantised
        cells.get(label, cells["heavy ops"]).append(escape_with_code_spans(text))
    return _format_table_row(_code_span(file.path), *("<br>".join(lines) or "none" for lines in cells.values()))


def _finding_group_row(cause: FindingsOfOneCause, is_review: bool) -> str:
    """Format one group of findings as a row of the findings table: level, rule, place, headline and fix.

    If `is_review`, a group with no fix shows the reason, since its details lie further down, below the table of models.
    """
    group, first = cause.group, cause.group.first
    level, headline = "fixed" if first.fixed else first.severity, name_shortener_for(first)(group.headline)
    where = _format_location(cause.file, first) + (f" and {len(cause.relatives):,} more" if cause.relatives else "")
    fix = first.fix or (is_review and escape_with_code_spans(first._details.no_fix or "")) or "none"
    return _format_table_row(level, first.rule, where, escape_with_code_spans(headline + group.count_suffix), fix)


def _format_table_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _finding_group_section(cause: FindingsOfOneCause) -> Iterator[str]:
    file, group, first = cause.file, cause.group, cause.group.first
    shorten = name_shortener_for(first)
    headline = escape_with_code_spans(shorten(group.headline) + group.count_suffix)
    title = f"{first.rule}{' (fixed)' if first.fixed else ''}: {headline}"
    yield from (f"### {title}", "", f"In {_format_location(file, first)}", "")
    if first._details.steps:
        yield from ("```mermaid", *mermaid_flowchart_lines(first._details.steps), "```", "")
    remarks = group.explanation_lines(shorten) + group.other_location_lines() + cause.lines_naming_other_models()
    yield from (f"- **{label}:** {escape_with_code_spans(line)}" for label, line in remarks)
    yield ""
