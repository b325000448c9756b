"""The model as linked values, nodes and scopes. A function's body appears once for each call.

Nothing changes a program once it is built. Types, facts and edits are tables beside it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from onnxlint.model.model import Model
from onnxlint.model.proto import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    field_as_str,
)
from onnxlint.ops.results import has_output_rule_using_input_types
from onnxlint.ops.signatures import Signature

UNDEFINED = "undefined"  # a declared tensor whose element type is 0
_NO_BODIES: Mapping[str, Scope] = {}


class Value:
    """A named tensor or container in one scope, with the node that makes it and the inputs that read it."""

    __slots__ = (
        "_tensor", "also_declared", "annotation", "constraint", "declared", "is_input", "name", "node", "scope",
        "stored_type", "uses",
    )  # fmt: skip
    annotation: int  # where in `value_info` it is declared; unset for the others, and for inputs and outputs

    def __init__(self, name: str, scope: Scope, node: Node | None = None) -> None:
        self.name = name
        self.scope = scope
        self.node = node
        self.uses: list[Use] = []
        self.declared: str | None = None
        self.also_declared: tuple[str, ...] = ()
        self._tensor: TensorProto | int | None = None
        self.stored_type: str | None = None  # the type of `stored_tensor`
        self.is_input = False  # set by the caller or the owning node; an initializer can be one too
        self.constraint: TypeConstraint | None = None  # see `producing_constraint`

    @property
    def stored_tensor(self) -> TensorProto | None:
        """The data of an initializer, Constant or ConstantOfShape."""
        if isinstance(self._tensor, int):
            assert isinstance(self.scope.proto, GraphProto)
            self._tensor = self.scope.proto.initializer[self._tensor]
        return self._tensor

    @property
    def full_stored_tensor(self) -> TensorProto | None:
        """The stored tensor, if it holds all of this value's elements.

        None for a ConstantOfShape, which stores only the one number that it repeats.
        """
        return None if self.producer_op == "ConstantOfShape" else self.stored_tensor

    def set_stored_tensor(self, tensor: TensorProto | int | None) -> None:
        """Set the value's tensor, or the index of the initializer to look up when the tensor is first needed."""
        self._tensor = tensor

    @property
    def declaration(self) -> ValueInfoProto | None:
        """The entry among the graph's inputs, outputs or `value_info` that declares the value's type."""
        if not self.declared:
            return None
        port = self.scope.input_output_declarations.get(self.name)
        return self.scope.proto.value_info[self.annotation] if port is None else port

    @property
    def declared_axis_sizes(self) -> list[int] | None:
        """The declared size of each axis, with 0 for a symbolic one. None if no shape is declared."""
        declaration = self.declaration
        if declaration is None or not declaration.type.tensor_type.HasField("shape"):
            return None
        return [dim.dim_value for dim in declaration.type.tensor_type.shape.dim]

    @property
    def producer_op(self) -> str:
        """The op of the node that makes the value, or "" for an input or an initializer."""
        return self.node.op if self.node else ""

    @property
    def is_model_input(self) -> bool:
        return self.is_input and self.scope.owner is None

    def __repr__(self) -> str:
        return f"<{self.name}>"


class Node:
    """One op in a scope, linked to its input and output values."""

    __slots__ = (
        "_proto", "bodies", "captures", "constraints", "index", "inputs", "is_call", "op", "outputs", "scope",
        "signature", "slot_constraints",
    )  # fmt: skip
    slot_constraints: list[TypeConstraint | None]  # set with `constraints`

    def __init__(
        self,
        op: str,
        scope: Scope,
        index: int,
        inputs: list[Value],
        outputs: list[Value],
        proto: NodeProto | None = None,
    ) -> None:
        """Make a node. `proto` is needed only if it is not in the file; otherwise it is looked up by `index`."""
        self._proto = proto
        self.op = op  # qualified by its domain, if it is neither standard nor ONNX Runtime's
        self.scope = scope
        self.index = index
        self.inputs = inputs
        self.outputs = outputs
        self.signature: Signature | None = None
        self.bodies = _NO_BODIES  # by attribute; a call's one body is under the function's name
        self.captures: tuple[Value, ...] = ()  # the values of this node's scope that its bodies read
        self.is_call = False
        self.constraints: list[TypeConstraint] | None = None

    @property
    def is_scope_output_node(self) -> bool:
        """Whether this is the placeholder node, not in the file, that reads the outputs of a graph or function."""
        return self is self.scope.exit

    @property
    def proto(self) -> NodeProto:
        """The node's protobuf message. It is looked up each time, as holding one costs memory and time."""
        return self.scope.messages[self.index] if self._proto is None else self._proto

    @property
    def name(self) -> str:
        return field_as_str(self.proto.name)

    @property
    def display_name(self) -> str:
        """The node's name, or its op and index if it has none."""
        return self.name or f"{self.op}#{self.index}"

    @property
    def constant_type(self) -> str | None:
        """The type of the constant that the node holds, if it is a Constant or a ConstantOfShape."""
        return self.outputs[0].stored_type if self.outputs else None

    def attribute(self, name: str) -> AttributeProto | None:
        """The attribute of this name. In a function's body, a reference is resolved to the caller's attribute."""
        for attribute in self.proto.attribute:
            if attribute.name == name:
                return self.scope.resolve_attribute_reference(attribute)
        return None

    def int_attribute(self, name: str, default: int = 0) -> int:
        """The value of an integer attribute, or the default."""
        attribute = self.attribute(name)
        return default if attribute is None else attribute.i

    def float_attribute(self, name: str, default: float) -> float:
        """The value of a float attribute, or the default."""
        attribute = self.attribute(name)
        return default if attribute is None else attribute.f

    def input(self, slot: int) -> Value | None:
        """The input in this slot, or None if it is omitted."""
        return self.inputs[slot] if slot < len(self.inputs) and self.inputs[slot].name else None

    @property
    def non_omitted_inputs(self) -> list[Value]:
        """The inputs without the optional ones that are omitted."""
        return [value for value in self.inputs if value.name]

    def can_refer_to_by_name(self, value: Value) -> bool:
        """Whether the node could read the value by name. A subgraph's input may hide an outer value of that name."""
        return self.scope.lookup_value(value.name) is value

    def __repr__(self) -> str:
        return f"<{self.display_name}>"


class Use(NamedTuple):
    """One place where a value is read: a node, and the index of one of its inputs."""

    node: Node
    slot: int


def operand(use: Use) -> Value:
    """The value that is read at this use."""
    return use.node.inputs[use.slot]


# The kinds of constraint.
OPERATOR = "operator"  # one type variable of an op
PASSAGE = "passage"  # a value that is passed into or out of a body
BRANCHES = "branches"  # one output of an If, and what each branch returns for it
STATE = "state"  # a value that a Loop or Scan carries from one iteration to the next


class TypeConstraint:
    """Inputs and outputs that must all have one type."""

    def __init__(self, node: Node, kind: str, uses: list[Use], outputs: list[Value]) -> None:
        self.node = node
        self.kind = kind
        self.uses = uses  # of a STATE: where it starts, then what the body returns
        self.outputs = outputs
        self.allowed: frozenset[str] | None = None  # None is any
        self.op = node.op if kind == OPERATOR else "Identity"

    @property
    def operands(self) -> list[Value]:
        return [operand(use) for use in self.uses]

    @property
    def retyping_spares_other_outputs(self) -> bool:
        """Whether these inputs and outputs can change type without changing that of the node's other outputs."""
        return self.kind != OPERATOR or not has_output_rule_using_input_types(self.node, self.uses[0].slot)

    def accepts_type(self, type_: str) -> bool:
        return self.allowed is None or type_ in self.allowed


class Scope:
    """The main graph, a subgraph, or a function's body. Each call of a function has a scope of its own."""

    def __init__(
        self, proto: GraphProto | FunctionProto, owner: Node | None, role: str, opsets: dict[str, int]
    ) -> None:
        self.proto = proto
        self.messages = proto.node  # in the file's order
        self.owner = owner
        self.role = role  # the owner's attribute, or the function's name
        self.opsets = opsets
        self.is_function = isinstance(proto, FunctionProto)
        self.outer = None if owner is None or self.is_function else owner.scope
        # The main graph or function body whose names and attributes this scope shares.
        self.root: Scope = self.outer.root if self.outer else self
        self.depth: int = owner.scope.depth + 1 if owner else 0
        self.values: dict[str, Value] = {}
        self.inputs: list[Value] = []
        self.initializers: list[Value] = []
        self.nodes: list[Node] = []  # in an order in which they can run
        self.misplaced: tuple[Node, Value] | None = None  # the first node that precedes an input's producer
        # An added node reads the scope's outputs, so that they are uses like any other.
        self.exit = Node("output", self, -1, [], [], NodeProto())

    @property
    def enclosing_graph(self) -> Scope:
        """The main graph or subgraph that this scope's nodes run in once functions are inlined."""
        scope = self
        while scope.is_function and scope.owner:
            scope = scope.owner.scope
        return scope

    def lookup_value(self, name: str) -> Value | None:
        """The value that a name means here, searching outer graphs too."""
        scope: Scope | None = self
        while scope and name not in scope.values:
            scope = scope.outer
        return scope.values[name] if scope else None

    def resolve_attribute_reference(self, attribute: AttributeProto) -> AttributeProto | None:
        """The attribute itself or, if it has a `ref_attr_name`, the caller's attribute or the function's default."""
        name, call = attribute.ref_attr_name, self.root.owner
        if not name:
            return attribute
        if call is None or not isinstance(self.root.proto, FunctionProto):
            return None
        given = call.attribute(name)
        return given or next((a for a in self.root.proto.attribute_proto if a.name == name), None)

    @cached_property
    def input_output_declarations(self) -> dict[str, ValueInfoProto]:
        """The declarations of the graph's inputs and outputs, by name."""
        graph = self.proto
        entries = (*graph.output, *graph.input) if isinstance(graph, GraphProto) else ()
        return {field_as_str(entry.name): entry for entry in entries}

    @cached_property
    def path_from_main_graph(self) -> tuple[str, ...]:
        """The names of the nodes, and of their attributes or functions, that lead from the main graph to here."""
        return (*self.owner.scope.path_from_main_graph, self.owner.display_name, self.role) if self.owner else ()

    @cached_property
    def stable_location_key(self) -> tuple[str, ...]:
        """A key that identifies this graph or function within the model file.

        All calls of a function share the key. It is made of names, so adding or removing other nodes does not change
        it.
        """
        if isinstance(self.proto, FunctionProto):
            return field_as_str(self.proto.domain), field_as_str(self.proto.name), field_as_str(self.proto.overload)
        if self.owner is None:
            return ()
        anchor = self.owner.name or "".join(value.name for value in self.owner.outputs[:1])
        return (*self.owner.scope.stable_location_key, anchor, self.role)


class StructuralDefect(NamedTuple):
    """Something wrong with the graph's structure."""

    message: str
    scope: Scope
    node: Node | None
    subject: str | None  # the name of the value at fault
    blocks_edits: bool = True  # an edit could not tell which value a name means


StoredTensor = tuple[TensorProto, Value | None, Node | None]  # with the value and the node that it belongs to


class Program:
    """A model as a graph of Python objects: all its scopes, its stored tensors, and its structural defects."""

    def __init__(self, model: Model, main: Scope) -> None:
        self.model = model
        self.main = main
        self.scopes: list[Scope] = []
        self.absent = Value("", main)  # stands for every omitted input
        self.defects: list[StructuralDefect] = []
        self.storage: list[StoredTensor | Value] = []  # a plain initializer stands for its own entry
        self.unusual: list[StoredTensor] = []  # the tensors that are not plain

    def nodes(self) -> Iterator[Node]:
        for scope in self.scopes:
            yield from scope.nodes

    @cached_property
    def nodes_by_op(self) -> dict[str, list[Node]]:
        nodes: defaultdict[str, list[Node]] = defaultdict(list)
        for scope in self.scopes:
            for node in scope.nodes:
                nodes[node.op].append(node)
        return dict(nodes)

    @cached_property
    def stored_tensors(self) -> list[StoredTensor]:
        """Every stored tensor in the graphs and the functions that they call, with its value and node."""
        entries = ((entry.stored_tensor, entry, None) if isinstance(entry, Value) else entry for entry in self.storage)
        return [(tensor, value, node) for tensor, value, node in entries if tensor is not None]

    @cached_property
    def stored_tensor_types(self) -> set[str | None]:
        """The set of element types of all stored constants. A rule can check it to skip a needless search."""
        values = (entry if isinstance(entry, Value) else entry[1] for entry in self.storage)
        return {value.stored_type for value in values if value}

    def nodes_with_op(self, *ops: str) -> list[Node]:
        """The nodes in all scopes that have one of these ops, grouped by op."""
        return [node for op in sorted(ops) for node in self.nodes_by_op.get(op, ())]

    @cached_property
    def topological_index_by_value(self) -> dict[Value, int]:
        """Each value's position in a topological order of the whole program."""
        values = _values_in_topological_order(self.main)
        return dict(zip(values, range(len(values)), strict=True))


def _values_in_topological_order(scope: Scope) -> list[Value]:
    values = scope.inputs + scope.initializers
    for node in scope.nodes:
        if node.bodies:
            for body in node.bodies.values():
                values += _values_in_topological_order(body)
        values += node.outputs
    return values
