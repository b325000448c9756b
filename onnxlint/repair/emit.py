"""Write a program's pending edits into a copy of its `ModelProto`."""

from collections.abc import Iterable, Iterator
from typing import Any

from onnxlint.ir.flow import sort_topologically
from onnxlint.ir.graph import Node, Scope, Value
from onnxlint.model.dtypes import set_type_proto, type_proto_to_string
from onnxlint.model.proto import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    ValueInfoProto,
    copy_of,
    field_as_str,
    set_string_field,
)
from onnxlint.model.walk import subgraphs
from onnxlint.precision.assignment import Assignment
from onnxlint.repair.edits import DEFAULT_OPSET, PendingEdits, UniqueNames


def build_edited_proto(assignment: Assignment, edits: PendingEdits) -> ModelProto:
    """A copy of the model's proto with the edits made, and its declared types brought up to date."""
    emitter = _ProtoWriter(assignment, edits)
    model = copy_of(assignment.program.model.proto)
    emitter.write_functions(model)
    emitter.write_graph(assignment.program.main, model.graph)
    _add_opset_imports(model, edits.imports)
    if edits.extended:
        _ensure_default_opset_import(model, DEFAULT_OPSET)
    return model


class _ProtoWriter:
    """Writes pending edits into the protobuf messages of a model's graphs and functions."""

    def __init__(self, assignment: Assignment, edits: PendingEdits) -> None:
        self.assignment, self.edits = assignment, edits
        self._touched = {*assignment.types, *assignment.relabels, *edits.renamed}

    def write_functions(self, model: ModelProto) -> None:
        """Write the edited local functions into the model.

        If the calls of one function now need different bodies, the function is copied under a new name.
        """
        calls: dict[tuple[str, ...], list[Scope]] = {}
        for scope in self.assignment.program.scopes:
            if scope.is_function:
                calls.setdefault(scope.stable_location_key, []).append(scope)
        places = {
            (field_as_str(f.domain), field_as_str(f.name), field_as_str(f.overload)): i
            for i, f in enumerate(model.functions)
        }
        names = UniqueNames(name for _, name, _ in places)
        for (domain, name, overload), scopes in sorted(calls.items(), key=lambda c: -max(s.depth for s in c[1])):
            bodies: dict[bytes, list[Scope]] = {}
            for scope in scopes:
                bodies.setdefault(self._edited_function_proto(scope).SerializeToString(), []).append(scope)
            original = model.functions[places[domain, name, overload]]
            if bodies.pop(original.SerializeToString(), None) is None:
                original.ParseFromString(first := next(iter(bodies)))
                del bodies[first]
            for body, users in bodies.items():
                copy = model.functions.add()
                copy.ParseFromString(body)
                set_string_field(copy, "name", fresh := names.reserve_name(name))
                for owner in (scope.owner for scope in users if scope.owner):
                    set_string_field(self.edits.editable_proto(owner), "op_type", fresh)

    def _edited_function_proto(self, scope: Scope) -> FunctionProto:
        assert isinstance(scope.proto, FunctionProto)
        function = copy_of(scope.proto)
        self._write_nodes(scope, function)
        if scope.exit in self.edits.protos:
            set_string_field(function, "output", *map(self.edits.current_name, self.edits.current_inputs(scope.exit)))
        if scope in self.edits.extended:
            _ensure_default_opset_import(function, scope.opsets.get("", DEFAULT_OPSET))
        _add_opset_imports(
            function, {domain: version for domain, version in self.edits.imports.items() if _uses_domain(scope, domain)}
        )
        if function != scope.proto:  # its annotations are not linted, so any of them may be out of date now
            self._update_value_info(scope, function, every=True)
        return function

    def write_graph(self, scope: Scope, graph: GraphProto) -> None:
        """Write the edits of the main graph, or of a subgraph, into its `GraphProto`."""
        edits = self.edits
        self._write_nodes(scope, graph)
        self._update_value_info(scope, graph, every=False)
        stored = [*scope.initializers[len(graph.sparse_initializer) :], *edits.new_initializers.get(scope, ())]
        self._write_initializers(stored, graph)
        for value, declaration in zip(scope.inputs, graph.input, strict=True):
            if value.stored_type or not value.is_model_input or value in self.assignment.types:
                self._update_declaration(value, declaration)
        for index in reversed([i for i, value in enumerate(scope.inputs) if value in edits.removed]):
            del graph.input[index]
        for value in edits.new_initializers.get(scope, ()):
            if value.is_input:
                self._declare_initializer_as_input(value, graph.input.add())
        for value, declaration in zip(edits.current_inputs(scope.exit), graph.output, strict=True):
            self._update_declaration(value, declaration, force=value.declared is None and scope.exit in edits.protos)

    def _declare_initializer_as_input(self, value: Value, declaration: ValueInfoProto) -> None:
        set_string_field(declaration, "name", self.edits.current_name(value))
        set_type_proto(declaration.type, self.edits.new_types[value] or "")
        declaration.type.tensor_type.shape.SetInParent()
        for size in self.edits.tensors[value].dims:
            declaration.type.tensor_type.shape.dim.add(dim_value=size)

    def _write_initializers(self, stored: list[Value], graph: GraphProto) -> None:
        tensors, removed, messages = self.edits.tensors, self.edits.removed, graph.initializer
        for index, value in enumerate(stored):
            if index == len(messages):
                messages.add()
            if value in tensors:
                messages[index].CopyFrom(tensors[value])
        _filter_and_reorder_field(messages, [index for index, value in enumerate(stored) if value not in removed])

    def _write_nodes(self, scope: Scope, target: GraphProto | FunctionProto) -> None:
        order, changed, count = [], self.edits.protos, len(scope.nodes)
        for node in sort_topologically(self.edits.current_nodes(scope), self._values_read_by)[0]:
            if node.index == count:  # a new one
                order.append(len(target.node))
                target.node.append(self._edited_node_proto(node))
                continue
            order.append(node.index)
            if node in changed or (node.bodies and not node.is_call):
                target.node[node.index].CopyFrom(self._edited_node_proto(node))
        _filter_and_reorder_field(target.node, order)

    def _values_read_by(self, node: Node) -> Iterable[Value]:
        return self._values_read_with_subgraphs(node) if node.bodies else self.edits.current_inputs(node)

    def _values_read_with_subgraphs(self, node: Node) -> Iterator[Value]:
        yield from self.edits.current_inputs(node)
        for body in () if node.is_call else node.bodies.values():
            for inner in (*self.edits.current_nodes(body), body.exit):
                yield from self._values_read_by(inner)

    def _edited_node_proto(self, node: Node) -> NodeProto:
        bodies = iter(() if node.is_call else node.bodies.values())
        proto = self.edits.editable_proto(node)
        set_string_field(proto, "input", *map(self.edits.current_name, self.edits.current_inputs(node)))
        set_string_field(proto, "output", *map(self.edits.current_name, node.outputs))
        for attribute in proto.attribute:
            for graph in subgraphs(attribute):
                if body := next(bodies, None):
                    self.write_graph(body, graph)
        return proto

    def _update_value_info(self, scope: Scope, target: GraphProto | FunctionProto, *, every: bool) -> None:
        kept = []
        for index, declaration in enumerate(target.value_info):
            name = declaration.name
            value = scope.values.get(name) or scope.lookup_value(field_as_str(name))
            if value not in self.edits.removed:
                kept.append(index)
                if value and (every or value in self._touched):
                    self._update_declaration(value, declaration, force=every)
        _filter_and_reorder_field(target.value_info, kept)

    def _update_declaration(self, value: Value, declaration: ValueInfoProto, *, force: bool = False) -> None:
        renamed = field_as_str(declaration.name) != self.edits.current_name(value)
        if renamed:
            set_string_field(declaration, "name", self.edits.current_name(value))
        type_ = self.edits.new_types.get(value) or self.assignment.type_of(value)
        is_due = force or renamed or value in self.assignment.types or value in self.assignment.relabels
        if (
            is_due
            and type_
            and declaration.type.WhichOneof("value")
            and type_proto_to_string(declaration.type) != type_
        ):
            set_type_proto(declaration.type, type_)


def _filter_and_reorder_field(field: Any, order: list[int]) -> None:
    """Keep only the messages of a repeated field at the indices in `order`, in that order.

    It sorts in place, so that no message is copied.
    """
    if order != list(range(len(order))):
        messages = field[:]  # held, so that protobuf hands out the same objects again
        ranks = {id(messages[index]): rank for rank, index in enumerate(order)}
        field.sort(key=lambda message: ranks.get(id(message), len(order)))
    del field[len(order) :]


def _uses_domain(scope: Scope, domain: str) -> bool:
    bodies = (body for node in scope.nodes if not node.is_call for body in node.bodies.values())
    return any(node.proto.domain == domain for node in scope.nodes) or any(
        _uses_domain(body, domain) for body in bodies
    )


def _add_opset_imports(proto: ModelProto | FunctionProto, versions: dict[str, int]) -> None:
    for domain, version in versions.items():
        if all(entry.domain != domain for entry in proto.opset_import):
            proto.opset_import.add(domain=domain, version=version)


def _ensure_default_opset_import(proto: ModelProto | FunctionProto, version: int) -> None:
    implied = isinstance(proto, ModelProto) and not proto.opset_import  # before IR 3
    if not implied and not any(entry.domain in ("", "ai.onnx") for entry in proto.opset_import):
        proto.opset_import.add(domain="", version=version)
