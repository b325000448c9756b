"""Where a computation that had to stay wide is back in a narrow type's range."""

from onnxlint.facts.constants import Constants
from onnxlint.ir.graph import Value
from onnxlint.ops import traits
from onnxlint.typecheck.conflicts import Range, Taint


def is_back_in_range(value: Value, taint: Taint, constants: Constants, taints: dict[Value, Taint]) -> bool:
    node = value.node
    if node is None or node.bodies:
        return False
    if node.op == "Div" and len(node.inputs) == 2:
        numerator, divisor = node.inputs
        # 1 / (x + eps) and x / 1e9 are as far out as before. x / norm and x / count are not.
        if constants.known(numerator) or constants.known(divisor):
            return False
        return _is_marked(divisor, taints) or (taint.range == Range.AT_RISK and not _is_marked(numerator, taints))
    if node.op == "Mul":
        return any(_is_inverse(factor, constants, taints) for factor in node.inputs)
    return traits.bounds_result(node.op) or not taint.stays_wide(node.op)


def _is_marked(value: Value, taints: dict[Value, Taint]) -> bool:
    return value in taints and taints[value].stays_wide()


def _is_inverse(value: Value, constants: Constants, taints: dict[Value, Taint]) -> bool:
    """Whether multiplying by this value divides by one that is kept wide."""
    if value.node is None or not value.node.inputs or not _is_marked(value, taints):
        return False
    first, last = value.node.inputs[0], value.node.inputs[-1]
    if value.op == "Pow":
        return (constants.number(last) or 0) < 0
    return value.op == "Reciprocal" or (value.op == "Div" and constants.known(first) is not None)
