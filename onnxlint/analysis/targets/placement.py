"""Place a whole model on a target: `place(typing, registry.load("ort-webgpu"))`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from onnxlint.analysis.targets.causes import explain
from onnxlint.analysis.targets.decisions import NATIVE, Blame, NodePlacement, PlacementDecision
from onnxlint.analysis.targets.host import CpuPlacementPass
from onnxlint.analysis.targets.instances import ABSENT, OpInstance
from onnxlint.analysis.targets.target import Target
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.ir.constraints import constraint_of, constraints_of
from onnxlint.ir.graph import OPERATOR, Constraint, Node, Scope, Value
from onnxlint.ops import signatures, traits
from onnxlint.ops.signatures import TypeList

# What can be given another type: a constraint, or an output that sets its own type, as that of a Cast does.
Subject = Constraint | Value
_PLAIN = {where: PlacementDecision(where) for where in NodePlacement}


class TroubleCounts(NamedTuple):
    """How many nodes, inputs and outputs a target has trouble with. Of two, the lesser is the better."""

    refused: int
    others: int  # these fall back, or are narrowed


class Placement:
    """Where one target runs each node of a model, and why."""

    def __init__(self, typing: Typing, target: Target) -> None:
        self.target, self.typing = target, typing
        self._types = typing.types
        self._instances: dict[Node, OpInstance] = {}
        main = typing.program.main
        node_placements: dict[Node, NodePlacement] = {}
        for scope in typing.program.scopes:
            self._place_nodes(scope, node_placements)
        if target.has_cpu_fallback and (node_placements or typing.program.with_op(*traits.IGNORES_TYPE)):
            CpuPlacementPass(node_placements, self._types, self._is_foldable, moves_readers=target.moves_readers).run(
                main
            )
        self.decisions = {node: self._explain(node, where) for node, where in node_placements.items()}  # all but NATIVE
        self.interface = dict(self._interface(main))  # the model's inputs and outputs that are not NATIVE
        counts = Counter(decision.where for decision in (*self.decisions.values(), *self.interface.values()))
        refused = sum(count for where, count in counts.items() if where.is_refusal)
        self.troubles = TroubleCounts(refused, counts[NodePlacement.FALLBACK] + counts[NodePlacement.NARROWED])

    def decision(self, node: Node) -> PlacementDecision:
        """What the target does with a node. A call of a local function is NATIVE: its body's nodes are judged."""
        return self.decisions.get(node, NATIVE)

    def place_with_types(self, node: Node, changes: Mapping[Subject, str]) -> NodePlacement:
        """Where the node would run, ignoring its neighbours, if its constraints and outputs had these types."""
        if node.is_call or node.op == "Constant":
            return NodePlacement.NATIVE
        if (instance := self.instance(node)) is None:
            return NodePlacement.UNCHECKED
        if not changes:
            return self.target.place(instance)
        inputs, results = list(instance.inputs), {value: changes.get(value) for value in node.outputs}
        for constraint in constraints_of(node):
            if type_ := changes.get(constraint):
                results.update(dict.fromkeys(constraint.outputs, type_))
                for slot in (slot for reader, slot in constraint.uses if reader is node):
                    inputs[slot] = type_
        outputs = (old and (results[value] or old) for value, old in zip(node.outputs, instance.outputs, strict=True))
        return self.target.place(instance._replace(inputs=tuple(inputs), outputs=tuple(outputs)))

    def place_cast(self, source: str, to: str, *, is_at_interface: bool = False) -> NodePlacement:
        """Where a new Cast from type `source` to type `to` would run."""
        opset = self.typing.program.main.opsets.get("", 0)
        if (signature := signatures.find("", "Cast", opset)) is None:
            return NodePlacement.UNCHECKED
        conditions = self.target.conditions_at_interface() if is_at_interface else ()
        return self.target.place(OpInstance(signature, opset, (source,), (to,), conditions))

    def _place_nodes(self, scope: Scope, node_placements: dict[Node, NodePlacement]) -> None:
        """Record the placement of each of a scope's nodes that is not native, ignoring its neighbours."""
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
        instance = self.instance(node)
        return self.target.place(instance) if instance else NodePlacement.UNCHECKED

    def instance(self, node: Node) -> OpInstance | None:
        """The node's op, opset and types. None for a call, or an operator that onnxlint does not know."""
        if (known := self._instances.get(node)) or (signature := node.signature) is None:
            return known
        conditions = self.target.conditions(node, self.typing.facts) if node.op in self.target.conditional_ops else ()
        opset = node.scope.opsets.get(signature.domain, 1)
        instance = OpInstance(signature, opset, self._types_of(node.inputs), self._types_of(node.outputs), conditions)
        self._instances[node] = instance
        return instance

    def _types_of(self, values: list[Value]) -> TypeList:
        return tuple([self._types.intended(value) if value.name else ABSENT for value in values])

    def _is_foldable(self, node: Node) -> bool:
        instance = self.instance(node)
        return instance is not None and not node.bodies and self.target.is_foldable(instance)

    def _explain(self, node: Node, where: NodePlacement) -> PlacementDecision:
        if not where.is_problem or (instance := self.instance(node)) is None:
            return _PLAIN[where]
        if self.target.place(instance) is NodePlacement.NATIVE:
            return PlacementDecision(where, Blame.UPSTREAM)
        return explain(self.target, instance)

    def _interface(self, main: Scope) -> Iterator[tuple[Value, PlacementDecision]]:
        fed = (value for value in main.inputs if not value.stored_type)
        for value in (*fed, *main.exit.inputs):
            type_ = self._types.intended(value)
            if type_ and (decision := self.target.at_interface(type_)) != NATIVE:
                yield value, decision


def place(typing: Typing, target: Target) -> Placement:
    """Work out where the target runs each node of a model."""
    return Placement(typing, target)


def count_unchecked(placements: Iterable[Placement]) -> int:
    """How many nodes some target's table does not know, beyond those that the type checker has counted."""
    unchecked = set()
    for placement in placements:
        for node, decision in placement.decisions.items():
            instance = placement.instance(node) if decision.where is NodePlacement.UNCHECKED else None
            if instance and None not in instance.inputs:
                unchecked.add(node)
    return len(unchecked)


def subjects_of(node: Node, variable: str) -> list[Subject]:
    """The node's constraints or outputs that have this type variable, as `Placement.place_with_types` takes them."""
    if (signature := node.signature) is None:
        return []

    def has_variable(constraint: Constraint) -> bool:
        parameter = signature.input(constraint.uses[0].slot)
        return parameter is not None and parameter.variable == variable

    constraints = [c for c in constraints_of(node) if c.kind == OPERATOR and has_variable(c)]
    outputs = (v for slot, v in enumerate(node.outputs) if (p := signature.output(slot)) and p.variable == variable)
    return [*constraints] or [constraint_of(value) or value for value in outputs if value.name]
