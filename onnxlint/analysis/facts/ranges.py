"""Range analysis: the numbers that each value can hold, worked out from constants, input types and ops.

*Data* means activations that have been rounded at run time, and so have that much noise anyway. They are assumed to be
of ordinary size; `ops/assumptions.py` has the figures.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from onnxlint.analysis.facts.constants import Constants
from onnxlint.analysis.facts.idioms.mask_flow import MaskFlow
from onnxlint.ir.constraints import cast_source, constraint_of
from onnxlint.ir.flow import is_self_product
from onnxlint.ir.graph import STATE, Constraint, Value
from onnxlint.ir.memo import Memo
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS, HALVES, INT_RANGES, SIGNIFICANT_BITS
from onnxlint.ops import assumptions, traits, transfer
from onnxlint.ops.value_range import (
    ALL_DIGITS,
    INF,
    UNKNOWN,
    ValueRange,
    any_of,
    between,
    exactly,
    largest,
    smallest_usable_magnitude,
    whole_numbers,
)

_MOST_WEIGHTS_READ = 2**22  # elements; a larger 16-bit tensor is taken to span its type
_COARSEST = min(SIGNIFICANT_BITS.values())  # every float holds a bounded activation well enough


class Estimate(NamedTuple):
    """A value's range, with what is assumed of it: that it is data of ordinary size, or the size of an axis."""

    range: ValueRange
    rounded_to: int = ALL_DIGITS  # of data: the bits that it was rounded to
    ordinary: float = 0.0  # of data: the smallest magnitude that matters
    is_size: bool = False

    @property
    def is_data(self) -> bool:
        """Whether the value is an activation that some float type has rounded, unlike a constant, count or size.

        Rounding it again as coarsely loses nothing more.
        """
        return self.rounded_to < ALL_DIGITS

    @property
    def smallest(self) -> float:
        """The smallest magnitude, other than zero, that a type has to be able to hold for this value."""
        return max(self.range.smallest, self.ordinary)

    def is_data_in(self, dtype: str) -> bool:
        """Whether the value has already been rounded at least as coarsely as this type would round it."""
        return self.rounded_to <= SIGNIFICANT_BITS[dtype]

    def is_exact_in(self, dtype: str) -> bool:
        return self.range._replace(smallest=self.smallest).is_exact_in(dtype)

    def may_overflow(self, dtype: str) -> bool:
        """Whether a number may pass this type's limit. Data is allowed a little slack."""
        slack = assumptions.DATA_SLACK if self.is_data else 0
        return self.range.peak > largest(dtype) * (1 + slack)

    def may_underflow(self, dtype: str) -> bool:
        """Whether a number that matters may be too close to zero for this type."""
        # Finer data may hold numbers that matter and that this type cannot tell from zero.
        is_finer = self.is_data and not self.is_data_in(dtype)
        return (self.range.distance_from_zero if is_finer else self.smallest) < smallest_usable_magnitude(dtype)

    def held_in(self, dtype: str) -> "Estimate":
        """The estimate after a Cast to this type. A value that is rounded, and may lie near zero, becomes data."""
        if dtype not in FLOATS:
            return Estimate(self.range.held_in(dtype), is_size=self.is_size)
        is_unbounded = self.range.peak == INF and dtype != "float64"
        bounded = self.range.within(-assumptions.LARGEST_DATA, assumptions.LARGEST_DATA) if is_unbounded else self.range
        held, digits = self._replace(range=bounded.held_in(dtype)), SIGNIFICANT_BITS[dtype]
        is_unrounded = dtype == "float64" or self.is_exact_in(dtype)
        # A constant, a size or a position does not become data, and coarser data stays as it is.
        if is_unrounded or (self.smallest and not self.is_data) or self.rounded_to < digits:
            return held
        return held._replace(rounded_to=digits, ordinary=assumptions.SMALLEST_DATA)


_ANYTHING, _ZERO_OR_ONE = Estimate(UNKNOWN), Estimate(whole_numbers(0, 1))


def _estimate_result(op: str, result: ValueRange, operands: list[Estimate]) -> Estimate:
    """The estimate for an op's result, from its range and from what is assumed of the operands."""
    record = traits.record(op)
    kind, data = record.transfer, [operand for operand in operands if operand.is_data]
    is_noise = kind in ("normal noise", "uniform noise") and result.high - result.low >= assumptions.SMALLEST_DATA
    is_compressed = kind in ("logarithm", "normalized") and result.peak < INF
    if record.bounds or is_noise or is_compressed:
        return Estimate(result, _COARSEST, assumptions.SMALLEST_DATA)
    if kind == "total product" and operands and operands[0].is_size:
        return Estimate(whole_numbers(0, assumptions.MOST_ELEMENTS))
    if kind == "size" or (operands and all(operand.is_size for operand in operands)):
        return _estimate_from_sizes(op, result)
    if not data or (ordinary := _smallest_relevant_result(op, operands)) is None:
        return Estimate(result)
    return Estimate(result, max(operand.rounded_to for operand in data), ordinary)


def _estimate_from_sizes(op: str, result: ValueRange) -> Estimate:
    """The estimate for a size, or for what an op makes of sizes alone."""
    kind = traits.record(op).transfer
    if kind == "quotient":
        ratio = between(1 / assumptions.LARGEST_SIZE_RATIO, assumptions.LARGEST_SIZE_RATIO)
        return Estimate(result._replace(peak=ratio.peak, smallest=ratio.smallest))
    return Estimate(result, is_size=kind in ("size", "picked", "largest", "least", "absolute"))


def _smallest_relevant_result(op: str, operands: list[Estimate]) -> float | None:
    """The smallest magnitude of an op's result that must not underflow, where an operand is a rounded activation.

    Anything smaller is lost in that activation's rounding noise. None if the op gives no such bound.
    """
    first, last = operands[0], operands[-1]
    if op in traits.COMMUTES_WITH_ROUNDING:
        return min(operand.smallest for operand in operands)
    match traits.record(op).transfer:
        case "added" | "gated" if all(o.is_data or o.range.peak <= assumptions.LARGEST_OFFSET for o in operands):
            return max(operand.smallest for operand in operands if operand.is_data)
        case "product":
            return reduce(transfer.times, (operand.smallest for operand in operands))
        case "quotient" if first.is_data or last.range.distance_from_zero:
            return transfer.times(first.smallest, 1 / last.range.peak) if last.range.peak else 0.0
        case "root":
            return math.sqrt(first.smallest)
        case "power" if (exponent := last.range.number) is not None and 0 <= exponent < INF:
            return transfer.raised(first.smallest, exponent)
        case "power" | "inverse" if first.range.distance_from_zero and first.is_data:
            return 0.0  # its range says how small it gets
        case "exponential":
            return 0.0
        case "mean" | "total":
            return first.smallest
    return None


class Ranges:
    """Works out the range of each value on request. `estimate(value)` adds what is assumed of it.

    `held_in` gives the type that a value is rounded to, or None if a repair may yet widen it.
    """

    def __init__(self, constants: Constants, mask_flow: MaskFlow, held_in: Callable[[Value], str | None]) -> None:
        self.constants, self.mask_flow, self.held_in = constants, mask_flow, held_in
        self.estimate = Memo(_operands, self._derive_estimate, _ANYTHING)

    def of(self, value: Value) -> ValueRange:
        """The bounds on the numbers that the value can hold."""
        return self.estimate(value).range

    def _derive_estimate(self, value: Value) -> Estimate:
        dtype = self.held_in(value)
        if dtype == "bool":
            return _ZERO_OR_ONE
        if value.tensor is not None and not self.constants.is_overridable(value):
            return self._estimate_stored(value)
        if self.mask_flow.is_binary_mask(value):
            return _ZERO_OR_ONE
        unrounded = self._estimate_unrounded(value)
        if dtype in INT_RANGES and not unrounded.range.integral:  # a quotient or a Cast rounds towards zero
            unrounded = unrounded._replace(range=unrounded.range.join(exactly(0)))
        return unrounded.held_in(dtype) if dtype else unrounded

    def _estimate_stored(self, value: Value) -> Estimate:
        known, dtype = self.constants.known(value), value.stored_type or ""
        if known and not known.unread:
            return Estimate(any_of(map(exactly, known.numbers)))
        assert value.tensor is not None
        if not known or (dtype in HALVES and tensors.count(value.tensor) > _MOST_WEIGHTS_READ):
            return _ANYTHING.held_in(dtype)
        return Estimate(any_of(map(exactly, self.constants.stored.extremes(value))))

    def _estimate_unrounded(self, value: Value) -> Estimate:
        """The estimate before the result is rounded to its type."""
        if source := cast_source(value):
            return self.estimate(source)
        if picking := _picking_constraint(value):
            op, node = picking.op, picking.node
        elif value.node and value is value.node.outputs[0] and value.op not in traits.PICKS:
            op, node = value.op, value.node
        else:
            return _ANYTHING
        operands = [self.estimate(operand) for operand in _operands(value)]
        result = transfer.result_range(op, node, [operand.range for operand in operands])
        if is_self_product(value):  # a square is never negative
            result = result.within(0, result.high)
        return _estimate_result(op, result, operands)


def _picking_constraint(value: Value) -> Constraint | None:
    """The constraint of an op that makes this value by picking among its operands' numbers, if there is one.

    A loop's state does not count, as it may grow with each iteration.
    """
    constraint = constraint_of(value)
    return constraint if constraint and constraint.kind != STATE and constraint.op in traits.PICKS else None


def _operands(value: Value) -> list[Value]:
    """The values from whose ranges this value's range is computed."""
    if source := cast_source(value):
        return [source]
    if picking := _picking_constraint(value):
        return picking.operands
    node = value.node
    return node.given_inputs if node and transfer.reads_operands(node.op) else []
