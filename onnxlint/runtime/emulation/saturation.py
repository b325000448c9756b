"""Compute, bit for bit, what saturation on x86 without VNNI adds to the sums of an integer product.

Only the pairs of weights that can saturate are multiplied out. What is clipped off each is then summed by channel.
"""

import math
from typing import NamedTuple

import numpy as np

from onnxlint.analysis.facts.quantized.products import Product
from onnxlint.analysis.facts.quantized.quantizers import float_op
from onnxlint.analysis.facts.quantized.saturation import kernel_matrices, saturating_pairs
from onnxlint.analysis.facts.quantized.weights import Array, QuantizedWeights
from onnxlint.ir.graph import Node
from onnxlint.model.dtypes import INT_RANGES
from onnxlint.model.proto import GraphProto
from onnxlint.runtime.emulation.builder import Builder

_PAIRS_AT_ONCE = 4096  # each takes a few numbers for every position of the data
_FIRST_OPSET_WITH_CUMSUM = 11


class SaturatingPairs(NamedTuple):
    """The pairs of adjacent weights in one product whose sum can saturate int16, sorted by output channel."""

    node: Node
    shape: tuple[int, ...]  # of the weights
    channel_count: int
    channels: Array
    terms: Array  # [2, pairs]: which of the data's numbers each weight is multiplied by
    weights: Array  # [2, pairs]

    @property
    def _is_conv(self) -> bool:
        return float_op(self.node) == "Conv"

    def excess(self, builder: Builder, graph: GraphProto, data: str, zero_point: str) -> str:
        """Add nodes that give the saturated sums minus the exact ones. `data` and `zero_point` are uint8 in float32."""
        if self._is_conv:
            data = self._im2col(builder, graph, data, zero_point)
        total = None
        for start in range(0, len(self.channels), _PAIRS_AT_ONCE):
            part = self._excess_of(builder, graph, data, slice(start, start + _PAIRS_AT_ONCE))
            total = builder.node(graph, "Add", total, part) if total else part
        return builder.cast(graph, total or "", "float32")

    def _im2col(self, builder: Builder, graph: GraphProto, data: str, zero_point: str) -> str:
        """Add an im2col of the data, with one channel for each input channel and position in the kernel."""
        kernel, groups = self.shape[2:], self.shape[1] * self.node.integer("group", 1)
        picks = np.tile(np.eye(math.prod(kernel)), (groups, 1)).reshape(-1, 1, *kernel)
        centred = builder.node(graph, "Sub", data, zero_point)  # since padding holds the zero point
        patches = builder.node(graph, "Conv", centred, builder.array(graph, picks, "float32"), group=groups)
        for name in ("auto_pad", "dilations", "pads", "strides"):
            if attribute := self.node.attribute(name):
                graph.node[-1].attribute.append(attribute)
                graph.node[-1].attribute[-1].name = name
        return builder.node(graph, "Add", patches, zero_point)

    def _excess_of(self, builder: Builder, graph: GraphProto, data: str, pairs: slice) -> str:
        axis, later_axes = (1, len(self.shape) - 2) if self._is_conv else (-1, 0)

        def op(name: str, *inputs: str) -> str:
            return builder.node(graph, name, *inputs)

        def gather(name: str, indices: Array) -> str:
            return builder.node(graph, "Gather", name, builder.array(graph, indices, "int32"), axis=axis)

        # A first pair of zeros starts the running sum at 0.
        terms, weights = (np.pad(array[:, pairs], ((0, 0), (1, 0))) for array in (self.terms, self.weights))
        factors = (builder.array(graph, row.reshape(-1, *[1] * later_axes), "float32") for row in weights)
        sums = op("Add", *(op("Mul", gather(data, row), factor) for row, factor in zip(terms, factors, strict=True)))
        low, high = (builder.array(graph, np.array(limit), "float32") for limit in INT_RANGES["int16"])
        clipped_off = builder.cast(graph, op("Sub", op("Clip", sums, low, high), sums), "float64")
        running = op("CumSum", clipped_off, builder.array(graph, np.array(axis), "int32"))
        borders = np.searchsorted(self.channels[pairs], np.arange(self.channel_count + 1))
        return op("Sub", gather(running, borders[1:]), gather(running, borders[:-1]))


def risks(product: Product, weights: QuantizedWeights) -> SaturatingPairs | None:
    """Find the pairs of a product's weights that can saturate. None if there are none, or the op cannot be emulated."""
    node, op = product.node, float_op(product.node)
    has_cumsum = node.scope.opsets.get("", 0) >= _FIRST_OPSET_WITH_CUMSUM
    if not has_cumsum or node.integer("transA") or node.integer("channels_last"):
        return None
    shape = tuple(size or 0 for size in weights.parameters.shape(product.weights.integers) or ())
    is_plain = op == "Conv" or (op in ("MatMul", "Gemm") and len(shape) == 2)
    if not is_plain or (matrices := kernel_matrices(product, weights)) is None:
        return None
    matrices = matrices.reshape(-1, *matrices.shape[-2:])
    by_column = saturating_pairs(matrices).swapaxes(1, 2)
    groups, columns, pairs = np.unravel_index(np.flatnonzero(by_column), by_column.shape)  # `nonzero` is far slower
    if not pairs.size:
        return None
    rows = np.stack([2 * pairs, 2 * pairs + 1])
    terms = rows
    if op == "Conv":
        place, channel = np.divmod(rows, shape[1])
        terms = (groups * shape[1] + channel) * math.prod(shape[2:]) + place
    per_group = matrices.shape[-1]
    channels = groups * per_group + columns
    return SaturatingPairs(node, shape, len(matrices) * per_group, channels, terms, matrices[groups, rows, columns])
