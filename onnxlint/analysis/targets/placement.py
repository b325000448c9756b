"""Work out where a target runs each node of a model: `place_model(typing, registry.load("ort-webgpu"))`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from onnxlint.analysis.targets.causes import explain_why_not_native
from onnxlint.analysis.targets.decisions import NATIVE, NodePlacement, NonNativeCause, PlacementDecision
from onnxlint.analysis.targets.host import CpuPlacementPass
from onnxlint.analysis.targets.instances import ABSENT, TypedOpInstance
from onnxlint.analysis.targets.target import Target
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.constraints import node_constraints, producing_constraint
from onnxlint.ir.graph import OPERATOR, Node, Scope, TypeConstraint, Value
from onnxlint.ops import signatures, traits
from onnxlint.ops.signatures import TypeList

# What can be given another type: a constraint, or an output that sets its own type, as that of a Cast does.
TypeCarrier = TypeConstraint | Value
_PLAIN = {where: PlacementDecision(where) for where in NodePlacement}


class PlacementProblemCounts(NamedTuple):
    """How many of a model's nodes, inputs and outputs a target has problems with.

    `refused` counts those that it rejects. `others` counts those that fall back to the CPU or get a narrower type.
    """

    refused: int
    others: int  # these fall back, or are narrowed


class ModelPlacement:
    """Where one target runs each node of a model, and why."""

    def __init__(self, typing: TypeCheckResult, target: Target) -> None:
        self.target, self.typing = target, typing
        self._types = typing.types
        self._instances: dict[Node, TypedOpInstance] = {}
        main = typing.program.main
        node_placements: dict[Node, NodePlacement] = {}
        for scope in typing.program.scopes:
            self._record_non_native_placements(scope, node_placements)
        if target.has_cpu_fallback and (node_placements or typing.program.nodes_with_op(*traits.IGNORES_TYPE)):
            cpu_pass = CpuPlacementPass(
                node_placements, self._types, self._is_constant_foldable, moves_readers=target.moves_readers
            )
            cpu_pass.revise_placements(main)
        # The nodes that are not NATIVE.
        self.decisions = {node: self._explain_node_placement(node, where) for node, where in node_placements.items()}
        # The model's inputs and outputs that are not NATIVE.
        self.interface = dict(self._non_native_inputs_and_outputs(main))
        counts = Counter(decision.where for decision in (*self.decisions.values(), *self.interface.values()))
        refused = sum(count for where, count in counts.items() if where.is_refusal)
        self.troubles = PlacementProblemCounts(refused, counts[NodePlacement.FALLBACK] + counts[NodePlacement.NARROWED])

    def decision_for_node(self, node: Node) -> PlacementDecision:
        """Where the target runs the node, or that it refuses it, and why.

        A call of a local function always counts as NATIVE, since the nodes of its body are judged instead.
        """
        return self.decisions.get(node, NATIVE)

    def placement_with_types(self, node: Node, changes: Mapping[TypeCarrier, str]) -> NodePlacement:
        """Where the target would run the node if its types were changed, ignoring neighbouring nodes.

        `changes` gives the new type for some of the node's type constraints or outputs.
        """
        if node.is_call or node.op == "Constant":
            return NodePlacement.NATIVE
        if (instance := self.op_instance_of(node)) is None:
            return NodePlacement.UNCHECKED
        if not changes:
            return self.target.place(instance)
        inputs, results = list(instance.inputs), {value: changes.get(value) for value in node.outputs}
        for constraint in node_constraints(node):
            if type_ := changes.get(constraint):
                results.update(dict.fromkeys(constraint.outputs, type_))
                for slot in (slot for reader, slot in constraint.uses if reader is node):
                    inputs[slot] = type_
        outputs = (old and (results[value] or old) for value, old in zip(node.outputs, instance.outputs, strict=True))
        return self.target.place(instance._replace(inputs=tuple(inputs), outputs=tuple(outputs)))

    def placement_of_new_cast(self, source: str, to: str, *, is_at_interface: bool = False) -> NodePlacement:
        """Where a new Cast from type `source` to type `to` would run."""
        opset = self.typing.program.main.opsets.get("", 0)
        if (signature := signatures.find_signature("", "Cast", opset)) is None:
            return NodePlacement.UNCHECKED
        conditions = self.target.conditions_for_model_io_cast() if is_at_interface else ()
        return self.target.place(TypedOpInstance(signature, opset, (source,), (to,), conditions))

    def _record_non_native_placements(self, scope: Scope, node_placements: dict[Node, NodePlacement]) -> None:
        """Add to `node_placements` each node of the scope that the target does not run on its own device.

        Each node is judged alone, ignoring its neighbours.
        """
        type_of, conditional, native = self._types.intended, self.target.conditional_ops, NodePlacement.NATIVE
        seen: dict[object, NodePlacement] = {}
        # The hot loop: a model has few distinct kinds of node, so most cost one look-up.
        for node in scope.nodes:
            if len(node.outputs) != 1 or node.op in conditional:
                where = self._place_node(node)
            elif known := seen.get(kind := (node.signature, type_of(node.outputs[0]), *map(type_of, node.inputs))):
                where = known
            else:
                where = self._place_node(node)
                if None not in kind:  # None could be an omitted input, or one of unknown type
                    seen[kind] = where
            if where is not native:
                node_placements[node] = where

    def _place_node(self, node: Node) -> NodePlacement:
        # A runtime inlines a call, and makes an initializer of a Constant.
        if node.is_call or node.op == "Constant":
            return NodePlacement.NATIVE
        instance = self.op_instance_of(node)
        return self.target.place(instance) if instance else NodePlacement.UNCHECKED

    def op_instance_of(self, node: Node) -> TypedOpInstance | None:
        """The node's op, opset and types. None for a call, or an operator that onnxlint does not know."""
        if (known := self._instances.get(node)) or (signature := node.signature) is None:
            return known
        conditions = (
            self.target.matching_condition_names(node, self.typing.facts)
            if node.op in self.target.conditional_ops
            else ()
        )
        opset = node.scope.opsets.get(signature.domain, 1)
        instance = TypedOpInstance(
            signature, opset, self._types_of(node.inputs), self._types_of(node.outputs), conditions
        )
        self._instances[node] = instance
        return instance

    def _types_of(self, values: list[Value]) -> TypeList:
        return tuple([self._types.intended(value) if value.name else ABSENT for value in values])

    def _is_constant_foldable(self, node: Node) -> bool:
        instance = self.op_instance_of(node)
        return instance is not None and not node.bodies and self.target.is_foldable(instance)

    def _explain_node_placement(self, node: Node, where: NodePlacement) -> PlacementDecision:
        if not where.is_problem or (instance := self.op_instance_of(node)) is None:
            return _PLAIN[where]
        if self.target.place(instance) is NodePlacement.NATIVE:
            return PlacementDecision(where, NonNativeCause.UPSTREAM)
        return explain_why_not_native(self.target, instance)

    def _non_native_inputs_and_outputs(self, main: Scope) -> Iterator[tuple[Value, PlacementDecision]]:
        fed = (value for value in main.inputs if not value.stored_type)
        for value in (*fed, *main.exit.inputs):
            type_ = self._types.intended(value)
            if type_ and (decision := self.target.decision_for_model_io_type(type_)) != NATIVE:
                yield value, decision


def place_model(typing: TypeCheckResult, target: Target) -> ModelPlacement:
    """Work out where the target runs each node of a model."""
    return ModelPlacement(typing, target)


def count_unchecked_nodes(placements: Iterable[ModelPlacement]) -> int:
    """Count the nodes whose support is unknown on at least one target.

    Nodes with an unknown op or input type are left out, as the type checker already counts those as unchecked.
    """
    unchecked = set()
    for placement in placements:
        for node, decision in placement.decisions.items():
            instance = placement.op_instance_of(node) if decision.where is NodePlacement.UNCHECKED else None
            if instance and None not in instance.inputs:
                unchecked.add(node)
    return len(unchecked)


def carriers_of_type_variable(node: Node, variable: str) -> list[TypeCarrier]:
    """The node's groups of same-typed operands (type constraints) that use a type variable such as `T`.

    If no input uses the variable, the outputs that do are returned instead. Give any of these a new type in
    `ModelPlacement.placement_with_types` to see where the node would then run.
    """
    if (signature := node.signature) is None:
        return []

    def has_type_variable(constraint: TypeConstraint) -> bool:
        parameter = signature.input_parameter(constraint.uses[0].slot)
        return parameter is not None and parameter.variable == variable

    constraints = [c for c in node_constraints(node) if c.kind == OPERATOR and has_type_variable(c)]
    outputs = (
        v for slot, v in enumerate(node.outputs) if (p := signature.output_parameter(slot)) and p.variable == variable
    )
    return [*constraints] or [producing_constraint(value) or value for value in outputs if value.name]
