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


class MaxAbsProbes:
    """Adds the nodes that record the largest magnitude of each watched value in one graph."""

    def __init__(self, builder: GraphBuilder, graph: GraphProto) -> None:
        self.builder, self.graph = builder, graph
        self._parts: list[MaxAbsVector] = []
        self._constants: list[str] = []

    def add_probe(self, value: Value | KernelInternalValueKey, name: str, *, skips_infinities: bool) -> None:
        """Add nodes that record a value's largest magnitude.

        With `skips_infinities`, infinities and NaN are ignored, which takes memory for three more copies of the value.
        """
        add, graph = self.builder.add_node, self.graph
        infinity, zero, vector = self._shared_probe_constants()
        if skips_infinities and self.builder.opset >= _FIRST_OPSET_WITH_WHERE:
            name = add(graph, "Where", add(graph, "Less", add(graph, "Abs", name), infinity), name, zero)
        high, low = (add(graph, op, name, keepdims=0) for op in ("ReduceMax", "ReduceMin"))
        self._parts.append(
            MaxAbsVector(add(graph, "Reshape", add(graph, "Max", high, add(graph, "Neg", low)), vector), [value])
        )

    def add_concat_of_maxima(self) -> MaxAbsVector | None:
        """Add a Concat that joins all probes' largest magnitudes into one vector; None if there are no probes."""
        if not self._parts:
            return None
        name = self.builder.add_node(self.graph, "Concat", *(part.name for part in self._parts), axis=0)
        return MaxAbsVector(name, [value for part in self._parts for value in part.values])

    def add_outputs_for_subgraph_maxima(self, owner: NodeProto, bodies: dict[str, MaxAbsVector]) -> None:
        """Give an If, Loop or Scan extra outputs for the largest magnitudes recorded in its subgraphs.

        `owner` is that node. `bodies` maps the name of each subgraph attribute to that subgraph's vector of magnitudes.
        """
        for role, peaks in bodies.items():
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

    def _shared_probe_constants(self) -> list[str]:
        if not self._constants:
            self._constants = [
                self.builder.add_constant(self.graph, "float32", [number], []) for number in (math.inf, 0)
            ]
            self._constants.append(self.builder.add_constant(self.graph, "int64", [1]))
        return self._constants
