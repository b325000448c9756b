"""Apply as many fixes as pass verification."""

import gc
from collections.abc import Callable, Iterator
from typing import NamedTuple

from onnxlint.analysis.graph import Value
from onnxlint.model.model import Model
from onnxlint.repair.editor import apply_plan
from onnxlint.repair.emit import emit
from onnxlint.repair.plan import Plan
from onnxlint.repair.verify import Verdict, Verifier
from onnxlint.rules.lint import Lint, Problem
from onnxlint.runtime import checks

Key = tuple[str, ...]
_MOST_ROUNDS = 6
_MOST_ATTEMPTS = 24


class Policy(NamedTuple):
    lint: Callable[[Model], Lint]
    is_reported: Callable[[Problem], bool]  # selected, and neither allowed nor in the baseline
    unsafe: bool
    retype_outputs: bool

    def permits(self, problem: Problem) -> bool:
        return bool(problem.fixes) and (self.unsafe or not problem.unsafe)


class Repair(NamedTuple):
    model: Model
    lint: Lint
    verdict: Verdict


def repair(model: Model, lint: Lint, policy: Policy) -> tuple[Repair | None, dict[Key, str]]:
    """The verified result, if anything was fixed, and why each dropped fix was. This uses up `lint`."""
    chosen = _chosen(lint.problems, policy, policy.is_reported)
    if not chosen:
        return None, {}
    candidates = [problem.key for problem in chosen]
    checks.warm_up()
    verifier = Verifier(model, lint, retype_outputs=policy.retype_outputs)
    best: Repair | None = None
    dropped: dict[Key, str] = {}
    # Try a group at once; on a failure, try its halves in turn, keeping what passes.
    untried, groups = set(candidates), [candidates]
    unsafe = {problem.key for problem in chosen if problem.unsafe}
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
        result = _attempt(model, policy.lint(model) if attempt else lint, policy, held_back, verifier)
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


def _chosen(problems: list[Problem], policy: Policy, wanted: Callable[[Problem], bool]) -> list[Problem]:
    """A fix that several problems share applies only if all of them are to be fixed."""
    chosen = [problem for problem in problems if policy.permits(problem) and wanted(problem)]
    withheld = {fix for problem in set(problems).difference(chosen) for fix in problem.fixes}
    return [problem for problem in chosen if withheld.isdisjoint(problem.fixes)]


def _evidence(problems: set[Problem]) -> Iterator[Value]:
    for problem in problems:
        yield from [problem.diagnosis.origin] if problem.diagnosis.origin else []
        yield from (cast for fix in problem.fixes for cast in fix.narrowings)


def _attempt(model: Model, lint: Lint, policy: Policy, held_back: set[Key], verifier: Verifier) -> Repair:
    known = {problem.key for problem in lint.problems}
    applied: set[Key] = set()
    safe, bypassed = True, False

    def wanted(problem: Problem) -> bool:
        # Skipping a Cast makes types meet on purpose, and the next round settles them.
        induced = bypassed and problem.severity == "error" and problem.key not in known
        return induced or (problem.key not in held_back and policy.is_reported(problem))

    for _ in range(_MOST_ROUNDS):
        chosen = _chosen(lint.problems, policy, wanted)
        if not chosen:
            break
        # Whether a Cast can be skipped depends on types, so those fixes wait until the types are right.
        chosen = [p for p in chosen if not any(fix.bypasses for fix in p.fixes)] or chosen
        fixes = list({fix: None for problem in chosen for fix in problem.fixes})
        plan = Plan(
            lint.analysis, fixes, _evidence(set(lint.problems).difference(chosen)), retype_outputs=policy.retype_outputs
        )
        model = model.edited(emit(plan, apply_plan(plan)))
        applied.update(problem.key for problem in chosen)
        safe &= not any(fix.unsafe for fix in fixes)
        bypassed |= bool(plan.bypasses)
        lint = policy.lint(model)
    if not applied:
        return Repair(model, lint, Verdict(failure="it only works together with a fix that failed"))
    return Repair(model, lint, verifier.verify(model, lint, applied, safe=safe))
