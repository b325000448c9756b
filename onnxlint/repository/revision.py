"""A commit of a git repository, the files in it, and what has changed since.

git is asked each question once, for the whole repository. Nothing here changes the working tree or the index.
"""

import os
import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import BinaryIO, NamedTuple

from onnxlint.repository import dvc, git, remote
from onnxlint.repository.git import GitError, find_commit

LINK, SUBMODULE, FOLDER = "120000", "160000", "040000"
LARGEST_POINTER = 1024  # by the Git LFS specification
# With these, git streams a packed file through a small window, and does not hold it.
_STREAMING = ("core.bigFileThreshold=1m", "core.packedGitWindowSize=8m", "core.packedGitLimit=16m")
_LIKELY_READ = r"(?i)\.onnx([._]data(_\d+)?)?$|\.dvc$"


class Entry(NamedTuple):
    mode: str
    id: str


class Difference(NamedTuple):
    """How a file differs from the commit."""

    is_deleted: bool = False
    is_certain: bool = True  # or it is only known that the file's date or owner differs from the index's


class Revision:
    """Files are named from the repository's root, with forward slashes."""

    def __init__(self, root: str, commit: str | None, *, may_fetch: bool = False, is_fetched: bool = True) -> None:
        self.root = root
        self.commit = commit  # None if there is none yet, so that every file is new
        self.may_fetch = may_fetch
        self.is_fetched = is_fetched  # a submodule may lack the commit that its parent names
        self.merged: list[Revision] = []  # during a merge, the other parents of the commit that is being made
        self._small: dict[str, bytes | None] = {}  # the blobs that have been asked for, by id; None for a large one

    def name_of(self, path: str) -> str:
        folder, name = os.path.split(os.path.abspath(path))
        return os.path.relpath(os.path.join(os.path.realpath(folder), name), self.root).replace(os.sep, "/")

    def path_of(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.root, name))

    @property
    def tree(self) -> dict[str, Entry]:
        """Every file and folder of the commit."""
        return _tree(self.root, self.commit) if self.commit and self.is_fetched else {}

    def read(self, name: str) -> bytes:
        """The content of a file that fits in memory; empty if there is no such file."""
        if (entry := self.tree.get(name)) is None or entry.mode in (FOLDER, SUBMODULE):
            return b""
        small = self.small_content(entry)
        return git.run(self.root, "cat-file", "blob", entry.id) if small is None else small

    def small_content(self, entry: Entry) -> bytes | None:
        """A file's content, unless it is too large for a pointer. Those of all changed models come in one go."""
        if entry.id not in self._small:
            changed = () if self._small else (name for name in self.differences if re.search(_LIKELY_READ, name))
            self._load({entry.id, *(self.tree[name].id for name in changed if name in self.tree)})
        return self._small[entry.id]

    def _load(self, ids: Iterable[str]) -> None:
        listed = git.run(self.root, "cat-file", "--batch-check=%(objectname) %(objectsize)", feed=ids)
        sizes = dict(line.split() for line in listed.decode().splitlines())
        small = [id_ for id_, size in sizes.items() if size.isdigit() and int(size) < LARGEST_POINTER]
        self._small |= dict.fromkeys(sizes)
        printed, start = git.run(self.root, "cat-file", "--batch=", feed=small) if small else b"", 1
        for id_ in small:  # each comes between an empty header and a line end
            self._small[id_] = printed[start : start + int(sizes[id_])]
            start += int(sizes[id_]) + 2

    def copy(self, entry: Entry, file: BinaryIO) -> None:
        if (small := self.small_content(entry)) is not None:
            file.write(small)
        else:
            settings = (word for each in _STREAMING for word in ("-c", each))
            git.run(self.root, *settings, "cat-file", "blob", entry.id, to=file)

    @cached_property
    def differences(self) -> dict[str, Difference]:
        """The tracked files in which the working tree may differ from the commit."""
        return self._compared()

    @cached_property
    def staged(self) -> dict[str, Difference]:
        """The files in which the index differs from the commit."""
        return self._compared("--cached")

    def _compared(self, *flags: str) -> dict[str, Difference]:
        if self.commit is None or not self.is_fetched:
            return dict.fromkeys(git.names(git.run(self.root, "ls-files", "-z")), Difference())
        # Unlike `git diff`, this never refreshes the index.
        fields = git.names(git.run(self.root, "diff-index", "-z", *flags, self.commit, "--"))
        differences = {}
        for record, name in zip(fields[::2], fields[1::2], strict=True):
            *_, new_id, status = record.split()
            differences[name] = Difference(status == "D", status != "M" or bool(new_id.strip("0")))
        return differences

    def is_untouched(self, name: str) -> bool:
        """Whether the index proves that the file is as in the commit, so that neither has to be read."""
        is_plain_file = name in self.tree and not os.path.islink(self.path_of(name))
        return is_plain_file and name not in self.differences and name not in self._unwatched

    @cached_property
    def _unwatched(self) -> set[str]:
        """The files that git does not look at, as after `update-index --assume-unchanged`."""
        listed = git.names(git.run(self.root, "ls-files", "-z", "-v"))
        return {line[2:] for line in listed if not line.startswith("H ")}

    @cached_property
    def deleted(self) -> list[str]:
        """The files that are gone since the commit. A DVC file stands for what it tracked."""
        names = (name for name, difference in self.differences.items() if difference.is_deleted)
        return list(dict.fromkeys(name.removesuffix(dvc.SUFFIX) for name in names))

    def is_ignored(self, name: str) -> bool:
        """Whether git ignores a file that the commit does not have."""
        if name in self.differences:  # it is in the index
            return False
        return bool(git.list_files(self.root, "--others", "--ignored", "--exclude-standard", "--", f":(literal){name}"))

    @cached_property
    def dvc_records(self) -> dvc.Records:
        """What DVC tracked at the commit."""
        return dvc.Records(self.read, list(filter(dvc.is_lock, self.tree)))

    @cached_property
    def current_dvc_records(self) -> dvc.Records:
        """What DVC tracks in the working tree."""
        return dvc.Records.of_folder(self.root)

    @cached_property
    def lfs_store(self) -> str:
        """The folder of Git LFS's objects, which all worktrees share."""
        common, storage = git.line(self.root, "rev-parse", "--git-common-dir"), git.setting(self.root, "lfs.storage")
        return os.path.join(self.root, common, os.path.expanduser(storage or "lfs"), "objects")

    @cached_property
    def remote(self) -> str:
        return remote.name(self.root)


@lru_cache(maxsize=8)  # a commit never changes, and a copy in each job would be sent to the workers
def _tree(root: str, commit: str) -> dict[str, Entry]:
    lines = (line.partition("\t") for line in git.names(git.run(root, "ls-tree", "-r", "-t", "-z", commit)))
    return {name: Entry(fields[:6], fields.rpartition(" ")[2]) for fields, _, name in lines}


class Revisions:
    """Finds the commit that one revision stands for in the repository of each model. Raises `GitError`."""

    def __init__(self, revision: str, *, may_fetch: bool) -> None:
        self._revision, self._may_fetch = revision, may_fetch
        self._roots: dict[str | None, str] = {}
        self._by_root: dict[str, Revision] = {}

    def of_folder(self, folder: str) -> Revision:
        root = self._root(folder)
        if root not in self._by_root:
            self._by_root[root] = self._of_submodule(root) or self._of_repository(root)
        return self._by_root[root]

    def _root(self, folder: str) -> str:
        folder = os.path.realpath(folder)
        while not os.path.isdir(folder):  # a model in memory may name one that is yet to be made
            folder = os.path.dirname(folder)
        checkout = git.checkout_of(folder) or folder
        if checkout not in self._roots:
            self._roots[checkout] = os.path.realpath(git.line(folder, "rev-parse", "--show-toplevel"))
        return self._roots[checkout]

    def _of_submodule(self, root: str) -> Revision | None:
        """Seen from its parent, a submodule's earlier version is the commit that the parent had for it."""
        if git.checkout_of(os.getcwd()) == root:
            return None
        if not (parent := git.line(root, "rev-parse", "--show-superproject-working-tree")):
            return None
        above = self.of_folder(parent)
        entry = above.tree.get(above.name_of(root))
        if entry is None or entry.mode != SUBMODULE:
            return Revision(root, None if above.is_fetched else above.commit, is_fetched=above.is_fetched)
        return Revision(root, entry.id, may_fetch=self._may_fetch, is_fetched=self._find(root, entry.id) is not None)

    def _of_repository(self, root: str) -> Revision:
        revision = Revision(root, self._commit(root), may_fetch=self._may_fetch)
        if self._revision == "HEAD":
            revision.merged = [Revision(root, commit) for commit in git.merge_heads(root)]
        return revision

    def _commit(self, root: str) -> str | None:
        """None if there is none yet. git's hooks and GitHub's events give zeros for what precedes a first commit."""
        if self._revision in (git.NO_COMMIT, "0" * 64):
            return None
        if self._revision == "HEAD":
            return find_commit(root, "HEAD")
        if commit := self._find(root, self._revision):
            return commit
        advice = "; the clone is shallow, so it may have to be fetched first" if remote.is_shallow(root) else ""
        if self._may_fetch:
            advice = f", and cannot be fetched from `{remote.name(root)}`"
        raise GitError(f"it is no file, and no revision of the repository {root}{advice}")

    def _find(self, root: str, revision: str) -> str | None:
        return remote.find_or_fetch(root, revision) if self._may_fetch else find_commit(root, revision)
