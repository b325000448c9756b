"""Carry types into and out of subgraphs and function calls."""

from collections.abc import Callable

from onnxlint.analysis.typecheck.annotations import assign
from onnxlint.analysis.typecheck.conflicts import Doubt, Guess, Kind, Resolution, Site, Taint
from onnxlint.analysis.typecheck.recorder import Outcome, Recorder, inherit_taint
from onnxlint.ir.constraints import constraints_of, has_standard_bodies, type_sources
from onnxlint.ir.graph import STATE, Constraint, Node, Scope, Value
from onnxlint.ir.types import Types
from onnxlint.model.dtypes import FLOATS, INTS, contents
from onnxlint.ops import results


def infer_own_bodies(recorder: Recorder, node: Node, infer_scope: Callable[[Scope], None]) -> None:
    """Type the subgraphs of an op that is not standard control flow, mostly from their own declarations."""
    for body in node.bodies.values():
        for slot, value in enumerate(body.inputs):
            if not value.stored_type:
                assign(recorder, value, _body_input_type(recorder.types, node, slot))
        infer_scope(body)


def infer_nested(recorder: Recorder, node: Node, infer_scope: Callable[[Scope], None]) -> None:
    """Type a call, If, Loop, Scan or SequenceMap: its bodies' inputs, then the bodies, then its outputs."""
    states: dict[Constraint, Outcome | None] = {}
    for constraint in constraints_of(node):
        if constraint.kind == STATE:
            states[constraint] = _enter_state(recorder, constraint)
        elif constraint.allowed:
            recorder.settle(constraint)
    for body in node.bodies.values():
        _assign_inputs(recorder, node, body, states)
        infer_scope(body)
    _assign_outputs(recorder, node, states)


def _assign_inputs(recorder: Recorder, node: Node, body: Scope, states: dict[Constraint, Outcome | None]) -> None:
    standard = has_standard_bodies(node)
    for slot, value in enumerate(body.inputs):
        if constraint := value.constraint:
            outcome = states.get(constraint)
            inherit_taint(recorder, value, type_sources(value), outcome)
            type_ = outcome.resolution.type if outcome else recorder.types.intended(constraint.operands[0])
            assign(recorder, value, type_, Kind.BRANCH if constraint.kind == STATE else Kind.STALE)
        elif not value.stored_type:
            assign(recorder, value, _body_input_type(recorder.types, node, slot) if standard else None)


def _assign_outputs(recorder: Recorder, node: Node, states: dict[Constraint, Outcome | None]) -> None:
    for slot, value in enumerate(node.outputs):
        type_, outcome = None, None
        if constraint := value.constraint:
            if constraint.kind == STATE:
                outcome = _leave_state(recorder, constraint, states[constraint])
            else:
                outcome = recorder.settle(constraint)
            inherit_taint(recorder, value, constraint.operands, outcome)
            type_ = outcome.resolution.type if outcome else None
        elif node.op == "SequenceMap" and has_standard_bodies(node):
            returned = recorder.types.intended(node.bodies["body"].exit.inputs[slot])
            type_ = returned and f"seq({returned})"
        _check_output(recorder, node, slot, value, type_)
        assign(recorder, value, type_, after_clash=bool(outcome and outcome.taint))


def _check_output(recorder: Recorder, node: Node, slot: int, value: Value, type_: str | None) -> None:
    parameter = node.signature.output(slot) if node.signature else None
    if type_ and parameter and node.signature and not node.signature.accepts(parameter, type_):
        conflict = recorder.conflict(value, Site(Kind.UNSUPPORTED, node, value, type_))
        conflict.obstacle = "the model has to be exported at a newer opset"


def _enter_state(recorder: Recorder, state: Constraint) -> Outcome | None:
    """Choose a loop state's type before its body is read, going by what an earlier pass found there."""
    start, end = map(recorder.types.intended, state.operands)
    if not start:
        return None
    if recorder.draft is None or not end or _without_optional(start) == _without_optional(end):
        return Outcome(Resolution(start))
    # If no tensor is behind the other type, this pass will mend it inside the body.
    if {start, end} <= FLOATS and recorder.resolver.strong_type(state.operands[1]) == start:
        return Outcome(Resolution(start))
    outcome = recorder.settle(state, state.uses[:1])
    is_divided = any(node.op in ("Div", "Mod") for node, _ in state.outputs[0].uses)
    if outcome and outcome.taint and is_divided and start in INTS and outcome.resolution.type in FLOATS:
        outcome.taint.conflict.guess = Guess(Doubt.DIVIDED_STATE)
    return outcome


def _leave_state(recorder: Recorder, state: Constraint, entered: Outcome | None) -> Outcome | None:
    """Check that a loop's body returns a state in the type that it took, and record a conflict if not."""
    end = state.operands[1]
    taken, returned = recorder.types.intended(state.outputs[0]), recorder.types.intended(end)
    if not taken or not returned:
        return entered
    taint = entered.taint if entered else None
    if _without_optional(taken) == _without_optional(returned):
        return Outcome(Resolution(returned), taint)
    site = Site(Kind.BRANCH, state.node, end, returned, taken, slot=state.uses[1][1])
    conflict = taint.conflict if taint else recorder.cause([end], (taken, returned))
    conflict = conflict or recorder.conflict(recorder.origin(end), site)
    conflict.constraints.append(state)
    conflict.target = conflict.target or taken
    recorder.mismatch(conflict, state.uses[1], taken)
    return Outcome(Resolution(taken), Taint(conflict))


def _without_optional(type_: str) -> str:
    """The type without an `optional(...)` around it, since a loop may take an optional and return its content."""
    return contents(type_, "optional") or type_


def _body_input_type(types: Types, node: Node, slot: int) -> str | None:
    """The type that an op gives to this input of its body, where no constraint says so."""
    if node.op == "Loop" and slot < 2:
        return ("int64", "bool")[slot]
    if node.op == "FlexAttention" and node.inputs and (query := types.intended(node.inputs[0])):
        return results.named_type(node, "softmax_precision") or ("float64" if query == "float64" else "float32")
    if node.op == "SequenceMap" and slot < len(node.inputs):
        given = types.intended(node.inputs[slot])
        return contents(given, "seq") or given
    return None
