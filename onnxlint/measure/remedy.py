"""Choose the nodes to keep in float32.

The samples show only some of the places that can go wrong: a residual stream that peaks at 2,000 for one sentence
reaches 90,000 for another. So light nodes, which cost little, are widened by the whole chain and with their siblings.
A heavy op is widened only for what was measured of its own operands and results.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from onnxlint.facts.chains import Chains, is_heavy
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import Node, Value
from onnxlint.measure.result import Damage, Origin, Remedy
from onnxlint.measure.search import first_harmful
from onnxlint.measure.trials import Trials, Truth
from onnxlint.model import tensors
from onnxlint.model.proto import TensorProto
from onnxlint.precision.assignment import Assignment
from onnxlint.precision.requirements import Change, Reason, Requirement, require
from onnxlint.precision.solver import Style, solve
from onnxlint.runtime.emulation.emitter import Variant
from onnxlint.runtime.emulation.halves import LARGEST
from onnxlint.typecheck.checker import Typing

HEADROOM = 4  # a value that comes this near to the limit on a few samples will pass it on others
_LIGHT_GAIN, _HEAVY_GAIN = 0.8, 0.5  # within the tolerance, more is widened only if the error falls to this share
# Widening most of a model's work is no repair. A few heavy ops may always be, since a small model has no more.
MOST_HEAVY_SHARE, _FEW_HEAVY = 0.5, 4


class Search:
    def __init__(self, trials: Trials, chains: Chains, truth: Truth, wide_outputs: Collection[Value]) -> None:
        self.trials, self.chains, self.truth, self.wide_outputs = trials, chains, truth, frozenset(wide_outputs)
        self.wide: set[Node] = set()
        self.near_limit: set[Node] = set()  # those of them that give or read such numbers
        self.restored: dict[Value, TensorProto] = {}

    def remedy(
        self, origins: Sequence[Origin], peaks: Mapping[Value, float], lost: Mapping[Value, TensorProto]
    ) -> Remedy | None:
        """`peaks` are from all inputs, and `lost` are the constants that the reference could give back."""
        for origin in origins:
            self._mend(origin, lost)
        if any(origin.damage is Damage.OVERFLOW for origin in origins):
            for node in self._near_the_limit(peaks):
                self.near_limit.update([node], self.chains.readers[node])
                self.wide |= self._around(node) | set(filter(is_heavy, self.chains.readers[node]))
        error = self._restore_more(lost, self._error(self.wide))
        error = self._widen_more(error)
        if error > self.trials.tolerance or self._is_mostly_wide():
            return None
        regions = self.chains.regions(set(self._assignment(self.wide).widened))
        return Remedy(regions, self._requirements(self.wide), self.restored, tuple(self.wide_outputs))

    def _mend(self, origin: Origin, lost: Mapping[Value, TensorProto]) -> None:
        value = origin.value
        if origin.damage is Damage.CONSTANT:
            self.restored[value] = lost[value]
            self.wide.update(_readers_kept_wide(self.chains, value))
        elif origin.damage is Damage.SPREAD:
            self.wide.update(node for node in self.chains.nodes if not is_heavy(node))
        elif value.node:
            self.wide |= self._around(value.node)
            if origin.damage is Damage.OVERFLOW:  # also if a mask is part of it
                self.wide.update(self.chains.readers[value.node])

    def _around(self, node: Node) -> set[Node]:
        """What keeps a node's result from being rounded, here and at its siblings, as far as light nodes can."""
        places = self.chains.siblings(node)
        near = [*places, *(reader for place in places for reader in self.chains.readers[place])]
        return {node, *self.chains.whole(other for other in near if not is_heavy(other))}

    def _near_the_limit(self, peaks: Mapping[Value, float]) -> list[Node]:
        """Masks aside: they are large by design, and no larger for other inputs."""
        chains = self.chains

        def is_near(node: Node) -> bool:
            return any(HEADROOM * peaks.get(v, 0) > LARGEST[chains.type_of(v) or ""] for v in chains.results(node))

        readers = (reader for mask in self._masks() for reader in chains.readers_of(mask))
        masked = set(closure(filter(is_near, readers), lambda node: filter(is_near, chains.readers[node])))
        return [node for node in chains.rounding if is_near(node) and (node in self.wide or node not in masked)]

    def _masks(self) -> Iterable[Value]:
        program = self.chains.program
        for tensor, value, _ in program.stored:
            if value and self.chains.is_half(value) and (numbers := tensors.numbers(program.model, tensor)):
                yield from [value] if -HEADROOM * min(numbers) > LARGEST[value.stored_type or ""] else []

    def _restore_more(self, lost: Mapping[Value, TensorProto], error: float) -> float:
        """The constants of the wide regions, if that helps: each may do too little harm to be an origin."""
        inside = [value for value in lost if self.wide.issuperset(self.chains.readers_of(value) or [None])]
        if error <= self.trials.goal or set(inside) <= set(self.restored):
            return error
        before = self.restored
        self.restored = before | {value: lost[value] for value in inside}
        if (after := self._error(self.wide)) < _LIGHT_GAIN * error:
            return after
        self.restored = before
        return error

    def _widen_more(self, error: float) -> float:
        """Add the node that does the most harm, for as long as that pays."""
        tolerance = self.trials.tolerance
        while error > self.trials.goal and self.trials.has_budget and not self._is_mostly_wide():
            if (culprit := self._culprit(min(error / 2, tolerance))) is None:
                break
            wider = self.wide | self._around(culprit)
            after = self._error(wider)
            if error <= tolerance and after > error * (_HEAVY_GAIN if is_heavy(culprit) else _LIGHT_GAIN):
                break
            self.wide, error = wider, after
        return error

    def _culprit(self, threshold: float) -> Node | None:
        """The first narrow node that takes the error past the threshold, which the model as it stands is beyond."""
        everything = set(self.chains.nodes)
        narrow = [node for node in self.chains.nodes if node not in self.wide]
        if not narrow or self._error(everything) > threshold:
            return None
        return first_harmful(narrow, lambda some: self._error(everything.difference(some)) > threshold)

    def _is_mostly_wide(self) -> bool:
        heavy = list(filter(is_heavy, self.chains.nodes))
        return len(self.wide.intersection(heavy)) > max(_FEW_HEAVY, MOST_HEAVY_SHARE * len(heavy))

    def _requirements(self, wide: set[Node]) -> list[Requirement]:
        chains = self.chains
        keeps = {node for value in self.restored for node in chains.readers_of(value)}
        keeps |= {node for node in wide if self._gives_wide_output(node)}
        # Between narrow neighbours, a wide node gives what it gave before.
        useful = {n for n in wide if n in keeps or not wide.isdisjoint((*chains.readers[n], *chains.producers[n]))}
        for_range = require([*useful & self.near_limit, *self.wide_outputs], "float32", Reason.RANGE)
        return require(useful - self.near_limit, "float32", Reason.ACCURACY) + for_range

    def _assignment(self, wide: set[Node]) -> Assignment:
        change = Change(requires=self._requirements(wide), restores=self.restored)
        return solve(self.trials.typing, [change], Style(retype_outputs=bool(self.wide_outputs)))

    def _gives_wide_output(self, node: Node) -> bool:
        copies = (copy for value in self.chains.results(node) for copy in self.chains.copies(value))
        return bool(self.wide_outputs) and not self.wide_outputs.isdisjoint(copies)

    def _error(self, wide: set[Node]) -> float:
        return self.trials.error(self.truth, self.chains.rounding, Variant(self._assignment(wide))).error


def nodes_for_constant(typing: Typing, constant: Value) -> list[Node]:
    """What has to compute in float32 for a restored constant to be of use."""
    chains = Chains(typing.program, typing.types)
    wide = chains.with_moves(set(_readers_kept_wide(chains, constant)), [constant], ())
    return [node for node in typing.program.nodes() if node in wide]


def _readers_kept_wide(chains: Chains, constant: Value) -> list[Node]:
    readers = chains.readers_of(constant)
    after_heavy = [later for node in readers if is_heavy(node) for later in chains.readers[node] if not is_heavy(later)]
    return chains.whole([*readers, *after_heavy])
