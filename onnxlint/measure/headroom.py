"""The values that come so near the limit of their 16-bit type that other inputs will take them past it."""

from collections.abc import Iterator

from onnxlint.facts.chains import Chains
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import Node, Value
from onnxlint.measure.twin import Twin
from onnxlint.runtime.emulation.halves import LARGEST

HEADROOM = 4  # a value that comes this near to the limit on a few samples will pass it on others


class Headroom:
    def __init__(self, twin: Twin, chains: Chains) -> None:
        self._twin, self._chains = twin, chains
        near = (node for node in chains.rounding if self._share(node) * HEADROOM > 1)
        self.near = dict.fromkeys(near)  # in results, or in sums on the way
        # These are large by design, and no larger for other inputs.
        readers = (reader for mask in self._masks() for reader in chains.readers_of(mask) if reader in self.near)
        self.masked = set(closure(readers, lambda node: filter(self.near.__contains__, chains.readers[node])))

    def values(self) -> list[Value]:
        """The results that are near the limit, the nearest first."""
        results = (value for node in self.near if node not in self.masked for value in self._chains.results(node))
        shares = {value: self._twin.peaks.get(value, 0) / self._limit(value) for value in results}
        return sorted((value for value, share in shares.items() if 1 >= share > 1 / HEADROOM), key=lambda v: -shares[v])

    def _share(self, node: Node) -> float:
        peaks = (self._twin.peaks, self._twin.inner_peaks)
        return max(each.get(value, 0) / self._limit(value) for value in self._chains.results(node) for each in peaks)

    def _limit(self, value: Value) -> float:
        return LARGEST[self._chains.type_of(value) or ""]

    def _masks(self) -> Iterator[Value]:
        facts = self._twin.trials.typing.facts
        masks = facts.idioms.masks
        for _, value, _ in self._chains.program.stored if self.near else ():
            is_small = value and self._chains.is_half(value) and facts.constants.literal(value)
            if value and is_small and masks.is_mask_constant(value) and masks.reaches_scores(value):
                yield from [value] if -HEADROOM * facts.ranges.of(value).low > self._limit(value) else []
