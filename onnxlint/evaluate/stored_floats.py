"""Read a stored float tensor whole, or a few rows at a time. Each variant of a source goes through all its weights."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from onnxlint.analysis.facts.quantized.weights import DequantizedArray
from onnxlint.evaluate.judge.errors import Array
from onnxlint.model import arrays, tensors
from onnxlint.model.dtypes import CODES
from onnxlint.model.model import Model
from onnxlint.model.payloads import VARINT_FIELDS
from onnxlint.model.proto import TensorProto
from onnxlint.model.wire import ByteSpan

_BLOCK = 1 << 16  # numbers that are taken at a time, so that their copies stay in the processor's cache
_PLAIN_TYPES: dict[int, np.dtype[Any]] = {CODES["float32"]: np.dtype("<f4"), CODES["float16"]: np.dtype("<f2")}
Rows = slice | tuple[()]  # the latter for a scalar


class StoredFloats:
    """Reads a model's float constant, or its transpose, whole or a few rows at a time.

    It can be used in place of a `DequantizedArray`.
    """

    has_step_sizes = False

    def __init__(self, model: Model, tensor: TensorProto, *, is_transposed: bool = False) -> None:
        self._model, self._tensor, self._is_transposed = model, tensor, is_transposed
        self.shape = tuple(tensor.dims)[:: -1 if is_transposed else 1]
        self._dtype = _PLAIN_TYPES.get(tensor.data_type)
        payload = model.payloads.find_for_tensor(tensor) if self._dtype is not None else None
        # Where the file holds the plain numbers, any part of them can be read alone.
        is_plain = payload and payload.field not in VARINT_FIELDS
        self._span = payload.content if is_plain and payload and isinstance(payload.content, ByteSpan) else None

    @cached_property
    def numbers(self) -> Array:
        """The whole tensor as an array, transposed if that was asked for."""
        numbers = self.first_numbers(tensors.element_count(self._tensor)).reshape(self._tensor.dims)
        return numbers.T if self._is_transposed else numbers

    def first_numbers(self, count: int) -> Array:
        """The tensor's first `count` elements in storage order, as a flat array."""
        return (
            self._read_element_range(self._span, 0, count)
            if self._span
            else arrays.read_first_numbers(self._model, self._tensor, count)
        )

    def blocks(self) -> list[Rows]:
        """Slices that divide the tensor's first axis into small blocks of whole rows."""
        if not self.shape:
            return [()]
        rows = max(_BLOCK // math.prod(self.shape[1:]), 1)
        return [slice(start, start + rows) for start in range(0, self.shape[0], rows)]

    def rows(self, rows: Rows) -> Array:
        """Read a slice of the tensor's rows, such as one from `blocks`, as float32."""
        if self._span is None or self._is_transposed or not isinstance(rows, slice):
            return arrays.as_float32(self.numbers[rows])
        width = math.prod(self.shape[1:])
        numbers = self._read_element_range(self._span, (rows.start or 0) * width, rows.stop * width)
        return arrays.as_float32(numbers).reshape(-1, *self.shape[1:])

    def select_elements(self, index: Any) -> DequantizedArray:
        """The elements that a NumPy index selects."""
        return DequantizedArray(self.rows(index) if isinstance(index, slice) else np.asarray(self.numbers[index]))

    def _read_element_range(self, span: ByteSpan, first: int, end: int) -> Array:
        assert self._dtype is not None
        start, stop = (min(span.start + self._dtype.itemsize * index, span.end) for index in (first, end))
        return np.frombuffer(self._model.source.read(start, stop), self._dtype)
