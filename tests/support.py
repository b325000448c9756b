"""Build models from ONNX text syntax, run them, and run onnxlint."""

import contextlib
import io
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

from onnxlint import cli
from onnxlint.analysis.typecheck.checker import typecheck
from onnxlint.ir.build import build_program
from onnxlint.model.model import model_from_bytes

ROOT = Path(__file__).resolve().parent.parent
COMMAND = [sys.executable, "-m", "onnxlint"]

CLEAN = "g (float[2] x) => (float[2] y) <float scale = {0.5}> { y = Mul(x, scale) }"
FAULTY = "g (float[2] x) => (float[2] y) <double scale = {0.5}> { y = Mul(x, scale) }"


def model(text, opset=18, *, ir=10, imports=None, producer=("", "")):
    """In this syntax, float16 literals are bit patterns: see `half`."""
    opsets = {"": opset, **(imports or {})}
    opsets |= {
        domain: 1 for domain in ("local", "com.microsoft", "custom") if f"{domain}." in text and domain not in opsets
    }
    listed = ", ".join(f'"{domain}": {version}' for domain, version in opsets.items())
    parsed = onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{listed}]> {text}")
    if producer[0]:
        parsed.producer_name, parsed.producer_version = producer
    return parsed


def half(number):
    return int(np.float16(number).view(np.uint16))


def typing_of(proto):
    return typecheck(build_program(model_from_bytes(proto.SerializeToString())))


def write(path, proto):
    """Save a model, or the text of one, and return its path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((model(proto) if isinstance(proto, str) else proto).SerializeToString())
    return path


def session(source):
    """An ONNX Runtime session for a path or a ModelProto."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(source, **feeds):
    """Run a model. Plain lists are converted to each input's type."""
    runner = session(source)
    dtypes = {i.name: onnx.helper.tensor_dtype_to_np_dtype(_code(i.type)) for i in runner.get_inputs()}
    return runner.run(None, {name: np.asarray(feed, dtypes.get(name)) for name, feed in feeds.items()})


def _code(runtime_type):
    return onnx.TensorProto.DataType.Value(runtime_type.removeprefix("tensor(").removesuffix(")").upper())


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def files(self):
        return json.loads(self.out)["files"]


def onnxlint_cli(*arguments):
    """The command line, in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = cli.run([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), err.getvalue())


def onnxlint_json(*arguments):
    return onnxlint_cli("--output-format", "json", *arguments)


def onnxlint_process(*arguments, **options):
    """The command line, in a process of its own."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)
