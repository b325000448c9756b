import json
from pathlib import Path

import pytest

from tests.samples import POINTER, TWO_FAULTS, UPCAST, origins, write_text, write_with_data
from tests.support import CLEAN, FAULTY, onnxlint_cli, onnxlint_json, write

KNOWN = "known.json"
ENTRY = {"path": "m.onnx", "rule": "mixed-float", "severity": "error", "fingerprint": "0"}
EXPORT = "g (float[2] x) => (float[2] y) <double val_3 = {0.5}> { y = Mul(x, val_3) }"


def record(*arguments):
    return onnxlint_cli("--write-baseline", KNOWN, *arguments)


def entries():
    return [(entry["path"], entry["origin"]) for entry in json.loads(Path(KNOWN).read_bytes())["findings"]]


def test_only_new_findings_fail_also_after_other_edits():
    write("m.onnx", FAULTY)
    assert record().status == 0
    assert onnxlint_cli("--baseline", KNOWN) == (
        0,
        "Found no new faults in 1 model.\n1 finding allowed or in the baseline.\n",
        "",
    )
    write("m.onnx", TWO_FAULTS.replace("[first] h = Mul(x,", "r = Relu(x) [renamed] h = Mul(r,"))
    write("copy.onnx", FAULTY)
    outcome = onnxlint_json("--baseline", KNOWN)
    assert (outcome.status, origins(outcome)) == (1, {"copy.onnx": ["scale"], "m.onnx": ["bias"]})


@pytest.mark.parametrize(
    ("old", "new", "is_new"),
    [
        ("{0.5}", "{1e-12}", True),
        ("Mul", "Add", True),
        ("double val_3 = {0.5}", "double[2] val_3 = {0.5, 0.5}", True),
        ("y = Mul(x,", "r = Relu(x) [named] y = Mul(r,", False),
        ("Mul(x, val_3)", "Mul(val_3, x)", False),
        ("y = Mul(x,", "h = Add(x, val_3) y = Mul(h,", False),
        ("<double val_3 = {0.5}> {", "{ val_3 = Constant<value = double {0.5}>()", False),
    ],
)
def test_a_reused_name_hides_only_the_same_fault(old, new, is_new):
    [before] = onnxlint_json(write("m.onnx", EXPORT)).files[0]["findings"]
    record()
    [after] = onnxlint_json(write("m.onnx", EXPORT.replace(old, new))).files[0]["findings"]
    assert before["fingerprint"] == after["fingerprint"]
    assert onnxlint_cli("--baseline", KNOWN).status == is_new


def test_an_entry_without_a_context_goes_by_its_fingerprint():
    [finding] = onnxlint_json(write("m.onnx", EXPORT)).files[0]["findings"]
    entry = ENTRY | {name: finding[name] for name in ("rule", "fingerprint")}
    write_text(KNOWN, json.dumps({"version": 1, "findings": [entry]}))
    assert onnxlint_cli("--baseline", KNOWN, write("m.onnx", EXPORT.replace("Mul", "Add"))).status == 0


def test_new_weights_are_the_same_fault():
    weights = EXPORT.replace("double val_3 = {0.5}", "double[2] val_3 = {1, 2}")
    record(write("m.onnx", weights))
    assert onnxlint_cli("--baseline", KNOWN, write("m.onnx", weights.replace("{1, 2}", "{3, 4}"))).status == 0


def test_it_holds_from_another_folder_and_after_a_move(monkeypatch, tmp_path):
    write("project/models/m.onnx", FAULTY)
    write_text("project/.onnxlint.yaml", "baseline: ci\\known.json")
    assert onnxlint_cli("project", "--write-baseline", "project/ci/known.json").status == 0
    Path("project").rename("moved")
    monkeypatch.chdir("moved/models")
    assert onnxlint_json().files[0]["suppressed"] == 1
    assert onnxlint_json(tmp_path / "moved/models/m.onnx").files[0]["suppressed"] == 1


def test_it_is_sorted_whatever_the_order_of_the_arguments():
    paths = [write("b.onnx", FAULTY), write("a/m.onnx", TWO_FAULTS)]
    record(*paths)
    assert entries() == [("a/m.onnx", "bias"), ("a/m.onnx", "scale"), ("b.onnx", "scale")]


def test_writing_says_how_to_use_it_until_the_config_does():
    write("m.onnx", FAULTY)
    assert "`baseline: known.json`" in record().err
    write_text(".onnxlint.yaml", f"baseline: {KNOWN}")
    assert record().err == "onnxlint: wrote 1 finding to known.json\n"


def test_writing_again_drops_what_is_fixed_or_gone_and_keeps_what_was_not_checked():
    for name in ("fixed", "gone", "other", "unfetched"):
        write(f"{name}.onnx", FAULTY)
    write("other-rule.onnx", UPCAST)
    record()
    write("fixed.onnx", CLEAN)
    Path("gone.onnx").unlink()
    write_text("unfetched.onnx", POINTER)
    assert record("--exclude=other.onnx", "--ignore=scalar-upcast").status == 2
    assert entries() == [("other-rule.onnx", "alpha"), ("other.onnx", "scale"), ("unfetched.onnx", "scale")]


def test_known_findings_are_fixed_only_with_the_baseline_turned_off():
    old, deliberate = write("old.onnx", FAULTY).read_bytes(), write("deliberate.onnx", UPCAST).read_bytes()
    write_text(".onnxlint.yaml", f"baseline: {KNOWN}\nallow: [{{rule: scalar-upcast}}]")
    record()
    assert entries() == [("old.onnx", "scale")]
    assert "add --baseline= to fix them too" in onnxlint_cli("--fix").err
    assert Path("old.onnx").read_bytes() == old
    assert "Fixed 1 finding in 1 model" in onnxlint_cli("--fix", "--baseline=").out
    assert Path("deliberate.onnx").read_bytes() == deliberate


def test_recording_unfetched_data_draws_a_warning():
    write_with_data("m.onnx", "m.onnx.data").write_text(POINTER)
    assert "the baseline now hides that m.onnx lacks its data" in record().err


def test_a_warning_that_has_become_an_error_is_new():
    write("m.onnx", UPCAST)
    record()
    write("m.onnx", UPCAST.replace("y = Cast<to = 10>(scaled)", "y = Add(scaled, x)"))
    [finding] = onnxlint_json("--baseline", KNOWN).files[0]["findings"]
    assert (finding["rule"], finding["severity"]) == ("scalar-upcast", "error")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_saved_on_windows(encoding):
    write("m.onnx", FAULTY)
    record()
    Path(KNOWN).write_bytes(Path(KNOWN).read_text().replace("\n", "\r\n").encode(encoding))
    assert onnxlint_json("--baseline", KNOWN).files[0]["suppressed"] == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "not JSON"),
        ('{\n<<<<<<< HEAD\n"version": 1', "merge conflict"),
        ("[]", "needs `version` 1"),
        ('{"version": 1, "files": []}', "list of `findings`"),
        ('{"version": 2, "findings": []}', "upgrade onnxlint"),
        ('{"version": 1, "findings": [{"path": "m.onnx"}]}', "finding 1 needs"),
        (json.dumps({"version": 1, "findings": [ENTRY | {"context": {"source": ""}}]}), "finding 1 has a `context`"),
    ],
)
@pytest.mark.parametrize("flag", ["--baseline", "--write-baseline"])
def test_another_file_is_refused_and_left_as_it_is(flag, content, cause):
    write("m.onnx", FAULTY)
    write_text(KNOWN, content)
    outcome = onnxlint_cli(flag, KNOWN)
    assert (outcome.status, Path(KNOWN).read_text()) == (2, content)
    assert f"{KNOWN}: " in outcome.err
    assert cause in outcome.err


def test_a_missing_baseline_and_a_folder_are_explained():
    write("models/m.onnx", FAULTY)
    assert "create it with --write-baseline known.json" in onnxlint_cli("--baseline", KNOWN).err
    assert "models: is not a file" in onnxlint_cli("--write-baseline", "models").err
