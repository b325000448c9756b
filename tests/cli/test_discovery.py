"""Which models the paths on the command line stand for."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.model.support import LFS_POINTER, git, link, put, write_external
from tests.support import CLEAN, onnxlint_cli, onnxlint_json, write


def checked(*paths):
    return [Path(file["path"]).as_posix() for file in onnxlint_json(*paths).files]


def models(*paths):
    for path in paths:
        write(path, CLEAN)


def test_folder_is_searched_in_a_stable_order_and_any_letter_case():
    models("b.onnx", "C.ONNX", "z/a.Onnx", "a/deep/m.onnx", ".hidden/m.onnx", "folder.onnx/m.onnx")
    models("m.pb", "m.json", "m.onnx.bak")
    assert checked() == ["C.ONNX", "b.onnx", ".hidden/m.onnx", "a/deep/m.onnx", "folder.onnx/m.onnx", "z/a.Onnx"]


def test_each_model_once_in_the_order_given():
    models("a.onnx", "b.onnx")
    assert checked("b.onnx", "./b.onnx", ".", os.path.abspath("a.onnx")) == ["b.onnx", "a.onnx"]


def test_glob_that_no_shell_has_expanded():
    models("b.onnx", "a.onnx", "[a].onnx", "sub/c.onnx")
    assert checked("?.onnx") == ["a.onnx", "b.onnx"]
    assert checked(os.path.join("**", "c.*")) == ["sub/c.onnx"]
    assert checked("[a].onnx") == ["[a].onnx"]
    assert onnxlint_json("x*.onnx").status == 2


def test_git_in_the_checked_folder_is_never_run(monkeypatch):
    models("m.onnx")
    for name in ("git", "git.exe"):
        put(name, b"").chmod(0o755)
    started = []
    monkeypatch.setenv("PATH", os.pathsep.join(["", os.curdir]))
    monkeypatch.setattr(subprocess, "Popen", lambda command, **_: started.append(command))
    assert (checked(), started) == (["m.onnx"], [])


def test_environments_and_node_modules_are_skipped_unless_named():
    models("m.onnx", "any-name/m.onnx", "conda/m.onnx", "web/node_modules/p/m.onnx", "lib/site-packages/m.onnx")
    models("venv/m.onnx")  # only a name: nothing marks it as an environment
    put("any-name/pyvenv.cfg", b"")
    os.mkdir("conda/conda-meta")
    assert checked() == ["m.onnx", "venv/m.onnx"]
    assert checked("any-name", "web/node_modules") == ["any-name/m.onnx", "web/node_modules/p/m.onnx"]


def test_link_to_a_folder_is_followed_only_if_named():
    models("real/m.onnx")
    link("real/loop", "real")
    link("alias", "real")
    assert (checked(), checked("alias")) == (["real/m.onnx"], ["alias/m.onnx"])


@pytest.fixture
def repository():
    git("init")
    put(".gitignore", b"build/\n*.tmp.onnx\n")
    models("new.onnx", "x.tmp.onnx", "build/m.onnx", "build/deep/m.onnx", "sub/é.tmp.onnx", "sub/m.onnx")


@pytest.mark.usefixtures("repository")
class TestGitIgnore:
    def test_ignored_files_are_skipped(self):
        assert checked() == ["new.onnx", "sub/m.onnx"]
        assert checked("sub") == ["sub/m.onnx"]

    def test_the_summary_counts_them(self):
        models("build/site-packages/m.onnx")
        assert onnxlint_cli().out == "Found no faults in 2 models.\n4 models skipped: ignored by git, and not named.\n"
        assert "\n1 model skipped" in onnxlint_cli(".", "sub", "build", "x.tmp.onnx").out

    def test_a_large_ignored_folder_is_not_walked_to_its_end(self, monkeypatch):
        monkeypatch.setattr("onnxlint.repository.search._MOST_IGNORED_NAMES", 2)
        assert "At least 3 models skipped" in onnxlint_cli().out

    def test_only_ignored_models_are_not_said_to_be_none(self):
        put(".gitignore", b"*.onnx")
        assert onnxlint_cli().out.startswith("No model was checked.\n6 models skipped")

    def test_from_a_subfolder(self, monkeypatch):
        monkeypatch.chdir("sub")
        assert checked("..") == ["../new.onnx", "../sub/m.onnx"]

    def test_tracked_file_is_checked_though_a_pattern_matches(self):
        git("add", "--force", "build/m.onnx")
        assert checked() == ["new.onnx", "build/m.onnx", "sub/m.onnx"]

    def test_named_file_or_folder_is_checked(self):
        assert checked("x.tmp.onnx") == ["x.tmp.onnx"]
        assert checked("build") == ["build/m.onnx", "build/deep/m.onnx"]
        assert checked("build/deep") == ["build/deep/m.onnx"]

    def test_nested_repository_has_its_own_patterns(self):
        git("init", "inner")
        put("inner/.gitignore", b"out/\n")
        models("inner/m.onnx", "inner/out/m.onnx")
        assert checked() == ["new.onnx", "inner/m.onnx", "sub/m.onnx"]

    def test_inside_a_hook(self, monkeypatch):
        monkeypatch.setenv("GIT_DIR", ".git")
        monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")
        assert checked("sub") == ["sub/m.onnx"]

    def test_without_git_nothing_is_ignored(self, monkeypatch):
        monkeypatch.setenv("PATH", "")
        assert checked("sub") == ["sub/m.onnx", "sub/é.tmp.onnx"]


@pytest.mark.parametrize("name", ["a.onnx.data", "a.onnx_data", "weights.bin"])
def test_data_file_stands_for_the_models_that_refer_to_it(name):
    put(f"d/{name}", write_external("d/a.onnx", name))
    write_external("d/b.onnx", f"./{name}")
    models("d/unrelated.onnx")
    put("d/broken.onnx", b"")
    assert checked(f"d/{name}") == ["d/a.onnx", "d/b.onnx"]
    assert checked("d/b.onnx", f"d/{name}") == ["d/b.onnx", "d/a.onnx"]


def test_data_file_that_is_a_dangling_link_stands_for_its_model():
    write_external("m.onnx", "m.onnx.data")
    assert checked(link("m.onnx.data", "gone")) == ["m.onnx"]


@pytest.mark.parametrize("name", ["m.onnx.data", "m.onnx_data", "m.onnx_data_1"])
def test_data_file_of_an_unreadable_model_stands_for_its_namesake(name):
    put("m.onnx", LFS_POINTER)
    assert checked(put(name, LFS_POINTER)) == ["m.onnx"]


def test_data_file_of_no_model_is_skipped_aloud():
    outcome = onnxlint_json(put("m.onnx.data", bytes(8)))
    assert (outcome.status, outcome.files) == (0, [])
    assert "m.onnx.data is skipped: no model beside it refers to it" in outcome.err
