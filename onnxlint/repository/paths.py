"""How the flags, the config and the baseline name, match and read files."""

import os
import re
from fnmatch import fnmatchcase, translate
from itertools import product

from onnxlint.repository.errors import SettingsError

_MOST_DOUBLE_STARS = 6  # each doubles the work


def relative_to(folder: str, path: str) -> str:
    """Links in the folders are resolved, unless they lead out of `folder`. The file itself is known by its name."""
    parent, name = os.path.split(os.path.abspath(path))
    resolved = _relative(os.path.realpath(folder), os.path.join(os.path.realpath(parent), name))
    literal = _relative(folder, path)
    return literal if _leads_out(resolved) and not _leads_out(literal) else resolved


def _relative(folder: str, path: str) -> str:
    try:
        return os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:  # another drive
        return os.path.abspath(path).replace(os.sep, "/")


def _leads_out(relative: str) -> bool:
    return relative.startswith("../") or os.path.isabs(relative)


def is_inside(folder: str, path: str) -> bool:
    return not _leads_out(_relative(folder, path) + "/")


def matches(pattern: str, path: str, folder: str) -> bool:
    """Whether a glob, or one of several in a string, names the file or a folder above it."""
    return any(_matches(glob, path, folder) for glob in _globs(pattern, folder))


def starred_parts(pattern: str, path: str, folder: str) -> tuple[str, ...]:
    """What each `*` of a glob stands for in the name of a file that it matches."""
    for glob in sorted(_globs(pattern, folder)):
        pieces = re.split(r"\*+(?![^[]*])", glob.replace("\\", "/").rpartition("/")[2])  # but not at `[*]`
        expression = "(.*)".join(translate(piece)[:-2] for piece in pieces)  # each without its anchor
        if _matches(glob, path, folder) and (match := re.fullmatch(expression, os.path.basename(path))):
            return match.groups()
    return ()


def _globs(pattern: str, folder: str) -> set[str]:
    """Commas and line ends part globs, unless they are in brackets or in the name of something that exists."""
    if ("," not in pattern and "\n" not in pattern) or _names_a_file(pattern, folder):
        return {pattern}
    parts = re.findall(r"(?:\[[^]]*]|{[^}]*}|[^,\n])+", pattern)
    return {pattern, *filter(None, map(str.strip, parts))}


def _names_a_file(pattern: str, folder: str) -> bool:
    from glob import iglob

    return any(iglob(pattern.replace("\\", "/").removeprefix("/"), root_dir=folder))


def _matches(pattern: str, path: str, folder: str) -> bool:
    """A glob with no slash matches at any depth."""
    written = pattern.replace("\\", "/").rstrip("/")
    parts = relative_to(folder, path).split("/")
    names = ["/".join(parts[:end]) for end in range(1, len(parts) + 1)] + (parts if "/" not in written else [])
    # A leading slash starts either an absolute path or, as in .gitignore, a path from `folder`.
    anchored = [written.removeprefix("./").removeprefix("/")]
    anchored += [relative_to(folder, pattern)] if os.path.isabs(pattern) else []
    globs = {glob for whole in anchored for glob in _without_double_stars(whole)}
    return any(name == g or fnmatchcase(name, g) for g in globs for name in names if _same_side(g, name))


def _without_double_stars(glob: str) -> list[str]:
    """The glob in each way that its `**/` can be read, since each may stand for no folder at all."""
    *parts, last = glob.split("**/", _MOST_DOUBLE_STARS)
    return ["".join(each) + last for each in product(*((part, f"{part}**/") for part in parts))]


def _same_side(glob: str, name: str) -> bool:
    """The `..` on the way to a file outside the folder is no name for `.*` to match."""
    return not name.startswith("..") or not glob.startswith(".") or glob.startswith("..")


def read_bytes(path: str) -> bytes:
    """The JSON and YAML parsers work out the encoding themselves."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from error
