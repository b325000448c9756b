"""Lay out the steps of a finding as a diagram of boxes and arrows, and write it for Mermaid. `svg.py` draws it too."""

import re
from typing import NamedTuple

from onnxlint.report.finding import TraceStep
from onnxlint.report.text import sanitize_text

ORIGIN_COLOR, COLLISION_COLOR = "#bf8700", "#cf222e"
# Told apart by colour-blind readers too; every edge also has its type as a label.
_COLORS = {"float16": "#009e73", "bfloat16": "#2f8fc4", "float32": "#0072b2", "float64": "#d55e00"}
_INTEGER_COLOR, _OTHER_COLOR = "#b85c92", "#808080"
_MAX_LABEL_LENGTH = 26


class DiagramBox(NamedTuple):
    """A box in a finding's diagram, which stands for one value of the graph."""

    title: str
    name: str
    mark: str  # "origin", "collision" or nothing
    row: int


class DiagramArrow(NamedTuple):
    """An arrow between two boxes, with its label."""

    source: int
    target: int
    label: str
    color: str
    is_indirect: bool


def lay_out_diagram(steps: tuple[TraceStep, ...]) -> tuple[list[DiagramBox], list[DiagramArrow]]:
    """Lay out a finding's trace of values as boxes and arrows, for Mermaid and for SVG."""
    steps = _with_declared_type_step(steps)
    unread: dict[str, list[int]] = {}  # two branches may use one name
    edges = []
    for number, step in enumerate(steps):
        for source in sorted(unread[name].pop() for name in step.reads if unread.get(name)):
            type_ = steps[source].type.partition("[")[0]
            color = _COLORS.get(type_, _INTEGER_COLOR if "int" in type_ else _OTHER_COLOR)
            declared = steps[source].declared and f"declared {steps[source].declared}"
            label = _printable_short_label(
                ", ".join(filter(None, (type_, f"{step.skipped} more" if step.skipped else declared)))
            )
            edges.append(DiagramArrow(source, number, label, color, bool(step.skipped)))
        unread.setdefault(step.name, []).append(number)
    heights = [0] * len(steps)  # above the last step
    for edge in reversed(edges):
        heights[edge.source] = max(heights[edge.source], heights[edge.target] + 1)
    top = max(heights, default=0)
    return [_box_for_trace_step(step, top - height) for step, height in zip(steps, heights, strict=True)], edges


def _with_declared_type_step(steps: tuple[TraceStep, ...]) -> tuple[TraceStep, ...]:
    """Add a final "declared as ..." step to a trace that ends at an origin whose declared type is wrong.

    Any other trace is returned unchanged.
    """
    if not steps or not (steps[-1].is_origin and steps[-1].declared):
        return steps
    last = steps[-1]
    annotation = TraceStep(last.name, "", f"declared as {last.declared}", "", (last.name,), is_collision=True)
    return (*steps[:-1], last._replace(declared=""), annotation)


def _box_for_trace_step(step: TraceStep, row: int) -> DiagramBox:
    mark = "origin" if step.is_origin else "collision" if step.is_collision else ""
    valued = f"{step.op} {step.definition}"
    shows_value = (
        step.op in ("Constant", "initializer") and step.definition != "..." and len(valued) <= _MAX_LABEL_LENGTH
    )
    return DiagramBox(
        _printable_short_label(valued if shows_value else step.op), _printable_short_label(step.name), mark, row
    )


def _printable_short_label(text: str) -> str:
    """Escape a text, then truncate it to fit a label. Escaping is first, as it adds length."""
    return sanitize_text(sanitize_text(text), _MAX_LABEL_LENGTH)


def mermaid_flowchart_lines(steps: tuple[TraceStep, ...]) -> list[str]:
    """Draw the steps of a finding as a Mermaid flowchart."""
    boxes, edges = lay_out_diagram(steps)
    lines = ["flowchart TD"]
    for number, box in enumerate(boxes):
        label = "<br/>".join(
            _escape_mermaid_label(part) for part in (box.title, box.name, box.mark and f"({box.mark})") if part
        )
        lines.append(f'  n{number}["{label}"]')
        if box.mark:
            color = ORIGIN_COLOR if box.mark == "origin" else COLLISION_COLOR
            lines.append(f"  style n{number} stroke:{color},stroke-width:3px")
    for number, edge in enumerate(edges):
        arrow = "-.->" if edge.is_indirect else "-->"
        lines.append(f'  n{edge.source} {arrow}|"{_escape_mermaid_label(edge.label)}"| n{edge.target}')
        lines.append(f"  linkStyle {number} stroke:{edge.color},stroke-width:2px")
    return lines


def _escape_mermaid_label(text: str) -> str:
    """Escape a text for a Mermaid label.

    Even inside quotes, Mermaid reads `direction TB` as a statement and `1. ` as a list, so those are escaped too.
    """
    return re.sub(r"[^A-Za-z0-9 ./,()]|(?<=direction) |(?<=[.)]) ", lambda match: f"#{ord(match[0])};", text)
