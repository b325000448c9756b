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
# Data passes through zero, and there its absolute error is what counts. So it is taken to begin here, which lets
# float16 data be scaled down by the root of any size.
SMALLEST_DATA = 2.0**-5
# Data in a type with a wide exponent stays far from that type's limit: even its square fits.
_LARGEST_DATA = 1e15
# Data may be shifted by this share of the limit. It then overflows only where it was about to.
_SLACK = 1 / 16


class Fits(Enum):
    YES = auto()
    NO = auto()
    UNKNOWN = auto()


class ValueRange(NamedTuple):
    """The defaults say nothing."""

    low: float = -INF
    high: float = INF
    peak: float = INF  # the largest finite magnitude, which for a mask of 0 and -inf is 0
    smallest: float = 0.0  # the smallest magnitude but zero; for data, the smallest that matters
    integral: bool = False
    digits: int = ALL_DIGITS  # the significant bits that its numbers need
    rounded_to: int = ALL_DIGITS  # for data: the bits that it was rounded to, and so the noise that it has anyway
    is_size: bool = False  # of one dimension

    @property
    def is_data(self) -> bool:
        return self.rounded_to < ALL_DIGITS

    def is_data_in(self, dtype: str) -> bool:
        """Whether it already has the noise that rounding to this type would add."""
        return self.rounded_to <= SIGNIFICANT_BITS[dtype]

    @property
    def number(self) -> float | None:
        return self.low if self.low == self.high else None

    @property
    def distance_from_zero(self) -> float:
        return max(self.low, -self.high, 0.0)

    def join(self, other: "ValueRange") -> "ValueRange":
        """The range of a value that may be either."""
        noise = [side.rounded_to for side in (self, other) if side.is_data]
        return ValueRange(
            min(self.low, other.low),
            max(self.high, other.high),
            max(self.peak, other.peak),
            min(self.smallest, other.smallest),
            self.integral and other.integral,
            max(self.digits, other.digits),
            max(noise, default=ALL_DIGITS),
            self.is_size and other.is_size,
        )

    def within(self, low: float, high: float) -> "ValueRange":
        low, high = min(max(self.low, low), high), max(min(self.high, high), low)
        return self._replace(low=low, high=high, peak=min(self.peak, max(-low, high)))

    def rounded(self, dtype: str) -> "ValueRange":
        """The range once the value is held in this type."""
        if dtype in INT_RANGES:
            return self._truncated(*INT_RANGES[dtype])
        if dtype not in FLOATS:
            return UNKNOWN
        digits = SIGNIFICANT_BITS[dtype]
        if self.is_exact_in(dtype) or dtype == "float64":
            return self._replace(digits=min(self.digits, digits))
        limit = _LARGEST[dtype] if self.peak < INF else min(_LARGEST[dtype], _LARGEST_DATA)
        held = self.within(-limit, limit) if self.peak > limit else self
        # A constant, a size or a position does not become data, and coarser data stays as it is.
        if (self.smallest and not self.is_data) or self.rounded_to < digits:
            return held._replace(digits=digits)
        return held._replace(digits=digits, rounded_to=digits, smallest=SMALLEST_DATA)

    def _truncated(self, low: int, high: int) -> "ValueRange":
        if self.low < low or self.high > high:  # it wraps
            return whole_numbers(low, high)
        whole = whole_numbers(math.trunc(self.low), math.trunc(self.high))
        return whole._replace(is_size=self.is_size, digits=min(self.digits, whole.digits))

    def fits(self, dtype: str) -> Fits:
        """Whether no number overflows the type, or comes so close to zero that it loses its digits."""
        if dtype in INT_RANGES:
            low, high = INT_RANGES[dtype]
            if self.high < low or self.low > high:
                return Fits.NO
            return Fits.YES if low <= self.low and self.high <= high else Fits.UNKNOWN
        if not self.may_overflow(dtype) and not self.may_underflow(dtype):
            return Fits.YES
        is_outside = self.distance_from_zero > _LARGEST[dtype] or 0 < self.peak < least(dtype)
        return Fits.NO if is_outside else Fits.UNKNOWN

    def may_overflow(self, dtype: str) -> bool:
        return self.peak > _LARGEST[dtype] * (1 + _SLACK * self.is_data)

    def may_underflow(self, dtype: str) -> bool:
        # Finer data may hold numbers that matter and that this type cannot tell from zero.
        is_finer = self.is_data and not self.is_data_in(dtype)
        return (self.distance_from_zero if is_finer else self.smallest) < least(dtype)

    def is_exact_in(self, dtype: str) -> bool:
        if dtype in INT_RANGES:
            return self.integral and self.fits(dtype) == Fits.YES
        has_digits = self.digits <= SIGNIFICANT_BITS[dtype]
        return has_digits and self.peak <= _LARGEST[dtype] and self.smallest >= _SMALLEST_NORMAL[dtype]


UNKNOWN = ValueRange()


def largest(dtype: str) -> float:
    return _LARGEST[dtype]


def smallest_normal(dtype: str) -> float:
    return _SMALLEST_NORMAL[dtype]


def least(dtype: str) -> float:
    return _SMALLEST_NORMAL[dtype] * _USABLE_SUBNORMAL


def between(low: float, high: float, smallest: float = 0.0) -> ValueRange:
    """A NaN, as from inf - inf, is no bound."""
    low, high = -INF if math.isnan(low) else low, INF if math.isnan(high) else high
    return ValueRange(low, high, max(-low, high), max(smallest, low, -high))


def whole_numbers(low: float, high: float) -> ValueRange:
    bounds = between(low, high, smallest=1.0)
    digits = max(int(bounds.peak) - 1, 1).bit_length() if bounds.peak < INF else ALL_DIGITS
    return bounds._replace(integral=True, digits=min(digits, ALL_DIGITS))


def exactly(number: float) -> ValueRange:
    if math.isnan(number):
        return exactly(0.0)  # it stays NaN in every float type
    if not number or math.isinf(number):
        return ValueRange(number, number, 0.0, INF, integral=not number, digits=1)
    numerator = abs(number.as_integer_ratio()[0])
    digits = (numerator // (numerator & -numerator)).bit_length()
    return ValueRange(number, number, abs(number), abs(number), number == int(number), digits)


def any_of(ranges: Iterable[ValueRange]) -> ValueRange:
    ranges = list(ranges)
    return reduce(ValueRange.join, ranges) if ranges else UNKNOWN
