"""Build the messages and fixes of the rules that depend on running the model."""

import math
import os

from onnxlint.analysis.facts.quantized.weights import QuantizedWeightReader
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.plan.usage import FAR_END
from onnxlint.evaluate.result import (
    ErrorOrigin,
    Float32Remedy,
    Measurement,
    PrecisionLossKind,
    node_names_for_fp16_block_list,
)
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import SIGNIFICANT_BITS
from onnxlint.model.sample_names import default_sample_path
from onnxlint.ops.value_range import overflow_limit, smallest_normal
from onnxlint.rules.base import Context, Diagnostic, Fix
from onnxlint.rules.lost_constants import describe_widening_fix
from onnxlint.rules.wording import CUSTOM_OPS_ADVICE
from onnxlint.runtime.emulation.inner_sums import computes_indices_in_16_bits
from onnxlint.runtime.failures import FailureCause, RunFailure

_MAX_BLOCK_LIST_NAMES = 12  # of a block list, in a note
_CAUSES_NEEDING_SAMPLES = (
    FailureCause.NO_INPUTS,
    FailureCause.NO_RESULT,
    FailureCause.RUN_FAILED,
    FailureCause.OUT_OF_MEMORY,
    FailureCause.TIMEOUT,
)


def first_wrong_value_diagnostic(context: Context, origin: ErrorOrigin) -> Diagnostic:
    """Build the diagnostic and the fix for a value at which a run in 16 bits first goes wrong."""
    measurement, value = context.measurement, origin.value
    assert measurement
    node = value.uses[0].node if value.uses and (value.stored_type or value.node is None) else value.node
    fix, no_fix = None, _why_no_fix(context, measurement, origin)
    if measurement.remedy and not no_fix:
        fix = _compute_in_float32_fix(measurement.remedy, origin)
    notes = []
    if origin.siblings:
        notes.append(f"the error is that of all {origin.siblings + 1} places with this pattern")
    if origin is measurement.origins[0]:  # these hold for the whole model
        notes += _notes_on_whole_measurement(context, measurement)
    effect = "was not run" if origin.damage is PrecisionLossKind.POSITIONS else describe_output_error(origin.effect)
    message = f"{_describe_16_bit_failure(context, origin)}, and {effect}"
    return Diagnostic(
        message, node.scope if node else value.scope, node, value, fix=fix, no_fix=no_fix, notes=tuple(notes)
    )


def _describe_16_bit_failure(context: Context, origin: ErrorOrigin) -> str:
    name, type_, peak = origin.value.name, context.types.actual_type(origin.value) or "", origin.peak
    if origin.damage is PrecisionLossKind.POSITIONS:
        harm = f"is a position in {type_}, which skips integers past {2 ** SIGNIFICANT_BITS.get(type_, 0):,}"
        if origin.value.stored_type:
            harm = f"{_describe_gap_to_reference(context, origin.value)}, and is multiplied by positions"
        return f"`{name}` {harm}; nothing bounds them, but a sequence of {FAR_END:,} costs too much"
    if origin.damage is PrecisionLossKind.SHAPE:
        return f"`{name}` sets a shape, and comes out otherwise once its operands are rounded to 16 bits"
    if origin.is_inner_sum and computes_indices_in_16_bits(origin.value.producer_op):
        reach = f"{2 ** SIGNIFICANT_BITS[type_]:,}"
        return f"the target works out the positions of `{name}` in {type_}, which skips integers past {reach}"
    if origin.is_inner_sum and origin.damage is PrecisionLossKind.OVERFLOW:
        limit = f"past {type_}'s limit of {_format_number(overflow_limit(type_))}"
        return f"the target adds up `{name}` in {type_}, where the sum reaches {_format_number(peak)}, {limit}"
    if origin.damage is PrecisionLossKind.OVERFLOW:
        return (
            f"`{name}` reaches {_format_number(peak)}, past {type_}'s limit of {_format_number(overflow_limit(type_))}"
        )
    if origin.damage is PrecisionLossKind.CONSTANT:
        return f"the constant `{name}` {_describe_gap_to_reference(context, origin.value)}"
    if origin.damage is PrecisionLossKind.SPREAD:
        return f"many small roundings to {type_} add up, and pass the tolerance at `{name}`"
    if 0 < peak < smallest_normal(type_):
        return f"`{name}` is at most {_format_number(peak)}, which {type_} blurs or flushes to zero"
    step = math.ldexp(1, math.frexp(peak)[1] - SIGNIFICANT_BITS[type_])
    subject = f"the input `{name}`" if origin.damage is PrecisionLossKind.INPUT else f"`{name}`"
    subject = f"the target adds up `{name}` in {type_}; it" if origin.is_inner_sum else subject
    return f"{subject} reaches {_format_number(peak)}, where {type_} rounds to steps of {_format_number(step)}"


def _describe_gap_to_reference(context: Context, constant: Value) -> str:
    """Describe the element of a constant that differs most from the reference model's, giving both values."""
    assert context.measurement
    tensor = context.measurement.lost[constant]
    stored = QuantizedWeightReader(context.facts.quant_parameter_reader).read_array(constant)
    assert stored is not None
    pairs = zip(memoryview(tensor.raw_data).cast("f"), stored.ravel().tolist(), strict=True)
    old, new = max(pairs, key=lambda pair: abs(pair[1] - pair[0]) if math.isfinite(pair[0]) else 0)
    return f"holds {new:.7g} where the reference has {old:.7g}"


def describe_output_error(effect: Verdict) -> str:
    """Describe how wrong the outputs are, as in "the outputs are off by 12%"."""
    if effect.bad_slice:
        error = _format_percent(effect.bad_slice.error)
        return f"`{effect.bad_slice.place}` is off by {error}, which the whole output hides"
    if effect.shapes:
        expected, actual = map(list, effect.shapes)
        return f"`{effect.output}` has the shape {actual} in place of {expected}"
    if math.isinf(effect.error):
        return "the outputs break down: NaN, infinity or none at all"
    if effect.is_unaligned:
        return f"`{effect.output}` is off by {_format_percent(effect.error)}, by a measure that needs no alignment"
    return f"the outputs are off by {_format_percent(effect.error)}"


def _format_percent(error: float) -> str:
    return f"{error:,.0%}" if error >= 0.1 else f"{100 * error:.2g}%"


def _format_number(number: float) -> str:
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e12 else f"{number:.3g}"


def _why_no_fix(context: Context, measurement: Measurement, origin: ErrorOrigin) -> str | None:
    request = context.options.measure
    if origin.damage is PrecisionLossKind.INPUT:
        return "a fix never changes an input's type; convert again with this input kept in float32"
    if origin.unfit_output and request and not request.retype_outputs:
        name, type_ = origin.unfit_output.name, context.types.actual_type(origin.unfit_output)
        return f"the output `{name}` is {type_} and cannot hold its values; --retype-outputs lets it become float32"
    if measurement.interruption:
        return f"the search for one was cut short, as {measurement.interruption}"
    if measurement.remedy is None:
        return "no way was found to mend it with most heavy ops left in 16 bits; use the float32 model"
    return None


def _compute_in_float32_fix(remedy: Float32Remedy, origin: ErrorOrigin) -> Fix:
    nodes, heavy, change = remedy.part_for_origin(origin)
    summary = describe_widening_fix(
        nodes, heavy, [origin.value] if origin.value in change.restores else [*change.restores]
    )
    if remedy.wide_outputs and origin.unfit_output:
        summary += f", and make the output `{origin.unfit_output.name}` float32"
    return Fix(summary, change, unsafe=None)


def _notes_on_whole_measurement(context: Context, measurement: Measurement) -> list[str]:
    notes = ["ONNX Runtime on the CPU computes 16-bit floats in float32, so a test there may well pass"]
    if measurement.is_generated:
        notes.append(f"the inputs were generated; for real ones, {how_to_add_samples(context)}")
    if names := node_names_for_fp16_block_list(measurement.remedy.nodes, context.types) if measurement.remedy else []:
        elsewhere = f"the {len(names):,} names under `measured.block_list` in the JSON report"
        listed = ", ".join(names) if len(names) <= _MAX_BLOCK_LIST_NAMES else elsewhere
        notes.append(f"to convert again instead, give ONNX Runtime's `OnnxModel` as `node_block_list`: {listed}")
    return notes


def how_to_add_samples(context: Context) -> str:
    """Advice on where to put real inputs for this model."""
    path = context.program.model.path
    if path is None:
        return "pass arrays by input name as `inputs`"
    return f"save arrays by input name in {os.path.basename(default_sample_path(path))} beside the model"


def unknown_cause_diagnostic(context: Context, measurement: Measurement) -> Diagnostic:
    """The diagnostic for a model whose outputs are wrong, when no single value was found to be the cause."""
    if measurement.gap:
        message = f"against the reference, {describe_output_error(measurement.gap)} even in exact arithmetic"
        no_fix = "rounding the reference's weights does as much, so some of them need more than 16 bits"
    else:
        message = f"in true 16-bit arithmetic {describe_output_error(measurement.verdict)}"
        why = f", as {measurement.interruption}" if measurement.interruption else ""
        no_fix = f"no single cause was found{why}"
    return Diagnostic(message, context.program.main, subject=measurement.verdict.output, no_fix=no_fix)


def run_failure_advice(failure: RunFailure) -> str | None:
    """Return the advice to use `--custom-ops` if a run failed on an unknown op; otherwise None."""
    return CUSTOM_OPS_ADVICE if failure.cause is FailureCause.UNKNOWN_OP else None


def not_measured_diagnostic(context: Context, measurement: Measurement) -> Diagnostic:
    """The diagnostic for a model that should have been measured, and could not be."""
    no_fix = run_failure_advice(measurement.failure) if measurement.failure else None
    if measurement.is_generated and (
        measurement.failure is None or measurement.failure.cause in _CAUSES_NEEDING_SAMPLES
    ):
        no_fix = f"it needs real inputs: {how_to_add_samples(context)}"
    why = (
        "computes in 16 bits"
        if computes_in_16_bits(context.program, context.types)
        else "has a reference"
        if context.evidence.reference
        else "is quantised"
    )
    message = (
        f"the model {why} and was not measured{'' if measurement.failure else ' in full'}, as {measurement.why_skipped}"
    )
    return Diagnostic(message, context.program.main, no_fix=no_fix)
