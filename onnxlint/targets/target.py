"""What every target can answer."""

from abc import ABC, abstractmethod
from collections.abc import Container

from onnxlint.facts.facts import Facts
from onnxlint.ir.graph import Node
from onnxlint.targets.instances import Instance
from onnxlint.targets.verdicts import Landing, Verdict


class Target(ABC):
    name: str
    version: str  # of the runtime that the table describes, as in "ONNX Runtime 1.32.0"
    newest_opsets: dict[str, int]  # by domain; that version refuses a model that imports a newer one
    conditional_ops: Container[str]  # the only ops that `conditions` has anything to say about
    has_cpu_fallback = False
    moves_readers = False  # whether a node that has a kernel may still follow its inputs to the CPU

    def __init__(self) -> None:
        self._landings: dict[Instance, Landing] = {}

    def landing(self, instance: Instance) -> Landing:
        """Where a node lands if it stands alone."""
        if instance not in self._landings:
            self._landings[instance] = self._land(instance) if instance.is_well_typed() else Landing.UNCHECKED
        return self._landings[instance]

    @abstractmethod
    def _land(self, instance: Instance) -> Landing: ...

    @abstractmethod
    def conditions(self, node: Node, facts: Facts) -> tuple[str, ...]:
        """What holds of this node, beyond its operator and types, that may bear on its landing."""

    @abstractmethod
    def at_interface(self, type_: str) -> Verdict:
        """What the target does with a model's input or output of this type."""

    def has_kernels(self, instance: Instance) -> bool:
        """Whether the device implements this version of the operator itself, in any types."""
        return True

    def implements(self, instance: Instance) -> bool:
        """Whether the device implements any version of the operator."""
        return True

    def advice(self, instance: Instance) -> str | None:
        """How to avoid a refusal that no other type or opset would."""
        return None

    def objects_to(self, type_: str) -> bool:
        """Whether this type is trouble whatever the operator."""
        return False

    def is_foldable(self, instance: Instance) -> bool:
        """Whether the node is computed at load if its inputs are constant."""
        return False

    def conditions_at_interface(self) -> tuple[str, ...]:
        """Those of a Cast that reads a model's input or a constant, or that writes an output."""
        return ()

    def narrowed_to(self, instance: Instance) -> str | None:
        """The type that is really used, for a node that lands NARROWED."""
        return None
