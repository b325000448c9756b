"""Walks that recognisers share. Most follow floats, and stop at a heavy op or at one whose result is bounded."""

from collections.abc import Callable, Collection, Iterable, Iterator

from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.flow import carried_to, closure, downstream, next_values, numeric_uses
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.model.dtypes import FLOATS
from onnxlint.ops import traits

_NOT_COMPUTED_ON = traits.MOVES | traits.CASTS | traits.HEAVY | traits.BOUNDS_RESULT


def copies(value: Value) -> list[Value]:
    """The value, and those that it is moved or cast into."""
    return downstream([value], carried_to)


def onward(facts: ValueFacts, start: Value, is_end: Callable[[Use], bool] = lambda _: False) -> list[Value]:
    """The value and the floats computed from it, up to a heavy op, a bounded result or a use that `is_end`."""
    return downstream([start], lambda use: [] if is_end(use) else _float_results(facts, use))


def leading_to(facts: ValueFacts, ends: Iterable[Value], values: Collection[Value]) -> list[Value]:
    """The `ends`, and those among `values` that the ends are computed from."""
    sources: dict[Value, list[Value]] = {}
    for value in values:
        for result in next_values(value, lambda use: _float_results(facts, use)):
            sources.setdefault(result, []).append(value)
    return closure(ends, lambda value: sources.get(value, ()))


def producers(values: Iterable[Value]) -> list[Node]:
    """The nodes that make these values, without control flow and calls, which only pass values on."""
    return list(dict.fromkeys(value.node for value in values if value.node and not value.node.bodies))


def readers(values: Iterable[Value]) -> list[Node]:
    """The nodes that read these values, without control flow and calls."""
    return list(dict.fromkeys(node for value in values for node, _ in value.uses if node.outputs and not node.bodies))


def sole_reader_output(value: Value) -> list[Value]:
    """The first output of the one node that reads the value's numbers, as a list. Empty unless there is just one."""
    uses = numeric_uses(value)
    return uses[0].node.outputs[:1] if len(uses) == 1 else []


def uses_up_to_layers(start: Value) -> Iterator[Use]:
    """The uses of a value and of all that is computed from it, in any type, as far as the next heavy ops."""

    def results(use: Use) -> list[Value]:
        is_end = use.node.op in traits.HEAVY or use.node.op in traits.IGNORES_TYPE
        return [] if is_end else carried_to(use) or use.node.outputs

    return (use for value in downstream([start], results) for use in value.uses)


def _float_results(facts: ValueFacts, use: Use) -> list[Value]:
    later = carried_to(use) if use.node.bodies or use.node.op in _NOT_COMPUTED_ON else use.node.outputs
    return [value for value in later if facts.types.actual(value) in FLOATS]
