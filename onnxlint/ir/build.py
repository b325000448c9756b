"""Link a model's messages into a program, and note the names that do not resolve."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from onnxlint.ir.declarations import attach_constant_tensor, attach_declared_types, declared_type
from onnxlint.ir.flow import sort_topologically
from onnxlint.ir.functions import LocalFunctions, function_key, graph_size_budget_cost, nesting_depth_error
from onnxlint.ir.graph import Node, Program, Scope, StructuralDefect, Use, Value
from onnxlint.model.dtypes import NAMES
from onnxlint.model.errors import (
    MAX_DEFECTS,
    MAX_NODES,
    MAX_SCOPE_DEPTH,
    MAX_SUBGRAPH_DEPTH,
    GraphSizeBudget,
    subgraph_depth_error,
    too_many_nodes_error,
)
from onnxlint.model.model import Model
from onnxlint.model.proto import FunctionProto, GraphProto, TensorProto, field_as_str
from onnxlint.model.tensors import describe_length_mismatch, has_valid_inline_raw_data
from onnxlint.model.walk import attribute_tensors
from onnxlint.ops import signatures
from onnxlint.ops.signatures import Signature


def normalize_domain(name: str) -> str:
    """An op's domain, with "" for both spellings of the standard one."""
    return "" if name == "ai.onnx" else field_as_str(name)


def _opset_versions_by_domain(imports: Iterable[Any]) -> dict[str, int]:
    return {normalize_domain(entry.domain): entry.version for entry in imports}


def build_program(model: Model) -> Program:
    """Build the `Program` of a model: its values, nodes and scopes as objects that refer to each other."""
    main = Scope(model.proto.graph, None, "", _opset_versions_by_domain(model.proto.opset_import) or {"": 1})
    builder = _ProgramBuilder(Program(model, main))
    builder.build_scope(main)
    return builder.program


class _ProgramBuilder:
    """Resolves the names in a model's graphs to values, and records the defects that it meets."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.functions = LocalFunctions(program.model)
        self.budget = GraphSizeBudget(program.model.file_size_for_entry_budget)
        self.node_count = 0
        self.captures: dict[Node, dict[Value, None]] = {}
        self.operators: dict[Scope, dict[tuple[str, str], tuple[str, Signature | None]]] = {}

    def build_scope(self, scope: Scope) -> None:
        """Create the values and nodes of a scope, and of all scopes inside it."""
        proto = scope.proto
        self.node_count += len(proto.node)
        if self.node_count > MAX_NODES:
            raise too_many_nodes_error()
        if scope.depth > MAX_SCOPE_DEPTH:
            raise nesting_depth_error()
        if scope.depth - scope.root.depth > MAX_SUBGRAPH_DEPTH:
            raise subgraph_depth_error()
        if isinstance(proto, GraphProto):
            self._spend_graph_size_budget(scope, graph_size_budget_cost(proto))
        self.program.scopes.append(scope)
        if isinstance(proto, FunctionProto):
            scope.inputs = [self._define_value(scope, name, None) for name in proto.input]
            outputs = list(proto.output)
        else:
            self._add_inputs_and_initializers(scope, proto)
            outputs = [output.name for output in proto.output]
            self._record_unnamed_input_or_output(scope, "input", [value.name for value in scope.inputs])
            self._record_unnamed_input_or_output(scope, "output", outputs)
        for value in scope.inputs:
            value.is_input = True
        self._add_nodes(scope)
        scope.exit.inputs = [
            self._resolve_input_and_record_use(scope.exit, slot, name) for slot, name in enumerate(outputs)
        ]
        # Annotations inside a function serve every call, and runtimes ignore them.
        if isinstance(proto, GraphProto):
            attach_declared_types(scope, proto)
        if scope.misplaced:
            scope.nodes, cycles = sort_topologically(scope.nodes, lambda node: (*node.inputs, *node.captures))
            for node, value in cycles:
                self._record_defect(f"`{value.name}` depends on itself: the graph has a cycle", scope, node, value.name)

    def _record_unnamed_input_or_output(self, scope: Scope, kind: str, names: list[str]) -> None:
        """Record a defect if a graph's input or output has an empty name.

        Empty names are legal only for a node's omitted inputs and outputs.
        """
        if "" in names:
            self._record_defect(f"{kind} #{names.index('')} of the graph has no name", scope, None, None)

    def _spend_graph_size_budget(self, scope: Scope, entries: int) -> None:
        """Charge this many nodes, values or attributes to the `GraphSizeBudget`, before they are built.

        Those in function bodies are skipped here, since `LocalFunctions` counts them.
        """
        if scope.root is self.program.main:
            self.budget.spend(entries)

    def _add_inputs_and_initializers(self, scope: Scope, graph: GraphProto) -> None:
        """Create the values of a graph's inputs and initializers."""
        for declaration in graph.input:
            value = self._define_value(scope, declaration.name, None)
            value.declared = declared_type(declaration)
            scope.inputs.append(value)
        program, values, inputs = self.program, scope.values, dict(scope.values)
        sparse = [entry.values for entry in graph.sparse_initializer]
        may_pass_damage_limit = len(program.storage) + len(graph.initializer) > MAX_DEFECTS
        for index, tensor in enumerate(chain(sparse, graph.initializer), -len(sparse)):
            name = tensor.name
            if name and type(name) is str and name not in values:  # nearly always
                value = values[name] = Value(name, scope)
            else:
                name = field_as_str(name)
                value = inputs.pop(name) if name in inputs else self._define_value(scope, name, None)
            value.stored_type = NAMES.get(tensor.data_type)
            scope.initializers.append(value)
            if index >= 0:
                value.set_stored_tensor(index)
            if index >= 0 and has_valid_inline_raw_data(program.model, tensor):
                program.storage.append(value)
            else:
                self._register_stored_tensor(tensor, value, None)
                if may_pass_damage_limit and describe_length_mismatch(program.model, tensor):
                    self.budget.count_defect()

    def _register_stored_tensor(self, tensor: TensorProto, value: Value | None, node: Node | None) -> None:
        self.program.storage.append((tensor, value, node))
        if not has_valid_inline_raw_data(self.program.model, tensor):
            self.program.unusual.append((tensor, value, node))

    def _add_nodes(self, scope: Scope) -> None:
        values, nodes, is_outermost = scope.values, scope.nodes, scope.outer is None
        operators = self.operators.setdefault(scope.root if scope.root.owner else self.program.main, {})
        unresolved: list[tuple[Node, int, str]] = []
        nested: list[Node] = []
        # The hot loop of a clean check: the common cases are written out.
        for index, proto in enumerate(scope.messages):
            key = (proto.domain, proto.op_type)
            op, signature = operators.get(key) or operators.setdefault(key, _op_name_and_signature(scope, *key))
            # Each name gives way to its value. Lists that grew by appending would take more memory.
            inputs: list[Any] = proto.input[:]
            outputs: list[Any] = proto.output[:]
            node = Node(op, scope, index, inputs, outputs)
            node.signature = signature
            nodes.append(node)
            for slot, name in enumerate(inputs):
                if (value := values.get(name)) is None:
                    unresolved.append((node, slot, name))
                else:
                    value.uses.append(tuple.__new__(Use, (node, slot)))  # `Use(...)` takes twice as long
                    inputs[slot] = value
            for slot, name in enumerate(outputs):
                if name and is_outermost and type(name) is str and name not in values:
                    outputs[slot] = values[name] = Value(name, scope, node)
                else:
                    outputs[slot] = self._define_value(scope, name, node)
            if signature is None or signature.nested:
                nested.append(node)
        for node, slot, name in unresolved:
            node.inputs[slot] = self._resolve_input_and_record_use(node, slot, name)
        for node in nested:
            self._add_node_tensors_and_bodies(node)

    def _define_value(self, scope: Scope, name: str, node: Node | None) -> Value:
        """Create a value and add it to its scope. Records a defect if the name is already defined."""
        value = Value(field_as_str(name), scope, node)
        if name:
            if value.name in scope.values or (node and _shadows_outer_name(scope, value.name)):
                self._record_defect(f"`{value.name}` is defined twice", scope, node, value.name)
            scope.values.setdefault(value.name, value)
        else:
            self._spend_graph_size_budget(scope, 1)
        return value

    def _resolve_input_and_record_use(self, node: Node, slot: int, name: str) -> Value:
        """Find the value that a node's input names, and record the use."""
        if not name:
            self.program.absent.uses.append(Use(node, slot))
            return self.program.absent
        scope, name = node.scope, field_as_str(name)
        value = scope.lookup_value(name)
        if value is None:
            reader = None if node.is_scope_output_node else node
            message = f"`{name}` is used but never defined"
            self.budget.count_defect()
            self.program.defects.append(StructuralDefect(message, scope, reader, name, blocks_edits=False))
            value = scope.values[name] = Value(name, scope)
        elif node.is_scope_output_node and value.scope is not scope:
            self._record_defect(f"the output `{name}` is an outer value; put an Identity between", scope, node, name)
        value.uses.append(Use(node, slot))
        owner = node
        while owner.scope is not value.scope and owner.scope.owner:
            owner = owner.scope.owner
        if owner is not node:
            self.captures.setdefault(owner, {})[value] = None
        if value.node and value.node.index >= owner.index >= 0 and not value.scope.misplaced:
            value.scope.misplaced = owner, value
        return value

    def _add_node_tensors_and_bodies(self, node: Node) -> None:
        """Register the tensors in a node's attributes, and build its subgraphs or the function body it calls."""
        self._spend_graph_size_budget(node.scope, len(node.proto.attribute))
        if node.op in ("Constant", "ConstantOfShape") and node.outputs:
            attach_constant_tensor(node)
            if (tensor := node.outputs[0].stored_tensor) is not None:
                self._register_stored_tensor(tensor, node.outputs[0], node)
                return
        key = function_key(node.proto)
        if node.signature is None and (function := self.functions.by_key.get(key)):
            if key in self.functions.recursive:
                self._record_defect(
                    f"the function `{field_as_str(function.name)}` calls itself", node.scope, node, None
                )
                return
            opsets = self.program.main.opsets | _opset_versions_by_domain(function.opset_import)
            node.is_call = True
            node.bodies = {field_as_str(function.name): Scope(function, node, field_as_str(function.name), opsets)}
        else:
            bodies = {}
            for attribute in node.proto.attribute:
                self._spend_graph_size_budget(
                    node.scope, len(attribute.tensors) + len(attribute.sparse_tensors) + len(attribute.graphs)
                )
                for tensor in attribute_tensors(attribute):
                    self._register_stored_tensor(tensor, None, node)
                role = field_as_str(attribute.name)
                graphs = {f"{role}[{i}]": graph for i, graph in enumerate(attribute.graphs)}
                for name, graph in ({role: attribute.g} if attribute.HasField("g") else graphs).items():
                    if name in bodies:
                        self._record_defect(f"the attribute `{name}` is given twice", node.scope, node, name)
                    bodies[name] = Scope(graph, node, name, node.scope.opsets)
            node.bodies = bodies
        for body in node.bodies.values():
            self.build_scope(body)
        node.captures = tuple(self.captures.pop(node, ()))

    def _record_defect(self, message: str, scope: Scope, node: Node | None, subject: str | None) -> None:
        self.budget.count_defect()
        self.program.defects.append(StructuralDefect(message, scope, None if node is scope.exit else node, subject))


def _op_name_and_signature(scope: Scope, domain: str, op: str) -> tuple[str, Signature | None]:
    """The op's name, and its signature at the scope's opset.

    An op without a known signature gets None, and its domain as a prefix to its name.
    """
    domain, op = normalize_domain(domain), field_as_str(op)
    signature = (
        signatures.find_signature(domain, op, scope.opsets.get(domain, 1)) if domain or "" in scope.opsets else None
    )
    # A name in another domain may mean anything, so it must not pass for the standard op.
    return op if signature else f"{domain or 'ai.onnx'}.{op}", signature


def _shadows_outer_name(scope: Scope, name: str) -> bool:
    """Whether an outer graph has defined this name by the time that this subgraph runs."""
    while scope.outer and scope.owner:
        value = scope.outer.values.get(name)
        if value and (value.node is None or value.node.index < scope.owner.index):
            return True
        scope = scope.outer
    return False
