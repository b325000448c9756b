"""Judge what happens to a model's numbers if some of its nodes compute in another type."""

from collections.abc import Iterator, Mapping

from onnxlint.analysis.facts.narrowing import Narrowing, narrowing_to
from onnxlint.analysis.targets.placement import Subject
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.ir.constraints import cast_source, constraint_at, is_converted
from onnxlint.ir.flow import uses_past_identities
from onnxlint.ir.graph import Constraint, Use, Value, operand
from onnxlint.model.dtypes import FLOATS, INT_RANGES, INTS, NUMBERS, holds
from onnxlint.ops import traits, transfer
from onnxlint.ops.value_range import Fits

Moves = Mapping[Subject, str]  # the type that each moves to
_NEVER_WRAPS = traits.COMMUTES_WITH_ROUNDING - {"Abs", "Neg"}  # the lowest integer has no opposite


def results_of(subject: Subject) -> list[Value]:
    """The named outputs of a constraint, or just the value if the subject is one."""
    return [value for value in subject.outputs if value.name] if isinstance(subject, Constraint) else [subject]


def converted_to(typing: Typing, use: Use) -> str | None:
    """The type that a Cast converts this input to; None if the reader is no Cast."""
    return typing.types.intended(use.node.outputs[0]) if is_converted(use) else None


def _cast_hides_narrowing(new: str, to: str) -> bool:
    """Whether a Cast to `to` drops all that narrowing to `new` would. One to bool, for instance, reads every bit."""
    return holds(new, to) and to in (FLOATS if new in FLOATS else INTS)


class NumericEffects:
    """Answers whether a change of type would round, overflow or otherwise alter a model's values."""

    def __init__(self, typing: Typing) -> None:
        self.typing, self._ranges, self._constants = typing, typing.facts.ranges, typing.facts.constants
        self._narrowings: dict[str, Narrowing] = {}

    def type_of(self, subject: Subject) -> str:
        """The present type of a value, or of a constraint's operands."""
        value = operand(subject.uses[0]) if isinstance(subject, Constraint) else subject
        return self.typing.types.intended(value) or ""

    def is_exact(self, value: Value, new: str) -> bool:
        """Whether `new` holds every number that the value can have."""
        return holds(new, self.type_of(value)) or self._narrowing(new).is_exact(value)

    def is_same_operation(self, subject: Subject, new: str) -> bool:
        """Whether the op means the same in the new type. Not all do: a bool mask is not an additive one."""
        old = self.type_of(subject)
        if old in FLOATS:
            return True
        if sources := [source for value in results_of(subject) if (source := cast_source(value))]:
            return new in INTS or all(self._ranges.of(source).integral for source in sources)  # or it would not round
        known = traits.SAME_IN_INTEGERS if old in INTS and new in INTS else traits.SAME_IN_ANY_TYPE
        return not isinstance(subject, Constraint) or subject.op in known

    def lost_constant(self, subject: Subject, new: str) -> Value | None:
        """A constant of the subject's that would overflow the new type, which no fix may allow."""
        if holds(new, self.type_of(subject)):
            return None
        values = subject.operands if isinstance(subject, Constraint) else [subject]
        return next((value for value in values if self._constants.overflows(value, new)), None)

    def can_recast(self, value: Value, new: str) -> bool:
        """Whether the Cast that gives this value can convert to `new` instead, and give the same or finer numbers."""
        source, old = cast_source(value), self.type_of(value)
        if source is None or not {self.type_of(source), old} <= NUMBERS or not self.is_same_operation(value, new):
            return False
        if old in FLOATS:
            return not self._is_round_trip(value, source)
        range_ = self._ranges.of(source)
        return range_.fits(old) is Fits.YES and (old != "bool" or range_.integral)

    def _is_round_trip(self, value: Value, source: Value) -> bool:
        """Whether the value is rounded by one Cast only to be widened by the next, which may be on purpose."""
        old = self.type_of(value)
        next_types = (converted_to(self.typing, use) for use in uses_past_identities(value))
        return any(to in FLOATS and not holds(old, to) for to in next_types) and not self.is_exact(source, old)

    def suits_its_casts(self, value: Value, new: str) -> bool:
        """Whether the Casts that read this value would give the same results if it had type `new`."""
        others = {converted_to(self.typing, use) for use in value.uses} - {None, new}
        if others and not self.is_exact(value, new):
            return False
        return new not in FLOATS or self.type_of(value) in FLOATS or self._wrapping_cast(value) is None

    def _wrapping_cast(self, value: Value) -> str | None:
        """An integer type that the value is cast to and may not fit. A float would not wrap around there."""
        types = (converted_to(self.typing, use) or "" for use in value.uses)
        return next((to for to in types if to in INTS and self._ranges.of(value).fits(to) is not Fits.YES), None)

    def why_unsafe(self, moves: Moves) -> str | None:
        """How the moves could change the model's results, if they could. `unwrapped_uses` covers lost wrap-around."""
        cast_anyway = self._moves_ending_in_cast(moves)
        harms = (harm for subject in moves if subject not in cast_anyway for harm in self._harms(subject, moves))
        return next(harms, None)

    def unwrapped_uses(self, moves: Moves) -> list[Use]:
        """The inputs that would get a widened integer where the original type wraps around."""
        widened = (subject for subject, new in moves.items() if new in INTS and holds(new, self.type_of(subject)))
        values = [value for subject in widened if self._may_wrap(subject) for value in results_of(subject)]
        seen, uses = set(values), []
        for use in (use for value in values for use in value.uses):  # grows as it is read
            reader = constraint_at(use)
            if is_converted(use):
                uses.append(use)
            elif reader and reader in moves and reader.op in traits.MODULAR and reader.outputs:
                values += (value for value in reader.outputs if value not in seen)
                seen.update(reader.outputs)
            elif reader in moves and use.node.op not in traits.IGNORES_TYPE:
                uses.append(use)
        return uses

    def _may_wrap(self, subject: Subject) -> bool:
        if not isinstance(subject, Constraint) or subject.op in _NEVER_WRAPS or subject.op in traits.CASTS:
            return False
        # The range of a result that may have wrapped is all of its type.
        ranges = map(self._ranges.of, subject.outputs)
        return any((range_.low, range_.high) == INT_RANGES.get(self.type_of(subject)) for range_ in ranges)

    def _harms(self, subject: Subject, moves: Moves) -> Iterator[str]:
        old, new = self.type_of(subject), moves[subject]
        for value in results_of(subject):
            if (source := cast_source(value)) and not self.can_recast(value, new):
                if old in FLOATS:
                    yield f"`{source.name}` would no longer be rounded to {old}"
                else:
                    yield f"`{source.name}` may not fit {old}, and would no longer wrap around"
        if old in INTS and new in FLOATS:
            yield from self._harms_as_floats(subject, old, new)
        elif not holds(new, old):
            yield from self._harms_of_narrowing(subject, old, new, moves)

    def _harms_as_floats(self, subject: Subject, old: str, new: str) -> Iterator[str]:
        results = results_of(subject)
        for value in (*(subject.operands if isinstance(subject, Constraint) else ()), *results):
            if not self.is_exact(value, new):
                yield f"`{value.name}` may hold integers that {new} cannot"
        if self._may_wrap(subject):
            yield f"`{results[0].name}` may not fit {old}, and would no longer wrap around"
        for value in results:
            if to := self._wrapping_cast(value):
                yield f"`{value.name}` may not fit {to}, and would no longer wrap around"

    def _harms_of_narrowing(self, subject: Subject, old: str, new: str, moves: Moves) -> Iterator[str]:
        if isinstance(subject, Constraint) and subject.op not in traits.CASTS | traits.IGNORES_TYPE:
            if harm := self._narrowing(new).own_harm(subject):
                yield str(harm)
            if old in FLOATS and self._accumulates_error(subject, new):
                yield f"`{subject.outputs[0].name}` is a sum, which may need {old}'s digits"
        for use in (use for value in results_of(subject) if not self.is_exact(value, new) for use in value.uses):
            to = converted_to(self.typing, use)
            is_inside = constraint_at(use) in moves or use.node.op in traits.IGNORES_TYPE
            if not (_cast_hides_narrowing(new, to) if to else is_inside):
                name = operand(use).name
                yield f"`{name}` gives up {old}'s precision" if old in FLOATS else f"`{name}` may not fit {new}"

    def _accumulates_error(self, subject: Constraint, new: str) -> bool:
        """Whether the op magnifies rounding to `new`, as running sums and cancelling terms do."""
        if all(self.is_exact(value, new) for value in subject.outputs):
            return False
        if subject.op not in traits.SUMS:
            return subject.op in traits.COUNTS | traits.AVERAGES
        terms = transfer.terms(subject.op, [self._ranges.of(value) for value in subject.operands])
        if len(terms) > 2:
            return True
        is_rounded = any(value.tensor is None and not self.is_exact(value, new) for value in subject.operands)
        return is_rounded and transfer.may_cancel(terms[0], terms[-1])

    def _moves_ending_in_cast(self, moves: Moves) -> set[Subject]:
        """The ops that only pass values on to a Cast to their new type, so that casting earlier changes nothing."""
        order, constraints = self.typing.program.order, [each for each in moves if isinstance(each, Constraint)]
        found: set[Subject] = {c for c in constraints if converted_to(self.typing, c.uses[0]) == moves[c]}
        movers = [c for c in constraints if c.op in traits.MOVES and c.outputs]
        for mover in sorted(movers, key=lambda mover: -order.get(mover.outputs[0], 0)):
            uses = (use for value in mover.outputs for use in value.uses if use.node.op not in traits.IGNORES_TYPE)
            if all(converted_to(self.typing, use) == moves[mover] or constraint_at(use) in found for use in uses):
                found.add(mover)
        return found

    def _narrowing(self, new: str) -> Narrowing:
        if new not in self._narrowings:
            self._narrowings[new] = narrowing_to(new, self._ranges)
        return self._narrowings[new]
