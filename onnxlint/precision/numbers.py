"""Judge what happens to a model's numbers if some of its nodes compute in another type."""

from collections.abc import Iterator, Mapping

from onnxlint.analysis.facts.narrowing import NarrowingJudge, make_narrowing_judge
from onnxlint.analysis.targets.placement import TypeCarrier
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.constraints import cast_source, constraint_of_use, is_cast_input
from onnxlint.ir.flow import uses_skipping_identity_nodes
from onnxlint.ir.graph import TypeConstraint, Use, Value, operand
from onnxlint.model.dtypes import FLOATS, INT_RANGES, INTS, NUMBERS, holds_all_values_of
from onnxlint.ops import traits, transfer
from onnxlint.ops.value_range import RangeFitsType

Moves = Mapping[TypeCarrier, str]  # the type that each moves to
_NEVER_WRAPS = traits.COMMUTES_WITH_ROUNDING - {"Abs", "Neg"}  # the lowest integer has no opposite


def output_values_of(subject: TypeCarrier) -> list[Value]:
    """The named outputs of a type constraint. Given a value instead, a list of just that value."""
    return [value for value in subject.outputs if value.name] if isinstance(subject, TypeConstraint) else [subject]


def cast_target_type(typing: TypeCheckResult, use: Use) -> str | None:
    """The type that a Cast converts this input to; None if the reader is no Cast."""
    return typing.types.intended(use.node.outputs[0]) if is_cast_input(use) else None


def _cast_makes_narrowing_harmless(new: str, to: str) -> bool:
    """Whether narrowing a value to type `new` loses nothing that a later Cast to type `to` would have kept.

    That never holds for a Cast to bool.
    """
    return holds_all_values_of(new, to) and to in (FLOATS if new in FLOATS else INTS)


class TypeChangeSafety:
    """Answers whether a change of type would round, overflow or otherwise alter a model's values."""

    def __init__(self, typing: TypeCheckResult) -> None:
        self.typing, self._ranges, self._constants = typing, typing.facts.ranges, typing.facts.constants
        self._narrowings: dict[str, NarrowingJudge] = {}

    def present_type_of(self, subject: TypeCarrier) -> str:
        """The present type of a value, or of a constraint's operands."""
        value = operand(subject.uses[0]) if isinstance(subject, TypeConstraint) else subject
        return self.typing.types.intended(value) or ""

    def is_exact_in_type(self, value: Value, new: str) -> bool:
        """Whether `new` holds every number that the value can have."""
        if holds_all_values_of(new, self.present_type_of(value)):
            return True
        return self._narrowing_analysis(new).is_exact_in_narrow_type(value)

    def op_keeps_meaning_in_type(self, subject: TypeCarrier, new: str) -> bool:
        """Whether the op would still do the same operation in type `new`.

        Not every op would: attention treats a bool mask as a selection, but adds a float mask.
        """
        old = self.present_type_of(subject)
        if old in FLOATS:
            return True
        if sources := [source for value in output_values_of(subject) if (source := cast_source(value))]:
            # A Cast to a float would not round, so its sources have to be whole numbers already.
            return new in INTS or all(self._ranges.range_of(source).integral for source in sources)
        known = traits.SAME_IN_INTEGERS if old in INTS and new in INTS else traits.SAME_IN_ANY_TYPE
        return not isinstance(subject, TypeConstraint) or subject.op in known

    def overflowing_constant(self, subject: TypeCarrier, new: str) -> Value | None:
        """Find a constant that would overflow type `new`, which no fix may allow; None if there is none.

        It looks at the operands of a type constraint, or at `subject` itself if that is a value.
        """
        if holds_all_values_of(new, self.present_type_of(subject)):
            return None
        values = subject.operands if isinstance(subject, TypeConstraint) else [subject]
        return next((value for value in values if self._constants.constant_overflows_type(value, new)), None)

    def can_change_cast_target(self, value: Value, new: str) -> bool:
        """Whether the Cast that produces this value can cast to `new` instead, with equal or more precise results."""
        source, old = cast_source(value), self.present_type_of(value)
        if (
            source is None
            or not {self.present_type_of(source), old} <= NUMBERS
            or not self.op_keeps_meaning_in_type(value, new)
        ):
            return False
        if old in FLOATS:
            return not self._is_cast_round_trip(value, source)
        range_ = self._ranges.range_of(source)
        return range_.classify_fit_in_type(old) is RangeFitsType.YES and (old != "bool" or range_.integral)

    def _is_cast_round_trip(self, value: Value, source: Value) -> bool:
        """Whether the value is rounded by one Cast only to be widened by the next, which may be on purpose."""
        old = self.present_type_of(value)
        next_types = (cast_target_type(self.typing, use) for use in uses_skipping_identity_nodes(value))
        is_widened_next = any(to in FLOATS and not holds_all_values_of(old, to) for to in next_types)
        return is_widened_next and not self.is_exact_in_type(source, old)

    def retyping_keeps_later_cast_results(self, value: Value, new: str) -> bool:
        """Whether the Casts that read this value would give the same results if it had type `new`."""
        others = {cast_target_type(self.typing, use) for use in value.uses} - {None, new}
        if others and not self.is_exact_in_type(value, new):
            return False
        return (
            new not in FLOATS
            or self.present_type_of(value) in FLOATS
            or self._later_cast_type_that_may_wrap(value) is None
        )

    def _later_cast_type_that_may_wrap(self, value: Value) -> str | None:
        """An integer type that a reader casts the value to and that may be too small for it, or None.

        Such a Cast wraps around for an integer input, but would not if the value became a float.
        """
        types = (cast_target_type(self.typing, use) or "" for use in value.uses)
        return next(
            (
                to
                for to in types
                if to in INTS and self._ranges.range_of(value).classify_fit_in_type(to) is not RangeFitsType.YES
            ),
            None,
        )

    def why_unsafe(self, moves: Moves) -> str | None:
        """Describe how the type changes in `moves` could alter the model's results; None if they cannot.

        It does not cover widened integers that no longer wrap around. `uses_losing_wraparound` finds those.
        """
        cast_anyway = self._ops_only_feeding_cast_to_new_type(moves)
        harms = (
            harm
            for subject in moves
            if subject not in cast_anyway
            for harm in self._describe_retyping_risks(subject, moves)
        )
        return next(harms, None)

    def uses_losing_wraparound(self, moves: Moves) -> list[Use]:
        """The node inputs whose values may change because `moves` widens an integer that now wraps on overflow."""
        widened = (
            subject
            for subject, new in moves.items()
            if new in INTS and holds_all_values_of(new, self.present_type_of(subject))
        )
        values = [value for subject in widened if self._may_wrap_around(subject) for value in output_values_of(subject)]
        seen, uses = set(values), []
        for use in (use for value in values for use in value.uses):  # grows as it is read
            reader = constraint_of_use(use)
            if is_cast_input(use):
                uses.append(use)
            elif reader and reader in moves and reader.op in traits.MODULAR and reader.outputs:
                values += (value for value in reader.outputs if value not in seen)
                seen.update(reader.outputs)
            elif reader in moves and use.node.op not in traits.IGNORES_TYPE:
                uses.append(use)
        return uses

    def _may_wrap_around(self, subject: TypeCarrier) -> bool:
        if not isinstance(subject, TypeConstraint) or subject.op in _NEVER_WRAPS or subject.op in traits.CASTS:
            return False
        # The range of a result that may have wrapped is all of its type.
        ranges = map(self._ranges.range_of, subject.outputs)
        return any((range_.low, range_.high) == INT_RANGES.get(self.present_type_of(subject)) for range_ in ranges)

    def _describe_retyping_risks(self, subject: TypeCarrier, moves: Moves) -> Iterator[str]:
        old, new = self.present_type_of(subject), moves[subject]
        for value in output_values_of(subject):
            if (source := cast_source(value)) and not self.can_change_cast_target(value, new):
                if old in FLOATS:
                    yield f"`{source.name}` would no longer be rounded to {old}"
                else:
                    yield f"`{source.name}` may not fit {old}, and would no longer wrap around"
        if old in INTS and new in FLOATS:
            yield from self._describe_int_to_float_risks(subject, old, new)
        elif not holds_all_values_of(new, old):
            yield from self._describe_narrowing_risks(subject, old, new, moves)

    def _describe_int_to_float_risks(self, subject: TypeCarrier, old: str, new: str) -> Iterator[str]:
        results = output_values_of(subject)
        for value in (*(subject.operands if isinstance(subject, TypeConstraint) else ()), *results):
            if not self.is_exact_in_type(value, new):
                yield f"`{value.name}` may hold integers that {new} cannot"
        if self._may_wrap_around(subject):
            yield f"`{results[0].name}` may not fit {old}, and would no longer wrap around"
        for value in results:
            if to := self._later_cast_type_that_may_wrap(value):
                yield f"`{value.name}` may not fit {to}, and would no longer wrap around"

    def _describe_narrowing_risks(self, subject: TypeCarrier, old: str, new: str, moves: Moves) -> Iterator[str]:
        if isinstance(subject, TypeConstraint) and subject.op not in traits.CASTS | traits.IGNORES_TYPE:
            if harm := self._narrowing_analysis(new).risk_at_this_op(subject):
                yield str(harm)
            if old in FLOATS and self._accumulates_rounding_error(subject, new):
                yield f"`{subject.outputs[0].name}` is a sum, which may need {old}'s digits"
        for use in (
            use for value in output_values_of(subject) if not self.is_exact_in_type(value, new) for use in value.uses
        ):
            to = cast_target_type(self.typing, use)
            is_inside = constraint_of_use(use) in moves or use.node.op in traits.IGNORES_TYPE
            if not (_cast_makes_narrowing_harmless(new, to) if to else is_inside):
                name = operand(use).name
                yield f"`{name}` gives up {old}'s precision" if old in FLOATS else f"`{name}` may not fit {new}"

    def _accumulates_rounding_error(self, subject: TypeConstraint, new: str) -> bool:
        """Whether the op magnifies rounding to `new`, as running sums and cancelling terms do."""
        if all(self.is_exact_in_type(value, new) for value in subject.outputs):
            return False
        if subject.op not in traits.SUMS:
            return subject.op in traits.COUNTS | traits.AVERAGES
        terms = transfer.signed_term_ranges(subject.op, [self._ranges.range_of(value) for value in subject.operands])
        if len(terms) > 2:
            return True
        is_rounded = any(
            value.stored_tensor is None and not self.is_exact_in_type(value, new) for value in subject.operands
        )
        return is_rounded and transfer.may_cancel_in_sum(terms[0], terms[-1])

    def _ops_only_feeding_cast_to_new_type(self, moves: Moves) -> set[TypeCarrier]:
        """The ops in `moves` whose data an existing Cast converts to their planned type anyway.

        They are those Casts themselves, and data-movement ops such as Reshape that feed nothing else. Retyping them is
        safe, as it merely makes the Cast happen earlier.
        """
        order = self.typing.program.topological_index_by_value
        constraints = [each for each in moves if isinstance(each, TypeConstraint)]
        found: set[TypeCarrier] = {c for c in constraints if cast_target_type(self.typing, c.uses[0]) == moves[c]}
        movers = [c for c in constraints if c.op in traits.MOVES and c.outputs]
        for mover in sorted(movers, key=lambda mover: -order.get(mover.outputs[0], 0)):
            uses = (use for value in mover.outputs for use in value.uses if use.node.op not in traits.IGNORES_TYPE)
            if all(
                cast_target_type(self.typing, use) == moves[mover] or constraint_of_use(use) in found for use in uses
            ):
                found.add(mover)
        return found

    def _narrowing_analysis(self, new: str) -> NarrowingJudge:
        if new not in self._narrowings:
            self._narrowings[new] = make_narrowing_judge(new, self._ranges)
        return self._narrowings[new]
