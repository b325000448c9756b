"""What is assumed of a value beside its range: that it is data of ordinary size, or the size of an axis."""

import math
from functools import reduce
from typing import NamedTuple

from onnxlint.model.dtypes import FLOATS, SIGNIFICANT_BITS
from onnxlint.ops import assumptions, traits, transfer
from onnxlint.ops.value_range import ALL_DIGITS, INF, ValueRange, between, largest, least, whole_numbers

_COARSEST = min(SIGNIFICANT_BITS.values())  # every float holds a bounded activation well enough


class Estimate(NamedTuple):
    range: ValueRange
    rounded_to: int = ALL_DIGITS  # of data: the bits that it was rounded to
    ordinary: float = 0.0  # of data: the smallest magnitude that matters
    is_size: bool = False

    @property
    def is_data(self) -> bool:
        """Whether the value has been rounded at run time, and so has that much noise anyway."""
        return self.rounded_to < ALL_DIGITS

    @property
    def smallest(self) -> float:
        """The smallest magnitude that matters."""
        return max(self.range.smallest, self.ordinary)

    def is_data_in(self, dtype: str) -> bool:
        """Whether it already has the noise that rounding to this type would add."""
        return self.rounded_to <= SIGNIFICANT_BITS[dtype]

    def is_exact_in(self, dtype: str) -> bool:
        return self.range._replace(smallest=self.smallest).is_exact_in(dtype)

    def may_overflow(self, dtype: str) -> bool:
        return self.range.peak > largest(dtype) * (1 + assumptions.DATA_SLACK * self.is_data)

    def may_underflow(self, dtype: str) -> bool:
        # Finer data may hold numbers that matter and that this type cannot tell from zero.
        is_finer = self.is_data and not self.is_data_in(dtype)
        return (self.range.distance_from_zero if is_finer else self.smallest) < least(dtype)

    def held_in(self, dtype: str) -> "Estimate":
        """The estimate after a Cast to this type. Rounding makes data of what may lie anywhere near zero."""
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


def of_result(op: str, result: ValueRange, operands: list[Estimate]) -> Estimate:
    """What the assumptions about an op's operands say of its result, whose range the transfer function has given."""
    record = traits.record(op)
    kind, data = record.transfer, [operand for operand in operands if operand.is_data]
    is_noise = kind in ("normal noise", "uniform noise") and result.high - result.low >= assumptions.SMALLEST_DATA
    if record.bounds or is_noise or (kind in ("logarithm", "normalized") and result.peak < INF):
        return Estimate(result, _COARSEST, assumptions.SMALLEST_DATA)
    if kind == "total product" and operands and operands[0].is_size:
        return Estimate(whole_numbers(0, assumptions.MOST_ELEMENTS))
    if kind == "size" or (operands and all(operand.is_size for operand in operands)):
        return _of_sizes(op, result)
    if not data or (ordinary := _ordinary_result(op, operands)) is None:
        return Estimate(result)
    return Estimate(result, max(operand.rounded_to for operand in data), ordinary)


def _of_sizes(op: str, result: ValueRange) -> Estimate:
    """The estimate for a size, or for what an op makes of sizes alone."""
    kind = traits.record(op).transfer
    if kind == "quotient":
        ratio = between(1 / assumptions.MOST_LOPSIDED, assumptions.MOST_LOPSIDED)
        return Estimate(result._replace(peak=ratio.peak, smallest=ratio.smallest))
    return Estimate(result, is_size=kind in ("size", "picked", "largest", "least", "absolute"))


def _ordinary_result(op: str, operands: list[Estimate]) -> float | None:
    """The smallest magnitude that matters in what an op makes of data. None if the result is no longer data."""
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
