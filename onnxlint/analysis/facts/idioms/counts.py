"""Recognise whole numbers that are summed in a float type: running counts, loop counters and quantised products."""

from collections.abc import Iterator

from onnxlint.analysis.facts.idioms.idiom import Float32Reason, PatternNeedingFloat32
from onnxlint.analysis.facts.idioms.paths import (
    floats_up_to_heavy_or_bounded_op,
    producer_nodes,
    reader_nodes,
    value_and_copies,
    values_on_paths_to_ends,
)
from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.constraints import producing_constraint
from onnxlint.ir.flow import reachable_from
from onnxlint.ir.graph import STATE, Node, Use, Value, operand
from onnxlint.model.dtypes import FLOATS, HALVES
from onnxlint.ops import traits


def find_float_accumulators(facts: ValueFacts) -> Iterator[PatternNeedingFloat32]:
    """Yield a pattern for each running count, loop counter or sum of quantised products held in floats.

    A count's pattern includes the nodes after it, up to the next heavy op such as MatMul. A sum's pattern includes the
    nodes up to the Mul or Div that scales it.
    """
    for node in facts.program.nodes_with_op(*traits.ops_with_any_trait("unscaled")):
        yield from _find_sums_cast_before_scaling(facts, node)
    for node in facts.program.nodes_with_op("CumSum", *traits.SUMS):
        is_float = node.inputs and node.outputs and facts.types.actual_type(node.outputs[0]) in FLOATS
        if is_float and (_is_cumsum_of_whole_numbers(facts, node) or _is_loop_counter(facts, node)):
            count = node.outputs[0]
            not_heavy = (
                later
                for later in reader_nodes(floats_up_to_heavy_or_bounded_op(facts, count))
                if later.op not in traits.HEAVY
            )
            nodes = list(dict.fromkeys([node, *reader_nodes(value_and_copies(count)), *not_heavy]))
            yield PatternNeedingFloat32(Float32Reason.COUNT, nodes, [count], HALVES)


def _find_sums_cast_before_scaling(facts: ValueFacts, product: Node) -> Iterator[PatternNeedingFloat32]:
    """Yield a pattern for each Cast to float of the sums that an op such as MatMulInteger gives.

    The pattern has the nodes from that Cast to the Mul or Div that scales the sums.
    """

    def moved_or_summed_integers(value: Value) -> list[Value]:
        steps = (node for node in reader_nodes([value]) if node.op in traits.MOVES | traits.SUMS)
        return [result for node in steps for result in node.outputs if facts.types.actual_type(result) not in FLOATS]

    for cast in reader_nodes(reachable_from(product.outputs, moved_or_summed_integers)):
        if cast.op in traits.CASTS:
            later = floats_up_to_heavy_or_bounded_op(facts, cast.outputs[0], _is_mul_or_div_input)
            scalings = [use for value in later for use in value.uses if _is_mul_or_div_input(use)]
            unscaled = values_on_paths_to_ends(facts, map(operand, scalings), later)
            # The scale is a product of two small numbers itself, which float16 flushes.
            scales = producer_nodes(
                factor for node, _ in scalings for factor in node.inputs if factor.producer_op == "Mul"
            )
            nodes = [*producer_nodes(unscaled), *(node for node, _ in scalings), *scales]
            if scalings:
                yield PatternNeedingFloat32(Float32Reason.PRODUCTS, nodes, unscaled, {"float16"})


def _is_mul_or_div_input(use: Use) -> bool:
    return use.node.op in traits.MULTIPLIES


def _is_cumsum_of_whole_numbers(facts: ValueFacts, node: Node) -> bool:
    return node.op == "CumSum" and facts.ranges.range_of(node.inputs[0]).integral


def _is_loop_counter(facts: ValueFacts, node: Node) -> bool:
    """Whether the node adds a whole number to a loop's state, and hands the result to the next iteration."""
    if node.op not in traits.SUMS or node.scope.owner is None:
        return False
    counts = {
        copy
        for state in filter(_is_loop_state_input, value_and_copies(node.outputs[0]))
        for copy in value_and_copies(state)
    }
    steps = [value for value in node.inputs if value not in counts]
    return 0 < len(steps) < len(node.inputs) and all(facts.ranges.range_of(step).integral for step in steps)


def _is_loop_state_input(value: Value) -> bool:
    constraint = producing_constraint(value) if value.is_input else None
    return constraint is not None and constraint.kind == STATE
