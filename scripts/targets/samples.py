"""Models of one node, to put to a runtime: ONNX's own operator tests, or a bare node made from a signature."""

import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any

import onnx
from onnx import helper

from onnxlint.analysis.targets.instances import Binding
from onnxlint.model.dtypes import set_type_proto, type_proto_to_string
from onnxlint.ops.signatures import Signature

IR_VERSION = 10  # every runtime here takes it, and none holds it against the types in a model
_DUMMIES = {"INT": 1, "INTS": [1], "FLOAT": 1.0, "FLOATS": [1.0], "STRING": "x", "STRINGS": ["x"]}


@cache
def operator_tests() -> list[Any]:
    """ONNX's test cases that have one node. Making them takes ten seconds."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    return [case for case in cases if len(case.model.graph.node) == 1 and "_expanded" not in case.name]


def is_valid(model: onnx.ModelProto) -> bool:
    """Whether onnx accepts the node and its types. It gives the outputs those that it infers."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = model.ir_version, {i.domain: i.version for i in model.opset_import}
    try:
        if not any(attribute.HasField("g") for attribute in model.graph.node[0].attribute):
            onnx.checker.check_node(model.graph.node[0], context)
        model.CopyFrom(onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True))
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def input_variables(model: onnx.ModelProto, signature: Signature) -> dict[str, str]:
    """The type variable of each input of the model's node."""
    parameters = (
        (name, signature.input_parameter(slot)) for slot, name in enumerate(model.graph.node[0].input) if name
    )
    return {name: parameter.variable for name, parameter in parameters if parameter}


def retyped(model: onnx.ModelProto, types: dict[str, str], opset: int) -> onnx.ModelProto:
    """A copy at this opset, with these types for its inputs, and none for its outputs."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.ir_version = IR_VERSION
    for entry in copy.opset_import:
        if entry.domain == copy.graph.node[0].domain:
            entry.version = opset
    for value in copy.graph.input:
        if value.name in types and types[value.name] != type_proto_to_string(value.type):
            set_type_proto(value.type, types[value.name])
    for value in copy.graph.output:
        value.ClearField("type")
    return copy


def bare_node(signature: Signature, opset: int, binding: Binding) -> onnx.ModelProto:
    """With the required inputs and attributes only, and no shapes. A runtime may well find other faults in it."""
    inputs = []
    for slot, parameter in enumerate(signature.inputs):
        if parameter.arity != "optional":
            inputs.append(onnx.ValueInfoProto(name=f"in{slot}"))
            set_type_proto(
                inputs[-1].type, binding.get(parameter.variable) or min(signature.allowed[parameter.variable])
            )
    given = {value.name for value in inputs}
    names = [f"in{slot}" if f"in{slot}" in given else "" for slot in range(max(signature.min_inputs, len(given)))]
    required = [slot for slot, parameter in enumerate(signature.outputs) if slot == 0 or parameter.arity == "one"]
    outputs = [onnx.ValueInfoProto(name=f"out{slot}") for slot in required]
    node = helper.make_node(signature.op, names, [value.name for value in outputs], "n", domain=signature.domain)
    node.attribute.extend(_required_attributes(signature))
    opsets = [helper.make_opsetid(domain, version) for domain, version in {"": 18, signature.domain: opset}.items()]
    graph = helper.make_graph([node], "g", inputs, outputs)
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def _required_attributes(signature: Signature) -> Iterator[onnx.AttributeProto]:
    schema = _runtime_schemas().get((signature.domain, signature.op, signature.since))
    for name, attribute in schema.attributes.items() if schema else ():
        if attribute.required and attribute.type.name in _DUMMIES:
            yield helper.make_attribute(name, _DUMMIES[attribute.type.name])


@cache
def _runtime_schemas() -> dict[tuple[str, str, int], Any]:
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    return {(schema.domain, schema.name, schema.since_version): schema for schema in get_all_operator_schema()}
