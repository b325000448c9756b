"""From the paths on the command line to the models that they stand for."""

import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnxlint.cli.search import ModelFinder, is_dvc_stub, is_model_name, models_among
from onnxlint.model import dvc, textforms
from onnxlint.model.model import data_files
from onnxlint.model.sample_names import is_sample_name, is_sample_of
from onnxlint.report.results import Ignored

_DATA_SUFFIX = r"(?i)(?<=\.onnx)[._]data(_\d+)?$"


class Found(NamedTuple):
    models: list[str]
    ignored: Ignored


def find_models(paths: Iterable[str], tell: Callable[[str], None]) -> Found:
    """Each model once, in the order given. What cannot be read is kept, to be reported."""
    found: dict[str, str] = {}
    users: dict[str, dict[str, list[str]]] = {}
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
            models = _sampled_models(sample, tell)
        else:
            folder = os.path.dirname(path)
            if folder not in users:
                users[folder] = _data_users(folder)
            models = users[folder].get(os.path.abspath(path)) or _unclaimed(path, tell)
        for model in models:
            found.setdefault(os.path.abspath(model), model)
    ignored, is_exact = models_among(skipped)
    return Found(list(found.values()), Ignored(len(set(map(os.path.abspath, ignored)) - found.keys()), is_exact))


def _sampled_models(sample: str, tell: Callable[[str], None]) -> list[str]:
    folder, name = os.path.split(sample)
    names = sorted(os.listdir(folder or os.curdir))
    models = [os.path.join(folder, other) for other in names if is_model_name(other) and is_sample_of(name, other)]
    if not models:
        tell(f"{sample} is skipped: no model beside it has its name")
    return models


def _data_users(folder: str) -> dict[str, list[str]]:
    """The models in a folder, by the data files that they refer to."""
    users: dict[str, list[str]] = {}
    try:
        names = sorted(filter(is_model_name, os.listdir(folder or os.curdir)))
    except OSError:
        return users
    for path in (os.path.join(folder, name) for name in names):
        for data in data_files(path):
            users.setdefault(os.path.abspath(data), []).append(path)
    return users


def _unclaimed(path: str, tell: Callable[[str], None]) -> list[str]:
    """A file that no readable model refers to is a model itself, unless its name says that it is data."""
    namesake = re.sub(_DATA_SUFFIX, "", path)
    if os.path.lexists(namesake):
        return [namesake]
    tell(f"{path} is skipped: no model beside it refers to it")
    return []
