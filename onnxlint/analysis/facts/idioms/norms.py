"""Recognise sums of squares, and the layer norms and RMS norms that exporters write around them.

Only float16 overflows on them: bfloat16 has float32's range.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from onnxlint.analysis.facts.idioms.idiom import Float32Reason, PatternNeedingFloat32
from onnxlint.analysis.facts.idioms.paths import (
    floats_up_to_heavy_or_bounded_op,
    producer_nodes,
    reader_nodes,
    sole_reader_output,
    value_and_copies,
    values_on_paths_to_ends,
)
from onnxlint.analysis.facts.idioms.poles import exponent_if_divisor_root_or_log
from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.constraints import is_model_output
from onnxlint.ir.flow import is_x_times_x, reachable_from, source_before_identities
from onnxlint.ir.graph import Node, Use, Value, operand
from onnxlint.ops import traits
from onnxlint.ops.assumptions import MOST_TERMS
from onnxlint.ops.value_range import overflow_limit

_REDUCES = traits.AVERAGES | {"ReduceSum"}


class DecomposedNorm(NamedTuple):
    """A layer norm or an RMS norm that is written as several nodes."""

    nodes: list[Node]  # from the first mean through the division; the square comes first
    data: list[Value]  # what it normalises, and the values before the Casts that make that
    is_centred: bool  # as a layer norm is, and an RMS norm is not
    scale_and_bias: list[Node]  # the Mul by a scale and the Add of a bias that follow

    def would_be_sole_user_of_upcast(self, reads_wide: Callable[[Use], bool]) -> bool:
        """Whether a Cast that widens the norm's input would be read only by the norm, and be in its graph.

        Only then does a runtime fuse that Cast with the norm. `reads_wide(use)` tells whether another use of the input
        would read the widened value too.
        """
        inside = {*self.nodes, *(value.node for value in self.data[:-1])}
        others = (use for value in self.data for use in value.uses if use.node not in inside)
        return self.data[-1].scope is self.nodes[0].scope and not any(map(reads_wide, others))


class SumOfSquares(NamedTuple):
    """A sum or mean of squares, with the values and nodes from the squaring to any square roots of the sum."""

    square: Node
    total: Node
    large_values: list[Value]  # the values from the square up to its roots
    roots: list[Node]
    nodes: list[Node]  # the nodes that compute with the large values
    norm: DecomposedNorm | None  # the norm that it is part of


def sum_of_squares_patterns(facts: ValueFacts, sums: Iterable[SumOfSquares]) -> Iterator[PatternNeedingFloat32]:
    """Yield a `PatternNeedingFloat32` for each sum of squares that is in a norm or may overflow float16."""
    for square, total, large, roots, nodes, norm in sums:
        peak, is_mean = facts.ranges.range_of(square.inputs[0]).peak, total.op in traits.AVERAGES
        largest_total = peak * peak * (1 if is_mean else MOST_TERMS)
        types = {"float16"} if largest_total > overflow_limit("float16") else set()
        if types or norm:
            outputs = (value for value in value_and_copies(total.outputs[0]) if any(map(is_model_output, value.uses)))
            narrow = (value for value in outputs if facts.types.actual_type(value) == "float16")
            output = None if roots or is_mean else next(narrow, None)
            yield PatternNeedingFloat32(Float32Reason.SQUARES, norm.nodes if norm else nodes, large, types, output)


def find_sums_of_squares(facts: ValueFacts) -> Iterator[SumOfSquares]:
    """Each place where the program squares a tensor and sums or averages the result."""
    for square in facts.program.nodes_with_op("Mul", "Pow", "ReduceSumSquare"):
        if not square.inputs or not square.outputs:
            continue
        if square.op == "ReduceSumSquare":
            yield _trace_sum_of_squares(facts, square, square)
        elif _is_square(facts, square):
            totals = (node for node in reader_nodes(value_and_copies(square.outputs[0])) if node.op in _REDUCES)
            yield from (_trace_sum_of_squares(facts, square, total) for total in totals)


def _is_square(facts: ValueFacts, node: Node) -> bool:
    if len(node.inputs) != 2:
        return False
    return facts.constants.uniform_number(node.inputs[1]) == 2 if node.op == "Pow" else is_x_times_x(node.outputs[0])


def _trace_sum_of_squares(facts: ValueFacts, square: Node, total: Node) -> SumOfSquares:
    """Build a `SumOfSquares` by following the sum to its square roots, and finding any norm around it."""

    def is_root_log_or_divisor(use: Use) -> bool:
        """Whether this brings the sum back to the size of its data: a root, a logarithm, or a division of data."""
        exponent = exponent_if_divisor_root_or_log(facts, use)
        return exponent is not None and (abs(exponent) < 1 or not _is_constant_over_x(facts, use.node))

    summed = values_on_paths_to_ends(facts, total.outputs, value_and_copies(square.outputs[0]))
    later = floats_up_to_heavy_or_bounded_op(facts, total.outputs[0], is_root_log_or_divisor)
    root_uses = [use for value in later for use in value.uses if is_root_log_or_divisor(use)]
    under_roots, roots = values_on_paths_to_ends(facts, map(operand, root_uses), later), [use.node for use in root_uses]
    # Exporters spell rsqrt as two nodes. With a Cast between them, ONNX Runtime's optimiser can break the graph.
    after_roots = reader_nodes(value for root in roots if root.op == "Sqrt" for value in root.outputs)
    nodes = [square, *producer_nodes([*summed, *(under_roots if roots else later)]), *roots]
    nodes += [
        *(n for n in after_roots if _is_constant_over_x(facts, n)),
        *_square_of_mean_nodes(facts, square, under_roots),
    ]
    nodes = list(dict.fromkeys(nodes))
    return SumOfSquares(
        square, total, [*summed, *under_roots], roots, nodes, _find_norm_around_sum(facts, nodes, roots)
    )


def _is_constant_over_x(facts: ValueFacts, node: Node) -> bool:
    if node.op == "Div":
        return facts.constants.known(node.inputs[0]) is not None
    return traits.op_record(node.op).pole is not None and exponent_if_divisor_root_or_log(facts, Use(node, 0)) == -1


def _square_of_mean_nodes(facts: ValueFacts, square: Node, under_roots: list[Value]) -> list[Node]:
    """The nodes that compute `mean(x) * mean(x)` in a variance written as `mean(x * x) - mean(x) * mean(x)`.

    That term can be as large as the mean of the squares.
    """
    data, joins = value_and_copies(source_before_identities(square.inputs[0])), set(producer_nodes(under_roots))

    def joins_variance_or_data(use: Use) -> bool:
        return use.node in joins or any(value in data for value in use.node.inputs)

    sums = (node for node in reader_nodes(data) if node.op in _REDUCES)
    statistics = [
        value
        for node in sums
        for value in floats_up_to_heavy_or_bounded_op(facts, node.outputs[0], joins_variance_or_data)
    ]
    joining = (value for value in statistics if not joins.isdisjoint(reader_nodes([value])))
    return producer_nodes(values_on_paths_to_ends(facts, joining, statistics))


def _find_norm_around_sum(facts: ValueFacts, nodes: list[Node], roots: list[Node]) -> DecomposedNorm | None:
    """The layer norm or RMS norm around a sum of squares, or None if the squared data is not divided by the root."""
    squared = _value_and_copy_sources(nodes[0].inputs[0])
    data = _data_before_mean_subtraction(squared)
    for root in roots:
        divisors = (
            root.inputs[1:]
            if root.op == "Div"
            else reachable_from(root.outputs, lambda value: _results_computed_from_root_alone(facts, value))
        )
        for division in (node for node in reader_nodes(divisors) if node.op in traits.MULTIPLIES):
            divided = next((_value_and_copy_sources(value) for value in division.inputs if value not in divisors), None)
            if divided and _data_before_mean_subtraction(divided)[-1] is data[-1]:
                adjusting = producer_nodes(
                    values_on_paths_to_ends(facts, (v for v in division.inputs if v in divisors), divisors)
                )
                centring = [*_mean_subtraction_nodes(squared), *_mean_subtraction_nodes(divided)]
                whole = list(dict.fromkeys([*nodes, *centring, *adjusting, division]))
                return DecomposedNorm(whole, data, bool(centring), _scale_and_bias_nodes(facts, division))
    return None


def _value_and_copy_sources(value: Value) -> list[Value]:
    """The value, followed by those that it is a Cast or an Identity of, back to the original."""
    return reachable_from(
        [value], lambda copy: copy.node.inputs[:1] if copy.node and copy.producer_op in traits.COPIES else []
    )


def _data_before_mean_subtraction(uncopied: list[Value]) -> list[Value]:
    """If a value is `x - mean(x)`, return `x` followed by the values that `x` is a Cast or Identity of.

    `uncopied` lists the value, followed by the values that it is a Cast or Identity of. If the value is no such
    difference, `uncopied` is returned unchanged.
    """
    difference = uncopied[-1].node
    return (
        _value_and_copy_sources(difference.inputs[0]) if difference and _mean_subtraction_nodes(uncopied) else uncopied
    )


def _mean_subtraction_nodes(uncopied: list[Value]) -> list[Node]:
    """The nodes that compute `x - mean(x)`, or an empty list if the value is no such difference.

    `uncopied` is the value, followed by those that it is a Cast or an Identity of.
    """
    difference = uncopied[-1].node
    if difference is None or difference.op != "Sub" or len(difference.inputs) != 2:
        return []
    data, mean = map(_value_and_copy_sources, difference.inputs)
    reduction = mean[-1].node
    if reduction is None or reduction.op not in traits.AVERAGES or not reduction.inputs:
        return []
    return producer_nodes([*mean, *uncopied]) if _value_and_copy_sources(reduction.inputs[0])[-1] is data[-1] else []


def _results_computed_from_root_alone(facts: ValueFacts, root: Value) -> list[Value]:
    """The outputs of the direct readers of `root` that only reshape or cast it, or combine it with scalars.

    Examples are a copy of this square root, its reciprocal, and its sum with an epsilon.
    """
    steps = (
        node
        for node in reader_nodes([root])
        if node.op in traits.WRAPPERS or _is_elementwise_with_scalars(facts, node, root)
    )
    return [node.outputs[0] for node in steps]


def _is_elementwise_with_scalars(facts: ValueFacts, node: Node, value: Value) -> bool:
    """Whether the node is elementwise, and each of its inputs other than `value` is a constant of one number."""
    others = (other for other in node.non_omitted_inputs if other is not value)
    return node.op in traits.ELEMENTWISE and all(facts.constants.uniform_number(other) is not None for other in others)


def _scale_and_bias_nodes(facts: ValueFacts, division: Node) -> list[Node]:
    """The Mul by a scale and the Add of a bias that follow a norm's division, perhaps behind a Cast."""
    nodes: list[Node] = []
    value = division.outputs[0]
    for op in ("Mul", "Add"):
        copies = reachable_from(
            [value], lambda copy: [later for later in sole_reader_output(copy) if later.producer_op in traits.COPIES]
        )
        last = copies[-1]
        node = next((later.node for later in sole_reader_output(last) if later.producer_op == op), None)
        if node is None or not all(facts.is_constant(other) for other in node.inputs if other is not last):
            break
        nodes.append(node)
        value = node.outputs[0]
    return nodes
