"""Read quantised weights as arrays, and dequantise them. This module imports NumPy."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxlint.analysis.facts.quantized.parameters import (
    QUANTIZED_INT_RANGES,
    QuantParameterReader,
    unpack_sub_byte_integers,
)
from onnxlint.analysis.facts.quantized.quantizers import (
    Quantizer,
    all_quantizers,
    producing_quantizer,
    weight_scale_use_after_bias_add,
)
from onnxlint.ir.constraints import type_sources
from onnxlint.ir.flow import reachable_from
from onnxlint.ir.graph import Node, Program, Value
from onnxlint.model import tensors
from onnxlint.model.arrays import as_float32, read_first_numbers
from onnxlint.model.dtypes import HALVES, NUMBERS
from onnxlint.ops import traits
from onnxlint.ops.record import QuantizedInputSlots

Array = NDArray[Any]
# What MatMulBnb4's codes stand for, by its `quant_type`: a float of four bits, or quantiles of a normal curve.
_FP4 = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4], np.float32)
_NF4 = [-1, -0.6961928, -0.5250731, -0.3949175, -0.2844414, -0.1847734, -0.09105, 0]
_NF4 += [0.0795803, 0.1609302, 0.2461123, 0.3379152, 0.4407098, 0.562617, 0.7229568, 1]
_BNB4_LEVELS = (np.concatenate([_FP4, -_FP4]), np.array(_NF4, np.float32))
_HALF_SCALE_STEP_ERROR = (
    2e-5  # a step in float16 may be a subnormal number, whose error adds up to this over the integers
)


class QuantizedConstant(NamedTuple):
    """A stored tensor of quantised integers, with the node that reads it."""

    integers: Value
    node: Node
    quantizer: Quantizer | None  # None for an op that keeps its parameters in a way of its own

    @property
    def scale_and_zero_point_inputs(self) -> list[Value]:
        """The inputs that hold the tensor's scales and zero points."""
        if self.quantizer is None:
            return self.node.inputs[2:4]
        return [value for value in (self.quantizer.scale, self.quantizer.zero_point) if value]


@dataclass(frozen=True)
class DequantizedArray:
    """A constant's real numbers, the quantisation step of each, and which of them may have been clipped.

    The arrays of steps and of clipping flags broadcast against `numbers`. All three are computed on request, so that a
    large weight can be processed in parts.
    """

    stored: Array
    scales: Array | None = None  # None for floats. These three arrays broadcast against the stored numbers.
    zero_points: Array | None = None
    spacing: Array | None = None  # between neighbouring levels before they are scaled, if that is not 1
    has_half_scale: bool = False
    ends: tuple[float, ...] = ()  # the lowest and the highest level in the whole constant

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def has_step_sizes(self) -> bool:
        return self.scales is not None

    @cached_property
    def numbers(self) -> Array:
        """The dequantised numbers as float32. Floats that were never quantised are returned as they are."""
        if self.scales is None:
            return self.stored
        numbers = self.stored.astype(np.float32)
        with np.errstate(all="ignore"):
            if self.zero_points is not None:
                numbers -= self.zero_points
            numbers *= self.scales
        return numbers

    @property
    def step_sizes(self) -> Array:
        """The distance between neighbouring quantisation levels, as real numbers. 0 for unquantised floats."""
        if self.scales is None:
            return np.zeros((), np.float32)
        steps = np.abs(self.scales) if self.spacing is None else np.abs(self.scales) * self.spacing
        return np.asarray(steps + np.float32(_HALF_SCALE_STEP_ERROR) if self.has_half_scale else steps)

    @property
    def is_at_extreme_level(self) -> Array:
        """A boolean array that marks the numbers at the constant's lowest or highest quantised level.

        Quantisation may have clipped these, so the original numbers may lie far beyond.
        """
        if not self.ends:
            return np.zeros((), bool)
        return np.asarray((self.stored == self.ends[0]) | (self.stored == self.ends[1]))

    def select_elements(self, index: Any) -> "DequantizedArray":
        """A copy with only the elements that a NumPy index selects."""

        def selected(array: Array | None) -> Array | None:
            if array is None or not array.ndim:
                return array
            return np.asarray((array if array.shape == self.shape else np.broadcast_to(array, self.shape))[index])

        scales, zero_points, spacing = map(selected, (self.scales, self.zero_points, self.spacing))
        return DequantizedArray(
            np.asarray(self.stored[index]), scales, zero_points, spacing, self.has_half_scale, self.ends
        )


def quantized_constants(
    parameters: QuantParameterReader, program: Program
) -> Iterator[tuple[Value, QuantizedConstant]]:
    """Each stored tensor of quantised numbers, including embedding tables that are read through a Gather."""

    def data_movement_source(value: Value) -> list[Value]:
        return type_sources(value)[:1] if value.producer_op in traits.MOVES else []

    for quantizer in all_quantizers(program):
        origin = reachable_from([quantizer.quantized_tensor], data_movement_source)[-1]
        if quantizer.integer_input_use and parameters.stored(origin):
            if quantizer.slots.scale is None and quantizer.axis is not None and not quantizer.scale_use:
                quantizer = quantizer._replace(scale_use=weight_scale_use_after_bias_add(quantizer.node))
            yield origin, QuantizedConstant(origin, quantizer.node, quantizer)
    for node in program.nodes_with_op(*traits.QUANTIZED_WEIGHTS - traits.LAYOUTS.keys()):
        if (weights := node.input(0 if traits.has_trait(node.op, "indexes") else 1)) and parameters.stored(weights):
            yield weights, QuantizedConstant(weights, node, None)


class QuantizedWeightReader:
    """Reads a model's quantised weights, scales and zero points as NumPy arrays."""

    def __init__(self, parameters: QuantParameterReader) -> None:
        self.parameters = parameters

    def read_array(self, value: Value | None) -> Array | None:
        """A constant as an array, or None if it cannot be read. Packed integers take a byte each."""
        stored = value and self.parameters.stored(value)
        if value is None or stored is None or (tensor := stored.stored_tensor) is None:
            return None
        dtype, model = stored.stored_type, self.parameters.model
        if dtype in NUMBERS and dtype == self.parameters.type_of(value) and tensors.is_readable(model, tensor):
            numbers = read_first_numbers(model, tensor, tensors.element_count(tensor))
        else:
            listed = self.parameters.read_numbers_of_any_size(value)
            if listed is None or (dtype or "").startswith("float8"):
                return None
            numbers = np.asarray(listed)
        return numbers.reshape(tensor.dims)

    def read_quantized_integers(self, quantizer: Quantizer) -> Array | None:
        """The quantised integers of a weight: as stored, or as a QuantizeLinear makes them of stored floats."""
        if (writer := producing_quantizer(quantizer.quantized_tensor)) is None or writer.node.op != "QuantizeLinear":
            return self.read_array(quantizer.quantized_tensor)
        floats = self.read_array(writer.float_input_or_integers)
        levels = QUANTIZED_INT_RANGES.get(self.parameters.type_of(writer.quantized_tensor) or "")
        if (
            floats is None
            or levels is None
            or not (spread := self.broadcast_scale_and_zero_point(writer, floats.shape))
        ):
            return None
        with np.errstate(all="ignore"):
            integers: Array = np.nan_to_num(np.rint(floats / spread[0]) + spread[1]).clip(*levels)
        return integers.astype(np.int32)

    def dequantize(self, constant: QuantizedConstant) -> DequantizedArray | None:
        """The constant's real numbers, or None if they cannot be read. Packed MatMul weights come as [K, N]."""
        if (integers := self.read_array(constant.integers)) is None or not integers.size:
            return None
        node, quantizer = constant.node, constant.quantizer
        try:
            if node.op == "MatMulBnb4":
                return self._dequantize_bnb4(node, integers)
            if node.op == "GatherBlockQuantized":
                return self._dequantize_gather_table(node, integers)
            if quantizer and node.op == "MatMulNBits":
                return self._dequantize_matmul_nbits(quantizer, integers)
        except (ValueError, IndexError, ZeroDivisionError):  # the shapes do not fit, and the runtime will refuse them
            return None
        spread = self.broadcast_scale_and_zero_point(quantizer, integers.shape) if quantizer else None
        return (
            _make_dequantized_array(integers, *spread, self._has_16_bit_scale(constant.scale_and_zero_point_inputs))
            if spread
            else None
        )

    def _has_16_bit_scale(self, parameters: list[Value]) -> bool:
        return any((stored := self.parameters.stored(value)) and stored.stored_type in HALVES for value in parameters)

    def _dequantize_matmul_nbits(self, quantizer: Quantizer, packed: Array) -> DequantizedArray | None:
        node = quantizer.node
        scales = self.read_array(quantizer.scale)
        zero_points = self.read_array(quantizer.zero_point)
        bits, rows, columns = node.int_attribute("bits", 4), node.int_attribute("K"), node.int_attribute("N")
        if scales is None or packed.ndim != 3 or node.input(4) or node.int_attribute("weight_prepacked"):
            return None

        def expand_blocks_to_weight_shape(array: Array) -> Array:
            return np.ascontiguousarray(as_float32(array.reshape(columns, -1)).T).repeat(quantizer.block, 0)[:rows]

        if zero_points is not None and zero_points.dtype == np.uint8:
            zero_points = _unpack_last_axis(zero_points, bits)
        centres = (
            np.array(2 ** (bits - 1), np.float32) if zero_points is None else expand_blocks_to_weight_shape(zero_points)
        )
        integers = _unpack_first_axis(np.ascontiguousarray(packed.reshape(columns, -1).T), bits)[:rows]
        return _make_dequantized_array(
            integers, expand_blocks_to_weight_shape(scales), centres, self._has_16_bit_scale(node.inputs[2:3])
        )

    def _dequantize_gather_table(self, node: Node, integers: Array) -> DequantizedArray | None:
        scales, zero_points = self.read_array(node.input(2)), self.read_array(node.input(3))
        if scales is None:
            return None
        bits, centre = node.int_attribute("bits", 4), 0
        if self.parameters.type_of(node.inputs[0]) == "uint8":
            integers, centre = _unpack_last_axis(integers, bits), 2 ** (bits - 1)
            zero_points = None if zero_points is None else _unpack_last_axis(zero_points, bits)[..., : scales.shape[-1]]
        blocks = Quantizer(
            node,
            QuantizedInputSlots(0, 2, 3),
            None,
            node.int_attribute("quantize_axis", 1),
            node.int_attribute("block_size", 128),
        )
        centres = np.array(centre if zero_points is None else zero_points, np.float32)
        spread = (_shape_quant_params_to_broadcast(each, blocks, integers.shape) for each in (scales, centres))
        return _make_dequantized_array(integers, next(spread), next(spread), self._has_16_bit_scale(node.inputs[2:3]))

    def _dequantize_bnb4(self, node: Node, packed: Array) -> DequantizedArray | None:
        """Dequantise MatMulBnb4's weights. Each 4-bit code stands for a fraction of its block's largest magnitude.

        The first code of a byte lies in its high bits.
        """
        if (peaks := self.read_array(node.input(2))) is None:
            return None
        rows, columns = node.int_attribute("K"), node.int_attribute("N")
        levels = _BNB4_LEVELS[node.int_attribute("quant_type")]
        codes = _unpack_last_axis(packed, 4).reshape(-1, 2)[:, ::-1].ravel()[: rows * columns]
        peaks = peaks.astype(np.float32).ravel().repeat(node.int_attribute("block_size"))[: rows * columns]
        ordered = np.unique(levels)
        gaps = np.diff(ordered, prepend=ordered[0], append=ordered[-1])
        steps = np.maximum(gaps[:-1], gaps[1:])[np.searchsorted(ordered, levels)]
        shares, peaks, steps = (each.reshape(columns, rows).T for each in (levels[codes], peaks, steps[codes]))
        return DequantizedArray(shares, peaks, spacing=steps)

    def broadcast_scale_and_zero_point(
        self, quantizer: Quantizer, shape: tuple[int, ...]
    ) -> tuple[Array, Array] | None:
        """The scales and zero points, shaped to broadcast against a tensor of this shape."""
        scales = self.read_array(quantizer.scale)
        zero_points = self.read_array(quantizer.zero_point) if quantizer.zero_point else np.zeros(())
        if scales is None or zero_points is None:
            return None
        try:
            return _shape_quant_params_to_broadcast(scales, quantizer, shape), _shape_quant_params_to_broadcast(
                zero_points.astype(np.float32), quantizer, shape
            )
        except (ValueError, IndexError):  # `invalid-quantization` says why
            return None


def _unpack_last_axis(packed: Array, bits: int) -> Array:
    """The unsigned numbers that are packed into bytes along the last axis, lowest bits first."""
    return np.asarray(unpack_sub_byte_integers(packed.tobytes(), bits, signed=False)).reshape(*packed.shape[:-1], -1)


def _unpack_first_axis(packed: Array, bits: int) -> Array:
    """Unpack a matrix of `bits`-bit unsigned integers that are packed into bytes along its first axis.

    Each row of bytes gives several rows of numbers, lowest bits first.
    """
    packed = packed.view(np.uint8)
    rows = [(packed >> place * bits) & (1 << bits) - 1 for place in range(8 // bits)]
    return np.stack(rows, axis=1).reshape(-1, packed.shape[1])


def _make_dequantized_array(
    integers: Array, scales: Array, zero_points: Array, has_half_scale: bool
) -> DequantizedArray:
    """Make the `DequantizedArray` that stands for `(integers - zero_points) * scales`.

    Raises `ValueError` if the scales or zero points do not broadcast against the integers.
    """
    if np.broadcast_shapes(integers.shape, scales.shape, zero_points.shape) != integers.shape:
        raise ValueError("there are more parameters than integers")
    with np.errstate(all="ignore"):
        scales = as_float32(scales)
    low, high = integers.min().item(), integers.max().item()
    ends = (low, high) if low < high or integers.size == 1 else ()  # a weight of one level is wiped out, not clipped
    return DequantizedArray(integers, scales, zero_points if zero_points.any() else None, None, has_half_scale, ends)


def _shape_quant_params_to_broadcast(numbers: Array, quantizer: Quantizer, shape: tuple[int, ...]) -> Array:
    """Reshape or repeat scales or zero points so that they broadcast against a tensor of this shape."""
    axis = quantizer.axis or 0
    if numbers.size == 1:
        return numbers.reshape(())
    if quantizer.block:
        return np.broadcast_to(numbers.take(np.arange(shape[axis]) // quantizer.block, axis), shape)
    along_axis = [1] * len(shape)
    along_axis[axis] = shape[axis]
    return numbers.reshape(along_axis)
