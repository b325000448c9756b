"""Decide from a repair's outputs whether to keep it, widen it or drop it."""

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate.judge.verdict import DifferenceExcuse
from onnxlint.evaluate.repair_outputs import (
    WRONG_FACTOR,
    ComparedModelPart,
    RepairCaseOutcome,
    RepairComparer,
    RepairComparison,
)
from onnxlint.repair.verify import Verification
from onnxlint.runtime.checks import ValidityUnknownError
from onnxlint.runtime.failures import FailureCause
from onnxlint.runtime.inputs.draws import GeneratedInputKind

_MIN_ERROR_REDUCTION = 0.2  # a wider repair costs speed, so it has to take away this share of the damage
_TOO_COSTLY_CAUSES = (FailureCause.LARGE, FailureCause.TIMEOUT, FailureCause.OUT_OF_MEMORY)
_MACHINE_FAULT_CAUSES = (FailureCause.UNAVAILABLE, FailureCause.CRASHED)


def compare_outputs(original: RepairComparer, candidate: TypeCheckResult) -> "OutputComparison":
    """Run a repaired model and the original on the same inputs, and compare their outputs.

    Raises `ValidityUnknownError` if the machine is at fault or the repaired model times out, since the machine's speed
    must not decide what is written.
    """
    comparison = original.compare_with_original(candidate)
    failure = (
        comparison.obstacle if comparison.extent is ComparedModelPart.NOTHING else comparison.repaired_model_run_failure
    )
    is_cut_off = (
        failure is not None
        and failure is comparison.repaired_model_run_failure
        and failure.cause is FailureCause.TIMEOUT
    )
    if failure and (is_cut_off or failure.cause in _MACHINE_FAULT_CAUSES):
        raise ValidityUnknownError(failure)
    return OutputComparison(comparison)


class OutputComparison:
    """How a repaired model's outputs compare with the original's."""

    def __init__(self, comparison: RepairComparison) -> None:
        self.comparison = comparison
        # A choice that tips over is no fault of a layer's, but a wider repair may still avoid it.
        self.failing = [
            outcome
            for outcome in comparison.outcomes
            if outcome.verdict.failed
            or (_has_flipped_near_tie(outcome) and outcome.verdict.raw_error > comparison.tolerance)
        ]

    @property
    def justifies_widening_layers(self) -> bool:
        """Whether the error is large enough to justify a wider type for expensive ops, such as MatMul and Conv.

        Overflow on deliberately large inputs does not count.
        """
        counted = (each.verdict for each in self.failing if each.kind is not GeneratedInputKind.LARGE)
        return any(verdict.worst_error > WRONG_FACTOR * self.comparison.tolerance for verdict in counted)

    @property
    def _sum_of_failing_case_errors(self) -> float:
        """The sum of the failing cases' errors, for ranking repairs. Each counts for at most 1, even a NaN."""
        return sum(min(_error_for_ranking(outcome), 1.0) for outcome in self.failing)

    def improves_on(self, other: "OutputComparison") -> bool:
        """Whether the summed error of this repair's failing cases is a fifth below the other's.

        Each counts as 1 at most. Only such a gain justifies a slower model.
        """
        return self._sum_of_failing_case_errors < (1 - _MIN_ERROR_REDUCTION) * other._sum_of_failing_case_errors

    def describe_crash_or_new_nan(self) -> str | None:
        """Describe how the repaired model fails, or gives a new NaN or infinity, on ordinary inputs; else None.

        Not even an unsafe fix may cause those.
        """
        ordinary = [outcome for outcome in self.comparison.outcomes if outcome.kind is GeneratedInputKind.ORDINARY]
        if failure := next((outcome.failure for outcome in ordinary if outcome.failure), None):
            return f"the repaired model does not run as the original does: {failure}"
        if any(outcome.is_less_finite for outcome in ordinary):
            return "the repaired model gives NaN or infinity where the original does not"
        return None

    def describe_worst_difference(self) -> str | None:
        """Describe the worst difference between the outputs, or return None if they agree."""
        if not self.failing:
            return None
        worst = max(self.failing, key=_error_for_ranking)
        amount = f"differ by up to {worst.verdict.largest:.3g}" if worst.verdict.failed else "tip over at near ties"
        where = f", most in `{worst.verdict.output}`" if worst.verdict.output else ""
        return (
            f"outputs {'are NaN or infinite' if worst.is_less_finite else amount} on {worst.kind.value} inputs{where}"
        )

    def add_to_verification(self, verification: Verification, *, may_differ: bool = False) -> Verification:
        """The verification with this comparison added to its passed or skipped checks."""
        comparison = self.comparison
        if comparison.extent is ComparedModelPart.NOTHING:
            return verification.with_passed_or_skipped_check("outputs", str(comparison.obstacle))
        name = "outputs" if comparison.extent is ComparedModelPart.MODEL else "region-outputs"
        failing = [] if may_differ else self.failing
        agreeing = [outcome for outcome in comparison.outcomes if outcome.is_conclusive and outcome not in failing]
        if kinds := " and ".join(dict.fromkeys(outcome.kind.value for outcome in failing)):
            reason = "they are off, and casting everything up is not"
            verification = verification.with_passed_or_skipped_check(f"{name} on {kinds} inputs", reason)
        if any(outcome.kind is GeneratedInputKind.ORDINARY for outcome in failing):
            return verification
        if not agreeing:
            return verification.with_passed_or_skipped_check(
                name, "on generated inputs the model is far from its exact result"
            )
        too_costly = (kind.value for kind, failure in comparison.skipped if failure.cause in _TOO_COSTLY_CAUSES)
        if untried := " and ".join(too_costly):
            verification = verification.with_passed_or_skipped_check(
                f"{name} on {untried} inputs", "they would take too long"
            )
        ordinary = [outcome for outcome in agreeing if outcome.kind is GeneratedInputKind.ORDINARY] or agreeing
        return verification.with_passed_or_skipped_check(name)._replace(
            difference=max(outcome.largest for outcome in ordinary)
        )


def _has_flipped_near_tie(outcome: RepairCaseOutcome) -> bool:
    excuses = outcome.verdict.excuses
    return (
        outcome.is_conclusive
        and DifferenceExcuse.NEAR_TIES in excuses
        and DifferenceExcuse.EXACT_ARITHMETIC not in excuses
    )


def _error_for_ranking(outcome: RepairCaseOutcome) -> float:
    return outcome.verdict.worst_error if outcome.verdict.failed else outcome.verdict.raw_error
