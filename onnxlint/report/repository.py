"""Name files as a code host knows them."""

import os
from collections.abc import Iterator


def repository_path(path: str) -> str:
    """The path from the repository's root, as GitHub and GitLab want it."""
    parent, name = os.path.split(os.path.abspath(path))
    workspace = os.environ.get("GITHUB_WORKSPACE") or os.environ.get("CI_PROJECT_DIR")
    for file in (os.path.join(parent, name), os.path.join(os.path.realpath(parent), name)):
        if workspace:  # a job may check the repository out into a folder of its workspace
            top = os.path.realpath(workspace)
            inside = [folder for folder in _checkouts(os.path.dirname(file)) if _is_within(top, folder)]
            root = inside[-1] if inside else top
        else:
            root = next(_checkouts(os.getcwd()), os.getcwd())
        if _is_within(root, file):
            return os.path.relpath(file, root).replace(os.sep, "/")
    return path.replace(os.sep, "/")


def _is_within(folder: str, path: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def _checkouts(folder: str) -> Iterator[str]:
    """The git checkouts that hold a folder, from the innermost."""
    if os.path.exists(os.path.join(folder, ".git")):
        yield folder
    if folder != os.path.dirname(folder):
        yield from _checkouts(os.path.dirname(folder))
