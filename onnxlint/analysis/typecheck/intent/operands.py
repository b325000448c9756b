"""Classify the operands of a constraint, for choosing between their types."""

from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.facts.rounding import Fit
from onnxlint.analysis.typecheck.intent.expectation import Expectation, Strength
from onnxlint.ir.constraints import constraint_of
from onnxlint.ir.graph import STATE, Constraint, Value
from onnxlint.model.dtypes import BITS, FLOATS, HALVES
from onnxlint.ops import traits
from onnxlint.ops.assumptions import LARGEST_OFFSET, LONGEST_AXIS

_MOST_LITERAL_BYTES = 16  # distinct values; more are quantised data, not numbers written in code


class Operands:
    """The operands of one constraint with their types, and tests for what sort of operand each is."""

    def __init__(self, constraint: Constraint, facts: Facts) -> None:
        self.op, self.facts, self.constants = constraint.op, facts, facts.constants
        self.types = {value: type_ for value in constraint.operands if (type_ := facts.types.intended(value))}

    def constant(self) -> list[Value]:
        """The operands that are constants."""
        return [value for value in self.types if self.constants.known(value)]

    def computed_types(self) -> set[str]:
        """The types of the operands that are not constants."""
        return {type_ for value, type_ in self.types.items() if not self.constants.known(value)}

    def of_kind(self, kind: frozenset[str]) -> list[Value]:
        """The operands whose type is in this set, such as the floats."""
        return [value for value, type_ in self.types.items() if type_ in kind]

    def is_accidental_double(self, value: Value, expected: Expectation) -> bool:
        """Whether a float64 operand was probably meant as float32, as a number from Python or NumPy is."""
        constants = self.constants
        if self.types[value] != "float64" or (constants.known(value) and not constants.fits(value, "float32")):
            return False
        if self.facts.is_scalar(value):
            return self.op in traits.COMPARISONS or constants.is_float64_from_constants(value)
        # Weights that use their 64 bits, on their way to a float64 result, are no accident.
        is_required = expected.strength == Strength.HARD and expected.type == "float64"
        return constants.is_float64_from_constants(value) and (
            not is_required or constants.fits(value, "float32", Fit.EXACT)
        )

    def is_literal(self, value: Value) -> bool:
        """Whether the operand looks like numbers written in code: a scalar, or a constant that is not quantised."""
        return self.facts.is_scalar(value) or (bool(self.constants.known(value)) and not self.is_quantized(value))

    def is_narrow_weight(self, value: Value, target: str) -> bool:
        """Whether the operand is a heavy op's weight, in a float type with fewer bits than `target`."""
        is_narrower = self.types[value] in FLOATS and BITS[self.types[value]] < BITS[target]
        return is_narrower and self.op in traits.HEAVY and self.constants.known(value) is not None

    def is_quantized(self, value: Value) -> bool:
        """Whether an 8-bit constant looks like quantised weights, which lack their scale and not just a Cast."""
        known = self.constants.known(value) if self.types[value] in ("int8", "uint8") else None
        if known is None:
            return False
        return self.op in traits.HEAVY or bool(known.unread) or len(known.numbers) > _MOST_LITERAL_BYTES

    def outgrows(self, value: Value, dtype: str) -> bool:
        """Whether the operand is out of range for `dtype`: a constant that does not fit, or a count of elements."""
        if self.facts.involves_unfit_constant(value, dtype):
            return True
        if self.constants.known(value) or dtype not in HALVES:
            return False
        range_ = self.facts.ranges.of(value)
        return range_.integral and range_.peak > LONGEST_AXIS + LARGEST_OFFSET

    def is_weakly_typed(self, value: Value) -> bool:
        """Whether the operand adopts the type of a float tensor that it meets, as integers and scalars do.

        A loop's accumulator that is declared in its own type does not.
        """
        if self.types[value] not in FLOATS:
            return True
        passage = constraint_of(value) if value.is_input and value.declared == self.types[value] else None
        return self.facts.is_scalar(value) and not (passage and passage.kind == STATE)
