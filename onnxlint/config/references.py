"""Find the source that the `reference` key gives a variant, as `m.onnx` for `m_fp16.onnx`."""

import os
from contextlib import suppress

from onnxlint.config.errors import SettingsError
from onnxlint.config.file import Config
from onnxlint.config.paths import is_inside, same_file, starred_parts
from onnxlint.model import dvc
from onnxlint.model.links import shared_store


def reference_of(config: Config, model: str) -> str | None:
    """Raises `SettingsError` for a reference that is missing, outside the config's folder, or the model itself."""
    if (path := named_reference(config, model)) is None:
        return None
    if not _stays_inside(config.folder, path):
        problem = "lies outside the config's folder"
    elif not os.path.lexists(path) and not dvc.is_unfetched(path):
        problem = "does not exist; add it, rename or remove the variant too, or mend the key `reference`"
    elif not same_file(path, model):
        return path
    elif _has_variant_beside(config, model):
        return None  # `reference: model.onnx` names the source of the others
    else:
        problem = "is the model itself; give the key `reference` a glob that matches only the variants"
    raise SettingsError(f"{config.path}: the reference of {model}, {path}, {problem}")


def named_reference(config: Config, model: str) -> str | None:
    """The path as the key spells it, whether or not it will do."""
    glob, pattern = config.entry(config.references, model) or (None, None)
    if pattern is None:
        return None
    first, *rest = pattern.split("*")
    parts = starred_parts(glob, model, config.folder) if glob and rest else ()
    if len(parts) < len(rest):
        raise SettingsError(
            f"{config.path}: the reference `{pattern}` has a `*` that stands for no part of the name of {model}; "
            'write the key as in `{"*_fp16.onnx": "*.onnx"}`'
        )
    filled = first + "".join(part + after for part, after in zip(parts, rest, strict=False))
    return os.path.normpath(os.path.join(os.path.dirname(model), filled))


def _stays_inside(folder: str, path: str) -> bool:
    """A link into a content store counts as the file itself, since DVC and git-annex check files out that way."""
    parent, name = os.path.split(os.path.abspath(path))
    real = os.path.join(os.path.realpath(parent), name) if shared_store(path) else os.path.realpath(path)
    return is_inside(os.path.realpath(folder), real)


def _has_variant_beside(config: Config, source: str) -> bool:
    folder = os.path.dirname(source)
    for model in (os.path.join(folder, name) for name in os.listdir(folder or os.curdir)):
        with suppress(SettingsError):
            is_other = model.lower().endswith(".onnx") and not same_file(model, source)
            if is_other and same_file(named_reference(config, model) or "", source):
                return True
    return False
