"""Does `--measure` know WebGPU's 16-bit sums? `python -m benchmarks.accuracy.inner_sums FOLDER`.

FOLDER is as for `webgpu.py`. Each op gets numbers whose sum passes float16's limit, or stalls, while its result fits.
A ConvTranspose gets more positions than float16 counts, which its stride of 8 makes up for.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import onnxlint
from benchmarks.accuracy.webgpu import TOLERANCE, environment, on_webgpu
from benchmarks.timing import print_head, print_row
from tests.differential import true_half
from tests.runtime.support import with_weights

_RANDOM = np.random.default_rng(0)
_NEAR_FIVE, _LOUD = 5 + _RANDOM.standard_normal((1, 2, 16_384)), 12 * _RANDOM.standard_normal((1, 2, 768))
_RESIDUAL = _RANDOM.uniform(30_000, 40_000, (1, 2, 768))
NODES = {
    "ReduceMean(x, last)": _NEAR_FIVE,
    "ReduceL2(x, last)": _LOUD,
    "ReduceLogSum(x, last)": _NEAR_FIVE,
    "ReduceLogSumExp(x, last)": _LOUD / 2,
    "ReduceSum(x, last)": _RANDOM.uniform(0, 1, (1, 2, 8000)),
    "Softmax(x)": 0.01 * _RANDOM.standard_normal((1, 1, 100_000)),
    "CumSum(x, axis)": _RANDOM.uniform(0, 1, (1, 1, 8000)),
    "GlobalAveragePool(x)": _NEAR_FIVE,
    "LayerNormalization(x, gain)": 30 * _LOUD,
    "com.microsoft.SkipSimplifiedLayerNormalization(x, x, gain)": _RESIDUAL,
    "com.microsoft.SkipLayerNormalization(x, x, gain)": _RESIDUAL,
    "MatMul(x, column)": _RANDOM.uniform(0, 1, (1, 2, 4096)),
    "ConvTranspose<strides = [6]>(x, taps)": _RANDOM.standard_normal((1, 2, 1000)),
    "ConvTranspose<strides = [8]>(x, taps)": _RANDOM.standard_normal((1, 2, 1000)),
}
_CONSTANTS = {
    "last": np.array([-1]),
    "axis": np.array(2),
    "gain": np.ones(768, "f2"),
    "column": np.ones((4096, 4), "f2"),
    "taps": _RANDOM.standard_normal((2, 2, 16)).astype("f2"),
}


def row(folder: Path, work: Path, node: str, x: np.ndarray) -> bool:
    constants = {name: array for name, array in _CONSTANTS.items() if f", {name}" in node}
    model = with_weights(f"g (float16{list(x.shape)} x) => (float16[A, B, C] y) {{ y = {node} }}", **constants)
    feeds = {"x": x.astype("f2")}
    np.savez(sample := work / "sample.npz", **feeds)
    right = true_half.runner(model)(feeds)

    def real_error(data: bytes) -> float:
        (work / "model.onnx").write_bytes(data)
        return max(true_half.error([found], right) for found in on_webgpu(folder, work / "model.onnx", sample))

    result, real = onnxlint.fix(model, inputs=feeds, target="ort-webgpu"), real_error(model.SerializeToString())
    emulated, after = result.measured["error_before"], real_error(result.data) if result.changed else real
    (work / "model.onnx").write_bytes(model.SerializeToString())
    is_found = fails_with_provider(folder, work / "model.onnx", sample)
    cells = (f"{real:.2g}", f"{emulated:.2g}", f"{after:.2g}" if result.changed else "", "fails" if is_found else "")
    print_row(node.partition("(")[0], *cells)
    return (real > TOLERANCE) == (emulated > TOLERANCE) == is_found and after <= TOLERANCE


def fails_with_provider(folder: Path, model: Path, sample: Path) -> bool:
    """This takes onnxruntime-ep-webgpu in onnxlint's own environment."""
    command = [sys.executable, "-m", "onnxlint", "--provider", "webgpu", "--inputs", sample, model]
    done = subprocess.run(command, env=environment(folder), capture_output=True, text=True, check=False)
    if done.returncode > 1:
        raise SystemExit(done.stderr)
    return "provider-mismatch" in done.stdout


def main(arguments: list[str]) -> int:
    if not arguments:
        raise SystemExit(__doc__)
    print_head(
        "Inner sums",
        "Op",
        "On WebGPU",
        "`--measure --target ort-webgpu`",
        "On WebGPU after `--fix`",
        "`--provider webgpu`",
    )
    with tempfile.TemporaryDirectory() as work:
        passed = [row(Path(arguments[0]).resolve(), Path(work), node, x) for node, x in NODES.items()]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
