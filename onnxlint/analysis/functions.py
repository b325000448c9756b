"""A model's local functions, and how large they grow when every call is expanded."""

from collections.abc import Iterable

from onnxlint.model.errors import MAX_NODES, MAX_SCOPE_DEPTH, LimitError, too_many_nodes
from onnxlint.model.proto import FunctionProto, ModelProto, NodeProto

Key = tuple[str, str, str]


def too_nested() -> LimitError:
    return LimitError(f"nests function calls and subgraphs more than {MAX_SCOPE_DEPTH} deep")


def key_of(proto: FunctionProto | NodeProto) -> Key:
    return proto.domain, proto.name if isinstance(proto, FunctionProto) else proto.op_type, proto.overload


class Functions:
    def __init__(self, model: ModelProto) -> None:
        self.by_key = {key_of(function): function for function in model.functions}
        self.recursive: set[Key] = set()
        self._sizes: dict[Key, int | None] = {}
        # Counted before anything is built: a few kilobytes can stand for billions of nodes.
        if self.by_key:
            self._size(model.graph.node, 0)

    def _size(self, nodes: Iterable[NodeProto], depth: int) -> int:
        if depth > MAX_SCOPE_DEPTH:
            raise too_nested()
        size = 0
        for node in nodes:
            size += 1 + (len(node.input) + len(node.output)) // 8 + self._call_size(key_of(node), depth)
            for attribute in node.attribute:
                for graph in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
                    size += 1 + (len(graph.input) + len(graph.initializer) + len(graph.output)) // 8
                    size += self._size(graph.node, depth + 1)
            if size > MAX_NODES:
                raise too_many_nodes()
        return size

    def _call_size(self, key: Key, depth: int) -> int:
        if (function := self.by_key.get(key)) is None:
            return 0
        if key not in self._sizes:
            self._sizes[key] = None
            ports = len(function.input) + len(function.output)
            self._sizes[key] = ports // 8 + self._size(function.node, depth + 1)
        if self._sizes[key] is None:
            self.recursive.add(key)
        return self._sizes[key] or 0
