"""Recognise attention masks by their numbers: the constants that mask scores, and the inputs that mark padding.

`mask_flow.py` has the terms, and what the structure of the graph shows without any range.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from onnxlint.analysis.facts.idioms.mask_flow import (
    KEEPS_MASK,
    MIN_MASK_MAGNITUDE,
    is_additive_mask_range,
    maps_very_negative_to_zero,
)
from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader
from onnxlint.analysis.facts.quantized.quantizers import QDQ_OPS, equivalent_float_op, quantizers_of
from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.constraints import is_cast_input
from onnxlint.ir.flow import (
    downstream_values,
    pass_through_inputs,
    pass_through_outputs,
    reachable_from,
    uses_reading_numbers,
)
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.ops import traits
from onnxlint.ops.value_range import ValueRange, overflow_limit

# What a conversion clamps a mask to: two of them and a score still fit float16, and no score in range makes up for one.
CONVERTED_MASK = -24576.0
FLOAT32_MASK = -1e9  # what models use, or less
CLAMPED_MASK = -1e4  # the least that a converter makes of that
_MARGIN = 0.02  # scores are tiny beside the mask that is added to them


def flag_masked_scores(scores: Any) -> Any:
    """A boolean array that is True for each attention score that looks as if a mask was added to it.

    Such a score is -1e9 or lower, as in float32, or within 2% of a mask constant that float16 models use, or of twice
    that constant.
    """
    found = scores <= FLOAT32_MASK
    for mask in (-overflow_limit("float16"), CONVERTED_MASK):
        found = found | (abs(scores / mask - 1) < _MARGIN) | (abs(scores / mask - 2) < _MARGIN)
    return found


def holds_additive_mask_numbers(parameters: QuantParameterReader, value: Value) -> bool:
    """Whether a constant or input has the range of a mask for attention scores: very negative, never above 0.

    A quantised tensor is judged by its dequantised range.
    """
    if value.full_stored_tensor is None and not value.is_model_input:
        return False
    numbers = parameters.read_numbers(value)
    bounds = (min(numbers), max(numbers)) if numbers else None
    readers = (each for node, _ in value.uses for each in quantizers_of(node) if each.float_input_or_integers is value)
    if (reader := next(readers, None)) and not (bounds and reader.node.op == "QuantizeLinear"):
        bounds = parameters.dequantized_range(reader, bounds)
    return bounds is not None and is_additive_mask_range(ValueRange(*bounds))


class _MaskDerivedValue(NamedTuple):
    """A value computed from a 0/1 mask input, and whether an input of 0 or of 1 makes the value lowest."""

    value: Value
    lowest_at: int  # the number of the input at which this value is lowest
    is_mask: bool = False  # by now that is low enough to mask a score


class _OpEffectOnMask(NamedTuple):
    """What an op does to a mask: whether it swaps high and low, and whether it makes the mask additive.

    An additive mask holds 0 to keep an attention score, and a very negative number to hide it.
    """

    reverses: bool  # the result falls as the input rises
    makes_mask: bool = False  # the result is an additive mask


class AttentionMaskAnalysis:
    """Finds the constants that mask attention scores, and the inputs that mark padding.

    `may_be_masked(value)` tells whether a mask may have been added to a value.
    """

    def __init__(self, facts: ValueFacts) -> None:
        self._facts, self._constants = facts, facts.constants
        self.reaches_scores = facts.attention_mask_flow.reaches_softmax_like_op
        self.makes_mask = facts.attention_mask_flow.mul_makes_additive_mask
        self.may_be_masked = MemoizedValueFunction(_mask_preserving_operands, self._may_contain_mask, False)
        self._padding_numbers: dict[Value, int | None] = {}

    def number_that_marks_padding(self, given: Value) -> int | None:
        """The number, 0 or 1, with which this input marks positions that attention ignores. None if it is no mask."""
        if given not in self._padding_numbers:
            reached = reachable_from([_MaskDerivedValue(given, 0)], self._next_mask_derived_values)
            found = {
                each.lowest_at for each in reached for use in each.value.uses if _masks_attention_scores(use, each)
            }
            self._padding_numbers[given] = found.pop() if len(found) == 1 else None
        return self._padding_numbers[given]

    def find_score_mask_constants(self) -> Iterator[Value]:
        """The small constants that are low enough to mask a score, and flow into a Softmax or the like."""
        for _, value, _ in self._facts.program.stored_tensors:
            literal = self._constants.small_constant_numbers(value) if value else None
            # This is cheaper than a range.
            has_low_number = literal and any(number <= -MIN_MASK_MAGNITUDE for number in literal.numbers)
            if value and has_low_number and self.is_very_negative_constant(value) and self.reaches_scores(value):
                yield value

    def is_very_negative_constant(self, value: Value) -> bool:
        """Whether this is a constant with a number of -1000 or lower, which can mask an attention score."""
        return (
            self._constants.known(value) is not None and self._facts.ranges.range_of(value).low <= -MIN_MASK_MAGNITUDE
        )

    def is_used_as_binary_mask(self, value: Value) -> bool:
        """Whether an integer input is used as a 0/1 mask: it appears in `1 - mask`, or is only cast to bool.

        A Cast to bool beside other uses does not count: token ids or counts may be cast to make their own mask, and
        they hold other numbers too.
        """

        def non_bool_copies(use: Use) -> list[Value]:
            return [later for later in pass_through_outputs(use) if self._facts.types.actual_type(later) != "bool"]

        copies = downstream_values([value], non_bool_copies)
        uses = [use for copy in copies for use in uses_reading_numbers(copy)]
        ends = [use for use in uses if not non_bool_copies(use)]
        is_only_cast_to_bool = bool(ends) and all(map(is_cast_input, ends))
        return any(map(self._facts.attention_mask_flow.is_subtracted_from_one, ends)) or is_only_cast_to_bool

    def _next_mask_derived_values(self, source: _MaskDerivedValue) -> Iterator[_MaskDerivedValue]:
        for use in source.value.uses:
            if effect := self._op_effect_on_mask(use, source.is_mask):
                for result in pass_through_outputs(use) or use.node.outputs[:1]:
                    yield _MaskDerivedValue(
                        result, source.lowest_at ^ effect.reverses, source.is_mask or effect.makes_mask
                    )

    def _op_effect_on_mask(self, use: Use, is_mask: bool) -> _OpEffectOnMask | None:
        """Whether an op inverts the mask that it reads, and whether it makes it additive. None if that is unknown.

        `is_mask` says that the input is additive already: 0 to keep a score, and very negative to hide it.
        """
        node, slot = use
        op = equivalent_float_op(node)
        if is_cast_input(use):  # a mask is true where it is lowest
            return _OpEffectOnMask(reverses=is_mask and self._facts.types.actual_type(node.outputs[0]) == "bool")
        if op == "Where" and slot == 0:
            branches = _operands_without_quant_params(node)[-2:]
            masks_if_true, masks_if_false = (self._sign_if_huge_constant(value) < 0 for value in branches)
            return _OpEffectOnMask(reverses=masks_if_true, makes_mask=True) if masks_if_true != masks_if_false else None
        if op == "Mul":
            others = [value for value in _operands_without_quant_params(node) if value is not node.inputs[slot]]
            sign = next(filter(None, map(self._sign_if_huge_constant, others)), 0)
            is_negated = sign < 0 or any((self._constants.uniform_number(value) or 0) < 0 for value in others)
            return _OpEffectOnMask(reverses=is_negated, makes_mask=bool(sign))
        if op == "Equal" and len(node.inputs) == 2:
            number = self._constants.uniform_number(node.inputs[1 - slot])
            return _OpEffectOnMask(reverses=number == 0 and not is_mask) if number in (0, 1) else None
        if op in ("Not", "Neg") or (op == "Sub" and slot == 1):
            return _OpEffectOnMask(reverses=True)
        if op in traits.COMPARISONS:
            return _OpEffectOnMask(reverses=op.startswith("Less") == (slot == 0))
        rises_with_any_input = op in traits.APPLIES_MASK or op in ("And", "Or")
        rises_with_first_input = op in ("Div", "ReduceSum") or node.op in QDQ_OPS
        if rises_with_any_input or (rises_with_first_input and slot == 0) or pass_through_outputs(use):
            return _OpEffectOnMask(reverses=False)
        return None

    def _sign_if_huge_constant(self, value: Value) -> int:
        """-1 for a constant with a number of -1000 or less, 1 for a uniform one of 1000 or more, and else 0.

        Quantize and dequantize nodes are looked through. A quantised input whose range is that of an attention mask
        gives -1 too.
        """
        while value.node and value.producer_op in QDQ_OPS:
            value = value.node.inputs[0]
        if self.is_very_negative_constant(value):
            return -1
        if holds_additive_mask_numbers(self._facts.quant_parameter_reader, value):
            return -1
        return int((self._constants.uniform_number(value) or 0) >= MIN_MASK_MAGNITUDE)

    def _may_contain_mask(self, value: Value) -> bool:
        """Whether an attention mask may have been added into the value.

        It may if a constant of -1000 or less, a Mul by such a constant, or any model input reaches the value through
        ops that keep very negative numbers.
        """
        if value.node and value.producer_op == "Mul":
            return any(map(self.is_very_negative_constant, value.node.inputs))
        if value.stored_tensor is not None:
            return self.is_very_negative_constant(value)
        return value.is_model_input or any(map(self.may_be_masked, _mask_preserving_operands(value)))


def _masks_attention_scores(use: Use, source: _MaskDerivedValue) -> bool:
    """Whether this use makes attention ignore the positions at which the mask `source` is lowest."""
    is_mask_input = traits.op_record(use.node.op).settings.get(use.slot) == "mask"
    is_scores = equivalent_float_op(use.node) in traits.SOFTMAXES or maps_very_negative_to_zero(use)
    return is_mask_input or (source.is_mask and is_scores)


def _operands_without_quant_params(node: Node) -> list[Value]:
    """The operands of an op, without the scales and zero points of its quantised form."""
    return [each.quantized_tensor for each in quantizers_of(node) if each.integer_input_use] or node.inputs


def _mask_preserving_operands(value: Value) -> list[Value]:
    """The inputs of the value's producer that would pass an attention mask's very negative numbers into it."""
    return pass_through_inputs(value, KEEPS_MASK | {"LogSoftmax"})
