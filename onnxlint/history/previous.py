"""Open the version that a model is compared with."""

import os
import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Literal, NamedTuple

from onnxlint.history import stored
from onnxlint.history.interface import Interface, interface_of
from onnxlint.history.likeness import Pieces, likeness, pieces_of
from onnxlint.history.revision import Revision
from onnxlint.history.stored import Cached, Stored, UnavailableError
from onnxlint.ir.build import build
from onnxlint.model import dvc, external, tensors, textforms
from onnxlint.model.errors import ModelError
from onnxlint.model.git import GitError
from onnxlint.model.model import Model, from_bytes, open_model
from onnxlint.model.sniff import PointerError
from onnxlint.model.wire import Source
from onnxlint.typecheck.checker import Typing, typecheck

Status = Literal["new", "unchanged", "changed", "not-compared"]
_RENAMED_FROM = 0.5  # the likeness that git asks of a rename
_pieces: dict[str, Pieces] = {}  # of the deleted models, by their id, since each new model is held against them


class Against(NamedTuple):
    """What `--against` means for one model."""

    label: str  # as the user wrote it
    source: Revision | str | bytes  # or a file's path, or a serialised model
    name: str = ""  # of the model, in the revision's repository


class Previous(NamedTuple):
    label: str
    status: Status
    reason: str | None = None  # why it was not compared
    former_path: str | None = None  # from the repository's root, if the model was renamed
    typing: Typing | None = None  # these three are there if it has changed
    interface: Interface | None = None
    size: int = 0

    @property
    def place(self) -> str:
        """Words for the old version."""
        return f"{self.former_path or 'the version'} at {short_label(self.label)}"


def short_label(label: str) -> str:
    return label[:12] if re.fullmatch("[0-9a-f]{40,64}", label) else label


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


def _subject(error: Exception) -> str:
    return "that file " if isinstance(error, ModelError) else ""


def size_of(model: Model) -> int:
    """With the data that lies in other files, as its tensors declare it."""
    return _bytes_of(model).size + tensors.external_bytes(model)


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
        self._doubt: str | None = None  # a deleted model that could not be looked at

    def previous(self, with_data: bool) -> Previous:
        revision, name = self.revision, self.name
        if not revision.is_fetched:
            raise PointerError(
                f"is in a commit that its submodule lacks; run `git fetch origin {revision.commit}` there"
            )
        # The API may name a model by a path where it does not lie, and git speaks only of the file there.
        is_there = self.model.path is not None and revision.name_of(self.model.path) == name
        is_untouched = is_there and revision.is_untouched(name)
        if is_untouched and self._has_same_data(name):
            return Previous(self.label, "unchanged")
        if (content := stored.find(revision, name)) is None:
            if (former := self._former_self()) is None:
                return self._without_history()
            name, content = former
        former_path = name if name != self.name else None
        if self._is_same(content) and self._has_same_data(name):
            return Previous(self.label, "unchanged", former_path=former_path)
        try:
            previous = _changed(self.label, self._open(name, content, self.files, with_data))
        except PointerError:
            raise
        except ModelError as error:  # this change may be the one that mends it
            previous = Previous(self.label, "not-compared", f"the version there {str(error).partition(';')[0]}")
        return previous._replace(former_path=former_path)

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

    def _without_history(self) -> Previous:
        path = self.revision.path_of(self.name)
        if self._doubt:
            return Previous(self.label, "not-compared", f"it is new, unless it is {self._doubt}")
        if self.revision.is_ignored(self.name) and dvc.tracked(os.path.dirname(path)).isdisjoint(dvc.upwards(path)):
            return Previous(self.label, "not-compared", "git ignores it, and so has no version of it")
        return Previous(self.label, "new")

    def _former_self(self) -> tuple[str, Stored] | None:
        """The deleted model that is most like this one, if it is so much alike that this is a rename."""
        deleted = self.revision.deleted()
        suffixes = (".onnx", posixpath.splitext(self.name)[1].lower() or ".onnx")
        candidates = {}
        # Of two that are as much alike, the one with this name is taken.
        for name in sorted(deleted, key=lambda name: posixpath.basename(name) != posixpath.basename(self.name)):
            with suppress(UnavailableError):
                if name.lower().endswith(suffixes) and (content := stored.find(self.revision, name)):
                    candidates[name] = content
        if same := next((pair for pair in candidates.items() if self._is_same(pair[1])), None):
            return same
        own = pieces_of(self.model) if candidates else Pieces()
        scores = {name: likeness(own, self._pieces_of(name, content)) for name, content in candidates.items()}
        best = max(scores, key=scores.__getitem__, default=None)
        return (best, candidates[best]) if best and scores[best] >= _RENAMED_FROM else None

    def _pieces_of(self, name: str, content: Stored) -> Pieces:
        if content.id not in _pieces:
            try:
                with ExitStack() as files:
                    _pieces[content.id] = pieces_of(self._open(name, content, files, with_data=False))
            except (PointerError, UnavailableError) as error:
                self._doubt = f"{name} renamed, whose version there {error}"
            except ModelError:
                return Pieces()
        return _pieces.get(content.id, Pieces())

    def _open(self, name: str, content: Stored, files: ExitStack, with_data: bool) -> Model:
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
            if file.problem == external.MISSING and (data := stored.find(self.revision, _data_name(name, location))):
                os.makedirs(os.path.dirname(file.path), exist_ok=True)
                with suppress(UnavailableError):  # the run says that it is missing
                    data.copy_to(file.path)
        return old


def _data_name(model_name: str, location: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(model_name), external.file_name(location) or ""))
