"""Fix whole models for the CPU, and run them: `python -m benchmarks.targets.whole_fixes FOLDER`.

It takes the models of `export.py` that the CPU refuses. They do not load, so their outputs come from onnx's reference
evaluator, which computes in the file's own types.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

import onnxlint
from benchmarks.targets.fixes import session_of
from benchmarks.targets.operators import placement_of

MOST_ERROR = 0.05  # root mean square, relative to the output's own
_FREE_SIZE = 6
_VOCABULARY = 128


def _feed(value: onnx.ValueInfoProto, draw: np.random.Generator) -> np.ndarray:
    shape = [dim.dim_value or _FREE_SIZE for dim in value.type.tensor_type.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    if value.name == "mask":
        return np.ones(shape, dtype)
    return draw.integers(_VOCABULARY, size=shape) if dtype.kind == "i" else draw.normal(size=shape).astype(dtype)


def error_of(source: onnx.ModelProto, fixed: onnx.ModelProto) -> float:
    draw = np.random.default_rng(0)
    feeds = {value.name: _feed(value, draw) for value in source.graph.input}
    with np.errstate(all="ignore"):  # masked scores overflow
        expected = ReferenceEvaluator(source).run(None, feeds)[0].astype(np.float64)
    # As defaults, since ONNX Runtime takes no bfloat16 from NumPy.
    fixed.graph.initializer.extend(onnx.numpy_helper.from_array(feed, name) for name, feed in feeds.items())
    got = session_of(fixed).run(None, {})[0]
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def main(folder: Path) -> int:
    errors = []
    for path in sorted(folder.glob("*.onnx")):
        source = onnx.load(path)
        if not placement_of(source, "ort-cpu").troubles.refused:
            continue
        if (result := onnxlint.fix(source, target="ort-cpu")).ok:
            errors.append(error_of(source, result.model))
            print(f"{path.name}: loads, with an error of {errors[-1]:.2%}", flush=True)
        else:
            print(f"{path.name}: has no safe fix", flush=True)
    return int(not errors or not all(error <= MOST_ERROR for error in errors))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
