"""Apply a set of fixes and verify the result. If a repair's outputs are off, try one that keeps more in the wide type.

If the original does not load, the widest repair stands for it, which casts up wherever types clash. The fallbacks are:

1. Wide as far as the next heavy op with 16-bit weights. 2. Wide everywhere downstream, but for those heavy ops. 3. The
widest, if the repair is off by five times the tolerance. Large inputs do not count here: that a 16-bit layer
overflows on them is the model's own limit, and the report says so.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

from onnxlint.evaluate.repair_outputs import RepairComparer
from onnxlint.precision.assignment import WideningLevel
from onnxlint.precision.solver import CAST_UP, SolverOptions
from onnxlint.quantization.fusion import describe_fusion_difference
from onnxlint.repair.outputs import compare_outputs
from onnxlint.repair.rounds import FixOptions, UnverifiedRepair, apply_fixes
from onnxlint.repair.safety import FixSafety
from onnxlint.repair.verify import (
    FUSED_OUTPUTS_CHECK,
    RepairVerifier,
    Verification,
    includes_deployment_target_fix,
    validity_error_keys,
)
from onnxlint.rules.lint import LintResult, ProblemKey
from onnxlint.runtime import checks
from onnxlint.runtime.failures import FailureCause, RunError


class RepairAttempt(NamedTuple):
    """A repaired model, the fixes that it has, and how its verification went."""

    lint: LintResult  # of the repaired model
    applied: frozenset[ProblemKey]
    verification: Verification
    further_rewrites: tuple[str, ...] = ()

    def marked_as_failed(self, failure: str) -> "RepairAttempt":
        """This repair, marked as failed for the given reason."""
        return self._replace(verification=Verification(failure=failure))

    def marked_as_not_compared(self, reason: str) -> "RepairAttempt":
        """This repair, with a note of why its outputs could not be compared."""
        return self._replace(verification=self.verification.with_passed_or_skipped_check("outputs", reason))


class RepairAttempter:
    """Tries different sets of fixes on one model, and verifies each result."""

    def __init__(self, lint: LintResult, safety: FixSafety, options: FixOptions) -> None:
        self._lint, self._safety, self._options = lint, safety, options
        self.verifier = RepairVerifier(lint, retype_outputs=options.retype_outputs)

    def try_fixes_except(self, held_back: set[ProblemKey]) -> RepairAttempt:
        """Apply the fixes of the current group of rules, except those `held_back`, and verify the result."""
        candidate = self._apply_fixes_except(held_back, WideningLevel.LATE)
        if not candidate.applied:
            failure = "it only works together with a fix that failed"
            return RepairAttempt(self._lint, frozenset(), Verification(failure=failure))
        repair = self._verify_and_compare(candidate, held_back)
        return (
            self._check_outputs_when_optimized(repair)
            if candidate.requantizes and not repair.verification.failure
            else repair
        )

    def _verify_and_compare(self, candidate: UnverifiedRepair, held_back: set[ProblemKey]) -> RepairAttempt:
        widest = cache(lambda: apply_fixes(self._lint, self._safety, self._options, held_back, CAST_UP).lint)
        # A model with conflicts will be compared with its widest repair, and a large graph takes seconds to load.
        repair = self._verify_candidate(candidate, widest if self._lint.typing.conflicts else None)
        is_exact = candidate.requantizes and candidate.keeps_results  # and so can be held to the original's outputs
        if repair.verification.failure or (self._options.pass_.verifies_own_fixes and not is_exact):
            return repair
        # A model that a target refuses is valid, and its 16-bit types are emulated, so it needs no stand-in.
        if self.verifier.original_loads or (
            includes_deployment_target_fix(candidate.applied) and not self.verifier.errors
        ):
            return self._compare_with_original(repair, must_agree=candidate.keeps_results)
        if validity_error_keys(candidate.lint.problems):
            return repair.marked_as_not_compared("other errors remain")
        return self._widen_repair_while_outputs_differ(repair, widest(), held_back)

    def _apply_fixes_except(self, held_back: set[ProblemKey], width: WideningLevel) -> UnverifiedRepair:
        style = SolverOptions(width, self._options.retype_outputs)
        return apply_fixes(self._lint, self._safety, self._options, held_back, style)

    def _verify_candidate(
        self, candidate: UnverifiedRepair, meanwhile: Callable[[], object] | None = None
    ) -> RepairAttempt:
        lint, applied = candidate.lint, candidate.applied
        return RepairAttempt(lint, applied, self.verifier.verify(lint, applied, meanwhile), candidate.further_rewrites)

    @cached_property
    def _comparer_against_original(self) -> RepairComparer:
        return RepairComparer(self._lint.typing, self._lint.options.measure)

    def _compare_with_original(self, repair: RepairAttempt, *, must_agree: bool) -> RepairAttempt:
        outputs = compare_outputs(self._comparer_against_original, repair.lint.typing)
        if self.verifier.is_ignorable_load_failure(lack := outputs.comparison.repaired_model_run_failure):
            return repair.marked_as_not_compared(str(lack))
        if failure := outputs.describe_crash_or_new_nan() or (
            outputs.describe_worst_difference() if must_agree else None
        ):
            return repair.marked_as_failed(failure)
        return repair._replace(verification=outputs.add_to_verification(repair.verification, may_differ=True))

    def _check_outputs_when_optimized(self, repair: RepairAttempt) -> RepairAttempt:
        """Compare a requantised model's outputs with and without ONNX Runtime's optimisations.

        Returns the repair with that check recorded. A difference fails it only if the original model had none.
        """
        if validity_error_keys(repair.lint.problems):
            return repair
        try:
            fault = describe_fusion_difference(repair.lint.typing, repair.lint.options.measure)
        except RunError as error:
            return repair._replace(
                verification=repair.verification.with_passed_or_skipped_check(FUSED_OUTPUTS_CHECK, str(error.failure))
            )
        if fault and self._is_original_right_when_optimized:
            return repair.marked_as_failed(fault)
        return repair._replace(
            verification=repair.verification.with_passed_or_skipped_check(FUSED_OUTPUTS_CHECK, fault)
        )

    @cached_property
    def _is_original_right_when_optimized(self) -> bool:
        """Whether the original runs, and gives the same outputs with ONNX Runtime's optimisations on."""
        try:
            return not self.verifier.errors and not describe_fusion_difference(
                self._lint.typing, self._lint.options.measure
            )
        except RunError:
            return False

    def _widen_repair_while_outputs_differ(
        self, first: RepairAttempt, widest: LintResult, held_back: set[ProblemKey]
    ) -> RepairAttempt:
        """Retry a repair with ever more nodes in the wider type while its outputs are wrong, and return the best.

        The correct outputs are those of `widest`, the repair that casts up wherever two types clash.
        """
        if widest.typing.conflicts:
            return first.marked_as_not_compared("casting up does not mend the model")
        if self._is_load_failure_caused_by_fixes(first, widest):
            return first.marked_as_failed(f"ONNX Runtime refuses the result: {first.verification.refusal}")
        original = RepairComparer(widest.typing, widest.options.measure)
        best, outputs = first, compare_outputs(original, first.lint.typing)
        for width in (WideningLevel.UNTIL_HEAVY, WideningLevel.AROUND_HEAVY, WideningLevel.WIDEST):
            if not outputs.failing or (width == WideningLevel.WIDEST and not outputs.justifies_widening_layers):
                break
            wider = self._verify_candidate(self._apply_fixes_except(held_back, width))
            if wider.verification.failure:
                continue
            wider_outputs = compare_outputs(original, wider.lint.typing)
            if wider_outputs.improves_on(outputs):
                best, outputs = wider, wider_outputs
        if outputs.justifies_widening_layers:
            return first.marked_as_failed(f"against casting up, {outputs.describe_worst_difference()}")
        return best._replace(verification=outputs.add_to_verification(best.verification))

    @staticmethod
    def _is_load_failure_caused_by_fixes(repair: RepairAttempt, widest: LintResult) -> bool:
        """Whether ONNX Runtime refuses to load this repair, although it loads `widest`.

        That is the repair that casts up wherever two types clash. If it loads, the fixes are to blame.
        """
        refusal = repair.verification.refusal
        return (
            refusal is not None
            and refusal.cause is FailureCause.REFUSED
            and not checks.find_load_failure(checks.serialize_for_checks(widest.model))
        )
