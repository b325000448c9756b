"""Locate tensor data that lies in other files. Those files are only ever read."""

import os
import stat
from typing import NamedTuple

from onnxlint.model.links import is_annex_stub, linked_content_store
from onnxlint.model.proto import ModelProto, TensorProto, field_as_str
from onnxlint.model.sniff import ANNEX_STUB, HEAD_BYTES, describe_pointer_file
from onnxlint.model.walk import all_tensors

_LONGEST_PATH = 4096
MISSING = "is missing"
ALIGNMENT = 4096  # what the ONNX specification asks of an offset


class DataLocation(NamedTuple):
    """The file name, offset and length that a tensor gives for its external data."""

    location: str
    offset: int | None  # None if it is no number
    length: int | None  # 0 if it is not given, None if it is no number


class DataFile(NamedTuple):
    """The result of looking for an external data file: its path and size, or why it cannot be read."""

    path: str
    size: int = 0
    problem: str | None = None
    is_pointer: bool = False


def data_location_of(tensor: TensorProto) -> DataLocation | None:
    """The file name, offset and length of the tensor's external data, or None if it is not external."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return None
    keys = {entry.key: field_as_str(entry.value) for entry in tensor.external_data}
    return DataLocation(
        keys.get("location", ""),
        _parse_offset_or_length(keys.get("offset")),
        _parse_offset_or_length(keys.get("length")),
    )


def _parse_offset_or_length(digits: str | None) -> int | None:
    """Parse an offset or a length. A missing one is 0, and text that is no valid number gives None."""
    digits = (digits or "0").strip()
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 20 else None


def location_to_file_name(location: str) -> str | None:
    """Convert a tensor's external data `location` to a file name, in a way that works in any locale.

    None if no file can have that name.
    """
    if not 0 < len(location) <= _LONGEST_PATH or "\0" in location:
        return None
    try:
        return os.fsdecode(location.encode("utf-8", "surrogateescape"))
    except UnicodeError:
        return None


def data_file_locations(model: ModelProto) -> set[str]:
    """The locations of all the data files that the model refers to."""
    return {found.location for tensor in all_tensors(model) if (found := data_location_of(tensor))}


def locate_data_file(model_path: str, location: str) -> DataFile:
    """Find an external data file and check that it can be read. A file outside the model's folder is never opened."""
    folder = os.path.dirname(model_path) or os.curdir
    if (name := location_to_file_name(location)) is None:
        return DataFile("", problem="has no valid name")
    path = os.path.join(folder, name)
    portable = os.path.normpath(location.replace("\\", "/")).replace(os.sep, "/")
    if portable.startswith(("/", "../")) or portable == ".." or portable[1:2] == ":":
        return DataFile(path, problem="lies outside the model's folder")
    if is_annex_stub(path):
        return DataFile(path, problem=f"is {ANNEX_STUB}", is_pointer=True)
    if not _is_in_model_folder_or_cache(model_path, folder, path):
        return DataFile(path, problem="is a link that leads outside the model's folder")
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return DataFile(path, problem="is not a regular file")
        with open(path, "rb") as file:
            pointer = describe_pointer_file(file.read(HEAD_BYTES))
    except FileNotFoundError:
        return DataFile(path, problem=MISSING)
    except OSError as error:
        return DataFile(path, problem=f"cannot be read: {error.strerror}")
    return DataFile(path, status.st_size, pointer and f"is {pointer}", bool(pointer))


def _is_in_model_folder_or_cache(model_path: str, folder: str, path: str) -> bool:
    """Whether the data file, with links resolved, lies in the model's folder or in the same cache as the model."""
    target = os.path.realpath(path)
    if target.startswith(os.path.join(os.path.realpath(folder), "")):
        return True
    # In a cache, the model and its data are both links, and lead to the same folder or store.
    if os.path.islink(model_path) and os.path.dirname(target) == os.path.dirname(os.path.realpath(model_path)):
        return True
    store = linked_content_store(model_path)
    return store is not None and store == linked_content_store(path)
