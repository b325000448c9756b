"""A model's local functions, and how large they grow when every call is expanded."""

from collections.abc import Iterable, Sized

from onnxlint.model.errors import MAX_SCOPE_DEPTH, GraphSizeBudget, LimitError
from onnxlint.model.model import Model
from onnxlint.model.proto import AttributeProto, FunctionProto, GraphProto, NodeProto
from onnxlint.model.walk import subgraphs

FunctionKey = tuple[str, str, str]
# How many nodes the calls may stand for. A kilobyte of them with a fault in each then takes a few seconds, and a real
# model, whose every call has weights or at least a line of its own, stays far below.
FREE_NODES = 5_000
NODES_PER_BYTE = 12
MOST_NODES = 500_000  # about 700 MB
# Each call costs as much as its body holds, so what else it holds is weighed in nodes.
_SCOPE_WEIGHT = 2
_ENTRIES_PER_NODE = 8
_BYTES_PER_NODE = 1024


def nesting_depth_error() -> LimitError:
    """The error for a model whose calls and subgraphs nest too deep."""
    return LimitError(f"nests function calls and subgraphs more than {MAX_SCOPE_DEPTH} deep")


def function_key(proto: FunctionProto | NodeProto) -> FunctionKey:
    """The domain, name and overload that identify a function, or the one that a node calls."""
    return proto.domain, proto.name if isinstance(proto, FunctionProto) else proto.op_type, proto.overload


def graph_size_budget_cost(graph: GraphProto) -> int:
    """Count a graph's nodes, initializers and declarations, plus a fixed cost for the graph itself.

    The count is checked against the limit that the file's size sets.
    """
    return (
        1
        + _SCOPE_WEIGHT
        + _count_inputs_and_initializers(graph)
        + _total_length(graph.node, graph.value_info, graph.output)
    )


def _count_inputs_and_initializers(graph: GraphProto) -> int:
    return _total_length(graph.input, graph.initializer, graph.sparse_initializer)


def _total_length(*lists: Sized) -> int:
    return sum(map(len, lists))


class LocalFunctions:
    """A model's local functions, by domain, name and overload.

    The constructor raises `LimitError` if inlining all calls would give too many nodes.
    """

    def __init__(self, model: Model) -> None:
        self.by_key = {function_key(function): function for function in model.proto.functions}
        self.recursive: set[FunctionKey] = set()
        self._imports = len(model.proto.opset_import)
        self._sizes: dict[FunctionKey, int | None] = {}
        self._budget = GraphSizeBudget(model.file_size_for_entry_budget)
        self._most = min(FREE_NODES + NODES_PER_BYTE * model.file_size_for_entry_budget, MOST_NODES)
        # Counted before anything is built: a few kilobytes can stand for billions of nodes.
        if self.by_key:
            self._cost_with_calls_expanded(model.proto.graph.node, 0, is_called=False)

    def _cost_with_calls_expanded(self, nodes: Iterable[NodeProto], depth: int, *, is_called: bool) -> int:
        """Estimate how many nodes `nodes` would amount to if every function call were inlined.

        `is_called` says that `nodes` lie in a function's body. If it is false, only the expansions of their calls are
        counted. Raises `LimitError` if the estimate or the nesting passes its limit.
        """
        if depth > MAX_SCOPE_DEPTH:
            raise nesting_depth_error()
        size = 0
        for node in nodes:
            self._budget.spend(1 + len(node.attribute))
            size += self._call_cost_in_nodes(function_key(node), depth)
            if is_called:
                size += max(len(node.output), 1) + _total_length(node.input, node.attribute) // _ENTRIES_PER_NODE
            for attribute in node.attribute:
                size += self._attribute_cost_in_nodes(attribute, depth, is_called=is_called)
            if size > self._most:
                raise LimitError(f"has function calls that stand for more than {self._most:,} nodes")
        return size

    def _attribute_cost_in_nodes(self, attribute: AttributeProto, depth: int, *, is_called: bool) -> int:
        self._budget.spend(len(attribute.graphs))
        own, nested = _total_length(attribute.tensors, attribute.sparse_tensors), 0
        for graph in subgraphs(attribute):
            own += (
                _SCOPE_WEIGHT
                + _count_inputs_and_initializers(graph)
                + _total_length(graph.output, graph.value_info) // _ENTRIES_PER_NODE
            )
            nested += self._cost_with_calls_expanded(graph.node, depth + 1, is_called=is_called)
        return nested + own if is_called else nested

    def _call_cost_in_nodes(self, key: FunctionKey, depth: int) -> int:
        if (function := self.by_key.get(key)) is None:
            return 0
        if key not in self._sizes:
            self._sizes[key] = None
            self._sizes[key] = self._call_overhead_in_nodes(function) + self._cost_with_calls_expanded(
                function.node, depth + 1, is_called=True
            )
        if self._sizes[key] is None:
            self.recursive.add(key)
        return self._sizes[key] or 0

    def _call_overhead_in_nodes(self, function: FunctionProto) -> int:
        """The cost of building one call of the function, without its body's nodes, counted in nodes."""
        entries = self._imports + _total_length(function.output, function.attribute_proto, function.opset_import)
        return (
            _SCOPE_WEIGHT + len(function.input) + entries // _ENTRIES_PER_NODE + function.ByteSize() // _BYTES_PER_NODE
        )
