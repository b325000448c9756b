"""Retype the nodes that targets need in another type, and place the Casts around them by a minimum cut."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

from onnxlint.analysis.targets.decisions import NodePlacement
from onnxlint.analysis.targets.placement import Placement, Subject
from onnxlint.ir.constraints import cast_source, constraint_at, constraint_of, ignores_type, is_converted, typed_uses
from onnxlint.ir.graph import Constraint, Value, operand
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS, holds
from onnxlint.ops import traits
from onnxlint.precision.assignment import Assignment
from onnxlint.precision.min_cut import source_side
from onnxlint.precision.moves import can_cast_freely, is_quantized
from onnxlint.precision.numbers import Moves, NumericEffects, converted_to, results_of

_MOVES, _STAYS = "moves", "stays"  # the two sides of the cut


def move_for_targets(assignment: Assignment, required: Moves, placements: Sequence[Placement]) -> None:
    """Record the `required` type changes in the assignment, and retype neighbours too where that saves Casts."""
    moves, numbers = dict(required), NumericEffects(assignment.typing)
    ways = dict.fromkeys((numbers.type_of(subject), new) for subject, new in moves.items())
    free = [way for way in ways if can_cast_freely(placements, *way)]
    for old, new in free:
        moves |= dict.fromkeys(_NeighbourCut(placements, numbers, moves, old, new).worth_moving(), new)
    for subject, new in moves.items():
        _move(assignment, numbers, subject, new)
    assignment.frozen.update(_kept_weights(placements, assignment))
    for value, new in _values_wanted_in_one_type(assignment):
        if _can_produce_directly(placements, assignment, numbers, value, new):
            assignment.retype_source(value, new)
    assignment.frozen.update(_needed_casts(assignment, numbers))
    for use in numbers.unwrapped_uses(moves):
        old = numbers.type_of(operand(use))
        wraps_itself = is_converted(use) and assignment.type_of(use.node.outputs[0]) == old
        if (old, assignment.type_of(operand(use))) in free and not wraps_itself:
            assignment.wraps[use] = old


def _move(assignment: Assignment, numbers: NumericEffects, subject: Subject, new: str) -> None:
    if isinstance(subject, Value):
        assignment.retype_source(subject, new)
        return
    assignment.retype_constraint(subject, new)
    if not is_converted(subject.uses[0]):
        assignment.wants |= dict.fromkeys(subject.uses, new)  # even Shape has kernels for some types only
    if holds(new, numbers.type_of(subject)):
        assignment.kept_wide[subject] = None


def _values_wanted_in_one_type(assignment: Assignment) -> list[tuple[Value, str]]:
    """The values that still have their old type though all their readers want one new type, with that type."""
    wanted = {operand(use): new for use, new in assignment.wants.items() if operand(use) not in assignment.types}
    return [
        (value, new) for value, new in wanted.items() if all(assignment.wants.get(u) == new for u in typed_uses(value))
    ]


def _can_produce_directly(
    placements: Sequence[Placement], assignment: Assignment, numbers: NumericEffects, value: Value, new: str
) -> bool:
    """Whether a constant or a Cast can give the new type itself, with no Cast after it."""
    if value in assignment.frozen or not numbers.suits_its_casts(value, new):
        return False
    if value.tensor is None:
        return numbers.can_recast(value, new) and _is_placed_no_worse(placements, value, new)
    return assignment.can_store(value, new) and _is_placed_no_worse(placements, value, new)


def _kept_weights(placements: Sequence[Placement], assignment: Assignment) -> Iterator[Value]:
    """The weights that keep their stored type, since every target can cast them at load."""
    for use, new in assignment.wants.items():
        if _is_weight(value := operand(use)):
            node_placements = {placement.place_cast(value.stored_type or "", new) for placement in placements}
            if node_placements <= {NodePlacement.NATIVE, NodePlacement.FALLBACK}:
                yield value


def _needed_casts(assignment: Assignment, numbers: NumericEffects) -> Iterator[Value]:
    """The results of Casts that may wrap around or round on purpose, and so must not be skipped."""
    for use, new in assignment.wants.items():
        value = operand(use)
        is_converted_again = cast_source(value) and value not in assignment.types and numbers.type_of(value) != new
        if is_converted_again and not numbers.can_recast(value, new):
            yield value


def _is_weight(value: Value) -> bool:
    """Whether the value is a stored tensor larger than a single float or a short list of integers."""
    most = 1 if value.stored_type in FLOATS else tensors.SMALL
    return value.tensor is not None and tensors.count(value.tensor) > most


def _is_placed_no_worse(placements: Sequence[Placement], subject: Subject, new: str) -> bool:
    if (node := subject.node) is None:
        return True
    changes = {(constraint_of(subject) if isinstance(subject, Value) else None) or subject: new}
    pairs = ((each.place_with_types(node, {}), each.place_with_types(node, changes)) for each in placements)
    return all(after in (before, NodePlacement.NATIVE) for before, after in pairs)


class _NeighbourCut:
    """Chooses which neighbours of the ops that change from `old` to `new` should change too, to save Casts."""

    def __init__(
        self, placements: Sequence[Placement], numbers: NumericEffects, moves: Moves, old: str, new: str
    ) -> None:
        self._placements, self._numbers, self._moves, self._old, self._new = placements, numbers, moves, old, new
        self._subjects = [each for each in moves if (numbers.type_of(each), moves[each]) == (old, new)]
        self._sides: dict[Constraint, Hashable] = {}

    def worth_moving(self) -> list[Constraint]:
        """The neighbours that change type in the arrangement with the fewest Casts."""
        moving = source_side(_MOVES, _STAYS, self._links())
        return [constraint for constraint in self._sides if constraint in moving]

    def _links(self) -> Iterator[list[Hashable]]:
        """For each value, its producer and its readers. It needs one Cast if they are not all on one side."""
        subjects = list(self._subjects)
        seen: set[Value | Constraint] = set()
        for subject in subjects:  # grows as it is read
            for value in (*(subject.operands if isinstance(subject, Constraint) else ()), *results_of(subject)):
                # A small constant is copied at no cost.
                if value not in seen and (value.tensor is None or _is_weight(value)):
                    seen.add(value)
                    link = list(self._sides_around(value))
                    free = [end for end in dict.fromkeys(link) if isinstance(end, Constraint) and end not in seen]
                    seen.update(free)
                    subjects += free
                    yield link

    @cached_property
    def _exact_in_new_type(self) -> set[Value]:
        """The values that the new type will hold exactly, since they are only picked from results in it."""
        values = [value for subject in self._subjects for value in results_of(subject)]
        rounded = set(values)
        for use in (use for value in values for use in value.uses):  # grows as it is read
            reader = constraint_at(use)
            if reader and reader.op in traits.COMMUTES_WITH_ROUNDING and rounded.issuperset(reader.operands):
                values += (value for value in reader.outputs if value not in rounded)
                rounded.update(reader.outputs)
        return rounded

    def _sides_around(self, value: Value) -> Iterator[Hashable]:
        source = cast_source(value)
        if self._moves.get(value) == self._new:
            yield _MOVES
        elif source is None or not self._numbers.can_recast(value, self._new):
            yield self._side_of(constraint_of(value))
        elif self._numbers.type_of(source) == self._new:
            yield _MOVES  # the Cast goes if no reader stays
        for use in value.uses:
            if not ignores_type(use):
                yield self._side_of(constraint_at(use))
            elif converted_to(self._numbers.typing, use) == self._new:
                yield _MOVES  # the Cast goes if the value moves

    def _side_of(self, constraint: Constraint | None) -> Hashable:
        """The side of the cut that a constraint is bound to, or the constraint itself if it is free to choose."""
        if constraint is None:
            return _STAYS
        if constraint in self._moves:
            return _MOVES if self._moves[constraint] == self._new else _STAYS
        if constraint not in self._sides:
            self._sides[constraint] = constraint if self._is_free(constraint) else _STAYS
        return self._sides[constraint]

    def _is_free(self, constraint: Constraint) -> bool:
        if not constraint.can_change_type or not constraint.accepts(self._new) or constraint.op in traits.CASTS:
            return False
        values = (*constraint.operands, *results_of(constraint))
        # An embedding table would be widened whole, for the few rows that are read.
        if constraint.op in traits.MOVES and any(map(_is_weight, values)):
            return False
        if not all(value in self._exact_in_new_type or self._numbers.is_exact(value, self._new) for value in values):
            return False
        if self._old in FLOATS and holds(self._new, self._old):
            keeps_results = constraint.op in traits.SELECTS | traits.ELEMENTWISE
        else:
            kinds = traits.COMMUTES_WITH_ROUNDING if self._old in FLOATS else traits.MOVES
            keeps_results = constraint.op in kinds and (self._old in FLOATS) == (self._new in FLOATS)
        return (
            keeps_results
            and (self._old in FLOATS or not is_quantized(constraint))
            and _is_placed_no_worse(self._placements, constraint, self._new)
        )
