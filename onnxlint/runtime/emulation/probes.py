"""Reduce each value to its peak inside the graph, so that no activation is kept or copied.

The peaks of a graph form one vector. A subgraph returns its own as an extra output, and the node that owns it takes
the largest over all its trips.
"""

import math
from typing import NamedTuple

from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import CODES
from onnxlint.model.proto import GraphProto, NodeProto
from onnxlint.runtime.emulation.builder import Builder

_FIRST_OPSET_WITH_WHERE = 9
_PER_SCAN_OUTPUT = ("scan_output_axes", "scan_output_directions")


class InnerQuantity(NamedTuple):
    """Identifies an intermediate number of the node that gives `value`, such as its inner sum, for probing."""

    value: Value
    what: str = "sum"  # the largest that the kernel holds; or "count", of its terms; or an observer's own word


class Peaks(NamedTuple):
    """A vector in the graph that holds the largest magnitude of each probed value."""

    name: str  # of a float32 vector
    values: list[Value | InnerQuantity]  # what its elements belong to


class Probes:
    """Adds the nodes that record the largest magnitude of each watched value in one graph."""

    def __init__(self, builder: Builder, graph: GraphProto) -> None:
        self.builder, self.graph = builder, graph
        self._parts: list[Peaks] = []
        self._constants: list[str] = []

    def watch(self, value: Value | InnerQuantity, name: str, *, skips_infinities: bool) -> None:
        """Record a value's largest magnitude. Skipping infinities and NaN costs three copies of the value."""
        add, graph = self.builder.node, self.graph
        infinity, zero, vector = self._shared_constants()
        if skips_infinities and self.builder.opset >= _FIRST_OPSET_WITH_WHERE:
            name = add(graph, "Where", add(graph, "Less", add(graph, "Abs", name), infinity), name, zero)
        high, low = (add(graph, op, name, keepdims=0) for op in ("ReduceMax", "ReduceMin"))
        self._parts.append(
            Peaks(add(graph, "Reshape", add(graph, "Max", high, add(graph, "Neg", low)), vector), [value])
        )

    def concatenated_peaks(self) -> Peaks | None:
        """Concatenate the peaks recorded so far into one vector; None if there are none."""
        if not self._parts:
            return None
        name = self.builder.node(self.graph, "Concat", *(part.name for part in self._parts), axis=0)
        return Peaks(name, [value for part in self._parts for value in part.values])

    def collect(self, owner: NodeProto, bodies: dict[str, Peaks]) -> None:
        """Have the node that was added last return the peaks of its subgraphs, which are keyed by attribute."""
        for role, peaks in bodies.items():
            for attribute in owner.attribute:
                if attribute.HasField("g"):
                    name = peaks.name if attribute.name == role else self._zeros(attribute.g, len(peaks.values))
                    attribute.g.output.add(name=name).type.tensor_type.elem_type = CODES["float32"]
                    attribute.g.output[-1].type.tensor_type.shape.dim.add(dim_value=len(peaks.values))
                elif attribute.name in _PER_SCAN_OUTPUT:
                    attribute.ints.append(0)
            owner.output.append(self.builder.fresh())
            self._parts.append(Peaks(self._max_over_trips(owner.output[-1], len(peaks.values)), peaks.values))

    def _zeros(self, graph: GraphProto, size: int) -> str:
        """Add a vector of zeros, which one branch of an If returns in place of the other's peaks."""
        return self.builder.node(graph, "Identity", self.builder.constant(graph, "float32", [0] * size))

    def _max_over_trips(self, name: str, size: int) -> str:
        builder, graph = self.builder, self.graph
        rows = builder.node(graph, "Reshape", name, builder.constant(graph, "int64", [-1, size]))
        # A Loop may make no trip at all.
        rows = builder.node(graph, "Concat", rows, builder.constant(graph, "float32", [0] * size, [1, size]), axis=0)
        return builder.reduce(graph, "ReduceMax", rows, 0, keepdims=0)

    def _shared_constants(self) -> list[str]:
        if not self._constants:
            self._constants = [self.builder.constant(self.graph, "float32", [number], []) for number in (math.inf, 0)]
            self._constants.append(self.builder.constant(self.graph, "int64", [1]))
        return self._constants
