"""Append nodes to the graphs of a new model, under names that never repeat."""

import struct
from collections.abc import Callable, Sequence
from itertools import count

from onnxlint.model.dtypes import CODES, to_onnx_name
from onnxlint.model.proto import AttributeProto, GraphProto
from onnxlint.model.tensors import STRUCT_CODES

FIRST_OPSET_WITH_TYPE_CODES = 6  # before it, Cast spells its type out
FIRST_OPSET_WITH_AXES_INPUT = 18  # of ReduceMax, ReduceMean and their kin

Disturbance = Callable[["Builder", GraphProto, str], str]  # adds nodes that change a value, and names the result


class Builder:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self._numbers = count()

    def fresh(self) -> str:
        return f"v{next(self._numbers)}"

    def node(self, graph: GraphProto, op: str, *inputs: str, **attributes: int | list[int]) -> str:
        """Returns the name of its one output."""
        result = self.fresh()
        node = graph.node.add(op_type=op, input=inputs, output=[result])
        for name, setting in attributes.items():
            if isinstance(setting, int):
                node.attribute.add(name=name, type=AttributeProto.INT, i=setting)
            else:
                node.attribute.add(name=name, type=AttributeProto.INTS, ints=setting)
        return result

    def cast(self, graph: GraphProto, name: str, type_: str) -> str:
        if self.opset >= FIRST_OPSET_WITH_TYPE_CODES:
            return self.node(graph, "Cast", name, to=CODES[type_])
        result = self.node(graph, "Cast", name)
        graph.node[-1].attribute.add(name="to", type=AttributeProto.STRING, s=to_onnx_name(type_).encode())
        return result

    def rounded(self, graph: GraphProto, name: str, type_: str) -> str:
        return self.cast(graph, self.cast(graph, name, type_), "float32")

    def reduce(self, graph: GraphProto, op: str, name: str, axis: int, *, keepdims: int) -> str:
        if self.opset < FIRST_OPSET_WITH_AXES_INPUT:
            return self.node(graph, op, name, axes=[axis], keepdims=keepdims)
        return self.node(graph, op, name, self.constant(graph, "int64", [axis]), keepdims=keepdims)

    def constant(
        self, graph: GraphProto, type_: str, numbers: Sequence[float], dims: Sequence[int] | None = None
    ) -> str:
        """A vector, unless `dims` says otherwise."""
        name, data = self.fresh(), struct.pack(f"<{len(numbers)}{STRUCT_CODES[type_]}", *numbers)
        shape = [len(numbers)] if dims is None else dims
        graph.initializer.add(name=name, data_type=CODES[type_], dims=shape, raw_data=data)
        return name
