"""What a config's text means, and which config speaks for a model."""

import os
import re

import pytest

from onnxlint.repository.config import (
    AllowEntry,
    Config,
    ConfigFinder,
    is_config_file,
    parse_config,
    read_explicit_config,
)
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.names import parse_precision_name, parse_rule_names, parse_target_names
from onnxlint.rules.registry import RULES
from tests.repository.trees import files, posix
from tests.samples import write_text

YAML = ".onnxlint.yaml"


def config(text, path=YAML):
    return parse_config(path, text.encode())


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("", {}),
        ("select:\nbaseline: ~\ntolerance: null", {}),
        ("select: []", {"select": frozenset()}),
        ("Fail_On: ERROR", {"fail_on": "error"}),
        ("skip-pointers: Yes", {"skip_pointers": True}),
        ("skip-pointers: off", {}),
        ("exclude: a", {"exclude": ("a",)}),
        ("exclude: [a, b]", {"exclude": ("a", "b")}),
        ("baseline: ci\\known.json", {"baseline": "ci/known.json"}),
        ("expect: FP16", {"expect": ((None, "float16"),)}),
        ("target: {a: ort-cpu, b: ~}", {"targets": (("a", ("ort-cpu",)), ("b", ()))}),
        ("reference: {a: ' x\\m.onnx', b: [], c: ~}", {"references": (("a", "x/m.onnx"), ("b", None), ("c", None))}),
        ("tolerance: 0.2", {"tolerances": ((None, 0.2),)}),
        ("allow: {rule: ALL, reason: ''}", {"allow": (AllowEntry("*", None, None, None),)}),
        ("allow: [{rule: Mixed_*, path: a, node: b, origin: c}]", {"allow": (AllowEntry("mixed-*", "a", "b", "c"),)}),
    ],
)
def test_what_each_key_means(text, settings):
    assert config(text) == Config(YAML, **settings)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("measure: true", "so pass --measure instead"),
        ("ignroe: all", "the nearest is `ignore`"),
        ("ignore: all\nignore: all", "line 2: the key `ignore` is given twice"),
        ("ignore: all\nIgnore: all", "the key `ignore` is given twice"),
        ("- ignore", "must be keys with values"),
        ("exclude: [[a]]", "takes text, not a list"),
        ("per-file-ignores: all", "must map globs"),
        ("fail-on: never", "unknown `fail-on` level"),
        ("skip-pointers: maybe", "must be true or false"),
        ("target: {a: ort-cpu, ort-web}", "has no value for `ort-web`"),
        ("expect: {m: {onnx: fp16}}", "has a map for `m`"),
        *((f"tolerance: {number}", "a number above 0") for number in ("0", "-1", "inf", "nan", "20%")),
        ("allow: {node: a}", "needs a `rule`"),
        ("allow: {rule: all, path: ''}", "an empty `path`"),
        ("allow: {rule: nothing-*}", "unknown rule"),
    ],
)
def test_a_wrong_value_is_refused_with_its_cause(text, words):
    with pytest.raises(SettingsError, match=re.escape(words)):
        config(text)


@pytest.mark.parametrize(("line", "has_hint"), [("exclude: *.onnx", True), ("exclude: a: b", False)])
def test_only_a_bare_star_draws_the_advice_to_quote(line, has_hint):
    with pytest.raises(SettingsError, match="not valid YAML: line 2: ") as raised:
        config(f"ignore: all\n{line}")
    assert ("quote a glob" in str(raised.value)) == has_hint


@pytest.mark.parametrize(
    ("path", "text", "level"),
    [
        ("pyproject.toml", "[tool.onnxlint]\nfail-on = 'error'", "error"),
        ("pyproject.toml", "another tool's mistake", None),
        ("pyproject.toml", "[tool.pdm]\nneeds = ['onnxlint']", None),
        ("pyproject.toml", "tool = ['onnxlint']", None),
        ("own.toml", "fail-on = 'error'", "error"),
        ("own.TOML", "[tool.onnxlint]\nfail-on = 'error'", "error"),
    ],
)
def test_only_a_shared_toml_file_needs_the_table(path, text, level):
    found = config(text, path)
    assert (found and found.fail_on) == level


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", False),
        ("select: mixed-float", False),
        ("select: []", True),
        ("select: []\nextend-select: mixed-float", False),
        ("select: []\nexpect: fp16", False),
        ("select: []\ntarget: {a: ~, b: ort-cpu}", False),
        ("select: []\ntarget: {a: ~}", True),
    ],
)
def test_an_empty_selection_checks_nothing_unless_another_key_asks_for_rules(text, expected):
    assert config(text).selects_no_rules == expected


def test_the_last_glob_that_matches_decides():
    found = config("tolerance: {'*.onnx': 0.1, 'q/*': 0.5}\nexpect: fp16\nexclude: [a, b]")
    assert [found.value_for_path(found.tolerances, path) for path in ("m.onnx", "q/m.onnx", "m.txt")] == [
        0.1,
        0.5,
        None,
    ]
    assert found.value_for_path(found.expect, "m.onnx") == "float16"
    assert found.per_file_globs == [("tolerance", "*.onnx"), ("tolerance", "q/*")]
    assert (found.excludes("b/m.onnx"), found.excludes("c/m.onnx")) == (True, False)


@pytest.mark.parametrize(
    "text",
    [
        "exclude: @",
        "per-file-ignores: {@: all}",
        "allow: {rule: all, path: @}",
        "expect: {@: fp16}",
        "reference: {@: ~}",
    ],
)
@pytest.mark.parametrize("glob", ["m.onnx", "other.onnx"])
def test_a_models_settings_change_only_by_the_globs_that_match_it(text, glob):
    is_same = config(text.replace("@", glob)).comparable_settings_for("m.onnx") == config("").comparable_settings_for(
        "m.onnx"
    )
    assert is_same == (glob == "other.onnx")


def test_an_allowance_with_no_path_is_among_the_settings_of_every_model():
    general, own = config("allow: {rule: all}"), config("allow: {rule: all, path: m.onnx}")
    assert general.comparable_settings_for("m.onnx") == own.comparable_settings_for("m.onnx")


@pytest.mark.parametrize(
    ("pattern", "node", "expected"),
    [(None, None, True), ("*", None, False), ("a*", "ab", True), ("a[0]", "a[0]", True), ("a*", "ba", False)],
)
def test_an_allowance_covers_a_name_or_what_its_glob_matches(pattern, node, expected):
    assert AllowEntry("*", None, pattern, None).matches_finding("mixed-float", node, "x") == expected


def test_each_config_above_a_model_is_found_from_the_nearest_up():
    files(YAML, f"a/b/{YAML}")
    found = list(ConfigFinder(None).enclosing_configs("a/b/c/m.onnx"))
    assert posix(each.path for each in found[:2]) == [f"a/b/{YAML}", YAML]
    assert found[2:] == [Config()]


def test_a_named_config_takes_the_place_of_all_others():
    files(YAML, f"a/{YAML}")
    fixed = config("ignore: all", "a/own.yaml")
    assert list(ConfigFinder(None, fixed).enclosing_configs("a/m.onnx")) == [fixed]


@pytest.mark.parametrize(
    ("fixed", "earlier", "level"),
    [
        (None, b"fail-on: error", "error"),
        (Config(), b"fail-on: error", "warning"),
        (Config("own.yaml"), b"fail-on: error", "error"),
        (Config("own.yaml", fail_on="error"), None, "warning"),
        (Config("own.yaml", fail_on="error"), b"fail-on: [", "warning"),
        (Config("pyproject.toml", fail_on="error"), b"", "warning"),
    ],
)
def test_an_earlier_version_of_the_settings_comes_from_the_same_files(fixed, earlier, level):
    finder = ConfigFinder(None, fixed).copy_with_file_reader(
        lambda path: b"fail-on: error" if fixed and YAML in path else earlier
    )
    assert finder.config_for_model("m.onnx").fail_on == level


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        ({}, None),
        ({YAML: "", "onnxlint.yaml": ""}, None),
        ({YAML: "", "pyproject.toml": "[tool.ruff]"}, None),
        ({"pyproject.toml": "[tool.onnxlint]"}, None),
        ({YAML: "", "pyproject.toml": "[tool.onnxlint]"}, f"since {YAML} takes its place"),
        ({"pyproject.toml": "[tool.onnx-lint]"}, "rename it to [tool.onnxlint]"),
        ({"onnxlint.yaml": ""}, f"rename it to {YAML}, or"),
        ({"onnxlint.toml": ""}, "in pyproject.toml, or"),
    ],
)
def test_settings_that_are_not_read_are_mentioned_once(texts, words):
    for name, text in texts.items():
        write_text(name, text)
    warnings = []
    finder = ConfigFinder(warnings.append)
    assert finder.config_for_model("a/m.onnx") == finder.config_for_model("b/m.onnx")
    assert [words in warning for warning in warnings] == ([True] if words else [])


@pytest.mark.parametrize(("text", "count"), [("[tool.onnxlint]", 0), ("[project]", 1)])
def test_a_named_file_without_settings_draws_a_warning(text, count):
    warnings = []
    assert read_explicit_config(str(write_text("pyproject.toml", text)), warnings.append) == Config("pyproject.toml")
    assert len(warnings) == count


def test_a_config_file_exists_and_has_one_of_the_names():
    files(YAML, "other.yaml")
    assert list(map(is_config_file, [os.path.abspath(YAML), "other.yaml", "pyproject.toml"])) == [True, False, False]


def test_names_are_read_as_people_write_them():
    assert parse_rule_names([" Mixed_Float,, scalar-upcast "]) == {"mixed-float", "scalar-upcast"}
    assert parse_rule_names(["ALL"]) == set(RULES)
    assert parse_target_names(["ORT_CPU, opset@15 ort-cpu@1.17"]) == ("ort-cpu", "opset@15", "ort-cpu@1.17")
    assert parse_precision_name(" Half ") == "float16"


@pytest.mark.parametrize(
    ("read", "name", "words"),
    [
        (parse_rule_names, ["mixed"], "unknown rule"),
        (parse_target_names, ["ort-gpu"], "unknown target"),
        (parse_target_names, ["ort-cpu@new"], "the target `ort-cpu@new` "),
        (parse_precision_name, "float15", "the nearest is `float16`"),
    ],
)
def test_an_unknown_name_is_refused(read, name, words):
    with pytest.raises(SettingsError, match=words):
        read(name)
