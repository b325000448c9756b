"""Pass a conflict's taint on to the values that take their type from it."""

from onnxlint.ir.constraints import constraint_of
from onnxlint.ir.graph import Constraint, Node, Value
from onnxlint.model.dtypes import FLOATS, element
from onnxlint.ops import results, traits
from onnxlint.ops.signatures import TypeList
from onnxlint.typecheck.conflicts import Taint
from onnxlint.typecheck.recorder import Outcome, Recorder


def taint_outputs(recorder: Recorder, node: Node, types: TypeList, clashes: dict[Constraint | None, Outcome]) -> None:
    if not clashes and recorder.taints.keys().isdisjoint(node.inputs):
        return
    for value, type_ in zip(node.outputs, types, strict=True):
        if constraint := constraint_of(value):
            inherit_taint(recorder, value, constraint.operands, clashes.get(constraint))
        elif type_ and element(type_) in FLOATS and node.op not in traits.CASTS:
            # A result that is fixed or wrapped, such as DequantizeLinear's, still goes with its operands.
            clash = next((clash for clash in clashes.values() if clash.resolution.type == element(type_)), None)
            if clash or results.reads_input_types(node):
                inherit_taint(recorder, value, node.inputs, clash)
    if not clashes and (taint := recorder.taints.get(node.outputs[0])):
        taint.conflict.affected += 1


def inherit_taint(recorder: Recorder, value: Value, operands: list[Value], outcome: Outcome | None = None) -> None:
    if not recorder.draft:  # the first pass only drafts types
        return
    taints = [outcome.taint] if outcome and outcome.taint else list(filter(None, map(recorder.taints.get, operands)))
    if taints:
        recorder.taints[value] = max(taints, key=_reach)


def pass_taint_on(taints: dict[Value, Taint], node: Node, sources: tuple[int, ...]) -> None:
    """All that is left to do for a sound node with one result. Most of a model may lie behind one conflict."""
    taint = None
    for slot in sources:
        other = taints.get(node.inputs[slot])
        if other and (taint is None or (other is not taint and _reach(other) > _reach(taint))):
            taint = other
    if taint:
        taint.conflict.affected += 1
        value = node.outputs[0]
        taints[value] = taint.past_annotation() if value.declared else taint


def _reach(taint: Taint) -> tuple[bool, bool]:
    return taint.explains_clashes, taint.explains_annotations
