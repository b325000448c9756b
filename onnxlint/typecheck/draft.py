"""What a first pass over a faulty program hands to the second."""

from typing import NamedTuple

from onnxlint.facts.facts import Facts
from onnxlint.ir.graph import Program
from onnxlint.model.dtypes import INTS
from onnxlint.typecheck.conflicts import Conflict, Mismatch


class TypeDraft(NamedTuple):
    program: Program
    facts: Facts
    conflicts: list[Conflict]
    mismatches: list[Mismatch]

    @property
    def is_local(self) -> bool:
        """Whether the nearest firm operand settles an expected type, whatever lies beyond it."""
        return not self.program.with_op("Loop", "Scan") and not self._may_truncate()

    def _may_truncate(self) -> bool:
        """Whether another type may be on its way to an integer, which changes what every op before that expects."""
        return (
            any(mismatch.intended in INTS and mismatch.found not in INTS for mismatch in self.mismatches)
            or any(value.declared in INTS for conflict in self.conflicts for value in conflict.misdeclared)
            or any(conflict.obstacle and INTS & {*conflict.types, conflict.target} for conflict in self.conflicts)
        )
