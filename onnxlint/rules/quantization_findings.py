"""Build the message and the fix for a measured loss of accuracy from quantisation."""

from collections import Counter
from collections.abc import Iterator

from onnxlint.analysis.facts.quantized.quantizers import producing_quantizer
from onnxlint.evaluate.result import Measurement, QuantizationLossOrigin, QuantizationResult
from onnxlint.precision.rewrites import (
    DropQdqPair,
    ScalePerChannel,
    ScalePerToken,
    ShiftInt8ToUint8,
    UseFloatActivations,
)
from onnxlint.rules import quantization_scale
from onnxlint.rules.base import CHANGES_RESULTS, Context, Diagnostic, Fix, quantizer_rewrite_fix
from onnxlint.rules.measured_findings import describe_output_error, how_to_add_samples

_REWRITE_SUMMARIES = {
    ScalePerChannel: "give {:,} weight tensor{} a scale for each channel",
    ScalePerToken: "give {:,} dynamic quantiser{} a scale for each token",
    DropQdqPair: "drop {:,} Q/DQ pair{}",
    UseFloatActivations: "compute the readers of {:,} dynamic quantiser{} in float",
    ShiftInt8ToUint8: "store {:,} int8 tensor{} as uint8",
}


def quantization_loss_diagnostics(
    context: Context, measurement: Measurement, found: QuantizationResult
) -> Iterator[Diagnostic]:
    """Yield a diagnostic for outputs that quantisation makes too inaccurate.

    Nothing is yielded if the rule `quantization-scale` already reports the node where the loss begins.
    """
    loss, fix = found.loss, fix_for_quantization_loss(found)
    if loss and any(proven.node is loss.node for proven in quantization_scale.check(context)):
        return  # one cause, in the file and in a run
    notes = [_requantization_advice(loss)] if loss else []
    if measurement.is_generated:
        notes.append(f"the inputs were generated; for real ones, {how_to_add_samples(context)}")
    cause = _describe_where_loss_begins(context, loss) if loss else "the model is quantised"
    yield Diagnostic(
        f"{cause}, and {describe_output_error(found.verdict)}",
        loss.node.scope if loss else context.program.main,
        loss.node if loss else None,
        loss.value if loss else None,
        subject=found.verdict.output,
        fix=fix,
        no_fix=None if fix else _why_no_fix(measurement, found),
        notes=tuple(notes),
    )


def _describe_where_loss_begins(context: Context, loss: QuantizationLossOrigin) -> str:
    name = loss.value.name
    if loss.share is not None:
        return f"the weights lose too much, most of all `{name}`, whose average channel is off by {loss.share:.0%}"
    writer = producing_quantizer(loss.node.outputs[0])
    if writer is None:
        return f"the loss begins where the peak of `{name}` sets one scale for all its numbers"
    scales = context.quantization_parameters.read_numbers(writer.scale)
    steps = f"rounded to steps of {scales[0]:.3g}" if scales and len(scales) == 1 else "quantised"
    return f"the loss begins where `{name}` is {steps}"


def _requantization_advice(loss: QuantizationLossOrigin) -> str:
    if loss.share is None:
        return "to avoid it, leave this op out with the quantiser's `nodes_to_exclude` or `op_types_to_quantize`"
    if loss.node.op == "MatMulNBits":
        return "to lose less, quantise with a smaller `block_size`, or with more `bits`"
    return "to lose less, quantise with `per_channel=True` and `weight_type=QuantType.QUInt8`"


def fix_for_quantization_loss(found: QuantizationResult) -> Fix | None:
    """Build the fix from the edits that were measured to reduce the quantisation error; None if there are none."""
    counts = Counter(map(type, found.rewrites))
    actions = [
        words.format(counts[kind], "s" * (counts[kind] > 1))
        for kind, words in _REWRITE_SUMMARIES.items()
        if counts[kind]
    ]
    return quantizer_rewrite_fix(", and ".join(actions), *found.rewrites, unsafe=CHANGES_RESULTS) if actions else None


def _why_no_fix(measurement: Measurement, found: QuantizationResult) -> str:
    if measurement.interruption:
        return f"the search for one was cut short, as {measurement.interruption}"
    return "no known rewrite would help; quantise fewer ops, or calibrate on data like this"
