"""Find where files have been moved to, from the renames that git has: staged, or in any earlier commit.

Only a rename that leaves the content as it is counts. git tells those without reading a file, also with Git LFS.
"""

import os
from collections.abc import Iterator, Sequence

from onnxlint.repository import dvc, git

_LISTING = ("-z", "--name-status", "--find-renames=100%", "--diff-filter=RD", "--no-relative", "--no-ext-diff")
_MOST_STEPS = 8  # renames of one file, one after another
_MOST_NAMED = 100  # files on one command line


def new_names(root: str, gone: Sequence[str], since: str | None = None) -> dict[str, str]:
    """For each of the files that are gone, the name under which it lives on, if any. Names are from the root.

    A shallow clone lacks the commits in between, so the index is compared with the commit `since` too.
    """
    lately = _fates(root, "diff-index", "--cached", "HEAD")
    if since:  # to which a file that was renamed and then changed looks deleted
        lately |= {old: new for old, new in _fates(root, "diff-index", "--cached", since).items() if new}
    found, followed = dict[str, str](), {name: name for name in gone}
    for _ in range(_MOST_STEPS):
        fates = _committed_fates(root, sorted(set(followed.values()) - lately.keys())) | lately
        followed = {first: new for first, name in followed.items() if (new := fates.get(name))}
        found |= {
            first: name for first, name in followed.items() if dvc.exists_or_is_unfetched(os.path.join(root, name))
        }
        followed = {first: name for first, name in followed.items() if first not in found}
    return found


def _committed_fates(root: str, names: list[str]) -> dict[str, str | None]:
    """What became of each of these files in the last commit that took it away."""
    fates: dict[str, str | None] = {}
    for start in range(0, len(names), _MOST_NAMED):
        some = names[start : start + _MOST_NAMED]
        log = ("-c", "log.follow=false", "log", "--format=", "--no-show-signature", "--full-diff")
        told = _fates(root, *log, paths=[f":(literal){name}" for name in some])
        fates |= {name: told.get(name) for name in some}
    return fates


def _fates(root: str, *command: str, paths: Sequence[str] = ()) -> dict[str, str | None]:
    """The new name of each file that a git command lists, or None if it was deleted. The first mention counts."""
    try:
        words = iter(git.split_nul_separated(git.run(root, *command, *_LISTING, "--", *paths)))
    except git.GitError:  # as before the first commit
        return {}
    return dict(reversed(list(_entries(words))))


def _entries(words: Iterator[str]) -> Iterator[tuple[str, str | None]]:
    for status in words:
        yield next(words), next(words) if status.strip().startswith("R") else None
