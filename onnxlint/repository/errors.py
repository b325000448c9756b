"""The error for a wrong flag, config file or baseline."""

from collections.abc import Collection


class SettingsError(Exception):
    """A flag, a config file or a baseline is wrong. The message names which."""


class MissingFileError(SettingsError):
    """An option names a file that is not there."""


def unknown(kind: str, name: object, valid: Collection[str]) -> SettingsError:
    from difflib import get_close_matches

    nearest = get_close_matches(str(name).lower(), list(valid), 1, 0)[0]
    return SettingsError(f"unknown {kind} `{name}`; the nearest is `{nearest}`")
