"""What a value loses, beyond its last digits, if it is converted to another type."""

from enum import Enum, auto

from onnxlint.facts.facts import Facts
from onnxlint.facts.idioms.quantizers import quantized_origin
from onnxlint.facts.rounding import Fit
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import ALL_FLOATS, BITS, FLOATS, INTS, NUMBERS, holds

# Smaller integers would be the bit patterns of subnormal floats, which no weight is.
_SMALLEST_HALF_PATTERN, _SMALLEST_FLOAT_PATTERN = 2**10, 2**23


class Loss(Enum):
    SCALE = auto()  # it is quantised
    SIGN = auto()  # of a quantised type
    CONSTANT = auto()  # a number in the file does not fit
    FRACTION = auto()
    HIGH_BITS = auto()


def loss(facts: Facts, value: Value, source: str, target: str) -> Loss | None:
    """What converting the value from `source` to `target` would lose, or None if that is only rounding."""
    if source in INTS and source != target and quantized_origin(value):
        return Loss.SCALE if target in FLOATS else Loss.SIGN
    if source not in NUMBERS or holds(target, source) or target == "bool":
        return None
    if (fit := facts.constants.fit(value, target)) is not None:
        return None if fit <= Fit.ROUNDED else Loss.CONSTANT
    if target in FLOATS or facts.is_retypable(value, target):
        return None
    return Loss.FRACTION if source in FLOATS else Loss.HIGH_BITS


def has_width_of(integer: str, float_: str) -> bool:
    """Whether an integer type could hold a float type's bit patterns."""
    return integer in INTS and float_ in ALL_FLOATS and BITS[integer] == BITS[float_]


def looks_like_bits(facts: Facts, value: Value, integer: str, float_: str) -> bool:
    """Whether an integer constant's numbers are what the bit patterns of floats would be."""
    if not has_width_of(integer, float_) or not (known := facts.constants.known(value)):
        return False
    if BITS[integer] > 16 and integer.startswith("int") and facts.is_scalar(value):
        return False  # a large literal
    smallest = _SMALLEST_FLOAT_PATTERN if BITS[integer] > 16 else _SMALLEST_HALF_PATTERN
    return bool(known.unread) or any(abs(number) >= smallest for number in known.numbers)
