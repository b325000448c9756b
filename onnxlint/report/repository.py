"""Give the paths of files from the repository's root, as GitHub and GitLab need them."""

import os
from collections.abc import Iterator


def path_from_repository_root(path: str) -> str:
    """The path from the repository's root, as GitHub and GitLab want it."""
    parent, name = os.path.split(os.path.abspath(path))
    workspace = os.environ.get("GITHUB_WORKSPACE") or os.environ.get("CI_PROJECT_DIR")
    for file in (os.path.join(parent, name), os.path.join(os.path.realpath(parent), name)):
        if workspace:  # a job may check the repository out into a folder of its workspace
            top = os.path.realpath(workspace)
            inside = [folder for folder in _enclosing_git_checkouts(os.path.dirname(file)) if _is_within(top, folder)]
            root = inside[-1] if inside else top
        else:
            root = next(_enclosing_git_checkouts(os.getcwd()), os.getcwd())
        if _is_within(root, file):
            return os.path.relpath(file, root).replace(os.sep, "/")
    return path.replace(os.sep, "/")


def _is_within(folder: str, path: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def _enclosing_git_checkouts(folder: str) -> Iterator[str]:
    """The git checkouts that hold a folder, from the innermost."""
    if os.path.exists(os.path.join(folder, ".git")):
        yield folder
    if folder != os.path.dirname(folder):
        yield from _enclosing_git_checkouts(os.path.dirname(folder))
