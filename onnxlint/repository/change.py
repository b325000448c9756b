"""From a change to a repository to the models that it affects, as `--changed` checks them."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from onnxlint.model.paths import same_file
from onnxlint.model.sample_names import is_sample_name
from onnxlint.repository import dvc, git, stored
from onnxlint.repository.baseline import Baseline, baseline_path
from onnxlint.repository.config import NAMES, ConfigFinder
from onnxlint.repository.discovery import DataUsers, sampled_models
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.families import Families
from onnxlint.repository.paths import is_inside
from onnxlint.repository.revision import Difference, Revision
from onnxlint.repository.search import ModelFinder, is_model_name, is_searched

# A file with such a name is never tensor data, so no model has to be opened to find that out.
_TEXT = (".md", ".rst", ".txt", ".py", ".ipynb", ".json", ".yaml", ".yml", ".toml", ".cfg", ".lock", ".sh")


class Range(NamedTuple):
    """The commits that a hook is asked about, as on a push."""

    start: str
    end: str


class Change:
    """What differs from a revision: the working tree, or in a hook the staged files or a range of commits."""

    def __init__(
        self, revision: Revision, configs: ConfigFinder, families: Families, *, is_staged: bool, commits: Range | None
    ) -> None:
        self._revision, self._configs, self._families = revision, configs, families
        self._is_staged, self._commits = is_staged, commits
        self._data_users = DataUsers()

    def models(self) -> list[str]:
        """Those that have changed, and those whose data, samples, source or settings have.

        In a merge, what one of the parents has just as it is now was judged there.
        """
        models = self._affected(self._revision)
        for parent in self._revision.merged if models else ():
            models &= self._affected(parent)
        return sorted(models)

    def came_with_merge(self, path: str) -> bool:
        """Whether a hook is given this file only because the commit is a merge."""
        return self._is_staged and bool(self._revision.merged) and self._revision.name_of(path) in self._revision.staged

    def changed_configs(self) -> list[str]:
        names = (name for name in self._files(self._revision) if posixpath.basename(name) in NAMES)
        return list(filter(os.path.isfile, map(self._path, names)))

    def _affected(self, revision: Revision) -> set[str]:
        touched, reconfigured = set[str](), set[str]()
        files = self._files(revision)
        for name, difference in files.items():
            models = self._dependents(name)
            if models and (difference.is_certain or not _has_same_content(revision, name)):
                touched.update(models)
        if any(self._is_settings(name) for name in files):
            reconfigured.update(self._reconfigured(revision))
        touched.update(self._families.variants_of(sorted(touched), self._configs))
        return {path for path in touched | reconfigured if dvc.is_there(path) and not self._families.is_left_out(path)}

    def _files(self, revision: Revision) -> dict[str, Difference]:
        """All that differ. DVC's records stand for the files whose checksums differ in them."""
        if self._is_staged:
            files = dict(revision.staged)
        elif self._commits and revision.commit:
            files = dict.fromkeys(git.names_between(revision.root, revision.commit, self._commits.end), Difference())
        else:
            new = git.list_files(revision.root, "--others", "--exclude-standard") or ()
            files = revision.differences | {name: Difference() for name in new if is_searched(revision.root, name)}
        for record in [name for name in files if name.endswith(dvc.SUFFIX) or dvc.is_lock(name)]:
            del files[record]
            if project := dvc.project_root(os.path.dirname(revision.path_of(record))):
                changed = dvc.changed_files(revision.root, project, record, revision.dvc_records)
                files |= dict.fromkeys(changed, Difference())
        return files

    def _path(self, name: str) -> str:
        return os.path.relpath(self._revision.path_of(name))

    def _dependents(self, name: str) -> list[str]:
        """The models that a file is, or is a part or a sample of. Deleted ones are among them."""
        if name.lower().endswith(_TEXT):
            return []
        if os.path.isdir(path := self._path(name)) and not os.path.islink(path):  # a submodule, or DVC's
            return list(ModelFinder(path).models())
        if is_model_name(path):
            return [path]
        if is_sample_name(os.path.basename(path)):
            return sampled_models(path)
        return self._data_users.of(path, levels=name.count("/"))

    def _is_settings(self, name: str) -> bool:
        """Whether a file is a config or a baseline, or was one."""
        if posixpath.basename(name) == "pyproject.toml":  # most are only for other tools
            return b"onnxlint" in self._revision.read(name) + (ConfigFinder.content(self._path(name)) or b"")
        if posixpath.basename(name) in NAMES:
            return True
        if name.lower().endswith(".json"):
            with suppress(SettingsError):
                baseline = baseline_path(self._configs.of(path := self._path(name)), path)
                return "baseline" in name.lower() or same_file(baseline, path)
        return False

    def _reconfigured(self, revision: Revision) -> Iterator[str]:
        """The models whose settings differ from those at the revision, or that the baseline no longer excuses."""

        def content(path: str) -> bytes | None:
            name = revision.name_of(path)
            if not is_inside(revision.root, revision.path_of(name)):
                return ConfigFinder.content(path)
            return revision.read(name) if name in revision.tree else None

        earlier, baselines = self._configs.at(content), dict[str, set[str]]()
        for model in ModelFinder(os.path.relpath(revision.root)).models():
            try:
                old, new = earlier.of(model), self._configs.of(model)
                was, now = baseline_path(old, model), baseline_path(new, model)
                if was not in baselines:
                    baselines[was] = Baseline(was, content(was) or b"").lost_in(Baseline.read(now, may_be_missing=True))
                if old.settings_of(model) != new.settings_of(model) or os.path.abspath(model) in baselines[was]:
                    yield model
            except SettingsError:  # if it is the new file that is wrong, the model's check says so
                yield model


def _has_same_content(revision: Revision, name: str) -> bool:
    with suppress(OSError, stored.UnavailableError), stored.open_bytes(revision.path_of(name)) as file:
        content = stored.find(revision, name)
        return content is not None and content.is_same_as(file)
    return False


def deleted_models(revision: Revision) -> list[str]:
    """The paths of the models that are gone. One that has only left git's index, as for DVC, is still there."""
    paths = (revision.path_of(name) for name in revision.deleted if is_model_name(name))
    return [os.path.relpath(path) for path in paths if not dvc.is_there(path)]


def range_of_hook(folder: str) -> Range | None:
    """The range that pre-commit or prek checks; None if it checks the staged files.

    Raises `SettingsError` if the range ends in other models than the working tree has, since only those can be read.
    """
    start, end = (os.environ.get(f"PRE_COMMIT_{side}_REF") for side in ("FROM", "TO"))
    if not (start and end and (last := git.find_commit(folder, end))):
        return None
    # As pre-commit does, leave out what the start has gained since the two parted.
    start = git.merge_base(folder, start, last) or start
    if last != git.find_commit(folder, "HEAD") and (first := git.find_commit(folder, start)):
        in_range, not_here = (set(git.names_between(folder, other, last)) for other in (first, "HEAD"))
        if models := sorted(name for name in in_range & not_here if ".onnx" in name.lower()):
            raise SettingsError(f"{models[0]} differs at {end}, which is not checked out; check it out and try again")
    return Range(start, last)
