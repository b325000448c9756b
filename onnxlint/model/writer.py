"""Write an edited model, or refuse if anything could be lost."""

import filecmp
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import product

from onnxlint.model import external, textforms
from onnxlint.model.atomic import replace_file
from onnxlint.model.data_file import DataFileLayout
from onnxlint.model.errors import MAX_FILE_BYTES, ModelError
from onnxlint.model.links import linked_content_store
from onnxlint.model.lock import lock_folder
from onnxlint.model.model import Model
from onnxlint.model.pair import ModelAndDataToWrite, replace_model_and_data
from onnxlint.model.paths import same_file
from onnxlint.model.splice import ByteProgress as ByteProgress
from onnxlint.model.splice import (
    Piece,
    chunks_reporting_progress,
    encode_reusing_original_bytes,
    read_pieces_as_chunks,
    total_byte_size,
)


def to_bytes(model: Model) -> bytes:
    return b"".join(read_pieces_as_chunks(_encode_or_raise_if_too_large(model), model.source))


def _reject_unsafe_destination(model: Model, destination: str) -> None:
    """Raise `ModelError` if the destination is a link into a shared cache, or is the model's own data file."""
    if store := linked_content_store(destination):
        raise ModelError(
            f"cannot be written: {destination} is a link into {store[0]}, which other projects share; "
            "write a copy with --fix-to PATH"
        )
    # A fix may bring a tensor inline, but the original still needs its data file.
    for location in sorted(external.data_file_locations(model.original)):
        if (here := model.find_data_file(location)) and same_file(here.path, destination):
            raise ModelError(f"cannot be written to {destination}, which holds its external data")


def _check_data_files_reachable(model: Model, destination: str) -> None:
    """Raise `ModelError` if the model, saved at `destination`, would no longer find the same external data."""
    if model.path is None or destination == model.path:
        return
    # Data is looked for beside the name that is opened, and a link gives the new model two names.
    names = [destination]
    if os.path.islink(destination) and (target := os.path.realpath(destination)) != os.path.realpath(model.path):
        names.append(target)
    for name, location in product(names, sorted(external.data_file_locations(model.proto))):
        here, there = model.find_data_file(location), external.locate_data_file(name, location)
        if here and not here.problem and (there.problem or not _same_content(here.path, there.path)):
            raise ModelError(
                f"cannot be written to {name}, from where its external data {location!r} "
                "would not be found; choose a folder that has it, or copy that file there first"
            )


def save(model: Model, destination: str, progress: ByteProgress | None = None) -> None:
    """Write the model to `destination`, and close the file that it was read from."""
    _reject_unsafe_destination(model, destination)
    # The lock keeps a conversion from replacing the data that this model is about to refer to.
    lock = (
        lock_folder(os.path.dirname(os.path.realpath(destination)))
        if external.data_file_locations(model.proto)
        else nullcontext()
    )
    with _os_errors_as_model_errors(destination), lock:
        _check_data_files_reachable(model, destination)
        replace_file(
            destination,
            _encode_as_binary_or_text(model, destination, progress),
            lambda: _close_and_check_unchanged(model),
        )


def save_with_new_data_file(model: Model, destination: str, progress: ByteProgress | None = None) -> str | None:
    """Save a model, and write its external tensors to a new data file beside it.

    Returns that file's path, or None if no data file is needed. Whatever happens, the destination is the old model with
    its old data or the new one with its new data.
    """
    _reject_unsafe_destination(model, destination)
    data = DataFileLayout(model, progress) if external.data_file_locations(model.original) else None
    if data and data.is_empty:  # small weights end up inline
        data = None
    folder, target = os.path.dirname(destination), os.path.realpath(destination)
    if data and os.path.realpath(folder) != os.path.dirname(target):
        raise ModelError(
            f"cannot be written to {destination}, a link into another folder, as one data file cannot lie beside "
            f"both of its names; write to {target}, or remove the link"
        )

    def encode_model_file(name: str | None) -> Iterable[bytes]:
        if data and name:
            return _encode_as_binary_or_text(data.model_copy_using_data_file(name), destination, None)
        return _encode_as_binary_or_text(model, destination, progress)

    with _os_errors_as_model_errors(destination):
        name = replace_model_and_data(
            target, ModelAndDataToWrite(model, data, encode_model_file, lambda: _close_and_check_unchanged(model))
        )
    return name and os.path.join(folder, name)


def _encode_as_binary_or_text(model: Model, destination: str, progress: ByteProgress | None) -> Iterable[bytes]:
    pieces = _encode_or_raise_if_too_large(model)
    chunks = read_pieces_as_chunks(pieces, model.source)
    if form := textforms.text_form_for_path(destination):
        replaced = model.path is not None and same_file(model.path, destination)
        return [textforms.binary_to_text(b"".join(chunks), form, (replaced and model.text) or b"")]
    return chunks_reporting_progress(chunks, total_byte_size(pieces), progress)


def _close_and_check_unchanged(model: Model) -> None:
    """Close the model's file, and raise `ModelError` if it or a data file has changed since it was read."""
    model.source.file.close()  # Windows cannot replace an open file
    if _has_changed_on_disk(model) or model.has_changed_data_files():
        raise ModelError("changed after it was read, so nothing was written; run onnxlint again")


@contextmanager
def _os_errors_as_model_errors(destination: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(
            f"cannot be written to {destination}: {error.strerror or error}; nothing was changed, "
            "and --fix-to PATH writes elsewhere"
        ) from error


def _encode_or_raise_if_too_large(model: Model) -> list[Piece]:
    pieces = encode_reusing_original_bytes(model.source, model.payloads, model.original, model.proto)
    if total_byte_size(pieces) > MAX_FILE_BYTES:
        raise ModelError("would pass protobuf's 2 GiB limit if fixed; save it with external data first")
    return pieces


def _has_changed_on_disk(model: Model) -> bool:
    if model.path is None or model.status is None:
        return False
    if not os.path.exists(model.path):
        return True
    return _file_fingerprint_from_stat(os.stat(model.path)) != _file_fingerprint_from_stat(model.status)


def _file_fingerprint_from_stat(status: os.stat_result) -> tuple[int, ...]:
    # The change time catches a writer that restores the modification time; Windows has none.
    changed = status.st_ctime_ns if os.name == "posix" else 0
    return status.st_ino, status.st_size, status.st_mtime_ns, changed


def _same_content(first: str, second: str) -> bool:
    return same_file(first, second) or filecmp.cmp(first, second, shallow=False)
