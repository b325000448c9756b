"""Transfer functions, which compute the range of an op's first output from the ranges of its operands.

An op's record in `catalog.py` names its function.

Each takes the node, for its attributes, and the range of each operand that is given. There is at least one.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Protocol

from onnxlint.ops import assumptions, traits
from onnxlint.ops.value_range import (
    ALL_DIGITS,
    INF,
    UNKNOWN,
    ValueRange,
    integer_range,
    range_between,
    single_number_range,
    union_of_ranges,
)


class NodeForRangeAnalysis(Protocol):
    """The attributes and methods that a node must offer so that its result's range can be computed."""

    op: str

    def int_attribute(self, name: str, default: int = 0) -> int: ...
    def float_attribute(self, name: str, default: float) -> float: ...
    def input(self, slot: int) -> object | None: ...


_OperandRanges = list[ValueRange]
_ZERO = single_number_range(0)


def result_range(op: str, node: NodeForRangeAnalysis, operands: _OperandRanges) -> ValueRange:
    """The range of the op's first output. `operands` may be empty unless `needs_operand_ranges(op)`."""
    record = traits.op_record(op)
    if record.bounds:
        return range_between(*record.bounds)
    if record.transfer is None or (needs_operand_ranges(op) and not operands):
        return UNKNOWN
    if record.compute and (number := _evaluate_if_single_numbers(record.compute, operands)) is not None:
        return single_number_range(number)
    return _TRANSFERS[record.transfer](node, operands)


def needs_operand_ranges(op: str) -> bool:
    """Whether the range of the op's result depends on the ranges of its operands."""
    return traits.op_record(op).transfer in _TRANSFERS_USING_OPERANDS


def may_cancel_in_sum(a: ValueRange, b: ValueRange) -> bool:
    """Whether a number from `a` and one from `b` can have opposite signs, and so cancel when added."""
    return bool(a.peak and b.peak) and (a.low < 0 < b.high or b.low < 0 < a.high)


def signed_term_ranges(op: str, operands: _OperandRanges) -> _OperandRanges:
    """The ranges of the terms that a sum adds up: its operands' ranges, with those that a Sub subtracts negated."""
    return [operands[0], *map(_negated_range, operands[1:])] if op == "Sub" else operands


def power_or_infinity(number: float, exponent: float) -> float:
    """`number` to the power of `exponent`, or infinity if that overflows."""
    try:
        return math.pow(number, exponent)
    except OverflowError:
        return INF


def multiply_bounds(a: float, b: float) -> float:
    """The product of two bounds, where zero times infinity is zero."""
    return a * b if a and b else 0.0


def _evaluate_if_single_numbers(compute: Callable[..., float], operands: _OperandRanges) -> float | None:
    """The op's result if each operand's range is a single number. None otherwise, or if the op is undefined there."""
    numbers = [operand.single_number for operand in operands]
    try:
        return None if None in numbers else float(compute(*numbers))
    except (ArithmeticError, ValueError, TypeError):
        return None


def _negated_range(a: ValueRange) -> ValueRange:
    return a._replace(low=-a.high, high=-a.low)


def _range_of_sum(a: ValueRange, b: ValueRange) -> ValueRange:
    low, high = a.low + b.low, a.high + b.high
    total = integer_range(low, high) if a.integral and b.integral else range_between(low, high)
    if not a.peak or not b.peak:  # a zero, or a mask of 0 and -inf
        return (b if not a.peak else a)._replace(low=total.low, high=total.high)
    smallest = 0.0 if may_cancel_in_sum(a, b) else min(a.smallest, b.smallest)
    return total._replace(peak=min(total.peak, a.peak + b.peak), smallest=max(total.smallest, smallest))


def _range_of_product(a: ValueRange, b: ValueRange) -> ValueRange:
    corners = [multiply_bounds(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    # One digit is a power of two, which only moves the exponent.
    digits = min(a.digits + b.digits - (min(a.digits, b.digits) == 1), ALL_DIGITS)
    peak, smallest = multiply_bounds(a.peak, b.peak), multiply_bounds(a.smallest, b.smallest)
    return ValueRange(min(corners), max(corners), peak, smallest, a.integral and b.integral, digits)


def _reciprocal_range(a: ValueRange) -> ValueRange:
    """The range of `1 / x` for `x` in the range `a`.

    The result's `peak`, its largest finite magnitude, ignores `x == 0`, since that gives infinity in every float type.
    """

    def reciprocal_or_infinity(number: float) -> float:
        return 1 / number if number else INF

    if a.low >= 0 or a.high < 0:
        low, high = reciprocal_or_infinity(a.high), reciprocal_or_infinity(a.low)
    else:
        low, high = -INF, INF
    peak = reciprocal_or_infinity(max(a.smallest, a.min_distance_from_zero))
    return ValueRange(low, high, peak, reciprocal_or_infinity(a.peak), digits=1 if a.digits == 1 else ALL_DIGITS)


def _power_range(base: ValueRange, exponent: float | None) -> ValueRange:
    if exponent is None or not math.isfinite(exponent):
        return UNKNOWN
    if exponent < 0:
        return _reciprocal_range(_power_range(base, -exponent))
    low = power_or_infinity(base.min_distance_from_zero, exponent)
    high = power_or_infinity(max(-base.low, base.high), exponent)
    is_signed = base.low < 0 and exponent % 2 == 1
    result = range_between(-high if is_signed else low, high, power_or_infinity(base.smallest, exponent))
    return result._replace(peak=power_or_infinity(base.peak, exponent), integral=base.integral and exponent % 1 == 0)


def _log_range(_: NodeForRangeAnalysis, operands: _OperandRanges) -> ValueRange:
    a, tiniest = operands[0], math.ulp(0)
    ends = (min(max(end, tiniest), math.nextafter(INF, 0)) for end in (max(a.low, min(a.smallest, 1)), a.high))
    result = range_between(*sorted(map(math.log, ends)))
    return result if a.low > 0 else result._replace(low=-INF)


def _normalization_range(_: NodeForRangeAnalysis, operands: _OperandRanges) -> ValueRange:
    """The range of a norm, whose operands are its data, a scale, and perhaps a bias."""
    if len(operands) < 2:
        return UNKNOWN
    peak = assumptions.LARGEST_NORMALIZED * operands[1].peak + sum(bias.peak for bias in operands[2:3])
    return range_between(-peak, peak)


def _gated_activation_range(_: NodeForRangeAnalysis, operands: _OperandRanges) -> ValueRange:
    """The range of a Gelu or the like: its operand, plus any bias, times a gate between 0 and 1."""
    ungated = reduce(_range_of_sum, operands).union(_ZERO)
    return ValueRange(ungated.low, ungated.high, ungated.peak)


def _max_op_range(operands: _OperandRanges) -> ValueRange:
    return union_of_ranges(operands).clamp_to(max(operand.low for operand in operands), INF)


def _min_op_range(operands: _OperandRanges) -> ValueRange:
    return union_of_ranges(operands).clamp_to(-INF, min(operand.high for operand in operands))


def _clip_range(node: NodeForRangeAnalysis, operands: _OperandRanges) -> ValueRange:
    """The range of a Clip, whose bounds are attributes before opset 11."""
    if not node.input(0):
        return UNKNOWN
    data, *given = operands
    low = given.pop(0) if node.input(1) else single_number_range(node.float_attribute("min", -INF))
    high = given.pop(0) if node.input(2) else single_number_range(node.float_attribute("max", INF))
    raised_to_low = data if low.high == -INF else _max_op_range([data, low])
    return raised_to_low if high.low == INF else _min_op_range([raised_to_low, high])


def _floor_ceil_round_range(_: NodeForRangeAnalysis, operands: _OperandRanges) -> ValueRange:
    whole = integer_range(operands[0].low - 1, operands[0].high + 1)
    return whole._replace(peak=min(whole.peak, operands[0].peak + 1), digits=min(whole.digits, operands[0].digits))


def _mod_range(_: NodeForRangeAnalysis, operands: _OperandRanges) -> ValueRange:
    bound = max(-operands[-1].low, operands[-1].high)
    return (
        integer_range(-bound, bound) if all(operand.integral for operand in operands) else range_between(-bound, bound)
    )


def _mean_range(node: NodeForRangeAnalysis, operands: _OperandRanges) -> ValueRange:
    data = operands[0].union(_ZERO) if node.int_attribute("count_include_pad") else operands[0]
    return range_between(data.low, data.high)._replace(peak=data.peak)


def _axis_sum_range(_: NodeForRangeAnalysis, operands: _OperandRanges) -> ValueRange:
    """The range of a sum along an axis. It includes 0, which an exclusive CumSum starts with."""
    term = operands[0]
    total = _range_of_product(term, integer_range(0, assumptions.MOST_ELEMENTS))
    smallest = float(term.integral) if may_cancel_in_sum(term, term) else term.smallest
    digits = integer_range(0, total.peak).digits if term.integral else ALL_DIGITS
    return total._replace(smallest=smallest, digits=digits)


def _bounds_of_range_op_output(_: NodeForRangeAnalysis, operands: _OperandRanges) -> ValueRange:
    """The bounds on a Range op's output: from its start towards its limit.

    The op is assumed to take no more steps than the longest plausible axis has elements.
    """
    if len(operands) < 3:
        return UNKNOWN
    start, limit, step = operands[:3]
    reach = assumptions.LONGEST_AXIS * step.peak
    ends = start.union(limit).clamp_to(start.low - reach, start.high + reach)
    return (
        integer_range(ends.low, ends.high) if start.integral and step.integral else range_between(ends.low, ends.high)
    )


def _random_normal_range(node: NodeForRangeAnalysis, _: _OperandRanges) -> ValueRange:
    mean, reach = node.float_attribute("mean", 0), assumptions.MOST_DEVIATIONS * abs(node.float_attribute("scale", 1))
    return range_between(mean - reach, mean + reach)


_Transfer = Callable[[NodeForRangeAnalysis, _OperandRanges], ValueRange]
_TRANSFERS_USING_OPERANDS: dict[str, _Transfer] = {
    "picked": lambda _, operands: union_of_ranges(operands),
    "padded": lambda node, operands: union_of_ranges(
        [*operands, single_number_range(node.float_attribute("value", 0))]
    ),  # up to opset 10
    "clipped": _clip_range,
    "largest": lambda _, operands: _max_op_range(operands),
    "least": lambda _, operands: _min_op_range(operands),
    "rectified": lambda _, operands: _max_op_range([operands[0], _ZERO]),
    "negated": lambda _, operands: _negated_range(operands[0]),
    "absolute": lambda _, a: a[0]._replace(low=a[0].min_distance_from_zero, high=max(-a[0].low, a[0].high)),
    "whole": _floor_ceil_round_range,
    "added": lambda node, operands: reduce(_range_of_sum, signed_term_ranges(node.op, operands)),
    "product": lambda _, operands: reduce(_range_of_product, operands),
    "quotient": lambda _, operands: _range_of_product(operands[0], _reciprocal_range(operands[-1])),
    "inverse": lambda _, operands: _reciprocal_range(operands[0]),
    "remainder": _mod_range,
    "power": lambda _, operands: _power_range(operands[0], operands[-1].single_number),
    "root": lambda _, operands: _power_range(operands[0], 0.5),
    "exponential": lambda _, a: range_between(
        power_or_infinity(math.e, a[0].low), power_or_infinity(math.e, a[0].high)
    ),
    "logarithm": _log_range,
    "gated": _gated_activation_range,
    "normalized": _normalization_range,
    "mean": _mean_range,
    "total": _axis_sum_range,
    "total product": lambda _, a: integer_range(-INF, INF) if a[0].integral else UNKNOWN,
    "positions": _bounds_of_range_op_output,
}
_TRANSFERS: dict[str, _Transfer] = {
    **_TRANSFERS_USING_OPERANDS,
    **dict.fromkeys(("size", "index"), lambda *_: integer_range(0, assumptions.LONGEST_AXIS)),
    "element count": lambda *_: integer_range(0, assumptions.MOST_ELEMENTS),
    "zero or one": lambda *_: integer_range(0, 1),
    "sign": lambda *_: integer_range(-1, 1),
    "normal noise": _random_normal_range,
    "uniform noise": lambda node, _: range_between(
        *sorted((node.float_attribute("low", 0), node.float_attribute("high", 1)))
    ),
}
