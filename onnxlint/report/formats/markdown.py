"""Markdown: a table of every cause, one of the models, what has changed, and the first causes with a picture."""

import re
from collections.abc import Iterable, Iterator

from onnxlint.report import table
from onnxlint.report.chain import short_names
from onnxlint.report.families import Cause, Comparison, causes, comparisons
from onnxlint.report.finding import Finding
from onnxlint.report.picture import mermaid
from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import how_to_accept, summary, verification
from onnxlint.report.text import plain

_OVERVIEW_COLUMNS = ("inputs", "outputs", "heavy ops", "weights", "Casts", "wide")
_MOST_PICTURES = 25  # a page with many more is slow to draw
# Left alone, so that the source stays readable: `_` inside a word, and `:` before a space.
_ACTIVE = re.compile(r"[^\w ,.;'=/():-]|(?<![^\W_])_|_(?![^\W_])|:(?! )|(?<=www)\.", re.IGNORECASE)
_UNIT = re.compile(r"(?<=\d) (?=[KMG]iB)")  # the space at which a narrow column would break a size


def render(report: Report) -> str:
    reviewed = table.for_review(report.files)
    heading = f"## onnxlint: {table.verdict(reviewed)}" if reviewed else "## onnxlint"
    lines, found = [heading, "", " ".join(summary(report, _escape)), ""], causes(report.files)
    if about_files := [line for file in report.files for line in _about_file(file)]:
        lines += [*about_files, ""]
    if found:
        lines += _table(["Level", "Rule", "Where", "Finding", "Fix"], (_row(cause, bool(reviewed)) for cause in found))
    lines += _models(report)
    lines += (line for comparison in comparisons(report.files) for line in _before_and_after(comparison))
    if accepting := how_to_accept(report, follows_findings=False):
        lines += [accepting[0], "", f"    {accepting[1]}", ""]
    if with_overview := [file for file in report.files if file.overview]:
        headings = ["Model", "Inputs", "Outputs", "Heavy ops", "Weights", "Casts", "Wide regions"]
        lines += _table(headings, map(_overview_row, with_overview))
    for cause in sorted(found, key=lambda cause: cause.group.first.fixed)[:_MOST_PICTURES]:
        lines += _details(cause)
    if len(found) > _MOST_PICTURES:
        lines += [f"The other {len(found) - _MOST_PICTURES:,} are only in the table.", ""]
    return "\n".join(lines)


def _table(headings: list[str], rows: Iterable[str]) -> list[str]:
    return [_table_row(*headings), "|---" * len(headings) + "|", *rows, ""]


def _models(report: Report) -> Iterator[str]:
    if files := table.for_review(report.files):
        (headings, rows), notes = table.for_page(files)
        cells = ([_code(path), *(_UNIT.sub("&nbsp;", _escape(plain(cell))) for cell in rest)] for path, *rest in rows)
        yield from _table([heading.capitalize() for heading in headings], (_table_row(*row) for row in cells))
        if notes:
            yield from (*(f"- {inert(note)}" for note in notes), "")


def inert(text: str) -> str:
    """Backticks mark names, which become code. All other punctuation loses its meaning."""
    parts = [_escape(part) for part in plain(text).split("`")]
    return "".join(f"<code>{part}</code>" if index % 2 else part for index, part in enumerate(parts))


def _escape(text: str) -> str:
    return _ACTIVE.sub(lambda match: f"&#{ord(match[0])};", text)


def _before_and_after(comparison: Comparison) -> Iterator[str]:
    yield from (f"#### {_code(comparison.title)}", "")
    rows = ((row.label, _escape(plain(row.before)), _escape(plain(row.after))) for row in comparison.rows)
    if comparison.is_new:
        yield from _table(["", "New"], (_table_row(label, after) for label, _, after in rows))
    else:
        yield from _table(["", "Before", "After"], (_table_row(label, old, new or "gone") for label, old, new in rows))


def _about_file(file: FileReport) -> Iterator[str]:
    if why := file.error or file.skipped:
        yield f"- **{'error' if file.error else 'skipped'}:** {inert(f'`{file.path}` {why}')}"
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


def _row(cause: Cause, is_review: bool) -> str:
    """In a review the details lie below the table of models, so the row has the way out too."""
    group, first = cause.group, cause.group.first
    level, headline = "fixed" if first.fixed else first.severity, short_names(first)(group.headline)
    where = _where(cause.file, first) + (f" and {len(cause.relatives):,} more" if cause.relatives else "")
    fix = first.fix or (is_review and inert(first._details.no_fix or "")) or "none"
    return _table_row(level, first.rule, where, inert(headline + group.tally), fix)


def _table_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _details(cause: Cause) -> Iterator[str]:
    file, group, first = cause.file, cause.group, cause.group.first
    shorten = short_names(first)
    title = f"{first.rule}{' (fixed)' if first.fixed else ''}: {inert(shorten(group.headline) + group.tally)}"
    yield from (f"### {title}", "", f"In {_where(file, first)}", "")
    if first._details.steps:
        yield from ("```mermaid", *mermaid(first._details.steps), "```", "")
    remarks = group.explanation(shorten) + group.other_places() + cause.likewise()
    yield from (f"- **{label}:** {inert(line)}" for label, line in remarks)
    yield ""
