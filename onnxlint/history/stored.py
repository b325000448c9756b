"""Find a file's content at a revision: in git itself, in the Git LFS store, or in DVC's cache."""

import hashlib
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from onnxlint.history.fetching import REMOTE, fetch_lfs_object
from onnxlint.history.revision import FOLDER, LINK, SUBMODULE, Entry, Revision
from onnxlint.model import dvc, git, sniff
from onnxlint.model.git import GitError
from onnxlint.model.links import store_of
from onnxlint.model.wire import Source, Span

_LARGEST_POINTER = 1024  # by the Git LFS specification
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

    def is_same_as(self, other: Source) -> bool:
        size, algorithm = self.entry.size, "sha1" if len(self.id) == 40 else "sha256"
        return other.size == size and _digest(other, algorithm, b"blob %d\0" % size) == self.id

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
            return self.algorithm is not None and _digest(other, self.algorithm) == self.id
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
    if (entry := revision.entry(name)) is None:
        return _in_dvc(revision, name)
    if entry.mode in (FOLDER, SUBMODULE):
        return None
    if entry.mode == LINK:
        return _linked(revision, name, os.fsdecode(revision.content(entry)), links)
    content = revision.content(entry) if entry.size < _LARGEST_POINTER else b""
    if sniff.pointer_kind(content) == sniff.ANNEX_STUB:
        raise UnavailableError("is an unlocked git-annex file")
    return _in_lfs(revision, name, content) or Blob(revision, entry)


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
    place = os.path.join(_lfs_store(revision.root), id_[:2], id_[2:4], id_)
    absence = sniff.PointerError(
        f"is a Git LFS pointer, not the content; run `git lfs fetch {REMOTE} {revision.commit}`"
    )

    def look() -> str | None:
        return place if os.path.isfile(place) and os.path.getsize(place) == size else None

    def fetch() -> str | None:
        if revision.may_fetch and revision.commit:
            fetch_lfs_object(revision.root, revision.commit, name)
        return look()

    return Cached(look(), "sha256", id_, absence, fetch)


def _lfs_store(root: str) -> str:
    """All worktrees share it."""
    common = git.run(root, "rev-parse", "--git-common-dir").removesuffix(b"\n")
    try:
        storage = git.run(root, "config", "--path", "lfs.storage").removesuffix(b"\n")
    except GitError:  # it is not set
        storage = b"lfs"
    return os.path.join(root, os.fsdecode(common), os.fsdecode(storage), "objects")


def _in_dvc(revision: Revision, name: str) -> Cached | None:
    if (project := dvc.project_root(os.path.dirname(revision.path_of(name)))) is None:
        return None
    from onnxlint.history import dvc_cache

    absence = UnavailableError(f"is not in DVC's cache; `git checkout {revision.commit}` and `dvc fetch` bring it")
    if (md5 := dvc_cache.checksum(revision, project, name, absence)) is None:
        return None
    return Cached(dvc_cache.place(project, md5), "md5", md5, absence)


def _digest(source: Source, algorithm: str, header: bytes = b"") -> str:
    digest = hashlib.new(algorithm, header, usedforsecurity=False)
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
