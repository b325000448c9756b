"""Draw a picture in SVG."""

from html import escape

from onnxlint.report.picture import COLLISION_COLOR, ORIGIN_COLOR, Box, picture
from onnxlint.report.results import Step

_WIDTH, _HEIGHT, _GAP_X, _GAP_Y, _MARGIN = 210, 46, 24, 50, 12


def svg(steps: tuple[Step, ...]) -> str:
    boxes, edges = picture(steps)
    if not boxes:
        return ""
    rows = [box.row for box in boxes]
    columns = [rows[:number].count(row) for number, row in enumerate(rows)]
    corners = [
        (_MARGIN + column * (_WIDTH + _GAP_X), _MARGIN + row * (_HEIGHT + _GAP_Y))
        for column, row in zip(columns, rows, strict=True)
    ]
    if len(boxes) > 1 and rows.count(rows[-1]) == 1:  # centre the collision under its operands
        above = [x for (x, _), row in zip(corners, rows, strict=True) if row == rows[-1] - 1]
        corners[-1] = (sum(above) // len(above), corners[-1][1])
    parts = []
    for edge in edges:
        (x1, y1), (x2, y2) = corners[edge.source], corners[edge.target]
        x2 += _WIDTH // 2 + (x1 - x2) // 4
        x1, y1, middle = x1 + _WIDTH // 2, y1 + _HEIGHT, (y1 + _HEIGHT + y2) // 2
        dashes = ' stroke-dasharray="5 4"' if edge.is_indirect else ""
        parts += [
            f'<path d="M{x1} {y1}C{x1} {middle} {x2} {middle} {x2} {y2 - 7}" stroke="{edge.color}"{dashes}/>',
            f'<polygon points="{x2 - 5},{y2 - 8} {x2 + 5},{y2 - 8} {x2},{y2}" fill="{edge.color}"/>',
            f'<text class="type" x="{x1 + 8}" y="{y1 + 15}" fill="{edge.color}">{escape(edge.label)}</text>',
        ]
    parts += [_box(box, *corner) for box, corner in zip(boxes, corners, strict=True)]
    width, height = (max(c[axis] for c in corners) + size + _MARGIN for axis, size in enumerate((_WIDTH, _HEIGHT)))
    label = "The nodes from the origin to the collision"
    return f'<svg viewBox="0 0 {width} {height}" width="{width}" role="img" aria-label="{label}">{"".join(parts)}</svg>'


def _box(box: Box, x: int, y: int) -> str:
    color = {"origin": ORIGIN_COLOR, "collision": COLLISION_COLOR}.get(box.mark)
    outline = f' style="stroke:{color};stroke-width:2.5"' if color else ""
    mark = f'<text class="mark" x="{x + _WIDTH - 6}" y="{y - 3}" fill="{color}">{box.mark}</text>' if color else ""
    return (
        f'<rect x="{x}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="6"{outline}/>{mark}'
        f'<text class="title" x="{x + _WIDTH // 2}" y="{y + 19}">{escape(box.title)}</text>'
        f'<text class="name" x="{x + _WIDTH // 2}" y="{y + 36}">{escape(box.name)}</text>'
    )
