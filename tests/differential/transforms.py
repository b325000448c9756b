"""Rewrites that keep a model's meaning and its faults. Each takes a model and a Random, and returns a new model."""

import numpy as np
from onnx import helper, numpy_helper

from tests.differential import protos
from tests.differential.cast_up import cast_up

_COMMUTATIVE = {"Add", "Mul", "Min", "Max"}
_BROADCASTING = _COMMUTATIVE | {"Sub", "Div", "Pow", "Mod", "Greater", "Less", "Where"}
# The last is meant to outrun any search that gives up after some number of nodes.
_CHAIN_LENGTHS = (1, 1, 1, 2, 5, 70)


def swap_operands(model, chance):
    model = protos.copy(model)
    for node in protos.nodes(model):
        if node.op_type in _COMMUTATIVE and chance.random() < 0.7:
            node.input.reverse()
    return model


def reorder_readers(model, chance):
    """Another topological order of every scope."""
    # Taking the last node that is ready turns most pairs of readers round, which a fair draw would not.
    return protos.ordered(model, lambda ready: ready[-1] if chance.random() < 0.5 else chance.choice(ready))


def insert_identities(model, chance):
    model = protos.copy(model)
    count = 0
    for scope in reversed(protos.scopes(model)):
        rewritten = []
        for node in scope.node:
            for slot in range(len(node.input)):
                for _ in range(chance.choice(_CHAIN_LENGTHS) if node.input[slot] and chance.random() < 0.25 else 0):
                    count += 1
                    rewritten.append(helper.make_node("Identity", [node.input[slot]], [f"same{count}"]))
                    node.input[slot] = f"same{count}"
            rewritten.append(node)
        protos.set_nodes(scope, rewritten)
    return model


def grow_constants(model, chance):
    """Broadcast constants to their reader's result, along the axes whose size is fixed. Functions have no shapes."""
    shapes = _shapes(model)
    model = protos.copy(model)
    for name, tensor in protos.constants(model).items():
        readers = [node for node in protos.nodes(model) if name in node.input]
        if len(readers) != 1 or readers[0].op_type not in _BROADCASTING or chance.random() < 0.2:
            continue
        if shape := shapes.get(readers[0].output[0]):
            values = numpy_helper.to_array(tensor)
            protos.store(tensor, np.broadcast_to(values, np.broadcast_shapes(values.shape, shape)), tensor.data_type)
            for value in (value for graph in protos.graphs(model) for value in graph.value_info if value.name == name):
                value.type.CopyFrom(helper.make_tensor_type_proto(protos.element_type(value), tensor.dims))
    return model


def _shapes(model):
    """With 1 for an unknown size. Inference stops at a fault, so it is run on a repair."""
    values = [v for graph in protos.graphs(protos.annotated(cast_up(model))) for v in protos.declarations(graph)]
    return {value.name: [dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim] for value in values}


TRANSFORMS = (swap_operands, reorder_readers, insert_identities, grow_constants)
