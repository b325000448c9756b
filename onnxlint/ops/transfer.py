"""Transfer functions: from the ranges of an op's operands to that of its first result. Records name them.

Each takes the node, for its attributes, and the range of each operand that is given. There is at least one.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Protocol

from onnxlint.ops import assumptions, traits
from onnxlint.ops.value_range import ALL_DIGITS, INF, UNKNOWN, ValueRange, any_of, between, exactly, whole_numbers


class Attributes(Protocol):
    """The parts of a node that the range of its result depends on."""

    op: str

    def integer(self, name: str, default: int = 0) -> int: ...
    def number(self, name: str, default: float) -> float: ...
    def input(self, slot: int) -> object | None: ...


_OperandRanges = list[ValueRange]
_ZERO = exactly(0)


def result_range(op: str, node: Attributes, operands: _OperandRanges) -> ValueRange:
    """The range of the op's first result. `operands` may be empty unless the op `reads_operands`."""
    record = traits.record(op)
    if record.bounds:
        return between(*record.bounds)
    if record.transfer is None or (reads_operands(op) and not operands):
        return UNKNOWN
    if record.compute and (number := _folded(record.compute, operands)) is not None:
        return exactly(number)
    return _TRANSFERS[record.transfer](node, operands)


def reads_operands(op: str) -> bool:
    """Whether the range of the op's result depends on the ranges of its operands."""
    return traits.record(op).transfer in _OF_OPERANDS


def may_cancel(a: ValueRange, b: ValueRange) -> bool:
    """Whether numbers from the two ranges can have opposite signs, so that their sum is smaller than they are."""
    return bool(a.peak and b.peak) and (a.low < 0 < b.high or b.low < 0 < a.high)


def terms(op: str, operands: _OperandRanges) -> _OperandRanges:
    """The operands of a sum or a difference, with the signs that they are added with."""
    return [operands[0], *map(_negated, operands[1:])] if op == "Sub" else operands


def raised(number: float, exponent: float) -> float:
    """`number` to the power of `exponent`, or infinity if that overflows."""
    try:
        return math.pow(number, exponent)
    except OverflowError:
        return INF


def times(a: float, b: float) -> float:
    """The product of two bounds, where zero times infinity is zero."""
    return a * b if a and b else 0.0


def _folded(compute: Callable[..., float], operands: _OperandRanges) -> float | None:
    numbers = [operand.number for operand in operands]
    try:
        return None if None in numbers else float(compute(*numbers))
    except (ArithmeticError, ValueError, TypeError):
        return None


def _negated(a: ValueRange) -> ValueRange:
    return a._replace(low=-a.high, high=-a.low)


def _sum(a: ValueRange, b: ValueRange) -> ValueRange:
    low, high = a.low + b.low, a.high + b.high
    total = whole_numbers(low, high) if a.integral and b.integral else between(low, high)
    if not a.peak or not b.peak:  # a zero, or a mask of 0 and -inf
        return (b if not a.peak else a)._replace(low=total.low, high=total.high)
    smallest = 0.0 if may_cancel(a, b) else min(a.smallest, b.smallest)
    return total._replace(peak=min(total.peak, a.peak + b.peak), smallest=max(total.smallest, smallest))


def _product(a: ValueRange, b: ValueRange) -> ValueRange:
    corners = [times(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    # One digit is a power of two, which only moves the exponent.
    digits = min(a.digits + b.digits - (min(a.digits, b.digits) == 1), ALL_DIGITS)
    peak, smallest = times(a.peak, b.peak), times(a.smallest, b.smallest)
    return ValueRange(min(corners), max(corners), peak, smallest, a.integral and b.integral, digits)


def _inverse(a: ValueRange) -> ValueRange:
    """The range of 1 / a. A zero gives an infinity in every float type, so only the other numbers bound the peak."""

    def inverted(number: float) -> float:
        return 1 / number if number else INF

    low, high = (inverted(a.high), inverted(a.low)) if a.low >= 0 or a.high < 0 else (-INF, INF)
    peak = inverted(max(a.smallest, a.distance_from_zero))
    return ValueRange(low, high, peak, inverted(a.peak), digits=1 if a.digits == 1 else ALL_DIGITS)


def _power(base: ValueRange, exponent: float | None) -> ValueRange:
    if exponent is None or not math.isfinite(exponent):
        return UNKNOWN
    if exponent < 0:
        return _inverse(_power(base, -exponent))
    low, high = raised(base.distance_from_zero, exponent), raised(max(-base.low, base.high), exponent)
    is_signed = base.low < 0 and exponent % 2 == 1
    result = between(-high if is_signed else low, high, raised(base.smallest, exponent))
    return result._replace(peak=raised(base.peak, exponent), integral=base.integral and exponent % 1 == 0)


def _logarithm(_: Attributes, operands: _OperandRanges) -> ValueRange:
    a, tiniest = operands[0], math.ulp(0)
    ends = (min(max(end, tiniest), math.nextafter(INF, 0)) for end in (max(a.low, min(a.smallest, 1)), a.high))
    result = between(*sorted(map(math.log, ends)))
    return result if a.low > 0 else result._replace(low=-INF)


def _normalized(_: Attributes, operands: _OperandRanges) -> ValueRange:
    """The range of a norm, whose operands are its data, a scale, and perhaps a bias."""
    if len(operands) < 2:
        return UNKNOWN
    peak = assumptions.LARGEST_NORMALIZED * operands[1].peak + sum(bias.peak for bias in operands[2:3])
    return between(-peak, peak)


def _gated(_: Attributes, operands: _OperandRanges) -> ValueRange:
    """The range of a Gelu or the like: its operand, plus any bias, times a gate between 0 and 1."""
    ungated = reduce(_sum, operands).join(_ZERO)
    return ValueRange(ungated.low, ungated.high, ungated.peak)


def _largest(operands: _OperandRanges) -> ValueRange:
    return any_of(operands).within(max(operand.low for operand in operands), INF)


def _least(operands: _OperandRanges) -> ValueRange:
    return any_of(operands).within(-INF, min(operand.high for operand in operands))


def _clipped(node: Attributes, operands: _OperandRanges) -> ValueRange:
    """The range of a Clip, whose bounds are attributes before opset 11."""
    if not node.input(0):
        return UNKNOWN
    data, *given = operands
    low = given.pop(0) if node.input(1) else exactly(node.number("min", -INF))
    high = given.pop(0) if node.input(2) else exactly(node.number("max", INF))
    raised_to_low = data if low.high == -INF else _largest([data, low])
    return raised_to_low if high.low == INF else _least([raised_to_low, high])


def _rounded_to_whole(_: Attributes, operands: _OperandRanges) -> ValueRange:
    whole = whole_numbers(operands[0].low - 1, operands[0].high + 1)
    return whole._replace(peak=min(whole.peak, operands[0].peak + 1), digits=min(whole.digits, operands[0].digits))


def _remainder(_: Attributes, operands: _OperandRanges) -> ValueRange:
    bound = max(-operands[-1].low, operands[-1].high)
    return whole_numbers(-bound, bound) if all(operand.integral for operand in operands) else between(-bound, bound)


def _mean(node: Attributes, operands: _OperandRanges) -> ValueRange:
    data = operands[0].join(_ZERO) if node.integer("count_include_pad") else operands[0]
    return between(data.low, data.high)._replace(peak=data.peak)


def _total(_: Attributes, operands: _OperandRanges) -> ValueRange:
    """The range of a sum along an axis. It may have no terms, as an exclusive running sum starts with none."""
    term = operands[0]
    total = _product(term, whole_numbers(0, assumptions.MOST_ELEMENTS))
    smallest = float(term.integral) if may_cancel(term, term) else term.smallest
    digits = whole_numbers(0, total.peak).digits if term.integral else ALL_DIGITS
    return total._replace(smallest=smallest, digits=digits)


def _positions(_: Attributes, operands: _OperandRanges) -> ValueRange:
    """The range of a Range op: from its start towards its limit, with no more steps than an axis can hold."""
    if len(operands) < 3:
        return UNKNOWN
    start, limit, step = operands[:3]
    reach = assumptions.LONGEST_AXIS * step.peak
    ends = start.join(limit).within(start.low - reach, start.high + reach)
    return whole_numbers(ends.low, ends.high) if start.integral and step.integral else between(ends.low, ends.high)


def _normal_noise(node: Attributes, _: _OperandRanges) -> ValueRange:
    mean, reach = node.number("mean", 0), assumptions.MOST_DEVIATIONS * abs(node.number("scale", 1))
    return between(mean - reach, mean + reach)


_Transfer = Callable[[Attributes, _OperandRanges], ValueRange]
_OF_OPERANDS: dict[str, _Transfer] = {
    "picked": lambda _, operands: any_of(operands),
    "padded": lambda node, operands: any_of([*operands, exactly(node.number("value", 0))]),  # up to opset 10
    "clipped": _clipped,
    "largest": lambda _, operands: _largest(operands),
    "least": lambda _, operands: _least(operands),
    "rectified": lambda _, operands: _largest([operands[0], _ZERO]),
    "negated": lambda _, operands: _negated(operands[0]),
    "absolute": lambda _, a: a[0]._replace(low=a[0].distance_from_zero, high=max(-a[0].low, a[0].high)),
    "whole": _rounded_to_whole,
    "added": lambda node, operands: reduce(_sum, terms(node.op, operands)),
    "product": lambda _, operands: reduce(_product, operands),
    "quotient": lambda _, operands: _product(operands[0], _inverse(operands[-1])),
    "inverse": lambda _, operands: _inverse(operands[0]),
    "remainder": _remainder,
    "power": lambda _, operands: _power(operands[0], operands[-1].number),
    "root": lambda _, operands: _power(operands[0], 0.5),
    "exponential": lambda _, a: between(raised(math.e, a[0].low), raised(math.e, a[0].high)),
    "logarithm": _logarithm,
    "gated": _gated,
    "normalized": _normalized,
    "mean": _mean,
    "total": _total,
    "total product": lambda _, a: whole_numbers(-INF, INF) if a[0].integral else UNKNOWN,
    "positions": _positions,
}
_TRANSFERS: dict[str, _Transfer] = {
    **_OF_OPERANDS,
    **dict.fromkeys(("size", "index"), lambda *_: whole_numbers(0, assumptions.LONGEST_AXIS)),
    "element count": lambda *_: whole_numbers(0, assumptions.MOST_ELEMENTS),
    "zero or one": lambda *_: whole_numbers(0, 1),
    "sign": lambda *_: whole_numbers(-1, 1),
    "normal noise": _normal_noise,
    "uniform noise": lambda node, _: between(*sorted((node.number("low", 0), node.number("high", 1)))),
}
