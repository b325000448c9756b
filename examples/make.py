"""Write the example models, one for each core fault and one to convert: `python examples/make.py`."""

from collections import Counter
from pathlib import Path

import onnx

HEADER = '<ir_version: 8, opset_import: ["": 18]>'
MODELS = {
    "folded_float64": """
        encoder (float[4] x) => (float[4] y) <double scale = {0.125}> {
            h = Relu(x)
            scaled = Mul(h, scale)
            y = Tanh(scaled)
        }""",
    "mixed_float": """
        head (float16[4] x) => (float16[4] y) <float bias = {0.5}> {
            shifted = Add(x, bias)
            y = Sigmoid(shifted)
        }""",
    "scalar_upcast": """
        block (float16[4] x) => (float16[4] y) <float alpha = {0.25}> {
            wide = Cast<to = 1>(x)
            scaled = Mul(wide, alpha)
            y = Cast<to = 10>(scaled)
        }""",
    # In this syntax, fp16 numbers are bit patterns: the gain is 400, and the weights are those of an identity.
    "float16_overflow": """
        norm (float16[8, 2] x) => (float16[8, 2] y) <float16 gain = {24128}, float16[2, 2] w = {15360, 0, 0, 15360}> {
            hidden = Mul(x, gain)
            square = Mul(hidden, hidden)
            mean = ReduceMean(square)
            rms = Sqrt(mean)
            normed = Div(hidden, rms)
            y = MatMul(normed, w)
        }""",
    "float32_norm": """
        norm (float[8, 2] x) => (float[8, 2] y) <float gain = {400}, float[2, 2] w = {1, 0, 0, 1}> {
            hidden = Mul(x, gain)
            square = Mul(hidden, hidden)
            mean = ReduceMean(square)
            rms = Sqrt(mean)
            normed = Div(hidden, rms)
            y = MatMul(normed, w)
        }""",
}


def build(name: str) -> onnx.ModelProto:
    model = onnx.parser.parse_model(HEADER + MODELS[name])
    seen = Counter()
    for node in model.graph.node:  # named as PyTorch names them
        node.name = f"/{model.graph.name}/{node.op_type}" + (f"_{seen[node.op_type]}" if seen[node.op_type] else "")
        seen[node.op_type] += 1
    return model


if __name__ == "__main__":
    for name in MODELS:
        onnx.save(build(name), Path(__file__).with_name(f"{name}.onnx"))
