"""A part of a model's main graph that can be run on its own."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from onnxlint.ir.graph import Node, Program, Value
from onnxlint.model import tensors
from onnxlint.runtime.failures import Cause, RunError


class Cut(NamedTuple):
    """All that it takes to compute `outputs` from `inputs`. These are names, so a cut fits a model's repairs too."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def whole(program: Program) -> Cut:
    """The model as a caller runs it, with overridable initializers left at their defaults."""
    main = program.main
    inputs = (value.name for value in main.inputs if not value.stored_type)
    return Cut(tuple(inputs), tuple(value.name for value in main.exit.inputs))


def values_named(program: Program, names: Iterable[str]) -> list[Value]:
    """Raises `RunError` if the main graph lacks one."""
    try:
        return [program.main.values[name] for name in names]
    except KeyError as error:
        raise RunError(Cause.REFUSED, f"it has no value `{error.args[0]}`") from None


def nodes_of(program: Program, cut: Cut) -> list[Node]:
    """The cut's nodes of the main graph, in an order in which they can run."""
    main = program.main
    fed = {main.values.get(name) for name in cut.inputs}
    pending = [main.values[name] for name in cut.outputs if name in main.values]
    needed: set[Node] = set()
    while pending:
        value = pending.pop()
        if value.node and value.node not in needed and value not in fed:
            needed.add(value.node)
            pending += reads(value.node)
    return [node for node in main.nodes if node in needed]


def reads(node: Node) -> list[Value]:
    """The values of its own scope that a node or its subgraphs read."""
    return [value for value in (*node.inputs, *node.captures) if value.name]


def with_nested(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, and those of their subgraphs and of the functions that they call."""
    for node in nodes:
        yield node
        for body in node.bodies.values():
            yield from with_nested(body.nodes)


def is_stored(value: Value) -> bool:
    return value.contents is not None


def is_unknown(node: Node) -> bool:
    return node.signature is None and not node.is_call


def weights_of(nodes: Iterable[Node]) -> set[Value]:
    """The stored values that these nodes read."""
    return {value for node in with_nested(nodes) for value in node.inputs if is_stored(value)}


def bytes_of(weights: Iterable[Value]) -> int:
    return sum(tensors.byte_size(value.tensor) for value in weights if value.tensor is not None)
