"""What the flags, the config and the baseline share: their error, and how they name and read files."""

import os


class SettingsError(Exception):
    """A flag, a config file or a baseline is wrong. The message names which."""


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


def read_bytes(path: str) -> bytes:
    """The JSON and YAML parsers work out the encoding themselves."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from error
