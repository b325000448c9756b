"""Apply a set of fixes and verify the result. A repair that is off gives way to a wider one.

If the original does not load, the widest repair stands for it, which casts up wherever types clash. The fallbacks are:

1. Wide as far as the next heavy op with 16-bit weights.
2. Wide everywhere downstream, but for those heavy ops.
3. The widest, if the repair is off by five times the tolerance. Large inputs do not count here: that a 16-bit layer
   overflows on them is the model's own limit, and the report says so.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

from onnxlint.evaluate.repair_outputs import Original
from onnxlint.precision.assignment import Width
from onnxlint.precision.solver import CAST_UP, Style
from onnxlint.quantization.fusion import why_fused_otherwise
from onnxlint.repair.outputs import compare_outputs
from onnxlint.repair.rounds import Candidate, FixOptions, apply_fixes
from onnxlint.repair.safety import Safety
from onnxlint.repair.verify import FUSED_OUTPUTS, Verification, Verifier, is_retargeting, validity_errors
from onnxlint.rules.lint import Key, Lint
from onnxlint.runtime import checks
from onnxlint.runtime.failures import Cause, RunError


class Repair(NamedTuple):
    """A repaired model, the fixes that it has, and how its verification went."""

    lint: Lint  # of the repaired model
    applied: frozenset[Key]
    verification: Verification
    further_rewrites: tuple[str, ...] = ()

    def rejected(self, failure: str) -> "Repair":
        """This repair, marked as failed for the given reason."""
        return self._replace(verification=Verification(failure=failure))

    def not_compared(self, reason: str) -> "Repair":
        """This repair, with a note of why its outputs could not be compared."""
        return self._replace(verification=self.verification.with_check("outputs", reason))


class RepairAttempts:
    """Tries different sets of fixes on one model, and verifies each result."""

    def __init__(self, lint: Lint, safety: Safety, options: FixOptions) -> None:
        self._lint, self._safety, self._options = lint, safety, options
        self.verifier = Verifier(lint, retype_outputs=options.retype_outputs)

    def try_without(self, held_back: set[Key]) -> Repair:
        """Apply all due fixes except those `held_back`, and verify the result."""
        candidate = self._apply(held_back, Width.LATE)
        if not candidate.applied:
            failure = "it only works together with a fix that failed"
            return Repair(self._lint, frozenset(), Verification(failure=failure))
        repair = self._verify_and_compare(candidate, held_back)
        return self._compare_with_fused(repair) if candidate.requantizes and not repair.verification.failure else repair

    def _verify_and_compare(self, candidate: Candidate, held_back: set[Key]) -> Repair:
        widest = cache(lambda: apply_fixes(self._lint, self._safety, self._options, held_back, CAST_UP).lint)
        # A model with conflicts will be compared with its widest repair, and a large graph takes seconds to load.
        repair = self._verified(candidate, widest if self._lint.typing.conflicts else None)
        is_exact = candidate.requantizes and candidate.keeps_results  # and so can be held to the original's outputs
        if repair.verification.failure or (self._options.pass_.judges_its_fixes and not is_exact):
            return repair
        # A model that a target refuses is valid, and its 16-bit types are emulated, so it needs no stand-in.
        if self.verifier.loaded or (is_retargeting(candidate.applied) and not self.verifier.errors):
            return self._compare_with_original(repair, must_agree=candidate.keeps_results)
        if validity_errors(candidate.lint.problems):
            return repair.not_compared("other errors remain")
        return self._compare_with_widest(repair, widest(), held_back)

    def _apply(self, held_back: set[Key], width: Width) -> Candidate:
        style = Style(width, self._options.retype_outputs)
        return apply_fixes(self._lint, self._safety, self._options, held_back, style)

    def _verified(self, candidate: Candidate, meanwhile: Callable[[], object] | None = None) -> Repair:
        lint, applied = candidate.lint, candidate.applied
        return Repair(lint, applied, self.verifier.verify(lint, applied, meanwhile), candidate.further_rewrites)

    @cached_property
    def _original(self) -> Original:
        return Original(self._lint.typing, self._lint.options.measure)

    def _compare_with_original(self, repair: Repair, *, must_agree: bool) -> Repair:
        outputs = compare_outputs(self._original, repair.lint.typing)
        if self.verifier.is_excused(lack := outputs.comparison.candidate_failure):
            return repair.not_compared(str(lack))
        if failure := outputs.why_broken() or (outputs.why_different() if must_agree else None):
            return repair.rejected(failure)
        return repair._replace(verification=outputs.recorded_in(repair.verification, may_differ=True))

    def _compare_with_fused(self, repair: Repair) -> Repair:
        """Check that a requantised model gives the same outputs with ONNX Runtime's optimisations on."""
        if validity_errors(repair.lint.problems):
            return repair
        try:
            fault = why_fused_otherwise(repair.lint.typing, repair.lint.options.measure)
        except RunError as error:
            return repair._replace(verification=repair.verification.with_check(FUSED_OUTPUTS, str(error.failure)))
        if fault and self._original_survives_fusion:
            return repair.rejected(fault)
        return repair._replace(verification=repair.verification.with_check(FUSED_OUTPUTS, fault))

    @cached_property
    def _original_survives_fusion(self) -> bool:
        """Whether the original runs, and gives the same outputs with ONNX Runtime's optimisations on."""
        try:
            return not self.verifier.errors and not why_fused_otherwise(self._lint.typing, self._lint.options.measure)
        except RunError:
            return False

    def _compare_with_widest(self, first: Repair, widest: Lint, held_back: set[Key]) -> Repair:
        """Compare a repair's outputs with those of the widest repair, and widen it step by step while they are off."""
        if widest.typing.conflicts:
            return first.not_compared("casting up does not mend the model")
        if self._is_refused_for_its_fixes(first, widest):
            return first.rejected(f"ONNX Runtime refuses the result: {first.verification.refusal}")
        original = Original(widest.typing, widest.options.measure)
        best, outputs = first, compare_outputs(original, first.lint.typing)
        for width in (Width.UNTIL_HEAVY, Width.AROUND_HEAVY, Width.WIDEST):
            if not outputs.failing or (width == Width.WIDEST and not outputs.needs_wide_layers):
                break
            wider = self._verified(self._apply(held_back, width))
            if wider.verification.failure:
                continue
            wider_outputs = compare_outputs(original, wider.lint.typing)
            if wider_outputs.improves_on(outputs):
                best, outputs = wider, wider_outputs
        if outputs.needs_wide_layers:
            return first.rejected(f"against casting up, {outputs.why_different()}")
        return best._replace(verification=outputs.recorded_in(best.verification))

    @staticmethod
    def _is_refused_for_its_fixes(repair: Repair, widest: Lint) -> bool:
        """Whether ONNX Runtime refuses this repair though it loads the widest one, so that the fixes are to blame."""
        refusal = repair.verification.refusal
        return refusal is not None and refusal.cause is Cause.REFUSED and not checks.load(checks.prepare(widest.model))
