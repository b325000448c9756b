"""Inspect and convert tensors of any size, a chunk at a time. This module imports numpy."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.model import tensors
from onnxlint.model.dtypes import BITS, CODES, NAMES, nearest_bfloat16_bits
from onnxlint.model.model import Model
from onnxlint.model.payloads import DATA_FIELDS, RAW_DATA, LazyBytes, TensorPayload
from onnxlint.model.proto import TensorProto, copy_of

_HALF_EXPONENT = 0x7C00  # all its bits are set in an infinity or a NaN


def _decode_raw_data(raw: bytes, dtype: str) -> NDArray[Any]:
    array: NDArray[Any] = np.frombuffer(raw, "<" + tensors.STRUCT_CODES[dtype])
    return (array.astype("<u4") << 16).view("<f4") if dtype == "bfloat16" else array


def bfloat16_bits(array: NDArray[Any]) -> NDArray[Any]:
    """The bit pattern of the bfloat16 nearest to each number, as uint32. Ties go to even; NaN is not handled."""
    bits: NDArray[Any] = nearest_bfloat16_bits(array.astype("<f4").view("<u4"))
    return bits


def encode_raw_data(array: NDArray[Any], dtype: str) -> bytes:
    """The array's numbers converted to `dtype`, as the bytes that a tensor's `raw_data` holds."""
    with np.errstate(all="ignore"):
        if dtype != "bfloat16":
            return array.astype("<" + tensors.STRUCT_CODES[dtype]).tobytes()
        return np.where(np.isnan(array), 0x7FC0, bfloat16_bits(array)).astype("<u2").tobytes()


def read_array_chunks(model: Model, tensor: TensorProto) -> Iterator[NDArray[Any]]:
    """A readable tensor's numbers as a series of flat arrays. bfloat16 comes as float32."""
    return (_decode_raw_data(raw, NAMES[tensor.data_type]) for raw in tensors.raw_data_chunks(model, tensor))


def read_first_numbers(model: Model, tensor: TensorProto, count: int) -> NDArray[Any]:
    """The first `count` numbers of a readable tensor as a flat array, read without loading the rest."""
    numbers, filled = np.zeros(0), 0
    for chunk in read_array_chunks(model, tensor):
        if not filled:
            if len(chunk) >= count:
                return chunk[:count]
            numbers = np.empty(count, chunk.dtype)
        wanted = chunk[: count - filled]
        numbers[filled : filled + len(wanted)] = wanted
        if (filled := filled + len(wanted)) == count:
            break
    return numbers[:filled]


def as_float32(array: NDArray[Any]) -> NDArray[Any]:
    """Convert the array to float32. A large, finite float16 array uses bit shifts, which beat NumPy's cast."""
    if array.dtype != np.float16 or array.size <= tensors.SMALL:
        return np.asarray(array, np.float32)
    bits = array.view(np.int16)
    if (bits & _HALF_EXPONENT).max() == _HALF_EXPONENT:
        return array.astype(np.float32)
    wide = bits.astype(np.int32).view(np.uint32)
    wide <<= 13
    wide &= 0x8FFFE000  # the sign, and float16's exponent and fraction in the places of float32's
    floats = wide.view(np.float32)
    floats *= 2.0**112  # the difference between the two exponents' biases
    return floats


def extremes_changed_by_cast(model: Model, tensor: TensorProto, target: str) -> list[float]:
    """A sample of the tensor's numbers that a cast to `target` would change.

    From each chunk of data it takes the least such number, the greatest, and the nearest to zero.
    """
    found: list[float] = []
    for array in read_array_chunks(model, tensor):
        with np.errstate(all="ignore"):
            back = _decode_raw_data(encode_raw_data(array, target), target)
            changed = array[(back.astype(array.dtype) != array) | (back != array)]
        if target in ("float16", "bfloat16", "float32", "float64"):
            changed = changed[changed == changed]  # NaN stays NaN
        if changed.size:
            found += [changed.min().item(), changed.max().item(), changed[np.abs(changed).argmin()].item()]
    return found


def copy_without_data(tensor: TensorProto, dtype: str) -> TensorProto:
    """A copy of the tensor with element type `dtype` and no data."""
    copy = copy_of(tensor)
    for field in (*DATA_FIELDS.values(), "external_data", "data_location"):
        copy.ClearField(field)
    copy.data_type = CODES[dtype]
    return copy


def convert_tensor(model: Model, tensor: TensorProto, target: str) -> TensorProto:
    """An inline copy of a readable tensor in the type `target`. A large one is converted only when it is written."""
    return transform_tensor(model, tensor, target, lambda array: array)


def transform_tensor(
    model: Model, tensor: TensorProto, target: str, change: Callable[[NDArray[Any]], NDArray[Any]]
) -> TensorProto:
    """A copy of the tensor in type `target`, with `change` applied to each chunk of its numbers."""
    copy = copy_without_data(tensor, target)
    return _attach_data(
        model,
        copy,
        target,
        lambda: (encode_raw_data(change(array), target) for array in read_array_chunks(model, tensor)),
    )


def tensor_from_array(model: Model, array: NDArray[Any], dtype: str) -> TensorProto:
    """Make a nameless tensor of type `dtype` from an array."""
    raw = _pack_sub_byte_integers(array, BITS[dtype]) if BITS[dtype] < 8 else encode_raw_data(array, dtype)
    return _attach_data(model, TensorProto(dims=array.shape), dtype, lambda: iter([raw]))


def _pack_sub_byte_integers(integers: NDArray[Any], bits: int) -> bytes:
    """Pack integers of fewer than 8 bits into bytes, lowest bits first."""
    fields = np.unpackbits(
        integers.astype(np.int8).view(np.uint8).reshape(-1, 1), axis=1, count=bits, bitorder="little"
    )
    return np.packbits(fields, bitorder="little").tobytes()


def _attach_data(model: Model, tensor: TensorProto, dtype: str, chunks: Callable[[], Iterator[bytes]]) -> TensorProto:
    """Give the tensor this element type and data, and return it. Large data is generated only when it is written."""
    tensor.data_type, elements = CODES[dtype], tensors.element_count(tensor)
    if elements <= tensors.SMALL:
        tensor.raw_data = b"".join(chunks())
    else:
        tensor.raw_data = model.payloads.add(
            TensorPayload(RAW_DATA, LazyBytes(tensors.declared_byte_size(tensor), chunks))
        )
    return tensor


def range_preserving_sample(model: Model, tensor: TensorProto) -> list[float]:
    """A small sample of a tensor's numbers that is enough to tell which types can hold the whole tensor.

    From each chunk of data it takes the infinities, the least and greatest finite numbers, the non-zero one nearest to
    zero, the one with the largest fractional part, and the one with the most significant bits.
    """
    found: set[float] = set()
    for chunk in read_array_chunks(model, tensor):
        numbers = chunk.astype(np.float64)
        found.update(np.unique(numbers[np.isinf(numbers)]).tolist())
        finite = numbers[np.isfinite(numbers)]
        if finite.size:
            found.update((finite.min().item(), finite.max().item()))
        if (nonzero := finite[finite != 0]).size:
            significands = nonzero.view(np.int64) | 1 << 52
            fractions = nonzero - np.floor(nonzero)  # as `% 1`, which is ten times slower
            places = (np.abs(nonzero).argmin(), fractions.argmax(), (significands & -significands).argmin())
            found.update(nonzero[list(places)].tolist())
    return sorted(found)


def first_two_distinct_numbers(model: Model, tensor: TensorProto) -> list[float]:
    """A tensor's first number, followed by the first that differs from it, if any does."""
    found: list[float] = []
    for chunk in read_array_chunks(model, tensor):
        found = found or chunk[:1].tolist()
        if others := chunk[chunk != found[0]][:1].tolist():
            return [*found, *others]
    return found
