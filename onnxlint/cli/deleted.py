"""The models that are gone since the revision of `--against`. No path on the command line can name them."""

import os
from contextlib import suppress

from onnxlint.cli.search import is_model_name
from onnxlint.cli.settings import Settings
from onnxlint.config.errors import SettingsError
from onnxlint.config.paths import is_inside
from onnxlint.history.revision import Revision
from onnxlint.model import dvc
from onnxlint.report.results import FileReport


def former_sources(models: list[str], settings: Settings) -> list[str]:
    """Those that still stand for their variants: in a commit, and if one of `models` has a new name."""
    by_revision: dict[Revision, list[str]] = {}
    for path in models:
        if revision := settings.revision(path):
            by_revision.setdefault(revision, []).append(revision.name_of(path))
    sources: list[str] = []
    for revision, names in by_revision.items():
        if (gone := _deleted(revision)) and (settings.committing or not all(map(revision.entry, names))):
            sources += (os.path.relpath(revision.path_of(name)) for name in gone)
    return sources


def deleted_from(folders: list[str], files: list[FileReport], settings: Settings) -> tuple[str, ...]:
    """Those that these folders had, but for the renamed and the excluded. Each is named from its repository's root."""
    renamed = {file.changes.former_path for file in files if file.changes}
    names = []
    for folder in folders:
        with suppress(SettingsError):  # a folder of repositories may itself be in none
            if revision := settings.revision(os.path.join(folder, "")):
                for name in _deleted(revision):
                    path = revision.path_of(name)
                    if is_inside(os.path.realpath(folder), path) and not settings.is_excluded(path):
                        names.append(name)
    return tuple(name for name in dict.fromkeys(names) if name not in renamed)


def _deleted(revision: Revision) -> list[str]:
    """A model that has only left git's index, as for DVC, is still there."""
    return [name for name in revision.deleted() if is_model_name(name) and not _is_there(revision.path_of(name))]


def _is_there(path: str) -> bool:
    return os.path.lexists(path) or dvc.is_unfetched(path)
