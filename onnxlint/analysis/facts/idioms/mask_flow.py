"""Follow attention masks through the graph by its structure alone, so that range analysis can use the results.

An *additive mask* holds large negative numbers that are added to scores, so that a Softmax gives zeros there. A *binary
mask* holds the zeros and ones that it is made from, as in `(1 - binary) * -10000`.
"""

from collections.abc import Callable

from onnxlint.analysis.facts.constants import ConstantAnalysis
from onnxlint.ir.constraints import cast_source, is_cast_input
from onnxlint.ir.flow import (
    MatchingUseSearch,
    pass_through_inputs,
    pass_through_outputs,
    uses_reading_numbers,
    values_one_step_downstream,
)
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.model.dtypes import FLOATS
from onnxlint.ops import traits
from onnxlint.ops.value_range import ValueRange

MIN_MASK_MAGNITUDE = 1000.0  # the smallest in use is 10,000, and no offset of a score comes near it
KEEPS_MASK = traits.MOVES | traits.APPLIES_MASK  # a masked score is still masked after these ops
_FIRST_MASK_SLOT = 3  # of an attention op, after its data and weights


def maps_very_negative_to_zero(use: Use) -> bool:
    """Whether the op gives zero where this input is very negative, as Softmax, Exp and attention's mask input do."""
    return traits.has_trait(use.node.op, "zeroes -inf") or (
        use.node.op in traits.ATTENTION and use.slot >= _FIRST_MASK_SLOT
    )


def is_additive_mask_range(term: ValueRange) -> bool:
    """Whether the range suits a mask that is added to attention scores: `high <= 0` and `low <= -1000`."""
    return term.high <= 0 and term.low <= -MIN_MASK_MAGNITUDE


class AttentionMaskFlow:
    """Tells which values are 0/1 attention masks, and which values flow into a Softmax or a similar op."""

    def __init__(self, constants: ConstantAnalysis) -> None:
        self._constants, self._types = constants, constants.types
        self._scores = MatchingUseSearch(maps_very_negative_to_zero, KEEPS_MASK | traits.MULTIPLIES)
        self._applied = MatchingUseSearch(self._is_applied_to_scores)
        self._is_from_input = MemoizedValueFunction(
            self._copy_or_complement_sources, self._is_input_copy_or_complement, False
        )
        self._only_makes_masks = MemoizedValueFunction(
            lambda value: values_one_step_downstream(value, self._copy_or_complement_outputs),
            self._is_only_used_to_make_masks,
            False,
        )
        self.only_reaches_softmax = MemoizedValueFunction(
            lambda value: values_one_step_downstream(value, _mask_preserving_outputs),
            self._only_feeds_softmax_or_attention,
            False,
        )

    def reaches_softmax_like_op(self, value: Value) -> bool:
        """Whether the value flows into a Softmax, or another op that turns very low numbers into zeros."""
        return self._scores.from_value(value) or self.only_reaches_softmax(value)

    def mul_makes_additive_mask(self, product: Node, factor: float) -> bool:
        """Whether this Mul by `factor` makes a mask of large negative numbers to add to attention scores.

        It does if its result is applied to attention scores, or if `factor` is negative and scales `1 - x` or a bool.
        """
        if any(map(self._applied.from_value, product.outputs)):
            return True
        return factor < 0 and any(map(self._is_one_minus_x_or_bool_cast, product.inputs))

    def is_binary_mask(self, value: Value) -> bool:
        """Whether the value is a 0/1 attention mask, judging by where it comes from and how it is used.

        It must be a model input `x`, a copy of one, or `1 - x`, and be used only to make the mask that is added to
        attention scores. It is then assumed to hold 0 or 1, whatever its type allows.
        """
        return self._only_makes_masks(value) and self._is_from_input(value)

    def is_subtracted_from_one(self, use: Use) -> bool:
        """Whether this input is the `x` in `1 - x`."""
        return use.node.op == "Sub" and use.slot == 1 and self._constants.uniform_number(use.node.inputs[0]) == 1

    def _is_one_minus_x_or_bool_cast(self, value: Value) -> bool:
        """Whether the value is `1 - x`, or a Cast of a bool."""
        if source := cast_source(value):
            return self._types.intended(source) == "bool"
        return value.node is not None and bool(value.node.input(1)) and self.is_subtracted_from_one(Use(value.node, 1))

    def _is_applied_to_scores(self, use: Use) -> bool:
        """Whether the reading op combines this input with attention scores, as the Add or Where of a mask does."""
        op = use.node.op
        if op in traits.ATTENTION or (op in traits.SOFTMAXES and len(use.node.inputs) > 1):
            return True
        return (op in traits.APPLIES_MASK or op == "Where") and self._scores.use_leads_to_match(use)

    def _copy_or_complement_sources(self, value: Value) -> list[Value]:
        if value.node and value.node.input(1) and self.is_subtracted_from_one(Use(value.node, 1)):
            return value.node.inputs[1:]
        return pass_through_inputs(value)

    def _is_input_copy_or_complement(self, value: Value) -> bool:
        is_plain_input = value.is_model_input and not value.stored_type
        return is_plain_input or any(map(self._is_from_input, self._copy_or_complement_sources(value)))

    def _copy_or_complement_outputs(self, use: Use) -> list[Value]:
        """The reading node's outputs that equal this input `x`, or `1 - x`.

        If such an output holds only 0 and 1, so does `x`. Casts to bool, and from a float to an integer, are left out,
        since they also turn other numbers into 0 or 1.
        """
        if is_cast_input(use):
            found, to = map(self._types.actual_type, (use.node.inputs[0], use.node.outputs[0]))
            is_between_integers = to != "bool" and found not in FLOATS
            return use.node.outputs if to in FLOATS or is_between_integers else []
        return use.node.outputs if self.is_subtracted_from_one(use) else pass_through_outputs(use)

    def _is_only_used_to_make_masks(self, value: Value) -> bool:
        def is_multiplied_into_mask(use: Use) -> bool:
            node, slot = use
            factor = self._constants.uniform_number(node.inputs[1 - slot]) if _is_two_input_mul(node) else None
            return (
                factor is not None
                and factor <= -MIN_MASK_MAGNITUDE
                and any(map(self._applied.from_value, node.outputs))
            )

        return _all_uses_lead_to_goal(
            value, is_multiplied_into_mask, self._copy_or_complement_outputs, self._only_makes_masks
        )

    def _only_feeds_softmax_or_attention(self, value: Value) -> bool:
        def is_softmax(use: Use) -> bool:
            return use.node.op in traits.SOFTMAXES or use.node.op in traits.ATTENTION

        return _all_uses_lead_to_goal(value, is_softmax, _mask_preserving_outputs, self.only_reaches_softmax)


def _all_uses_lead_to_goal(
    value: Value, is_goal: Callable[[Use], bool], step: Callable[[Use], list[Value]], leads: Callable[[Value], bool]
) -> bool:
    """Whether the value has uses, and every one of them is a goal or leads only to goals.

    `is_goal` tests a use. For any other use, `step` gives the next values, and `leads` must be true of each.
    """

    def all_next_values_lead_to_goal(use: Use) -> bool:
        later = step(use)
        return bool(later) and all(map(leads, later))

    uses = uses_reading_numbers(value)
    return bool(uses) and all(is_goal(use) or all_next_values_lead_to_goal(use) for use in uses)


def _is_two_input_mul(node: Node) -> bool:
    return node.op == "Mul" and len(node.inputs) == 2


def _mask_preserving_outputs(use: Use) -> list[Value]:
    """The reading node's outputs that stay very negative wherever an attention mask has made this input so."""
    return [] if is_cast_input(use) else pass_through_outputs(use, KEEPS_MASK)
