"""Say in a few words what a fix does."""

from onnxlint.ir.constraints import is_model_output
from onnxlint.ir.graph import operand
from onnxlint.ops import traits
from onnxlint.rules.base import Fix
from onnxlint.typecheck.checker import Typing


def summarize(fix: Fix, typing: Typing) -> str:
    if fix.summary:
        return fix.summary
    conflict = fix.change.conflicts[0]
    origin, target, mismatches = conflict.origin, conflict.target or "", typing.mismatches_of(conflict)
    if typing.mistyped_defaults(conflict):
        return f"store `{origin.name}` as {target}"
    if not mismatches:
        return f"declare `{origin.name}` as {target}"
    use, intended = mismatches[0].use, mismatches[0].intended
    value = operand(use)
    if conflict.needs_range:
        return f"compute in {target} until the result is back in range"
    if origin in conflict.misdeclared and typing.types.actual(origin) == target and not is_model_output(use):
        return f"declare `{origin.name}` as {target}, and convert what it meets"
    if typing.facts.is_retypable(value, intended) and typing.facts.is_retypable(origin, intended):
        if origin.stored_type:
            return f"store `{origin.name}` as {intended}"
        if origin.op in traits.CASTS or origin.op in traits.TYPE_ATTRIBUTES:
            return f"have `{origin.name}` made as {intended}"
        return f"compute `{value.name}` in {intended}"
    return f"cast `{value.name}` to {intended}"
