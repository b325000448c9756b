"""Heavy ops with quantised weights, whether as an integer op or as a float op between DequantizeLinear nodes."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader, zip_broadcasting
from onnxlint.analysis.facts.quantized.quantizers import (
    Quantizer,
    producing_dequantizer,
    producing_quantizer,
    quantized_input_layout,
    quantizers_of,
    sole_use_if_op_in,
    weight_output_channel_axis,
)
from onnxlint.ir.graph import Node, Program, Value
from onnxlint.model.dtypes import QUANTIZED
from onnxlint.ops.record import QuantizedInputSlots
from onnxlint.ops.traits import LAYOUTS, QDQ_FUSIONS


class QuantizedWeightOp(NamedTuple):
    """A MatMul, Conv or the like with quantised weights, and the quantisers of its operands and result."""

    node: Node
    data: Quantizer | None  # None if the op reads floats, which it may quantise itself
    weights: Quantizer
    result: Quantizer | None
    bias: Quantizer | None  # an integer op's has no scale of its own

    @property
    def is_qdq(self) -> bool:
        """Whether this is a float op between Q/DQ pairs, as opposed to an integer op such as QLinearConv."""
        return self.node.op not in LAYOUTS

    @property
    def weight_source_value(self) -> Value:
        """The value that holds the weights: their integers, or the floats that a QuantizeLinear reads."""
        writer = producing_quantizer(self.weights.quantized_tensor)
        return (writer or self.weights).float_input_or_integers


def find_quantized_weight_ops(program: Program) -> Iterator[QuantizedWeightOp]:
    """Each op of the program that has quantised weights, once for each weight tensor."""
    has_pairs = "DequantizeLinear" in program.nodes_by_op
    ops = {op for op, found in LAYOUTS.items() if found.weights}.union(QDQ_FUSIONS if has_pairs else ())
    if ops.isdisjoint(program.nodes_by_op):
        return
    for node in program.nodes():
        if node.op in ops:
            yield from quantized_weight_ops_of_node(node)


def quantized_weight_ops_of_node(node: Node) -> list[QuantizedWeightOp]:
    """A `QuantizedWeightOp` for each quantised weight tensor that the node reads."""
    if found := quantized_input_layout(node):
        quantizers = quantizers_of(node)
        data, weights = quantizers[: len(found.data)], quantizers[len(found.data) :][: len(found.weights)]
        has_bias = found.bias is not None and node.input(found.bias)
        bias = Quantizer(node, QuantizedInputSlots(found.bias, None, len(node.inputs)), None) if has_bias else None
        return [
            QuantizedWeightOp(node, next(iter(data), None), each, producing_quantizer(node.outputs[0]), bias)
            for each in weights
        ]
    if node.op not in QDQ_FUSIONS or not node.outputs or not (dequantizer := producing_dequantizer(node.input(1))):
        return []
    reader = sole_use_if_op_in(node.outputs[0], "QuantizeLinear")
    result = producing_quantizer(reader.node.outputs[0]) if reader else None
    return [
        QuantizedWeightOp(
            node, producing_dequantizer(node.input(0)), dequantizer, result, producing_dequantizer(node.input(2))
        )
    ]


def ort_fused_integer_op(product: QuantizedWeightOp, parameters: QuantParameterReader) -> str | None:
    """The integer op that ONNX Runtime makes of this float op and its Q/DQ pairs, or None if it makes none.

    This assumes default settings on an x86 CPU.
    """
    node, data, weights, result, bias = product
    if not product.is_qdq or data is None or not _has_fusable_types(parameters, data, weights, result):
        return None
    if not all(parameters.is_constant_safe_for_rewrites(each.scale) for each in (data, weights, result, bias) if each):
        return None
    if node.input(2) and not (bias and parameters.type_of(bias.quantized_tensor) == "int32"):
        return None
    if node.op == "Conv":
        return "QLinearConv" if result and (bias is None or _has_fusable_bias(product, parameters)) else None
    has_zero_points = bool(data.zero_point and weights.zero_point)
    if node.op == "MatMul" and result is None:
        return "MatMulIntegerToFloat" if has_zero_points else None
    if (
        not has_zero_points
        or not _has_single_scale(parameters, data)
        or not _has_fusable_weight_scales(product, parameters)
    ):
        return None
    is_plain = node.float_attribute("alpha", 1) == node.float_attribute("beta", 1) == 1
    return QDQ_FUSIONS[node.op] if is_plain and not sole_use_if_op_in(node.outputs[0], "Relu", "Clip") else None


def _has_fusable_types(
    parameters: QuantParameterReader, data: Quantizer, weights: Quantizer, result: Quantizer | None
) -> bool:
    """Whether the operands and the result have a mix of 8-bit types that ONNX Runtime can fuse."""
    data_type, weight_type = parameters.type_of(data.quantized_tensor), parameters.type_of(weights.quantized_tensor)
    is_from_float32 = parameters.type_of(data.node.outputs[0]) == "float32"
    if not {data_type, weight_type} <= QUANTIZED or weights.block or not is_from_float32:
        return False
    is_convertible = (
        data_type == "uint8" or weight_type == "int8" or producing_quantizer(data.quantized_tensor) is not None
    )
    return is_convertible and (result is None or parameters.type_of(result.quantized_tensor) == data_type)


def _has_single_scale(parameters: QuantParameterReader, quantizer: Quantizer) -> bool:
    return quantizer.scale is not None and parameters.shape(quantizer.scale) in ((), (1,))


def _has_fusable_weight_scales(product: QuantizedWeightOp, parameters: QuantParameterReader) -> bool:
    """Whether ONNX Runtime can fuse with the weights' scales: a single one, or one per output channel.

    For a MatMul, but not a Gemm, the quantiser's `axis` must also be the last.
    """
    weights, node = product.weights, product.node
    if _has_single_scale(parameters, weights):
        return True
    shape = parameters.shape(weights.quantized_tensor)
    if (
        not shape
        or weights.scale is None
        or parameters.shape(weights.scale) != (shape[weight_output_channel_axis(node)],)
    ):
        return False
    return node.op == "Gemm" or weights.axis in (-1, len(shape) - 1)


def _has_fusable_bias(product: QuantizedWeightOp, parameters: QuantParameterReader) -> bool:
    """Whether the bias has the scale and zero point that ONNX Runtime requires to fuse a Conv.

    True also if they cannot be read, since quantisation tools write a bias that fuses.
    """
    assert product.bias is not None
    stored, expected = parameters.read_numbers(product.bias.scale), expected_bias_scales(product, parameters)
    zero_points = parameters.zero_points(product.bias)
    if not (stored and expected and zero_points):
        return True  # too many to read, and quantisers write what fuses
    return not any(zero_points) and all(
        abs(a - b) <= 1e-6 + 0.01 * abs(b) for a, b in zip_broadcasting(stored, expected)
    )


def expected_bias_scales(product: QuantizedWeightOp, parameters: QuantParameterReader) -> list[float] | None:
    """The scales that an integer op assumes for its bias: the input's scale times each weight scale.

    None if they cannot be read, or the input has several scales.
    """
    of_data = parameters.read_numbers(product.data.scale) if product.data else None
    of_weights = parameters.read_numbers(product.weights.scale)
    return [of_data[0] * scale for scale in of_weights] if of_data and of_weights and len(of_data) == 1 else None
