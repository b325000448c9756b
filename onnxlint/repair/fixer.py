"""Apply as many fixes as pass verification."""

import gc
from collections.abc import Callable, Iterator
from typing import NamedTuple

from onnxlint.ir.graph import Value
from onnxlint.model.model import Model
from onnxlint.repair.editor import apply_plan
from onnxlint.repair.emit import emit
from onnxlint.repair.plan import Plan
from onnxlint.repair.safety import Safety
from onnxlint.repair.verify import Verdict, Verifier
from onnxlint.rules.lint import Key, Lint, Problem
from onnxlint.runtime import checks

_MOST_ROUNDS = 6
_MOST_ATTEMPTS = 24


class Policy(NamedTuple):
    lint: Callable[[Model], Lint]
    is_reported: Callable[[Problem], bool]  # selected, and neither allowed nor in the baseline
    unsafe: bool
    retype_outputs: bool


class Repair(NamedTuple):
    lint: Lint  # of the repaired model
    verdict: Verdict


def repair(lint: Lint, policy: Policy) -> tuple[Repair | None, dict[Key, str]]:
    """The verified result, if anything was fixed, and why each dropped fix was."""
    safety = Safety(lint.typing)
    chosen = _chosen(lint, safety, policy, policy.is_reported)
    if not chosen:
        return None, {}
    candidates = [problem.key for problem in chosen]
    checks.warm_up()
    verifier = Verifier(lint, retype_outputs=policy.retype_outputs)
    best: Repair | None = None
    dropped: dict[Key, str] = {}
    # Try a group at once; on a failure, try its halves in turn, keeping what passes.
    untried, groups = set(candidates), [candidates]
    unsafe = {problem.key for problem in chosen if safety.why_unsafe(problem)}
    if not verifier.errors and 0 < len(unsafe) < len(chosen):
        # Safe fixes must keep the outputs, which cannot be checked once unsafe ones have changed them.
        groups = [[key for key in candidates if (key in unsafe) == wanted] for wanted in (True, False)]
    for attempt in range(_MOST_ATTEMPTS):
        if not groups:
            break
        if attempt:
            gc.collect()  # it is paused, and each attempt leaves whole graphs behind
        group = groups.pop()
        held_back = (untried - set(group)) | set(dropped)
        result = _attempt(lint, policy, held_back, verifier)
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


def _chosen(lint: Lint, safety: Safety, policy: Policy, wanted: Callable[[Problem], bool]) -> list[Problem]:
    """A fix that several problems share applies only if all of them are to be fixed."""
    fixable = [problem for problem in lint.problems if problem.fixes and wanted(problem)]
    chosen = [problem for problem in fixable if policy.unsafe or not safety.why_unsafe(problem)]
    withheld = {fix for problem in set(lint.problems).difference(chosen) for fix in problem.fixes}
    return [problem for problem in chosen if withheld.isdisjoint(problem.fixes)]


def _evidence(problems: set[Problem]) -> Iterator[Value]:
    for problem in problems:
        yield from [problem.diagnostic.origin] if problem.diagnostic.origin else []
        yield from (cast for fix in problem.fixes for cast in fix.change.narrowings)


def _attempt(lint: Lint, policy: Policy, held_back: set[Key], verifier: Verifier) -> Repair:
    known = {problem.key for problem in lint.problems}
    applied: set[Key] = set()
    safe, bypassed = True, False

    def wanted(problem: Problem) -> bool:
        # Skipping a Cast makes types meet on purpose, and the next round settles them.
        induced = bypassed and problem.severity == "error" and problem.key not in known
        return induced or (problem.key not in held_back and policy.is_reported(problem))

    for _ in range(_MOST_ROUNDS):
        safety = Safety(lint.typing)
        chosen = _chosen(lint, safety, policy, wanted)
        if not chosen:
            break
        # Whether a Cast can be skipped depends on types, so those fixes wait until the types are right.
        chosen = [p for p in chosen if not any(fix.change.bypasses for fix in p.fixes)] or chosen
        changes = [fix.change for fix in dict.fromkeys(fix for problem in chosen for fix in problem.fixes)]
        plan = Plan(
            lint.typing, changes, _evidence(set(lint.problems).difference(chosen)), retype_outputs=policy.retype_outputs
        )
        applied.update(problem.key for problem in chosen)
        safe &= not any(map(safety.why_unsafe, chosen))
        bypassed |= bool(plan.bypasses)
        lint = policy.lint(lint.model.edited(emit(plan, apply_plan(plan))))
    if not applied:
        return Repair(lint, Verdict(failure="it only works together with a fix that failed"))
    return Repair(lint, verifier.verify(lint, applied, safe=safe))
