"""Work out which nodes can be narrow again once a widening Cast is gone, and whether that is safe."""

import heapq
from collections.abc import Mapping

from onnxlint.analysis.facts.narrowing import make_narrowing_judge
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.constraints import accepts_any_type, constraint_of_use, is_cast_input, type_dependents
from onnxlint.ir.graph import STATE, TypeConstraint, Use, Value, operand
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.model.dtypes import HALVES, holds_all_values_of
from onnxlint.precision.assignment import Assignment

_RESULT_STAYS_WIDE = "the wide result is not cast back, so what the model returns changes"


def find_narrowable_downstream_ops(assignment: Assignment, casts: Mapping[Value, str]) -> dict[TypeConstraint, str]:
    """Find the ops downstream that could compute in the narrow type if these widening Casts were removed.

    Returns the narrow type for each of their type constraints. `assignment` is not changed.
    """
    order, narrowed = assignment.program.topological_index_by_value if casts else {}, dict(casts)
    reached: dict[TypeConstraint, str] = {}
    queue: list[tuple[int, int, TypeConstraint, str]] = []
    queued: set[TypeConstraint] = set()

    def enqueue_readers(value: Value, type_: str) -> None:
        for use in value.uses:
            if (constraint := constraint_of_use(use)) and constraint not in queued and not accepts_any_type(use):
                queued.add(constraint)
                latest = max(order.get(other, 0) for other in constraint.operands)
                heapq.heappush(queue, (latest, len(queued), constraint, type_))

    for value, type_ in casts.items():
        enqueue_readers(value, type_)
    while queue:
        *_, constraint, type_ = heapq.heappop(queue)
        others = [value for value in constraint.operands if narrowed.get(value) != type_]
        if not _can_narrow_op_to_type(assignment, constraint, type_):
            continue
        if all(_can_narrow_operand_to_type(assignment, value, type_) for value in others):
            reached[constraint] = type_
            for value in constraint.outputs:
                if assignment.type_of(value) != type_:
                    narrowed[value] = type_
                    enqueue_readers(value, type_)
    return reached


def _can_narrow_op_to_type(assignment: Assignment, constraint: TypeConstraint, type_: str) -> bool:
    if constraint.kind == STATE or not constraint.retyping_spares_other_outputs or not constraint.accepts_type(type_):
        return False
    if type_ in HALVES and assignment.facts.idiom_finder.is_in_pattern_with_safe_type(constraint.node):
        return False
    if constraint in assignment.frozen or not assignment.frozen.isdisjoint(constraint.outputs):
        return False
    return constraint.op != "CastLike" or assignment.facts.constants.constant_fits_type(
        constraint.node.inputs[0], type_
    )


def _can_narrow_operand_to_type(assignment: Assignment, value: Value, type_: str) -> bool:
    own = assignment.before.intended(value)
    if own is None or holds_all_values_of(type_, own):
        return own is not None
    if assignment.facts.is_scalar(value):
        return not assignment.facts.has_constant_out_of_range(value, type_)
    return assignment.facts.is_retypable(value, type_)


class UpcastRemovalSafety:
    """Judges whether removing widening Casts from a working model risks overflow or a loss of accuracy."""

    def __init__(self, typing: TypeCheckResult, casts: Mapping[Value, str]) -> None:
        self._types = typing.types
        self._narrowed = find_narrowable_downstream_ops(Assignment(typing), casts)
        self._narrow = dict(casts) | {value: type_ for c, type_ in self._narrowed.items() for value in c.outputs}
        self._narrowings = {
            type_: make_narrowing_judge(type_, typing.ranges_after_widening) for type_ in set(casts.values())
        }
        self._escapes = MemoizedValueFunction(
            self._narrowed_results_of_readers, self._reaches_use_needing_wide_type, False
        )
        self._harm: MemoizedValueFunction[str | None] = MemoizedValueFunction(
            self._narrowed_results_of_readers, self._describe_downstream_risk, None
        )

    def why_unsafe(self, cast: Value) -> str | None:
        """Describe the risk to the model's results from removing this widening Cast; None if none is found."""
        return _RESULT_STAYS_WIDE if self._escapes(cast) else self._harm(cast)

    def _narrowed_results_of_readers(self, value: Value) -> list[Value]:
        return [later for later in type_dependents(value) if later in self._narrow]

    def _reaches_use_needing_wide_type(self, value: Value) -> bool:
        return any(map(self._input_needs_wide_type, value.uses)) or any(
            map(self._escapes, self._narrowed_results_of_readers(value))
        )

    def _input_needs_wide_type(self, use: Use) -> bool:
        narrow = self._narrow[operand(use)]
        if is_cast_input(use):
            return not holds_all_values_of(narrow, self._types.actual_type(use.node.outputs[0]) or "")
        return not accepts_any_type(use) and constraint_of_use(use) not in self._narrowed

    def _describe_downstream_risk(self, value: Value) -> str | None:
        narrowing = self._narrowings[self._narrow[value]]
        readers = (reader for use in value.uses if (reader := constraint_of_use(use)) and reader in self._narrowed)
        harm = next(filter(None, map(narrowing.risk_at_this_op, readers)), None)
        return (
            str(harm) if harm else next(filter(None, map(self._harm, self._narrowed_results_of_readers(value))), None)
        )
