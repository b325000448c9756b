"""What the two terminal formats share: colour, the lines about whole files, and the summary."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from onnxlint.report.results import FileReport, Overview, Report
from onnxlint.report.summary import how_to_accept_warnings, summary_lines, verification_lines
from onnxlint.report.text import sanitize_text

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


def colorize(report: Report, style: str, text: str) -> str:
    """Put a text in a colour or a style, if the report has colours."""
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if report.color and text else text


def severity_rule_tag(report: Report, finding: Finding) -> str:
    """A finding's level and rule, as in `error[folded-float64]`."""
    level = "fixed" if finding.fixed else finding.severity
    return colorize(report, level, f"{level}[{finding.rule}]")


def render_terminal_report(report: Report, findings: Mapping[str, list[str]], *, with_changes: bool) -> str:
    """Build the terminal report: each file's lines from `findings`, the table of models, changes and summary."""
    lines = []
    for file in report.files:
        lines += findings.get(file.path, [])
        lines += precision_overview_lines(file)
        lines += _file_status_lines(report, file)
    if not report.quiet:
        lines += model_table_lines(report, with_changes=with_changes)
        lines += _version_diff_lines(report) if with_changes and not report.shows_only_failures else ()
        lines += summary_and_accept_command_lines(report)
    return "".join(f"{line}\n" for line in lines)


def summary_and_accept_command_lines(report: Report) -> list[str]:
    """The last lines of a report: the summary, and the command that accepts the warnings if there is one."""
    sentence_and_command = how_to_accept_warnings(report)
    return [
        *summary_lines(report),
        *sentence_and_command[:1],
        *(f"  {command}" for command in sentence_and_command[1:]),
    ]


def model_table_lines(report: Report, *, with_changes: bool = True) -> list[str]:
    """Return the table of models and its footnotes as lines; empty if no model was measured or compared."""
    if not any(file.measured or file.changes or file.source for file in report.files):
        return []
    from onnxlint.report import table

    files = [
        file for file in report.files if table.is_worth_a_table_row(file) or (file.changes and file.unfixed_findings)
    ]
    if report.shows_only_failures:
        files = list(filter(table.has_failed, files))
    notes = [] if report.shows_only_failures else [sanitize_text(note) for note in table.table_footnotes(files)]
    if not files or not (with_changes or any(file.measured for file in files)):
        return notes
    heading, *lines = table.table_as_text_lines(files, COLUMNS)
    return [colorize(report, "bold", heading), *lines, *notes, ""]


def _version_diff_lines(report: Report) -> Iterator[str]:
    """Yield `-` and `+` lines that show how each model differs from its previous version."""
    if not any(file.changes for file in report.files):
        return
    from onnxlint.report.families import group_rows_shared_by_models

    for title, rows, _ in group_rows_shared_by_models(report.files):
        yield colorize(report, "bold", sanitize_text(title))
        width = max(len(row.label) for row in rows)
        for label, before, after in rows:
            sides = (("before", "-", before), ("after", "+", after))
            yield from (
                colorize(report, style, f"  {sign} {label:{width}}  {sanitize_text(text)}")
                for style, sign, text in sides
                if text
            )
        yield ""


def precision_overview_lines(file: FileReport) -> list[str]:
    """The lines of `--summary` for one file."""
    return (
        [f"precision of {sanitize_text(file.path)}", *align_labelled_lines(file.overview, "  ")]
        if file.overview
        else []
    )


def align_labelled_lines(overview: Overview, indent: str) -> list[str]:
    """Align labelled lines in two columns."""
    width = max(len(label) for label, _ in overview)
    return [f"{indent}{label:{width}}  {sanitize_text(text)}" for label, text in overview]


def _file_status_lines(report: Report, file: FileReport) -> Iterator[str]:
    path = sanitize_text(file.path)
    if file.error:
        yield f"{colorize(report, 'error', 'error')}: {path}: {sanitize_text(file.error)}"
    if file.skipped and not report.quiet:
        yield f"skipped: {path}: {sanitize_text(file.skipped)}"
    if file.conversion and (file.conversion.failure or not report.quiet):
        headline, *details = file.conversion.summary_lines()
        yield from (f"{path} {sanitize_text(headline)}", *(f"  {sanitize_text(line)}" for line in details))
    if file.written_to and not report.quiet:
        copy = "" if file.changed else f", an unchanged copy of {path}"
        files = " and ".join(filter(None, (file.written_to, file.own_data)))
        yield f"{colorize(report, 'fixed', 'wrote')} {sanitize_text(files)}{copy}"
        yield from (f"  it still needs the original's data file {sanitize_text(name)}" for name in file.shared_data)
        yield from (f"  {sanitize_text(line)}" for line in verification_lines(file))
    if file.changed and report.committing:
        # git stages a link as a link, and the fix is in its target.
        written = file.written_to or file.path
        written = sanitize_text(os.path.relpath(os.path.realpath(written)) if os.path.islink(written) else written)
        dashes = "-- " if written.startswith("-") else ""
        yield f"Stage the fixed file and commit again: git add {dashes}{shlex.quote(written)}"
