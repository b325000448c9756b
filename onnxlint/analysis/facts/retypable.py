"""Find the values that can be given another type by changing only Casts and constants."""

from onnxlint.analysis.facts.constants import ConstantAnalysis
from onnxlint.analysis.facts.quantized.quantizers import is_unsigned_by_default
from onnxlint.analysis.facts.rounding import CastEffect
from onnxlint.analysis.facts.scalars import RankAndScalarInference
from onnxlint.ir.constraints import cast_source, producing_constraint
from onnxlint.ir.graph import STATE, TypeConstraint, Value
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.ir.types import TypeTable
from onnxlint.model.dtypes import FLOATS, INTS, NUMBERS, QUANTIZED, holds_all_values_of, type_inside_container
from onnxlint.model.proto import field_as_str
from onnxlint.ops import traits

_ACCUMULATIONS = ("add", "mul")  # as its `reduction`, these make a running sum or product of a Scatter


def can_change_cast_target(source: str | None, now: str | None, target: str) -> bool:
    """Whether a Cast from type `source` to type `now` could cast to `target` instead.

    A Cast that truncates, such as one from float to integer, is taken to be deliberate and must stay.
    """
    if source not in NUMBERS or now not in NUMBERS or target not in NUMBERS - {"bool"}:
        return False
    if now in FLOATS or holds_all_values_of(now, source):
        return target in FLOATS or holds_all_values_of(target, source)
    return now in ("int32", "int64") and target in INTS and holds_all_values_of(target, now)


def _is_non_accumulating_select_op(constraint: TypeConstraint) -> bool:
    """Whether the op only selects, negates or rounds its operands' numbers, as Gather, Max, Neg and Floor do.

    A Scatter that adds or multiplies does not count.
    """
    reduction = constraint.node.attribute("reduction")
    return constraint.op in traits.SELECTS and not (reduction and field_as_str(reduction.s) in _ACCUMULATIONS)


class RetypabilityCheck:
    """A callable that tells whether a value can be given a type by changing only Casts and constants."""

    def __init__(self, types: TypeTable, constants: ConstantAnalysis, scalars: RankAndScalarInference) -> None:
        self.types, self.constants, self.scalars = types, constants, scalars
        self._memos: dict[str, MemoizedValueFunction[bool]] = {}

    def __call__(self, value: Value, target: str) -> bool:
        if target not in self._memos:
            self._memos[target] = MemoizedValueFunction(
                lambda value: self._operands_to_retype(value, target),
                lambda value: self._compute_is_retypable(value, target),
                False,
            )
        return self._memos[target](value)

    def _compute_is_retypable(self, value: Value, target: str) -> bool:
        if self.types.actual_type(value) == target:
            return True
        if operands := self._operands_to_retype(value, target):
            return all(self.types.intended(operand) == target or self(operand, target) for operand in operands)
        return self.can_retype_producer_directly(value, target)

    def _operands_to_retype(self, value: Value, target: str) -> list[Value]:
        """The operands that must have the type `target` for the value to get that type from them.

        Empty if the value has it already, or cannot get it from its operands.
        """
        constraint = producing_constraint(value)
        if constraint is None or self.types.actual_type(value) == target:
            return []
        return constraint.operands if self._gives_same_result_in_type(constraint, value, target) else []

    def _gives_same_result_in_type(self, constraint: TypeConstraint, value: Value, target: str) -> bool:
        """Whether this op gives the same results, but for rounding, when it computes in `target`."""
        now = self.types.actual_type(value)
        is_fixed = (
            constraint.kind == STATE or constraint.op == "CastLike" or not constraint.retyping_spares_other_outputs
        )
        if is_fixed or not constraint.accepts_type(target):
            return False
        if now not in NUMBERS or target not in NUMBERS:
            return constraint.op == "Identity"
        if target in INTS:
            return (
                traits.same_result_in_integer_type(constraint.op, target)
                if now in FLOATS
                else constraint.op in traits.MOVES
            )
        if now not in FLOATS:
            return constraint.op in traits.MOVES
        if (now, target) == ("float64", "float32"):
            return True
        # Arithmetic could overflow in 16 bits, so there the result is cast instead.
        return _is_non_accumulating_select_op(constraint) and constraint.op not in traits.STEPS

    def can_retype_producer_directly(self, value: Value, target: str) -> bool:
        """Whether the value can get the type `target` by an edit to its producer alone, such as a Cast's `to`.

        A constant can, if its numbers can be stored in that type.
        """
        if value.stored_tensor is not None:
            return self.can_be_stored_as(value, target)
        if source := cast_source(value):
            fits = self.constants.known(source) is None or self.constants.constant_fits_type(source, target)
            return fits and can_change_cast_target(self.types.intended(source), self.types.actual_type(value), target)
        if is_unsigned_by_default(value):
            return target in QUANTIZED
        if value.producer_op == "SequenceEmpty":
            return type_inside_container(target, "seq") in NUMBERS
        return (
            value.producer_op in traits.TYPE_ATTRIBUTES and self.types.actual_type(value) in FLOATS and target in FLOATS
        )

    def can_be_stored_as(self, value: Value, target: str) -> bool:
        """Whether a constant can be stored in the type `target` without changing its numbers.

        Rounding is accepted for a scalar, and from float64 to float32.
        """
        if target not in NUMBERS - {"bool"}:
            return False
        may_round = self.scalars.is_scalar(value) or (self.types.actual_type(value), target) == ("float64", "float32")
        return self.constants.constant_fits_type(value, target, CastEffect.ROUNDED if may_round else CastEffect.EXACT)
