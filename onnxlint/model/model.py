"""An open model: its parsed graph, and the file that still holds its weights."""

import copy
import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from google.protobuf.message import DecodeError

from onnxlint.model import external, sniff, textforms
from onnxlint.model.errors import MAX_FILE_BYTES, ModelError, subgraph_depth_error
from onnxlint.model.links import is_annex_stub
from onnxlint.model.payloads import PayloadRegistry
from onnxlint.model.proto import ModelProto
from onnxlint.model.skeleton import read_without_large_tensors
from onnxlint.model.wire import ByteSource, TruncatedError, WireError

_DOWNLOAD_AGAIN_ADVICE = "download or export it again"


class Model:
    """An open model: its parsed protobuf, and access to the large tensors that stay in its file or its data files."""

    def __init__(self, source: ByteSource, path: str | None = None) -> None:
        self.source = source
        self.path = path
        self.status: os.stat_result | None = None  # of the file, when it was opened
        self.text: bytes | None = None  # the file's content, if it is in a text form
        self.payloads = PayloadRegistry()
        self.original = self.proto = _parse_model_proto(source, self.payloads)
        self._data_files: dict[str, external.DataFile] = {}
        self._data_versions: dict[str, tuple[int, ...]] = {}  # by path, when each was first asked for

    @property
    def allows_overriding_initializers(self) -> bool:
        """Whether callers may override an initializer that is also a graph input, as they may from IR version 4 on."""
        return self.proto.ir_version >= 4

    @property
    def file_size_for_entry_budget(self) -> int:
        """The file size in bytes from which the limit on the model's nodes, values and attributes is computed.

        An edited model gets the maximum: it has no file, and its original was within the limit.
        """
        return self.source.size if self.proto is self.original else MAX_FILE_BYTES

    def copy_with_proto(self, proto: ModelProto) -> "Model":
        model = copy.copy(self)
        model.proto = proto
        return model

    def find_data_file(self, location: str) -> external.DataFile | None:
        """Look up an external data file on disk. None for a model in memory, which has no folder to look in."""
        if self.path is not None and location not in self._data_files:
            file = self._data_files[location] = external.locate_data_file(self.path, location)
            if not file.problem:
                self._data_versions.setdefault(file.path, _inode_size_and_mtime(file.path))
        return self._data_files.get(location)

    def has_changed_data_files(self) -> bool:
        """Whether a data file was rewritten, replaced or deleted since this model first looked it up."""
        return any(_inode_size_and_mtime(path) != version for path, version in self._data_versions.items())

    def count_unfetched_data_files(self) -> int:
        """How many of the data files looked up so far are only Git LFS pointers or git-annex stubs."""
        return sum(file.is_pointer for file in self._data_files.values())


def _inode_size_and_mtime(path: str) -> tuple[int, ...]:
    """The file's inode, size and modification time, or an empty tuple if they cannot be read."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def model_from_bytes(data: bytes) -> Model:
    _reject_unloadable_file(data[: sniff.HEAD_BYTES], len(data))
    return Model(ByteSource.from_bytes(data))


@contextmanager
def open_model(path: str) -> Iterator[Model]:
    with ExitStack() as files:
        model = _open_and_parse(path, files)
        try:
            yield model
        except OSError as error:
            raise ModelError(_describe_os_error(error)) from error


def _describe_os_error(error: OSError) -> str:
    """The message for an OS error that was raised while the model was open.

    Such an error is seldom about the model's own file, so the message names the file or resource at fault.
    """
    cause = error.strerror or str(error)
    # `tempfile` has no other sign that it could write nowhere.
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or "No usable temporary directory" in cause:
        return f"needs a temporary file, and there is no room for one: {cause}; free some space, or set TMPDIR"
    if error.filename:
        return f"needs {error.filename}, which cannot be used: {cause}"
    return f"cannot be read: {cause}"


def _open_and_parse(path: str, files: ExitStack) -> Model:
    try:
        _require_regular_file(path)
        file = files.enter_context(open(path, "rb"))  # noqa: SIM115 (the caller's stack closes it)
        status = os.fstat(file.fileno())
        _reject_unloadable_file(file.read(sniff.HEAD_BYTES), status.st_size)
        source, content = ByteSource(file, status.st_size), None
        if form := textforms.text_form_for_path(path):
            content = source.read(0, source.size)
            source = ByteSource.from_bytes(textforms.text_to_binary(content, form))
            file.close()
        model = Model(source, path)
        model.status, model.text = status, content
        return model
    except (FileNotFoundError, NotADirectoryError) as error:
        if is_annex_stub(path):
            raise sniff.UnfetchedFileError(f"is {sniff.ANNEX_STUB}") from error
        if sniff.is_unfetched_by_dvc(path):
            raise sniff.UnfetchedFileError(f"is {sniff.DVC_STUB}; --skip-pointers skips such files") from error
        cause = "is a link to a file that does not exist" if os.path.islink(path) else "does not exist"
        raise ModelError(f"{cause}; check the path") from error
    except OSError as error:
        advice = "; check its permissions" if isinstance(error, PermissionError) else ""
        raise ModelError(f"cannot be read: {error.strerror or error}{advice}") from error


def data_file_paths(path: str) -> list[str]:
    """The paths of the data files that a model refers to; none if it cannot be read."""
    try:
        with open_model(path) as model:
            names = map(external.location_to_file_name, sorted(external.data_file_locations(model.proto)))
    except ModelError:
        return []
    return [os.path.join(os.path.dirname(path), name) for name in names if name]


def _require_regular_file(path: str) -> None:
    """Raise `ModelError` unless the path is a regular file, since opening a named pipe would hang."""
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        os.scandir(path).close()  # the search passes on a folder that it cannot list, and this says why
        raise ModelError("is a folder; name a model in it")
    if not stat.S_ISREG(mode):
        raise ModelError("is not a regular file; save the model to a file, and name that")


def _reject_unloadable_file(head: bytes, size: int) -> None:
    """Raise `ModelError` if the file is empty, an unfetched pointer, a single tensor, or over protobuf's size limit."""
    if not size:
        raise ModelError(f"is empty; {_DOWNLOAD_AGAIN_ADVICE}")
    if pointer := sniff.describe_pointer_file(head):
        raise sniff.UnfetchedFileError(f"is {pointer}; --skip-pointers skips such files")
    if sniff.looks_like_tensor_proto(head):
        raise ModelError("holds a single tensor, such as test data, not a model; name the model instead")
    if size > MAX_FILE_BYTES:
        raise ModelError(
            sniff.describe_non_onnx_format(head)
            or "is over protobuf's 2 GiB limit, so no runtime can load it; export it with external data"
        )


def _parse_model_proto(source: ByteSource, payloads: PayloadRegistry) -> ModelProto:
    head = source.read(0, min(source.size, sniff.HEAD_BYTES))
    try:
        proto = ModelProto.FromString(read_without_large_tensors(source, payloads))
    except (WireError, DecodeError) as error:
        if "depth" in str(error).lower():
            raise subgraph_depth_error() from error
        if "alloc" in str(error).lower():  # protobuf has no other sign of it
            raise ModelError("needs more memory than there is") from error
        if isinstance(error, TruncatedError) and head.startswith(b"\x08"):
            raise ModelError(f"is truncated: {error}; {_DOWNLOAD_AGAIN_ADVICE}") from error
        cause = error if isinstance(error, WireError) else "protobuf finds it malformed or nested too deep"
        message = (
            sniff.describe_non_onnx_format(head)
            or f"is not an ONNX model, or is damaged: {cause}; {_DOWNLOAD_AGAIN_ADVICE}"
        )
        raise ModelError(message) from error
    if not proto.HasField("graph"):
        raise ModelError(
            sniff.describe_non_onnx_format(head)
            or f"has no graph: it is truncated or no ONNX model; {_DOWNLOAD_AGAIN_ADVICE}"
        )
    # The imports follow the graph, so this is what a cut between two fields looks like.
    if not proto.opset_import and proto.ir_version >= 3:
        raise ModelError(
            "has no opset import, which an exporter may leave out and a cut-off download loses; "
            f"add the opset that it was made for to `opset_import`, or else {_DOWNLOAD_AGAIN_ADVICE}"
        )
    return proto
