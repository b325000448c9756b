"""A measurement as plain data: the errors, the inputs that gave them, and the points of the plot."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from onnxlint.model.dtypes import HALVES
from onnxlint.report.text import escape_invalid_utf8, format_percent

if TYPE_CHECKING:
    from onnxlint.evaluate.judge.verdict import Verdict
    from onnxlint.evaluate.result import Measurement, QuantizationResult
    from onnxlint.ir.graph import Node
    from onnxlint.rules.lint import LintResult

MAX_PLOT_POINTS = 1_200  # more would lie on top of each other
_NON_JSON_FIELDS = ("points", "remarks", "errors", "limit")


class PlotPoint(NamedTuple):
    """A point in the HTML report's plot of peaks: a float tensor and its largest magnitude in a run."""

    name: str
    type: str
    peak: float
    is_wide: bool  # it is float32, or the fix makes it so
    is_origin: bool


class MeasurementReport(NamedTuple):
    """The output errors found by running a model, with the inputs and tolerance used, as plain data."""

    inputs: tuple[str, ...]
    generated: bool
    reference: str | None
    tolerance: float
    error_before: float
    error_after: float | None  # None unless a fix was made, and measured
    block_list: tuple[str, ...]
    points: tuple[PlotPoint, ...]
    excuses: tuple[str, ...] = ()  # of the model as it now is
    error_before_excuses: float = 0.0
    completed: tuple[str, ...] = ()
    also_run: tuple[str, ...] = ()
    quantization: dict[str, float | bool | None] | None = None  # of the model as it now is
    provider: dict[str, str | float] | None = None  # likewise
    remarks: tuple[str, ...] = ()  # on the model as it now is
    errors: tuple[float, ...] = ()  # the one that matters most, and after a fix that one again
    limit: float | None = None  # its tolerance; None if it is past that, and put down to noise

    def to_json_dict(self) -> dict[str, object]:
        """The `measured` object of the JSON report."""
        return {key: value for key, value in self._asdict().items() if key not in _NON_JSON_FIELDS}


def summarize_measurements(
    before: LintResult, after: LintResult | None, reference: str | bytes | None
) -> MeasurementReport | None:
    """Turn a model's measurements, before and after any fix, into plain data. None if it was not measured."""
    if (measurement := before.measurement) is None or measurement.failure:
        return None
    again = after and after.measurement
    now = after if after and again else before
    shown = [_worst_verdict_and_tolerance(each) for each in (measurement, again) if each and not each.failure]
    (last, tolerance), errors = shown[-1], tuple(verdict.error for verdict, _ in shown)
    return MeasurementReport(
        inputs=tuple(map(escape_invalid_utf8, measurement.inputs)),
        generated=measurement.is_generated,
        reference="<model>" if isinstance(reference, bytes) else reference and escape_invalid_utf8(reference),
        tolerance=measurement.tolerance,
        error_before=measurement.error,
        error_after=again.error if again and not again.failure else None,
        block_list=tuple(map(escape_invalid_utf8, _names_for_node_block_list(before, after))),
        points=_downsample_points(_build_peak_plot_points(before)),
        excuses=tuple(map(str, (again or measurement).verdict.excuses)),
        error_before_excuses=(again or measurement).verdict.raw_error,
        completed=tuple(map(escape_invalid_utf8, measurement.completed)),
        also_run=measurement.uses,
        errors=errors,
        limit=None if last.error > tolerance and not last.failed else tolerance,
        quantization=_quantization_json_dict(again or measurement),
        provider=_provider_run_json_dict(now),
        remarks=tuple(
            map(
                escape_invalid_utf8,
                (
                    *_remarks_on_what_error_hides(now),
                    *_saturation_fixed_remarks(measurement, again),
                    *_provider_run_remarks(now),
                ),
            )
        ),
    )


def _provider_run_json_dict(lint: LintResult) -> dict[str, str | float] | None:
    if (run := lint.evidence.provider) is None or run.not_run or run.refusal:
        return None
    return {"name": run.provider, "error": run.verdict.error, "nodes_taken": run.nodes_taken, "nodes": run.nodes}


def _provider_run_remarks(lint: LintResult) -> Iterator[str]:
    run = lint.evidence.provider
    if run and run.not_run:
        yield f"it was not judged on {run.provider}, as {run.not_run}"
    elif run and not run.refusal:
        yield run.describe(lint.measurement.error if lint.measurement else None)


def _worst_verdict_and_tolerance(measurement: Measurement) -> tuple[Verdict, float]:
    """Return the worse of two output comparisons, for 16-bit rounding and for quantisation, and its tolerance.

    A comparison that failed is worse than one that passed; otherwise the larger error is.
    """
    found = measurement.quantization
    verdicts = [(measurement.verdict, measurement.tolerance), *([(found.verdict, found.tolerance)] if found else [])]
    return max(verdicts, key=lambda each: (each[0].failed, each[0].error))


def _quantization_json_dict(measurement: Measurement) -> dict[str, float | bool | None] | None:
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


def _quantization_remarks(found: QuantizationResult) -> Iterator[str]:
    if found.saturated and format_percent(found.saturated.error) != format_percent(found.verdict.error):
        yield f"on x86 without VNNI the error is {format_percent(found.saturated.error)}"
    if not found.judges_activations:
        yield "static quantisers went unjudged, as generated inputs do not fit their ranges; add a sample"
    if not found.judges_weights:
        yield "the quantised weights went unjudged, which takes a reference"


def _saturation_fixed_remarks(before: Measurement, after: Measurement | None) -> Iterator[str]:
    """Yield a remark if a fix has removed the int8 saturation that occurs on x86 CPUs without VNNI.

    The errors before and after the fix would not show that by themselves.
    """
    old, new = before.quantization, after and after.quantization
    if old and old.saturated and new and not new.saturated:
        error = format_percent(old.saturated.error)
        yield f"on x86 without VNNI the error was {error}, and is now the same as elsewhere"


def _names_for_node_block_list(before: LintResult, after: LintResult | None) -> list[str]:
    """Return the node names to give an fp16 converter as `node_block_list`, so that it keeps them in float32.

    They are the nodes that a fix has changed to float32, or without a fix, those that it would change.
    """
    from onnxlint.evaluate.result import node_names_for_fp16_block_list

    assert before.measurement
    remedy = before.measurement.remedy
    nodes = remedy.nodes if remedy else []
    if after:
        wide = {node.name for node in after.typing.program.nodes() if not _computes_16_bit_output(after, node)}
        nodes = [
            node
            for node in before.typing.program.nodes()
            if _computes_16_bit_output(before, node) and node.name in wide
        ]
    return node_names_for_fp16_block_list(nodes, before.typing.types)


def _computes_16_bit_output(lint: LintResult, node: Node) -> bool:
    return not node.constant_type and any(lint.typing.types.actual_type(value) in HALVES for value in node.outputs)


def _remarks_on_what_error_hides(lint: LintResult) -> Iterator[str]:
    """Yield remarks on what the overall error hides, such as one wrong part of an output, or a near overflow."""
    measurement = lint.measurement
    assert measurement
    verdict = measurement.verdict
    if verdict.bad_slice:
        yield f"in `{verdict.bad_slice.place}` the error is {format_percent(verdict.bad_slice.error)}"
    if verdict.is_unaligned:
        yield f"`{verdict.output}` has another length or timing, and was compared without lining it up"
    if verdict.is_noise:
        yield f"an error of {format_percent(verdict.error)} is {verdict.excuses[-1]} on such inputs"
    elif verdict.raw_error > measurement.tolerance and verdict.raw_error > verdict.error:
        yield f"counting {' and '.join(verdict.excuses)}, the error is {format_percent(verdict.raw_error)}"
    for name in (*verdict.unjudged, *(measurement.quantization.verdict.unjudged if measurement.quantization else ()))[
        :1
    ]:
        yield f"`{name}` changes its length or timing, and went unjudged; add a sample"
    if found := measurement.quantization:
        yield from _quantization_remarks(found)
    if measurement.near_limit and not measurement.is_float_arithmetic_wrong:
        value = measurement.near_limit[0]
        limit = f"within a quarter of {lint.typing.types.actual_type(value)}'s limit"
        yield f"`{value.name}` reaches {measurement.peaks[value]:,.0f}, {limit}, so other inputs may overflow"


def _build_peak_plot_points(lint: LintResult) -> list[PlotPoint]:
    measurement, order = lint.measurement, lint.typing.program.topological_index_by_value
    assert measurement
    wide = set(measurement.remedy.nodes) if measurement.remedy else set()
    origins = {origin.value for origin in measurement.origins}
    points = []
    for value in sorted(measurement.peaks, key=order.__getitem__):
        type_, peak = lint.typing.types.actual_type(value) or "", measurement.peaks[value]
        if peak > 0:
            is_wide = value.node in wide or type_ not in HALVES
            points.append(PlotPoint(escape_invalid_utf8(value.name), type_, peak, is_wide, value in origins))
    return points


def _downsample_points(points: list[PlotPoint]) -> tuple[PlotPoint, ...]:
    """Thin out the plot's points to at most `MAX_PLOT_POINTS`, keeping one of each run of neighbours.

    The one kept is a value where a finding begins, or else the one with the largest magnitude.
    """
    step = max(-(-len(points) // MAX_PLOT_POINTS), 1)
    groups = (points[start : start + step] for start in range(0, len(points), step))
    return tuple(max(group, key=lambda point: (point.is_origin, point.peak)) for group in groups)
