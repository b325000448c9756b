"""The results of measuring a model: its errors, where they begin, and what would repair them."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from onnxlint.analysis.facts.chains import is_heavy_float_op
from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.plan.planner import describe_feed_shapes
from onnxlint.ir.graph import Node, Value
from onnxlint.ir.types import TypeTable
from onnxlint.model.dtypes import FLOATS
from onnxlint.model.proto import TensorProto
from onnxlint.precision.requirements import Change
from onnxlint.precision.rewrites import Rewrite
from onnxlint.runtime.failures import RunFailure


class PrecisionLossKind(Enum):
    """The way in which a value goes wrong in 16 bits."""

    OVERFLOW = auto()
    ROUNDING = auto()
    CONSTANT = auto()  # the reference stores other numbers
    SPREAD = auto()  # many roundings add up, and the origin is where they pass the tolerance
    INPUT = auto()  # its type does not hold the sample's numbers, which the reference is given
    SHAPE = auto()  # it is rounded to a whole number that sets a shape, and falls to the other side
    POSITIONS = auto()  # the graph shows that far positions go wrong, and a run of that length is too costly


class ErrorOrigin(NamedTuple):
    """A tensor at which a 16-bit error begins, with the kind of error and its effect on the outputs."""

    value: Value
    damage: PrecisionLossKind
    effect: Verdict  # on the outputs, if only this goes wrong
    peak: float = 0.0  # in exact arithmetic
    siblings: int = 0  # other places of the same pattern, which were judged together with it
    unfit_output: Value | None = None  # an output whose type cannot hold what this leads to
    is_inner_sum: bool = False  # it is the sum inside a target's kernel that goes wrong, and the peak is that sum's


class ReferenceMismatch(NamedTuple):
    """How a model departs from its reference, where rounding is not the cause."""

    gap: Verdict  # on its exact run
    first: Value | None  # the first value of a name that both have, and that differs
    other_weights: Sequence[Value]  # the constants that are no rounding of the reference's
    compared: int  # how many constants could be held against the reference's
    is_swapped: bool = False  # it is the reference that computes in 16 bits
    culprits: Sequence[Value] = ()  # the first of `other_weights`, if a run has shown that they account for the gap


class QuantizationLossOrigin(NamedTuple):
    """The weight or activation at which a quantised model begins to lose accuracy."""

    value: Value  # a weight's integers, or what a quantiser rounds
    node: Node
    share: float | None = None  # for a weight, the relative error of its average channel


class QuantizationResult(NamedTuple):
    """What measuring found out about a model's quantisation."""

    tolerance: float
    verdict: Verdict  # with kernels that do not saturate
    cosine: float | None = None  # of the worst output
    top_choices: float | None = None  # the share that is kept, if an output holds scores
    saturated: Verdict | None = None  # on x86 without VNNI, if anything can saturate there
    saturation_harms: bool = False
    is_saturation_unknown: bool = False  # a kernel that can saturate cannot be emulated, so the weights have to tell
    judges_weights: bool = False  # which takes a reference
    judges_activations: bool = True  # which takes inputs like those that calibration saw
    loss: QuantizationLossOrigin | None = None  # None also if the reference is to blame
    rewrites: Sequence[Rewrite] = ()


class RemedyPart(NamedTuple):
    """The part of a repair that removes one cause of error: its changes, and how many nodes it widens."""

    nodes: int
    heavy_nodes: int
    change: Change


class Float32Remedy:
    """A repair for all of a model's 16-bit errors: nodes to move to float32, and constants to restore."""

    def __init__(
        self, origins: Iterable[ErrorOrigin], regions: list[list[Node]], change: Change, wide_outputs: Sequence[Value]
    ) -> None:
        """Make a remedy from `regions`: connected groups of nodes, each of which is to compute in float32."""
        self.change, self.wide_outputs = change, wide_outputs
        self.nodes = sorted((node for region in regions for node in region), key=lambda node: node.index)
        self._regions = regions
        self._region_of = {node: number for number, region in enumerate(regions) for node in region}
        self._shared = frozenset(range(len(regions))).difference(*map(self._node_groups_touching_origin, origins))
        self._requirement_on = {each.subject: each for each in change.requires}
        self._parts: dict[tuple[frozenset[int], Value | None], RemedyPart] = {}

    def part_for_origin(self, origin: ErrorOrigin) -> RemedyPart:
        """The part of this repair that removes one cause of error.

        It lets the finding for that cause be fixed, or allowed by the user, apart from the others.
        """
        key = self._node_groups_touching_origin(origin), origin.value if origin.value in self.change.restores else None
        if key not in self._parts:  # one region may hold thousands of origins
            self._parts[key] = self._build_remedy_part(*key)
        return self._parts[key]

    def _node_groups_touching_origin(self, origin: ErrorOrigin) -> frozenset[int]:
        nodes = (origin.value.node, *(reader for reader, _ in origin.value.uses))
        return frozenset(self._region_of[node] for node in nodes if node and node in self._region_of)

    def _build_remedy_part(self, regions: frozenset[int], constant: Value | None) -> RemedyPart:
        nodes = [node for number in sorted(regions | self._shared) for node in self._regions[number]]
        read = {constant, *(value for node in nodes for value in node.inputs)}
        restores = {value: tensor for value, tensor in self.change.restores.items() if value in read}
        subjects: list[Node | Value] = [*nodes, *self.wide_outputs]
        requires = [self._requirement_on[subject] for subject in subjects if subject in self._requirement_on]
        return RemedyPart(len(nodes), sum(map(is_heavy_float_op, nodes)), Change(requires=requires, restores=restores))


def node_names_for_fp16_block_list(nodes: Iterable[Node], types: TypeTable) -> list[str]:
    """The names of these nodes, for the list of nodes that an fp16 converter is to leave in float32.

    Casts between floats are left out: the last converter added them, so the source model has no such node.
    """
    own = (node for node in nodes if not (node.op == "Cast" and types.actual_type(node.inputs[0]) in FLOATS))
    return list(dict.fromkeys(node.name for node in own if node.name))


class Measurement(NamedTuple):
    """All that measuring has found out about a model's 16-bit arithmetic and its quantisation."""

    tolerance: float
    inputs: tuple[str, ...] = ()  # where the samples came from, or the shapes of the generated ones
    is_generated: bool = False
    failure: RunFailure | None = None  # why nothing was measured
    verdict: Verdict = Verdict()
    completed: tuple[str, ...] = ()  # the inputs that were generated to fit a sample
    uses: tuple[str, ...] = ()  # the ways of using the model that were run too
    peaks: Mapping[Value, float] = {}  # in exact arithmetic, infinities aside
    near_limit: Sequence[Value] = ()  # the values that come within a quarter of their limit, the nearest first
    origins: tuple[ErrorOrigin, ...] = ()
    lost: Mapping[Value, TensorProto] = {}  # the constants that differ in the reference, as it has them
    remedy: Float32Remedy | None = None
    gap: Verdict | None = None  # to the reference, if no arithmetic and no small constant accounts for it
    mismatch: ReferenceMismatch | None = None  # if the model is not its reference, rounded
    interruption: RunFailure | None = None  # why the search for origins or for a remedy was cut short
    quantization: QuantizationResult | None = None  # if the model is quantised
    is_of_quantization: bool = False  # so are the tolerance and the verdict, as it has no 16-bit arithmetic

    def with_input_cases(self, cases: Sequence[InputCase]) -> "Measurement":
        """A copy that records these cases as the inputs that were run."""
        return self._replace(
            inputs=describe_cases(cases),
            is_generated=cases[0].is_generated,
            completed=tuple(dict.fromkeys(name for case in cases for name in case.completed)),
            uses=tuple(case.label for case in cases if case.is_generated and case.label),
        )

    @property
    def error(self) -> float:
        return self.verdict.error

    @property
    def why_skipped(self) -> str | None:
        """Why the model could not be judged, or only in part. None if it was judged fully, or found to be wrong."""
        if self.failure or self.has_failed:
            return self.failure and str(self.failure)
        found = self.quantization
        if outputs := (*self.verdict.unjudged, *(found.verdict.unjudged if found else ())):
            return f"`{outputs[0]}` changes its length or its timing, which generated inputs cannot judge"
        if found and not found.judges_activations:
            return "its static quantisers were made for other numbers than the generated inputs"
        return None

    @property
    def has_failed(self) -> bool:
        """Whether anything that was measured is wrong: the arithmetic, the quantisation or the weights."""
        return self.is_float_arithmetic_wrong or bool(
            self.mismatch or (self.quantization and self.quantization.verdict.failed)
        )

    @property
    def is_float_arithmetic_wrong(self) -> bool:
        """Whether the measured error fails the tolerance, or an error origin was found or predicted."""
        return self.verdict.failed or bool(self.origins)


def describe_cases(cases: Sequence[InputCase]) -> tuple[str, ...]:
    """Name these cases for a report: the samples' files, or else the shapes of the first generated inputs."""
    return tuple(case.label for case in cases if not case.is_generated) or (describe_feed_shapes(cases[0].feeds),)
