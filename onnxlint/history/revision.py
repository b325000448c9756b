"""A commit of a git repository, and the files in it. Nothing here changes the working tree or the index."""

import os
import re
from typing import BinaryIO, NamedTuple

from onnxlint.history.fetching import fetch_commit, is_shallow
from onnxlint.model import dvc, git
from onnxlint.model.git import GitError

LINK, SUBMODULE, FOLDER = "120000", "160000", "040000"
# With these, git streams a packed file through a small window, and does not hold it.
_STREAMING = ("core.bigFileThreshold=1m", "core.packedGitWindowSize=8m", "core.packedGitLimit=16m")


class Entry(NamedTuple):
    mode: str
    id: str
    size: int


class Revision(NamedTuple):
    """Files are named from the repository's root, with forward slashes."""

    root: str
    commit: str | None  # None if there is none yet, so that every file is new
    may_fetch: bool = False
    is_fetched: bool = True  # a submodule may lack the commit that its parent names

    def name_of(self, path: str) -> str:
        folder, name = os.path.split(os.path.abspath(path))
        return os.path.relpath(os.path.join(os.path.realpath(folder), name), self.root).replace(os.sep, "/")

    def path_of(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.root, name))

    def entry(self, name: str) -> Entry | None:
        if self.commit is None or name.split("/")[0] == "..":
            return None
        listed = git.run(self.root, "ls-tree", "-l", "-z", self.commit, "--", _literal(name))
        if not listed:
            return None
        mode, _, id_, size = listed.partition(b"\t")[0].decode().split()
        return Entry(mode, id_, int(size) if size.isdigit() else 0)

    def read(self, name: str) -> bytes:
        """A small file's content; empty if there is no such file."""
        entry = self.entry(name)
        return self.content(entry) if entry and entry.mode not in (FOLDER, SUBMODULE) else b""

    def content(self, entry: Entry) -> bytes:
        return git.run(self.root, "cat-file", "blob", entry.id)

    def copy(self, entry: Entry, file: BinaryIO) -> None:
        git.run(
            self.root, *(word for each in _STREAMING for word in ("-c", each)), "cat-file", "blob", entry.id, to=file
        )

    def is_untouched(self, name: str) -> bool:
        """Whether the index proves that the file is as in the commit, so that neither has to be read."""
        if self.commit is None or os.path.islink(self.path_of(name)) or name.split("/")[0] == "..":
            return False
        # git does not look at a file that has another letter, as after `update-index --assume-unchanged`.
        is_watched = git.run(self.root, "ls-files", "-v", "--", _literal(name)).startswith(b"H ")
        return is_watched and not self.changed("--", _literal(name))

    def changed(self, *arguments: str) -> list[str]:
        """The files that may differ from the commit. Unlike `git diff`, this never refreshes the index."""
        if self.commit is None:
            return []
        return git.names(git.run(self.root, "diff-index", "-z", "--name-only", self.commit, *arguments))

    def deleted(self) -> list[str]:
        """The files that are gone since the commit. A DVC file stands for what it tracked."""
        return list(dict.fromkeys(name.removesuffix(dvc.SUFFIX) for name in self.changed("--diff-filter=D")))

    def is_ignored(self, name: str) -> bool:
        return bool(git.list_files(self.root, "--others", "--ignored", "--exclude-standard", "--", _literal(name)))


def _literal(name: str) -> str:
    return f":(literal){name}"


class Revisions:
    """Finds the commit that one revision stands for in the repository of each model. Raises `GitError`."""

    def __init__(self, revision: str, *, may_fetch: bool) -> None:
        self._revision, self._may_fetch = revision, may_fetch
        self._roots: dict[str, str] = {}
        self._by_root: dict[str, Revision] = {}

    def of_folder(self, folder: str) -> Revision:
        root = self._root(folder)
        if root not in self._by_root:
            self._by_root[root] = self._of_submodule(root) or Revision(root, self._commit(root), self._may_fetch)
        return self._by_root[root]

    def _root(self, folder: str) -> str:
        folder = os.path.realpath(folder)
        while not os.path.isdir(folder):  # a model in memory may name one that is yet to be made
            folder = os.path.dirname(folder)
        if folder not in self._roots:
            printed = git.run(folder, "rev-parse", "--show-toplevel")
            self._roots[folder] = os.path.realpath(os.fsdecode(printed.removesuffix(b"\n")))
        return self._roots[folder]

    def _of_submodule(self, root: str) -> Revision | None:
        """Seen from its parent, a submodule's earlier version is the commit that the parent had for it."""
        if git.checkout_of(os.getcwd()) == root:
            return None
        parent = os.fsdecode(git.run(root, "rev-parse", "--show-superproject-working-tree").removesuffix(b"\n"))
        if not parent:
            return None
        above = self.of_folder(parent)
        entry = above.entry(above.name_of(root))
        if entry is None or entry.mode != SUBMODULE:
            return Revision(root, None if above.is_fetched else above.commit, is_fetched=above.is_fetched)
        return Revision(root, entry.id, self._may_fetch, is_fetched=self._find(root, entry.id) is not None)

    def _commit(self, root: str) -> str | None:
        """None if there is none yet. git's hooks and GitHub's events give zeros for what precedes a first commit."""
        if re.fullmatch("0{40}|0{64}", self._revision):
            return None
        if self._revision == "HEAD":
            return find_commit(root, "HEAD")
        if commit := self._find(root, self._revision):
            return commit
        advice = "; the clone is shallow, so it may have to be fetched first" if is_shallow(root) else ""
        if self._may_fetch:
            advice = ", and cannot be fetched from `origin`"
        raise GitError(f"it is no file, and no revision of the repository {root}{advice}")

    def _find(self, root: str, revision: str) -> str | None:
        commit = find_commit(root, revision)
        if commit is None and self._may_fetch and (fetched := fetch_commit(root, revision)):
            return find_commit(root, fetched)
        return commit


def find_commit(folder: str, revision: str) -> str | None:
    if revision.startswith(("-", "^")) or "\0" in revision:  # an option, or a negation
        return None
    try:
        return git.run(folder, "rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}").decode().strip()
    except GitError:
        return None
