"""Apply fixes to a model, round after round, until none is left."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from onnxlint.ir.graph import Value
from onnxlint.model.model import Model
from onnxlint.precision.requirements import Change
from onnxlint.precision.solver import SolverOptions, solve_types
from onnxlint.repair.editor import build_edits
from onnxlint.repair.emit import build_edited_proto
from onnxlint.repair.safety import FixSafety
from onnxlint.rules.lint import LintResult, Problem, ProblemKey
from onnxlint.rules.passes import PASSES, ModelChecker, RulePass
from onnxlint.rules.registry import TARGET_RULES

_MAX_ROUNDS = 6


class FixOptions(NamedTuple):
    """Which fixes the user allows, and which group of rules (pass) is being fixed now."""

    checker: ModelChecker
    unsafe: bool = False
    retype_outputs: bool = False
    pass_: RulePass = PASSES[0]

    def should_fix_in_this_pass(self, problem: Problem) -> bool:
        """Whether the problem is reported to the user, and its rule is in the group that is being fixed now."""
        return problem.rule in self.pass_.rules and self.checker.is_reported(problem)

    def lint_repaired_model(self, model: Model) -> LintResult:
        """Lint a repaired model. It is also run, if the rules that are being fixed now need that."""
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
    """The problems for which `wanted` is true, and whose fixes are safe or allowed by `--unsafe-fixes`.

    A problem is left out if it shares a fix with one that is not chosen.
    """
    fixable = [problem for problem in lint.problems if problem.fixes and wanted(problem)]
    chosen = [problem for problem in fixable if options.unsafe or not safety.why_unsafe(problem)]
    withheld = {fix for problem in set(lint.problems).difference(chosen) for fix in problem.fixes}
    return [problem for problem in chosen if withheld.isdisjoint(problem.fixes)]


def apply_fixes(
    lint: LintResult, safety: FixSafety, options: FixOptions, held_back: set[ProblemKey], style: SolverOptions
) -> UnverifiedRepair:
    """Fix the current rules' reported problems, except those `held_back`, and lint the result.

    That is repeated while new fixable problems appear. Returns the repair, which is not verified yet.
    """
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
        lint = options.lint_repaired_model(_model_with_changes(lint, changes, style, frozen))
        safety = FixSafety(lint)
    while 0 < len(for_loss) <= _MAX_ROUNDS and (step := _lower_borderline_quantization_loss(lint, options, style)):
        lint, summary = step
        for_loss.append(summary)
    return UnverifiedRepair(lint, frozenset(applied), keeps_results, requantizes, tuple(for_loss[1:]))


def _model_with_changes(
    lint: LintResult, changes: Sequence[Change], style: SolverOptions, frozen: Iterable[Value]
) -> Model:
    """A copy of the linted model with these changes made. The `frozen` values keep their types."""
    assignment = solve_types(lint.typing, changes, style, frozen, lint.placements)
    proto = build_edited_proto(assignment, build_edits(assignment, changes))
    for amend in filter(None, (change.amend for change in changes)):
        amend(proto)
    return lint.model.copy_with_proto(proto)


def _lower_borderline_quantization_loss(
    lint: LintResult, options: FixOptions, style: SolverOptions
) -> tuple[LintResult, str] | None:
    """Lower the error of a quantised model that only just passes, since other inputs could make it fail.

    Returns the new lint result and a summary of the rewrite, or None if no rewrite is needed or helps.
    """
    from onnxlint.rules.quantization_findings import fix_for_quantization_loss

    before = lint.measurement.quantization if lint.measurement else None
    if before is None or before.verdict.failed or (fix := fix_for_quantization_loss(before)) is None:
        return None
    frozen = _values_to_freeze(set(lint.problems))
    later = options.lint_repaired_model(
        _model_with_changes(lint, [fix.change._replace(is_accepted=True)], style, frozen)
    )
    after = later.measurement.quantization if later.measurement else None
    is_better = after is not None and after.verdict.worst_error < before.verdict.worst_error
    return (later, fix.summary or "") if is_better and len(later.problems) <= len(lint.problems) else None


def _values_to_freeze(problems: set[Problem]) -> Iterator[Value]:
    """Yield the tensors that these unfixed problems point to, whose types other fixes must not change.

    Problems that concern a deployment target are left out.
    """
    for problem in (problem for problem in problems if problem.rule not in TARGET_RULES):
        yield from [problem.diagnostic.origin] if problem.diagnostic.origin else []
        yield from (cast for fix in problem.fixes for cast in fix.change.narrowed_upcasts)
