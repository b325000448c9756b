"""A float64 constant has strayed into a model that computes in narrower floats.

It is an error where the constant meets a narrower float, directly or through other nodes. It is a
warning where the model loads, but holds a float64 initializer that no float64 input, output or Cast
calls for.

**Why:** ONNX defines `value_float` as float32, but onnx-graphsurgeon and onnxslim fold it to float64,
and TorchScript exports Python numbers as float64. Runtimes refuse the mix, and many have no float64.

**Example:**

```onnx
g (float[2] x) => (float[2] y) <double scale = {0.5}> { y = Mul(x, scale) }
```

**Fix:** the constant is stored as float32, or in the type of the tensor that a scalar meets. To avoid it,
give constants an explicit type before you fold them.
"""

from collections.abc import Iterator

from onnxlint.analysis import ops, producers
from onnxlint.analysis.doubles import Region, Regions
from onnxlint.analysis.faults import Fault, Kind
from onnxlint.analysis.graph import Value
from onnxlint.analysis.rounding import Fit
from onnxlint.analysis.ties import feeders, is_converted
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS
from onnxlint.rules.base import Context, Diagnosis, Fix
from onnxlint.rules.wording import fix_summary

_OTHER_SIDES = {
    Kind.BRANCH: "the other branch or the loop's body gives",
    Kind.UNSUPPORTED: "the op needs",
    Kind.STALE: "the declared type is",
    Kind.MIXED: "what it meets is",
}


def check(context: Context) -> Iterator[Diagnosis]:
    program = context.program
    if "float64" not in program.stored_types:
        return
    regions = Regions(context.analysis)
    faults: dict[Region, list[Fault]] = {}
    for fault in context.faults():
        if context.constants.is_stray_double(fault.origin) and _is_folded(context, fault, regions.of(fault.origin)):
            context.claimed.add(fault)
            faults.setdefault(regions.of(fault.origin), []).append(fault)
    if not _has_float64_port(context):
        for value in (value for scope in program.scopes for value in scope.initializers):
            if value.given == "float64" and value.uses and not regions.of(value).called_for:
                faults.setdefault(regions.of(value), [])
    for region, its_faults in faults.items():
        yield from _diagnose(context, region, its_faults)


def _has_float64_port(context: Context) -> bool:
    main = context.program.main
    return any(v.declared and "float64" in v.declared for v in (*main.inputs, *main.exit.inputs) if not v.given)


def _is_folded(context: Context, fault: Fault, region: Region) -> bool:
    if fault.types & (FLOATS - {"float64"}) and (fault.needs or fault.symptom.kind != Kind.STALE):
        return True
    return not region.called_for and not _has_float64_port(context) and any(not c.node for c in region.constants)


def _diagnose(context: Context, region: Region, faults: list[Fault]) -> Iterator[Diagnosis]:
    fix = _fix(context, region, faults)
    seen: set[Value] = set()
    for fault in faults:
        symptom, pending = fault.symptom, [fault.origin]
        against = symptom.against or fault.target
        for value in pending:
            if value in seen or value.produced != "float64":
                continue
            seen.add(value)
            pending += feeders(value)
            if value.given:
                other = _OTHER_SIDES[symptom.kind]
                message = f"`{value.name}` is float64, but {other} {against}"
                notes = (_cause(context, value), *([f"no fix: {fault.no_fix}"] if fault.no_fix else []))
                scope = symptom.node.scope if symptom.node else value.scope
                remark = _remark(context, value)
                yield Diagnosis(message, scope, symptom.node, value, None, fix, notes, None, fault.affected, remark)
    for value in region.constants if not region.called_for else ():
        if value not in seen and not value.node and value.uses:
            message = f"`{value.name}` is float64, but no float64 input, output or Cast calls for it"
            node = value.uses[0][0] if not value.uses[0][0].is_exit else None
            notes, remark = (_cause(context, value),), _remark(context, value)
            yield Diagnosis(
                message,
                node.scope if node else value.scope,
                node,
                value,
                None,
                fix,
                notes,
                "warning",
                0,
                remark,
            )


def _fix(context: Context, region: Region, faults: list[Fault]) -> Fix | None:
    """One fix for the region, since its constants can only change together."""
    readable = all(map(context.constants.known, region.constants))
    storable = (
        readable and not region.called_for and not any(map(context.facts.magnitudes.needs_float64, region.values))
    )
    names = f"`{region.constants[0].name}`" if len(region.constants) == 1 else f"{len(region.constants)} constants"
    if any(fault.no_fix for fault in faults):
        return None
    if faults:
        single = len(region.constants) == 1 and faults[0].origin.given
        summary = fix_summary(context, faults[0]) if single or not storable else f"store {names} as float32"
        risks = [*(fault.unsafe for fault in faults), _risk(context, region, works=False) if storable else None]
        fix = Fix(summary, next(filter(None, risks), None), faults)
    elif storable and not any(_is_bulk_external(constant) for constant in region.constants):
        fix = Fix(f"store {names} as float32", _risk(context, region, works=True))
    else:
        return None
    if storable:
        fix.retypes = dict.fromkeys((*region.constants, *region.ties), "float32")
    return fix


def _is_bulk_external(value: Value) -> bool:
    return value.tensor is not None and tensors.is_bulk_external(value.tensor)


def _risk(context: Context, region: Region, *, works: bool) -> str | None:
    """Why float32 might move results by more than rounding. A model that works gets the benefit of any doubt."""
    if any(tie.op == "CastLike" and tie.outputs for tie in region.ties):
        return "a CastLike makes other values float64 too, and they would lose that precision"
    exact = all(context.constants.fits(constant, "float32", Fit.EXACT) for constant in region.constants)
    computes = any(tie.op not in ops.SELECTS | ops.CASTS | ops.IGNORES_TYPE | ops.COMPARISONS for tie in region.ties)
    casts = (use[0].outputs[0].type for value in region.values for use in value.uses if is_converted(use))
    steps = any(tie.op in ops.STEPS for tie in region.ties) or not set(casts) <= FLOATS
    if (steps and not exact) or (works and computes and (steps or not exact)):
        return "some results may rest on float64's precision"
    return None


def _is_exact(context: Context, value: Value) -> bool:
    return context.constants.fits(value, "float32", Fit.EXACT)


def _remark(context: Context, value: Value) -> str:
    return "exact in float32" if _is_exact(context, value) else ""


def _cause(context: Context, value: Value) -> str:
    if value.node and producers.is_pytorch(context.program.model.proto):
        return "TorchScript exports a Python number as float64; write it as a tensor with a dtype"
    if _is_exact(context, value):
        return "exact in float32, so probably a `value_float` that onnx-graphsurgeon or onnxslim folded"
    return "float64 comes from NumPy's default type, or from folding in onnx-graphsurgeon or onnxslim"
