"""Fixes that restore a constant from the float32 reference, for the rules that find one whose value was lost."""

from typing import NamedTuple

from onnxlint.ir.graph import Value
from onnxlint.precision.requirements import widening_change
from onnxlint.rules.base import Context, Fix


class RestorationResult(NamedTuple):
    """Whether the reference has the same numbers as a constant, and otherwise the fix that restores them, if any."""

    is_original: bool = False  # the source has the very same numbers
    fix: Fix | None = None


def find_restoration(context: Context, constant: Value) -> RestorationResult:
    """Find out whether a constant that 16 bits have spoilt can be restored from the reference."""
    if (reference := context.evidence.reference) is None:
        return RestorationResult()
    from onnxlint.analysis.facts.chains import is_heavy_op
    from onnxlint.evaluate.explain.remedy import nodes_to_widen_for_constant

    if (original := reference.weight_matcher_for(context.typing).original_float32_tensor(constant)) is None:
        return RestorationResult()
    tensor, is_unchanged = original
    if is_unchanged:
        return RestorationResult(is_original=True)
    nodes = nodes_to_widen_for_constant(context.typing, constant)
    change = widening_change(nodes, {constant: tensor})
    summary = describe_widening_fix(len(nodes), sum(map(is_heavy_op, nodes)), [constant])
    return RestorationResult(fix=Fix(summary, change, unsafe=None))


def describe_widening_fix(nodes: int, heavy: int, restored: list[Value]) -> str:
    """Describe a fix that widens `nodes` nodes, `heavy` of them heavy ops, and restores these constants."""
    summary = f"compute {nodes:,} node{'s' * (nodes != 1)} in float32"
    if heavy:
        summary += f", {heavy} of them heavy"
    if restored:
        what = f"`{restored[0].name}`" if len(restored) == 1 else f"{len(restored)} constants"
        summary = f"restore {what} from the reference, and {summary}"
    return summary
