import dataclasses
import gc
import inspect
import os
import pickle
from pathlib import Path

import onnx
import onnx_ir
import pytest

import onnxlint
from tests.samples import POINTER, UNSAFE, UPCAST, layers, write_text, write_with_data
from tests.support import CLEAN, FAULTY, model, onnxlint_cli, onnxlint_json, run, write

FORMS = {
    "str": str,
    "Path": Path,
    "bytes": Path.read_bytes,
    "bytearray": lambda path: bytearray(path.read_bytes()),
    "memoryview": lambda path: memoryview(path.read_bytes()),
    "ModelProto": onnx.load,
}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_public_names():
    released = ["Finding", "FixResult", "ModelError", "Result", "__version__", "check", "fix"]
    assert onnxlint.__all__ == sorted([*released, "convert"])
    shared = {
        "model",
        "select",
        "extend_select",
        "ignore",
        "runtime",
        "measure",
        "inputs",
        "reference",
        "tolerance",
        "provider",
        "custom_ops",
        "against",
        "expect",
        "target",
        "config",
        "path",
    }
    assert set(inspect.signature(onnxlint.check).parameters) == shared
    assert set(inspect.signature(onnxlint.fix).parameters) == shared | {"unsafe", "retype_outputs"}
    checked, fixed = onnxlint.check(model(CLEAN)), onnxlint.fix(model(CLEAN))
    assert public(checked) == {"findings", "unchecked_nodes", "ok", "measured", "changes", "checks"}
    assert public(fixed) - public(checked) == {"changed", "verified", "not_verified", "data", "model", "conversion"}


def test_a_finding_has_the_fields_of_the_json_report():
    path = write("m.onnx", FAULTY)
    [finding], [reported] = onnxlint.check(path).findings, onnxlint_json(path).files[0]["findings"]
    assert public(finding) == set(reported) - {"fix_dropped"}
    assert (finding.rule, finding.origin, finding.op, finding.fix) == ("folded-float64", "scale", "Mul", "safe")
    assert finding.fingerprint == reported["fingerprint"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        finding.fixed = True


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_checked_and_fixed_and_left_as_it_was(form):
    path = write("m.onnx", FAULTY)
    before, given = path.read_bytes(), FORMS[form](path)
    assert not onnxlint.check(given).ok
    result = onnxlint.fix(given)
    assert (result.ok, result.changed, [finding.fixed for finding in result.findings]) == (True, True, [True])
    assert run(result.model, x=[2, 4])[0].tolist() == [1, 2]
    assert (given, path.read_bytes(), os.listdir()) == (FORMS[form](path), before, ["m.onnx"])


def test_it_gives_what_the_command_line_gives():
    path = write("m.onnx", UPCAST)
    assert f"{onnxlint.check(path)}\n" == onnxlint_cli(path).out
    result = onnxlint.fix(path)
    [file] = onnxlint_json("--fix", path).files
    assert (result.data, list(result.verified)) == (path.read_bytes(), file["verified"])


def test_a_clean_model_comes_back_as_it_was():
    data = model(CLEAN).SerializeToString()
    result = onnxlint.fix(data)
    assert (result.ok, result.changed, result.findings, result.data) == (True, False, (), data)


def test_unsafe_fixes_are_opt_in():
    assert not onnxlint.fix(model(UNSAFE)).changed
    assert run(onnxlint.fix(model(UNSAFE), unsafe=True).model, n=[1, 2], x=[0.5, 0.5])[0].tolist() == [1.5, 2.5]


@pytest.mark.parametrize(
    ("options", "is_ok"),
    [
        ({"ignore": ["scalar-upcast"]}, True),
        ({"ignore": "scalar-upcast"}, True),
        ({"select": iter(["mixed-float"])}, True),
        ({"select": [], "extend_select": ["scalar-upcast"]}, False),
        ({"select": "all"}, False),
    ],
)
def test_rule_selection(options, is_ok):
    assert onnxlint.check(model(UPCAST), **options).ok is is_ok


def test_no_config_is_read():
    write_text(".onnxlint.yaml", "ignore: all")
    assert not onnxlint.check(write("m.onnx", FAULTY)).ok


def test_a_model_with_external_data_keeps_pointing_at_it():
    write_with_data("m.onnx", "m.onnx.data", scale="double")
    Path("fixed.onnx").write_bytes(onnxlint.fix("m.onnx").data)
    assert run("fixed.onnx", x=[2] * 64)[0].tolist() == list(range(64))
    assert onnxlint.fix(onnx.load("m.onnx", load_external_data=False)).ok


@pytest.mark.parametrize("function", [onnxlint.check, onnxlint.fix])
@pytest.mark.parametrize(
    ("given", "options", "error", "message"),
    [
        ("gone.onnx", {}, onnxlint.ModelError, "gone.onnx: does not exist"),
        (b"", {}, onnxlint.ModelError, "is empty"),
        (POINTER.encode(), {}, onnxlint.ModelError, "Git LFS pointer"),
        (onnx.GraphProto(), {}, TypeError, "not GraphProto"),
        (model(CLEAN), {"ignore": ["mixed-flaot"]}, ValueError, "the nearest is `mixed-float`"),
        (model(CLEAN), {"select": ["missing-kernel"]}, ValueError, "needs runtime=True"),
    ],
)
def test_errors(function, given, options, error, message):
    with pytest.raises(error, match=message):
        function(given, **options)
    assert gc.isenabled()


def test_a_result_can_cross_processes():
    result = onnxlint.fix(model(FAULTY))
    assert pickle.loads(pickle.dumps(result)) == result


def test_a_result_is_true_only_if_it_is_ok():
    assert onnxlint.check(model(CLEAN))
    assert not onnxlint.check(model(FAULTY))
    assert not onnxlint.check(model(UPCAST))
    assert onnxlint.fix(model(FAULTY))
    assert not onnxlint.fix(model(UNSAFE))


def test_what_exporters_return_is_taken():
    class Program:  # as `torch.onnx.ONNXProgram`, which is too large a dependency for a test
        model_proto = property(lambda self: model(FAULTY))

    for exported in (onnx_ir.from_proto(model(FAULTY)), Program()):
        assert not onnxlint.check(exported)
        assert onnxlint.check(onnxlint.fix(exported).model)


def test_the_repositorys_config_is_read_only_if_asked_for():
    write_text(".onnxlint.yaml", "allow: [{rule: folded-float64, path: models/a.onnx}]\nexclude: old")
    path, faulty = write("models/a.onnx", FAULTY), model(FAULTY)
    assert onnxlint.fix(path).changed
    assert not onnxlint.fix(path, config=True).changed
    assert not onnxlint.fix(faulty, config=".onnxlint.yaml", path=path).changed
    assert not onnxlint.fix(faulty, config=True, path="old/a.onnx").changed
    assert onnxlint.fix(faulty, config=True, path="models/b.onnx").changed


def test_the_configs_baseline_and_expectation_apply():
    path = write("m.onnx", layers("float", 1))
    write_text(".onnxlint.yaml", "expect: float16")
    assert [finding.rule for finding in onnxlint.check(path, config=True).findings] == ["unexpected-precision"]
    onnxlint_cli("--write-baseline", "known.json")
    write_text(".onnxlint.yaml", "expect: float16\nbaseline: known.json")
    assert onnxlint.check(path, config=True)


def test_a_bad_config_is_a_value_error():
    with pytest.raises(ValueError, match=r"missing\.yaml"):
        onnxlint.check(model(CLEAN), config="missing.yaml")
