"""Check the output types that attributes select, and the type rules of ops that their signatures do not express."""

from onnxlint.analysis.typecheck.conflicts import ConflictKind, ConflictSite
from onnxlint.analysis.typecheck.recorder import ConflictRecorder
from onnxlint.ir.constraints import node_constraints
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.model.dtypes import BITS, HALVES, type_inside_container
from onnxlint.ops import results, signatures, traits
from onnxlint.ops.signatures import Signature, TypeList


def check_attribute_output_types(
    recorder: ConflictRecorder, node: Node, signature: Signature, types: TypeList, chosen: TypeList
) -> None:
    """Record a conflict for each output type that an attribute, such as `dtype`, selects and the op forbids.

    It also checks the type rules of SequenceInsert, QuantizeLinear and BitCast that their signatures do not express.
    """

    def record_unsupported_output(value: Value, found: str, detail: str | None = None) -> None:
        conflict = recorder.record_conflict(
            value, ConflictSite(ConflictKind.UNSUPPORTED, node, value, found, detail=detail)
        )
        if not detail and (stand_in := _float32_if_op_can_output_it(node, signature, found)):
            conflict.substitute_types[value], conflict.target = stand_in, stand_in
        else:
            conflict.obstacle = "the op has to be exported with another type"

    for slot, type_ in enumerate(chosen):
        value, parameter = node.outputs[slot], signature.output_parameter(slot)
        if not type_ or not value.name or not parameter or signature.parameter_accepts_type(parameter, type_):
            continue
        # Runtimes take integer Constants at every opset, and exporters have always written them.
        if not (node.op == "Constant" and signature.since < 9) and not _rejects_an_input_type(recorder, node):
            record_unsupported_output(value, type_)
    if node.op == "SequenceInsert" and len(types) > 1 and types[1]:
        _check_sequence_insert_type(recorder, node, types[1], type_inside_container(types[0], "seq"))
    elif node.op == "QuantizeLinear" and node.input(2) and types[2] and node.outputs:
        if (named := results.type_from_attribute(node, "output_dtype")) not in (None, types[2]):
            record_unsupported_output(
                node.outputs[0], types[2], f"`output_dtype` is {named}, but the zero point is {types[2]}"
            )
    elif node.op == "BitCast" and types and chosen:
        source, result = types[0], chosen[0]
        if source in BITS and result in BITS and BITS[source] != BITS[result]:
            record_unsupported_output(node.outputs[0], result, f"BitCast cannot turn {source} into {result}")


def _float32_if_op_can_output_it(node: Node, signature: Signature, rejected: str) -> str | None:
    """Return "float32" if the op can output that in place of the `rejected` 16-bit type, and otherwise None.

    A Cast from float32 to the rejected type must be possible at the model's opset too.
    """
    is_free = node.op in traits.TYPE_ATTRIBUTES or (
        node.op == "ConstantOfShape" and node.outputs[0].stored_tensor is not None
    )
    cast = signatures.find_signature("", "Cast", node.scope.opsets.get("", 1))
    if (
        not is_free
        or rejected not in HALVES
        or cast is None
        or not cast.parameter_accepts_type(cast.outputs[0], rejected)
    ):
        return None
    return "float32" if signature.parameter_accepts_type(signature.outputs[0], "float32") else None


def _rejects_an_input_type(recorder: ConflictRecorder, node: Node) -> bool:
    return any(
        type_ and not constraint.accepts_type(type_)
        for constraint in node_constraints(node)
        for type_ in map(recorder.types.intended, constraint.operands)
    )


def _check_sequence_insert_type(recorder: ConflictRecorder, node: Node, found: str, held: str | None) -> None:
    value = node.inputs[1]
    if held and found != held:
        site = ConflictSite(ConflictKind.MIXED, node, value, found, held, slot=1)
        conflict = recorder.find_causing_conflict(node.inputs, (found, held)) or recorder.record_conflict(
            recorder.origin(value), site
        )
        conflict.target = conflict.target or held
        recorder.record_mismatch(conflict, Use(node, 1), held)
