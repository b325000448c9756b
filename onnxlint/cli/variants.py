"""Find the variants of a source, so that a change to the source alone shows that they have gone stale."""

import os
from collections.abc import Iterator
from contextlib import suppress

from onnxlint.cli.search import ModelFinder
from onnxlint.cli.settings import Settings
from onnxlint.config.errors import SettingsError
from onnxlint.config.references import named_reference


def variants_of(sources: list[str], settings: Settings) -> list[str]:
    """The other models whose configured reference is one of the sources."""
    real, seen = set(map(os.path.realpath, sources)), set(map(os.path.abspath, sources))
    variants = []
    for folder in dict.fromkeys(folder for source in sources for folder in _folders_to_search(source, settings)):
        for model in ModelFinder(folder).models():
            with suppress(SettingsError):  # a run that names this model says what is wrong with its settings
                reference = named_reference(settings.config(model), model)
                if reference and os.path.realpath(reference) in real and os.path.abspath(model) not in seen:
                    seen.add(os.path.abspath(model))
                    variants.append(model)
    return variants


def _folders_to_search(source: str, settings: Settings) -> Iterator[str]:
    """A reference lies inside the folder of its variant's config, so that config is above the source too."""
    for config in settings.configs_above(source):
        if config.references:
            yield config.folder if os.path.isabs(source) else os.path.relpath(config.folder)
