"""Run git, from a terminal or from inside one of its hooks."""

import os
from collections.abc import Iterable
from typing import BinaryIO

NO_COMMIT = "0" * 40
# A hook has these for its own repository, relative to where it started.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


class GitError(Exception):
    """git is not installed, or has failed. The message quotes what git said."""


def run(folder: str, *arguments: str, to: BinaryIO | None = None, feed: Iterable[str] = ()) -> bytes:
    """Run git in `folder` and return its stdout, or write it to the file `to`. `feed` has the lines for stdin."""
    import subprocess

    if (program := _find_git_executable()) is None:
        raise GitError("git is not installed")
    command, pipe = [program, "-c", "core.fsmonitor=false", *arguments], subprocess.PIPE
    lines = "".join(f"{each}\n" for each in feed).encode()
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=_subprocess_environment(folder),
            input=lines,
            stdout=to or pipe,
            stderr=pipe,
            check=False,
        )
    except OSError as error:
        raise GitError(f"git cannot be run: {error}") from error
    if done.returncode:
        raise GitError(f"git says: {' '.join(os.fsdecode(done.stderr).split()).removeprefix('fatal: ')}")
    return done.stdout or b""


def run_for_text(folder: str, *arguments: str) -> str:
    """Run git, and return its output as text without the last line end."""
    return os.fsdecode(run(folder, *arguments).removesuffix(b"\n"))


def _run_for_text_or_none(folder: str, *arguments: str) -> str | None:
    """Run git and return its output as text; None if it fails, as it does for an unknown commit or config key."""
    try:
        return run_for_text(folder, *arguments)
    except GitError:
        return None


def config_value(folder: str, key: str) -> str | None:
    return _run_for_text_or_none(folder, "config", "--get", key)


def find_commit(folder: str, revision: str) -> str | None:
    if revision.startswith(("-", "^")) or "\0" in revision:  # an option, or a negation
        return None
    return _run_for_text_or_none(folder, "rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")


def merge_base(folder: str, first: str, second: str) -> str | None:
    return _run_for_text_or_none(folder, "merge-base", "--", first, second)


def merge_heads(root: str) -> list[str]:
    """Return the commits that are being merged into HEAD.

    In a `pre-merge-commit` hook, git gives them only in `GITHEAD_*` environment variables.
    """
    announced = [name.removeprefix("GITHEAD_") for name in os.environ if name.startswith("GITHEAD_")]
    return list(filter(None, (find_commit(root, head) for head in announced or ["MERGE_HEAD"])))


def files_changed_between(folder: str, first: str, second: str) -> list[str]:
    """Return the paths of the files that differ between two commits."""
    return split_nul_separated(run(folder, "diff-tree", "-r", "-z", "--name-only", first, second, "--"))


def split_nul_separated(printed: bytes) -> list[str]:
    """The file names in the output of a command with `-z`."""
    return [os.fsdecode(name) for name in printed.split(b"\0") if name]


def list_files(folder: str, *arguments: str) -> list[str] | None:
    """The output of `git ls-files` in `folder`; None with no git, or outside a repository."""
    try:
        return split_nul_separated(run(folder, "ls-files", "-z", *arguments))
    except GitError:
        return None


def find_checkout_root(folder: str) -> str | None:
    """The nearest folder that has a `.git`, from this one upwards."""
    folder = os.path.realpath(folder)
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder


def _subprocess_environment(folder: str) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_PATHSPECS")}
    if located := {name: os.path.abspath(environment.pop(name)) for name in _LOCATION_VARIABLES if name in environment}:
        tree = os.path.realpath(located.get("GIT_WORK_TREE", os.curdir))
        if find_checkout_root(folder) in (None, tree):  # and not in another repository, such as a submodule
            environment |= located | ({"GIT_WORK_TREE": tree} if "GIT_DIR" in located else {})
    return environment


def _find_git_executable() -> str | None:
    """Return the path of git, searching only the absolute folders in PATH; None if it is not installed.

    This avoids running a `git` that lies in the repository being checked: Windows looks in the current folder first,
    and so does `shutil.which`.
    """
    name = "git.exe" if os.name == "nt" else "git"
    paths = (os.path.join(folder, name) for folder in os.get_exec_path() if os.path.isabs(folder))
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


class UntrackedFiles:
    """The files that are neither tracked nor ignored, and that a commit would leave behind."""

    def __init__(self) -> None:
        self._by_root: dict[str, set[str]] = {}

    def __contains__(self, path: object) -> bool:
        folder, name = os.path.split(os.path.abspath(str(path)))
        if (root := find_checkout_root(folder)) is None:
            return False
        if root not in self._by_root:
            listed = list_files(root, "--others", "--exclude-standard") or ()
            self._by_root[root] = {os.path.normpath(os.path.join(root, each)) for each in listed}
        return os.path.join(os.path.realpath(folder), name) in self._by_root[root]
