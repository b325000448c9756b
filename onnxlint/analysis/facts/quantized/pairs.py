"""Q/DQ pairs: which can be removed, and which also stand for a Relu or a Clip."""

import math

from onnxlint.analysis.facts.quantized.parameters import Parameters
from onnxlint.analysis.facts.quantized.products import products
from onnxlint.analysis.facts.quantized.quantizers import Quantizer, all_quantizers, float_op, readers_of
from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.graph import Program
from onnxlint.ops import traits

_BEFORE_CLIPS = traits.HEAVY | traits.SUMS | {"BatchNormalization"}
_WIDEST_CLIP = 20


def is_droppable(writer: Quantizer, parameters: Parameters) -> bool:
    """Whether a QuantizeLinear and its DequantizeLinear nodes can be removed without changing any type."""
    readers, type_ = readers_of(writer), parameters.type_of(writer.tensor)
    return bool(readers) and all(parameters.type_of(reader.node.outputs[0]) == type_ for reader in readers or ())


def weightless_pairs(program: Program, parameters: Parameters) -> list[Quantizer]:
    """The QuantizeLinear of each Q/DQ pair that feeds no op with weights, and so costs accuracy for little speed."""
    with_weights = [product for product in products(program) if parameters.stored(product.source)]
    busy = {each.integers for product in with_weights for each in (product.data, product.weights) if each}
    writers = (quantizer for quantizer in all_quantizers(program) if quantizer.integers_at is None)
    return [writer for writer in writers if writer.integers not in busy and is_droppable(writer, parameters)]


def absorbed_clip_bounds(writer: Quantizer, facts: ValueFacts) -> tuple[float | None, float | None]:
    """The bounds of a Relu or Clip that a tool may have deleted before this quantiser, which clips there anyway.

    The file keeps no trace of one. But a range that starts at 0, or spans a round number after a layer, suggests it.
    """
    parameters, node = facts.parameters, writer.node
    layer = writer.tensor.node if node.op == "QuantizeLinear" else node
    scales, real_range = parameters.numbers(writer.scale), parameters.real_range(writer)
    if layer is None or layer.op == "Constant" or not scales or not real_range:
        return None, None
    is_calibrated = scales[0] > 0 and scales[0] != 1  # a quantiser writes a scale of 1 if it has seen only zeros
    if not is_calibrated:
        return None, None
    low, high = real_range
    span = high - low
    has_round_span = span <= _WIDEST_CLIP and math.isclose(span, round(span), rel_tol=1e-6)
    if float_op(layer) in _BEFORE_CLIPS and has_round_span:
        clip_low, clip_high = round(2 * low) / 2, round(2 * high) / 2  # to the nearest half
        return (clip_low, clip_high) if abs(clip_low - low) < scales[0] else (None, None)
    is_needless = node.op == "QuantizeLinear" and facts.ranges.of(writer.tensor).low >= 0
    return (0.0, None) if low == 0 and not is_needless else (None, None)
