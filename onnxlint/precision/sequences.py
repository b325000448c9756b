"""Widen the sequences that wide values pass through. No Cast converts one, so all its ops change together."""

from onnxlint.ir.flow import closure
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.model.dtypes import HALVES, contents, element
from onnxlint.ops import traits
from onnxlint.precision.assignment import Assignment

_WIDE = "seq(float32)"


def widen_sequence(assignment: Assignment, start: Node) -> None:
    """Give float32 to the 16-bit sequences of this node, unless one of them crosses the border of its graph."""

    def sequences_of(node: Node) -> list[Value]:
        return [v for v in (*node.inputs, *node.outputs) if contents(assignment.type_of(v) or "", "seq") in HALVES]

    def users(value: Value) -> list[Node]:
        return [node for node in (value.node, *(use.node for use in value.uses)) if node]

    nodes = closure([start], lambda node: (user for value in sequences_of(node) for user in users(value)))
    is_closed = all(value.node for node in nodes for value in sequences_of(node))
    if not is_closed or not all(_can_follow(node.op) for node in nodes):
        return
    for node in nodes:
        for value in (value for value in node.outputs if element(assignment.type_of(value) or "") in HALVES):
            type_ = "float32" if assignment.type_of(value) in HALVES else _WIDE
            (assignment.retype_source if node.op in traits.TYPE_ATTRIBUTES else assignment.retype)(value, type_)
    for node in nodes:
        for slot, value in enumerate(node.inputs):
            if element(before := assignment.before.actual(value) or "") in HALVES:
                assignment.wants[Use(node, slot)] = "float32" if before in HALVES else _WIDE


def _can_follow(op: str) -> bool:
    return traits.has(op, "sequence") or op in traits.IGNORES_TYPE or op in traits.TYPE_ATTRIBUTES
