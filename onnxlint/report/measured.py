"""A measurement as plain data: the errors, the inputs that gave them, and the points of the plot."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from onnxlint.model.dtypes import HALVES
from onnxlint.report.text import unicode

if TYPE_CHECKING:
    from onnxlint.rules.lint import Lint

MOST_POINTS = 1_200  # more would lie on top of each other
_FOR_PEOPLE = ("points", "omits_quantization_noise")


class Point(NamedTuple):
    """One float value of the graph."""

    name: str
    type: str
    peak: float
    is_wide: bool  # it is float32, or the fix makes it so
    is_origin: bool


class Measured(NamedTuple):
    inputs: tuple[str, ...]
    generated: bool
    reference: str | None
    tolerance: float
    error_before: float
    error_after: float | None  # None unless a fix was made, and measured
    block_list: tuple[str, ...]
    points: tuple[Point, ...]
    omits_quantization_noise: bool = False

    def public(self) -> dict[str, object]:
        return {key: value for key, value in self._asdict().items() if key not in _FOR_PEOPLE}


def measured(before: Lint, after: Lint | None, reference: str | bytes | None) -> Measured | None:
    if (measurement := before.measurement) is None or measurement.failure:
        return None
    again = after and after.measurement
    return Measured(
        inputs=tuple(map(unicode, measurement.inputs)),
        generated=measurement.is_generated,
        reference="<model>" if isinstance(reference, bytes) else reference and unicode(reference),
        tolerance=measurement.tolerance,
        error_before=measurement.error,
        error_after=again.error if again and not again.failure else None,
        block_list=tuple(map(unicode, measurement.remedy.block_list if measurement.remedy else ())),
        points=_thinned(_points(before)),
        omits_quantization_noise=any(each and each.omits_quantization_noise for each in (measurement, again)),
    )


def _points(lint: Lint) -> list[Point]:
    measurement, order = lint.measurement, lint.typing.program.order
    assert measurement
    wide = {node for region in measurement.remedy.regions for node in region} if measurement.remedy else set()
    origins = {origin.value for origin in measurement.origins}
    points = []
    for value in sorted(measurement.peaks, key=order.__getitem__):
        type_, peak = lint.typing.types.actual(value) or "", measurement.peaks[value]
        if peak > 0:
            is_wide = value.node in wide or type_ not in HALVES
            points.append(Point(unicode(value.name), type_, peak, is_wide, value in origins))
    return points


def _thinned(points: list[Point]) -> tuple[Point, ...]:
    """Of each few neighbours, the one that matters most."""
    step = max(-(-len(points) // MOST_POINTS), 1)
    groups = (points[start : start + step] for start in range(0, len(points), step))
    return tuple(max(group, key=lambda point: (point.is_origin, point.peak)) for group in groups)
