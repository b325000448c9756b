import os
from pathlib import Path

import pytest

from tests.samples import TWO_FAULTS, UPCAST, hostile, origins, write_text
from tests.support import CLEAN, FAULTY, onnxlint_cli, onnxlint_json, write

YAML, TOML = ".onnxlint.yaml", "pyproject.toml"
IGNORING = "ignore: [folded-float64]\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (YAML, IGNORING.encode()),
        (".onnxlint.yml", IGNORING.encode()),
        (YAML, IGNORING.encode("utf-8-sig")),
        (YAML, IGNORING.encode("utf-16")),
        (YAML, b"---\r\n# why\r\nignore:\r\n  - folded-float64\r\n"),
        (YAML, b"ignore: folded-float64"),
        (YAML, b"Ignore: Folded_Float64, mixed-float"),
        (YAML, b"ignore: all\nexclude:\nallow: null"),
        (YAML, b"select: mixed-float"),
        (YAML, b'per_file_ignores: {"*.onnx": folded-float64}'),
        (YAML, b"allow: {rule: folded-float64}"),
        (TOML, b'[tool.onnxlint]\nignore = ["folded-float64"]'),
        (TOML, '[tool.onnxlint]\r\nignore = "folded-float64"\r\n'.encode("utf-8-sig")),
        (TOML, b'[[tool.onnxlint.allow]]\nrule = "folded-float64"\norigin = "scale"'),
    ],
)
def test_ways_to_write_it(name, content):
    write("faulty.onnx", FAULTY)
    Path(name).write_bytes(content)
    outcome = onnxlint_json()
    assert (outcome.status, origins(outcome), outcome.err) == (0, {"faulty.onnx": []}, "")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (YAML, b"ignroe: [mixed-float]", "unknown key `ignroe`; the nearest is `ignore`"),
        (YAML, b"ignore: [mixed-flaot]", "unknown rule `mixed-flaot`; the nearest is `mixed-float`"),
        (YAML, b"allow: [{rule: scalar-upcats}]", "the nearest is `scalar-upcast`"),
        (YAML, b"allow: [{rule: all, nodes: x}]", "the nearest is `node`"),
        (YAML, b"allow: [{node: x}]", "needs a `rule`"),
        (YAML, b"allow: [scalar-upcast]", "must be keys with values"),
        (YAML, b"allow:\n  - rule: all\n    node: #3\n", "empty `node`"),
        (YAML, b"allow:\n  - rule: all\n    node: a\n    rule: all\n", "line 4: the key `rule` is given twice"),
        (YAML, b"fail-on: error\nfail_on: warning", "given twice"),
        (YAML, b"fail-on: errors", "the nearest is `error`"),
        (YAML, b"skip-pointers: maybe", "true or false"),
        (YAML, b"per-file-ignores: [a]", "must map globs to rules"),
        (YAML, b"exclude:\n  - *.onnx", "quote a glob"),
        (YAML, b"ignore:\n\t- all", "not valid YAML: line 2"),
        (YAML, b"# caf\xe9\n", "not UTF-8"),
        (YAML, b"[" * 5000, "recursion"),
        (YAML, b"fix: true", "unknown key `fix`"),
        (YAML, b"runtime: true", "unknown key `runtime`"),
        (YAML, b"output-file: x", "unknown key `output-file`"),
        (TOML, b"[tool.onnxlint]\nselct = []", "the nearest is `select`"),
        (TOML, b"[tool.onnxlint]\nignore = all", "not valid TOML"),
        (TOML, "[tool.onnxlint]\n".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_names_the_file_and_the_cause(name, content, cause):
    write("m.onnx", CLEAN)
    Path(name).write_bytes(content)
    outcome = onnxlint_cli()
    assert (outcome.status, outcome.out) == (2, "")
    assert f"{name}: " in outcome.err
    assert cause in outcome.err


def test_the_nearest_config_applies_alone_from_any_folder(monkeypatch):
    for folder in ("plain", "own", "package"):
        write(f"{folder}/m.onnx", FAULTY)
    write_text(YAML, IGNORING)
    write_text(TOML, "[tool.onnxlint]\n")
    write_text(f"own/{YAML}", "")
    write_text(f"package/{TOML}", '[project]\ndependencies = ["onnxlint"]\n')
    assert origins(onnxlint_json()) == {"own/m.onnx": ["scale"], "package/m.onnx": [], "plain/m.onnx": []}
    monkeypatch.chdir("own")
    assert origins(onnxlint_json("../plain/m.onnx")) == {"../plain/m.onnx": []}


@pytest.mark.parametrize(
    ("config", "flags", "status"),
    [
        (IGNORING, "--isolated", 1),
        (IGNORING, "--select folded-float64", 1),
        (IGNORING, "--extend-select folded-float64", 1),
        (IGNORING, "--config other.toml", 1),
        ("select: all", "--ignore all", 0),
        (f"{IGNORING}fail-on: error\nextend-select: float64-compute", "", 0),
    ],
)
def test_flags_win(config, flags, status):
    write("m.onnx", FAULTY)
    write_text(YAML, config)
    write_text("other.toml", 'select = "folded-float64"')
    assert onnxlint_cli(*flags.split()).status == status


def test_fail_on_error_still_reports_warnings():
    write("m.onnx", UPCAST)
    write_text(YAML, "fail-on: error")
    outcome = onnxlint_json()
    assert (outcome.status, origins(outcome)) == (0, {"m.onnx": ["alpha"]})
    assert onnxlint_cli("--fail-on", "warning").status == 1


def test_no_config_can_make_a_model_load():
    write("m.onnx", "g (float[2] x) => (float[2] y) { y = com.microsoft.NoSuchOp(x) }")
    write_text(YAML, "select: [missing-kernel]")
    assert onnxlint_cli().status == 0
    write("m.onnx", "g (bool[2] c) => (bool[2] y) { y = Where(c, c, c) }")
    assert (onnxlint_cli().status, onnxlint_cli("--runtime").status) == (0, 1)


@pytest.mark.parametrize(
    ("glob", "left"),
    [
        ("old", ["new/a.onnx"]),
        ("old/", ["new/a.onnx"]),
        ("/old", ["new/a.onnx", "new/old/b.onnx"]),
        ("./old", ["new/a.onnx", "new/old/b.onnx"]),
        ("old/*.onnx", ["new/a.onnx", "new/old/b.onnx"]),
        ("old\\a.onnx", ["new/a.onnx", "new/old/b.onnx"]),
        ("**/old/**", ["new/a.onnx"]),
        ("new/**/*.onnx", ["old/a.onnx"]),
        ("a.onnx", ["new/old/b.onnx"]),
    ],
)
def test_globs_start_at_the_config_and_cover_named_files(glob, left):
    paths = [write(name, CLEAN) for name in ("new/a.onnx", "new/old/b.onnx", "old/a.onnx")]
    write_text(YAML, f"exclude: '{glob}'")
    assert list(origins(onnxlint_json(*paths))) == left


def test_a_glob_does_not_match_the_way_up(monkeypatch):
    write("m.onnx", FAULTY)
    Path("work").mkdir()
    monkeypatch.chdir("work")
    assert onnxlint_cli("--exclude", ".*", "../m.onnx").status == 1


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_globs_name_a_linked_folder_as_the_project_does(tmp_path):
    write("disk/old.onnx", FAULTY)
    write_text(f"project/{YAML}", "exclude: models/old.onnx")
    Path("project/models").symlink_to(tmp_path / "disk")
    assert onnxlint_json("project/models").files == []


@pytest.mark.parametrize(
    ("entry", "left"),
    [
        ("rule: folded-float64, origin: scale", ["bias"]),
        ("rule: folded-*, node: sec*, reason: on purpose", ["scale"]),
        ("rule: all, path: m.onnx", []),
        ("rule: all, path: other.onnx", ["scale", "bias"]),
        ("rule: mixed-float", ["scale", "bias"]),
        ("rule: all, node: first, origin: bias", ["scale", "bias"]),
    ],
)
def test_allow(entry, left):
    write("m.onnx", TWO_FAULTS)
    write_text(YAML, f"allow: [{{{entry}}}]")
    outcome = onnxlint_json()
    assert (origins(outcome), outcome.files[0]["suppressed"]) == ({"m.onnx": left}, 2 - len(left))
    assert ("matches nothing" in outcome.err) == (len(left) == 2)


@pytest.mark.parametrize("name", ["007", "no", "1e3", "null", "w[0]"])
def test_allow_takes_a_name_as_it_is_written(name):
    write("m.onnx", hostile([name, "other"]))
    write_text(YAML, f"allow:\n  - rule: all\n    origin: {name}\n")
    assert origins(onnxlint_json()) == {"m.onnx": ["other"]}


@pytest.mark.parametrize(
    ("entry", "arguments", "is_mentioned"),
    [
        ("path: a/m.onnx", ["a/m.onnx"], True),
        ("path: a/gone.onnx", ["a"], True),
        ("path: b/m.onnx", ["a"], False),
        ("path: b/m.onnx", ["a/m.onnx"], False),
        ("path: a/m.onnx", ["--ignore", "scalar-upcast"], False),
        ("path: a/m.onnx", ["--quiet"], False),
    ],
)
def test_an_idle_allowance_is_mentioned_only_by_a_run_that_can_tell(entry, arguments, is_mentioned):
    write("a/m.onnx", CLEAN)
    write("b/m.onnx", UPCAST)
    write_text(YAML, f"allow: [{{rule: scalar-upcast, {entry}}}]")
    assert ("`allow` entry 1" in onnxlint_cli(*arguments).err) == is_mentioned


def test_a_hook_does_not_judge_an_allowance_for_many_models(monkeypatch):
    monkeypatch.setenv("PRE_COMMIT", "1")
    write_text(YAML, "allow: [{rule: scalar-upcast}]")
    assert onnxlint_cli(write("m.onnx", CLEAN)) == (0, "Found no faults in 1 model.\n", "")


@pytest.mark.parametrize(
    "config", ["allow: [{rule: scalar-upcast}]", "ignore: scalar-upcast", "per-file-ignores: {m.onnx: scalar-upcast}"]
)
def test_what_is_allowed_or_ignored_is_never_fixed(config):
    before = write("m.onnx", UPCAST).read_bytes()
    write_text(YAML, config)
    assert onnxlint_cli("--fix", "--unsafe-fixes").status == 0
    assert Path("m.onnx").read_bytes() == before


@pytest.mark.parametrize(
    "table", ["", "[tool.onnxlint]\nfail-on = 'warning'\n"], ids=["as a dependency", "with settings"]
)
def test_toml_1_1_elsewhere_in_the_file(table):
    write_text(TOML, f'[project]\ndependencies = ["onnxlint"]\nurls = {{\n  home = "\\e",\n}}\n{table}')
    assert onnxlint_cli(write("m.onnx", CLEAN)) == (0, "Found no faults in 1 model.\n", "")


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [
        (TOML, '[tool.onnx-lint]\nignore = "all"', "[tool.onnx-lint] is not read; rename it to [tool.onnxlint]"),
        (TOML, '[[tool.onnx_lint.allow]]\nrule = "all"', "rename it to [tool.onnxlint]"),
        (TOML, "[tool.ONNXLint]\nnot TOML", "rename it to [tool.onnxlint]"),
        (TOML, '[onnxlint]\nignore = "all"', "rename it to [tool.onnxlint]"),
        ("onnxlint.yaml", IGNORING, "rename it to .onnxlint.yaml"),
        (".onnx-lint.yml", IGNORING, "rename it to .onnxlint.yaml"),
        ("onnxlint.toml", 'ignore = "all"', "[tool.onnxlint] in pyproject.toml"),
    ],
)
def test_settings_under_a_wrong_name_draw_one_warning(name, content, remedy):
    write("a/m.onnx", FAULTY)
    write("b/m.onnx", FAULTY)
    write_text(name, content)
    outcome = onnxlint_cli("--quiet")
    [warning] = outcome.err.splitlines()
    assert (outcome.status, name in warning, remedy in warning) == (1, True, True)
    assert onnxlint_cli("--isolated").err == ""


def test_a_named_config_may_have_any_name_but_needs_the_table():
    write("m.onnx", FAULTY)
    assert onnxlint_cli("-q", "--config", write_text("onnxlint.yaml", IGNORING)) == (0, "", "")
    assert "rename it" in onnxlint_cli("--config", write_text(TOML, "[tool.onnx-lint]")).err
    assert "has no [tool.onnxlint] table" in onnxlint_cli("--config", write_text(TOML, "[project]")).err


def test_a_table_that_yaml_replaces_draws_a_warning():
    write_text(YAML, "")
    write_text(TOML, '[tool.onnxlint]\nignore = "all"')
    assert f"since {YAML} takes its place" in onnxlint_cli(write("m.onnx", CLEAN)).err


@pytest.mark.parametrize(
    ("config", "left"),
    [
        ("exclude: a, b", ["c", "x", "x,y"]),
        ("exclude: ['a,b', c]", ["x", "x,y"]),
        ("exclude: |\n  a\n  b/*.onnx\n", ["c", "x", "x,y"]),
        ("exclude: '[a,b], c'", ["x", "x,y"]),
        ("exclude: x,y", ["a", "b", "c", "x"]),
        ("exclude: x,*", ["a", "b", "c", "x"]),
        ("per-file-ignores: {'a, b': all}", ["c", "x", "x,y"]),
    ],
)
def test_several_globs_in_one_string(config, left):
    for folder in ("a", "b", "c", "x", "x,y"):
        write(f"{folder}/m.onnx", FAULTY)
    write_text(YAML, config)
    assert [path.partition("/")[0] for path, found in origins(onnxlint_json()).items() if found] == left


@pytest.mark.parametrize(
    ("config", "flags", "warning"),
    [
        ("select: []", [], f"{YAML}: `select` is empty"),
        ("", ["--select="], "--select is empty"),
        ("ignore: all", [], ""),
    ],
)
def test_a_model_that_no_rule_looked_at_is_not_called_clean(config, flags, warning):
    write_text(YAML, config)
    outcome = onnxlint_cli(write("m.onnx", FAULTY), *flags)
    assert (outcome.status, outcome.out) == (0, "1 model not checked: no rule is selected.\n")
    assert warning in outcome.err if warning else outcome.err == ""


def test_an_empty_selection_may_be_extended():
    write_text(YAML, "select: []\nextend-select: mixed-float")
    assert onnxlint_cli(write("m.onnx", FAULTY)) == (0, "Found no faults in 1 model.\n", "")
