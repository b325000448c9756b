"""Match two versions of a model: which values correspond, and which nodes of the main graph differ."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.constraints import cast_source
from onnxlint.ir.graph import Node, Program, Value
from onnxlint.model.model import Model
from onnxlint.model.proto import TensorProto
from onnxlint.runtime.emulation.cuts import call_qualified_name, is_custom_op, is_stored_tensor, with_nested_nodes
from onnxlint.runtime.emulation.runner import Outputs
from onnxlint.runtime.emulation.weights import read_unloaded_tensor_bytes


class ValuePairing:
    """Finds the tensors of one model that correspond to the tensors of another version of it."""

    def __init__(self, program: Program) -> None:
        self._values = {
            (scope.stable_location_key, name): value for scope in program.scopes for name, value in scope.values.items()
        }

    def find_counterparts(self, value: Value) -> Iterator[Value]:
        """Yield this model's tensors that may correspond to `value` of another model, the likeliest first.

        Converters usually keep a tensor's name. Otherwise it is found through a node that reads it, whose output has
        kept its name.
        """
        if same := self._value_with_same_name(value):
            yield same
        for node, slot in value.uses:
            result = self._value_with_same_name(node.outputs[0]) if node.outputs else None
            if result and result.node and result.producer_op == node.op and (operand := result.node.input(slot)):
                yield from filter(None, (cast_source(operand), operand))

    def counterpart_outputs_by_name(self, values: Iterable[Value], outputs: Outputs) -> Outputs:
        """Look up another model's `values` in `outputs`, the results of a run of this model.

        Returns the arrays of the corresponding tensors, keyed by their names in the other model.
        """
        found = {}
        for value in values:
            names = (
                call_qualified_name(value),
                *(other.name for other in self.find_counterparts(value) if other.scope.owner is None),
            )
            if name := next(filter(outputs.__contains__, names), None):
                found[call_qualified_name(value)] = outputs[name]
        return found

    def _value_with_same_name(self, value: Value) -> Value | None:
        return self._values.get((value.scope.stable_location_key, value.name))


class ChangedNodes(NamedTuple):
    """The main graph's nodes that differ between two versions of a model, listed for each version.

    A node differs if the other version lacks it, or if one of its inputs has another type or other constant data there.
    """

    old: list[Node]
    new: list[Node]
    values: set[str]  # those that both models have, with another type or other stored numbers


def find_changed_nodes(original: TypeCheckResult, candidate: TypeCheckResult) -> ChangedNodes:
    """Find the nodes that a repair has added, removed or given other operands."""
    old, new = original.program.main.values, candidate.program.main.values
    values = {
        name
        for name in old
        if name in new and not _has_same_type_and_stored_data(original, old[name], candidate, new[name])
    }
    touched = {old[name] for name in values}
    kept: set[Node] = set()
    for node in original.program.main.nodes:
        counterpart = _node_with_same_output(node, new)
        if counterpart and _is_same_node(node, counterpart) and touched.isdisjoint((*node.inputs, *node.captures)):
            kept.update((node, counterpart))
    return ChangedNodes(
        list(_standard_nodes_not_kept(original, kept)), list(_standard_nodes_not_kept(candidate, kept)), values
    )


def _node_with_same_output(node: Node, values: dict[str, Value]) -> Node | None:
    for output in node.outputs:
        if found := values.get(output.name):
            return found.node
    return None


def _standard_nodes_not_kept(typing: TypeCheckResult, kept: set[Node]) -> Iterator[Node]:
    """The nodes of the main graph that are not in `kept`, except Constants and custom ops."""
    for node in typing.program.main.nodes:
        if (
            node not in kept
            and not any(map(is_stored_tensor, node.outputs))
            and not any(map(is_custom_op, with_nested_nodes([node])))
        ):
            yield node


def _is_same_node(old: Node, new: Node) -> bool:
    if old.proto != new.proto:
        return False
    pairs = zip(with_nested_nodes([old]), with_nested_nodes([new]), strict=False) if old.bodies else ()
    return all(
        [body.proto for body in first.bodies.values()] == [body.proto for body in second.bodies.values()]
        for first, second in pairs
        if first.is_call
    )


def _has_same_type_and_stored_data(
    original: TypeCheckResult, old: Value, candidate: TypeCheckResult, new: Value
) -> bool:
    if original.types.actual_type(old) != candidate.types.actual_type(new):
        return False
    if is_stored_tensor(old) != is_stored_tensor(new):
        return False
    if old.stored_tensor is None or new.stored_tensor is None or old.stored_tensor == new.stored_tensor:
        return True
    # Large tensors are only markers here, and two conversions of one weight have different ones.
    digest = _sha256_of_tensor_data(original.program.model, old.stored_tensor)
    is_same_data = digest is not None and digest == _sha256_of_tensor_data(candidate.program.model, new.stored_tensor)
    return is_same_data and old.stored_tensor.dims == new.stored_tensor.dims


def _sha256_of_tensor_data(model: Model, tensor: TensorProto) -> bytes | None:
    if (chunks := read_unloaded_tensor_bytes(model, tensor)) is None:
        return None
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()
