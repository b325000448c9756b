"""Fixes that restore a constant from the float32 reference, for the rules that find one whose value was lost."""

from typing import NamedTuple

from onnxlint.ir.graph import Value
from onnxlint.precision.requirements import widen_to_float32_change
from onnxlint.rules.base import Context, Fix


class ConstantRestoreResult(NamedTuple):
    """The result of looking up a constant in the reference model: whether it is intact, or a fix to restore it."""

    is_original: bool = False  # the source has the very same numbers
    fix: Fix | None = None


def find_fix_restoring_constant(context: Context, constant: Value) -> ConstantRestoreResult:
    """Look up a constant in the float32 reference model, for a fix that restores what 16-bit storage has lost."""
    if (reference := context.evidence.reference) is None:
        return ConstantRestoreResult()
    from onnxlint.analysis.facts.chains import is_heavy_float_op
    from onnxlint.evaluate.explain.remedy import nodes_to_widen_for_constant

    if (original := reference.weight_matcher_for(context.typing).original_float32_tensor(constant)) is None:
        return ConstantRestoreResult()
    tensor, is_unchanged = original
    if is_unchanged:
        return ConstantRestoreResult(is_original=True)
    nodes = nodes_to_widen_for_constant(context.typing, constant)
    change = widen_to_float32_change(nodes, {constant: tensor})
    summary = describe_widening_fix(len(nodes), sum(map(is_heavy_float_op, nodes)), [constant])
    return ConstantRestoreResult(fix=Fix(summary, change, unsafe=None))


def describe_widening_fix(nodes: int, heavy: int, restored: list[Value]) -> str:
    """Summarise a fix that computes some nodes in float32, and restores constants from the reference model.

    `nodes` counts those nodes, and `heavy` the MatMuls, Convs and the like among them.
    """
    summary = f"compute {nodes:,} node{'s' * (nodes != 1)} in float32"
    if heavy:
        summary += f", {heavy} of them heavy"
    if restored:
        what = f"`{restored[0].name}`" if len(restored) == 1 else f"{len(restored)} constants"
        summary = f"restore {what} from the reference, and {summary}"
    return summary
