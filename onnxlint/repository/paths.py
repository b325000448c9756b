"""Resolve, match and read the paths that the flags, the config and the baseline name."""

import os
import re
from fnmatch import fnmatchcase, translate
from itertools import product

from onnxlint.repository.errors import SettingsError

_MAX_DOUBLE_STARS = 6  # each doubles the work


def relative_to(folder: str, path: str) -> str:
    """Return `path` relative to `folder`, with forward slashes.

    Symlinked folders in it are resolved, unless that leads out of `folder`. A symlink in the last part is not followed.
    """
    parent, name = os.path.split(os.path.abspath(path))
    resolved = _posix_relpath(os.path.realpath(folder), os.path.join(os.path.realpath(parent), name))
    literal = _posix_relpath(folder, path)
    return literal if _points_outside_folder(resolved) and not _points_outside_folder(literal) else resolved


def _posix_relpath(folder: str, path: str) -> str:
    try:
        return os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:  # another drive
        return os.path.abspath(path).replace(os.sep, "/")


def _points_outside_folder(relative: str) -> bool:
    return relative.startswith("../") or os.path.isabs(relative)


def is_inside(folder: str, path: str) -> bool:
    return not _points_outside_folder(_posix_relpath(folder, path) + "/")


def matches_any_glob(pattern: str, path: str, folder: str) -> bool:
    """Whether any glob in `pattern`, split at commas and line ends, matches the file or a folder above it."""
    return any(_matches_one_glob(glob, path, folder) for glob in _split_glob_list(pattern, folder))


def wildcard_captures(pattern: str, path: str, folder: str) -> tuple[str, ...]:
    """The text that each `*` of a glob matches in a file's name; empty if the glob does not match."""
    for glob in sorted(_split_glob_list(pattern, folder)):
        pieces = re.split(r"\*+(?![^[]*])", glob.replace("\\", "/").rpartition("/")[2])  # but not at `[*]`
        expression = "(.*)".join(translate(piece)[:-2] for piece in pieces)  # each without its anchor
        if _matches_one_glob(glob, path, folder) and (match := re.fullmatch(expression, os.path.basename(path))):
            return match.groups()
    return ()


def _split_glob_list(pattern: str, folder: str) -> set[str]:
    """Split a list of globs at commas and line ends, and return the parts together with the whole pattern.

    Nothing is split inside brackets or braces, or if the whole pattern matches an existing file.
    """
    if ("," not in pattern and "\n" not in pattern) or _matches_existing_file(pattern, folder):
        return {pattern}
    parts = re.findall(r"(?:\[[^]]*]|{[^}]*}|[^,\n])+", pattern)
    return {pattern, *filter(None, map(str.strip, parts))}


def _matches_existing_file(pattern: str, folder: str) -> bool:
    from glob import iglob

    return any(iglob(pattern.replace("\\", "/").removeprefix("/"), root_dir=folder))


def _matches_one_glob(pattern: str, path: str, folder: str) -> bool:
    """Whether one glob matches a file, or a folder above it. A glob with no slash matches at any depth."""
    written = pattern.replace("\\", "/").rstrip("/")
    parts = relative_to(folder, path).split("/")
    names = ["/".join(parts[:end]) for end in range(1, len(parts) + 1)] + (parts if "/" not in written else [])
    # A leading slash starts either an absolute path or, as in .gitignore, a path from `folder`.
    anchored = [written.removeprefix("./").removeprefix("/")]
    anchored += [relative_to(folder, pattern)] if os.path.isabs(pattern) else []
    globs = {glob for whole in anchored for glob in _expand_double_stars(whole)}
    return any(
        name == g or fnmatchcase(name, g) for g in globs for name in names if _is_not_dot_glob_on_parent_path(g, name)
    )


def _expand_double_stars(glob: str) -> list[str]:
    """Return each form of the glob with any of its `**/` left out, since `**/` also matches zero folders."""
    *parts, last = glob.split("**/", _MAX_DOUBLE_STARS)
    return ["".join(each) + last for each in product(*((part, f"{part}**/") for part in parts))]


def _is_not_dot_glob_on_parent_path(glob: str, name: str) -> bool:
    """False only if the relative path `name` starts with `..`, and `glob` starts with a single dot.

    A glob for hidden files, such as `.*`, would otherwise match the `..` of a parent folder.
    """
    return not name.startswith("..") or not glob.startswith(".") or glob.startswith("..")


def read_settings_file(path: str) -> bytes:
    """Return the bytes of a config or baseline file, or raise `SettingsError`.

    They are not decoded, since the parsers work out the encoding themselves.
    """
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from error
