"""Record changes to a program without modifying it. `emit.py` writes them into a new model."""

from collections import Counter
from collections.abc import Iterable

from onnxlint.analysis.facts.producers import OWN_CAST_PREFIX
from onnxlint.ir.graph import Node, Program, Scope, Use, Value
from onnxlint.model.dtypes import FLOATS, NAMES, make_type_attribute
from onnxlint.model.proto import AttributeProto, NodeProto, TensorProto, copy_of, field_as_str, set_string_field

DEFAULT_OPSET = 13  # imported if a model of other domains alone needs a Cast


class UniqueNames:
    """Hands out readable names that are not taken yet."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.counts = Counter(taken)
        self._suffixes: Counter[str] = Counter()

    def reserve_name(self, stem: str) -> str:
        """Reserve and return `stem`, with a number appended if it is taken."""
        name = stem
        while name in self.counts:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem] + 1}"
        self.counts[name] = 1
        return name


class PendingEdits:
    """Changes to a model's nodes, values and initializers that are recorded, but not yet written."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.protos: dict[Node, NodeProto] = {}  # of the nodes that changed
        self.tensors: dict[Value, TensorProto] = {}  # of the initializers that changed
        self.new_types: dict[Value, str | None] = {}  # of the values that were added
        self.new_nodes: dict[Scope, list[Node]] = {}
        self.new_initializers: dict[Scope, list[Value]] = {}
        self.removed: set[Node | Value] = set()
        self.released: list[Value] = []  # these lost a reader
        self.extended: set[Scope] = set()  # main graph and functions that gained standard nodes
        self.imports: dict[str, int] = {}  # the domains to import, with their versions
        self._inputs: dict[Node, list[Value]] = {}
        self._new_uses: dict[Value, list[Use]] = {}
        self._lost_uses: Counter[Value] = Counter()
        self.renamed: dict[Value, str] = {}
        self._scopes_by_root: dict[Scope, list[Scope]] = {}
        for scope in program.scopes:
            self._scopes_by_root.setdefault(scope.root, []).append(scope)
        self._names: dict[Scope, tuple[UniqueNames, UniqueNames]] = {}

    def current_inputs(self, node: Node) -> list[Value]:
        """The node's inputs after the edits so far."""
        return self._inputs.get(node, node.inputs)

    def current_name(self, value: Value) -> str:
        """The value's name after the edits so far."""
        return self.renamed.get(value, value.name)

    def current_nodes(self, scope: Scope) -> list[Node]:
        """The scope's nodes after the edits so far, with the new ones last."""
        return [node for node in (*scope.nodes, *self.new_nodes.get(scope, ())) if node not in self.removed]

    def current_uses(self, value: Value) -> list[Use]:
        """The inputs that read this value after the edits so far."""
        uses = dict.fromkeys((*value.uses, *self._new_uses.get(value, ())))
        return [
            use
            for use in uses
            if use.node not in self.removed and value in self.current_inputs(use.node)[use.slot :][:1]
        ]

    def is_still_read(self, value: Value) -> bool:
        return self._lost_uses[value] < len(value.uses) + len(self._new_uses.get(value, ()))

    def value_name_allocator(self, scope: Scope) -> UniqueNames:
        return self._value_and_node_name_allocators(scope.root)[0]

    def node_name_allocator(self, scope: Scope) -> UniqueNames:
        return self._value_and_node_name_allocators(scope.root)[1]

    def _value_and_node_name_allocators(self, root: Scope) -> tuple[UniqueNames, UniqueNames]:
        if root not in self._names:
            nested = self._scopes_by_root[root]
            values = [name for scope in nested for name in scope.values]
            # An annotation of a name that no longer exists would apply to a new value of that name.
            unused = {field_as_str(v.name) for scope in nested for v in scope.proto.value_info}.difference(values)
            self._names[root] = (
                UniqueNames([*values, *unused]),
                UniqueNames(field_as_str(proto.name) for scope in nested for proto in scope.proto.node),
            )
        return self._names[root]

    def editable_proto(self, node: Node) -> NodeProto:
        """The node's `NodeProto` to edit, copied on the first call. Asking for it marks the node as changed."""
        if node not in self.protos:
            self.protos[node] = copy_of(node.proto)
            self._inputs[node] = list(node.inputs)
        return self.protos[node]

    def set_input(self, use: Use, value: Value) -> None:
        """Make a node's input read this value, even an optional input that the node omits."""
        node, slot = use
        self.editable_proto(node)
        inputs = self._inputs[node]
        inputs += [self.program.absent] * (slot + 1 - len(inputs))
        self._record_removed_reader(inputs[slot])
        inputs[slot] = value
        self._new_uses.setdefault(value, []).append(use)

    def turn_into_cast(self, node: Node, type_: str) -> None:
        """Turn a Cast or a CastLike into a Cast to this type."""
        self.editable_proto(node).op_type = "Cast"
        for like in self._inputs[node][1:]:
            self._record_removed_reader(like)
        del self._inputs[node][1:]
        self.set_type_attribute(node, "to", type_)

    def rename_value(self, value: Value, name: str) -> None:
        self.renamed[value] = name
        for node in (*([value.node] if value.node else []), *(node for node, _ in self.current_uses(value))):
            self.editable_proto(node)

    def set_attribute(self, node: Node, attribute: AttributeProto, *replaced: str) -> None:
        """Set an attribute of a node, and remove those named in `replaced`."""
        self._drop_attributes(node, attribute.name, *replaced)
        self.editable_proto(node).attribute.append(attribute)

    def set_int_attribute(self, node: Node, name: str, number: int | None) -> None:
        """Set an integer attribute of a node, or remove it if `number` is None."""
        if number is None:
            self._drop_attributes(node, name)
        else:
            self.set_attribute(node, AttributeProto(name=name, type=AttributeProto.INT, i=number))

    def _drop_attributes(self, node: Node, *names: str) -> None:
        proto = self.editable_proto(node)
        kept = [old for old in proto.attribute if old.name not in names]
        del proto.attribute[:]
        proto.attribute.extend(kept)

    def set_type_attribute(self, node: Node, name: str, type_: str) -> None:
        self.set_attribute(node, make_type_attribute(name, type_, node.scope.opsets.get("", DEFAULT_OPSET)))

    def set_tensor(self, value: Value, tensor: TensorProto) -> None:
        """Replace the data of an initializer or a Constant node."""
        if value.node is None:
            self.tensors[value] = tensor
            set_string_field(tensor, "name", self.current_name(value))
        else:
            attribute = AttributeProto(name="value", type=AttributeProto.TENSOR, t=tensor)
            self.set_attribute(value.node, attribute, "value_float", "value_floats", "value_int", "value_ints")

    def add_value(self, scope: Scope, stem: str, type_: str | None) -> Value:
        """Make a new value with a unique name that starts with `stem`. It has no producer yet."""
        value = Value(self.value_name_allocator(scope).reserve_name(stem), scope)
        self.new_types[value] = type_
        return value

    def add_constant(self, scope: Scope, stem: str, tensor: TensorProto) -> Value:
        """Add a constant and return its value. It is an initializer where possible, or else a Constant node.

        A function has no initializers, and before IR version 4 each would have to be a graph input too.
        """
        value = self.add_value(scope, stem, NAMES[tensor.data_type])
        # Before opset 9 a Constant holds only floats, and before IR 4 every initializer is listed as an input.
        is_old = not self.program.model.allows_overriding_initializers
        needs_initializer = scope.opsets.get("", DEFAULT_OPSET) < 9 and NAMES[tensor.data_type] not in FLOATS
        value.is_input = is_old and needs_initializer and scope.owner is None
        if scope.is_function or (is_old and not value.is_input):
            self.add_node("Constant", [], value)
        else:
            self.new_initializers.setdefault(scope, []).append(value)
        self.set_tensor(value, tensor)
        return value

    def add_node(self, op: str, inputs: list[Value], output: Value) -> Node:
        scope = output.scope
        node = output.node = Node(op, scope, len(scope.nodes), inputs, [output], NodeProto(op_type=op))
        for slot, value in enumerate(inputs):
            self._new_uses.setdefault(value, []).append(Use(node, slot))
        prefix = OWN_CAST_PREFIX if op == "Cast" else f"onnxlint_{op.lower()}_"
        set_string_field(
            self.editable_proto(node), "name", self.node_name_allocator(scope).reserve_name(prefix + output.name)
        )
        self.new_nodes.setdefault(scope, []).append(node)
        self.extended.add(scope.root)
        return node

    def add_cast(self, value: Value, type_: str) -> Value:
        """Add a Cast of the value to this type, and return its result."""
        result = self.add_value(value.scope, f"{value.name}_{type_}", type_)
        self.set_type_attribute(self.add_node("Cast", [value], result), "to", type_)
        return result

    def remove_value_and_producer(self, value: Value) -> None:
        """Remove a value, and the node that produces it."""
        self.removed.add(value)
        if value.node:
            self.removed.add(value.node)
            for source in self.current_inputs(value.node):
                self._record_removed_reader(source)

    def _record_removed_reader(self, value: Value) -> None:
        self._lost_uses[value] += 1
        self.released.append(value)
