"""Decide whether a fix is safe."""

from collections.abc import Iterator

from onnxlint.facts.loss import Loss, loss
from onnxlint.ir.graph import Value, operand
from onnxlint.rules.base import Fix
from onnxlint.rules.lint import Problem
from onnxlint.typecheck.checker import Typing
from onnxlint.typecheck.conflicts import Conflict, Doubt

_DOUBTS = {
    Doubt.INTEGERS_OR_FLOATS: "the file does not show whether integers or floats were meant",
    Doubt.NO_COMMON_INTEGER: "no type holds every value of both",
    Doubt.NO_FLOAT64_KERNEL: "many runtimes have no float64 kernel for this op",
    Doubt.FEWER_INTEGERS: "{chosen} does not hold every {found}",
    Doubt.FEWER_DIGITS: "it gives up {found}'s precision",
    Doubt.INDICES_OR_MASK: "uint8 indices may be a mask",
    Doubt.SIZES_OR_SCALES: "integers here may be sizes, given in the place of scales",
    Doubt.BITWISE_OR_LOGIC: "a bitwise operation may have been meant",
    Doubt.ROUNDING_DIVISION: "the file does not show whether the division was meant to round",
    Doubt.DIVIDED_STATE: "the body divides the state as an integer",
}
_LOSSES = {
    Loss.SCALE: "`{name}` is quantised, so it probably lacks a DequantizeLinear",
    Loss.CONSTANT: "`{name}` does not fit {target}",
    Loss.FRACTION: "it drops the fraction of `{name}`",
    Loss.HIGH_BITS: "`{name}` may not fit {target}",
}


class Safety:
    def __init__(self, typing: Typing) -> None:
        self._typing = typing
        self._reasons: dict[Fix, str | None] = {}  # many problems may share a fix

    def why_unsafe(self, problem: Problem) -> str | None:
        return next(filter(None, map(self._of_fix, problem.fixes)), None)

    def _of_fix(self, fix: Fix) -> str | None:
        if fix not in self._reasons:
            reasons = (reason for conflict in fix.change.conflicts for reason in self._of_conflict(conflict))
            self._reasons[fix] = next(reasons, fix.unsafe)
        return self._reasons[fix]

    def _of_conflict(self, conflict: Conflict) -> Iterator[str]:
        if guess := conflict.guess:
            yield _DOUBTS[guess.doubt].format(found=guess.found, chosen=guess.chosen)
        for value, found, intended in self._conversions(conflict):
            if lost := loss(self._typing.facts, value, found, intended):
                yield _LOSSES[lost].format(name=value.name, target=intended)

    def _conversions(self, conflict: Conflict) -> Iterator[tuple[Value, str, str]]:
        for value, intended in self._typing.mistyped_defaults(conflict).items():
            yield value, value.stored_type or "", intended
        for mismatch in self._typing.mismatches_of(conflict):
            if not mismatch.is_round_trip:
                yield operand(mismatch.use), mismatch.found, mismatch.intended
