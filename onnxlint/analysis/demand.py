"""Which type the nodes downstream ask of a value. Read from a first pass over the types."""

from enum import IntEnum
from typing import NamedTuple

from onnxlint.analysis import ops
from onnxlint.analysis.facts import Facts
from onnxlint.analysis.graph import UNDEFINED, Use, Value, operand
from onnxlint.analysis.memo import Memo
from onnxlint.analysis.ties import (
    Tie,
    cast_source,
    feeders,
    followers,
    is_converted,
    is_model_output,
    reader_of,
)
from onnxlint.model.dtypes import FLOATS, HALVES, INTS, holds


class Strength(IntEnum):
    NONE = 0
    HINT = 1  # annotations only
    SOFT = 2  # a scalar or a Cast, either of which may be the mistake
    HARD = 3  # a tensor, a model output or a slot of fixed type


class Demand(NamedTuple):
    strength: Strength = Strength.NONE
    type: str | None = None
    final: str | None = None  # what an output or a fixed slot requires in the end
    cast_to: str | None = None  # where a Cast downstream leads, which it would not if the value were there


NO_DEMAND = Demand()


class _Operands(NamedTuple):
    """A tie's operands by type. Two of each are enough to leave any one out."""

    firm: dict[str, list[Value]]
    plain: dict[str, list[Value]]
    hinted: dict[str, list[Value]]


class Demands:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.of = Memo(followers, self._derive, NO_DEMAND)
        self.firm_type: Memo[str | None] = Memo(feeders, self._derive_firm, None)
        self._operands: dict[Tie, _Operands] = {}

    def of_result(self, tie: Tie) -> Demand:
        return _strongest([self.of(output) for output in tie.outputs], None)

    def _derive(self, value: Value) -> Demand:
        return _strongest([self._vote(use) for use in value.uses], value.produced)

    def _vote(self, use: Use) -> Demand:
        value, tie = operand(use), reader_of(use)
        if is_model_output(use) and value.declared and value.declared != UNDEFINED:
            return Demand(Strength.HARD, value.declared, value.declared)
        if is_converted(use):
            return Demand(cast_to=use[0].outputs[0].produced)
        if tie is None:
            return NO_DEMAND
        if tie.allowed and len(tie.allowed) == 1:
            (required,) = tie.allowed
            return Demand(Strength.HARD, required, required)
        below = self.of_result(tie)
        if below.final in INTS and value.produced in FLOATS and tie.op not in ops.KEEPS_INTEGERS:
            below = NO_DEMAND  # a quotient that is wanted as an integer says nothing about the dividend
        strength, type_ = self._weigh(tie, value, below)
        return below._replace(strength=strength, type=type_) if type_ and tie.accepts(type_) else NO_DEMAND

    def _weigh(self, tie: Tie, value: Value, below: Demand) -> tuple[Strength, str | None]:
        firm, plain, hinted = (
            [type_ for type_, values in group.items() if values != [value]] for group in self._grouped(tie)
        )
        required = below.type if below.strength == Strength.HARD else None
        annotated = next((v.declared for v in tie.outputs if v.declared and v.declared != UNDEFINED), None)
        if annotated and annotated in (*firm, *plain, required):
            return Strength.HARD, annotated
        # A narrower tensor would be cast up to meet the requirement, unless it is a layer's weight.
        if firm and not (required and holds(required, firm[0]) and not self.has_weight(tie, firm[0])):
            return Strength.HARD, firm[0]
        if required or (below.strength == Strength.SOFT and not plain):
            return below.strength, below.type
        if plain:
            return Strength.SOFT, plain[0]
        return Strength.HINT, annotated or below.type or next(iter(hinted), None)

    def has_weight(self, tie: Tie, type_: str) -> bool:
        known = self.facts.constants.known
        return tie.op in ops.HEAVY and any(value.type == type_ and known(value) for value in tie.operands)

    def _grouped(self, tie: Tie) -> _Operands:
        if tie not in self._operands:
            groups = self._operands[tie] = _Operands({}, {}, {})
            for value in dict.fromkeys(tie.operands):
                if firm := self.firm_type(value):
                    group, type_ = groups.firm, firm
                elif value.declared and value.declared not in (value.type, UNDEFINED):
                    group, type_ = groups.hinted, value.declared
                elif value.type and not self.facts.constants.is_stray_double(value):
                    group, type_ = groups.plain, value.type
                else:
                    continue
                if len(group.setdefault(type_, [])) < 2:
                    group[type_].append(value)
        return self._operands[tie]

    def _derive_firm(self, value: Value) -> str | None:
        """The type of the tensors behind a value, leaving out scalars and the Casts that converters forget."""
        if sources := feeders(value):
            types = [type_ for source in sources if (type_ := self.firm_type(source))]
            return value.type if value.type in types else next(iter(types), None)
        if value.declared not in (None, value.type):
            return None
        if self.facts.is_scalar(value) or self.facts.constants.is_stray_double(value):
            return None
        chosen = cast_source(value) or value.op in ops.TYPE_ATTRIBUTES or value.op == "ConstantOfShape"
        return None if chosen and not value.declared and value.type not in HALVES else value.type


def _strongest(votes: list[Demand], own: str | None) -> Demand:
    """Where equally strong votes differ, the value keeps its own type."""
    if len(votes) < 2:
        return votes[0] if votes else NO_DEMAND
    best = max(votes, key=lambda vote: (vote.strength, vote.type == own))
    final = best.final or next((vote.final for vote in votes if vote.final), None)
    return best._replace(final=final, cast_to=next((vote.cast_to for vote in votes if vote.cast_to), None))
