"""Decide whether a fix is safe, by what the solver would make of it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from onnxlint.analysis.facts.loss import Loss, loss
from onnxlint.analysis.facts.rounding import Fit
from onnxlint.analysis.typecheck.conflicts import Conflict, Doubt, Mismatch
from onnxlint.ir.constraints import constraint_at
from onnxlint.ir.flow import uses_past_identities
from onnxlint.ir.graph import Value, operand
from onnxlint.model.dtypes import FLOATS
from onnxlint.ops import traits
from onnxlint.rules.base import Fix
from onnxlint.rules.lint import Lint, Problem

if TYPE_CHECKING:  # only conflicts and upcasts need the solver, so other findings do not wait for its import
    from onnxlint.precision.assignment import Assignment
    from onnxlint.precision.upcasts import UpcastSafety

_DOUBT_MESSAGES = {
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
    Doubt.TRUNCATING_POWER: "the file does not show whether the power of an integer was meant to keep its fraction",
    Doubt.NUMBERS_OR_BITS: "the {found} values may be the bit patterns of {chosen} ones, which a Cast would spoil",
    Doubt.QUANTIZED_SIGN: "the file does not show whether the data is {found} or {chosen}, which changes what it means",
}
_LOSS_MESSAGES = {
    Loss.SCALE: "`{name}` is quantised, so it probably lacks a DequantizeLinear",
    Loss.SIGN: "quantising `{name}` as {target} changes which values are clipped",
    Loss.CONSTANT: "`{name}` does not fit {target}",
    Loss.FRACTION: "it drops the fraction of `{name}`",
    Loss.HIGH_BITS: "`{name}` may not fit {target}",
}


class Safety:
    """Says which of a model's fixes could change its results, and why."""

    def __init__(self, lint: Lint) -> None:
        self._typing = lint.typing
        self._fixes = list(dict.fromkeys(fix for problem in lint.problems for fix in problem.fixes))
        self._reasons: dict[Fix, str | None] = {}  # many problems may share a fix

    @cached_property
    def assignment(self) -> Assignment:
        """The types that fixing all conflicts and upcasts at once would give."""
        from onnxlint.precision.solver import solve

        changes = [fix.change for fix in self._fixes if fix.change.conflicts or fix.change.narrowed_upcasts]
        return solve(self._typing, changes)

    @cached_property
    def _upcasts(self) -> UpcastSafety:
        from onnxlint.precision.upcasts import UpcastSafety

        return UpcastSafety(
            self._typing, {cast: type_ for fix in self._fixes for cast, type_ in fix.change.narrowed_upcasts.items()}
        )

    def why_unsafe(self, problem: Problem) -> str | None:
        """Why one of the problem's fixes is unsafe; None if all are safe."""
        return next(filter(None, map(self.why_fix_unsafe, problem.fixes)), None)

    def why_fix_unsafe(self, fix: Fix) -> str | None:
        if fix not in self._reasons:
            reasons = chain(
                *map(self._risks_of_conflict, fix.change.conflicts),
                map(self._risk_of_narrowing, fix.change.narrowed_upcasts),
            )
            self._reasons[fix] = next(filter(None, reasons), fix.unsafe)
        return self._reasons[fix]

    def _risks_of_conflict(self, conflict: Conflict) -> Iterator[str]:
        if guess := conflict.guess:
            yield _DOUBT_MESSAGES[guess.doubt].format(found=guess.found, chosen=guess.chosen)
        for value, found, target in self._conversions(conflict):
            if lost := loss(self._typing.facts, value, found, target):
                yield _LOSS_MESSAGES[lost].format(name=value.name, target=target)

    def _conversions(self, conflict: Conflict) -> Iterator[tuple[Value, str, str]]:
        for value, intended in self._typing.mistyped_defaults(conflict).items():
            yield value, value.stored_type or "", intended
        for mismatch in self._typing.mismatches_of(conflict):
            if not mismatch.is_round_trip and not self._only_loses_tiny_weights(mismatch):
                yield operand(mismatch.use), mismatch.found, self.assignment.wants.get(mismatch.use, mismatch.intended)

    def _only_loses_tiny_weights(self, mismatch: Mismatch) -> bool:
        constants = self._typing.facts.constants
        is_weight = mismatch.use.node.op in traits.HEAVY and mismatch.intended in FLOATS
        return is_weight and constants.fits(operand(mismatch.use), mismatch.intended, Fit.FLUSHED)

    def _risk_of_narrowing(self, cast: Value) -> str | None:
        if not self._typing.conflicts:
            return self._upcasts.why_unsafe(cast)
        # A model that does not load has no results to keep, so it is enough that the Cast may go.
        for reader in map(constraint_at, uses_past_identities(cast)):
            if reader and reader in self.assignment.kept_wide:
                return str(self.assignment.kept_wide[reader] or "the nodes after it may need the wide type")
        return None
