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

    def again(self, *inputs: str) -> str:
        """The node's own op, with its attributes, on other inputs."""
        result = self.add(self.node.proto.op_type, *inputs)
        self.graph.node[-1].domain = self.node.proto.domain
        for written in self.node.proto.attribute:
            if attribute := self.node.scope.resolve(written):
                self.graph.node[-1].attribute.append(attribute)
                self.graph.node[-1].attribute[-1].name = written.name
        return result

    def size(self, name: str, axis: int) -> str:
        """Of one axis, as a float."""
        size = self.add("Gather", self.add("Shape", name), self.builder.constant(self.graph, "int64", [axis], []))
        return self.builder.cast(self.graph, size, "float32")

    def scalar(self, number: float) -> str:
        return self.builder.constant(self.graph, "float32", [number], [])
