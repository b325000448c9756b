"""The interface that every deployment target implements."""

from abc import ABC, abstractmethod
from collections.abc import Container

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.targets.decisions import NodePlacement, PlacementDecision
from onnxlint.analysis.targets.instances import TypedOpInstance
from onnxlint.ir.graph import Node


class Target(ABC):
    """A runtime and device that a model may be deployed on."""

    name: str
    version: str  # of the runtime that the table describes, as in "ONNX Runtime 1.32.0"
    newest_opsets: dict[str, int]  # by domain; that version refuses a model that imports a newer one
    conditional_ops: Container[str]  # the only ops that `matching_condition_names` says anything about
    has_cpu_fallback = False
    moves_readers = False  # whether a node that has a kernel may still follow its inputs to the CPU

    def __init__(self) -> None:
        self._node_placements: dict[TypedOpInstance, NodePlacement] = {}

    def place(self, instance: TypedOpInstance) -> NodePlacement:
        """Where the target runs an op of these types, ignoring its neighbours."""
        if instance not in self._node_placements:
            self._node_placements[instance] = (
                self._place_uncached(instance) if instance.is_well_typed() else NodePlacement.UNCHECKED
            )
        return self._node_placements[instance]

    @abstractmethod
    def _place_uncached(self, instance: TypedOpInstance) -> NodePlacement: ...

    @abstractmethod
    def matching_condition_names(self, node: Node, facts: ProgramFacts) -> tuple[str, ...]:
        """The names of the conditions that this node meets and that may limit the target's support for it.

        An example is "select_last_index is set".
        """

    @abstractmethod
    def decision_for_model_io_type(self, type_: str) -> PlacementDecision:
        """Whether the target accepts, narrows or refuses a model input or output of this type, as a decision."""

    def has_kernel_for_op_version(self, instance: TypedOpInstance) -> bool:
        """Whether the target's own device has a kernel for this version of the operator, for at least one type."""
        return True

    def implements_op(self, instance: TypedOpInstance) -> bool:
        """Whether the device implements any version of the operator."""
        return True

    def advice_for_refused_op(self, instance: TypedOpInstance) -> str | None:
        """Advice for an op that is refused whatever its types and opset, if the target has any."""
        return None

    def never_supports_type(self, type_: str) -> bool:
        """Whether the target refuses or narrows this type in general, whatever the operator."""
        return False

    def is_foldable(self, instance: TypedOpInstance) -> bool:
        """Whether the node is computed at load if its inputs are constant."""
        return False

    def conditions_for_model_io_cast(self) -> tuple[str, ...]:
        """The names of the conditions met by a Cast that reads a model input or constant, or gives a model output.

        They are used to judge a Cast that a fix would add there. TensorRT, for one, allows uint8 only in such a Cast.
        """
        return ()

    def type_after_silent_narrowing(self, instance: TypedOpInstance) -> str | None:
        """The narrower type that the target silently uses in place of one of this op's types, or None."""
        return None
