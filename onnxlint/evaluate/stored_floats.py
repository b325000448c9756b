"""Read a stored float tensor whole, or a few rows at a time. Each variant of a source goes through all its weights."""

import math
from functools import cached_property

import numpy as np

from onnxlint.evaluate.judge.errors import Array
from onnxlint.model import arrays, tensors
from onnxlint.model.dtypes import CODES
from onnxlint.model.model import Model
from onnxlint.model.proto import TensorProto
from onnxlint.model.wire import Span

_BLOCK = 1 << 16  # numbers that are taken at a time, so that their copies stay in the processor's cache
Rows = slice | tuple[()]  # the latter for a scalar


class StoredFloats:
    """A readable float tensor of a model, or its transpose."""

    def __init__(self, model: Model, tensor: TensorProto, *, is_transposed: bool = False) -> None:
        self._model, self._tensor, self._is_transposed = model, tensor, is_transposed
        self.shape = tuple(tensor.dims)[:: -1 if is_transposed else 1]
        payload = model.payloads.of(tensor) if tensor.data_type == CODES["float32"] else None
        # Where the file holds plain float32, any part of it can be read alone.
        self._span = payload.content if payload and isinstance(payload.content, Span) else None

    @cached_property
    def whole(self) -> Array:
        """All its numbers."""
        numbers = self.first_numbers(tensors.count(self._tensor)).reshape(self._tensor.dims)
        return numbers.T if self._is_transposed else numbers

    def first_numbers(self, count: int) -> Array:
        """Its first numbers, in the order in which they are stored."""
        return (
            self._read(self._span, 0, count) if self._span else arrays.first_numbers(self._model, self._tensor, count)
        )

    def blocks(self) -> list[Rows]:
        """Divide it into small runs of whole rows."""
        if not self.shape:
            return [()]
        rows = max(_BLOCK // math.prod(self.shape[1:]), 1)
        return [slice(start, start + rows) for start in range(0, self.shape[0], rows)]

    def rows(self, rows: Rows) -> Array:
        """The numbers of one of its `blocks`, in float32."""
        if self._span is None or self._is_transposed or not isinstance(rows, slice):
            return arrays.as_float32(self.whole[rows])
        width = math.prod(self.shape[1:])
        return self._read(self._span, rows.start * width, rows.stop * width).reshape(-1, *self.shape[1:])

    def _read(self, span: Span, first: int, end: int) -> Array:
        return np.frombuffer(
            self._model.source.read(span.start + 4 * first, min(span.start + 4 * end, span.end)), "<f4"
        )
