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
from onnxlint.analysis.facts.rounding import CastEffect
from onnxlint.analysis.typecheck.conflicts import ConflictKind, TypeConflict
from onnxlint.ir.constraints import is_cast_input, type_sources
from onnxlint.ir.graph import Node, Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS
from onnxlint.ops import traits
from onnxlint.precision.requirements import Change, RequirementReason, make_type_requirements
from onnxlint.rules.base import Context, Diagnostic, Fix
from onnxlint.rules.folded_float64.regions import LinkedFloat64Finder, LinkedFloat64Values

_OTHER_SIDE_PHRASES = {
    ConflictKind.BRANCH: "the other branch or the loop's body gives",
    ConflictKind.UNSUPPORTED: "the op needs",
    ConflictKind.STALE: "the declared type is",
    ConflictKind.MIXED: "what it meets is",
}


def check(context: Context) -> Iterator[Diagnostic]:
    program = context.program
    regions = LinkedFloat64Finder(context.typing)
    conflicts: dict[LinkedFloat64Values, list[TypeConflict]] = {}
    for conflict in context.conflicts:
        if not context.constants.is_float64_from_constants(conflict.origin):
            continue
        if _is_from_unintended_float64(context, conflict, regions.values_linked_to(conflict.origin)):
            conflicts.setdefault(regions.values_linked_to(conflict.origin), []).append(conflict)
    if not _has_float64_input_or_output(context):
        for value in (value for scope in program.scopes for value in scope.initializers):
            if value.stored_type == "float64" and value.uses and not regions.values_linked_to(value).needs_float64:
                conflicts.setdefault(regions.values_linked_to(value), [])
    for region, its_conflicts in conflicts.items():
        yield from _float64_constant_diagnostics(context, region, its_conflicts)


def _has_float64_input_or_output(context: Context) -> bool:
    main = context.program.main
    return any(v.declared and "float64" in v.declared for v in (*main.inputs, *main.exit.inputs) if not v.stored_type)


def _is_from_unintended_float64(context: Context, conflict: TypeConflict, region: LinkedFloat64Values) -> bool:
    """Whether a type conflict comes from constants that are float64 by accident, as after constant folding."""
    is_only_mislabelled = conflict.site.kind == ConflictKind.STALE and not context.typing.mismatches_of(conflict)
    if conflict.types & (FLOATS - {"float64"}) and not is_only_mislabelled:
        return True
    return (
        not region.needs_float64
        and not _has_float64_input_or_output(context)
        and any(not c.node for c in region.constants)
    )


def _float64_constant_diagnostics(
    context: Context, region: LinkedFloat64Values, conflicts: list[TypeConflict]
) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each constant that is float64 by accident, in one group of linked float64 values.

    The diagnostics share one fix, and the first of them carries the group's type conflicts.
    """
    fix = _fix_for_linked_float64_constants(context, region, conflicts)

    def constant_diagnostic(constant: Value, node: Node | None, message: str) -> Diagnostic:
        scope, notes = node.scope if node else constant.scope, (_likely_cause_note(context, constant),)
        message = f"`{constant.name}` is float64, but {message}"
        return Diagnostic(
            message, scope, node, constant, fix=fix, notes=notes, remark=_exact_in_float32_remark(context, constant)
        )

    seen: set[Value] = set()
    unreported = conflicts
    for conflict in conflicts:
        site = conflict.site
        for constant in _upstream_float64_constants(context, conflict.origin, seen):
            diagnostic = constant_diagnostic(
                constant, site.node, f"{_OTHER_SIDE_PHRASES[site.kind]} {site.against or conflict.target}"
            )
            yield diagnostic._replace(no_fix=conflict.obstacle, conflicts=unreported, affected=conflict.affected)
            unreported = []
    for constant in region.constants if not region.needs_float64 else ():
        if constant not in seen and not constant.node and constant.uses:
            reader = constant.uses[0].node
            message = "no float64 input, output or Cast calls for it"
            yield constant_diagnostic(constant, None if reader.is_scope_output_node else reader, message)._replace(
                severity="warning"
            )


def _upstream_float64_constants(context: Context, origin: Value, seen: set[Value]) -> Iterator[Value]:
    pending = [origin]
    for value in pending:  # grows as it is read
        if value not in seen and context.types.actual_type(value) == "float64":
            seen.add(value)
            pending += type_sources(value)
            if value.stored_type:
                yield value


def _fix_for_linked_float64_constants(
    context: Context, region: LinkedFloat64Values, conflicts: list[TypeConflict]
) -> Fix | None:
    """Return one fix for all constants in a group of linked float64 values, or None if there is no fix.

    They share a fix since they can only change type together.
    """
    if any(conflict.obstacle for conflict in conflicts):
        return None
    if not _can_store_as_float32(context, region, conflicts):
        return Fix(None, Change(conflicts), unsafe=None) if conflicts else None
    if not conflicts and any(map(_is_large_external_tensor, region.constants)):
        return None
    is_single = len(region.constants) == 1
    names = f"`{region.constants[0].name}`" if is_single else f"{len(region.constants)} constants"
    # One constant that meets a tensor takes that tensor's type, which the repair names.
    summary = None if is_single and conflicts and conflicts[0].origin.stored_type else f"store {names} as float32"
    change = Change(
        conflicts, make_type_requirements((*region.constants, *region.constraints), "float32", RequirementReason.MEANT)
    )
    return Fix(summary, change, unsafe=_why_float32_is_unsafe(context, region, works=not conflicts))


def _can_store_as_float32(context: Context, region: LinkedFloat64Values, conflicts: list[TypeConflict]) -> bool:
    """Whether a linked group of float64 constants fits float32, with no harm to the ops that use them.

    A mere loss of digits is accepted outside sums, if the group has no type conflict.
    """
    from onnxlint.analysis.facts.narrowing import RiskKind  # a clean check does without ranges

    if region.needs_float64:
        return False
    if not all(context.constants.constant_fits_type(constant, "float32") for constant in region.constants):
        return False
    readers = [*region.constraints, *(constraint for conflict in conflicts for constraint in conflict.constraints)]
    computing = (reader for reader in readers if reader.op not in traits.COMMUTES_WITH_ROUNDING)
    harms = [
        (reader.op, harm.kind)
        for reader in computing
        if (harm := context.typing.narrowing_to_float32_judge.risk_including_downstream(reader))
    ]
    only_loses_digits = all(risk is RiskKind.DIGITS and op not in traits.SUMS for op, risk in harms)
    return not harms or (only_loses_digits and not conflicts)


def _is_large_external_tensor(value: Value) -> bool:
    return value.stored_tensor is not None and tensors.is_large_external(value.stored_tensor)


def _why_float32_is_unsafe(context: Context, region: LinkedFloat64Values, *, works: bool) -> str | None:
    """Say why storing these linked constants as float32 may change results beyond rounding; None if it is safe.

    `works` means that they cause no type conflict. The model then has results to preserve, so the test is stricter.
    """
    if any(constraint.op == "CastLike" and constraint.outputs for constraint in region.constraints):
        return "a CastLike makes other values float64 too, and they would lose that precision"
    exact = all(
        context.constants.constant_fits_type(constant, "float32", CastEffect.EXACT) for constant in region.constants
    )
    computes = any(
        constraint.op not in traits.SELECTS | traits.CASTS | traits.IGNORES_TYPE | traits.COMPARISONS
        for constraint in region.constraints
    )
    uses = (use for value in region.values for use in value.uses)
    casts = (context.types.intended(use.node.outputs[0]) for use in uses if is_cast_input(use))
    steps = any(constraint.op in traits.STEPS for constraint in region.constraints) or not set(casts) <= FLOATS
    may_tip_a_step = steps and not exact
    may_move_results = works and computes and (steps or not exact)
    if may_tip_a_step or may_move_results:
        return "some results may rest on float64's precision"
    return None


def _is_exact_in_float32(context: Context, value: Value) -> bool:
    return context.constants.constant_fits_type(value, "float32", CastEffect.EXACT)


def _looks_widened_from_float32(context: Context, value: Value) -> bool:
    """Whether a float64 constant looks like a widened float32, as 0.10000000149 does.

    A number such as 2 or 0.5 does not count, since it is exact in any float.
    """
    return _is_exact_in_float32(context, value) and not context.constants.constant_fits_type(
        value, "float16", CastEffect.EXACT
    )


def _exact_in_float32_remark(context: Context, value: Value) -> str:
    return "exact in float32" if _is_exact_in_float32(context, value) else ""


def _likely_cause_note(context: Context, value: Value) -> str:
    if value.node and producers.is_exported_by_pytorch(context.program.model.proto):
        return "TorchScript exports a Python number as float64; write it as a tensor with a dtype"
    if _looks_widened_from_float32(context, value):
        return "it is a float32 number to the last digit, so probably a `value_float` that a constant folder widened"
    return "float64 is NumPy's default type, and what some constant folders make of a `value_float`"
