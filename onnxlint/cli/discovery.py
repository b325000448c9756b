"""From the paths on the command line to the models that they stand for."""

import os
import re
from collections.abc import Callable, Iterable, Iterator

from onnxlint.model import external, git, textforms
from onnxlint.model.errors import ModelError
from onnxlint.model.model import open_model

_NEVER_SEARCHED = frozenset({".git", ".hg", "node_modules", "site-packages"})
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_DATA_SUFFIX = r"(?i)(?<=\.onnx)[._]data(_\d+)?$"


def is_model_name(path: str) -> bool:
    return path.lower().endswith(".onnx")


def find_models(paths: Iterable[str], tell: Callable[[str], None]) -> list[str]:
    """Each model once, in the order given. What cannot be read is kept, to be reported."""
    found: dict[str, str] = {}
    users: dict[str, dict[str, list[str]]] = {}
    for path in paths:
        if os.path.isdir(path):
            models = list(_search(path))
        elif is_model_name(path) or textforms.form_of(path) or not os.path.lexists(path):
            models = [path]
        else:
            folder = os.path.dirname(path)
            if folder not in users:
                users[folder] = _data_users(folder)
            models = users[folder].get(os.path.abspath(path)) or _unclaimed(path, tell)
        for model in models:
            found.setdefault(os.path.abspath(model), model)
    return list(found.values())


def _search(root: str) -> Iterator[str]:
    ignored = _ignored(root)
    if os.path.normpath(root) in ignored:  # whoever names an ignored folder wants it checked
        ignored = set()
    unreadable: list[OSError] = []
    for folder, subfolders, files in os.walk(root, onerror=unreadable.append):
        if folder != root and (".git" in subfolders or ".git" in files):  # git stops at a submodule
            ignored |= _ignored(folder)
        paths = {
            name: os.path.normpath(os.path.join(folder, name)) for name in (*subfolders, *filter(is_model_name, files))
        }
        subfolders[:] = sorted(name for name in subfolders if paths[name] not in ignored and _is_searched(paths[name]))
        yield from (paths[name] for name in sorted(files) if name in paths and paths[name] not in ignored)
    yield from (os.path.normpath(error.filename) for error in unreadable)


def _ignored(folder: str) -> set[str]:
    listed = git.list_files(folder, "--others", "--ignored", "--exclude-standard", "--directory") or ()
    return {os.path.normpath(os.path.join(folder, name)) for name in listed}


def _is_searched(folder: str) -> bool:
    is_environment = any(os.path.exists(os.path.join(folder, mark)) for mark in _ENVIRONMENT_MARKS)
    return os.path.basename(folder) not in _NEVER_SEARCHED and not is_environment


def _data_users(folder: str) -> dict[str, list[str]]:
    """The models in a folder, by the data files that they refer to."""
    users: dict[str, list[str]] = {}
    try:
        names = sorted(filter(is_model_name, os.listdir(folder or os.curdir)))
    except OSError:
        return users
    for path in (os.path.join(folder, name) for name in names):
        try:
            with open_model(path) as model:
                locations = external.locations(model.proto)
        except ModelError:
            continue
        for name in filter(None, map(external.file_name, locations)):
            users.setdefault(os.path.abspath(os.path.join(folder, name)), []).append(path)
    return users


def _unclaimed(path: str, tell: Callable[[str], None]) -> list[str]:
    """A file that no readable model refers to is a model itself, unless its name says that it is data."""
    namesake = re.sub(_DATA_SUFFIX, "", path)
    if os.path.lexists(namesake):
        return [namesake]
    tell(f"{path} is skipped: no model beside it refers to it")
    return []
