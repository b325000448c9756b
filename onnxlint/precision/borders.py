"""Retype the nodes that targets need in another type, and place the Casts around them by a minimum cut."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

from onnxlint.analysis.targets.decisions import NodePlacement
from onnxlint.analysis.targets.placement import ModelPlacement, TypeCarrier
from onnxlint.ir.constraints import (
    accepts_any_type,
    cast_source,
    constraint_of_use,
    is_cast_input,
    producing_constraint,
    type_sensitive_uses,
)
from onnxlint.ir.graph import TypeConstraint, Value, operand
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS, holds_all_values_of
from onnxlint.ops import traits
from onnxlint.precision.assignment import Assignment
from onnxlint.precision.min_cut import min_cut_source_side
from onnxlint.precision.moves import can_cast_both_ways, handles_quantized_integers
from onnxlint.precision.numbers import Moves, TypeChangeSafety, cast_target_type, output_values_of

_MOVES, _STAYS = "moves", "stays"  # the two sides of the cut


def apply_types_that_targets_need(
    assignment: Assignment, required: Moves, placements: Sequence[ModelPlacement]
) -> None:
    """Record the type changes that deployment targets require, and retype neighbours where that saves Casts."""
    moves, numbers = dict(required), TypeChangeSafety(assignment.typing)
    ways = dict.fromkeys((numbers.present_type_of(subject), new) for subject, new in moves.items())
    free = [way for way in ways if can_cast_both_ways(placements, *way)]
    for old, new in free:
        moves |= dict.fromkeys(_NeighbourTypeChooser(placements, numbers, moves, old, new).neighbours_to_retype(), new)
    for subject, new in moves.items():
        _apply_type_change(assignment, numbers, subject, new)
    assignment.frozen.update(_weights_castable_at_load(placements, assignment))
    for value, new in _values_all_readers_want_retyped(assignment):
        if _can_retype_at_producer(placements, assignment, numbers, value, new):
            assignment.retype_at_producer(value, new)
    assignment.frozen.update(_unskippable_cast_results(assignment, numbers))
    for use in numbers.uses_losing_wraparound(moves):
        old = numbers.present_type_of(operand(use))
        wraps_itself = is_cast_input(use) and assignment.type_of(use.node.outputs[0]) == old
        if (old, assignment.type_of(operand(use))) in free and not wraps_itself:
            assignment.wraps[use] = old


def _apply_type_change(assignment: Assignment, numbers: TypeChangeSafety, subject: TypeCarrier, new: str) -> None:
    if isinstance(subject, Value):
        assignment.retype_at_producer(subject, new)
        return
    assignment.retype_constraint(subject, new)
    if not is_cast_input(subject.uses[0]):
        assignment.wants |= dict.fromkeys(subject.uses, new)  # even Shape has kernels for some types only
    if holds_all_values_of(new, numbers.present_type_of(subject)):
        assignment.kept_wide[subject] = None


def _values_all_readers_want_retyped(assignment: Assignment) -> list[tuple[Value, str]]:
    """The values that still have their old type, although all their readers need the same new type.

    Each is returned in a pair with that new type.
    """
    wanted = {operand(use): new for use, new in assignment.wants.items() if operand(use) not in assignment.types}
    return [
        (value, new)
        for value, new in wanted.items()
        if all(assignment.wants.get(u) == new for u in type_sensitive_uses(value))
    ]


def _can_retype_at_producer(
    placements: Sequence[ModelPlacement], assignment: Assignment, numbers: TypeChangeSafety, value: Value, new: str
) -> bool:
    """Whether the constant or Cast that produces `value` can be edited to give `new`, so that no Cast is added."""
    if value in assignment.frozen or not numbers.retyping_keeps_later_cast_results(value, new):
        return False
    if value.stored_tensor is None:
        return numbers.can_change_cast_target(value, new) and _is_no_worse_on_targets_in_type(placements, value, new)
    return assignment.can_store_constant_as(value, new) and _is_no_worse_on_targets_in_type(placements, value, new)


def _weights_castable_at_load(placements: Sequence[ModelPlacement], assignment: Assignment) -> Iterator[Value]:
    """The weights that can stay stored in their present type, as every target can cast them at load time."""
    for use, new in assignment.wants.items():
        if _is_weight(value := operand(use)):
            node_placements = {
                placement.placement_of_new_cast(value.stored_type or "", new) for placement in placements
            }
            if node_placements <= {NodePlacement.NATIVE, NodePlacement.FALLBACK}:
                yield value


def _unskippable_cast_results(assignment: Assignment, numbers: TypeChangeSafety) -> Iterator[Value]:
    """The results of Casts that may wrap around or round on purpose, and so must not be skipped."""
    for use, new in assignment.wants.items():
        value = operand(use)
        is_converted_again = (
            cast_source(value) and value not in assignment.types and numbers.present_type_of(value) != new
        )
        if is_converted_again and not numbers.can_change_cast_target(value, new):
            yield value


def _is_weight(value: Value) -> bool:
    """Whether the value is a stored tensor larger than a single float or a short list of integers."""
    most = 1 if value.stored_type in FLOATS else tensors.SMALL
    return value.stored_tensor is not None and tensors.element_count(value.stored_tensor) > most


def _is_no_worse_on_targets_in_type(placements: Sequence[ModelPlacement], subject: TypeCarrier, new: str) -> bool:
    """Whether changing a node to type `new` leaves its placement on every target the same, or makes it native.

    `subject` is the value or type constraint whose type would change.
    """
    if (node := subject.node) is None:
        return True
    changes = {(producing_constraint(subject) if isinstance(subject, Value) else None) or subject: new}
    pairs = ((each.placement_with_types(node, {}), each.placement_with_types(node, changes)) for each in placements)
    return all(after in (before, NodePlacement.NATIVE) for before, after in pairs)


class _NeighbourTypeChooser:
    """Given ops that change from type `old` to `new`, chooses which neighbours change too, to save Casts."""

    def __init__(
        self, placements: Sequence[ModelPlacement], numbers: TypeChangeSafety, moves: Moves, old: str, new: str
    ) -> None:
        self._placements, self._numbers, self._moves, self._old, self._new = placements, numbers, moves, old, new
        self._subjects = [each for each in moves if (numbers.present_type_of(each), moves[each]) == (old, new)]
        self._sides: dict[TypeConstraint, Hashable] = {}

    def neighbours_to_retype(self) -> list[TypeConstraint]:
        """The type constraints of the neighbouring ops that should change type too, to need the fewest Casts."""
        moving = min_cut_source_side(_MOVES, _STAYS, self._min_cut_hyperedges())
        return [constraint for constraint in self._sides if constraint in moving]

    def _min_cut_hyperedges(self) -> Iterator[list[Hashable]]:
        """Yield the edges of the min-cut graph: for each value, the vertices of its producer and its readers.

        The cut separates ops in the new type from ops in the old type, so each edge that it cuts costs one Cast.
        """
        subjects = list(self._subjects)
        seen: set[Value | TypeConstraint] = set()
        for subject in subjects:  # grows as it is read
            for value in (
                *(subject.operands if isinstance(subject, TypeConstraint) else ()),
                *output_values_of(subject),
            ):
                # A small constant is copied at no cost.
                if value not in seen and (value.stored_tensor is None or _is_weight(value)):
                    seen.add(value)
                    link = list(self._min_cut_vertices_of_value(value))
                    free = [end for end in dict.fromkeys(link) if isinstance(end, TypeConstraint) and end not in seen]
                    seen.update(free)
                    subjects += free
                    yield link

    @cached_property
    def _values_exact_in_new_type(self) -> set[Value]:
        """The values that the new type holds without rounding.

        They are the results of the retyped ops, and what ops such as Reshape or Max pick from those results.
        """
        values = [value for subject in self._subjects for value in output_values_of(subject)]
        rounded = set(values)
        for use in (use for value in values for use in value.uses):  # grows as it is read
            reader = constraint_of_use(use)
            if reader and reader.op in traits.COMMUTES_WITH_ROUNDING and rounded.issuperset(reader.operands):
                values += (value for value in reader.outputs if value not in rounded)
                rounded.update(reader.outputs)
        return rounded

    def _min_cut_vertices_of_value(self, value: Value) -> Iterator[Hashable]:
        source = cast_source(value)
        if self._moves.get(value) == self._new:
            yield _MOVES
        elif source is None or not self._numbers.can_change_cast_target(value, self._new):
            yield self._min_cut_vertex_of_constraint(producing_constraint(value))
        elif self._numbers.present_type_of(source) == self._new:
            yield _MOVES  # the Cast goes if no reader stays
        for use in value.uses:
            if not accepts_any_type(use):
                yield self._min_cut_vertex_of_constraint(constraint_of_use(use))
            elif cast_target_type(self._numbers.typing, use) == self._new:
                yield _MOVES  # the Cast goes if the value moves

    def _min_cut_vertex_of_constraint(self, constraint: TypeConstraint | None) -> Hashable:
        """The vertex that stands for a type constraint in the min-cut graph.

        It is the source if the op must change type, the sink if it must not, and else the constraint itself.
        """
        if constraint is None:
            return _STAYS
        if constraint in self._moves:
            return _MOVES if self._moves[constraint] == self._new else _STAYS
        if constraint not in self._sides:
            self._sides[constraint] = constraint if self._can_run_in_old_or_new_type(constraint) else _STAYS
        return self._sides[constraint]

    def _can_run_in_old_or_new_type(self, constraint: TypeConstraint) -> bool:
        if (
            not constraint.retyping_spares_other_outputs
            or not constraint.accepts_type(self._new)
            or constraint.op in traits.CASTS
        ):
            return False
        values = (*constraint.operands, *output_values_of(constraint))
        # An embedding table would be widened whole, for the few rows that are read.
        if constraint.op in traits.MOVES and any(map(_is_weight, values)):
            return False
        if not all(
            value in self._values_exact_in_new_type or self._numbers.is_exact_in_type(value, self._new)
            for value in values
        ):
            return False
        if self._old in FLOATS and holds_all_values_of(self._new, self._old):
            keeps_results = constraint.op in traits.SELECTS | traits.ELEMENTWISE
        else:
            kinds = traits.COMMUTES_WITH_ROUNDING if self._old in FLOATS else traits.MOVES
            keeps_results = constraint.op in kinds and (self._old in FLOATS) == (self._new in FLOATS)
        return (
            keeps_results
            and (self._old in FLOATS or not handles_quantized_integers(constraint))
            and _is_no_worse_on_targets_in_type(self._placements, constraint, self._new)
        )
