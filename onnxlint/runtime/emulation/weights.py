"""Hand a model's stored tensors to ONNX Runtime: small ones inline, and large ones where they lie on disk."""

import os
import tempfile
from collections.abc import Iterator

from onnxlint.model import arrays, external, tensors
from onnxlint.model.dtypes import HALVES, NAMES, NUMBERS
from onnxlint.model.model import Model
from onnxlint.model.payloads import VARINT_FIELDS, LazyBytes, TensorPayload
from onnxlint.model.proto import TensorProto, copy_of
from onnxlint.model.wire import ByteSpan
from onnxlint.runtime.failures import FailureCause, RunError

INLINE_BYTES = 16 << 20  # up to here, copying weights costs less than the session options that files need
_MOST_PREPACKED_BYTES = 256 << 20
_FilePosition = tuple[str, int]  # a file's real path, and an offset in it


def is_tensor_data_available(model: Model, tensor: TensorProto) -> bool:
    """Whether a tensor's data can be read.

    False only for external data whose file is missing, or whose model has no path on disk.
    """
    return tensor.data_location != TensorProto.EXTERNAL or tensors.external_data_chunks(model, tensor) is not None


def read_unloaded_tensor_bytes(model: Model, tensor: TensorProto) -> Iterator[bytes] | None:
    """Read in chunks the raw bytes of a tensor whose data was not loaded with the model, such as external data.

    None if the tensor has no such data, or it cannot be read as raw bytes.
    """
    if tensor.data_location == TensorProto.EXTERNAL:
        return tensors.external_data_chunks(model, tensor)
    if (payload := model.payloads.find_for_tensor(tensor)) is None:
        return None
    if payload.field not in VARINT_FIELDS:
        return tensors.payload_chunks(model, payload)
    return tensors.raw_data_chunks(model, tensor) if NAMES.get(tensor.data_type) in NUMBERS else None


class WeightCopier:
    """Copies a model's tensors for one emulation. Closing it removes any temporary files that it wrote."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.disk_bytes = 0
        self._inline_bytes = 0
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        # By marker: a function's constants are asked for at each call.
        self._spilled: dict[bytes, _FilePosition] = {}
        # ONNX Runtime takes one folder for all data, and follows no link out of it. The root holds every real path.
        self._root = os.path.splitdrive(os.path.realpath(tempfile.gettempdir()))[0] + os.sep

    @property
    def external_data_folder(self) -> str | None:
        """The folder that the copies' external data locations are relative to; None if all copies are inline."""
        return self._root if self.disk_bytes else None

    @property
    def should_prepack_weights(self) -> bool:
        """Whether to let ONNX Runtime prepack the weights on disk, that is, copy them into its kernels' layout.

        True if they are small enough to copy and the model has a MatMulNBits, which otherwise dequantises its weights
        on every run.
        """
        nodes = self.model.proto.graph.node
        return 0 < self.disk_bytes <= _MOST_PREPACKED_BYTES and any(node.op_type == "MatMulNBits" for node in nodes)

    def close(self) -> None:
        if self._temporary:
            self._temporary.cleanup()

    def copy_for_initializer(self, tensor: TensorProto) -> TensorProto:
        """Copy a tensor, without its name, for use as an initializer of the emulated model.

        A small 16-bit tensor becomes float32. A large tensor keeps its type, and its copy may refer to a file.
        """
        return (
            self.copy_with_halves_widened(tensor)
            if tensors.element_count(tensor) <= tensors.SMALL
            else self.copy_in_stored_type(tensor)
        )

    def copy_in_stored_type(self, tensor: TensorProto) -> TensorProto:
        """Copy a tensor without its name, keeping its type. The copy of a large tensor may refer to a data file."""
        size = tensors.declared_byte_size(tensor)
        if tensors.element_count(tensor) <= tensors.SMALL:  # shape inference reads these, and only inline
            return self._copy_inline(tensor)
        # A large model needs files anyway, so nothing is copied that one holds.
        place = self._position_on_disk(tensor) if self.model.source.size > INLINE_BYTES else None
        fits = not place and self._inline_bytes + size <= INLINE_BYTES
        if fits or (chunks := read_unloaded_tensor_bytes(self.model, tensor)) is None:
            self._inline_bytes += size
            return self._copy_inline(tensor)
        self._check_readable(tensor)
        path, offset = place or self._position_on_disk(tensor) or self._write_tensor_to_temp_file(tensor, chunks)
        copy = TensorProto(data_type=tensor.data_type, dims=tensor.dims, data_location=TensorProto.EXTERNAL)
        location = os.path.relpath(path, self._root).replace(os.sep, "/")
        for key, value in (("location", location), ("offset", offset), ("length", size)):
            copy.external_data.add(key=key, value=str(value))
        self.disk_bytes += size
        return copy

    def copy_with_halves_widened(self, tensor: TensorProto) -> TensorProto:
        """A nameless inline copy of a tensor, in float32 if it has a 16-bit float type."""
        if NAMES.get(tensor.data_type) in HALVES:
            self._check_readable(tensor)
            tensor = arrays.convert_tensor(self.model, tensor, "float32")
        return self._copy_inline(tensor)

    def _check_readable(self, tensor: TensorProto) -> None:
        if not is_tensor_data_available(self.model, tensor):
            raise RunError(FailureCause.MISSING_DATA, f"the external data of {tensor.name!r} is not there")
        if problem := tensors.describe_length_mismatch(self.model, tensor):
            raise RunError(FailureCause.MISSING_DATA, f"{tensor.name!r} {problem}")

    def _copy_inline(self, tensor: TensorProto) -> TensorProto:
        if tensor.data_location == TensorProto.EXTERNAL:
            self._check_readable(tensor)
        copy = copy_of(tensor)
        copy.ClearField("name")
        tensors.load_data_inline(self.model, copy)
        return copy

    def _position_on_disk(self, tensor: TensorProto) -> _FilePosition | None:
        """The path and offset of the tensor's raw bytes in an existing file.

        None if no file holds them, or if ONNX Runtime could not use that file's path.
        """
        model, payload = self.model, self.model.payloads.find_for_tensor(tensor)
        if (reference := external.data_location_of(tensor)) and (file := model.find_data_file(reference.location)):
            path, offset = file.path, reference.offset or 0
        elif payload and isinstance(payload.content, LazyBytes) and payload.content.place:
            path, offset = payload.content.place
        elif payload and model.path and (span := self._raw_span_in_model_file(payload)):
            path, offset = model.path, span.start
        else:
            return None
        path = os.path.realpath(path)
        # A name that is not UTF-8 holds surrogates, which are not printable.
        return (path, offset) if path.startswith(self._root) and path.isprintable() else None

    def _raw_span_in_model_file(self, payload: TensorPayload) -> ByteSpan | None:
        is_the_file = self.model.status is not None and self.model.text is None
        is_raw = payload.field not in VARINT_FIELDS
        return payload.content if is_the_file and is_raw and isinstance(payload.content, ByteSpan) else None

    def _write_tensor_to_temp_file(self, tensor: TensorProto, chunks: Iterator[bytes]) -> _FilePosition:
        marker = tensor.raw_data
        if marker and marker in self._spilled:
            return self._spilled[marker]
        self._temporary = self._temporary or tempfile.TemporaryDirectory(prefix="onnxlint-")
        path = os.path.join(os.path.realpath(self._temporary.name), "weights")
        with open(path, "ab") as file:
            file.write(bytes(-file.tell() % external.ALIGNMENT))
            self._spilled[marker] = path, file.tell()
            file.writelines(chunks)
        return self._spilled[marker]
