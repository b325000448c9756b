"""Variants that are found by name, and those that are stale, orphaned, or of no use to their source's callers."""

import shlex
import shutil
from pathlib import Path

import onnx
import pytest

import onnxlint
from onnxlint.repository.families import guess_source_model_paths
from tests.model.support import posix_only
from tests.programs import git
from tests.repository.family import GATE, NAMES, changed, committed, export, export_all, rules_of, staged
from tests.samples import POINTER, write_text
from tests.support import model, onnxlint_cli, onnxlint_json, write

STALE = {"m.onnx": [], "m_fp16.onnx": ["reference-mismatch"], "m_int8.onnx": ["reference-mismatch"]}
KEY = 'reference: {"*_fp16.onnx": "*.onnx", "*_int8.onnx": "*.onnx"}\n'


def measured(*arguments):
    return rules_of(onnxlint_json("--measure", *arguments))


@pytest.mark.parametrize(
    "suffix", ["_fp16", ".int8", "-uint8", "_q4f16", "_bnb4", "_O3", "_qint8_avx512_vnni", "_optimized_quantized"]
)
def test_the_suffixes_of_variants(suffix):
    assert "a_b.onnx" in guess_source_model_paths(f"a_b{suffix}.onnx")


@pytest.mark.parametrize("name", ["m_half.onnx", "m_fp32.onnx", "mfp16.onnx", "_fp16.onnx", "m_o1.onnx", "m_q40.onnx"])
def test_names_that_say_nothing_of_a_source(name):
    assert list(guess_source_model_paths(name)) == []


@pytest.mark.parametrize("source", ["m.onnx", "m_fp32.onnx", "m.fp32.onnx"])
def test_a_variant_needs_no_config_for_the_command_or_the_api(source):
    export(source, checkpoint=1)
    export("m_fp16.onnx")
    assert measured(source) == {source: [], "m_fp16.onnx": ["reference-mismatch"]}
    assert [each.rule for each in onnxlint.check("m_fp16.onnx", measure=True).findings] == ["reference-mismatch"]
    assert onnxlint_cli().status == 0


def test_the_key_wins_and_an_empty_list_unpairs():
    export_all()
    export("m.onnx", checkpoint=1)
    export("first.onnx")
    write_text(".onnxlint.yaml", "reference: {m_fp16.onnx: first.onnx, m_int8.onnx: []}")
    assert not any(measured().values())


@pytest.mark.parametrize(
    "change",
    [{"checkpoint": 1}, {"nudge": 0.02}, {"edits": {"Tanh": "Softsign"}}],
    ids=["retrained", "trained on", "another op"],
)
def test_a_variant_that_is_left_behind(store, change):
    export_all()
    write_text(".onnxlint.yaml", "tolerance: 5")
    committed()
    export("m.onnx", **change)
    assert staged() == STALE
    export_all(**change)
    assert not any(staged().values())


def test_a_source_may_change_in_name_or_catch_up_with_its_variants(family):
    proto = onnx.load("m.onnx")
    proto.graph.node[0].name = "first"
    write("m.onnx", proto)
    assert staged() == {name: [] for name in NAMES}
    export("m.onnx", edits={"Tanh": "Softsign"})
    committed()
    export("m.onnx")
    assert staged() == {name: [] for name in NAMES}


def test_the_advised_conversion_ends_the_mismatch(repository):
    export("my models/m.onnx", checkpoint=1)
    export("my models/m_fp16.onnx")
    [command] = (part for part in onnxlint_cli("--measure").out.split("`") if "--convert" in part)
    assert onnxlint_cli(*shlex.split(command)[1:]).status == 0
    assert not any(measured().values())


@pytest.mark.parametrize("edits", [{"batch": "1"}, {" y": " out"}, {"ids": "tokens"}, {"int64": "int32"}], ids=str)
def test_a_variant_has_to_serve_its_sources_callers(edits):
    export("a/m.onnx")
    export("a/m_fp16.onnx", edits=edits)
    write_text(".onnxlint.yaml", "")
    [file] = onnxlint_json("--measure", "a/m_fp16.onnx").files
    [finding] = file["findings"]
    assert finding["rule"] == "interface-changed" and file["error"] is None
    assert {check["name"]: check["status"] for check in file["checks"]}["reference"] == "failed"
    entry = finding["notes"][-1].split("`")[1]
    assert "path: /a/m_fp16.onnx" in entry
    write_text(".onnxlint.yaml", f"allow: [{entry}]")
    assert onnxlint_cli("--measure").status == 0


def test_a_pair_that_cannot_be_run_has_its_weights_compared():
    unknown = {"Tanh": "custom.Step"}
    export("m.onnx", edits=unknown)
    export("m_int8.onnx", edits=unknown)
    assert measured("m_int8.onnx") == {"m_int8.onnx": []}
    for change in ({"nudge": 0.02}, {"checkpoint": 1}):
        export("m.onnx", edits=unknown, **change)
        assert measured("m_int8.onnx") == {"m_int8.onnx": ["reference-mismatch"]}


def test_a_namesake_that_cannot_be_read_is_no_error_and_no_pass():
    write_text("m.onnx", POINTER)
    export("m_fp16.onnx")
    outcome = onnxlint_cli("--measure", "m_fp16.onnx")
    assert outcome.status == 0 and "skipped: reference" in outcome.out and "git lfs pull" in outcome.out
    assert onnxlint_json("--measure", "m_fp16.onnx").files[0]["measured"]["reference"] is None


@pytest.mark.parametrize("settings", ["", KEY], ids=["by name", "by key"])
@pytest.mark.parametrize(
    ("change", "orphans"),
    [
        (lambda: git("rm", "m.onnx"), NAMES[1:]),
        (lambda: git("mv", "m.onnx", "n.onnx"), NAMES[1:]),
        (lambda: shutil.copy("m_fp16.onnx", "m.onnx"), NAMES[1:]),
        (lambda: shutil.copy("m.onnx", "m_fp16.onnx"), ["m_fp16.onnx"]),
        (lambda: git("rm", *NAMES), []),
        (lambda: [git("mv", name, f"new_{name}") for name in NAMES], []),
    ],
    ids=["deleted", "renamed", "written over", "copied from", "all deleted", "all renamed"],
)
def test_orphans(store, settings, change, orphans):
    export_all()
    write_text(".onnxlint.yaml", settings)
    committed()
    change()
    assert [name for name, rules in staged().items() if "orphaned-variant" in rules] == list(orphans)


def test_a_variant_that_never_had_a_source_is_silent(repository):
    export("m_fp16.onnx")
    assert changed() == {"m_fp16.onnx": []}
    committed()
    export("m_fp16.onnx", checkpoint=1)
    assert changed() == {"m_fp16.onnx": []}


def test_a_name_does_not_keep_a_source_from_being_fixed():
    write("m.onnx", "g (float[8] x) => (float[8] y) <double w = {2}> { y = Mul(x, w) }")
    write("m_fp16.onnx", "g (float16[8] x) => (float16[8] y) <float16 w = {16384}> { y = Mul(x, w) }")
    assert onnxlint_cli("--measure", "--fix").status == 0
    assert onnxlint.check("m.onnx").ok


def test_a_conversion_takes_the_settings_of_its_destination():
    export("m.onnx")
    write_text("out/.onnxlint.yaml", "tolerance: {m_fp16.onnx: 0.02}\nreference: nowhere.onnx")
    [file] = onnxlint_json("--convert", "float16", "--fix-to", "out/m_fp16.onnx", "m.onnx").files
    assert file["measured"]["tolerance"] == 0.02


def test_the_model_and_the_report_never_share_a_path():
    outcome = onnxlint_cli("--fix-to", "out", "--output-file", "./out", export("m.onnx"))
    assert outcome.status == 2 and "both name" in outcome.err and not Path("out").exists()


@pytest.mark.parametrize(
    ("old", "new", "fires"),
    [
        ('strings = ["no", "yes"]', 'strings = ["no", "yes"]', False),
        ('strings = ["no", "yes"]', 'strings = ["yes", "no"]', True),
        ("int64s = [0, 1]", "int64s = [1, 2]", True),
    ],
)
def test_class_labels_are_part_of_the_interface(old, new, fires):
    def classifier(labels):
        key = "string" if "strings" in labels else "int64"
        text = f"g (float[n, 2] p) => (seq(map({key}, float)) y) {{ y = ai.onnx.ml.ZipMap<classlabels_{labels}>(p) }}"
        return model(text, imports={"ai.onnx.ml": 1})

    findings = onnxlint.check(classifier(new), against=classifier(old)).findings
    assert [finding.origin for finding in findings] == ["class labels"] * fires


def test_the_random_numbers_of_a_source_are_no_move(repository):
    noisy = {"h = MatMul(e, w)": "p = MatMul(e, w) n = RandomNormalLike(p) h = Add(p, n)"}
    export("m.onnx", edits=noisy)
    export("m_fp16.onnx", edits=noisy)
    committed()
    export("m.onnx", edits=noisy | {"g (": "again ("})
    assert staged() == {"m.onnx": [], "m_fp16.onnx": []}


@posix_only
def test_a_namesake_that_links_out_of_the_folder_is_no_source():
    export("models/m_fp16.onnx")
    Path("models/m.onnx").symlink_to(export("other/m.onnx", checkpoint=1).resolve())
    assert measured("models/m_fp16.onnx") == {"models/m_fp16.onnx": []}


def test_the_table_fits_the_terminal_and_keeps_paths_whole(repository):
    folder = "models/sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2/onnx/"
    export_all(folder)
    committed()
    export(f"{folder}m.onnx", checkpoint=1, opset=19)
    git("mv", folder, f"{folder[:-1]}-exports")
    out = onnxlint_cli(*GATE).out
    table = out[out.index("\nmodel  ") :].split("\n\n")[0].split("\nRun on")[0].splitlines()
    assert max(map(len, table)) <= 120 and "FAILED" in "".join(table)
    assert f"{folder[:-1]}-exports/m_fp16.onnx" in table
