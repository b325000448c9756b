"""How each op maps the ranges of its inputs to that of its first result. An op that is not here gives any number."""

import math
from collections.abc import Callable
from functools import reduce

from onnxlint.model.dtypes import SIGNIFICANT_BITS
from onnxlint.ops import traits
from onnxlint.ops.value_range import (
    ALL_DIGITS,
    INF,
    SMALLEST_DATA,
    UNKNOWN,
    ValueRange,
    any_of,
    between,
    exactly,
    whole_numbers,
)

LONGEST_AXIS = 2**24  # no tensor that fits in memory is longer, and float32 holds every size up to here
_MOST_ELEMENTS = 2**40
_MOST_LOPSIDED = 2**14  # the ratio of two dimensions, each of which may pass float16's limit
# Data that is shifted by no more than this is still data. A larger offset drowns its digits.
LARGEST_OFFSET = 16.0
_LARGEST_NORMALIZED = 2**8  # an element of a norm is at most the root of their number, here 65,536
_MOST_DEVIATIONS = 16  # no normal sample is further from its mean
_BOUNDED_DIGITS = min(SIGNIFICANT_BITS.values())  # a bounded activation is data, and every float holds it well enough

Transfer = Callable[[list[ValueRange]], ValueRange]
# An empty tensor has no number that could be wrong.
SIZE = whole_numbers(1, LONGEST_AXIS)._replace(is_size=True)


def result_range(op: str, inputs: list[ValueRange]) -> ValueRange:
    """`inputs` has an entry for each input that is given."""
    if op in traits.ARITHMETIC and (number := _computed(op, inputs)) is not None:
        return exactly(number)
    if transfer := _TRANSFERS.get(op):
        return transfer(inputs) if inputs else UNKNOWN
    return UNKNOWN


def noise_range(op: str, attribute: Callable[[str, float], float]) -> ValueRange:
    """For a random generator, from its attributes and their defaults."""
    if "Uniform" in op:
        low, high = attribute("low", 0.0), attribute("high", 1.0)
    else:
        mean, reach = attribute("mean", 0.0), _MOST_DEVIATIONS * abs(attribute("scale", 1.0))
        low, high = mean - reach, mean + reach
    return _bounded(low, high) if high - low >= SMALLEST_DATA else between(low, high)


def reads_ranges(op: str) -> bool:
    """Whether the result's range depends on those of the inputs."""
    return op in _TRANSFERS and op not in _BOUNDED


def _computed(op: str, inputs: list[ValueRange]) -> float | None:
    numbers = [operand.number for operand in inputs]
    try:
        return None if None in numbers else float(traits.ARITHMETIC[op](*numbers))
    except (ArithmeticError, ValueError, TypeError):
        return None


def _noise(*operands: ValueRange) -> int:
    return max((operand.rounded_to for operand in operands if operand.is_data), default=ALL_DIGITS)


def _negated(a: ValueRange) -> ValueRange:
    return a._replace(low=-a.high, high=-a.low, is_size=False)


def _absolute(a: ValueRange) -> ValueRange:
    return a._replace(low=a.distance_from_zero, high=max(-a.low, a.high))


def may_cancel(a: ValueRange, b: ValueRange) -> bool:
    """Whether a sum of the two can be smaller than its terms."""
    return bool(a.peak and b.peak) and (a.low < 0 < b.high or b.low < 0 < a.high)


def terms(op: str, inputs: list[ValueRange]) -> list[ValueRange]:
    """The operands of a sum or a difference, with the signs that they are added with."""
    return [inputs[0], *map(_negated, inputs[1:])] if op == "Sub" else inputs


def _sum(a: ValueRange, b: ValueRange) -> ValueRange:
    low, high = a.low + b.low, a.high + b.high
    total = whole_numbers(low, high) if a.integral and b.integral else between(low, high)
    total = total._replace(peak=min(total.peak, a.peak + b.peak))
    if not a.peak or not b.peak:  # a zero, or a mask of 0 and -inf
        return (b if not a.peak else a)._replace(low=total.low, high=total.high)
    if (a.is_data or b.is_data) and all(term.is_data or term.peak <= LARGEST_OFFSET for term in (a, b)):
        smallest = max(term.smallest for term in (a, b) if term.is_data)
        return total._replace(smallest=smallest, rounded_to=_noise(a, b))
    if not may_cancel(a, b):
        return total._replace(smallest=max(total.smallest, min(a.smallest, b.smallest)))
    return total


def _times(a: float, b: float) -> float:
    return a * b if a and b else 0.0


def _product(a: ValueRange, b: ValueRange) -> ValueRange:
    corners = [_times(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    # One digit is a power of two, which only moves the exponent.
    digits = a.digits + b.digits - (min(a.digits, b.digits) == 1)
    return ValueRange(
        min(corners),
        max(corners),
        _times(a.peak, b.peak),
        _times(a.smallest, b.smallest),
        a.integral and b.integral,
        min(digits, ALL_DIGITS),
        _noise(a, b),
    )


def _inverse(a: ValueRange) -> ValueRange:
    if not a.distance_from_zero:
        return UNKNOWN
    return between(1 / a.high, 1 / a.low)._replace(digits=1 if a.digits == 1 else ALL_DIGITS, rounded_to=a.rounded_to)


def _quotient(a: ValueRange, b: ValueRange) -> ValueRange:
    if a.is_size and b.is_size:
        return between(1 / _MOST_LOPSIDED, _MOST_LOPSIDED)
    return _product(a, _inverse(b))


def _raised(number: float, exponent: float) -> float:
    try:
        return math.pow(number, exponent)
    except OverflowError:
        return INF


def _power(base: ValueRange, exponent: float | None) -> ValueRange:
    if exponent is None or not math.isfinite(exponent):
        return UNKNOWN
    if exponent < 0:
        return _inverse(_power(base, -exponent))
    low, high = _raised(base.distance_from_zero, exponent), _raised(max(-base.low, base.high), exponent)
    is_signed = base.low < 0 and exponent % 2 == 1
    result = between(-high if is_signed else low, high, _raised(base.smallest, exponent))
    return result._replace(integral=base.integral and exponent % 1 == 0, rounded_to=base.rounded_to)


def _exponential(inputs: list[ValueRange]) -> ValueRange:
    result = between(_raised(math.e, inputs[0].low), _raised(math.e, inputs[0].high))
    return result._replace(rounded_to=inputs[0].rounded_to)


def _logarithm(inputs: list[ValueRange]) -> ValueRange:
    ends = (max(inputs[0].low, math.ulp(0)), min(max(inputs[0].high, math.ulp(0)), math.nextafter(INF, 0)))
    result = _bounded(*map(math.log, ends))
    return result if inputs[0].low > 0 else result._replace(low=-INF)


def _bounded(low: float, high: float) -> ValueRange:
    return between(low, high, SMALLEST_DATA)._replace(rounded_to=_BOUNDED_DIGITS)


def _normalized(inputs: list[ValueRange]) -> ValueRange:
    """A norm's inputs are its data, a scale, and perhaps a bias."""
    scale, bias = (*(operand.peak for operand in inputs[1:3]), 0.0, 0.0)[:2]
    peak = _LARGEST_NORMALIZED * scale + bias
    return _bounded(-peak, peak) if len(inputs) > 1 else UNKNOWN


def _gated(inputs: list[ValueRange]) -> ValueRange:
    """The operand times a gate between 0 and 1."""
    return inputs[0].join(exactly(0))._replace(integral=False, digits=ALL_DIGITS)


def _largest(inputs: list[ValueRange]) -> ValueRange:
    return any_of(inputs).within(max(operand.low for operand in inputs), INF)


def _least(inputs: list[ValueRange]) -> ValueRange:
    return any_of(inputs).within(-INF, min(operand.high for operand in inputs))


def _whole(inputs: list[ValueRange]) -> ValueRange:
    whole = whole_numbers(inputs[0].low - 1, inputs[0].high + 1)
    return whole._replace(digits=min(whole.digits, inputs[0].digits))


def _remainder(inputs: list[ValueRange]) -> ValueRange:
    bound = inputs[-1].peak
    return whole_numbers(-bound, bound) if all(operand.integral for operand in inputs) else between(-bound, bound)


def _mean(inputs: list[ValueRange]) -> ValueRange:
    data = inputs[0]
    return between(data.low, data.high, data.smallest if data.is_data else 0.0)._replace(rounded_to=data.rounded_to)


def _total(inputs: list[ValueRange]) -> ValueRange:
    count = whole_numbers(1, _MOST_ELEMENTS)
    return _product(inputs[0], count)._replace(smallest=min(inputs[0].smallest, 1.0))


def _product_of_sizes(inputs: list[ValueRange]) -> ValueRange:
    return whole_numbers(1, _MOST_ELEMENTS) if inputs[0].is_size else UNKNOWN


def _positions(inputs: list[ValueRange]) -> ValueRange:
    """Range gives numbers from its start towards its limit, and no more than an axis can hold."""
    if len(inputs) < 3:
        return UNKNOWN
    start, limit, step = inputs[:3]
    reach = LONGEST_AXIS * step.peak
    ends = start.join(limit).within(start.low - reach, start.high + reach)
    return whole_numbers(ends.low, ends.high) if start.integral and step.integral else between(ends.low, ends.high)


def _constantly(result: ValueRange) -> Transfer:
    return lambda _: result


_BOUNDED: dict[str, ValueRange] = {
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax", "BiasSoftmax"), _bounded(0, 1)),
    **dict.fromkeys(("Tanh", "Erf", "Sin", "Cos", "Softsign"), _bounded(-1, 1)),
    **dict.fromkeys(("Atan", "Asin", "Acos"), _bounded(-math.pi, math.pi)),
    **dict.fromkeys(("ArgMax", "ArgMin", "NonZero"), whole_numbers(0, LONGEST_AXIS)),
    **dict.fromkeys(("Hardmax", "EyeLike", "Bernoulli"), whole_numbers(0, 1)),
    **dict.fromkeys(("HannWindow", "HammingWindow", "BlackmanWindow"), _bounded(0, 1)),
    "Sign": whole_numbers(-1, 1),
    "Shape": SIZE,
    "SequenceLength": SIZE,
    "Size": whole_numbers(1, _MOST_ELEMENTS),
}
_TRANSFERS: dict[str, Transfer] = {
    **{op: _constantly(result) for op, result in _BOUNDED.items()},
    **dict.fromkeys(("Add", "Sum"), lambda inputs: reduce(_sum, inputs)),
    "Sub": lambda inputs: reduce(_sum, terms("Sub", inputs)),
    "Mul": lambda inputs: reduce(_product, inputs),
    "Div": lambda inputs: reduce(_quotient, inputs),
    "Pow": lambda inputs: _power(inputs[0], inputs[-1].number),
    "Sqrt": lambda inputs: _power(inputs[0], 0.5),
    "Reciprocal": lambda inputs: _inverse(inputs[0]),
    "Exp": _exponential,
    "Log": _logarithm,
    "Neg": lambda inputs: _negated(inputs[0]),
    "Abs": lambda inputs: _absolute(inputs[0]),
    "Relu": lambda inputs: _largest([inputs[0], exactly(0)]),
    "Max": _largest,
    "Min": _least,
    "Mod": _remainder,
    **dict.fromkeys(traits.ROUNDS_TO_WHOLE, _whole),
    **dict.fromkeys(traits.GATES, _gated),
    **dict.fromkeys(traits.AVERAGES, _mean),
    **dict.fromkeys(("ReduceSum", "CumSum"), _total),
    "ReduceProd": _product_of_sizes,
    "Range": _positions,
    **dict.fromkeys(traits.NORMS, _normalized),
}
