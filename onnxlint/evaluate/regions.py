"""Cut the changed nodes out of a model that cannot be run whole, and describe what feeds them."""

from collections.abc import Callable
from contextlib import closing, suppress

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate.pairing import ChangedNodes
from onnxlint.ir.declarations import Dims, declared_dims
from onnxlint.ir.graph import Node, Value
from onnxlint.model import tensors
from onnxlint.model.errors import ModelError
from onnxlint.runtime.emulation.cuts import (
    GraphSlice,
    is_custom_op,
    is_stored_tensor,
    nodes_in_slice,
    stored_tensors_read_by,
    total_weight_bytes,
    values_named,
    values_read_by,
    whole_model_slice,
    with_nested_nodes,
)
from onnxlint.runtime.emulation.emitter import build_emulation_model
from onnxlint.runtime.emulation.overrides import round_no_node
from onnxlint.runtime.emulation.weights import WeightCopier, is_tensor_data_available
from onnxlint.runtime.failures import FailureCause, RunError
from onnxlint.runtime.inputs.ports import UNBOUNDED, InputSpec, ValueBounds
from onnxlint.runtime.worker.sandbox import onnx_sandbox

# What the producers that are run along with the changed nodes may add. Either takes a few tenths of a second.
PRODUCER_NODES = 2_000
PRODUCER_BYTES = 32 << 20
_MOST_INFERRED_NODES = 20_000  # shape inference over more would cost more than the comparison


def graph_slice_around_changes(
    original: TypeCheckResult, candidate: TypeCheckResult, changes: ChangedNodes, *, with_producers: bool
) -> GraphSlice:
    """The part of a model around the changed nodes, which can be run on its own.

    `with_producers` adds upstream nodes that are cheap to run, which supply real masks and consistent shapes. Without
    them there are fewer nodes that can fail to run.
    """
    old, new = original.program.main.values, candidate.program.main.values
    changed = {*changes.old, *changes.new}
    # Whatever a changed node reads from an unchanged one has the same name in both models.
    sources = [
        old[value.name]
        for node in (*changes.old, *changes.new)
        for value in values_read_by(node)
        if value.node not in changed and value.name in old and old[value.name].node not in changed
    ]
    inside = set(changes.old) | (_affordable_upstream_nodes(original, sources, changed) if with_producers else set())
    outputs = {value.name for value in _outputs_of_changed_part(original, changes, inside) if value.name in new}
    if not outputs:
        raise RunError(FailureCause.UNCHANGED)
    read = [*sources, *(value for node in inside for value in values_read_by(node))]
    border = (value for value in read if value.node not in inside and value.name in new)
    inputs = {value.name for value in border if not _has_available_stored_data(original, value)}
    return GraphSlice(tuple(sorted(inputs)), tuple(sorted(outputs)))


def input_specs_of_graph_cut(
    typing: TypeCheckResult, cut: GraphSlice, bounds: Callable[[Value], ValueBounds] = lambda value: UNBOUNDED
) -> list[InputSpec]:
    """Describe each input of a part of the graph by type, shape and range, so that data can be generated.

    `bounds` returns the range of numbers that an intermediate tensor can hold.
    """
    values = values_named(typing.program, cut.inputs)
    inferred = _inferred_dims(typing, [value for value in values if value.node and not is_stored_tensor(value)])
    ports = []
    for value in values:
        if (type_ := typing.types.actual_type(value)) is None:
            raise RunError(FailureCause.NO_INPUTS, f"the type of `{value.name}` is unknown")
        if is_stored_tensor(value) and value.stored_tensor is not None:
            ports.append(InputSpec(value, type_, tuple(value.stored_tensor.dims)))
        elif value.is_input:
            ports.append(InputSpec(value, type_, declared_dims(value.declaration)))
        else:
            ports.append(InputSpec(value, type_, inferred.get(value, declared_dims(value.declaration)), bounds(value)))
    return ports


def _has_available_stored_data(typing: TypeCheckResult, value: Value) -> bool:
    """Whether the value is a constant whose data is available, so that it need not be fed as an input.

    That is false for a weight whose external data file is missing.
    """
    if is_stored_tensor(value) and value.stored_tensor is not None:
        return is_tensor_data_available(typing.program.model, value.stored_tensor)
    return value.stored_type is not None and value.producer_op != "ConstantOfShape"


def _affordable_upstream_nodes(typing: TypeCheckResult, sources: list[Value], changed: set[Node]) -> set[Node]:
    """The nearest unchanged nodes upstream of `sources` that fit the budgets for nodes and weight bytes."""
    found: set[Node] = set()
    counted: set[Value] = set()
    nodes = size = 0
    pending, seen = list(sources), set(changed)
    for value in pending:
        if (node := value.node) is None or node in seen or is_stored_tensor(value):
            continue
        seen.add(node)
        nested = list(with_nested_nodes([node]))
        weights = stored_tensors_read_by([node]) - counted
        # Integers are mostly shapes and indices, which cannot be guessed, so they get a second budget.
        most_nodes = PRODUCER_NODES * (1 if "float" in (typing.types.actual_type(value) or "") else 2)
        is_affordable = nodes + len(nested) <= most_nodes and size + total_weight_bytes(weights) <= PRODUCER_BYTES
        if is_affordable and _is_safe_for_partial_run(typing, node):
            found.add(node)
            counted |= weights
            nodes, size = nodes + len(nested), size + total_weight_bytes(weights)
            pending += values_read_by(node)
    return found


def _is_safe_for_partial_run(typing: TypeCheckResult, node: Node) -> bool:
    """Whether a node is safe to include when only a part of the model is run.

    A Loop is unsafe, as it may never end. So is a custom op, and a node that reads a missing weight or a value of
    unknown type, which cannot be fed.
    """
    return (
        not any(is_custom_op(inner) or inner.op == "Loop" for inner in with_nested_nodes([node]))
        and all(typing.types.actual_type(value) for value in values_read_by(node))
        and all(_has_available_stored_data(typing, weight) for weight in stored_tensors_read_by([node]))
    )


def _outputs_of_changed_part(original: TypeCheckResult, changes: ChangedNodes, inside: set[Node]) -> list[Value]:
    """The tensors that the changes affect, and that are model outputs or are read by nodes not `inside`."""
    main, changed = original.program.main, set(changes.old)
    affected = {value: None for value in main.exit.inputs if value.name in changes.values and is_stored_tensor(value)}
    leaving = set(main.exit.inputs)
    for node in main.nodes:
        if node not in inside:
            leaving.update(node.inputs, node.captures)
        elif node in changed or any(value in affected for value in values_read_by(node)):
            affected.update(dict.fromkeys(node.outputs))
    return [value for value in affected if value in leaving and value.name]


def _inferred_dims(typing: TypeCheckResult, values: list[Value]) -> dict[Value, Dims]:
    """Infer these values' dimensions with onnx. Large weights are declared as inputs, so that none is read."""
    program, names = typing.program, tuple(value.name for value in values)
    inputs = whole_model_slice(program).inputs
    nodes = nodes_in_slice(program, GraphSlice(inputs, names)) if values else []
    if not 0 < len(nodes) <= _MOST_INFERRED_NODES:
        return {}
    stored = {
        v.name: v.stored_tensor
        for v in stored_tensors_read_by(nodes)
        if v.scope is program.main and v.stored_tensor is not None
    }
    large = {name: tensor for name, tensor in sorted(stored.items()) if tensors.element_count(tensor) > tensors.SMALL}
    with (
        suppress(RunError, ModelError, OSError),
        closing(WeightCopier(program.model)) as weights,
    ):  # then they are guessed
        emulation = build_emulation_model(typing, GraphSlice((*large, *inputs), names), weights, round_no_node)
        for entry, tensor in zip(emulation.model.graph.input, large.values(), strict=False):
            entry.type.tensor_type.ClearField("shape")
            for size in tensor.dims:
                entry.type.tensor_type.shape.dim.add(dim_value=size)
        found = onnx_sandbox.call("conversions.inferred_dims", emulation.model.SerializeToString(), emulation.outputs)
        return {value: dims for value, dims in zip(values, found, strict=True) if dims is not None}
    return {}
