"""Work out which nodes can be narrow again once a widening Cast is gone, and whether that is safe."""

import heapq
from collections.abc import Mapping

from onnxlint.analysis.facts.narrowing import narrowing_to
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.ir.constraints import constraint_at, ignores_type, is_converted, type_dependents
from onnxlint.ir.graph import STATE, Constraint, Use, Value, operand
from onnxlint.ir.memo import Memo
from onnxlint.model.dtypes import HALVES, holds
from onnxlint.precision.assignment import Assignment

_RESULT_STAYS_WIDE = "the wide result is not cast back, so what the model returns changes"


def propagate_narrow_types(assignment: Assignment, casts: Mapping[Value, str]) -> dict[Constraint, str]:
    """The constraints downstream of these Casts that can take their narrow types. The assignment is not changed."""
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
        if _can_compute_in(assignment, constraint, type_) and all(
            _can_be_narrowed(assignment, value, type_) for value in others
        ):
            reached[constraint] = type_
            for value in constraint.outputs:
                if assignment.type_of(value) != type_:
                    narrowed[value] = type_
                    follow(value, type_)
    return reached


def _can_compute_in(assignment: Assignment, constraint: Constraint, type_: str) -> bool:
    if constraint.kind == STATE or not constraint.can_change_type or not constraint.accepts(type_):
        return False
    if type_ in HALVES and assignment.facts.idioms.is_in_pattern_kept_wide(constraint.node):
        return False
    if constraint in assignment.frozen or not assignment.frozen.isdisjoint(constraint.outputs):
        return False
    return constraint.op != "CastLike" or assignment.facts.constants.fits(constraint.node.inputs[0], type_)


def _can_be_narrowed(assignment: Assignment, value: Value, type_: str) -> bool:
    own = assignment.before.intended(value)
    if own is None or holds(type_, own):
        return own is not None
    if assignment.facts.is_scalar(value):
        return not assignment.facts.involves_unfit_constant(value, type_)
    return assignment.facts.is_retypable(value, type_)


class UpcastSafety:
    """Judges whether a working model gives the same results without some of its widening Casts."""

    def __init__(self, typing: Typing, casts: Mapping[Value, str]) -> None:
        self._types = typing.types
        self._narrowed = propagate_narrow_types(Assignment(typing), casts)
        self._narrow = dict(casts) | {value: type_ for c, type_ in self._narrowed.items() for value in c.outputs}
        self._narrowings = {type_: narrowing_to(type_, typing.ranges) for type_ in set(casts.values())}
        self._escapes = Memo(self._narrowed_dependents, self._derive_escapes, False)
        self._harm: Memo[str | None] = Memo(self._narrowed_dependents, self._derive_harm, None)

    def why_unsafe(self, cast: Value) -> str | None:
        """How narrowing this Cast's result could change the model's results, if it could."""
        return _RESULT_STAYS_WIDE if self._escapes(cast) else self._harm(cast)

    def _narrowed_dependents(self, value: Value) -> list[Value]:
        return [later for later in type_dependents(value) if later in self._narrow]

    def _derive_escapes(self, value: Value) -> bool:
        return any(map(self._is_read_wide, value.uses)) or any(map(self._escapes, self._narrowed_dependents(value)))

    def _is_read_wide(self, use: Use) -> bool:
        narrow = self._narrow[operand(use)]
        if is_converted(use):
            return not holds(narrow, self._types.actual(use.node.outputs[0]) or "")
        return not ignores_type(use) and constraint_at(use) not in self._narrowed

    def _derive_harm(self, value: Value) -> str | None:
        narrowing = self._narrowings[self._narrow[value]]
        readers = (reader for use in value.uses if (reader := constraint_at(use)) and reader in self._narrowed)
        harm = next(filter(None, map(narrowing.own_harm, readers)), None)
        return str(harm) if harm else next(filter(None, map(self._harm, self._narrowed_dependents(value))), None)
