"""Open the version that a model is compared with."""

import os
import posixpath
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from onnxlint.analysis.interface.ports import read_interface
from onnxlint.analysis.interface.versions import PreviousModelVersion, file_size_with_external_data
from onnxlint.analysis.typecheck.checker import typecheck
from onnxlint.ir.build import build_program
from onnxlint.model import external, textforms
from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model, model_from_bytes, open_model
from onnxlint.model.sniff import UnfetchedFileError
from onnxlint.model.wire import ByteSource
from onnxlint.repository import dvc, stored
from onnxlint.repository.git import GitError
from onnxlint.repository.renames import deleted_model_index
from onnxlint.repository.revision import Revision
from onnxlint.repository.stored import ContentOutsideGit, StoredContent, VersionUnavailableError


class PreviousVersionLocation(NamedTuple):
    """Where `--against` finds one model's last version: in a revision, in a file, or in bytes."""

    label: str  # as the user wrote it
    source: Revision | str | bytes  # or a file's path, or a serialised model
    name: str = ""  # of the model, in the revision's repository


@contextmanager
def open_previous_version(
    against: PreviousVersionLocation, model: Model, *, with_data: bool, skip_pointers: bool
) -> Iterator[PreviousModelVersion]:
    """Open the version of a model that `--against` names, and yield it as a `PreviousModelVersion`.

    Its status is "changed", "unchanged", "new" or "not-compared". `with_data` also brings its external data files, so
    that it can be run.

    Raises `ModelError` if a named file cannot be read, if git fails, or if the version is an unfetched pointer and
    `skip_pointers` is off. A version in git that is no readable model is "not-compared".
    """
    label, source, name = against
    with ExitStack() as files:
        try:
            if isinstance(source, Revision):
                previous = _PreviousVersionFinder(label, source, name, model, files).find_previous_version(with_data)
            else:
                previous = _previous_version_from_file(label, source, model, files)
        except UnfetchedFileError as error:
            if not skip_pointers:
                raise ModelError(f"cannot be compared with {label}: the version there {error}") from error
            previous = PreviousModelVersion(label, "not-compared", f"the version there {error}")
        except VersionUnavailableError as error:
            previous = PreviousModelVersion(label, "not-compared", f"the version there {error}")
        except (ModelError, GitError, OSError) as error:
            raise ModelError(
                f"cannot be compared with {label}: {_subject_for_model_error_message(error)}{error}"
            ) from error
        yield previous


def require_files_match_dvc(against: PreviousVersionLocation, model: Model, source: str | None) -> None:
    """Raise `ModelError` if the model, its data files or its source model differ from DVC's recorded checksums.

    Other people would get the recorded files, and not the ones that were checked.
    """
    if not isinstance(revision := against.source, Revision):
        return
    files = map(model.find_data_file, sorted(external.data_file_locations(model.proto)))
    for path in filter(None, (model.path, *(file.path for file in files if file and not file.problem), source)):
        if stored.differs_from_dvc_record(revision, path):
            subject = "is" if path == model.path else f"needs {path}, which is"
            advice = "`dvc commit` records it, and `dvc checkout --force` restores it"
            raise ModelError(f"{subject} not the file that DVC has recorded; {advice}")


def _subject_for_model_error_message(error: Exception) -> str:
    return "that file " if isinstance(error, ModelError) else ""


def _typecheck_previous_version(label: str, old: Model) -> PreviousModelVersion:
    typing = typecheck(build_program(old))
    return PreviousModelVersion(
        label, "changed", typing=typing, interface=read_interface(typing), size=file_size_with_external_data(old)
    )


def _previous_version_from_file(
    label: str, source: str | bytes, model: Model, files: ExitStack
) -> PreviousModelVersion:
    old = model_from_bytes(source) if isinstance(source, bytes) else files.enter_context(open_model(source))
    if stored.have_same_bytes(old.source, model.source) and _have_same_data_files(old, model):
        return PreviousModelVersion(label, "unchanged")
    return _typecheck_previous_version(label, old)


def _model_file_bytes(model: Model) -> ByteSource:
    """Return the bytes of the model's file. For a model in a text format, they are the text, not the protobuf."""
    return model.source if model.text is None else ByteSource.from_bytes(model.text)


def _have_same_data_files(old: Model, new: Model) -> bool:
    for location in external.data_file_locations(new.proto):
        before, after = old.find_data_file(location), new.find_data_file(location)
        if not before or not after or before.problem or after.problem:
            return False
        with stored.open_byte_source(before.path) as one, stored.open_byte_source(after.path) as other:
            if not stored.have_same_bytes(one, other):
                return False
    return True


class _PreviousVersionFinder:
    """Finds the earlier version of one model in a git revision, following a rename if there was one."""

    def __init__(self, label: str, revision: Revision, name: str, model: Model, files: ExitStack) -> None:
        self.label, self.revision, self.name, self.model, self.files = label, revision, name, model, files

    def find_previous_version(self, with_data: bool) -> PreviousModelVersion:
        revision, name = self.revision, self.name
        if not revision.is_fetched:
            command = f"git fetch {shlex.quote(revision.remote_name)} {revision.commit}"
            raise UnfetchedFileError(f"is in a commit that its submodule lacks; run `{command}` there")
        merged = (
            _PreviousVersionFinder(self.label, parent, name, self.model, self.files) for parent in revision.merged
        )
        is_unchanged = self._git_reports_it_unchanged() and self._has_same_data_files(name)
        if is_unchanged or any(map(_PreviousVersionFinder._is_unchanged_by_content, merged)):
            return PreviousModelVersion(self.label, "unchanged")
        if (content := stored.find_content_at_revision(revision, name)) is None:
            deleted = deleted_model_index(
                revision, posixpath.splitext(name)[1].lower() or ".onnx", _open_at_revision_without_data
            )
            if (former := deleted.find_name_before_rename(name, self.model, _model_file_bytes(self.model))) is None:
                return self._status_when_not_in_revision(deleted.doubt)
            name, content = former, deleted.contents[former]
        former_path = name if name != self.name else None
        if self._has_same_model_bytes(content) and self._has_same_data_files(name):
            return PreviousModelVersion(self.label, "unchanged", former_path=former_path)
        try:
            previous = _typecheck_previous_version(
                self.label, _open_model_at_revision(revision, name, content, self.files, with_data)
            )
        except UnfetchedFileError:
            raise
        except ModelError as error:  # this change may be the one that mends it
            previous = PreviousModelVersion(
                self.label, "not-compared", f"the version there {str(error).partition(';')[0]}"
            )
        return previous._replace(former_path=former_path)

    def _git_reports_it_unchanged(self) -> bool:
        # The API may name a model by a path where it does not lie, and git speaks only of the file there.
        is_there = self.model.path is not None and self.revision.path_in_repository(self.model.path) == self.name
        return is_there and self.revision.is_known_unchanged(self.name)

    def _is_unchanged_by_content(self) -> bool:
        """Whether the revision has the same model and data files at the same path; False if they are unavailable."""
        with suppress(VersionUnavailableError):
            content = stored.find_content_at_revision(self.revision, self.name)
            return content is not None and self._has_same_model_bytes(content) and self._has_same_data_files(self.name)
        return False

    def _has_same_model_bytes(self, content: StoredContent) -> bool:
        return content.has_same_content_as(_model_file_bytes(self.model))

    def _has_same_data_files(self, old_name: str) -> bool:
        """Whether the model's data files are as in the revision. Call it only if the model's own file is the same."""
        for location in sorted(external.data_file_locations(self.model.proto)):
            if (file := self.model.find_data_file(location)) is None or file.problem:
                continue  # a finding says so
            name = _data_file_path_in_repository(old_name, location)
            if name == self.revision.path_in_repository(file.path) and self.revision.is_known_unchanged(name):
                continue
            if (content := stored.find_content_at_revision(self.revision, name)) is None:
                raise VersionUnavailableError(f"has the same graph, but its data file `{location}` was not committed")
            with stored.open_byte_source(file.path) as data:
                if not content.has_same_content_as(data):
                    return False
        return True

    def _status_when_not_in_revision(self, doubt: str | None) -> PreviousModelVersion:
        """Return the status of a model that the revision lacks, which is normally "new".

        It is "not-compared" if git ignores the model, or if `doubt` names an unreadable model that it may be a rename
        of.
        """
        path = self.revision.path_on_disk(self.name)
        if doubt:
            return PreviousModelVersion(self.label, "not-compared", f"it is new, unless it is {doubt}")
        is_ignored = self.revision.is_ignored(self.name)
        if is_ignored and dvc.tracked_paths(os.path.dirname(path)).isdisjoint(dvc.path_and_ancestors(path)):
            return PreviousModelVersion(self.label, "not-compared", "git ignores it, and so has no version of it")
        return PreviousModelVersion(self.label, "new")


def _open_model_at_revision(
    revision: Revision, name: str, content: StoredContent, files: ExitStack, with_data: bool
) -> Model:
    """Open a model as it was at a git revision.

    It is copied to a temporary folder first, unless it is a binary file in a Git LFS, git-annex or DVC store and its
    data files are not wanted. Such a file is read in place.
    """
    if isinstance(content, ContentOutsideGit) and not with_data and not textforms.text_form_for_path(name):
        path = content.require_local_path()
    else:
        import tempfile  # slow to import, and most commits need no copy

        folder = files.enter_context(tempfile.TemporaryDirectory(prefix="onnxlint-"))
        content.copy_to(path := os.path.join(folder, posixpath.basename(name)))
    old = files.enter_context(open_model(path))
    if not with_data:
        old.path = None  # so that nothing looks for its data files
    for location in sorted(external.data_file_locations(old.proto)) if with_data else ():
        file = external.locate_data_file(path, location)
        if file.problem == external.MISSING and (
            data := stored.find_content_at_revision(revision, _data_file_path_in_repository(name, location))
        ):
            os.makedirs(os.path.dirname(file.path), exist_ok=True)
            with suppress(VersionUnavailableError):  # the run says that it is missing
                data.copy_to(file.path)
    return old


@contextmanager
def _open_at_revision_without_data(revision: Revision, name: str, content: StoredContent) -> Iterator[Model]:
    with ExitStack() as files:
        yield _open_model_at_revision(revision, name, content, files, with_data=False)


def _data_file_path_in_repository(model_name: str, location: str) -> str:
    return posixpath.normpath(
        posixpath.join(posixpath.dirname(model_name), external.location_to_file_name(location) or "")
    )
