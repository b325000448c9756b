"""A fault is one cause of wrong types, with everything that follows from it."""

from enum import IntEnum
from typing import NamedTuple

from onnxlint.analysis.graph import Node, Use, Value
from onnxlint.analysis.ops import HEAVY
from onnxlint.analysis.ties import Tie


class Kind(IntEnum):
    """If one origin causes several kinds, the first names the fault."""

    BRANCH = 0
    UNSUPPORTED = 1
    STALE = 2
    MIXED = 3


class Symptom(NamedTuple):
    """Where a fault shows."""

    kind: Kind
    node: Node | None
    value: Value
    found: str
    against: str | None  # the other operand's type, or the declared one
    slot: int | None = None  # of an input; None for an output or an annotation
    detail: str | None = None


class Need(NamedTuple):
    """An input has to arrive in this type. Of two needs for one input, the later turn wins."""

    turn: int
    use: Use
    type: str


class Fault:
    def __init__(self, origin: Value, symptom: Symptom) -> None:
        self.origin = origin
        self.symptom = symptom
        self.types: set[str] = set()  # the element types involved, right and wrong
        self.ties: list[Tie] = []  # where operands disagree or are rejected
        self.needs: list[Need] = []
        self.relabels: list[Value] = []
        self.restores: dict[Value, str] = {}
        self.target: str | None = None  # the type chosen at the symptom
        self.affected = 0  # nodes after the symptom that take their type from it
        self.needs_range = False
        self.unsafe: str | None = None
        self.no_fix: str | None = None


class Range(IntEnum):
    """Whether a value has to stay wide, lest it overflow or flush to zero."""

    FINE = 0
    AT_RISK = 1  # it does until the next MatMul or Conv, whose operands an fp16 model has to keep in range
    EXCEEDED = 2  # a constant proves it


class Blame(NamedTuple):
    """Marks a value whose type rests on how a fault was resolved."""

    fault: Fault
    explains_annotations: bool = True
    displaced: bool = False  # the nodes downstream expect another type, so their clashes are no news
    range: Range = Range.FINE

    def stays_wide(self, op: str = "") -> bool:
        return self.range > (Range.AT_RISK if op in HEAVY else Range.FINE)
