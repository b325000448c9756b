"""A measurement as plain data: the errors, the inputs that gave them, and the points of the plot."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from onnxlint.model.dtypes import HALVES
from onnxlint.report.text import percent, unicode

if TYPE_CHECKING:
    from onnxlint.evaluate.judge.verdict import Verdict
    from onnxlint.evaluate.result import Measurement, Quantization
    from onnxlint.ir.graph import Node
    from onnxlint.rules.lint import Lint

MOST_POINTS = 1_200  # more would lie on top of each other
_FOR_PEOPLE = ("points", "remarks", "errors", "limit")


class Point(NamedTuple):
    """One float value of the graph."""

    name: str
    type: str
    peak: float
    is_wide: bool  # it is float32, or the fix makes it so
    is_origin: bool


class Measured(NamedTuple):
    """What a report tells of a model's measurement."""

    inputs: tuple[str, ...]
    generated: bool
    reference: str | None
    tolerance: float
    error_before: float
    error_after: float | None  # None unless a fix was made, and measured
    block_list: tuple[str, ...]
    points: tuple[Point, ...]
    excuses: tuple[str, ...] = ()  # of the model as it now is
    error_before_excuses: float = 0.0
    completed: tuple[str, ...] = ()
    also_run: tuple[str, ...] = ()
    quantization: dict[str, float | bool | None] | None = None  # of the model as it now is
    provider: dict[str, str | float] | None = None  # likewise
    remarks: tuple[str, ...] = ()  # on the model as it now is
    errors: tuple[float, ...] = ()  # the one that matters most, and after a fix that one again
    limit: float | None = None  # its tolerance; None if it is past that, and put down to noise

    def public(self) -> dict[str, object]:
        """The keys of `measured` in the JSON report."""
        return {key: value for key, value in self._asdict().items() if key not in _FOR_PEOPLE}


def measured(before: Lint, after: Lint | None, reference: str | bytes | None) -> Measured | None:
    """Turn a model's measurements, before and after any fix, into plain data. None if it was not measured."""
    if (measurement := before.measurement) is None or measurement.failure:
        return None
    again = after and after.measurement
    now = after if after and again else before
    shown = [_foremost(each) for each in (measurement, again) if each and not each.failure]
    (last, tolerance), errors = shown[-1], tuple(verdict.error for verdict, _ in shown)
    return Measured(
        inputs=tuple(map(unicode, measurement.inputs)),
        generated=measurement.is_generated,
        reference="<model>" if isinstance(reference, bytes) else reference and unicode(reference),
        tolerance=measurement.tolerance,
        error_before=measurement.error,
        error_after=again.error if again and not again.failure else None,
        block_list=tuple(map(unicode, _block_list(before, after))),
        points=_thinned(_points(before)),
        excuses=tuple(map(str, (again or measurement).verdict.excuses)),
        error_before_excuses=(again or measurement).verdict.raw_error,
        completed=tuple(map(unicode, measurement.completed)),
        also_run=measurement.uses,
        errors=errors,
        limit=None if last.error > tolerance and not last.failed else tolerance,
        quantization=_quantization(again or measurement),
        provider=_provider(now),
        remarks=tuple(map(unicode, (*_remarks(now), *_saturation_ended(measurement, again), *_provider_remarks(now)))),
    )


def _provider(lint: Lint) -> dict[str, str | float] | None:
    if (run := lint.evidence.provider) is None or run.not_run or run.refusal:
        return None
    return {"name": run.provider, "error": run.verdict.error, "nodes_taken": run.nodes_taken, "nodes": run.nodes}


def _provider_remarks(lint: Lint) -> Iterator[str]:
    run = lint.evidence.provider
    if run and run.not_run:
        yield f"it was not judged on {run.provider}, as {run.not_run}"
    elif run and not run.refusal:
        yield run.in_words(lint.measurement.error if lint.measurement else None)


def _foremost(measurement: Measurement) -> tuple[Verdict, float]:
    """Of the verdicts on its 16 bits and on its quantisation, one that fails or else the worse, with its tolerance."""
    found = measurement.quantization
    verdicts = [(measurement.verdict, measurement.tolerance), *([(found.verdict, found.tolerance)] if found else [])]
    return max(verdicts, key=lambda each: (each[0].failed, each[0].error))


def _quantization(measurement: Measurement) -> dict[str, float | bool | None] | None:
    if (found := measurement.quantization) is None:
        return None
    return {
        "error": found.verdict.error,
        "tolerance": found.tolerance,
        "cosine": found.cosine,
        "top_choices": found.top_choices,
        "error_without_vnni": None if found.is_saturation_unknown else (found.saturated or found.verdict).error,
        "weights_judged": found.judges_weights,
        "activations_judged": found.judges_activations,
    }


def _quantization_remarks(found: Quantization) -> Iterator[str]:
    if found.saturated and percent(found.saturated.error) != percent(found.verdict.error):
        yield f"on x86 without VNNI the error is {percent(found.saturated.error)}"
    if not found.judges_activations:
        yield "static quantisers went unjudged, as generated inputs do not fit their ranges; add a sample"
    if not found.judges_weights:
        yield "the quantised weights went unjudged, which takes a reference"


def _saturation_ended(before: Measurement, after: Measurement | None) -> Iterator[str]:
    """A remark if a fix has ended int8 saturation, which the two errors alone would not show."""
    old, new = before.quantization, after and after.quantization
    if old and old.saturated and new and not new.saturated:
        yield f"on x86 without VNNI the error was {percent(old.saturated.error)}, and is now the same as elsewhere"


def _block_list(before: Lint, after: Lint | None) -> list[str]:
    """The nodes that a fix has widened, or else those that it would."""
    from onnxlint.evaluate.result import block_list

    assert before.measurement
    remedy = before.measurement.remedy
    nodes = remedy.nodes if remedy else []
    if after:
        wide = {node.name for node in after.typing.program.nodes() if not _is_narrow(after, node)}
        nodes = [node for node in before.typing.program.nodes() if _is_narrow(before, node) and node.name in wide]
    return block_list(nodes, before.typing.types)


def _is_narrow(lint: Lint, node: Node) -> bool:
    return not node.stored_type and any(lint.typing.types.actual(value) in HALVES for value in node.outputs)


def _remarks(lint: Lint) -> Iterator[str]:
    """What the error alone does not tell."""
    measurement = lint.measurement
    assert measurement
    verdict = measurement.verdict
    if verdict.bad_slice:
        yield f"in `{verdict.bad_slice.place}` the error is {percent(verdict.bad_slice.error)}"
    if verdict.is_unaligned:
        yield f"`{verdict.output}` has another length or timing, and was compared without lining it up"
    if verdict.is_noise:
        yield f"an error of {percent(verdict.error)} is {verdict.excuses[-1]} on such inputs"
    elif verdict.raw_error > measurement.tolerance and verdict.raw_error > verdict.error:
        yield f"counting {' and '.join(verdict.excuses)}, the error is {percent(verdict.raw_error)}"
    for name in (*verdict.unjudged, *(measurement.quantization.verdict.unjudged if measurement.quantization else ()))[
        :1
    ]:
        yield f"`{name}` changes its length or timing, and went unjudged; add a sample"
    if found := measurement.quantization:
        yield from _quantization_remarks(found)
    if measurement.near_limit and not measurement.is_wrong:
        value = measurement.near_limit[0]
        limit = f"within a quarter of {lint.typing.types.actual(value)}'s limit"
        yield f"`{value.name}` reaches {measurement.peaks[value]:,.0f}, {limit}, so other inputs may overflow"


def _points(lint: Lint) -> list[Point]:
    measurement, order = lint.measurement, lint.typing.program.order
    assert measurement
    wide = set(measurement.remedy.nodes) if measurement.remedy else set()
    origins = {origin.value for origin in measurement.origins}
    points = []
    for value in sorted(measurement.peaks, key=order.__getitem__):
        type_, peak = lint.typing.types.actual(value) or "", measurement.peaks[value]
        if peak > 0:
            is_wide = value.node in wide or type_ not in HALVES
            points.append(Point(unicode(value.name), type_, peak, is_wide, value in origins))
    return points


def _thinned(points: list[Point]) -> tuple[Point, ...]:
    """Fewer points for the plot: of each few neighbours, the one that matters most."""
    step = max(-(-len(points) // MOST_POINTS), 1)
    groups = (points[start : start + step] for start in range(0, len(points), step))
    return tuple(max(group, key=lambda point: (point.is_origin, point.peak)) for group in groups)
