"""Apply as many fixes as pass verification."""

import gc
from collections.abc import Callable
from typing import NamedTuple

from onnxlint.model.model import Model
from onnxlint.repair.attempt import Attempts, Repair
from onnxlint.repair.remeasure import mend_numbers, why_worse, with_measurement
from onnxlint.repair.rounds import Policy, choose
from onnxlint.repair.safety import Safety
from onnxlint.rules.lint import Key, Lint
from onnxlint.rules.registry import MEASURED_RULES, TARGET_RULES
from onnxlint.runtime import checks

__all__ = ["Outcome", "Policy", "Repair", "repair", "repair_and_measure"]

Linter = Callable[[Model], Lint]

_MOST_ATTEMPTS = 24


class Outcome(NamedTuple):
    repair: Repair | None  # verified; None if nothing was fixed
    dropped: dict[Key, str]  # why each fix that failed did
    measured: Lint  # the last state before any measured fix


def repair_and_measure(lint: Lint, policy: Policy, lint_and_measure: Linter, measure_again: Linter) -> Outcome:
    """Types come first, since only a valid model can be run. `policy.lint` does not measure."""
    unmeasured = lint._replace(problems=[p for p in lint.problems if p.rule not in MEASURED_RULES], measurement=None)
    typed, dropped = repair(unmeasured, policy)
    measured = lint_and_measure(typed.lint.model) if typed else lint
    widened, failed = mend_numbers(measured, policy._replace(lint=measure_again))
    if (last := widened or typed) is None:
        return Outcome(None, dropped | failed, lint)
    final = last.lint if widened else measured
    if failure := why_worse(lint, final):
        return Outcome(None, {problem.key: failure for problem in lint.problems if problem.fixes}, lint)
    verdict = widened.verdict.after(typed.verdict) if typed and widened else last.verdict
    return Outcome(Repair(final, with_measurement(verdict, final)), dropped | failed, measured)


def repair(lint: Lint, policy: Policy) -> tuple[Repair | None, dict[Key, str]]:
    """The verified result, if anything was fixed, and why each dropped fix was."""
    typed, dropped = _one_pass(lint, policy.only(lambda rule: rule not in TARGET_RULES))
    lint, for_targets = typed.lint if typed else lint, policy.only(lambda rule: rule in TARGET_RULES)
    if lint.typing.conflicts:
        waiting = choose(lint, Safety(lint), for_targets, for_targets.is_reported)
        return typed, dropped | {
            problem.key: "the model's own type errors have to be mended first" for problem in waiting
        }
    moved, failed = _one_pass(lint, for_targets)
    if typed and moved:
        moved = moved._replace(verdict=moved.verdict.after(typed.verdict))
    return moved or typed, dropped | failed


def _one_pass(lint: Lint, policy: Policy) -> tuple[Repair | None, dict[Key, str]]:
    safety = Safety(lint)
    chosen = choose(lint, safety, policy, policy.is_reported)
    if not chosen:
        return None, {}
    candidates = [problem.key for problem in chosen]
    checks.warm_up()
    attempts = Attempts(lint, safety, policy)
    best: Repair | None = None
    dropped: dict[Key, str] = {}
    # Try a group at once; on a failure, try its halves in turn, keeping what passes.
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
        result = attempts.without((untried - set(group)) | set(dropped))
        failure = result.verdict.failure
        if failure is None:
            best = result
        elif result.verdict.is_whole_model:
            # Any subset would leave an error, and so be spared the very check that failed.
            return None, dict.fromkeys(candidates, failure)
        elif len(group) > 1:
            groups += [group[len(group) // 2 :], group[: len(group) // 2]]
            continue
        else:
            dropped[group[0]] = failure
        untried -= set(group)
    return best, dropped | dict.fromkeys(untried, "too many other fixes failed")
