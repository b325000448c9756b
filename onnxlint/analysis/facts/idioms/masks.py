"""Recognise attention masks by their numbers: the constants that mask scores, and the inputs that mark padding.

`mask_flow.py` has the terms, and what the structure of the graph shows without any range.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from onnxlint.analysis.facts.idioms.mask_flow import KEEPS_MASK, LEAST_MASK, spans_mask, takes_masked_scores
from onnxlint.analysis.facts.quantized.parameters import Parameters
from onnxlint.analysis.facts.quantized.quantizers import LINEAR, float_op, quantizers_of
from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.constraints import is_converted
from onnxlint.ir.flow import carried_from, carried_to, closure, downstream, numeric_uses
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.ir.memo import Memo
from onnxlint.ops import traits
from onnxlint.ops.value_range import ValueRange, largest

# What a conversion clamps a mask to: two of them and a score still fit float16, and no score in range makes up for one.
CONVERTED_MASK = -24576.0
FLOAT32_MASK = -1e9  # what models use, or less
CLAMPED_MASK = -1e4  # the least that a converter makes of that
_MARGIN = 0.02  # scores are tiny beside the mask that is added to them


def looks_masked(scores: Any) -> Any:
    """For each number of an array of scores, whether it is as low as a float32 mask, or near a float16 mask.

    In float16 that is one mask, or the sum of two.
    """
    found = scores <= FLOAT32_MASK
    for mask in (-largest("float16"), CONVERTED_MASK):
        found = found | (abs(scores / mask - 1) < _MARGIN) | (abs(scores / mask - 2) < _MARGIN)
    return found


def holds_mask_numbers(parameters: Parameters, value: Value) -> bool:
    """Whether a constant or an input, quantised or not, goes as low as a mask does and never above 0."""
    if value.contents is None and not value.is_model_input:
        return False
    numbers = parameters.numbers(value)
    bounds = (min(numbers), max(numbers)) if numbers else None
    readers = (each for node, _ in value.uses for each in quantizers_of(node) if each.tensor is value)
    if (reader := next(readers, None)) and not (bounds and reader.node.op == "QuantizeLinear"):
        bounds = parameters.real_range(reader, bounds)
    return bounds is not None and spans_mask(ValueRange(*bounds))


class _FromBinaryMask(NamedTuple):
    """A value that is computed from a binary mask, with which of 0 and 1 makes it lowest."""

    value: Value
    lowest_at: int  # the number of the input at which this value is lowest
    is_mask: bool = False  # by now that is low enough to mask a score


class _Effect(NamedTuple):
    """What an op does to an input that derives from a binary mask."""

    reverses: bool  # the result falls as the input rises
    makes_mask: bool = False  # the result is an additive mask


class Masks:
    """Finds the constants that mask attention scores, and the inputs that mark padding.

    `may_be_masked(value)` tells whether a mask may have been added to a value.
    """

    def __init__(self, facts: ValueFacts) -> None:
        self._facts, self._constants = facts, facts.constants
        self.reaches_scores, self.makes_mask = facts.mask_flow.reaches_scores, facts.mask_flow.makes_mask
        self.may_be_masked = Memo(_mask_sources, self._derive_masked, False)
        self._padding_numbers: dict[Value, int | None] = {}

    def padding_number(self, given: Value) -> int | None:
        """The number, 0 or 1, by which an input hides a position from attention. None if it is no such mask."""
        if given not in self._padding_numbers:
            reached = closure([_FromBinaryMask(given, 0)], self._next_from_mask)
            found = {each.lowest_at for each in reached for use in each.value.uses if _hides_scores(use, each)}
            self._padding_numbers[given] = found.pop() if len(found) == 1 else None
        return self._padding_numbers[given]

    def score_masks(self) -> Iterator[Value]:
        """The small constants that are low enough to mask a score, and flow into a Softmax or the like."""
        for _, value, _ in self._facts.program.stored:
            literal = self._constants.literal(value) if value else None
            has_low_number = literal and any(
                number <= -LEAST_MASK for number in literal.numbers
            )  # cheaper than a range
            if value and has_low_number and self.is_mask_constant(value) and self.reaches_scores(value):
                yield value

    def is_mask_constant(self, value: Value) -> bool:
        """Whether this is a constant with numbers that are low enough to mask a score."""
        return self._constants.known(value) is not None and self._facts.ranges.of(value).low <= -LEAST_MASK

    def holds_truth_values(self, value: Value) -> bool:
        """Whether an integer input is used as a binary mask: in `1 - mask`, or in nothing but `mask.bool()`.

        Ids or counts may be their own mask by way of a bool, and then hold other numbers too.
        """

        def copied_to(use: Use) -> list[Value]:
            return [later for later in carried_to(use) if self._facts.types.actual(later) != "bool"]

        copies = downstream([value], copied_to)
        uses = [use for copy in copies for use in numeric_uses(copy)]
        ends = [use for use in uses if not copied_to(use)]
        is_only_cast_to_bool = bool(ends) and all(map(is_converted, ends))
        return any(map(self._facts.mask_flow.is_complemented, ends)) or is_only_cast_to_bool

    def _next_from_mask(self, source: _FromBinaryMask) -> Iterator[_FromBinaryMask]:
        for use in source.value.uses:
            if effect := self._effect(use, source.is_mask):
                for result in carried_to(use) or use.node.outputs[:1]:
                    yield _FromBinaryMask(
                        result, source.lowest_at ^ effect.reverses, source.is_mask or effect.makes_mask
                    )

    def _effect(self, use: Use, is_mask: bool) -> _Effect | None:
        """Whether an op inverts the mask that it reads, and whether it makes it additive. None if that is unknown.

        `is_mask` says that the input is additive already: 0 to keep a score, and very negative to hide it.
        """
        node, slot = use
        op = float_op(node)
        if is_converted(use):  # a mask is true where it is lowest
            return _Effect(reverses=is_mask and self._facts.types.actual(node.outputs[0]) == "bool")
        if op == "Where" and slot == 0:
            masks_if_true, masks_if_false = (self._mask_sign(value) < 0 for value in _unscaled_operands(node)[-2:])
            return _Effect(reverses=masks_if_true, makes_mask=True) if masks_if_true != masks_if_false else None
        if op == "Mul":
            others = [value for value in _unscaled_operands(node) if value is not node.inputs[slot]]
            sign = next(filter(None, map(self._mask_sign, others)), 0)
            is_negated = sign < 0 or any((self._constants.number(value) or 0) < 0 for value in others)
            return _Effect(reverses=is_negated, makes_mask=bool(sign))
        if op == "Equal" and len(node.inputs) == 2:
            number = self._constants.number(node.inputs[1 - slot])
            return _Effect(reverses=number == 0 and not is_mask) if number in (0, 1) else None
        if op in ("Not", "Neg") or (op == "Sub" and slot == 1):
            return _Effect(reverses=True)
        if op in traits.COMPARISONS:
            return _Effect(reverses=op.startswith("Less") == (slot == 0))
        rises_with_any_input = op in traits.APPLIES_MASK or op in ("And", "Or")
        rises_with_first_input = op in ("Div", "ReduceSum") or node.op in LINEAR
        if rises_with_any_input or (rises_with_first_input and slot == 0) or carried_to(use):
            return _Effect(reverses=False)
        return None

    def _mask_sign(self, value: Value) -> int:
        """-1 for a constant as low as a mask, 1 for one as high, and else 0."""
        while value.node and value.op in LINEAR:
            value = value.node.inputs[0]
        if self.is_mask_constant(value) or holds_mask_numbers(self._facts.parameters, value):
            return -1
        return int((self._constants.number(value) or 0) >= LEAST_MASK)

    def _derive_masked(self, value: Value) -> bool:
        """Whether a mask's constant, or an input that may be a mask, reaches the value."""
        if value.node and value.op == "Mul":
            return any(map(self.is_mask_constant, value.node.inputs))
        if value.tensor is not None:
            return self.is_mask_constant(value)
        return value.is_model_input or any(map(self.may_be_masked, _mask_sources(value)))


def _hides_scores(use: Use, source: _FromBinaryMask) -> bool:
    """Whether this use makes attention skip the positions where the value is lowest."""
    is_mask_input = traits.record(use.node.op).settings.get(use.slot) == "mask"
    is_scores = float_op(use.node) in traits.SOFTMAXES or takes_masked_scores(use)
    return is_mask_input or (source.is_mask and is_scores)


def _unscaled_operands(node: Node) -> list[Value]:
    """The operands of an op, without the scales and zero points of its quantised form."""
    return [each.integers for each in quantizers_of(node) if each.integers_at] or node.inputs


def _mask_sources(value: Value) -> list[Value]:
    """The operands whose mask, if they have one, is still there in this value."""
    return carried_from(value, KEEPS_MASK | {"LogSoftmax"})
