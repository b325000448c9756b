"""Replace a model and its data file, so that at every instant the model on disk refers to its own weights.

Two files cannot be renamed at once. So where the new data must take the old data's name, the model first moves to a
copy under a spare name. It is a copy since `onnx.load` refuses a file that has a second hard link.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from onnxlint.model import atomic, leftovers
from onnxlint.model.data_file import DataFileLayout
from onnxlint.model.data_users import UsedDataFiles, data_used_by, data_used_nearby, folders_that_link_to
from onnxlint.model.lock import locked
from onnxlint.model.model import Model
from onnxlint.model.paths import same_file

_COPY_BYTES = 1 << 20


class ModelWithData(NamedTuple):
    """A model file and its data file, ready to be written together."""

    source: Model  # whose data files must stay
    data: DataFileLayout | None  # None if the model holds all its weights
    encode: Callable[[str | None], Iterable[bytes]]  # the model's file, given the name of its data file
    before_rename: Callable[[], None]  # may raise, and then nothing is changed


def replace_pair(target: str, pair: ModelWithData) -> str | None:
    """Write a model to the real path `target`, and its data file beside it. Returns the data file's name."""
    folder = os.path.dirname(target)
    with locked(folder) as is_alone:
        if not is_alone:
            return _replace_unlocked(target, pair)
        try:
            leftovers.sweep(target, pair.source)
            return _replace(target, pair)
        finally:
            leftovers.sweep(target, pair.source)


def _replace(target: str, pair: ModelWithData) -> str | None:
    folder, old = os.path.dirname(target), data_used_by(target)
    leftovers.record(folder, (path for path in old.paths if _is_named_after(target, path)))
    if pair.data is None:
        model = _write_temporary(target, pair.encode(None))
        pair.before_rename()
        atomic.rename(model, target)
        return None
    final, is_written, spare = _choose_paths(target, pair.source, pair.data, old)
    leftovers.record(folder, (path for path in (final, spare) if path and not os.path.lexists(path)))

    # All is written before anything is renamed, so that a full disk changes nothing.
    like = final if os.path.exists(final) else target
    renames = [] if is_written else [(_write_temporary(like, pair.data.reported_chunks()), final)]
    renames.append((_write_temporary(target, pair.encode(os.path.basename(final))), target))
    finish: list[tuple[str, str]] = []
    if spare:
        finish, copy = renames, _write_temporary(like, _read_chunks(renames[0][0]))
        renames = [(copy, spare), (_write_temporary(target, pair.encode(os.path.basename(spare))), target)]
    pair.before_rename()
    for rename in renames:
        atomic.rename(*rename)
    try:
        for rename in finish:
            atomic.rename(*rename)
    except OSError:  # Windows cannot replace data that a program has loaded; the new pair is whole as it is
        return spare and os.path.basename(spare)
    return os.path.basename(final)


def _choose_paths(target: str, source: Model, data: DataFileLayout, old: UsedDataFiles) -> tuple[str, bool, str | None]:
    """The data file's path, whether it holds the data already, and a spare path if the old model still uses it."""
    others, aliases = data_used_nearby(target, source), folders_that_link_to(target)

    def paths() -> Iterator[str]:
        for number in count():
            path = f"{target}{data.suffix}{f'_{number}' if number else ''}"
            twins = (os.path.join(alias, os.path.basename(path)) for alias in aliases)
            if not any(os.path.exists(twin) and not same_file(twin, path) for twin in twins):
                yield path

    def is_free(path: str) -> bool:
        if others.may_include(path):
            return False
        # A numbered file that the old model does not use may be somebody's backup.
        is_own = path == target + data.suffix or old.includes(path)
        return not os.path.lexists(path) or (is_own and leftovers.is_plain_file(path))

    final = next(path for path in paths() if is_free(path) or data.is_held_by(path))
    if data.is_held_by(final):
        return final, True, None
    if old.is_complete and not old.includes(final):
        return final, False, None
    spares = (path for path in paths() if path != final and not os.path.lexists(path) and not old.includes(path))
    return final, False, next(filter(is_free, spares))


def _replace_unlocked(target: str, pair: ModelWithData) -> str | None:
    """Write the model and its data on a file system without locks: under a random name, and deleting nothing."""
    if pair.data is None:
        atomic.replace_file(target, pair.encode(None), pair.before_rename)
        return None
    path = f"{target}{pair.data.suffix}_{int.from_bytes(os.urandom(5))}"
    try:
        atomic.replace_file(path, pair.data.reported_chunks())
        atomic.replace_file(target, pair.encode(os.path.basename(path)), pair.before_rename)
    except BaseException:
        if not data_used_by(target).may_include(path):
            with suppress(OSError):
                atomic.remove(path)
        raise
    return os.path.basename(path)


def _is_named_after(target: str, path: str) -> bool:
    return bool(re.fullmatch(re.escape(target) + r"[._]data(_\d+)?", path))


def _write_temporary(like: str, chunks: Iterable[bytes]) -> str:
    path = leftovers.temporary(os.path.dirname(like))
    atomic.write_new(path, chunks, like)
    return path


def _read_chunks(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while chunk := file.read(_COPY_BYTES):
            yield chunk
