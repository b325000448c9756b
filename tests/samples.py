"""The models that these tests share."""

from pathlib import Path

import numpy as np
import onnx

from tests.support import model, write

UPCAST = """g (float16[2] x) => (float16[2] y) <float alpha = {0.25}> {
    wide = Cast<to = 1>(x)
    [scale] scaled = Mul(wide, alpha)
    y = Cast<to = 10>(scaled)
}"""
TWO_FAULTS = """g (float[2] x) => (float[2] y) <double scale = {0.5}, double bias = {2}> {
    [first] h = Mul(x, scale)
    [second] y = Add(h, bias)
}"""
UNSAFE = "g (int64[2] n, float[2] x) => (float[2] y) { y = Add(n, x) }"
STALE = "g (float[2] x) => (float[2] y) <float16[2] h> { h = Relu(x) y = Add(h, x) }"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n"

# Each is markup or a command somewhere.
HOSTILE_NAMES = (
    "a\n::error::forged\r##[error]forged %0A",
    '<script>alert(1)</script>"]]>&amp;',
    "[link](//x.invalid) | `*b*` _i_ {0} @x",
    "\x1b[2J\x00\u202e\u2028 naïve",
    'x"] --> y; direction TB',
)


def hostile(names=HOSTILE_NAMES):
    """A fault for each name, which both the constant and the node carry."""
    constants = ", ".join(f"double c{n} = {{0.5}}" for n in range(len(names)))
    nodes = " ".join(f"v{n + 1} = Mul(v{n}, c{n})" for n in range(len(names)))
    proto = model(f"g (float[2] v0) => (float[2] v{len(names)}) <{constants}> {{ {nodes} }}")
    del proto.graph.value_info[:]
    for name, constant, node in zip(names, proto.graph.initializer, proto.graph.node, strict=True):
        constant.name = node.input[1] = node.name = name
    return proto


def layers(type_, count):
    """That many MatMuls in a row."""
    nodes = " ".join(f"h{n + 1} = MatMul(h{n}, w)" for n in range(count))
    return f"g ({type_}[1, 1] h0) => ({type_}[1, 1] h{count}) <{type_}[1, 1] w = {{1}}> {{ {nodes} }}"


def write_with_data(path, data_name, scale="float"):
    """A model whose weights are in a file beside it. A `double` scale makes it faulty."""
    proto = model(f"g (float[64] x) => (float[64] y) <{scale} scale = {{0.5}}> {{ h = Mul(x, w) y = Mul(h, scale) }}")
    weights = onnx.numpy_helper.from_array(np.arange(64, dtype=np.float32), "w")
    data = Path(path).with_name(data_name)
    data.parent.mkdir(parents=True, exist_ok=True)
    data.write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, data_name, 0, len(weights.raw_data))
    weights.ClearField("raw_data")
    proto.graph.initializer.append(weights)
    write(path, proto)
    return data


def write_text(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def origins(outcome):
    """The origins of the findings in a JSON report, by file."""
    return {Path(file["path"]).as_posix(): [f["origin"] for f in file["findings"]] for file in outcome.files}
