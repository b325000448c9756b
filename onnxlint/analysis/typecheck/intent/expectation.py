"""Which type the nodes downstream expect of a value, going by a first pass over the types."""

from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from onnxlint.analysis.typecheck.conflicts import FirstPassConflicts
from onnxlint.ir.constraints import (
    cast_source,
    constraint_of_use,
    is_cast_input,
    is_model_output,
    type_dependents,
    type_sources,
)
from onnxlint.ir.graph import UNDEFINED, TypeConstraint, Use, Value, operand
from onnxlint.ir.memo import MemoizedValueFunction, sort_by_analysis_cost, take_until_inclusive
from onnxlint.model.dtypes import FLOATS, HALVES, INTS, NUMBERS, holds_all_values_of
from onnxlint.ops import traits


class ExpectationStrength(IntEnum):
    """How firmly the nodes downstream ask for a type."""

    NONE = 0
    HINT = 1  # annotations only
    SOFT = 2  # a scalar or a Cast, either of which may be the mistake
    HARD = 3  # a tensor, a model output or a slot of fixed type


class _TypeVote(NamedTuple):
    """The type that one or more readers expect of a value, and how firmly.

    `type_required_at_end` is a type that a model output or a fixed-type op input downstream requires.
    `downstream_cast_type` is the type that a Cast downstream converts the value to.
    """

    strength: ExpectationStrength = ExpectationStrength.NONE
    type: str | None = None
    type_required_at_end: str | None = None
    downstream_cast_type: str | None = None


_NO_VOTE = _TypeVote()


class TypeExpectation:
    """The type that the nodes downstream expect of a value, and how firmly.

    `type` and `strength` can mostly be told from the next few nodes. `type_required_at_end` and `downstream_cast_type`
    may need a search far downstream, and so are computed only when read.
    """

    def __init__(self, near: _TypeVote, far: Callable[[], _TypeVote]) -> None:
        self.strength, self.type = near.strength, near.type
        self._far = far

    @property
    def type_required_at_end(self) -> str | None:
        """The type that is required downstream by a model output, or by an op input that allows only one type."""
        return self._far().type_required_at_end

    @property
    def downstream_cast_type(self) -> str | None:
        """The type that a Cast downstream converts the value to, or None.

        Such a Cast suggests that the value was not meant to have that type already.
        """
        return self._far().downstream_cast_type


NO_EXPECTATION = TypeExpectation(_NO_VOTE, lambda: _NO_VOTE)


class _OperandsByType(NamedTuple):
    """The operands of a type constraint, grouped by their type.

    At most two are kept per type, which is enough to tell whether any operand but a given one has that type.
    """

    strong: dict[str, list[Value]]  # tensors
    weak: dict[str, list[Value]]  # scalars, and what a converter may have forgotten
    hinted: dict[str, list[Value]]  # by the type that they are wrongly declared as


class ExpectedTypeAnalysis:
    """Works out which type the nodes downstream expect of each value, from the type checker's first pass.

    `strong_type(value)` gives the type of the upstream tensors that decide the value's type, ignoring scalars.
    """

    def __init__(self, draft: FirstPassConflicts) -> None:
        self._draft, self.facts, self.types = draft, draft.facts, draft.facts.types
        self._far = MemoizedValueFunction(type_dependents, self._type_vote_of_all_downstream, _NO_VOTE)
        # The same strength and type, from no more nodes than it takes.
        self._near = (
            MemoizedValueFunction(self._values_that_type_vote_depends_on, self._type_vote_of_nearest_readers, _NO_VOTE)
            if draft.nearest_readers_decide_types
            else self._far
        )
        self.strong_type: MemoizedValueFunction[str | None] = MemoizedValueFunction(
            self._type_sources_to_analyse_first, self._infer_source_tensor_type, None
        )
        self._operands: dict[TypeConstraint, _OperandsByType] = {}

    def expectation_for_value(self, value: Value) -> TypeExpectation:
        """The type that the nodes downstream expect the value to have, and how firmly."""
        return TypeExpectation(self._near(value), lambda: self._far(value))

    def expectation_for_outputs(self, constraint: TypeConstraint) -> TypeExpectation:
        """The type that the nodes downstream expect of the outputs that share this type constraint, and how firmly."""
        return TypeExpectation(
            _strongest_type_vote_on_outputs(constraint, self._near),
            lambda: _strongest_type_vote_on_outputs(constraint, self._far),
        )

    def _type_vote_of_all_downstream(self, value: Value) -> _TypeVote:
        votes = [
            self._type_vote_of_use(use, lambda reader: _strongest_type_vote_on_outputs(reader, self._far))
            for use in value.uses
        ]
        return _strongest_type_vote(votes, self.types.intended(value))

    def _values_that_type_vote_depends_on(self, value: Value) -> Iterator[Value]:
        for use in value.uses:
            if (reader := constraint_of_use(use)) and not self._type_forced_by_other_operands(reader, value):
                yield from reader.outputs
            is_last = use is value.uses[-1]
            if not is_last and self._vote_demands_current_type(self._type_vote_of_use_from_nearby(use), value):
                return

    def _type_vote_of_nearest_readers(self, value: Value) -> _TypeVote:
        votes = []
        for use in value.uses:
            votes.append(self._type_vote_of_use_from_nearby(use))
            if self._vote_demands_current_type(votes[-1], value):
                break
        return _strongest_type_vote(votes, self.types.intended(value))

    def _type_vote_of_use_from_nearby(self, use: Use) -> _TypeVote:
        def vote_on_reader_outputs(reader: TypeConstraint) -> _TypeVote:
            return (
                _NO_VOTE
                if self._type_forced_by_other_operands(reader, operand(use))
                else _strongest_type_vote_on_outputs(reader, self._near)
            )

        return self._type_vote_of_use(use, vote_on_reader_outputs)

    def _vote_demands_current_type(self, vote: _TypeVote, value: Value) -> bool:
        return vote.strength == ExpectationStrength.HARD and vote.type == self.types.intended(value)

    def _type_vote_of_use(self, use: Use, of_result: Callable[[TypeConstraint], _TypeVote]) -> _TypeVote:
        value, constraint = operand(use), constraint_of_use(use)
        if is_model_output(use) and value.declared and value.declared != UNDEFINED:
            return _TypeVote(ExpectationStrength.HARD, value.declared, value.declared)
        if is_cast_input(use):
            return _TypeVote(downstream_cast_type=self.types.intended(use.node.outputs[0]))
        if constraint is None:
            return _NO_VOTE
        if constraint.allowed and len(constraint.allowed) == 1:
            (required,) = constraint.allowed
            return _TypeVote(ExpectationStrength.HARD, required, required)
        below = of_result(constraint)
        if (
            below.type_required_at_end in INTS
            and self.types.intended(value) in FLOATS
            and constraint.op not in traits.KEEPS_INTEGERS
        ):
            below = _NO_VOTE  # a quotient that is wanted as an integer says nothing about the dividend
        strength, type_ = self._type_reader_expects_of_operand(constraint, value, below)
        return (
            _TypeVote(strength, type_, below.type_required_at_end, below.downstream_cast_type)
            if type_ and constraint.accepts_type(type_)
            else _NO_VOTE
        )

    def _type_forced_by_other_operands(self, constraint: TypeConstraint, value: Value) -> str | None:
        """The type that a node's other operands force on `value` whatever is expected downstream, or None."""
        strong, weak, _ = self._other_operand_types(constraint, value)
        if annotated := _declared_output_type(constraint):
            return annotated if annotated in (*strong, *weak) else None
        if not strong:
            return None
        is_uncontested = strong[0] == self.types.intended(value) and strong[0] not in self._types_that_may_be_widened
        return strong[0] if is_uncontested or self.is_heavy_op_with_weight_of_type(constraint, strong[0]) else None

    @cached_property
    def _types_that_may_be_widened(self) -> set[str]:
        """The types that fixing one of the model's conflicts may replace by a wider type.

        Only the conflicts are examined, since types change nowhere else.
        """
        conflicts = self._draft.conflicts
        if any(conflict.misdeclared or conflict.obstacle for conflict in conflicts):
            return set(NUMBERS)
        clashes = {constraint for conflict in conflicts for constraint in conflict.constraints}
        firm = {self.strong_type(value) for constraint in clashes for value in constraint.operands}
        firm.update(mismatch.intended for mismatch in self._draft.mismatches)
        return {
            type_ for type_ in NUMBERS for wide in firm if wide and wide != type_ and holds_all_values_of(wide, type_)
        }

    def _type_reader_expects_of_operand(
        self, constraint: TypeConstraint, value: Value, below: _TypeVote
    ) -> tuple[ExpectationStrength, str | None]:
        """Return (strength, type): which type a node expects its operand `value` to have, and how firmly.

        That follows from the node's other operands, and from `below`, the type that is expected of the node's outputs.
        """
        strong, weak, hinted = self._other_operand_types(constraint, value)
        required = below.type if below.strength == ExpectationStrength.HARD else None
        annotated = _declared_output_type(constraint)
        if annotated and annotated in (*strong, *weak, required):
            return ExpectationStrength.HARD, annotated
        # A narrower tensor would be cast up to meet the requirement, unless it is a layer's weight.
        if strong and not (
            required
            and holds_all_values_of(required, strong[0])
            and not self.is_heavy_op_with_weight_of_type(constraint, strong[0])
        ):
            return ExpectationStrength.HARD, strong[0]
        if required or (below.strength == ExpectationStrength.SOFT and not weak):
            return below.strength, below.type
        if weak:
            return ExpectationStrength.SOFT, weak[0]
        return ExpectationStrength.HINT, annotated or below.type or next(iter(hinted), None)

    def _other_operand_types(self, constraint: TypeConstraint, value: Value) -> list[list[str]]:
        """The types of the operands other than `value`, as three lists: tensors, scalars and misdeclared values."""
        return [
            [type_ for type_, values in group.items() if values != [value]]
            for group in self._group_operands_by_type(constraint)
        ]

    def is_heavy_op_with_weight_of_type(self, constraint: TypeConstraint, type_: str) -> bool:
        """Whether the op is a compute-heavy one, such as MatMul or Conv, with a constant operand of this type."""
        known = self.facts.constants.known
        return constraint.op in traits.HEAVY and any(
            self.types.intended(value) == type_ and known(value) for value in constraint.operands
        )

    def _group_operands_by_type(self, constraint: TypeConstraint) -> _OperandsByType:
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

    def _type_sources_to_analyse_first(self, value: Value) -> Iterator[Value]:
        own = self.types.intended(value)
        return take_until_inclusive(
            lambda source: own and self.strong_type(source) == own, sort_by_analysis_cost(type_sources(value))
        )

    def _infer_source_tensor_type(self, value: Value) -> str | None:
        """The type of the upstream tensors that decide this value's type, or None if there are none.

        Scalars do not count. Nor do Casts and the like that an fp16 converter may have forgotten to update.
        """
        own = self.types.intended(value)
        if sources := type_sources(value):
            if own and own in map(self.strong_type, sort_by_analysis_cost(sources)):
                return own
            return next(filter(None, map(self.strong_type, sources)), None)
        if value.declared not in (None, own):
            return None
        if self.facts.is_scalar(value) or self.facts.constants.is_float64_from_constants(value):
            return None
        chosen = (
            cast_source(value) or value.producer_op in traits.TYPE_ATTRIBUTES or value.producer_op == "ConstantOfShape"
        )
        return None if chosen and not value.declared and own not in HALVES else own


def _declared_output_type(constraint: TypeConstraint) -> str | None:
    return next((v.declared for v in constraint.outputs if v.declared and v.declared != UNDEFINED), None)


def _strongest_type_vote_on_outputs(
    constraint: TypeConstraint, of_value: MemoizedValueFunction[_TypeVote]
) -> _TypeVote:
    return _strongest_type_vote([of_value(output) for output in constraint.outputs], None)


def _strongest_type_vote(votes: list[_TypeVote], own: str | None) -> _TypeVote:
    """Merge the types that several readers expect into one vote, in which the firmest expectation wins.

    In a tie, the vote for `own`, the value's current type, wins.
    """
    if len(votes) < 2:
        return votes[0] if votes else _NO_VOTE
    best = max(votes, key=lambda vote: (vote.strength, vote.type == own))
    final = best.type_required_at_end or next(
        (vote.type_required_at_end for vote in votes if vote.type_required_at_end), None
    )
    return best._replace(
        type_required_at_end=final,
        downstream_cast_type=next((vote.downstream_cast_type for vote in votes if vote.downstream_cast_type), None),
    )
