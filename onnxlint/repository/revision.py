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

LINK_MODE, SUBMODULE_MODE, FOLDER_MODE = "120000", "160000", "040000"
MAX_POINTER_BYTES = 1024  # by the Git LFS specification
# With these, git streams a packed file through a small window, and does not hold it.
_STREAMING_SETTINGS = ("core.bigFileThreshold=1m", "core.packedGitWindowSize=8m", "core.packedGitLimit=16m")
_PREFETCH_PATTERN = r"(?i)\.onnx([._]data(_\d+)?)?$|\.dvc$"


class TreeEntry(NamedTuple):
    mode: str
    id: str


class FileDifference(NamedTuple):
    """How a file differs from a commit: whether it is deleted, and whether its content surely differs.

    It is not sure if git has only seen that the file's date or owner differs from the index's.
    """

    is_deleted: bool = False
    is_certain: bool = True  # or it is only known that the file's date or owner differs from the index's


class Revision:
    """One commit of a repository: its files, and how the working tree differs from it.

    Files are named from the repository's root, with forward slashes.
    """

    def __init__(self, root: str, commit: str | None, *, may_fetch: bool = False, is_fetched: bool = True) -> None:
        self.root = root
        self.commit = commit  # None if there is none yet, so that every file is new
        self.may_fetch = may_fetch
        self.is_fetched = is_fetched  # a submodule may lack the commit that its parent names
        self.merged: list[Revision] = []  # during a merge, the other parents of the commit that is being made
        self._small: dict[str, bytes | None] = {}  # the blobs that have been asked for, by id; None for a large one

    def path_in_repository(self, path: str) -> str:
        folder, name = os.path.split(os.path.abspath(path))
        return os.path.relpath(os.path.join(os.path.realpath(folder), name), self.root).replace(os.sep, "/")

    def path_on_disk(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.root, name))

    @property
    def tree_entries(self) -> dict[str, TreeEntry]:
        """Every file and folder of the commit."""
        return _list_commit_tree(self.root, self.commit) if self.commit and self.is_fetched else {}

    def read_file(self, name: str) -> bytes:
        """Read a file of the commit wholly into memory; empty if there is no such file."""
        if (entry := self.tree_entries.get(name)) is None or entry.mode in (FOLDER_MODE, SUBMODULE_MODE):
            return b""
        small = self.read_blob_if_small(entry)
        return git.run(self.root, "cat-file", "blob", entry.id) if small is None else small

    def read_blob_if_small(self, entry: TreeEntry) -> bytes | None:
        """Return a blob's content if it is under 1 KiB, as a Git LFS pointer is; otherwise None.

        The first call also caches the small blobs of all changed models, in one batch.
        """
        if entry.id not in self._small:
            changed = (
                ()
                if self._small
                else (name for name in self.working_tree_differences if re.search(_PREFETCH_PATTERN, name))
            )
            self._cache_small_blobs(
                {entry.id, *(self.tree_entries[name].id for name in changed if name in self.tree_entries)}
            )
        return self._small[entry.id]

    def _cache_small_blobs(self, ids: Iterable[str]) -> None:
        listed = git.run(self.root, "cat-file", "--batch-check=%(objectname) %(objectsize)", feed=ids)
        sizes = dict(line.split() for line in listed.decode().splitlines())
        small = [id_ for id_, size in sizes.items() if size.isdigit() and int(size) < MAX_POINTER_BYTES]
        self._small |= dict.fromkeys(sizes)
        printed, start = git.run(self.root, "cat-file", "--batch=", feed=small) if small else b"", 1
        for id_ in small:  # each comes between an empty header and a line end
            self._small[id_] = printed[start : start + int(sizes[id_])]
            start += int(sizes[id_]) + 2

    def copy_blob_to(self, entry: TreeEntry, file: BinaryIO) -> None:
        if (small := self.read_blob_if_small(entry)) is not None:
            file.write(small)
        else:
            settings = (word for each in _STREAMING_SETTINGS for word in ("-c", each))
            git.run(self.root, *settings, "cat-file", "blob", entry.id, to=file)

    @cached_property
    def working_tree_differences(self) -> dict[str, FileDifference]:
        """The tracked files whose working copy may differ from the commit, each with its `FileDifference`."""
        return self._run_git_diff_index()

    @cached_property
    def staged_differences(self) -> dict[str, FileDifference]:
        """The files whose staged content differs from the commit, each with its `FileDifference`."""
        return self._run_git_diff_index("--cached")

    def _run_git_diff_index(self, *flags: str) -> dict[str, FileDifference]:
        if self.commit is None or not self.is_fetched:
            return dict.fromkeys(git.split_nul_separated(git.run(self.root, "ls-files", "-z")), FileDifference())
        # Unlike `git diff`, this never refreshes the index.
        fields = git.split_nul_separated(git.run(self.root, "diff-index", "-z", *flags, self.commit, "--"))
        differences = {}
        for record, name in zip(fields[::2], fields[1::2], strict=True):
            *_, new_id, status = record.split()
            differences[name] = FileDifference(status == "D", status != "M" or bool(new_id.strip("0")))
        return differences

    def is_known_unchanged(self, name: str) -> bool:
        """Whether the index proves that the file is as in the commit, so that neither has to be read."""
        is_plain_file = name in self.tree_entries and not os.path.islink(self.path_on_disk(name))
        return is_plain_file and name not in self.working_tree_differences and name not in self._assumed_unchanged_files

    @cached_property
    def _assumed_unchanged_files(self) -> set[str]:
        """The tracked files whose changes git may not report, as after `update-index --assume-unchanged`."""
        listed = git.split_nul_separated(git.run(self.root, "ls-files", "-z", "-v"))
        return {line[2:] for line in listed if not line.startswith("H ")}

    @cached_property
    def deleted_files(self) -> list[str]:
        """The files deleted since the commit. For a deleted `x.dvc`, the file `x` that it tracked is listed."""
        names = (name for name, difference in self.working_tree_differences.items() if difference.is_deleted)
        return list(dict.fromkeys(name.removesuffix(dvc.SUFFIX) for name in names))

    def is_ignored(self, name: str) -> bool:
        """Whether git ignores a file that the commit does not have."""
        if name in self.working_tree_differences:  # it is in the index
            return False
        return bool(git.list_files(self.root, "--others", "--ignored", "--exclude-standard", "--", f":(literal){name}"))

    @cached_property
    def committed_dvc_records(self) -> dvc.DvcTrackingRecords:
        """What DVC tracked at the commit."""
        return dvc.DvcTrackingRecords(self.read_file, list(filter(dvc.is_lock_file, self.tree_entries)))

    @cached_property
    def current_dvc_records(self) -> dvc.DvcTrackingRecords:
        """What DVC tracks in the working tree."""
        return dvc.DvcTrackingRecords.from_working_tree(self.root)

    @cached_property
    def lfs_objects_folder(self) -> str:
        """The folder of Git LFS's objects, which all worktrees share."""
        common = git.run_for_text(self.root, "rev-parse", "--git-common-dir")
        storage = git.config_value(self.root, "lfs.storage")
        return os.path.join(self.root, common, os.path.expanduser(storage or "lfs"), "objects")

    @cached_property
    def remote_name(self) -> str:
        return remote.remote_name(self.root)


@lru_cache(maxsize=8)  # a commit never changes, and a copy in each job would be sent to the workers
def _list_commit_tree(root: str, commit: str) -> dict[str, TreeEntry]:
    lines = (
        line.partition("\t") for line in git.split_nul_separated(git.run(root, "ls-tree", "-r", "-t", "-z", commit))
    )
    return {name: TreeEntry(fields[:6], fields.rpartition(" ")[2]) for fields, _, name in lines}


class RevisionResolver:
    """Resolves one revision name, such as `main`, to a commit in each model's repository. Raises `GitError`."""

    def __init__(self, revision: str, *, may_fetch: bool) -> None:
        self._revision, self._may_fetch = revision, may_fetch
        self._roots: dict[str | None, str] = {}
        self._by_root: dict[str, Revision] = {}

    def resolve_for_folder(self, folder: str) -> Revision:
        root = self._repository_root(folder)
        if root not in self._by_root:
            self._by_root[root] = self._resolve_in_submodule(root) or self._resolve_in_repository(root)
        return self._by_root[root]

    def _repository_root(self, folder: str) -> str:
        folder = os.path.realpath(folder)
        while not os.path.isdir(folder):  # a model in memory may name one that is yet to be made
            folder = os.path.dirname(folder)
        checkout = git.find_checkout_root(folder) or folder
        if checkout not in self._roots:
            self._roots[checkout] = os.path.realpath(git.run_for_text(folder, "rev-parse", "--show-toplevel"))
        return self._roots[checkout]

    def _resolve_in_submodule(self, root: str) -> Revision | None:
        """The commit that the parent repository's revision records for a submodule.

        None if `root` is no submodule, or the current folder is in it.
        """
        if git.find_checkout_root(os.getcwd()) == root:
            return None
        if not (parent := git.run_for_text(root, "rev-parse", "--show-superproject-working-tree")):
            return None
        above = self.resolve_for_folder(parent)
        entry = above.tree_entries.get(above.path_in_repository(root))
        if entry is None or entry.mode != SUBMODULE_MODE:
            return Revision(root, None if above.is_fetched else above.commit, is_fetched=above.is_fetched)
        return Revision(
            root, entry.id, may_fetch=self._may_fetch, is_fetched=self._find_or_fetch_commit(root, entry.id) is not None
        )

    def _resolve_in_repository(self, root: str) -> Revision:
        revision = Revision(root, self._resolve_commit_id(root), may_fetch=self._may_fetch)
        if self._revision == "HEAD":
            revision.merged = [Revision(root, commit) for commit in git.merge_heads(root)]
        return revision

    def _resolve_commit_id(self, root: str) -> str | None:
        """The id of the revision's commit; None if there is no commit yet.

        git's hooks and GitHub's events give zeros for what precedes a first commit.
        """
        if self._revision in (git.NO_COMMIT, "0" * 64):
            return None
        if self._revision == "HEAD":
            return find_commit(root, "HEAD")
        if commit := self._find_or_fetch_commit(root, self._revision):
            return commit
        advice = "; the clone is shallow, so it may have to be fetched first" if remote.is_shallow_clone(root) else ""
        if self._may_fetch:
            advice = f", and cannot be fetched from `{remote.remote_name(root)}`"
        raise GitError(f"it is no file, and no revision of the repository {root}{advice}")

    def _find_or_fetch_commit(self, root: str, revision: str) -> str | None:
        return remote.find_or_fetch_commit(root, revision) if self._may_fetch else find_commit(root, revision)
