"""Which values could as well have been made in another type, because only Casts and constants set it."""

from onnxlint.analysis.facts.constants import Constants
from onnxlint.analysis.facts.quantized.quantizers import is_unsigned_by_default
from onnxlint.analysis.facts.rounding import Fit
from onnxlint.analysis.facts.scalars import Scalars
from onnxlint.ir.constraints import cast_source, constraint_of
from onnxlint.ir.graph import STATE, Constraint, Value
from onnxlint.ir.memo import Memo
from onnxlint.ir.types import Types
from onnxlint.model.dtypes import FLOATS, INTS, NUMBERS, QUANTIZED, contents, holds
from onnxlint.model.proto import text
from onnxlint.ops import traits

_ACCUMULATIONS = ("add", "mul")  # as its `reduction`, these make a running sum or product of a Scatter


def can_retarget(source: str | None, now: str | None, target: str) -> bool:
    """Whether a Cast from `source` to `now` could go to `target` instead. One that truncates on purpose cannot."""
    if source not in NUMBERS or now not in NUMBERS or target not in NUMBERS - {"bool"}:
        return False
    if now in FLOATS or holds(now, source):
        return target in FLOATS or holds(target, source)
    return now in ("int32", "int64") and target in INTS and holds(target, now)


def _only_selects(constraint: Constraint) -> bool:
    """Whether the op gives only numbers of its operands. A Scatter that accumulates does not."""
    reduction = constraint.node.attribute("reduction")
    return constraint.op in traits.SELECTS and not (reduction and text(reduction.s) in _ACCUMULATIONS)


class Retypable:
    """Called with a value and a type, tells whether changing only Casts and constants can give it that type."""

    def __init__(self, types: Types, constants: Constants, scalars: Scalars) -> None:
        self.types, self.constants, self.scalars = types, constants, scalars
        self._memos: dict[str, Memo[bool]] = {}

    def __call__(self, value: Value, target: str) -> bool:
        if target not in self._memos:
            self._memos[target] = Memo(
                lambda value: self._operands(value, target), lambda value: self._derive(value, target), False
            )
        return self._memos[target](value)

    def _derive(self, value: Value, target: str) -> bool:
        if self.types.actual(value) == target:
            return True
        if operands := self._operands(value, target):
            return all(self.types.intended(operand) == target or self(operand, target) for operand in operands)
        return self.is_source(value, target)

    def _operands(self, value: Value, target: str) -> list[Value]:
        constraint = constraint_of(value)
        if constraint is None or self.types.actual(value) == target:
            return []
        return constraint.operands if self._computes_alike(constraint, value, target) else []

    def _computes_alike(self, constraint: Constraint, value: Value, target: str) -> bool:
        """Whether this op gives the same results, but for rounding, when it computes in `target`."""
        now = self.types.actual(value)
        is_fixed = constraint.kind == STATE or constraint.op == "CastLike" or not constraint.can_change_type
        if is_fixed or not constraint.accepts(target):
            return False
        if now not in NUMBERS or target not in NUMBERS:
            return constraint.op == "Identity"
        if target in INTS:
            return traits.keeps_integers(constraint.op, target) if now in FLOATS else constraint.op in traits.MOVES
        if now not in FLOATS:
            return constraint.op in traits.MOVES
        if (now, target) == ("float64", "float32"):
            return True
        # Arithmetic could overflow in 16 bits, so there the result is cast instead.
        return _only_selects(constraint) and constraint.op not in traits.STEPS

    def is_source(self, value: Value, target: str) -> bool:
        """Whether the value sets its own type, as a constant or a Cast does, and could set `target` instead."""
        if value.tensor is not None:
            return self.is_storable(value, target)
        if source := cast_source(value):
            fits = self.constants.known(source) is None or self.constants.fits(source, target)
            return fits and can_retarget(self.types.intended(source), self.types.actual(value), target)
        if is_unsigned_by_default(value):
            return target in QUANTIZED
        if value.op == "SequenceEmpty":
            return contents(target, "seq") in NUMBERS
        return value.op in traits.TYPE_ATTRIBUTES and self.types.actual(value) in FLOATS and target in FLOATS

    def is_storable(self, value: Value, target: str) -> bool:
        """Whether a constant can be stored as `target`. A scalar may be rounded, and so may float64 to float32."""
        if target not in NUMBERS - {"bool"}:
            return False
        may_round = self.scalars.is_scalar(value) or (self.types.actual(value), target) == ("float64", "float32")
        return self.constants.fits(value, target, Fit.ROUNDED if may_round else Fit.EXACT)
