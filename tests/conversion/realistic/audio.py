"""Audio front ends: a short-time Fourier transform by Conv, power, mel bands and a logarithm, and a small net on top."""

import numpy as np

from tests.conversion.realistic.layers import activation, conv, dense, standardised
from tests.conversion.realistic.net import Design

_RATE, _BANDS = 16_000, 16


def _speech(random, length):
    """Syllables of a gliding pitch with overtones, over room noise, from -1 to 1."""
    time = np.arange(length) / _RATE
    phase = (2 * np.pi * np.cumsum(random.uniform(100, 220) + 30 * np.sin(2 * time)) / _RATE % (2 * np.pi)).astype("f4")
    voice = sum(np.sin(overtone * phase) / overtone for overtone in (1, 2, 3, 5, 8, 13))
    loudness = random.uniform(0.1, 0.45) * np.maximum(np.sin(2 * np.pi * 3 * time), 0)
    return (loudness * voice + random.uniform(0.003, 0.02) * random.standard_normal(length))[None].astype("f4")


def _power(net, x, window):
    angles = 2 * np.pi * np.outer(np.arange(window // 2 + 1), np.arange(window)) / window
    x, head = net.op("Unsqueeze", x, [1]), f"Conv<strides = [{window // 2}]>"
    parts = [net.op(head, x, (wave(angles) * np.hanning(window))[:, None]) for wave in (np.cos, np.sin)]
    return net.op("Add", *(net.op("Pow", part, 2.0) for part in parts))


def _mel_bands(bins):
    edges = np.geomspace(2, bins + 1, _BANDS + 2) - 2
    corners = zip(edges - 1, edges[1:], edges[2:] + 1, strict=False)  # widened, so that no band is empty
    return np.array([np.interp(np.arange(bins), triangle, [0, 1, 0]) for triangle in corners])


def audio(net):
    window, x, full_scale = net.pick(128, 256), "audio", 1.0
    if net.chance(0.25):  # Kaldi's features take the range of 16-bit samples
        x, full_scale = net.op("Mul", x, 32768.0), 32768.0
    elif net.chance(0.25):
        x, full_scale = standardised(net, x, [1], 1e-7), 8.0
    x = _power(net, x, window)
    if net.chance(0.3):
        x, level = net.op("Sqrt", x), np.log(full_scale)
    else:
        level = 2 * np.log(full_scale)
    x, floor = net.op("MatMul", _mel_bands(window // 2 + 1), x), net.pick(1e-10, 1e-6, 1e-5)
    x = net.op("Log", net.op("Clip", x, floor) if net.chance() else net.op("Add", x, floor))
    scaling = net.pick("fixed", "whisper", "utterance")
    if scaling == "utterance":
        x = standardised(net, x, [2])
    else:
        if scaling == "whisper":
            x = net.op("Max", x, net.op("Sub", net.op("ReduceMax", x), 18.4))
        x = net.op("Div", net.op("Sub", x, level - 3), 4.0)
    for stride in (1, 2):
        x = activation(net, conv(net, x, _BANDS, _BANDS, stride=stride, axes=1), net.pick("Relu", "gelu"))
    if net.chance():
        y = dense(net, net.op("Transpose<perm = [0, 2, 1]>", x), _BANDS, 8)
        outputs = {net.op(net.pick("LogSoftmax", "Sigmoid"), y): "float[batch, frames, 8]"}
    else:  # a speaker's embedding, from statistics over time
        mean = net.op("ReduceMean", x, [2])
        variance = net.op("ReduceMean", net.op("Pow", net.op("Sub", x, mean), 2.0), [2])
        both = net.op("Concat<axis = 1>", mean, net.op("Sqrt", net.op("Add", variance, 1e-5)))
        outputs = {dense(net, net.op("Flatten", both), 2 * _BANDS, 8): "float[batch, 8]"}

    def draw(random, length):
        return {"audio": _speech(random, length)}

    return Design("float[batch, samples] audio", outputs, draw, _RATE // 2, net.pick(20, 40) * _RATE)
