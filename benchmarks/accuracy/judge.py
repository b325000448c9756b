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
