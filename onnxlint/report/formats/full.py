"""Findings as a compiler prints them, with the chain from origin to collision."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import advice, location
from onnxlint.report.terminal import paint, render_files, tag
from onnxlint.report.text import plain

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding, Step


def render(report: Report) -> str:
    return render_files(report, _finding)


def _finding(report: Report, file: FileReport, finding: Finding) -> Iterator[str]:
    if finding.fixed:
        yield f"{tag(report, finding)}: {plain(location(file, finding))}: {plain(finding.fix_summary or '')}"
        return
    yield f"{tag(report, finding)}: {paint(report, 'bold', plain(finding.message))}"
    yield f"  {paint(report, 'frame', '-->')} {plain(location(file, finding))}"
    for code, remark in chain_lines(finding._details.steps):
        yield f"   {paint(report, 'frame', '|')} {code}{paint(report, 'dim', remark)}"
    for label, line in advice(finding):
        yield f"  {paint(report, 'bold', label)}: {plain(line)}"
    yield ""


def chain_lines(steps: tuple[Step, ...]) -> Iterator[tuple[str, str]]:
    """Each step in aligned columns, and its remark."""
    names = [plain(step.name, 60) for step in steps]
    name_width = max(map(len, names), default=0)
    type_width = max((len(step.type) for step in steps), default=0)
    codes = []
    for name, step in zip(names, steps, strict=True):
        typed = f" : {step.type:{type_width}}" if step.type else ""
        defined = f" = {plain(step.definition, 160)}" if step.definition else ""
        codes.append(f"{name:{name_width}}{typed}{defined}".rstrip())
    width = min(max(map(len, codes), default=0), 60)
    for code, step in zip(codes, steps, strict=True):
        if step.skipped:
            yield f"... {step.skipped:,} more", ""
        yield (f"{code:{width}}", f"   {step.remark}") if step.remark else (code, "")
