"""Choose the nodes to keep in float32.

The samples show only some of the places that can go wrong: a residual stream that peaks at 2,000 for one sentence
reaches 90,000 for another. So light nodes, which cost little, are widened by the whole chain and with their siblings.
A heavy op is widened only for what was measured of its own operands and results.
"""

import logging
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence

from onnxlint.analysis.facts.chains import Chains, is_heavy
from onnxlint.analysis.facts.idioms.steering import upstream
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.explain.headroom import Headroom
from onnxlint.evaluate.explain.search import LossySites
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.result import Damage, Origin, Remedy
from onnxlint.evaluate.run import Baseline, Version
from onnxlint.ir.graph import Node, Value
from onnxlint.model.proto import TensorProto
from onnxlint.precision.assignment import Assignment
from onnxlint.precision.requirements import Change, Reason, Requirement, require
from onnxlint.precision.solver import Style, solve
from onnxlint.runtime.emulation.inner_sums import OPS_THAT_FAIL_IN_16_BITS, counts_positions
from onnxlint.runtime.emulation.overrides import Overrides

log = logging.getLogger(__name__)
_LIGHT_GAIN, _HEAVY_GAIN = 0.8, 0.5  # within the tolerance, more is widened only if the error falls to this share
# Widening most of a model's work is no repair. A few heavy ops may always be, since a small model has no more.
MOST_HEAVY_SHARE, _FEW_HEAVY = 0.5, 4
# Of the tolerance. The emulation counts half of what a product's 16-bit sum is estimated to lose.
_MOST_ESTIMATED_LOSS = 0.5


class RemedySearch:
    """Searches for the fewest nodes that have to compute in float32 for a model to be right."""

    def __init__(
        self,
        evaluator: Evaluator,
        chains: Chains,
        baseline: Baseline,
        wide_outputs: Collection[Value],
        lossy_products: frozenset[str] = frozenset(),
    ) -> None:
        """`lossy_products` are the ops, such as Conv, that the model has to survive being summed in 16 bits."""
        self._lossy_products = lossy_products
        self._errors_with_products: dict[frozenset[Node], float] = {}
        self.evaluator, self.chains, self.baseline, self.wide_outputs = evaluator, chains, baseline, tuple(wide_outputs)
        self.idioms = evaluator.typing.facts.idioms
        self.wide: set[Node] = set()
        self.near_limit: set[Node] = set()  # the nodes that give or read such numbers
        self.restored: dict[Value, TensorProto] = {}

    def remedy(
        self, origins: Sequence[Origin], headroom: Headroom, lost: Mapping[Value, TensorProto], others: Baseline | None
    ) -> Remedy | None:
        """Find one repair for all the origins, or None if none is good enough.

        `lost` are the constants that the reference could give back, and `others` are generated cases.
        """
        self._mend(origins, lost)
        _log_widened(self.wide, "lies in the chain of an origin, or of a sibling of one")
        before = set(self.wide)
        self._add_headroom(headroom)
        _log_widened(self.wide - before, "is in a chain that comes within a quarter of its type's limit")
        error = self._widen_more(self._restore_more(lost, self._error(self.wide)))
        if error > self.evaluator.tolerance or self._is_mostly_wide():
            log.debug("no repair: with %d nodes in float32, the error is %.3g", len(self.wide), error)
            return None
        if not self.survives_lossy_products():
            self._widen_sensitive_layers()
        if others:
            self._hold_on(others)
        regions = self.chains.regions(set(self._assignment(self.wide).widened))
        return Remedy(origins, regions, self._change(self.wide), self.wide_outputs)

    def _mend(self, origins: Sequence[Origin], lost: Mapping[Value, TensorProto]) -> None:
        places = []
        for origin in origins:
            value, damage = origin.value, origin.damage
            if damage is Damage.CONSTANT:
                self.restored[value] = lost[value]
                self.wide.update(_readers_kept_wide(self.chains, value))
            elif damage is Damage.SPREAD:
                self.wide.update(node for node in self.chains.nodes if not is_heavy(node))
            elif damage is Damage.POSITIONS:
                angles = [node for idiom in self.idioms.positions.angles() for node in idiom.nodes]
                self.wide.update(filter(self.chains.computes, angles))
                self.restored |= {value: lost[value] for node in angles for value in node.inputs if value in lost}
            elif origin.is_inner_sum and counts_positions(value.op):  # a longer input breaks the others too
                self.wide.update(node for node in self.chains.nodes if node.op == value.op)
            elif value.node and self.chains.computes(value.node):
                places.append(value.node)
                if damage is Damage.OVERFLOW:  # also if a mask is part of it
                    self.wide.update(self.chains.readers[value.node])
        self.wide |= self._around(places)

    def _add_headroom(self, headroom: Headroom) -> None:
        """Widen what comes near the limit. The heavy ops among it are given up before the repair is."""
        near = [node for node in headroom.near if node in self.wide or node not in headroom.masked]
        self.near_limit = {*near, *(reader for node in near for reader in self.chains.readers[node])}
        needed = self.wide
        self.wide = {*needed, *self._around(near), *filter(is_heavy, self.near_limit), *headroom.long_sums}
        if self._is_mostly_wide():
            self.wide = {node for node in self.wide if node in needed or not is_heavy(node)}

    def _around(self, nodes: Collection[Node]) -> set[Node]:
        """The nodes to widen along with these: their chains of light nodes, here and in the other layers."""
        one_of_each = {self.chains.pattern(node): node for node in nodes}.values()
        places = [place for node in one_of_each for place in self.chains.siblings(node)]
        near = [*places, *(reader for place in places for reader in self.chains.readers[place])]
        return {*nodes, *self.chains.whole(other for other in near if not is_heavy(other))}

    def _restore_more(self, lost: Mapping[Value, TensorProto], error: float) -> float:
        """Restore the constants of the wide regions, if that helps: each may do too little harm to be an origin."""
        inside = [value for value in lost if self.wide.issuperset(self.chains.readers_of(value) or [None])]
        if error <= self.evaluator.goal or set(inside) <= set(self.restored):
            return error
        before = self.restored
        self.restored = before | {value: lost[value] for value in inside}
        if (after := self._error(self.wide)) < _LIGHT_GAIN * error:
            return after
        self.restored = before
        return error

    def _widen_more(self, error: float) -> float:
        """Add the node that does the most harm, for as long as that pays."""
        tolerance = self.evaluator.tolerance
        while not self.is_good_enough(error) and self.evaluator.has_budget and not self._is_mostly_wide():
            if (culprit := self._culprit(min(error / 2, tolerance))) is None:
                break
            wider = self.wide | self._around([culprit])
            after = self._error(wider)
            if error <= tolerance and after > error * (_HEAVY_GAIN if is_heavy(culprit) else _LIGHT_GAIN):
                log.debug("the search stops: widening `%s` would only take the error to %.3g", culprit.label, after)
                break
            _log_widened(wider - self.wide, f"takes the error from {error:.3g} to {after:.3g}, with its chain")
            self.wide, error = wider, after
        return error

    def is_good_enough(self, error: float) -> bool:
        """Whether the error is at the goal, or within the tolerance and no more than the model's own noise."""
        if error <= self.evaluator.goal or error > self.evaluator.tolerance:
            return error <= self.evaluator.goal
        return any(error <= self.evaluator.noise(case) for case in self.baseline.cases)

    def survives_lossy_products(self) -> bool:
        """Whether the model, as widened so far, would stay within the tolerance if its products summed in 16 bits."""
        if not any(node.op in self._lossy_products for node in self.chains.nodes if node not in self.wide):
            return True
        return self._error_with_lossy_products(self.wide) <= _MOST_ESTIMATED_LOSS * self.evaluator.tolerance

    def _widen_sensitive_layers(self) -> None:
        """Widen the shortest run of layers that makes up for lossy products, if one does.

        Such a loss has no single culprit: each layer adds a little, and a sensitive part of the model magnifies it.
        """
        self.evaluator.begin("widening for products that sum in 16 bits")
        nodes = self.chains.nodes
        borders = [0, *(at for at, node in enumerate(nodes) if at and node.op in self._lossy_products), len(nodes)]

        def error_with(start: int, end: int) -> float:
            return self._error_with_lossy_products({*self.wide, *nodes[start:end]})

        aim = max(_MOST_ESTIMATED_LOSS * self.evaluator.tolerance / 2, error_with(0, len(nodes)) / _LIGHT_GAIN)
        if aim > _HEAVY_GAIN * error_with(0, 0):
            return
        last = bisect_left(borders, True, key=lambda end: error_with(0, end) <= aim)
        first = bisect_left(borders[:last], True, key=lambda start: error_with(start, borders[last]) > aim) - 1
        layers = nodes[borders[max(first, 0)] : borders[last]]
        is_only_a_risk, before = error_with(0, 0) <= self.evaluator.tolerance, self.wide
        self.wide = {*before, *layers}
        if is_only_a_risk and self._is_mostly_wide():
            self.wide = before
        _log_widened(self.wide - before, "lies among the layers that magnify the loss of 16-bit sums")

    def _error_with_lossy_products(self, wide: Collection[Node]) -> float:
        """The whole error on the user's samples, or else on all cases. The estimate is too rough for single slices."""
        if (key := frozenset(wide)) not in self._errors_with_products:
            verdict = self._verdict(wide, self._lossy_products)
            by_case = zip(self.baseline.cases, verdict.by_case, strict=False)
            judged = [each for case, each in by_case if not case.is_generated] or [verdict]
            self._errors_with_products[key] = max(0.0 if each.is_noise else each.error for each in judged)
        return self._errors_with_products[key]

    def _hold_on(self, others: Baseline) -> None:
        """Widen further if generated inputs would fail the repair, since a later check may have no sample."""
        wide, self.baseline = self.wide, others._replace(ignored=self.baseline.ignored)
        if (error := self._error(wide)) > self.evaluator.tolerance:
            self.evaluator.begin("widening for generated inputs")
            if self._widen_more(error) > self.evaluator.tolerance or self._is_mostly_wide():
                self.wide = wide

    def _culprit(self, threshold: float) -> Node | None:
        """The first narrow node that takes the error past the threshold, which the model as it stands is beyond."""
        everything = frozenset(self.chains.nodes)
        sites = LossySites[Node](self.evaluator, lambda narrow: self._verdict(everything - narrow))
        narrow = [node for node in self.chains.nodes if node not in self.wide]
        return sites.first_harmful(narrow, threshold) if narrow and sites.harm(()) <= threshold else None

    def _is_mostly_wide(self) -> bool:
        heavy = list(filter(is_heavy, self.chains.nodes))
        return len(self.wide.intersection(heavy)) > max(_FEW_HEAVY, MOST_HEAVY_SHARE * len(heavy))

    def _requirements(self, chosen: Collection[Node]) -> list[Requirement]:
        chains = self.chains
        wide = {*chosen, *before_shapes(chains, self.evaluator.changed_shapes)}
        keeps = {node for value in self.restored for node in chains.readers_of(value)}
        keeps |= {node for node in wide if self._gives_wide_output(node) or self._rounds_inside(node)}
        keeps |= set(filter(self.idioms.fusable_group_of, wide))  # the solver widens the rest of it
        # Between narrow neighbours, any other wide node gives what it gave before.
        useful = {n for n in wide if n in keeps or not wide.isdisjoint((*chains.readers[n], *chains.producers[n]))}
        for_range = require([*useful & self.near_limit, *self.wide_outputs], "float32", Reason.RANGE)
        return require(useful - self.near_limit, "float32", Reason.ACCURACY) + for_range

    def _rounds_inside(self, node: Node) -> bool:
        """Whether float32 changes what the node gives even if its operands and its result are rounded."""
        return node.op in OPS_THAT_FAIL_IN_16_BITS | self.evaluator.runs.sums_in_16_bits | self._lossy_products

    def _gives_wide_output(self, node: Node) -> bool:
        copies = (copy for value in self.chains.results(node) for copy in self.chains.copies(value))
        return bool(self.wide_outputs) and any(copy in self.wide_outputs for copy in copies)

    def _change(self, wide: Collection[Node]) -> Change:
        return Change(requires=self._requirements(wide), restores=self.restored)

    def _assignment(self, wide: Collection[Node]) -> Assignment:
        return solve(self.evaluator.typing, [self._change(wide)], Style(retype_outputs=bool(self.wide_outputs)))

    def _verdict(self, wide: Collection[Node], sums_in_16_bits: frozenset[str] = frozenset()) -> Verdict:
        """Judge the model with these nodes wide, and again if the run shows a further shape to be fragile."""
        known = len(self.evaluator.changed_shapes)
        overrides = Overrides(self._assignment(wide), sums_in_16_bits=sums_in_16_bits)
        found = self.evaluator.verdict(self.baseline, Version(self.chains.rounding, overrides))
        return self._verdict(wide, sums_in_16_bits) if len(self.evaluator.changed_shapes) > known else found

    def _error(self, wide: Collection[Node]) -> float:
        return self._verdict(wide).harm


def _log_widened(nodes: Collection[Node], reason: str) -> None:
    for node in sorted(nodes, key=lambda node: node.index) if log.isEnabledFor(logging.DEBUG) else ():
        log.debug("`%s` stays wide: it %s", node.label, reason)


def before_shapes(chains: Chains, choices: Iterable[Value]) -> set[Node]:
    """The 16-bit nodes whose numbers go into these decisions on a shape. The least rounding in one can tip them."""
    return set(filter(chains.computes, upstream(choices)))


def nodes_for_constant(typing: Typing, constant: Value) -> list[Node]:
    """What has to compute in float32 for a restored constant to be of use."""
    chains = Chains(typing.program, typing.types)
    wide = chains.with_data_movement(set(_readers_kept_wide(chains, constant)), [constant], ())
    return [node for node in typing.program.nodes() if node in wide]


def _readers_kept_wide(chains: Chains, constant: Value) -> list[Node]:
    readers = chains.readers_of(constant)
    after_heavy = [later for node in readers if is_heavy(node) for later in chains.readers[node] if not is_heavy(later)]
    return chains.whole([*readers, *after_heavy])
