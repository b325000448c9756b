"""The table of models: for each, what has changed, its size, its error, and how its checks have ended."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from onnxlint.report.results import CheckStatus, FileReport, SkipReason
from onnxlint.report.text import describe_inputs, format_byte_size, format_percent, join_first_few, sanitize_text

HEADINGS = ("model", "change", "size", "error", "limit", "against", "cosine", "top choices", "checks")
_DROPPABLE_COLUMNS = ("top choices", "cosine", "against")
_LEAST_WIDTHS = {"model": 16, "change": 16, "checks": 24}  # of the columns that can be narrowed
_MOST_FULL_ROWS = 2  # on a page; more would push one another off the first screen
_GAP = "  "


class ModelTable(NamedTuple):
    """The headings and the rows of the table of models, without the columns that are empty."""

    headings: list[str]
    rows: list[list[str]]


def is_worth_a_table_row(file: FileReport) -> bool:
    """Whether a model has results that call for the table of models.

    It has if it was measured; if it is new, changed or renamed; or if it could not be compared with its previous
    version or with the model it was made from.
    """
    return bool(
        file.measured or (file.changes and file.changes.is_worth_reporting) or _why_not_compared_with_source(file)
    )


def files_in_table_order(files: Sequence[FileReport]) -> list[FileReport]:
    """Sort all files for the table of models; return [] if none has results that call for the table.

    Failed models and the models they were made from come first. Within that part, and within the rest, changed models
    come first.
    """
    if not any(map(is_worth_a_table_row, files)):
        return []
    at_fault = {
        os.path.abspath(path) for file in filter(has_failed, files) for path in (file.path, file.source) if path
    }
    return sorted(
        files,
        key=lambda file: (
            os.path.abspath(file.path) not in at_fault,
            not (file.changes and file.changes.is_worth_reporting),
        ),
    )


def overall_outcome_phrase(files: Sequence[FileReport]) -> str:
    """Summarise the outcome for all files, as in "2 of 5 models failed", for an HTML or Markdown heading."""
    if failed := sum(map(has_failed, files)):
        return f"{_describe_share_of_models(failed, files)} failed"
    skipped = sum(bool(file.skipped or not file.has_rules or _check_names_by_status(file)["skipped"]) for file in files)
    if skipped:
        return f"nothing failed, but {_describe_share_of_models(skipped, files)} had checks skipped"
    passed = f"{_describe_share_of_models(len(files), files)} passed"
    return passed + ", with accepted findings" * any(file.suppressed for file in files)


def _describe_share_of_models(count: int, files: Sequence[FileReport]) -> str:
    if count < len(files):
        return f"{count:,} of {len(files):,} models"
    return "the model" if count == 1 else "both models" if count == 2 else f"all {count:,} models"


def table_and_notes_for_page(files: Sequence[FileReport]) -> tuple[ModelTable, list[str]]:
    """Return the table of models and its footnotes, for the HTML and Markdown reports.

    With more than `_MOST_FULL_ROWS` models, each row only counts its passed checks, and a footnote names them.
    """
    if len(files) <= _MOST_FULL_ROWS:
        return build_model_table(files), list(table_footnotes(files))
    passers: dict[str, list[str]] = {}
    for file in files:
        for name in _check_names_by_status(file)["passed"]:
            passers.setdefault(name, []).append(file.path)
    by_models: dict[tuple[str, ...], list[str]] = {}
    for name, paths in passers.items():
        by_models.setdefault(tuple(paths), []).append(name)
    parts = [
        f"{', '.join(names)} by {'all' if len(paths) == len(files) else join_first_few(paths, 1)}"
        for paths, names in by_models.items()
    ]
    return build_model_table(files, is_brief=True), [
        *([f"Passed: {'; '.join(parts)}"] if parts else []),
        *table_footnotes(files),
    ]


def build_model_table(files: Sequence[FileReport], *, is_brief: bool = False) -> ModelTable:
    """Make the table of models. If it `is_brief`, the checks that have passed are only counted."""
    rows = [
        [
            file.path,
            _version_change_cell(file),
            _size_cell(file),
            *_measurement_cells(file),
            _checks_cell(file, is_brief),
        ]
        for file in files
    ]
    used = [column for column in range(len(HEADINGS)) if any(row[column] for row in rows)]
    return ModelTable([HEADINGS[column] for column in used], [[row[column] for column in used] for row in rows])


def has_failed(file: FileReport) -> bool:
    """Whether a file could not be processed, or has a finding that is not fixed."""
    return bool(file.error or file.unfixed_findings)


def _version_change_cell(file: FileReport) -> str:
    return file.changes.short_summary if file.changes else ""


def _size_cell(file: FileReport) -> str:
    if file.size is None:
        return ""
    now = format_byte_size(file.size)
    before = file.changes and file.changes.before and format_byte_size(file.changes.before.size)
    return f"{before} -> {now}" if before and before != now else now


def _measurement_cells(file: FileReport) -> tuple[str, str, str, str, str]:
    """Return the cells for error, tolerance, what it was compared with, cosine similarity and top-1 agreement."""
    if (measured := file.measured) is None or not any(check.name in ("rounding", "reference") for check in file.checks):
        return "", "", "", "", ""
    errors = " -> ".join(map(format_percent, measured.errors))
    limit = "its noise" if measured.limit is None else f"{100 * measured.limit:.3g}%"
    against = measured.reference or "its exact run"
    if against == file.path:
        against = "its source"
    elif os.path.dirname(against) == os.path.dirname(file.path):
        against = os.path.basename(against)
    cosine, kept = map((measured.quantization or {}).get, ("cosine", "top_choices"))
    return errors, limit, against, "" if cosine is None else f"{cosine:.4f}", "" if kept is None else f"{kept:.0%}"


def _checks_cell(file: FileReport, is_brief: bool) -> str:
    if file.error or file.skipped:
        return "FAILED: see its error" if file.error else "skipped: a pointer"
    names = _check_names_by_status(file)
    counted = [f"{len(passed)} passed"] if is_brief and (passed := names.pop("passed")) else []
    listed = [f"{status.replace('failed', 'FAILED')}: {', '.join(each)}" for status, each in names.items() if each]
    return "; ".join(listed + counted)


def _check_names_by_status(file: FileReport) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {"failed": [], "skipped": [], "passed": []}
    for check in file.checks:
        if not _is_skipped_for_new_model(check, file):
            names[check.status].append(check.name)
    return names


def _is_skipped_for_new_model(check: CheckStatus, file: FileReport) -> bool:
    """Whether this is the `last-version` check, skipped since the model is new, which its row already says."""
    return check.name == "last-version" and check.status == "skipped" and _version_change_cell(file) == "new"


def _why_not_compared_with_source(file: FileReport) -> list[str]:
    reasons = [check.reason for check in file.checks if check.skip is SkipReason.NO_SOURCE]
    return [f"its outputs were not compared with its source's: {reason}" for reason in reasons]


def table_footnotes(files: Sequence[FileReport]) -> Iterator[str]:
    """Yield the notes under the table of models: which inputs were run, and remarks on the figures.

    A note that several models share is shown once.
    """
    owners: dict[str, list[str]] = {}
    for file in files:
        for note in (*_notes_on_inputs_used(file), *_notes_on_results(file)):
            owners.setdefault(note, []).append(file.path)
    for note, paths in owners.items():
        is_for_all = note.startswith("run on") and sum(other.startswith("run on") for other in owners) == 1
        yield f"R{note[1:]}" if is_for_all else f"{join_first_few(paths)}: {note}"


def _notes_on_inputs_used(file: FileReport) -> Iterator[str]:
    if measured := file.measured:
        inputs = describe_inputs(measured.inputs, generated=measured.generated)
        if measured.completed:
            inputs += f" (with {join_first_few(measured.completed)} generated to fit)"
        yield ", ".join((f"run on {inputs}", *measured.also_run))
    elif file.changes and (drift := file.changes.drift) and drift.error is not None:
        yield f"run on {describe_inputs(drift.inputs, generated=drift.generated)}"


def _notes_on_results(file: FileReport) -> Iterator[str]:
    yield from file.measured.remarks if file.measured else ()
    yield from _why_not_compared_with_source(file)
    if file.changes and file.changes.reason:
        yield f"it {file.changes.status_phrase}"
    if file.changes and file.changes.drift and file.changes.drift.reason:
        yield f"its outputs were not compared with the last version's: {file.changes.drift.reason}"


def measurement_as_one_line(file: FileReport) -> str | None:
    """A measured model's row and notes in one string, for formats without tables; None if it has no figures."""
    error, limit, against, *_ = _measurement_cells(file)
    if not error:
        return None
    return "; ".join(
        (f"error {error} against {against}, limit {limit}", *_notes_on_inputs_used(file), *_notes_on_results(file))
    )


def table_as_text_lines(files: Sequence[FileReport], width: int) -> list[str]:
    """Format the table of models as escaped lines of text.

    To fit `width`, it first counts the passed checks instead of naming them, then drops columns, and then wraps cells.
    """
    columns = _escaped_table_columns(build_model_table(files), ())
    for count in range(len(_DROPPABLE_COLUMNS) + 1):
        if _total_table_width(_column_widths_by_heading(columns)) > width:
            columns = _escaped_table_columns(build_model_table(files, is_brief=True), _DROPPABLE_COLUMNS[:count])
    widths = _column_widths_by_heading(columns)
    while _total_table_width(widths) > width and (
        wide := [name for name in widths if widths[name] > _LEAST_WIDTHS.get(name, width)]
    ):
        widths[max(wide, key=widths.__getitem__)] -= 1
    return [line for row in zip(*columns, strict=True) for line in _wrapped_row_lines(row, list(widths.values()))]


def _escaped_table_columns(shown: ModelTable, without: Sequence[str]) -> list[list[str]]:
    """Return the table's columns, each a list of its escaped heading and cells, except those in `without`."""
    columns = [list(map(sanitize_text, column)) for column in zip(shown.headings, *shown.rows, strict=True)]
    return [column for column in columns if column[0] not in without]


def _column_widths_by_heading(columns: list[list[str]]) -> dict[str, int]:
    return {column[0]: max(map(len, column)) for column in columns}


def _total_table_width(widths: dict[str, int]) -> int:
    return sum(widths.values()) + len(_GAP) * (len(widths) - 1)


def _wrapped_row_lines(row: Sequence[str], widths: list[int]) -> Iterator[str]:
    """Yield the text lines of one table row, with its cells wrapped to `widths`.

    The model's path is never wrapped, so that it can be copied. If it is too long, it gets a line of its own.
    """
    path, *rest = row
    if len(path) > widths[0]:
        yield path
    cells = [[path] * (len(path) <= widths[0])]
    cells += [textwrap.wrap(cell, width, break_on_hyphens=False) for cell, width in zip(rest, widths[1:], strict=True)]
    yield from (_GAP.join(map(str.ljust, line, widths)).rstrip() for line in zip_longest(*cells, fillvalue=""))
