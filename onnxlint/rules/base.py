"""What a rule is given, and what it returns."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from onnxlint.analysis.analysis import Analysis
from onnxlint.analysis.faults import Fault, Kind
from onnxlint.analysis.graph import Node, Scope, Use, Value
from onnxlint.analysis.ties import Tie

Severity = Literal["error", "warning"]


class Fix:
    """What should change. The planner works out the edits, for all fixes together."""

    def __init__(self, summary: str, unsafe: str | None = None, faults: Iterable[Fault] = ()) -> None:
        self.summary = summary
        self.unsafe = unsafe  # the reason, if it is
        self.faults = list(faults)  # give their inputs the types that they need
        self.retypes: dict[Value | Tie, str] = {}  # these constants and ties take this type
        self.narrowings: dict[Value, str] = {}  # this Cast stays narrow, and so does what follows it
        self.bypasses: dict[Use, Node] = {}  # this input reads what that Cast reads
        self.renames: list[Node] = []  # these nodes get unique names


class Diagnosis(NamedTuple):
    message: str
    scope: Scope
    node: Node | None = None  # where the fault shows
    origin: Value | None = None  # where it began
    subject: str | None = None  # stands in for the origin's name
    fix: Fix | None = None
    notes: tuple[str, ...] = ()
    severity: Severity | None = None  # if it is not the rule's own
    affected: int = 0
    remark: str = ""  # on the origin
    aspect: str = ""  # tells apart diagnoses of one rule and origin
    blocks_fixes: bool = False  # the graph is too broken to edit


class Options(NamedTuple):
    skip_pointers: bool = False
    committing: bool = False  # running as a pre-commit hook


class Context:
    def __init__(self, analysis: Analysis, options: Options) -> None:
        self.analysis = analysis
        self.options = options
        self.program, self.facts, self.constants = analysis.program, analysis.facts, analysis.facts.constants
        self.has_errors = False  # found by the rules so far
        # A fault or a value gets one rule: the first in the list to claim it.
        self.claimed: set[Fault | Value] = set()

    def faults(self) -> Iterator[Fault]:
        return (fault for fault in self.analysis.faults if fault not in self.claimed)

    def claim(self, kind: Kind, test: Callable[[Fault], bool] = lambda _: True) -> list[Fault]:
        faults = [fault for fault in self.faults() if fault.symptom.kind == kind and test(fault)]
        self.claimed.update(faults)
        return faults


def bypass(cast: Node, uses: Iterable[Use], summary: str, unsafe: str | None) -> Fix:
    fix = Fix(summary, unsafe)
    fix.bypasses = dict.fromkeys(uses, cast)
    return fix
