"""Find the external data files that the models near a destination use, since a data file does not record its users."""

import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from onnxlint.model import external, lock, textforms
from onnxlint.model.errors import LimitError, ModelError
from onnxlint.model.model import Model, open_model
from onnxlint.model.paths import same_file
from onnxlint.model.sniff import UnfetchedFileError

_IR_VERSION_TAG = b"\x08"  # the field that exporters write first
_TEMPORARY_PREFIXES = (".onnxlint-", lock.NAME)  # a model that is not renamed into place yet uses nothing


class UsedDataFiles:
    """The paths of the data files that some models refer to, whether or not those files exist."""

    def __init__(self) -> None:
        self.paths: set[str] = set()
        self.is_complete = True  # False if one of the models could not be read

    def add_files_of_model(self, model: Model) -> None:
        """Add the data files of an open model."""
        if model.path is not None:
            names = filter(None, map(external.location_to_file_name, external.data_file_locations(model.original)))
            self.paths.update(os.path.realpath(os.path.join(os.path.dirname(model.path), name)) for name in names)

    def add_files_of_model_at(self, path: str) -> None:
        """Add the data files of the model at `path`. A file that is no model adds none."""
        try:
            with open_model(path) as model:
                self.add_files_of_model(model)
        except ModelError as error:
            is_unreadable = isinstance(error.__cause__, OSError) and os.path.exists(path)
            if is_unreadable or isinstance(error, UnfetchedFileError | LimitError):
                self.is_complete = False

    def is_known_to_include(self, path: str) -> bool:
        """Whether one of the models is known to use the file at `path`."""
        return os.path.realpath(path) in self.paths or any(same_file(path, used) for used in self.paths)

    def may_include(self, path: str) -> bool:
        """Whether one of the models may use the file at `path`.

        If one of the models could not be read, this is true of every file that exists.
        """
        return self.is_known_to_include(path) or (not self.is_complete and os.path.lexists(path))


def data_files_used_by(path: str) -> UsedDataFiles:
    """The data files that the model at `path` refers to."""
    uses = UsedDataFiles()
    uses.add_files_of_model_at(path)
    return uses


def data_files_of_nearby_models(target: str, source: Model) -> UsedDataFiles:
    """The data files used by the model `source`, and by the other models in or above `target`'s folder.

    `target` is a path with its links resolved. The model at that path is left out.
    """
    folder, uses = os.path.dirname(target), UsedDataFiles()
    uses.add_files_of_model(source)
    for path in (os.path.join(folder, name) for name in os.listdir(folder) if not name.startswith(_TEMPORARY_PREFIXES)):
        if os.path.realpath(path) == target:
            continue
        if _has_onnx_extension(path):
            uses.add_files_of_model_at(path)
        elif _may_be_model(path):
            uses.paths |= data_files_used_by(path).paths
    # A location may lead into a subfolder, but never out of the model's own.
    for path in _models_in_parent_folders(folder):
        if os.path.realpath(path) != target:
            uses.paths |= data_files_used_by(path).paths
    return uses


def parent_folders_linking_to(target: str) -> list[str]:
    """The ancestors of the folder of the model `target` that hold a `.onnx` symbolic link to that model.

    A model that is loaded through such a link looks for its data files in that folder.
    """
    links = (path for path in _models_in_parent_folders(os.path.dirname(target)) if os.path.realpath(path) == target)
    return [os.path.dirname(link) for link in links]


def _models_in_parent_folders(folder: str) -> Iterator[str]:
    while (parent := os.path.dirname(folder)) != folder:
        folder = parent
        names: Iterable[str] = ()
        with suppress(OSError):
            names = os.listdir(folder)
        yield from (os.path.join(folder, name) for name in names if _has_onnx_extension(name))


def _has_onnx_extension(path: str) -> bool:
    return path.lower().endswith(".onnx")


def _may_be_model(path: str) -> bool:
    """Whether a file looks enough like a model to be worth parsing, unlike a tokenizer's JSON."""
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            if not textforms.text_form_for_path(path):
                return file.read(1) == _IR_VERSION_TAG
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return content.find(b'"location"') >= 0
    except (OSError, ValueError):  # an empty file cannot be mapped
        return False
