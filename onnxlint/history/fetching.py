"""Fetch what a CI checkout lacks of an earlier version. Only the action does, and a failure shows as that lack."""

import re
from contextlib import suppress

from onnxlint.model import git
from onnxlint.model.git import GitError

REMOTE = "origin"


def is_shallow(root: str) -> bool:
    return git.run(root, "rev-parse", "--is-shallow-repository").startswith(b"true")


def fetch_commit(root: str, revision: str) -> str | None:
    """Returns a name that the revision now has. It is a branch, a tag or a commit, perhaps with `~` or `^` after it."""
    if not (parts := re.fullmatch(r"(\w[^\s~^:*?[\\]*)((?:[~^]\d*)*)", revision)):  # never an option or a refspec
        return None
    start, steps = parts[1].removeprefix("refs/remotes/").removeprefix(f"{REMOTE}/"), parts[2]
    depth = 1 + sum(int(count or 1) for count in re.findall(r"[~^](\d*)", steps))
    try:
        start = git.run(root, "rev-parse", "HEAD").decode().strip() if parts[1] == "HEAD" else start
        limit = [f"--depth={depth}"] if is_shallow(root) else []
        git.run(root, "fetch", "--no-tags", "--no-recurse-submodules", *limit, "--", REMOTE, start)
    except GitError:
        return None
    return f"FETCH_HEAD{steps}"


def fetch_lfs_object(root: str, commit: str, name: str) -> None:
    pattern = re.sub(r"[][,*!\\\s]", "?", name)  # the option takes a list of globs
    with suppress(GitError):
        git.run(root, "lfs", "fetch", f"--include=/{pattern}", "--exclude=", REMOTE, commit)
