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
    """The source that the `reference` key gives a variant is not there."""

    def __init__(self, message: str, path: str) -> None:
        super().__init__(message)
        self.path = path


class VariantSource(NamedTuple):
    """The path of a variant's source, and whether it was found by its name alone."""

    path: str
    is_by_name: bool


class VariantPairer:
    """Finds the source of a variant, and the variants of a source."""

    def __init__(self, untracked: UntrackedFiles | None) -> None:
        """In a hook, the `untracked` files are no part of what is judged."""
        self._untracked = untracked

    def find_source_model(self, config: Config, model: str) -> VariantSource | None:
        """The model that this one is a variant of, by the `reference` key or else by its name; None if there is none.

        Raises `SettingsError` for a `reference` that is missing, outside the config's folder, or the model itself.
        """
        if not config.matching_entry(config.references, model):
            found = (path for path in source_paths_from_name(model) if self._is_source_available(path, model))
            usable = (path for path in found if not same_file(path, model) and _is_source_in_model_folder(model, path))
            return next((VariantSource(path, is_by_name=True) for path in usable), None)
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
            return VariantSource(path, is_by_name=False)
        if _has_variant_beside(config, model):
            return None  # `reference: model.onnx` names the source of the others
        raise SettingsError(f"{start} is the model itself; give the key `reference` a glob that matches only variants")

    def is_left_out_of_commit(self, path: str) -> bool:
        """Whether a hook is running, and the file is neither tracked nor ignored."""
        return self._untracked is not None and path in self._untracked

    def _is_source_available(self, source: str, model: str) -> bool:
        return dvc.exists_or_is_unfetched(source) and (
            not self.is_left_out_of_commit(source) or self.is_left_out_of_commit(model)
        )

    def find_variants(self, sources: list[str], configs: ConfigFinder) -> list[str]:
        """The other models whose source is one of these, or would be if it had not been deleted."""
        real, seen = set(map(os.path.realpath, sources)), set(map(os.path.abspath, sources))
        variants = []
        for model in _possible_variants(sources, configs):
            if os.path.abspath(model) not in seen:
                seen.add(os.path.abspath(model))
                with suppress(SettingsError):  # a run that names this model says what is wrong with its settings
                    theirs = map(os.path.realpath, self._candidate_source_paths(configs.config_for_model(model), model))
                    variants += [model] if not real.isdisjoint(theirs) and not self.is_left_out_of_commit(model) else []
        return variants

    def _candidate_source_paths(self, config: Config, model: str) -> Iterator[str]:
        """The paths that may be a model's source, likeliest first, up to and including the first that exists."""
        if config.matching_entry(config.references, model):
            yield from filter(None, [configured_reference_path(config, model)])
            return
        for path in source_paths_from_name(model):
            yield path
            if self._is_source_available(path, model):
                return


def source_paths_from_name(model: str) -> Iterator[str]:
    """The paths that the source of a model with this name may have, the likeliest first."""
    folder, name = os.path.split(model)
    stem, extension = os.path.splitext(name)
    while extension.lower() == ".onnx" and (match := re.fullmatch(_VARIANT_NAME_PATTERN, stem)):
        stem = match[1]  # `m_optimized_quantized` comes from `m_optimized`, or else from `m`
        yield from (os.path.join(folder, stem + ending + extension) for ending in _SOURCE_ENDINGS)


def _possible_variants(sources: Iterable[str], configs: ConfigFinder) -> Iterator[str]:
    """The models beside the sources, and those under a config that has a `reference`.

    A reference lies inside the folder of its variant's config, so that config is above the source too.
    """
    configured: dict[str, None] = {}
    for folder, source in {os.path.dirname(source): source for source in sources}.items():
        yield from models_in_folder(folder)
        for config in (config for config in configs.enclosing_configs(source) if config.references):
            configured[config.folder if os.path.isabs(source) else os.path.relpath(config.folder)] = None
    for folder in configured:
        yield from ModelFinder(folder).find_all()


def _is_source_in_model_folder(model: str, source: str) -> bool:
    """Whether a source really lies in the model's folder, or in the folder that the model's own link leads to.

    A matching name is no reason to follow a link to anywhere else.
    """
    return any(
        _resolves_inside_folder(os.path.dirname(path) or os.curdir, source) for path in (model, os.path.realpath(model))
    )


def configured_reference_path(config: Config, model: str) -> str | None:
    """The path that the `reference` key gives a model, with each `*` filled in. It is not checked to be usable."""
    glob, pattern = config.matching_entry(config.references, model) or (None, None)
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
    """Whether a path is inside a folder once links are resolved.

    A link into a content store counts as the file itself, since DVC and git-annex check files out that way.
    """
    parent, name = os.path.split(os.path.abspath(path))
    real = os.path.join(os.path.realpath(parent), name) if linked_content_store(path) else os.path.realpath(path)
    return is_inside(os.path.realpath(folder), real)


def _has_variant_beside(config: Config, source: str) -> bool:
    folder = os.path.dirname(source)
    for model in (os.path.join(folder, name) for name in os.listdir(folder or os.curdir)):
        with suppress(SettingsError):
            is_other = model.lower().endswith(".onnx") and not same_file(model, source)
            if is_other and same_file(configured_reference_path(config, model) or "", source):
                return True
    return False
