"""Open the source model that a variant is compared with, and find out whether the variant has lost its source."""

import os
from contextlib import ExitStack, suppress
from functools import cache
from typing import NamedTuple

from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.interface.versions import (
    FormerVariantSource,
    PreviousModelVersion,
    SourceOutputDrift,
    VariantSourceModel,
)
from onnxlint.analysis.typecheck.checker import TypeCheckResult, typecheck
from onnxlint.ir.build import build_program
from onnxlint.model import tensors
from onnxlint.model.dtypes import BITS, FLOATS, NAMES
from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model, open_model
from onnxlint.repository import stored
from onnxlint.repository.families import guess_source_model_paths
from onnxlint.repository.previous import PreviousVersionLocation, open_previous_version
from onnxlint.repository.revision import Revision

_MIN_WIDTH_RATIO = 1.05  # by less, two models differ only in their small constants


class SourceModelInfo(NamedTuple):
    """Where to find the source model that a model (its variant) was made from, and how the two were paired."""

    source: str | None  # None if it has none now
    is_by_name: bool  # no flag and no key speaks of it
    moves: dict[str, SourceOutputDrift | None]  # see `VariantSourceModel`
    binds_interface: bool = False
    source_against: PreviousVersionLocation | None = None  # what `--against` means for the source
    missing: str | None = None  # the source that the `reference` key gives it, and that this change has removed


def open_source_model(variant: SourceModelInfo, files: ExitStack) -> TypeCheckResult | None:
    """Open and type-check the model that a variant was made from; None if there is none, or it is unreadable.

    An unreadable source is reported when it is checked itself.
    """
    with suppress(ModelError):
        return typecheck(build_program(files.enter_context(open_model(variant.source)))) if variant.source else None
    return None


def build_source_model_evidence(
    variant: SourceModelInfo, typing: TypeCheckResult | None, own: PreviousModelVersion | None, files: ExitStack
) -> VariantSourceModel:
    """Bundle what the rules need about the model that a variant was made from, such as its types and history.

    `own` is the variant's own previous version.
    """
    assert variant.source

    @cache
    def source_last_version() -> PreviousModelVersion | None:
        return _open_source_last_version(variant, typing, files, with_data=True) if typing else None

    is_unchanged = own is not None and own.status == "unchanged"
    return VariantSourceModel(
        variant.source,
        typing,
        variant.is_by_name,
        variant.binds_interface,
        is_unchanged,
        source_last_version,
        variant.moves,
    )


def _open_source_last_version(
    variant: SourceModelInfo, source: TypeCheckResult, files: ExitStack, *, with_data: bool
) -> PreviousModelVersion | None:
    """Open the previous version of the model that a variant was made from; None if unavailable or unreadable.

    An unreadable one is reported when the source is checked itself.
    """
    if variant.source_against is None:
        return None
    try:
        opened = open_previous_version(
            variant.source_against, source.program.model, with_data=with_data, skip_pointers=True
        )
        return files.enter_context(opened)
    except ModelError:
        return None


def find_lost_source_model(
    variant: SourceModelInfo,
    model: Model,
    source: TypeCheckResult | None,
    against: PreviousVersionLocation,
    own: PreviousModelVersion,
    files: ExitStack,
) -> FormerVariantSource | None:
    """Return the model that this variant was made from, if it has been lost since the `--against` revision.

    A source is lost if it has been deleted, or if it no longer has more bits per weight than the variant. Otherwise
    return None.
    """
    if variant.missing:
        return FormerVariantSource(variant.missing, is_gone=True, is_by_name=False)
    if not isinstance(revision := against.source, Revision) or own.status in ("new", "not-compared"):
        return None
    if variant.source is None:
        names = guess_source_model_paths(own.former_path or against.name) if variant.is_by_name else ()
        former = next((name for name in names if stored.exists_at_revision(revision, name)), None)
        return (
            FormerVariantSource(os.path.relpath(revision.path_on_disk(former)), is_gone=True, is_by_name=True)
            if former
            else None
        )
    is_source_untouched = variant.source_against is not None and revision.is_known_unchanged(
        variant.source_against.name
    )
    if source is None or (own.typing is None and is_source_untouched):
        return None
    if _has_more_bits_per_weight(source, typing := typecheck(build_program(model))):
        return None
    earlier = _open_source_last_version(variant, source, files, with_data=False)
    if (
        earlier
        and earlier.status != "new"
        and _has_more_bits_per_weight(earlier.typing or source, own.typing or typing)
    ):
        return FormerVariantSource(variant.source, is_gone=False, is_by_name=variant.is_by_name)
    return None


def _has_more_bits_per_weight(source: TypeCheckResult, variant: TypeCheckResult) -> bool:
    return _mean_bits_per_weight(source) > _MIN_WIDTH_RATIO * _mean_bits_per_weight(variant)


def _mean_bits_per_weight(typing: TypeCheckResult) -> float:
    """Return the mean bits per element of a model's stored float and quantised tensors.

    If it stores none, return 16 or 32, by the type that it computes in.
    """
    count = bits = 0
    for tensor, _, _ in typing.program.stored_tensors:
        type_ = NAMES.get(tensor.data_type, "")
        if (size := BITS.get(type_)) and (type_ in FLOATS or (size <= 8 and type_ != "bool")):
            count += tensors.element_count(tensor)
            bits += tensors.element_count(tensor) * size
    if count > 0:
        return bits / count
    return 16 if computes_in_16_bits(typing.program, typing.types) else 32
