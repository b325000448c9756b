"""Reduce each value to its peak inside the graph, so that no activation is kept or copied.

The peaks of a graph form one vector. A subgraph returns its own as an extra output, and the node that owns it takes
the largest over all its trips.
"""

import math
from typing import NamedTuple

from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import CODES
from onnxlint.model.proto import GraphProto, NodeProto
from onnxlint.runtime.emulation.builder import GraphBuilder

_FIRST_OPSET_WITH_WHERE = 9
_FIRST_OPSET_WITH_SEQUENCES = 11
_PER_SCAN_OUTPUT = ("scan_output_axes", "scan_output_directions")


class KernelInternalValueKey(NamedTuple):
    """A key for a number to be measured inside an op's kernel, such as its running sum.

    `value` is the op's output, and `what` says which number is meant.
    """

    value: Value
    what: str = "sum"  # the largest that the kernel holds; or "count", of its terms; or an observer's own word


class MaxAbsVector(NamedTuple):
    """A vector in the emulated graph that holds the largest magnitude of each of the measured `values`."""

    name: str  # of a float32 vector
    values: list[Value | KernelInternalValueKey]  # what its elements belong to


class _Extremes(NamedTuple):
    """The names of two scalars in the emulated graph: a measured value's maximum and minimum."""

    value: Value | KernelInternalValueKey
    high: str
    low: str


class MaxAbsProbes:
    """Adds the nodes that record the largest magnitude of each watched value in one graph."""

    def __init__(self, builder: GraphBuilder, graph: GraphProto) -> None:
        self.builder, self.graph = builder, graph
        self._parts: list[MaxAbsVector] = []
        self._extremes: list[_Extremes] = []  # that are in none of the parts yet
        self._constants: list[str] = []

    def add_probe(self, value: Value | KernelInternalValueKey, name: str, *, skips_infinities: bool) -> None:
        """Add nodes that record a value's largest magnitude.

        With `skips_infinities`, infinities and NaN are ignored, which takes memory for three more copies of the value.
        """
        add, graph = self.builder.add_node, self.graph
        if skips_infinities and self.builder.opset >= _FIRST_OPSET_WITH_WHERE:
            infinity, zero = self._infinity_and_zero()
            name = add(graph, "Where", add(graph, "Less", add(graph, "Abs", name), infinity), name, zero)
        high, low = (add(graph, op, name, keepdims=0) for op in ("ReduceMax", "ReduceMin"))
        self._extremes.append(_Extremes(value, high, low))

    def add_concat_of_maxima(self) -> MaxAbsVector | None:
        """Add a Concat that joins all probes' largest magnitudes into one vector; None if there are no probes."""
        self._add_vector_from_extremes()
        if not self._parts:
            return None
        name = self.builder.add_node(self.graph, "Concat", *(part.name for part in self._parts), axis=0)
        return MaxAbsVector(name, [value for part in self._parts for value in part.values])

    def add_outputs_for_subgraph_maxima(self, owner: NodeProto, bodies: dict[str, MaxAbsVector]) -> None:
        """Give an If, Loop or Scan extra outputs for the largest magnitudes recorded in its subgraphs.

        `owner` is that node. `bodies` maps the name of each subgraph attribute to that subgraph's vector of magnitudes.
        """
        for role, peaks in bodies.items():
            self._add_vector_from_extremes()  # which keeps the values in the graph's order
            for attribute in owner.attribute:
                if attribute.HasField("g"):
                    name = (
                        peaks.name if attribute.name == role else self._add_zero_vector(attribute.g, len(peaks.values))
                    )
                    attribute.g.output.add(name=name).type.tensor_type.elem_type = CODES["float32"]
                    attribute.g.output[-1].type.tensor_type.shape.dim.add(dim_value=len(peaks.values))
                elif attribute.name in _PER_SCAN_OUTPUT:
                    attribute.ints.append(0)
            owner.output.append(self.builder.new_value_name())
            self._parts.append(
                MaxAbsVector(self._add_max_over_iterations(owner.output[-1], len(peaks.values)), peaks.values)
            )

    def _add_vector_from_extremes(self) -> None:
        """Turn the maxima and minima so far into one vector of magnitudes.

        Doing that for all at once spares three nodes for each value, and a session takes time to load by its nodes.
        """
        if not self._extremes:
            return
        add, graph = self.builder.add_node, self.graph
        highs = self._add_stack([each.high for each in self._extremes])
        lows = self._add_stack([each.low for each in self._extremes])
        magnitudes = add(graph, "Max", highs, add(graph, "Neg", lows))
        self._parts.append(MaxAbsVector(magnitudes, [each.value for each in self._extremes]))
        self._extremes = []

    def _add_stack(self, scalars: list[str]) -> str:
        """Add nodes that join scalars into a vector."""
        add, graph = self.builder.add_node, self.graph
        if self.builder.opset < _FIRST_OPSET_WITH_SEQUENCES:
            return add(graph, "Concat", *(add(graph, "Unsqueeze", name, axes=[0]) for name in scalars), axis=0)
        return add(graph, "ConcatFromSequence", add(graph, "SequenceConstruct", *scalars), axis=0, new_axis=1)

    def _add_zero_vector(self, graph: GraphProto, size: int) -> str:
        """Add a vector of zeros, which one branch of an If returns in place of the other branch's measurements."""
        return self.builder.add_node(graph, "Identity", self.builder.add_constant(graph, "float32", [0] * size))

    def _add_max_over_iterations(self, name: str, size: int) -> str:
        builder, graph = self.builder, self.graph
        rows = builder.add_node(graph, "Reshape", name, builder.add_constant(graph, "int64", [-1, size]))
        # A Loop may make no trip at all.
        rows = builder.add_node(
            graph, "Concat", rows, builder.add_constant(graph, "float32", [0] * size, [1, size]), axis=0
        )
        return builder.add_reduction(graph, "ReduceMax", rows, 0, keepdims=0)

    def _infinity_and_zero(self) -> list[str]:
        if not self._constants:
            self._constants = [
                self.builder.add_constant(self.graph, "float32", [number], []) for number in (math.inf, 0)
            ]
        return self._constants
