"""Find where a model goes wrong, by rounding some values and computing the rest exactly.

Peaks come from the exact run, where nothing overflows, so one overflow cannot hide the next.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from onnxlint.facts.chains import Chains
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import Node, Value
from onnxlint.measure.result import Damage, Origin
from onnxlint.measure.search import first_harmful
from onnxlint.measure.trials import Trials, Truth
from onnxlint.model.proto import TensorProto
from onnxlint.precision.assignment import Assignment
from onnxlint.runtime.emulation.emitter import Variant
from onnxlint.runtime.emulation.halves import overflows
from onnxlint.typecheck.checker import Typing

# In a large model, more siblings than this are layers, and are judged together to save runs.
MOST_JUDGED_ALONE = 3
_MOST_JUDGED_ALONE_IF_SMALL = 32
_OWN_SHARE = 0.5  # of the threshold; a value that does less harm by itself only adds the last straw


def restoring(typing: Typing, constants: Mapping[Value, TensorProto]) -> Variant:
    """The model with other numbers in these constants, and with all its types as they are."""
    assignment = Assignment(typing)
    assignment.restores |= constants
    return Variant(assignment)


def harmful_constants(
    trials: Trials, reference: Truth, lost: Mapping[Value, TensorProto], threshold: float
) -> Iterator[Origin]:
    """Those that put even exact arithmetic off the reference, which it is near with all of `lost` restored."""

    def error(converted: Collection[Value]) -> float:
        restored = {value: tensor for value, tensor in lost.items() if value not in converted}
        return trials.error(reference, (), restoring(trials.typing, restored)).error

    suspects = list(lost)
    while suspects and trials.has_budget and error(set(suspects)) > threshold:
        constant = first_harmful(suspects, lambda some: error(set(some)) > threshold)
        copies = [value for value in suspects if lost[value] == lost[constant]]  # one for each layer
        if len(copies) <= MOST_JUDGED_ALONE:
            copies = [constant]
        harm = error(copies)
        yield from (Origin(value, Damage.CONSTANT, harm, siblings=len(copies) - 1) for value in copies)
        suspects = [value for value in suspects if value not in copies]


class Diagnosis:
    def __init__(
        self, trials: Trials, chains: Chains, exact: Truth, peaks: Mapping[Value, float], base: Variant
    ) -> None:
        """`exact` and `peaks` come from a run of `base` that rounds nothing."""
        self.trials, self.chains, self.exact, self.peaks, self.base = trials, chains, exact, peaks, base
        self.overflowing = {node: value for node in chains.rounding for value in self._overflowing_results(node)}
        self._errors: dict[frozenset[Node], float] = {frozenset(): 0.0}

    def _overflowing_results(self, node: Node) -> Iterator[Value]:
        results = reversed(self.chains.results(node))
        return (value for value in results if overflows(self.peaks.get(value, 0), self.chains.type_of(value) or ""))

    def _error(self, rounded: Collection[Node]) -> float:
        if (key := frozenset(rounded)) not in self._errors:
            self._errors[key] = self.trials.error(self.exact, key, self.base).error
        return self._errors[key]

    def origins(self, threshold: float) -> Iterator[Origin]:
        yield from self._overflows(threshold)
        yield from self._roundings(threshold)

    def carried_on(self, nodes: Sequence[Node]) -> list[Node]:
        """These nodes, and those whose results overflow in turn."""
        return closure(nodes, lambda node: filter(self.overflowing.__contains__, self.chains.readers[node]))

    def _overflows(self, threshold: float) -> Iterator[Origin]:
        groups = self._groups(self._first_overflows())
        harmful = [group for group in groups if self._error(group) > threshold]
        errors = {node: self._error(group) for group in harmful for node in group}
        # Two masks that overflow do no harm until scores are added and overflow too.
        explained = set(self.carried_on(list(errors)))
        for group in groups:
            spread = [node for node in self.carried_on(group) if node in group or node not in explained]
            if group not in harmful and self._error(spread) > threshold:
                errors |= dict.fromkeys(group, self._error(spread))
        if not errors and self._error(self.overflowing) > threshold:  # only together
            errors = {node: self._error(self.overflowing) for group in groups for node in group}
        for group in groups:
            for node in filter(errors.__contains__, group):
                value = self.overflowing[node]
                yield Origin(value, Damage.OVERFLOW, errors[node], self.peaks[value], siblings=len(group) - 1)

    def _first_overflows(self) -> list[Node]:
        """In a Loop's state every overflow follows from another, and then the earliest stands for them."""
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
        return len(family) > (_MOST_JUDGED_ALONE_IF_SMALL if self.trials.is_small else MOST_JUDGED_ALONE)

    def _roundings(self, threshold: float) -> Iterator[Origin]:
        is_harmful: Callable[[Sequence[Node]], bool] = lambda nodes: self._error(nodes) > threshold  # noqa: E731
        suspects = [node for node in self.chains.rounding if node not in self.overflowing]
        while is_harmful(suspects):
            node = first_harmful(suspects, is_harmful)
            family = [sibling for sibling in self.chains.siblings(node) if sibling in suspects]
            group = family if self._are_layers(family) else [node]
            value = self.chains.results(node)[0]
            if self._error(group) < _OWN_SHARE * threshold:
                yield Origin(value, Damage.SPREAD, self._error(suspects), self.peaks.get(value, 0))
                return
            yield Origin(value, Damage.ROUNDING, self._error(group), self.peaks.get(value, 0), siblings=len(group) - 1)
            # What follows has the same digits to lose, so it is no new cause.
            following = {later for member in group for later in self.chains.onward(member)}
            suspects = [suspect for suspect in suspects if suspect not in following]
            if not self.trials.has_budget:  # asked only now, since the first cause may be the one that matters most
                return
