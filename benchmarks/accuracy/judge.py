"""Judge a model with onnx and ONNX Runtime alone. Nothing here comes from onnxlint."""

from collections.abc import Callable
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
    return true_fp16_runner(model)(feeds)


def true_fp16_runner(model: Path) -> Callable[[Feeds], list[np.ndarray]]:
    return true_half.runner(_load(model))


def _load(path: Path) -> onnx.ModelProto:
    """ONNX Runtime lets an STFT's real signal go without its last axis, and onnx's type inference does not."""
    model = onnx.load(path)
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "STFT":
            shape, signal = f"{node.output[0]}.shape", f"{node.output[0]}.signal"
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([0, 0, -1], np.int64), shape))
            reshape = onnx.helper.make_node("Reshape", [node.input[0], shape], [signal])
            node.input[0] = signal
            model.graph.node.insert(index, reshape)
    return model


def heavy_ops(model: Path) -> tuple[int, int]:
    """How many are fp16 by onnx's own inference, and how many there are."""
    graphs = protos.graphs(protos.annotated(protos.inlined(onnx.load(model))))
    types = {value.name: protos.element_type(value) for graph in graphs for value in protos.declarations(graph)}
    results = [types[node.output[0]] for graph in graphs for node in graph.node if node.op_type in _HEAVY]
    return results.count(protos.HALF), len(results)


def narrow_share_of_work(model: Path, feeds: Feeds) -> float:
    """The share of fp16 among the multiply-adds of the main graph's products and convolutions, on these inputs."""
    proto = protos.annotated(_load(model))
    types = {value.name: protos.element_type(value) for value in protos.declarations(proto.graph)}
    nodes = [node for node in proto.graph.node if node.op_type in _HEAVY]
    names = list(dict.fromkeys(name for node in nodes for name in (*node.input[:2], node.output[0])))
    del proto.graph.output[:]
    proto.graph.node.extend(onnx.helper.make_node("Shape", [name], [f"{name}.shape"]) for name in names)
    proto.graph.output.extend(onnx.ValueInfoProto(name=f"{name}.shape") for name in names)
    shapes = dict(zip(names, support.run(proto, **feeds), strict=True))

    def work(node: onnx.NodeProto) -> float:
        data, weights, result = (shapes[name].astype(float) for name in (*node.input[:2], node.output[0]))
        if node.op_type in ("Conv", "ConvTranspose"):
            return np.prod(result if node.op_type == "Conv" else data) * np.prod(weights[1:])
        return np.prod(data[:-1]) * np.prod(weights) if node.op_type == "LSTM" else np.prod(result) * data[-1]

    return sum(work(node) for node in nodes if types[node.output[0]] == protos.HALF) / sum(map(work, nodes))
