"""Walks over the graph: where a value goes and comes from, and the order in which nodes can run."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from onnxlint.ir.constraints import cast_source, constraint_at, constraint_of, is_converted, type_sources
from onnxlint.ir.graph import Node, Program, Use, Value
from onnxlint.ir.memo import Memo
from onnxlint.ops import traits

T = TypeVar("T")


def closure(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> list[T]:
    """The starts and all that can be reached from them through `neighbours`, breadth first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for item in found:
        for other in neighbours(item):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found


def next_values(value: Value, step: Callable[[Use], Iterable[Value]]) -> list[Value]:
    """The values that one `step` from each of this value's uses leads to."""
    return [later for use in value.uses for later in step(use)]


def downstream(starts: Iterable[Value], step: Callable[[Use], Iterable[Value]]) -> list[Value]:
    """The starts, and every value that repeated steps along their uses lead to, nearest first."""
    return closure(starts, lambda value: next_values(value, step))


def numeric_uses(value: Value) -> list[Use]:
    """The uses that read the value's numbers, which leaves out ops such as Shape and Size."""
    return [use for use in value.uses if use.node.op not in traits.IGNORES_TYPE]


def carried_to(use: Use, through: frozenset[str] = traits.MOVES) -> list[Value]:
    """The reader's outputs that hold this input's numbers, if it is a Cast or one of the ops in `through`."""
    if is_converted(use):
        return use.node.outputs
    constraint = constraint_at(use)
    return constraint.outputs if constraint and constraint.op in through else []


def carried_from(value: Value, through: frozenset[str] = traits.MOVES) -> list[Value]:
    """The operands whose numbers this value holds, if a Cast or one of the ops in `through` made it."""
    if source := cast_source(value):
        return [source]
    constraint = constraint_of(value)
    return constraint.operands if constraint and constraint.op in through else []


def ingredients(value: Value) -> list[Value]:
    """The values that this one is directly computed from, in its own scope or another."""
    node = value.node
    return node.given_inputs if node and not node.bodies else type_sources(value)


class Reach:
    """Tells whether a value reaches a use that passes a test, directly or by way of Casts and the ops in `through`."""

    def __init__(self, test: Callable[[Use], bool], through: frozenset[str] = traits.MOVES) -> None:
        self._test, self._through = test, through
        self.from_value = Memo(
            lambda value: next_values(value, lambda use: carried_to(use, through)),
            lambda value: any(map(self.from_use, value.uses)),
            False,
        )

    def from_use(self, use: Use) -> bool:
        """Whether this use passes the test, or leads to one that does."""
        return self._test(use) or any(map(self.from_value, carried_to(use, self._through)))


def uses_past_identities(value: Value) -> list[Use]:
    """The value's uses, with those of an Identity's result in place of the Identity."""
    uses, seen = [], {value}
    pending = list(value.uses)
    for use in pending:  # grows as it is read
        if use.node.op != "Identity" or not use.node.outputs:
            uses.append(use)
        elif (copy := use.node.outputs[0]) not in seen:
            seen.add(copy)
            pending += copy.uses
    return uses


def before_identities(value: Value) -> Value:
    """The original of a value that Identity nodes have copied, or else the value itself."""
    seen = {value}
    while value.node and value.op == "Identity" and value.node.inputs and value.node.inputs[0] not in seen:
        seen.add(value := value.node.inputs[0])
    return value


def is_self_product(value: Value) -> bool:
    """Whether the value is `x * x`."""
    return value.node is not None and value.op == "Mul" and len(set(map(before_identities, value.node.inputs))) == 1


def sort_nodes(
    nodes: list[Node], reads: Callable[[Node], Iterable[Value]]
) -> tuple[list[Node], list[tuple[Node, Value]]]:
    """Sort nodes topologically, moving as few as possible. Also returns the reads that close a cycle."""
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
    """Whether the node may give other numbers at each run. A Dropout does if it can be put in training mode."""
    return node.op in traits.RANDOM or (node.op == "Dropout" and node.input(2) is not None)


def has_random_nodes(program: Program) -> bool:
    """Whether any node of the model draws random numbers."""
    return any(map(draws_random_numbers, program.with_op(*traits.RANDOM, "Dropout")))
