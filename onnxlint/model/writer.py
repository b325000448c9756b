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
from onnxlint.model.links import shared_store
from onnxlint.model.lock import locked
from onnxlint.model.model import Model
from onnxlint.model.pair import ModelWithData, replace_pair
from onnxlint.model.paths import same_file
from onnxlint.model.splice import ByteProgress as ByteProgress
from onnxlint.model.splice import Piece, reporting, size_of, splice, stream


def to_bytes(model: Model) -> bytes:
    return b"".join(stream(_pieces(model), model.source))


def _check_destination(model: Model, destination: str) -> None:
    """Refuse a destination that other projects share, or that holds the model's own data."""
    if store := shared_store(destination):
        raise ModelError(
            f"cannot be written: {destination} is a link into {store[0]}, which other projects share; "
            "write a copy with --fix-to PATH"
        )
    # A fix may bring a tensor inline, but the original still needs its data file.
    for location in sorted(external.locations(model.original)):
        if (here := model.data_file(location)) and same_file(here.path, destination):
            raise ModelError(f"cannot be written to {destination}, which holds its external data")


def _check_data_is_found(model: Model, destination: str) -> None:
    if model.path is None or destination == model.path:
        return
    # Data is looked for beside the name that is opened, and a link gives the new model two names.
    names = [destination]
    if os.path.islink(destination) and (target := os.path.realpath(destination)) != os.path.realpath(model.path):
        names.append(target)
    for name, location in product(names, sorted(external.locations(model.proto))):
        here, there = model.data_file(location), external.locate(name, location)
        if here and not here.problem and (there.problem or not _same_content(here.path, there.path)):
            raise ModelError(
                f"cannot be written to {name}, from where its external data {location!r} "
                "would not be found; choose a folder that has it, or copy that file there first"
            )


def save(model: Model, destination: str, progress: ByteProgress | None = None) -> None:
    """Write the model to `destination`, and close its source."""
    _check_destination(model, destination)
    # The lock keeps a conversion from replacing the data that this model is about to refer to.
    lock = locked(os.path.dirname(os.path.realpath(destination))) if external.locations(model.proto) else nullcontext()
    with _reporting_write_errors(destination), lock:
        _check_data_is_found(model, destination)
        replace_file(destination, _encoded(model, destination, progress), lambda: _close_unchanged(model))


def save_with_own_data(model: Model, destination: str, progress: ByteProgress | None = None) -> str | None:
    """Save a model, with a new data file beside it if it had external data. Returns that file's path.

    Whatever happens, the destination is the old model with its old data or the new one with its new data.
    """
    _check_destination(model, destination)
    data = DataFileLayout(model, progress) if external.locations(model.original) else None
    if data and data.is_empty:  # small weights end up inline
        data = None
    folder, target = os.path.dirname(destination), os.path.realpath(destination)
    if data and os.path.realpath(folder) != os.path.dirname(target):
        raise ModelError(
            f"cannot be written to {destination}, a link into another folder, as one data file cannot lie beside "
            f"both of its names; write to {target}, or remove the link"
        )

    def encode(name: str | None) -> Iterable[bytes]:
        if data and name:
            return _encoded(data.model(name), destination, None)
        return _encoded(model, destination, progress)

    with _reporting_write_errors(destination):
        name = replace_pair(target, ModelWithData(model, data, encode, lambda: _close_unchanged(model)))
    return name and os.path.join(folder, name)


def _encoded(model: Model, destination: str, progress: ByteProgress | None) -> Iterable[bytes]:
    pieces = _pieces(model)
    chunks = stream(pieces, model.source)
    if form := textforms.form_of(destination):
        replaced = model.path is not None and same_file(model.path, destination)
        return [textforms.render(b"".join(chunks), form, (replaced and model.text) or b"")]
    return reporting(chunks, size_of(pieces), progress)


def _close_unchanged(model: Model) -> None:
    model.source.file.close()  # Windows cannot replace an open file
    if _has_changed(model) or model.has_changed_data():
        raise ModelError("changed after it was read, so nothing was written; run onnxlint again")


@contextmanager
def _reporting_write_errors(destination: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(
            f"cannot be written to {destination}: {error.strerror or error}; nothing was changed, "
            "and --fix-to PATH writes elsewhere"
        ) from error


def _pieces(model: Model) -> list[Piece]:
    pieces = splice(model.source, model.payloads, model.original, model.proto)
    if size_of(pieces) > MAX_FILE_BYTES:
        raise ModelError("would pass protobuf's 2 GiB limit if fixed; save it with external data first")
    return pieces


def _has_changed(model: Model) -> bool:
    if model.path is None or model.status is None:
        return False
    return not os.path.exists(model.path) or _file_identity(os.stat(model.path)) != _file_identity(model.status)


def _file_identity(status: os.stat_result) -> tuple[int, ...]:
    # The change time catches a writer that restores the modification time; Windows has none.
    changed = status.st_ctime_ns if os.name == "posix" else 0
    return status.st_ino, status.st_size, status.st_mtime_ns, changed


def _same_content(first: str, second: str) -> bool:
    return same_file(first, second) or filecmp.cmp(first, second, shallow=False)
