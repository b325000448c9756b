"""A node of the emulation, to which more can be added so that it computes as a target's kernel does."""

from typing import NamedTuple

from onnxlint.facts.constants import Constants
from onnxlint.ir.graph import Node
from onnxlint.model.proto import GraphProto
from onnxlint.runtime.emulation.builder import Builder


class Kernel(NamedTuple):
    """A node as it was just emitted."""

    builder: Builder
    graph: GraphProto
    node: Node
    inputs: list[str]
    result: str
    half: str
    constants: Constants

    def add(self, op: str, *inputs: str) -> str:
        return self.builder.node(self.graph, op, *inputs)

    def size(self, name: str, axis: int) -> str:
        """Of one axis, as a float."""
        size = self.add("Gather", self.add("Shape", name), self.builder.constant(self.graph, "int64", [axis], []))
        return self.builder.cast(self.graph, size, "float32")

    def scalar(self, number: float) -> str:
        return self.builder.constant(self.graph, "float32", [number], [])
