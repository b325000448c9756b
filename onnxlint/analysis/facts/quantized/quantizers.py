"""Find the integers, scale and zero point of each quantised tensor that a node reads or writes."""

from typing import NamedTuple

from onnxlint.ir.constraints import constraint_of_use, producing_constraint
from onnxlint.ir.graph import STATE, Node, Program, Use, Value, operand
from onnxlint.ops import traits
from onnxlint.ops.record import QuantizedInputSlots, QuantizedOpLayout
from onnxlint.ops.traits import LAYOUTS

OUTPUT_DTYPE_OPSET = 21  # where QuantizeLinear gained that attribute
QDQ_OPS = ("QuantizeLinear", "DequantizeLinear")
QDQ_ATTRIBUTE_OPSETS = {"block_size": 21, "axis": 13}  # of those two, with the opset that brought each
_QUANTIZED_OPS = frozenset(LAYOUTS).union(traits.QUANTIZERS, traits.QUANTIZED_HEAVY, traits.QUANTIZED_WEIGHTS)


class Quantizer(NamedTuple):
    """The parameters with which a node reads or writes a quantised tensor: real = (integer - zero point) * scale."""

    node: Node
    slots: QuantizedInputSlots
    scale_use: Use | None  # an Integer op's is at the Mul after it
    axis: int | None = None  # along which the scale may vary; None if the op takes only one
    block: int = 0  # how many neighbours on that axis share a scale; 0 for one scale for each index

    @property
    def integer_input_use(self) -> Use | None:
        """The node input that receives the quantised integers. None if they are the node's output."""
        return None if self.slots.integers is None else Use(self.node, self.slots.integers)

    @property
    def zero_point_use(self) -> Use:
        """The input slot of the zero point, even if the node omits it."""
        return Use(self.node, self.slots.zero_point)

    @property
    def quantized_tensor(self) -> Value:
        return operand(self.integer_input_use) if self.integer_input_use else self.node.outputs[0]

    @property
    def scale(self) -> Value | None:
        return operand(self.scale_use) if self.scale_use else None

    @property
    def zero_point(self) -> Value | None:
        return self.node.input(self.slots.zero_point)

    @property
    def float_input_or_integers(self) -> Value:
        """The float input if the node is a QuantizeLinear. For any other node, the tensor of quantised integers."""
        return self.node.inputs[0] if self.node.op == "QuantizeLinear" else self.quantized_tensor


def is_quantized(program: Program) -> bool:
    """Whether the program has any op that reads or writes quantised tensors."""
    return not program.nodes_by_op.keys().isdisjoint(_QUANTIZED_OPS)


def all_quantizers(program: Program) -> list[Quantizer]:
    """The quantisers of every node, in the order of the scopes and their nodes."""
    if not is_quantized(program):
        return []
    return [quantizer for node in program.nodes() if node.op in LAYOUTS for quantizer in quantizers_of(node)]


def quantized_input_layout(node: Node) -> QuantizedOpLayout | None:
    """Which of the node's inputs hold integers, scales and zero points.

    None if its op is not quantised, or if it lacks a required input, which `invalid-graph` reports.
    """
    found = LAYOUTS.get(node.op)
    if found is None or node.signature is None or not node.outputs:
        return None
    if node.op == "QLinearConcat":
        found = found._replace(
            data=tuple(QuantizedInputSlots(slot, slot + 1, slot + 2) for slot in range(2, len(node.inputs), 3))
        )
    required = (slots.integers or 0 for slots in (*found.data, *found.weights))
    return found if node.input(0) and all(map(node.input, required)) else None


def quantizers_of(node: Node) -> list[Quantizer]:
    """The node's quantisers: first those of its data, then of its weights, then of its result."""
    if (found := quantized_input_layout(node)) is None:
        return []
    if node.op in QDQ_OPS:
        slots = found.result or found.data[0]
        return [_make_quantizer(node, slots, node.int_attribute("axis", 1), node.int_attribute("block_size"))]
    block = node.int_attribute("block_size") if node.op == "MatMulNBits" else 0
    quantizers = [_make_quantizer(node, slots) for slots in found.data]
    quantizers += [_make_quantizer(node, slots, weight_output_channel_axis(node), block) for slots in found.weights]
    if found.result and node.input(found.result.scale or 0):  # QGemm gives floats without one
        quantizers.append(_make_quantizer(node, found.result))
    return quantizers


def _make_quantizer(node: Node, slots: QuantizedInputSlots, axis: int | None = None, block: int = 0) -> Quantizer:
    if slots.scale is not None:
        return Quantizer(node, slots, Use(node, slots.scale) if node.input(slots.scale) else None, axis, block)
    return Quantizer(node, slots, None if axis is None else _weight_scale_in_later_mul(node), axis, block)


def _weight_scale_in_later_mul(node: Node) -> Use | None:
    """The input that holds the weights' scale in `Cast(sums) * (data_scale * weight_scale)` after the node, or None.

    Dynamic quantisation writes this pattern.
    """
    return _weight_scale_use_in_rescaling(rescaling_mul_use(node))


def weight_scale_use_after_bias_add(node: Node) -> Use | None:
    """The input that holds `weight_scale` in `Cast(sums + bias) * (data_scale * weight_scale)`, or None.

    `sums` is the node's output. This scale is kept out of the node's `Quantizer`s: it scales the bias too, so rewriting
    it would corrupt the bias.
    """
    addition = sole_use_if_op_in(node.outputs[0], "Add")
    return _weight_scale_use_in_rescaling(rescaling_mul_use(addition.node)) if addition else None


def _weight_scale_use_in_rescaling(scaling: Use | None) -> Use | None:
    scales = scaling.node.inputs[1 - scaling.slot] if scaling else None
    if scales is None or scales.node is None or scales.producer_op != "Mul" or len(scales.node.inputs) != 2:
        return None
    is_of_data = [value.producer_op == "DynamicQuantizeLinear" for value in scales.node.inputs]
    return Use(scales.node, is_of_data.index(False)) if sum(is_of_data) == 1 else None


def rescaling_mul_use(node: Node) -> Use | None:
    """The Mul input in `Mul(Cast(sums), scale)` after this MatMulInteger or ConvInteger, or None.

    It is the input that receives the Cast's result.
    """
    cast = sole_use_if_op_in(node.outputs[0], "Cast")
    scaling = sole_use_if_op_in(cast.node.outputs[0], "Mul") if cast else None
    return scaling if scaling and len(scaling.node.inputs) == 2 else None


def sole_use_if_op_in(value: Value, *ops: str) -> Use | None:
    """The value's only use, if its node has one of these ops. Otherwise None."""
    use = value.uses[0] if len(value.uses) == 1 else None
    return use if use and use.node.op in ops and use.node.outputs else None


def equivalent_float_op(node: Node) -> str:
    """The float op that a quantised node stands for, such as Conv for QLinearConv. Otherwise the node's own op."""
    return LAYOUTS[node.op].float_op if node.op in LAYOUTS else node.op


def weight_output_channel_axis(node: Node) -> int:
    """The axis that indexes the output channels in the weights of a Conv, MatMul or similar node."""
    op = equivalent_float_op(node)
    if op == "Conv" or (op == "Gemm" and node.int_attribute("transB")):
        return 0
    return 1 if op == "ConvTranspose" else -1


def producing_dequantizer(value: Value | None) -> Quantizer | None:
    """The quantiser of the DequantizeLinear that gives this value, if one does."""
    node = value.node if value and value.producer_op == "DequantizeLinear" else None
    return next(iter(quantizers_of(node)), None) if node else None


def producing_quantizer(integers: Value) -> Quantizer | None:
    """The quantiser of the node that wrote these integers, if a quantising node did."""
    last = quantizers_of(integers.node)[-1:] if integers.node else []
    return last[0] if last and last[0].integer_input_use is None else None


def paired_dequantizers(writer: Quantizer) -> list[Quantizer] | None:
    """The quantisers of the DequantizeLinear nodes that read the result of the QuantizeLinear `writer`.

    None if `writer` is no QuantizeLinear, or if anything else reads its result.
    """
    readers = [
        q for node, slot in writer.quantized_tensor.uses if node.op == "DequantizeLinear" for q in quantizers_of(node)
    ]
    is_pair = writer.node.op == "QuantizeLinear" and len(readers) == len(writer.quantized_tensor.uses)
    return (
        readers if is_pair and all(reader.quantized_tensor is writer.quantized_tensor for reader in readers) else None
    )


def upstream_quantized_output(value: Value) -> Value | None:
    """Trace the value back through ops such as Reshape to a quantising op's output. None if there is none."""
    seen: set[Value] = set()
    while not traits.has_trait(value.producer_op, "quantized"):
        constraint = producing_constraint(value)
        if value in seen or not constraint or constraint.kind == STATE or constraint.op not in traits.PICKS:
            return None
        seen.add(value)
        value = constraint.operands[0]
    return value


def is_unsigned_by_default(value: Value) -> bool:
    """Whether a QuantizeLinear gives this value as uint8 by default, and can be edited to give int8.

    The node has neither a zero point nor an `output_dtype`, and one of the two can be added.
    """
    node = value.node
    if node is None or node.op != "QuantizeLinear" or node.input(2) or node.int_attribute("output_dtype"):
        return False
    # Before `output_dtype` it takes a zero point, which has the shape of the scale.
    scale = node.input(1)
    return supports_output_dtype(value) or (scale is not None and scale.stored_tensor is not None)


def supports_output_dtype(value: Value) -> bool:
    """Whether the value's QuantizeLinear is of a version that has the attribute `output_dtype`."""
    signature = value.node.signature if value.node else None
    return signature is not None and signature.standard and signature.since >= OUTPUT_DTYPE_OPSET


def is_zero_point_input(use: Use) -> bool:
    parameter = use.node.signature.input_parameter(use.slot) if use.node.signature else None
    return parameter is not None and "zero_point" in parameter.name


def is_quantized_data(use: Use) -> bool:
    """Whether this input holds quantised integers: a quantising op produced it, or it is read with a zero point."""
    constraint = constraint_of_use(use)
    if is_zero_point_input(use):
        return False
    has_zero_point = constraint is not None and any(map(is_zero_point_input, constraint.uses))
    return has_zero_point or upstream_quantized_output(operand(use)) is not None
