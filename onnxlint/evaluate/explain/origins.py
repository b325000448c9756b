"""Find where a model goes wrong, by rounding some values and computing the rest exactly.

Peaks come from the exact run, where nothing overflows, so one overflow cannot hide the next. An origin is a value that
passes the limit while its operands do not, and it does harm if the model is wrong with only that value rounded. If the
model is still wrong with no overflow left, bisection finds the first rounding that takes it past the tolerance.
"""

from collections.abc import Collection, Iterator, Sequence

from onnxlint.analysis.facts.chains import Chains
from onnxlint.evaluate.explain.search import LossySites
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.result import Damage, Origin
from onnxlint.evaluate.run import Baseline, Version
from onnxlint.evaluate.twin import Twin
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import Node, Value
from onnxlint.runtime.emulation.halves import overflows

# In a large model, more siblings than this are layers, and are judged together to save runs.
MOST_JUDGED_ALONE = 3
_MOST_JUDGED_ALONE_IF_SMALL = 32
OWN_SHARE = 0.5  # of the threshold; a value that does less harm by itself only adds the last straw


class Diagnosis:
    """Searches for the values at which a model's 16-bit arithmetic first goes wrong."""

    def __init__(self, twin: Twin, chains: Chains, exact: Baseline, spared: Collection[Node]) -> None:
        """`exact` is the twin's run. The `spared` nodes are known to need float32, and are never rounded here."""
        self.evaluator, self.chains, self.peaks = twin.evaluator, chains, twin.peaks
        self.suspects = [node for node in chains.rounding if node not in spared]
        inner = {v: peak for v, peak in twin.inner_peaks.items() if v.op in self.evaluator.runs.sums_in_16_bits}
        self._inner_peaks = {
            v: peak for v, peak in inner.items() if self._overflows(v, peak) and not self._overflows(v)
        }
        self.overflowing = {node: value for node in self.suspects for value in self._overflowing_results(node)}

        def with_rounded(nodes: Collection[Node]) -> Verdict:
            return self.evaluator.verdict(exact, Version(nodes, twin.overrides)) if nodes else Verdict()

        self._sites = LossySites(self.evaluator, with_rounded)

    def _overflows(self, value: Value, peak: float = 0.0) -> bool:
        return overflows(peak or self.peaks.get(value, 0), self.chains.type_of(value) or "")

    def _overflowing_results(self, node: Node) -> Iterator[Value]:
        results = reversed(self.chains.results(node))
        return (value for value in results if self._overflows(value) or value in self._inner_peaks)

    def origins(self, threshold: float, lost: Collection[Value]) -> Iterator[Origin]:
        """Each place whose overflow or rounding takes the error past the threshold, but for the `lost` constants."""
        yield from self._harmful_overflows(threshold)
        readers = (reader for constant in lost for reader in self.chains.readers_of(constant))
        yield from self._harmful_roundings(threshold, set(self.chains.onward(*readers)))

    def carried_on(self, nodes: Sequence[Node]) -> list[Node]:
        """These nodes, and those whose results overflow in turn."""
        return closure(nodes, lambda node: filter(self.overflowing.__contains__, self.chains.readers[node]))

    def _harmful_overflows(self, threshold: float) -> Iterator[Origin]:
        sites, groups = self._sites, self._groups(self._first_overflows())
        harmful = [group for group in groups if sites.harm(group) > threshold]
        effects = {node: sites.effect(group) for group in harmful for node in group}
        # Two masks that overflow do no harm until scores are added and overflow too.
        explained = set(self.carried_on(list(effects)))
        for group in (group for group in groups if group[0] not in effects):
            spread = {*group, *(node for node in self.carried_on(group) if node not in explained)}
            if sites.harm(spread) > threshold:
                effects |= dict.fromkeys(group, sites.effect(spread))
        if not effects and sites.harm(self.overflowing) > threshold:  # only together
            effects = {node: sites.effect(self.overflowing) for group in groups for node in group}
        for group in groups:
            for node in filter(effects.__contains__, group):
                value = self.overflowing[node]
                peak, is_inner = self._inner_peaks.get(value) or self.peaks[value], value in self._inner_peaks
                yield Origin(value, Damage.OVERFLOW, effects[node], peak, len(group) - 1, is_inner_sum=is_inner)

    def _first_overflows(self) -> list[Node]:
        """The overflows that follow from no other. In a Loop's state all do, and then the earliest counts."""
        firsts = [node for node in self.overflowing if self.overflowing.keys().isdisjoint(self.chains.producers[node])]
        reached = set(self.carried_on(firsts))
        for node in self.overflowing:
            if node not in reached:
                firsts.append(node)
                reached.update(self.carried_on([node]))
        return firsts

    def _groups(self, nodes: Sequence[Node]) -> list[list[Node]]:
        families: dict[object, list[Node]] = {}
        for node in nodes:
            families.setdefault(self.chains.pattern(node), []).append(node)
        groups = []
        for family in families.values():
            groups += [family] if self._are_layers(family) else [[node] for node in family]
        return groups

    def _are_layers(self, family: Sequence[Node]) -> bool:
        return len(family) > (_MOST_JUDGED_ALONE_IF_SMALL if self.evaluator.is_small else MOST_JUDGED_ALONE)

    def _harmful_roundings(self, threshold: float, explained: Collection[Node]) -> Iterator[Origin]:
        sites = self._sites
        suspects = [node for node in self.suspects if node not in self.overflowing and node not in explained]

        def with_layers(node: Node, among: Sequence[Node]) -> list[Node]:
            family = sorted(set(self.chains.siblings(node)).intersection(among), key=lambda other: other is not node)
            return family if self._are_layers(family) else [node]

        # What follows a cause has the same digits to lose, so it is no new one.
        for group, among in sites.causes(suspects, threshold, with_layers, self.chains.onward):
            value = self.chains.results(group[0])[0]
            peak, is_inner = self.peaks.get(value, 0), value.op in self.evaluator.runs.sums_in_16_bits
            if sites.harm(group) < OWN_SHARE * threshold:
                yield Origin(value, Damage.SPREAD, sites.effect(among), peak)
                return
            yield Origin(value, Damage.ROUNDING, sites.effect(group), peak, len(group) - 1, is_inner_sum=is_inner)
