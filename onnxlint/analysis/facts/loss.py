"""What a Cast loses beyond rounding: a quantised tensor's scale, a fraction, high bits, or a constant's value."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from onnxlint.analysis.facts import rounding
from onnxlint.analysis.facts.constants import Constants
from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.facts.quantized.quantizers import quantized_origin
from onnxlint.analysis.facts.rounding import Fit
from onnxlint.ir.flow import Reach
from onnxlint.ir.graph import Node, Program, Use, Value
from onnxlint.model.dtypes import ALL_FLOATS, BITS, FLOATS, INTS, NUMBERS, holds
from onnxlint.ops import traits

# Smaller integers would be the bit patterns of subnormal floats, which no weight is.
_SMALLEST_HALF_PATTERN, _SMALLEST_FLOAT_PATTERN = 2**10, 2**23


class Loss(Enum):
    """What a conversion to another type loses, beyond rounding."""

    SCALE = auto()  # quantised integers become floats without being scaled
    SIGN = auto()  # quantised integers change their type, and with it their zero point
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


def has_same_width(integer: str, float_: str) -> bool:
    """Whether the first is an integer type with as many bits as the second, a float type."""
    return integer in INTS and float_ in ALL_FLOATS and BITS[integer] == BITS[float_]


def looks_like_bits(facts: Facts, value: Value, integer: str, float_: str) -> bool:
    """Whether an integer constant's numbers are large enough to be the bit patterns of floats."""
    if not has_same_width(integer, float_) or not (known := facts.constants.known(value)):
        return False
    if BITS[integer] > 16 and integer.startswith("int") and facts.is_scalar(value):
        return False  # a large literal
    smallest = _SMALLEST_FLOAT_PATTERN if BITS[integer] > 16 else _SMALLEST_HALF_PATTERN
    return bool(known.unread) or any(abs(number) >= smallest for number in known.numbers)


class LossyCast(NamedTuple):
    """A Cast that truncates a constant, flushes it to zero or makes it overflow."""

    node: Node
    target: str
    constant: Value
    number: float  # the one that the Cast changes most
    fit: Fit
    comparisons: list[Use]  # the result's uses that lead to a comparison

    @property
    def result(self) -> Value:
        return self.node.outputs[0]

    @property
    def outcome(self) -> str:
        """A phrase for a message that says what the Cast makes of the number."""
        after = rounding.cast(self.number, self.target)
        becomes = "overflows" if after is None else f"becomes {after:g}"
        return f"`{self.constant.name}` is {self.number:g}, which {becomes} in the {self.node.op} to {self.target}"


def lossy_casts(program: Program, constants: Constants) -> Iterator[LossyCast]:
    """Each Cast that changes a small constant by more than rounding."""
    type_of = constants.types.intended
    compared = Reach(lambda use: use.node.op in traits.COMPARISONS)
    for node in program.with_op(*traits.CASTS):
        if not (source := node.input(0)) or not node.outputs or not node.outputs[0].uses:
            continue
        start, target = type_of(source), type_of(node.outputs[0])
        if not start or target not in FLOATS | INTS or holds(target, start):
            continue
        if not (known := constants.literal(source)):
            continue
        fits = {number: rounding.fit(number, target) for number in known.numbers if number}
        worst = max(fits.values(), default=Fit.EXACT)
        flushes_only_some = worst == Fit.FLUSHED and min(fits.values()) < Fit.TRUNCATED  # as tiny weights are
        if worst < Fit.TRUNCATED or flushes_only_some:
            continue
        number = next(number for number, fit in fits.items() if fit == worst)
        comparisons = [use for use in node.outputs[0].uses if compared.from_use(use)]
        yield LossyCast(node, target, known.sources[0], number, worst, comparisons)
