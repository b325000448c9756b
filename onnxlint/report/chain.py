"""Format the chain of values from a finding's origin to its node as aligned lines of text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from onnxlint.report.names import make_name_shortener
from onnxlint.report.text import sanitize_text

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding, TraceStep

WIDTH = 115  # of a line, so that it fits 120 columns in its frame
_LONGEST_NAME = 40
_LONGEST_TYPE = 32
_MAX_REMARK_COLUMN = 60  # remarks line up, unless that would take them far to the right


def name_shortener_for(finding: Finding) -> Callable[[str], str]:
    """Return a function that shortens the long value names in a finding's text.

    If the finding's lines already fit the report's width, the function changes nothing.
    """
    steps, details = finding._details.steps, finding._details
    lines = [
        f"{finding.severity}[{finding.rule}]: {finding.message}",
        *map("".join, _format_trace_steps(steps, str, None)),
    ]
    if max(map(len, lines)) <= WIDTH:
        return str
    return make_name_shortener([details.place, finding.message, *(f"{step.name} {step.definition}" for step in steps)])


def trace_step_lines(steps: tuple[TraceStep, ...], shorten: Callable[[str], str]) -> Iterator[tuple[str, str]]:
    """Format the values from where a fault begins to the node where it shows, one line for each value.

    Each line is a pair of code, such as `y : float16 = Cast(x)`, and a remark.
    """
    return _format_trace_steps(steps, shorten, WIDTH)


def _format_trace_steps(
    steps: tuple[TraceStep, ...], shorten: Callable[[str], str], width: int | None
) -> Iterator[tuple[str, str]]:
    names = [_printable_short_label(shorten(step.name), width and _LONGEST_NAME) for step in steps]
    types = [_printable_short_label(step.type, _LONGEST_TYPE) for step in steps]
    name_width, type_width = max(map(len, names), default=0), max(map(len, types), default=0)
    remarks = [f"   {step.remark}" if step.remark else "" for step in steps]
    codes = []
    for name, type_, remark, step in zip(names, types, remarks, steps, strict=True):
        code = f"{name:{name_width}}" + (f" : {type_:{type_width}}" if type_ else "")
        room = width and max(width - len(code) - len(" = ") - len(remark), _LONGEST_NAME // 2)
        codes.append(
            f"{code} = {_truncate_call_arguments(shorten(step.definition), room)}" if step.definition else code.rstrip()
        )
    aligned = min(max(map(len, codes), default=0), _MAX_REMARK_COLUMN)
    for code, remark, step in zip(codes, remarks, steps, strict=True):
        if step.skipped:
            yield f"... {step.skipped:,} more", ""
        yield (f"{code:{aligned}}", remark) if remark else (code, "")


def _truncate_call_arguments(call: str, most: int | None) -> str:
    """Shorten the text of a call to `most` characters, by leaving out arguments from the last one backwards."""
    kept = text = sanitize_text(call)
    while most and len(text) > most and ", " in kept and call.endswith(")"):
        kept = kept.rpartition(", ")[0]
        text = f"{kept}, ...)"
    return _printable_short_label(text, most)


def _printable_short_label(text: str, most: int | None) -> str:
    """Escape a text for printing, then truncate it to `most` characters. Escaping is first, as it adds length."""
    return sanitize_text(sanitize_text(text), most) if most else sanitize_text(text)
