"""Validate a config file that is named among the paths, as a hook does when a commit changes it."""

import os
from collections.abc import Iterator

from onnxlint.cli.batch import Task
from onnxlint.cli.discovery import find_models
from onnxlint.cli.settings import Settings
from onnxlint.config.errors import SettingsError
from onnxlint.config.paths import same_file


def validate(path: str, settings: Settings) -> list[Task]:
    """Make the task of each model that a config applies to, and run none.

    That raises the `SettingsError` which a check of the model would, as for a wrong key or a missing reference.
    """
    if not same_file(settings.config(path).path, path):  # such as a `pyproject.toml` that is only for other tools
        return []
    return [(model, settings.job(model)) for model in _models_under(path, settings) if not settings.is_excluded(model)]


def _models_under(config: str, settings: Settings) -> Iterator[str]:
    for model in find_models([os.path.dirname(config) or os.curdir], lambda _: None).models:
        try:
            if same_file(settings.config(model).path, config):
                yield model
        except SettingsError:  # it has a config of its own, which was not named
            continue
