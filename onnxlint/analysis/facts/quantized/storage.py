"""The types in which the weights of heavy ops are stored. No weights are read."""

from collections import Counter

from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.facts.precision import Precision
from onnxlint.ir.flow import closure, ingredients
from onnxlint.ir.graph import Node, Value
from onnxlint.model import tensors
from onnxlint.ops import traits

_BITS_ATTRIBUTES = ("bits", "expert_weight_bits")


def weights_by_type(precision: Precision, facts: Facts) -> Counter[str]:
    """How many weights are stored in each type. Floats behind a QuantizeLinear count as its integer type."""
    found: dict[Value, tuple[str, int]] = {}
    for layer in precision.layers:
        operands = (closure([value], ingredients) for value in layer.inputs if facts.is_constant(value))
        weighed = [(max(sources, key=_size), sources) for sources in operands]
        largest = max((_size(weights) for weights, _ in weighed), default=0)
        for weights, sources in weighed:
            # An LSTM has two weight tensors. What is far smaller is a bias or a scale.
            is_large = _size(weights) > 0 and 3 * _size(weights) > largest
            is_matrix = weights.tensor is not None and len(weights.tensor.dims) > 1
            if is_large and is_matrix:
                quantized = next((value for value in sources if value.op == "QuantizeLinear"), weights)
                found[weights] = _unpacked_type_and_count(layer, facts.types.intended(quantized) or "", _size(weights))
    counts: Counter[str] = Counter()
    for type_, count in found.values():
        counts[type_] += count
    return counts


def _size(value: Value) -> int:
    return tensors.count(value.contents) if value.contents is not None else 0


def _unpacked_type_and_count(layer: Node, type_: str, count: int) -> tuple[str, int]:
    """The real type and number of weights, for ops of ONNX Runtime that pack several into each uint8."""
    if type_ != "uint8" or not traits.has(layer.op, "packs weights"):
        return type_, count
    bits = next(filter(None, map(layer.integer, _BITS_ATTRIBUTES)), 4)
    return (f"uint{bits}", count * 8 // bits) if bits in (2, 4) else (type_, count)
