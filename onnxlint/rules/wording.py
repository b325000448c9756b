"""The messages and fixes that the rules about type conflicts share."""

from onnxlint.analysis.facts import producers
from onnxlint.analysis.typecheck.conflicts import TypeConflict
from onnxlint.model.dtypes import ALL_FLOATS, innermost_type
from onnxlint.ops import traits
from onnxlint.precision.requirements import Change
from onnxlint.rules.base import Context, Diagnostic, Fix

CUSTOM_OPS_ADVICE = "if a library has the op, as onnxruntime-extensions does, name it with `--custom-ops LIBRARY`"
CONVERTER_NOTE = (
    "fp16 converters such as onnxconverter-common's leave `to`, `dtype` and `value_float` at float32; "
    "exporting the model in float16 directly avoids it"
)


def conflict_diagnostic(conflict: TypeConflict, message: str, *notes: str | None, cause: str = "") -> Diagnostic:
    """Build the diagnostic for a type conflict, with a fix that resolves it, or the reason why there is none."""
    node, origin = conflict.site.node, conflict.origin
    return Diagnostic(
        message,
        node.scope if node else origin.scope,
        node,
        origin,
        fix=None if conflict.obstacle else Fix(None, Change([conflict]), unsafe=None),
        no_fix=conflict.obstacle,
        notes=tuple(filter(None, notes)),
        conflicts=[conflict],
        affected=conflict.affected,
        cause=cause,
    )


def is_float_only_conflict(conflict: TypeConflict) -> bool:
    """Whether both of the types that clash are floats."""
    return {innermost_type(conflict.site.found), innermost_type(conflict.site.against or "")} <= ALL_FLOATS


def describe_conflict(conflict: TypeConflict) -> str:
    """Say which types meet at a conflict's node."""
    site = conflict.site
    op = site.node.op if site.node else "the node"
    via = "" if site.value is conflict.origin else f" by way of `{site.value.name}`"
    return f"`{conflict.origin.name}` is {site.found}, but meets {site.against} at {op}{via}"


def generic_conflict_headline(conflict: TypeConflict) -> str:
    """Return a headline for a type conflict, without value names: "constants are float32, but meet float16"."""
    origin, site = conflict.origin, conflict.site
    kind = "constants" if origin.stored_type else f"results of {origin.producer_op}" if origin.node else "inputs"
    return f"{kind} are {site.found}, but meet {site.against}"


def likely_cause_note(context: Context, conflict: TypeConflict) -> str | None:
    """A note on which tool or mistake probably caused a conflict; None if the file gives no hint."""
    origin = conflict.origin
    unconverted = (
        origin.producer_op in traits.CASTS
        or origin.producer_op in traits.TYPE_ATTRIBUTES
        or origin.producer_op == "Constant"
    )
    is_half_converted = context.types.actual_type(origin) == "float32" and "float16" in conflict.types
    if unconverted and is_half_converted and context.shows_signs_of_fp16_converter:
        return CONVERTER_NOTE
    if conflict.types == {"float16", "float32"}:
        return "ONNX never promotes types by itself, so a Cast is missing here"
    if producers.is_exported_by_pytorch(context.program.model.proto):
        return "PyTorch promotes types silently and ONNX never does; an explicit `.to(dtype)` before export avoids it"
    return None
