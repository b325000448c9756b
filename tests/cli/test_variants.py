"""The per-file keys `reference`, `tolerance` and `target`, and the files that a run must not write over."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxlint.cli import batch, pool
from onnxlint.evaluate import reference
from tests.model.support import posix_only
from tests.runtime.support import with_weights
from tests.samples import write_text, write_with_data
from tests.support import FAULTY, half, onnxlint_cli, onnxlint_json, write

FAMILY = 'reference: {"*_fp16.onnx": "*.onnx"}\n'
CONV64 = "g (double[1, 1, 3] x, double[1, 1, 2] w) => (double[1, 1, 2] y) { y = Conv(x, w) }"


def source(factor=2):
    return f"g (float[8] x) => (float[8] y) <float w = {{{factor}}}> {{ y = Mul(x, w) }}"


def variant(factor=2):
    return f"g (float16[8] x) => (float16[8] y) <float16 w = {{{half(factor)}}}> {{ y = Mul(x, w) }}"


def measured(*arguments, key="reference"):
    files = onnxlint_json("--measure", *arguments).files
    return {Path(file["path"]).as_posix(): file["measured"] and file["measured"][key] for file in files}


@pytest.fixture
def family():
    write("m.onnx", source())
    write("m_fp16.onnx", variant())
    write_text(".onnxlint.yaml", FAMILY)


@pytest.mark.parametrize(
    ("key", "model", "original"),
    [
        ('{"*_fp16.onnx": "*.onnx"}', "a/b_c_fp16.onnx", "a/b_c.onnx"),
        ('{"*_int8.onnx, *_fp16.onnx": "*.onnx"}', "m_fp16.onnx", "m.onnx"),
        ('{"**/half/*.onnx": "../full/*.onnx"}', "a/half/m.onnx", "a/full/m.onnx"),
        (r"{half/*.onnx: '..\full\*.onnx'}", "half/m.onnx", "full/m.onnx"),
        ('{"*.fp1[0-9].*.onnx": "*.*.onnx"}', "m.fp16.v2.onnx", "m.v2.onnx"),
        ('{"*_fp16.onnx": "*.onnx", "m_*": other.onnx}', "m_fp16.onnx", "other.onnx"),
        ("model.onnx", "half.onnx", "model.onnx"),
    ],
)
def test_a_variant_is_compared_with_its_source_whichever_is_named(key, model, original):
    write(model, variant())
    write(original, source())
    write_text(".onnxlint.yaml", f"reference: {key}")
    assert measured(model) == {model: str(Path(original))}
    assert measured(original) == measured() == {original: None, model: str(Path(original))}


def test_a_source_that_changes_alone_shows_its_stale_variant(family):
    write("m.onnx", source(3))
    outcome = onnxlint_cli("--measure", "m.onnx")
    assert outcome.status == 1 and "m_fp16.onnx" in outcome.out
    assert [file["path"] for file in onnxlint_json("m.onnx").files] == ["m.onnx"]


def test_a_variant_is_found_past_the_sources_own_config(monkeypatch):
    write("full/m.onnx", source())
    write("half/m.onnx", variant())
    write_text("full/.onnxlint.yaml", "")
    write_text(".onnxlint.yaml", 'reference: {half/*: "../full/*"}')
    monkeypatch.chdir("full")
    assert list(measured("m.onnx")) == ["m.onnx", "../half/m.onnx"]


def test_a_variant_that_was_not_named_is_not_fixed(family):
    faulty = write("m_fp16.onnx", FAULTY).read_bytes()
    assert onnxlint_cli("--measure", "--fix", "m.onnx").status == 1
    assert Path("m_fp16.onnx").read_bytes() == faulty


def test_flags_win_over_the_keys(family):
    write_text(".onnxlint.yaml", FAMILY + 'tolerance: {"*": 0.3, "*_fp16.onnx": 0.2}')
    assert measured("m_fp16.onnx", key="tolerance") == {"m_fp16.onnx": 0.2}
    assert measured("m_fp16.onnx", "--tolerance", "0.1", key="tolerance") == {"m_fp16.onnx": 0.1}
    assert measured("m_fp16.onnx", "--reference", write("other.onnx", source())) == {"m_fp16.onnx": "other.onnx"}


def test_the_keys_in_toml(family):
    os.remove(".onnxlint.yaml")
    write_text("pyproject.toml", '[tool.onnxlint]\ntolerance = 0.25\nreference = { "*_fp16.onnx" = "*.onnx" }')
    assert measured(key="tolerance") == {"m.onnx": None, "m_fp16.onnx": 0.25}


def test_each_file_has_its_own_targets():
    for name in ("cpu.onnx", "none.onnx", "elsewhere.onnx"):
        write(name, CONV64)
    write_text(".onnxlint.yaml", 'target: {"[cn]*": [ort-cpu], none.onnx: []}')
    assert [file["path"] for file in onnxlint_json().files if file["findings"]] == ["cpu.onnx"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('reference: {"*_fp16.onnx": "*_fp32.onnx"}', "m_fp32.onnx, does not exist"),
        ('reference: {"*_fp16.onnx": "../*.onnx"}', "outside the config's folder"),
        ('reference: {"*.onnx": "*.onnx"}', "is the model itself"),
        ('reference: {m_fp16.onnx: "*.onnx"}', "has a `*` that stands for no part"),
        ("reference: [a.onnx, b.onnx]", "takes text"),
        ("tolerance: 20%", "such as 0.2 for 20%, and not `20%`"),
        ("tolerance: 0", "above 0"),
        ('tolerance: {"*.onnx": 1,5}', "no value for `5`"),
        ('target: {"*.onnx": ort-cpu, ort-cuda}', "no value for `ort-cuda`"),
    ],
)
def test_a_wrong_key_is_an_error(family, settings, words):
    write_text(".onnxlint.yaml", settings)
    outcome = onnxlint_cli("--measure")
    assert outcome.status == 2 and ".onnxlint.yaml" in outcome.err and words in outcome.err


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        (".onnxlint.yaml", "refrence: m.onnx", "unknown key `refrence`"),
        (".onnxlint.yaml", 'reference: {"*_fp16.onnx": "*_fp32.onnx"}', "m_fp32.onnx, does not exist"),
        (".onnxlint.yml", "baseline: gone.json", "the baseline does not exist"),
        ("pyproject.toml", "[tool.onnxlint]\ntolerance = 0", "above 0"),
        ("pyproject.toml", "[tool.other]\ntolerance = 0", None),
        (".onnxlint.yaml", FAMILY + "exclude: [orphan*]", None),
    ],
)
def test_a_named_config_is_validated_and_no_model_is_checked(name, settings, words):
    for path in ("a/m.onnx", "a/m_fp16.onnx", "a/orphan_fp16.onnx", "a/own/m.onnx"):
        write(path, FAULTY)
    write_text("a/own/.onnxlint.yaml", "wrong: key")
    write_text(f"a/{name}", settings)
    outcome = onnxlint_cli("--measure", f"a/{name}")
    assert outcome.status == (2 if words else 0) and (words or "only validated") in outcome.err


@pytest.mark.parametrize("key", ["reference: {G: m.onnx}", "expect: {G: fp16}", "target: {G: []}", "tolerance: {G: 1}"])
def test_a_glob_that_matches_no_model_is_mentioned_where_all_were_seen(family, key, monkeypatch):
    write_text(".onnxlint.yaml", key.replace("G", '"*_fp16.onnx"'))
    assert onnxlint_cli().err == ""
    write_text(".onnxlint.yaml", key.replace("G", '"*-fp16.onnx"'))
    outcome = onnxlint_cli()
    assert outcome.status == 0 and f"`{key.partition(':')[0]}` glob `*-fp16.onnx` matches nothing" in outcome.err
    assert onnxlint_cli("m.onnx").err == onnxlint_cli("--quiet").err == ""
    monkeypatch.setenv("PRE_COMMIT", "1")
    assert onnxlint_cli().err == ""


@posix_only
def test_a_reference_may_not_link_out_of_the_folder():
    write("project/m_fp16.onnx", variant())
    Path("project/m.onnx").symlink_to(write("secret.onnx", source()).absolute())
    write_text("project/.onnxlint.yaml", FAMILY)
    assert "outside the config's folder" in onnxlint_cli("--measure", "project/m_fp16.onnx").err


def test_the_flag_names_a_source_among_its_variants_but_not_alone(family):
    assert measured("--reference", "m.onnx") == {"m.onnx": None, "m_fp16.onnx": "m.onnx"}
    outcome = onnxlint_cli("--reference", "m_fp16.onnx", "m_fp16.onnx")
    assert outcome.status == 2 and "is the model itself" in outcome.err


def test_a_family_stays_together_and_the_report_keeps_its_order(monkeypatch):
    names = ["x_a.onnx", "y_a.onnx", "x.onnx", "x_b.onnx", "y.onnx", "y_b.onnx"]
    for name in names:
        write(name, FAULTY)
    write_text(".onnxlint.yaml", 'reference: {"*_?.onnx": "*.onnx"}')
    sent, submit = [], pool.ProcessPoolExecutor.submit
    monkeypatch.setattr(batch, "_SERIAL_SECONDS", -1)
    monkeypatch.setattr(
        pool.ProcessPoolExecutor, "submit", lambda *given: sent.append([p for p, _ in given[2]]) or submit(*given)
    )
    assert list(measured("--jobs=2", *names)) == names
    assert sent == [["x_a.onnx", "x.onnx", "x_b.onnx"], ["y_a.onnx", "y.onnx", "y_b.onnx"]]


def test_a_source_runs_once_for_all_its_variants(monkeypatch):
    """Its weight is large enough to stay in the file."""
    text, weight = "g (float[1, 32] x) => (float[1, 32] y) { y = MatMul(x, w) }", np.eye(32, dtype=np.float32)
    write("m.onnx", with_weights(text, w=weight))
    for name in ("m_a.onnx", "m_b.onnx", "m_c.onnx"):
        write(name, with_weights(text.replace("float", "float16"), w=weight.astype(np.float16)))
    write_text(".onnxlint.yaml", 'reference: {"*_?.onnx": "*.onnx"}')
    opened, runs = [], reference.ModelRunner
    monkeypatch.setattr(reference, "ModelRunner", lambda *given: opened.append(given) or runs(*given))
    assert list(measured().values()) == [None, "m.onnx", "m.onnx", "m.onnx"]
    assert len(opened) == 1


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("flag", ["--fix-to", "--output-file", "--write-baseline"])
@pytest.mark.parametrize(
    "victim",
    ["m.onnx", "weights.bin", "m_fp16.inputs.npz", ".onnxlint.yaml", "link", "sets/test_data_set_0/input_0.pb"],
)
def test_what_a_run_reads_is_never_its_destination(flag, victim):
    write_with_data("m.onnx", "weights.bin")
    write("m_fp16.onnx", FAULTY)
    np.savez("m_fp16.inputs.npz", x=[1, 2])
    write("sets/test_data_set_0/input_0.pb", onnx.numpy_helper.from_array(np.ones(2)))
    write_text(".onnxlint.yaml", FAMILY)
    os.link("m.onnx", "link")
    before = files()
    outcome = onnxlint_cli("--inputs=sets" if "sets" in victim else "--measure", flag, victim, "m_fp16.onnx")
    assert outcome.status == 2 and f"{flag} would overwrite {victim}" in outcome.err
    assert files() == before


def test_only_a_baseline_replaces_the_baseline():
    write("m.onnx", FAULTY)
    write_text(".onnxlint.yaml", "baseline: known.json")
    assert [onnxlint_cli("--write-baseline", "known.json").status for _ in range(2)] == [0, 0]
    assert "reads as the baseline" in onnxlint_cli("--output-file", "known.json").err


def test_a_source_is_not_fixed_by_a_run_that_compares_with_it(family):
    assert onnxlint_cli("--measure", "--fix").status == 0
    faulty = write("m.onnx", source().replace("<float", "<double")).read_bytes()
    outcome = onnxlint_cli("--measure", "--fix")
    assert outcome.status == 2 and "m.onnx: was not fixed, since this run reads it as a reference" in outcome.out
    assert Path("m.onnx").read_bytes() == faulty
    assert onnxlint_cli("--fix", "m.onnx").status == 0


def test_a_source_that_does_not_load_is_blamed_and_not_the_inputs(family):
    write("m.onnx", source().replace("<float w", "<double w"))
    result = onnxlint_cli("--measure", "m.onnx")
    assert result.status == 2 and "error[folded-float64]" in result.out
    assert "m_fp16.onnx: cannot be measured: the reference m.onnx does not load, so mend that first" in result.out
