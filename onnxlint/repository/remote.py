"""Query and fetch from the repository's remote.

Only the action fetches. A failed fetch raises nothing: what was asked for is just not there afterwards.
"""

import re
from contextlib import suppress

from onnxlint.repository import git
from onnxlint.repository.git import GitError, find_commit

_USUAL_MAIN_BRANCHES = ("main", "master", "trunk")


def remote_name(root: str) -> str:
    """Return the remote that the current branch tracks; failing that `origin`, or else the first one listed."""
    remotes = git.run_for_text(root, "remote").splitlines()
    followed = git.config_value(root, f"branch.{git.run_for_text(root, 'branch', '--show-current')}.remote")
    return next((each for each in (followed, "origin", *remotes) if each in remotes), "origin")


def main_branch_commit(root: str) -> str | None:
    """Return the latest commit of the default branch, such as `main`: the remote's, or else the local one's."""
    upstream = f"refs/remotes/{remote_name(root)}"
    branches = [f"{place}/{branch}" for place in (upstream, "refs/heads") for branch in _USUAL_MAIN_BRANCHES]
    return next(filter(None, (find_commit(root, branch) for branch in (f"{upstream}/HEAD", *branches))), None)


def is_shallow_clone(root: str) -> bool:
    return git.run_for_text(root, "rev-parse", "--is-shallow-repository") == "true"


def find_or_fetch_commit(root: str, revision: str) -> str | None:
    """The commit id of a branch, a tag or a commit, perhaps with `~` or `^` after it. It is fetched if the clone lacks
    it.
    """
    if commit := find_commit(root, revision):
        return commit
    if not (parts := re.fullmatch(r"(\w[^\s~^:*?[\\]*)((?:[~^]\d*)*)", revision)):  # never an option or a refspec
        return None
    start, steps = parts[1].removeprefix("refs/remotes/").removeprefix(f"{remote_name(root)}/"), parts[2]
    depth = 1 + sum(int(count or 1) for count in re.findall(r"[~^](\d*)", steps))
    try:
        start = git.run_for_text(root, "rev-parse", "HEAD") if parts[1] == "HEAD" else start
        _fetch_from_remote(root, [f"--depth={depth}"] if is_shallow_clone(root) else [], start)
    except GitError:
        return None
    return find_commit(root, f"FETCH_HEAD{steps}")


def find_or_fetch_merge_base(root: str, other: str) -> str | None:
    """The merge base of HEAD and another revision. A shallow clone is deepened until it is found."""
    if (commit := find_or_fetch_commit(root, other)) is None:
        return None
    with suppress(GitError):
        for depth in ("--deepen=32", "--deepen=1024", "--unshallow"):
            if git.merge_base(root, commit, "HEAD") or not is_shallow_clone(root):
                break
            _fetch_from_remote(root, [depth], commit, git.run_for_text(root, "rev-parse", "HEAD"))
    return git.merge_base(root, commit, "HEAD")


def _fetch_from_remote(root: str, flags: list[str], *revisions: str) -> None:
    git.run(root, "fetch", "--no-tags", "--no-recurse-submodules", *flags, "--", remote_name(root), *revisions)


def fetch_lfs_object(root: str, commit: str, file: str) -> None:
    pattern = re.sub(r"[][,*!\\\s]", "?", file)  # the option takes a list of globs
    with suppress(GitError):
        git.run(root, "lfs", "fetch", f"--include=/{pattern}", "--exclude=", remote_name(root), commit)
