"""Find where a model goes wrong, by rounding some values and computing the rest exactly.

Peaks come from the exact run, where nothing overflows, so one overflow cannot hide the next. An origin is a value that
passes the limit while its operands do not, and it does harm if the model is wrong with only that value rounded. If the
model is still wrong with no overflow left, bisection finds the first rounding that takes it past the tolerance.
"""

from collections.abc import Collection, Iterator, Sequence

from onnxlint.analysis.facts.chains import HalfArithmeticGraph
from onnxlint.evaluate.explain.search import ErrorSourceSearch
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.result import ErrorOrigin, PrecisionLossKind
from onnxlint.evaluate.run import Baseline, RunConfiguration
from onnxlint.evaluate.twin import UnroundedModelRunner
from onnxlint.ir.flow import reachable_from
from onnxlint.ir.graph import Node, Value
from onnxlint.runtime.emulation.halves import overflows_half

# In a large model, more siblings than this are layers, and are judged together to save runs.
MOST_JUDGED_ALONE = 3
_MOST_JUDGED_ALONE_IF_SMALL = 32
OWN_SHARE = 0.5  # of the threshold; a value that does less harm by itself only adds the last straw


class ErrorOriginSearch:
    """Searches for the values at which a model's 16-bit arithmetic first goes wrong."""

    def __init__(
        self, twin: UnroundedModelRunner, chains: HalfArithmeticGraph, exact: Baseline, spared: Collection[Node]
    ) -> None:
        """Prepare a search that compares with `exact`, the outputs of the model with nothing rounded.

        The `spared` nodes are already known to need float32, and are never rounded.
        """
        self.evaluator, self.chains, self.peaks = twin.evaluator, chains, twin.peaks
        self.suspects = [node for node in chains.rounding if node not in spared]
        inner = {
            v: peak for v, peak in twin.inner_peaks.items() if v.producer_op in self.evaluator.runs.sums_in_16_bits
        }
        self._inner_peaks = {
            v: peak
            for v, peak in inner.items()
            if self._overflows_own_type(v, peak) and not self._overflows_own_type(v)
        }
        self.overflowing = {node: value for node in self.suspects for value in self._overflowing_results(node)}

        def judge_with_nodes_rounded(nodes: Collection[Node]) -> Verdict:
            return self.evaluator.run_and_judge(exact, RunConfiguration(nodes, twin.overrides)) if nodes else Verdict()

        self._sites = ErrorSourceSearch(self.evaluator, judge_with_nodes_rounded)

    def _overflows_own_type(self, value: Value, peak: float = 0.0) -> bool:
        return overflows_half(peak or self.peaks.get(value, 0), self.chains.type_of(value) or "")

    def _overflowing_results(self, node: Node) -> Iterator[Value]:
        results = reversed(self.chains.half_outputs(node))
        return (value for value in results if self._overflows_own_type(value) or value in self._inner_peaks)

    def find_origins(self, threshold: float, lost: Collection[Value]) -> Iterator[ErrorOrigin]:
        """Yield each tensor whose overflow or rounding takes the output error past the threshold.

        `lost` are constants that the conversion has damaged. Rounding in the nodes just after them is left out, as
        those constants explain the error there.
        """
        yield from self._find_harmful_overflows(threshold)
        readers = (reader for constant in lost for reader in self.chains.half_arithmetic_readers_of(constant))
        yield from self._find_harmful_roundings(threshold, set(self.chains.nodes_and_downstream_in_chains(*readers)))

    def with_downstream_overflows(self, nodes: Sequence[Node]) -> list[Node]:
        """These nodes, and the downstream nodes to which their overflow spreads."""
        return reachable_from(
            nodes, lambda node: filter(self.overflowing.__contains__, self.chains.readers_by_node[node])
        )

    def _find_harmful_overflows(self, threshold: float) -> Iterator[ErrorOrigin]:
        sites, groups = self._sites, self._group_repeated_nodes(self._nodes_starting_overflows())
        harmful = [group for group in groups if sites.error_with_rounding_only_at(group) > threshold]
        effects = {node: sites.verdict_with_rounding_only_at(group) for group in harmful for node in group}
        # Two masks that overflow do no harm until scores are added and overflow too.
        explained = set(self.with_downstream_overflows(list(effects)))
        for group in (group for group in groups if group[0] not in effects):
            spread = {*group, *(node for node in self.with_downstream_overflows(group) if node not in explained)}
            if sites.error_with_rounding_only_at(spread) > threshold:
                effects |= dict.fromkeys(group, sites.verdict_with_rounding_only_at(spread))
        if not effects and sites.error_with_rounding_only_at(self.overflowing) > threshold:  # only together
            effects = {
                node: sites.verdict_with_rounding_only_at(self.overflowing) for group in groups for node in group
            }
        for group in groups:
            for node in filter(effects.__contains__, group):
                value = self.overflowing[node]
                peak, is_inner = self._inner_peaks.get(value) or self.peaks[value], value in self._inner_peaks
                yield ErrorOrigin(
                    value, PrecisionLossKind.OVERFLOW, effects[node], peak, len(group) - 1, is_inner_sum=is_inner
                )

    def _nodes_starting_overflows(self) -> list[Node]:
        """The nodes that overflow although no node feeding them does.

        If overflowing nodes form a cycle in a Loop, the earliest of them counts.
        """
        firsts = [
            node for node in self.overflowing if self.overflowing.keys().isdisjoint(self.chains.producers_by_node[node])
        ]
        reached = set(self.with_downstream_overflows(firsts))
        for node in self.overflowing:
            if node not in reached:
                firsts.append(node)
                reached.update(self.with_downstream_overflows([node]))
        return firsts

    def _group_repeated_nodes(self, nodes: Sequence[Node]) -> list[list[Node]]:
        families: dict[object, list[Node]] = {}
        for node in nodes:
            families.setdefault(self.chains.role_in_layer_key(node), []).append(node)
        groups = []
        for family in families.values():
            groups += [family] if self._are_too_many_to_test_singly(family) else [[node] for node in family]
        return groups

    def _are_too_many_to_test_singly(self, family: Sequence[Node]) -> bool:
        return len(family) > (_MOST_JUDGED_ALONE_IF_SMALL if self.evaluator.is_small else MOST_JUDGED_ALONE)

    def _find_harmful_roundings(self, threshold: float, explained: Collection[Node]) -> Iterator[ErrorOrigin]:
        sites = self._sites
        suspects = [node for node in self.suspects if node not in self.overflowing and node not in explained]

        def group_with_other_layers(node: Node, among: Sequence[Node]) -> list[Node]:
            family = sorted(
                set(self.chains.same_role_nodes_in_all_layers(node)).intersection(among),
                key=lambda other: other is not node,
            )
            return family if self._are_too_many_to_test_singly(family) else [node]

        # What follows a cause has the same digits to lose, so it is no new one.
        for group, among in sites.find_harmful_groups(
            suspects, threshold, group_with_other_layers, self.chains.nodes_and_downstream_in_chains
        ):
            value = self.chains.half_outputs(group[0])[0]
            peak, is_inner = self.peaks.get(value, 0), value.producer_op in self.evaluator.runs.sums_in_16_bits
            if sites.error_with_rounding_only_at(group) < OWN_SHARE * threshold:
                yield ErrorOrigin(value, PrecisionLossKind.SPREAD, sites.verdict_with_rounding_only_at(among), peak)
                return
            yield ErrorOrigin(
                value,
                PrecisionLossKind.ROUNDING,
                sites.verdict_with_rounding_only_at(group),
                peak,
                len(group) - 1,
                is_inner_sum=is_inner,
            )
