"""Judge a quantised model as users run it: in ONNX Runtime, with its optimisations, on one thread."""

import math
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

Feeds = dict[str, np.ndarray]
_INTEGER_OPS = ("MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv", "MatMulNBits")
_TIMED_RUNS = 7


class Result(NamedTuple):
    error: float  # relative RMS, over the texts run one at a time; infinite if the model fails
    in_batch: float  # the same as one padded batch, without the padded positions
    seconds: float  # for that batch


def session(model: Path | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def relative_error(got: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.linalg.norm(got.astype(np.float64) - wanted) / np.linalg.norm(wanted))


def results(files: dict[str, Path], batch: Feeds) -> dict[str, Result]:
    """Against the first file. They are timed in turn, so that a change in the machine's load hits all alike."""
    runners = {name: session(path) for name, path in files.items()}
    outputs = {name: _outputs(runner, batch) for name, runner in runners.items()}
    times: dict[str, list[float]] = {name: [] for name in files if outputs[name]}
    for name in list(times) * _TIMED_RUNS:
        started = time.process_time()
        runners[name].run(None, batch)
        times[name].append(time.process_time() - started)
    wanted, failed = next(iter(outputs.values())), Result(math.inf, math.inf, math.nan)
    return {
        name: Result(*map(relative_error, got, wanted), min(times[name])) if got else failed
        for name, got in outputs.items()
    }


def _outputs(runner: onnxruntime.InferenceSession, batch: Feeds) -> list[np.ndarray]:
    """Of the texts one at a time, and of the batch. None at all if the model fails."""
    mask = batch["attention_mask"].astype(bool)
    texts = [
        {name: array[[row]][:, kept] if array.shape == mask.shape else array[[row]] for name, array in batch.items()}
        for row, kept in enumerate(mask)
    ]
    try:
        alone = np.concatenate([runner.run(None, text)[0].ravel() for text in texts])
        together = runner.run(None, batch)[0]
    except onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument:
        return []
    return [alone, together[mask] if together.shape[:2] == mask.shape else together]


def integer_ops(model: Path) -> int:
    """In QDQ form, those whose data and weights both come from a DequantizeLinear."""
    graph = onnx.load(model).graph
    stored = {tensor.name for tensor in graph.initializer}
    sources = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    products = [node for node in graph.node if node.op_type in ("MatMul", "Gemm", "Conv")]
    paired = sum(node.input[0] in sources and sources.get(node.input[1]) in stored for node in products)
    return paired + sum(node.op_type in _INTEGER_OPS for node in graph.node)


def saturates() -> bool:
    """Whether this CPU's kernels do."""
    text = """<ir_version: 8, opset_import: ["": 13]>
    g (uint8[1, 2] x) => (int32[1, 1] y) <int8[2, 1] w = {127, 127}> { y = MatMulInteger(x, w) }"""
    runner = session(onnx.parser.parse_model(text).SerializeToString())
    return bool(runner.run(None, {"x": np.full((1, 2), 255, np.uint8)})[0].item() == 2**15 - 1)
