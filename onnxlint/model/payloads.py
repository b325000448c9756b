"""Large tensor data that stays in the file. The parsed tensor holds only a short marker for it in `raw_data`."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from onnxlint.model.proto import TensorProto
from onnxlint.model.wire import ByteSpan

FLOAT_DATA, INT32_DATA, STRING_DATA, INT64_DATA, RAW_DATA, DOUBLE_DATA, UINT64_DATA = 4, 5, 6, 7, 9, 10, 11
DATA_FIELDS = {
    FLOAT_DATA: "float_data",
    INT32_DATA: "int32_data",
    STRING_DATA: "string_data",
    INT64_DATA: "int64_data",
    RAW_DATA: "raw_data",
    DOUBLE_DATA: "double_data",
    UINT64_DATA: "uint64_data",
}
VARINT_FIELDS = frozenset({INT32_DATA, INT64_DATA, UINT64_DATA})
FIXED_WIDTHS = {FLOAT_DATA: 4, DOUBLE_DATA: 8}


class LazyBytes(NamedTuple):
    """Tensor data of a known size, whose bytes are produced in chunks only when they are needed."""

    size: int
    chunks: Callable[[], Iterator[bytes]]
    place: tuple[str, int] | None = None  # a file and an offset, if they lie ready there


class TensorPayload(NamedTuple):
    """A large tensor's data, kept out of the parsed model: its protobuf field, and where its bytes come from."""

    field: int
    content: ByteSpan | LazyBytes


class PayloadRegistry:
    """Finds the data of a model's large tensors, which is kept out of the parsed model.

    Such a tensor's `raw_data` holds only a marker: a short key into this registry.
    """

    def __init__(self) -> None:
        # Random, so that no file can forge a marker.
        self.prefix = os.urandom(16)
        self._payloads: dict[bytes, TensorPayload] = {}

    def add(self, payload: TensorPayload) -> bytes:
        """Register a tensor's data. Returns the marker, a short key to put in `raw_data` in place of the data."""
        marker = self.prefix + len(self._payloads).to_bytes(4, "little")
        self._payloads[marker] = payload
        return marker

    def find_for_tensor(self, tensor: TensorProto) -> TensorPayload | None:
        """The data registered under the key in the tensor's `raw_data`, or None if that holds no such key."""
        return self._payloads.get(tensor.raw_data)
