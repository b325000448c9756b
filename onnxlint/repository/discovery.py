"""Turn the paths on the command line into the models that they stand for."""

import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnxlint.model import textforms
from onnxlint.model.model import data_file_paths
from onnxlint.model.sample_names import is_sample_file_name, is_sample_file_of_model
from onnxlint.report.results import GitIgnoredCount
from onnxlint.repository import dvc
from onnxlint.repository.search import (
    ModelFinder,
    has_onnx_extension,
    is_model_dvc_file,
    models_in_folder,
    models_in_git_ignored_paths,
)

_DATA_SUFFIX = r"(?i)(?<=\.onnx)[._]data(_\d+)?$"


class FoundModels(NamedTuple):
    models: list[str]
    ignored: GitIgnoredCount


def find_models(paths: Iterable[str], tell: Callable[[str], None]) -> FoundModels:
    """Find the models named by, contained in or belonging to these paths, each once and in the order given.

    A data file, a sample or a `.dvc` file gives the models that it belongs to.

    Paths that cannot be read are kept, so that they are reported.
    """
    found: dict[str, str] = {}
    users = DataFileIndex()
    skipped: list[str] = []
    for path in paths:
        if os.path.isdir(path):
            search = ModelFinder(path)
            models = list(search.find_all())
            skipped += search.skipped
        elif is_model_dvc_file(path):
            models = [path.removesuffix(dvc.SUFFIX)]
        elif has_onnx_extension(path) or textforms.text_form_for_path(path) or not os.path.lexists(path):
            models = [path]
        elif is_sample_file_name(os.path.basename(sample := path.removesuffix(dvc.SUFFIX))):
            if not (models := models_owning_sample_file(sample)):
                tell(f"{sample} is skipped: no model beside it has its name")
        else:
            models = users.models_using(path) or _as_model_unless_data_file(path, tell)
        for model in models:
            found.setdefault(os.path.abspath(model), model)
    ignored, is_exact = models_in_git_ignored_paths(skipped)
    return FoundModels(
        list(found.values()), GitIgnoredCount(len(set(map(os.path.abspath, ignored)) - found.keys()), is_exact)
    )


def models_owning_sample_file(sample: str) -> list[str]:
    """Return the models that a sample file belongs to by its name, such as `m.onnx` for `m.inputs.npz`.

    Only the sample's own folder is searched.
    """
    folder, name = os.path.split(sample)
    return [model for model in models_in_folder(folder) if is_sample_file_of_model(name, os.path.basename(model))]


class DataFileIndex:
    """Finds the models that refer to a data file. The models of each folder are read once."""

    def __init__(self) -> None:
        self._folders: set[str] = set()
        self._users: dict[str, list[str]] = {}

    def models_using(self, path: str, levels: int = 0) -> list[str]:
        """Return the models that refer to an external data file, looking in its folder and `levels` folders above.

        If none does, as when the model cannot be read, the name decides: `m.onnx.data` gives `m.onnx`.
        """
        folder = os.path.dirname(path)
        for _ in range(levels + 1):
            for model in () if folder in self._folders else models_in_folder(folder):
                for data in data_file_paths(model):
                    self._users.setdefault(os.path.abspath(data), []).append(model)
            self._folders.add(folder)
            folder = os.path.normpath(os.path.join(folder, os.pardir))
        namesake = re.sub(_DATA_SUFFIX, "", path)
        return self._users.get(os.path.abspath(path)) or [namesake] * (
            namesake != path and dvc.exists_or_is_unfetched(namesake)
        )


def _as_model_unless_data_file(path: str, tell: Callable[[str], None]) -> list[str]:
    """Return `[path]`, so that an unrecognised file is checked as a model, unless it is named like a data file.

    For a name like `m.onnx.data`, pass a notice to `tell` and return [].
    """
    if not re.search(_DATA_SUFFIX, path):
        return [path]
    tell(f"{path} is skipped: no model beside it refers to it")
    return []
