"""A conflict is one cause of wrong types, with everything that follows from it."""

from enum import Enum, IntEnum, auto
from typing import NamedTuple

from onnxlint.facts.facts import Facts
from onnxlint.ir.graph import Constraint, Node, Program, Use, Value
from onnxlint.model.dtypes import INTS
from onnxlint.ops import traits


class Kind(IntEnum):
    """If one origin causes several kinds, the first names the conflict."""

    BRANCH = 0
    UNSUPPORTED = 1
    STALE = 2
    MIXED = 3


class Site(NamedTuple):
    """Where a conflict shows."""

    kind: Kind
    node: Node | None
    value: Value
    found: str
    against: str | None = None  # the other operand's type, or the declared one
    slot: int | None = None  # of an input; None for an output or an annotation
    detail: str | None = None


class Doubt(Enum):
    """Why a chosen type may not be the one that was meant."""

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


class Guess(NamedTuple):
    doubt: Doubt
    found: str = ""
    chosen: str = ""


class Conflict:
    def __init__(self, origin: Value, site: Site) -> None:
        self.origin = origin
        self.site = site
        self.types: set[str] = set()  # the element types involved, right and wrong
        self.constraints: list[Constraint] = []  # where operands disagree or are rejected
        self.misdeclared: list[Value] = []  # the values whose annotations it makes untrue
        self.stand_ins: dict[Value, str] = {}  # an op cannot give these results, so it makes them in this type
        self.target: str | None = None  # the intended type at the site
        self.affected = 0  # nodes after the site that take their type from it
        self.guess: Guess | None = None
        self.obstacle: str | None = None  # why no conversion leads to the intended types


class Mismatch(NamedTuple):
    """An input that does not arrive in its intended type."""

    conflict: Conflict
    use: Use
    found: str
    intended: str
    is_round_trip: bool = False  # the value had the intended type before an op that rejects it


class Taint(NamedTuple):
    """Marks a value whose type rests on how a conflict was resolved."""

    conflict: Conflict
    explains_annotations: bool = True  # an annotation that disagrees downstream is part of this conflict
    explains_clashes: bool = False  # so is a clash downstream, as the nodes there expect another type

    def past_annotation(self) -> "Taint":
        """Where an annotation agrees, the file is right again, and what goes wrong later has another cause."""
        explains = self.explains_annotations or self.explains_clashes
        return Taint(self.conflict, explains_annotations=False) if explains else self


class TypeDraft(NamedTuple):
    program: Program
    facts: Facts
    conflicts: list[Conflict]
    mismatches: list[Mismatch]

    @property
    def is_local(self) -> bool:
        """Whether the nearest firm operand settles an expected type, whatever lies beyond it."""
        return not self.program.with_op(*traits.having("loops")) and not self._may_truncate()

    def _may_truncate(self) -> bool:
        """Whether another type may be on its way to an integer, which changes what every op before that expects."""
        return (
            any(mismatch.intended in INTS and mismatch.found not in INTS for mismatch in self.mismatches)
            or any(value.declared in INTS for conflict in self.conflicts for value in conflict.misdeclared)
            or any(conflict.obstacle and INTS & {*conflict.types, conflict.target} for conflict in self.conflicts)
        )


class Resolution(NamedTuple):
    type: str
    origin: Value | None = None  # the one cause, if that is not each operand that has to change
    guess: Guess | None = None
    obstacle: str | None = None  # why no conversion leads to that type
    is_for_range: bool = False  # wider than the tensor, for a number that would not fit
    returns_to: str | None = None  # the results' type, if the op only borrows another
