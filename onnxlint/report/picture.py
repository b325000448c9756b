"""A finding's neighbourhood as boxes and typed edges, for Mermaid and SVG to draw."""

from typing import NamedTuple

from onnxlint.report.results import Step
from onnxlint.report.text import plain

ORIGIN_COLOR, COLLISION_COLOR = "#bf8700", "#cf222e"
# Told apart by colour-blind readers too; every edge also has its type as a label.
_COLORS = {"float16": "#009e73", "bfloat16": "#56b4e9", "float32": "#0072b2", "float64": "#d55e00"}
_INTEGER_COLOR, _OTHER_COLOR = "#cc79a7", "#808080"


class Box(NamedTuple):
    title: str
    name: str
    mark: str  # "origin", "collision" or nothing
    row: int


class Edge(NamedTuple):
    source: int
    target: int
    label: str
    color: str
    is_indirect: bool


def picture(steps: tuple[Step, ...]) -> tuple[list[Box], list[Edge]]:
    numbers: dict[str, int] = {}
    edges = []
    for number, step in enumerate(steps):
        for source in (numbers[name] for name in step.reads if name in numbers):
            type_ = steps[source].type.partition("[")[0]
            color = _COLORS.get(type_, _INTEGER_COLOR if "int" in type_ else _OTHER_COLOR)
            label = f"{type_}, {step.skipped} more" if step.skipped else type_
            edges.append(Edge(source, number, label, color, bool(step.skipped)))
        numbers[step.name] = number
    heights = [0] * len(steps)  # above the last step
    for edge in reversed(edges):
        heights[edge.source] = max(heights[edge.source], heights[edge.target] + 1)
    top = max(heights, default=0)
    return [_box(step, top - height) for step, height in zip(steps, heights, strict=True)], edges


def _box(step: Step, row: int) -> Box:
    mark = "origin" if step.is_origin else "collision" if step.is_collision else ""
    stored = step.op in ("Constant", "initializer") and step.definition != "..."
    return Box(plain(f"{step.op} {step.definition}" if stored else step.op, 26), plain(step.name, 26), mark, row)
