"""Whole numbers that are summed up, and held in 16 bits."""

from collections.abc import Iterator

from onnxlint.ir.constraints import constraint_of
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import STATE, Node, Use, Value
from onnxlint.model.dtypes import FLOATS, HALVES
from onnxlint.ops import traits
from onnxlint.rules.float16_hazard.paths import HazardSite, Paths, producers, readers, skips_integers

_INTEGER_PRODUCTS = ("MatMulInteger", "MatMulInteger16", "ConvInteger")
_PRODUCT = "a sum of 8-bit products in float16, and five of those can pass its limit of 65,504"


def accumulators(paths: Paths) -> Iterator[HazardSite]:
    for node in paths.program.with_op(*_INTEGER_PRODUCTS):
        yield from _unscaled_products(paths, node)
    for node in paths.program.with_op("CumSum", "Add", "Sub"):
        dtype = paths.type_of(node.outputs[0]) if node.inputs and node.outputs else None
        if dtype in HALVES and (_is_running_count(paths, node) or _is_counter(paths, node)):
            yield HazardSite(node.outputs[0], f"a count in {skips_integers(dtype)}", paths.chains.onward(node))


def _unscaled_products(paths: Paths, product: Node) -> Iterator[HazardSite]:
    def integers_after(value: Value) -> list[Value]:
        steps = (node for node in readers([value]) if node.op in traits.MOVES | traits.SUMS)
        return [result for node in steps for result in node.outputs if paths.type_of(result) not in FLOATS]

    for cast in readers(closure(product.outputs, integers_after)):
        if cast.op in traits.CASTS and cast.outputs:
            later = paths.onward(cast.outputs[0], _scales)
            scalings = [use for value in later for use in value.uses if _scales(use)]
            unscaled = paths.leading_to((node.inputs[slot] for node, slot in scalings), later)
            if origin := paths.first_rounded(unscaled, {"float16"}):
                # The scale is a product of two small numbers itself, which float16 flushes.
                scales = producers(operand for node, _ in scalings for operand in node.inputs if operand.op == "Mul")
                yield HazardSite(origin, _PRODUCT, [*producers(unscaled), *(node for node, _ in scalings), *scales])


def _scales(use: Use) -> bool:
    return use.node.op in ("Mul", "Div")


def _is_running_count(paths: Paths, node: Node) -> bool:
    return node.op == "CumSum" and paths.range_of(node.inputs[0]).integral


def _is_counter(paths: Paths, node: Node) -> bool:
    """Whether the node adds a whole number to a loop's state, and hands the result to the next turn."""
    if node.op not in traits.SUMS or node.scope.owner is None:
        return False
    turns = [value for value in paths.chains.copies(node.outputs[0]) if _is_state(value)]
    counts = {copy for state in turns for copy in paths.chains.copies(state)}
    steps = [operand for operand in node.inputs if operand not in counts]
    return len(steps) < len(node.inputs) and bool(steps) and all(paths.range_of(step).integral for step in steps)


def _is_state(value: Value) -> bool:
    constraint = constraint_of(value) if value.is_input else None
    return constraint is not None and constraint.kind == STATE
