"""Open the version that a model is compared with."""

import os
import posixpath
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from onnxlint.analysis.interface.ports import interface_of
from onnxlint.analysis.interface.versions import Previous, size_of
from onnxlint.analysis.typecheck.checker import typecheck
from onnxlint.ir.build import build
from onnxlint.model import external, textforms
from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model, from_bytes, open_model
from onnxlint.model.sniff import PointerError
from onnxlint.model.wire import Source
from onnxlint.repository import dvc, stored
from onnxlint.repository.git import GitError
from onnxlint.repository.renames import deleted_models
from onnxlint.repository.revision import Revision
from onnxlint.repository.stored import Cached, Stored, UnavailableError


class Against(NamedTuple):
    """What `--against` means for one model."""

    label: str  # as the user wrote it
    source: Revision | str | bytes  # or a file's path, or a serialised model
    name: str = ""  # of the model, in the revision's repository


@contextmanager
def open_previous(against: Against, model: Model, *, with_data: bool, skip_pointers: bool) -> Iterator[Previous]:
    """`with_data` is for running it. Raises `ModelError` for a file that cannot be read, or a pointer."""
    label, source, name = against
    with ExitStack() as files:
        try:
            if isinstance(source, Revision):
                previous = _Lookup(label, source, name, model, files).previous(with_data)
            else:
                previous = _from_file(label, source, model, files)
        except PointerError as error:
            if not skip_pointers:
                raise ModelError(f"cannot be compared with {label}: the version there {error}") from error
            previous = Previous(label, "not-compared", f"the version there {error}")
        except UnavailableError as error:
            previous = Previous(label, "not-compared", f"the version there {error}")
        except (ModelError, GitError, OSError) as error:
            raise ModelError(f"cannot be compared with {label}: {_subject(error)}{error}") from error
        yield previous


def demand_recorded(against: Against, model: Model, source: str | None) -> None:
    """Raise `ModelError` unless the files that a check reads are those that DVC has recorded, and so will be shared."""
    if not isinstance(revision := against.source, Revision):
        return
    files = map(model.data_file, sorted(external.locations(model.proto)))
    for path in filter(None, (model.path, *(file.path for file in files if file and not file.problem), source)):
        if stored.is_unrecorded(revision, path):
            subject = "is" if path == model.path else f"needs {path}, which is"
            advice = "`dvc commit` records it, and `dvc checkout --force` restores it"
            raise ModelError(f"{subject} not the file that DVC has recorded; {advice}")


def _subject(error: Exception) -> str:
    return "that file " if isinstance(error, ModelError) else ""


def _changed(label: str, old: Model) -> Previous:
    typing = typecheck(build(old))
    return Previous(label, "changed", typing=typing, interface=interface_of(typing), size=size_of(old))


def _from_file(label: str, source: str | bytes, model: Model, files: ExitStack) -> Previous:
    old = from_bytes(source) if isinstance(source, bytes) else files.enter_context(open_model(source))
    if stored.have_same_bytes(old.source, model.source) and _has_same_data(old, model):
        return Previous(label, "unchanged")
    return _changed(label, old)


def _bytes_of(model: Model) -> Source:
    """As its file has them, also in a text form."""
    return model.source if model.text is None else Source.of(model.text)


def _has_same_data(old: Model, new: Model) -> bool:
    for location in external.locations(new.proto):
        before, after = old.data_file(location), new.data_file(location)
        if not before or not after or before.problem or after.problem:
            return False
        with stored.open_bytes(before.path) as one, stored.open_bytes(after.path) as other:
            if not stored.have_same_bytes(one, other):
                return False
    return True


class _Lookup:
    """The search for one model at one revision."""

    def __init__(self, label: str, revision: Revision, name: str, model: Model, files: ExitStack) -> None:
        self.label, self.revision, self.name, self.model, self.files = label, revision, name, model, files

    def previous(self, with_data: bool) -> Previous:
        revision, name = self.revision, self.name
        if not revision.is_fetched:
            command = f"git fetch {shlex.quote(revision.remote)} {revision.commit}"
            raise PointerError(f"is in a commit that its submodule lacks; run `{command}` there")
        merged = (_Lookup(self.label, parent, name, self.model, self.files) for parent in revision.merged)
        if (self._is_untouched() and self._has_same_data(name)) or any(map(_Lookup._is_unchanged, merged)):
            return Previous(self.label, "unchanged")
        if (content := stored.find(revision, name)) is None:
            deleted = deleted_models(revision, posixpath.splitext(name)[1].lower() or ".onnx", _open_graph)
            if (former := deleted.former_name(name, self.model, _bytes_of(self.model))) is None:
                return self._without_history(deleted.doubt)
            name, content = former, deleted.contents[former]
        former_path = name if name != self.name else None
        if self._is_same(content) and self._has_same_data(name):
            return Previous(self.label, "unchanged", former_path=former_path)
        try:
            previous = _changed(self.label, _open(revision, name, content, self.files, with_data))
        except PointerError:
            raise
        except ModelError as error:  # this change may be the one that mends it
            previous = Previous(self.label, "not-compared", f"the version there {str(error).partition(';')[0]}")
        return previous._replace(former_path=former_path)

    def _is_untouched(self) -> bool:
        # The API may name a model by a path where it does not lie, and git speaks only of the file there.
        is_there = self.model.path is not None and self.revision.name_of(self.model.path) == self.name
        return is_there and self.revision.is_untouched(self.name)

    def _is_unchanged(self) -> bool:
        """Whether the revision is known to have the model just as it is, under this name."""
        with suppress(UnavailableError):
            content = stored.find(self.revision, self.name)
            return content is not None and self._is_same(content) and self._has_same_data(self.name)
        return False

    def _is_same(self, content: Stored) -> bool:
        return content.is_same_as(_bytes_of(self.model))

    def _has_same_data(self, old_name: str) -> bool:
        """Ask only if the model's own file is the same."""
        for location in sorted(external.locations(self.model.proto)):
            if (file := self.model.data_file(location)) is None or file.problem:
                continue  # a finding says so
            name = _data_name(old_name, location)
            if name == self.revision.name_of(file.path) and self.revision.is_untouched(name):
                continue
            if (content := stored.find(self.revision, name)) is None:
                raise UnavailableError(f"has the same graph, but its data file `{location}` was not committed")
            with stored.open_bytes(file.path) as data:
                if not content.is_same_as(data):
                    return False
        return True

    def _without_history(self, doubt: str | None) -> Previous:
        path = self.revision.path_of(self.name)
        if doubt:
            return Previous(self.label, "not-compared", f"it is new, unless it is {doubt}")
        if self.revision.is_ignored(self.name) and dvc.tracked(os.path.dirname(path)).isdisjoint(dvc.upwards(path)):
            return Previous(self.label, "not-compared", "git ignores it, and so has no version of it")
        return Previous(self.label, "new")


def _open(revision: Revision, name: str, content: Stored, files: ExitStack, with_data: bool) -> Model:
    """A binary is read where its store has it. All else is first streamed into a temporary folder."""
    if isinstance(content, Cached) and not with_data and not textforms.form_of(name):
        path = content.demand()
    else:
        folder = files.enter_context(tempfile.TemporaryDirectory(prefix="onnxlint-"))
        content.copy_to(path := os.path.join(folder, posixpath.basename(name)))
    old = files.enter_context(open_model(path))
    if not with_data:
        old.path = None  # so that nothing looks for its data files
    for location in sorted(external.locations(old.proto)) if with_data else ():
        file = external.locate(path, location)
        if file.problem == external.MISSING and (data := stored.find(revision, _data_name(name, location))):
            os.makedirs(os.path.dirname(file.path), exist_ok=True)
            with suppress(UnavailableError):  # the run says that it is missing
                data.copy_to(file.path)
    return old


@contextmanager
def _open_graph(revision: Revision, name: str, content: Stored) -> Iterator[Model]:
    with ExitStack() as files:
        yield _open(revision, name, content, files, with_data=False)


def _data_name(model_name: str, location: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(model_name), external.file_name(location) or ""))
