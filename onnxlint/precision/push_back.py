"""Save Casts: where every reader wants a value in another type, have it made in that type."""

import heapq

from onnxlint.analysis.facts.quantized.quantizers import upstream_quantized_output
from onnxlint.analysis.facts.retypable import RetypabilityCheck
from onnxlint.analysis.facts.rounding import CastEffect
from onnxlint.ir.constraints import cast_source, is_cast_input, producing_constraint, type_sensitive_uses
from onnxlint.ir.graph import TypeConstraint, Use, Value, operand
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS, HALVES, NUMBERS, holds_all_values_of
from onnxlint.ops import traits
from onnxlint.precision.assignment import Assignment


def push_wanted_types_upstream(assignment: Assignment) -> None:
    """Save Casts: where all readers need a value in another type, plan to produce it in that type.

    This repeats upstream, towards constants and Casts, through ops that give the same results in the new type.
    """
    values = [value for use, type_ in assignment.wants.items() if assignment.type_of(value := operand(use)) != type_]
    if not values:
        return
    order = assignment.program.topological_index_by_value
    is_retypable = RetypabilityCheck(
        assignment.before.copy_with_actual_types(assignment.types), assignment.facts.constants, assignment.facts.scalars
    )
    pending = {order[value]: value for value in values if value in order}
    queue = [-number for number in pending]
    heapq.heapify(queue)
    while queue:
        value = pending[-heapq.heappop(queue)]
        type_ = _type_all_readers_want(assignment, value)
        if not type_ or type_ == assignment.type_of(value):
            continue
        if _would_revert_required_type(assignment, value, type_) or not is_retypable(value, type_):
            continue
        if assignment.casts_only and type_ in NUMBERS and not upstream_quantized_output(value):
            continue  # a Cast will do
        constraint = producing_constraint(value)
        if constraint is None or cast_source(value):
            can_be_made = (
                assignment.can_store_constant_as(value, type_)
                if value.stored_type
                else _producer_has_kernel_for_type(assignment, value, type_)
            )
            if can_be_made:
                assignment.retype_at_producer(value, type_)
        elif _can_retype_op(assignment, constraint, value, type_):
            assignment.retype_constraint(constraint, type_)
            for source in constraint.operands:
                if source in order and order[source] not in pending:
                    pending[order[source]] = source
                    heapq.heappush(queue, -order[source])


def _can_retype_op(assignment: Assignment, constraint: TypeConstraint, result: Value, type_: str) -> bool:
    """Whether the op that produces `result` may be switched to `type_` in order to save a Cast.

    The readers of all its outputs must want that type, and no large lookup table may be widened. A change from float64
    to float32 must not risk the model's accuracy.
    """
    if constraint in assignment.frozen:
        return False
    if any(_type_all_readers_want(assignment, value, type_) != type_ for value in constraint.outputs):
        return False
    loses_digits = assignment.type_of(result) == "float64" and constraint.op not in traits.COMMUTES_WITH_ROUNDING
    if (
        type_ == "float32"
        and loses_digits
        and assignment.typing.narrowing_to_float32_judge.risk_including_downstream(constraint)
    ):
        return False
    return not _would_widen_lookup_table(assignment, constraint, type_)


def _would_widen_lookup_table(assignment: Assignment, constraint: TypeConstraint, type_: str) -> bool:
    """Whether the type would widen a large weight of which the op looks up only a few rows.

    With the Cast before the lookup, a runtime would hold the whole weight in the wide type.
    """
    tables = (value.stored_tensor for value in constraint.operands if value.stored_tensor is not None)
    is_wider = not holds_all_values_of(assignment.type_of(constraint.operands[0]) or type_, type_)
    return (
        is_wider
        and traits.has_trait(constraint.op, "indexes")
        and any(tensors.element_count(t) > tensors.SMALL for t in tables)
    )


def _would_revert_required_type(assignment: Assignment, value: Value, type_: str) -> bool:
    is_requested = value in assignment.required or producing_constraint(value) in assignment.required
    return is_requested and type_ == assignment.before.actual_type(value)


def _type_all_readers_want(assignment: Assignment, value: Value, unread: str = "") -> str | None:
    """The type that all of a value's readers need, or None if they differ or the value must not change.

    If no reader needs a particular type, `unread` is taken as the needed type.
    """
    if value in assignment.frozen:
        return None
    current = assignment.type_of(value) or ""
    wanted = {assignment.wants.get(use, current) for use in type_sensitive_uses(value)} or {unread}
    if len(wanted) > 1 or not (type_ := wanted.pop()):
        return None
    if holds_all_values_of(type_, current):
        return type_
    if assignment.facts.constants.constant_fits_type(value, type_, CastEffect.EXACT):
        return type_
    # A Cast reads any type, but must not be handed fewer digits than it passes on.
    targets = [assignment.type_of(use.node.outputs[0]) or "" for use in value.uses if is_cast_input(use)]
    return type_ if all(t == type_ or (t in FLOATS and holds_all_values_of(type_, t)) for t in targets) else None


def _producer_has_kernel_for_type(assignment: Assignment, value: Value, type_: str) -> bool:
    """Whether a runtime has a kernel with which the value's producer can output this type.

    An op with a `dtype`, such as RandomNormalLike, can output a 16-bit type only if its input has that type too.
    """
    node = value.node
    if node is None or node.op not in traits.TYPE_ATTRIBUTES or type_ not in HALVES:
        return True
    read = (assignment.wants.get(Use(node, slot), assignment.type_of(each)) for slot, each in enumerate(node.inputs))
    return node.op.endswith("Like") and all(each == type_ for each in read)
