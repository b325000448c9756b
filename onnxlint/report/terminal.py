"""What the two terminal formats share: colour, the lines about whole files, and the summary."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from onnxlint.report.results import FileReport, Overview, Report
from onnxlint.report.summary import how_to_accept, summary, verification
from onnxlint.report.text import plain

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding

COLUMNS = 120
_STYLES = {
    "error": "1;31",
    "warning": "1;33",
    "fixed": "1;32",
    "before": "31",
    "after": "32",
    "frame": "34",
    "bold": "1",
    "dim": "2",
}


def paint(report: Report, style: str, text: str) -> str:
    """Put a text in a colour or a style, if the report has colours."""
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if report.color and text else text


def tag(report: Report, finding: Finding) -> str:
    """A finding's level and rule, as in `error[folded-float64]`."""
    level = "fixed" if finding.fixed else finding.severity
    return paint(report, level, f"{level}[{finding.rule}]")


def render_files(report: Report, findings: Mapping[str, list[str]], *, with_changes: bool) -> str:
    """Join a terminal's report: the `findings`, as lines by path, then the table, the changes and the summary."""
    lines = []
    for file in report.files:
        lines += findings.get(file.path, [])
        lines += overview_lines(file)
        lines += _about_file(report, file)
    if not report.quiet:
        lines += table_lines(report, with_changes=with_changes)
        lines += _before_and_after(report) if with_changes and not report.shows_only_failures else ()
        lines += closing_lines(report)
    return "".join(f"{line}\n" for line in lines)


def closing_lines(report: Report) -> list[str]:
    """The lines after a report's findings."""
    sentence_and_command = how_to_accept(report)
    return [*summary(report), *sentence_and_command[:1], *(f"  {command}" for command in sentence_and_command[1:])]


def table_lines(report: Report, *, with_changes: bool = True) -> list[str]:
    """The table of models with its notes; nothing for a plain check."""
    if not any(file.measured or file.changes or file.source for file in report.files):
        return []
    from onnxlint.report import table

    files = [file for file in report.files if table.has_row(file) or (file.changes and file.remaining)]
    if report.shows_only_failures:
        files = list(filter(table.has_failed, files))
    notes = [] if report.shows_only_failures else [plain(note) for note in table.notes(files)]
    if not files or not (with_changes or any(file.measured for file in files)):
        return notes
    heading, *lines = table.as_lines(files, COLUMNS)
    return [paint(report, "bold", heading), *lines, *notes, ""]


def _before_and_after(report: Report) -> Iterator[str]:
    """The lines in which models differ from their last versions, as a diff."""
    if not any(file.changes for file in report.files):
        return
    from onnxlint.report.families import comparisons

    for title, rows, _ in comparisons(report.files):
        yield paint(report, "bold", plain(title))
        width = max(len(row.label) for row in rows)
        for label, before, after in rows:
            sides = (("before", "-", before), ("after", "+", after))
            yield from (
                paint(report, style, f"  {sign} {label:{width}}  {plain(text)}") for style, sign, text in sides if text
            )
        yield ""


def overview_lines(file: FileReport) -> list[str]:
    """The lines of `--summary` for one file."""
    return [f"precision of {plain(file.path)}", *labelled(file.overview, "  ")] if file.overview else []


def labelled(overview: Overview, indent: str) -> list[str]:
    """Align labelled lines in two columns."""
    width = max(len(label) for label, _ in overview)
    return [f"{indent}{label:{width}}  {plain(text)}" for label, text in overview]


def _about_file(report: Report, file: FileReport) -> Iterator[str]:
    path = plain(file.path)
    if file.error:
        yield f"{paint(report, 'error', 'error')}: {path}: {plain(file.error)}"
    if file.skipped and not report.quiet:
        yield f"skipped: {path}: {plain(file.skipped)}"
    if file.conversion and (file.conversion.failure or not report.quiet):
        headline, *details = file.conversion.lines()
        yield from (f"{path} {plain(headline)}", *(f"  {plain(line)}" for line in details))
    if file.written_to and not report.quiet:
        copy = "" if file.changed else f", an unchanged copy of {path}"
        files = " and ".join(filter(None, (file.written_to, file.own_data)))
        yield f"{paint(report, 'fixed', 'wrote')} {plain(files)}{copy}"
        yield from (f"  it still needs the original's data file {plain(name)}" for name in file.shared_data)
        yield from (f"  {plain(line)}" for line in verification(file))
    if file.changed and report.committing:
        # git stages a link as a link, and the fix is in its target.
        written = file.written_to or file.path
        written = plain(os.path.relpath(os.path.realpath(written)) if os.path.islink(written) else written)
        dashes = "-- " if written.startswith("-") else ""
        yield f"Stage the fixed file and commit again: git add {dashes}{shlex.quote(written)}"
