"""Run the source at two sizes, to learn which sums grow with an open axis and which branches are ever taken."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate import memory, policies
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.evaluator import Watched
from onnxlint.evaluate.plan.fitting import demand_fit, fitted
from onnxlint.evaluate.plan.planner import Planner
from onnxlint.evaluate.plan.sample_files import read_samples
from onnxlint.evaluate.regions import ports_of
from onnxlint.evaluate.request import Request
from onnxlint.evaluate.run import RunCounter, Runs, Version, is_small
from onnxlint.evaluate.running.resizing import OpenAxis, open_axes, scaled
from onnxlint.evaluate.twin import HEADROOM, cut_for
from onnxlint.ir.graph import Node, Scope, Use
from onnxlint.model.dtypes import FLOATS, SIGNIFICANT_BITS
from onnxlint.model.errors import MisfitError
from onnxlint.ops import traits
from onnxlint.runtime.emulation.builder import Kernel
from onnxlint.runtime.emulation.disturbances import replacing_with
from onnxlint.runtime.emulation.inner_sums import OPS_THAT_FAIL_IN_16_BITS, counts_positions
from onnxlint.runtime.emulation.overrides import Overrides
from onnxlint.runtime.emulation.probes import InnerQuantity
from onnxlint.runtime.emulation.runner import Feeds, Outputs, Session
from onnxlint.runtime.failures import Cause, RunError
from onnxlint.runtime.inputs.axes import Axis
from onnxlint.runtime.inputs.draws import ANY_RANK, Inputs

log = logging.getLogger(__name__)

_FIRST_OPSET_WITH_EXPAND = 8
_MOST_FORCED = 16  # branches; each takes a session of its own
_WEIGHTED_MEAN = 1.5  # a product whose weights add up to less, as a Softmax's or an alignment's do, does not grow
_MOST_WEIGHTS = 2 ** SIGNIFICANT_BITS["float16"] // HEADROOM  # of such a mean; with more, a 16-bit sum drops the small
_TERMS, _WEIGHT, _REACHED = "terms", "weight", "reached"

Readings = Mapping[tuple[Node, str], float]


class ForcedBranch(NamedTuple):
    """A branch that the inputs do not take, and that runs if its conditions are overruled."""

    scope: Scope
    conditions: Mapping[Node, bool]  # by If
    case: Case


class Survey(NamedTuple):
    """What runs of the float32 source have shown about inputs that will not be measured."""

    long: Sequence[Node] = ()  # these have many terms or positions, or more of them if an open axis is longer
    growing: Sequence[Node] = ()  # those of them whose results grow with such an axis
    forced: Sequence[ForcedBranch] = ()
    unreached: Sequence[Scope] = ()
    samples: Sequence[Case] = ()


def survey(typing: Typing, request: Request) -> Survey:
    """Run a model at two sizes and through its branches. Raises `MisfitError` for a sample that it fails on.

    If it does not run, nothing is taken on trust: every sum counts as growing, and every branch as unreached.
    """
    try:
        return _Surveyor(typing, request).run()
    except RunError as error:
        log.debug("the source cannot be surveyed: %s", error)
        sums = list(filter(_adds_up, typing.program.nodes()))
        return Survey(sums, sums, unreached=_branches(typing))


def _branches(typing: Typing) -> list[Scope]:
    """The subgraphs that compute anything."""
    return [scope for scope in typing.program.scopes if scope.owner and not scope.is_function and _computes(scope)]


def forcing(conditions: Mapping[Node, bool]) -> Overrides:
    """The overrides under which these Ifs take the given branches."""
    return Overrides(
        disturbances={Use(node, 0): replacing_with("bool", [value], []) for node, value in conditions.items()}
    )


class _Surveyor:
    def __init__(self, typing: Typing, request: Request) -> None:
        raw = list(read_samples(request, typing.program))
        cut = cut_for(typing, raw)
        # With the values that excuses look at, the first run also serves as the baseline for the result.
        cut = Watched.of(typing, cut, policies.for_floats(typing, request).excuses).added_to(cut)
        self.typing, self.runs = typing, Runs(typing, cut, RunCounter(request.progress))
        self.runs.counter.step = "running the source"
        self.inputs = Inputs(typing.facts, ports_of(typing, self.runs.cut))
        self.samples = [fitted(sample, self.inputs) for sample in raw]
        self.long: dict[Node, bool] = {}  # whether the result grows too
        self.reached: set[Scope] = set()

    def run(self) -> Survey:
        branches = _branches(self.typing)
        with self.runs.open(self._version({})) as runner:
            base, readings = self._first_run(runner)
            self._compare_sizes(runner, base, readings)
        forced: list[ForcedBranch] = []
        for scope in sorted(branches, key=lambda scope: scope.depth):
            if scope not in self.reached and len(forced) < _MOST_FORCED:
                forced += self._force(scope, base, forced)
        growing = [node for node, grows in self.long.items() if grows]
        unreached = [scope for scope in branches if scope not in self.reached]
        return Survey(list(self.long), growing, forced, unreached, self.samples)

    def _is_tried(self, axis: int | Axis) -> bool:
        """Whether an axis is resized. A large model's batch is not, since next to none adds up across it."""
        return axis is not Axis.BATCH or is_small(self.typing)

    def _version(self, conditions: Mapping[Node, bool]) -> Version:
        return Version((), forcing(conditions)._replace(observe=partial(_observe, self.typing, set())))

    def _read(self, runner: Session, case: Case) -> Readings:
        self.runs.run(runner, case.feeds)
        return _readings(runner)

    def _first_run(self, runner: Session) -> tuple[Case, Readings]:
        """Run the first sample, or else generated inputs, and return that case with its readings."""
        found: dict[int, Readings] = {}

        def run(feeds: Feeds) -> Outputs:
            memory.remember(self.typing, feeds, outputs := self.runs.run(runner, feeds))
            found[id(feeds)] = _readings(runner)
            return outputs

        case = self.samples[0] if self.samples else Planner(self.typing.program, self.inputs, run).usual(1)[0].case
        try:
            if self.samples:
                run(case.feeds)
        except RunError as error:
            if error.failure.cause is not Cause.RUN_FAILED:
                raise
            demand_fit(case, self.inputs.ports, error.failure)
            raise MisfitError(f"the model fails on the sample {case.label}: {error.failure.detail}") from error
        return case, found[id(case.feeds)]

    def _compare_sizes(self, runner: Session, base: Case, readings: Readings) -> None:
        """Note what the base case reaches, and the nodes that have more terms if an open axis is longer."""
        self.reached |= {
            node.scope.enclosing_graph for (node, what), count in readings.items() if what == _REACHED and count
        }
        for (node, what), weight in readings.items():
            if what == _WEIGHT and weight <= _WEIGHTED_MEAN and readings[node, _TERMS] > _MOST_WEIGHTS:
                self.long.setdefault(node, False)
        axes = open_axes(self.inputs, base) if any(what == _TERMS for _, what in readings) else []
        layouts = dict(
            zip((port.value.name for port in self.inputs.ports), self.inputs.layouts.at(ANY_RANK), strict=True)
        )
        for axis in (axis for axis in axes if self._is_tried(layouts[axis.places[0][0]][axis.places[0][1]])):
            other = self._at_another_size(runner, base, axis, axes)
            for (node, what), terms in other.items():
                if what == _TERMS and 0 < terms != readings[node, what] > 0:
                    weight = max(each.get((node, _WEIGHT), 0) for each in (readings, other))
                    is_product = node.op in traits.PRODUCTS
                    if not is_product or weight > _WEIGHTED_MEAN:
                        self.long[node] = is_product or _adds_up(node)

    def _at_another_size(self, runner: Session, base: Case, axis: OpenAxis, axes: Sequence[OpenAxis]) -> Readings:
        halved = [([axis], 0.5)] if axis.size_in(base) > 1 and not is_small(self.typing) else []
        for group, factor in (*halved, ([axis], 2), (list(axes), 2)):  # axes of other names may be coupled
            if readings := self._tried(runner, scaled(base, group, factor)):
                return readings
        return {}

    def _tried(self, runner: Session, case: Case) -> Readings:
        try:
            return self._read(runner, case)
        except RunError as error:
            log.debug("inputs refused: %s", error)
            return {}

    def _force(self, scope: Scope, base: Case, forced: Sequence[ForcedBranch]) -> list[ForcedBranch]:
        """Make a branch run, on the base case or on one of another length, as another sample rate wants."""
        owner = scope.owner
        assert owner
        if owner.op != "If" or owner.scope.enclosing_graph not in self.reached | {self.typing.program.main}:
            return []
        outer = next((each for each in reversed(forced) if _lies_in(scope, each.scope)), ForcedBranch(scope, {}, base))
        conditions = {**outer.conditions, owner: scope.role == "then_branch"}
        others = (
            scaled(outer.case, [axis], factor) for axis in open_axes(self.inputs, outer.case)[:2] for factor in (0.5, 2)
        )
        with self.runs.open(self._version(conditions)) as runner:
            for case in (outer.case, *others):
                if readings := self._tried(runner, case):
                    self._compare_sizes(runner, case, readings)
                    return [ForcedBranch(scope, conditions, case)]
        log.debug("%s of `%s` cannot be made to run", scope.role, owner.label)
        return []


def _readings(runner: Session) -> Readings:
    probes = ((probe, peak) for probe, peak in runner.peaks.items() if isinstance(probe, InnerQuantity))
    return {(probe.value.node, probe.what): peak for probe, peak in probes if probe.value.node}


def _computes(scope: Scope) -> bool:
    return any(node.op not in traits.NO_ARITHMETIC and not node.stored_type for node in scope.nodes)


def _lies_in(scope: Scope, outer: Scope) -> bool:
    return scope is outer or (scope.owner is not None and _lies_in(scope.owner.scope, outer))


def _adds_up(node: Node) -> bool:
    """Whether a reduction's result grows with the number of its terms, as a mean's or a maximum's does not."""
    return traits.has(node.op, "reduces") and node.op not in traits.AVERAGES | traits.LIMITS


def _observe(typing: Typing, marked: set[Scope], kernel: Kernel) -> Iterator[tuple[str, str]]:
    """The numbers to read off a node: that its graph was reached, and how many terms it has."""
    node = kernel.node
    if (graph := node.scope.enclosing_graph).owner and graph not in marked:
        marked.add(graph)
        yield _REACHED, kernel.scalar(1)
    if typing.types.actual(node.outputs[0]) not in FLOATS:
        return
    if node.op in traits.PRODUCTS and len(node.inputs) > 1 and not any(map(typing.facts.is_constant, node.inputs[:2])):
        yield from _of_product(kernel)
    elif counts_positions(node.op):
        yield _TERMS, kernel.add("Add", *(kernel.size(kernel.result, axis) for axis in (2, -1)))
    elif _adds_up(node) or (node.op in OPS_THAT_FAIL_IN_16_BITS and node.op in traits.AVERAGES):
        sizes = (
            kernel.builder.cast(kernel.graph, kernel.add("Size", name), "float32")
            for name in (kernel.inputs[0], kernel.result)
        )
        yield _TERMS, kernel.add("Div", *sizes)


def _of_product(kernel: Kernel) -> Iterator[tuple[str, str]]:
    """The readings for a product: its number of terms, and how much the weights of one sum add up to.

    Either operand may hold the weights, so the lesser total counts.
    """
    sizes = [kernel.add("Abs", kernel.builder.cast(kernel.graph, name, "float32")) for name in kernel.inputs[:2]]

    def largest(left: str, right: str) -> str:
        bias = [kernel.scalar(0)] if kernel.node.op == "Gemm" else []  # which it needs before opset 11
        return kernel.builder.node(kernel.graph, "ReduceMax", kernel.again(left, right, *bias), keepdims=0)

    if kernel.node.op == "MatMul" and kernel.builder.opset >= _FIRST_OPSET_WITH_EXPAND:  # a vector of ones is enough
        terms = kernel.size(sizes[0], -1)
        length = kernel.add(
            "Reshape",
            kernel.builder.cast(kernel.graph, terms, "int64"),
            kernel.builder.constant(kernel.graph, "int64", [1]),
        )
        vector = kernel.add("Expand", kernel.scalar(1), length)
        yield from ((_TERMS, terms), (_WEIGHT, kernel.add("Min", largest(sizes[0], vector), largest(vector, sizes[1]))))
        return
    ones = [kernel.add("Pow", size, kernel.scalar(0)) for size in sizes]

    if len(kernel.inputs) == 2 or kernel.node.op == "Gemm":
        yield _TERMS, largest(*ones)
        yield _WEIGHT, kernel.add("Min", largest(sizes[0], ones[1]), largest(ones[0], sizes[1]))
