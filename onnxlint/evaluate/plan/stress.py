"""Recipes for inputs that strain what a repair assumes: large numbers, long axes, large ids and empty caches."""

import math
from collections.abc import Iterator

from onnxlint.ir.graph import Node
from onnxlint.model import tensors
from onnxlint.ops import traits
from onnxlint.runtime.emulation.runner import Outputs
from onnxlint.runtime.inputs.axes import Axis, Sizes
from onnxlint.runtime.inputs.draws import OFFSETS, DrawKind, Inputs, Recipe
from onnxlint.runtime.inputs.roles import Meaning, underlying_constant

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


def stressing_recipes(inputs: Inputs, first: Recipe, cost: "Cost") -> Iterator[list[Recipe]]:
    """Recipes for large, long and empty inputs. Each item lists alternatives, of which the first that runs counts."""
    has_mask = inputs.has(Meaning.MASK)
    for flag in (first.flag, not first.flag) if inputs.has(Meaning.FLAG) else (first.flag,):
        base = first._replace(flag=flag)
        if base != first:
            yield [base]
        if has_mask:
            yield [base._replace(is_padded=True)]
        if inputs.can_be_large():
            yield [base._replace(kind=DrawKind.LARGE, is_padded=has_mask)]
            # Sums of large numbers overflow at lengths where neither large nor long inputs alone do.
            if (sizes := _stretched(inputs, first.sizes, MODERATE)) and cost.allows(sizes):
                yield [base._replace(kind=DrawKind.LARGE, sizes=sizes, is_shifted=True, is_padded=has_mask)]
        for offset in filter(inputs.can_be_offset, OFFSETS):
            yield [base._replace(kind=DrawKind.LARGE_ID, offset=offset)]
        empty = first.sizes._replace(past=0, is_empty=True)
        if inputs.layouts.shapes(empty) != inputs.layouts.shapes(first.sizes):
            yield [base._replace(kind=DrawKind.EMPTY, sizes=empty)]
        for alternatives in _long_sizes(inputs, first.sizes, cost):
            yield [base._replace(kind=DrawKind.LONG, sizes=sizes) for sizes in alternatives]


def _open_axes(inputs: Inputs, ordinary: Sizes) -> set[Axis | int]:
    axes = {axis for layout in inputs.layouts.at(ordinary.rank) for axis in layout}
    return axes | {Axis.LENGTH} if Axis.TOTAL in axes or inputs.has(Meaning.LENGTH) else axes


def _stretched(inputs: Inputs, ordinary: Sizes, length: int) -> Sizes | None:
    """The sizes with a longer sequence, or else with that many rows. None if the model has neither."""
    axes = _open_axes(inputs, ordinary)
    if Axis.LENGTH in axes:
        return ordinary._replace(batch=1, length=length)
    return ordinary._replace(batch=length) if Axis.BATCH in axes else None


def _long_sizes(inputs: Inputs, ordinary: Sizes, cost: "Cost") -> Iterator[list[Sizes]]:
    """The long sizes to try. A moderate one comes first: at the longest, the model itself may be wrong."""
    axes = _open_axes(inputs, ordinary)

    def stretched(length: int) -> Sizes:
        return _stretched(inputs, ordinary, length) or ordinary

    is_linear = not cost.pairings and not cost.is_stepwise
    if axes & {Axis.LENGTH, Axis.BATCH}:
        lengths = [*([LONG] if is_linear else []), FAIRLY_LONG, *([MODERATE] if Axis.LENGTH in axes else [])]
        # Other open dimensions, such as a number of heads, only add to the cost, but the model may need them.
        others = (_SLIM, ordinary.other) if Axis.OTHER in axes else (ordinary.other,)
        yield [stretched(n)._replace(other=other) for n in lengths if n > ordinary.length for other in others]
        # Where the length cannot pass the limit, the number of elements still may.
        lengths = [LONGEST, math.ceil(LONGEST * LONG / max(inputs.elements(stretched(LONG)), 1))]
        if is_linear:
            yield [stretched(length) for length in lengths if LONG < length <= LONGEST]
    if inputs.has(Meaning.COUNT):
        yield [ordinary._replace(trips=LONG if is_linear else FAIRLY_LONG)]
        if is_linear:
            yield [ordinary._replace(trips=LONGEST)]


class Cost:
    """Estimates what a run on other sizes would take, from the graph and from one run."""

    def __init__(self, inputs: Inputs, nodes: list[Node], sizes: Sizes, outputs: Outputs) -> None:
        self.inputs, self.sizes, self.output_elements, self.nodes = inputs, sizes, element_count(outputs), len(nodes)
        self.pairings = sum(map(_pairs_positions, nodes))
        self.is_stepwise = any(node.op in traits.STEPWISE for node in nodes)
        heavy = [node for node in nodes if node.op in traits.HEAVY | traits.QUANTIZED_HEAVY]
        weights = {underlying_constant(value) for node in heavy for value in node.inputs}
        self.weights = sum(tensors.count(value.tensor) for value in weights if value and value.tensor is not None)

    def _input_growth(self, sizes: Sizes) -> float:
        """How many times larger the inputs get. Fixed ones do not count, as they are broadcast against the rest."""
        shapes = zip(self.inputs.layouts.shapes(self.sizes), self.inputs.layouts.shapes(sizes), strict=True)
        growing = [(math.prod(old), math.prod(new)) for old, new in shapes if old != new]
        return sum(new for _, new in growing) / max(sum(old for old, _ in growing), 1)

    def allows(self, sizes: Sizes) -> bool:
        """Whether a run on these sizes is affordable."""
        ordinary, elements = self.sizes, self.inputs.elements(sizes)
        positions = sizes.batch * sizes.length * sizes.trips / ordinary.trips
        growth = max(self._input_growth(sizes), sizes.trips / ordinary.trips)
        return (
            elements <= _MOST_ELEMENTS
            and growth * self.output_elements <= _MOST_OUTPUT_ELEMENTS
            and self.nodes * max(elements, positions) <= _MOST_NODE_WORK
            and self.weights * positions <= _MOST_WEIGHT_WORK
            and self.pairings * max(sizes.batch, sizes.length, sizes.other, sizes.trips) ** 2 <= _MOST_PAIR_WORK
        )


def _pairs_positions(node: Node) -> bool:
    """Whether the node may relate every position to every other, as attention does."""
    if node.op in ("MatMul", "FusedMatMul", "Einsum"):
        return not any(map(underlying_constant, node.inputs))
    return node.op in traits.PAIRS_POSITIONS
