"""Choose a type that an operator accepts, in place of one that it rejects."""

from onnxlint.analysis import ops
from onnxlint.analysis.facts import Facts
from onnxlint.analysis.graph import Value
from onnxlint.analysis.promotion import Ruling
from onnxlint.analysis.rounding import Fit
from onnxlint.analysis.ties import Tie
from onnxlint.model.dtypes import FLOATS, INTS, NUMBERS, holds

_FOR_FLOATS = ("float32", "float64", "int64", "int32")
_FOR_INTEGERS = ("int32", "int64", "uint32", "uint64", "float32", "float64")
_FOR_COUNTS = ("int64", *_FOR_INTEGERS)


def accepted(tie: Tie, ruling: Ruling, facts: Facts, wanted: str | None) -> Ruling:
    """`wanted` is the type that the result's consumers ask for."""
    rejected, allowed = ruling.type, tie.allowed or frozenset()
    if rejected not in NUMBERS or not allowed & NUMBERS or ruling.no_fix:
        return ruling._replace(no_fix=ruling.no_fix or "no Cast leads to a type that the op accepts")
    if len(allowed) == 1 or (allowed <= INTS and not tie.outputs):
        return _fixed_slot(tie, ruling, "int64" if "int64" in allowed else min(allowed))
    if wanted in allowed & INTS and all(facts.constants.fits(value, wanted, Fit.EXACT) for value in tie.operands):
        return ruling._replace(type=wanted)
    counts = rejected == "bool" and tie.op not in ops.SELECTS
    preferred = _FOR_FLOATS if rejected in FLOATS else _FOR_COUNTS if counts else _FOR_INTEGERS
    choices = [type_ for type_ in preferred if type_ in allowed]
    keeps_values = rejected in FLOATS or tie.op in ops.SELECTS
    back = rejected if keeps_values else None
    has_fraction = not keeps_values and tie.outputs and tie.op not in ops.KEEPS_INTEGERS
    if has_fraction and "float32" in choices and (choices[0] == "float32" or counts or wanted in FLOATS):
        return ruling._replace(type="float32")  # such as a root or a mean: the result is a rounded float anyway
    for type_ in choices:
        if holds(type_, rejected) or all(facts.constants.fits(v, type_, Fit.EXACT) for v in tie.operands):
            lacks_kernel = type_ == "float64" and tie.op in ops.LACKS_FLOAT64
            unsafe = "many runtimes have no float64 kernel for this op" if lacks_kernel else ruling.unsafe
            return ruling._replace(type=type_, cast_back=back, unsafe=unsafe)
    nearest = [type_ for type_ in choices if (type_ in FLOATS) == (rejected in FLOATS)]
    if rejected in INTS and (last := nearest[1:2] or nearest or choices[-1:]):
        return ruling._replace(type=last[0], cast_back=back, unsafe=f"{last[0]} does not hold every {rejected}")
    if nearest:
        return ruling._replace(type=nearest[0], cast_back=back, unsafe=f"it gives up {rejected}'s precision")
    return ruling._replace(no_fix=f"no type that the op accepts holds {rejected} values")


def _fixed_slot(tie: Tie, ruling: Ruling, target: str) -> Ruling:
    if target in INTS and tie.op.startswith(("Gather", "Scatter")):
        if ruling.type == "bool":
            return ruling._replace(no_fix="a mask is no list of indices; export the selection as Compress")
        if ruling.type == "uint8":
            return ruling._replace(type=target, unsafe="uint8 indices may be a mask")
    if tie.op == "Resize" and ruling.type in INTS and target in FLOATS:
        return ruling._replace(type=target, unsafe="integers here may be sizes, given in the place of scales")
    if target == "bool" and tie.op in ops.LOGIC:
        return ruling._replace(type=target, unsafe="a bitwise operation may have been meant")
    return ruling._replace(type=target)


def conversion_risk(value: Value, source: str, target: str, facts: Facts) -> str | None:
    """Why converting this value could change more than its last digits."""
    if source in INTS and target in FLOATS and (value.op == "QuantizeLinear" or value.op.startswith("QLinear")):
        return f"`{value.name}` is quantised, so it probably lacks a DequantizeLinear"
    if source not in NUMBERS or holds(target, source):
        return None
    if (fit := facts.constants.fit(value, target)) is not None:
        return None if fit <= Fit.ROUNDED or target == "bool" else f"`{value.name}` does not fit {target}"
    if target in FLOATS or target == "bool" or facts.is_pliable(value, target):
        return None
    if source in FLOATS:
        return f"it drops the fraction of `{value.name}`"
    return f"`{value.name}` may not fit {target}"
