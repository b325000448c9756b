"""The ways to name a target, and what a check for one may import."""

import subprocess
import sys

import pytest
from onnx import TensorProto

import onnxlint
from onnxlint.analysis.targets import registry
from tests.samples import write_text
from tests.support import ROOT, model, onnxlint_cli, onnxlint_json, write

MIN = "g (int16[4] x) => (int16[4] y) <int16 cap = {300}> { y = Min(x, cap) }"
SCRIPT = """
import sys
from onnxlint import cli
status = cli.run(["--target", *sys.argv[1:]])
print(status, *{"numpy", "onnx", "onnxruntime"} & set(sys.modules), file=sys.stderr)
"""


def targets_in(outcome):
    return [finding["message"].split()[0] for finding in outcome.files[0]["findings"]]


def test_the_flag_takes_a_list_and_wins_over_the_config():
    path = write("m.onnx", MIN)
    write_text(".onnxlint.yaml", "target: ort-cuda")
    assert targets_in(onnxlint_json(path)) == ["ort-cuda"]
    assert targets_in(onnxlint_json("--target", "ort-cpu,ort-web", path)) == ["ort-cpu", "ort-web"]
    assert [finding.rule for finding in onnxlint.check(path, config=True).findings] == ["target-unsupported"]


def test_an_unknown_name_gets_the_nearest():
    path, hint = write("m.onnx", MIN), "the nearest is `ort-webgpu`"
    with pytest.raises(ValueError, match=hint):
        onnxlint.check(path, target="webgpu")
    by_flag = onnxlint_cli("--target", "webgpu", path)
    write_text(".onnxlint.yaml", "target: webgpu")
    assert [(each.status, hint in each.err) for each in (by_flag, onnxlint_cli(path))] == [(2, True)] * 2


@pytest.mark.parametrize("target", ["ort-webgpu", ",".join(registry.NAMES)])
def test_a_check_with_findings_imports_no_heavy_library(target):
    # No type keeps IsNaN on WebGPU, which is no reason to try the weights in each.
    source = model("g (bfloat16[64] x) => (bool[64] y) { h = MatMul(x, w)  y = IsNaN(h) }", 20)
    source.graph.initializer.add(name="w", data_type=TensorProto.BFLOAT16, dims=[64, 64], raw_data=bytes(64 * 64 * 2))
    command = [sys.executable, "-c", SCRIPT, target, write("m.onnx", source).resolve()]
    assert subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stderr.split() == ["1"]
