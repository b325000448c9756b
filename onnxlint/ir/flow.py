"""Walks over the graph: where a value goes and comes from, and the order in which nodes can run."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from onnxlint.ir.constraints import cast_source, constraint_of_use, is_cast_input, producing_constraint, type_sources
from onnxlint.ir.graph import Node, Program, Use, Value
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.ops import traits

T = TypeVar("T")


def reachable_from(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> list[T]:
    """The items in `starts`, and every item reached by applying `neighbours` repeatedly, breadth first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for item in found:
        for other in neighbours(item):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found


def values_one_step_downstream(value: Value, step: Callable[[Use], Iterable[Value]]) -> list[Value]:
    """The values that `step` returns for each of this value's uses, in one list."""
    return [later for use in value.uses for later in step(use)]


def downstream_values(starts: Iterable[Value], step: Callable[[Use], Iterable[Value]]) -> list[Value]:
    """The `starts` and every value downstream of them, nearest first.

    `step(use)` gives the values to go on to from each use.
    """
    return reachable_from(starts, lambda value: values_one_step_downstream(value, step))


def uses_reading_numbers(value: Value) -> list[Use]:
    """The uses that read the value's numbers, which leaves out ops such as Shape and Size."""
    return [use for use in value.uses if use.node.op not in traits.IGNORES_TYPE]


def pass_through_outputs(use: Use, through: frozenset[str] = traits.MOVES) -> list[Value]:
    """The outputs into which the reading node passes this input's numbers.

    Empty unless its op is a Cast or one of `through`, by default the data-movement ops such as Reshape.
    """
    if is_cast_input(use):
        return use.node.outputs
    constraint = constraint_of_use(use)
    return constraint.outputs if constraint and constraint.op in through else []


def pass_through_inputs(value: Value, through: frozenset[str] = traits.MOVES) -> list[Value]:
    """The inputs whose numbers the value's producer passes into it.

    Empty unless that op is a Cast or one of `through`, by default the data-movement ops such as Reshape.
    """
    if source := cast_source(value):
        return [source]
    constraint = producing_constraint(value)
    return constraint.operands if constraint and constraint.op in through else []


def direct_source_values(value: Value) -> list[Value]:
    """The values from which this value is directly computed, also across the border of a subgraph or function."""
    node = value.node
    return node.non_omitted_inputs if node and not node.bodies else type_sources(value)


class MatchingUseSearch:
    """Tells whether a value flows into a node input for which the predicate `test` is true.

    It may get there directly, or by way of Casts and the ops in `through`.
    """

    def __init__(self, test: Callable[[Use], bool], through: frozenset[str] = traits.MOVES) -> None:
        self._test, self._through = test, through
        self.from_value = MemoizedValueFunction(
            lambda value: values_one_step_downstream(value, lambda use: pass_through_outputs(use, through)),
            lambda value: any(map(self.use_leads_to_match, value.uses)),
            False,
        )

    def use_leads_to_match(self, use: Use) -> bool:
        """Whether the predicate `test` is true of this use, or of a later one that its value is passed on to."""
        return self._test(use) or any(map(self.from_value, pass_through_outputs(use, self._through)))


def uses_skipping_identity_nodes(value: Value) -> list[Use]:
    """The value's uses, looking through Identity nodes: each is replaced by the uses of its output."""
    uses, seen = [], {value}
    pending = list(value.uses)
    for use in pending:  # grows as it is read
        if use.node.op != "Identity" or not use.node.outputs:
            uses.append(use)
        elif (copy := use.node.outputs[0]) not in seen:
            seen.add(copy)
            pending += copy.uses
    return uses


def source_before_identities(value: Value) -> Value:
    """The value at the start of the chain of Identity nodes that produces this value, or else the value itself."""
    seen = {value}
    while value.node and value.producer_op == "Identity" and value.node.inputs and value.node.inputs[0] not in seen:
        seen.add(value := value.node.inputs[0])
    return value


def is_x_times_x(value: Value) -> bool:
    """Whether the value is `x * x`."""
    return (
        value.node is not None
        and value.producer_op == "Mul"
        and len(set(map(source_before_identities, value.node.inputs))) == 1
    )


def sort_topologically(
    nodes: list[Node], reads: Callable[[Node], Iterable[Value]]
) -> tuple[list[Node], list[tuple[Node, Value]]]:
    """Sort nodes topologically, keeping their order except to move a producer ahead of its reader.

    Returns the sorted nodes, and each (node, input) pair that closes a cycle. `reads(node)` gives the values that a
    node needs.
    """
    waiting = set(nodes)
    ordered: list[Node] = []
    cycles: list[tuple[Node, Value]] = []
    for first in nodes:
        if first not in waiting:
            continue
        is_in_place = waiting.isdisjoint([value.node for value in reads(first)])
        waiting.remove(first)
        if is_in_place:
            ordered.append(first)
            continue
        open_: dict[Node, Iterator[Value]] = {first: iter(reads(first))}
        stack = [first]
        while stack:
            node = stack[-1]
            for value in open_[node]:
                if value.node in open_:
                    cycles.append((node, value))
                elif value.node is not None and value.node in waiting:
                    waiting.remove(value.node)
                    open_[value.node] = iter(reads(value.node))
                    stack.append(value.node)
                    break
            else:
                del open_[node]
                ordered.append(stack.pop())
    return ordered, cycles


def draws_random_numbers(node: Node) -> bool:
    """Whether the node may draw random numbers. A Dropout counts if it has a `training_mode` input."""
    return node.op in traits.RANDOM or (node.op == "Dropout" and node.input(2) is not None)


def has_random_nodes(program: Program) -> bool:
    """Whether any node of the model draws random numbers."""
    return any(map(draws_random_numbers, program.nodes_with_op(*traits.RANDOM, "Dropout")))
