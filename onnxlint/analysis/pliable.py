"""Which values could as well have been made in another type, because only Casts and constants set it."""

from onnxlint.analysis import ops
from onnxlint.analysis.constants import Constants
from onnxlint.analysis.graph import Value
from onnxlint.analysis.magnitudes import Magnitudes
from onnxlint.analysis.memo import Memo
from onnxlint.analysis.rounding import Fit
from onnxlint.analysis.scalars import Scalars
from onnxlint.analysis.ties import STATE, Tie, cast_source, maker_of
from onnxlint.model.dtypes import FLOATS, HALVES, INTS, NUMBERS, contents, holds


def can_retarget(source: str | None, now: str | None, target: str) -> bool:
    """Whether a Cast could go straight to `target`. One that truncates or wraps on purpose cannot."""
    if source not in NUMBERS or now not in NUMBERS or target not in NUMBERS - {"bool"}:
        return False
    if now in FLOATS:
        return target in FLOATS or holds(target, source)
    if holds(now, source):
        return target in FLOATS or holds(target, source)
    return now in ("int32", "int64") and target in INTS and holds(target, now)


def keeps_integers(op: str, dtype: str) -> bool:
    """Whether an op gives in this integer type what it gives in float. Small and unsigned ones wrap too soon."""
    return op in (ops.KEEPS_INTEGERS if dtype in ("int32", "int64") else ops.MOVES | {"Min", "Max", "Clip"})


class Pliable:
    def __init__(self, constants: Constants, scalars: Scalars, magnitudes: Magnitudes) -> None:
        self.magnitudes = magnitudes
        self.constants = constants
        self.scalars = scalars
        self._memos: dict[str, Memo[bool]] = {}

    def __call__(self, value: Value, target: str) -> bool:
        if target not in self._memos:
            self._memos[target] = Memo(
                lambda value: self._operands(value, target), lambda value: self._derive(value, target), False
            )
        return self._memos[target](value)

    def _derive(self, value: Value, target: str) -> bool:
        if value.produced == target:
            return True
        if operands := self._operands(value, target):
            return all(operand.type == target or self(operand, target) for operand in operands)
        return self.is_source(value, target)

    def _operands(self, value: Value, target: str) -> list[Value]:
        tie = maker_of(value)
        return tie.operands if tie and value.produced != target and self.passes(tie, value, target) else []

    def passes(self, tie: Tie, value: Value, target: str) -> bool:
        """Whether this op gives the same results when it computes in `target`."""
        now = value.produced
        if tie.kind == STATE or tie.op == "CastLike" or not tie.is_open or not tie.accepts(target):
            return False
        if now not in NUMBERS or target not in NUMBERS:
            return tie.op == "Identity"
        if target in INTS:
            return keeps_integers(tie.op, target) if now in FLOATS else tie.op in ops.MOVES
        if now not in FLOATS:
            return tie.op in ops.MOVES
        if (now, target) == ("float64", "float32"):
            return not self.magnitudes.needs_float64(value)
        # Arithmetic could overflow in 16 bits, so there the result is cast instead.
        return tie.op in ops.SELECTS and tie.op not in ops.STEPS

    def is_source(self, value: Value, target: str) -> bool:
        """Whether the value sets its own type, and could set `target` instead."""
        if value.tensor is not None:
            return self.is_storable(value, target)
        if source := cast_source(value):
            if target in HALVES and self.magnitudes.must_stay_wide(value):
                return False
            fits = self.constants.known(source) is None or self.constants.fits(source, target)
            return fits and can_retarget(source.type, value.produced, target)
        if value.op == "SequenceEmpty":
            return contents(target, "seq") in NUMBERS
        return value.op in ops.TYPE_ATTRIBUTES and value.produced in FLOATS and target in FLOATS

    def is_storable(self, value: Value, target: str) -> bool:
        """Whether a constant keeps its meaning in `target`: a scalar may round, a tensor may not."""
        if target not in NUMBERS - {"bool"}:
            return False
        may_round = self.scalars.is_scalar(value) or (value.produced, target) == ("float64", "float32")
        return self.constants.fits(value, target, Fit.ROUNDED if may_round else Fit.EXACT)
