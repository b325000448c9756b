"""Read the shapes and numbers of scales and zero points, in their stored order and without NumPy."""

import sys
from array import array
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any

from onnxlint.analysis.facts.constants import ConstantAnalysis
from onnxlint.analysis.facts.quantized.quantizers import QDQ_OPS, Quantizer
from onnxlint.ir.constraints import cast_source, type_sources
from onnxlint.ir.graph import Value
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.model import float8, tensors
from onnxlint.model.dtypes import BITS, FLOATS, INT_RANGES, NAMES, NUMBERS, holds_all_values_of
from onnxlint.model.proto import TensorProto
from onnxlint.ops import traits

Shape = tuple[int | None, ...]
PACKED_RANGES = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}
QUANTIZED_INT_RANGES = INT_RANGES | PACKED_RANGES  # the least and the greatest integer of each type


class QuantParameterReader:
    """Reads the constants of a quantised model: mostly scales and zero points, but also weights."""

    def __init__(self, constants: ConstantAnalysis, *, reads_large: bool = False) -> None:
        """Make a reader. Unless `reads_large` is set, `read_numbers` gives None for a large tensor.

        A large tensor has more than `tensors.SMALL` elements.
        """
        self._constants, self._reads_large = constants, reads_large
        self.model, self.type_of = constants.model, constants.types.intended
        # The constant that a value is a copy of, perhaps in another type.
        self.stored: MemoizedValueFunction[Value | None] = MemoizedValueFunction(
            _cast_or_identity_source, self._stored_value_behind_casts, None
        )
        self.shape: MemoizedValueFunction[Shape | None] = MemoizedValueFunction(
            _operand_with_same_shape, self._infer_shape, None
        )
        self._small: dict[Value, Sequence[float] | None] = {}

    def read_numbers(self, value: Value | None) -> Sequence[float] | None:
        """A constant's elements in order. None if it is no constant, or is too large to be read."""
        if value is None or (stored := self.stored(value)) is None:
            return None
        if value not in self._small:
            assert stored.stored_tensor is not None
            if tensors.element_count(stored.stored_tensor) > tensors.SMALL:
                return self.read_numbers_of_any_size(value) if self._reads_large else None
            self._small[value] = self.read_numbers_of_any_size(value)
        return self._small[value]

    def read_numbers_of_any_size(self, value: Value) -> Sequence[float] | None:
        """A constant's elements in order, however many there are. None if they cannot be read."""
        if (stored := self.stored(value)) is None or stored.stored_tensor is None or not self.is_readable(value):
            return None
        dtype, size = stored.stored_type or "", tensors.element_count(stored.stored_tensor)
        if not holds_all_values_of(self.type_of(value) or dtype, dtype):
            return [self._constants.uniform_number(value) or 0] * size
        chunks = tensors.raw_data_chunks(self.model, _as_uint8_if_packed_or_float8(stored.stored_tensor))
        if dtype in float8.FORMATS:
            return array("f", map(float8.float8_decoding_table(dtype).__getitem__, b"".join(chunks)))
        if dtype not in NUMBERS:
            return unpack_sub_byte_integers(b"".join(chunks), BITS[dtype], signed=dtype.startswith("int"))[:size]
        numbers: array[Any] = array(_array_module_typecode(dtype))
        for chunk in chunks:
            if dtype == "float32" and sys.byteorder == "little":  # as are most scales, of which there may be millions
                numbers.frombytes(chunk)
            else:
                numbers.fromlist(list(tensors.unpack_raw_data(chunk, dtype)))  # `extend` would append them one by one
        return numbers

    def zero_points(self, quantizer: Quantizer) -> Sequence[float] | None:
        """The quantiser's zero points, or a single 0 if it omits them."""
        return self.read_numbers(quantizer.zero_point) if quantizer.zero_point else (0,)

    def dequantized_range(
        self, quantizer: Quantizer, of: tuple[float, float] | None = None
    ) -> tuple[float, float] | None:
        """The (low, high) real numbers that a range of integers dequantises to.

        `of` is that range, by default all of the integer type. None unless the quantiser has a single, constant scale.
        """
        scales, zero_points = self.read_numbers(quantizer.scale), self.zero_points(quantizer)
        levels = of or QUANTIZED_INT_RANGES.get(self.type_of(quantizer.quantized_tensor) or "")
        if not (scales and zero_points and levels) or len(scales) > 1:
            return None
        low, high = ((level - zero_points[0]) * scales[0] for level in levels)
        return min(low, high), max(low, high)

    def is_readable(self, value: Value) -> bool:
        """Whether this is a constant whose numbers can be read.

        If it is a narrowing Cast of a stored tensor, that tensor must be small and hold one repeated number.
        """
        if (stored := self.stored(value)) is None or stored.stored_tensor is None:
            return False
        if not holds_all_values_of(self.type_of(value) or stored.stored_type or "", stored.stored_type or ""):
            return (
                tensors.element_count(stored.stored_tensor) <= tensors.SMALL
                and self._constants.uniform_number(value) is not None
            )
        return tensors.is_readable(self.model, _as_uint8_if_packed_or_float8(stored.stored_tensor))

    def is_constant_safe_for_rewrites(self, value: Value | None) -> bool:
        """Whether this is a constant that a rewrite can rely on: readable, not float8, and not overridable."""
        if value is None or (stored := self.stored(value)) is None or (stored.stored_type or "").startswith("float8"):
            return False
        return self.is_readable(value) and not (stored.is_model_input and self.model.allows_overriding_initializers)

    def _stored_value_behind_casts(self, value: Value) -> Value | None:
        return (
            value
            if value.full_stored_tensor is not None
            else next(map(self.stored, _cast_or_identity_source(value)), None)
        )

    def _infer_shape(self, value: Value) -> Shape | None:
        if value.full_stored_tensor is not None:
            return tuple(value.full_stored_tensor.dims)
        shape = next(map(self.shape, _operand_with_same_shape(value)), None)
        return _declared_shape(value) if shape is None else shape


def zip_broadcasting(*parameters: Sequence[float]) -> Iterator[tuple[float, ...]]:
    """Zip lists of scales or zero points, repeating a single number to match the longest list."""
    return islice(zip(*map(cycle, parameters), strict=False), max(map(len, parameters)))


def unpack_sub_byte_integers(raw: bytes, bits: int, *, signed: bool) -> "array[int]":
    """Unpack integers of `bits` bits each from the bytes `raw`, starting at each byte's lowest bits."""
    per_byte, span = 8 // bits, 1 << bits
    spread = bytearray(len(raw) * per_byte)
    for place in range(per_byte):
        fields = ((byte >> place * bits) % span for byte in range(256))
        table = bytes((field - span) % 256 if signed and field >= span // 2 else field for field in fields)
        spread[place::per_byte] = raw.translate(table)
    return array("b" if signed else "B", spread)


def _array_module_typecode(dtype: str) -> str:
    """The type code under which Python's `array` module can hold this type's numbers.

    The module lacks 16-bit floats and bools, so they get the codes of float32 and uint8.
    """
    if dtype in FLOATS - {"float64"}:
        return "f"
    return "B" if dtype == "bool" else tensors.STRUCT_CODES[dtype]


def _as_uint8_if_packed_or_float8(tensor: TensorProto) -> TensorProto:
    """The tensor, declared as bytes if its elements are float8 or packed integers."""
    dtype = NAMES.get(tensor.data_type, "")
    return tensors.reinterpret_as_uint8(tensor) if dtype not in NUMBERS and BITS.get(dtype) in (2, 4, 8) else tensor


def _cast_or_identity_source(value: Value) -> list[Value]:
    """The input of the Cast or Identity that produces this value, as a list of one. Otherwise empty.

    For an input of a function, it is the argument that the caller passes.
    """
    if source := cast_source(value):
        return [source]
    is_copy = value.producer_op == "Identity" or (value.is_input and value.scope.is_function)
    return type_sources(value)[:1] if is_copy else []


def _operand_with_same_shape(value: Value) -> list[Value]:
    """A list of the one operand whose shape this value is known to keep, or an empty list."""
    node = value.node
    if node and value is node.outputs[0] and node.input(0):
        keeps_shape = node.op in QDQ_OPS or node.op in traits.QUANTIZERS
        if keeps_shape or (node.op in traits.ELEMENTWISE and len(node.inputs) == 1):
            return node.inputs[:1]
    return _cast_or_identity_source(value)


def _declared_shape(value: Value) -> Shape | None:
    sizes = value.declared_axis_sizes
    return None if sizes is None else tuple(size if size > 0 else None for size in sizes)
