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
    text,
)
from onnxlint.ops.results import reads_input_types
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
        self.stored_type: str | None = None  # the type of `tensor`
        self.is_input = False  # set by the caller or the owning node; an initializer can be one too
        self.constraint: Constraint | None = None  # see `constraint_of`

    @property
    def tensor(self) -> TensorProto | None:
        """The data of an initializer, Constant or ConstantOfShape."""
        if isinstance(self._tensor, int):
            assert isinstance(self.scope.proto, GraphProto)
            self._tensor = self.scope.proto.initializer[self._tensor]
        return self._tensor

    @property
    def contents(self) -> TensorProto | None:
        """The stored tensor that this value equals. None for a ConstantOfShape, which stores only its fill."""
        return None if self.op == "ConstantOfShape" else self.tensor

    def store(self, tensor: TensorProto | int | None) -> None:
        """Set the value's tensor. An initializer is given by its index, and is looked up on first use."""
        self._tensor = tensor

    @property
    def declaration(self) -> ValueInfoProto | None:
        """The entry among the graph's inputs, outputs or `value_info` that declares the value's type."""
        if not self.declared:
            return None
        port = self.scope.ports.get(self.name)
        return self.scope.proto.value_info[self.annotation] if port is None else port

    @property
    def declared_sizes(self) -> list[int] | None:
        """The declared size of each axis, with 0 for a symbolic one. None if no shape is declared."""
        declaration = self.declaration
        if declaration is None or not declaration.type.tensor_type.HasField("shape"):
            return None
        return [dim.dim_value for dim in declaration.type.tensor_type.shape.dim]

    @property
    def op(self) -> str:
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
    slot_constraints: list[Constraint | None]  # set with `constraints`

    def __init__(
        self,
        op: str,
        scope: Scope,
        index: int,
        inputs: list[Value],
        outputs: list[Value],
        proto: NodeProto | None = None,
    ) -> None:
        """A node that is in the file needs no `proto`, since `index` finds it in the scope."""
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
        self.constraints: list[Constraint] | None = None

    @property
    def is_exit(self) -> bool:
        """Whether this is the added node whose inputs are the scope's outputs."""
        return self is self.scope.exit

    @property
    def proto(self) -> NodeProto:
        """The node's protobuf message. It is looked up each time, as holding one costs memory and time."""
        return self.scope.messages[self.index] if self._proto is None else self._proto

    @property
    def name(self) -> str:
        return text(self.proto.name)

    @property
    def label(self) -> str:
        """The node's name, or its op and index if it has none."""
        return self.name or f"{self.op}#{self.index}"

    @property
    def stored_type(self) -> str | None:
        """The type of the constant that the node holds, if it is a Constant or a ConstantOfShape."""
        return self.outputs[0].stored_type if self.outputs else None

    def attribute(self, name: str) -> AttributeProto | None:
        """The attribute of this name. In a function's body, a reference is resolved to the caller's attribute."""
        for attribute in self.proto.attribute:
            if attribute.name == name:
                return self.scope.resolve(attribute)
        return None

    def integer(self, name: str, default: int = 0) -> int:
        """The value of an integer attribute, or the default."""
        attribute = self.attribute(name)
        return default if attribute is None else attribute.i

    def number(self, name: str, default: float) -> float:
        """The value of a float attribute, or the default."""
        attribute = self.attribute(name)
        return default if attribute is None else attribute.f

    def input(self, slot: int) -> Value | None:
        """The input in this slot, or None if it is omitted."""
        return self.inputs[slot] if slot < len(self.inputs) and self.inputs[slot].name else None

    @property
    def given_inputs(self) -> list[Value]:
        """The inputs without the optional ones that are omitted."""
        return [value for value in self.inputs if value.name]

    def sees(self, value: Value) -> bool:
        """Whether the node could read the value. A subgraph's own input may hide an outer one of the same name."""
        return self.scope.lookup(value.name) is value

    def __repr__(self) -> str:
        return f"<{self.label}>"


class Use(NamedTuple):
    """One input of one node."""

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


class Constraint:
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
    def can_change_type(self) -> bool:
        """Whether changing this type affects none of the node's outputs but the constraint's own."""
        return self.kind != OPERATOR or not reads_input_types(self.node, self.uses[0].slot)

    def accepts(self, type_: str) -> bool:
        return self.allowed is None or type_ in self.allowed


class Scope:
    """The main graph, a subgraph, or a function's body at one call."""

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

    def lookup(self, name: str) -> Value | None:
        """The value that a name means here, searching outer graphs too."""
        scope: Scope | None = self
        while scope and name not in scope.values:
            scope = scope.outer
        return scope.values[name] if scope else None

    def resolve(self, attribute: AttributeProto) -> AttributeProto | None:
        """Follow `ref_attr_name` to the caller's attribute, or else to the function's default."""
        name, call = attribute.ref_attr_name, self.root.owner
        if not name:
            return attribute
        if call is None or not isinstance(self.root.proto, FunctionProto):
            return None
        given = call.attribute(name)
        return given or next((a for a in self.root.proto.attribute_proto if a.name == name), None)

    @cached_property
    def ports(self) -> dict[str, ValueInfoProto]:
        """The declarations of the graph's inputs and outputs, by name."""
        graph = self.proto
        entries = (*graph.output, *graph.input) if isinstance(graph, GraphProto) else ()
        return {text(entry.name): entry for entry in entries}

    @cached_property
    def path(self) -> tuple[str, ...]:
        """The nodes and attributes that lead from the main graph to this scope."""
        return (*self.owner.scope.path, self.owner.label, self.role) if self.owner else ()

    @cached_property
    def definition(self) -> tuple[str, ...]:
        """A key for the graph's place in the file. It is the same for each call of a function, and survives edits."""
        if isinstance(self.proto, FunctionProto):
            return text(self.proto.domain), text(self.proto.name), text(self.proto.overload)
        if self.owner is None:
            return ()
        anchor = self.owner.name or "".join(value.name for value in self.owner.outputs[:1])
        return (*self.owner.scope.definition, anchor, self.role)


class Defect(NamedTuple):
    """Something wrong with the graph's structure."""

    message: str
    scope: Scope
    node: Node | None
    subject: str | None  # the name of the value at fault
    blocks_edits: bool = True  # an edit could not tell which value a name means


StoredTensor = tuple[TensorProto, Value | None, Node | None]  # with the value and the node that it belongs to


class Program:
    """A linked model: all its scopes, its stored tensors, and the defects in its structure."""

    def __init__(self, model: Model, main: Scope) -> None:
        self.model = model
        self.main = main
        self.scopes: list[Scope] = []
        self.absent = Value("", main)  # stands for every omitted input
        self.defects: list[Defect] = []
        self.storage: list[StoredTensor | Value] = []  # a plain initializer stands for its own entry
        self.unusual: list[StoredTensor] = []  # the tensors that are not plain

    def nodes(self) -> Iterator[Node]:
        for scope in self.scopes:
            yield from scope.nodes

    @cached_property
    def by_op(self) -> dict[str, list[Node]]:
        nodes: defaultdict[str, list[Node]] = defaultdict(list)
        for scope in self.scopes:
            for node in scope.nodes:
                nodes[node.op].append(node)
        return dict(nodes)

    @cached_property
    def stored(self) -> list[StoredTensor]:
        """Every stored tensor in the graphs and the functions that they call, with its value and node."""
        entries = ((entry.tensor, entry, None) if isinstance(entry, Value) else entry for entry in self.storage)
        return [(tensor, value, node) for tensor, value, node in entries if tensor is not None]

    @cached_property
    def stored_types(self) -> set[str | None]:
        """The types of the constants, by which a rule can tell that it has nothing to look for."""
        values = (entry if isinstance(entry, Value) else entry[1] for entry in self.storage)
        return {value.stored_type for value in values if value}

    def with_op(self, *ops: str) -> list[Node]:
        """The nodes in all scopes that have one of these ops, grouped by op."""
        return [node for op in sorted(ops) for node in self.by_op.get(op, ())]

    @cached_property
    def order(self) -> dict[Value, int]:
        """Each value's position in a topological order of the whole program."""
        values = _in_order(self.main)
        return dict(zip(values, range(len(values)), strict=True))


def _in_order(scope: Scope) -> list[Value]:
    values = scope.inputs + scope.initializers
    for node in scope.nodes:
        if node.bodies:
            for body in node.bodies.values():
                values += _in_order(body)
        values += node.outputs
    return values
