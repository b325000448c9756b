"""What every repair must satisfy, and a short text of a graph to compare with."""

import onnx

import onnxlint
from tests.support import model, session


def fixed(source, *, loads=True, **options):
    proto = source if isinstance(source, onnx.ModelProto) else model(source)
    result = onnxlint.fix(proto, **options)
    assert result.ok and result.changed, str(result)
    onnx.checker.check_model(result.model, full_check=True)
    if loads:
        session(result.model)
    if not options.get("retype_outputs"):
        assert result.model.graph.output == proto.graph.output
    assert onnxlint.fix(result.data, **options).data == result.data
    return result.model


def name_of(code):
    return onnx.TensorProto.DataType.Name(code).lower()


def outline(proto):
    """Each node's op with its first input's type, and each Cast's target, by onnx's own inference."""
    graph = onnx.shape_inference.infer_shapes(proto).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info, *graph.output)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return " ".join(
        f">{name_of(node.attribute[0].i)}"
        if node.op_type == "Cast"
        else f"{node.op_type}:{name_of(types[node.input[node.op_type == 'Where']])}"
        for node in graph.node
        if node.op_type != "Constant"
    )
