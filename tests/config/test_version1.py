"""Teams commit their config and baseline, so every release must read the files in `version1/`. Never rewrite them."""

import json
import shutil
from pathlib import Path

import pytest

from onnxlint.rules.registry import DEFAULT_RULES
from tests.config import every_rule
from tests.samples import POINTER, STALE, TWO_FAULTS, UNSAFE, UPCAST, origins, write_text
from tests.support import FAULTY, onnxlint_json, write

STORED = Path(__file__).with_name("version1")
IN_A_BRANCH = """g (bool c, float[2] x) => (float[2] y) {
    y = If(c) <
        then_branch = a () => (float[2] t) <double k = {2}> { t = Mul(x, k) },
        else_branch = b () => (float[2] e) { e = Neg(x) }>
}"""
IN_A_FUNCTION = """g (float[2] x) => (float[2] y) { y = local.F(x) }
<domain: "local", opset_import: ["": 18]>
F (a) => (b) { k = Constant<value = double {2}>() b = Mul(a, k) }"""
MODELS = {
    "models/branch.onnx": IN_A_BRANCH,
    "models/function.onnx": IN_A_FUNCTION,
    "models/mixed.onnx": "g (float16[2] x) => (float16[2] y) <float k = {2}> { y = Mul(x, k) }",
    "models/old.onnx": TWO_FAULTS,
    "models/stale.onnx": STALE,
    "models/unsafe.onnx": UNSAFE,
    "models/upcast.onnx": UPCAST,
    "models/warning.onnx": UPCAST,
    "vendor/theirs.onnx": FAULTY,
}


@pytest.mark.parametrize(("stored", "name"), [("onnxlint.yaml", ".onnxlint.yaml"), ("settings.toml", "pyproject.toml")])
def test_the_stored_files_still_mean_the_same(stored, name):
    for path, text in MODELS.items():
        write(path, text)
    write_text("models/pointer.onnx", POINTER)
    shutil.copy(STORED / stored, name)
    shutil.copy(STORED / "baseline.json", ".")
    outcome = onnxlint_json()
    assert (outcome.status, outcome.err) == (0, "")
    assert {path: found for path, found in origins(outcome).items() if found} == {"models/warning.onnx": ["alpha"]}
    suppressed = {Path(file["path"]).stem: file["suppressed"] for file in outcome.files if file["suppressed"]}
    assert suppressed == {"branch": 1, "function": 1, "old": 2, "unsafe": 1, "upcast": 1}


def test_a_baseline_of_every_default_rule_still_hides_them_all():
    every_rule.write_models()
    recorded = json.loads((STORED / "every_rule.json").read_text("utf-8"))["findings"]
    assert {entry["rule"] for entry in recorded} == DEFAULT_RULES - every_rule.LATER_RULES
    outcome = onnxlint_json("--baseline", shutil.copy(STORED / "every_rule.json", "."))
    assert (outcome.status, [file["findings"] for file in outcome.files if file["findings"]]) == (0, [])
    assert sum(file["suppressed"] for file in outcome.files) == len(recorded)


def test_a_baseline_still_hides_a_clash_whose_origin_is_now_another_operand():
    write("m.onnx", every_rule.MASK_WITHOUT_CAST)
    outcome = onnxlint_json("--baseline", shutil.copy(STORED / "other_origin.json", "."))
    assert (outcome.status, outcome.files[0]["suppressed"]) == (0, 1)
