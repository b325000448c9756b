"""Tell a NaN or an infinity that was put there on purpose from one that spoils what is computed with it."""

import math

from onnxlint.analysis.facts.constants import Constants
from onnxlint.analysis.facts.idioms.mask_flow import takes_masked_scores
from onnxlint.ir.constraints import is_converted, is_model_output
from onnxlint.ir.flow import carried_to
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.ops import traits

# To these, infinity is a bound like any other.
_COMPARES = traits.having("decides", "limits", "tests")
_DIVISORS = (("Div", 1), ("Reciprocal", 0))  # by op and input


def first_spoiled_node(constants: Constants, constant: Value, number: float, *, is_filler: bool) -> Node | None:
    """The first node that a NaN or infinity in a constant spoils, which may be the model's exit. None if none.

    `is_filler` says that the constant's other numbers are all zeros. Then it was not learned, and is likely a mask or a
    placeholder.
    """
    pending, seen = [(constant, number, is_filler)], {(constant, number > 0)}
    for value, held, is_alone in pending:  # grows as it is read
        for use in value.uses:
            if _is_deliberate(use, held, is_alone):
                continue
            if not (onward := _propagated(constants, use, held)):
                return use.node
            for later, result in onward:
                if (later, result > 0) not in seen:
                    seen.add((later, result > 0))
                    pending.append((later, result, is_alone and use.node.op not in traits.SUMS))
    return None


def _is_deliberate(use: Use, number: float, is_filler: bool) -> bool:
    """Whether the op makes sense of this non-finite number, as a bound, a placeholder or a mask."""
    node, slot = use
    if node.op in traits.IGNORES_TYPE or (node.op in traits.CASTS and not is_converted(use)):
        return True
    if is_filler and (is_model_output(use) or node.op in traits.FILLS or _is_unknown_op(node)):
        return True
    if node.op in _COMPARES:
        return is_filler or not math.isnan(number)
    if is_filler and node.op in traits.SUMS:
        return _signed(use, number) < 0
    if is_filler and (node.op, slot) in _DIVISORS:
        return math.isinf(number)
    return number < 0 and takes_masked_scores(use)


def _is_unknown_op(node: Node) -> bool:
    return node.signature is None and not node.is_call and not node.is_exit


def _signed(use: Use, number: float) -> float:
    """The number with the sign that a Neg or a Sub gives it at this input."""
    node, slot = use
    return -number if node.op == "Neg" or (node.op == "Sub" and slot == 1) else number


def _propagated(constants: Constants, use: Use, number: float) -> list[tuple[Value, float]]:
    """The values that the reader passes this non-finite number into, each with the sign that it has there."""
    node, slot = use
    if math.isinf(number) and (node.op in traits.SUMS or node.op == "Neg"):
        return [(result, _signed(use, number)) for result in node.outputs]
    is_scaled = node.op in traits.MULTIPLIES and len(node.inputs) == 2 and traits.record(node.op).pole != slot
    if math.isinf(number) and is_scaled and (factor := constants.number(node.inputs[1 - slot])):
        return [(result, number * factor) for result in node.outputs]
    return [(later, number) for later in carried_to(use)]
