"""The types in which the weights of heavy ops are stored. No weights are read."""

from collections import Counter

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.precision import LayerPrecisions
from onnxlint.ir.flow import direct_source_values, reachable_from
from onnxlint.ir.graph import Node, Value
from onnxlint.model import tensors
from onnxlint.ops import traits

_BITS_ATTRIBUTES = ("bits", "expert_weight_bits")


def count_weights_by_type(precision: LayerPrecisions, facts: ProgramFacts) -> Counter[str]:
    """How many elements of the layers' weight matrices are stored in each type. Biases are not counted.

    Floats that a QuantizeLinear reads count as its output type.
    """
    found: dict[Value, tuple[str, int]] = {}
    for layer in precision.layers:
        operands = (reachable_from([value], direct_source_values) for value in layer.inputs if facts.is_constant(value))
        weighed = [(max(sources, key=_stored_element_count), sources) for sources in operands]
        largest = max((_stored_element_count(weights) for weights, _ in weighed), default=0)
        for weights, sources in weighed:
            # An LSTM has two weight tensors. What is far smaller is a bias or a scale.
            is_large = _stored_element_count(weights) > 0 and 3 * _stored_element_count(weights) > largest
            is_matrix = weights.stored_tensor is not None and len(weights.stored_tensor.dims) > 1
            if is_large and is_matrix:
                quantized = next((value for value in sources if value.producer_op == "QuantizeLinear"), weights)
                found[weights] = _unpacked_type_and_count(
                    layer, facts.types.intended(quantized) or "", _stored_element_count(weights)
                )
    counts: Counter[str] = Counter()
    for type_, count in found.values():
        counts[type_] += count
    return counts


def _stored_element_count(value: Value) -> int:
    return tensors.element_count(value.full_stored_tensor) if value.full_stored_tensor is not None else 0


def _unpacked_type_and_count(layer: Node, type_: str, count: int) -> tuple[str, int]:
    """The real type and number of weights, for ops of ONNX Runtime that pack several into each uint8."""
    if type_ != "uint8" or not traits.has_trait(layer.op, "packs weights"):
        return type_, count
    bits = next(filter(None, map(layer.int_attribute, _BITS_ATTRIBUTES)), 4)
    return (f"uint{bits}", count * 8 // bits) if bits in (2, 4) else (type_, count)
