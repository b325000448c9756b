"""Which models a folder, a data file or a sample stands for."""

import os
from pathlib import Path

import pytest

from onnxlint.repository.discovery import DataFileIndex, find_models
from onnxlint.repository.search import (
    ModelFinder,
    is_model_dvc_file,
    is_outside_env_and_tool_folders,
    models_in_folder,
    models_in_git_ignored_paths,
)
from tests.programs import git
from tests.repository.trees import dvc_stub, files, link, needs_links, posix
from tests.samples import write_text, write_with_data


def searched(root="."):
    finder = ModelFinder(root)
    return posix(finder.find_all()), posix(finder.skipped)


def test_a_folders_models_are_its_onnx_files_fetched_or_not():
    files("b.ONNX", "a.onnx.dvc", "notes.txt", "folder.onnx/inner.onnx", "folder.onnx.dvc", "data.dvc")
    assert models_in_folder("") == ["a.onnx", "b.ONNX"]
    assert posix(models_in_folder("folder.onnx")) == ["folder.onnx/inner.onnx"]
    assert models_in_folder("gone") == []
    assert searched() == (["a.onnx", "b.ONNX", "folder.onnx/inner.onnx"], [])
    assert list(map(is_model_dvc_file, ["a.onnx.dvc", "a.onnx", "data.dvc"])) == [True, False, False]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("m.onnx", True), ("a/b/m.onnx", True), ("a/node_modules/m.onnx", False), ("env/lib/m.onnx", False)],
)
def test_environments_and_the_folders_of_tools_are_not_searched(name, expected):
    files(name, "env/pyvenv.cfg")
    assert is_outside_env_and_tool_folders(".", name) == expected
    assert searched() == ([name] * expected, [])


def test_an_ignored_folder_is_searched_only_if_it_is_named(repository):
    write_text(".gitignore", "out/\nold.onnx")
    files("m.onnx", "old.onnx", "out/a.onnx")
    assert searched() == (["m.onnx"], ["out", "old.onnx"])
    assert searched("out") == (["out/a.onnx"], [])


@pytest.mark.parametrize("options", [[], ["--separate-git-dir=store"]], ids=["a clone", "as a submodule has it"])
def test_an_inner_repository_ignores_its_own_files(plain_git, options):
    git("init", *options, "inner")
    write_text("inner/.gitignore", "old.onnx")
    files("inner/m.onnx", "inner/old.onnx")
    assert searched() == (["inner/m.onnx"], ["inner/old.onnx"])


def test_an_ignored_folder_is_entered_only_for_what_dvc_tracks_in_it(repository):
    write_text(".gitignore", "out/\nall/")
    files("out/m.onnx", "out/other.onnx", "all/deep/m.onnx")
    dvc_stub("all", "0" * 32)
    write_text("dvc.lock", "stages: {export: {outs: [{path: out/m.onnx}]}}")
    assert searched() == (["all/deep/m.onnx", "out/m.onnx"], ["out/other.onnx"])


def test_ignored_models_are_counted_at_any_depth_but_not_in_environments():
    files("old.onnx", "out/a.onnx", "out/notes.txt", "out/deep/b.onnx", "out/node_modules/c.onnx")
    models, is_exact = models_in_git_ignored_paths(["old.onnx", "out"])
    assert (posix(models), is_exact) == (["old.onnx", "out/a.onnx", "out/deep/b.onnx"], True)


def test_the_count_gives_up_on_a_data_set():
    files("out/deep/m.onnx")
    for number in range(100):
        Path(f"out/{number}.png").touch()
    assert models_in_git_ignored_paths(["out"] * 50)[1]
    assert models_in_git_ignored_paths(["out"] * 200) == ([], False)


@needs_links
def test_the_count_follows_no_link():
    files("disk/m.onnx")
    link("out", "disk")
    assert models_in_git_ignored_paths(["out"]) == ([], True)


@pytest.mark.parametrize(
    ("path", "models", "words"),
    [
        ("a", ["a/m.onnx"], None),
        ("b.onnx.dvc", ["b.onnx"], None),
        ("gone.onnx.data", ["gone.onnx.data"], None),
        ("a/weights.bin", ["a/m.onnx"], None),
        ("a/model.bin", ["a/model.bin"], None),
        ("a/m.inputs.npz", ["a/m.onnx"], None),
        ("a/m.inputs.npz.dvc", ["a/m.onnx"], None),
        ("a/n.inputs.npz", [], "no model beside it has its name"),
        ("a/m.onnx_data", ["a/m.onnx"], None),
        ("a/n.onnx_data", [], "no model beside it refers to it"),
    ],
)
def test_what_a_path_stands_for(path, models, words):
    write_with_data("a/m.onnx", "weights.bin")
    files(
        "b.onnx.dvc",
        "a/model.bin",
        "a/m.inputs.npz",
        "a/m.inputs.npz.dvc",
        "a/n.inputs.npz",
        "a/m.onnx_data",
        "a/n.onnx_data",
    )
    told = []
    assert posix(find_models([path], told.append).models) == models
    assert [words in message for message in told] == ([True] if words else [])


@pytest.mark.parametrize("name", ["w.onnx", "w.onnxtxt"])
def test_a_file_with_a_models_name_stands_for_itself_even_if_it_is_used_as_data(name):
    write_with_data("m.onnx", name)
    assert find_models([name], print).models == [name]


def test_an_ignored_model_that_is_named_too_is_not_counted_as_left_out(repository):
    write_text(".gitignore", "*.onnx")
    files("a.onnx", "b.onnx")
    assert find_models([".", "a.onnx"], print) == (["a.onnx"], (1, True))


def test_the_users_of_a_data_file_are_looked_for_only_so_far_up():
    write_with_data("a/m.onnx", "w.bin")
    Path("a/m.onnx").write_bytes(Path("a/m.onnx").read_bytes().replace(b"w.bin", b"b/c/w"))
    users, path = DataFileIndex(), os.path.normpath("a/b/c/w")
    assert [posix(users.models_using(path, levels)) for levels in (0, 1, 2, 2)] == [[], [], ["a/m.onnx"], ["a/m.onnx"]]
    files("notes")
    assert users.models_using("notes") == []
