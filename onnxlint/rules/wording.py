"""Words and fixes that the rules about faults share."""

from onnxlint.analysis import ops, producers
from onnxlint.analysis.faults import Fault
from onnxlint.analysis.graph import operand
from onnxlint.analysis.ties import is_model_output
from onnxlint.model.dtypes import HALVES
from onnxlint.rules.base import Context, Diagnosis, Fix

CONVERTER_NOTE = (
    "fp16 converters such as onnxconverter-common's leave `to`, `dtype` and `value_float` at float32; "
    "exporting the model in float16 directly avoids it"
)


def diagnose(context: Context, fault: Fault, message: str, *notes: str | None) -> Diagnosis:
    node, origin = fault.symptom.node, fault.origin
    fix = None if fault.no_fix else Fix(fix_summary(context, fault), fault.unsafe, [fault])
    told = tuple(note for note in (*notes, fault.no_fix and f"no fix: {fault.no_fix}") if note)
    return Diagnosis(message, node.scope if node else origin.scope, node, origin, None, fix, told, None, fault.affected)


def fix_summary(context: Context, fault: Fault) -> str:
    origin, target = fault.origin, fault.target or ""
    if fault.restores:
        return f"store `{origin.name}` as {target}"
    if not fault.needs:
        return f"declare `{origin.name}` as {target}"
    first = fault.needs[0]
    value = operand(first.use)
    if fault.needs_range:
        return f"compute in {target} until the result is back in range"
    if origin in fault.relabels and origin.produced == target and not is_model_output(first.use):
        return f"declare `{origin.name}` as {target}, and convert what it meets"
    if context.facts.is_pliable(value, first.type) and context.facts.is_pliable(origin, first.type):
        if origin.given:
            return f"store `{origin.name}` as {first.type}"
        if origin.op in ops.CASTS or origin.op in ops.TYPE_ATTRIBUTES:
            return f"have `{origin.name}` made as {first.type}"
        return f"compute `{value.name}` in {first.type}"
    return f"cast `{value.name}` to {first.type}"


def clash_message(fault: Fault) -> str:
    symptom = fault.symptom
    op = symptom.node.op if symptom.node else "the node"
    via = "" if symptom.value is fault.origin else f" by way of `{symptom.value.name}`"
    return f"`{fault.origin.name}` is {symptom.found}, but meets {symptom.against} at {op}{via}"


def producer_note(context: Context, fault: Fault) -> str | None:
    """Which tool leaves this kind of fault, where the file shows it."""
    origin = fault.origin
    if fault.needs_range:
        return f"`{origin.name}` could overflow or flush to zero in the narrower type"
    unconverted = origin.op in ops.CASTS or origin.op in ops.TYPE_ATTRIBUTES or origin.op == "Constant"
    if unconverted and origin.produced == "float32" and fault.types & HALVES:
        return CONVERTER_NOTE
    if fault.types == {"float16", "float32"}:
        return "an exporter or an fp16 converter left out a Cast here; ONNX never promotes types by itself"
    if producers.is_pytorch(context.program.model.proto):
        return "PyTorch promotes types silently and ONNX never does; an explicit `.to(dtype)` before export avoids it"
    return None
