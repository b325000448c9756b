"""Carry types into and out of subgraphs and function calls."""

from collections.abc import Callable

from onnxlint.analysis.typecheck.annotations import assign_and_check_type
from onnxlint.analysis.typecheck.conflicts import (
    ConflictKind,
    ConflictMarker,
    ConflictSite,
    TypeDoubtReason,
    TypeGuess,
    TypeResolution,
)
from onnxlint.analysis.typecheck.recorder import ConflictRecorder, OperandTypeOutcome, inherit_conflict_marker
from onnxlint.ir.constraints import has_bodies_with_matching_arity, node_constraints, type_sources
from onnxlint.ir.graph import STATE, Node, Scope, TypeConstraint, Value
from onnxlint.ir.types import TypeTable
from onnxlint.model.dtypes import FLOATS, INTS, type_inside_container
from onnxlint.ops import results


def infer_non_control_flow_body_types(
    recorder: ConflictRecorder, node: Node, infer_scope: Callable[[Scope], None]
) -> None:
    """Infer the types in the subgraphs of an op other than If, Loop, Scan or SequenceMap.

    The subgraphs' inputs get their declared types, unless the op prescribes one, as FlexAttention does.
    """
    for body in node.bodies.values():
        for slot, value in enumerate(body.inputs):
            if not value.stored_type:
                assign_and_check_type(recorder, value, _body_input_type(recorder.types, node, slot))
        infer_scope(body)


def infer_control_flow_or_call_types(
    recorder: ConflictRecorder, node: Node, infer_scope: Callable[[Scope], None]
) -> None:
    """Infer the types of a function call, If, Loop, Scan or SequenceMap, including those in its bodies."""
    states: dict[TypeConstraint, OperandTypeOutcome | None] = {}
    for constraint in node_constraints(node):
        if constraint.kind == STATE:
            states[constraint] = _choose_loop_state_type(recorder, constraint)
        elif constraint.allowed:
            recorder.choose_type_and_record_conflicts(constraint)
    for body in node.bodies.values():
        _assign_body_input_types(recorder, node, body, states)
        infer_scope(body)
    _assign_output_types(recorder, node, states)


def _assign_body_input_types(
    recorder: ConflictRecorder, node: Node, body: Scope, states: dict[TypeConstraint, OperandTypeOutcome | None]
) -> None:
    standard = has_bodies_with_matching_arity(node)
    for slot, value in enumerate(body.inputs):
        if constraint := value.constraint:
            outcome = states.get(constraint)
            inherit_conflict_marker(recorder, value, type_sources(value), outcome)
            type_ = outcome.resolution.type if outcome else recorder.types.intended(constraint.operands[0])
            assign_and_check_type(
                recorder, value, type_, ConflictKind.BRANCH if constraint.kind == STATE else ConflictKind.STALE
            )
        elif not value.stored_type:
            assign_and_check_type(recorder, value, _body_input_type(recorder.types, node, slot) if standard else None)


def _assign_output_types(
    recorder: ConflictRecorder, node: Node, states: dict[TypeConstraint, OperandTypeOutcome | None]
) -> None:
    for slot, value in enumerate(node.outputs):
        type_, outcome = None, None
        if constraint := value.constraint:
            if constraint.kind == STATE:
                outcome = _check_returned_state_type(recorder, constraint, states[constraint])
            else:
                outcome = recorder.choose_type_and_record_conflicts(constraint)
            inherit_conflict_marker(recorder, value, constraint.operands, outcome)
            type_ = outcome.resolution.type if outcome else None
        elif node.op == "SequenceMap" and has_bodies_with_matching_arity(node):
            returned = recorder.types.intended(node.bodies["body"].exit.inputs[slot])
            type_ = returned and f"seq({returned})"
        _check_output_type_allowed(recorder, node, slot, value, type_)
        assign_and_check_type(recorder, value, type_, after_clash=bool(outcome and outcome.taint))


def _check_output_type_allowed(
    recorder: ConflictRecorder, node: Node, slot: int, value: Value, type_: str | None
) -> None:
    parameter = node.signature.output_parameter(slot) if node.signature else None
    if type_ and parameter and node.signature and not node.signature.parameter_accepts_type(parameter, type_):
        conflict = recorder.record_conflict(value, ConflictSite(ConflictKind.UNSUPPORTED, node, value, type_))
        conflict.obstacle = "the model has to be exported at a newer opset"


def _choose_loop_state_type(recorder: ConflictRecorder, state: TypeConstraint) -> OperandTypeOutcome | None:
    """Choose the type of a loop-carried value, before the loop's body is checked.

    It weighs the initial value's type against the type that the body returned in the type checker's first pass.
    """
    start, end = map(recorder.types.intended, state.operands)
    if not start:
        return None
    if recorder.draft is None or not end or _without_optional(start) == _without_optional(end):
        return OperandTypeOutcome(TypeResolution(start))
    # If no tensor is behind the other type, this pass will mend it inside the body.
    if {start, end} <= FLOATS and recorder.resolver.source_tensor_type(state.operands[1]) == start:
        return OperandTypeOutcome(TypeResolution(start))
    outcome = recorder.choose_type_and_record_conflicts(state, state.uses[:1])
    is_divided = any(node.op in ("Div", "Mod") for node, _ in state.outputs[0].uses)
    if outcome and outcome.taint and is_divided and start in INTS and outcome.resolution.type in FLOATS:
        outcome.taint.conflict.guess = TypeGuess(TypeDoubtReason.DIVIDED_STATE)
    return outcome


def _check_returned_state_type(
    recorder: ConflictRecorder, state: TypeConstraint, entered: OperandTypeOutcome | None
) -> OperandTypeOutcome | None:
    """Record a conflict if a loop's body returns a loop-carried value in another type than it received.

    Returns the type with which checking goes on.
    """
    end = state.operands[1]
    taken, returned = recorder.types.intended(state.outputs[0]), recorder.types.intended(end)
    if not taken or not returned:
        return entered
    taint = entered.taint if entered else None
    if _without_optional(taken) == _without_optional(returned):
        return OperandTypeOutcome(TypeResolution(returned), taint)
    site = ConflictSite(ConflictKind.BRANCH, state.node, end, returned, taken, slot=state.uses[1][1])
    conflict = taint.conflict if taint else recorder.find_causing_conflict([end], (taken, returned))
    conflict = conflict or recorder.record_conflict(recorder.origin(end), site)
    conflict.constraints.append(state)
    conflict.target = conflict.target or taken
    recorder.record_mismatch(conflict, state.uses[1], taken)
    return OperandTypeOutcome(TypeResolution(taken), ConflictMarker(conflict))


def _without_optional(type_: str) -> str:
    """The type without an `optional(...)` around it, since a loop may take an optional and return its content."""
    return type_inside_container(type_, "optional") or type_


def _body_input_type(types: TypeTable, node: Node, slot: int) -> str | None:
    """The type that an op prescribes for an input of its subgraph, such as int64 for a Loop's counter; or None."""
    if node.op == "Loop" and slot < 2:
        return ("int64", "bool")[slot]
    if node.op == "FlexAttention" and node.inputs and (query := types.intended(node.inputs[0])):
        return results.type_from_attribute(node, "softmax_precision") or (
            "float64" if query == "float64" else "float32"
        )
    if node.op == "SequenceMap" and slot < len(node.inputs):
        given = types.intended(node.inputs[slot])
        return type_inside_container(given, "seq") or given
    return None
