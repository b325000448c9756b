"""Open what a variant is held against: its source, and the source that it had in the last version."""

import os
from contextlib import ExitStack, suppress
from functools import cache
from typing import NamedTuple

from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.interface.versions import LostSource, Previous, Source, SourceMove
from onnxlint.analysis.typecheck.checker import Typing, typecheck
from onnxlint.ir.build import build
from onnxlint.model import tensors
from onnxlint.model.dtypes import BITS, FLOATS, NAMES
from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model, open_model
from onnxlint.repository import stored
from onnxlint.repository.families import sources_by_name
from onnxlint.repository.previous import Against, open_previous
from onnxlint.repository.revision import Revision

_WIDER = 1.05  # by less, two models differ only in their small constants


class Variant(NamedTuple):
    """What a job knows of a model's source."""

    source: str | None  # None if it has none now
    is_by_name: bool  # no flag and no key speaks of it
    moves: dict[str, SourceMove | None]  # see `Source`
    binds_interface: bool = False
    source_against: Against | None = None  # what `--against` means for the source
    missing: str | None = None  # the source that the `reference` key gives it, and that this change has removed


def read(variant: Variant, files: ExitStack) -> Typing | None:
    """A variant's source. If that cannot be read, its own check says so."""
    with suppress(ModelError):
        return typecheck(build(files.enter_context(open_model(variant.source)))) if variant.source else None
    return None


def as_source(variant: Variant, typing: Typing | None, own: Previous | None, files: ExitStack) -> Source:
    """The evidence on a variant's source. `own` is the variant's last version."""
    assert variant.source

    @cache
    def previous() -> Previous | None:
        return _last_version(variant, typing, files, with_data=True) if typing else None

    is_unchanged = own is not None and own.status == "unchanged"
    return Source(
        variant.source, typing, variant.is_by_name, variant.binds_interface, is_unchanged, previous, variant.moves
    )


def _last_version(variant: Variant, source: Typing, files: ExitStack, *, with_data: bool) -> Previous | None:
    """If it cannot be read, the source's own check says so."""
    if variant.source_against is None:
        return None
    try:
        opened = open_previous(variant.source_against, source.program.model, with_data=with_data, skip_pointers=True)
        return files.enter_context(opened)
    except ModelError:
        return None


def lost_source(
    variant: Variant, model: Model, source: Typing | None, against: Against, own: Previous, files: ExitStack
) -> LostSource | None:
    """The source that a model had in the last version, if it has none now, or none that is wider than itself."""
    if variant.missing:
        return LostSource(variant.missing, is_gone=True, is_by_name=False)
    if not isinstance(revision := against.source, Revision) or own.status in ("new", "not-compared"):
        return None
    if variant.source is None:
        names = sources_by_name(own.former_path or against.name) if variant.is_by_name else ()
        former = next((name for name in names if stored.was_there(revision, name)), None)
        return LostSource(os.path.relpath(revision.path_of(former)), is_gone=True, is_by_name=True) if former else None
    is_source_untouched = variant.source_against is not None and revision.is_untouched(variant.source_against.name)
    if source is None or (own.typing is None and is_source_untouched):
        return None
    if _is_wider(source, typing := typecheck(build(model))):
        return None
    earlier = _last_version(variant, source, files, with_data=False)
    if earlier and earlier.status != "new" and _is_wider(earlier.typing or source, own.typing or typing):
        return LostSource(variant.source, is_gone=False, is_by_name=variant.is_by_name)
    return None


def _is_wider(source: Typing, variant: Typing) -> bool:
    return _width(source) > _WIDER * _width(variant)


def _width(typing: Typing) -> float:
    """The mean bits of a model's stored floats and quantised numbers; with none, those of its arithmetic."""
    count = bits = 0
    for tensor, _, _ in typing.program.stored:
        type_ = NAMES.get(tensor.data_type, "")
        if (size := BITS.get(type_)) and (type_ in FLOATS or (size <= 8 and type_ != "bool")):
            count += tensors.count(tensor)
            bits += tensors.count(tensor) * size
    if count > 0:
        return bits / count
    return 16 if computes_in_16_bits(typing.program, typing.types) else 32
