"""The type checker's records. A conflict is one cause of wrong types, with everything that follows from it."""

from enum import Enum, IntEnum, auto
from typing import NamedTuple

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.ir.graph import Node, Program, TypeConstraint, Use, Value
from onnxlint.model.dtypes import INTS
from onnxlint.ops import traits


class ConflictKind(IntEnum):
    """The kinds of type conflict. A conflict that is of several kinds is reported as the one listed first."""

    BRANCH = 0  # the branches of an If, or the start and the end of a loop's state, disagree
    UNSUPPORTED = 1  # an op does not accept the type
    STALE = 2  # a declaration disagrees with the value
    MIXED = 3  # an op's operands disagree


class ConflictSite(NamedTuple):
    """The node and value at which a conflict first shows, with the types that disagree there."""

    kind: ConflictKind
    node: Node | None
    value: Value
    found: str
    against: str | None = None  # the other operand's type, or the declared one
    slot: int | None = None  # of an input; None for an output or an annotation
    detail: str | None = None


class TypeDoubtReason(Enum):
    """Why the type that was chosen to fix a conflict may not be the one that the model's author meant."""

    INTEGERS_OR_FLOATS = auto()
    NO_COMMON_INTEGER = auto()
    NO_FLOAT64_KERNEL = auto()
    FEWER_INTEGERS = auto()
    FEWER_DIGITS = auto()
    INDICES_OR_MASK = auto()
    SIZES_OR_SCALES = auto()
    BITWISE_OR_LOGIC = auto()
    ROUNDING_DIVISION = auto()
    DIVIDED_STATE = auto()
    TRUNCATING_POWER = auto()
    NUMBERS_OR_BITS = auto()
    QUANTIZED_SIGN = auto()


class TypeGuess(NamedTuple):
    """Marks a chosen type as uncertain, with the reason and the types involved."""

    doubt: TypeDoubtReason
    found: str = ""
    chosen: str = ""


class TypeConflict:
    """One root cause of type errors in a model, with all the errors that follow from it.

    `origin` is the value that first has the wrong type, and `site` is where the error shows.
    """

    def __init__(self, origin: Value, site: ConflictSite) -> None:
        self.origin = origin
        self.site = site
        self.types: set[str] = set()  # the element types involved, right and wrong
        self.constraints: list[TypeConstraint] = []  # where operands disagree or are rejected
        self.misdeclared: list[Value] = []  # the values whose annotations it makes untrue
        self.substitute_types: dict[Value, str] = {}  # an op cannot give these results, so it makes them in this type
        self.target: str | None = None  # the intended type at the site
        self.affected = 0  # nodes after the site that take their type from it
        self.guess: TypeGuess | None = None
        self.obstacle: str | None = None  # why no conversion leads to the intended types


class InputTypeMismatch(NamedTuple):
    """A node input whose value has another type than the one that the type checker decided it should have."""

    conflict: TypeConflict
    use: Use
    found: str
    intended: str
    is_round_trip: bool = False  # the value had the intended type before an op that rejects it


class ConflictMarker(NamedTuple):
    """Marks a value whose type depends on how an earlier type conflict was resolved.

    Later type errors at this value can then count as part of that conflict, and not as new ones.
    """

    conflict: TypeConflict
    explains_annotations: bool = True  # an annotation that disagrees downstream is part of this conflict
    explains_clashes: bool = False  # so is a clash downstream, as the nodes there expect another type

    def after_matching_declaration(self) -> "ConflictMarker":
        """A version of this marker that still names its conflict, but no longer blames later type errors on it.

        It is passed downstream from a value whose declared type agrees with its inferred type.
        """
        explains = self.explains_annotations or self.explains_clashes
        return ConflictMarker(self.conflict, explains_annotations=False) if explains else self


class FirstPassConflicts(NamedTuple):
    """The result of the type checker's first pass over a model that has conflicts.

    The second pass reads from it which types the nodes downstream of a conflict have.
    """

    program: Program
    facts: ProgramFacts
    conflicts: list[TypeConflict]
    mismatches: list[InputTypeMismatch]

    @property
    def nearest_readers_decide_types(self) -> bool:
        """Whether the type that is expected of a value can be told from its nearest readers alone."""
        return (
            not self.program.nodes_with_op(*traits.ops_with_any_trait("loops"))
            and not self._may_need_float_to_int_cast()
        )

    def _may_need_float_to_int_cast(self) -> bool:
        """Whether fixing some conflict may take a Cast from a float to an integer.

        Such a Cast changes which type is expected of every op upstream of it.
        """
        return (
            any(mismatch.intended in INTS and mismatch.found not in INTS for mismatch in self.mismatches)
            or any(value.declared in INTS for conflict in self.conflicts for value in conflict.misdeclared)
            or any(conflict.obstacle and INTS & {*conflict.types, conflict.target} for conflict in self.conflicts)
        )


class TypeResolution(NamedTuple):
    """The type chosen for operands that disagree, with any doubt about the choice and any obstacle to a Cast."""

    type: str
    origin: Value | None = None  # the one cause, if that is not each operand that has to change
    guess: TypeGuess | None = None
    obstacle: str | None = None  # why no conversion leads to that type
    is_for_range: bool = False  # wider than the tensor, for a number that would not fit
    returns_to: str | None = None  # the results' type, if the op only borrows another
