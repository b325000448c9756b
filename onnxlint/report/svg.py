"""Draw the diagram of a finding as SVG."""

from html import escape

from onnxlint.report.finding import TraceStep
from onnxlint.report.picture import COLLISION_COLOR, ORIGIN_COLOR, DiagramArrow, DiagramBox, lay_out_diagram

_WIDTH, _HEIGHT, _GAP_X, _GAP_Y, _MARGIN = 200, 46, 20, 58, 12
_LETTER_WIDTH, _LABEL_HEIGHT = 7, 16  # a letter's width in the labels' font, and a label's height
Position = tuple[int, int]


def draw_finding_svg(steps: tuple[TraceStep, ...]) -> str:
    """Draw the steps of a finding as SVG."""
    boxes, edges = lay_out_diagram(steps)
    if not boxes:
        return ""
    corners = [
        (_MARGIN + round(column * (_WIDTH + _GAP_X)), _MARGIN + box.row * (_HEIGHT + _GAP_Y))
        for box, column in zip(boxes, _assign_box_columns(len(boxes), edges), strict=True)
    ]
    parts = [_draw_edge(edge, corners[edge.source], corners[edge.target]) for edge in edges]
    parts += [_draw_box(box, *corner) for box, corner in zip(boxes, corners, strict=True)]
    width, height = (max(c[axis] for c in corners) + size + _MARGIN for axis, size in enumerate((_WIDTH, _HEIGHT)))
    label = "The nodes from the origin to the collision"
    return f'<svg viewBox="0 0 {width} {height}" width="{width}" role="img" aria-label="{label}">{"".join(parts)}</svg>'


def _assign_box_columns(count: int, edges: list[DiagramArrow]) -> list[float]:
    """Return each box's column.

    A box with no incoming arrow starts a new column, and the others are centred under their inputs.
    """
    columns: list[float] = []
    started = 0
    for number in range(count):
        above = [columns[edge.source] for edge in edges if edge.target == number]
        columns.append(sum(above) / len(above) if above else started)
        started += not above
    return columns


def _draw_edge(edge: DiagramArrow, source: Position, target: Position) -> str:
    x1, y1 = source[0] + _WIDTH // 2, source[1] + _HEIGHT
    x2, y2 = target[0] + _WIDTH // 2 + (source[0] - target[0]) // 4, target[1]
    bend, tip = y2 - _GAP_Y + 24, y2 - 7
    middle, dashes = (bend + tip) // 2, ' stroke-dasharray="5 4"' if edge.is_indirect else ""
    return (
        f'<path d="M{x1} {y1}V{bend}C{x1} {middle + 6} {x2} {middle - 6} {x2} {tip}" stroke="{edge.color}"{dashes}/>'
        f'<polygon points="{x2 - 5},{y2 - 8} {x2 + 5},{y2 - 8} {x2},{y2}" fill="{edge.color}"/>'
        + _draw_rounded_label(edge.label, edge.color, x1, y1 + 17)
    )


def _draw_box(box: DiagramBox, x: int, y: int) -> str:
    color = {"origin": ORIGIN_COLOR, "collision": COLLISION_COLOR}.get(box.mark)
    outline = f' style="stroke:{color};stroke-width:2.5"' if color else ""
    return (
        f'<rect class="box" x="{x}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="6"{outline}/>'
        f'<text class="title" x="{x + _WIDTH // 2}" y="{y + 18}">{escape(box.title)}</text>'
        f'<text x="{x + _WIDTH // 2}" y="{y + 34}">{escape(box.name)}</text>'
        + (
            _draw_rounded_label(box.mark, color, x + len(box.mark) * _LETTER_WIDTH // 2 + 12, y + _HEIGHT + 2)
            if color
            else ""
        )
    )


def _draw_rounded_label(label: str, color: str, x: int, y: int) -> str:
    """Draw a label on a coloured, rounded background, centred on a point."""
    width = len(label) * _LETTER_WIDTH + 12
    left, top = x - width // 2, y - _LABEL_HEIGHT // 2
    return (
        f'<rect x="{left}" y="{top}" width="{width}" height="{_LABEL_HEIGHT}" rx="8" fill="{color}"/>'
        f'<text class="label" x="{x}" y="{y + 4}">{escape(label)}</text>'
    )
