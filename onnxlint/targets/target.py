"""What every target can answer."""

from abc import ABC, abstractmethod
from collections.abc import Container

from onnxlint.facts.facts import Facts
from onnxlint.ir.graph import Node
from onnxlint.targets.decisions import NodePlacement, PlacementDecision
from onnxlint.targets.instances import OpInstance


class Target(ABC):
    name: str
    version: str  # of the runtime that the table describes, as in "ONNX Runtime 1.32.0"
    newest_opsets: dict[str, int]  # by domain; that version refuses a model that imports a newer one
    conditional_ops: Container[str]  # the only ops that `conditions` has anything to say about
    has_cpu_fallback = False
    moves_readers = False  # whether a node that has a kernel may still follow its inputs to the CPU

    def __init__(self) -> None:
        self._node_placements: dict[OpInstance, NodePlacement] = {}

    def place(self, instance: OpInstance) -> NodePlacement:
        """Where a node lands if it stands alone."""
        if instance not in self._node_placements:
            self._node_placements[instance] = (
                self._place_uncached(instance) if instance.is_well_typed() else NodePlacement.UNCHECKED
            )
        return self._node_placements[instance]

    @abstractmethod
    def _place_uncached(self, instance: OpInstance) -> NodePlacement: ...

    @abstractmethod
    def conditions(self, node: Node, facts: Facts) -> tuple[str, ...]:
        """What holds of this node, beyond its operator and types, that may bear on its landing."""

    @abstractmethod
    def at_interface(self, type_: str) -> PlacementDecision:
        """What the target does with a model's input or output of this type."""

    def has_kernels(self, instance: OpInstance) -> bool:
        """Whether the device implements this version of the operator itself, in any types."""
        return True

    def implements(self, instance: OpInstance) -> bool:
        """Whether the device implements any version of the operator."""
        return True

    def advice(self, instance: OpInstance) -> str | None:
        """How to avoid a refusal that no other type or opset would."""
        return None

    def objects_to(self, type_: str) -> bool:
        """Whether this type is trouble whatever the operator."""
        return False

    def is_foldable(self, instance: OpInstance) -> bool:
        """Whether the node is computed at load if its inputs are constant."""
        return False

    def conditions_at_interface(self) -> tuple[str, ...]:
        """Those of a Cast that reads a model's input or a constant, or that writes an output."""
        return ()

    def narrowed_to(self, instance: OpInstance) -> str | None:
        """The type that is really used, for a node that lands NARROWED."""
        return None
