"""Find every tensor in a model, also in the places that onnx's own walker skips."""

from collections.abc import Iterable, Iterator

from onnxlint.model.proto import AttributeProto, GraphProto, ModelProto, TensorProto


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from _tensors_in_graph(model.graph)
    yield from function_and_training_tensors(model)


def function_and_training_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """The tensors in a model's functions and training information."""
    for training in model.training_info:
        yield from _tensors_in_graph(training.initialization)
        yield from _tensors_in_graph(training.algorithm)
    for function in model.functions:
        yield from _tensors_in_attributes(function.attribute_proto)
        for node in function.node:
            yield from _tensors_in_attributes(node.attribute)


def subgraphs(attribute: AttributeProto) -> Iterable[GraphProto]:
    """The graphs that the attribute holds, such as a branch of an If."""
    return (attribute.g,) if attribute.HasField("g") else attribute.graphs


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph and its subgraphs, however deep."""
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        for inner in subgraphs(attribute):
            yield from all_graphs(inner)


def attribute_tensors(attribute: AttributeProto) -> Iterator[TensorProto]:
    """An attribute's tensors, without those of its graphs."""
    if attribute.HasField("t"):
        yield attribute.t
    yield from attribute.tensors
    single = [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else []
    for sparse in (*single, *attribute.sparse_tensors):
        yield from (sparse.values, sparse.indices)


def _tensors_in_graph(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        if node.attribute:
            yield from _tensors_in_attributes(node.attribute)


def _tensors_in_attributes(attributes: Iterable[AttributeProto]) -> Iterator[TensorProto]:
    for attribute in attributes:
        yield from attribute_tensors(attribute)
        if attribute.HasField("g"):
            yield from _tensors_in_graph(attribute.g)
        for graph in attribute.graphs:
            yield from _tensors_in_graph(graph)
