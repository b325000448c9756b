"""Apply fixes to a model, round after round, until none is left."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from onnxlint.ir.graph import Value
from onnxlint.model.model import Model
from onnxlint.precision.requirements import Change
from onnxlint.precision.solver import SolverOptions, solve_types
from onnxlint.repair.editor import build_edits
from onnxlint.repair.emit import emit
from onnxlint.repair.safety import FixSafety
from onnxlint.rules.lint import LintResult, Problem, ProblemKey
from onnxlint.rules.passes import PASSES, ModelChecker, RulePass
from onnxlint.rules.registry import TARGET_RULES

_MAX_ROUNDS = 6


class FixOptions(NamedTuple):
    """Which fixes the user allows, and which pass is being repaired."""

    checker: ModelChecker
    unsafe: bool = False
    retype_outputs: bool = False
    pass_: RulePass = PASSES[0]

    def should_fix_in_this_pass(self, problem: Problem) -> bool:
        """Whether the problem is reported, and belongs to the current pass."""
        return problem.rule in self.pass_.rules and self.checker.is_reported(problem)

    def lint_repaired_model(self, model: Model) -> LintResult:
        """Check a repaired model, and run it too if the current pass needs runs."""
        return self.checker.lint_and_run(model) if self.pass_.run else self.checker.lint_without_running(model)


class UnverifiedRepair(NamedTuple):
    """A model with fixes applied, which is not verified yet."""

    lint: LintResult  # of the repaired model
    applied: frozenset[ProblemKey]
    keeps_results: bool  # its fixes are safe, and bring back no lost constant
    requantizes: bool = False
    further_rewrites: tuple[str, ...] = ()  # what the rounds after the first did for a loss by quantisation


def choose_problems_to_fix(
    lint: LintResult, safety: FixSafety, options: FixOptions, wanted: Callable[[Problem], bool]
) -> list[Problem]:
    """The wanted problems whose fixes are allowed. A shared fix applies only if all its problems are chosen."""
    fixable = [problem for problem in lint.problems if problem.fixes and wanted(problem)]
    chosen = [problem for problem in fixable if options.unsafe or not safety.why_unsafe(problem)]
    withheld = {fix for problem in set(lint.problems).difference(chosen) for fix in problem.fixes}
    return [problem for problem in chosen if withheld.isdisjoint(problem.fixes)]


def apply_fixes(
    lint: LintResult, safety: FixSafety, options: FixOptions, held_back: set[ProblemKey], style: SolverOptions
) -> UnverifiedRepair:
    """Fix this pass's reported problems except those `held_back`, lint the result, and repeat while new ones appear."""
    known = {problem.key for problem in lint.problems}
    applied: set[ProblemKey] = set()
    keeps_results, bypassed, requantizes = True, False, False
    for_loss: list[str] = []  # the summary of each round's fix

    def should_fix(problem: Problem) -> bool:
        if style.casts_only and problem.severity != "error" and not safety.why_unsafe(problem):
            return False  # it should change no result, which is what this baseline is there to check
        # Skipping a Cast makes types meet on purpose, and the next round settles them.
        induced = (
            bypassed and problem.severity == "error" and problem.key not in known and problem.rule not in TARGET_RULES
        )
        return induced or (problem.key not in held_back and options.should_fix_in_this_pass(problem))

    for _ in range(_MAX_ROUNDS):
        if not (chosen := choose_problems_to_fix(lint, safety, options, should_fix)):
            break
        # Whether a Cast can be skipped depends on types, so those fixes wait until the types are right.
        chosen = [p for p in chosen if not any(fix.change.bypasses for fix in p.fixes)] or chosen
        # Thousands of fixes may hold one and the same large change.
        fixes = {id(fix.change): fix for problem in chosen for fix in problem.fixes}.values()
        changes = [fix.change._replace(is_accepted=bool(safety.why_fix_unsafe(fix))) for fix in fixes]
        frozen = _values_to_freeze(set(lint.problems).difference(chosen))
        applied.update(problem.key for problem in chosen)
        for_loss += (
            fix.summary or "" for problem in chosen if problem.rule == "quantization-loss" for fix in problem.fixes
        )
        keeps_results &= not any(change.is_accepted or change.restores for change in changes)
        requantizes |= any(change.rewrites for change in changes)
        bypassed |= any(change.bypasses for change in changes)
        lint = options.lint_repaired_model(_edited(lint, changes, style, frozen))
        safety = FixSafety(lint)
    while 0 < len(for_loss) <= _MAX_ROUNDS and (step := _gain_headroom(lint, options, style)):
        lint, summary = step
        for_loss.append(summary)
    return UnverifiedRepair(lint, frozenset(applied), keeps_results, requantizes, tuple(for_loss[1:]))


def _edited(lint: LintResult, changes: Sequence[Change], style: SolverOptions, frozen: Iterable[Value]) -> Model:
    """The model with these changes made."""
    assignment = solve_types(lint.typing, changes, style, frozen, lint.placements)
    proto = emit(assignment, build_edits(assignment, changes))
    for amend in filter(None, (change.amend for change in changes)):
        amend(proto)
    return lint.model.copy_with_proto(proto)


def _gain_headroom(lint: LintResult, options: FixOptions, style: SolverOptions) -> tuple[LintResult, str] | None:
    """Rewrite a quantised model that only just passes, since other inputs would take it past the tolerance.

    Returns the result and what was done, or None if no rewrite is called for or lowers the error.
    """
    from onnxlint.rules.quantization_findings import fix_for_loss

    before = lint.measurement.quantization if lint.measurement else None
    if before is None or before.verdict.failed or (fix := fix_for_loss(before)) is None:
        return None
    frozen = _values_to_freeze(set(lint.problems))
    later = options.lint_repaired_model(_edited(lint, [fix.change._replace(is_accepted=True)], style, frozen))
    after = later.measurement.quantization if later.measurement else None
    is_better = after is not None and after.verdict.harm < before.verdict.harm
    return (later, fix.summary or "") if is_better and len(later.problems) <= len(lint.problems) else None


def _values_to_freeze(problems: set[Problem]) -> Iterator[Value]:
    """The values that identify these problems, which a repair of other problems must not change."""
    for problem in (problem for problem in problems if problem.rule not in TARGET_RULES):
        yield from [problem.diagnostic.origin] if problem.diagnostic.origin else []
        yield from (cast for fix in problem.fixes for cast in fix.change.narrowed_upcasts)
