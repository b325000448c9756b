"""The repository's remote. Only the action fetches from it, and a failure shows as the lack of what was asked for."""

import re
from contextlib import suppress

from onnxlint.repository import git
from onnxlint.repository.git import GitError, find_commit

_USUAL_MAIN_BRANCHES = ("main", "master", "trunk")


def name(root: str) -> str:
    """The remote that the current branch follows; or else `origin`, or the first that there is."""
    remotes = git.line(root, "remote").splitlines()
    followed = git.setting(root, f"branch.{git.line(root, 'branch', '--show-current')}.remote")
    return next((each for each in (followed, "origin", *remotes) if each in remotes), "origin")


def main_branch(root: str) -> str | None:
    """The commit of the branch into which changes are merged: the remote's, or else the local one."""
    upstream = f"refs/remotes/{name(root)}"
    branches = [f"{place}/{branch}" for place in (upstream, "refs/heads") for branch in _USUAL_MAIN_BRANCHES]
    return next(filter(None, (find_commit(root, branch) for branch in (f"{upstream}/HEAD", *branches))), None)


def is_shallow(root: str) -> bool:
    return git.line(root, "rev-parse", "--is-shallow-repository") == "true"


def find_or_fetch(root: str, revision: str) -> str | None:
    """The id of a branch, a tag or a commit, perhaps with `~` or `^` after it."""
    if commit := find_commit(root, revision):
        return commit
    if not (parts := re.fullmatch(r"(\w[^\s~^:*?[\\]*)((?:[~^]\d*)*)", revision)):  # never an option or a refspec
        return None
    start, steps = parts[1].removeprefix("refs/remotes/").removeprefix(f"{name(root)}/"), parts[2]
    depth = 1 + sum(int(count or 1) for count in re.findall(r"[~^](\d*)", steps))
    try:
        start = git.line(root, "rev-parse", "HEAD") if parts[1] == "HEAD" else start
        _fetch(root, [f"--depth={depth}"] if is_shallow(root) else [], start)
    except GitError:
        return None
    return find_commit(root, f"FETCH_HEAD{steps}")


def branch_point(root: str, other: str) -> str | None:
    """The commit at which HEAD left another revision. A shallow clone is deepened until that shows."""
    if (commit := find_or_fetch(root, other)) is None:
        return None
    with suppress(GitError):
        for depth in ("--deepen=32", "--deepen=1024", "--unshallow"):
            if git.merge_base(root, commit, "HEAD") or not is_shallow(root):
                break
            _fetch(root, [depth], commit, git.line(root, "rev-parse", "HEAD"))
    return git.merge_base(root, commit, "HEAD")


def _fetch(root: str, flags: list[str], *revisions: str) -> None:
    git.run(root, "fetch", "--no-tags", "--no-recurse-submodules", *flags, "--", name(root), *revisions)


def fetch_lfs_object(root: str, commit: str, file: str) -> None:
    pattern = re.sub(r"[][,*!\\\s]", "?", file)  # the option takes a list of globs
    with suppress(GitError):
        git.run(root, "lfs", "fetch", f"--include=/{pattern}", "--exclude=", name(root), commit)
