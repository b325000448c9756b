"""Which type the nodes downstream expect of a value, going by a first pass over the types."""

from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from onnxlint.analysis.typecheck.conflicts import FirstPass
from onnxlint.ir.constraints import (
    cast_source,
    constraint_at,
    is_converted,
    is_model_output,
    type_dependents,
    type_sources,
)
from onnxlint.ir.graph import UNDEFINED, Constraint, Use, Value, operand
from onnxlint.ir.memo import Memo, nearest_first, until
from onnxlint.model.dtypes import FLOATS, HALVES, INTS, NUMBERS, holds
from onnxlint.ops import traits


class Strength(IntEnum):
    """How firmly the nodes downstream ask for a type."""

    NONE = 0
    HINT = 1  # annotations only
    SOFT = 2  # a scalar or a Cast, either of which may be the mistake
    HARD = 3  # a tensor, a model output or a slot of fixed type


class _Vote(NamedTuple):
    """The type that one use asks of a value, and how firmly. `Expectation` explains the other two fields."""

    strength: Strength = Strength.NONE
    type: str | None = None
    final: str | None = None
    cast_to: str | None = None


_NO_VOTE = _Vote()


class Expectation:
    """The type that the nodes downstream expect of a value, and how firmly.

    The next few nodes mostly settle that. `final` and `cast_to` lie far downstream, and are found on request.
    """

    def __init__(self, near: _Vote, far: Callable[[], _Vote]) -> None:
        self.strength, self.type = near.strength, near.type
        self._far = far

    @property
    def final(self) -> str | None:
        """The type that a model output, or an input of fixed type, requires at the end of the value's path."""
        return self._far().final

    @property
    def cast_to(self) -> str | None:
        """The target of a Cast downstream, which suggests that the value was not meant to have that type yet."""
        return self._far().cast_to


NO_EXPECTATION = Expectation(_NO_VOTE, lambda: _NO_VOTE)


class _OperandsByType(NamedTuple):
    """A constraint's operands by type. Two of each are enough to leave any one out."""

    strong: dict[str, list[Value]]  # tensors
    weak: dict[str, list[Value]]  # scalars, and what a converter may have forgotten
    hinted: dict[str, list[Value]]  # by the type that they are wrongly declared as


class Expectations:
    """Works out the expected type of each value, from the types that a first pass found.

    `strong_type(value)` gives the type of the tensors behind a value.
    """

    def __init__(self, draft: FirstPass) -> None:
        self._draft, self.facts, self.types = draft, draft.facts, draft.facts.types
        self._far = Memo(type_dependents, self._derive_far, _NO_VOTE)
        # The same strength and type, from no more nodes than it takes.
        self._near = Memo(self._relevant_dependents, self._derive_near, _NO_VOTE) if draft.is_local else self._far
        self.strong_type: Memo[str | None] = Memo(self._relevant_sources, self._derive_strong, None)
        self._operands: dict[Constraint, _OperandsByType] = {}

    def of(self, value: Value) -> Expectation:
        """What the nodes downstream expect of the value."""
        return Expectation(self._near(value), lambda: self._far(value))

    def of_result(self, constraint: Constraint) -> Expectation:
        """What the nodes downstream expect of the constraint's outputs."""
        return Expectation(_result_vote(constraint, self._near), lambda: _result_vote(constraint, self._far))

    def _derive_far(self, value: Value) -> _Vote:
        votes = [self._vote(use, lambda reader: _result_vote(reader, self._far)) for use in value.uses]
        return _strongest(votes, self.types.intended(value))

    def _relevant_dependents(self, value: Value) -> Iterator[Value]:
        for use in value.uses:
            if (reader := constraint_at(use)) and not self._settled_type(reader, value):
                yield from reader.outputs
            if use is not value.uses[-1] and self._is_unbeatable(self._near_vote(use), value):
                return

    def _derive_near(self, value: Value) -> _Vote:
        votes = []
        for use in value.uses:
            votes.append(self._near_vote(use))
            if self._is_unbeatable(votes[-1], value):
                break
        return _strongest(votes, self.types.intended(value))

    def _near_vote(self, use: Use) -> _Vote:
        def below(reader: Constraint) -> _Vote:
            return _NO_VOTE if self._settled_type(reader, operand(use)) else _result_vote(reader, self._near)

        return self._vote(use, below)

    def _is_unbeatable(self, vote: _Vote, value: Value) -> bool:
        return vote.strength == Strength.HARD and vote.type == self.types.intended(value)

    def _vote(self, use: Use, of_result: Callable[[Constraint], _Vote]) -> _Vote:
        value, constraint = operand(use), constraint_at(use)
        if is_model_output(use) and value.declared and value.declared != UNDEFINED:
            return _Vote(Strength.HARD, value.declared, value.declared)
        if is_converted(use):
            return _Vote(cast_to=self.types.intended(use.node.outputs[0]))
        if constraint is None:
            return _NO_VOTE
        if constraint.allowed and len(constraint.allowed) == 1:
            (required,) = constraint.allowed
            return _Vote(Strength.HARD, required, required)
        below = of_result(constraint)
        if below.final in INTS and self.types.intended(value) in FLOATS and constraint.op not in traits.KEEPS_INTEGERS:
            below = _NO_VOTE  # a quotient that is wanted as an integer says nothing about the dividend
        strength, type_ = self._weigh(constraint, value, below)
        return _Vote(strength, type_, below.final, below.cast_to) if type_ and constraint.accepts(type_) else _NO_VOTE

    def _settled_type(self, constraint: Constraint, value: Value) -> str | None:
        """The type that the other operands ask for so firmly that nothing downstream matters, if there is one."""
        strong, weak, _ = self._other_operand_types(constraint, value)
        if annotated := _declared_output_type(constraint):
            return annotated if annotated in (*strong, *weak) else None
        if not strong:
            return None
        is_uncontested = strong[0] == self.types.intended(value) and strong[0] not in self._contested
        return strong[0] if is_uncontested or self.has_weight(constraint, strong[0]) else None

    @cached_property
    def _contested(self) -> set[str]:
        """The types for which some node may require a wider one. Types only change at conflicts, so those tell."""
        conflicts = self._draft.conflicts
        if any(conflict.misdeclared or conflict.obstacle for conflict in conflicts):
            return set(NUMBERS)
        clashes = {constraint for conflict in conflicts for constraint in conflict.constraints}
        firm = {self.strong_type(value) for constraint in clashes for value in constraint.operands}
        firm.update(mismatch.intended for mismatch in self._draft.mismatches)
        return {type_ for type_ in NUMBERS for wide in firm if wide and wide != type_ and holds(wide, type_)}

    def _weigh(self, constraint: Constraint, value: Value, below: _Vote) -> tuple[Strength, str | None]:
        """The type that a reader asks of this operand and how firmly, given its other operands and the vote `below`."""
        strong, weak, hinted = self._other_operand_types(constraint, value)
        required = below.type if below.strength == Strength.HARD else None
        annotated = _declared_output_type(constraint)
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

    def _other_operand_types(self, constraint: Constraint, value: Value) -> list[list[str]]:
        """The types of the constraint's other operands, as three lists: strong, weak and hinted."""
        return [[type_ for type_, values in group.items() if values != [value]] for group in self._grouped(constraint)]

    def has_weight(self, constraint: Constraint, type_: str) -> bool:
        """Whether this is a heavy op with a constant operand of this type."""
        known = self.facts.constants.known
        return constraint.op in traits.HEAVY and any(
            self.types.intended(value) == type_ and known(value) for value in constraint.operands
        )

    def _grouped(self, constraint: Constraint) -> _OperandsByType:
        if constraint not in self._operands:
            groups = self._operands[constraint] = _OperandsByType({}, {}, {})
            for value in dict.fromkeys(constraint.operands):
                if strong := self.strong_type(value):
                    group, type_ = groups.strong, strong
                elif value.declared and value.declared not in (self.types.intended(value), UNDEFINED):
                    group, type_ = groups.hinted, value.declared
                elif (own := self.types.intended(value)) and not self.facts.constants.is_float64_from_constants(value):
                    group, type_ = groups.weak, own
                else:
                    continue
                if len(group.setdefault(type_, [])) < 2:
                    group[type_].append(value)
        return self._operands[constraint]

    def _relevant_sources(self, value: Value) -> Iterator[Value]:
        own = self.types.intended(value)
        return until(lambda source: own and self.strong_type(source) == own, nearest_first(type_sources(value)))

    def _derive_strong(self, value: Value) -> str | None:
        """The type of the tensors behind a value, leaving out scalars and the Casts that converters forget."""
        own = self.types.intended(value)
        if sources := type_sources(value):
            if own and own in map(self.strong_type, nearest_first(sources)):
                return own
            return next(filter(None, map(self.strong_type, sources)), None)
        if value.declared not in (None, own):
            return None
        if self.facts.is_scalar(value) or self.facts.constants.is_float64_from_constants(value):
            return None
        chosen = cast_source(value) or value.op in traits.TYPE_ATTRIBUTES or value.op == "ConstantOfShape"
        return None if chosen and not value.declared and own not in HALVES else own


def _declared_output_type(constraint: Constraint) -> str | None:
    return next((v.declared for v in constraint.outputs if v.declared and v.declared != UNDEFINED), None)


def _result_vote(constraint: Constraint, of_value: Memo[_Vote]) -> _Vote:
    return _strongest([of_value(output) for output in constraint.outputs], None)


def _strongest(votes: list[_Vote], own: str | None) -> _Vote:
    """Merge votes into the strongest. Among equally strong ones, that for the value's `own` type wins."""
    if len(votes) < 2:
        return votes[0] if votes else _NO_VOTE
    best = max(votes, key=lambda vote: (vote.strength, vote.type == own))
    final = best.final or next((vote.final for vote in votes if vote.final), None)
    return best._replace(final=final, cast_to=next((vote.cast_to for vote in votes if vote.cast_to), None))
