"""Give a model a data file of its own. No file that is already there is ever replaced, as others may point into it."""

import os
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

from onnxlint.model import external, tensors
from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model
from onnxlint.model.payloads import Stream
from onnxlint.model.proto import ModelProto, TensorProto, set_text
from onnxlint.model.splice import size_of, splice
from onnxlint.model.walk import all_tensors


class OwnData(NamedTuple):
    model: Model  # that refers to it
    path: str
    size: int
    chunks: Callable[[], Iterator[bytes]]
    exists: bool  # with this very content


def total_bytes(model: Model) -> int:
    """The size of the model with its external data."""
    return size_of(splice(model.source, model.payloads, model.original, model.proto)) + tensors.external_bytes(model)


def with_own_data(model: Model, destination: str) -> OwnData:
    """Move the external tensors and the converted weights to a file beside the destination."""
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    places: list[tuple[TensorProto, TensorProto, int]] = []  # each tensor, what it was, and its offset
    size = 0
    for tensor in all_tensors(proto):
        payload = model.payloads.of(tensor)
        if tensor.data_location == TensorProto.EXTERNAL or (payload and isinstance(payload.content, Stream)):
            size += -size % external.ALIGNMENT
            places.append((tensor, TensorProto.FromString(tensor.SerializeToString()), size))
            size += tensors.byte_size(tensor)

    def chunks() -> Iterator[bytes]:
        written = 0
        for _, source, offset in places:
            yield bytes(offset - written)
            yield from _data(model, source)
            written = offset + tensors.byte_size(source)

    names = (f"{destination}.data{f'_{number}' if number else ''}" for number in count())
    path = next(name for name in names if not os.path.lexists(name) or _holds(name, size, chunks()))
    for tensor, source, offset in places:
        tensor.ClearField("raw_data")
        tensor.ClearField("external_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, text in (
            ("location", os.path.basename(path)),
            ("offset", offset),
            ("length", tensors.byte_size(source)),
        ):
            set_text(tensor.external_data.add(key=key), "value", str(text))
    return OwnData(model.edited(proto), path, size, chunks, os.path.lexists(path))


def _data(model: Model, tensor: TensorProto) -> Iterator[bytes]:
    if payload := model.payloads.of(tensor):
        return tensors.payload_chunks(model, payload)
    if (chunks := tensors.external_chunks(model, tensor)) is None:
        raise ModelError(f"lacks the external data of {tensor.name!r}, so nothing was written")
    return chunks


def _holds(path: str, size: int, chunks: Iterator[bytes]) -> bool:
    if os.path.islink(path) or not os.path.isfile(path) or os.path.getsize(path) != size:
        return False
    with open(path, "rb") as file:
        return all(file.read(len(chunk)) == chunk for chunk in chunks)
