"""Whole numbers that are summed up in floats: running counts, loop counters and quantised products."""

from collections.abc import Iterator

from onnxlint.analysis.facts.idioms.idiom import Fragility, Idiom
from onnxlint.analysis.facts.idioms.paths import copies, leading_to, onward, producers, readers
from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.constraints import constraint_of
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import STATE, Node, Use, Value, operand
from onnxlint.model.dtypes import FLOATS, HALVES
from onnxlint.ops import traits


def accumulators(facts: ValueFacts) -> Iterator[Idiom]:
    """Each running count, loop counter or sum of quantised products that is held in floats.

    A count comes with the nodes after it up to a heavy op, and a product with those up to its scaling.
    """
    for node in facts.program.with_op(*traits.having("unscaled")):
        yield from _unscaled_products(facts, node)
    for node in facts.program.with_op("CumSum", *traits.SUMS):
        is_float = node.inputs and node.outputs and facts.types.actual(node.outputs[0]) in FLOATS
        if is_float and (_is_running_count(facts, node) or _is_counter(facts, node)):
            count = node.outputs[0]
            not_heavy = (later for later in readers(onward(facts, count)) if later.op not in traits.HEAVY)
            nodes = list(dict.fromkeys([node, *readers(copies(count)), *not_heavy]))
            yield Idiom(Fragility.COUNT, nodes, [count], HALVES)


def _unscaled_products(facts: ValueFacts, product: Node) -> Iterator[Idiom]:
    """The nodes that hold an integer op's sums as floats before they are scaled down, for each Cast of them."""

    def integers_after(value: Value) -> list[Value]:
        steps = (node for node in readers([value]) if node.op in traits.MOVES | traits.SUMS)
        return [result for node in steps for result in node.outputs if facts.types.actual(result) not in FLOATS]

    for cast in readers(closure(product.outputs, integers_after)):
        if cast.op in traits.CASTS:
            later = onward(facts, cast.outputs[0], _is_scaling)
            scalings = [use for value in later for use in value.uses if _is_scaling(use)]
            unscaled = leading_to(facts, map(operand, scalings), later)
            # The scale is a product of two small numbers itself, which float16 flushes.
            scales = producers(factor for node, _ in scalings for factor in node.inputs if factor.op == "Mul")
            nodes = [*producers(unscaled), *(node for node, _ in scalings), *scales]
            if scalings:
                yield Idiom(Fragility.PRODUCTS, nodes, unscaled, {"float16"})


def _is_scaling(use: Use) -> bool:
    return use.node.op in traits.MULTIPLIES


def _is_running_count(facts: ValueFacts, node: Node) -> bool:
    return node.op == "CumSum" and facts.ranges.of(node.inputs[0]).integral


def _is_counter(facts: ValueFacts, node: Node) -> bool:
    """Whether the node adds a whole number to a loop's state, and hands the result to the next iteration."""
    if node.op not in traits.SUMS or node.scope.owner is None:
        return False
    counts = {copy for state in filter(_is_state, copies(node.outputs[0])) for copy in copies(state)}
    steps = [value for value in node.inputs if value not in counts]
    return 0 < len(steps) < len(node.inputs) and all(facts.ranges.of(step).integral for step in steps)


def _is_state(value: Value) -> bool:
    constraint = constraint_of(value) if value.is_input else None
    return constraint is not None and constraint.kind == STATE
