"""Lay out a model's large weights in one new external data file."""

import os
import re
from collections.abc import Iterator

from onnxlint.model import external, tensors
from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model
from onnxlint.model.payloads import LazyBytes
from onnxlint.model.proto import ModelProto, TensorProto, copy_of, set_string_field
from onnxlint.model.splice import (
    ByteProgress,
    chunks_reporting_progress,
    encode_reusing_original_bytes,
    total_byte_size,
)
from onnxlint.model.walk import all_tensors


class DataFileLayout:
    """Where each of a model's external tensors and converted weights goes in its new data file."""

    def __init__(self, model: Model, progress: ByteProgress | None = None) -> None:
        self._model, self._progress = model, progress
        self._places: list[tuple[TensorProto, int]] = []  # each tensor, and its offset
        self.size = 0
        for tensor in self._tensors_for_data_file(model.proto):
            self.size += -self.size % external.ALIGNMENT
            self._places.append((tensor, self.size))
            self.size += tensors.declared_byte_size(tensor)

    @property
    def is_empty(self) -> bool:
        return not self._places

    @property
    def file_suffix(self) -> str:
        """The new data file's suffix: `_data` if the original model's data files use that, else `.data`.

        The spelling is kept because Transformers.js fetches only `.onnx_data`.
        """
        locations = external.data_file_locations(self._model.original)
        return "_data" if any(re.search(r"_data(_\d+)?$", location) for location in locations) else ".data"

    def model_copy_using_data_file(self, name: str) -> Model:
        """A copy of the model whose large tensors refer to the data file called `name`."""
        proto = copy_of(self._model.proto)
        for tensor, (source, offset) in zip(self._tensors_for_data_file(proto), self._places, strict=True):
            tensor.ClearField("raw_data")
            tensor.ClearField("external_data")
            tensor.data_location = TensorProto.EXTERNAL
            for key, text in (("location", name), ("offset", offset), ("length", tensors.declared_byte_size(source))):
                set_string_field(tensor.external_data.add(key=key), "value", str(text))
        return self._model.copy_with_proto(proto)

    def chunks_with_progress(self) -> Iterator[bytes]:
        """The data file's bytes, reporting progress as they are consumed."""
        return chunks_reporting_progress(self._data_file_chunks(), self.size, self._progress)

    def matches_file_content(self, path: str) -> bool:
        """Whether the regular file at `path` already holds exactly this data."""
        if os.path.islink(path) or not os.path.isfile(path) or os.path.getsize(path) != self.size:
            return False
        with open(path, "rb") as file:
            return all(file.read(len(chunk)) == chunk for chunk in self._data_file_chunks())

    def _tensors_for_data_file(self, proto: ModelProto) -> Iterator[TensorProto]:
        for tensor in all_tensors(proto):
            payload = self._model.payloads.find_for_tensor(tensor)
            if tensor.data_location == TensorProto.EXTERNAL or (payload and isinstance(payload.content, LazyBytes)):
                yield tensor

    def _data_file_chunks(self) -> Iterator[bytes]:
        written = 0
        for tensor, offset in self._places:
            yield bytes(offset - written)
            yield from _payload_or_external_chunks(self._model, tensor)
            written = offset + tensors.declared_byte_size(tensor)


def encoded_size_with_data(model: Model) -> int:
    """The size in bytes of the model as it would be written, plus that of its external data."""
    pieces = encode_reusing_original_bytes(model.source, model.payloads, model.original, model.proto)
    return total_byte_size(pieces) + tensors.external_data_size(model)


def _payload_or_external_chunks(model: Model, tensor: TensorProto) -> Iterator[bytes]:
    if payload := model.payloads.find_for_tensor(tensor):
        return tensors.payload_chunks(model, payload)
    if (chunks := tensors.external_data_chunks(model, tensor)) is None:
        raise ModelError(f"lacks the external data of {tensor.name!r}, so nothing was written")
    return chunks
