"""Follow attention masks through the graph by its structure alone, so that ranges can build on the answers.

An *additive mask* holds large negative numbers that are added to scores, so that a Softmax gives zeros there. A
*binary mask* holds the zeros and ones that it is made from, as in `(1 - binary) * -10000`.
"""

from collections.abc import Callable

from onnxlint.analysis.facts.constants import Constants
from onnxlint.ir.constraints import cast_source, is_converted
from onnxlint.ir.flow import Reach, carried_from, carried_to, next_values, numeric_uses
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.ir.memo import Memo
from onnxlint.model.dtypes import FLOATS
from onnxlint.ops import traits
from onnxlint.ops.value_range import ValueRange

LEAST_MASK = 1000.0  # the smallest in use is 10,000, and no offset of a score comes near it
KEEPS_MASK = traits.MOVES | traits.APPLIES_MASK  # a masked score is still masked after these ops
_FIRST_MASK_SLOT = 3  # of an attention op, after its data and weights


def takes_masked_scores(use: Use) -> bool:
    """Whether the op gives zero where this input is very low, as Softmax, Exp and attention's mask input do."""
    return traits.has(use.node.op, "zeroes -inf") or (use.node.op in traits.ATTENTION and use.slot >= _FIRST_MASK_SLOT)


def spans_mask(term: ValueRange) -> bool:
    """Whether a term's range is that of a mask: nothing above zero, and some numbers far below."""
    return term.high <= 0 and term.low <= -LEAST_MASK


class MaskFlow:
    """Tells which values are binary masks, and which flow into attention scores."""

    def __init__(self, constants: Constants) -> None:
        self._constants, self._types = constants, constants.types
        self._scores = Reach(takes_masked_scores, KEEPS_MASK | traits.MULTIPLIES)
        self._applied = Reach(self._applies_to_scores)
        self._is_from_input = Memo(self._binary_sources, self._trace_back_to_input, False)
        self._only_makes_masks = Memo(
            lambda value: next_values(value, self._binary_results), self._derive_only_makes_masks, False
        )
        self.only_reaches_softmax = Memo(
            lambda value: next_values(value, _masked_results), self._derive_only_softmax, False
        )

    def reaches_scores(self, value: Value) -> bool:
        """Whether the value flows into a Softmax, or another op that turns very low numbers into zeros."""
        return self._scores.from_value(value) or self.only_reaches_softmax(value)

    def makes_mask(self, product: Node, factor: float) -> bool:
        """Whether a Mul by `factor` makes an additive mask: it is applied to scores, or scales `1 - x` or a bool."""
        if any(map(self._applied.from_value, product.outputs)):
            return True
        return factor < 0 and any(map(self._is_complement_or_bool, product.inputs))

    def is_binary_mask(self, value: Value) -> bool:
        """Whether this is an input, or a copy or complement of one, that only serves to make an additive mask.

        It is then assumed to hold 0 or 1, whatever its type allows.
        """
        return self._only_makes_masks(value) and self._is_from_input(value)

    def is_complemented(self, use: Use) -> bool:
        """Whether this input is the `x` in `1 - x`."""
        return use.node.op == "Sub" and use.slot == 1 and self._constants.number(use.node.inputs[0]) == 1

    def _is_complement_or_bool(self, value: Value) -> bool:
        """Whether the value is `1 - x`, or a Cast of a bool."""
        if source := cast_source(value):
            return self._types.intended(source) == "bool"
        return value.node is not None and bool(value.node.input(1)) and self.is_complemented(Use(value.node, 1))

    def _applies_to_scores(self, use: Use) -> bool:
        """Whether the op applies this input to attention scores, as it would a mask."""
        op = use.node.op
        if op in traits.ATTENTION or (op in traits.SOFTMAXES and len(use.node.inputs) > 1):
            return True
        return (op in traits.APPLIES_MASK or op == "Where") and self._scores.from_use(use)

    def _binary_sources(self, value: Value) -> list[Value]:
        if value.node and value.node.input(1) and self.is_complemented(Use(value.node, 1)):
            return value.node.inputs[1:]
        return carried_from(value)

    def _trace_back_to_input(self, value: Value) -> bool:
        is_plain_input = value.is_model_input and not value.stored_type
        return is_plain_input or any(map(self._is_from_input, self._binary_sources(value)))

    def _binary_results(self, use: Use) -> list[Value]:
        """The reader's results that hold 0 or 1 only if this input does.

        A Cast to bool or from a float to an integer gives none, as any number casts to a bool, and a fraction to 0.
        """
        if is_converted(use):
            found, to = map(self._types.actual, (use.node.inputs[0], use.node.outputs[0]))
            is_between_integers = to != "bool" and found not in FLOATS
            return use.node.outputs if to in FLOATS or is_between_integers else []
        return use.node.outputs if self.is_complemented(use) else carried_to(use)

    def _derive_only_makes_masks(self, value: Value) -> bool:
        def is_multiplied_into_mask(use: Use) -> bool:
            node, slot = use
            factor = self._constants.number(node.inputs[1 - slot]) if _is_product(node) else None
            return factor is not None and factor <= -LEAST_MASK and any(map(self._applied.from_value, node.outputs))

        return _all_lead_to(value, is_multiplied_into_mask, self._binary_results, self._only_makes_masks)

    def _derive_only_softmax(self, value: Value) -> bool:
        def is_softmax(use: Use) -> bool:
            return use.node.op in traits.SOFTMAXES or use.node.op in traits.ATTENTION

        return _all_lead_to(value, is_softmax, _masked_results, self.only_reaches_softmax)


def _all_lead_to(
    value: Value, is_goal: Callable[[Use], bool], step: Callable[[Use], list[Value]], leads: Callable[[Value], bool]
) -> bool:
    """Whether the value is used, and each use is a goal or a `step` to values for which `leads` holds."""

    def leads_on(use: Use) -> bool:
        later = step(use)
        return bool(later) and all(map(leads, later))

    uses = numeric_uses(value)
    return bool(uses) and all(is_goal(use) or leads_on(use) for use in uses)


def _is_product(node: Node) -> bool:
    return node.op == "Mul" and len(node.inputs) == 2


def _masked_results(use: Use) -> list[Value]:
    """The reader's results that are masked wherever this input is."""
    return [] if is_converted(use) else carried_to(use, KEEPS_MASK)
