"""Make the edits of each known rewrite of a quantised model. This module imports NumPy."""

from collections.abc import Iterable

import numpy as np

from onnxlint.analysis.facts.quantized.pairs import absorbed_clip_bounds
from onnxlint.analysis.facts.quantized.parameters import Parameters
from onnxlint.analysis.facts.quantized.products import Product, bias_scales
from onnxlint.analysis.facts.quantized.quantizers import (
    LATE_ATTRIBUTES,
    LINEAR,
    Quantizer,
    channel_axis,
    float_op,
    readers_of,
    scaling_of,
)
from onnxlint.analysis.facts.quantized.weights import Array, QuantizedWeights
from onnxlint.ir.graph import Node, Scope, Use, Value, operand
from onnxlint.model import arrays, tensors
from onnxlint.model.proto import AttributeProto, TensorProto
from onnxlint.precision import rewrites
from onnxlint.precision.assignment import Assignment
from onnxlint.repair.edits import Edits
from onnxlint.runtime.emulation.builder import FIRST_OPSET_WITH_AXES_INPUT

_RUNTIME_DOMAIN = "com.microsoft"
_SHIFT, _LARGEST_WEIGHT = 128, 127  # from int8 to uint8; of symmetric weights
_LARGEST_BIAS = 2**30  # which leaves the products room in int32
_LEAST_PEAK = 1e-12  # so that a row of zeros is not divided by zero


def requantize(edits: Edits, assignment: Assignment, wanted: Iterable[rewrites.Rewrite]) -> None:
    """Add the edits for these rewrites, and note in the assignment each value whose type changes."""
    rewriter = _Rewriter(edits, assignment)
    # Q/DQ pairs are dropped last, so that no other rewrite edits a node that is gone.
    for rewrite in sorted(dict.fromkeys(wanted), key=lambda rewrite: isinstance(rewrite, rewrites.DropPair)):
        rewriter.apply(rewrite)


class _Rewriter:
    def __init__(self, edits: Edits, assignment: Assignment) -> None:
        self.edits, self.assignment, self.model = edits, assignment, assignment.program.model
        self.parameters = Parameters(assignment.facts.constants, reads_large=True)
        self.weights = QuantizedWeights(self.parameters)
        self._shared: dict[tuple[Scope, str, bytes], Value] = {}

    def apply(self, rewrite: rewrites.Rewrite) -> None:
        match rewrite:
            case rewrites.SetAttribute(node, name, number):
                self.edits.set_integer(node, name, number)
            case rewrites.UseRuntimeOp(node):
                self.edits.proto(node).domain = _RUNTIME_DOMAIN
                self.edits.imports[_RUNTIME_DOMAIN] = 1
            case rewrites.Reshape(use, shape):
                self._store(use, np.resize(self._array(operand(use)), shape))
            case rewrites.ReadAsWritten(reader, writer):
                self._read_as_written(reader, writer)
            case rewrites.RescaleBias(product, keeps_integers):
                self._rescale_bias(product, np.array(bias_scales(product, self.parameters)), keeps_integers)
            case rewrites.StoreAsBytes(use):
                signed = (self.parameters.type_of(operand(use)) or "").startswith("int")
                self._store(use, self._array(operand(use)), "int8" if signed else "uint8")
            case rewrites.MakeUnsigned(quantizers):
                self._make_unsigned(quantizers)
            case rewrites.DropPair(writer):
                self._drop_pair(writer)
            case rewrites.ScalePerChannel(product, source, dtype):
                self._scale_per_channel(product, source(), dtype)
            case rewrites.ScalePerToken(node, products):
                self._scale_per_token(node, products)
            case rewrites.FloatActivations(node, products):
                for product in products:
                    self._compute_in_float(node.inputs[0], product)
                self.edits.remove(node.outputs[0])

    def _read_as_written(self, reader: Quantizer, writer: Quantizer) -> None:
        assert reader.scale_at and writer.scale
        self.edits.set_input(reader.scale_at, writer.scale)
        if writer.zero_point:
            self.edits.set_input(reader.zero_point_at, writer.zero_point)
        elif reader.zero_point:
            self._store(reader.zero_point_at, np.zeros(self._array(writer.scale).shape))
        for name in ("axis", "block_size") if reader.node.op in LINEAR else ():
            is_given = writer.node.op in LINEAR and writer.node.attribute(name)
            self.edits.set_integer(reader.node, name, writer.node.integer(name) if is_given else None)

    def _rescale_bias(self, product: Product, scales: Array, keeps_integers: bool = False) -> None:
        bias = product.bias
        assert bias and bias.integers_at
        if not keeps_integers:
            self._store(bias.integers_at, np.rint(self._real_bias(product) / scales))
        if bias.scale_at:
            self._set_parameters(bias, scales if scales.size > 1 else scales.reshape(()), 0, "int32", axis=-1)

    def _real_bias(self, product: Product) -> Array:
        assert product.bias
        scales = self.parameters.numbers(product.bias.scale) or bias_scales(product, self.parameters)
        integers = self._array(product.bias.integers).astype(np.float64)
        real: Array = (integers - np.array(self.parameters.zero_points(product.bias))) * np.array(scales)
        return real

    def _set_parameters(self, quantizer: Quantizer, scales: Array, zero_point: int, dtype: str, axis: int) -> None:
        assert quantizer.scale_at
        self._store(quantizer.scale_at, scales)
        if zero_point or quantizer.zero_point:
            shape = () if quantizer.node.op == "ConvInteger" else scales.shape
            self._store(quantizer.zero_point_at, np.full(shape, zero_point), dtype)
        if quantizer.node.op in LINEAR and scales.ndim:
            self.edits.set_integer(quantizer.node, "axis", axis % len(self.parameters.shape(quantizer.integers) or "?"))

    def _make_unsigned(self, quantizers: tuple[Quantizer, ...]) -> None:
        integers = quantizers[0].integers
        if integers.op == "QuantizeLinear" and integers.node:
            self.assignment.types[integers] = "uint8"
            self.edits.set_integer(integers.node, "output_dtype", None)
        elif integers.contents is not None and self._is_editable(integers):
            self._replace(integers, arrays.mapped(self.model, integers.contents, "uint8", _shifted), "uint8")
        else:  # runtimes fold this when they load the model
            wide = self._node("Add", self.edits.add_cast(integers, "int32"), self._constant(integers, _SHIFT, "int32"))
            shifted = self.edits.add_cast(wide, "uint8")
            for use in integers.uses:
                self.edits.set_input(use, shifted)
        for each in quantizers:
            if each.zero_point:
                zero_points = self._array(each.zero_point)
            else:
                has_own_scale = each.scale_at and each.scale_at.node is each.node
                zero_points = np.zeros(self._array(each.scale).shape if has_own_scale else ())
            self._store(each.zero_point_at, _shifted(zero_points), "uint8")

    def _drop_pair(self, writer: Quantizer) -> None:
        floats, dtype = self.edits.inputs(writer.node)[0], self.parameters.type_of(writer.tensor) or ""
        low, high = absorbed_clip_bounds(writer, self.assignment.facts)
        scope = writer.node.scope
        if low is not None:
            bound = [self._constant(writer.integers, low, dtype)] if low else []
            floats = self._node("Max" if low else "Relu", floats, *bound, scope=scope)
        if high is not None:
            floats = self._node("Min", floats, self._constant(writer.integers, high, dtype), scope=scope)
        for reader in readers_of(writer) or ():
            for use in self.edits.readers(reader.node.outputs[0]):
                self.edits.set_input(use, floats)
            self.edits.remove(reader.node.outputs[0])
        self.edits.remove(writer.integers)

    def _scale_per_channel(self, product: Product, source: Array, dtype: str) -> None:
        weights, axis = product.weights, channel_axis(product.node) % source.ndim
        assert weights.integers_at
        others = tuple(index for index in range(source.ndim) if index != axis)
        scales = np.abs(source).max(others).astype(np.float64) / _LARGEST_WEIGHT
        data_scale = self._array(product.data.scale).item() if product.bias and product.data else None
        if data_scale:
            biases = np.abs(self._real_bias(product)).reshape(-1)
            scales = np.maximum(scales, biases / (data_scale * _LARGEST_BIAS))
        scales = np.where(scales > np.finfo(np.float32).tiny, scales, 1).astype(np.float32)
        zero_point = _SHIFT if dtype == "uint8" else 0
        self._store(weights.integers_at, np.rint(source / np.expand_dims(scales, others)) + zero_point, dtype)
        if weights.integers.op == "QuantizeLinear":
            self.edits.remove(weights.integers)
        if data_scale:
            self._rescale_bias(product, data_scale * scales)
        if product.node.op == "ConvInteger":  # whose result is multiplied by them
            scales = scales.reshape(-1, *[1] * (source.ndim - 2))
        self._set_parameters(weights, scales, zero_point, dtype, axis)

    def _scale_per_token(self, node: Node, products: tuple[Product, ...]) -> None:
        edits, rows, scope = self.edits, node.inputs[0], node.scope
        magnitudes = self._node("Abs", rows, scope=scope)
        if scope.opsets.get("", 0) >= FIRST_OPSET_WITH_AXES_INPUT:
            peaks = self._node("ReduceMax", magnitudes, self._constant(magnitudes, [-1], "int64"))
        else:
            peaks = self._node("ReduceMax", magnitudes)
            assert peaks.node
            edits.set_attribute(peaks.node, AttributeProto(name="axes", type=AttributeProto.INTS, ints=[-1]))
        peaks = self._node("Max", peaks, self._constant(peaks, _LEAST_PEAK, "float32"))
        edits.set_input(Use(node, 0), self._node("Div", rows, peaks, scope=scope))
        for product in products:
            scaling = scaling_of(product.node)
            assert scaling
            result = scaling.node.outputs[0]
            readers = edits.readers(result)
            restored = self._node("Mul", result, peaks)
            for use in readers:
                edits.set_input(use, restored)

    def _compute_in_float(self, data: Value, product: Product) -> None:
        edits, node, scaling = self.edits, product.node, scaling_of(product.node)
        assert scaling
        result = self._node(float_op(node), data, self._dequantized(product), scope=node.scope)
        assert result.node
        edits.proto(result.node).attribute.extend(node.proto.attribute)
        for use in edits.readers(scaling.node.outputs[0]):
            edits.set_input(use, result)
        for value in (scaling.node.outputs[0], *scaling.node.inputs, node.outputs[0]):
            edits.remove(value)

    def _dequantized(self, product: Product) -> Value:
        """Add a DequantizeLinear for the weights of a MatMulInteger or ConvInteger, and return its result."""
        weights, scope = product.weights, product.node.scope
        scales = self._array(weights.scale)
        scales = scales.reshape(-1 if scales.size > 1 else ())
        zero_points = np.resize(self._array(weights.zero_point) if weights.zero_point else 0, scales.shape)
        result = self.edits.add_value(scope, f"{weights.integers.name}_float32", "float32")
        dtype = self.parameters.type_of(weights.integers) or ""
        parameters = self._constant(result, scales, "float32"), self._constant(result, zero_points, dtype)
        node = self.edits.add_node("DequantizeLinear", [weights.integers, *parameters], result)
        if scales.ndim:
            rank = len(self.parameters.shape(weights.integers) or "?")
            self.edits.set_integer(node, "axis", channel_axis(product.node) % rank)
            if scope.opsets.get("", 0) < LATE_ATTRIBUTES["axis"]:
                self.apply(rewrites.UseRuntimeOp(node))
        return result

    def _array(self, value: Value | None) -> Array:
        array = self.weights.array(value)
        assert array is not None  # the rule has made sure
        return array

    def _is_editable(self, value: Value) -> bool:
        is_external = value.tensor is not None and tensors.is_bulk_external(value.tensor)
        return not is_external and not self.assignment.is_pinned(value)

    def _store(self, use: Use, array: Array, dtype: str | None = None) -> None:
        """Make an input read these numbers. Its constant is overwritten if nothing else reads it."""
        old = use.node.input(use.slot)
        dtype = dtype or (old and self.parameters.type_of(old)) or ""
        tensor = arrays.tensor_of(self.model, array, dtype)
        is_alike = old and old.contents is not None and old.contents.dims == tensor.dims
        if old and is_alike and len(old.uses) == 1 and self._is_editable(old):
            self._replace(old, tensor, dtype)
        else:
            stem = old.name if old else f"{use.node.outputs[0].name}_zero_point"
            self.edits.set_input(use, self._shared_constant(use.node.scope, f"{stem}_{dtype}", tensor))

    def _replace(self, value: Value, tensor: TensorProto, dtype: str) -> None:
        self.edits.set_tensor(value, tensor)
        self.assignment.types[value] = dtype

    def _constant(self, beside: Value, numbers: float | list[int] | Array, dtype: str) -> Value:
        tensor = arrays.tensor_of(self.model, np.array(numbers), dtype)
        return self._shared_constant(beside.scope, f"onnxlint_{dtype}_constant", tensor)

    def _shared_constant(self, scope: Scope, stem: str, tensor: TensorProto) -> Value:
        if (key := (scope, stem, tensor.SerializeToString())) not in self._shared:
            self._shared[key] = self.edits.add_constant(scope, stem, tensor)
        return self._shared[key]

    def _node(self, op: str, *inputs: Value, scope: Scope | None = None) -> Value:
        """Add a node and return its result, which has the type of the first input and by default its scope."""
        first = inputs[0]
        dtype = self.edits.new_types.get(first) or self.parameters.type_of(first)
        result = self.edits.add_value(scope or first.scope, f"{self.edits.name(first)}_{op.lower()}", dtype)
        self.edits.add_node(op, list(inputs), result)
        return result


def _shifted(integers: Array) -> Array:
    return integers.astype(np.int16) + _SHIFT
