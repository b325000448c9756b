"""Masks: large negative numbers that are added to scores, so that a Softmax gives zeros there.

A *switch* is the 0 or 1 that a mask is made of, as in `(1 - switch) * -10000`.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from onnxlint.facts.facts import Facts
from onnxlint.facts.idioms.quantizers import LINEAR, float_op, quantizers_of
from onnxlint.facts.parameters import Parameters
from onnxlint.ir.constraints import cast_source, is_converted
from onnxlint.ir.flow import Reach, carried_from, carried_to, closure
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.ir.memo import Memo
from onnxlint.model.dtypes import FLOATS
from onnxlint.ops import traits
from onnxlint.ops.value_range import ValueRange, largest

LEAST_MASK = 1000.0  # the smallest in use is 10,000, and no offset of a score comes near it
# What a conversion clamps a mask to: two of them and a score still fit float16, and no score in range makes up for one.
CONVERTED_MASK = -24576.0
FLOAT32_MASK = -1e9  # what models use, or less
CLAMPED_MASK = -1e4  # the least that a converter makes of that
_MARGIN = 0.02  # scores are tiny beside the mask that is added to them
_KEEPS_MASK = traits.MOVES | traits.APPLIES_MASK
_FIRST_MASK_SLOT = 3  # of an attention op, after its data and weights


def takes_masked_scores(use: Use) -> bool:
    """Whether the op gives zero where this input is very low. Exp is what is left of a Softmax that was inlined."""
    return traits.has(use.node.op, "zeroes -inf") or (use.node.op in traits.ATTENTION and use.slot >= _FIRST_MASK_SLOT)


def spans_mask(term: ValueRange) -> bool:
    """Whether a term's range is that of a mask: nothing above zero, and some numbers far below."""
    return term.high <= 0 and term.low <= -LEAST_MASK


def looks_masked(scores: Any) -> Any:
    """Which numbers of an array are a float32 mask, or a score plus one or two of float16's."""
    found = scores <= FLOAT32_MASK
    for mask in (-largest("float16"), CONVERTED_MASK):
        found = found | (abs(scores / mask - 1) < _MARGIN) | (abs(scores / mask - 2) < _MARGIN)
    return found


def holds_mask_numbers(parameters: Parameters, value: Value) -> bool:
    """Whether a constant or an input, quantised or not, holds a mask's number and none above 0."""
    if value.contents is None and not value.is_model_input:
        return False
    numbers = parameters.numbers(value)
    bounds = (min(numbers), max(numbers)) if numbers else None
    readers = (each for node, _ in value.uses for each in quantizers_of(node) if each.tensor is value)
    if (reader := next(readers, None)) and not (bounds and reader.node.op == "QuantizeLinear"):
        bounds = parameters.real_range(reader, bounds)
    return bounds is not None and spans_mask(ValueRange(*bounds))


class _FromSwitch(NamedTuple):
    """A value that is computed from an input of zeros and ones."""

    value: Value
    lowest_at: int  # the number of the input at which this value is lowest
    is_mask: bool = False  # by now that is low enough to mask a score


class Masks:
    def __init__(self, facts: Facts) -> None:
        self._facts, self._constants = facts, facts.constants
        self._scores = Reach(takes_masked_scores, _KEEPS_MASK | {"Mul", "Div"})
        self._applied = Reach(self._applies)
        self._is_fed = Memo(self._switch_sources, self._derive_fed, False)
        self._only_switches = Memo(self._switches_after, self._derive_only_switches, False)
        self.only_reaches_softmax = Memo(_masked_next, self._derive_only_scores, False)
        self.may_be_masked = Memo(_masked_from, self._derive_masked, False)
        self._padding_numbers: dict[Value, int | None] = {}

    def padding_number(self, given: Value) -> int | None:
        """The number, 0 or 1, by which an input hides a position from attention. None if it is no such mask."""
        if given not in self._padding_numbers:
            reached = closure([_FromSwitch(given, 0)], self._computed_from)
            found = {each.lowest_at for each in reached for use in each.value.uses if _hides_scores(use, each)}
            self._padding_numbers[given] = found.pop() if len(found) == 1 else None
        return self._padding_numbers[given]

    def score_masks(self) -> Iterator[Value]:
        """The small constants that mask scores."""
        for _, value, _ in self._facts.program.stored:
            if value and self._constants.literal(value) and self.is_mask_constant(value) and self.reaches_scores(value):
                yield value

    def is_mask_constant(self, value: Value) -> bool:
        """Whether this is a constant with numbers that are low enough to mask a score."""
        return self._constants.known(value) is not None and self._facts.ranges.of(value).low <= -LEAST_MASK

    def reaches_scores(self, value: Value) -> bool:
        """Whether the value goes into scores of which the very low ones become zeros."""
        return self._scores.from_value(value) or self.only_reaches_softmax(value)

    def makes_mask(self, product: Node, factor: float) -> bool:
        """Whether a Mul by this number makes a mask: one that goes to scores, or is made of a complement or a bool."""
        return any(map(self._applied.from_value, product.outputs)) or (
            factor < 0 and any(map(self._is_written_as_switch, product.inputs))
        )

    def is_switch(self, value: Value) -> bool:
        """Whether this is an input, or a form of one, that is made into a mask and serves nothing else.

        It is then assumed to hold 0 or 1, whatever its type allows.
        """
        return self._only_switches(value) and self._is_fed(value)

    def holds_truth_values(self, value: Value) -> bool:
        """Whether integers serve as a switch: in `1 - mask`, or in nothing but `mask.bool()`.

        Ids or counts may be their own mask by way of a bool, and then hold other numbers too.
        """

        def copied_to(use: Use) -> list[Value]:
            return [later for later in carried_to(use) if self._facts.types.actual(later) != "bool"]

        copies = closure([value], lambda copy: (later for use in copy.uses for later in copied_to(use)))
        uses = [use for copy in copies for use in copy.uses if use.node.op not in traits.IGNORES_TYPE]
        ends = [use for use in uses if not copied_to(use)]
        return any(map(self._is_complemented, ends)) or (bool(ends) and all(map(is_converted, ends)))

    def _computed_from(self, source: _FromSwitch) -> Iterator[_FromSwitch]:
        for use in source.value.uses:
            if effect := self._effect(use, source.is_mask):
                reverses, makes_mask = effect
                for result in carried_to(use) or use.node.outputs[:1]:
                    yield _FromSwitch(result, source.lowest_at ^ reverses, source.is_mask or makes_mask)

    def _effect(self, use: Use, is_mask: bool) -> tuple[bool, bool] | None:
        """Whether an op's result falls as this input rises, and whether it makes a mask. None if that is unknown."""
        node, slot = use
        op = float_op(node)
        if is_converted(use):  # a mask is true where it is lowest
            return is_mask and self._facts.types.actual(node.outputs[0]) == "bool", False
        if op == "Where" and slot == 0:
            if_true, if_false = (self._mask_sign(value) < 0 for value in _data_of(node)[-2:])
            return (if_true, True) if if_true != if_false else None
        if op == "Mul":
            others = [value for value in _data_of(node) if value is not node.inputs[slot]]
            sign = next(filter(None, map(self._mask_sign, others)), 0)
            return sign < 0 or any((self._constants.number(value) or 0) < 0 for value in others), bool(sign)
        if op == "Equal" and len(node.inputs) == 2:
            number = self._constants.number(node.inputs[1 - slot])
            return (number == 0 and not is_mask, False) if number in (0, 1) else None
        if op in ("Not", "Neg") or (op == "Sub" and slot == 1):
            return True, False
        if op in traits.COMPARISONS:
            return op.startswith("Less") == (slot == 0), False
        keeps_order = op in traits.APPLIES_MASK or op in ("And", "Or") or (op in ("Div", "ReduceSum") and slot == 0)
        return (False, False) if keeps_order or carried_to(use) or (node.op in LINEAR and slot == 0) else None

    def _mask_sign(self, value: Value) -> int:
        """-1 for a constant as low as a mask, 1 for one as high, and else 0."""
        while value.node and value.op in LINEAR:
            value = value.node.inputs[0]
        if self.is_mask_constant(value) or holds_mask_numbers(self._facts.parameters, value):
            return -1
        return int((self._constants.number(value) or 0) >= LEAST_MASK)

    def _is_complemented(self, use: Use) -> bool:
        return use.node.op == "Sub" and use.slot == 1 and self._constants.number(use.node.inputs[0]) == 1

    def _is_written_as_switch(self, value: Value) -> bool:
        if source := cast_source(value):
            return self._facts.types.intended(source) == "bool"
        return value.node is not None and bool(value.node.input(1)) and self._is_complemented(Use(value.node, 1))

    def _applies(self, use: Use) -> bool:
        """Whether the op joins this input to scores, as it would a mask."""
        op = use.node.op
        if op in traits.ATTENTION or (op in traits.SOFTMAXES and len(use.node.inputs) > 1):
            return True
        return (op in traits.APPLIES_MASK or op == "Where") and self._scores.from_use(use)

    def _switch_sources(self, value: Value) -> list[Value]:
        if value.node and value.node.input(1) and self._is_complemented(Use(value.node, 1)):
            return value.node.inputs[1:]
        return carried_from(value)

    def _derive_fed(self, value: Value) -> bool:
        return (value.is_model_input and not value.stored_type) or any(map(self._is_fed, self._switch_sources(value)))

    def _switch_after(self, use: Use) -> list[Value]:
        """The values that hold 0 or 1 only if this input does. Any number casts to a bool, and a fraction to 0."""
        if is_converted(use):
            found, to = map(self._facts.types.actual, (use.node.inputs[0], use.node.outputs[0]))
            return use.node.outputs if to in FLOATS or (to != "bool" and found not in FLOATS) else []
        return use.node.outputs if self._is_complemented(use) else carried_to(use)

    def _switches_after(self, value: Value) -> list[Value]:
        return [later for use in value.uses for later in self._switch_after(use)]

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

    def _derive_masked(self, value: Value) -> bool:
        """Whether a mask's constant, or an input that may be a mask, reaches the value."""
        if value.node and value.op == "Mul":
            return any(map(self.is_mask_constant, value.node.inputs))
        if value.tensor is not None:
            return self.is_mask_constant(value)
        return value.is_model_input or any(map(self.may_be_masked, _masked_from(value)))


def _hides_scores(use: Use, source: _FromSwitch) -> bool:
    """Whether attention skips the positions where this input is lowest."""
    is_switch = traits.record(use.node.op).settings.get(use.slot) == "mask"
    is_scores = float_op(use.node) in traits.SOFTMAXES or takes_masked_scores(use)
    return is_switch or (source.is_mask and is_scores)


def _data_of(node: Node) -> list[Value]:
    """The operands of an op, without the scales and zero points of its quantised form."""
    return [each.integers for each in quantizers_of(node) if each.integers_at] or node.inputs


def _all_lead_to(
    value: Value, is_goal: Callable[[Use], bool], step: Callable[[Use], list[Value]], leads: Callable[[Value], bool]
) -> bool:
    """Whether the value's numbers are read, and each use is a goal, or a `step` to values that all lead to one."""
    uses = [use for use in value.uses if use.node.op not in traits.IGNORES_TYPE]
    return bool(uses) and all(is_goal(use) or (bool(step(use)) and all(map(leads, step(use)))) for use in uses)


def _is_product(node: Node) -> bool:
    return node.op == "Mul" and len(node.inputs) == 2


def _masked_by(use: Use) -> list[Value]:
    return [] if is_converted(use) else carried_to(use, _KEEPS_MASK)


def _masked_next(value: Value) -> list[Value]:
    return [later for use in value.uses for later in _masked_by(use)]


def _masked_from(value: Value) -> list[Value]:
    return carried_from(value, _KEEPS_MASK | {"LogSoftmax"})
