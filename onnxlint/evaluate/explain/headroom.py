"""Find the values that come so near the limit of their 16-bit type that other inputs would overflow it."""

from collections.abc import Iterator

from onnxlint.analysis.facts.chains import HalfArithmeticGraph, is_heavy_op
from onnxlint.evaluate.twin import HEADROOM, ExactTwin
from onnxlint.ir.flow import reachable_from
from onnxlint.ir.graph import Node, Value
from onnxlint.model.dtypes import SIGNIFICANT_BITS
from onnxlint.runtime.emulation.halves import LARGEST_HALF_VALUES


class OverflowHeadroom:
    """Finds the 16-bit nodes whose measured peaks leave too little room below the limit of their type."""

    def __init__(self, twin: ExactTwin, chains: HalfArithmeticGraph) -> None:
        self._twin, self._chains = twin, chains
        self.near = dict.fromkeys(filter(self._is_near_limit, chains.rounding))  # in results, or in sums on the way
        # These are large by design, and no larger for other inputs.
        readers = (
            reader
            for mask in self._masks_near_limit()
            for reader in chains.half_nodes_reading(mask)
            if reader in self.near
        )
        self.masked = set(
            reachable_from(readers, lambda node: filter(self.near.__contains__, chains.readers_by_node[node]))
        )
        self.long_sums = list(self._products_after_long_softmax())

    @property
    def is_enough(self) -> bool:
        """Whether nothing but masks comes near the limit, and no Softmax is too long for a 16-bit sum."""
        return self.near.keys() <= self.masked and not self.long_sums

    def values_near_limit(self) -> list[Value]:
        """The results that are near the limit, the nearest first."""
        results = (value for node in self.near if node not in self.masked for value in self._chains.half_outputs(node))
        shares = {value: self._twin.peaks.get(value, 0) / self._type_limit(value) for value in results}
        return sorted((value for value, share in shares.items() if 1 >= share > 1 / HEADROOM), key=lambda v: -shares[v])

    def _is_near_limit(self, node: Node) -> bool:
        twin = self._twin
        return any(
            factor * peaks.get(value, 0) > self._type_limit(value)
            for value in self._chains.half_outputs(node)
            for factor, peaks in ((HEADROOM, twin.peaks), (HEADROOM, twin.inner_peaks), (1, twin.loud_peaks))
        )

    def _products_after_long_softmax(self) -> Iterator[Node]:
        """The products that add up so many of a Softmax's weights that 16 bits would drop the small ones."""
        for weights, count in self._twin.weight_counts.items():
            if HEADROOM * count > 2 ** SIGNIFICANT_BITS[self._chains.type_of(weights) or ""]:
                yield from filter(is_heavy_op, self._chains.half_nodes_reading(weights))

    def _type_limit(self, value: Value) -> float:
        return LARGEST_HALF_VALUES[self._chains.type_of(value) or ""]

    def _masks_near_limit(self) -> Iterator[Value]:
        """The attention masks whose own numbers are near the limit."""
        facts = self._twin.typing.facts
        for mask in facts.idioms.mask_analysis.find_score_mask_constants() if self.near else ():
            if self._chains.is_16_bit_float(mask) and -HEADROOM * facts.ranges.range_of(mask).low > self._type_limit(
                mask
            ):
                yield mask
