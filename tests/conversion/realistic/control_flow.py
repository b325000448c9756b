"""Recurrent nets in Loop and Scan, and nets that choose a branch by a size or a flag."""

import numpy as np

from tests.conversion.realistic.layers import activation, as_float, dense, drifting, norm, size_along, standardised
from tests.conversion.realistic.net import Design

_WIDTH = 16
_ROW, _ROWS = f"float[{_WIDTH}]", f"float[time, {_WIDTH}]"


def _cell(net, kind, frame, state, memory):
    """The next state and memory. The recurrent weights contract, so that the net forgets, as a trained one does."""

    def gate(op):
        return net.op(op, net.op("Add", dense(net, frame, _WIDTH, _WIDTH), dense(net, state, _WIDTH, _WIDTH, 0.5)))

    if kind == "lstm":
        kept, added = net.op("Mul", gate("Sigmoid"), memory), net.op("Mul", gate("Sigmoid"), gate("Tanh"))
        memory = net.op("Add", kept, added)
        return net.op("Mul", gate("Sigmoid"), net.op("Tanh", memory)), memory
    if kind == "gru":
        new = net.op("Add", state, net.op("Mul", gate("Sigmoid"), net.op("Sub", gate("Tanh"), state)))
    elif kind == "state space":
        decay = 1 - 10 ** net.random.uniform(-3, -1, _WIDTH)
        new = net.op("Add", net.op("Mul", state, decay), net.op("Mul", dense(net, frame, _WIDTH, _WIDTH), 1 - decay))
    else:
        new = gate("Tanh")
    return new, net.op("Add", memory, new)  # a running sum, for the mean over time


def recurrent(net):
    kind, is_loop = net.pick("plain", "gru", "lstm", "state space"), net.chance()
    frames, length = dense(net, "frames", _WIDTH, _WIDTH), size_along(net, "frames", 0)

    def step():
        going = {net.op("Identity", "going"): "bool"} if is_loop else {}
        state, memory = _cell(net, kind, net.op("Gather", frames, "trip") if is_loop else "frame", "state", "memory")
        return going | {state: _ROW, memory: _ROW, net.op("Identity", state): _ROW}

    carried, zeros = f"{_ROW} state, {_ROW} memory", np.zeros(_WIDTH)
    if is_loop:
        head = f"Loop<body = {net.body(f'int64 trip, bool going, {carried}', step)}>"
        _, memory, states = net.op(head, length, True, zeros, zeros, outputs=3)
    else:
        head = f"Scan<num_scan_inputs = 1, body = {net.body(f'{carried}, {_ROW} frame', step)}>"
        _, memory, states = net.op(head, zeros, zeros, frames, outputs=3)
    outputs = {dense(net, states, _WIDTH, _WIDTH): _ROWS}
    if net.chance():
        summary = memory if kind == "lstm" else net.op("Div", memory, as_float(net, length))
        outputs[dense(net, summary, _WIDTH, _WIDTH)] = _ROW

    def draw(random, length):
        return {"frames": drifting(random, length, _WIDTH)}

    return Design(f"{_ROWS} frames", outputs, draw, 32, net.pick(2000, 5000))


def _branch(net, x):
    kind = net.pick("plain", "norm", "over time", "context", "linear attention")
    if kind == "norm":  # the norm leaves the scale of the layer before it free
        x = dense(net, x, _WIDTH, _WIDTH, gain=net.pick(1.0, 30.0, 300.0))
        x = norm(net, x, _WIDTH, net.pick("fused", "spelled", "rms"))
    elif kind == "over time":
        x = standardised(net, dense(net, x, _WIDTH, _WIDTH, gain=net.pick(1.0, 10.0)), [0])
    elif kind == "context":
        energy = net.op("ReduceSum", net.op("Mul", x, x), [0])
        x = net.op("Add", x, net.op("Sqrt", net.op("Div", energy, as_float(net, size_along(net, x, 0)))))
    elif kind == "linear attention":
        query, key = (net.op("Add", net.op("Elu", dense(net, x, _WIDTH, _WIDTH)), 1.0) for _ in range(2))
        key = net.op("Transpose", key)
        total = net.op("MatMul", query, net.op("ReduceSum", key, [1]))
        x = net.op("Div", net.op("MatMul", query, net.op("MatMul", key, x)), total)
    hidden = activation(net, dense(net, x, _WIDTH, 32, gain=1.4), net.pick("Relu", "gelu", "silu"))
    return {dense(net, hidden, 32, _WIDTH): _ROWS}


def branches(net):
    """The sample takes one branch, and the large input the other."""
    x, chooser, small = dense(net, "frames", _WIDTH, _WIDTH), net.pick("size", "flag", "rate"), 24
    if chooser == "size":
        condition = net.op("Greater", size_along(net, "frames", 0), net.pick(128, 512, 3000))
    else:
        condition = "streaming" if chooser == "flag" else net.op("Equal", "sr", 8000)
    first, second = (net.body("", lambda: _branch(net, x)) for _ in range(2))
    chosen = net.op(f"If<then_branch = {first}, else_branch = {second}>", condition)

    def draw(random, length):
        is_large = length > small
        settings = {"flag": {"streaming": np.array(is_large)}, "rate": {"sr": np.array(8000 if is_large else 16000)}}
        return {"frames": drifting(random, length, _WIDTH), **settings.get(chooser, {})}

    inputs = f"{_ROWS} frames" + {"size": "", "flag": ", bool streaming", "rate": ", int64 sr"}[chooser]
    return Design(inputs, {dense(net, chosen, _WIDTH, _WIDTH): _ROWS}, draw, small, net.pick(20_000, 50_000))
