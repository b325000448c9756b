"""Look a node up in the table of one ONNX Runtime provider."""

from typing import Any

from onnxlint.analysis.targets.conditions import SECOND_BODY_CONDITIONS
from onnxlint.analysis.targets.decisions import NodePlacement
from onnxlint.analysis.targets.instances import Binding, TypedOpInstance

Constraints = dict[str, int]  # for each type variable, an index into the table's type sets


class KernelTable:
    """The ops and types that one ONNX Runtime provider supports, by a kernel or by expanding an op's function."""

    def __init__(self, table: dict[str, Any]) -> None:
        self._kernels: dict[str, list[tuple[int, int, Constraints]]] = table["kernels"]
        self._expansions: dict[str, list[tuple[int, int, str, Constraints]]] = table["expansions"]
        self._type_sets = [frozenset(packed.split("|")) for packed in table["type_sets"]]

    def lists_op(self, instance: TypedOpInstance) -> bool:
        """Whether the table lists the operator, even if with no kernel."""
        return instance.qualified_op_name in self._kernels

    def has_kernel_or_function_body(self, instance: TypedOpInstance) -> bool:
        """Whether there is a kernel or a function body for the operator, at any opset."""
        return bool(self._kernels.get(instance.qualified_op_name) or self._expansions.get(function_body_key(instance)))

    def kernel_types_for_op_version(self, instance: TypedOpInstance) -> list[Constraints]:
        """The allowed types of each kernel that implements this version of the op.

        An op's version is the opset in which its definition last changed.
        """
        since = instance.signature.since
        return [
            types for first, last, types in self._kernels.get(instance.qualified_op_name, ()) if first <= since <= last
        ]

    def has_matching_kernel(self, instance: TypedOpInstance) -> bool:
        """Whether some kernel takes this op with these types."""
        binding = instance.types_by_variable()
        return any(
            self._constraints_allow_types(constraints, binding)
            for constraints in self.kernel_types_for_op_version(instance)
        )

    def function_body_placement(self, instance: TypedOpInstance) -> NodePlacement | None:
        """Where the op runs if ONNX Runtime expands it into the simpler ops of its function definition.

        None if the table lists no such expansion for this opset and these types.
        """
        binding = instance.types_by_variable()
        for first, last, where, constraints in self._expansions.get(function_body_key(instance), ()):
            if first <= instance.opset <= last and self._constraints_allow_types(constraints, binding):
                return NodePlacement(where)
        return None

    def _constraints_allow_types(self, constraints: Constraints, binding: Binding) -> bool:
        """Whether a kernel's constraints accept the bound types. Variables that the node does not use are ignored."""
        return all(binding[name] in self._type_sets[index] for name, index in constraints.items() if name in binding)


def function_body_key(instance: TypedOpInstance) -> str:
    """The key under which a kernel table lists the expansion of this op into simpler ops.

    Clip and Gelu each expand in two ways, depending on the node, and so have two keys.
    """
    other = SECOND_BODY_CONDITIONS.get(instance.signature.op)
    return (
        f"{instance.qualified_op_name} if {other.name}"
        if other and other.name in instance.conditions
        else instance.qualified_op_name
    )
