"""Targets with a version, and libraries of custom ops."""

from pathlib import Path

import onnx
import onnxruntime
import pytest

import onnxlint
from onnxlint.analysis.targets.registry import NAMES, load
from onnxlint.analysis.targets.versions import NEWEST_RELEASES, version_limits_of_target
from tests.support import CLEAN, model, onnxlint_cli, onnxlint_json, run, session, write


def findings(proto, target):
    return [(finding.message, finding.fix) for finding in onnxlint.check(proto, target=[target]).findings]


@pytest.mark.parametrize(
    ("target", "opset", "ir", "expected"),
    [
        ("ort-cpu@1.16", 19, 9, []),
        ("ort-cpu@1.16.3", 20, 9, [("ONNX Runtime 1.16.3 loads up to opset 19, and the model has 20", None)]),
        ("ort-web@1.17", 20, 10, [("ONNX Runtime 1.17 loads up to IR version 9, and the model has 10", "safe")]),
        ("ort-cpu@1.19", 21, 10, []),
        ("opset@15", 15, 10, []),
        ("opset@15", 16, 8, [("a runtime for opset 15 loads up to opset 15, and the model has 16", None)]),
    ],
)
def test_a_version_bounds_the_ir_version_and_the_opset(target, opset, ir, expected):
    assert findings(model(CLEAN, opset, ir=ir), target) == expected


def test_the_ir_version_is_lowered_for_the_oldest_target_and_an_unused_import_is_dropped():
    proto = model(CLEAN, ir=11, imports={"ai.onnx.ml": 5})
    fixed = onnxlint.fix(proto, target=["ort-cpu@1.20", "ort-web@1.16"]).model
    assert (fixed.ir_version, [entry.domain for entry in fixed.opset_import]) == (9, [""])
    assert run(fixed, x=[2, 4])[0].tolist() == [1, 2]


def test_the_ir_version_stays_if_the_model_needs_it():
    proto = model(CLEAN, 19)
    proto.graph.initializer.append(onnx.helper.make_tensor("packed", onnx.TensorProto.INT4, [2], [1, 2]))
    result = onnxlint.fix(proto, target=["ort-cpu@1.17"])
    assert not result.changed and "int4, which IR version 9 lacks" in str(result)


@pytest.mark.parametrize(
    "target", ["ort-cpu@", "ort-cpu@new", "ort-cpu@1", "ort-cpu@1.9", "opset", "opset@0", "opset@1.5", "tensorrt@10"]
)
def test_a_bad_version_is_exit_2(target):
    outcome = onnxlint_cli("--target", target, write("m.onnx", CLEAN))
    assert outcome.status == 2 and target in outcome.err


def test_a_version_past_the_table_takes_the_last_row_and_says_so():
    outcome = onnxlint_json("--target", "ort-cpu@2.0", write("m.onnx", CLEAN))
    (check,) = (check for check in outcome.files[0]["checks"] if check["name"] == "target")
    assert (outcome.status, check["status"]) == (0, "passed") and "the limits of 1.32 were used" in check["reason"]
    assert "newer" in onnxlint_cli("--target", "ort-cpu@2.0", "m.onnx").out


@pytest.mark.parametrize(("target", "release", "opset"), [("ort-web", "1.31", 26), ("ort-cpu", "1.32", 28)])
def test_a_target_with_no_version_refuses_what_its_newest_release_does(target, release, opset):
    assert findings(model(CLEAN, opset), target) == []
    message = f"{target} {release}, the newest release that is known, loads up to opset {opset}, and the model has 29"
    assert findings(model(CLEAN, 29), target) == [(message, None)]
    assert len(onnxlint.check(model(CLEAN, 29), target=[target, f"{target}@1.17"]).findings) == 2  # IR and opset


@pytest.mark.parametrize("target", [name for name in NAMES if name.startswith("ort-")])
def test_the_newest_release_is_that_of_the_stored_table(target):
    assert f" {NEWEST_RELEASES[target]}." in load(target).version


def test_the_installed_runtime_loads_what_its_row_allows():
    ceiling = version_limits_of_target(f"ort-cpu@{onnxruntime.__version__}")
    assert session(model(CLEAN, ceiling.opsets[""], ir=ceiling.ir_version)).get_inputs()[0].name == "x"


@pytest.mark.parametrize(("exists", "words"), [(False, "there is no such file"), (True, "does not load")])
def test_a_library_that_is_missing_or_does_not_load_is_exit_2(exists, words):
    if exists:
        Path("ops.so").write_text("no library")
    outcome = onnxlint_cli("--measure", "--custom-ops", "ops.so", write("m.onnx", CLEAN))
    assert outcome.status == 2 and "the library ops.so" in outcome.err and words in outcome.err


def test_an_unknown_op_comes_with_the_flag():
    result = onnxlint.check(model("g (float[2] x) => (float[2] y) { y = custom.Op(x) }"), runtime=True, measure=True)
    assert [finding.rule for finding in result.findings] == ["missing-kernel"] and "--custom-ops" in str(result)


def test_a_whole_file_without_an_opset_import_is_not_called_truncated():
    proto = model(CLEAN)
    proto.ClearField("opset_import")
    outcome = onnxlint_cli(write("m.onnx", proto))
    words = " ".join((outcome.out + outcome.err).split())
    assert outcome.status == 2 and "has no opset import" in words and "truncated" not in words


@pytest.mark.parametrize(("main", "function"), [(16, 15), (15, 16)])
def test_the_highest_import_counts_be_it_the_models_or_a_functions(main, function):
    text = f"""g (float[2] x) => (float[2] y) {{ y = local.F(x) }}
        <domain: "local", opset_import: ["": {function}]> F (a) => (b) {{ b = Neg(a) }}"""
    message = "a runtime for opset 15 loads up to opset 15, and the model has 16"
    assert findings(model(text, main), "opset@15") == [(message, None)]
