"""Name a part of a model's main graph that can be run on its own, and find its nodes and weights."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from onnxlint.ir.flow import reachable_from
from onnxlint.ir.graph import Node, Program, Value
from onnxlint.model import tensors
from onnxlint.runtime.failures import FailureCause, RunError

_CALL_SEPARATOR = "\0"


class GraphSlice(NamedTuple):
    """The part of a model's graph that computes `outputs` from `inputs`, and can be run on its own.

    Both hold value names, so the same object also applies to a fixed copy of the model.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def whole_model_slice(program: Program) -> GraphSlice:
    """The graph slice that covers the whole model. Inputs that have a default value are not among its inputs."""
    main = program.main
    inputs = (value.name for value in main.inputs if not value.stored_type)
    return GraphSlice(tuple(inputs), tuple(value.name for value in main.exit.inputs))


def call_qualified_name(value: Value) -> str:
    """A name that identifies the value in the whole model, even if it lies inside a function.

    Inside a function, the value's name is prefixed with the name of the result of each enclosing call.
    """
    call = value.scope.owner
    if call is None:
        return value.name
    return call_qualified_name(next(result for result in call.outputs if result.name)) + _CALL_SEPARATOR + value.name


def values_named(program: Program, names: Iterable[str]) -> list[Value]:
    """Look up values by the names that `call_qualified_name` gives. Raises `RunError` for a missing one."""
    try:
        return [_values_along_call_path(program, name)[-1] for name in names]
    except KeyError as error:
        raise RunError(FailureCause.REFUSED, f"it has no value `{error.args[0]}`") from None


def _values_along_call_path(program: Program, name: str) -> list[Value]:
    first, *inner = [name] if name in program.main.values else name.split(_CALL_SEPARATOR)
    way = [program.main.values[first]]
    for part in inner:
        call = way[-1].node
        way.append((next(iter(call.bodies.values())).values if call and call.is_call else {})[part])
    return way


def nodes_in_slice(program: Program, cut: GraphSlice) -> list[Node]:
    """The main graph's nodes that compute the slice's outputs from its inputs, in execution order."""
    main = program.main
    fed = {main.values.get(name) for name in cut.inputs}
    names = (name if name in main.values else name.partition(_CALL_SEPARATOR)[0] for name in cut.outputs)
    outputs = [main.values[name] for name in names if name in main.values]
    values = reachable_from(
        outputs, lambda value: values_read_by(value.node) if value.node and value not in fed else ()
    )
    needed = {value.node for value in values if value not in fed}
    return [node for node in main.nodes if node in needed]


def values_read_by(node: Node) -> list[Value]:
    """The values that a node reads, including those of its own graph that its subgraphs capture."""
    return [value for value in (*node.inputs, *node.captures) if value.name]


def with_upstream_values(values: Iterable[Value]) -> list[Value]:
    """The given values, followed by every value of the same graph that they depend on, nearest first."""
    return reachable_from(values, lambda value: values_read_by(value.node) if value.node else ())


def with_nested_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, and those of their subgraphs and of the functions that they call."""
    for node in nodes:
        yield node
        for body in node.bodies.values():
            yield from with_nested_nodes(body.nodes)


def with_function_body_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield the nodes, and the nodes of the functions that they call, but not those of subgraphs.

    These are the nodes whose values can be inputs or outputs of a graph slice.
    """
    for node in nodes:
        yield node
        if node.is_call and any(result.name for result in node.outputs):
            yield from with_function_body_nodes(next(iter(node.bodies.values())).nodes)


def is_neither_model_input_nor_stored(value: Value) -> bool:
    """Whether the value has a name, and is neither a model input nor a stored tensor."""
    return bool(value.name) and not value.is_model_input and not is_stored_tensor(value)


def is_stored_tensor(value: Value) -> bool:
    return value.full_stored_tensor is not None


def is_custom_op(node: Node) -> bool:
    """Whether the node is a custom op: onnxlint has no signature for it, and it calls no local function."""
    return node.signature is None and not node.is_call


def stored_tensors_read_by(nodes: Iterable[Node]) -> set[Value]:
    """The initializers and constants that these nodes read, including inside their subgraphs and functions."""
    return {value for node in with_nested_nodes(nodes) for value in node.inputs if is_stored_tensor(value)}


def total_weight_bytes(weights: Iterable[Value]) -> int:
    """The total size of these values' stored tensors."""
    return sum(tensors.declared_byte_size(value.stored_tensor) for value in weights if value.stored_tensor is not None)
