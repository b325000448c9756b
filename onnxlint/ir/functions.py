"""A model's local functions, and how large they grow when every call is expanded."""

from collections.abc import Iterable, Sized

from onnxlint.model.errors import MAX_NODES, MAX_SCOPE_DEPTH, LimitError, too_many_nodes
from onnxlint.model.proto import FunctionProto, ModelProto, NodeProto
from onnxlint.model.walk import subgraphs

Key = tuple[str, str, str]
# Each call costs as much as its body holds, so this many of anything else weigh as much as a node.
_ENTRIES_PER_NODE = 8
_BYTES_PER_NODE = 1024


def too_nested() -> LimitError:
    return LimitError(f"nests function calls and subgraphs more than {MAX_SCOPE_DEPTH} deep")


def key_of(proto: FunctionProto | NodeProto) -> Key:
    return proto.domain, proto.name if isinstance(proto, FunctionProto) else proto.op_type, proto.overload


def _weight(*lists: Sized) -> int:
    return sum(map(len, lists)) // _ENTRIES_PER_NODE


class Functions:
    def __init__(self, model: ModelProto) -> None:
        self.by_key = {key_of(function): function for function in model.functions}
        self.recursive: set[Key] = set()
        self._imports = len(model.opset_import)
        self._sizes: dict[Key, int | None] = {}
        # Counted before anything is built: a few kilobytes can stand for billions of nodes.
        if self.by_key:
            self._size(model.graph.node, 0)

    def _size(self, nodes: Iterable[NodeProto], depth: int) -> int:
        if depth > MAX_SCOPE_DEPTH:
            raise too_nested()
        size = 0
        for node in nodes:
            size += 1 + _weight(node.input, node.output, node.attribute) + self._call_size(key_of(node), depth)
            for attribute in node.attribute:
                size += _weight(attribute.tensors, attribute.sparse_tensors)
                for graph in subgraphs(attribute):
                    size += _weight(graph.input, graph.output, graph.value_info)
                    size += _weight(graph.initializer, graph.sparse_initializer)
                    size += 1 + self._size(graph.node, depth + 1)
            if size > MAX_NODES:
                raise too_many_nodes()
        return size

    def _call_size(self, key: Key, depth: int) -> int:
        if (function := self.by_key.get(key)) is None:
            return 0
        if key not in self._sizes:
            self._sizes[key] = None
            own = _weight(function.input, function.output, function.attribute_proto, function.opset_import)
            own += self._imports // _ENTRIES_PER_NODE + function.ByteSize() // _BYTES_PER_NODE
            self._sizes[key] = own + self._size(function.node, depth + 1)
        if self._sizes[key] is None:
            self.recursive.add(key)
        return self._sizes[key] or 0
