"""Say in a few words what a fix does."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnxlint.analysis.typecheck.conflicts import InputTypeMismatch, TypeConflict
from onnxlint.ir.constraints import constraint_of_use, is_model_output
from onnxlint.ir.graph import Value, operand
from onnxlint.repair.safety import FixSafety
from onnxlint.rules.base import Fix

if TYPE_CHECKING:  # only conflicts need the solver, so other findings do not wait for its import
    from onnxlint.precision.assignment import Assignment


def summarize_fix(fix: Fix, safety: FixSafety) -> str:
    """A short phrase for a report that says what the fix does, such as "store `scale` as float32"."""
    if fix.summary:
        return fix.summary
    conflict, assignment = fix.change.conflicts[0], safety.types_after_type_fixes
    origin, mismatches = conflict.origin, assignment.typing.mismatches_of(conflict)
    if assignment.typing.mistyped_input_defaults(conflict):
        return f"store `{origin.name}` as {conflict.target}"
    if not mismatches:
        kept = assignment.type_of(origin)
        return f"keep `{origin.name}` in {kept}" if kept == origin.declared else f"declare `{origin.name}` as {kept}"
    stays_wide = _describe_fix_keeping_wider_type(assignment, conflict, mismatches)
    return stays_wide or _describe_type_conversion_fix(assignment, origin, conflict, mismatches[0])


def _describe_fix_keeping_wider_type(
    assignment: Assignment, conflict: TypeConflict, mismatches: list[InputTypeMismatch]
) -> str | None:
    kept = [
        reader
        for mismatch in mismatches
        if (reader := constraint_of_use(mismatch.use)) and reader in assignment.kept_wide
    ]
    if not kept or conflict.origin in assignment.sources:
        return None
    wide, harm = assignment.wants[kept[0].uses[0]], next(filter(None, map(assignment.kept_wide.get, kept)), None)
    if assignment.before.intended_differs_from_actual(conflict.origin):
        summary, subject = f"declare `{conflict.origin.name}` as {wide}, and narrow later", conflict.origin
    else:
        summary, subject = f"compute {kept[0].node.op} in {wide}", None
    return f"{summary}, as {harm.describe(subject)}" if harm else summary


def _describe_type_conversion_fix(
    assignment: Assignment, origin: Value, conflict: TypeConflict, first: InputTypeMismatch
) -> str:
    value, wanted = operand(first.use), assignment.wants[first.use]
    if origin in assignment.sources:
        made = assignment.sources[origin]
        return f"store `{origin.name}` as {made}" if origin.stored_type else f"have `{origin.name}` made as {made}"
    if origin.stored_type and value is origin and assignment.can_store_constant_as(origin, wanted):
        return f"store `{origin.name}` as {wanted}"  # in a copy, since others read it as it is
    is_only_misdeclared = origin in conflict.misdeclared and assignment.before.actual_type(origin) == conflict.target
    if is_only_misdeclared and not is_model_output(first.use):
        return f"declare `{origin.name}` as {conflict.target}, and convert what it meets"
    if assignment.type_of(value) == wanted:
        return f"compute `{value.name}` in {wanted}"
    return f"cast `{value.name}` to {wanted}"
