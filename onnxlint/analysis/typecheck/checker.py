"""The entry point of the type checker, which infers a program's types and finds its conflicts."""

from functools import cached_property
from typing import TYPE_CHECKING

from onnxlint.analysis.facts.constants import LargeTensorReader
from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.scalars import RankAndScalarInference
from onnxlint.analysis.typecheck.conflicts import FirstPassConflicts, InputTypeMismatch, TypeConflict
from onnxlint.analysis.typecheck.inference import TypeInference
from onnxlint.analysis.typecheck.recorder import ConflictRecorder
from onnxlint.ir.graph import Program, Value
from onnxlint.ir.types import TypeTable

if TYPE_CHECKING:
    from onnxlint.analysis.facts.narrowing import NarrowingJudge
    from onnxlint.analysis.facts.ranges import RangeAnalysis


class TypeCheckResult:
    """The result of one pass of the type checker: each value's type, the conflicts, and the graph's analyses."""

    def __init__(self, program: Program, facts: ProgramFacts, draft: FirstPassConflicts | None) -> None:
        recorder = ConflictRecorder(facts, draft)
        self.program, self.facts, self.types = program, facts, facts.types
        self.unchecked_nodes = TypeInference(program, recorder).infer_all_types()
        self.conflicts = list(recorder.conflicts.values())
        self.mismatches = recorder.mismatches  # of two for one input, the later one holds
        self.taints = recorder.taints

    def mismatches_of(self, conflict: TypeConflict) -> list[InputTypeMismatch]:
        return self._mismatches_by_conflict.get(conflict, [])

    def mistyped_input_defaults(self, conflict: TypeConflict) -> dict[Value, str]:
        """The declared type of each model input in this conflict whose default value is stored in another type."""
        if not self.program.model.allows_overriding_initializers:
            return {}
        inputs = (
            value
            for value in conflict.misdeclared
            if value.is_model_input and self.types.intended_differs_from_actual(value)
        )
        return {value: value.declared for value in inputs if value.declared}

    @cached_property
    def ranges_after_widening(self) -> "RangeAnalysis":
        """The model's value ranges if every type conflict were fixed by casting to the wider type.

        Values are taken to stay wide up to the next compute-heavy op, such as MatMul or Conv.
        """
        from onnxlint.analysis.typecheck.widened import value_ranges_allowing_widening

        return value_ranges_allowing_widening(self.facts, self.mismatches, self.conflicts)

    @cached_property
    def narrowing_to_float32_judge(self) -> "NarrowingJudge":
        """The analysis that tells whether float64 or integer values can safely be computed in float32.

        It assumes that the model was written for float32.
        """
        from onnxlint.analysis.facts.narrowing import make_narrowing_judge

        return make_narrowing_judge("float32", self.ranges_after_widening, is_meant=True)

    @cached_property
    def _mismatches_by_conflict(self) -> dict[TypeConflict, list[InputTypeMismatch]]:
        grouped: dict[TypeConflict, list[InputTypeMismatch]] = {}
        for mismatch in self.mismatches:
            grouped.setdefault(mismatch.conflict, []).append(mismatch)
        return grouped


def typecheck(program: Program) -> TypeCheckResult:
    """Infer every value's type and find the conflicts. A program that has any is checked a second time."""
    scalars, stored = RankAndScalarInference(program.model), LargeTensorReader(program.model)
    first = TypeCheckResult(program, ProgramFacts(program, TypeTable(), scalars, stored), None)
    if not first.conflicts:
        return first
    # Which side of a clash is wrong shows downstream, so go again now that those types are drafted.
    draft = FirstPassConflicts(program, first.facts, first.conflicts, first.mismatches)
    return TypeCheckResult(program, ProgramFacts(program, TypeTable(first.types), scalars, stored), draft)
