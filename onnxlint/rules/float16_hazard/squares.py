"""Sums of squares. Only float16 overflows on them: bfloat16 has float32's range."""

from collections.abc import Iterator
from functools import partial

from onnxlint.ir.constraints import is_model_output
from onnxlint.ir.flow import before_identities
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.ops import traits
from onnxlint.ops.value_range import largest
from onnxlint.rules.float16_hazard.paths import HazardSite, Paths, producers, readers

MOST_TERMS = 2**15  # of a sum: no model is wider, so squares of a Tanh or a Sigmoid fit
_REDUCES = traits.AVERAGES | {"ReduceSum"}
_WHAT = "part of a sum of squares in float16, where the square of 256 is already infinite"


def sums_of_squares(paths: Paths) -> Iterator[HazardSite]:
    for square in paths.program.with_op("Mul", "Pow", "ReduceSumSquare"):
        if square.outputs and _squares(paths, square):
            for total in _totals(paths, square):
                if not _fits(paths, square.inputs[0], total) and (hazard := _hazard(paths, square, total)):
                    yield hazard


def _squares(paths: Paths, node: Node) -> bool:
    if node.op == "ReduceSumSquare" or len(node.inputs) != 2:
        return node.op == "ReduceSumSquare" and bool(node.inputs)
    if node.op == "Pow":
        return paths.constants.number(node.inputs[1]) == 2
    return before_identities(node.inputs[0]) is before_identities(node.inputs[1])


def _totals(paths: Paths, square: Node) -> list[Node]:
    if square.op == "ReduceSumSquare":
        return [square]
    return [node for node in readers(paths.copies(square.outputs[0])) if node.op in _REDUCES and node.outputs]


def _fits(paths: Paths, base: Value, total: Node) -> bool:
    peak, terms = paths.range_of(base).peak, 1 if total.op in traits.AVERAGES else MOST_TERMS
    return peak * peak * terms <= largest("float16")


def _hazard(paths: Paths, square: Node, total: Node) -> HazardSite | None:
    is_root = partial(_is_root, paths)
    summed = paths.leading_to(total.outputs, paths.copies(square.outputs[0]))
    later = paths.onward(total.outputs[0], is_root)
    roots = [use for value in later for use in value.uses if is_root(use)]
    under_roots = paths.leading_to((node.inputs[slot] for node, slot in roots), later)
    if (origin := paths.first_rounded([*summed, *under_roots], {"float16"})) is None:
        return None
    if not roots and total.op not in traits.AVERAGES and (output := _narrow_output(paths, total)):
        return HazardSite(origin, _WHAT, [], no_fix=f"the sum is the output `{output.name}`, which is float16 itself")
    nodes = producers([*summed, *(under_roots if roots else later)])
    ends = [end for root, _ in roots for end in (root, *_reciprocals(paths, root))]
    return HazardSite(origin, _WHAT, [*nodes, *ends, *_square_of_mean(paths, square, under_roots)])


def _is_root(paths: Paths, use: Use) -> bool:
    """Whether this brings a sum of squares back to the size of its data."""
    node, slot = use
    if traits.POLES.get(node.op) != slot or node.op == "Reciprocal":
        return False
    if node.op == "Pow":
        return abs(paths.constants.number(node.inputs[-1]) or 1) < 1
    return node.op != "Div" or not paths.constants.known(node.inputs[0])


def _reciprocals(paths: Paths, root: Node) -> list[Node]:
    """Exporters spell rsqrt as two nodes. With a Cast between them, ONNX Runtime's optimiser can break the graph."""
    later = readers(root.outputs) if root.op == "Sqrt" else []
    return [n for n in later if n.op == "Reciprocal" or (n.op == "Div" and paths.constants.known(n.inputs[0]))]


def _narrow_output(paths: Paths, total: Node) -> Value | None:
    outputs = (value for value in paths.copies(total.outputs[0]) if any(map(is_model_output, value.uses)))
    return next((value for value in outputs if paths.type_of(value) == "float16"), None)


def _square_of_mean(paths: Paths, square: Node, under_roots: list[Value]) -> list[Node]:
    """A variance may be spelled E[x * x] - E[x] * E[x], and then the second term is as large as the first."""
    data, joins = paths.copies(before_identities(square.inputs[0])), set(producers(under_roots))
    sums = (node for node in readers(data) if node.op in _REDUCES and node.outputs)

    def is_end(use: Use) -> bool:
        return use.node in joins or any(operand in data for operand in use.node.inputs)

    statistics = [value for node in sums for value in paths.onward(node.outputs[0], is_end)]
    joining = (value for value in statistics if not joins.isdisjoint(readers([value])))
    return producers(paths.leading_to(joining, statistics))
