"""Compute with a large 16-bit weight without ever holding all of it in float32.

An embedding table, and the output layer that often shares it, can be most of a model.
"""

import math
from typing import NamedTuple

from onnxlint.ir.graph import Node
from onnxlint.model.dtypes import CODES
from onnxlint.model.proto import GraphProto
from onnxlint.runtime.emulation.builder import GraphBuilder

# The ops that this module can emulate on a weight that stays in 16 bits.
OPS = frozenset({"Identity", "Cast", "Transpose", "Gather", "MatMul", "Gemm"})
MOST_WIDENED = 1 << 23  # elements at a time: 32 MiB in float32, and still an efficient product
_FIRST_OPSET_WITH_SLICE_INPUTS = 10


class LargeHalfWeight(NamedTuple):
    """A large weight that the emulation keeps in 16 bits, and widens only where it is read."""

    name: str
    dims: tuple[int, ...]
    is_transposed: bool = False  # a matrix whose readers see its two axes swapped

    def add_cast_to_float32(self, builder: GraphBuilder, graph: GraphProto) -> str:
        """Add nodes that give the whole weight in float32."""
        wide = builder.add_cast(graph, self.name, "float32")
        return builder.add_node(graph, "Transpose", wide) if self.is_transposed else wide

    def after_pass_through_node(self, node: Node) -> "LargeHalfWeight | None":
        """The weight as it comes out of an Identity, a Cast to float32 or a Transpose; None for any other node."""
        if node.op == "Identity" or (node.op == "Cast" and node.int_attribute("to") == CODES["float32"]):
            return self
        order = node.attribute("perm")
        swaps = node.op == "Transpose" and len(self.dims) == 2 and (order is None or list(order.ints) == [1, 0])
        return self._replace(is_transposed=not self.is_transposed) if swaps else None


def add_gather_from_half_table(
    builder: GraphBuilder, graph: GraphProto, node: Node, table: LargeHalfWeight, indices: str
) -> str:
    """Add a Gather on a 16-bit table, and widen only the rows that it picks."""
    return builder.add_cast(
        graph, builder.add_node(graph, "Gather", table.name, indices, axis=node.int_attribute("axis")), "float32"
    )


def needs_sliced_matmul(builder: GraphBuilder, node: Node, weight: LargeHalfWeight) -> bool:
    """Whether the node is a plain MatMul or Gemm whose weight is too large to widen at once."""
    scales = (node.attribute(name) for name in ("alpha", "beta"))
    is_plain = not node.int_attribute("transA") and all(scale is None or scale.f == 1 for scale in scales)
    is_large = len(weight.dims) == 2 and math.prod(weight.dims) > MOST_WIDENED
    return node.op in ("MatMul", "Gemm") and is_plain and is_large and builder.opset >= _FIRST_OPSET_WITH_SLICE_INPUTS


def add_sliced_matmul(
    builder: GraphBuilder, graph: GraphProto, node: Node, data: str, weight: LargeHalfWeight, bias: str
) -> str:
    """Add a MatMul or Gemm that widens its weight a few columns at a time."""
    is_transposed = weight.is_transposed != bool(node.int_attribute("transB"))
    axis = 0 if is_transposed else 1
    step = max(MOST_WIDENED // weight.dims[1 - axis], 1)
    parts = []
    for start in range(0, weight.dims[axis], step):
        limits = [builder.add_constant(graph, "int64", [number]) for number in (start, start + step, axis)]
        piece = LargeHalfWeight(builder.add_node(graph, "Slice", weight.name, *limits), (), is_transposed)
        parts.append(builder.add_node(graph, "MatMul", data, piece.add_cast_to_float32(builder, graph)))
    result = builder.add_node(graph, "Concat", *parts, axis=-1)
    return builder.add_node(graph, "Add", result, bias) if bias else result
