"""What is known of the numbers that a value can hold, and whether a type can hold them."""

import math
from collections.abc import Iterable
from enum import Enum, auto
from functools import reduce
from typing import NamedTuple

from onnxlint.model.dtypes import FLOATS, INT_RANGES, SIGNIFICANT_BITS

INF = math.inf
ALL_DIGITS = 64
_LARGEST = {"float16": 65504.0, "bfloat16": (2 - 2**-7) * 2.0**127, "float32": (2 - 2**-23) * 2.0**127, "float64": INF}
_SMALLEST_NORMAL = {"float16": 2.0**-14, "bfloat16": 2.0**-126, "float32": 2.0**-126, "float64": 0.0}
# A subnormal of this share of the smallest normal number still has 8 digits.
_USABLE_SUBNORMAL = 2.0**-3


class RangeFitsType(Enum):
    """Whether a type can hold the numbers of a range: yes, no or unknown."""

    YES = auto()
    NO = auto()
    UNKNOWN = auto()


class ValueRange(NamedTuple):
    """Bounds on the numbers that a value can hold, ignoring rounding and overflow. By default, no bounds."""

    low: float = -INF
    high: float = INF
    peak: float = INF  # the largest finite magnitude, which for a mask of 0 and -inf is 0
    smallest: float = 0.0  # the smallest magnitude but zero
    integral: bool = False
    digits: int = ALL_DIGITS  # the significant bits that its numbers need

    @property
    def single_number(self) -> float | None:
        """The only number in the range, if there is just one."""
        return self.low if self.low == self.high else None

    @property
    def min_distance_from_zero(self) -> float:
        """The smallest absolute value between the range's bounds. It is 0 if the range spans zero."""
        return max(self.low, -self.high, 0.0)

    def union(self, other: "ValueRange") -> "ValueRange":
        """The smallest range that holds both this one and the other."""
        return ValueRange(
            min(self.low, other.low),
            max(self.high, other.high),
            max(self.peak, other.peak),
            min(self.smallest, other.smallest),
            self.integral and other.integral,
            max(self.digits, other.digits),
        )

    def clamp_to(self, low: float, high: float) -> "ValueRange":
        """The range after its numbers are clamped to lie between `low` and `high`."""
        low, high = min(max(self.low, low), high), max(min(self.high, high), low)
        return self._replace(low=low, high=high, peak=min(self.peak, max(-low, high)))

    def after_cast_to(self, dtype: str) -> "ValueRange":
        """The range after a Cast to this type."""
        if dtype in INT_RANGES:
            return self._after_cast_to_integer(*INT_RANGES[dtype])
        if dtype not in FLOATS:
            return UNKNOWN
        limit = _LARGEST[dtype]
        held = self.clamp_to(-limit, limit) if self.peak > limit else self
        return held._replace(digits=min(self.digits, SIGNIFICANT_BITS[dtype]))

    def _after_cast_to_integer(self, low: int, high: int) -> "ValueRange":
        finite = self.clamp_to(-self.peak, self.peak)  # ONNX leaves an infinity undefined as an integer
        if finite.low < low or finite.high > high:  # it wraps
            return integer_range(low, high)
        whole = integer_range(math.trunc(finite.low), math.trunc(finite.high))
        return whole._replace(digits=min(self.digits, whole.digits))

    def classify_fit_in_type(self, dtype: str) -> RangeFitsType:
        """Whether the type can hold the range's numbers: YES, NO or UNKNOWN.

        A number fits unless it overflows, or is so close to zero that it loses its digits.
        """
        if dtype in INT_RANGES:
            low, high = INT_RANGES[dtype]
            if self.high < low or self.low > high:
                return RangeFitsType.NO
            return RangeFitsType.YES if low <= self.low and self.high <= high else RangeFitsType.UNKNOWN
        if self.peak <= _LARGEST[dtype] and self.smallest >= smallest_usable_magnitude(dtype):
            return RangeFitsType.YES
        return (
            RangeFitsType.NO
            if self.smallest > _LARGEST[dtype] or self.peak < smallest_usable_magnitude(dtype)
            else RangeFitsType.UNKNOWN
        )

    def is_exact_in(self, dtype: str) -> bool:
        """Whether the type holds every number in the range without rounding."""
        if dtype in INT_RANGES:
            return self.integral and self.classify_fit_in_type(dtype) == RangeFitsType.YES
        has_digits = self.digits <= SIGNIFICANT_BITS[dtype]
        return has_digits and self.peak <= _LARGEST[dtype] and self.smallest >= _SMALLEST_NORMAL[dtype]


UNKNOWN = ValueRange()


def overflow_limit(dtype: str) -> float:
    """The largest finite number of a float type. For float64 it is taken to be infinite."""
    return _LARGEST[dtype]


def smallest_normal(dtype: str) -> float:
    return _SMALLEST_NORMAL[dtype]


def smallest_usable_magnitude(dtype: str) -> float:
    """The smallest magnitude that a float type holds while losing no more than 3 of its significant bits."""
    return _SMALLEST_NORMAL[dtype] * _USABLE_SUBNORMAL


def range_between(low: float, high: float, smallest: float = 0.0) -> ValueRange:
    """The range of all numbers from `low` to `high`. A bound that is NaN, as from inf - inf, counts as unbounded."""
    low, high = -INF if math.isnan(low) else low, INF if math.isnan(high) else high
    return ValueRange(low, high, max(-low, high), max(smallest, low, -high))


def integer_range(low: float, high: float) -> ValueRange:
    """The range of the integers from `low` to `high`."""
    bounds = range_between(low, high, smallest=1.0)
    digits = max(int(bounds.peak) - 1, 1).bit_length() if bounds.peak < INF else ALL_DIGITS
    return bounds._replace(integral=True, digits=min(digits, ALL_DIGITS))


def single_number_range(number: float) -> ValueRange:
    """The range that holds only this number."""
    if math.isnan(number):
        return single_number_range(0.0)  # it stays NaN in every float type
    if not number or math.isinf(number):
        return ValueRange(number, number, 0.0, INF, integral=not number, digits=1)
    numerator = abs(number.as_integer_ratio()[0])
    digits = (numerator // (numerator & -numerator)).bit_length()
    return ValueRange(number, number, abs(number), abs(number), number == int(number), digits)


def union_of_ranges(ranges: Iterable[ValueRange]) -> ValueRange:
    """The smallest range that holds all of these ranges. If there are none, an unbounded range."""
    ranges = list(ranges)
    return reduce(ValueRange.union, ranges) if ranges else UNKNOWN
