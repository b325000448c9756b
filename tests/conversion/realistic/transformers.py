"""Encoders and decoders of tokens, with masks, norms that may be spelled out, and massive activations."""

import numpy as np

from tests.conversion.realistic.layers import activation, as_float, dense, norm, size_along
from tests.conversion.realistic.net import Design

_VOCABULARY, _POSITIONS, _WIDTH = 1000, 2048, 32
_LOWEST = float(np.finfo("f4").min)


def _draw(random, length):
    mask = np.arange(length)[None] < length * random.uniform(0.6, 1)
    return {"input_ids": random.integers(1, _VOCABULARY, (1, length)) * mask, "attention_mask": mask.astype("i8")}


def _masking(net, positions, is_causal):
    """A function that hides the padding, and perhaps the future, from attention scores."""
    seen = net.op("Cast<to = 9>", net.op("Unsqueeze", "attention_mask", [1, 2]))
    if is_causal:
        seen = net.op("And", seen, net.op("LessOrEqual", positions, net.op("Unsqueeze", positions, [1])))
    fill = net.pick(-1e4, -1e9, _LOWEST)
    if net.chance():
        return lambda scores: net.op("Where", seen, scores, fill)
    bias = net.op("Mul", net.op("Sub", 1.0, as_float(net, seen)), fill)
    return lambda scores: net.op("Add", scores, bias)


def _rotation(net, positions, size):
    angles = net.op("Mul", net.op("Unsqueeze", as_float(net, positions), [1]), 1e4 ** -(np.arange(0, size, 2) / size))
    angles = net.op("Concat<axis = 1>", angles, angles)
    cos, sin = net.op("Cos", angles), net.op("Sin", angles)

    def rotate(x):
        first, second = net.op("Split<axis = 3, num_outputs = 2>", x, outputs=2)
        turned = net.op("Concat<axis = 3>", net.op("Neg", second), first)
        return net.op("Add", net.op("Mul", x, cos), net.op("Mul", turned, sin))

    return rotate


def _attention(net, x, heads, mask, rotate):
    def projected():
        split = net.op("Reshape", dense(net, x, _WIDTH, _WIDTH), [0, 0, heads, -1])
        return net.op("Transpose<perm = [0, 2, 1, 3]>", split)

    scores = net.op("MatMul", rotate(projected()), net.op("Transpose<perm = [0, 1, 3, 2]>", rotate(projected())))
    weights = net.op("Softmax", mask(net.op("Div", scores, (_WIDTH / heads) ** 0.5)))
    mixed = net.op("Transpose<perm = [0, 2, 1, 3]>", net.op("MatMul", weights, projected()))
    return dense(net, net.op("Reshape", mixed, [0, 0, _WIDTH]), _WIDTH, _WIDTH)


def _feed_forward(net, x, act):
    hidden = activation(net, dense(net, x, _WIDTH, 2 * _WIDTH, gain=1.5), act)
    if act == "silu":
        hidden = net.op("Mul", hidden, dense(net, x, _WIDTH, 2 * _WIDTH))
    return dense(net, hidden, 2 * _WIDTH, _WIDTH)


def transformer(net):
    kind, act = net.pick("fused", "spelled", "rms"), net.pick("gelu", "tanh_gelu", "silu", "Relu")
    heads, is_causal, norms_first = net.pick(1, 2), net.chance(), net.chance(0.6)
    # The residual stream of a T5 is in the hundreds, and a few channels of a GPT are far above the others.
    scale = net.pick(1.0, 1.0, 20.0, 200.0) if norms_first else 1.0
    stream = np.full(_WIDTH, scale)
    stream[net.random.integers(_WIDTH)] *= net.pick(1, 8) if norms_first else 1
    positions = net.op("Range", 0, size_along(net, "input_ids", 1), 1)
    embedding = scale * net.pick(0.05, 1.0)
    x = net.op("Gather", net.normal(_VOCABULARY, _WIDTH, scale=embedding), "input_ids")
    rotate = _rotation(net, positions, _WIDTH // heads) if net.chance() else None
    if rotate is None:
        x = net.op("Add", x, net.op("Gather", net.normal(_POSITIONS, _WIDTH, scale=embedding / 2), positions))
    mask = _masking(net, positions, is_causal)
    layers = (lambda x: _attention(net, x, heads, mask, rotate or (lambda x: x)), lambda x: _feed_forward(net, x, act))
    x = x if norms_first else norm(net, x, _WIDTH, kind)
    for layer in layers * net.pick(1, 2):
        if norms_first:
            x = net.op("Add", x, net.op("Mul", layer(norm(net, x, _WIDTH, kind)), stream))
        else:
            x = norm(net, net.op("Add", x, layer(x)), _WIDTH, kind)
    x = norm(net, x, _WIDTH, kind) if norms_first else x
    if is_causal or net.chance(0.3):
        outputs = {dense(net, x, _WIDTH, 50, gain=3.0): "float[batch, sequence, 50]"}
    else:
        kept = as_float(net, net.op("Unsqueeze", "attention_mask", [2]))
        total, count = (net.op("ReduceSum<keepdims = 0>", each, [1]) for each in (net.op("Mul", x, kept), kept))
        outputs = {net.op("Div", total, net.op("Clip", count, 1e-9)): f"float[batch, {_WIDTH}]"}
    inputs = "int64[batch, sequence] input_ids, int64[batch, sequence] attention_mask"
    return Design(inputs, outputs, _draw, 24, net.pick(768, 1024))
