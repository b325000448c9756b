"""Follow floats through light nodes, in any float type, as far as a heavy op or one whose result is bounded."""

from collections.abc import Callable, Collection, Iterable, Iterator

from onnxlint.facts.values import ValueFacts
from onnxlint.ir.flow import carried_to, closure, downstream, next_values, numeric_uses
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.model.dtypes import FLOATS
from onnxlint.ops import traits

_NOT_COMPUTED_ON = traits.MOVES | traits.CASTS | traits.HEAVY | traits.BOUNDS_RESULT


def copies(value: Value) -> list[Value]:
    """The value, and those that it is moved or cast into."""
    return downstream([value], carried_to)


def onward(facts: ValueFacts, start: Value, is_end: Callable[[Use], bool] = lambda _: False) -> list[Value]:
    """The value and the floats that are computed from it, up to the uses that are ends."""
    return downstream([start], lambda use: [] if is_end(use) else _results(facts, use))


def leading_to(facts: ValueFacts, ends: Iterable[Value], values: Collection[Value]) -> list[Value]:
    """The ends, and those of the values that they are computed from."""
    sources: dict[Value, list[Value]] = {}
    for value in values:
        for result in next_values(value, lambda use: _results(facts, use)):
            sources.setdefault(result, []).append(value)
    return closure(ends, lambda value: sources.get(value, ()))


def producers(values: Iterable[Value]) -> list[Node]:
    """The ops that make these values. Control flow and calls only pass values on."""
    return list(dict.fromkeys(value.node for value in values if value.node and not value.node.bodies))


def readers(values: Iterable[Value]) -> list[Node]:
    """The ops that read these values."""
    return list(dict.fromkeys(node for value in values for node, _ in value.uses if node.outputs and not node.bodies))


def sole_results(value: Value) -> list[Value]:
    """The first result of the only node that reads the value's numbers, if there is just one."""
    uses = numeric_uses(value)
    return uses[0].node.outputs[:1] if len(uses) == 1 else []


def uses_up_to_layers(start: Value) -> Iterator[Use]:
    """The uses of a value and of all that light nodes compute from its numbers, in any type."""

    def results(use: Use) -> list[Value]:
        is_end = use.node.op in traits.HEAVY or use.node.op in traits.IGNORES_TYPE
        return [] if is_end else carried_to(use) or use.node.outputs

    return (use for value in downstream([start], results) for use in value.uses)


def _results(facts: ValueFacts, use: Use) -> list[Value]:
    later = carried_to(use) if use.node.bodies or use.node.op in _NOT_COMPUTED_ON else use.node.outputs
    return [value for value in later if facts.types.actual(value) in FLOATS]
