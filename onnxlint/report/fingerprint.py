"""What a baseline knows a problem by. Baselines store these, so they must never change."""

import hashlib
from collections.abc import Iterator

from onnxlint.rules.lint import Key, Problem

_CLASH_RULES = ("mixed-float", "mixed-types", "branch-mismatch", "stale-annotation", "unsupported-type")


def fingerprint(problem: Problem) -> str:
    return _hashed(problem.key)


def fingerprint_under_former_rule(problem: Problem) -> str | None:
    former = problem.diagnostic.formerly
    return _hashed((former, *problem.key[1:])) if former else None


def former_fingerprints(problem: Problem) -> Iterator[str]:
    """What earlier releases may have known the problem by: they could name another operand of its clash as origin."""
    clashes = (constraint for conflict in problem.diagnostic.conflicts for constraint in conflict.constraints)
    for value in dict.fromkeys(value for clash in clashes for value in (*clash.operands, *clash.outputs)):
        for rule in _CLASH_RULES:
            yield _hashed((rule, value.name, "", *value.scope.definition))


def _hashed(key: Key) -> str:
    return hashlib.sha256("\0".join(key).encode("utf-8", "surrogateescape")).hexdigest()[:20]
