"""Find a file's content at a revision: in git itself, in the Git LFS store, or in DVC's cache."""

import os
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from onnxlint.model import sniff
from onnxlint.model.links import enclosing_content_store
from onnxlint.model.wire import ByteSource, ByteSpan
from onnxlint.repository import dvc
from onnxlint.repository.remote import fetch_lfs_object
from onnxlint.repository.revision import FOLDER_MODE, LINK_MODE, SUBMODULE_MODE, Revision, TreeEntry

_MAX_LINK_DEPTH = 8
_COMPARE_BLOCK_BYTES = 1 << 18


class VersionUnavailableError(Exception):
    """An earlier version of a file existed, but its content cannot be obtained.

    The message has no subject, as in "is not in DVC's cache", so that callers can put one before it.
    """


class GitBlob(NamedTuple):
    """A file's content that is stored in git itself, and not in Git LFS, git-annex or DVC."""

    revision: Revision
    entry: TreeEntry

    @property
    def id(self) -> str:
        return self.entry.id

    @property
    def hash_algorithm(self) -> str:
        return "blob-sha1" if len(self.id) == 40 else "blob-sha256"

    def has_same_content_as(self, other: ByteSource) -> bool:
        return content_hash(other, self.hash_algorithm) == self.id

    def copy_to(self, path: str) -> None:
        with open(path, "wb") as file:
            self.revision.copy_blob_to(self.entry, file)


class ContentOutsideGit(NamedTuple):
    """Content that git only points at, and that a local Git LFS, git-annex or DVC store may hold."""

    local_path: str | None  # None if it was not fetched
    hash_algorithm: str | None  # that gives the id
    id: str
    missing_error: Exception  # to raise if it is needed, and is not there
    fetch: Callable[[], str | None] = lambda: None  # gives its place

    def has_same_content_as(self, other: ByteSource) -> bool:
        if self.local_path is None:
            return self.hash_algorithm is not None and content_hash(other, self.hash_algorithm) == self.id
        with open_byte_source(self.local_path) as own:
            return have_same_bytes(own, other)

    def copy_to(self, path: str) -> None:
        import shutil  # slow to import, and most commits need no copy

        shutil.copyfile(self.require_local_path(), path)

    def require_local_path(self) -> str:
        """The path of the content in its store, after a fetch if needed and allowed. Raises if it is not there."""
        if (place := self.local_path or self.fetch()) is None:
            raise self.missing_error
        return place


StoredContent = GitBlob | ContentOutsideGit


def find_content_at_revision(revision: Revision, name: str, links: int = 0) -> StoredContent | None:
    """Find a file's content at a revision, in git, Git LFS, git-annex or DVC; None if there is no such file.

    Raises `VersionUnavailableError` if the file existed but its content cannot be identified.
    """
    if (entry := revision.tree_entries.get(name)) is None:
        return _find_in_dvc(revision, name)
    if entry.mode in (FOLDER_MODE, SUBMODULE_MODE):
        return None
    if entry.mode == LINK_MODE:
        return _find_link_target_content(revision, name, os.fsdecode(revision.read_file(name)), links)
    content = revision.read_blob_if_small(entry) or b""
    if sniff.describe_pointer_file(content) == sniff.ANNEX_STUB:
        raise VersionUnavailableError("is an unlocked git-annex file")
    return _find_in_lfs(revision, name, content) or GitBlob(revision, entry)


def exists_at_revision(revision: Revision, name: str) -> bool:
    """Whether the revision has a file, even if its content is not available."""
    try:
        return find_content_at_revision(revision, name) is not None
    except VersionUnavailableError:
        return name in revision.tree_entries


def differs_from_dvc_record(revision: Revision, path: str) -> bool:
    """Whether DVC tracks a file, and the file's current MD5 differs from the one that DVC has recorded."""
    if (project := dvc.project_root(os.path.dirname(path))) is None:
        return False
    with suppress(OSError, dvc.MissingFolderListingError, dvc.AmbiguousStageError), open_byte_source(path) as file:
        md5 = revision.current_dvc_records.recorded_md5(project, revision.path_in_repository(path))
        return bool(md5) and content_hash(file, "md5") != md5
    return False


def _find_link_target_content(revision: Revision, name: str, target: str, links: int) -> StoredContent:
    linked = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
    if enclosing_content_store(path := revision.path_on_disk(linked)):  # what a store holds under a name never changes
        absence = VersionUnavailableError(
            "is a link into a store that does not have it; fetch it, as with `git annex get`"
        )
        return ContentOutsideGit(path if os.path.isfile(path) else None, None, linked, absence)
    if (
        links < _MAX_LINK_DEPTH
        and not posixpath.isabs(linked)
        and (stored := find_content_at_revision(revision, linked, links + 1))
    ):
        return stored
    raise VersionUnavailableError(f"is a link to {target}, which git does not hold")


def _find_in_lfs(revision: Revision, name: str, content: bytes) -> ContentOutsideGit | None:
    fields = re.search(rb"\noid sha256:([0-9a-f]{64})\r?\nsize (\d+)", content)
    if not sniff.describe_pointer_file(content) or not fields:
        return None
    id_, size = fields[1].decode(), int(fields[2])
    place = os.path.join(revision.lfs_objects_folder, id_[:2], id_[2:4], id_)
    command = f"git lfs fetch {shlex.quote(revision.remote_name)} {revision.commit}"
    absence = sniff.UnfetchedFileError(f"is a Git LFS pointer, not the content; run `{command}`")

    def local_object_path() -> str | None:
        return place if os.path.isfile(place) and os.path.getsize(place) == size else None

    def fetch_object() -> str | None:
        if revision.may_fetch and revision.commit:
            fetch_lfs_object(revision.root, revision.commit, name)
        return local_object_path()

    return ContentOutsideGit(local_object_path(), "sha256", id_, absence, fetch_object)


def _find_in_dvc(revision: Revision, name: str) -> ContentOutsideGit | None:
    if (project := dvc.project_root(os.path.dirname(revision.path_on_disk(name)))) is None:
        return None
    absence = VersionUnavailableError(
        f"is not in DVC's cache; `git checkout {revision.commit}` and `dvc fetch` bring it"
    )
    try:
        md5 = revision.committed_dvc_records.recorded_md5(project, name)
    except dvc.MissingFolderListingError:
        raise absence from None
    except dvc.AmbiguousStageError:
        raise VersionUnavailableError(
            "is the output of one of several DVC stages, whose `wdir` has a variable"
        ) from None
    return None if md5 is None else ContentOutsideGit(dvc.find_in_cache(project, md5), "md5", md5, absence)


def content_hash(source: ByteSource, algorithm: str) -> str:
    """Return the hash by which git, Git LFS or DVC identifies these bytes. Git's includes the blob header."""
    import hashlib  # slow to import, and git mostly knows whether a file has changed

    header = b"blob %d\0" % source.size if algorithm.startswith("blob-") else b""
    digest = hashlib.new(algorithm.removeprefix("blob-"), header, usedforsecurity=False)
    for chunk in source.chunks(ByteSpan(0, source.size)):
        digest.update(chunk)
    return digest.hexdigest()


@contextmanager
def open_byte_source(path: str) -> Iterator[ByteSource]:
    with open(path, "rb") as file:
        yield ByteSource(file, os.fstat(file.fileno()).st_size)


def have_same_bytes(first: ByteSource, second: ByteSource) -> bool:
    """Whether two sources have the same bytes.

    It compares from the end, where a model has its inputs and outputs, so that a change to them shows at once.
    """
    spans = (ByteSpan(max(end - _COMPARE_BLOCK_BYTES, 0), end) for end in range(first.size, 0, -_COMPARE_BLOCK_BYTES))
    return first.size == second.size and all(first.read(*span) == second.read(*span) for span in spans)
