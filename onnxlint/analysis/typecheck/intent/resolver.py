"""Choose the intended type, wherever the file gives more than one."""

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.loss import classify_cast_loss
from onnxlint.analysis.facts.quantized.quantizers import is_unsigned_by_default
from onnxlint.analysis.typecheck.conflicts import ConflictMarker, FirstPassConflicts, TypeResolution
from onnxlint.analysis.typecheck.intent.acceptance import choose_type_that_op_accepts
from onnxlint.analysis.typecheck.intent.expectation import (
    NO_EXPECTATION,
    ExpectationStrength,
    ExpectedTypeAnalysis,
    TypeExpectation,
)
from onnxlint.analysis.typecheck.intent.promotion import TypePromotion
from onnxlint.ir.graph import UNDEFINED, TypeConstraint, Value
from onnxlint.model.dtypes import FLOATS, NUMBERS, QUANTIZED, holds_all_values_of


class IntendedTypeResolver:
    """Decides which type the model's author meant, wherever types disagree.

    In the type checker's first pass it looks only at a node's operands. In the second it also looks downstream.
    """

    def __init__(
        self, facts: ProgramFacts, taints: dict[Value, ConflictMarker], draft: FirstPassConflicts | None
    ) -> None:
        self._facts, self._types, self._taints = facts, facts.types, taints
        self._expectations = ExpectedTypeAnalysis(draft) if draft else None

    def resolve_constraint_type(self, constraint: TypeConstraint) -> TypeResolution:
        """Choose one type for a constraint whose operands differ, or have a type that the op rejects."""
        types = {value: type_ for value in constraint.operands if (type_ := self._types.intended(value))}
        if len(set(types.values())) > 1:
            resolution = TypePromotion(constraint, self._facts, self._taints, self._expectations).choose_common_type()
        else:  # rejected together, so one conflict: the constants only match the tensor
            tensor = min(types, key=lambda value: bool(self._facts.constants.known(value)))
            resolution = TypeResolution(types[tensor], origin=tensor)
        if constraint.accepts_type(resolution.type):
            return resolution
        expected = self._expectation_for_outputs(constraint)
        return choose_type_that_op_accepts(
            constraint, resolution, self._facts, expected.type or expected.downstream_cast_type
        )

    def will_clash_downstream(self, constraint: TypeConstraint, resolution: TypeResolution) -> bool:
        """Whether the chosen type will cause more type errors, as the nodes downstream expect another type."""
        if resolution.is_for_range or resolution.obstacle:
            return True
        expected = self._expectation_for_outputs(constraint)
        if resolution.returns_to or expected.type == resolution.type:
            return False
        losers = [value for value in constraint.operands if self._types.intended(value) == expected.type]
        # Widening a constant on the way to a wide output leaves the result where it always was.
        are_constants = all(map(self._facts.constants.known, losers))
        is_harmless = are_constants and expected.type_required_at_end == resolution.type
        return self._expectations is not None and bool(losers) and not is_harmless

    def is_declared_type_intended(self, value: Value, declared: str, taint: ConflictMarker | None) -> bool:
        """Whether the author meant the value to have its declared type, rather than the type that is produced."""
        facts, found = self._facts, self._types.intended(value) or ""
        is_fed = value.is_input and (not value.stored_type or facts.constants.model.allows_overriding_initializers)
        if is_fed and declared != UNDEFINED:
            return value.is_model_input
        expected = self._expectations.expectation_for_value(value) if self._expectations else NO_EXPECTATION
        if (
            is_unsigned_by_default(value) and declared in QUANTIZED
        ):  # the annotation is all that says which sign was meant
            return True
        if expected.type != declared or (taint and holds_all_values_of(declared, found)):
            return False
        if not {found, declared} <= NUMBERS:
            return facts.is_retypable(value, declared)
        if expected.strength >= ExpectationStrength.SOFT:
            # Widening the other operands loses nothing, unless the result has to be narrowed in the end anyway.
            # That is asked last, since the end may be the whole graph away.
            return not classify_cast_loss(facts, value, found, declared) or expected.type_required_at_end == declared
        return {found, declared} <= FLOATS and (bool(taint) or facts.is_retypable(value, declared))

    def source_tensor_type(self, value: Value) -> str | None:
        """The type of the upstream tensors that decide this value's type, ignoring scalars and some Casts.

        Always None in the type checker's first pass.
        """
        return self._expectations.strong_type(value) if self._expectations else None

    def _expectation_for_outputs(self, constraint: TypeConstraint) -> TypeExpectation:
        return self._expectations.expectation_for_outputs(constraint) if self._expectations else NO_EXPECTATION
