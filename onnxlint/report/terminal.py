"""What the two terminal formats share: colour, the lines about whole files, and the summary."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from onnxlint.report.results import FileReport, Overview, Report
from onnxlint.report.summary import measurement, summary, verification
from onnxlint.report.text import plain

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding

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
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if report.color and text else text


def tag(report: Report, finding: Finding) -> str:
    level = "fixed" if finding.fixed else finding.severity
    return paint(report, level, f"{level}[{finding.rule}]")


def render_files(
    report: Report, show: Callable[[Report, FileReport, list[Finding]], Iterable[str]], start: Iterable[str]
) -> str:
    lines = [] if report.quiet else list(start)
    for file in report.files:
        if findings := file.remaining if report.quiet else list(file.findings):
            lines += show(report, file, findings)
        lines += overview_lines(file)
        lines += _about_file(report, file)
    if not report.quiet:
        lines += summary(report)
    return "".join(f"{line}\n" for line in lines)


def overview_lines(file: FileReport) -> list[str]:
    return [f"precision of {plain(file.path)}", *labelled(file.overview, "  ")] if file.overview else []


def labelled(overview: Overview, indent: str) -> list[str]:
    width = max(len(label) for label, _ in overview)
    return [f"{indent}{label:{width}}  {plain(text)}" for label, text in overview]


def _about_file(report: Report, file: FileReport) -> Iterator[str]:
    path = plain(file.path)
    if file.error:
        yield f"{paint(report, 'error', 'error')}: {path}: {plain(file.error)}"
    if file.skipped and not report.quiet:
        yield f"skipped: {path}: {plain(file.skipped)}"
    if (line := measurement(file)) and not report.quiet:
        yield f"{paint(report, 'bold', 'measured')} {path} {plain(line)}"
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
