"""Which type the nodes downstream expect of a value, going by a first pass over the types."""

from enum import IntEnum
from typing import NamedTuple

from onnxlint.facts.facts import Facts
from onnxlint.ir.constraints import (
    cast_source,
    constraint_at,
    is_converted,
    is_model_output,
    type_dependents,
    type_sources,
)
from onnxlint.ir.graph import UNDEFINED, Constraint, Use, Value, operand
from onnxlint.ir.memo import Memo
from onnxlint.model.dtypes import FLOATS, HALVES, INTS, holds
from onnxlint.ops import traits


class Strength(IntEnum):
    NONE = 0
    HINT = 1  # annotations only
    SOFT = 2  # a scalar or a Cast, either of which may be the mistake
    HARD = 3  # a tensor, a model output or a slot of fixed type


class Expectation(NamedTuple):
    strength: Strength = Strength.NONE
    type: str | None = None
    final: str | None = None  # what an output or a fixed slot requires in the end
    cast_to: str | None = None  # where a Cast downstream leads, which it would not if the value were there


NO_EXPECTATION = Expectation()


class _Operands(NamedTuple):
    """A constraint's operands by type. Two of each are enough to leave any one out."""

    strong: dict[str, list[Value]]  # tensors
    weak: dict[str, list[Value]]  # scalars, and what a converter may have forgotten
    hinted: dict[str, list[Value]]  # by the type that they are wrongly declared as


class Expectations:
    def __init__(self, draft: Facts) -> None:
        self.facts, self.types = draft, draft.types
        self.of = Memo(type_dependents, self._derive, NO_EXPECTATION)
        self.strong_type: Memo[str | None] = Memo(type_sources, self._derive_strong, None)
        self._operands: dict[Constraint, _Operands] = {}

    def of_result(self, constraint: Constraint) -> Expectation:
        return _strongest([self.of(output) for output in constraint.outputs], None)

    def _derive(self, value: Value) -> Expectation:
        return _strongest([self._vote(use) for use in value.uses], self.types.intended(value))

    def _vote(self, use: Use) -> Expectation:
        value, constraint = operand(use), constraint_at(use)
        if is_model_output(use) and value.declared and value.declared != UNDEFINED:
            return Expectation(Strength.HARD, value.declared, value.declared)
        if is_converted(use):
            return Expectation(cast_to=self.types.intended(use[0].outputs[0]))
        if constraint is None:
            return NO_EXPECTATION
        if constraint.allowed and len(constraint.allowed) == 1:
            (required,) = constraint.allowed
            return Expectation(Strength.HARD, required, required)
        below = self.of_result(constraint)
        if below.final in INTS and self.types.intended(value) in FLOATS and constraint.op not in traits.KEEPS_INTEGERS:
            below = NO_EXPECTATION  # a quotient that is wanted as an integer says nothing about the dividend
        strength, type_ = self._weigh(constraint, value, below)
        return below._replace(strength=strength, type=type_) if type_ and constraint.accepts(type_) else NO_EXPECTATION

    def _weigh(self, constraint: Constraint, value: Value, below: Expectation) -> tuple[Strength, str | None]:
        strong, weak, hinted = (
            [type_ for type_, values in group.items() if values != [value]] for group in self._grouped(constraint)
        )
        required = below.type if below.strength == Strength.HARD else None
        annotated = next((v.declared for v in constraint.outputs if v.declared and v.declared != UNDEFINED), None)
        if annotated and annotated in (*strong, *weak, required):
            return Strength.HARD, annotated
        # A narrower tensor would be cast up to meet the requirement, unless it is a layer's weight.
        if strong and not (required and holds(required, strong[0]) and not self.has_weight(constraint, strong[0])):
            return Strength.HARD, strong[0]
        if required or (below.strength == Strength.SOFT and not weak):
            return below.strength, below.type
        if weak:
            return Strength.SOFT, weak[0]
        return Strength.HINT, annotated or below.type or next(iter(hinted), None)

    def has_weight(self, constraint: Constraint, type_: str) -> bool:
        known = self.facts.constants.known
        return constraint.op in traits.HEAVY and any(
            self.types.intended(value) == type_ and known(value) for value in constraint.operands
        )

    def _grouped(self, constraint: Constraint) -> _Operands:
        if constraint not in self._operands:
            groups = self._operands[constraint] = _Operands({}, {}, {})
            for value in dict.fromkeys(constraint.operands):
                if strong := self.strong_type(value):
                    group, type_ = groups.strong, strong
                elif value.declared and value.declared not in (self.types.intended(value), UNDEFINED):
                    group, type_ = groups.hinted, value.declared
                elif (own := self.types.intended(value)) and not self.facts.constants.is_stray_double(value):
                    group, type_ = groups.weak, own
                else:
                    continue
                if len(group.setdefault(type_, [])) < 2:
                    group[type_].append(value)
        return self._operands[constraint]

    def _derive_strong(self, value: Value) -> str | None:
        """The type of the tensors behind a value, leaving out scalars and the Casts that converters forget."""
        own = self.types.intended(value)
        if sources := type_sources(value):
            types = [type_ for source in sources if (type_ := self.strong_type(source))]
            return own if own in types else next(iter(types), None)
        if value.declared not in (None, own):
            return None
        if self.facts.is_scalar(value) or self.facts.constants.is_stray_double(value):
            return None
        chosen = cast_source(value) or value.op in traits.TYPE_ATTRIBUTES or value.op == "ConstantOfShape"
        return None if chosen and not value.declared and own not in HALVES else own


def _strongest(votes: list[Expectation], own: str | None) -> Expectation:
    """Where equally strong votes differ, the value keeps its own type."""
    if len(votes) < 2:
        return votes[0] if votes else NO_EXPECTATION
    best = max(votes, key=lambda vote: (vote.strength, vote.type == own))
    final = best.final or next((vote.final for vote in votes if vote.final), None)
    return best._replace(final=final, cast_to=next((vote.cast_to for vote in votes if vote.cast_to), None))
