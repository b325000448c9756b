"""Append nodes to the graphs of a new model, under names that never repeat."""

import struct
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

from numpy.typing import NDArray

from onnxlint.analysis.facts.constants import ConstantAnalysis
from onnxlint.ir.graph import Node
from onnxlint.model.arrays import encode_raw_data
from onnxlint.model.dtypes import CODES, make_type_attribute
from onnxlint.model.proto import AttributeProto, GraphProto
from onnxlint.model.tensors import STRUCT_CODES

FIRST_OPSET_WITH_SOFTMAX_AXIS = 13  # before it, a Softmax flattens all axes from that one on
FIRST_OPSET_WITH_AXES_INPUT = 18  # of ReduceMax, ReduceMean and their kin

Disturbance = Callable[["GraphBuilder", GraphProto, str], str]  # adds nodes that change a value, and names the result


class GraphBuilder:
    """Adds nodes and constants to the graphs of a new model. Each method returns the name of the new value."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self._numbers = count()

    def new_value_name(self) -> str:
        """A value name that has not been used."""
        return f"v{next(self._numbers)}"

    def add_node(self, graph: GraphProto, op: str, *inputs: str, **attributes: int | list[int]) -> str:
        """Add a node with one output, and return that output's name."""
        result = self.new_value_name()
        node = graph.node.add(op_type=op, input=inputs, output=[result])
        for name, setting in attributes.items():
            if isinstance(setting, int):
                node.attribute.add(name=name, type=AttributeProto.INT, i=setting)
            else:
                node.attribute.add(name=name, type=AttributeProto.INTS, ints=setting)
        return result

    def add_cast(self, graph: GraphProto, name: str, type_: str) -> str:
        result = self.add_node(graph, "Cast", name)
        graph.node[-1].attribute.append(make_type_attribute("to", type_, self.opset))
        return result

    def add_rounding_to_type(self, graph: GraphProto, name: str, type_: str) -> str:
        """Round a float32 value to `type_`, by a Cast down and a Cast back."""
        return self.add_cast(graph, self.add_cast(graph, name, type_), "float32")

    def add_reduction(self, graph: GraphProto, op: str, name: str, axis: int, *, keepdims: int) -> str:
        """Add a reduction over one axis, passing the axis as an attribute or as an input, as the opset requires."""
        if self.opset < FIRST_OPSET_WITH_AXES_INPUT:
            return self.add_node(graph, op, name, axes=[axis], keepdims=keepdims)
        return self.add_node(graph, op, name, self.add_constant(graph, "int64", [axis]), keepdims=keepdims)

    def add_constant(
        self, graph: GraphProto, type_: str, numbers: Sequence[float], dims: Sequence[int] | None = None
    ) -> str:
        """Add an initializer that holds these numbers. It is a vector unless `dims` is given."""
        data = struct.pack(f"<{len(numbers)}{STRUCT_CODES[type_]}", *numbers)
        return self._add_initializer(graph, type_, [len(numbers)] if dims is None else dims, data)

    def add_array_constant(self, graph: GraphProto, array: NDArray[Any], type_: str) -> str:
        """Add a NumPy array as an initializer of this type, and return its name."""
        return self._add_initializer(graph, type_, array.shape, encode_raw_data(array, type_))

    def _add_initializer(self, graph: GraphProto, type_: str, shape: Sequence[int], data: bytes) -> str:
        name = self.new_value_name()
        graph.initializer.add(name=name, data_type=CODES[type_], dims=shape, raw_data=data)
        return name


class EmulatedNode(NamedTuple):
    """A node just copied into the float32 model that emulates 16 bits, with helpers to add nodes after it."""

    builder: GraphBuilder
    graph: GraphProto
    node: Node
    inputs: list[str]
    result: str
    half: str
    constants: ConstantAnalysis

    def add_node(self, op: str, *inputs: str) -> str:
        """Add a node to the same graph, and return its result's name."""
        return self.builder.add_node(self.graph, op, *inputs)

    def add_copy_with_inputs(self, *inputs: str) -> str:
        """Add another node with the same op and attributes, on other inputs."""
        result = self.add_node(self.node.proto.op_type, *inputs)
        self.graph.node[-1].domain = self.node.proto.domain
        for written in self.node.proto.attribute:
            if attribute := self.node.scope.resolve_attribute_reference(written):
                self.graph.node[-1].attribute.append(attribute)
                self.graph.node[-1].attribute[-1].name = written.name
        return result

    def add_axis_length(self, name: str, axis: int) -> str:
        """Add nodes that give the length of one axis of a tensor as a float32, and return the result's name."""
        size = self.add_node(
            "Gather", self.add_node("Shape", name), self.builder.add_constant(self.graph, "int64", [axis], [])
        )
        return self.builder.add_cast(self.graph, size, "float32")

    def add_scalar(self, number: float) -> str:
        """Add a float32 scalar constant."""
        return self.builder.add_constant(self.graph, "float32", [number], [])
