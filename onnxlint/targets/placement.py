"""Place a whole model on a target: `place(typing, registry.load("ort-webgpu"))`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from onnxlint.ir.constraints import constraint_of, constraints_of
from onnxlint.ir.graph import OPERATOR, Constraint, Node, Scope, Value
from onnxlint.ops import signatures, traits
from onnxlint.ops.signatures import TypeList
from onnxlint.targets.causes import explain
from onnxlint.targets.host import HostSweep
from onnxlint.targets.instances import ABSENT, Instance
from onnxlint.targets.target import Target
from onnxlint.targets.verdicts import NATIVE, Blame, Landing, Verdict
from onnxlint.typecheck.checker import Typing

# What can be given another type: a constraint, or an output that sets its own type, as that of a Cast does.
Subject = Constraint | Value
_PLAIN = {landing: Verdict(landing) for landing in Landing}


class Troubles(NamedTuple):
    """Counts of nodes, inputs and outputs. Of two, the lesser is the better."""

    refused: int
    others: int  # these fall back, or are narrowed


class Placement:
    """The result of `place`."""

    def __init__(self, typing: Typing, target: Target) -> None:
        self.target, self.typing = target, typing
        self._types = typing.types
        self._instances: dict[Node, Instance] = {}
        main = typing.program.main
        landings: dict[Node, Landing] = {}
        for scope in typing.program.scopes:
            self._land_each(scope, landings)
        if target.has_cpu_fallback and (landings or typing.program.with_op(*traits.IGNORES_TYPE)):
            HostSweep(landings, self._types, self._is_foldable, moves_readers=target.moves_readers).run(main)
        self.verdicts = {node: self._explain(node, landing) for node, landing in landings.items()}  # all but NATIVE
        self.interface = dict(self._interface(main))  # the model's inputs and outputs that are not NATIVE
        counts = Counter(verdict.landing for verdict in (*self.verdicts.values(), *self.interface.values()))
        refused = sum(count for landing, count in counts.items() if landing.is_refusal)
        self.troubles = Troubles(refused, counts[Landing.FALLBACK] + counts[Landing.NARROWED])

    def verdict(self, node: Node) -> Verdict:
        """A call of a local function is NATIVE: the nodes of its body have verdicts of their own."""
        return self.verdicts.get(node, NATIVE)

    def landing_with(self, node: Node, changes: Mapping[Subject, str]) -> Landing:
        """Where the node would land, on its own, if these had other types. Changes to other nodes are ignored."""
        if node.is_call or node.op == "Constant":
            return Landing.NATIVE
        if (instance := self.instance(node)) is None:
            return Landing.UNCHECKED
        if not changes:
            return self.target.landing(instance)
        inputs, results = list(instance.inputs), {value: changes.get(value) for value in node.outputs}
        for constraint in constraints_of(node):
            if type_ := changes.get(constraint):
                results.update(dict.fromkeys(constraint.outputs, type_))
                for slot in (slot for reader, slot in constraint.uses if reader is node):
                    inputs[slot] = type_
        outputs = (old and (results[value] or old) for value, old in zip(node.outputs, instance.outputs, strict=True))
        return self.target.landing(instance._replace(inputs=tuple(inputs), outputs=tuple(outputs)))

    def cast_landing(self, source: str, to: str, *, is_at_interface: bool = False) -> Landing:
        """Where a new Cast would land."""
        opset = self.typing.program.main.opsets.get("", 0)
        if (signature := signatures.find("", "Cast", opset)) is None:
            return Landing.UNCHECKED
        conditions = self.target.conditions_at_interface() if is_at_interface else ()
        return self.target.landing(Instance(signature, opset, (source,), (to,), conditions))

    def _land_each(self, scope: Scope, landings: dict[Node, Landing]) -> None:
        """Note where each node lands on its own, unless that is NATIVE."""
        type_of, conditional, native = self._types.intended, self.target.conditional_ops, Landing.NATIVE
        seen: dict[object, Landing] = {}
        # The hot loop: a model has few distinct kinds of node, so most cost one look-up.
        for node in scope.nodes:
            if len(node.outputs) != 1 or node.op in conditional:
                landing = self._landing(node)
            elif known := seen.get(kind := (node.signature, type_of(node.outputs[0]), *map(type_of, node.inputs))):
                landing = known
            else:
                landing = self._landing(node)
                if None not in kind:  # None could be an omitted input, or one of unknown type
                    seen[kind] = landing
            if landing is not native:
                landings[node] = landing

    def _landing(self, node: Node) -> Landing:
        # A runtime inlines a call, and makes an initializer of a Constant.
        if node.is_call or node.op == "Constant":
            return Landing.NATIVE
        instance = self.instance(node)
        return self.target.landing(instance) if instance else Landing.UNCHECKED

    def instance(self, node: Node) -> Instance | None:
        """The node as the target sees it. None for a call, or an operator that onnxlint does not know."""
        if (known := self._instances.get(node)) or (signature := node.signature) is None:
            return known
        conditions = self.target.conditions(node, self.typing.facts) if node.op in self.target.conditional_ops else ()
        opset = node.scope.opsets.get(signature.domain, 1)
        instance = Instance(signature, opset, self._types_of(node.inputs), self._types_of(node.outputs), conditions)
        self._instances[node] = instance
        return instance

    def _types_of(self, values: list[Value]) -> TypeList:
        return tuple([self._types.intended(value) if value.name else ABSENT for value in values])

    def _is_foldable(self, node: Node) -> bool:
        instance = self.instance(node)
        return instance is not None and not node.bodies and self.target.is_foldable(instance)

    def _explain(self, node: Node, landing: Landing) -> Verdict:
        if not landing.is_problem or (instance := self.instance(node)) is None:
            return _PLAIN[landing]
        if self.target.landing(instance) is Landing.NATIVE:
            return Verdict(landing, Blame.UPSTREAM)
        return explain(self.target, instance)

    def _interface(self, main: Scope) -> Iterator[tuple[Value, Verdict]]:
        fed = (value for value in main.inputs if not value.stored_type)
        for value in (*fed, *main.exit.inputs):
            type_ = self._types.intended(value)
            if type_ and (verdict := self.target.at_interface(type_)) != NATIVE:
                yield value, verdict


def place(typing: Typing, target: Target) -> Placement:
    return Placement(typing, target)


def count_unchecked(placements: Iterable[Placement]) -> int:
    """The nodes that some table does not know, beyond those that the type checker has counted."""
    return len(
        {
            node
            for placement in placements
            for node, verdict in placement.verdicts.items()
            if verdict.landing is Landing.UNCHECKED and (known := placement.instance(node)) and None not in known.inputs
        }
    )


def subjects_of(node: Node, variable: str) -> list[Subject]:
    """What stands for a culprit's type variable at this node, for `Placement.landing_with`."""
    if (signature := node.signature) is None:
        return []

    def has_variable(constraint: Constraint) -> bool:
        parameter = signature.input(constraint.uses[0].slot)
        return parameter is not None and parameter.variable == variable

    constraints = [c for c in constraints_of(node) if c.kind == OPERATOR and has_variable(c)]
    outputs = (v for slot, v in enumerate(node.outputs) if (p := signature.output(slot)) and p.variable == variable)
    return [*constraints] or [constraint_of(value) or value for value in outputs if value.name]
