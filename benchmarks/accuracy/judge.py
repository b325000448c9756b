"""Judge a model with onnx and ONNX Runtime alone. Nothing here comes from onnxlint."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from tests import support
from tests.differential import protos, true_half

Feeds = dict[str, np.ndarray]
_HEAVY = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "LSTM")


def read(path: Path) -> Feeds:
    with np.load(path) as arrays:
        return dict(arrays)


def on_cpu(model: Path, feeds: Feeds) -> list[np.ndarray]:
    return support.run(model, **feeds)


def load_as_users_do(model: Path) -> None:
    """With ONNX Runtime's default optimisations, which the other judges turn off. Raises if it is refused."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def in_true_fp16(model: Path, feeds: Feeds) -> list[np.ndarray]:
    return true_half.runner(onnx.load(model))(feeds)


def heavy_ops(model: Path) -> tuple[int, int]:
    """How many are fp16 by onnx's own inference, and how many there are."""
    graphs = protos.graphs(protos.annotated(protos.inlined(onnx.load(model))))
    types = {value.name: protos.element_type(value) for graph in graphs for value in protos.declarations(graph)}
    results = [types[node.output[0]] for graph in graphs for node in graph.node if node.op_type in _HEAVY]
    return results.count(protos.HALF), len(results)


def largest_square(source: Path, feeds: Feeds) -> float:
    """In the float32 source, of all squares and all sums of squares."""
    model = onnx.load(source)
    nodes, twos = model.graph.node, {name for name, tensor in protos.constants(model).items() if _is_two(tensor)}
    squares = {node.output[0] for node in nodes if node.op_type == "Pow" and node.input[1] in twos}
    squares |= {node.output[0] for node in nodes if node.op_type == "Mul" and node.input[0] == node.input[1]}
    squares |= {node.output[0] for node in nodes if node.op_type == "ReduceSum" and node.input[0] in squares}
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in squares)
    return max(float(array.max()) for array in support.run(model, **feeds)) if squares else 0.0


def _is_two(tensor: onnx.TensorProto) -> bool:
    return not tensor.dims and bool(onnx.numpy_helper.to_array(tensor) == 2)
