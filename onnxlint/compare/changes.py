"""Find the nodes of the main graph that differ between two versions of a model."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from onnxlint.ir.graph import Node, Value
from onnxlint.model.model import Model
from onnxlint.model.proto import TensorProto
from onnxlint.runtime.emulation.cuts import is_stored, is_unknown, with_nested
from onnxlint.runtime.emulation.weights import raw_chunks
from onnxlint.typecheck.checker import Typing


class Changes(NamedTuple):
    """A node has changed if the other model lacks it, or if it reads another type or other stored numbers there."""

    oracle: list[Node]
    candidate: list[Node]
    values: set[str]  # those that both models have, with another type or other stored numbers


def changes_between(oracle: Typing, candidate: Typing) -> Changes:
    old, new = oracle.program.main.values, candidate.program.main.values
    values = {name for name in old if name in new and not _is_same_value(oracle, old[name], candidate, new[name])}
    touched = {old[name] for name in values}
    kept: set[Node] = set()
    for node in oracle.program.main.nodes:
        counterpart = _counterpart(node, new)
        if counterpart and _is_same_node(node, counterpart) and touched.isdisjoint((*node.inputs, *node.captures)):
            kept.update((node, counterpart))
    return Changes(list(_changed(oracle, kept)), list(_changed(candidate, kept)), values)


def _counterpart(node: Node, values: dict[str, Value]) -> Node | None:
    for output in node.outputs:
        if found := values.get(output.name):
            return found.node
    return None


def _changed(typing: Typing, kept: set[Node]) -> Iterator[Node]:
    """A Constant counts as the value that it stores, and a custom op cannot be run whether it changed or not."""
    for node in typing.program.main.nodes:
        if node not in kept and not any(map(is_stored, node.outputs)) and not any(map(is_unknown, with_nested([node]))):
            yield node


def _is_same_node(old: Node, new: Node) -> bool:
    if old.proto != new.proto:
        return False
    pairs = zip(with_nested([old]), with_nested([new]), strict=False) if old.bodies else ()
    return all(
        [body.proto for body in first.bodies.values()] == [body.proto for body in second.bodies.values()]
        for first, second in pairs
        if first.is_call
    )


def _is_same_value(oracle: Typing, old: Value, candidate: Typing, new: Value) -> bool:
    if oracle.types.actual(old) != candidate.types.actual(new) or is_stored(old) != is_stored(new):
        return False
    if old.tensor is None or new.tensor is None or old.tensor == new.tensor:
        return True
    # Large tensors are only markers here, and two conversions of one weight have different ones.
    digest = _digest(oracle.program.model, old.tensor)
    is_same_data = digest is not None and digest == _digest(candidate.program.model, new.tensor)
    return is_same_data and old.tensor.dims == new.tensor.dims


def _digest(model: Model, tensor: TensorProto) -> bytes | None:
    if (chunks := raw_chunks(model, tensor)) is None:
        return None
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()
