"""Recognise sums of squares, and the layer norms and RMS norms that exporters write around them.

Only float16 overflows on them: bfloat16 has float32's range.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from onnxlint.analysis.facts.idioms.idiom import Fragility, Idiom
from onnxlint.analysis.facts.idioms.paths import copies, leading_to, onward, producers, readers, sole_reader_output
from onnxlint.analysis.facts.idioms.poles import exponent_at
from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.constraints import is_model_output
from onnxlint.ir.flow import before_identities, closure, is_self_product
from onnxlint.ir.graph import Node, Use, Value, operand
from onnxlint.ops import traits
from onnxlint.ops.assumptions import MOST_TERMS
from onnxlint.ops.value_range import largest

_REDUCES = traits.AVERAGES | {"ReduceSum"}


class Norm(NamedTuple):
    """A layer norm or an RMS norm that is written as several nodes."""

    nodes: list[Node]  # from the first mean through the division; the square comes first
    data: list[Value]  # what it normalises, and the values before the Casts that make that
    is_centred: bool  # as a layer norm is, and an RMS norm is not
    weighting: list[Node]  # the Mul by a scale and the Add of a bias that follow

    def has_own_cast(self, reads_wide: Callable[[Use], bool]) -> bool:
        """Whether a Cast up of the norm's input would serve the norm alone, and lie in the same graph.

        Only then does a runtime fuse that Cast with the norm. `reads_wide` tells the other uses that would share it.
        """
        inside = {*self.nodes, *(value.node for value in self.data[:-1])}
        others = (use for value in self.data for use in value.uses if use.node not in inside)
        return self.data[-1].scope is self.nodes[0].scope and not any(map(reads_wide, others))


class SumOfSquares(NamedTuple):
    """A sum or mean of squares, with the nodes that carry its large numbers until a root shrinks them."""

    square: Node
    total: Node
    large: list[Value]  # the values from the square up to its roots
    roots: list[Node]
    nodes: list[Node]  # the nodes that compute with the large values
    norm: Norm | None  # the norm that it is part of


def fragile_sums(facts: ValueFacts, sums: Iterable[SumOfSquares]) -> Iterator[Idiom]:
    """The sums of squares that need float32: every norm, whole, and any other sum that may overflow float16."""
    for square, total, large, roots, nodes, norm in sums:
        peak, is_mean = facts.ranges.of(square.inputs[0]).peak, total.op in traits.AVERAGES
        largest_total = peak * peak * (1 if is_mean else MOST_TERMS)
        types = {"float16"} if largest_total > largest("float16") else set()
        if types or norm:
            outputs = (value for value in copies(total.outputs[0]) if any(map(is_model_output, value.uses)))
            narrow = (value for value in outputs if facts.types.actual(value) == "float16")
            output = None if roots or is_mean else next(narrow, None)
            yield Idiom(Fragility.SQUARES, norm.nodes if norm else nodes, large, types, output)


def sums_of_squares(facts: ValueFacts) -> Iterator[SumOfSquares]:
    """Each place where the program squares a tensor and sums or averages the result."""
    for square in facts.program.with_op("Mul", "Pow", "ReduceSumSquare"):
        if not square.inputs or not square.outputs:
            continue
        if square.op == "ReduceSumSquare":
            yield _trace_sum(facts, square, square)
        elif _is_square(facts, square):
            totals = (node for node in readers(copies(square.outputs[0])) if node.op in _REDUCES)
            yield from (_trace_sum(facts, square, total) for total in totals)


def _is_square(facts: ValueFacts, node: Node) -> bool:
    if len(node.inputs) != 2:
        return False
    return facts.constants.number(node.inputs[1]) == 2 if node.op == "Pow" else is_self_product(node.outputs[0])


def _trace_sum(facts: ValueFacts, square: Node, total: Node) -> SumOfSquares:
    """Follow a sum of squares to its roots, and find the norm around it."""

    def is_root(use: Use) -> bool:
        """Whether this brings the sum back to the size of its data: a root, a logarithm, or a division of data."""
        exponent = exponent_at(facts, use)
        return exponent is not None and (abs(exponent) < 1 or not _is_reciprocal(facts, use.node))

    summed = leading_to(facts, total.outputs, copies(square.outputs[0]))
    later = onward(facts, total.outputs[0], is_root)
    root_uses = [use for value in later for use in value.uses if is_root(use)]
    under_roots, roots = leading_to(facts, map(operand, root_uses), later), [use.node for use in root_uses]
    # Exporters spell rsqrt as two nodes. With a Cast between them, ONNX Runtime's optimiser can break the graph.
    after_roots = readers(value for root in roots if root.op == "Sqrt" for value in root.outputs)
    nodes = [square, *producers([*summed, *(under_roots if roots else later)]), *roots]
    nodes += [*(n for n in after_roots if _is_reciprocal(facts, n)), *_square_of_mean(facts, square, under_roots)]
    nodes = list(dict.fromkeys(nodes))
    return SumOfSquares(square, total, [*summed, *under_roots], roots, nodes, _norm(facts, nodes, roots))


def _is_reciprocal(facts: ValueFacts, node: Node) -> bool:
    if node.op == "Div":
        return facts.constants.known(node.inputs[0]) is not None
    return traits.record(node.op).pole is not None and exponent_at(facts, Use(node, 0)) == -1


def _square_of_mean(facts: ValueFacts, square: Node, under_roots: list[Value]) -> list[Node]:
    """The nodes of the second term, if a variance is written as E[x * x] - E[x] * E[x]. Both terms are large."""
    data, joins = copies(before_identities(square.inputs[0])), set(producers(under_roots))

    def is_end(use: Use) -> bool:
        return use.node in joins or any(value in data for value in use.node.inputs)

    sums = (node for node in readers(data) if node.op in _REDUCES)
    statistics = [value for node in sums for value in onward(facts, node.outputs[0], is_end)]
    joining = (value for value in statistics if not joins.isdisjoint(readers([value])))
    return producers(leading_to(facts, joining, statistics))


def _norm(facts: ValueFacts, nodes: list[Node], roots: list[Node]) -> Norm | None:
    """The norm around a sum of squares, if the squared data is divided by the root."""
    squared = _copy_chain(nodes[0].inputs[0])
    data = _before_centring(squared)
    for root in roots:
        divisors = (
            root.inputs[1:] if root.op == "Div" else closure(root.outputs, lambda value: _adjusted_roots(facts, value))
        )
        for division in (node for node in readers(divisors) if node.op in traits.MULTIPLIES):
            divided = next((_copy_chain(value) for value in division.inputs if value not in divisors), None)
            if divided and _before_centring(divided)[-1] is data[-1]:
                adjusting = producers(leading_to(facts, (v for v in division.inputs if v in divisors), divisors))
                centring = [*_centring_nodes(squared), *_centring_nodes(divided)]
                whole = list(dict.fromkeys([*nodes, *centring, *adjusting, division]))
                return Norm(whole, data, bool(centring), _scale_and_bias(facts, division))
    return None


def _copy_chain(value: Value) -> list[Value]:
    """The value and those that it is a Cast or an Identity of, ending with the original."""
    return closure([value], lambda copy: copy.node.inputs[:1] if copy.node and copy.op in traits.COPIES else [])


def _before_centring(uncopied: list[Value]) -> list[Value]:
    """Given the copies of `x - mean(x)`, those of `x`. Given any other values, the same values."""
    difference = uncopied[-1].node
    return _copy_chain(difference.inputs[0]) if difference and _centring_nodes(uncopied) else uncopied


def _centring_nodes(uncopied: list[Value]) -> list[Node]:
    """Given the copies of `x - mean(x)`, the nodes that compute them. Empty for any other values."""
    difference = uncopied[-1].node
    if difference is None or difference.op != "Sub" or len(difference.inputs) != 2:
        return []
    data, mean = map(_copy_chain, difference.inputs)
    reduction = mean[-1].node
    if reduction is None or reduction.op not in traits.AVERAGES or not reduction.inputs:
        return []
    return producers([*mean, *uncopied]) if _copy_chain(reduction.inputs[0])[-1] is data[-1] else []


def _adjusted_roots(facts: ValueFacts, root: Value) -> list[Value]:
    """What the root's readers make of it without another tensor: a copy, its reciprocal, or it plus an epsilon."""
    steps = (node for node in readers([root]) if node.op in traits.WRAPPERS or _has_only_scalars(facts, node, root))
    return [node.outputs[0] for node in steps]


def _has_only_scalars(facts: ValueFacts, node: Node, value: Value) -> bool:
    others = (other for other in node.given_inputs if other is not value)
    return node.op in traits.ELEMENTWISE and all(facts.constants.number(other) is not None for other in others)


def _scale_and_bias(facts: ValueFacts, division: Node) -> list[Node]:
    """The Mul by a scale and the Add of a bias that follow a norm's division, perhaps behind a Cast."""
    nodes: list[Node] = []
    value = division.outputs[0]
    for op in ("Mul", "Add"):
        last = closure(
            [value], lambda copy: [later for later in sole_reader_output(copy) if later.op in traits.COPIES]
        )[-1]
        node = next((later.node for later in sole_reader_output(last) if later.op == op), None)
        if node is None or not all(facts.is_constant(other) for other in node.inputs if other is not last):
            break
        nodes.append(node)
        value = node.outputs[0]
    return nodes
