"""Carry types into and out of subgraphs and function calls."""

from collections.abc import Callable

from onnxlint.analysis import outputs
from onnxlint.analysis.assignment import assign, inherit
from onnxlint.analysis.faults import Blame, Fault, Kind, Symptom
from onnxlint.analysis.graph import Node, Scope, Value
from onnxlint.analysis.judge import Judge, Verdict
from onnxlint.analysis.promotion import Ruling
from onnxlint.analysis.ties import STATE, Tie, feeders, has_standard_bodies, ties_of
from onnxlint.model.dtypes import FLOATS, INTS, contents


def infer_own_bodies(judge: Judge, node: Node, infer_scope: Callable[[Scope], None]) -> None:
    """Subgraphs that an op calls in a way of its own, so that mostly their declarations are all there is."""
    for body in node.bodies.values():
        for slot, value in enumerate(body.inputs):
            if not value.given:
                assign(judge, value, _body_input(node, slot))
        infer_scope(body)


def infer_nested(judge: Judge, node: Node, infer_scope: Callable[[Scope], None]) -> None:
    standard = has_standard_bodies(node)
    entered: dict[Tie, Verdict | None] = {}
    for tie in ties_of(node):
        if tie.kind == STATE:
            entered[tie] = _enter_state(judge, tie)
        elif tie.allowed:
            judge.settle(tie)
    for body in node.bodies.values():
        for slot, value in enumerate(body.inputs):
            if value.tie:
                verdict = entered.get(value.tie)
                inherit(judge, value, feeders(value), verdict)
                type_ = verdict[0].type if verdict else value.tie.operands[0].type
                assign(judge, value, type_, Kind.BRANCH if value.tie.kind == STATE else Kind.STALE)
            elif not value.given:
                assign(judge, value, _body_input(node, slot) if standard else None)
        infer_scope(body)
    for slot, value in enumerate(node.outputs):
        type_, verdict = None, None
        if value.tie:
            if value.tie.kind == STATE:
                verdict = _leave_state(judge, value.tie, entered[value.tie])
            else:
                verdict = judge.settle(value.tie)
            inherit(judge, value, value.tie.operands, verdict)
            type_ = verdict[0].type if verdict else None
        elif standard and node.op == "SequenceMap":
            returned = node.bodies["body"].exit.inputs[slot].type
            type_ = returned and f"seq({returned})"
        _check_passage(judge, node, slot, value, type_)
        assign(judge, value, type_, excused=bool(verdict and verdict[1]))


def _check_passage(judge: Judge, node: Node, slot: int, value: Value, type_: str | None) -> None:
    parameter = node.signature.output(slot) if node.signature else None
    if type_ and parameter and node.signature and not node.signature.accepts(parameter, type_):
        fault = judge.fault(value, Symptom(Kind.UNSUPPORTED, node, value, type_, None))
        fault.no_fix = "the model has to be exported at a newer opset"


def _enter_state(judge: Judge, tie: Tie) -> Verdict | None:
    """Choose a loop state's type before its body is read, going by what an earlier pass found there."""
    start, end = tie.operands
    if not start.type:
        return None
    demands = judge.demands
    if demands is None or not end.type or _plain(start.type) == _plain(end.type):
        return Ruling(start.type), None
    # If no tensor is behind the other type, this pass will mend it inside the body.
    if {start.type, end.type} <= FLOATS and demands.firm_type(end) == start.type:
        return Ruling(start.type), None
    verdict = judge.settle(tie, tie.uses[:1])
    divides = any(node.op in ("Div", "Mod") for node, _ in tie.outputs[0].uses)
    if verdict and verdict[1] and divides and start.type in INTS and verdict[0].type in FLOATS:
        verdict[1].fault.unsafe = "the body divides the state as an integer"
    return verdict


def _leave_state(judge: Judge, tie: Tie, verdict: Verdict | None) -> Verdict | None:
    state, end = tie.outputs[0].type, tie.operands[1]
    if not state or not end.type:
        return verdict
    if _plain(state) == _plain(end.type):
        return Ruling(end.type), verdict and verdict[1]
    fault: Fault | None = verdict[1].fault if verdict and verdict[1] else None
    symptom = Symptom(Kind.BRANCH, tie.node, end, end.type, state, tie.uses[1][1])
    fault = fault or judge.cause([end], (state, end.type))
    fault = fault or judge.fault(judge.origin(end), symptom)
    fault.ties.append(tie)
    fault.target = fault.target or state
    judge.need(fault, tie.uses[1], state)
    return Ruling(state), Blame(fault)


def _plain(type_: str) -> str:
    """A loop may take an optional and return its content."""
    return contents(type_, "optional") or type_


def _body_input(node: Node, slot: int) -> str | None:
    if node.op == "Loop" and slot < 2:
        return ("int64", "bool")[slot]
    if node.op == "FlexAttention" and node.inputs and (query := node.inputs[0].type):
        return outputs.named_type(node, "softmax_precision") or ("float64" if query == "float64" else "float32")
    if node.op == "SequenceMap" and slot < len(node.inputs):
        return contents(node.inputs[slot].type, "seq") or node.inputs[slot].type
    return None
