"""Find the models that a change to a repository affects, which are those that `--changed` checks."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from onnxlint.model.paths import same_file
from onnxlint.model.sample_names import is_sample_name
from onnxlint.repository import dvc, git, stored
from onnxlint.repository.baseline import Baseline, baseline_path
from onnxlint.repository.config import CONFIG_FILE_NAMES, ConfigFinder
from onnxlint.repository.discovery import DataFileIndex, models_for_sample
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.families import VariantPairer
from onnxlint.repository.paths import is_inside
from onnxlint.repository.revision import FileDifference, Revision
from onnxlint.repository.search import ModelFinder, is_model_name, is_reachable_by_search

# A file with such a name is never tensor data, so no model has to be opened to find that out.
_TEXT_FILE_SUFFIXES = (
    ".md",
    ".rst",
    ".txt",
    ".py",
    ".ipynb",
    ".json",
    ".yaml",
    ".yml",
    ".toml",
    ".cfg",
    ".lock",
    ".sh",
)


class CommitRange(NamedTuple):
    """The commits that a hook is asked about, as on a push."""

    start: str
    end: str


class RepositoryChange:
    """What differs from a revision: the working tree, or in a hook the staged files or a range of commits."""

    def __init__(
        self,
        revision: Revision,
        configs: ConfigFinder,
        families: VariantPairer,
        *,
        is_staged: bool,
        commits: CommitRange | None,
    ) -> None:
        self._revision, self._configs, self._families = revision, configs, families
        self._is_staged, self._commits = is_staged, commits
        self._data_users = DataFileIndex()

    def affected_models(self) -> list[str]:
        """The models that have changed, or whose data, samples, source or settings have.

        In a merge, what one of the parents has just as it is now was judged there.
        """
        models = self._models_affected_since(self._revision)
        for parent in self._revision.merged if models else ():
            models &= self._models_affected_since(parent)
        return sorted(models)

    def came_with_merge(self, path: str) -> bool:
        """Whether a file is staged during a merge, and so may be passed to a hook only because of that merge."""
        return (
            self._is_staged
            and bool(self._revision.merged)
            and self._revision.name_in_repository(path) in self._revision.staged_differences
        )

    def changed_configs(self) -> list[str]:
        names = (
            name for name in self._files_changed_since(self._revision) if posixpath.basename(name) in CONFIG_FILE_NAMES
        )
        return list(filter(os.path.isfile, map(self._path_from_cwd, names)))

    def _models_affected_since(self, revision: Revision) -> set[str]:
        touched, reconfigured = set[str](), set[str]()
        files = self._files_changed_since(revision)
        for name, difference in files.items():
            models = self._models_depending_on(name)
            if models and (difference.is_certain or not _has_same_content(revision, name)):
                touched.update(models)
        if any(self._is_config_or_baseline(name) for name in files):
            reconfigured.update(self._models_with_changed_settings(revision))
        touched.update(self._families.find_variants(sorted(touched), self._configs))
        return {
            path
            for path in touched | reconfigured
            if dvc.exists_or_is_unfetched(path) and not self._families.is_left_out_of_commit(path)
        }

    def _files_changed_since(self, revision: Revision) -> dict[str, FileDifference]:
        """The files that differ from a revision. A changed DVC record is replaced by the files whose checksums differ
        in it.
        """
        if self._is_staged:
            files = dict(revision.staged_differences)
        elif self._commits and revision.commit:
            files = dict.fromkeys(
                git.files_changed_between(revision.root, revision.commit, self._commits.end), FileDifference()
            )
        else:
            new = git.list_files(revision.root, "--others", "--exclude-standard") or ()
            files = revision.working_tree_differences | {
                name: FileDifference() for name in new if is_reachable_by_search(revision.root, name)
            }
        for record in [name for name in files if name.endswith(dvc.SUFFIX) or dvc.is_lock_file(name)]:
            del files[record]
            if project := dvc.project_root(os.path.dirname(revision.path_on_disk(record))):
                changed = dvc.files_with_changed_checksums(revision.root, project, record, revision.dvc_records)
                files |= dict.fromkeys(changed, FileDifference())
        return files

    def _path_from_cwd(self, name: str) -> str:
        return os.path.relpath(self._revision.path_on_disk(name))

    def _models_depending_on(self, name: str) -> list[str]:
        """The models that a changed file affects: itself, those inside it, or those whose data or sample it is.

        Deleted models are included.
        """
        if name.lower().endswith(_TEXT_FILE_SUFFIXES):
            return []
        if os.path.isdir(path := self._path_from_cwd(name)) and not os.path.islink(path):  # a submodule, or DVC's
            return list(ModelFinder(path).find_all())
        if is_model_name(path):
            return [path]
        if is_sample_name(os.path.basename(path)):
            return models_for_sample(path)
        return self._data_users.models_using(path, levels=name.count("/"))

    def _is_config_or_baseline(self, name: str) -> bool:
        """Whether a file is a config or a baseline, or was one."""
        if posixpath.basename(name) == "pyproject.toml":  # most are only for other tools
            return b"onnxlint" in self._revision.read_file(name) + (
                ConfigFinder.read_if_exists(self._path_from_cwd(name)) or b""
            )
        if posixpath.basename(name) in CONFIG_FILE_NAMES:
            return True
        if name.lower().endswith(".json"):
            with suppress(SettingsError):
                baseline = baseline_path(self._configs.config_for_model(path := self._path_from_cwd(name)), path)
                return "baseline" in name.lower() or same_file(baseline, path)
        return False

    def _models_with_changed_settings(self, revision: Revision) -> Iterator[str]:
        """The models whose settings differ from those at the revision, or that the baseline no longer excuses."""

        def content_at_revision(path: str) -> bytes | None:
            name = revision.name_in_repository(path)
            if not is_inside(revision.root, revision.path_on_disk(name)):
                return ConfigFinder.read_if_exists(path)
            return revision.read_file(name) if name in revision.tree_entries else None

        earlier, baselines = self._configs.with_file_reader(content_at_revision), dict[str, set[str]]()
        for model in ModelFinder(os.path.relpath(revision.root)).find_all():
            try:
                old, new = earlier.config_for_model(model), self._configs.config_for_model(model)
                was, now = baseline_path(old, model), baseline_path(new, model)
                if was not in baselines:
                    baselines[was] = Baseline(was, content_at_revision(was) or b"").models_with_dropped_entries(
                        Baseline.read(now, may_be_missing=True)
                    )
                if (
                    old.comparable_settings_for(model) != new.comparable_settings_for(model)
                    or os.path.abspath(model) in baselines[was]
                ):
                    yield model
            except SettingsError:  # if it is the new file that is wrong, the model's check says so
                yield model


def _has_same_content(revision: Revision, name: str) -> bool:
    with (
        suppress(OSError, stored.VersionUnavailableError),
        stored.open_byte_source(revision.path_on_disk(name)) as file,
    ):
        content = stored.find_content(revision, name)
        return content is not None and content.has_same_content_as(file)
    return False


def deleted_models(revision: Revision) -> list[str]:
    """The paths of the models that are gone. One that has only left git's index, as for DVC, is still there."""
    paths = (revision.path_on_disk(name) for name in revision.deleted_files if is_model_name(name))
    return [os.path.relpath(path) for path in paths if not dvc.exists_or_is_unfetched(path)]


def hook_commit_range(folder: str) -> CommitRange | None:
    """The range of commits that pre-commit or prek checks; None if it checks the staged files.

    Raises `SettingsError` if the range ends in other models than the working tree has, since only those can be read.
    """
    start, end = (os.environ.get(f"PRE_COMMIT_{side}_REF") for side in ("FROM", "TO"))
    if not (start and end and (last := git.find_commit(folder, end))):
        return None
    # As pre-commit does, leave out what the start has gained since the two parted.
    start = git.merge_base(folder, start, last) or start
    if last != git.find_commit(folder, "HEAD") and (first := git.find_commit(folder, start)):
        in_range, not_here = (set(git.files_changed_between(folder, other, last)) for other in (first, "HEAD"))
        if models := sorted(name for name in in_range & not_here if ".onnx" in name.lower()):
            raise SettingsError(f"{models[0]} differs at {end}, which is not checked out; check it out and try again")
    return CommitRange(start, last)
