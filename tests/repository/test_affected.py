"""Which models a change to a repository affects. None of them is checked here."""

import json
import os
from pathlib import Path

import pytest

from onnxlint.repository.baseline import DEFAULT_NAME
from onnxlint.repository.change import CommitRange, RepositoryChange, deleted_models, hook_commit_range
from onnxlint.repository.config import ConfigFinder
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.families import SourceAndVariantFinder
from onnxlint.repository.git import UntrackedFiles
from tests.programs import git
from tests.repository.family import committed
from tests.repository.trees import at, dvc_stub, files, link, needs_links, posix
from tests.samples import write_text, write_with_data

YAML = ".onnxlint.yaml"
ENTRY = {"path": "a.onnx", "rule": "mixed-float", "severity": "error", "fingerprint": "0"}
ONE_ENTRY, NO_ENTRY = (json.dumps({"version": 1, "findings": findings}) for findings in ([ENTRY], []))

pytestmark = pytest.mark.usefixtures("repository")


def change(revision="HEAD", *, is_staged=False, commits=None, untracked=None):
    return RepositoryChange(
        at(revision), ConfigFinder(None), SourceAndVariantFinder(untracked), is_staged=is_staged, commits=commits
    )


def affected(*arguments, **options):
    return posix(change(*arguments, **options).affected_models())


def edit(texts):
    for name, text in texts.items():
        os.remove(name) if text is None else write_text(name, text)


@pytest.mark.parametrize(
    ("texts", "models"),
    [
        ({"b.onnx": "new"}, ["b.onnx"]),
        ({"a.onnx": "new"}, ["a.onnx", "a_fp16.onnx"]),
        ({"a.onnx": None}, ["a_fp16.onnx"]),
        ({"b.inputs.npz": "new"}, ["b.onnx"]),
        ({"deep/w.bin": "new"}, ["deep/c.onnx"]),
        ({"d.onnx": "", "node_modules/e.onnx": "", "other.bin": "", "README.md": ""}, ["d.onnx"]),
    ],
)
def test_a_file_affects_the_models_that_depend_on_it(texts, models):
    files("a.onnx", "a_fp16.onnx", "b.onnx")
    write_with_data("deep/c.onnx", "w.bin")
    committed()
    edit(texts)
    assert affected() == models


def test_a_file_that_was_only_touched_affects_nothing():
    files("a.onnx", text="same")
    committed()
    os.utime("a.onnx", (0, 0))
    assert affected() == []


def test_a_hook_sees_the_index_and_a_range_its_commits():
    files("staged.onnx", "edited.onnx")
    start = committed()
    files("pushed.onnx")
    commits = CommitRange(start, committed())
    files("staged.onnx", "edited.onnx", "new.onnx", text="new")
    git("add", "staged.onnx")
    assert affected(is_staged=True) == ["staged.onnx"]
    assert affected(start, commits=commits) == ["pushed.onnx"]
    assert affected(untracked=UntrackedFiles()) == ["edited.onnx", "staged.onnx"]
    assert "pushed.onnx" in affected("0" * 40, commits=commits)


def test_a_staged_change_counts_though_the_working_file_is_as_it_was():
    files("a.onnx", text="old")
    committed()
    files("a.onnx", text="new")
    git("add", "a.onnx")
    files("a.onnx", text="old")
    assert affected(is_staged=True) == ["a.onnx"]


def test_a_record_of_dvc_stands_for_its_file_or_its_folder():
    write_text(".gitignore", "*.onnx")
    files("out/m.onnx", "staged.onnx")
    committed()
    dvc_stub("a.onnx", "0" * 32)
    dvc_stub("out", "0" * 32 + ".dir")
    write_text("dvc.lock", "stages: {export: {outs: [{path: staged.onnx}]}}")
    assert affected() == ["a.onnx", "out/m.onnx", "staged.onnx"]
    Path(".dvc").rename("no-project")
    assert affected() == []


@needs_links
def test_a_link_to_a_folder_is_not_searched():
    files("v2/m.onnx")
    committed()
    link("latest", "v2")
    assert affected() == []


@pytest.mark.parametrize(
    ("before", "after", "models"),
    [
        ({}, {YAML: "exclude: a.onnx", "README.md": ""}, ["a.onnx"]),
        ({YAML: "exclude: a.onnx"}, {YAML: "exclude: [a.onnx]"}, []),
        ({YAML: "exclude: a.onnx"}, {YAML: None}, ["a.onnx"]),
        ({YAML: "["}, {YAML: ""}, ["a.onnx", "b.onnx"]),
        ({}, {"pyproject.toml": "[tool.onnxlint]\nexclude = 'a.onnx'"}, ["a.onnx"]),
        ({"pyproject.toml": "[tool.onnxlint]\nexclude = 'a.onnx'"}, {"pyproject.toml": None}, ["a.onnx"]),
        ({YAML: "["}, {"pyproject.toml": "[project]", "package.json": "{}", "baseline.txt": ""}, []),
        ({DEFAULT_NAME: ONE_ENTRY}, {DEFAULT_NAME: NO_ENTRY}, ["a.onnx"]),
        ({DEFAULT_NAME: "{"}, {"package.json": "{}", "baseline.txt": ""}, []),
        ({}, {DEFAULT_NAME: ONE_ENTRY}, []),
        ({DEFAULT_NAME: ONE_ENTRY}, {DEFAULT_NAME: None}, ["a.onnx"]),
        ({YAML: "baseline: known.json", "known.json": ONE_ENTRY}, {"known.json": NO_ENTRY}, ["a.onnx"]),
    ],
)
def test_settings_affect_the_models_for_which_they_differ(before, after, models):
    files("a.onnx", "b.onnx")
    edit(before)
    committed()
    edit(after)
    assert affected() == models


def test_a_config_above_the_repository_is_the_same_in_both_versions(monkeypatch):
    write_text(YAML, "ignore: all")
    git("init", "inner")
    monkeypatch.chdir("inner")
    files("a.onnx")
    committed()
    write_text(DEFAULT_NAME, NO_ENTRY)
    assert affected() == []


def test_the_changed_configs_are_those_that_are_still_there():
    files(f"gone/{YAML}", f"same/{YAML}")
    committed()
    edit({f"gone/{YAML}": None, YAML: "", "other.yaml": ""})
    assert change().changed_configs() == [YAML]


def test_what_came_with_a_merge_was_judged_on_its_branch():
    base = committed()
    files("theirs.onnx")
    theirs = committed()
    git("reset", "--soft", base)
    files("ours.onnx")
    git("add", "ours.onnx")
    assert not change(is_staged=True).is_staged_during_merge("theirs.onnx")
    write_text(".git/MERGE_HEAD", theirs)
    hook = change(is_staged=True)
    assert hook.affected_models() == ["ours.onnx"]
    assert hook.is_staged_during_merge("theirs.onnx") and not hook.is_staged_during_merge("other.onnx")
    assert not change().is_staged_during_merge("theirs.onnx")


def test_a_model_that_has_only_left_the_index_is_not_deleted():
    files("gone.onnx", "kept.onnx", "notes")
    committed()
    git("rm", "gone.onnx", "notes")
    git("rm", "--cached", "kept.onnx")
    assert deleted_models(at()) == ["gone.onnx"]


@pytest.fixture
def hook_range(monkeypatch):
    def of(start, end):
        monkeypatch.setenv("PRE_COMMIT_FROM_REF", start)
        monkeypatch.setenv("PRE_COMMIT_TO_REF", end)
        return hook_commit_range(".")

    return of


def test_a_range_needs_both_its_ends_and_starts_where_they_parted(hook_range):
    base, other = committed(), committed()
    git("reset", base)
    files("m.onnx")
    head = committed()
    assert hook_range("", "HEAD") is hook_range(base, "") is hook_range(base, "nothing") is None
    assert hook_range(other, "HEAD") == (base, head)
    assert hook_range("0" * 40, "HEAD") == ("0" * 40, head)


def test_a_range_may_end_elsewhere_only_if_its_models_are_those_here(hook_range):
    start = committed()
    files("m.onnx", "notes")
    end = committed()
    files("notes", "later.onnx", text="new")
    committed()
    assert hook_range(start, end) == (start, end)
    files("m.onnx", text="new")
    committed()
    with pytest.raises(SettingsError, match=r"m\.onnx differs at"):
        hook_range(start, end)
    assert hook_range("0" * 40, end) == ("0" * 40, end)
