"""Go through the passes, and in each apply as many fixes as pass verification."""

import gc
from typing import NamedTuple

from onnxlint.repair.attempt import RepairAttempt, RepairAttempter
from onnxlint.repair.rounds import FixOptions, choose_problems_to_fix
from onnxlint.repair.safety import FixSafety
from onnxlint.repair.verify import Verification, why_measured_worse
from onnxlint.rules.lint import LintResult, Problem, ProblemKey
from onnxlint.rules.passes import PASSES
from onnxlint.runtime import checks

_MAX_ATTEMPTS = 24


class AppliedFixes(NamedTuple):
    """The fixes that were made for one group of rules, and the lint result from before them."""

    lint: LintResult
    keys: frozenset[ProblemKey]


class RepairResult(NamedTuple):
    """The result of repairing a model: its new state, and which fixes were applied or dropped."""

    lint: LintResult  # of the model as it now is
    verification: Verification | None  # None if nothing was fixed
    applied: list[AppliedFixes]
    dropped: dict[ProblemKey, str]  # why each fix that failed did
    partly_fixed: frozenset[ProblemKey] = frozenset()  # the fixes that were made, and stop short of the tolerance
    further_rewrites: tuple[str, ...] = ()  # what was done for a loss by quantisation after its finding's own fix


def repair_model(original: LintResult, options: FixOptions) -> RepairResult:
    """Apply and verify a model's fixes, one group of rules (a pass) after another.

    `original` must hold the findings of all the passes, including those that run the model. The returned lint result
    holds them too.
    """
    lint, has_runs, verification = original, True, None
    applied: list[AppliedFixes] = []
    dropped: dict[ProblemKey, str] = {}
    further_rewrites: tuple[str, ...] = ()
    for each in PASSES:
        if each.run and not has_runs:
            lint, has_runs = options.checker.run_model_and_add_problems(lint), True
        if lint.measurement:
            options = options._replace(checker=options.checker.copy_for_checking_repairs(lint))
        start, own = lint if each.run else lint.without_run_results(), options._replace(pass_=each)
        safety = FixSafety(start)
        chosen = choose_problems_to_fix(start, safety, own, own.should_fix_in_this_pass)
        if not options.checker.meets_precondition_of_pass(each, start):
            dropped |= {problem.key: "the model's own errors have to be mended first" for problem in chosen}
        elif chosen:
            result, failed = _bisect_for_passing_fixes(start, safety, own, chosen)
            dropped |= failed
            if result:
                applied.append(AppliedFixes(start, result.applied))
                further_rewrites += result.further_rewrites
                lint, has_runs = result.lint, each.run is not None
                verification = result.verification.merged_with_earlier(verification)
    if verification is None:
        return RepairResult(original, None, [], dropped)
    lint = lint if has_runs else options.checker.run_model_and_add_problems(lint)
    if failure := why_measured_worse(original, lint):
        return RepairResult(
            original, None, [], {problem.key: failure for problem in original.problems if problem.fixes}
        )
    is_left = any(problem.rule == "quantization-loss" for problem in lint.problems)
    lessened = frozenset(key for each in applied for key in each.keys if is_left and key[0] == "quantization-loss")
    return RepairResult(lint, verification.with_measurement(lint), applied, dropped, lessened, further_rewrites)


def _bisect_for_passing_fixes(
    lint: LintResult, safety: FixSafety, options: FixOptions, chosen: list[Problem]
) -> tuple[RepairAttempt | None, dict[ProblemKey, str]]:
    """Apply as many fixes as can pass verification together, splitting the set in two whenever it fails.

    Returns the repair, and why each other fix failed.
    """
    candidates = [problem.key for problem in chosen]
    checks.start_workers_early()
    attempts = RepairAttempter(lint, safety, options)
    best: RepairAttempt | None = None
    dropped: dict[ProblemKey, str] = {}
    untried, groups = set(candidates), [candidates]
    unsafe = {problem.key for problem in chosen if safety.why_unsafe(problem)}
    if not attempts.verifier.errors and 0 < len(unsafe) < len(chosen):
        # Safe fixes must keep the outputs, which cannot be checked once unsafe ones have changed them.
        groups = [[key for key in candidates if (key in unsafe) == wanted] for wanted in (True, False)]
    for attempt in range(_MAX_ATTEMPTS):
        if not groups:
            break
        if attempt:
            gc.collect()  # it is paused, and each attempt leaves whole graphs behind
        group = groups.pop()
        result = attempts.try_fixes_except((untried - set(group)) | set(dropped))
        failure = result.verification.failure
        if failure is None:
            best = result
        elif result.verification.is_whole_model:
            # Any subset would leave an error, and so be spared the very check that failed.
            return None, dict.fromkeys(candidates, failure)
        elif len(group) > 1 and not options.pass_.run:  # fixes that a run has found are made for each other
            groups += [group[len(group) // 2 :], group[: len(group) // 2]]
            continue
        else:
            dropped |= dict.fromkeys(group, failure)
        untried -= set(group)
    return best, dropped | dict.fromkeys(untried, "too many other fixes failed")
