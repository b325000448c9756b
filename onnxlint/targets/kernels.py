"""Look a node up in the table of one ONNX Runtime provider."""

from typing import Any

from onnxlint.targets.conditions import OTHER_BODY
from onnxlint.targets.instances import Binding, Instance
from onnxlint.targets.verdicts import Landing

Constraints = dict[str, int]  # for each type variable, an index into the table's type sets


class Kernels:
    def __init__(self, table: dict[str, Any]) -> None:
        self._kernels: dict[str, list[tuple[int, int, Constraints]]] = table["kernels"]
        self._expansions: dict[str, list[tuple[int, int, str, Constraints]]] = table["expansions"]
        self._type_sets = [frozenset(packed.split("|")) for packed in table["type_sets"]]

    def knows(self, instance: Instance) -> bool:
        """Whether the runtime has heard of the operator. It may have no kernel for it."""
        return instance.key in self._kernels

    def has_any(self, instance: Instance) -> bool:
        """Whether there is a kernel or a function body for the operator, at any opset."""
        return bool(self._kernels.get(instance.key) or self._expansions.get(expansion_key(instance)))

    def for_version(self, instance: Instance) -> list[Constraints]:
        """A kernel goes by the opset at which the operator last changed, not by the model's."""
        since = instance.signature.since
        return [types for first, last, types in self._kernels.get(instance.key, ()) if first <= since <= last]

    def match(self, instance: Instance) -> bool:
        binding = instance.binding()
        return any(self._allows(constraints, binding) for constraints in self.for_version(instance))

    def expansion(self, instance: Instance) -> Landing | None:
        """Where the nodes of the operator's function body land. None if having a body makes no difference."""
        binding = instance.binding()
        for first, last, landing, constraints in self._expansions.get(expansion_key(instance), ()):
            if first <= instance.opset <= last and self._allows(constraints, binding):
                return Landing(landing)
        return None

    def _allows(self, constraints: Constraints, binding: Binding) -> bool:
        """A variable that the node does not use is no obstacle."""
        return all(binding[name] in self._type_sets[index] for name, index in constraints.items() if name in binding)


def expansion_key(instance: Instance) -> str:
    other = OTHER_BODY.get(instance.signature.op)
    return f"{instance.key} if {other.name}" if other and other.name in instance.conditions else instance.key
