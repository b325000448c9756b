"""Make recipes for inputs that stress a repair: large numbers, long axes, large ids and empty caches."""

import math
from collections.abc import Iterator

from onnxlint.ir.graph import Node
from onnxlint.model import tensors
from onnxlint.ops import traits
from onnxlint.runtime.emulation.runner import Outputs
from onnxlint.runtime.inputs.axes import AxisKind, AxisSizes
from onnxlint.runtime.inputs.draws import OFFSETS, GeneratedInputKind, InputGenerator, RandomInputRecipe
from onnxlint.runtime.inputs.roles import InputMeaning, underlying_constant

LONG = 4_400  # twice as far as float16 counts exactly; with 16 numbers at each position, their count overflows it
FAIRLY_LONG = 2_400  # still past 2,048, for a model whose cost is the square of the length, or lies in its trips
MODERATE = 500  # within the 512 positions of many encoders, and past what bfloat16 counts exactly
LONGEST = 70_000  # the length itself overflows float16
_SLIM = 2  # the smallest size that does not broadcast
# A long run is to take a second or so. Its cost is estimated and not timed, so that every machine tries the same.
_MOST_ELEMENTS = 1 << 20  # in the inputs
_MOST_OUTPUT_ELEMENTS = 1 << 24
_MOST_NODE_WORK = 1 << 28  # nodes times input elements
_MOST_WEIGHT_WORK = 1 << 34  # multiplications by a weight
_MOST_PAIR_WORK = 1 << 25  # attention ops times the square of the length


def element_count(outputs: Outputs) -> int:
    return sum(array.size for arrays in outputs.values() for array in arrays)


def stress_test_recipes(
    inputs: InputGenerator, first: RandomInputRecipe, cost: "RunCostEstimator"
) -> Iterator[list[RandomInputRecipe]]:
    """Yield input generator settings for stress tests, such as large, long, padded or empty inputs.

    Each item is a list of alternatives, of which the caller uses the first that runs.
    """
    has_mask = inputs.has_input_with_meaning(InputMeaning.MASK)
    for flag in (first.flag, not first.flag) if inputs.has_input_with_meaning(InputMeaning.FLAG) else (first.flag,):
        base = first._replace(flag=flag)
        if base != first:
            yield [base]
        if has_mask:
            yield [base._replace(is_padded=True)]
        if inputs.has_float_data():
            yield [base._replace(kind=GeneratedInputKind.LARGE, is_padded=has_mask)]
            # Sums of large numbers overflow at lengths where neither large nor long inputs alone do.
            if (sizes := _resize_sequence_or_batch_axis(inputs, first.sizes, MODERATE)) and cost.is_affordable(sizes):
                yield [base._replace(kind=GeneratedInputKind.LARGE, sizes=sizes, is_shifted=True, is_padded=has_mask)]
        for offset in filter(inputs.has_input_for_large_id, OFFSETS):
            yield [base._replace(kind=GeneratedInputKind.LARGE_ID, offset=offset)]
        empty = first.sizes._replace(past=0, is_empty=True)
        if inputs.layouts.input_shapes(empty) != inputs.layouts.input_shapes(first.sizes):
            yield [base._replace(kind=GeneratedInputKind.EMPTY, sizes=empty)]
        for alternatives in _long_input_sizes(inputs, first.sizes, cost):
            yield [base._replace(kind=GeneratedInputKind.LONG, sizes=sizes) for sizes in alternatives]


def _axis_kinds_and_fixed_sizes(inputs: InputGenerator, ordinary: AxisSizes) -> set[AxisKind | int]:
    axes = {axis for layout in inputs.layouts.axis_sizes_or_kinds(ordinary.rank) for axis in layout}
    return (
        axes | {AxisKind.LENGTH}
        if AxisKind.TOTAL in axes or inputs.has_input_with_meaning(InputMeaning.LENGTH)
        else axes
    )


def _resize_sequence_or_batch_axis(inputs: InputGenerator, ordinary: AxisSizes, length: int) -> AxisSizes | None:
    """A copy of the `ordinary` axis sizes with the sequence axis set to `length`.

    Without a dynamic sequence axis, the batch is set instead. None if neither is dynamic.
    """
    axes = _axis_kinds_and_fixed_sizes(inputs, ordinary)
    if AxisKind.LENGTH in axes:
        return ordinary._replace(batch=1, length=length)
    return ordinary._replace(batch=length) if AxisKind.BATCH in axes else None


def _long_input_sizes(
    inputs: InputGenerator, ordinary: AxisSizes, cost: "RunCostEstimator"
) -> Iterator[list[AxisSizes]]:
    """Yield lists of alternative axis sizes for long inputs.

    Moderately long ones come first, since at the longest even the original model may be wrong.
    """
    axes = _axis_kinds_and_fixed_sizes(inputs, ordinary)

    def sizes_with_length(length: int) -> AxisSizes:
        return _resize_sequence_or_batch_axis(inputs, ordinary, length) or ordinary

    is_linear = not cost.pairings and not cost.is_stepwise
    if axes & {AxisKind.LENGTH, AxisKind.BATCH}:
        lengths = [*([LONG] if is_linear else []), FAIRLY_LONG, *([MODERATE] if AxisKind.LENGTH in axes else [])]
        # Other open dimensions, such as a number of heads, only add to the cost, but the model may need them.
        others = (_SLIM, ordinary.other) if AxisKind.OTHER in axes else (ordinary.other,)
        yield [sizes_with_length(n)._replace(other=other) for n in lengths if n > ordinary.length for other in others]
        # Where the length cannot pass the limit, the number of elements still may.
        lengths = [LONGEST, math.ceil(LONGEST * LONG / max(inputs.total_element_count(sizes_with_length(LONG)), 1))]
        if is_linear:
            yield [sizes_with_length(length) for length in lengths if LONG < length <= LONGEST]
    if inputs.has_input_with_meaning(InputMeaning.COUNT):
        yield [ordinary._replace(trips=LONG if is_linear else FAIRLY_LONG)]
        if is_linear:
            yield [ordinary._replace(trips=LONGEST)]


class RunCostEstimator:
    """Estimates the work and memory of a run at other input sizes, from the graph and from one run."""

    def __init__(self, inputs: InputGenerator, nodes: list[Node], sizes: AxisSizes, outputs: Outputs) -> None:
        self.inputs, self.sizes, self.output_elements, self.nodes = inputs, sizes, element_count(outputs), len(nodes)
        self.pairings = sum(map(_may_have_quadratic_cost, nodes))
        self.is_stepwise = any(node.op in traits.STEPWISE for node in nodes)
        heavy = [node for node in nodes if node.op in traits.HEAVY | traits.QUANTIZED_HEAVY]
        weights = {underlying_constant(value) for node in heavy for value in node.inputs}
        self.weights = sum(
            tensors.element_count(value.stored_tensor) for value in weights if value and value.stored_tensor is not None
        )

    def _input_growth_factor(self, sizes: AxisSizes) -> float:
        """How many times more elements the inputs have at these sizes.

        Inputs whose shape stays the same are left out, as they are broadcast against the others.
        """
        shapes = zip(self.inputs.layouts.input_shapes(self.sizes), self.inputs.layouts.input_shapes(sizes), strict=True)
        growing = [(math.prod(old), math.prod(new)) for old, new in shapes if old != new]
        return sum(new for _, new in growing) / max(sum(old for old, _ in growing), 1)

    def is_affordable(self, sizes: AxisSizes) -> bool:
        """Whether a run at these sizes stays within the limits on tensor size and on estimated arithmetic."""
        ordinary, elements = self.sizes, self.inputs.total_element_count(sizes)
        positions = sizes.batch * sizes.length * sizes.trips / ordinary.trips
        growth = max(self._input_growth_factor(sizes), sizes.trips / ordinary.trips)
        return (
            elements <= _MOST_ELEMENTS
            and growth * self.output_elements <= _MOST_OUTPUT_ELEMENTS
            and self.nodes * max(elements, positions) <= _MOST_NODE_WORK
            and self.weights * positions <= _MOST_WEIGHT_WORK
            and self.pairings * max(sizes.batch, sizes.length, sizes.other, sizes.trips) ** 2 <= _MOST_PAIR_WORK
        )


def _may_have_quadratic_cost(node: Node) -> bool:
    """Whether the node may relate every position to every other, as attention does."""
    if node.op in ("MatMul", "FusedMatMul", "Einsum"):
        return not any(map(underlying_constant, node.inputs))
    return node.op in traits.PAIRS_POSITIONS
