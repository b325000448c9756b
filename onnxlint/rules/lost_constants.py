"""Bring a constant back from the float32 source, for the rules that can tell that it was lost."""

from typing import NamedTuple

from onnxlint.ir.graph import Value
from onnxlint.precision.requirements import widening
from onnxlint.rules.base import Context, Fix


class Restoration(NamedTuple):
    """The fix that brings a lost constant back from the reference, or why there is none."""

    is_original: bool = False  # the source has the very same numbers
    fix: Fix | None = None


def restoration(context: Context, constant: Value) -> Restoration:
    """Find out whether a constant that 16 bits have spoilt can be restored from the reference."""
    if (reference := context.evidence.reference) is None:
        return Restoration()
    from onnxlint.analysis.facts.chains import is_heavy
    from onnxlint.evaluate.explain.remedy import nodes_for_constant

    if (original := reference.weights_of(context.typing).original(constant)) is None:
        return Restoration()
    tensor, is_unchanged = original
    if is_unchanged:
        return Restoration(is_original=True)
    nodes = nodes_for_constant(context.typing, constant)
    change = widening(nodes, {constant: tensor})
    summary = widening_summary(len(nodes), sum(map(is_heavy, nodes)), [constant])
    return Restoration(fix=Fix(summary, change, unsafe=None))


def widening_summary(nodes: int, heavy: int, restored: list[Value]) -> str:
    """Describe a fix that widens so many nodes and restores these constants."""
    summary = f"compute {nodes:,} node{'s' * (nodes != 1)} in float32"
    if heavy:
        summary += f", {heavy} of them heavy"
    if restored:
        what = f"`{restored[0].name}`" if len(restored) == 1 else f"{len(restored)} constants"
        summary = f"restore {what} from the reference, and {summary}"
    return summary
