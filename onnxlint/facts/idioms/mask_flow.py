"""Follow attention masks through the graph by its structure alone, so that ranges can build on the answers.

An *additive mask* holds large negative numbers that are added to scores, so that a Softmax gives zeros there. A
*binary mask* holds the zeros and ones that it is made from, as in `(1 - binary) * -10000`.
"""

from collections.abc import Callable

from onnxlint.facts.constants import Constants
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
    """Whether the op gives zero where this input is very low. Exp is what is left of a Softmax that was inlined."""
    return traits.has(use.node.op, "zeroes -inf") or (use.node.op in traits.ATTENTION and use.slot >= _FIRST_MASK_SLOT)


def spans_mask(term: ValueRange) -> bool:
    """Whether a term's range is that of a mask: nothing above zero, and some numbers far below."""
    return term.high <= 0 and term.low <= -LEAST_MASK


class MaskFlow:
    """Tells which values are binary masks, and which flow into attention scores."""

    def __init__(self, constants: Constants) -> None:
        self._constants, self._types = constants, constants.types
        self._scores = Reach(takes_masked_scores, KEEPS_MASK | traits.MULTIPLIES)
        self._applied = Reach(self._applies)
        self._is_fed = Memo(self._switch_sources, self._derive_fed, False)
        self._only_switches = Memo(
            lambda value: next_values(value, self._switch_after), self._derive_only_switches, False
        )
        self.only_reaches_softmax = Memo(lambda value: next_values(value, _masked_by), self._derive_only_scores, False)

    def reaches_scores(self, value: Value) -> bool:
        """Whether the value goes into scores of which the very low ones become zeros."""
        return self._scores.from_value(value) or self.only_reaches_softmax(value)

    def makes_mask(self, product: Node, factor: float) -> bool:
        """Whether a Mul by this number makes a mask: one that goes to scores, or is made of a complement or a bool."""
        if any(map(self._applied.from_value, product.outputs)):
            return True
        return factor < 0 and any(map(self._is_written_as_switch, product.inputs))

    def is_switch(self, value: Value) -> bool:
        """Whether this is an input, or a form of one, that is made into a mask and serves nothing else.

        It is then assumed to hold 0 or 1, whatever its type allows.
        """
        return self._only_switches(value) and self._is_fed(value)

    def is_complemented(self, use: Use) -> bool:
        return use.node.op == "Sub" and use.slot == 1 and self._constants.number(use.node.inputs[0]) == 1

    def _is_written_as_switch(self, value: Value) -> bool:
        if source := cast_source(value):
            return self._types.intended(source) == "bool"
        return value.node is not None and bool(value.node.input(1)) and self.is_complemented(Use(value.node, 1))

    def _applies(self, use: Use) -> bool:
        """Whether the op joins this input to scores, as it would a mask."""
        op = use.node.op
        if op in traits.ATTENTION or (op in traits.SOFTMAXES and len(use.node.inputs) > 1):
            return True
        return (op in traits.APPLIES_MASK or op == "Where") and self._scores.from_use(use)

    def _switch_sources(self, value: Value) -> list[Value]:
        if value.node and value.node.input(1) and self.is_complemented(Use(value.node, 1)):
            return value.node.inputs[1:]
        return carried_from(value)

    def _derive_fed(self, value: Value) -> bool:
        is_plain_input = value.is_model_input and not value.stored_type
        return is_plain_input or any(map(self._is_fed, self._switch_sources(value)))

    def _switch_after(self, use: Use) -> list[Value]:
        """The values that hold 0 or 1 only if this input does. Any number casts to a bool, and a fraction to 0."""
        if is_converted(use):
            found, to = map(self._types.actual, (use.node.inputs[0], use.node.outputs[0]))
            is_between_integers = to != "bool" and found not in FLOATS
            return use.node.outputs if to in FLOATS or is_between_integers else []
        return use.node.outputs if self.is_complemented(use) else carried_to(use)

    def _derive_only_switches(self, value: Value) -> bool:
        def is_multiplied_into_mask(use: Use) -> bool:
            node, slot = use
            factor = self._constants.number(node.inputs[1 - slot]) if _is_product(node) else None
            return factor is not None and factor <= -LEAST_MASK and any(map(self._applied.from_value, node.outputs))

        return _all_lead_to(value, is_multiplied_into_mask, self._switch_after, self._only_switches)

    def _derive_only_scores(self, value: Value) -> bool:
        def is_softmax(use: Use) -> bool:
            return use.node.op in traits.SOFTMAXES or use.node.op in traits.ATTENTION

        return _all_lead_to(value, is_softmax, _masked_by, self.only_reaches_softmax)


def _all_lead_to(
    value: Value, is_goal: Callable[[Use], bool], step: Callable[[Use], list[Value]], leads: Callable[[Value], bool]
) -> bool:
    """Whether the value's numbers are read, and each use is a goal, or a `step` to values that all lead to one."""

    def leads_on(use: Use) -> bool:
        later = step(use)
        return bool(later) and all(map(leads, later))

    uses = numeric_uses(value)
    return bool(uses) and all(is_goal(use) or leads_on(use) for use in uses)


def _is_product(node: Node) -> bool:
    return node.op == "Mul" and len(node.inputs) == 2


def _masked_by(use: Use) -> list[Value]:
    return [] if is_converted(use) else carried_to(use, KEEPS_MASK)
