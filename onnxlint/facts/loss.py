"""What a value loses, beyond its last digits, if it is converted to another type."""

from enum import Enum, auto

from onnxlint.facts.facts import Facts
from onnxlint.facts.rounding import Fit
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import FLOATS, INTS, NUMBERS, holds
from onnxlint.ops import traits


class Loss(Enum):
    SCALE = auto()  # it is quantised
    CONSTANT = auto()  # a number in the file does not fit
    FRACTION = auto()
    HIGH_BITS = auto()


def loss(facts: Facts, value: Value, source: str, target: str) -> Loss | None:
    if source in INTS and target in FLOATS and traits.quantizes(value.op):
        return Loss.SCALE
    if source not in NUMBERS or holds(target, source) or target == "bool":
        return None
    if (fit := facts.constants.fit(value, target)) is not None:
        return None if fit <= Fit.ROUNDED else Loss.CONSTANT
    if target in FLOATS or facts.is_retypable(value, target):
        return None
    return Loss.FRACTION if source in FLOATS else Loss.HIGH_BITS
