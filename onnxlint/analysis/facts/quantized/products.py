"""Heavy ops with quantised weights, whether as an integer op or as a float op between DequantizeLinear nodes."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxlint.analysis.facts.quantized.parameters import Parameters, paired
from onnxlint.analysis.facts.quantized.quantizers import (
    Quantizer,
    channel_axis,
    dequantizer_of,
    layout,
    only_reader,
    quantizers_of,
    writer_of,
)
from onnxlint.ir.graph import Node, Program, Value
from onnxlint.model.dtypes import QUANTIZED
from onnxlint.ops.record import Slots
from onnxlint.ops.traits import LAYOUTS, QDQ_FUSIONS


class Product(NamedTuple):
    """A MatMul, Conv or the like with quantised weights, and the quantisers of its operands and result."""

    node: Node
    data: Quantizer | None  # None if the op reads floats, which it may quantise itself
    weights: Quantizer
    result: Quantizer | None
    bias: Quantizer | None  # an integer op's has no scale of its own

    @property
    def is_qdq(self) -> bool:
        """Whether it is a float op between Q/DQ pairs, and not an integer op."""
        return self.node.op not in LAYOUTS

    @property
    def source(self) -> Value:
        """The value that holds the weights: their integers, or the floats that a QuantizeLinear reads."""
        writer = writer_of(self.weights.integers)
        return (writer or self.weights).tensor


def products(program: Program) -> Iterator[Product]:
    """Each op of the program that has quantised weights, once for each weight tensor."""
    has_pairs = "DequantizeLinear" in program.by_op
    ops = {op for op, found in LAYOUTS.items() if found.weights}.union(QDQ_FUSIONS if has_pairs else ())
    if ops.isdisjoint(program.by_op):
        return
    for node in program.nodes():
        if node.op in ops:
            yield from products_of(node)


def products_of(node: Node) -> list[Product]:
    """One `Product` for each quantised weight tensor of the node. Empty if it has none."""
    if found := layout(node):
        quantizers = quantizers_of(node)
        data, weights = quantizers[: len(found.data)], quantizers[len(found.data) :][: len(found.weights)]
        has_bias = found.bias is not None and node.input(found.bias)
        bias = Quantizer(node, Slots(found.bias, None, len(node.inputs)), None) if has_bias else None
        return [Product(node, next(iter(data), None), each, writer_of(node.outputs[0]), bias) for each in weights]
    if node.op not in QDQ_FUSIONS or not node.outputs or not (dequantizer := dequantizer_of(node.input(1))):
        return []
    reader = only_reader(node.outputs[0], "QuantizeLinear")
    result = writer_of(reader.node.outputs[0]) if reader else None
    return [Product(node, dequantizer_of(node.input(0)), dequantizer, result, dequantizer_of(node.input(2)))]


def fused_op(product: Product, parameters: Parameters) -> str | None:
    """The integer op into which ONNX Runtime, by default on an x86 CPU, fuses a Q/DQ product. None if it does not."""
    node, data, weights, result, bias = product
    if not product.is_qdq or data is None or not _has_fusable_types(parameters, data, weights, result):
        return None
    if not all(parameters.is_fixed(each.scale) for each in (data, weights, result, bias) if each):
        return None
    if node.input(2) and not (bias and parameters.type_of(bias.integers) == "int32"):
        return None
    if node.op == "Conv":
        return "QLinearConv" if result and (bias is None or _has_fusable_bias(product, parameters)) else None
    has_zero_points = bool(data.zero_point and weights.zero_point)
    if node.op == "MatMul" and result is None:
        return "MatMulIntegerToFloat" if has_zero_points else None
    if (
        not has_zero_points
        or not _has_single_scale(parameters, data)
        or not _has_scale_per_channel(product, parameters)
    ):
        return None
    is_plain = node.number("alpha", 1) == node.number("beta", 1) == 1
    return QDQ_FUSIONS[node.op] if is_plain and not only_reader(node.outputs[0], "Relu", "Clip") else None


def _has_fusable_types(parameters: Parameters, data: Quantizer, weights: Quantizer, result: Quantizer | None) -> bool:
    """Whether the operands and the result have a mix of 8-bit types that ONNX Runtime can fuse."""
    data_type, weight_type = parameters.type_of(data.integers), parameters.type_of(weights.integers)
    is_from_float32 = parameters.type_of(data.node.outputs[0]) == "float32"
    if not {data_type, weight_type} <= QUANTIZED or weights.block or not is_from_float32:
        return False
    is_convertible = data_type == "uint8" or weight_type == "int8" or writer_of(data.integers) is not None
    return is_convertible and (result is None or parameters.type_of(result.integers) == data_type)


def _has_single_scale(parameters: Parameters, quantizer: Quantizer) -> bool:
    return quantizer.scale is not None and parameters.shape(quantizer.scale) in ((), (1,))


def _has_scale_per_channel(product: Product, parameters: Parameters) -> bool:
    """Whether the weights have one scale, or one for each channel. Only a MatMul's fusion checks their axis."""
    weights, node = product.weights, product.node
    if _has_single_scale(parameters, weights):
        return True
    shape = parameters.shape(weights.integers)
    if not shape or weights.scale is None or parameters.shape(weights.scale) != (shape[channel_axis(node)],):
        return False
    return node.op == "Gemm" or weights.axis in (-1, len(shape) - 1)


def _has_fusable_bias(product: Product, parameters: Parameters) -> bool:
    """Whether the bias has the scale and zero point that ONNX Runtime requires to fuse a Conv."""
    assert product.bias is not None
    stored, expected = parameters.numbers(product.bias.scale), bias_scales(product, parameters)
    zero_points = parameters.zero_points(product.bias)
    if not (stored and expected and zero_points):
        return True  # too many to read, and quantisers write what fuses
    return not any(zero_points) and all(abs(a - b) <= 1e-6 + 0.01 * abs(b) for a, b in paired(stored, expected))


def bias_scales(product: Product, parameters: Parameters) -> list[float] | None:
    """The scales that an integer op assumes for its bias: the data's scale times each of the weights'."""
    of_data = parameters.numbers(product.data.scale) if product.data else None
    of_weights = parameters.numbers(product.weights.scale)
    return [of_data[0] * scale for scale in of_weights] if of_data and of_weights and len(of_data) == 1 else None
