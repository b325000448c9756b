"""Check the types that attributes choose, and the ops whose signatures say too little."""

from onnxlint.analysis import outputs
from onnxlint.analysis.faults import Kind, Symptom
from onnxlint.analysis.graph import Node, Value
from onnxlint.analysis.judge import Judge
from onnxlint.analysis.signatures import Signature, Types
from onnxlint.analysis.ties import ties_of
from onnxlint.model.dtypes import BITS, contents


def check_choice(judge: Judge, node: Node, signature: Signature, types: Types, chosen: Types) -> None:
    def reject(value: Value, found: str, detail: str | None = None) -> None:
        fault = judge.fault(value, Symptom(Kind.UNSUPPORTED, node, value, found, None, None, detail))
        fault.no_fix = "the op has to be exported with another type"

    for slot, type_ in enumerate(chosen):
        value, parameter = node.outputs[slot], signature.output(slot)
        if not type_ or not value.name or not parameter or signature.accepts(parameter, type_):
            continue
        # Runtimes take integer Constants at every opset, and exporters have always written them.
        if not (node.op == "Constant" and signature.since < 9) and not _is_rejected(node):
            reject(value, type_)
    if node.op == "SequenceInsert" and len(types) > 1 and types[1]:
        _insert(judge, node, types[1], contents(types[0], "seq"))
    elif node.op == "QuantizeLinear" and node.input(2) and types[2] and node.outputs:
        if (named := outputs.named_type(node, "output_dtype")) not in (None, types[2]):
            reject(node.outputs[0], types[2], f"`output_dtype` is {named}, but the zero point is {types[2]}")
    elif node.op == "BitCast" and types and chosen:
        source, result = types[0], chosen[0]
        if source in BITS and result in BITS and BITS[source] != BITS[result]:
            reject(node.outputs[0], result, f"BitCast cannot turn {source} into {result}")


def _is_rejected(node: Node) -> bool:
    return any(value.type and not tie.accepts(value.type) for tie in ties_of(node) for value in tie.operands)


def _insert(judge: Judge, node: Node, found: str, held: str | None) -> None:
    value = node.inputs[1]
    if held and found != held:
        symptom = Symptom(Kind.MIXED, node, value, found, held, 1)
        fault = judge.cause(node.inputs, (found, held)) or judge.fault(judge.origin(value), symptom)
        fault.target = fault.target or held
        judge.need(fault, (node, 1), held)
