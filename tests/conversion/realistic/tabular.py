"""Models of raw features, whose columns run from fractions to millions: scalers, k-means and linear models."""

import numpy as np

from tests.conversion.realistic.layers import dense
from tests.conversion.realistic.net import Design

_CLUSTERS = 4


def _scaled(net, mean, spread):
    kind = net.pick("standard", "range", "batch norm")
    if kind == "standard":
        return net.op("Div", net.op("Sub", "features", mean), spread)
    if kind == "range":
        return net.op("Add", net.op("Mul", "features", 1 / (6 * spread)), 0.5 - mean / (6 * spread))
    return net.op("BatchNormalization", "features", np.ones_like(mean), np.zeros_like(mean), mean, spread**2)


def _distances(net, x, centres):
    """As scikit-learn's exporter writes k-means."""
    own = net.op("ReduceSumSquare", x, [1])
    mixed = net.op("Add", own, net.op("Gemm<alpha = -2.0, transB = 1>", x, centres))
    return net.op("Sqrt", net.op("Add", (centres**2).sum(1), mixed))


def tabular(net):
    columns, kind = net.pick(12, 32), net.pick("network", "network", "linear", "log", "k-means", "scaled k-means")
    spread = 10 ** net.random.uniform(-1, net.pick(2, 3.5, 5.5), columns)
    mean = spread * net.random.uniform(1, 6, columns)
    centres = net.normal(_CLUSTERS, columns, scale=0.8)

    def draw(random, rows):
        scores = centres[random.integers(_CLUSTERS, size=rows)] + 0.6 * random.standard_normal((rows, columns))
        return {"features": np.abs(mean + spread * scores).astype("f4")}

    is_large = False
    if kind == "k-means":
        y, is_large = _distances(net, "features", mean + spread * centres), spread.max() > 2000
    elif kind == "scaled k-means":
        y = _distances(net, net.op("Div", net.op("Sub", "features", mean), spread), centres)
    elif kind == "linear":  # fitted to the raw columns
        weights = net.normal(columns, _CLUSTERS, scale=columns**-0.5) / spread[:, None]
        y = net.op("Gemm", "features", weights, -mean @ weights)
    else:
        if kind == "log":
            x = net.op("Sub", net.op("Log", net.op("Add", "features", 1.0)), np.log1p(mean))
        else:
            x = _scaled(net, mean, spread)
        x = net.op("Relu", dense(net, x, columns, 32, gain=1.4))
        y = dense(net, net.op("Relu", dense(net, x, 32, 32, gain=1.4)), 32, _CLUSTERS)
    head = "distances" if "k-means" in kind else net.pick("Softmax", "Sigmoid", "price")
    if head == "price":
        unit = net.pick(10.0, 1000.0, 100_000.0)
        y, is_large = net.op("Add", net.op("Mul", y, unit), 3 * unit), unit > 1000
    elif head != "distances":
        y = net.op(head, y)
    return Design(f"float[rows, {columns}] features", {y: f"float[rows, {_CLUSTERS}]"}, draw, 16, 30_000, is_large)
