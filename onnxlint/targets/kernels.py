"""Look a node up in the table of one ONNX Runtime provider."""

from typing import Any

from onnxlint.targets.conditions import SECOND_BODY_CONDITIONS
from onnxlint.targets.decisions import NodePlacement
from onnxlint.targets.instances import Binding, OpInstance

Constraints = dict[str, int]  # for each type variable, an index into the table's type sets


class KernelTable:
    def __init__(self, table: dict[str, Any]) -> None:
        self._kernels: dict[str, list[tuple[int, int, Constraints]]] = table["kernels"]
        self._expansions: dict[str, list[tuple[int, int, str, Constraints]]] = table["expansions"]
        self._type_sets = [frozenset(packed.split("|")) for packed in table["type_sets"]]

    def knows(self, instance: OpInstance) -> bool:
        """Whether the runtime has heard of the operator. It may have no kernel for it."""
        return instance.key in self._kernels

    def has_any(self, instance: OpInstance) -> bool:
        """Whether there is a kernel or a function body for the operator, at any opset."""
        return bool(self._kernels.get(instance.key) or self._expansions.get(expansion_key(instance)))

    def for_version(self, instance: OpInstance) -> list[Constraints]:
        """A kernel goes by the opset at which the operator last changed, not by the model's."""
        since = instance.signature.since
        return [types for first, last, types in self._kernels.get(instance.key, ()) if first <= since <= last]

    def match(self, instance: OpInstance) -> bool:
        binding = instance.binding()
        return any(self._allows(constraints, binding) for constraints in self.for_version(instance))

    def expansion(self, instance: OpInstance) -> NodePlacement | None:
        """Where the nodes of the operator's function body land. None if having a body makes no difference."""
        binding = instance.binding()
        for first, last, where, constraints in self._expansions.get(expansion_key(instance), ()):
            if first <= instance.opset <= last and self._allows(constraints, binding):
                return NodePlacement(where)
        return None

    def _allows(self, constraints: Constraints, binding: Binding) -> bool:
        """A variable that the node does not use is no obstacle."""
        return all(binding[name] in self._type_sets[index] for name, index in constraints.items() if name in binding)


def expansion_key(instance: OpInstance) -> str:
    other = SECOND_BODY_CONDITIONS.get(instance.signature.op)
    return f"{instance.key} if {other.name}" if other and other.name in instance.conditions else instance.key
