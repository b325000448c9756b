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
from onnxlint.model.data_users import (
    UsedDataFiles,
    data_files_of_nearby_models,
    data_files_used_by,
    parent_folders_linking_to,
)
from onnxlint.model.lock import lock_folder
from onnxlint.model.model import Model
from onnxlint.model.paths import same_file

_COPY_BYTES = 1 << 20


class ModelAndDataToWrite(NamedTuple):
    """A model file and its data file, ready to be written together."""

    source: Model  # whose data files must stay
    data: DataFileLayout | None  # None if the model holds all its weights
    encode: Callable[[str | None], Iterable[bytes]]  # the model's file, given the name of its data file
    before_rename: Callable[[], None]  # may raise, and then nothing is changed


def replace_model_and_data(target: str, pair: ModelAndDataToWrite) -> str | None:
    """Write a model to `target`, and its data file beside it. Returns the data file's name, or None.

    `target` is a path with its links resolved.
    """
    folder = os.path.dirname(target)
    with lock_folder(folder) as is_alone:
        if not is_alone:
            return _replace_without_lock(target, pair)
        try:
            leftovers.delete_leftovers(target, pair.source)
            return _replace_under_lock(target, pair)
        finally:
            leftovers.delete_leftovers(target, pair.source)


def _replace_under_lock(target: str, pair: ModelAndDataToWrite) -> str | None:
    folder, old = os.path.dirname(target), data_files_used_by(target)
    leftovers.schedule_data_files_for_deletion(
        folder, (path for path in old.paths if _is_named_as_data_file_of(target, path))
    )
    if pair.data is None:
        model = _write_temporary_file_beside(target, pair.encode(None))
        pair.before_rename()
        atomic.rename_and_sync_folder(model, target)
        return None
    final, is_written, spare = _choose_data_file_paths(target, pair.source, pair.data, old)
    leftovers.schedule_data_files_for_deletion(
        folder, (path for path in (final, spare) if path and not os.path.lexists(path))
    )

    # All is written before anything is renamed, so that a full disk changes nothing.
    like = final if os.path.exists(final) else target
    renames = [] if is_written else [(_write_temporary_file_beside(like, pair.data.chunks_with_progress()), final)]
    renames.append((_write_temporary_file_beside(target, pair.encode(os.path.basename(final))), target))
    finish: list[tuple[str, str]] = []
    if spare:
        finish, copy = renames, _write_temporary_file_beside(like, _read_chunks(renames[0][0]))
        renames = [(copy, spare), (_write_temporary_file_beside(target, pair.encode(os.path.basename(spare))), target)]
    pair.before_rename()
    for rename in renames:
        atomic.rename_and_sync_folder(*rename)
    try:
        for rename in finish:
            atomic.rename_and_sync_folder(*rename)
    except OSError:  # Windows cannot replace data that a program has loaded; the new pair is whole as it is
        return spare and os.path.basename(spare)
    return os.path.basename(final)


def _choose_data_file_paths(
    target: str, source: Model, data: DataFileLayout, old: UsedDataFiles
) -> tuple[str, bool, str | None]:
    """Choose the new data file's path. Returns (path, whether it already holds this data, spare path).

    If the old model may still be using `path`, the new data is first written to the spare path, so that the model on
    disk always finds its own weights. Otherwise the spare path is None.
    """
    others, aliases = data_files_of_nearby_models(target, source), parent_folders_linking_to(target)

    def candidate_paths() -> Iterator[str]:
        for number in count():
            path = f"{target}{data.file_suffix}{f'_{number}' if number else ''}"
            twins = (os.path.join(alias, os.path.basename(path)) for alias in aliases)
            if not any(os.path.exists(twin) and not same_file(twin, path) for twin in twins):
                yield path

    def is_safe_to_write(path: str) -> bool:
        if others.may_include(path):
            return False
        # A numbered file that the old model does not use may be somebody's backup.
        is_own = path == target + data.file_suffix or old.is_known_to_include(path)
        return not os.path.lexists(path) or (is_own and leftovers.is_file_and_not_symlink(path))

    final = next(path for path in candidate_paths() if is_safe_to_write(path) or data.matches_file_content(path))
    if data.matches_file_content(final):
        return final, True, None
    if old.is_complete and not old.is_known_to_include(final):
        return final, False, None
    spares = (
        path
        for path in candidate_paths()
        if path != final and not os.path.lexists(path) and not old.is_known_to_include(path)
    )
    return final, False, next(filter(is_safe_to_write, spares))


def _replace_without_lock(target: str, pair: ModelAndDataToWrite) -> str | None:
    """Write the model and its data file on a file system that has no locks.

    Another writer may be at work, so the data file gets a random name and no old file is deleted.
    """
    if pair.data is None:
        atomic.replace_file(target, pair.encode(None), pair.before_rename)
        return None
    path = f"{target}{pair.data.file_suffix}_{int.from_bytes(os.urandom(5))}"
    try:
        atomic.replace_file(path, pair.data.chunks_with_progress())
        atomic.replace_file(target, pair.encode(os.path.basename(path)), pair.before_rename)
    except BaseException:
        if not data_files_used_by(target).may_include(path):
            with suppress(OSError):
                atomic.remove_even_if_read_only(path)
        raise
    return os.path.basename(path)


def _is_named_as_data_file_of(target: str, path: str) -> bool:
    return bool(re.fullmatch(re.escape(target) + r"[._]data(_\d+)?", path))


def _write_temporary_file_beside(like: str, chunks: Iterable[bytes]) -> str:
    path = leftovers.new_temporary_path(os.path.dirname(like))
    atomic.write_new_file(path, chunks, like)
    return path


def _read_chunks(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while chunk := file.read(_COPY_BYTES):
            yield chunk
