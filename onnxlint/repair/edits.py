"""Small changes to a program, with the bookkeeping that writing it back needs."""

from collections import Counter

from onnxlint.analysis.graph import Node, Program, Scope, Use, Value, operand
from onnxlint.analysis.producers import OWN_CAST_PREFIX
from onnxlint.model.dtypes import CODES, to_onnx_name
from onnxlint.model.proto import AttributeProto, NodeProto, TensorProto, set_text, text
from onnxlint.repair.names import Names

DEFAULT_OPSET = 13  # imported if a model of other domains alone needs a Cast


class Edits:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.protos: dict[Node, NodeProto] = {}  # of the nodes that changed
        self.tensors: dict[Value, TensorProto] = {}  # of the initializers that changed
        self.removed: set[Node | Value] = set()
        self.released: list[Value] = []  # these lost a reader
        self.extended: set[Scope] = set()  # main graph and functions that gained standard nodes
        self._reader_changes: Counter[Value] = Counter()
        self._families: dict[Scope, list[Scope]] = {}
        for scope in program.scopes:
            self._families.setdefault(scope.root, []).append(scope)
        self._names: dict[Scope, tuple[Names, Names]] = {}

    def value_names(self, scope: Scope) -> Names:
        return self._names_of(scope.root)[0]

    def node_names(self, scope: Scope) -> Names:
        return self._names_of(scope.root)[1]

    def _names_of(self, root: Scope) -> tuple[Names, Names]:
        if root not in self._names:
            family = self._families[root]
            values = [name for scope in family for name in scope.values]
            # An annotation of a name that no longer exists would apply to a new value of that name.
            unused = {text(v.name) for scope in family for v in scope.proto.value_info}.difference(values)
            self._names[root] = (
                Names([*values, *unused]),
                Names(n.name for scope in family for n in scope.nodes),
            )
        return self._names[root]

    def proto(self, node: Node) -> NodeProto:
        """The node's message, to be changed."""
        if node not in self.protos:
            self.protos[node] = NodeProto()
            self.protos[node].CopyFrom(node.proto)
        return self.protos[node]

    def readers(self, value: Value) -> list[Use]:
        live = (use for use in value.uses if use[0] not in self.removed and use[1] < len(use[0].inputs))
        return [use for use in dict.fromkeys(live) if operand(use) is value]

    def is_read(self, value: Value) -> bool:
        return self._reader_changes[value] < len(value.uses)

    def release(self, value: Value) -> None:
        self._reader_changes[value] += 1
        self.released.append(value)

    def set_input(self, use: Use, value: Value) -> None:
        node, slot = use
        self.release(node.inputs[slot])
        node.inputs[slot] = value
        value.uses.append(use)
        self.proto(node)

    def rename(self, value: Value, name: str) -> None:
        value.name = name
        for node in (*([value.node] if value.node else []), *(node for node, _ in self.readers(value))):
            self.proto(node)

    def set_attribute(self, node: Node, attribute: AttributeProto, *replaced: str) -> None:
        proto = self.proto(node)
        kept = [old for old in proto.attribute if old.name not in (attribute.name, *replaced)]
        del proto.attribute[:]
        proto.attribute.extend([*kept, attribute])

    def set_type_attribute(self, node: Node, name: str, type_: str) -> None:
        if name == "to" and node.scope.opsets.get("", DEFAULT_OPSET) < 6:
            attribute = AttributeProto(name=name, type=AttributeProto.STRING, s=to_onnx_name(type_).encode())
        else:
            attribute = AttributeProto(name=name, type=AttributeProto.INT, i=CODES[type_])
        self.set_attribute(node, attribute)

    def set_tensor(self, value: Value, tensor: TensorProto) -> None:
        if value.node is None:
            self.tensors[value] = tensor
        else:
            attribute = AttributeProto(name="value", type=AttributeProto.TENSOR, t=tensor)
            self.set_attribute(value.node, attribute, "value_float", "value_floats", "value_int", "value_ints")

    def add_value(self, scope: Scope, stem: str, type_: str | None) -> Value:
        value = Value(self.value_names(scope).fresh(stem), scope)
        value.type = type_
        scope.values[value.name] = value
        return value

    def add_node(self, op: str, inputs: list[Value], output: Value) -> Node:
        scope = output.scope
        node = output.node = Node(NodeProto(op_type=op), op, scope, len(scope.nodes))
        node.inputs, node.outputs = inputs, [output]
        for slot, value in enumerate(inputs):
            value.uses.append((node, slot))
        prefix = OWN_CAST_PREFIX if op == "Cast" else f"onnxlint_{op.lower()}_"
        set_text(self.proto(node), "name", self.node_names(scope).fresh(prefix + output.name))
        scope.nodes.append(node)
        self.extended.add(scope.root)
        return node

    def remove(self, value: Value) -> None:
        self.removed.add(value)
        if value.node:
            self.removed.add(value.node)
            for source in value.node.inputs:
                self.release(source)
