"""Compute with a large 16-bit weight without ever holding all of it in float32.

An embedding table, and the output layer that often shares it, can be most of a model.
"""

import math
from typing import NamedTuple

from onnxlint.ir.graph import Node
from onnxlint.model.dtypes import CODES
from onnxlint.model.proto import GraphProto
from onnxlint.runtime.emulation.builder import Builder

# The ops that this module can emulate on a weight that stays in 16 bits.
OPS = frozenset({"Identity", "Cast", "Transpose", "Gather", "MatMul", "Gemm"})
MOST_WIDENED = 1 << 23  # elements at a time: 32 MiB in float32, and still an efficient product
_FIRST_OPSET_WITH_SLICE_INPUTS = 10


class HalfWeight(NamedTuple):
    """A large weight that the emulation keeps in 16 bits, and widens only where it is read."""

    name: str
    dims: tuple[int, ...]
    is_transposed: bool = False  # a matrix whose readers see its two axes swapped

    def widened(self, builder: Builder, graph: GraphProto) -> str:
        """Add nodes that give the whole weight in float32."""
        wide = builder.cast(graph, self.name, "float32")
        return builder.node(graph, "Transpose", wide) if self.is_transposed else wide

    def moved_by(self, node: Node) -> "HalfWeight | None":
        """The weight as it comes out of an Identity, a Cast to float32 or a Transpose; None for any other node."""
        if node.op == "Identity" or (node.op == "Cast" and node.integer("to") == CODES["float32"]):
            return self
        order = node.attribute("perm")
        swaps = node.op == "Transpose" and len(self.dims) == 2 and (order is None or list(order.ints) == [1, 0])
        return self._replace(is_transposed=not self.is_transposed) if swaps else None


def lookup(builder: Builder, graph: GraphProto, node: Node, table: HalfWeight, indices: str) -> str:
    """Add a Gather on a 16-bit table, and widen only the rows that it picks."""
    return builder.cast(graph, builder.node(graph, "Gather", table.name, indices, axis=node.integer("axis")), "float32")


def needs_slices(builder: Builder, node: Node, weight: HalfWeight) -> bool:
    """Whether the node is a plain product, and its second operand too large to widen at once."""
    scales = (node.attribute(name) for name in ("alpha", "beta"))
    is_plain = not node.integer("transA") and all(scale is None or scale.f == 1 for scale in scales)
    is_large = len(weight.dims) == 2 and math.prod(weight.dims) > MOST_WIDENED
    return node.op in ("MatMul", "Gemm") and is_plain and is_large and builder.opset >= _FIRST_OPSET_WITH_SLICE_INPUTS


def product(builder: Builder, graph: GraphProto, node: Node, data: str, weight: HalfWeight, bias: str) -> str:
    """Add a MatMul or Gemm that widens its weight a few columns at a time."""
    is_transposed = weight.is_transposed != bool(node.integer("transB"))
    axis = 0 if is_transposed else 1
    step = max(MOST_WIDENED // weight.dims[1 - axis], 1)
    parts = []
    for start in range(0, weight.dims[axis], step):
        limits = [builder.constant(graph, "int64", [number]) for number in (start, start + step, axis)]
        piece = HalfWeight(builder.node(graph, "Slice", weight.name, *limits), (), is_transposed)
        parts.append(builder.node(graph, "MatMul", data, piece.widened(builder, graph)))
    result = builder.node(graph, "Concat", *parts, axis=-1)
    return builder.node(graph, "Add", result, bias) if bias else result
