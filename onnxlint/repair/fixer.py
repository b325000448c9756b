"""Apply as many fixes as pass verification."""

import gc

from onnxlint.repair.attempt import Attempts, Repair
from onnxlint.repair.rounds import Policy, choose
from onnxlint.repair.safety import Safety
from onnxlint.rules.lint import Key, Lint
from onnxlint.runtime import checks

__all__ = ["Policy", "Repair", "repair"]

_MOST_ATTEMPTS = 24


def repair(lint: Lint, policy: Policy) -> tuple[Repair | None, dict[Key, str]]:
    """The verified result, if anything was fixed, and why each dropped fix was."""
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
