"""Words and fixes that the rules about conflicts share."""

from onnxlint.analysis.facts import producers
from onnxlint.analysis.typecheck.conflicts import Conflict
from onnxlint.model.dtypes import ALL_FLOATS, element
from onnxlint.ops import traits
from onnxlint.precision.requirements import Change
from onnxlint.rules.base import Context, Diagnostic, Fix

CUSTOM_OPS_ADVICE = "if a library has the op, as onnxruntime-extensions does, name it with `--custom-ops LIBRARY`"
CONVERTER_NOTE = (
    "fp16 converters such as onnxconverter-common's leave `to`, `dtype` and `value_float` at float32; "
    "exporting the model in float16 directly avoids it"
)


def diagnose(conflict: Conflict, message: str, *notes: str | None, cause: str = "") -> Diagnostic:
    """The finding for a type conflict, with this message, these notes and the fix that settles it."""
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


def is_between_floats(conflict: Conflict) -> bool:
    """Whether both of the types that clash are floats."""
    return {element(conflict.site.found), element(conflict.site.against or "")} <= ALL_FLOATS


def clash_message(conflict: Conflict) -> str:
    """Say which types meet at a conflict's node."""
    site = conflict.site
    op = site.node.op if site.node else "the node"
    via = "" if site.value is conflict.origin else f" by way of `{site.value.name}`"
    return f"`{conflict.origin.name}` is {site.found}, but meets {site.against} at {op}{via}"


def clash_cause(conflict: Conflict) -> str:
    """Say how the wrong type came about, where the graph shows it."""
    origin, site = conflict.origin, conflict.site
    kind = "constants" if origin.stored_type else f"results of {origin.op}" if origin.node else "inputs"
    return f"{kind} are {site.found}, but meet {site.against}"


def producer_note(context: Context, conflict: Conflict) -> str | None:
    """Which tool leaves this kind of conflict, where the file shows it."""
    origin = conflict.origin
    unconverted = origin.op in traits.CASTS or origin.op in traits.TYPE_ATTRIBUTES or origin.op == "Constant"
    is_half_converted = context.types.actual(origin) == "float32" and "float16" in conflict.types
    if unconverted and is_half_converted and context.was_converted:
        return CONVERTER_NOTE
    if conflict.types == {"float16", "float32"}:
        return "ONNX never promotes types by itself, so a Cast is missing here"
    if producers.is_pytorch(context.program.model.proto):
        return "PyTorch promotes types silently and ONNX never does; an explicit `.to(dtype)` before export avoids it"
    return None
