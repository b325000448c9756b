"""Convert published models to fp16, repair them, and print a table: `python -m benchmarks.fp16_repairs`."""

import logging
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnxconverter_common.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers import float16 as runtime_float16

import onnxlint
from benchmarks.published import FOLDER, from_hub, from_wheel
from tests.differential import true_half

_BLOCKED = [*DEFAULT_OP_BLOCK_LIST, "Softmax", "Pow", "ReduceMean", "Sqrt"]
Converter = Callable[[onnx.ModelProto], onnx.ModelProto]
CONVERTERS: dict[str, Converter] = {
    "default": convert_float_to_float16,
    "keep_io_types": lambda model: convert_float_to_float16(model, keep_io_types=True),
    "disable_shape_infer": lambda model: convert_float_to_float16(model, disable_shape_infer=True),
    "op_block_list": lambda model: convert_float_to_float16(model, op_block_list=_BLOCKED),
    "ONNX Runtime": runtime_float16.convert_float_to_float16,
}
TOLERANCE = 2e-2


def session(path: Path, *, optimize: bool = False) -> onnxruntime.InferenceSession | None:
    options = onnxruntime.SessionOptions()
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception:
        return None


def feed(name: str, shape: list, random: np.random.Generator) -> np.ndarray:
    """Inputs that mean something to MiniLM, magika and silero-vad."""
    if name == "sr":
        return np.array(16000)
    if name in ("input_ids", "attention_mask", "token_type_ids"):
        return {"input_ids": random.integers(1000, 9000, (1, 12)), "attention_mask": np.arange(12)[None] < 9}.get(
            name, np.zeros((1, 12))
        )
    if name == "bytes":
        return np.frombuffer(Path(logging.__file__).read_bytes()[: shape[1]], np.uint8)[None]
    if name == "input":
        return 0.3 * np.sin(np.arange(576) / 7)[None] + 0.05 * random.standard_normal((1, 576))
    return np.zeros([size if isinstance(size, int) else 1 for size in shape])


def feeds_of(runner: onnxruntime.InferenceSession) -> dict[str, np.ndarray]:
    random, feeds = np.random.default_rng(0), {}
    for value in runner.get_inputs():
        dtype = {"float": "float32"}.get(value.type[7:-1], value.type[7:-1])
        feeds[value.name] = feed(value.name, value.shape, random).astype(dtype)
    return feeds


def quantized_and_converted(model: onnx.ModelProto) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(model, path := Path(folder, "quantized.onnx"))
        return convert_float_to_float16(onnx.load(path))


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def half_layers(path: Path) -> tuple[int, int]:
    """How many MatMul, Gemm and Conv nodes are fp16 by onnx's own inference, and how many there are."""
    scopes = list(graphs(onnx.shape_inference.infer_shapes(onnx.load(path)).graph))
    types = {v.name: v.type.tensor_type.elem_type for g in scopes for v in (*g.input, *g.value_info, *g.output)}
    types |= {tensor.name: tensor.data_type for graph in scopes for tensor in graph.initializer}
    layers = [node for graph in scopes for node in graph.node if node.op_type in ("MatMul", "Gemm", "Conv")]
    halves = sum({types[n] for n in node.input if types.get(n)} == {onnx.TensorProto.FLOAT16} for node in layers)
    return halves, len(layers)


def row(original: Path, converter: str, convert: Converter, feeds: dict, expected: list) -> tuple[list[str], bool]:
    path = FOLDER / "conversions" / f"{original.parent.name}-{original.stem}-{converter.replace(' ', '')}.onnx"
    fixed = path.with_suffix(".fixed.onnx")
    path.parent.mkdir(exist_ok=True)
    if not path.exists():
        onnx.save(convert(onnx.load(original)), path)
    before = onnxlint.check(path).findings
    subprocess.run([sys.executable, "-m", "onnxlint", "--fix-to", fixed, path], capture_output=True, check=False)
    left = sorted({finding.rule for finding in onnxlint.check(fixed).findings})
    cells = ["loads" if session(path) else "refused", str(len(before))]
    if session(fixed) is None or session(fixed, optimize=True) is None:
        return [*cells, f"refused; {', '.join(left)} left", "", ""], False
    error = true_half.error(true_half.runner(in_order(fixed))(feeds), expected)
    halves, layers = half_layers(fixed)
    after = f"loads; {', '.join(left)} left" if left else "loads"
    is_quantized = convert is quantized_and_converted
    limit = TOLERANCE + (quantization_error(original, feeds, expected) if is_quantized else 0)
    is_right = error < limit or not before  # with no finding to fix, that is for `--measure` to say
    return [*cells, after, f"{error:.2g}", f"{halves} of {layers}"], is_right and (halves == layers or is_quantized)


def quantization_error(original: Path, feeds: dict, expected: list) -> float:
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(original, path := Path(folder, "quantized.onnx"))
        error = true_half.error(session(path).run(None, feeds), expected)
    print(f"quantisation alone gives an error of {error:.2g}", file=sys.stderr)
    return error


def in_order(path: Path) -> onnx.ModelProto:
    """ONNX Runtime's converter leaves the nodes unsorted, which onnx's inference cannot follow."""
    return onnxlint.fix(path, select="unsorted-nodes").model


def main() -> int:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print("| Model | Converter | Converted | Findings | After `--fix` | Error | fp16 MatMul, Gemm, Conv |")
    print("|---|---|---|---|---|---|---|")
    passed, minilm = True, from_hub("minilm.onnx")
    for original in [minilm, *from_wheel("magika"), *from_wheel("silero")]:
        source = session(original)
        feeds = feeds_of(source)
        name, expected = original.parent.name if original.stem == "model" else original.stem, source.run(None, feeds)
        converters = CONVERTERS | ({"quantize_dynamic, default": quantized_and_converted} if original == minilm else {})
        for converter, convert in converters.items():
            cells, fine = row(original, converter, convert, feeds, expected)
            print(f"| {' | '.join([name, converter, *cells])} |", flush=True)
            passed &= fine
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
