"""Go through the passes, and in each apply as many fixes as pass verification."""

import gc
from typing import NamedTuple

from onnxlint.repair.attempt import Repair, RepairAttempts
from onnxlint.repair.rounds import FixOptions, choose_problems
from onnxlint.repair.safety import Safety
from onnxlint.repair.verify import Verification, why_measured_worse
from onnxlint.rules.lint import Key, Lint, Problem
from onnxlint.rules.passes import PASSES
from onnxlint.runtime import checks

_MOST_ATTEMPTS = 24


class AppliedFixes(NamedTuple):
    """The fixes that one pass made, and the model as it was before them."""

    lint: Lint
    keys: frozenset[Key]


class Repairs(NamedTuple):
    """The result of repairing a model: its new state, and which fixes were applied or dropped."""

    lint: Lint  # of the model as it now is
    verification: Verification | None  # None if nothing was fixed
    applied: list[AppliedFixes]
    dropped: dict[Key, str]  # why each fix that failed did
    lessened: frozenset[Key] = frozenset()  # the fixes that were made, and stop short of the tolerance
    further_rewrites: tuple[str, ...] = ()  # what was done for a loss by quantisation after its finding's own fix


def repair(original: Lint, options: FixOptions) -> Repairs:
    """Apply each pass's fixes in turn. Both `original` and the result have been checked by every pass."""
    lint, has_runs, verification = original, True, None
    applied: list[AppliedFixes] = []
    dropped: dict[Key, str] = {}
    further_rewrites: tuple[str, ...] = ()
    for each in PASSES:
        if each.run and not has_runs:
            lint, has_runs = options.checker.with_runs(lint), True
        if lint.measurement:
            options = options._replace(checker=options.checker.for_repairs_of(lint))
        start, own = lint if each.run else lint.without_runs(), options._replace(pass_=each)
        safety = Safety(start)
        chosen = choose_problems(start, safety, own, own.is_due)
        if not options.checker.can_begin(each, start):
            dropped |= {problem.key: "the model's own errors have to be mended first" for problem in chosen}
        elif chosen:
            result, failed = _best_repair(start, safety, own, chosen)
            dropped |= failed
            if result:
                applied.append(AppliedFixes(start, result.applied))
                further_rewrites += result.further_rewrites
                lint, has_runs = result.lint, each.run is not None
                verification = result.verification.after(verification)
    if verification is None:
        return Repairs(original, None, [], dropped)
    lint = lint if has_runs else options.checker.with_runs(lint)
    if failure := why_measured_worse(original, lint):
        return Repairs(original, None, [], {problem.key: failure for problem in original.problems if problem.fixes})
    is_left = any(problem.rule == "quantization-loss" for problem in lint.problems)
    lessened = frozenset(key for each in applied for key in each.keys if is_left and key[0] == "quantization-loss")
    return Repairs(lint, verification.with_measurement(lint), applied, dropped, lessened, further_rewrites)


def _best_repair(
    lint: Lint, safety: Safety, options: FixOptions, chosen: list[Problem]
) -> tuple[Repair | None, dict[Key, str]]:
    """Find as many fixes as pass verification together, by halving the set on a failure.

    Returns the repair, and why each other fix failed.
    """
    candidates = [problem.key for problem in chosen]
    checks.warm_up()
    attempts = RepairAttempts(lint, safety, options)
    best: Repair | None = None
    dropped: dict[Key, str] = {}
    untried, groups = set(candidates), [candidates]
    unsafe = {problem.key for problem in chosen if safety.why_unsafe(problem)}
    if not attempts.verifier.errors and 0 < len(unsafe) < len(chosen):
        # Safe fixes must keep the outputs, which cannot be checked once unsafe ones have changed them.
        groups = [[key for key in candidates if (key in unsafe) == wanted] for wanted in (True, False)]
    for attempt in range(_MOST_ATTEMPTS):
        if not groups:
            break
        if attempt:
            gc.collect()  # it is paused, and each attempt leaves whole graphs behind
        group = groups.pop()
        result = attempts.try_without((untried - set(group)) | set(dropped))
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
