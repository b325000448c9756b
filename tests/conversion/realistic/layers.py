"""The layers that several families share, spelled as exporters spell them."""

import numpy as np


def dense(net, x, before, after, gain=1.0):
    product = net.op("MatMul", x, net.normal(before, after, scale=gain / before**0.5))
    return net.op("Add", product, net.normal(after, scale=0.1))


def conv(net, x, before, after, *, kernel=3, stride=1, groups=1, axes=2, gain=1.4, bias=0.0):
    head = f"Conv<strides = {[stride] * axes}, pads = {[kernel // 2] * 2 * axes}, group = {groups}>"
    shape = (before // groups, *[kernel] * axes)
    weights = net.normal(after, *shape, scale=gain / np.prod(shape) ** 0.5)
    return net.op(head, x, weights, bias + net.normal(after, scale=0.1))


def conv_with_batch_norm(net, x, before, after, stride):
    """Training leaves the scale of a Conv before a BatchNormalization free, and the statistics follow it."""
    gain = net.pick(0.1, 1.0, 5.0, 30.0)
    x = conv(net, x, before, after, stride=stride, gain=gain)
    statistics = net.normal(after, scale=0.2 * gain), gain**2 * net.gains(after) / 2
    return net.op("BatchNormalization", x, net.gains(after), net.normal(after, scale=0.2), *statistics)


def activation(net, x, kind):
    if kind == "silu":
        return net.op("Mul", x, net.op("Sigmoid", x))
    if kind == "relu6":
        return net.op("Clip", x, 0.0, 6.0)
    if kind == "gelu":
        gate = net.op("Add", net.op("Erf", net.op("Div", x, 2**0.5)), 1.0)
        return net.op("Mul", net.op("Mul", x, gate), 0.5)
    if kind == "tanh_gelu":
        inner = net.op("Mul", net.op("Add", x, net.op("Mul", net.op("Pow", x, 3.0), 0.044715)), 0.7978846)
        return net.op("Mul", net.op("Mul", x, 0.5), net.op("Add", net.op("Tanh", inner), 1.0))
    return net.op(kind, x)


def standardised(net, x, axes, epsilon=1e-5, *, centred=True):
    if centred:
        x = net.op("Sub", x, net.op("ReduceMean", x, axes))
    square = net.op("Pow", x, 2.0) if net.chance() else net.op("Mul", x, x)
    return net.op("Div", x, net.op("Sqrt", net.op("Add", net.op("ReduceMean", square, axes), epsilon)))


def norm(net, x, width, kind):
    """Over the last axis: `fused`, `spelled` or `rms`."""
    if kind == "fused":
        return net.op("LayerNormalization", x, net.gains(width), net.normal(width, scale=0.1))
    x = standardised(net, x, [-1], net.pick(1e-5, 1e-6, 1e-12), centred=kind != "rms")
    x = net.op("Mul", x, net.gains(width))
    return x if kind == "rms" else net.op("Add", x, net.normal(width, scale=0.1))


def size_along(net, x, axis):
    return net.op("Gather", net.op("Shape", x), axis)


def as_float(net, x):
    return net.op("Cast<to = 1>", x)


def drifting(random, length, width):
    """Feature frames that change slowly, around an offset."""
    waves = np.sin(np.arange(length)[:, None] * random.uniform(0.02, 0.5, width) + random.uniform(0, 6.3, width))
    return (waves + random.normal(0, 0.3, width) + 0.5 * random.standard_normal((length, width))).astype("f4")
