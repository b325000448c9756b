"""How globs and relative paths name files."""

import os

import pytest

from onnxlint.repository.errors import SettingsError
from onnxlint.repository.paths import is_inside, matches_any_glob, read_settings_file, relative_to, wildcard_captures
from tests.repository.trees import files, link, needs_links


@pytest.mark.parametrize(
    ("glob", "path", "expected"),
    [
        ("m.onnx", "a/b/m.onnx", True),
        ("b", "a/b/m.onnx", True),
        ("a/b", "a/b/m.onnx", True),
        ("/b", "a/b/m.onnx", False),
        ("b/m.onnx", "a/b/m.onnx", False),
        ("*.onnx", "m.onnx.data", False),
        ("*.onnx", "m.onnx", True),
        ("m[1].onnx", "m[1].onnx", True),
        ("m[1].onnx", "m1.onnx", True),
        ("**/a/**/b/**/m.onnx", "a/x/b/m.onnx", True),
        ("**/a/**/b/**/m.onnx", "a/x/m.onnx", False),
        (".*", ".cache/m.onnx", True),
        (".*", "../m.onnx", False),
        ("*.onnx", "../m.onnx", True),
        ("*/m.onnx", "../m.onnx", True),
        ("../*.onnx", "../m.onnx", True),
        ("x, m.onnx", "m.onnx", True),
        ("x\nm.onnx", "m.onnx", True),
        ("x, y", "m.onnx", False),
        ("[x,y].onnx", "y.onnx", True),
    ],
)
def test_a_glob_names_a_file_or_a_folder_above_it(glob, path, expected):
    assert matches_any_glob(glob, path, ".") == expected


def test_only_an_absolute_glob_is_read_from_outside_the_configs_folder(tmp_path):
    assert matches_any_glob(str(tmp_path / "project/*.onnx"), "project/m.onnx", "project")
    assert not matches_any_glob("project/*.onnx", "project/m.onnx", "project")


def test_a_comma_in_the_name_of_a_file_parts_no_globs():
    assert matches_any_glob("a,b", "b/m.onnx", ".")
    files("a,b/m.onnx")
    assert not matches_any_glob("a,b", "b/m.onnx", ".")


@pytest.mark.parametrize(
    ("glob", "path", "parts"),
    [
        ("*_fp16.onnx", "a/net_fp16.onnx", ("net",)),
        ("a/b/*-*.onnx", "a/b/net-small.onnx", ("net", "small")),
        ("a/n*.onnx, b/*t.onnx", "b/net.onnx", ("ne",)),
        ("*[*].onnx", "net*.onnx", ("net",)),
        ("a*", "all/net.onnx", ()),
        ("b/*.onnx", "a/net.onnx", ()),
    ],
)
def test_a_star_stands_for_a_part_of_the_files_own_name(glob, path, parts):
    assert wildcard_captures(glob, path, ".") == parts


@pytest.mark.parametrize(
    ("path", "expected"), [("a", True), ("a/b", True), ("a/..b", True), ("ab", False), (".", False)]
)
def test_what_lies_inside_a_folder(path, expected):
    assert is_inside("a", path) == expected


@needs_links
@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("project/latest/m.onnx", "v2/m.onnx"),
        ("project/mounted/m.onnx", "mounted/m.onnx"),
        ("shortcut/m.onnx", "v2/m.onnx"),
        ("other/m.onnx", "../disk/m.onnx"),
    ],
)
def test_a_linked_folder_is_resolved_unless_only_its_name_lies_in_the_project(path, name):
    files("project/v2/m.onnx", "disk/m.onnx")
    for source, target in {
        "project/latest": "project/v2",
        "project/mounted": "disk",
        "shortcut": "project/v2",
        "other": "disk",
    }.items():
        link(source, os.path.abspath(target))
    assert relative_to("project", path) == name


def test_a_file_that_cannot_be_read_is_named():
    with pytest.raises(SettingsError, match=r"gone\.yaml: cannot be read"):
        read_settings_file("gone.yaml")
