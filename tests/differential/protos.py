"""Small helpers for reading and editing a ModelProto."""

import onnx
import onnx.inliner
from onnx import TensorProto, helper, numpy_helper

HALF, FLOAT, DOUBLE = FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


def copy(message):
    return type(message).FromString(message.SerializeToString())


def subgraphs(node):
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def within(scope):
    """A graph or a function, and every graph nested in it."""
    return [scope, *(inner for node in scope.node for graph in subgraphs(node) for inner in within(graph))]


def scopes(model):
    return [scope for top in (model.graph, *model.functions) for scope in within(top)]


def graphs(model):
    return [scope for scope in scopes(model) if isinstance(scope, onnx.GraphProto)]


def nodes(model):
    return [node for scope in scopes(model) for node in scope.node]


def set_nodes(scope, new):
    new = [copy(node) for node in new]
    del scope.node[:]
    scope.node.extend(new)


def constants(model):
    """Initializers and Constant nodes' tensors by name. Generated names are unique across scopes."""
    found = {tensor.name: tensor for graph in graphs(model) for tensor in graph.initializer}
    return found | {node.output[0]: node.attribute[0].t for node in nodes(model) if node.op_type == "Constant"}


def store(tensor, values, code):
    tensor.CopyFrom(numpy_helper.from_array(values.astype(helper.tensor_dtype_to_np_dtype(code)), tensor.name))


def declarations(graph):
    return [*graph.input, *graph.value_info, *graph.output]


def element_type(value):
    return value.type.tensor_type.elem_type


def type_name(code):
    return TensorProto.DataType.Name(code).lower()


def ordered(model, pick=min):
    """A copy in topological order, which onnxconverter-common does not keep. `pick` chooses among the ready indices."""
    model = copy(model)
    for scope in reversed(scopes(model)):  # inner graphs first, since `set_nodes` copies them
        waiting, done = [(node, _reads(node), list(node.output)) for node in scope.node], []
        while waiting:
            unmade = {name for _, _, made in waiting for name in made}
            done.append(
                waiting.pop(pick([i for i, (_, reads, _) in enumerate(waiting) if reads.isdisjoint(unmade)]))[0]
            )
        set_nodes(scope, done)
    return model


def _reads(node):
    return set(node.input).union(*(_reads(inner) for graph in subgraphs(node) for inner in graph.node))


def bare(model):
    """A copy without value_info."""
    model = copy(model)
    for scope in scopes(model):
        del scope.value_info[:]
    return model


def inlined(model):
    """An ordered copy without value_info or functions."""
    return onnx.inliner.inline_local_functions(bare(ordered(model)))


def annotated(model):
    """A valid model with a type for every value, from ONNX's own inference."""
    return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
