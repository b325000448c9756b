"""A float64 constant has strayed into a model that computes in narrower floats.

It is only a warning if the model still loads.

**Why:** onnx-graphsurgeon and onnxslim fold `value_float` to float64, and TorchScript exports Python numbers so.

**Example:**

```onnx
g (float[2] x) => (float[2] y) <double scale = {0.5}> { y = Mul(x, scale) }
```

**Fix:** the constant is stored as float32, or in the type of the tensor that a scalar meets.
"""

from collections.abc import Iterator

from onnxlint.analysis.facts import producers
from onnxlint.analysis.facts.rounding import Fit
from onnxlint.analysis.typecheck.conflicts import Conflict, Kind
from onnxlint.ir.constraints import is_converted, type_sources
from onnxlint.ir.graph import Node, Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS
from onnxlint.ops import traits
from onnxlint.precision.requirements import Change, Reason, require
from onnxlint.rules.base import Context, Diagnostic, Fix
from onnxlint.rules.folded_float64.regions import Region, Regions

_OTHER_SIDES = {
    Kind.BRANCH: "the other branch or the loop's body gives",
    Kind.UNSUPPORTED: "the op needs",
    Kind.STALE: "the declared type is",
    Kind.MIXED: "what it meets is",
}


def check(context: Context) -> Iterator[Diagnostic]:
    program = context.program
    regions = Regions(context.typing)
    conflicts: dict[Region, list[Conflict]] = {}
    for conflict in context.conflicts:
        if context.constants.is_float64_from_constants(conflict.origin) and _is_folded(
            context, conflict, regions.of(conflict.origin)
        ):
            conflicts.setdefault(regions.of(conflict.origin), []).append(conflict)
    if not _has_float64_port(context):
        for value in (value for scope in program.scopes for value in scope.initializers):
            if value.stored_type == "float64" and value.uses and not regions.of(value).called_for:
                conflicts.setdefault(regions.of(value), [])
    for region, its_conflicts in conflicts.items():
        yield from _diagnose(context, region, its_conflicts)


def _has_float64_port(context: Context) -> bool:
    main = context.program.main
    return any(v.declared and "float64" in v.declared for v in (*main.inputs, *main.exit.inputs) if not v.stored_type)


def _is_folded(context: Context, conflict: Conflict, region: Region) -> bool:
    is_only_mislabelled = conflict.site.kind == Kind.STALE and not context.typing.mismatches_of(conflict)
    if conflict.types & (FLOATS - {"float64"}) and not is_only_mislabelled:
        return True
    return not region.called_for and not _has_float64_port(context) and any(not c.node for c in region.constants)


def _diagnose(context: Context, region: Region, conflicts: list[Conflict]) -> Iterator[Diagnostic]:
    """One diagnostic for each constant. Together they report the region's conflicts, and share its fix."""
    fix = _fix(context, region, conflicts)

    def about(constant: Value, node: Node | None, message: str) -> Diagnostic:
        scope, notes = node.scope if node else constant.scope, (_cause(context, constant),)
        message = f"`{constant.name}` is float64, but {message}"
        return Diagnostic(message, scope, node, constant, fix=fix, notes=notes, remark=_remark(context, constant))

    seen: set[Value] = set()
    unreported = conflicts
    for conflict in conflicts:
        site = conflict.site
        for constant in _constants_behind(context, conflict.origin, seen):
            diagnostic = about(constant, site.node, f"{_OTHER_SIDES[site.kind]} {site.against or conflict.target}")
            yield diagnostic._replace(no_fix=conflict.obstacle, conflicts=unreported, affected=conflict.affected)
            unreported = []
    for constant in region.constants if not region.called_for else ():
        if constant not in seen and not constant.node and constant.uses:
            reader = constant.uses[0].node
            message = "no float64 input, output or Cast calls for it"
            yield about(constant, None if reader.is_exit else reader, message)._replace(severity="warning")


def _constants_behind(context: Context, origin: Value, seen: set[Value]) -> Iterator[Value]:
    pending = [origin]
    for value in pending:  # grows as it is read
        if value not in seen and context.types.actual(value) == "float64":
            seen.add(value)
            pending += type_sources(value)
            if value.stored_type:
                yield value


def _fix(context: Context, region: Region, conflicts: list[Conflict]) -> Fix | None:
    """One fix for the region, since its constants can only change together."""
    if any(conflict.obstacle for conflict in conflicts):
        return None
    if not _is_storable(context, region, conflicts):
        return Fix(None, Change(conflicts), unsafe=None) if conflicts else None
    if not conflicts and any(map(_is_bulk_external, region.constants)):
        return None
    is_single = len(region.constants) == 1
    names = f"`{region.constants[0].name}`" if is_single else f"{len(region.constants)} constants"
    # One constant that meets a tensor takes that tensor's type, which the repair names.
    summary = None if is_single and conflicts and conflicts[0].origin.stored_type else f"store {names} as float32"
    change = Change(conflicts, require((*region.constants, *region.constraints), "float32", Reason.MEANT))
    return Fix(summary, change, unsafe=_risk(context, region, works=not conflicts))


def _is_storable(context: Context, region: Region, conflicts: list[Conflict]) -> bool:
    """Whether the region's constants may become float32. One that needs float64 may not."""
    from onnxlint.analysis.facts.narrowing import Risk  # a clean check does without ranges

    if region.called_for or not all(context.constants.fits(constant, "float32") for constant in region.constants):
        return False
    readers = [*region.constraints, *(constraint for conflict in conflicts for constraint in conflict.constraints)]
    computing = (reader for reader in readers if reader.op not in traits.COMMUTES_WITH_ROUNDING)
    harms = [(reader.op, harm.risk) for reader in computing if (harm := context.typing.float32.harm(reader))]
    only_loses_digits = all(risk is Risk.DIGITS and op not in traits.SUMS for op, risk in harms)
    return not harms or (only_loses_digits and not conflicts)


def _is_bulk_external(value: Value) -> bool:
    return value.tensor is not None and tensors.is_bulk_external(value.tensor)


def _risk(context: Context, region: Region, *, works: bool) -> str | None:
    """Why float32 might move results by more than rounding. A model that works gets the benefit of any doubt."""
    if any(constraint.op == "CastLike" and constraint.outputs for constraint in region.constraints):
        return "a CastLike makes other values float64 too, and they would lose that precision"
    exact = all(context.constants.fits(constant, "float32", Fit.EXACT) for constant in region.constants)
    computes = any(
        constraint.op not in traits.SELECTS | traits.CASTS | traits.IGNORES_TYPE | traits.COMPARISONS
        for constraint in region.constraints
    )
    uses = (use for value in region.values for use in value.uses)
    casts = (context.types.intended(use.node.outputs[0]) for use in uses if is_converted(use))
    steps = any(constraint.op in traits.STEPS for constraint in region.constraints) or not set(casts) <= FLOATS
    may_tip_a_step = steps and not exact
    may_move_results = works and computes and (steps or not exact)
    if may_tip_a_step or may_move_results:
        return "some results may rest on float64's precision"
    return None


def _is_exact(context: Context, value: Value) -> bool:
    return context.constants.fits(value, "float32", Fit.EXACT)


def _is_widened_float32(context: Context, value: Value) -> bool:
    """Whether it has float32's rounding, as 0.10000000149 does. A number such as 2 or 0.5 is exact in any float."""
    return _is_exact(context, value) and not context.constants.fits(value, "float16", Fit.EXACT)


def _remark(context: Context, value: Value) -> str:
    return "exact in float32" if _is_exact(context, value) else ""


def _cause(context: Context, value: Value) -> str:
    if value.node and producers.is_pytorch(context.program.model.proto):
        return "TorchScript exports a Python number as float64; write it as a tensor with a dtype"
    if _is_widened_float32(context, value):
        return "it is a float32 number to the last digit, so probably a `value_float` that a constant folder widened"
    return "float64 is NumPy's default type, and what some constant folders make of a `value_float`"
