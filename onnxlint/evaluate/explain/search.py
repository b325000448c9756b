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
    """Finds which sites cause a model's error. A site is a node, constant or quantiser that loses precision.

    `run_with` judges the model with only the given ones lossy.
    """

    def __init__(self, evaluator: Evaluator, run_with: Callable[[frozenset[Site]], Verdict]) -> None:
        self._evaluator, self._run_with = evaluator, run_with
        self._effects: dict[frozenset[Site], Verdict] = {}

    def verdict_if_only_lossy(self, sites: Iterable[Site]) -> Verdict:
        """The verdict on the model if only these sites are lossy. Each set is run once."""
        if (key := frozenset(sites)) not in self._effects:
            self._effects[key] = self._run_with(key)
        return self._effects[key]

    def harm_if_only_lossy(self, sites: Iterable[Site]) -> float:
        """The error of the model if only these sites are lossy."""
        return self.verdict_if_only_lossy(sites).harm

    def bisect_first_harmful_site(self, suspects: Sequence[Site], threshold: float) -> Site:
        """Bisect for the first suspect that, with all before it, takes the error past the threshold."""
        lengths = range(1, len(suspects))
        return suspects[
            bisect_left(lengths, True, key=lambda length: self.harm_if_only_lossy(suspects[:length]) > threshold)
        ]

    def find_harmful_groups(
        self,
        suspects: Sequence[Site],
        threshold: float,
        group_of: Callable[[Site, Sequence[Site]], Sequence[Site]],
        explains: Callable[[Site], Iterable[Site]] = lambda site: [site],
    ) -> Iterator[tuple[Sequence[Site], Sequence[Site]]]:
        """Yield each group of sites that takes the error past the threshold, with the suspects it was found among.

        `group_of` gives a site and the suspects that are judged with it. What a site `explains` is no new cause.
        """
        while suspects and self.harm_if_only_lossy(suspects) > threshold:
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
    """Trace a bad value of the main graph upstream, to a bad value that is not computed from any other bad one.

    `bad_among` runs the model, and picks out the bad ones of some `visible` values.
    """

    def upstream_value_set(values: list[Value]) -> set[Value]:
        return set(with_upstream_values(values))

    suspects = upstream_value_set([bad]).intersection(visible) - {bad}
    while suspects:
        ordered = sorted(suspects, key=program.topological_positions.__getitem__)
        step = math.ceil(len(ordered) / _LOOKED_AT_ONCE)
        some = ordered[(len(ordered) - 1) % step :: step]
        if found := bad_among(some):
            bad = found[0]
            suspects &= upstream_value_set([bad]) - {bad}
        suspects -= upstream_value_set([value for value in some if value not in found])
    return bad
