"""Find the values that come so near the limit of their 16-bit type that other inputs would overflow it."""

from collections.abc import Iterator

from onnxlint.analysis.facts.chains import HalfArithmeticGraph, is_heavy_float_op
from onnxlint.evaluate.twin import HEADROOM, UnroundedModelRunner
from onnxlint.ir.flow import reachable_from
from onnxlint.ir.graph import Node, Value
from onnxlint.model.dtypes import SIGNIFICANT_BITS
from onnxlint.runtime.emulation.halves import LARGEST_HALF_VALUES


class OverflowHeadroom:
    """Finds the 16-bit nodes whose largest measured values come close to overflowing their type."""

    def __init__(self, twin: UnroundedModelRunner, chains: HalfArithmeticGraph) -> None:
        self._twin, self._chains = twin, chains
        self.near = dict.fromkeys(filter(self._is_near_overflow, chains.rounding))  # in results, or in sums on the way
        # These are large by design, and no larger for other inputs.
        readers = (
            reader
            for mask in self._masks_near_overflow()
            for reader in chains.half_arithmetic_readers_of(mask)
            if reader in self.near
        )
        self.masked = set(
            reachable_from(readers, lambda node: filter(self.near.__contains__, chains.readers_by_node[node]))
        )
        self.long_sums = list(self._matmuls_after_long_softmax())

    @property
    def has_enough_headroom(self) -> bool:
        """Whether only attention masks come close to overflowing, and no Softmax is too long to sum in 16 bits."""
        return self.near.keys() <= self.masked and not self.long_sums

    def values_near_overflow(self) -> list[Value]:
        """The 16-bit tensors that come close to overflowing their type but do not, the closest first.

        Those that are large only because of an attention mask are left out.
        """
        results = (value for node in self.near if node not in self.masked for value in self._chains.half_outputs(node))
        shares = {value: self._twin.peaks.get(value, 0) / self._largest_number_of_type(value) for value in results}
        return sorted((value for value, share in shares.items() if 1 >= share > 1 / HEADROOM), key=lambda v: -shares[v])

    def _is_near_overflow(self, node: Node) -> bool:
        twin = self._twin
        return any(
            factor * peaks.get(value, 0) > self._largest_number_of_type(value)
            for value in self._chains.half_outputs(node)
            for factor, peaks in ((HEADROOM, twin.peaks), (HEADROOM, twin.inner_peaks), (1, twin.loud_peaks))
        )

    def _matmuls_after_long_softmax(self) -> Iterator[Node]:
        """The MatMul-like nodes that sum so many Softmax weights that a 16-bit sum would drop the small ones."""
        for weights, count in self._twin.weight_counts.items():
            if HEADROOM * count > 2 ** SIGNIFICANT_BITS[self._chains.type_of(weights) or ""]:
                yield from filter(is_heavy_float_op, self._chains.half_arithmetic_readers_of(weights))

    def _largest_number_of_type(self, value: Value) -> float:
        return LARGEST_HALF_VALUES[self._chains.type_of(value) or ""]

    def _masks_near_overflow(self) -> Iterator[Value]:
        """The 16-bit attention mask constants that are close to the lowest number of their type."""
        facts = self._twin.typing.facts
        for mask in facts.idiom_finder.mask_analysis.find_score_mask_constants() if self.near else ():
            if not self._chains.is_16_bit_float(mask):
                continue
            if -HEADROOM * facts.ranges.range_of(mask).low > self._largest_number_of_type(mask):
                yield mask
