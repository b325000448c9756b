"""Find the models that a change to a repository affects, which are those that `--changed` checks."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from onnxlint.model.paths import same_file
from onnxlint.model.sample_names import is_sample_file_name
from onnxlint.repository import dvc, git, stored
from onnxlint.repository.baseline import Baseline, baseline_path
from onnxlint.repository.config import CONFIG_FILE_NAMES, ConfigFinder
from onnxlint.repository.discovery import DataFileIndex, models_owning_sample_file
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.families import SourceAndVariantFinder
from onnxlint.repository.paths import is_inside
from onnxlint.repository.revision import FileDifference, Revision
from onnxlint.repository.search import ModelFinder, has_onnx_extension, is_outside_env_and_tool_folders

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
    """The start and end of the commits that pre-commit asks a hook to check, as on a push."""

    start: str
    end: str


class RepositoryChange:
    """The changes since a git revision, and the models that they affect.

    They are those of the working tree, or in a hook, of the staged files or a range of commits.
    """

    def __init__(
        self,
        revision: Revision,
        configs: ConfigFinder,
        families: SourceAndVariantFinder,
        *,
        is_staged: bool,
        commits: CommitRange | None,
    ) -> None:
        self._revision, self._configs, self._families = revision, configs, families
        self._is_staged, self._commits = is_staged, commits
        self._data_users = DataFileIndex()

    def affected_models(self) -> list[str]:
        """Return the models that have changed, or whose data files, samples, source model or settings changed.

        During a merge, a model that is unaffected since one of the parents is left out, as it was checked on that
        branch.
        """
        models = self._models_affected_since(self._revision)
        for parent in self._revision.merged if models else ():
            models &= self._models_affected_since(parent)
        return sorted(models)

    def is_staged_during_merge(self, path: str) -> bool:
        """Whether a file is staged during a merge, and so may be passed to a hook only because of that merge."""
        return (
            self._is_staged
            and bool(self._revision.merged)
            and self._revision.path_in_repository(path) in self._revision.staged_differences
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
            if models and (difference.is_certain or not _is_file_same_as_in_revision(revision, name)):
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
        """Return the files that differ from a revision, each with how it differs.

        In place of a changed `.dvc` or `dvc.lock` file come the files whose checksums have changed in it.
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
                name: FileDifference() for name in new if is_outside_env_and_tool_folders(revision.root, name)
            }
        for record in [name for name in files if name.endswith(dvc.SUFFIX) or dvc.is_lock_file(name)]:
            del files[record]
            if project := dvc.project_root(os.path.dirname(revision.path_on_disk(record))):
                changed = dvc.files_with_changed_checksums(
                    revision.root, project, record, revision.committed_dvc_records
                )
                files |= dict.fromkeys(changed, FileDifference())
        return files

    def _path_from_cwd(self, name: str) -> str:
        return os.path.relpath(self._revision.path_on_disk(name))

    def _models_depending_on(self, name: str) -> list[str]:
        """Return the models that a changed path affects, including deleted ones.

        They are the model at that path, the models in that folder, or those that use the file as tensor data or as a
        sample.
        """
        if name.lower().endswith(_TEXT_FILE_SUFFIXES):
            return []
        if os.path.isdir(path := self._path_from_cwd(name)) and not os.path.islink(path):  # a submodule, or DVC's
            return list(ModelFinder(path).find_all())
        if has_onnx_extension(path):
            return [path]
        if is_sample_file_name(os.path.basename(path)):
            return models_owning_sample_file(path)
        return self._data_users.models_using(path, levels=name.count("/"))

    def _is_config_or_baseline(self, name: str) -> bool:
        """Whether a changed file may hold onnxlint's settings or a baseline, now or at the revision.

        Any JSON file with "baseline" in its path counts.
        """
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
        """Yield the models whose config settings differ from the revision's, or that have lost a baseline entry."""

        def content_at_revision(path: str) -> bytes | None:
            name = revision.path_in_repository(path)
            if not is_inside(revision.root, revision.path_on_disk(name)):
                return ConfigFinder.read_if_exists(path)
            return revision.read_file(name) if name in revision.tree_entries else None

        earlier, baselines = self._configs.copy_with_file_reader(content_at_revision), dict[str, set[str]]()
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


def _is_file_same_as_in_revision(revision: Revision, name: str) -> bool:
    with (
        suppress(OSError, stored.VersionUnavailableError),
        stored.open_byte_source(revision.path_on_disk(name)) as file,
    ):
        content = stored.find_content_at_revision(revision, name)
        return content is not None and content.has_same_content_as(file)
    return False


def deleted_models(revision: Revision) -> list[str]:
    """Return the paths of the models deleted since a revision.

    A model that has only left git's index, as when it is moved to DVC, does not count.
    """
    paths = (revision.path_on_disk(name) for name in revision.deleted_files if has_onnx_extension(name))
    return [os.path.relpath(path) for path in paths if not dvc.exists_or_is_unfetched(path)]


def hook_commit_range(folder: str) -> CommitRange | None:
    """Return the range of commits that pre-commit (or its clone prek) checks; None if it checks staged files.

    Raises `SettingsError` if a model changed in the range differs between the range's end and HEAD, since only the
    checked-out model can be read.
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
