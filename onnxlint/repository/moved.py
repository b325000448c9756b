"""Find where files have been moved to, from the renames that git has: staged, or in any earlier commit.

Only a rename that leaves the content as it is counts. git tells those without reading a file, also with Git LFS.
"""

import os
from collections.abc import Iterator, Sequence

from onnxlint.repository import dvc, git

_LISTING = ("-z", "--name-status", "--find-renames=100%", "--diff-filter=RD", "--no-relative", "--no-ext-diff")
_MOST_STEPS = 8  # renames of one file, one after another
_MOST_NAMED = 100  # files on one command line


def current_paths_of_renamed_files(root: str, gone: Sequence[str], since: str | None = None) -> dict[str, str]:
    """Map each missing file in `gone` to its current path, following git's renames; deleted files are omitted.

    Paths are relative to the repository's root. A shallow clone lacks older commits, so the index is also compared with
    the commit `since`.
    """
    lately = _list_renames_and_deletions(root, "diff-index", "--cached", "HEAD")
    if since:  # to which a file that was renamed and then changed looks deleted
        lately |= {
            old: new for old, new in _list_renames_and_deletions(root, "diff-index", "--cached", since).items() if new
        }
    found, followed = dict[str, str](), {name: name for name in gone}
    for _ in range(_MOST_STEPS):
        fates = _renames_and_deletions_in_history(root, sorted(set(followed.values()) - lately.keys())) | lately
        followed = {first: new for first, name in followed.items() if (new := fates.get(name))}
        found |= {
            first: name for first, name in followed.items() if dvc.exists_or_is_unfetched(os.path.join(root, name))
        }
        followed = {first: name for first, name in followed.items() if first not in found}
    return found


def _renames_and_deletions_in_history(root: str, names: list[str]) -> dict[str, str | None]:
    """Map each path to its new path in the latest commit that renamed or deleted it.

    The value is None if that commit deleted the file, or if there is no such commit.
    """
    fates: dict[str, str | None] = {}
    for start in range(0, len(names), _MOST_NAMED):
        some = names[start : start + _MOST_NAMED]
        log = ("-c", "log.follow=false", "log", "--format=", "--no-show-signature", "--full-diff")
        told = _list_renames_and_deletions(root, *log, paths=[f":(literal){name}" for name in some])
        fates |= {name: told.get(name) for name in some}
    return fates


def _list_renames_and_deletions(root: str, *command: str, paths: Sequence[str] = ()) -> dict[str, str | None]:
    """Run a git diff or log command, and map each renamed file to its new path, and each deleted one to None.

    If a file is listed more than once, its first entry counts. The map is empty if git fails.
    """
    try:
        words = iter(git.split_nul_separated(git.run(root, *command, *_LISTING, "--", *paths)))
    except git.GitError:  # as before the first commit
        return {}
    return dict(reversed(list(_parse_git_name_status(words))))


def _parse_git_name_status(words: Iterator[str]) -> Iterator[tuple[str, str | None]]:
    for status in words:
        yield next(words), next(words) if status.strip().startswith("R") else None
