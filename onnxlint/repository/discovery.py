"""From the paths on the command line to the models that they stand for."""

import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnxlint.model import textforms
from onnxlint.model.model import data_files
from onnxlint.model.sample_names import is_sample_name, is_sample_of
from onnxlint.report.results import Ignored
from onnxlint.repository import dvc
from onnxlint.repository.search import ModelFinder, is_dvc_stub, is_model_name, models_among, models_in

_DATA_SUFFIX = r"(?i)(?<=\.onnx)[._]data(_\d+)?$"


class Found(NamedTuple):
    models: list[str]
    ignored: Ignored


def find_models(paths: Iterable[str], tell: Callable[[str], None]) -> Found:
    """Each model once, in the order given. What cannot be read is kept, to be reported."""
    found: dict[str, str] = {}
    users = DataUsers()
    skipped: list[str] = []
    for path in paths:
        if os.path.isdir(path):
            search = ModelFinder(path)
            models = list(search.models())
            skipped += search.skipped
        elif is_dvc_stub(path):
            models = [path.removesuffix(dvc.SUFFIX)]
        elif is_model_name(path) or textforms.form_of(path) or not os.path.lexists(path):
            models = [path]
        elif is_sample_name(os.path.basename(sample := path.removesuffix(dvc.SUFFIX))):
            if not (models := sampled_models(sample)):
                tell(f"{sample} is skipped: no model beside it has its name")
        else:
            models = users.of(path) or _unclaimed(path, tell)
        for model in models:
            found.setdefault(os.path.abspath(model), model)
    ignored, is_exact = models_among(skipped)
    return Found(list(found.values()), Ignored(len(set(map(os.path.abspath, ignored)) - found.keys()), is_exact))


def sampled_models(sample: str) -> list[str]:
    """The models that a sample belongs to."""
    folder, name = os.path.split(sample)
    return [model for model in models_in(folder) if is_sample_of(name, os.path.basename(model))]


class DataUsers:
    """Finds the models that refer to a data file. The models of each folder are read once."""

    def __init__(self) -> None:
        self._folders: set[str] = set()
        self._users: dict[str, list[str]] = {}

    def of(self, path: str, levels: int = 0) -> list[str]:
        """Those beside the file, and up to so many folders above it. A model that cannot be read goes by its name."""
        folder = os.path.dirname(path)
        for _ in range(levels + 1):
            for model in () if folder in self._folders else models_in(folder):
                for data in data_files(model):
                    self._users.setdefault(os.path.abspath(data), []).append(model)
            self._folders.add(folder)
            folder = os.path.normpath(os.path.join(folder, os.pardir))
        namesake = re.sub(_DATA_SUFFIX, "", path)
        return self._users.get(os.path.abspath(path)) or [namesake] * (namesake != path and dvc.is_there(namesake))


def _unclaimed(path: str, tell: Callable[[str], None]) -> list[str]:
    """A file that no readable model refers to is a model itself, unless its name says that it is data."""
    if not re.search(_DATA_SUFFIX, path):
        return [path]
    tell(f"{path} is skipped: no model beside it refers to it")
    return []
