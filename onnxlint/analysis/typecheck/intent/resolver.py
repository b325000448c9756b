"""Choose the intended type, wherever the file gives more than one."""

from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.facts.loss import loss
from onnxlint.analysis.facts.quantized.quantizers import is_unsigned_by_default
from onnxlint.analysis.typecheck.conflicts import FirstPass, Resolution, Taint
from onnxlint.analysis.typecheck.intent.acceptance import accepted
from onnxlint.analysis.typecheck.intent.expectation import NO_EXPECTATION, Expectation, Expectations, Strength
from onnxlint.analysis.typecheck.intent.promotion import Promotion
from onnxlint.ir.graph import UNDEFINED, Constraint, Value
from onnxlint.model.dtypes import FLOATS, NUMBERS, QUANTIZED, holds


class Resolver:
    """Chooses the intended type where types disagree. Without a first pass, it goes by the operands alone."""

    def __init__(self, facts: Facts, taints: dict[Value, Taint], draft: FirstPass | None) -> None:
        self._facts, self._types, self._taints = facts, facts.types, taints
        self._expectations = Expectations(draft) if draft else None

    def resolve(self, constraint: Constraint) -> Resolution:
        """Choose one type for a constraint whose operands differ, or have a type that the op rejects."""
        types = {value: type_ for value in constraint.operands if (type_ := self._types.intended(value))}
        if len(set(types.values())) > 1:
            resolution = Promotion(constraint, self._facts, self._taints, self._expectations).decide()
        else:  # rejected together, so one conflict: the constants only match the tensor
            tensor = min(types, key=lambda value: bool(self._facts.constants.known(value)))
            resolution = Resolution(types[tensor], origin=tensor)
        if constraint.accepts(resolution.type):
            return resolution
        expected = self._expected_result(constraint)
        return accepted(constraint, resolution, self._facts, expected.type or expected.cast_to)

    def surprises_readers(self, constraint: Constraint, resolution: Resolution) -> bool:
        """Whether the nodes downstream were written for another type than the chosen one, and so will clash too."""
        if resolution.is_for_range or resolution.obstacle:
            return True
        expected = self._expected_result(constraint)
        if resolution.returns_to or expected.type == resolution.type:
            return False
        losers = [value for value in constraint.operands if self._types.intended(value) == expected.type]
        # Widening a constant on the way to a wide output leaves the result where it always was.
        are_constants = all(map(self._facts.constants.known, losers))
        is_harmless = are_constants and expected.final == resolution.type
        return self._expectations is not None and bool(losers) and not is_harmless

    def prefers_annotation(self, value: Value, declared: str, taint: Taint | None) -> bool:
        """Whether a value's declared type is the intended one, and not the type that its producer gives."""
        facts, found = self._facts, self._types.intended(value) or ""
        is_fed = value.is_input and (not value.stored_type or facts.constants.model.has_overridable_inputs)
        if is_fed and declared != UNDEFINED:
            return value.is_model_input
        expected = self._expectations.of(value) if self._expectations else NO_EXPECTATION
        if (
            is_unsigned_by_default(value) and declared in QUANTIZED
        ):  # the annotation is all that says which sign was meant
            return True
        if expected.type != declared or (taint and holds(declared, found)):
            return False
        if not {found, declared} <= NUMBERS:
            return facts.is_retypable(value, declared)
        if expected.strength >= Strength.SOFT:
            # Widening the other operands loses nothing, unless the result has to be narrowed in the end anyway.
            # That is asked last, since the end may be the whole graph away.
            return not loss(facts, value, found, declared) or expected.final == declared
        return {found, declared} <= FLOATS and (bool(taint) or facts.is_retypable(value, declared))

    def strong_type(self, value: Value) -> str | None:
        """The type of the tensors behind a value, leaving out scalars and Casts. None in the first pass."""
        return self._expectations.strong_type(value) if self._expectations else None

    def _expected_result(self, constraint: Constraint) -> Expectation:
        return self._expectations.of_result(constraint) if self._expectations else NO_EXPECTATION
