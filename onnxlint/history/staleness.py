"""Find the changes to a source's inputs and outputs that a variant of it has not followed."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from onnxlint.history.breaks import Break, Side, breaks, pairs
from onnxlint.history.interface import Interface, interface_of
from onnxlint.history.previous import Against, open_previous
from onnxlint.ir.build import build
from onnxlint.model.errors import ModelError
from onnxlint.model.model import open_model
from onnxlint.typecheck.checker import typecheck


class SourceChange(NamedTuple):
    path: str
    before: Interface
    after: Interface


def source_change(path: str, against: Against) -> SourceChange | None:
    """None if the source is new or unchanged. If a version cannot be read, the source's own check says so."""
    try:
        with open_model(path) as model, open_previous(against, model, with_data=False, skip_pointers=True) as old:
            return old.interface and SourceChange(path, old.interface, interface_of(typecheck(build(model))))
    except ModelError:
        return None


def not_followed(variant: Interface, change: SourceChange) -> Iterator[Break]:
    """The source's changes at which the variant agreed with it before, and no longer does."""
    before, after = change.before, change.after
    stale = _differences(variant, after) - _differences(variant, before)
    yield from (each for each in breaks(before, after) if (each.side, each.name) in stale)
    # An added output breaks no caller, but callers will come to need it of the variant too.
    names = {output.name for output in variant.outputs}
    if all(output.name in names for output in before.outputs):
        for old, new in pairs(before.outputs, after.outputs):
            if new and not old and new.name not in names:
                yield Break("output", new.name, f"is new; it is {new.form}", "added")


def _differences(variant: Interface, source: Interface) -> set[tuple[Side, str | None]]:
    return {(each.side, each.name) for each in breaks(_with_any_float(variant), _with_any_float(source))}


def _with_any_float(interface: Interface) -> Interface:
    """Another float type is what a variant is for."""
    inputs, outputs = (
        tuple(each._replace(type=each.type and re.sub(r"b?float\w+", "float", each.type)) for each in side)
        for side in (interface.inputs, interface.outputs)
    )
    return interface._replace(inputs=inputs, outputs=outputs)
