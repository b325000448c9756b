"""Range analysis: the numbers that each value can hold, worked out from constants, input types and ops.

*Data* means activations that have been rounded at run time, and so have that much noise anyway. They are assumed to be
of ordinary size; `ops/assumptions.py` has the figures.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from onnxlint.analysis.facts.constants import ConstantAnalysis
from onnxlint.analysis.facts.idioms.mask_flow import AttentionMaskFlow
from onnxlint.ir.constraints import cast_source, producing_constraint
from onnxlint.ir.flow import is_x_times_x
from onnxlint.ir.graph import STATE, TypeConstraint, Value
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS, HALVES, INT_RANGES, SIGNIFICANT_BITS
from onnxlint.ops import assumptions, traits, transfer
from onnxlint.ops.value_range import (
    ALL_DIGITS,
    INF,
    UNKNOWN,
    ValueRange,
    integer_range,
    overflow_limit,
    range_between,
    single_number_range,
    smallest_usable_magnitude,
    union_of_ranges,
)

_MOST_WEIGHTS_READ = 2**22  # elements; a larger 16-bit tensor is taken to span its type
_COARSEST = min(SIGNIFICANT_BITS.values())  # every float holds a bounded activation well enough


class RangeEstimate(NamedTuple):
    """The range of numbers that a value can hold, with the assumptions that the analysis makes about it.

    It may assume that the value is an activation of ordinary magnitude, or that it is the size of an axis.
    """

    range: ValueRange
    rounded_to_bits: int = ALL_DIGITS  # of data: the bits that it was rounded to
    smallest_assumed: float = 0.0  # of data: the smallest magnitude that matters
    is_size: bool = False

    @property
    def is_rounded_activation(self) -> bool:
        """Whether the value is an activation that already has the rounding error of some float type.

        A constant, count or size has none. Rounding the activation to as many bits again loses nothing more.
        """
        return self.rounded_to_bits < ALL_DIGITS

    @property
    def smallest_relevant_magnitude(self) -> float:
        """The smallest magnitude, other than zero, that a type has to be able to hold for this value."""
        return max(self.range.smallest, self.smallest_assumed)

    def is_rounded_as_coarsely_as(self, dtype: str) -> bool:
        """Whether the value has already been rounded at least as coarsely as this type would round it."""
        return self.rounded_to_bits <= SIGNIFICANT_BITS[dtype]

    def is_exact_in(self, dtype: str) -> bool:
        return self.range._replace(smallest=self.smallest_relevant_magnitude).is_exact_in(dtype)

    def may_overflow(self, dtype: str) -> bool:
        """Whether the value may be too large for this float type. An activation is allowed a small margin."""
        slack = assumptions.DATA_SLACK if self.is_rounded_activation else 0
        return self.range.peak > overflow_limit(dtype) * (1 + slack)

    def may_underflow(self, dtype: str) -> bool:
        """Whether the value may hold a number that affects the results, and is too close to zero for this type."""
        # Finer data may hold numbers that matter and that this type cannot tell from zero.
        is_finer = self.is_rounded_activation and not self.is_rounded_as_coarsely_as(dtype)
        smallest = self.range.min_distance_from_zero if is_finer else self.smallest_relevant_magnitude
        return smallest < smallest_usable_magnitude(dtype)

    def after_cast_to(self, dtype: str) -> "RangeEstimate":
        """The estimate after a Cast to this type.

        If the Cast rounds a value that may be near zero, the result is treated as an activation from then on.
        """
        if dtype not in FLOATS:
            return RangeEstimate(self.range.after_cast_to(dtype), is_size=self.is_size)
        is_unbounded = self.range.peak == INF and dtype != "float64"
        bounded = (
            self.range.clamp_to(-assumptions.LARGEST_DATA, assumptions.LARGEST_DATA) if is_unbounded else self.range
        )
        held, digits = self._replace(range=bounded.after_cast_to(dtype)), SIGNIFICANT_BITS[dtype]
        is_unrounded = dtype == "float64" or self.is_exact_in(dtype)
        # A constant, a size or a position does not become data, and coarser data stays as it is.
        if (
            is_unrounded
            or (self.smallest_relevant_magnitude and not self.is_rounded_activation)
            or self.rounded_to_bits < digits
        ):
            return held
        return held._replace(rounded_to_bits=digits, smallest_assumed=assumptions.SMALLEST_DATA)


_ANYTHING, _ZERO_OR_ONE = RangeEstimate(UNKNOWN), RangeEstimate(integer_range(0, 1))


def _estimate_op_result(op: str, result: ValueRange, operands: list[RangeEstimate]) -> RangeEstimate:
    """Build the estimate for an op's result from its range `result` and the estimates of its operands.

    The operands decide whether the result counts as an activation or as an axis size.
    """
    record = traits.op_record(op)
    kind, data = record.transfer, [operand for operand in operands if operand.is_rounded_activation]
    is_noise = kind in ("normal noise", "uniform noise") and result.high - result.low >= assumptions.SMALLEST_DATA
    is_compressed = kind in ("logarithm", "normalized") and result.peak < INF
    if record.bounds or is_noise or is_compressed:
        return RangeEstimate(result, _COARSEST, assumptions.SMALLEST_DATA)
    if kind == "total product" and operands and operands[0].is_size:
        return RangeEstimate(integer_range(0, assumptions.MOST_ELEMENTS))
    if kind == "size" or (operands and all(operand.is_size for operand in operands)):
        return _estimate_axis_size_result(op, result)
    if not data or (ordinary := _smallest_relevant_result_magnitude(op, operands)) is None:
        return RangeEstimate(result)
    return RangeEstimate(result, max(operand.rounded_to_bits for operand in data), ordinary)


def _estimate_axis_size_result(op: str, result: ValueRange) -> RangeEstimate:
    """The estimate for an axis size, or for the result of an op whose operands are all axis sizes."""
    kind = traits.op_record(op).transfer
    if kind == "quotient":
        ratio = range_between(1 / assumptions.LARGEST_SIZE_RATIO, assumptions.LARGEST_SIZE_RATIO)
        return RangeEstimate(result._replace(peak=ratio.peak, smallest=ratio.smallest))
    return RangeEstimate(result, is_size=kind in ("size", "picked", "largest", "least", "absolute"))


def _smallest_relevant_result_magnitude(op: str, operands: list[RangeEstimate]) -> float | None:
    """The smallest magnitude of the op's result that still matters, given that an operand is an activation.

    Anything smaller is lost in that activation's rounding error, and so may underflow. None if there is no rule for
    this op and these operands.
    """
    first, last = operands[0], operands[-1]
    if op in traits.COMMUTES_WITH_ROUNDING:
        return min(operand.smallest_relevant_magnitude for operand in operands)
    match traits.op_record(op).transfer:
        case "added" | "gated" if all(
            o.is_rounded_activation or o.range.peak <= assumptions.LARGEST_OFFSET for o in operands
        ):
            return max(operand.smallest_relevant_magnitude for operand in operands if operand.is_rounded_activation)
        case "product":
            return reduce(transfer.multiply_bounds, (operand.smallest_relevant_magnitude for operand in operands))
        case "quotient" if first.is_rounded_activation or last.range.min_distance_from_zero:
            return (
                transfer.multiply_bounds(first.smallest_relevant_magnitude, 1 / last.range.peak)
                if last.range.peak
                else 0.0
            )
        case "root":
            return math.sqrt(first.smallest_relevant_magnitude)
        case "power" if (exponent := last.range.single_number) is not None and 0 <= exponent < INF:
            return transfer.power_or_infinity(first.smallest_relevant_magnitude, exponent)
        case "power" | "inverse" if first.range.min_distance_from_zero and first.is_rounded_activation:
            return 0.0  # its range says how small it gets
        case "exponential":
            return 0.0
        case "mean" | "total":
            return first.smallest_relevant_magnitude
    return None


class RangeAnalysis:
    """Computes on request the range of numbers that each value can hold.

    `estimate(value)` returns that range as a `RangeEstimate`, with the assumptions behind it. The callback
    `held_in(value)` returns the type that a value is rounded to, or None if a fix may still widen it.
    """

    def __init__(
        self, constants: ConstantAnalysis, mask_flow: AttentionMaskFlow, held_in: Callable[[Value], str | None]
    ) -> None:
        self.constants, self.mask_flow, self.held_in = constants, mask_flow, held_in
        self.estimate = MemoizedValueFunction(_operands_determining_range, self._compute_estimate, _ANYTHING)

    def range_of(self, value: Value) -> ValueRange:
        """The bounds on the numbers that the value can hold."""
        return self.estimate(value).range

    def _compute_estimate(self, value: Value) -> RangeEstimate:
        dtype = self.held_in(value)
        if dtype == "bool":
            return _ZERO_OR_ONE
        if value.stored_tensor is not None and not self.constants.is_overridable(value):
            return self._estimate_stored_tensor(value)
        if self.mask_flow.is_binary_mask(value):
            return _ZERO_OR_ONE
        unrounded = self._estimate_before_rounding(value)
        if dtype in INT_RANGES and not unrounded.range.integral:  # a quotient or a Cast rounds towards zero
            unrounded = unrounded._replace(range=unrounded.range.union(single_number_range(0)))
        return unrounded.after_cast_to(dtype) if dtype else unrounded

    def _estimate_stored_tensor(self, value: Value) -> RangeEstimate:
        known, dtype = self.constants.known(value), value.stored_type or ""
        if known and not known.unread_tensors:
            return RangeEstimate(union_of_ranges(map(single_number_range, known.numbers)))
        assert value.stored_tensor is not None
        if not known or (dtype in HALVES and tensors.element_count(value.stored_tensor) > _MOST_WEIGHTS_READ):
            return _ANYTHING.after_cast_to(dtype)
        return RangeEstimate(
            union_of_ranges(map(single_number_range, self.constants.stored.range_preserving_sample(value)))
        )

    def _estimate_before_rounding(self, value: Value) -> RangeEstimate:
        """The estimate before the result is rounded to its type."""
        if source := cast_source(value):
            return self.estimate(source)
        if picking := _constraint_of_selecting_op(value):
            op, node = picking.op, picking.node
        elif value.node and value is value.node.outputs[0] and value.producer_op not in traits.PICKS:
            op, node = value.producer_op, value.node
        else:
            return _ANYTHING
        operands = [self.estimate(operand) for operand in _operands_determining_range(value)]
        result = transfer.result_range(op, node, [operand.range for operand in operands])
        if is_x_times_x(value):  # a square is never negative
            result = result.clamp_to(0, result.high)
        return _estimate_op_result(op, result, operands)


def _constraint_of_selecting_op(value: Value) -> TypeConstraint | None:
    """The type constraint of the value's producer, if that op only picks numbers from its operands.

    Gather and Where are such ops. None for any other, and for a loop's state, which may grow with each iteration.
    """
    constraint = producing_constraint(value)
    return constraint if constraint and constraint.kind != STATE and constraint.op in traits.PICKS else None


def _operands_determining_range(value: Value) -> list[Value]:
    """The values from whose ranges this value's range is computed."""
    if source := cast_source(value):
        return [source]
    if picking := _constraint_of_selecting_op(value):
        return picking.operands
    node = value.node
    return node.non_omitted_inputs if node and transfer.needs_operand_ranges(node.op) else []
