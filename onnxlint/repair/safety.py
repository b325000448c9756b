"""Decide whether a fix is safe, from the types that the solver would assign for it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from onnxlint.analysis.facts.loss import CastLoss, classify_cast_loss
from onnxlint.analysis.facts.rounding import CastEffect
from onnxlint.analysis.typecheck.conflicts import InputTypeMismatch, TypeConflict, TypeDoubtReason
from onnxlint.ir.constraints import constraint_of_use
from onnxlint.ir.flow import uses_skipping_identity_nodes
from onnxlint.ir.graph import Value, operand
from onnxlint.model.dtypes import FLOATS
from onnxlint.ops import traits
from onnxlint.rules.base import Fix
from onnxlint.rules.lint import LintResult, Problem

if TYPE_CHECKING:  # only conflicts and upcasts need the solver, so other findings do not wait for its import
    from onnxlint.precision.assignment import Assignment
    from onnxlint.precision.upcasts import UpcastRemovalSafety

_DOUBT_MESSAGES = {
    TypeDoubtReason.INTEGERS_OR_FLOATS: "the file does not show whether integers or floats were meant",
    TypeDoubtReason.NO_COMMON_INTEGER: "no type holds every value of both",
    TypeDoubtReason.NO_FLOAT64_KERNEL: "many runtimes have no float64 kernel for this op",
    TypeDoubtReason.FEWER_INTEGERS: "{chosen} does not hold every {found}",
    TypeDoubtReason.FEWER_DIGITS: "it gives up {found}'s precision",
    TypeDoubtReason.INDICES_OR_MASK: "uint8 indices may be a mask",
    TypeDoubtReason.SIZES_OR_SCALES: "integers here may be sizes, given in the place of scales",
    TypeDoubtReason.BITWISE_OR_LOGIC: "a bitwise operation may have been meant",
    TypeDoubtReason.ROUNDING_DIVISION: "the file does not show whether the division was meant to round",
    TypeDoubtReason.DIVIDED_STATE: "the body divides the state as an integer",
    TypeDoubtReason.TRUNCATING_POWER: (
        "the file does not show whether the power of an integer was meant to keep its fraction"
    ),
    TypeDoubtReason.NUMBERS_OR_BITS: (
        "the {found} values may be the bit patterns of {chosen} ones, which a Cast would spoil"
    ),
    TypeDoubtReason.QUANTIZED_SIGN: (
        "the file does not show whether the data is {found} or {chosen}, which changes what it means"
    ),
}
_LOSS_MESSAGES = {
    CastLoss.SCALE: "`{name}` is quantised, so it probably lacks a DequantizeLinear",
    CastLoss.SIGN: "quantising `{name}` as {target} changes which values are clipped",
    CastLoss.CONSTANT: "`{name}` does not fit {target}",
    CastLoss.FRACTION: "it drops the fraction of `{name}`",
    CastLoss.HIGH_BITS: "`{name}` may not fit {target}",
}


class FixSafety:
    """Says which of a model's fixes could change its results, and why."""

    def __init__(self, lint: LintResult) -> None:
        self._typing = lint.typing
        self._fixes = list(dict.fromkeys(fix for problem in lint.problems for fix in problem.fixes))
        self._reasons: dict[Fix, str | None] = {}  # many problems may share a fix

    @cached_property
    def types_after_type_fixes(self) -> Assignment:
        """The type that each tensor would have if all type conflicts and needless upcasts were fixed at once."""
        from onnxlint.precision.solver import solve_types

        changes = [fix.change for fix in self._fixes if fix.change.conflicts or fix.change.narrowed_upcasts]
        return solve_types(self._typing, changes)

    @cached_property
    def _upcast_removal_safety(self) -> UpcastRemovalSafety:
        from onnxlint.precision.upcasts import UpcastRemovalSafety

        return UpcastRemovalSafety(
            self._typing, {cast: type_ for fix in self._fixes for cast, type_ in fix.change.narrowed_upcasts.items()}
        )

    def why_unsafe(self, problem: Problem) -> str | None:
        """The reason why the first unsafe fix of this problem is unsafe; None if all its fixes are safe."""
        return next(filter(None, map(self.why_fix_unsafe, problem.fixes)), None)

    def why_fix_unsafe(self, fix: Fix) -> str | None:
        if fix not in self._reasons:
            reasons = chain(
                *map(self._why_conflict_fix_is_unsafe, fix.change.conflicts),
                map(self._why_removing_upcast_is_unsafe, fix.change.narrowed_upcasts),
            )
            self._reasons[fix] = next(filter(None, reasons), fix.unsafe)
        return self._reasons[fix]

    def _why_conflict_fix_is_unsafe(self, conflict: TypeConflict) -> Iterator[str]:
        if guess := conflict.guess:
            yield _DOUBT_MESSAGES[guess.doubt].format(found=guess.found, chosen=guess.chosen)
        for value, found, target in self._conversions_for_conflict(conflict):
            if lost := classify_cast_loss(self._typing.facts, value, found, target):
                yield _LOSS_MESSAGES[lost].format(name=value.name, target=target)

    def _conversions_for_conflict(self, conflict: TypeConflict) -> Iterator[tuple[Value, str, str]]:
        """Each value that the fix of a conflict converts, with its type before and after."""
        for value, intended in self._typing.mistyped_input_defaults(conflict).items():
            yield value, value.stored_type or "", intended
        for mismatch in self._typing.mismatches_of(conflict):
            if not mismatch.is_round_trip and not self._cast_only_zeroes_tiny_weights(mismatch):
                yield (
                    operand(mismatch.use),
                    mismatch.found,
                    self.types_after_type_fixes.wants.get(mismatch.use, mismatch.intended),
                )

    def _cast_only_zeroes_tiny_weights(self, mismatch: InputTypeMismatch) -> bool:
        constants = self._typing.facts.constants
        is_weight = mismatch.use.node.op in traits.HEAVY and mismatch.intended in FLOATS
        return is_weight and constants.constant_fits_type(operand(mismatch.use), mismatch.intended, CastEffect.FLUSHED)

    def _why_removing_upcast_is_unsafe(self, cast: Value) -> str | None:
        if not self._typing.conflicts:
            return self._upcast_removal_safety.why_unsafe(cast)
        # A model that does not load has no results to keep, so it is enough that the Cast may go.
        for reader in map(constraint_of_use, uses_skipping_identity_nodes(cast)):
            if reader and reader in self.types_after_type_fixes.kept_wide:
                return str(self.types_after_type_fixes.kept_wide[reader] or "the nodes after it may need the wide type")
        return None
