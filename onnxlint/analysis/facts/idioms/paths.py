"""Graph walks that the idiom recognisers share. Most follow floats, and stop at a heavy op or a bounded result."""

from collections.abc import Callable, Collection, Iterable, Iterator

from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.flow import (
    downstream_values,
    pass_through_outputs,
    reachable_from,
    uses_reading_numbers,
    values_one_step_downstream,
)
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.model.dtypes import FLOATS
from onnxlint.ops import traits

_NOT_COMPUTED_ON = traits.MOVES | traits.CASTS | traits.HEAVY | traits.BOUNDS_RESULT


def value_and_copies(value: Value) -> list[Value]:
    """The value, and every value that data-movement ops and Casts pass its numbers into."""
    return downstream_values([value], pass_through_outputs)


def floats_up_to_heavy_or_bounded_op(
    facts: ValueFacts, start: Value, is_end: Callable[[Use], bool] = lambda _: False
) -> list[Value]:
    """The value `start`, and the float values that are computed from it.

    The walk stops at heavy ops such as MatMul, at ops with a bounded result such as Tanh, and at each use for which
    `is_end` is true.
    """
    return downstream_values([start], lambda use: [] if is_end(use) else _floats_unless_heavy_or_bounded(facts, use))


def values_on_paths_to_ends(facts: ValueFacts, ends: Iterable[Value], values: Collection[Value]) -> list[Value]:
    """The values in `ends`, plus each of `values` from which one of the ends is computed."""
    sources: dict[Value, list[Value]] = {}
    for value in values:
        for result in values_one_step_downstream(value, lambda use: _floats_unless_heavy_or_bounded(facts, use)):
            sources.setdefault(result, []).append(value)
    return reachable_from(ends, lambda value: sources.get(value, ()))


def producer_nodes(values: Iterable[Value]) -> list[Node]:
    """The nodes that produce these values, except control-flow nodes and calls, which only pass values on."""
    return list(dict.fromkeys(value.node for value in values if value.node and not value.node.bodies))


def reader_nodes(values: Iterable[Value]) -> list[Node]:
    """The nodes that read these values, except control-flow nodes, calls and nodes without outputs."""
    return list(dict.fromkeys(node for value in values for node, _ in value.uses if node.outputs and not node.bodies))


def sole_reader_output(value: Value) -> list[Value]:
    """If exactly one use reads the value's numbers, a list of that node's first output. Otherwise empty."""
    uses = uses_reading_numbers(value)
    return uses[0].node.outputs[:1] if len(uses) == 1 else []


def uses_up_to_heavy_ops(start: Value) -> Iterator[Use]:
    """The uses of a value and of all values computed from it, up to the next MatMul, Conv or the like.

    Values of every type are followed.
    """

    def outputs_to_follow(use: Use) -> list[Value]:
        is_end = use.node.op in traits.HEAVY or use.node.op in traits.IGNORES_TYPE
        return [] if is_end else pass_through_outputs(use) or use.node.outputs

    return (use for value in downstream_values([start], outputs_to_follow) for use in value.uses)


def _floats_unless_heavy_or_bounded(facts: ValueFacts, use: Use) -> list[Value]:
    later = pass_through_outputs(use) if use.node.bodies or use.node.op in _NOT_COMPUTED_ON else use.node.outputs
    return [value for value in later if facts.types.actual_type(value) in FLOATS]
