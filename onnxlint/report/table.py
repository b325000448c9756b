"""The table of models: for each, what has changed, its size, its error, and how its checks have ended."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from onnxlint.report.results import Check, FileReport, Skip
from onnxlint.report.text import inputs_text, percent, plain, size_text, some

HEADINGS = ("model", "change", "size", "error", "limit", "against", "cosine", "top choices", "checks")
_EXPENDABLE = ("top choices", "cosine", "against")
_LEAST_WIDTHS = {"model": 16, "change": 16, "checks": 24}  # of the columns that can be narrowed
_MOST_FULL_ROWS = 2  # on a page; more would push one another off the first screen
_GAP = "  "


class Table(NamedTuple):
    """The headings and the rows of the table of models, without the columns that are empty."""

    headings: list[str]
    rows: list[list[str]]


def has_row(file: FileReport) -> bool:
    """Whether there is more to tell of a model than its findings."""
    return bool(file.measured or (file.changes and file.changes.is_news) or _skip_notes(file))


def for_review(files: Sequence[FileReport]) -> list[FileReport]:
    """All models; or none if the table would say nothing.

    Those that have failed come first, with their sources. Among them, and among the rest, the changed ones lead.
    """
    if not any(map(has_row, files)):
        return []
    at_fault = {
        os.path.abspath(path) for file in filter(has_failed, files) for path in (file.path, file.source) if path
    }
    return sorted(
        files,
        key=lambda file: (os.path.abspath(file.path) not in at_fault, not (file.changes and file.changes.is_news)),
    )


def verdict(files: Sequence[FileReport]) -> str:
    """The outcome of a review in a few words, for the heading of a page."""
    if failed := sum(map(has_failed, files)):
        return f"{_share(failed, files)} failed"
    if skipped := sum(bool(file.skipped or not file.has_rules or _names_by_status(file)["skipped"]) for file in files):
        return f"nothing failed, but {_share(skipped, files)} had checks skipped"
    return f"{_share(len(files), files)} passed" + ", with accepted findings" * any(file.suppressed for file in files)


def _share(count: int, files: Sequence[FileReport]) -> str:
    if count < len(files):
        return f"{count:,} of {len(files):,} models"
    return "the model" if count == 1 else "both models" if count == 2 else f"all {count:,} models"


def for_page(files: Sequence[FileReport]) -> tuple[Table, list[str]]:
    """The table and its notes. With several rows it only counts the checks that passed, and a note names them."""
    if len(files) <= _MOST_FULL_ROWS:
        return table(files), list(notes(files))
    passers: dict[str, list[str]] = {}
    for file in files:
        for name in _names_by_status(file)["passed"]:
            passers.setdefault(name, []).append(file.path)
    by_models: dict[tuple[str, ...], list[str]] = {}
    for name, paths in passers.items():
        by_models.setdefault(tuple(paths), []).append(name)
    parts = [
        f"{', '.join(names)} by {'all' if len(paths) == len(files) else some(paths, 1)}"
        for paths, names in by_models.items()
    ]
    return table(files, is_brief=True), [*([f"Passed: {'; '.join(parts)}"] if parts else []), *notes(files)]


def table(files: Sequence[FileReport], *, is_brief: bool = False) -> Table:
    """Make the table of models. If it `is_brief`, the checks that have passed are only counted."""
    rows = [[file.path, _change(file), _size(file), *_figures(file), _checks(file, is_brief)] for file in files]
    used = [column for column in range(len(HEADINGS)) if any(row[column] for row in rows)]
    return Table([HEADINGS[column] for column in used], [[row[column] for column in used] for row in rows])


def has_failed(file: FileReport) -> bool:
    """Whether a file has an error or a failed check."""
    return bool(file.error or file.remaining)


def _change(file: FileReport) -> str:
    return file.changes.gist if file.changes else ""


def _size(file: FileReport) -> str:
    if file.size is None:
        return ""
    now, before = size_text(file.size), file.changes and file.changes.before and size_text(file.changes.before.size)
    return f"{before} -> {now}" if before and before != now else now


def _figures(file: FileReport) -> tuple[str, str, str, str, str]:
    """The error, its limit, what it is measured against, the cosine and the share of top choices that are kept."""
    if (measured := file.measured) is None or not any(check.name in ("rounding", "reference") for check in file.checks):
        return "", "", "", "", ""
    errors = " -> ".join(map(percent, measured.errors))
    limit = "its noise" if measured.limit is None else f"{100 * measured.limit:.3g}%"
    against = measured.reference or "its exact run"
    if against == file.path:
        against = "its source"
    elif os.path.dirname(against) == os.path.dirname(file.path):
        against = os.path.basename(against)
    cosine, kept = map((measured.quantization or {}).get, ("cosine", "top_choices"))
    return errors, limit, against, "" if cosine is None else f"{cosine:.4f}", "" if kept is None else f"{kept:.0%}"


def _checks(file: FileReport, is_brief: bool) -> str:
    if file.error or file.skipped:
        return "FAILED: see its error" if file.error else "skipped: a pointer"
    names = _names_by_status(file)
    counted = [f"{len(passed)} passed"] if is_brief and (passed := names.pop("passed")) else []
    listed = [f"{status.replace('failed', 'FAILED')}: {', '.join(each)}" for status, each in names.items() if each]
    return "; ".join(listed + counted)


def _names_by_status(file: FileReport) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {"failed": [], "skipped": [], "passed": []}
    for check in file.checks:
        if not _is_moot(check, file):
            names[check.status].append(check.name)
    return names


def _is_moot(check: Check, file: FileReport) -> bool:
    """Whether a skipped check needs no mention: a new model has no last version, and its row says so."""
    return check.name == "last-version" and check.status == "skipped" and _change(file) == "new"


def _skip_notes(file: FileReport) -> list[str]:
    reasons = [check.reason for check in file.checks if check.skip is Skip.NO_SOURCE]
    return [f"its outputs were not compared with its source's: {reason}" for reason in reasons]


def notes(files: Sequence[FileReport]) -> Iterator[str]:
    """The lines under the table: what was run, and what the figures alone do not tell. Each is told once."""
    owners: dict[str, list[str]] = {}
    for file in files:
        for note in (*_inputs(file), *_remarks(file)):
            owners.setdefault(note, []).append(file.path)
    for note, paths in owners.items():
        is_for_all = note.startswith("run on") and sum(other.startswith("run on") for other in owners) == 1
        yield f"R{note[1:]}" if is_for_all else f"{some(paths)}: {note}"


def _inputs(file: FileReport) -> Iterator[str]:
    if measured := file.measured:
        inputs = inputs_text(measured.inputs, generated=measured.generated)
        if measured.completed:
            inputs += f" (with {some(measured.completed)} generated to fit)"
        yield ", ".join((f"run on {inputs}", *measured.also_run))
    elif file.changes and (drift := file.changes.drift) and drift.error is not None:
        yield f"run on {inputs_text(drift.inputs, generated=drift.generated)}"


def _remarks(file: FileReport) -> Iterator[str]:
    yield from file.measured.remarks if file.measured else ()
    yield from _skip_notes(file)
    if file.changes and file.changes.reason:
        yield f"it {file.changes.headline}"
    if file.changes and file.changes.drift and file.changes.drift.reason:
        yield f"its outputs were not compared with the last version's: {file.changes.drift.reason}"


def as_sentence(file: FileReport) -> str | None:
    """A measured model's row and notes, for the formats that have no tables."""
    error, limit, against, *_ = _figures(file)
    if not error:
        return None
    return "; ".join((f"error {error} against {against}, limit {limit}", *_inputs(file), *_remarks(file)))


def as_lines(files: Sequence[FileReport], width: int) -> list[str]:
    """The table as inert text.

    To fit the width, it only counts the checks that passed, then gives up columns, and then wraps its cells.
    """
    columns = _columns(table(files), ())
    for count in range(len(_EXPENDABLE) + 1):
        if _line_length(_widths(columns)) > width:
            columns = _columns(table(files, is_brief=True), _EXPENDABLE[:count])
    widths = _widths(columns)
    while _line_length(widths) > width and (
        wide := [name for name in widths if widths[name] > _LEAST_WIDTHS.get(name, width)]
    ):
        widths[max(wide, key=widths.__getitem__)] -= 1
    return [line for row in zip(*columns, strict=True) for line in _row_lines(row, list(widths.values()))]


def _columns(shown: Table, without: Sequence[str]) -> list[list[str]]:
    """Each column's heading and cells."""
    columns = [list(map(plain, column)) for column in zip(shown.headings, *shown.rows, strict=True)]
    return [column for column in columns if column[0] not in without]


def _widths(columns: list[list[str]]) -> dict[str, int]:
    return {column[0]: max(map(len, column)) for column in columns}


def _line_length(widths: dict[str, int]) -> int:
    return sum(widths.values()) + len(_GAP) * (len(widths) - 1)


def _row_lines(row: Sequence[str], widths: list[int]) -> Iterator[str]:
    """One row, with its cells wrapped. A path is for copying, so one that is too long gets a line of its own."""
    path, *rest = row
    if len(path) > widths[0]:
        yield path
    cells = [[path] * (len(path) <= widths[0])]
    cells += [textwrap.wrap(cell, width, break_on_hyphens=False) for cell, width in zip(rest, widths[1:], strict=True)]
    yield from (_GAP.join(map(str.ljust, line, widths)).rstrip() for line in zip_longest(*cells, fillvalue=""))
