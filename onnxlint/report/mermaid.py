"""Draw a picture in Mermaid."""

import re

from onnxlint.report.finding import Step
from onnxlint.report.picture import COLLISION_COLOR, ORIGIN_COLOR, picture


def mermaid(steps: tuple[Step, ...]) -> list[str]:
    boxes, edges = picture(steps)
    lines = ["flowchart TD"]
    for number, box in enumerate(boxes):
        label = "<br/>".join(_label(part) for part in (box.title, box.name, box.mark and f"({box.mark})") if part)
        lines.append(f'  n{number}["{label}"]')
        if box.mark:
            color = ORIGIN_COLOR if box.mark == "origin" else COLLISION_COLOR
            lines.append(f"  style n{number} stroke:{color},stroke-width:3px")
    for number, edge in enumerate(edges):
        arrow = "-.->" if edge.is_indirect else "-->"
        lines.append(f'  n{edge.source} {arrow}|"{_label(edge.label)}"| n{edge.target}')
        lines.append(f"  linkStyle {number} stroke:{edge.color},stroke-width:2px")
    return lines


def _label(text: str) -> str:
    """Mermaid takes `direction TB` for a statement even inside quotes, and `1. ` for a list."""
    return re.sub(r"[^A-Za-z0-9 ./,()]|(?<=direction) |(?<=[.)]) ", lambda match: f"#{ord(match[0])};", text)
