"""A finding's neighbourhood as boxes and typed edges, for Mermaid and SVG to draw."""

from typing import NamedTuple

from onnxlint.report.finding import Step
from onnxlint.report.text import plain

ORIGIN_COLOR, COLLISION_COLOR = "#bf8700", "#cf222e"
# Told apart by colour-blind readers too; every edge also has its type as a label.
_COLORS = {"float16": "#009e73", "bfloat16": "#2f8fc4", "float32": "#0072b2", "float64": "#d55e00"}
_INTEGER_COLOR, _OTHER_COLOR = "#b85c92", "#808080"
_LONGEST = 26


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
    steps = _with_annotation(steps)
    unread: dict[str, list[int]] = {}  # two branches may use one name
    edges = []
    for number, step in enumerate(steps):
        for source in sorted(unread[name].pop() for name in step.reads if unread.get(name)):
            type_ = steps[source].type.partition("[")[0]
            color = _COLORS.get(type_, _INTEGER_COLOR if "int" in type_ else _OTHER_COLOR)
            declared = steps[source].declared and f"declared {steps[source].declared}"
            label = _fitted(", ".join(filter(None, (type_, f"{step.skipped} more" if step.skipped else declared))))
            edges.append(Edge(source, number, label, color, bool(step.skipped)))
        unread.setdefault(step.name, []).append(number)
    heights = [0] * len(steps)  # above the last step
    for edge in reversed(edges):
        heights[edge.source] = max(heights[edge.source], heights[edge.target] + 1)
    top = max(heights, default=0)
    return [_box(step, top - height) for step, height in zip(steps, heights, strict=True)], edges


def _with_annotation(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """Where a value collides with its own annotation, that annotation is the last box."""
    if not steps or not (steps[-1].is_origin and steps[-1].declared):
        return steps
    last = steps[-1]
    annotation = Step(last.name, "", f"declared as {last.declared}", "", (last.name,), is_collision=True)
    return (*steps[:-1], last._replace(declared=""), annotation)


def _box(step: Step, row: int) -> Box:
    mark = "origin" if step.is_origin else "collision" if step.is_collision else ""
    valued = f"{step.op} {step.definition}"
    shows_value = step.op in ("Constant", "initializer") and step.definition != "..." and len(valued) <= _LONGEST
    return Box(_fitted(valued if shows_value else step.op), _fitted(step.name), mark, row)


def _fitted(text: str) -> str:
    """Escapes lengthen a name, so it is cut after they are made."""
    return plain(plain(text), _LONGEST)
