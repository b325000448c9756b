"""The nodes that can return to the narrow type once the Casts that widened their operands are gone."""

import heapq
from collections.abc import Mapping

from onnxlint.ir.constraints import constraint_at, ignores_type
from onnxlint.ir.graph import STATE, Constraint, Value
from onnxlint.model.dtypes import holds
from onnxlint.repair.plan import Plan


def spread(plan: Plan, casts: Mapping[Value, str]) -> dict[Constraint, str]:
    """Carry each Cast's narrow type forward, as far as everything that it meets allows. The plan is not changed."""
    order, narrowed = plan.program.order if casts else {}, dict(casts)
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
        if _can_take(plan, constraint, type_) and all(_can_follow(plan, value, type_) for value in others):
            reached[constraint] = type_
            for value in constraint.outputs:
                if plan.type_of(value) != type_:
                    narrowed[value] = type_
                    follow(value, type_)
    return reached


def _can_take(plan: Plan, constraint: Constraint, type_: str) -> bool:
    if constraint.kind == STATE or not constraint.can_change_type or not constraint.accepts(type_):
        return False
    if constraint in plan.frozen or not plan.frozen.isdisjoint(constraint.outputs):
        return False
    return constraint.op != "CastLike" or plan.facts.constants.fits(constraint.node.inputs[0], type_)


def _can_follow(plan: Plan, value: Value, type_: str) -> bool:
    own = plan.before.intended(value)
    if own is None or holds(type_, own):
        return own is not None
    if plan.facts.is_scalar(value):
        return not plan.facts.is_extreme(value, type_)
    return plan.facts.is_retypable(value, type_)
