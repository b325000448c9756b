"""Compute, bit for bit, the error that int16 saturation on x86 without VNNI adds to an integer product.

Only the pairs of weights that can saturate are multiplied out. What is clipped off each is then summed by channel.
"""

import math
from typing import NamedTuple

import numpy as np

from onnxlint.analysis.facts.quantized.products import QuantizedWeightOp
from onnxlint.analysis.facts.quantized.quantizers import equivalent_float_op
from onnxlint.analysis.facts.quantized.saturation import flag_saturating_weight_pairs, weights_as_u8s8_kernel_sums_them
from onnxlint.analysis.facts.quantized.weights import Array, QuantizedWeightReader
from onnxlint.ir.graph import Node
from onnxlint.model.dtypes import INT_RANGES
from onnxlint.model.proto import GraphProto
from onnxlint.runtime.emulation.builder import GraphBuilder

_PAIRS_AT_ONCE = 4096  # each takes a few numbers for every position of the data
_FIRST_OPSET_WITH_CUMSUM = 11


class SaturatingWeightPairs(NamedTuple):
    """The pairs of adjacent weights in a quantised MatMul or Conv that can saturate an int16 sum.

    x86 CPUs without VNNI add each two products in int16. The pairs are sorted by output channel.
    """

    node: Node
    shape: tuple[int, ...]  # of the weights
    channel_count: int
    channels: Array
    terms: Array  # [2, pairs]: which of the data's numbers each weight is multiplied by
    weights: Array  # [2, pairs]

    @property
    def _is_conv(self) -> bool:
        return equivalent_float_op(self.node) == "Conv"

    def add_saturation_error(self, builder: GraphBuilder, graph: GraphProto, data: str, zero_point: str) -> str:
        """Add nodes that compute the error from int16 saturation: the saturated sums minus the exact ones.

        `data` and `zero_point` name float32 tensors that hold uint8 numbers.
        """
        if self._is_conv:
            data = self._im2col(builder, graph, data, zero_point)
        total = None
        for start in range(0, len(self.channels), _PAIRS_AT_ONCE):
            part = self._add_saturation_error_of_pairs(builder, graph, data, slice(start, start + _PAIRS_AT_ONCE))
            total = builder.add_node(graph, "Add", total, part) if total else part
        return builder.add_cast(graph, total or "", "float32")

    def _im2col(self, builder: GraphBuilder, graph: GraphProto, data: str, zero_point: str) -> str:
        """Add an im2col of the data, with one channel for each input channel and position in the kernel."""
        kernel, groups = self.shape[2:], self.shape[1] * self.node.int_attribute("group", 1)
        picks = np.tile(np.eye(math.prod(kernel)), (groups, 1)).reshape(-1, 1, *kernel)
        centred = builder.add_node(graph, "Sub", data, zero_point)  # since padding holds the zero point
        patches = builder.add_node(
            graph, "Conv", centred, builder.add_array_constant(graph, picks, "float32"), group=groups
        )
        for name in ("auto_pad", "dilations", "pads", "strides"):
            if attribute := self.node.attribute(name):
                graph.node[-1].attribute.append(attribute)
                graph.node[-1].attribute[-1].name = name
        return builder.add_node(graph, "Add", patches, zero_point)

    def _add_saturation_error_of_pairs(self, builder: GraphBuilder, graph: GraphProto, data: str, pairs: slice) -> str:
        axis, later_axes = (1, len(self.shape) - 2) if self._is_conv else (-1, 0)

        def add_op(name: str, *inputs: str) -> str:
            return builder.add_node(graph, name, *inputs)

        def add_gather(name: str, indices: Array) -> str:
            return builder.add_node(
                graph, "Gather", name, builder.add_array_constant(graph, indices, "int32"), axis=axis
            )

        # A first pair of zeros starts the running sum at 0.
        terms, weights = (np.pad(array[:, pairs], ((0, 0), (1, 0))) for array in (self.terms, self.weights))
        factors = (builder.add_array_constant(graph, row.reshape(-1, *[1] * later_axes), "float32") for row in weights)
        sums = add_op(
            "Add", *(add_op("Mul", add_gather(data, row), factor) for row, factor in zip(terms, factors, strict=True))
        )
        low, high = (builder.add_array_constant(graph, np.array(limit), "float32") for limit in INT_RANGES["int16"])
        clipped_off = builder.add_cast(graph, add_op("Sub", add_op("Clip", sums, low, high), sums), "float64")
        running = add_op("CumSum", clipped_off, builder.add_array_constant(graph, np.array(axis), "int32"))
        borders = np.searchsorted(self.channels[pairs], np.arange(self.channel_count + 1))
        return add_op("Sub", add_gather(running, borders[1:]), add_gather(running, borders[:-1]))


def find_saturating_pairs(product: QuantizedWeightOp, weights: QuantizedWeightReader) -> SaturatingWeightPairs | None:
    """Find the pairs of adjacent weights in a quantised MatMul or Conv that can saturate an int16 sum.

    None if there are none, or if saturation cannot be emulated for this op.
    """
    node, op = product.node, equivalent_float_op(product.node)
    has_cumsum = node.scope.opsets.get("", 0) >= _FIRST_OPSET_WITH_CUMSUM
    if not has_cumsum or node.int_attribute("transA") or node.int_attribute("channels_last"):
        return None
    shape = tuple(size or 0 for size in weights.parameters.shape(product.weights.quantized_tensor) or ())
    is_plain = op == "Conv" or (op in ("MatMul", "Gemm") and len(shape) == 2)
    if not is_plain or (matrices := weights_as_u8s8_kernel_sums_them(product, weights)) is None:
        return None
    matrices = matrices.reshape(-1, *matrices.shape[-2:])
    by_column = flag_saturating_weight_pairs(matrices).swapaxes(1, 2)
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
    return SaturatingWeightPairs(
        node, shape, len(matrices) * per_group, channels, terms, matrices[groups, rows, columns]
    )
