"""What a target does with a node, and why."""

from enum import Enum
from functools import cached_property
from typing import NamedTuple


class NodePlacement(Enum):
    """What a target runtime does with a node: runs it on its own device, leaves it to the CPU, refuses it, etc."""

    NATIVE = "native"  # runs on the target's own device
    SHAPE = "shape"  # arithmetic on sizes, which belongs on the CPU
    FOLDED = "folded"  # has no kernel on the accelerator, but reads only constants, so is computed once at load
    FALLBACK = "fallback"  # leaves the accelerator for the CPU
    NARROWED = "narrowed"  # runs, silently, in a narrower type
    REFUSED_AT_LOAD = "refused at load"
    REFUSED_AT_RUN = "refused at run time"
    UNCHECKED = "unchecked"  # the table does not know the op or the opset, or a type is unknown or illegal

    @cached_property
    def is_refusal(self) -> bool:
        return self in (NodePlacement.REFUSED_AT_LOAD, NodePlacement.REFUSED_AT_RUN)

    @cached_property
    def is_problem(self) -> bool:
        """Whether this is worth reporting: the node is refused, falls back to the CPU or runs in a narrower type."""
        return self.is_refusal or self in (NodePlacement.FALLBACK, NodePlacement.NARROWED)

    @cached_property
    def severity(self) -> int:
        """0 for no problem, 1 for a CPU fallback or a silently narrower type, and 2 for a refused node."""
        return self.is_problem + self.is_refusal


class NonNativeCause(Enum):
    """The reason why a target does not run a node on its own device: its type, opset, attribute and so on."""

    TYPE = "type"  # a type is at fault: see `PlacementDecision.culprits`
    OPSET = "opset"  # another opset would work: see `PlacementDecision.opset`
    ATTRIBUTE = "attribute"  # an attribute or an optional input rules the kernel out: see `PlacementDecision.condition`
    OPERATOR = "operator"  # neither another type nor another opset would work
    UPSTREAM = "upstream"  # has a kernel, but ONNX Runtime keeps it on the CPU behind a node that fell back


class UnsupportedType(NamedTuple):
    """A type that keeps a node from running natively, and the types that would work in its place."""

    variable: str  # of the node's signature; empty for a graph's input or output
    type: str
    alternatives: tuple[str, ...]  # each is native, once the decision's other culprits have changed suitably too


class PlacementDecision(NamedTuple):
    """Where a target runs a node and, if that is a problem, the cause and what would help."""

    where: NodePlacement
    cause: NonNativeCause | None = None
    culprits: tuple[UnsupportedType, ...] = ()  # the fewest that must change together; only for a cause of TYPE
    opset: int | None = None  # the nearest at which these types are native, whatever the cause
    condition: str | None = None  # what it is about the node that matters, as in "select_last_index is set"
    narrowed_to: str | None = None


NATIVE = PlacementDecision(NodePlacement.NATIVE)
