"""Graphs that are only their nodes. Each node is named after its first result."""

import numpy as np

from tests.runtime.support import typed, with_weights

F = np.float32
W = np.eye(2, dtype=F)


def graph(nodes, inputs="float[N, 2] x", outputs="float[] y", opset=18, **constants):
    """The typing of a model. It has the weights `w` if it reads them, and plain numbers are float32."""
    constants = {name: each if isinstance(each, np.ndarray) else F(each) for name, each in constants.items()}
    constants = ({"w": W} if " w)" in nodes else {}) | constants
    proto = with_weights(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", opset, **constants)
    for node in proto.graph.node:
        node.name = node.name or node.output[0]
    return typed(proto)


def value(typing, name):
    return typing.program.main.values[name]


def names(nodes):
    """Sorted, in one string."""
    return " ".join(sorted({node.outputs[0].name for node in nodes}))


def branches(then, otherwise="Neg(x)", condition="flag", name="y"):
    return f"{name} = If({condition}) <then_branch = t () => (float[] {name}1) {{ {then.replace('@', f'{name}1')} }}, else_branch = e () => (float[] {name}0) {{ {name}0 = {otherwise} }}>"
