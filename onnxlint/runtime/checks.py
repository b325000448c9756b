"""Have the worker process check a model with onnx, and load it with ONNX Runtime."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from onnxlint.model import tensors
from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model
from onnxlint.model.payloads import DATA_FIELDS
from onnxlint.model.proto import ModelProto, TensorProto, copy_of, field_as_str
from onnxlint.model.walk import all_tensors
from onnxlint.runtime.extensions import libraries
from onnxlint.runtime.failures import FailureCause, RunFailure
from onnxlint.runtime.worker.sandbox import WorkerStoppedError, onnx_sandbox, sandbox

# The checker leaves a location alone if it starts with "#", and ONNX Runtime maps it like any file.
ZEROS_FILE_NAME = "#zeros"
MAX_INLINE_WEIGHT_BYTES = 16 << 20  # a model with more is checked without its large tensors
_ALWAYS_KEPT = 1 << 16  # shape inference reads small tensors
_LARGEST_ZEROS = 16 << 30

_FSCTL_SET_SPARSE = 0x900C4


class SerializedModel(NamedTuple):
    """A model serialised for the worker process to check. Large weights may point to a file of zeros instead."""

    data: bytes
    largest_omitted_bytes: int
    omitted_bytes: int
    halves_as_inputs: bytes  # appended to the data, it lets a caller feed the large 16-bit weights


class LoadRefusal(NamedTuple):
    """Why ONNX Runtime does not load a model."""

    failure: RunFailure
    only_when_optimized: bool  # it loads with graph optimisation off


class ValidityUnknownError(ModelError):
    """The worker crashed, timed out or could not start, so it is unknown whether the model is valid."""

    def __init__(self, failure: RunFailure) -> None:
        super().__init__(f"could not be checked with onnx and ONNX Runtime, and was left as it is: {failure}")


def start_workers_early(*, with_checker: bool = True) -> None:
    """Start the worker processes for ONNX Runtime and onnx now, so that their slow imports finish sooner.

    The one for onnx is started only if `with_checker` is true.
    """
    sandbox.start("onnxlint.runtime.worker.sessions")
    if with_checker:
        onnx_sandbox.start("onnxlint.runtime.worker.validity")


def serialize_for_checks(model: Model, most_weights: int = MAX_INLINE_WEIGHT_BYTES) -> SerializedModel:
    """Serialise a model for `run_onnx_checker` and `find_load_failure`.

    If its weights total more than `most_weights` bytes, the large ones point to a file of zeros instead.
    """
    proto = copy_of(model.proto)
    sizes = [
        (tensor, size) for tensor in all_tensors(proto) if (size := _unloaded_data_size(model, tensor)) is not None
    ]
    keeps_all = sum(size for _, size in sizes) <= most_weights
    budget, omitted = 2 * MAX_INLINE_WEIGHT_BYTES, [0]
    for tensor, size in sizes:
        if (keeps_all or size <= min(_ALWAYS_KEPT, budget)) and tensors.load_data_inline(model, tensor):
            budget -= size
            continue
        for field in (*DATA_FIELDS.values(), "external_data"):
            tensor.ClearField(field)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=ZEROS_FILE_NAME)
        tensor.external_data.add(key="length", value=str(tensors.declared_byte_size(tensor)))
        omitted.append(min(max(tensors.declared_byte_size(tensor), 1), _LARGEST_ZEROS))
    return SerializedModel(
        proto.SerializeToString(), max(omitted), sum(omitted), _fp16_weight_input_declarations(proto)
    )


def _fp16_weight_input_declarations(proto: ModelProto) -> bytes:
    """Protobuf bytes that, appended to the model, make its omitted float16 weights graph inputs.

    This saves memory, as ONNX Runtime's optimiser holds each float16 constant in float32. The smallest weight stays a
    constant, since one is enough to make the optimiser go over the graph again, as it would for the real model.
    """
    declared, addition = {value.name for value in proto.graph.input}, ModelProto()
    omitted = (tensor for tensor in proto.graph.initializer if tensor.data_location == TensorProto.EXTERNAL)
    halves = [tensor for tensor in omitted if tensor.data_type == TensorProto.FLOAT16 and tensor.name not in declared]
    for tensor in sorted(halves, key=tensors.element_count)[1:]:
        type_ = addition.graph.input.add(name=field_as_str(tensor.name)).type.tensor_type
        type_.elem_type = tensor.data_type
        for size in tensor.dims:
            type_.shape.dim.add(dim_value=size)
    return addition.SerializeToString()


def _unloaded_data_size(model: Model, tensor: TensorProto) -> int | None:
    if tensor.data_location == TensorProto.EXTERNAL:
        return max(tensors.declared_byte_size(tensor), 0)
    payload = model.payloads.find_for_tensor(tensor)
    return payload.content.size if payload else None


def run_onnx_checker(model: SerializedModel) -> tuple[str | None, str | None]:
    """Run `onnx.checker`, and return its error messages without and with `full_check`; None where it passes."""
    try:
        complaints: tuple[str | None, str | None] = onnx_sandbox.call("validity.check", model.data)
    except WorkerStoppedError as error:
        raise ValidityUnknownError(error.failure) from error
    return complaints


def find_load_failure(
    model: SerializedModel, *, optimize: bool = False, meanwhile: Callable[[], object] | None = None
) -> RunFailure | None:
    """Load the model in ONNX Runtime, and return why that fails, or None. `meanwhile` is called while waiting."""
    try:
        with _temp_folder_with_zeros_file(model.largest_omitted_bytes) as folder:
            call = partial(sandbox.call, "sessions.load", weights=model.omitted_bytes)
            has_large_halves = bool(model.halves_as_inputs)
            failure: RunFailure | None = call(
                model.data, folder, libraries.get(), optimize, has_large_halves, meanwhile=meanwhile
            )
            if optimize and has_large_halves and not failure:
                failure = call(model.data + model.halves_as_inputs, folder, libraries.get(), optimize, False)
    except WorkerStoppedError as error:
        if optimize and error.is_segfault:  # of a model that has loaded without the optimiser
            return RunFailure(FailureCause.REFUSED, "it crashes the process")
        raise ValidityUnknownError(error.failure) from error
    except OSError as error:
        raise ValidityUnknownError(
            RunFailure(FailureCause.UNAVAILABLE, f"no temporary file can be made: {error}")
        ) from error
    if failure and failure.is_machine_dependent:
        raise ValidityUnknownError(failure)
    return failure


def why_load_fails_with_stub_weights(model: Model) -> LoadRefusal | None:
    """Load the model in ONNX Runtime with zeros for its large weights, and return why that fails, or None.

    It is loaded first with graph optimisation off, and then with it on.
    """
    prepared = serialize_for_checks(model, most_weights=0)
    plain = find_load_failure(prepared)
    failure = plain or find_load_failure(prepared, optimize=True)
    return LoadRefusal(failure, only_when_optimized=not plain) if failure else None


@contextmanager
def _temp_folder_with_zeros_file(size: int) -> Iterator[str | None]:
    if not size:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="onnxlint-") as folder:
        write_sparse_zeros_file(os.path.join(folder, ZEROS_FILE_NAME), size)
        yield folder


def write_sparse_zeros_file(path: str, size: int) -> None:
    """Write a file of zeros that takes no disk space, except on a file system without sparse files, such as FAT."""
    with open(path, "wb") as file:
        _mark_file_sparse(file.fileno())
        if size:  # not `truncate`, which on Windows writes every zero
            file.seek(size - 1)
            file.write(b"\0")


def _mark_file_sparse(descriptor: int) -> None:
    """Mark a file as sparse on Windows, which would otherwise fill its gaps."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt
        from ctypes.wintypes import DWORD, HANDLE

        handle, returned = HANDLE(msvcrt.get_osfhandle(descriptor)), ctypes.byref(DWORD())
        ctypes.windll.kernel32.DeviceIoControl(handle, _FSCTL_SET_SPARSE, None, 0, None, 0, returned, None)
