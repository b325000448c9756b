"""Analyse Q/DQ pairs: which can be removed, and which also do the work of a deleted Relu or Clip."""

import math

from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader
from onnxlint.analysis.facts.quantized.products import find_quantized_weight_ops
from onnxlint.analysis.facts.quantized.quantizers import (
    Quantizer,
    all_quantizers,
    equivalent_float_op,
    paired_dequantizers,
)
from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.graph import Program
from onnxlint.ops import traits

_BEFORE_CLIPS = traits.HEAVY | traits.SUMS | {"BatchNormalization"}
_WIDEST_CLIP = 20


def is_removable_qdq_pair(writer: Quantizer, parameters: QuantParameterReader) -> bool:
    """Whether a QuantizeLinear and its DequantizeLinear nodes can be removed without changing any type."""
    readers, type_ = paired_dequantizers(writer), parameters.type_of(writer.float_input_or_integers)
    return bool(readers) and all(parameters.type_of(reader.node.outputs[0]) == type_ for reader in readers or ())


def removable_qdq_outside_weight_ops(program: Program, parameters: QuantParameterReader) -> list[Quantizer]:
    """The QuantizeLinear of each removable Q/DQ pair that feeds no op with weights, such as Conv or MatMul.

    Such a pair costs accuracy and gains little speed.
    """
    with_weights = [
        product for product in find_quantized_weight_ops(program) if parameters.stored(product.weight_source_value)
    ]
    busy = {each.quantized_tensor for product in with_weights for each in (product.data, product.weights) if each}
    writers = (quantizer for quantizer in all_quantizers(program) if quantizer.integer_input_use is None)
    return [
        writer
        for writer in writers
        if writer.quantized_tensor not in busy and is_removable_qdq_pair(writer, parameters)
    ]


def guess_bounds_of_deleted_clip(writer: Quantizer, facts: ValueFacts) -> tuple[float | None, float | None]:
    """Guess (low, high) of a Relu or Clip that a tool deleted because this quantiser clips the same way.

    The file keeps no trace of the deleted node, so the guess rests on the quantiser's real range. A range that starts
    at 0 suggests a Relu. After an op such as Conv, a range whose width is a small whole number suggests a Clip. A bound
    that cannot be guessed is None.
    """
    parameters, node = facts.quant_parameter_reader, writer.node
    layer = writer.float_input_or_integers.node if node.op == "QuantizeLinear" else node
    scales, real_range = parameters.read_numbers(writer.scale), parameters.dequantized_range(writer)
    if layer is None or layer.op == "Constant" or not scales or not real_range:
        return None, None
    is_calibrated = scales[0] > 0 and scales[0] != 1  # a quantiser writes a scale of 1 if it has seen only zeros
    if not is_calibrated:
        return None, None
    low, high = real_range
    span = high - low
    has_round_span = span <= _WIDEST_CLIP and math.isclose(span, round(span), rel_tol=1e-6)
    if equivalent_float_op(layer) in _BEFORE_CLIPS and has_round_span:
        clip_low, clip_high = round(2 * low) / 2, round(2 * high) / 2  # to the nearest half
        return (clip_low, clip_high) if abs(clip_low - low) < scales[0] else (None, None)
    is_needless = node.op == "QuantizeLinear" and facts.ranges.range_of(writer.float_input_or_integers).low >= 0
    return (0.0, None) if low == 0 and not is_needless else (None, None)
