"""`--changed`: the models that a change to the repository affects, and the version that they are compared with."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxlint.repository import git as git_module
from tests.programs import git
from tests.repository.family import GATE, NAMES, as_hook, changed, committed, export, export_all, rules_of, staged
from tests.samples import POINTER, UPCAST, write_text, write_with_data
from tests.support import CLEAN, FAULTY, onnxlint_cli, write

ALL_PASS = {name: [] for name in NAMES}
RENAMED = {" y": " out"}


def test_a_commit_of_no_model_checks_none(store):
    write("old.onnx", FAULTY)
    committed()
    write_text("README.md", "words")
    write_text("notes.bin", "words")
    os.utime("old.onnx", (1, 1))  # git can no longer tell by its date that it is the same
    assert changed() == staged() == {}
    assert as_hook() == (0, "The change leaves no model to check.\n", "")
    assert changed("old.onnx") == {"old.onnx": ["folded-float64"]}


@pytest.mark.parametrize("data", ["m.onnx.data", "weights.bin"])
@pytest.mark.parametrize("flags", [[], ["--cached"]])
def test_a_deleted_data_file(store, data, flags):
    write_with_data("a/m.onnx", data)
    committed()
    git("rm", *flags, f"a/{data}")
    assert rules_of(as_hook("--output-format=json")) == {"a/m.onnx": ["external-data"]}


def test_a_sample_stands_for_its_model_and_the_variants(family):
    np.savez("m.inputs.npz", ids=np.ones((2, 4), np.int64))
    assert staged() == ALL_PASS
    committed()
    git("rm", "m.inputs.npz")
    assert staged() == ALL_PASS


def test_a_hook_uses_no_sample_that_the_commit_leaves_behind(family):
    np.savez("m.inputs.npz", ids=np.ones((2, 4), np.int64))
    np.savez("m_fp16.inputs.npz", wrong=np.ones(3))
    export_all(checkpoint=1)
    git("add", "*.onnx", "m.inputs.npz")
    outcome = as_hook()
    assert outcome.status == 0 and "Run on m.inputs.npz" in outcome.out
    assert outcome.err.count("the sample m_fp16.inputs.npz is not used") == 1
    assert onnxlint_cli(*GATE).status == 2  # by hand, the working tree is judged
    write_text(".gitignore", "m_fp16.inputs.npz")
    assert as_hook().status == 2  # and an ignored sample is meant to stay on this machine


def test_a_hook_judges_only_what_is_committed(store):
    export("m.onnx")
    export("m_fp16.onnx", checkpoint=1)
    assert staged("m.onnx") == {"m.onnx": []}
    assert changed()["m_fp16.onnx"] == ["reference-mismatch"]
    git("rm", "--cached", "m.onnx")
    assert staged("m_fp16.onnx") == {"m_fp16.onnx": []}
    write_text(".onnxlint.yaml", "reference: {m_fp16.onnx: m.onnx}")
    outcome = as_hook()
    assert outcome.status == 2 and "m.onnx, is neither tracked nor ignored" in outcome.err


@pytest.mark.parametrize(
    ("settings", "affected"),
    [
        ("# only a remark\nexclude: [old.onnx]", []),
        ("exclude: [old.onnx]\ntolerance: {'*_int8.onnx': 0.4}", ["m_int8.onnx"]),
        ("exclude: [old.onnx]\nallow: [{rule: all, path: m.onnx}]", ["m.onnx", "m_fp16.onnx", "m_int8.onnx"]),
        ("", ["old.onnx"]),
        (None, ["old.onnx"]),
    ],
)
def test_a_changed_config_checks_the_models_that_it_affects(family, settings, affected):
    write("old.onnx", FAULTY)
    write_text(".onnxlint.yaml", "exclude: [old.onnx]")
    committed()
    os.remove(".onnxlint.yaml") if settings is None else write_text(".onnxlint.yaml", settings)
    assert list(staged()) == affected


def test_a_baseline_that_loses_an_entry_checks_that_model(family):
    write("old.onnx", UPCAST)
    onnxlint_cli("--accept")
    committed()
    git("rm", ".onnxlint-baseline.json")
    assert staged() == {"old.onnx": ["scalar-upcast"]}


def test_a_range_starts_where_its_ends_parted(family):
    git("checkout", "-b", "topic")
    export("m.onnx", opset=19)
    committed()
    git("checkout", "main")
    export_all(edits=RENAMED)
    committed()
    git("checkout", "topic")
    assert staged() == {}
    assert staged(PRE_COMMIT_FROM_REF="main", PRE_COMMIT_TO_REF="HEAD") == ALL_PASS | {"m.onnx": ["opset-raised"]}
    git("branch", "words", git("commit-tree", "-p", family, "-m", "No model", f"{family}^{{tree}}").stdout.strip())
    assert staged(PRE_COMMIT_FROM_REF=family, PRE_COMMIT_TO_REF="words") == {}
    outcome = as_hook(PRE_COMMIT_FROM_REF=family, PRE_COMMIT_TO_REF="main")
    assert outcome.status == 2 and "differs at main, which is not checked out" in outcome.err


def test_a_merge_is_judged_only_for_what_neither_parent_has(store):
    export("m.onnx")
    export("other.onnx")
    committed()
    git("checkout", "-b", "topic")
    export("other.onnx", edits=RENAMED)
    export("m_fp16.onnx")
    write("old.onnx", FAULTY)
    committed()
    git("checkout", "main")
    export("m.onnx", checkpoint=1)
    committed()
    git("merge", "--no-commit", "topic")
    outcome = as_hook("--output-format=json", "other.onnx", "old.onnx", "m_fp16.onnx")
    assert rules_of(outcome) == {"m_fp16.onnx": ["reference-mismatch"]}
    assert changed("other.onnx")["other.onnx"] == []


def test_it_sees_the_whole_repository_from_any_folder(family, monkeypatch):
    export("m_int8.onnx", checkpoint=1)
    os.mkdir("docs")
    monkeypatch.chdir("docs")
    assert changed() == {"../m_int8.onnx": ["reference-mismatch"]}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--changed"], "--changed needs --against"),
        (["--changed", "--against", "HEAD"], "not a git repository"),
        (["--changed", "--against", "m.onnx"], "--changed needs a revision"),
    ],
)
def test_bad_usage(plain_git, flags, words):
    write("m.onnx", CLEAN)
    outcome = onnxlint_cli(*flags)
    assert outcome.status == 2 and words in outcome.err


def test_moving_more_models_asks_git_no_more_often(store, monkeypatch):
    run, counts = git_module.run, []
    for count in (2, 12):
        for number in range(count):
            export(f"old{count}/m{number}.onnx", checkpoint=number)
        committed()
        git("mv", f"old{count}", f"new{count}")
        calls = []
        monkeypatch.setattr(git_module, "run", lambda *a, calls=calls, **k: calls.append(a) or run(*a, **k))
        assert onnxlint_cli("--against", "HEAD", "--changed", "--jobs=1").out.endswith(f": {count} unchanged.\n")
        counts.append(len(calls))
    assert counts[0] == counts[1]


def test_advice_names_the_real_remote(repository):
    git("remote", "add", "hub", "https://example.invalid/models")
    write_text("m.onnx", POINTER)
    committed()
    write("m.onnx", CLEAN)
    assert "`git lfs fetch hub " in onnxlint_cli("--against", "HEAD").out


@pytest.mark.parametrize("start", [0, 1], ids=["after the version", "in the first line"])
def test_a_pointer_with_a_merge_conflict_is_never_skipped(start):
    version, _, rest = POINTER.partition("\n")
    sides = f"<<<<<<< HEAD\n{POINTER if start else rest}=======\n{rest}>>>>>>> topic\n"
    write_text("m.onnx", sides if start else f"{version}\n{sides}")
    outcome = onnxlint_cli("--skip-pointers")
    assert outcome.status == 2 and "pointer with a merge conflict" in outcome.out


@pytest.mark.parametrize("path", ["v1/m.onnx", "x/v1/m.onnx", "v1/y/m.onnx", "x/v1/y/m.onnx"])
def test_each_double_star_may_stand_for_no_folder(path):
    write(path, FAULTY)
    assert onnxlint_cli("--exclude", "**/v1/**/*.onnx").status == 0
    shutil.move(path, Path("m.onnx"))
    assert onnxlint_cli("--exclude", "**/v1/**/*.onnx").status == 1


def test_a_data_file_in_a_subfolder_stands_for_its_model(repository):
    Path("a/weights").mkdir(parents=True)
    write_with_data("a/m.onnx", "w.bin").rename("a/weights/w.bin")
    proto = onnx.load("a/m.onnx", load_external_data=False)
    proto.graph.initializer[-1].external_data[0].value = "weights/w.bin"
    write("a/m.onnx", proto)
    committed()
    Path("a/weights/w.bin").write_bytes(bytes(256))
    assert staged() == {"a/m.onnx": []}
