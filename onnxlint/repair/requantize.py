"""Turn each known rewrite of a quantised model into edits. This module imports NumPy."""

from collections.abc import Iterable

import numpy as np

from onnxlint.analysis.facts.quantized.pairs import guess_bounds_of_deleted_clip
from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader
from onnxlint.analysis.facts.quantized.products import QuantizedWeightOp, expected_bias_scales
from onnxlint.analysis.facts.quantized.quantizers import (
    QDQ_ATTRIBUTE_OPSETS,
    QDQ_OPS,
    Quantizer,
    equivalent_float_op,
    paired_dequantizers,
    rescaling_mul_use,
    weight_output_channel_axis,
)
from onnxlint.analysis.facts.quantized.weights import Array, QuantizedWeightReader
from onnxlint.ir.graph import Node, Scope, Use, Value, operand
from onnxlint.model import arrays, tensors
from onnxlint.model.proto import AttributeProto, TensorProto
from onnxlint.precision import rewrites
from onnxlint.precision.assignment import Assignment
from onnxlint.repair.edits import PendingEdits
from onnxlint.runtime.emulation.builder import FIRST_OPSET_WITH_AXES_INPUT

_RUNTIME_DOMAIN = "com.microsoft"
_UINT8_OFFSET, _LARGEST_WEIGHT = 128, 127  # from int8 to uint8; of symmetric weights
_LARGEST_BIAS = 2**30  # which leaves the products room in int32
_MIN_PEAK = 1e-12  # so that a row of zeros is not divided by zero


def apply_quantizer_rewrites(edits: PendingEdits, assignment: Assignment, wanted: Iterable[rewrites.Rewrite]) -> None:
    """Add the edits for these rewrites, and note in the assignment each value whose type changes."""
    rewriter = _QuantizerRewriter(edits, assignment)
    # Q/DQ pairs are dropped last, so that no other rewrite edits a node that is gone.
    for rewrite in sorted(dict.fromkeys(wanted), key=lambda rewrite: isinstance(rewrite, rewrites.DropQdqPair)):
        rewriter.apply(rewrite)


class _QuantizerRewriter:
    def __init__(self, edits: PendingEdits, assignment: Assignment) -> None:
        self.edits, self.assignment, self.model = edits, assignment, assignment.program.model
        self.parameters = QuantParameterReader(assignment.facts.constants, reads_large=True)
        self.weights = QuantizedWeightReader(self.parameters)
        self._shared: dict[tuple[Scope, str, bytes], Value] = {}

    def apply(self, rewrite: rewrites.Rewrite) -> None:
        match rewrite:
            case rewrites.SetAttribute(node, name, number):
                self.edits.set_int_attribute(node, name, number)
            case rewrites.UseMicrosoftQdqOp(node):
                self.edits.editable_proto(node).domain = _RUNTIME_DOMAIN
                self.edits.imports[_RUNTIME_DOMAIN] = 1
            case rewrites.ReshapeConstant(use, shape):
                self._set_input_to_array(use, np.resize(self._constant_as_array(operand(use)), shape))
            case rewrites.MatchDequantizerToQuantizer(reader, writer):
                self._copy_quant_parameters_to_reader(reader, writer)
            case rewrites.RescaleBias(product, keeps_integers):
                self._rescale_bias(product, np.array(expected_bias_scales(product, self.parameters)), keeps_integers)
            case rewrites.UnpackSubByteConstant(use):
                signed = (self.parameters.type_of(operand(use)) or "").startswith("int")
                self._set_input_to_array(use, self._constant_as_array(operand(use)), "int8" if signed else "uint8")
            case rewrites.ShiftInt8ToUint8(quantizers):
                self._convert_int8_to_uint8(quantizers)
            case rewrites.DropQdqPair(writer):
                self._drop_qdq_pair(writer)
            case rewrites.ScalePerChannel(product, source, dtype):
                self._requantize_per_channel(product, source(), dtype)
            case rewrites.ScalePerToken(node, products):
                self._quantize_per_token(node, products)
            case rewrites.UseFloatActivations(node, products):
                for product in products:
                    self._replace_with_float_op(node.inputs[0], product)
                self.edits.remove_value_and_producer(node.outputs[0])

    def _copy_quant_parameters_to_reader(self, reader: Quantizer, writer: Quantizer) -> None:
        """Give `reader` the scale, zero point, axis and block size of `writer`, which quantised its input."""
        assert reader.scale_use and writer.scale
        self.edits.set_input(reader.scale_use, writer.scale)
        if writer.zero_point:
            self.edits.set_input(reader.zero_point_use, writer.zero_point)
        elif reader.zero_point:
            self._set_input_to_array(reader.zero_point_use, np.zeros(self._constant_as_array(writer.scale).shape))
        for name in ("axis", "block_size") if reader.node.op in QDQ_OPS else ():
            is_given = writer.node.op in QDQ_OPS and writer.node.attribute(name)
            self.edits.set_int_attribute(reader.node, name, writer.node.int_attribute(name) if is_given else None)

    def _rescale_bias(self, product: QuantizedWeightOp, scales: Array, keeps_integers: bool = False) -> None:
        bias = product.bias
        assert bias and bias.integer_input_use
        if not keeps_integers:
            self._set_input_to_array(bias.integer_input_use, np.rint(self._dequantized_bias(product) / scales))
        if bias.scale_use:
            self._set_scale_and_zero_point(bias, scales if scales.size > 1 else scales.reshape(()), 0, "int32", axis=-1)

    def _dequantized_bias(self, product: QuantizedWeightOp) -> Array:
        assert product.bias
        scales = self.parameters.read_numbers(product.bias.scale) or expected_bias_scales(product, self.parameters)
        integers = self._constant_as_array(product.bias.quantized_tensor).astype(np.float64)
        real: Array = (integers - np.array(self.parameters.zero_points(product.bias))) * np.array(scales)
        return real

    def _set_scale_and_zero_point(
        self, quantizer: Quantizer, scales: Array, zero_point: int, dtype: str, axis: int
    ) -> None:
        assert quantizer.scale_use
        self._set_input_to_array(quantizer.scale_use, scales)
        if zero_point or quantizer.zero_point:
            shape = () if quantizer.node.op == "ConvInteger" else scales.shape
            self._set_input_to_array(quantizer.zero_point_use, np.full(shape, zero_point), dtype)
        if quantizer.node.op in QDQ_OPS and scales.ndim:
            self.edits.set_int_attribute(
                quantizer.node, "axis", axis % len(self.parameters.shape(quantizer.quantized_tensor) or "?")
            )

    def _convert_int8_to_uint8(self, quantizers: tuple[Quantizer, ...]) -> None:
        integers = quantizers[0].quantized_tensor
        if integers.producer_op == "QuantizeLinear" and integers.node:
            self.assignment.types[integers] = "uint8"
            self.edits.set_int_attribute(integers.node, "output_dtype", None)
        elif integers.full_stored_tensor is not None and self._can_overwrite_constant(integers):
            self._overwrite_constant(
                integers,
                arrays.transform_tensor(self.model, integers.full_stored_tensor, "uint8", _shift_to_uint8_range),
                "uint8",
            )
        else:  # runtimes fold this when they load the model
            wide = self._add_node(
                "Add",
                self.edits.add_cast(integers, "int32"),
                self._add_constant_in_scope_of(integers, _UINT8_OFFSET, "int32"),
            )
            shifted = self.edits.add_cast(wide, "uint8")
            for use in integers.uses:
                self.edits.set_input(use, shifted)
        for each in quantizers:
            if each.zero_point:
                zero_points = self._constant_as_array(each.zero_point)
            else:
                has_own_scale = each.scale_use and each.scale_use.node is each.node
                zero_points = np.zeros(self._constant_as_array(each.scale).shape if has_own_scale else ())
            self._set_input_to_array(each.zero_point_use, _shift_to_uint8_range(zero_points), "uint8")

    def _drop_qdq_pair(self, writer: Quantizer) -> None:
        floats = self.edits.current_inputs(writer.node)[0]
        dtype = self.parameters.type_of(writer.float_input_or_integers) or ""
        low, high = guess_bounds_of_deleted_clip(writer, self.assignment.facts)
        scope = writer.node.scope
        if low is not None:
            bound = [self._add_constant_in_scope_of(writer.quantized_tensor, low, dtype)] if low else []
            floats = self._add_node("Max" if low else "Relu", floats, *bound, scope=scope)
        if high is not None:
            floats = self._add_node(
                "Min", floats, self._add_constant_in_scope_of(writer.quantized_tensor, high, dtype), scope=scope
            )
        for reader in paired_dequantizers(writer) or ():
            for use in self.edits.current_uses(reader.node.outputs[0]):
                self.edits.set_input(use, floats)
            self.edits.remove_value_and_producer(reader.node.outputs[0])
        self.edits.remove_value_and_producer(writer.quantized_tensor)

    def _requantize_per_channel(self, product: QuantizedWeightOp, source: Array, dtype: str) -> None:
        weights, axis = product.weights, weight_output_channel_axis(product.node) % source.ndim
        assert weights.integer_input_use
        others = tuple(index for index in range(source.ndim) if index != axis)
        scales = np.abs(source).max(others).astype(np.float64) / _LARGEST_WEIGHT
        data_scale = self._constant_as_array(product.data.scale).item() if product.bias and product.data else None
        if data_scale:
            biases = np.abs(self._dequantized_bias(product)).reshape(-1)
            scales = np.maximum(scales, biases / (data_scale * _LARGEST_BIAS))
        scales = np.where(scales > np.finfo(np.float32).tiny, scales, 1).astype(np.float32)
        zero_point = _UINT8_OFFSET if dtype == "uint8" else 0
        self._set_input_to_array(
            weights.integer_input_use, np.rint(source / np.expand_dims(scales, others)) + zero_point, dtype
        )
        if weights.quantized_tensor.producer_op == "QuantizeLinear":
            self.edits.remove_value_and_producer(weights.quantized_tensor)
        if data_scale:
            self._rescale_bias(product, data_scale * scales)
        if product.node.op == "ConvInteger":  # whose result is multiplied by them
            scales = scales.reshape(-1, *[1] * (source.ndim - 2))
        self._set_scale_and_zero_point(weights, scales, zero_point, dtype, axis)

    def _quantize_per_token(self, node: Node, products: tuple[QuantizedWeightOp, ...]) -> None:
        edits, rows, scope = self.edits, node.inputs[0], node.scope
        magnitudes = self._add_node("Abs", rows, scope=scope)
        if scope.opsets.get("", 0) >= FIRST_OPSET_WITH_AXES_INPUT:
            peaks = self._add_node("ReduceMax", magnitudes, self._add_constant_in_scope_of(magnitudes, [-1], "int64"))
        else:
            peaks = self._add_node("ReduceMax", magnitudes)
            assert peaks.node
            edits.set_attribute(peaks.node, AttributeProto(name="axes", type=AttributeProto.INTS, ints=[-1]))
        peaks = self._add_node("Max", peaks, self._add_constant_in_scope_of(peaks, _MIN_PEAK, "float32"))
        edits.set_input(Use(node, 0), self._add_node("Div", rows, peaks, scope=scope))
        for product in products:
            scaling = rescaling_mul_use(product.node)
            assert scaling
            result = scaling.node.outputs[0]
            readers = edits.current_uses(result)
            restored = self._add_node("Mul", result, peaks)
            for use in readers:
                edits.set_input(use, restored)

    def _replace_with_float_op(self, data: Value, product: QuantizedWeightOp) -> None:
        edits, node, scaling = self.edits, product.node, rescaling_mul_use(product.node)
        assert scaling
        result = self._add_node(
            equivalent_float_op(node), data, self._add_weight_dequantizer(product), scope=node.scope
        )
        assert result.node
        edits.editable_proto(result.node).attribute.extend(node.proto.attribute)
        for use in edits.current_uses(scaling.node.outputs[0]):
            edits.set_input(use, result)
        for value in (scaling.node.outputs[0], *scaling.node.inputs, node.outputs[0]):
            edits.remove_value_and_producer(value)

    def _add_weight_dequantizer(self, product: QuantizedWeightOp) -> Value:
        """Add a DequantizeLinear for the weights of a MatMulInteger or ConvInteger, and return its result."""
        weights, scope = product.weights, product.node.scope
        scales = self._constant_as_array(weights.scale)
        scales = scales.reshape(-1 if scales.size > 1 else ())
        zero_points = np.resize(self._constant_as_array(weights.zero_point) if weights.zero_point else 0, scales.shape)
        result = self.edits.add_value(scope, f"{weights.quantized_tensor.name}_float32", "float32")
        dtype = self.parameters.type_of(weights.quantized_tensor) or ""
        parameters = (
            self._add_constant_in_scope_of(result, scales, "float32"),
            self._add_constant_in_scope_of(result, zero_points, dtype),
        )
        node = self.edits.add_node("DequantizeLinear", [weights.quantized_tensor, *parameters], result)
        if scales.ndim:
            rank = len(self.parameters.shape(weights.quantized_tensor) or "?")
            self.edits.set_int_attribute(node, "axis", weight_output_channel_axis(product.node) % rank)
            if scope.opsets.get("", 0) < QDQ_ATTRIBUTE_OPSETS["axis"]:
                self.apply(rewrites.UseMicrosoftQdqOp(node))
        return result

    def _constant_as_array(self, value: Value | None) -> Array:
        array = self.weights.read_array(value)
        assert array is not None  # the rule has made sure
        return array

    def _can_overwrite_constant(self, value: Value) -> bool:
        is_external = value.stored_tensor is not None and tensors.is_large_external(value.stored_tensor)
        return not is_external and not self.assignment.must_constant_stay_unchanged(value)

    def _set_input_to_array(self, use: Use, array: Array, dtype: str | None = None) -> None:
        """Make a node input read a constant that holds `array`.

        The old constant is overwritten if it has the same shape, has no other reader and may be changed. Otherwise a
        constant is added.
        """
        old = use.node.input(use.slot)
        dtype = dtype or (old and self.parameters.type_of(old)) or ""
        tensor = arrays.tensor_from_array(self.model, array, dtype)
        is_alike = old and old.full_stored_tensor is not None and old.full_stored_tensor.dims == tensor.dims
        if old and is_alike and len(old.uses) == 1 and self._can_overwrite_constant(old):
            self._overwrite_constant(old, tensor, dtype)
        else:
            stem = old.name if old else f"{use.node.outputs[0].name}_zero_point"
            self.edits.set_input(use, self._reuse_or_add_constant(use.node.scope, f"{stem}_{dtype}", tensor))

    def _overwrite_constant(self, value: Value, tensor: TensorProto, dtype: str) -> None:
        self.edits.set_tensor(value, tensor)
        self.assignment.types[value] = dtype

    def _add_constant_in_scope_of(self, beside: Value, numbers: float | list[int] | Array, dtype: str) -> Value:
        tensor = arrays.tensor_from_array(self.model, np.array(numbers), dtype)
        return self._reuse_or_add_constant(beside.scope, f"onnxlint_{dtype}_constant", tensor)

    def _reuse_or_add_constant(self, scope: Scope, stem: str, tensor: TensorProto) -> Value:
        if (key := (scope, stem, tensor.SerializeToString())) not in self._shared:
            self._shared[key] = self.edits.add_constant(scope, stem, tensor)
        return self._shared[key]

    def _add_node(self, op: str, *inputs: Value, scope: Scope | None = None) -> Value:
        """Add a node and return its output, which has the type of the first input.

        Without `scope`, the node goes into the graph or function of that input.
        """
        first = inputs[0]
        dtype = self.edits.new_types.get(first) or self.parameters.type_of(first)
        result = self.edits.add_value(scope or first.scope, f"{self.edits.current_name(first)}_{op.lower()}", dtype)
        self.edits.add_node(op, list(inputs), result)
        return result


def _shift_to_uint8_range(integers: Array) -> Array:
    return integers.astype(np.int16) + _UINT8_OFFSET
