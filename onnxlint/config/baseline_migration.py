"""Recognise a finding in a baseline that was written when it had another rule or origin."""

from collections.abc import Iterator, Mapping

from onnxlint.config.baseline import Known
from onnxlint.report.fingerprint import hashed
from onnxlint.rules.lint import Problem

_CLASH_RULES = ("mixed-float", "mixed-types", "branch-mismatch", "stale-annotation", "unsupported-type")
_FORMER_RULES = {"reference-mismatch": "precision-loss"}


def former_entries(problem: Problem, entries: Mapping[str, Known]) -> Iterator[Known]:
    """The entries, among a model's by fingerprint, by which an earlier release knew this problem."""
    if problem.rule in _FORMER_RULES and (
        entry := entries.get(hashed((_FORMER_RULES[problem.rule], *problem.key[1:])))
    ):
        yield entry
    # The releases that wrote no context could name another operand of a clash as its origin.
    clashes = (constraint for conflict in problem.diagnostic.conflicts for constraint in conflict.constraints)
    for value in dict.fromkeys(value for clash in clashes for value in (*clash.operands, *clash.outputs)):
        for rule in _CLASH_RULES:
            if (
                entry := entries.get(hashed((rule, value.name, "", *value.scope.definition)))
            ) and entry.context is None:
                yield entry
