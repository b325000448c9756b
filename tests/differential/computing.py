"""The type that each named node of a valid model computes in."""

import re

from tests.differential import protos

HEAVY = {"MatMul", "Gemm", "Conv"}
_COMPARISONS = {"Greater", "Less"}
_NOT_ARITHMETIC = {"Cast", "CastLike", "Constant", "Identity", "If", "Loop", "Scan", "Shape", "Size"}
_NOT_ARITHMETIC |= {"Concat", "Gather", "Split", "Squeeze", "Transpose", "Unsqueeze"}


def _original_name(node):
    """The inliner appends a number for each call."""
    return re.sub(r"(__\d+)+$", "", node.name)


def arithmetic_types(model):
    """Type names by node name. A node in a function has one for each call."""
    model = protos.annotated(protos.inlined(model))
    types = {v.name: protos.element_type(v) for graph in protos.graphs(model) for v in protos.declarations(graph)}
    types |= {name: tensor.data_type for name, tensor in protos.constants(model).items()}
    found = {}
    for node in protos.nodes(model):
        if node.name and node.op_type not in _NOT_ARITHMETIC:
            value = node.input[0] if node.op_type in _COMPARISONS else node.output[0]
            found.setdefault(_original_name(node), []).append(protos.type_name(types[value]))
    return {name: tuple(sorted(each)) for name, each in found.items()}


def heavy_with_half_weights(model):
    """The names of such nodes, also where a Cast widens the weights. The model need not be valid."""
    weights = {name for name, t in protos.constants(model).items() if t.data_type == protos.HALF and len(t.dims) > 1}
    weights |= {node.output[0] for node in protos.nodes(model) if node.op_type == "Cast" and node.input[0] in weights}
    heavy = [node for node in protos.nodes(model) if node.op_type in HEAVY and weights.intersection(node.input)]
    return {_original_name(node) for node in heavy}
