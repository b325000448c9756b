"""Search a folder for models, leaving out what is no part of the project."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from onnxlint.repository import dvc, git

_NEVER_SEARCHED = frozenset({".git", ".hg", ".dvc", "node_modules", "site-packages"})
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_MOST_IGNORED_NAMES = 10_000  # a count for the summary is not worth a walk through a data set


def has_onnx_extension(path: str) -> bool:
    return path.lower().endswith(".onnx")


def is_model_dvc_file(path: str) -> bool:
    return path.endswith(dvc.SUFFIX) and has_onnx_extension(path.removesuffix(dvc.SUFFIX))


def models_in_folder(folder: str) -> list[str]:
    """The models in one folder, with those that DVC has not fetched; none if it cannot be listed."""
    try:
        names = {name.removesuffix(dvc.SUFFIX) for name in os.listdir(folder or os.curdir)}
    except OSError:
        return []
    paths = (os.path.join(folder, name) for name in sorted(names) if has_onnx_extension(name))
    return [path for path in paths if not os.path.isdir(path)]


def is_outside_env_and_tool_folders(root: str, name: str) -> bool:
    """Whether no folder between `root` and the file is a virtual environment, `.git`, `node_modules` or such."""
    parts = name.split("/")
    return all(_should_search_folder(os.path.join(root, *parts[:end])) for end in range(1, len(parts)))


class ModelFinder:
    """Walks a folder for `.onnx` files.

    It skips virtual environments, folders such as `.git` and `node_modules`, and what git ignores unless DVC tracks it.
    """

    def __init__(self, root: str) -> None:
        self.root = root
        self.skipped: list[str] = []  # the files and folders left out as ignored
        self._ignored: set[str] = set()
        self._in_dvc: set[str] = set()  # these two hold absolute paths
        self._above_dvc: set[str] = set()

    def find_all(self) -> Iterator[str]:
        """Yield the path of each model under the root.

        Models that DVC has not fetched, and folders that cannot be listed, are yielded too, so that they are reported.
        """
        self._load_ignored_and_dvc_paths(self.root)
        if os.path.normpath(self.root) in self._ignored:  # whoever names an ignored folder wants it checked
            self._ignored.clear()
        unreadable: list[OSError] = []
        for folder, subfolders, files in os.walk(self.root, onerror=unreadable.append):
            starts_a_project = ".git" in files or not {".git", ".dvc"}.isdisjoint(subfolders)
            if folder != self.root and starts_a_project:  # git stops at a submodule
                self._load_ignored_and_dvc_paths(folder)
            names = {n.removesuffix(dvc.SUFFIX) for n in files if has_onnx_extension(n) or is_model_dvc_file(n)} - {
                *subfolders
            }
            subfolders[:] = self._filter_out_ignored(
                folder, (n for n in subfolders if _should_search_folder(os.path.join(folder, n)))
            )
            yield from (_join_normalized(folder, name) for name in self._filter_out_ignored(folder, names))
        yield from (os.path.normpath(error.filename) for error in unreadable)

    def _load_ignored_and_dvc_paths(self, folder: str) -> None:
        if listed := git.list_files(folder, "--others", "--ignored", "--exclude-standard", "--directory"):
            self._ignored.update(_join_normalized(folder, name) for name in listed)
            self._in_dvc |= dvc.tracked_paths(folder)
            self._above_dvc = {above for path in self._in_dvc for above in dvc.path_and_ancestors(path)}

    def _filter_out_ignored(self, folder: str, names: Iterable[str]) -> list[str]:
        if os.path.normpath(folder) in self._ignored:  # it is entered only for what DVC tracks in it
            names = list(names)
            self._ignored.update(_join_normalized(folder, name) for name in names)
        kept = []
        for name in sorted(names):
            path = _join_normalized(folder, name)
            if path in self._ignored and not self._is_or_holds_dvc_tracked(os.path.abspath(path)):
                self.skipped.append(path)
            else:
                kept.append(name)
        return kept

    def _is_or_holds_dvc_tracked(self, path: str) -> bool:
        return path in self._above_dvc or not self._in_dvc.isdisjoint(dvc.path_and_ancestors(path))


def models_in_git_ignored_paths(skipped: Iterable[str]) -> tuple[list[str], bool]:
    """Return the models in paths that were skipped as git-ignored, and whether the list is complete.

    The search is breadth-first, and stops after a fixed number of folder entries.
    """
    waiting, models, left = deque(skipped), [], _MOST_IGNORED_NAMES
    while waiting:
        if not os.path.isdir(path := waiting.popleft()):
            models.append(path)
        elif left and not os.path.islink(path) and _should_search_folder(path):
            with suppress(OSError), os.scandir(path) as listing:
                entries = list(islice(listing, left))
                left -= len(entries)
                waiting += (e.path for e in entries if e.is_dir(follow_symlinks=False) or has_onnx_extension(e.name))
    return models, left > 0


def _join_normalized(folder: str, name: str) -> str:
    return os.path.normpath(os.path.join(folder, name))


def _should_search_folder(folder: str) -> bool:
    is_environment = any(os.path.exists(os.path.join(folder, mark)) for mark in _ENVIRONMENT_MARKS)
    return os.path.basename(folder) not in _NEVER_SEARCHED and not is_environment
