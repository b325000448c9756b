"""Emulate quantised ops: the same on every CPU, and with chosen quantisers left out.

Kernels that would saturate get uint8 weights, which is exact. Where a quantiser is left out, its integers are still
computed, and the floats that they stand for are kept beside them for every reader that can take those instead.
"""

from collections.abc import Collection
from typing import NamedTuple, Protocol

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.quantized.pairs import guess_bounds_of_deleted_clip
from onnxlint.analysis.facts.quantized.products import QuantizedWeightOp, quantized_weight_ops_of_node
from onnxlint.analysis.facts.quantized.quantizers import (
    Quantizer,
    equivalent_float_op,
    quantized_input_layout,
    quantizers_of,
)
from onnxlint.analysis.facts.quantized.weights import QuantizedWeightReader
from onnxlint.ir.constraints import producing_constraint
from onnxlint.ir.graph import Node
from onnxlint.model.proto import GraphProto
from onnxlint.ops import traits
from onnxlint.runtime.emulation import saturation
from onnxlint.runtime.emulation.builder import FIRST_OPSET_WITH_AXES_INPUT, FIRST_OPSET_WITH_SOFTMAX_AXIS, GraphBuilder

RUNTIME_ATTRIBUTES = ("channels_last", "opset")  # of ONNX Runtime's QLinear ops, and of no float op
_LARGEST_FLOAT = 3e38
_SHIFT = 128  # from int8 to uint8


class NodeCopier(Protocol):
    """A callback that copies the node that is being emitted into the emulated model."""

    def __call__(self, inputs: list[str], op: str | None = None) -> list[str]:
        """Add a copy of the node with these inputs, as the standard op `op` if given. Returns the outputs' names."""


class _UnroundedFloats(NamedTuple):
    """The floats that a tensor had before it was quantised, kept where an emulation skips that quantisation.

    Readers use them in place of the integers.
    """

    name: str
    scale: str


def is_skippable_quantizer(node: Node) -> bool:
    """Whether this node quantises a tensor, and can be emulated with that rounding skipped."""
    if node.op in traits.QUANTIZERS or node.op == "DynamicQuantizeMatMul":
        return bool(node.inputs and node.outputs)
    return _has_equivalent_float_op(node) and any(each.integer_input_use is None for each in quantizers_of(node))


def always_needs_quantized_input(node: Node) -> bool:
    """Whether this quantised op has no float equivalent, so that skipping quantisation cannot feed it floats."""
    return quantized_input_layout(node) is not None and node.op != "MatMulNBits" and not _has_equivalent_float_op(node)


def _has_equivalent_float_op(node: Node) -> bool:
    """Whether a standard float op computes the same as this quantised op, given its attributes."""
    op, opset = equivalent_float_op(node), node.scope.opsets.get("", 0)
    if (
        not quantized_input_layout(node)
        or op in ("Attention", "LSTM")
        or node.op == "MatMulNBits"
        or node.int_attribute("channels_last")
    ):
        return False
    if op == "Softmax":
        is_new, was_new = (each >= FIRST_OPSET_WITH_SOFTMAX_AXIS for each in (opset, node.int_attribute("opset")))
        return is_new == was_new and (is_new or node.attribute("axis") is not None)
    return op != "ReduceMean" or opset < FIRST_OPSET_WITH_AXES_INPUT


class QuantizedOpEmitter:
    """Adds a quantised model's nodes to the emulation, so that they give the same results on every CPU."""

    def __init__(
        self,
        facts: ProgramFacts,
        builder: GraphBuilder,
        left_out: Collection[Node],
        *,
        keeps_ranges: bool,
        saturates: bool,
        is_fused: bool,
    ) -> None:
        """Set up the emitter, which skips the quantisation that the nodes in `left_out` do.

        With `keeps_ranges`, those nodes still clip. With `saturates`, integer MatMuls and Convs saturate as on x86
        without VNNI. Pass `is_fused` if the runtime will fuse Q/DQ pairs.
        """
        self.facts, self.builder, self.left_out = facts, builder, left_out
        self.keeps_ranges, self.saturates, self.is_fused = keeps_ranges, saturates, is_fused
        self.type_of, self.weights = facts.types.actual_type, QuantizedWeightReader(facts.quant_parameter_reader)
        self._floats: dict[str, _UnroundedFloats] = {}  # by the name of the integers
        self._dequantized: dict[str, list[str]] = {}  # the inputs of the DequantizeLinear that gives each name
        self._graph = GraphProto()

    def add_node(self, node: Node, inputs: list[str], graph: GraphProto, copy: NodeCopier) -> list[str]:
        """Add the nodes that emulate `node`, and return their outputs' names.

        A quantised op may be rewritten to compute in floats. Any other node is added by `copy`.
        """
        self._graph = graph
        if node.op in traits.QUANTIZERS and node in self.left_out:
            outputs = copy(inputs)
            if scales := inputs[1:] or outputs[1:]:  # with none, ONNX Runtime will refuse the node
                self._record_unrounded_floats(node, inputs[0], outputs[0], scales[0])
            return outputs
        if node.op == "DequantizeLinear" and quantized_input_layout(node):
            return [self._add_dequantize(node, inputs, copy)]
        if found := quantized_weight_ops_of_node(node):
            return self._add_quantized_matmul_or_conv(found, inputs, copy)
        has_floats = not self._floats.keys().isdisjoint(inputs)
        if (has_floats or node in self.left_out) and _has_equivalent_float_op(node) and node.op != "QuantizeLinear":
            condition = inputs[:1] if equivalent_float_op(node) == "Where" else []
            data = [
                self._add_dequantized_operand(each, inputs) for each in quantizers_of(node) if each.integer_input_use
            ]
            return [self._add_output_quantizer(node, copy(condition + data, equivalent_float_op(node))[0], inputs)]
        outputs = copy(inputs)
        if has_floats and node.op in traits.PICKS and node.op not in traits.ADDS_ZEROS:
            self._propagate_unrounded_floats(node, inputs, outputs, copy)
        return outputs

    def _record_unrounded_floats(self, node: Node, floats: str, integers: str, scale: str) -> None:
        writers = [each for each in quantizers_of(node) if each.integer_input_use is None]
        bounds = guess_bounds_of_deleted_clip(writers[0], self.facts) if writers else (None, None)
        if (
            writers
            and self.keeps_ranges
            and (limits := self.facts.quant_parameter_reader.dequantized_range(writers[0]))
        ):
            bounds = limits if all(abs(limit) < _LARGEST_FLOAT for limit in limits) else bounds
        for op, bound in zip(("Max", "Min"), bounds, strict=True):
            floats = floats if bound is None else self._add_op(op, floats, self._add_scalar(bound))
        self._floats[integers] = _UnroundedFloats(floats, scale)

    def _propagate_unrounded_floats(self, node: Node, inputs: list[str], outputs: list[str], copy: NodeCopier) -> None:
        constraint = producing_constraint(node.outputs[0])
        slots = [use.slot for use in constraint.uses] if constraint else []
        if slots and all(inputs[slot] in self._floats for slot in slots):
            moved = copy([self._floats[name].name if slot in slots else name for slot, name in enumerate(inputs)])
            for value, integers, floats in zip(node.outputs, outputs, moved, strict=True):
                if producing_constraint(value) is constraint:
                    self._floats[integers] = self._floats[inputs[slots[0]]]._replace(name=floats)

    def _add_dequantize(self, node: Node, inputs: list[str], copy: NodeCopier) -> str:
        if floats := self._floats.get(inputs[0]):
            return self._add_op("Identity", floats.name)
        is_weight = any(use.slot == 1 and quantized_weight_ops_of_node(use.node) for use in node.outputs[0].uses)
        (result,) = copy(
            self._shift_int8_inputs_to_uint8(quantizers_of(node)[0], inputs) if self.is_fused and is_weight else inputs
        )
        self._dequantized[result] = inputs
        return result

    def _add_quantized_matmul_or_conv(
        self, found: list[QuantizedWeightOp], inputs: list[str], copy: NodeCopier
    ) -> list[str]:
        product, node = found[0], found[0].node
        risks = saturation.find_saturating_pairs(product, self.weights) if self.saturates else None
        if product.is_qdq:
            outputs, (data, weights) = copy(inputs), map(self._dequantized.get, inputs[:2])
            if risks and data and weights and product.data:
                excess = risks.add_saturation_error(
                    self.builder, self._graph, *self._add_uint8_shift_and_float_cast(product.data, data)
                )
                outputs = [
                    self._add_op("Add", outputs[0], self._multiply_by_scales(product, excess, data[1], weights[1]))
                ]
            return outputs
        has_floats = node in self.left_out or not self._floats.keys().isdisjoint(inputs)
        if (risks or has_floats) and _has_equivalent_float_op(node) and self._weight_rank(product):
            return [self._add_matmul_or_conv_as_float_ops(product, inputs, copy, risks)]
        return copy(self._shift_weights_to_avoid_saturation(found, inputs))

    def _shift_weights_to_avoid_saturation(self, found: list[QuantizedWeightOp], inputs: list[str]) -> list[str]:
        for product in found:
            is_signed = product.data is not None and self.type_of(product.data.quantized_tensor) == "int8"
            if (op := quantized_input_layout(product.node)) and op.saturates and not is_signed:
                inputs = self._shift_int8_inputs_to_uint8(product.weights, inputs)
        return inputs

    def _shift_int8_inputs_to_uint8(self, quantizer: Quantizer, inputs: list[str]) -> list[str]:
        """Add nodes that shift an int8 tensor and its zero point to uint8, and return the updated input names.

        `inputs` is returned unchanged if the tensor is not int8.
        """
        integers, scale, zero_point = quantizer.slots
        if integers is None or self.type_of(quantizer.quantized_tensor) != "int8":
            return inputs
        inputs = [*inputs, *[""] * (zero_point + 1 - len(inputs))]
        if not inputs[zero_point]:
            zero = self._add_scalar(0)
            inputs[zero_point] = (
                zero if scale is None else self._add_op("Expand", zero, self._add_op("Shape", inputs[scale]))
            )
        for slot in (integers, zero_point):
            shifted = self._add_op("Add", self._add_cast(inputs[slot], "int32"), self._add_scalar(_SHIFT, "int32"))
            inputs[slot] = self._add_cast(shifted, "uint8")
        return inputs

    def _add_uint8_shift_and_float_cast(self, data: Quantizer, inputs: list[str]) -> tuple[str, str]:
        """Add nodes that shift int8 data and its zero point to uint8, as kernels do, and cast both to float32.

        Data that is uint8 already is only cast. Returns the names of the data and of the zero point.
        """
        inputs = self._shift_int8_inputs_to_uint8(data, inputs)
        zero_point = _input_name_or_empty(inputs, data.slots.zero_point)
        floats = self._add_cast(_input_name_or_empty(inputs, data.slots.integers))
        float_zero_point = self._add_cast(zero_point) if zero_point else self._add_scalar(0)
        return floats, float_zero_point

    def _add_matmul_or_conv_as_float_ops(
        self,
        product: QuantizedWeightOp,
        inputs: list[str],
        copy: NodeCopier,
        risks: saturation.SaturatingWeightPairs | None,
    ) -> str:
        """Add float ops that emulate a quantised MatMul or Conv, and return the result's name.

        Like the real kernel, they sum the products of the integers first, and apply the scales afterwards.
        """
        node, data, weights = product.node, product.data, product.weights
        if data is None:  # the op quantises its input itself
            names = [self.builder.new_value_name() for _ in range(3)]
            self._graph.node.add(op_type="DynamicQuantizeLinear", input=inputs[:1], output=names)
            if node in self.left_out:
                self._floats[names[0]] = _UnroundedFloats(inputs[0], names[1])
            scale, steps = names[1], self._subtract_zero_point(*names)
            unsigned = self._add_cast(names[0]), self._add_cast(names[2])
        else:
            integers, scale, zero_point = (_input_name_or_empty(inputs, slot) for slot in data.slots)
            steps = self._subtract_zero_point(integers, scale, zero_point)
            unsigned = self._add_uint8_shift_and_float_cast(data, inputs)
        integers, weight_scale, zero_point = (_input_name_or_empty(inputs, slot) for slot in weights.slots)
        if zero_point and weights.axis == 0:
            zero_point = self._reshape_to_vector_with_unit_axes(zero_point, self._weight_rank(product) - 1)
        (sums,) = copy(
            [steps, self._subtract_zero_point(integers, weight_scale, zero_point, is_weight=True)],
            equivalent_float_op(node),
        )
        if risks:
            sums = self._add_op(
                "Add",
                sums,
                self._multiply_by_alpha(node, risks.add_saturation_error(self.builder, self._graph, *unsigned)),
            )
        if not weight_scale:  # an Integer op, whose readers scale its result
            return sums if all(use.node.op == "Cast" for use in node.outputs[0].uses) else self._round_to_int32(sums)
        if product.bias and product.bias.integer_input_use:
            bias = self._reshape_to_output_channels(
                product, self._add_cast(inputs[product.bias.integer_input_use.slot])
            )
            sums = self._add_op("Add", sums, self._multiply_by_alpha(node, bias))
        floats = self._multiply_by_scales(product, sums, scale, weight_scale)
        if product.result:
            return self._add_output_quantizer(node, floats, inputs)
        float_bias = (
            _input_name_or_empty(inputs, weights.slots.zero_point + 1) if equivalent_float_op(node) == "MatMul" else ""
        )
        return self._add_op("Add", floats, float_bias) if float_bias else floats

    def _subtract_zero_point(self, integers: str, scale: str, zero_point: str, *, is_weight: bool = False) -> str:
        """Add nodes that compute `integers - zero_point` in float32, and return the result's name.

        For an activation whose quantisation is skipped, they divide its original floats by the scale instead.
        """
        if (floats := self._floats.get(integers)) and not is_weight:
            return self._add_op("Div", floats.name, scale or floats.scale)
        return (
            self._add_op("Sub", self._add_cast(integers), self._add_cast(zero_point))
            if zero_point
            else self._add_cast(integers)
        )

    def _add_dequantized_operand(self, quantizer: Quantizer, inputs: list[str]) -> str:
        integers, scale, zero_point = (_input_name_or_empty(inputs, slot) for slot in quantizer.slots)
        floats = self._floats.get(integers)
        return (
            floats.name
            if floats
            else self._add_op("Mul", self._subtract_zero_point(integers, scale, zero_point), scale)
        )

    def _add_output_quantizer(self, node: Node, floats: str, inputs: list[str]) -> str:
        _, scale, zero_point = (_input_name_or_empty(inputs, slot) for slot in quantizers_of(node)[-1].slots)
        zero_point = zero_point or self._add_scalar(0, self.type_of(node.outputs[0]) or "uint8")
        integers = self._add_op("QuantizeLinear", floats, scale, zero_point)
        if node in self.left_out:
            self._record_unrounded_floats(node, floats, integers, scale)
        return integers

    def _multiply_by_scales(self, product: QuantizedWeightOp, sums: str, data_scale: str, weight_scale: str) -> str:
        return self._add_op(
            "Mul", sums, self._add_op("Mul", data_scale, self._reshape_to_output_channels(product, weight_scale))
        )

    def _reshape_to_output_channels(self, product: QuantizedWeightOp, name: str) -> str:
        """Reshape a per-channel vector to broadcast against a Conv's result. For a MatMul, return it as it is."""
        return (
            self._reshape_to_vector_with_unit_axes(name, self._weight_rank(product) - 2)
            if equivalent_float_op(product.node) == "Conv"
            else name
        )

    def _reshape_to_vector_with_unit_axes(self, name: str, later_axes: int) -> str:
        return self._add_op("Reshape", name, self.builder.add_constant(self._graph, "int64", [-1, *[1] * later_axes]))

    def _weight_rank(self, product: QuantizedWeightOp) -> int:
        """The rank of the weights of a Conv, or 2 for a MatMul or the like."""
        shape = self.facts.quant_parameter_reader.shape(product.weights.quantized_tensor)
        return len(shape or ()) if equivalent_float_op(product.node) == "Conv" else 2

    def _multiply_by_alpha(self, node: Node, name: str) -> str:
        alpha = node.float_attribute("alpha", 1)
        return name if alpha == 1 else self._add_op("Mul", name, self._add_scalar(alpha))

    def _round_to_int32(self, name: str) -> str:
        return self._add_cast(self._add_op("Round", name) if self.builder.opset > 10 else name, "int32")

    def _add_op(self, op: str, *inputs: str) -> str:
        return self.builder.add_node(self._graph, op, *inputs)

    def _add_cast(self, name: str, type_: str = "float32") -> str:
        return self.builder.add_cast(self._graph, name, type_)

    def _add_scalar(self, number: float, type_: str = "float32") -> str:
        return self.builder.add_constant(self._graph, type_, [number], ())


def _input_name_or_empty(inputs: list[str], slot: int | None) -> str:
    return inputs[slot] if slot is not None and slot < len(inputs) else ""
