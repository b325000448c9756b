"""Run the source at two sizes, to learn which sums grow with an open axis and which branches are ever taken."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate import memory, policies
from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.evaluator import WatchedInnerValues
from onnxlint.evaluate.plan.fitting import case_from_sample, raise_if_sample_at_fault
from onnxlint.evaluate.plan.planner import InputPlanner
from onnxlint.evaluate.plan.sample_files import read_samples
from onnxlint.evaluate.regions import input_specs_of_graph_cut
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.evaluate.run import ModelRunner, RunConfiguration, RunCounter, is_small_model
from onnxlint.evaluate.running.resizing import DynamicAxis, case_with_scaled_axis_sizes, find_dynamic_axes
from onnxlint.evaluate.twin import HEADROOM, slice_with_sampled_inputs
from onnxlint.ir.graph import Node, Scope, Use
from onnxlint.model.dtypes import FLOATS, SIGNIFICANT_BITS
from onnxlint.model.errors import MeasurementInputError
from onnxlint.ops import traits
from onnxlint.runtime.emulation.builder import EmulatedNode
from onnxlint.runtime.emulation.disturbances import replace_with_constant_perturbation
from onnxlint.runtime.emulation.inner_sums import OPS_THAT_FAIL_IN_16_BITS, computes_indices_in_16_bits
from onnxlint.runtime.emulation.overrides import EmulationOverrides
from onnxlint.runtime.emulation.probes import KernelInternalValueKey
from onnxlint.runtime.emulation.runner import Feeds, Outputs, WorkerSession
from onnxlint.runtime.failures import FailureCause, RunError
from onnxlint.runtime.inputs.axes import AxisKind
from onnxlint.runtime.inputs.draws import ANY_RANK, InputGenerator

log = logging.getLogger(__name__)

_FIRST_OPSET_WITH_EXPAND = 8
_MOST_FORCED = 16  # branches; each takes a session of its own
_WEIGHTED_MEAN = 1.5  # a product whose weights add up to less, as a Softmax's or an alignment's do, does not grow
_MOST_WEIGHTS = 2 ** SIGNIFICANT_BITS["float16"] // HEADROOM  # of such a mean; with more, a 16-bit sum drops the small
_TERMS, _WEIGHT, _REACHED = "terms", "weight", "reached"

Readings = Mapping[tuple[Node, str], float]


class ForcedBranch(NamedTuple):
    """An If branch that the test inputs do not take, with the conditions and inputs that make it run."""

    scope: Scope
    conditions: Mapping[Node, bool]  # by If
    case: InputCase


class SumAndBranchFindings(NamedTuple):
    """The long or growing sums and the untaken branches that runs of the float32 model reveal.

    Both may go wrong in 16 bits on other inputs than those that are measured.
    """

    long: Sequence[Node] = ()  # these have many terms or positions, or more of them if an open axis is longer
    growing: Sequence[Node] = ()  # those of them whose results grow with such an axis
    forced: Sequence[ForcedBranch] = ()
    unreached: Sequence[Scope] = ()
    samples: Sequence[InputCase] = ()


def find_long_sums_and_branches(typing: TypeCheckResult, request: MeasureRequest) -> SumAndBranchFindings:
    """Find the nodes that sum many terms and the branches not taken, by running a model at several sizes.

    Untaken If branches are forced to run. Raises `MeasurementInputError` for a sample that the model fails on. If
    nothing runs at all, every sum counts as long and every branch as unreached, and the later measurement reports why.
    """
    try:
        return _SumAndBranchProber(typing, request).run()
    except RunError as error:
        log.debug("the source cannot be surveyed: %s", error)
        sums = list(filter(_is_growing_reduction, typing.program.nodes()))
        return SumAndBranchFindings(sums, sums, unreached=_subgraphs_with_arithmetic(typing))


def _subgraphs_with_arithmetic(typing: TypeCheckResult) -> list[Scope]:
    """The subgraphs, such as If branches and Loop bodies, that do any arithmetic."""
    return [
        scope for scope in typing.program.scopes if scope.owner and not scope.is_function and _has_arithmetic(scope)
    ]


def overrides_forcing_branches(conditions: Mapping[Node, bool]) -> EmulationOverrides:
    """The run overrides that replace each of these Ifs' conditions with the given constant."""
    return EmulationOverrides(
        disturbances={
            Use(node, 0): replace_with_constant_perturbation("bool", [value], []) for node, value in conditions.items()
        }
    )


class _SumAndBranchProber:
    def __init__(self, typing: TypeCheckResult, request: MeasureRequest) -> None:
        raw = list(read_samples(request, typing.program))
        cut = slice_with_sampled_inputs(typing, raw)
        # With the values that excuses look at, the first run also serves as the baseline for the result.
        excuses = policies.float_rounding_policy(typing, request).excuses
        cut = WatchedInnerValues.needed_for_comparison(typing, cut, excuses).cut_with_watched_outputs(cut)
        self.typing, self.runs = typing, ModelRunner(typing, cut, RunCounter(request.progress))
        self.runs.counter.step = "running the source"
        self.inputs = InputGenerator(typing.facts, input_specs_of_graph_cut(typing, self.runs.cut))
        self.samples = [case_from_sample(sample, self.inputs) for sample in raw]
        self.long: dict[Node, bool] = {}  # whether the result grows too
        self.reached: set[Scope] = set()

    def run(self) -> SumAndBranchFindings:
        branches = _subgraphs_with_arithmetic(self.typing)
        with self.runs.open_session(self._run_configuration_with_probes({})) as runner:
            base, readings = self._run_base_case(runner)
            self._record_branches_and_long_sums(runner, base, readings)
        forced: list[ForcedBranch] = []
        for scope in sorted(branches, key=lambda scope: scope.depth):
            if scope not in self.reached and len(forced) < _MOST_FORCED:
                forced += self._force_branch_to_run(scope, base, forced)
        growing = [node for node, grows in self.long.items() if grows]
        unreached = [scope for scope in branches if scope not in self.reached]
        return SumAndBranchFindings(list(self.long), growing, forced, unreached, self.samples)

    def _should_resize_axis(self, axis: int | AxisKind) -> bool:
        """Whether to try another size for an axis. A large model's batch is skipped, as few models sum across it."""
        return axis is not AxisKind.BATCH or is_small_model(self.typing)

    def _run_configuration_with_probes(self, conditions: Mapping[Node, bool]) -> RunConfiguration:
        return RunConfiguration(
            (),
            overrides_forcing_branches(conditions)._replace(
                observe=partial(_add_sum_and_branch_probes, self.typing, set())
            ),
        )

    def _run_and_read_probes(self, runner: WorkerSession, case: InputCase) -> Readings:
        self.runs.run(runner, case.feeds)
        return _probe_readings(runner)

    def _run_base_case(self, runner: WorkerSession) -> tuple[InputCase, Readings]:
        """Run the first sample, or else generated inputs. Returns that case and what the probes measured."""
        found: dict[int, Readings] = {}

        def run_and_record_probes(feeds: Feeds) -> Outputs:
            memory.cache_outputs(self.typing, feeds, outputs := self.runs.run(runner, feeds))
            found[id(feeds)] = _probe_readings(runner)
            return outputs

        case = (
            self.samples[0]
            if self.samples
            else InputPlanner(self.typing.program, self.inputs, run_and_record_probes).find_ordinary_cases(1)[0].case
        )
        try:
            if self.samples:
                run_and_record_probes(case.feeds)
        except RunError as error:
            if error.failure.cause is not FailureCause.RUN_FAILED:
                raise
            raise_if_sample_at_fault(case, self.inputs.ports, error.failure)
            raise MeasurementInputError(
                f"the model fails on the sample {case.label}: {error.failure.detail}"
            ) from error
        return case, found[id(case.feeds)]

    def _record_branches_and_long_sums(self, runner: WorkerSession, base: InputCase, readings: Readings) -> None:
        """Record the subgraphs that the case `base` reaches, and the nodes that sum many terms.

        A node counts if it sums more terms when a dynamic axis is longer, or if it is a weighted mean of very many.
        """
        self.reached |= {
            node.scope.enclosing_graph for (node, what), count in readings.items() if what == _REACHED and count
        }
        for (node, what), weight in readings.items():
            if what == _WEIGHT and weight <= _WEIGHTED_MEAN and readings[node, _TERMS] > _MOST_WEIGHTS:
                self.long.setdefault(node, False)
        axes = find_dynamic_axes(self.inputs, base) if any(what == _TERMS for _, what in readings) else []
        layouts = dict(
            zip(
                (port.value.name for port in self.inputs.ports),
                self.inputs.layouts.axis_sizes_or_kinds(ANY_RANK),
                strict=True,
            )
        )
        for axis in (axis for axis in axes if self._should_resize_axis(layouts[axis.places[0][0]][axis.places[0][1]])):
            other = self._read_probes_at_other_size(runner, base, axis, axes)
            for (node, what), terms in other.items():
                if what == _TERMS and 0 < terms != readings[node, what] > 0:
                    weight = max(each.get((node, _WEIGHT), 0) for each in (readings, other))
                    is_product = node.op in traits.PRODUCTS
                    if not is_product or weight > _WEIGHTED_MEAN:
                        self.long[node] = is_product or _is_growing_reduction(node)

    def _read_probes_at_other_size(
        self, runner: WorkerSession, base: InputCase, axis: DynamicAxis, axes: Sequence[DynamicAxis]
    ) -> Readings:
        halved = [([axis], 0.5)] if axis.size_in_case(base) > 1 and not is_small_model(self.typing) else []
        for group, factor in (*halved, ([axis], 2), (list(axes), 2)):  # axes of other names may be coupled
            if readings := self._try_reading_probes(runner, case_with_scaled_axis_sizes(base, group, factor)):
                return readings
        return {}

    def _try_reading_probes(self, runner: WorkerSession, case: InputCase) -> Readings:
        try:
            return self._run_and_read_probes(runner, case)
        except RunError as error:
            log.debug("inputs refused: %s", error)
            return {}

    def _force_branch_to_run(self, scope: Scope, base: InputCase, forced: Sequence[ForcedBranch]) -> list[ForcedBranch]:
        """Run an untaken If branch by overriding its condition, and record the sums and branches inside it.

        If the `base` inputs fail, other lengths are tried, as a branch for another sample rate may need one. Returns a
        list of the one forced branch, or an empty list if it cannot be run.
        """
        owner = scope.owner
        assert owner
        if owner.op != "If" or owner.scope.enclosing_graph not in self.reached | {self.typing.program.main}:
            return []
        outer = next(
            (each for each in reversed(forced) if _is_within_scope(scope, each.scope)), ForcedBranch(scope, {}, base)
        )
        conditions = {**outer.conditions, owner: scope.role == "then_branch"}
        others = (
            case_with_scaled_axis_sizes(outer.case, [axis], factor)
            for axis in find_dynamic_axes(self.inputs, outer.case)[:2]
            for factor in (0.5, 2)
        )
        with self.runs.open_session(self._run_configuration_with_probes(conditions)) as runner:
            for case in (outer.case, *others):
                if readings := self._try_reading_probes(runner, case):
                    self._record_branches_and_long_sums(runner, case, readings)
                    return [ForcedBranch(scope, conditions, case)]
        log.debug("%s of `%s` cannot be made to run", scope.role, owner.display_name)
        return []


def _probe_readings(runner: WorkerSession) -> Readings:
    probes = ((probe, peak) for probe, peak in runner.peaks.items() if isinstance(probe, KernelInternalValueKey))
    return {(probe.value.node, probe.what): peak for probe, peak in probes if probe.value.node}


def _has_arithmetic(scope: Scope) -> bool:
    return any(node.op not in traits.NO_ARITHMETIC and not node.constant_type for node in scope.nodes)


def _is_within_scope(scope: Scope, outer: Scope) -> bool:
    return scope is outer or (scope.owner is not None and _is_within_scope(scope.owner.scope, outer))


def _is_growing_reduction(node: Node) -> bool:
    """Whether the node is a reduction whose result grows with more terms: a sum, but not a mean or a max."""
    return traits.has_trait(node.op, "reduces") and node.op not in traits.AVERAGES | traits.LIMITS


def _add_sum_and_branch_probes(
    typing: TypeCheckResult, marked: set[Scope], kernel: EmulatedNode
) -> Iterator[tuple[str, str]]:
    """Add nodes that report whether this node's subgraph is reached, and how many terms the node sums.

    Yields a (label, tensor name) pair for each such probe.
    """
    node = kernel.node
    if (graph := node.scope.enclosing_graph).owner and graph not in marked:
        marked.add(graph)
        yield _REACHED, kernel.add_scalar(1)
    if typing.types.actual_type(node.outputs[0]) not in FLOATS:
        return
    if node.op in traits.PRODUCTS and len(node.inputs) > 1 and not any(map(typing.facts.is_constant, node.inputs[:2])):
        yield from _add_matmul_or_conv_probes(kernel)
    elif computes_indices_in_16_bits(node.op):
        yield _TERMS, kernel.add_node("Add", *(kernel.add_axis_length(kernel.result, axis) for axis in (2, -1)))
    elif _is_growing_reduction(node) or (node.op in OPS_THAT_FAIL_IN_16_BITS and node.op in traits.AVERAGES):
        sizes = (
            kernel.builder.add_cast(kernel.graph, kernel.add_node("Size", name), "float32")
            for name in (kernel.inputs[0], kernel.result)
        )
        yield _TERMS, kernel.add_node("Div", *sizes)


def _add_matmul_or_conv_probes(kernel: EmulatedNode) -> Iterator[tuple[str, str]]:
    """Add nodes that report a MatMul-like op's terms per sum, and the largest total weight in one sum.

    Either operand may hold the weights, so the lesser of the two totals counts.
    """
    sizes = [
        kernel.add_node("Abs", kernel.builder.add_cast(kernel.graph, name, "float32")) for name in kernel.inputs[:2]
    ]

    def add_max_of_product(left: str, right: str) -> str:
        bias = [kernel.add_scalar(0)] if kernel.node.op == "Gemm" else []  # which it needs before opset 11
        return kernel.builder.add_node(
            kernel.graph, "ReduceMax", kernel.add_copy_with_inputs(left, right, *bias), keepdims=0
        )

    if kernel.node.op == "MatMul" and kernel.builder.opset >= _FIRST_OPSET_WITH_EXPAND:  # a vector of ones is enough
        terms = kernel.add_axis_length(sizes[0], -1)
        length = kernel.add_node(
            "Reshape",
            kernel.builder.add_cast(kernel.graph, terms, "int64"),
            kernel.builder.add_constant(kernel.graph, "int64", [1]),
        )
        vector = kernel.add_node("Expand", kernel.add_scalar(1), length)
        yield from (
            (_TERMS, terms),
            (
                _WEIGHT,
                kernel.add_node("Min", add_max_of_product(sizes[0], vector), add_max_of_product(vector, sizes[1])),
            ),
        )
        return
    ones = [kernel.add_node("Pow", size, kernel.add_scalar(0)) for size in sizes]

    if len(kernel.inputs) == 2 or kernel.node.op == "Gemm":
        yield _TERMS, add_max_of_product(*ones)
        yield (
            _WEIGHT,
            kernel.add_node("Min", add_max_of_product(sizes[0], ones[1]), add_max_of_product(ones[0], sizes[1])),
        )
