"""Apply a set of fixes and verify the result. A repair that is off gives way to a wider one."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

from onnxlint.repair.accuracy import Accuracy, Judge
from onnxlint.repair.plan import Width
from onnxlint.repair.planner import CAST_UP, Style
from onnxlint.repair.rounds import Candidate, Policy, apply_fixes
from onnxlint.repair.safety import Safety
from onnxlint.repair.verify import Verdict, Verifier, errors_of, is_retargeting
from onnxlint.rules.lint import Key, Lint
from onnxlint.runtime import checks
from onnxlint.runtime.failures import Cause


class Repair(NamedTuple):
    lint: Lint  # of the repaired model
    verdict: Verdict


class _Judged(NamedTuple):
    repair: Repair
    accuracy: Accuracy


class Attempts:
    """All on one model, each with another set of fixes."""

    def __init__(self, lint: Lint, safety: Safety, policy: Policy) -> None:
        self._lint, self._safety, self._policy = lint, safety, policy
        self.verifier = Verifier(lint, retype_outputs=policy.retype_outputs)

    def without(self, held_back: set[Key]) -> Repair:
        candidate = self._apply(held_back, Width.LATE)
        if not candidate.applied:
            return Repair(self._lint, Verdict(failure="it only works together with a fix that failed"))
        widest = cache(lambda: apply_fixes(self._lint, self._safety, self._policy, held_back, CAST_UP).lint)
        # A model with conflicts will be compared with its widest repair, and a large graph takes seconds to load.
        repair = self._verified(candidate, widest if self._lint.typing.conflicts else None)
        if repair.verdict.failure:
            return repair
        # A model that a target refuses is valid, and its 16-bit types are emulated, so it needs no other oracle.
        if self.verifier.loaded or (is_retargeting(candidate.applied) and not self.verifier.errors):
            return self._against_original(candidate, repair.verdict)
        if errors_of(candidate.lint.problems):
            return Repair(candidate.lint, repair.verdict.with_check("outputs", "other errors remain"))
        return self._against_widest(repair, widest(), held_back)

    def _apply(self, held_back: set[Key], width: Width) -> Candidate:
        style = Style(width, self._policy.retype_outputs)
        return apply_fixes(self._lint, self._safety, self._policy, held_back, style)

    def _verified(self, candidate: Candidate, meanwhile: Callable[[], object] | None = None) -> Repair:
        return Repair(candidate.lint, self.verifier.verify(candidate.lint, candidate.applied, meanwhile))

    @cached_property
    def _judge_by_original(self) -> Judge:
        return Judge(self._lint.typing)

    def _against_original(self, candidate: Candidate, verdict: Verdict) -> Repair:
        accuracy = self._judge_by_original(candidate.lint.typing)
        if self.verifier.is_excused(lack := accuracy.comparison.candidate_failure):
            return Repair(candidate.lint, verdict.with_check("outputs", str(lack)))
        failure = accuracy.why_broken() or (accuracy.why_different() if candidate.keeps_results else None)
        recorded = accuracy.recorded_in(verdict, may_differ=True)
        return Repair(candidate.lint, Verdict(failure=failure) if failure else recorded)

    def _against_widest(self, first: Repair, widest: Lint, held_back: set[Key]) -> Repair:
        if widest.typing.conflicts:
            return Repair(first.lint, first.verdict.with_check("outputs", "casting up does not mend the model"))
        if self._is_refused_for_its_fixes(first, widest):
            return Repair(first.lint, Verdict(failure=f"ONNX Runtime refuses the result: {first.verdict.refusal}"))
        judge = Judge(widest.typing)
        best = _Judged(first, judge(first.lint.typing))
        for width in (Width.UNTIL_HEAVY, Width.AROUND_HEAVY, Width.WIDEST):
            if not best.accuracy.failing or (width == Width.WIDEST and not best.accuracy.needs_wide_layers):
                break
            wider = self._verified(self._apply(held_back, width))
            if not wider.verdict.failure:
                accuracy = judge(wider.lint.typing)
                if accuracy.improves_on(best.accuracy):
                    best = _Judged(wider, accuracy)
        if best.accuracy.needs_wide_layers:
            return Repair(first.lint, Verdict(failure=f"against casting up, {best.accuracy.why_different()}"))
        return Repair(best.repair.lint, best.accuracy.recorded_in(best.repair.verdict))

    @staticmethod
    def _is_refused_for_its_fixes(repair: Repair, widest: Lint) -> bool:
        """If the runtime refuses the model however it is repaired, that is a limit of the runtime's own."""
        refusal = repair.verdict.refusal
        return refusal is not None and refusal.cause is Cause.REFUSED and not checks.load(checks.prepare(widest.model))
