"""Resolve, match and read the paths that the flags, the config and the baseline name."""

import os
import re
from fnmatch import fnmatchcase, translate
from itertools import product

from onnxlint.repository.errors import SettingsError

_MAX_DOUBLE_STARS = 6  # each doubles the work


def relative_to(folder: str, path: str) -> str:
    """The path from `folder`, with forward slashes.

    Links among its folders are resolved, unless they lead out of `folder`. The file itself keeps its name.
    """
    parent, name = os.path.split(os.path.abspath(path))
    resolved = _posix_relpath(os.path.realpath(folder), os.path.join(os.path.realpath(parent), name))
    literal = _posix_relpath(folder, path)
    return literal if _leaves_folder(resolved) and not _leaves_folder(literal) else resolved


def _posix_relpath(folder: str, path: str) -> str:
    try:
        return os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:  # another drive
        return os.path.abspath(path).replace(os.sep, "/")


def _leaves_folder(relative: str) -> bool:
    return relative.startswith("../") or os.path.isabs(relative)


def is_inside(folder: str, path: str) -> bool:
    return not _leaves_folder(_posix_relpath(folder, path) + "/")


def matches_any_glob(pattern: str, path: str, folder: str) -> bool:
    """Whether a glob, or one of several in a string, names the file or a folder above it."""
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
    """The pattern itself, and each glob in it between commas or line ends.

    It is not split inside brackets, nor if it names something that exists.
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
        name == g or fnmatchcase(name, g) for g in globs for name in names if _may_glob_match_outside_path(g, name)
    )


def _expand_double_stars(glob: str) -> list[str]:
    """The glob with and without each of its `**/`, since each may stand for no folder at all."""
    *parts, last = glob.split("**/", _MAX_DOUBLE_STARS)
    return ["".join(each) + last for each in product(*((part, f"{part}**/") for part in parts))]


def _may_glob_match_outside_path(glob: str, name: str) -> bool:
    """False if the name leads out of the folder by `..`, and a glob such as `.*` would take that for a hidden file."""
    return not name.startswith("..") or not glob.startswith(".") or glob.startswith("..")


def read_bytes(path: str) -> bytes:
    """Read a settings file, or raise `SettingsError`. It is not decoded, as the parsers work out the encoding
    themselves.
    """
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from error
