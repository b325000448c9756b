"""Bisecting searches for the cause of an error, in which each test costs a run of the model."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.ir.graph import Program, Value
from onnxlint.runtime.emulation.cuts import with_upstream_values

Site = TypeVar("Site", bound=Hashable)
_LOOKED_AT_ONCE = 16  # values; each is copied out of the run whole


class ErrorSourceSearch(Generic[Site]):
    """Finds which sites cause a model's error. A site is a node, constant or quantiser that rounds.

    `run_with` runs and judges the model with rounding at the given sites only.
    """

    def __init__(self, evaluator: Evaluator, run_with: Callable[[frozenset[Site]], Verdict]) -> None:
        self._evaluator, self._run_with = evaluator, run_with
        self._effects: dict[frozenset[Site], Verdict] = {}

    def verdict_with_rounding_only_at(self, sites: Iterable[Site]) -> Verdict:
        """Judge the model with rounding at these sites only. The verdict for each set of sites is cached."""
        if (key := frozenset(sites)) not in self._effects:
            self._effects[key] = self._run_with(key)
        return self._effects[key]

    def error_with_rounding_only_at(self, sites: Iterable[Site]) -> float:
        """The model's output error with rounding at these sites only."""
        return self.verdict_with_rounding_only_at(sites).worst_error

    def bisect_first_harmful_site(self, suspects: Sequence[Site], threshold: float) -> Site:
        """Bisect for the first suspect whose rounding, with that of all before it, exceeds the error threshold."""
        lengths = range(1, len(suspects))
        return suspects[
            bisect_left(
                lengths, True, key=lambda length: self.error_with_rounding_only_at(suspects[:length]) > threshold
            )
        ]

    def find_harmful_groups(
        self,
        suspects: Sequence[Site],
        threshold: float,
        group_of: Callable[[Site, Sequence[Site]], Sequence[Site]],
        explains: Callable[[Site], Iterable[Site]] = lambda site: [site],
    ) -> Iterator[tuple[Sequence[Site], Sequence[Site]]]:
        """Yield (group, current suspects) for each group of rounding sites that takes the error past `threshold`.

        `group_of` returns a site together with the suspects to test along with it. `explains` returns the sites whose
        error a found site accounts for; those are dropped from the suspects.
        """
        while suspects and self.error_with_rounding_only_at(suspects) > threshold:
            group = group_of(self.bisect_first_harmful_site(suspects, threshold), suspects)
            yield group, suspects
            explained = {other for site in group for other in explains(site)}
            suspects = [suspect for suspect in suspects if suspect not in explained]
            if (
                not self._evaluator.has_search_runs_left
            ):  # asked only now, since the first cause may be the one that matters most
                return


def find_earliest_bad_value(
    program: Program, bad: Value, visible: Collection[Value], bad_among: Callable[[list[Value]], list[Value]]
) -> Value:
    """Trace a wrong tensor of the main graph upstream, and return one that depends on no other wrong one.

    Only the `visible` tensors are examined. `bad_among` runs the model, and returns the wrong ones among those it is
    given.
    """

    def upstream_value_set(values: list[Value]) -> set[Value]:
        return set(with_upstream_values(values))

    suspects = upstream_value_set([bad]).intersection(visible) - {bad}
    while suspects:
        ordered = sorted(suspects, key=program.topological_index_by_value.__getitem__)
        step = math.ceil(len(ordered) / _LOOKED_AT_ONCE)
        some = ordered[(len(ordered) - 1) % step :: step]
        if found := bad_among(some):
            bad = found[0]
            suspects &= upstream_value_set([bad]) - {bad}
        suspects -= upstream_value_set([value for value in some if value not in found])
    return bad
