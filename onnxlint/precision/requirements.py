"""What a fix asks for. The solver works out the types and the Casts, for all fixes together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from onnxlint.analysis.typecheck.conflicts import TypeConflict
from onnxlint.ir.graph import Node, TypeConstraint, Use, Value
from onnxlint.model.proto import ModelProto, TensorProto

if TYPE_CHECKING:
    from onnxlint.precision.rewrites import Rewrite


class RequirementReason(IntEnum):
    """Why a fix requires a type. When two requirements clash, the one whose reason is listed later wins."""

    CONVERSION = auto()  # of a constraint, a Cast's result, an input or an output: 16 bits are asked for
    MEANT = auto()  # of a constant or a constraint: the file or the user shows that this type was meant
    NO_UPCAST = auto()  # of a Cast's result: it stays narrow, and so does what follows it
    TARGET = auto()  # of a constant, a Cast's result or a constraint: a target has a kernel for this type
    ACCURACY = auto()  # of a node: 16 bits may spoil its results
    RANGE = auto()  # of a node or a model's output: its numbers come near the limit of 16 bits, or pass it


class TypeRequirement(NamedTuple):
    """A type that a fix needs for a value, a constraint, a node or an input, with the reason."""

    subject: Value | TypeConstraint | Node | Use
    type: str
    reason: RequirementReason


def make_type_requirements(
    subjects: Iterable[Value | TypeConstraint | Node | Use], type_: str, reason: RequirementReason
) -> list[TypeRequirement]:
    """Make one `TypeRequirement` for each value, constraint, node or input given, with this type and reason."""
    return [TypeRequirement(subject, type_, reason) for subject in subjects]


class Change(NamedTuple):
    """Everything that one fix asks to have changed in the model."""

    conflicts: Sequence[TypeConflict] = ()  # these get their intended types
    requires: Sequence[TypeRequirement] = ()
    restores: Mapping[Value, TensorProto] = {}  # this constant holds that tensor, in that tensor's type
    bypasses: Mapping[Use, Node] = {}  # this input reads what that Cast reads
    renames: Sequence[Node] = ()  # these nodes get unique names
    imports: Mapping[str, int] = {}  # this domain is imported at that version
    rewrites: "Sequence[Rewrite]" = ()  # of quantisers
    operands: Mapping[Use, Value | TensorProto] = {}  # this input reads that value, or a new constant
    removes: Sequence[Value] = ()  # initializers that nothing reads
    amend: Callable[[ModelProto], None] | None = None  # changes what lies outside the flow of data, such as metadata
    is_accepted: bool = False  # as an unsafe fix, and so whatever it narrows

    @property
    def narrowed_upcasts(self) -> dict[Value, str]:
        """The results of the widening Casts that this fix narrows, each with its new type."""
        upcasts = (each for each in self.requires if each.reason is RequirementReason.NO_UPCAST)
        return {each.subject: each.type for each in upcasts if isinstance(each.subject, Value)}


def widen_to_float32_change(nodes: Iterable[Node], restores: Mapping[Value, TensorProto] | None = None) -> Change:
    """A change that makes these 16-bit nodes compute in float32, and puts back the constants in `restores`."""
    return Change(
        requires=make_type_requirements(nodes, "float32", RequirementReason.ACCURACY), restores=restores or {}
    )
