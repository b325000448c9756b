"""Give a value its type, and the blame that comes with it."""

from onnxlint.analysis import ops, outputs
from onnxlint.analysis.faults import Blame, Kind, Range
from onnxlint.analysis.graph import UNDEFINED, Node, Value
from onnxlint.analysis.judge import Judge, Verdict
from onnxlint.analysis.recovery import is_back_in_range
from onnxlint.analysis.signatures import Types
from onnxlint.analysis.ties import Tie, maker_of
from onnxlint.model.dtypes import FLOATS, element


def assign(judge: Judge, value: Value, type_: str | None, kind: Kind = Kind.STALE, excused: bool = False) -> None:
    declared = value.declared
    value.type = type_ = type_ or (declared if declared != UNDEFINED else None)
    if type_ and ((declared and declared != type_) or any(t != type_ for t in value.also_declared)):
        judge.annotation(value, kind, excused=excused)
    elif declared and value.blame and not value.blame.range:
        value.blame = Blame(value.blame.fault, explains_annotations=False)


def pass_blame(judge: Judge, node: Node, results: Types, verdicts: dict[Tie | None, Verdict]) -> None:
    if not verdicts and not any(value.blame for value in node.inputs):
        return
    for value, type_ in zip(node.outputs, results, strict=True):
        tie = maker_of(value)
        if tie:
            inherit(judge, value, tie.operands, verdicts.get(tie))
        elif type_ and element(type_) in FLOATS and node.op not in ops.CASTS:
            # A result that is fixed or wrapped, such as DequantizeLinear's, still goes with its operands.
            verdict = next((v for v in verdicts.values() if v[0].type == element(type_)), None)
            if verdict or outputs.reads_input_types(node):
                inherit(judge, value, node.inputs, verdict)
    if not verdicts and (blame := node.outputs[0].blame):
        blame.fault.affected += 1


def inherit(judge: Judge, value: Value, operands: list[Value], verdict: Verdict | None = None) -> None:
    blames = [operand.blame for operand in operands if operand.blame]
    if verdict and verdict[1]:
        # Whatever a clash was settled as, a range that is still needed stays needed.
        blames = [*(blame for blame in blames if blame.stays_wide(value.op)), verdict[1]]
    if not blames:
        return
    blame = max(blames, key=lambda blame: (blame.range, blame.displaced, blame.explains_annotations))
    if blame.range and is_back_in_range(value, blame, judge.facts.constants):
        blame = blame._replace(range=Range.FINE)
    if blame.range or judge.demands:  # the first pass only drafts types, which only a range affects
        value.blame = blame
