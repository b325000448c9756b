"""Tell a deliberate NaN or infinity in a constant, such as a mask, from one that corrupts the results."""

import math

from onnxlint.analysis.facts.constants import ConstantAnalysis
from onnxlint.analysis.facts.idioms.mask_flow import maps_very_negative_to_zero
from onnxlint.ir.constraints import is_cast_input, is_model_output
from onnxlint.ir.flow import pass_through_outputs
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.ops import traits

# To these, infinity is a bound like any other.
_COMPARES = traits.ops_with_any_trait("decides", "limits", "tests")
_DIVISORS = (("Div", 1), ("Reciprocal", 0))  # by op and input


def first_node_corrupted_by_non_finite(
    constants: ConstantAnalysis, constant: Value, number: float, *, is_filler: bool
) -> Node | None:
    """The first node whose result is corrupted by the NaN or infinity `number` in a constant, or None.

    If the number reaches a model output, this may be the placeholder node that reads the outputs.

    `is_filler` says that the constant's other numbers are all zeros. Such a constant was not learned, and is likely a
    mask or a placeholder.
    """
    pending, seen = [(constant, number, is_filler)], {(constant, number > 0)}
    for value, held, is_alone in pending:  # grows as it is read
        for use in value.uses:
            if _is_deliberate_non_finite(use, held, is_alone):
                continue
            if not (onward := _outputs_reached_by_non_finite(constants, use, held)):
                return use.node
            for later, result in onward:
                if (later, result > 0) not in seen:
                    seen.add((later, result > 0))
                    pending.append((later, result, is_alone and use.node.op not in traits.SUMS))
    return None


def _is_deliberate_non_finite(use: Use, number: float, is_filler: bool) -> bool:
    """Whether this use of a non-finite number looks deliberate: as a bound, a placeholder or a mask."""
    node, slot = use
    if node.op in traits.IGNORES_TYPE or (node.op in traits.CASTS and not is_cast_input(use)):
        return True
    if is_filler and (is_model_output(use) or node.op in traits.FILLS or _is_unknown_op(node)):
        return True
    if node.op in _COMPARES:
        return is_filler or not math.isnan(number)
    if is_filler and node.op in traits.SUMS:
        return _negate_if_neg_or_subtracted(use, number) < 0
    if is_filler and (node.op, slot) in _DIVISORS:
        return math.isinf(number)
    return number < 0 and maps_very_negative_to_zero(use)


def _is_unknown_op(node: Node) -> bool:
    return node.signature is None and not node.is_call and not node.is_scope_output_node


def _negate_if_neg_or_subtracted(use: Use, number: float) -> float:
    """The number, negated if this use is the input of a Neg or the second input of a Sub."""
    node, slot = use
    return -number if node.op == "Neg" or (node.op == "Sub" and slot == 1) else number


def _outputs_reached_by_non_finite(constants: ConstantAnalysis, use: Use, number: float) -> list[tuple[Value, float]]:
    """The outputs to which the reading node passes this NaN or infinity, as (output, number there) pairs.

    Only data movement and Casts pass on a NaN. An infinity also passes sums, Neg and scaling by a constant. Empty for
    any other op.
    """
    node, slot = use
    if math.isinf(number) and (node.op in traits.SUMS or node.op == "Neg"):
        return [(result, _negate_if_neg_or_subtracted(use, number)) for result in node.outputs]
    is_scaled = node.op in traits.MULTIPLIES and len(node.inputs) == 2 and traits.op_record(node.op).pole != slot
    if math.isinf(number) and is_scaled and (factor := constants.uniform_number(node.inputs[1 - slot])):
        return [(result, number * factor) for result in node.outputs]
    return [(later, number) for later in pass_through_outputs(use)]
