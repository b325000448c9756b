"""Pass a conflict's taint on to the values that take their type from it."""

from onnxlint.ir.constraints import constraint_of
from onnxlint.ir.graph import Constraint, Node, Value
from onnxlint.model.dtypes import FLOATS, element
from onnxlint.ops import results, traits
from onnxlint.ops.signatures import TypeList
from onnxlint.typecheck.conflicts import Range
from onnxlint.typecheck.recorder import Outcome, Recorder
from onnxlint.typecheck.recovery import is_back_in_range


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
    taints = [taint for taint in map(recorder.taints.get, operands) if taint]
    if outcome and outcome.taint:
        # Whatever a clash was settled as, a range that is still needed stays needed.
        taints = [*(taint for taint in taints if taint.stays_wide(value.op)), outcome.taint]
    if not taints:
        return
    taint = max(taints, key=lambda taint: (taint.range, taint.explains_clashes, taint.explains_annotations))
    if taint.range and is_back_in_range(value, taint, recorder.facts.constants, recorder.taints):
        taint = taint._replace(range=Range.FINE)
    if taint.range or recorder.draft:  # the first pass only drafts types, which only a range affects
        recorder.taints[value] = taint
