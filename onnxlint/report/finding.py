"""A finding as plain data. A clean check does without this module, as `dataclasses` is slow to import."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from onnxlint.report.context import FaultOriginNeighbors


class TraceStep(NamedTuple):
    """One value shown in a finding's trace, which leads from where the fault begins to the node where it shows.

    The other operands of that node are steps too.
    """

    name: str
    type: str  # empty at the collision, whose result has no sure type
    op: str  # or "input" or "initializer"
    definition: str
    reads: tuple[str, ...]  # names of earlier steps
    is_origin: bool = False
    is_collision: bool = False
    skipped: int = 0  # nodes left out between `reads[0]` and this
    remark: str = ""
    declared: str = ""  # the annotation, where it is not `type`


class FindingDetails(NamedTuple):
    """A finding's non-public data, such as its location text and trace, used by reports and baselines."""

    place: str = ""
    steps: tuple[TraceStep, ...] = ()
    notes: tuple[str, ...] = ()  # the public ones, without `no_fix`
    no_fix: str | None = None
    dropped: str | None = None  # why verification rejected the fix
    context: FaultOriginNeighbors = FaultOriginNeighbors()  # for the baseline
    cause: str = ""  # see `Diagnostic`
    cost: int = 0
    change: tuple[str, str] | None = None
    error: float | None = None


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One fault. The fields are those of the JSON report."""

    rule: str
    severity: Literal["error", "warning"]
    message: str
    graph: tuple[str, ...]
    node: str | None
    node_index: int | None
    op: str | None
    origin: str | None
    fix: Literal["safe", "unsafe"] | None
    fixed: bool = False
    fingerprint: str
    fix_summary: str | None = None
    unsafe_reason: str | None = None
    affected_nodes: int = 0
    notes: tuple[str, ...] = ()
    _details: FindingDetails = field(default=FindingDetails(), repr=False, compare=False)
