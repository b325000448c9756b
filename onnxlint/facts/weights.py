"""Quantised weights as arrays. This module imports NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.facts.idioms.quantizers import Quantizer, writer_of
from onnxlint.facts.parameters import LEVELS, Parameters, unpack_bits
from onnxlint.ir.graph import Value
from onnxlint.model import tensors
from onnxlint.model.arrays import chunks_of
from onnxlint.model.dtypes import NUMBERS

Array = NDArray[Any]


class QuantizedWeights:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters

    def array(self, value: Value | None) -> Array | None:
        """A constant of any size. Packed integers take a byte each."""
        stored = value and self.parameters.stored(value)
        if value is None or stored is None or (tensor := stored.tensor) is None:
            return None
        dtype, model = stored.stored_type, self.parameters.model
        if dtype in NUMBERS and dtype == self.parameters.type_of(value) and tensors.is_readable(model, tensor):
            numbers = np.concatenate(list(chunks_of(model, tensor)) or [np.zeros(0)])
        elif (listed := self.parameters.all_numbers(value)) is not None and not (dtype or "").startswith("float8"):
            numbers = np.asarray(listed)
        else:
            return None
        return numbers.reshape(tensor.dims)

    def integers(self, quantizer: Quantizer) -> Array | None:
        """Those that are stored, or that a QuantizeLinear makes of stored floats."""
        if (writer := writer_of(quantizer.integers)) is None or writer.node.op != "QuantizeLinear":
            return self.array(quantizer.integers)
        floats, levels = self.array(writer.tensor), LEVELS.get(self.parameters.type_of(writer.integers) or "")
        if floats is None or levels is None or not (spread := self.spread(writer, floats.shape)):
            return None
        with np.errstate(all="ignore"):
            integers: Array = np.nan_to_num(np.rint(floats / spread[0]) + spread[1]).clip(*levels)
        return integers.astype(np.int32)

    def dequantized(self, quantizer: Quantizer, stored: Value) -> tuple[Array, Array] | None:
        """The real numbers that these stored integers stand for, and their steps. Packed ones come as [K, N]."""
        if (integers := self.array(stored)) is None:
            return None
        if quantizer.node.op == "MatMulNBits":
            return self._unpacked(quantizer, integers)
        if (spread := self.spread(quantizer, integers.shape)) is None:
            return None
        with np.errstate(all="ignore"):
            return ((integers - spread[1]) * spread[0]).astype(np.float32), spread[0]

    def _unpacked(self, quantizer: Quantizer, packed: Array) -> tuple[Array, Array] | None:
        node, scales, zero_points = quantizer.node, self.array(quantizer.scale), self.array(quantizer.zero_point)
        bits, rows, columns = node.integer("bits", 4), node.integer("K"), node.integer("N")
        if scales is None or packed.ndim != 3 or node.input(4) or node.integer("weight_prepacked"):
            return None

        def fields(array: Array) -> Array:
            return np.array(unpack_bits(array.tobytes(), bits, signed=False)).reshape(columns, -1)

        def by_row(array: Array) -> Array:
            return array.reshape(columns, -1).repeat(quantizer.block, 1)[:, :rows].T.astype(np.float32)

        if zero_points is not None and zero_points.dtype == np.uint8:
            zero_points = fields(zero_points)
        centres = 2 ** (bits - 1) if zero_points is None else by_row(zero_points)
        return (fields(packed)[:, :rows].T.astype(np.float32) - centres) * by_row(scales), by_row(scales)

    def spread(self, quantizer: Quantizer, shape: tuple[int, ...]) -> tuple[Array, Array] | None:
        """The scales and zero points, shaped to broadcast against a tensor of this shape."""
        scales = self.array(quantizer.scale)
        zero_points = self.array(quantizer.zero_point) if quantizer.zero_point else np.zeros(())
        if scales is None or zero_points is None:
            return None
        try:
            return _spread(scales, quantizer, shape), _spread(zero_points.astype(np.float32), quantizer, shape)
        except (ValueError, IndexError):  # `invalid-quantization` says why
            return None


def _spread(numbers: Array, quantizer: Quantizer, shape: tuple[int, ...]) -> Array:
    axis = quantizer.axis or 0
    if numbers.size == 1:
        return numbers.reshape(())
    if quantizer.block:
        return np.broadcast_to(numbers.take(np.arange(shape[axis]) // quantizer.block, axis), shape)
    along_axis = [1] * len(shape)
    along_axis[axis] = shape[axis]
    return numbers.reshape(along_axis)
