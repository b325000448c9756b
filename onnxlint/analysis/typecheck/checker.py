"""The type checker: from a program to its typing."""

from functools import cached_property
from typing import TYPE_CHECKING

from onnxlint.analysis.facts.constants import LargeTensors
from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.facts.scalars import Scalars
from onnxlint.analysis.typecheck.conflicts import Conflict, FirstPass, Mismatch
from onnxlint.analysis.typecheck.inference import Inference
from onnxlint.analysis.typecheck.recorder import Recorder
from onnxlint.ir.graph import Program, Value
from onnxlint.ir.types import Types

if TYPE_CHECKING:
    from onnxlint.analysis.facts.narrowing import Narrowing
    from onnxlint.analysis.facts.ranges import Ranges


class Typing:
    """The result of type-checking a program once: its types, its facts and its conflicts."""

    def __init__(self, program: Program, facts: Facts, draft: FirstPass | None) -> None:
        recorder = Recorder(facts, draft)
        self.program, self.facts, self.types = program, facts, facts.types
        self.unchecked_nodes = Inference(program, recorder).run()
        self.conflicts = list(recorder.conflicts.values())
        self.mismatches = recorder.mismatches  # of two for one input, the later one holds
        self.taints = recorder.taints

    def mismatches_of(self, conflict: Conflict) -> list[Mismatch]:
        return self._mismatches.get(conflict, [])

    def mistyped_defaults(self, conflict: Conflict) -> dict[Value, str]:
        """The conflict's model inputs whose default is stored in another type than declared, with the declared type."""
        if not self.program.model.has_overridable_inputs:
            return {}
        inputs = (value for value in conflict.misdeclared if value.is_model_input and self.types.is_overruled(value))
        return {value: value.declared for value in inputs if value.declared}

    @cached_property
    def ranges(self) -> "Ranges":
        """The ranges that values have if each clash is resolved by casting up, as far as the next heavy op."""
        from onnxlint.analysis.typecheck.widened import ranges_of

        return ranges_of(self.facts, self.mismatches, self.conflicts)

    @cached_property
    def float32(self) -> "Narrowing":
        """Judges whether a float64 or an integer can become float32, in a model that was written for float32."""
        from onnxlint.analysis.facts.narrowing import narrowing_to

        return narrowing_to("float32", self.ranges, is_meant=True)

    @cached_property
    def _mismatches(self) -> dict[Conflict, list[Mismatch]]:
        grouped: dict[Conflict, list[Mismatch]] = {}
        for mismatch in self.mismatches:
            grouped.setdefault(mismatch.conflict, []).append(mismatch)
        return grouped


def typecheck(program: Program) -> Typing:
    """Infer every value's type and find the conflicts. A program that has any is checked a second time."""
    scalars, stored = Scalars(program.model), LargeTensors(program.model)
    first = Typing(program, Facts(program, Types(), scalars, stored), None)
    if not first.conflicts:
        return first
    # Which side of a clash is wrong shows downstream, so go again now that those types are drafted.
    draft = FirstPass(program, first.facts, first.conflicts, first.mismatches)
    return Typing(program, Facts(program, Types(first.types), scalars, stored), draft)
