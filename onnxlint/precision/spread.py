"""The nodes that can return to the narrow type once the Casts that widened their operands are gone."""

import heapq
from collections.abc import Mapping

from onnxlint.ir.constraints import constraint_at, ignores_type
from onnxlint.ir.graph import STATE, Constraint, Value
from onnxlint.model.dtypes import HALVES, holds
from onnxlint.precision.assignment import Assignment


def spread(assignment: Assignment, casts: Mapping[Value, str]) -> dict[Constraint, str]:
    """Carry each Cast's narrow type forward, as far as everything that it meets allows. It only proposes."""
    order, narrowed = assignment.program.order if casts else {}, dict(casts)
    reached: dict[Constraint, str] = {}
    queue: list[tuple[int, int, Constraint, str]] = []
    queued: set[Constraint] = set()

    def follow(value: Value, type_: str) -> None:
        for use in value.uses:
            if (constraint := constraint_at(use)) and constraint not in queued and not ignores_type(use):
                queued.add(constraint)
                latest = max(order.get(other, 0) for other in constraint.operands)
                heapq.heappush(queue, (latest, len(queued), constraint, type_))

    for value, type_ in casts.items():
        follow(value, type_)
    while queue:
        *_, constraint, type_ = heapq.heappop(queue)
        others = [value for value in constraint.operands if narrowed.get(value) != type_]
        if _can_take(assignment, constraint, type_) and all(_can_follow(assignment, value, type_) for value in others):
            reached[constraint] = type_
            for value in constraint.outputs:
                if assignment.type_of(value) != type_:
                    narrowed[value] = type_
                    follow(value, type_)
    return reached


def _can_take(assignment: Assignment, constraint: Constraint, type_: str) -> bool:
    if constraint.kind == STATE or not constraint.can_change_type or not constraint.accepts(type_):
        return False
    if type_ in HALVES and assignment.facts.idioms.is_protected(constraint.node):
        return False
    if constraint in assignment.frozen or not assignment.frozen.isdisjoint(constraint.outputs):
        return False
    return constraint.op != "CastLike" or assignment.facts.constants.fits(constraint.node.inputs[0], type_)


def _can_follow(assignment: Assignment, value: Value, type_: str) -> bool:
    own = assignment.before.intended(value)
    if own is None or holds(type_, own):
        return own is not None
    if assignment.facts.is_scalar(value):
        return not assignment.facts.involves_unfit_constant(value, type_)
    return assignment.facts.is_retypable(value, type_)
