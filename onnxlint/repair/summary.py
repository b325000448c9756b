"""Say in a few words what a fix does."""

from onnxlint.ir.constraints import constraint_at, is_model_output
from onnxlint.ir.graph import Value, operand
from onnxlint.repair.plan import Plan
from onnxlint.repair.safety import Safety
from onnxlint.rules.base import Fix
from onnxlint.typecheck.conflicts import Conflict, Mismatch


def summarize(fix: Fix, safety: Safety) -> str:
    if fix.summary:
        return fix.summary
    conflict, plan = fix.change.conflicts[0], safety.plan
    origin, mismatches = conflict.origin, plan.typing.mismatches_of(conflict)
    if plan.typing.mistyped_defaults(conflict):
        return f"store `{origin.name}` as {conflict.target}"
    if not mismatches:
        kept = plan.type_of(origin)
        return f"keep `{origin.name}` in {kept}" if kept == origin.declared else f"declare `{origin.name}` as {kept}"
    return _what_stays_wide(plan, conflict, mismatches) or _what_is_converted(plan, origin, conflict, mismatches[0])


def _what_stays_wide(plan: Plan, conflict: Conflict, mismatches: list[Mismatch]) -> str | None:
    kept = [reader for mismatch in mismatches if (reader := constraint_at(mismatch.use)) and reader in plan.kept_wide]
    if not kept or conflict.origin in plan.sources:
        return None
    wide, harm = plan.wants[kept[0].uses[0]], next(filter(None, map(plan.kept_wide.get, kept)), None)
    if plan.before.is_overruled(conflict.origin):
        summary, subject = f"declare `{conflict.origin.name}` as {wide}, and narrow later", conflict.origin
    else:
        summary, subject = f"compute {kept[0].node.op} in {wide}", None
    return f"{summary}, as {harm.about(subject)}" if harm else summary


def _what_is_converted(plan: Plan, origin: Value, conflict: Conflict, first: Mismatch) -> str:
    value, wanted = operand(first.use), plan.wants[first.use]
    if origin in plan.sources:
        made = plan.sources[origin]
        return f"store `{origin.name}` as {made}" if origin.stored_type else f"have `{origin.name}` made as {made}"
    if origin.stored_type and value is origin and plan.can_store(origin, wanted):
        return f"store `{origin.name}` as {wanted}"  # in a copy, since others read it as it is
    if (
        origin in conflict.misdeclared
        and plan.before.actual(origin) == conflict.target
        and not is_model_output(first.use)
    ):
        return f"declare `{origin.name}` as {conflict.target}, and convert what it meets"
    return (
        f"compute `{value.name}` in {wanted}" if plan.type_of(value) == wanted else f"cast `{value.name}` to {wanted}"
    )
