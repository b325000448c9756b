"""The values that come so near the limit of their 16-bit type that other inputs will take them past it."""

from collections.abc import Iterator

from onnxlint.analysis.facts.chains import Chains, is_heavy
from onnxlint.evaluate.twin import HEADROOM, Twin
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import Node, Value
from onnxlint.model.dtypes import SIGNIFICANT_BITS
from onnxlint.runtime.emulation.halves import LARGEST


class Headroom:
    """Finds the 16-bit nodes whose measured peaks leave too little room below the limit of their type."""

    def __init__(self, twin: Twin, chains: Chains) -> None:
        self._twin, self._chains = twin, chains
        self.near = dict.fromkeys(filter(self._is_near, chains.rounding))  # in results, or in sums on the way
        # These are large by design, and no larger for other inputs.
        readers = (reader for mask in self._masks() for reader in chains.readers_of(mask) if reader in self.near)
        self.masked = set(closure(readers, lambda node: filter(self.near.__contains__, chains.readers[node])))
        self.long_sums = list(self._long_weighted_means())

    @property
    def is_enough(self) -> bool:
        """Whether nothing but masks comes near the limit."""
        return self.near.keys() <= self.masked and not self.long_sums

    def values(self) -> list[Value]:
        """The results that are near the limit, the nearest first."""
        results = (value for node in self.near if node not in self.masked for value in self._chains.results(node))
        shares = {value: self._twin.peaks.get(value, 0) / self._limit(value) for value in results}
        return sorted((value for value, share in shares.items() if 1 >= share > 1 / HEADROOM), key=lambda v: -shares[v])

    def _is_near(self, node: Node) -> bool:
        twin = self._twin
        return any(
            factor * peaks.get(value, 0) > self._limit(value)
            for value in self._chains.results(node)
            for factor, peaks in ((HEADROOM, twin.peaks), (HEADROOM, twin.inner_peaks), (1, twin.loud_peaks))
        )

    def _long_weighted_means(self) -> Iterator[Node]:
        """The products that add up so many of a Softmax's weights that 16 bits would drop the small ones."""
        for weights, count in self._twin.weight_counts.items():
            if HEADROOM * count > 2 ** SIGNIFICANT_BITS[self._chains.type_of(weights) or ""]:
                yield from filter(is_heavy, self._chains.readers_of(weights))

    def _limit(self, value: Value) -> float:
        return LARGEST[self._chains.type_of(value) or ""]

    def _masks(self) -> Iterator[Value]:
        """The attention masks whose own numbers are near the limit."""
        facts = self._twin.typing.facts
        for mask in facts.idioms.masks.score_masks() if self.near else ():
            if self._chains.is_half(mask) and -HEADROOM * facts.ranges.of(mask).low > self._limit(mask):
                yield mask
