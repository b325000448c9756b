"""Record the files that replacing a model may leave unused, and delete them, also after a kill.

Only the holder of the folder's lock may sweep, or it would delete another writer's work.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from onnxlint.model import atomic
from onnxlint.model.data_users import data_files_of_nearby_models
from onnxlint.model.model import Model

_LEFTOVER_NAME = re.compile(r"\.onnxlint-pair-[0-9a-f]{12}\.(tmp|list)")
_DATA_FILE_NAME = re.compile(r"[^/\\:]+[._]data(_\d+)?")


def new_temporary_path(folder: str, kind: str = "tmp") -> str:
    """A new path for a temporary file in the folder, named so that the next `delete_leftovers` deletes it."""
    return os.path.join(folder, f".onnxlint-pair-{os.urandom(6).hex()}.{kind}")


def schedule_data_files_for_deletion(folder: str, paths: Iterable[str]) -> None:
    """Write the names of these data files to a list file, so that the next `delete_leftovers` deletes them.

    A listed file is kept if a model uses it at that time.
    """
    if names := [os.fsencode(os.path.basename(path)) + b"\0" for path in paths]:
        atomic.write_new_file(new_temporary_path(folder, "list"), names)


def delete_leftovers(target: str, source: Model) -> None:
    """Delete the files that replacing a model has left in `target`'s folder.

    They are temporary files, and the data files given to `schedule_data_files_for_deletion` that no model uses. A
    file that cannot be deleted is tried again next time.
    """
    folder = os.path.dirname(target)
    with suppress(OSError):
        for name in filter(_LEFTOVER_NAME.fullmatch, os.listdir(folder)):
            with suppress(OSError):
                path = os.path.join(folder, name)
                if name.endswith(".list") and is_file_and_not_symlink(path):
                    _remove_unused_data_files(target, _read_deletion_list(path), source)
                atomic.remove_even_if_read_only(path)


def is_file_and_not_symlink(path: str) -> bool:
    """Whether the path is a regular file, and not a link to one."""
    return os.path.isfile(path) and not os.path.islink(path)


def _read_deletion_list(path: str) -> list[str]:
    with open(path, "rb") as file:
        *names, _cut_short = file.read().split(b"\0")
    return list(filter(_DATA_FILE_NAME.fullmatch, map(os.fsdecode, names)))


def _remove_unused_data_files(target: str, names: list[str], source: Model) -> None:
    folder = os.path.dirname(target)
    uses = data_files_of_nearby_models(target, source)
    uses.add_files_of_model_at(target)  # whatever its name and form
    for path in (os.path.join(folder, name) for name in names):
        if is_file_and_not_symlink(path) and not uses.may_include(path):
            atomic.remove_even_if_read_only(path)
