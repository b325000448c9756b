"""Pair each variant with its source, as `m_fp16.onnx` with `m.onnx`: by the `reference` key, or else by name."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from onnxlint.model.links import linked_content_store
from onnxlint.model.paths import same_file
from onnxlint.repository import dvc
from onnxlint.repository.config import Config, ConfigFinder
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.git import UntrackedFiles
from onnxlint.repository.paths import is_inside, wildcard_captures
from onnxlint.repository.search import ModelFinder, models_in_folder

# As Transformers.js, sherpa-onnx, Optimum, sentence-transformers and the Model Zoo name their files.
_VARIANT_NAME_PATTERN = (
    r"(?is)(.+?)[-_.](?:fp16|bf16|u?int8|quantized|qdq|q[124](?:f16)?|bnb4|optimized|(?-i:O[1-4])|qu?int8(?:_\w+)?)"
)
_SOURCE_ENDINGS = ("_fp32", "-fp32", ".fp32", "")


class MissingSourceError(SettingsError):
    """The config's `reference` key names the model that another was made from, and that file is missing."""

    def __init__(self, message: str, path: str) -> None:
        super().__init__(message)
        self.path = path


class SourceModelMatch(NamedTuple):
    """The path of the model that another was made from, and whether it was guessed from the file name."""

    path: str
    is_by_name: bool


class SourceAndVariantFinder:
    """Finds the source model that a variant, such as `m_fp16.onnx`, was made from, and a source's variants."""

    def __init__(self, untracked: UntrackedFiles | None) -> None:
        """Create a finder that leaves out the `untracked` files, which a commit would lack.

        `untracked` is None outside a pre-commit hook.
        """
        self._untracked = untracked

    def find_source_model(self, config: Config, model: str) -> SourceModelMatch | None:
        """Return the model that this one was made from, by the config's `reference` key or by file name; or None.

        Raises `SettingsError` for a `reference` that is missing, outside the config's folder, or the model itself.
        """
        if not config.glob_and_value_for_path(config.references, model):
            found = (path for path in guess_source_model_paths(model) if self._is_source_available(path, model))
            usable = (path for path in found if not same_file(path, model) and _is_source_in_model_folder(model, path))
            return next((SourceModelMatch(path, is_by_name=True) for path in usable), None)
        if (path := configured_reference_path(config, model)) is None:
            return None
        start = f"{config.path}: the reference of {model}, {path},"
        if not _resolves_inside_folder(config.folder, path):
            raise SettingsError(f"{start} lies outside the config's folder")
        if not self._is_source_available(path, model):
            problem = "does not exist; add it, rename or remove the variant too, or mend the key `reference`"
            if dvc.exists_or_is_unfetched(path):
                problem = "is neither tracked nor ignored, so the commit would leave it behind; run `git add` on it"
            raise MissingSourceError(f"{start} {problem}", path)
        if not same_file(path, model):
            return SourceModelMatch(path, is_by_name=False)
        if _is_reference_of_sibling_model(config, model):
            return None  # `reference: model.onnx` names the source of the others
        raise SettingsError(f"{start} is the model itself; give the key `reference` a glob that matches only variants")

    def is_left_out_of_commit(self, path: str) -> bool:
        """Whether a pre-commit hook is running and the commit would lack this file: it is untracked, not ignored."""
        return self._untracked is not None and path in self._untracked

    def _is_source_available(self, source: str, model: str) -> bool:
        return dvc.exists_or_is_unfetched(source) and (
            not self.is_left_out_of_commit(source) or self.is_left_out_of_commit(model)
        )

    def find_variants(self, sources: list[str], configs: ConfigFinder) -> list[str]:
        """Return the models, other than `sources`, that were made from one of `sources`, such as fp16 copies.

        A path in `sources` need not exist, so the variants of a deleted model are found too.
        """
        real, seen = set(map(os.path.realpath, sources)), set(map(os.path.abspath, sources))
        variants = []
        for model in _candidate_variant_paths(sources, configs):
            if os.path.abspath(model) not in seen:
                seen.add(os.path.abspath(model))
                with suppress(SettingsError):  # a run that names this model says what is wrong with its settings
                    theirs = map(os.path.realpath, self._candidate_source_paths(configs.config_for_model(model), model))
                    variants += [model] if not real.isdisjoint(theirs) and not self.is_left_out_of_commit(model) else []
        return variants

    def _candidate_source_paths(self, config: Config, model: str) -> Iterator[str]:
        """Yield the paths of the models that this one may be made from, likeliest first, until one of them exists."""
        if config.glob_and_value_for_path(config.references, model):
            yield from filter(None, [configured_reference_path(config, model)])
            return
        for path in guess_source_model_paths(model):
            yield path
            if self._is_source_available(path, model):
                return


def guess_source_model_paths(model: str) -> Iterator[str]:
    """Yield the paths that a model may be made from, likeliest first, such as `m.onnx` for `m_fp16.onnx`."""
    folder, name = os.path.split(model)
    stem, extension = os.path.splitext(name)
    while extension.lower() == ".onnx" and (match := re.fullmatch(_VARIANT_NAME_PATTERN, stem)):
        stem = match[1]  # `m_optimized_quantized` comes from `m_optimized`, or else from `m`
        yield from (os.path.join(folder, stem + ending + extension) for ending in _SOURCE_ENDINGS)


def _candidate_variant_paths(sources: Iterable[str], configs: ConfigFinder) -> Iterator[str]:
    """Yield the models that might have been made from one of `sources`.

    They are those in a source's folder, and all under any config above a source that has a `reference` key. No other
    config matters, since a `reference` may not point outside its config's folder.
    """
    configured: dict[str, None] = {}
    for folder, source in {os.path.dirname(source): source for source in sources}.items():
        yield from models_in_folder(folder)
        for config in (config for config in configs.enclosing_configs(source) if config.references):
            configured[config.folder if os.path.isabs(source) else os.path.relpath(config.folder)] = None
    for folder in configured:
        yield from ModelFinder(folder).find_all()


def _is_source_in_model_folder(model: str, source: str) -> bool:
    """Whether `source`, with symlinks resolved, lies in the folder of `model` or of its symlink's target.

    A source that is only guessed from a file name must not lead anywhere else.
    """
    return any(
        _resolves_inside_folder(os.path.dirname(path) or os.curdir, source) for path in (model, os.path.realpath(model))
    )


def configured_reference_path(config: Config, model: str) -> str | None:
    """Return the source model's path that the config's `reference` key gives, with each `*` filled in; or None.

    The path is not checked: it may be missing, or lie outside the config's folder.
    """
    glob, pattern = config.glob_and_value_for_path(config.references, model) or (None, None)
    if pattern is None:
        return None
    first, *rest = pattern.split("*")
    parts = wildcard_captures(glob, model, config.folder) if glob and rest else ()
    if len(parts) < len(rest):
        raise SettingsError(
            f"{config.path}: the reference `{pattern}` has a `*` that stands for no part of the name of {model}; "
            'write the key as in `{"*_fp16.onnx": "*.onnx"}`'
        )
    filled = first + "".join(part + after for part, after in zip(parts, rest, strict=False))
    return os.path.normpath(os.path.join(os.path.dirname(model), filled))


def _resolves_inside_folder(folder: str, path: str) -> bool:
    """Whether a path is inside a folder once symlinks are resolved.

    A symlink into the cache of DVC or git-annex is not followed, since they check files out that way.
    """
    parent, name = os.path.split(os.path.abspath(path))
    real = os.path.join(os.path.realpath(parent), name) if linked_content_store(path) else os.path.realpath(path)
    return is_inside(os.path.realpath(folder), real)


def _is_reference_of_sibling_model(config: Config, source: str) -> bool:
    folder = os.path.dirname(source)
    for model in (os.path.join(folder, name) for name in os.listdir(folder or os.curdir)):
        with suppress(SettingsError):
            is_other = model.lower().endswith(".onnx") and not same_file(model, source)
            if is_other and same_file(configured_reference_path(config, model) or "", source):
                return True
    return False
