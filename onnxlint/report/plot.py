"""Draw each value's peak along the graph, on a log scale, with the type's limit and the regions kept wide."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby

from onnxlint.ops.value_range import overflow_limit
from onnxlint.report.measured import PlotPoint
from onnxlint.report.text import sanitize_text

_WIDTH, _HEIGHT = 1180, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 76, 12, 12, 30
_FLOAT16_LIMIT = overflow_limit("float16")
# In powers of ten. What lies beyond, such as a float32 mask, is drawn on the edge and does not squeeze the rest.
_LOWEST_EXPONENT, _HIGHEST_EXPONENT = -8, 12
_MAX_TICKS, _LINE_HEIGHT = 8, 13
_FEW_POINTS = 60  # so few are drawn larger


class _PlotScale:
    """Maps a value's position in the graph to an x pixel, and its largest magnitude to a y pixel (log scale)."""

    def __init__(self, points: Sequence[PlotPoint], limit: float | None) -> None:
        powers = [math.log10(number) for number in (*(point.peak for point in points), limit or 1, 1)]
        self.low = max(math.ceil(min(powers)) - 1, _LOWEST_EXPONENT)
        self.high = min(math.floor(max(powers)) + 1, _HIGHEST_EXPONENT)
        self.step = (_WIDTH - _LEFT - _RIGHT) / len(points)

    def x_pixel(self, position: float) -> float:
        return round(_LEFT + position * self.step, 1)

    def y_pixel(self, number: float) -> float:
        share = (min(max(math.log10(number), self.low), self.high) - self.low) / (self.high - self.low)
        return round(_HEIGHT - _BOTTOM - share * (_HEIGHT - _TOP - _BOTTOM), 1)


def peak_magnitude_plot_html(points: Sequence[PlotPoint]) -> str:
    """Plot each value's largest magnitude against float16's limit, as an HTML figure with an SVG."""
    if not points:
        return ""
    # bfloat16 reaches as far as float32, so it has no limit worth drawing.
    limit = _FLOAT16_LIMIT if any(point.type == "float16" for point in points) else None
    scale = _PlotScale(points, limit)
    parts = [
        *_draw_bands_behind_float32(points, scale),
        *_draw_axes(scale, limit),
        *_draw_points(points, scale),
        *_draw_float16_limit(limit, scale),
    ]
    label = "The peak of each value, in the order of the graph, on a log scale"
    return (
        f'<figure><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">{"".join(parts)}</svg>'
        f"<figcaption>{_legend_html(points)}</figcaption></figure>"
    )


def _draw_bands_behind_float32(points: Sequence[PlotPoint], scale: _PlotScale) -> Iterator[str]:
    start = 0
    for is_wide, group in groupby(points, lambda point: point.is_wide):
        length = len(list(group))
        if is_wide:
            size = f'width="{length * scale.step:.1f}" height="{_HEIGHT - _TOP - _BOTTOM}"'
            yield f'<rect class="band" x="{scale.x_pixel(start)}" y="{_TOP}" {size}/>'
        start += length


def _draw_axes(scale: _PlotScale, limit: float | None) -> Iterator[str]:
    stride = math.ceil((scale.high - scale.low) / _MAX_TICKS)
    for power in range(scale.low, scale.high + 1):
        if power % stride == 0:
            y, label = scale.y_pixel(10.0**power), f"{10.0**power:g}" if -2 <= power <= 3 else f"1e{power}"
            yield f'<line class="grid" x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y}" y2="{y}"/>'
            if limit is None or abs(scale.y_pixel(limit) - y) > _LINE_HEIGHT:
                yield f'<text class="end" x="{_LEFT - 8}" y="{y + 4}">{label}</text>'
    yield f'<text transform="translate(14 {(_HEIGHT - _BOTTOM + _TOP) // 2}) rotate(-90)">peak</text>'
    yield f'<text class="start" x="{_LEFT}" y="{_HEIGHT - 8}">inputs</text>'
    yield f'<text x="{(_WIDTH + _LEFT) // 2}" y="{_HEIGHT - 8}">values, in the order of the graph</text>'
    yield f'<text class="end" x="{_WIDTH - _RIGHT}" y="{_HEIGHT - 8}">outputs</text>'


def _draw_points(points: Sequence[PlotPoint], scale: _PlotScale) -> Iterator[str]:
    radius = 4 if len(points) <= _FEW_POINTS else 2
    for position, point in sorted(enumerate(points), key=lambda pair: pair[1].is_origin):  # origins go on top
        kind = "origin" if point.is_origin else "wide" if point.is_wide else "narrow"
        place = (
            f'cx="{scale.x_pixel(position + 0.5)}" cy="{scale.y_pixel(point.peak)}" r="{radius + 2 * point.is_origin}"'
        )
        title = f"{escape(sanitize_text(point.name, 120))}: {point.peak:.3g}"
        yield f'<circle class="{kind}" {place}><title>{title}</title></circle>'


def _draw_float16_limit(limit: float | None, scale: _PlotScale) -> Iterator[str]:
    if limit:
        y = scale.y_pixel(limit)
        yield f'<line class="limit" x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y}" y2="{y}"/>'
        yield f'<text class="end limit" x="{_LEFT - 8}" y="{y + 4}">{limit:,.0f}</text>'


def _legend_html(points: Sequence[PlotPoint]) -> str:
    keys = (
        ("narrow", "16 bits", any(not point.is_wide for point in points)),
        ("wide", "float32, as it is or after the fix", any(point.is_wide for point in points)),
        ("origin", "origin of a finding", any(point.is_origin for point in points)),
        ("limit", "float16's limit", any(point.type == "float16" for point in points)),
    )
    shown = "".join(f'<span class="{kind}">{words}</span>' for kind, words, is_used in keys if is_used)
    return f"{shown}Peaks are from exact arithmetic. Point at a dot for its name."
