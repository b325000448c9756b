"""Classify the operands of a constraint, for choosing between their types."""

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.rounding import CastEffect
from onnxlint.analysis.typecheck.intent.expectation import ExpectationStrength, TypeExpectation
from onnxlint.ir.constraints import producing_constraint
from onnxlint.ir.graph import STATE, TypeConstraint, Value
from onnxlint.model.dtypes import BITS, FLOATS, HALVES
from onnxlint.ops import traits
from onnxlint.ops.assumptions import LARGEST_OFFSET, LONGEST_AXIS

_MOST_LITERAL_BYTES = 16  # distinct values; more are quantised data, not numbers written in code


class OperandClassifier:
    """Classifies a node's operands that must share one type: as constants, scalars, weights and so on."""

    def __init__(self, constraint: TypeConstraint, facts: ProgramFacts) -> None:
        self.op, self.facts, self.constants = constraint.op, facts, facts.constants
        self.types = {value: type_ for value in constraint.operands if (type_ := facts.types.intended(value))}

    def constant_operands(self) -> list[Value]:
        """The operands that are constants."""
        return [value for value in self.types if self.constants.known(value)]

    def non_constant_operand_types(self) -> set[str]:
        """The types of the operands that are not constants."""
        return {type_ for value, type_ in self.types.items() if not self.constants.known(value)}

    def operands_with_type_in(self, kind: frozenset[str]) -> list[Value]:
        """The operands whose type is in this set, such as the floats."""
        return [value for value, type_ in self.types.items() if type_ in kind]

    def is_accidental_float64(self, value: Value, expected: TypeExpectation) -> bool:
        """Whether a float64 operand was probably meant to be float32, like a number from Python or NumPy."""
        constants = self.constants
        if self.types[value] != "float64" or (
            constants.known(value) and not constants.constant_fits_type(value, "float32")
        ):
            return False
        if self.facts.is_scalar(value):
            return self.op in traits.COMPARISONS or constants.is_float64_from_constants(value)
        # Weights that use their 64 bits, on their way to a float64 result, are no accident.
        is_required = expected.strength == ExpectationStrength.HARD and expected.type == "float64"
        return constants.is_float64_from_constants(value) and (
            not is_required or constants.constant_fits_type(value, "float32", CastEffect.EXACT)
        )

    def is_scalar_or_unquantized_constant(self, value: Value) -> bool:
        """Whether the operand looks like numbers written in code: a scalar, or a constant that is not quantised."""
        return self.facts.is_scalar(value) or (
            bool(self.constants.known(value)) and not self.looks_like_quantized_weights(value)
        )

    def is_weight_narrower_than(self, value: Value, target: str) -> bool:
        """Whether the operand is a weight of a MatMul, Conv or the like, in a float type narrower than `target`."""
        is_narrower = self.types[value] in FLOATS and BITS[self.types[value]] < BITS[target]
        return is_narrower and self.op in traits.HEAVY and self.constants.known(value) is not None

    def looks_like_quantized_weights(self, value: Value) -> bool:
        """Whether this is an 8-bit constant that looks like quantised weights, which need a scale, not just a Cast."""
        known = self.constants.known(value) if self.types[value] in ("int8", "uint8") else None
        if known is None:
            return False
        return self.op in traits.HEAVY or bool(known.unread_tensors) or len(known.numbers) > _MOST_LITERAL_BYTES

    def is_out_of_range_for(self, value: Value, dtype: str) -> bool:
        """Whether the operand's numbers are too large for `dtype`.

        That holds for a constant that does not fit, and, in a 16-bit type, for a large integer such as an element
        count.
        """
        if self.facts.has_constant_out_of_range(value, dtype):
            return True
        if self.constants.known(value) or dtype not in HALVES:
            return False
        range_ = self.facts.ranges.range_of(value)
        return range_.integral and range_.peak > LONGEST_AXIS + LARGEST_OFFSET

    def adopts_float_operand_type(self, value: Value) -> bool:
        """Whether the operand should take the type of a float tensor that it is combined with.

        Integers and scalars do. A scalar loop state does not if the loop's body declares it in its present type.
        """
        if self.types[value] not in FLOATS:
            return True
        passage = producing_constraint(value) if value.is_input and value.declared == self.types[value] else None
        return self.facts.is_scalar(value) and not (passage and passage.kind == STATE)
