"""Choose the nodes to keep in float32.

The samples show only some of the places that can go wrong: a residual stream that peaks at 2,000 for one sentence
reaches 90,000 for another. So light nodes, which cost little, are widened by the whole chain and with their siblings.
A heavy op is widened only for what was measured of its own operands and results.
"""

import logging
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence

from onnxlint.analysis.facts.chains import HalfArithmeticGraph, is_heavy_float_op
from onnxlint.analysis.facts.idioms.steering import nodes_contributing_numbers_to
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.explain.headroom import OverflowHeadroom
from onnxlint.evaluate.explain.search import ErrorSourceSearch
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.result import ErrorOrigin, Float32Remedy, PrecisionLossKind
from onnxlint.evaluate.run import Baseline, RunConfiguration
from onnxlint.ir.graph import Node, Value
from onnxlint.model.proto import TensorProto
from onnxlint.precision.assignment import Assignment
from onnxlint.precision.requirements import Change, RequirementReason, TypeRequirement, make_type_requirements
from onnxlint.precision.solver import SolverOptions, solve_types
from onnxlint.runtime.emulation.inner_sums import OPS_THAT_FAIL_IN_16_BITS, computes_indices_in_16_bits
from onnxlint.runtime.emulation.overrides import EmulationOverrides

log = logging.getLogger(__name__)
_LIGHT_GAIN, _HEAVY_GAIN = 0.8, 0.5  # within the tolerance, more is widened only if the error falls to this share
# Widening most of a model's work is no repair. A few heavy ops may always be, since a small model has no more.
MOST_HEAVY_SHARE, _FEW_HEAVY = 0.5, 4
# Of the tolerance. The emulation counts half of what a product's 16-bit sum is estimated to lose.
_MOST_ESTIMATED_LOSS = 0.5
_MOST_BORDERS = 16  # at which a run of layers may begin or end; each halving costs a run of the model


class Float32RemedySearch:
    """Searches for a small set of nodes to compute in float32, so that a model is within its tolerance."""

    def __init__(
        self,
        evaluator: Evaluator,
        chains: HalfArithmeticGraph,
        baseline: Baseline,
        wide_outputs: Collection[Value],
        lossy_products: frozenset[str] = frozenset(),
    ) -> None:
        """Prepare a search for the nodes to move to float32.

        `lossy_products` are op types, such as Conv, that a target may accumulate in 16 bits. The repaired model has to
        stay within its tolerance even then.
        """
        self._lossy_products = lossy_products
        self._most_estimated_error = _MOST_ESTIMATED_LOSS * evaluator.tolerance
        self._errors_with_products: dict[frozenset[Node], float] = {}
        self.evaluator, self.chains, self.baseline, self.wide_outputs = evaluator, chains, baseline, tuple(wide_outputs)
        self.idioms = evaluator.typing.facts.idiom_finder
        self.wide: set[Node] = set()
        self.near_limit: set[Node] = set()  # the nodes that give or read such numbers
        self.restored: dict[Value, TensorProto] = {}

    def find_remedy(
        self,
        origins: Sequence[ErrorOrigin],
        headroom: OverflowHeadroom,
        lost: Mapping[Value, TensorProto],
        others: Baseline | None,
    ) -> Float32Remedy | None:
        """Find one repair for all the `origins`, the places where errors begin; None if none is good enough.

        `lost` has the reference's original tensor for each constant that the conversion changed. `others` are generated
        inputs, with their expected outputs, that the repair should pass too.
        """
        self._widen_around_error_origins(origins, lost)
        _log_widened_nodes(self.wide, "lies in the chain of an origin, or of a sibling of one")
        before = set(self.wide)
        self._widen_nodes_near_overflow(headroom)
        _log_widened_nodes(self.wide - before, "is in a chain that comes within a quarter of its type's limit")
        error = self._widen_until_good_enough(
            self._restore_helpful_constants(lost, self._error_with_nodes_in_float32(self.wide))
        )
        if error > self.evaluator.tolerance or self._are_too_many_layers_widened():
            log.debug("no repair: with %d nodes in float32, the error is %.3g", len(self.wide), error)
            return None
        if not self.passes_with_16_bit_accumulation():
            self._widen_sensitive_layers()
        if others:
            self._widen_for_generated_inputs(others)
        regions = self.chains.split_into_connected_groups(set(self._types_with_nodes_in_float32(self.wide).widened))
        return Float32Remedy(origins, regions, self._model_change_widening_nodes(self.wide), self.wide_outputs)

    def _widen_around_error_origins(self, origins: Sequence[ErrorOrigin], lost: Mapping[Value, TensorProto]) -> None:
        places = []
        for origin in origins:
            value, damage = origin.value, origin.damage
            if damage is PrecisionLossKind.CONSTANT:
                self.restored[value] = lost[value]
                self.wide.update(_reader_nodes_and_cheap_neighbors(self.chains, value))
            elif damage is PrecisionLossKind.SPREAD:
                self.wide.update(node for node in self.chains.nodes if not is_heavy_float_op(node))
            elif damage is PrecisionLossKind.POSITIONS:
                angles = [
                    node
                    for idiom in self.idioms.position_analysis.find_position_angle_patterns()
                    for node in idiom.nodes
                ]
                self.wide.update(filter(self.chains.is_half_arithmetic_node, angles))
                self.restored |= {value: lost[value] for node in angles for value in node.inputs if value in lost}
            elif origin.is_inner_sum and computes_indices_in_16_bits(value.producer_op):
                # A longer input breaks the others too.
                self.wide.update(node for node in self.chains.nodes if node.op == value.producer_op)
            elif value.node and self.chains.is_half_arithmetic_node(value.node):
                places.append(value.node)
                if damage is PrecisionLossKind.OVERFLOW:  # also if a mask is part of it
                    self.wide.update(self.chains.readers_by_node[value.node])
        self.wide |= self._with_cheap_neighbors_in_all_layers(places)

    def _widen_nodes_near_overflow(self, headroom: OverflowHeadroom) -> None:
        """Choose for float32 the nodes that nearly overflow, their neighbours, and MatMuls after a long Softmax.

        Expensive ops, such as MatMul, are not added if most of them would then be in float32.
        """
        near = [node for node in headroom.near if node in self.wide or node not in headroom.masked]
        self.near_limit = {*near, *(reader for node in near for reader in self.chains.readers_by_node[node])}
        needed = self.wide
        self.wide = {
            *needed,
            *self._with_cheap_neighbors_in_all_layers(near),
            *filter(is_heavy_float_op, self.near_limit),
            *headroom.long_sums,
        }
        if self._are_too_many_layers_widened():
            self.wide = {node for node in self.wide if node in needed or not is_heavy_float_op(node)}

    def _with_cheap_neighbors_in_all_layers(self, nodes: Collection[Node]) -> set[Node]:
        """These nodes, plus the cheap ops (such as Add or Relu) connected to them, to move to float32 together.

        The cheap ops at the same place in each of the model's repeated layers are included.
        """
        one_of_each = {self.chains.role_in_layer_key(node): node for node in nodes}.values()
        places = [place for node in one_of_each for place in self.chains.same_role_nodes_in_all_layers(node)]
        near = [*places, *(reader for place in places for reader in self.chains.readers_by_node[place])]
        return {*nodes, *self.chains.expand_to_whole_chains(other for other in near if not is_heavy_float_op(other))}

    def _restore_helpful_constants(self, lost: Mapping[Value, TensorProto], error: float) -> float:
        """Restore the original values of constants that only float32 nodes read, if that lowers the error.

        Returns the resulting error. Singly, each may add too little error to have been found as a cause.
        """
        inside = [
            value for value in lost if self.wide.issuperset(self.chains.half_arithmetic_readers_of(value) or [None])
        ]
        if error <= self.evaluator.goal or set(inside) <= set(self.restored):
            return error
        before = self.restored
        self.restored = before | {value: lost[value] for value in inside}
        if (after := self._error_with_nodes_in_float32(self.wide)) < _LIGHT_GAIN * error:
            return after
        self.restored = before
        return error

    def _widen_until_good_enough(self, error: float) -> float:
        """Move the first node that causes the error to float32, and repeat until the error is small enough.

        It also stops when a step gains too little. Returns the resulting error.
        """
        tolerance = self.evaluator.tolerance
        while (
            not self.is_error_small_enough(error)
            and self.evaluator.has_search_runs_left
            and not self._are_too_many_layers_widened()
        ):
            if (culprit := self._first_harmful_16_bit_node(min(error / 2, tolerance))) is None:
                break
            wider = self.wide | self._with_cheap_neighbors_in_all_layers([culprit])
            after = self._error_with_nodes_in_float32(wider)
            if error <= tolerance and after > error * (_HEAVY_GAIN if is_heavy_float_op(culprit) else _LIGHT_GAIN):
                log.debug(
                    "the search stops: widening `%s` would only take the error to %.3g", culprit.display_name, after
                )
                break
            _log_widened_nodes(wider - self.wide, f"takes the error from {error:.3g} to {after:.3g}, with its chain")
            self.wide, error = wider, after
        return error

    def is_error_small_enough(self, error: float) -> bool:
        """Whether an error is small enough to end the search.

        That holds if it is far below the tolerance. It also holds within the tolerance, if random rounding noise on the
        weights causes as large an error.
        """
        if error <= self.evaluator.goal or error > self.evaluator.tolerance:
            return error <= self.evaluator.goal
        return any(error <= self.evaluator.error_from_weight_jitter(case) for case in self.baseline.cases)

    def passes_with_16_bit_accumulation(self) -> bool:
        """Whether the repair so far stays within half the tolerance if ops such as Conv accumulate in 16 bits.

        Half, because the emulation counts only half of the estimated loss.
        """
        if not any(node.op in self._lossy_products for node in self.chains.nodes if node not in self.wide):
            return True
        return self._error_with_16_bit_accumulation(self.wide) <= self._most_estimated_error

    def _widen_sensitive_layers(self) -> None:
        """Move a short run of consecutive layers to float32, if that removes most of the error of 16-bit sums.

        Such a loss has no single culprit: each layer adds a little, and a sensitive part of the model magnifies it.
        """
        self.evaluator.begin_step("widening for products that sum in 16 bits")
        nodes = self.chains.nodes
        products = [at for at, node in enumerate(nodes) if at and node.op in self._lossy_products]
        borders = [0, *products[:: len(products) // _MOST_BORDERS + 1], len(nodes)]

        def error_with(start: int, end: int) -> float:
            return self._error_with_16_bit_accumulation({*self.wide, *nodes[start:end]})

        aim = max(self._most_estimated_error / 2, error_with(0, len(nodes)) / _LIGHT_GAIN)
        if aim > _HEAVY_GAIN * error_with(0, 0):
            return
        last = bisect_left(borders, True, key=lambda end: error_with(0, end) <= aim)
        first = bisect_left(borders[:last], True, key=lambda start: error_with(start, borders[last]) > aim) - 1
        layers = nodes[borders[max(first, 0)] : borders[last]]
        is_only_a_risk, before = error_with(0, 0) <= self.evaluator.tolerance, self.wide
        self.wide = {*before, *layers}
        if is_only_a_risk and self._are_too_many_layers_widened():
            self.wide = before
        _log_widened_nodes(self.wide - before, "lies among the layers that magnify the loss of 16-bit sums")

    def _error_with_16_bit_accumulation(self, wide: Collection[Node]) -> float:
        """The output error with the `wide` nodes in float32, if ops such as Conv accumulate in 16 bits.

        It is taken on the user's samples, or else on all cases. Single rows or planes are not judged, as the estimate
        is too rough for them.
        """
        if (key := frozenset(wide)) not in self._errors_with_products:
            overrides = EmulationOverrides(
                self._types_with_nodes_in_float32(wide), sums_in_16_bits=self._lossy_products
            )
            version = RunConfiguration(self.chains.rounding, overrides)
            samples = self.baseline.samples_or_all()
            self._errors_with_products[key] = self.evaluator.run_for_whole_error(
                samples, version, self._most_estimated_error
            )
        return self._errors_with_products[key]

    def _widen_for_generated_inputs(self, others: Baseline) -> None:
        """Move more nodes to float32 if the repair fails on generated inputs.

        A later check of the repaired model may have no sample, and would then use such inputs.
        """
        wide, self.baseline = self.wide, others._replace(ignored=self.baseline.ignored)
        if (error := self._error_with_nodes_in_float32(wide)) > self.evaluator.tolerance:
            self.evaluator.begin_step("widening for generated inputs")
            if self._widen_until_good_enough(error) > self.evaluator.tolerance or self._are_too_many_layers_widened():
                self.wide = wide

    def _first_harmful_16_bit_node(self, threshold: float) -> Node | None:
        """The first node still in 16 bits whose rounding takes the output error past the threshold, or None.

        The model as it stands must be past that threshold.
        """
        everything = frozenset(self.chains.nodes)
        sites = ErrorSourceSearch[Node](
            self.evaluator, lambda narrow: self._judge_with_nodes_in_float32(everything - narrow)
        )
        narrow = [node for node in self.chains.nodes if node not in self.wide]
        return (
            sites.bisect_first_harmful_site(narrow, threshold)
            if narrow and sites.error_with_rounding_only_at(()) <= threshold
            else None
        )

    def _are_too_many_layers_widened(self) -> bool:
        heavy = list(filter(is_heavy_float_op, self.chains.nodes))
        return len(self.wide.intersection(heavy)) > max(_FEW_HEAVY, MOST_HEAVY_SHARE * len(heavy))

    def _float32_requirements(self, chosen: Collection[Node]) -> list[TypeRequirement]:
        chains = self.chains
        wide = {*chosen, *half_precision_nodes_behind_shapes(chains, self.evaluator.changed_shapes)}
        keeps = {node for value in self.restored for node in chains.half_arithmetic_readers_of(value)}
        keeps |= {
            node for node in wide if self._produces_widened_model_output(node) or self._has_internal_rounding(node)
        }
        keeps |= set(filter(self.idioms.nodes_of_same_norm_or_gelu, wide))  # the solver widens the rest of it
        # Between narrow neighbours, any other wide node gives what it gave before.
        useful = {
            n
            for n in wide
            if n in keeps or not wide.isdisjoint((*chains.readers_by_node[n], *chains.producers_by_node[n]))
        }
        for_range = make_type_requirements(
            [*useful & self.near_limit, *self.wide_outputs], "float32", RequirementReason.RANGE
        )
        return make_type_requirements(useful - self.near_limit, "float32", RequirementReason.ACCURACY) + for_range

    def _has_internal_rounding(self, node: Node) -> bool:
        """Whether the op also rounds inside its kernel, so that float32 helps even between 16-bit neighbours."""
        return node.op in OPS_THAT_FAIL_IN_16_BITS | self.evaluator.runs.sums_in_16_bits | self._lossy_products

    def _produces_widened_model_output(self, node: Node) -> bool:
        copies = (
            copy for value in self.chains.half_outputs(node) for copy in self.chains.value_and_rearranged_copies(value)
        )
        return bool(self.wide_outputs) and any(copy in self.wide_outputs for copy in copies)

    def _model_change_widening_nodes(self, wide: Collection[Node]) -> Change:
        return Change(requires=self._float32_requirements(wide), restores=self.restored)

    def _types_with_nodes_in_float32(self, wide: Collection[Node]) -> Assignment:
        return solve_types(
            self.evaluator.typing,
            [self._model_change_widening_nodes(wide)],
            SolverOptions(retype_outputs=bool(self.wide_outputs)),
        )

    def _judge_with_nodes_in_float32(self, wide: Collection[Node]) -> Verdict:
        """Run the model with these nodes in float32, and return the verdict on its outputs.

        If the run shows a further shape that rounding changes, it is repeated with the nodes that compute that shape in
        float32 too.
        """
        known = len(self.evaluator.changed_shapes)
        overrides = EmulationOverrides(self._types_with_nodes_in_float32(wide))
        found = self.evaluator.run_and_judge(self.baseline, RunConfiguration(self.chains.rounding, overrides))
        return self._judge_with_nodes_in_float32(wide) if len(self.evaluator.changed_shapes) > known else found

    def _error_with_nodes_in_float32(self, wide: Collection[Node]) -> float:
        return self._judge_with_nodes_in_float32(wide).worst_error


def _log_widened_nodes(nodes: Collection[Node], reason: str) -> None:
    for node in sorted(nodes, key=lambda node: node.index) if log.isEnabledFor(logging.DEBUG) else ():
        log.debug("`%s` stays wide: it %s", node.display_name, reason)


def half_precision_nodes_behind_shapes(chains: HalfArithmeticGraph, choices: Iterable[Value]) -> set[Node]:
    """The 16-bit nodes upstream of `choices`, which are values that determine a tensor's shape.

    Any rounding in those nodes can change the shape.
    """
    return set(filter(chains.is_half_arithmetic_node, nodes_contributing_numbers_to(choices)))


def nodes_to_widen_for_constant(typing: TypeCheckResult, constant: Value) -> list[Node]:
    """The nodes that must compute in float32 for restoring this constant's original value to have any effect."""
    chains = HalfArithmeticGraph(typing.program, typing.types)
    wide = chains.nodes_plus_data_movement_between(
        set(_reader_nodes_and_cheap_neighbors(chains, constant)), [constant], ()
    )
    return [node for node in typing.program.nodes() if node in wide]


def _reader_nodes_and_cheap_neighbors(chains: HalfArithmeticGraph, constant: Value) -> list[Node]:
    readers = chains.half_arithmetic_readers_of(constant)
    after_heavy = [
        later
        for node in readers
        if is_heavy_float_op(node)
        for later in chains.readers_by_node[node]
        if not is_heavy_float_op(later)
    ]
    return chains.expand_to_whole_chains([*readers, *after_heavy])
