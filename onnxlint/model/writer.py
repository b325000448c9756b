"""Write an edited model, or refuse if anything could be lost."""

import filecmp
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from onnxlint.model import external, textforms
from onnxlint.model.atomic import replace_file
from onnxlint.model.data_file import with_own_data
from onnxlint.model.errors import MAX_FILE_BYTES, ModelError
from onnxlint.model.links import shared_store
from onnxlint.model.model import Model
from onnxlint.model.splice import Piece, size_of, splice, stream

ByteProgress = Callable[[int, int], None]  # bytes written, and in all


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
        if (here := model.data_file(location)) and _same_file(here.path, destination):
            raise ModelError(f"cannot be written to {destination}, which holds its external data")


def _check_data_is_found(model: Model, destination: str) -> None:
    if model.path is None or destination == model.path:
        return
    for location in sorted(external.locations(model.proto)):
        here, there = model.data_file(location), external.locate(destination, location)
        if here and not here.problem and (there.problem or not _same_content(here.path, there.path)):
            raise ModelError(
                f"cannot be written to {destination}, from where its external data {location!r} "
                "would not be found; choose a folder that has it, or copy that file there first"
            )


def save(model: Model, destination: str, progress: ByteProgress | None = None) -> None:
    """Write the model to `destination`, and close its source."""
    _check_destination(model, destination)
    _check_data_is_found(model, destination)
    _write(model, destination, progress)


def save_with_own_data(model: Model, destination: str, progress: ByteProgress | None = None) -> str | None:
    """As `save`, but a model that had external data gets a data file of its own, whose path is returned.

    That file is whole before the model appears, so a kill leaves either the old pair or the new.
    """
    _check_destination(model, destination)
    with _failing_as(destination):
        data = with_own_data(model, destination) if external.locations(model.original) else None
    if data is None or not external.locations(data.model.proto):  # small weights end up inline
        _write(model, destination, progress)
        return None
    with _failing_as(destination):
        if not data.exists:
            replace_file(
                data.path, _reporting(data.chunks(), data.size, progress) if progress and data.size else data.chunks()
            )
    try:
        _write(data.model, destination, None)
    except ModelError:
        if not data.exists:
            os.unlink(data.path)
        raise
    return data.path


def _write(model: Model, destination: str, progress: ByteProgress | None) -> None:
    pieces = _pieces(model)
    chunks: Iterable[bytes] = stream(pieces, model.source)
    if form := textforms.form_of(destination):
        replaced = model.path is not None and _same_file(model.path, destination)
        chunks = [textforms.render(b"".join(chunks), form, (replaced and model.text) or b"")]
    elif progress:
        chunks = _reporting(chunks, size_of(pieces), progress)

    def before_rename() -> None:
        model.source.file.close()  # Windows cannot replace an open file
        if _has_changed(model):
            raise ModelError("changed after it was read, so nothing was written; run onnxlint again")

    with _failing_as(destination):
        replace_file(destination, chunks, before_rename)


@contextmanager
def _failing_as(destination: str) -> Iterator[None]:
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


def _reporting(chunks: Iterable[bytes], total: int, progress: ByteProgress) -> Iterator[bytes]:
    done = 0
    for chunk in chunks:
        yield chunk
        done += len(chunk)
        progress(done, total)


def _has_changed(model: Model) -> bool:
    if model.path is None or model.status is None:
        return False
    return not os.path.exists(model.path) or _identity(os.stat(model.path)) != _identity(model.status)


def _identity(status: os.stat_result) -> tuple[int, ...]:
    # The change time catches a writer that restores the modification time; Windows has none.
    changed = status.st_ctime_ns if os.name == "posix" else 0
    return status.st_ino, status.st_size, status.st_mtime_ns, changed


def _same_content(first: str, second: str) -> bool:
    return _same_file(first, second) or filecmp.cmp(first, second, shallow=False)


def _same_file(first: str, second: str) -> bool:
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)
