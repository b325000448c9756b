"""Find a file's content at a revision: in git itself, in the Git LFS store, or in DVC's cache."""

import hashlib
import os
import posixpath
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from onnxlint.model import sniff
from onnxlint.model.links import store_of
from onnxlint.model.wire import Source, Span
from onnxlint.repository import dvc
from onnxlint.repository.remote import fetch_lfs_object
from onnxlint.repository.revision import FOLDER, LINK, SUBMODULE, Entry, Revision

_MOST_LINKS = 8
_BLOCK = 1 << 18


class UnavailableError(Exception):
    """There was an earlier version, and it cannot be had. The message completes "it ..."."""


class Blob(NamedTuple):
    """Content that git holds."""

    revision: Revision
    entry: Entry

    @property
    def id(self) -> str:
        return self.entry.id

    @property
    def algorithm(self) -> str:
        return "blob-sha1" if len(self.id) == 40 else "blob-sha256"

    def is_same_as(self, other: Source) -> bool:
        return id_of(other, self.algorithm) == self.id

    def copy_to(self, path: str) -> None:
        with open(path, "wb") as file:
            self.revision.copy(self.entry, file)


class Cached(NamedTuple):
    """Content that git only points at, and that a local store may hold."""

    place: str | None  # None if it was not fetched
    algorithm: str | None  # that gives the id
    id: str
    absence: Exception  # to raise if it is needed, and is not there
    fetch: Callable[[], str | None] = lambda: None  # gives its place

    def is_same_as(self, other: Source) -> bool:
        if self.place is None:
            return self.algorithm is not None and id_of(other, self.algorithm) == self.id
        with open_bytes(self.place) as own:
            return have_same_bytes(own, other)

    def copy_to(self, path: str) -> None:
        shutil.copyfile(self.demand(), path)

    def demand(self) -> str:
        if (place := self.place or self.fetch()) is None:
            raise self.absence
        return place


Stored = Blob | Cached


def find(revision: Revision, name: str, links: int = 0) -> Stored | None:
    """None if the revision has no such file. Raises `UnavailableError`."""
    if (entry := revision.tree.get(name)) is None:
        return _in_dvc(revision, name)
    if entry.mode in (FOLDER, SUBMODULE):
        return None
    if entry.mode == LINK:
        return _linked(revision, name, os.fsdecode(revision.read(name)), links)
    content = revision.small_content(entry) or b""
    if sniff.pointer_kind(content) == sniff.ANNEX_STUB:
        raise UnavailableError("is an unlocked git-annex file")
    return _in_lfs(revision, name, content) or Blob(revision, entry)


def was_there(revision: Revision, name: str) -> bool:
    """Whether the revision has a file, be its content at hand or not."""
    try:
        return find(revision, name) is not None
    except UnavailableError:
        return name in revision.tree


def is_unrecorded(revision: Revision, path: str) -> bool:
    """Whether DVC tracks a file, and has recorded other content than it has now."""
    if (project := dvc.project_root(os.path.dirname(path))) is None:
        return False
    with suppress(OSError, dvc.UnlistedError, dvc.AmbiguousError), open_bytes(path) as file:
        md5 = revision.current_dvc_records.checksum(project, revision.name_of(path))
        return bool(md5) and id_of(file, "md5") != md5
    return False


def _linked(revision: Revision, name: str, target: str, links: int) -> Stored:
    linked = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
    if store_of(path := revision.path_of(linked)):  # what a store holds under a name never changes
        absence = UnavailableError("is a link into a store that does not have it; fetch it, as with `git annex get`")
        return Cached(path if os.path.isfile(path) else None, None, linked, absence)
    if links < _MOST_LINKS and not posixpath.isabs(linked) and (stored := find(revision, linked, links + 1)):
        return stored
    raise UnavailableError(f"is a link to {target}, which git does not hold")


def _in_lfs(revision: Revision, name: str, content: bytes) -> Cached | None:
    fields = re.search(rb"\noid sha256:([0-9a-f]{64})\r?\nsize (\d+)", content)
    if not sniff.pointer_kind(content) or not fields:
        return None
    id_, size = fields[1].decode(), int(fields[2])
    place = os.path.join(revision.lfs_store, id_[:2], id_[2:4], id_)
    absence = sniff.PointerError(
        f"is a Git LFS pointer, not the content; run `git lfs fetch {shlex.quote(revision.remote)} {revision.commit}`"
    )

    def look() -> str | None:
        return place if os.path.isfile(place) and os.path.getsize(place) == size else None

    def fetch() -> str | None:
        if revision.may_fetch and revision.commit:
            fetch_lfs_object(revision.root, revision.commit, name)
        return look()

    return Cached(look(), "sha256", id_, absence, fetch)


def _in_dvc(revision: Revision, name: str) -> Cached | None:
    if (project := dvc.project_root(os.path.dirname(revision.path_of(name)))) is None:
        return None
    absence = UnavailableError(f"is not in DVC's cache; `git checkout {revision.commit}` and `dvc fetch` bring it")
    try:
        md5 = revision.dvc_records.checksum(project, name)
    except dvc.UnlistedError:
        raise absence from None
    except dvc.AmbiguousError:
        raise UnavailableError("is the output of one of several DVC stages, whose `wdir` has a variable") from None
    return None if md5 is None else Cached(dvc.cached(project, md5), "md5", md5, absence)


def id_of(source: Source, algorithm: str) -> str:
    """The hash by which a store knows this content. git's is that of a blob, which has a header."""
    header = b"blob %d\0" % source.size if algorithm.startswith("blob-") else b""
    digest = hashlib.new(algorithm.removeprefix("blob-"), header, usedforsecurity=False)
    for chunk in source.chunks(Span(0, source.size)):
        digest.update(chunk)
    return digest.hexdigest()


@contextmanager
def open_bytes(path: str) -> Iterator[Source]:
    with open(path, "rb") as file:
        yield Source(file, os.fstat(file.fileno()).st_size)


def have_same_bytes(first: Source, second: Source) -> bool:
    """From the end, where a model has its inputs and outputs, so that a change to them shows at once."""
    spans = (Span(max(end - _BLOCK, 0), end) for end in range(first.size, 0, -_BLOCK))
    return first.size == second.size and all(first.read(*span) == second.read(*span) for span in spans)
