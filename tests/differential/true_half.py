"""Run a model in true fp16.

ONNX Runtime's CPU provider computes float16 nodes in float32 and drops the Casts between them, so it never overflows.
Here the whole model is rewritten in float32, and each result that was float16 is rounded by a pair of Casts.
"""

import numpy as np
from onnx import helper, numpy_helper

from tests import support
from tests.differential import protos
from tests.differential.protos import FLOAT, HALF


def runner(model):
    """A function from feeds to outputs. The model must be valid."""
    model = protos.annotated(protos.inlined(model))
    for tensor in _tensors(model):
        if tensor.data_type == HALF:
            protos.store(tensor, numpy_helper.to_array(tensor), FLOAT)
    dtypes = {value.name: helper.tensor_dtype_to_np_dtype(protos.element_type(value)) for value in model.graph.input}
    for graph in reversed(protos.graphs(model)):  # inner graphs first, since `set_nodes` copies them
        _round_results(graph)
    session = support.session(model)

    def run(feeds):
        typed = {name: np.asarray(feed, dtypes[name]) for name, feed in feeds.items()}
        return session.run(None, {name: a.astype("f4") if a.dtype == "f2" else a for name, a in typed.items()})

    return run


def _tensors(model):
    yield from (tensor for graph in protos.graphs(model) for tensor in graph.initializer)
    yield from (attribute.t for node in protos.nodes(model) for attribute in node.attribute if attribute.HasField("t"))


def _round_results(graph):
    types = {value.name: protos.element_type(value) for value in protos.declarations(graph)}
    rewritten = []
    for node in graph.node:
        rewritten.append(node)
        for attribute in node.attribute:
            if attribute.name in ("to", "dtype") and attribute.i == HALF:
                attribute.i = FLOAT
        for slot, name in enumerate(node.output):
            if types[name] == HALF:  # a value without a type must raise, or it would escape rounding
                node.output[slot] = f"{name}.unrounded"
                rewritten.append(helper.make_node("Cast", [node.output[slot]], [f"{name}.rounded"], to=HALF))
                rewritten.append(helper.make_node("Cast", [f"{name}.rounded"], [name], to=FLOAT))
    protos.set_nodes(graph, rewritten)
    del graph.value_info[:]
    for value in protos.declarations(graph):
        if protos.element_type(value) == HALF:
            value.type.tensor_type.elem_type = FLOAT


def error(actual, exact):
    """The worst output's relative root-mean-square error: infinite if it is not finite, NaN if `exact` is not."""
    if not all(np.isfinite(array).all() for array in exact):
        return float("nan")
    worst = 0.0
    for got, wanted in zip(actual, exact, strict=True):
        if got.shape != wanted.shape or not np.isfinite(got).all():
            return float("inf")
        wanted = wanted.astype("f8")
        worst = max(worst, np.sqrt(np.sum((got - wanted) ** 2) / max(np.sum(wanted**2), 1e-30)))
    return float(worst)
