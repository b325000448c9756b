"""Find the nodes that are on the CPU by design, in a session whose first provider is an accelerator.

ONNX Runtime keeps the result of Shape on the CPU, and may move a reader there too if that saves a copy (its
`GetCpuPreferredNodes`). It also computes at load what depends on constants alone. Neither is a fallback.
"""

from collections.abc import Callable
from math import prod

from onnxlint.analysis.targets.decisions import NodePlacement
from onnxlint.ir.graph import Node, Scope, Value
from onnxlint.ir.types import TypeTable
from onnxlint.ops import traits

_MOST_ELEMENTS = 100  # of a constant that counts as small; ONNX Runtime's own figure
# A node that reads one of these types stays on the accelerator.
_SLOW_ON_CPU = ("float16", "bfloat16", "float8", "float4")


class CpuPlacementPass:
    """Finds the nodes that ONNX Runtime moves to the CPU to follow their inputs, or computes once at load.

    It updates `node_placements` in place. A node that is not in that dict runs on the accelerator.
    """

    def __init__(
        self,
        node_placements: dict[Node, NodePlacement],
        types: TypeTable,
        is_foldable: Callable[[Node], bool],
        *,
        moves_readers: bool,
    ) -> None:
        self._node_placements, self._types, self._is_foldable = node_placements, types, is_foldable
        self._moves_readers = moves_readers
        self._sources: dict[Value, Value] = {}  # calls are inlined, so what passes through one is one value
        self._constants: set[Value] = set()  # known at load
        self._sizes: set[Value] = set()  # computed on the CPU from sizes and constants alone
        self._on_cpu: set[Value] = set()  # as far as ONNX Runtime looks: downstream of a Shape
        self._after_fallback: set[Value] = set()  # those of them that are there because of a fallback

    def revise_placements(self, scope: Scope) -> None:
        """Update where each node of a graph runs, in execution order, including subgraphs and called functions."""
        node_placements, constants = self._node_placements, self._constants
        on_cpu, sources = self._on_cpu, self._sources
        constants.update(value for value in scope.initializers if not value.is_input)  # or a caller can replace it
        for node in scope.nodes:
            if node.is_call:
                self._place_function_body(node)
                continue
            inputs = [sources.get(value, value) for value in node.inputs] if sources else node.inputs
            if node.op in traits.IGNORES_TYPE:  # an accelerator's kernels for these give their result on the CPU
                self._place_shape_op(node, inputs)
            elif not on_cpu.isdisjoint(inputs):
                if self._moves_readers or node in node_placements:
                    self._place_reader_of_cpu_value(node, inputs)
            elif node.op == "Constant":
                constants.update(node.outputs)
            elif inputs and inputs[0] in constants:
                self._mark_folded_if_constant(node, inputs)
            if node.bodies:
                for body in node.bodies.values():
                    self.revise_placements(body)

    def _place_function_body(self, call: Node) -> None:
        for body in call.bodies.values():
            self._record_value_aliases(call.inputs, body.inputs)
            self.revise_placements(body)
            self._record_value_aliases(body.exit.inputs, call.outputs)

    def _record_value_aliases(self, given: list[Value], taken: list[Value]) -> None:
        for source, value in zip(given, taken, strict=False):
            self._sources[value] = self._sources.get(source, source)

    def _place_shape_op(self, node: Node, inputs: list[Value]) -> None:
        self._sizes.update(node.outputs)
        self._on_cpu.update(node.outputs)
        where = self._node_placements.get(node)
        # Without a kernel for its type, a tensor is measured on the CPU. That is free if it is there anyway.
        is_free = where is NodePlacement.FALLBACK and all(map(self._is_produced_off_accelerator, inputs))
        if is_free or (where is None and self._ort_prefers_cpu(node, inputs)):
            self._node_placements[node] = NodePlacement.SHAPE

    def _is_produced_off_accelerator(self, value: Value) -> bool:
        return value.node is None or value in self._constants or value.node in self._node_placements

    def _mark_folded_if_constant(self, node: Node, inputs: list[Value]) -> None:
        if all(value in self._constants or not value.name for value in inputs) and self._is_foldable(node):
            self._constants.update(node.outputs)
            if self._node_placements.get(node) is NodePlacement.FALLBACK:
                self._node_placements[node] = NodePlacement.FOLDED

    def _place_reader_of_cpu_value(self, node: Node, inputs: list[Value]) -> None:
        """Decide if a node with an input on the CPU runs there too, and record it as shape arithmetic or fallback."""
        where = self._node_placements.get(node)
        if where is not NodePlacement.FALLBACK and (where or not self._ort_prefers_cpu(node, inputs)):
            return
        self._on_cpu.update(node.outputs)
        if not node.bodies and all(map(self._is_shape_arithmetic_operand, inputs)):
            self._sizes.update(node.outputs)
            self._node_placements[node] = NodePlacement.SHAPE
        elif self._after_fallback.isdisjoint(inputs) and self._ort_prefers_cpu(node, inputs):
            self._node_placements[node] = NodePlacement.SHAPE
        else:
            self._after_fallback.update(node.outputs)
            self._node_placements[node] = NodePlacement.FALLBACK

    def _is_shape_arithmetic_operand(self, value: Value) -> bool:
        """Whether the value is computed from tensor shapes, or is a constant that shape arithmetic may use.

        Such a constant is small, or has type int64. An omitted optional input counts too.
        """
        if value in self._constants:
            return _is_small_constant(value) or self._types.intended(value) == "int64"
        return value in self._sizes or not value.name

    def _ort_prefers_cpu(self, node: Node, inputs: list[Value]) -> bool:
        """Whether ONNX Runtime puts the node on the CPU even if the accelerator has a kernel for it."""
        if not self._moves_readers:
            return False
        graph, on_cpu_from = node.scope.enclosing_graph, traits.op_record(node.op).on_cpu_from
        has_cpu_input = False
        for slot, value in enumerate(inputs):
            if (self._types.intended(value) or "").startswith(_SLOW_ON_CPU):
                return False
            is_local = value.scope.enclosing_graph is graph
            if self._is_small_initializer(value) or (is_local and value.is_input):
                continue
            if not is_local or value not in self._on_cpu or (on_cpu_from is not None and slot >= on_cpu_from):
                return False
            has_cpu_input = True
        return has_cpu_input

    def _is_small_initializer(self, value: Value) -> bool:
        return value in self._constants and value.producer_op in ("", "Constant") and _is_small_constant(value)


def _is_small_constant(constant: Value) -> bool:
    return constant.stored_tensor is None or prod(constant.stored_tensor.dims) <= _MOST_ELEMENTS
