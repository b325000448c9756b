"""The error for a wrong flag, config file or baseline."""

from collections.abc import Collection


class SettingsError(Exception):
    """A flag, a config file or a baseline is wrong. The message names which."""


class MissingFileError(SettingsError):
    """An option names a file that is not there."""


def unknown_name_error(kind: str, name: object, valid: Collection[str]) -> SettingsError:
    """The error for an unknown name, which suggests the nearest valid one."""
    from difflib import get_close_matches

    nearest = get_close_matches(str(name).lower(), list(valid), 1, 0)[0]
    return SettingsError(f"unknown {kind} `{name}`; the nearest is `{nearest}`")
