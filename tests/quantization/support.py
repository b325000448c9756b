"""Small quantised graphs in ONNX text syntax, with seeded numbers."""

import numpy as np
import onnx

from tests.quantization.networks import error, run
from tests.support import model


def tensor(type_, name, array):
    array = np.asarray(array)
    return f"{type_}{list(array.shape) or ''} {name} = {{{', '.join(map(str, array.ravel()))}}}"


def filled(type_, name, shape, number=1):
    return tensor(type_, name, np.full(shape, number))


def integers(shape, limit=60, seed=0):
    return np.random.default_rng(seed).integers(-limit, limit + 1, shape)


def graph(inputs, output, constants, nodes, opset=21):
    return model(f"g ({inputs}) => ({output} y) <{', '.join(constants)}> {{ {nodes} }}", opset)


def qdq(
    op, x, w, *, axis=None, bias=None, bias_scale=1.0, bias_zero=0, w_scale=0.008, signed=False, limit=60, rounds=True
):
    """One product between pairs. `bias_scale` is a factor on the scale that fusion assumes."""
    scales = np.float32(w_scale) * (1 if axis is None else np.linspace(0.25, 1, w[axis]))
    constants = [
        "float xs = {0.008}", "int8 z = {-3}" if signed else "uint8 z = {125}", tensor("int8", "w", integers(w, limit)),
        tensor("float", "ws", scales), filled("int8", "wz", scales.shape, 0), tensor("float", "ys", w_scale * limit / 20),
    ]  # fmt: skip
    nodes = "q = QuantizeLinear(x, xs, z) d = DequantizeLinear(q, xs, z) "
    nodes += f"W = DequantizeLinear{'' if axis is None else f'<axis = {axis}>'}(w, ws, wz) "
    if bias is not None:
        constants += [
            tensor("int32", "b", bias),
            tensor("float", "bs", scales * 0.008 * bias_scale),
            filled("int32", "bz", scales.shape, bias_zero),
        ]
        nodes += "B = DequantizeLinear<axis = 0>(b, bs, bz) "
    nodes += f"h = {op}(d, W{'' if bias is None else ', B'}) "
    nodes += "r = QuantizeLinear(h, ys, z) y = DequantizeLinear(r, ys, z)" if rounds else "y = Identity(h)"
    return graph(f"float{list(x)} x", f"float[{', '.join('?' * len(x))}]", constants, nodes)


def feeds_for(proto, low=-1.0, high=1.0):
    random, feeds = np.random.default_rng(1), {}
    for value in proto.graph.input:
        shape = [dim.dim_value or 2 for dim in value.type.tensor_type.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        bounds = (low, high) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        feeds[value.name] = random.uniform(*bounds, shape).astype(dtype)
    return feeds


def outputs(proto, *, optimized=False):
    return run(proto, feeds_for(proto), optimized=optimized)


def fusion_gap(proto):
    """How far ONNX Runtime's optimisations move the outputs."""
    return error(outputs(proto, optimized=True), outputs(proto))
