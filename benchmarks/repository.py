"""The review gate's verdicts on MiniLM's variants, and what a commit costs: `python -m benchmarks.repository`.

It needs MiniLM from the accuracy benchmarks. Times are processor time, with that of git and the workers.
"""

import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import optimize_model

from benchmarks.accuracy.workloads import MINILM
from benchmarks.published import FOLDER, from_hub
from benchmarks.timing import ONNXLINT, Command, Method, alternate, print_head, print_row, python

GATE = [*ONNXLINT, "--measure", "--runtime", "--against", "HEAD", "--changed"]
_TIMED = ("fp16", "int8", "uint8", "q4", "q4f16")
_LOAD_AND_RUN = """
import glob, numpy, onnxruntime
for path in glob.glob("*.onnx"):
    onnxruntime.InferenceSession(path).run(None, dict(numpy.load("model.inputs.npz")))
"""


def _half(source: Path, path: Path) -> None:
    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(keep_io_types=True, use_symbolic_shape_infer=False)
    model.save_model_to_file(str(path))


def _four_bits(quantizer: Callable[..., object], source: Path, path: Path) -> None:
    made = quantizer(onnx.load(source))
    made.process()
    made.model.save_model_to_file(str(path))


def _four_bits_and_half(source: Path, path: Path) -> None:
    MAKERS["q4"](source, path)
    _half(path, path)


def _optimized(source: Path, path: Path) -> None:
    optimize_model(str(source), "bert", num_heads=12, hidden_size=384, opt_level=0).save_model_to_file(str(path))


MAKERS: dict[str, Callable[[Path, Path], None]] = {
    "fp16": _half,
    "int8": partial(quantize_dynamic, weight_type=QuantType.QInt8),
    "uint8": partial(quantize_dynamic, weight_type=QuantType.QUInt8),
    "q4": partial(_four_bits, partial(MatMulNBitsQuantizer, block_size=32, is_symmetric=True)),
    "q4f16": _four_bits_and_half,
    "bnb4": partial(_four_bits, partial(MatMulBnb4Quantizer, quant_type=MatMulBnb4Quantizer.NF4, block_size=64)),
    "optimized": _optimized,
    "quantized": lambda _, path: shutil.copyfile(from_hub("minilm-quantized.onnx"), path),
}


def _git(*arguments: str) -> None:
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid", "-c", "core.compression=0"]
    subprocess.run(["git", *identity, *arguments], check=True, stdout=subprocess.DEVNULL)


def _commit() -> None:
    _git("add", "--all")
    _git("commit", "--allow-empty", "--message=Change")


def _family(suffixes: tuple[str, ...]) -> None:
    """Stage MiniLM, its sample and its variants, which are made on first use."""
    for suffix in suffixes:
        if not (made := FOLDER / "family" / f"model_{suffix}.onnx").exists():
            made.parent.mkdir(exist_ok=True)
            MAKERS[suffix](MINILM.source, unfinished := made.with_name("unfinished.onnx"))
            unfinished.rename(made)
        shutil.copy2(made, made.name)
    shutil.copy2(MINILM.source, "model.onnx")
    shutil.copy2(MINILM.sample, "model.inputs.npz")
    _git("add", "--all")


def _retrain(share: float) -> None:
    model, random = onnx.load("model.onnx"), np.random.default_rng(0)
    for tensor in (tensor for tensor in model.graph.initializer if len(tensor.dims) == 2):
        weight = onnx.numpy_helper.to_array(tensor)
        if weight.dtype == np.float32:
            tensor.raw_data = (weight + share * weight.std() * random.standard_normal(weight.shape, "f4")).tobytes()
    onnx.save(model, "model.onnx")


def _verdicts() -> dict[str, str]:
    report = json.loads(subprocess.run([*GATE, "--output-format=json"], stdout=subprocess.PIPE, check=False).stdout)
    found = {file["path"]: file["error"] or {each["rule"] for each in file["findings"]} for file in report["files"]}
    return {path: ", ".join(sorted(rules)) if isinstance(rules, set) else rules for path, rules in found.items()}


def staleness() -> bool:
    """With no config, fresh variants have to pass, and each has to be stopped once the source has moved by 1%."""
    _family(tuple(MAKERS))
    fresh = _verdicts()
    _commit()
    _retrain(0.01)
    stale = _verdicts()
    print_head("MiniLM's variants, with no config", "Model", "Fresh", "The source's weights moved by 1%")
    for path in fresh:
        print_row(path, fresh[path] or "passes", stale.get(path) or "passes")
    variants = [path for path in fresh if path != "model.onnx"]
    return not any(fresh.values()) and all("reference-mismatch" in stale.get(path, "") for path in variants)


def _ratio(name: str, command: Command, other: Command, most: float, repeats: int) -> bool:
    own, theirs = alternate({"own": command, "other": other}, Method(repeats, 60, by_processor=True)).values()
    ratio = own.seconds / theirs.seconds
    print_row(
        name, f"{own.seconds:.2f} s", f"{theirs.seconds:.2f} s", f"{ratio:.1f}", f"{most}{' (MISSED)' * (ratio > most)}"
    )
    return ratio <= most


def _small_models(folder: str, count: int) -> None:
    os.makedirs(folder)
    for number in range(count):
        graph = f"g (float[2] x) => (float[2] y) <float w = {{{number}}}> {{ y = Mul(x, w) }}"
        onnx.save(
            onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {graph}'), f"{folder}/m{number}.onnx"
        )


def other_commit() -> bool:
    _small_models("models", 100)
    _commit()
    Path("README.md").write_text("Words.\n")
    _git("add", "--all")
    return _ratio("A commit of no model, against a plain check of one", GATE, [*ONNXLINT, "models/m0.onnx"], 2, 15)


def five_variants() -> bool:
    _family(_TIMED)
    return _ratio("MiniLM and five variants, against loading and running each", GATE, python(_LOAD_AND_RUN), 3, 3)


def moves() -> bool:
    commands = []
    for count in (500, 50):
        _git("init", "--quiet", str(count))
        with chdir(str(count)):
            _small_models("old", count)
            _commit()
            _git("mv", "old", "new")
        commands.append([*ONNXLINT, "--against", "HEAD", "--jobs", "1", f"{count}/new"])
    return _ratio("Moving 500 models, against 50", *commands, 12, 3)


def main() -> int:
    logging.disable(logging.WARNING)
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1"}
    results = []
    for part in (staleness, other_commit, five_variants, moves):
        if part is other_commit:
            print_head("What a commit costs", "Workload", "The gate", "The other", "Ratio", "At most")
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            _git("init", "--quiet")
            _commit()
            results.append(part())
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
