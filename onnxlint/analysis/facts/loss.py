"""What a Cast loses beyond rounding: a quantised tensor's scale, a fraction, high bits, or a constant's value."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from onnxlint.analysis.facts import rounding
from onnxlint.analysis.facts.constants import ConstantAnalysis
from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.quantized.quantizers import upstream_quantized_output
from onnxlint.analysis.facts.rounding import CastEffect
from onnxlint.ir.flow import MatchingUseSearch
from onnxlint.ir.graph import Node, Program, Use, Value
from onnxlint.model.dtypes import ALL_FLOATS, BITS, FLOATS, INTS, NUMBERS, holds_all_values_of
from onnxlint.ops import traits

# Smaller integers would be the bit patterns of subnormal floats, which no weight is.
_SMALLEST_HALF_PATTERN, _SMALLEST_FLOAT_PATTERN = 2**10, 2**23


class CastLoss(Enum):
    """The kinds of information that a Cast can lose, other than by rounding."""

    SCALE = auto()  # quantised integers become floats without being scaled
    SIGN = auto()  # quantised integers change their type, and with it their zero point
    CONSTANT = auto()  # a number in the file does not fit
    FRACTION = auto()
    HIGH_BITS = auto()


def classify_cast_loss(facts: ProgramFacts, value: Value, source: str, target: str) -> CastLoss | None:
    """What a Cast of the value from `source` to `target` would lose, besides rounding. None if nothing.

    A non-constant value that is cast to a float type is not checked for overflow.
    """
    if source in INTS and source != target and upstream_quantized_output(value):
        return CastLoss.SCALE if target in FLOATS else CastLoss.SIGN
    if source not in NUMBERS or holds_all_values_of(target, source) or target == "bool":
        return None
    if (fit := facts.constants.worst_cast_effect(value, target)) is not None:
        return None if fit <= CastEffect.ROUNDED else CastLoss.CONSTANT
    if target in FLOATS or facts.is_retypable(value, target):
        return None
    return CastLoss.FRACTION if source in FLOATS else CastLoss.HIGH_BITS


def are_same_width_int_and_float(integer: str, float_: str) -> bool:
    """Whether `integer` is an integer type and `float_` a float type, and both have the same number of bits."""
    return integer in INTS and float_ in ALL_FLOATS and BITS[integer] == BITS[float_]


def looks_like_float_bit_patterns(facts: ProgramFacts, value: Value, integer: str, float_: str) -> bool:
    """Whether a constant of type `integer` may really hold the bit patterns of floats of type `float_`.

    The types must be equally wide, and a number must be large enough to be a normal float's pattern. A large tensor is
    not read, and is assumed to have such a number.
    """
    if not are_same_width_int_and_float(integer, float_) or not (known := facts.constants.known(value)):
        return False
    if BITS[integer] > 16 and integer.startswith("int") and facts.is_scalar(value):
        return False  # a large literal
    smallest = _SMALLEST_FLOAT_PATTERN if BITS[integer] > 16 else _SMALLEST_HALF_PATTERN
    return bool(known.unread_tensors) or any(abs(number) >= smallest for number in known.numbers)


class LossyCast(NamedTuple):
    """A Cast that truncates a constant, flushes it to zero or makes it overflow."""

    node: Node
    target: str
    constant: Value
    number: float  # the one that the Cast changes most
    fit: CastEffect
    comparisons: list[Use]  # the result's uses that lead to a comparison

    @property
    def output_value(self) -> Value:
        return self.node.outputs[0]

    @property
    def change_description(self) -> str:
        """A phrase for a message, which says what the constant's number becomes in the Cast."""
        after = rounding.cast_number(self.number, self.target)
        becomes = "overflows" if after is None else f"becomes {after:g}"
        return f"`{self.constant.name}` is {self.number:g}, which {becomes} in the {self.node.op} to {self.target}"


def find_lossy_constant_casts(program: Program, constants: ConstantAnalysis) -> Iterator[LossyCast]:
    """Each Cast that truncates a small constant, flushes it to zero or makes it overflow.

    A Cast that flushes only some numbers to zero is left out, as tiny weights are flushed harmlessly.
    """
    type_of = constants.types.intended
    compared = MatchingUseSearch(lambda use: use.node.op in traits.COMPARISONS)
    for node in program.nodes_with_op(*traits.CASTS):
        if not (source := node.input(0)) or not node.outputs or not node.outputs[0].uses:
            continue
        start, target = type_of(source), type_of(node.outputs[0])
        if not start or target not in FLOATS | INTS or holds_all_values_of(target, start):
            continue
        if not (known := constants.small_constant_numbers(source)):
            continue
        fits = {number: rounding.classify_cast_effect(number, target) for number in known.numbers if number}
        worst = max(fits.values(), default=CastEffect.EXACT)
        # Tiny weights are flushed in this way.
        flushes_only_some = worst == CastEffect.FLUSHED and min(fits.values()) < CastEffect.TRUNCATED
        if worst < CastEffect.TRUNCATED or flushes_only_some:
            continue
        number = next(number for number, fit in fits.items() if fit == worst)
        comparisons = [use for use in node.outputs[0].uses if compared.use_leads_to_match(use)]
        yield LossyCast(node, target, known.sources[0], number, worst, comparisons)
