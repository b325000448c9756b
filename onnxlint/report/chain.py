"""A finding's chain of values as aligned lines of text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from onnxlint.report.names import shortener
from onnxlint.report.text import plain

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding, Step

WIDTH = 115  # of a line, so that it fits 120 columns in its frame
_LONGEST_NAME = 40
_LONGEST_TYPE = 32
_ALIGNED = 60  # remarks line up, unless that would take them far to the right


def short_names(finding: Finding) -> Callable[[str], str]:
    """A function that shortens the names in a finding, unless the finding fits with them whole."""
    steps, details = finding._details.steps, finding._details
    lines = [f"{finding.severity}[{finding.rule}]: {finding.message}", *map("".join, _lines(steps, str, None))]
    if max(map(len, lines)) <= WIDTH:
        return str
    return shortener([details.place, finding.message, *(f"{step.name} {step.definition}" for step in steps)])


def chain_lines(steps: tuple[Step, ...], shorten: Callable[[str], str]) -> Iterator[tuple[str, str]]:
    """The lines that show the way from a finding's origin to its node: each step's code, and its remark."""
    return _lines(steps, shorten, WIDTH)


def _lines(steps: tuple[Step, ...], shorten: Callable[[str], str], width: int | None) -> Iterator[tuple[str, str]]:
    names = [_fitted(shorten(step.name), width and _LONGEST_NAME) for step in steps]
    types = [_fitted(step.type, _LONGEST_TYPE) for step in steps]
    name_width, type_width = max(map(len, names), default=0), max(map(len, types), default=0)
    remarks = [f"   {step.remark}" if step.remark else "" for step in steps]
    codes = []
    for name, type_, remark, step in zip(names, types, remarks, steps, strict=True):
        code = f"{name:{name_width}}" + (f" : {type_:{type_width}}" if type_ else "")
        room = width and max(width - len(code) - len(" = ") - len(remark), _LONGEST_NAME // 2)
        codes.append(f"{code} = {_fitted_call(shorten(step.definition), room)}" if step.definition else code.rstrip())
    aligned = min(max(map(len, codes), default=0), _ALIGNED)
    for code, remark, step in zip(codes, remarks, steps, strict=True):
        if step.skipped:
            yield f"... {step.skipped:,} more", ""
        yield (f"{code:{aligned}}", remark) if remark else (code, "")


def _fitted_call(call: str, most: int | None) -> str:
    """Write a node as a call that fits the width, by leaving out arguments from the last on."""
    kept = text = plain(call)
    while most and len(text) > most and ", " in kept and call.endswith(")"):
        kept = kept.rpartition(", ")[0]
        text = f"{kept}, ...)"
    return _fitted(text, most)


def _fitted(text: str, most: int | None) -> str:
    """Escape a name and then cut it to length, since escapes lengthen it."""
    return plain(plain(text), most) if most else plain(text)
