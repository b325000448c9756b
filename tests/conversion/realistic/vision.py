"""Classifiers, detectors and segmenters of images of any size."""

import numpy as np

from tests.conversion.realistic.layers import (
    activation,
    as_float,
    conv,
    conv_with_batch_norm,
    dense,
    size_along,
    standardised,
)
from tests.conversion.realistic.net import Design

_INPUT = "float[batch, 3, height, width] image"
_MEAN, _SPREAD = np.reshape([0.485, 0.456, 0.406], (3, 1, 1)), np.reshape([0.229, 0.224, 0.225], (3, 1, 1))


def _picture(random, side):
    """Patches of colour with grain, from 0 to 1."""
    patches = random.uniform(0.05, 0.95, (1, 3, 8, 10)).astype("f4").repeat(side // 8, 2).repeat(side // 8, 3)
    return np.clip(patches + 0.08 * random.standard_normal(patches.shape, "f4"), 0, 1)


def _pixels(net):
    """The value that the first layer takes, and how to draw the input that leads to it."""
    x, style = "image", net.pick("standardised", "fractions", "bytes")
    if style == "bytes":
        x = net.op("Div", net.op("Sub", x, 255 * _MEAN), 255 * _SPREAD) if net.chance() else net.op("Div", x, 255.0)

    def draw(random, side):
        picture = _picture(random, side)
        if style == "standardised":
            picture = (picture - _MEAN) / _SPREAD
        return {"image": (np.round(255 * picture) if style == "bytes" else picture).astype("f4")}

    return x, draw


def _block(net, x, width, act):
    kind = net.pick("residual", "separable", "excited", "instance", "group")
    if kind == "residual":
        inner = activation(net, conv_with_batch_norm(net, x, width, width, 1), act)
        return activation(net, net.op("Add", x, conv(net, inner, width, width, gain=0.7)), act)
    if kind == "separable":
        inner = activation(net, conv(net, x, width, width, groups=width), act)
        return net.op("Add", x, conv(net, inner, width, width, kernel=1, gain=0.7))
    if kind == "excited":
        squeezed = net.op("Relu", conv(net, net.op("GlobalAveragePool", x), width, 4, kernel=1))
        return net.op("Mul", x, net.op("Sigmoid", conv(net, squeezed, 4, width, kernel=1)))
    x = conv(net, x, width, width, gain=net.pick(1.0, 4.0))
    if kind == "instance":
        x = net.op("InstanceNormalization", x, net.gains(width), net.normal(width, scale=0.2))
    else:
        groups = standardised(net, net.op("Reshape", x, [0, 2, -1]), [-1])
        x = net.op("Mul", net.op("Reshape", groups, net.op("Shape", x)), net.gains(width, 1, 1))
    return activation(net, x, act)


def _backbone(net, x, widths):
    """The features after each stage, which halves the image."""
    act, stages = net.pick("Relu", "relu6", "silu", "HardSwish", "LeakyRelu"), []
    for before, width in zip((3, *widths), widths, strict=False):
        x = conv_with_batch_norm(net, x, before, width, 2) if net.chance() else conv(net, x, before, width, stride=2)
        x = activation(net, x, act)
        stages.append(x := _block(net, x, width, act) if stages else x)
    return stages


def convolutional(net):
    x, draw = _pixels(net)
    x = _backbone(net, x, net.pick((8, 16, 32), (8, 16, 16, 32)))[-1]
    pool = net.pick("average", "mean", "max", "generalised")
    if pool == "generalised":
        cubes = net.op("Pow", net.op("Clip", x, 1e-6), 3.0)
        x = net.op("Pow", net.op("GlobalAveragePool", cubes), 1 / 3)
    elif pool == "mean":
        x = net.op("ReduceMean", x, [2, 3])
    else:
        x = net.op("GlobalAveragePool" if pool == "average" else "GlobalMaxPool", x)
    x = net.op("Gemm<transB = 1>", net.op("Flatten", x), net.normal(20, 32, scale=0.2), net.normal(20, scale=0.1))
    head = net.pick("logits", "probabilities", "embedding")
    if head == "probabilities":
        x = net.op("Softmax", x)
    elif head == "embedding":
        x = net.op("Div", x, net.op("Clip", net.op("ReduceL2", x, [1]), 1e-12))
    return Design(_INPUT, {x: "float[batch, 20]"}, draw, 64, net.pick(512, 640))


def _grid(net, features):
    """The column and the row of each cell, with the shape [cells, 2]."""
    rows, columns = (net.op("Range", 0.0, as_float(net, size_along(net, features, axis)), 1.0) for axis in (2, 3))
    shape = net.op("Shape<start = 2>", features)
    planes = (net.op("Expand", line, shape) for line in (columns, net.op("Unsqueeze", rows, [1])))
    return net.op("Concat<axis = 1>", *(net.op("Reshape", plane, [-1, 1]) for plane in planes))


def _cells(net, features, channels, **options):
    planes = net.op("Reshape", conv(net, features, 16, channels, kernel=1, **options), [0, channels, -1])
    return net.op("Transpose<perm = [0, 2, 1]>", planes)


def _boxes(net, features, stride, style):
    """The centre and the size of each cell's box, in pixels."""
    grid = net.op("Add", _grid(net, features), 0.5)
    if style == "bins":  # a distribution over the distance to each side
        bins = net.op("Softmax", net.op("Reshape", _cells(net, features, 32), [0, -1, 4, 8]))
        sides = net.op("ReduceSum<keepdims = 0>", net.op("Mul", bins, np.arange(8.0)), [-1])
        near, far = net.op("Split<axis = 2, num_outputs = 2>", sides, outputs=2)
        first, last = net.op("Sub", grid, near), net.op("Add", grid, far)
        centre, size = net.op("Div", net.op("Add", first, last), 2.0), net.op("Sub", last, first)
    else:
        shift, size = net.op("Split<axis = 2, num_outputs = 2>", _cells(net, features, 4, gain=0.25), outputs=2)
        centre = net.op("Add", grid, net.op("Sub", net.op("Sigmoid", shift), 0.5))
        size = (
            net.op("Exp", size) if style == "exp" else net.op("Pow", net.op("Mul", net.op("Sigmoid", size), 2.0), 2.0)
        )
        size = net.op("Mul", size, net.random.uniform(2, 12, 2))
    return net.op("Mul", centre, float(stride)), net.op("Mul", size, float(stride))


def detector(net):
    """It stops before suppression, where any rounding may change which boxes are kept."""
    x, draw = _pixels(net)
    stages, style = _backbone(net, x, (8, 8, 16, 16))[2:], net.pick("bins", "exp", "square")
    levels = [
        (*_boxes(net, features, stride, style), net.op("Sigmoid", _cells(net, features, 5, gain=1.0, bias=-3.0)))
        for features, stride in zip(stages, (8, 16), strict=True)
    ]
    centres, sizes, scores = (net.op("Concat<axis = 1>", *parts) for parts in zip(*levels, strict=True))
    outputs = {net.op("Concat<axis = 2>", centres, sizes): "float[batch, boxes, 4]", scores: "float[batch, boxes, 5]"}
    if net.chance(0.4):  # the share of the image that each box covers
        area = net.op("Mul", *net.op("Split<axis = 2, num_outputs = 2>", sizes, outputs=2))
        pixels = net.op("Mul", *(as_float(net, size_along(net, "image", axis)) for axis in (2, 3)))
        outputs[net.op("Div", area, pixels)] = "float[batch, boxes, 1]"
    return Design(_INPUT, outputs, draw, 64, net.pick(640, 768))


def segmenter(net):
    x, draw = _pixels(net)
    fine, coarse = _backbone(net, x, (8, 8))
    larger = net.op('Resize<mode = "nearest">', coarse, "", "", net.op("Shape", fine))
    x = net.op("Relu", conv(net, net.op("Concat<axis = 1>", fine, larger), 16, 8, kernel=1))
    logits = conv(net, x, 8, 4, kernel=1)
    masks = net.op(net.pick("Softmax<axis = 1>", "Sigmoid"), logits)
    head, area = net.pick("area", "share", "mean", "confidence", "regions"), "ReduceSum<keepdims = 0>"
    if head == "area":
        summary = net.op(area, masks, [2, 3])
    elif head == "share":
        pixels = net.op("Mul", size_along(net, masks, 2), size_along(net, masks, 3))
        summary = net.op("Div", net.op(area, masks, [2, 3]), as_float(net, pixels))
    elif head == "mean":
        summary = net.op("ReduceMean<keepdims = 0>", masks, [2, 3])
    elif head == "confidence":
        total = net.op("Add", net.op(area, masks, [2, 3]), 1e-6)
        summary = net.op("Div", net.op(area, net.op("Mul", masks, masks), [2, 3]), total)
    else:  # each mask pools the features under it
        flat = net.op("Reshape", masks, [0, 4, -1])
        pooled = net.op("MatMul", flat, net.op("Transpose<perm = [0, 2, 1]>", net.op("Reshape", x, [0, 8, -1])))
        pooled = net.op("Div", pooled, net.op("Add", net.op("ReduceSum", flat, [2]), 1e-6))
        summary = net.op("Flatten", dense(net, pooled, 8, 1))
    outputs = {masks: "float[batch, 4, rows, columns]", summary: "float[batch, 4]"}
    return Design(_INPUT, outputs, draw, 64, net.pick(640, 768), has_large_outputs=head == "area")
