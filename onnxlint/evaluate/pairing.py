"""Match two versions of a model: which values correspond, and which nodes of the main graph differ."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.constraints import cast_source
from onnxlint.ir.graph import Node, Program, Value
from onnxlint.model.model import Model
from onnxlint.model.proto import TensorProto
from onnxlint.runtime.emulation.cuts import is_custom_op, is_stored, name_in_cut, with_nested_nodes
from onnxlint.runtime.emulation.runner import Outputs
from onnxlint.runtime.emulation.weights import unloaded_raw_chunks


class ValuePairing:
    """Finds in one model the counterparts of another's values."""

    def __init__(self, program: Program) -> None:
        self._values = {
            (scope.definition_key, name): value for scope in program.scopes for name, value in scope.values.items()
        }

    def find_counterparts(self, value: Value) -> Iterator[Value]:
        """This model's values that may correspond to a value of another model, the likeliest first.

        A tool keeps a value's name as a rule, and otherwise that of its reader's result.
        """
        if same := self._value_with_same_name(value):
            yield same
        for node, slot in value.uses:
            result = self._value_with_same_name(node.outputs[0]) if node.outputs else None
            if result and result.node and result.producer_op == node.op and (operand := result.node.input(slot)):
                yield from filter(None, (cast_source(operand), operand))

    def outputs_under_other_names(self, values: Iterable[Value], outputs: Outputs) -> Outputs:
        """Pick from a run of this model the counterparts of another model's values, under that model's names."""
        found = {}
        for value in values:
            names = (
                name_in_cut(value),
                *(other.name for other in self.find_counterparts(value) if other.scope.owner is None),
            )
            if name := next(filter(outputs.__contains__, names), None):
                found[name_in_cut(value)] = outputs[name]
        return found

    def _value_with_same_name(self, value: Value) -> Value | None:
        return self._values.get((value.scope.definition_key, value.name))


class ChangedNodes(NamedTuple):
    """The nodes in which two models differ.

    A node has changed if the other model lacks it, or if it reads another type or other stored numbers there.
    """

    old: list[Node]
    new: list[Node]
    values: set[str]  # those that both models have, with another type or other stored numbers


def find_changed_nodes(original: TypeCheckResult, candidate: TypeCheckResult) -> ChangedNodes:
    """Find the nodes that a repair has added, removed or given other operands."""
    old, new = original.program.main.values, candidate.program.main.values
    values = {name for name in old if name in new and not _is_same_value(original, old[name], candidate, new[name])}
    touched = {old[name] for name in values}
    kept: set[Node] = set()
    for node in original.program.main.nodes:
        counterpart = _node_with_same_output(node, new)
        if counterpart and _is_same_node(node, counterpart) and touched.isdisjoint((*node.inputs, *node.captures)):
            kept.update((node, counterpart))
    return ChangedNodes(list(_changed_nodes(original, kept)), list(_changed_nodes(candidate, kept)), values)


def _node_with_same_output(node: Node, values: dict[str, Value]) -> Node | None:
    for output in node.outputs:
        if found := values.get(output.name):
            return found.node
    return None


def _changed_nodes(typing: TypeCheckResult, kept: set[Node]) -> Iterator[Node]:
    """The nodes of the main graph that are not in `kept`, except Constants and custom ops."""
    for node in typing.program.main.nodes:
        if (
            node not in kept
            and not any(map(is_stored, node.outputs))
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


def _is_same_value(original: TypeCheckResult, old: Value, candidate: TypeCheckResult, new: Value) -> bool:
    if original.types.actual(old) != candidate.types.actual(new) or is_stored(old) != is_stored(new):
        return False
    if old.stored_tensor is None or new.stored_tensor is None or old.stored_tensor == new.stored_tensor:
        return True
    # Large tensors are only markers here, and two conversions of one weight have different ones.
    digest = _digest(original.program.model, old.stored_tensor)
    is_same_data = digest is not None and digest == _digest(candidate.program.model, new.stored_tensor)
    return is_same_data and old.stored_tensor.dims == new.stored_tensor.dims


def _digest(model: Model, tensor: TensorProto) -> bytes | None:
    if (chunks := unloaded_raw_chunks(model, tensor)) is None:
        return None
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()
