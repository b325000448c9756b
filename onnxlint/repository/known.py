"""Decide whether a model's entries in the baseline hide a problem, whichever release wrote them."""

from collections.abc import Iterator, Sequence

from onnxlint.model.model import Model
from onnxlint.report.context import FaultOriginNeighbors, fingerprint, fingerprint_of_key, origin_neighbors_of
from onnxlint.report.text import escape_invalid_utf8
from onnxlint.repository.baseline import BaselineEntry
from onnxlint.rules.lint import Problem, ProblemKey

_CONFLICT_RULES = ("mixed-float", "mixed-types", "branch-mismatch", "stale-annotation", "unsupported-type")
_FORMER_RULES = {"reference-mismatch": "precision-loss"}
# Two errors are about the same within this factor, or this distance. Machines differ by far less.
_SAME_FACTOR, _SAME_DISTANCE = 1.5, 1e-4


class BaselineMatcher:
    """Matches the problems of one model against its entries in the baseline."""

    def __init__(self, entries: Sequence[BaselineEntry], model: Model) -> None:
        self._entries, self._model = entries, model
        self._by_fingerprint: dict[str, list[BaselineEntry]] = {}
        for entry in entries:
            self._by_fingerprint.setdefault(entry["fingerprint"], []).append(entry)
        self._contexts: dict[ProblemKey, FaultOriginNeighbors] = {}

    def is_in_baseline(self, problem: Problem) -> bool:
        same = self._by_fingerprint.get(fingerprint(problem))
        entries = (
            [entry for entry in same if self._entry_matches_problem(entry, problem)]
            if same
            else self._entries_from_older_releases(problem)
        )
        # A warning that has become an error is news.
        is_known = any(entry["severity"] in (problem.severity, "error") for entry in entries)
        return is_known or self._is_change_in_baseline(problem)

    def _entry_matches_problem(self, entry: BaselineEntry, problem: Problem) -> bool:
        """Whether a baseline entry with the problem's fingerprint also agrees in the details that it records.

        These are the size of the error, or else the ops around the value where the problem begins. An entry for a
        from-to change never matches here; `_is_change_in_baseline` handles those.
        """
        error = problem.diagnostic.error
        if "error" in entry:
            return (
                problem.diagnostic.change is None
                and error is not None
                and _is_error_close_to_accepted(error, entry["error"])
            )
        if "from" in entry:
            return False  # it hides only its own change
        if not (context := entry.get("context")):
            return True
        # The first answer stands, since the repair of a neighbour may change the context.
        own = self._contexts.setdefault(problem.key, origin_neighbors_of(problem, self._model))
        return FaultOriginNeighbors(context["source"], tuple(context["readers"])).is_same_fault_as(own)

    def _is_change_in_baseline(self, problem: Problem) -> bool:
        """Whether the baseline accepts the change that a problem reports, such as from opset 13 to opset 17.

        Several entries may add up to it (13 to 15, and 15 to 17), since a branch may have changed the model in steps.
        """
        if problem.diagnostic.change is None:
            return False
        start, end = map(escape_invalid_utf8, problem.diagnostic.change)
        steps = [(e["from"], e["to"]) for e in self._entries if e["rule"] == problem.rule and "from" in e]
        reached: set[str] = set()
        while more := {after for before, after in steps if before == start or before in reached} - reached:
            reached |= more
        return end in reached

    def _entries_from_older_releases(self, problem: Problem) -> Iterator[BaselineEntry]:
        """Yield the baseline entries that an older onnxlint wrote for this problem, under another fingerprint."""
        if problem.rule in _FORMER_RULES:
            yield from self._by_fingerprint.get(fingerprint_of_key((_FORMER_RULES[problem.rule], *problem.key[1:])), ())
        for key in problem.diagnostic.former_keys:
            yield from self._by_fingerprint.get(fingerprint_of_key((problem.rule, *key, *problem.key[3:])), ())
        # The releases that wrote no context could name another operand of a clash as its origin.
        clashes = (constraint for conflict in problem.diagnostic.conflicts for constraint in conflict.constraints)
        for value in dict.fromkeys(value for clash in clashes for value in (*clash.operands, *clash.outputs)):
            for rule in _CONFLICT_RULES:
                entries = self._by_fingerprint.get(
                    fingerprint_of_key((rule, value.name, "", *value.scope.stable_location_key)), ()
                )
                yield from (entry for entry in entries if not entry.get("context"))


def _is_error_close_to_accepted(error: float, accepted: float) -> bool:
    low, high = sorted((error, accepted))
    return high <= _SAME_FACTOR * low + _SAME_DISTANCE
