"""Run git, from a terminal or from inside one of its hooks."""

import os
from typing import BinaryIO

# A hook has these for its own repository, relative to where it started.
_LOCATIONS = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


class GitError(Exception):
    """git is not there, or has failed. The message has its own words."""


def run(folder: str, *arguments: str, to: BinaryIO | None = None) -> bytes:
    """What git prints when it is run in `folder`, unless that goes `to` a file."""
    import subprocess

    if (program := _program()) is None:
        raise GitError("git is not installed")
    command, pipe = [program, "-c", "core.fsmonitor=false", *arguments], subprocess.PIPE
    try:
        done = subprocess.run(
            command, cwd=folder, env=_environment(folder), stdout=to or pipe, stderr=pipe, check=False
        )
    except OSError as error:
        raise GitError(f"git cannot be run: {error}") from error
    if done.returncode:
        raise GitError(f"git says: {' '.join(os.fsdecode(done.stderr).split()).removeprefix('fatal: ')}")
    return done.stdout or b""


def names(printed: bytes) -> list[str]:
    """The file names in the output of a command with `-z`."""
    return [os.fsdecode(name) for name in printed.split(b"\0") if name]


def list_files(folder: str, *arguments: str) -> list[str] | None:
    """The output of `git ls-files` in `folder`; None with no git, or outside a repository."""
    try:
        return names(run(folder, "ls-files", "-z", *arguments))
    except GitError:
        return None


def checkout_of(folder: str) -> str | None:
    """The nearest folder that has a `.git`, from this one upwards."""
    folder = os.path.realpath(folder)
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder


def _environment(folder: str) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_PATHSPECS")}
    if located := {name: os.path.abspath(environment.pop(name)) for name in _LOCATIONS if name in environment}:
        tree = os.path.realpath(located.get("GIT_WORK_TREE", os.curdir))
        if checkout_of(folder) in (None, tree):  # and not in another repository, such as a submodule
            environment |= located | ({"GIT_WORK_TREE": tree} if "GIT_DIR" in located else {})
    return environment


def _program() -> str | None:
    """Never one in the checked repository: Windows looks in the current folder first, and so does `shutil.which`."""
    name = "git.exe" if os.name == "nt" else "git"
    paths = (os.path.join(folder, name) for folder in os.get_exec_path() if os.path.isabs(folder))
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def is_left_out(path: str) -> bool:
    """Whether a file is neither tracked nor ignored."""
    folder, name = os.path.split(os.path.abspath(path))
    return bool(list_files(folder, "--others", "--exclude-standard", "--", f":(literal){name}"))
