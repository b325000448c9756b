"""What DVC's own files say is tracked, and where its cache is."""

import os
import sys
from pathlib import Path

import pytest

from onnxlint.repository import dvc
from tests.programs import git
from tests.repository.trees import dvc_folder, dvc_stages, dvc_stub, files, in_dvc_cache, posix
from tests.samples import write_text

A, B, C = (letter * 32 for letter in "abc")


def records():
    """Those of the folder as it is now."""
    texts = {path.as_posix(): path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    return dvc.DvcTrackingRecords(lambda name: texts.get(name, b""), list(filter(dvc.is_lock_file, texts)))


def checksums(*names):
    return [records().recorded_md5(".", name) for name in names]


def test_a_file_is_there_if_it_exists_or_would_be_pulled():
    files("a.onnx", "b.onnx.dvc")
    assert list(map(dvc.exists_or_is_unfetched, ["a.onnx", "b.onnx", "c.onnx"])) == [True, True, False]


def test_only_a_dvc_project_tracks_files(repository):
    files("a/m.onnx.dvc", "b/out/n.onnx")
    write_text("b/dvc.lock", "stages: {export: {outs: [{path: out/n.onnx}, {md5: '0'}]}}")
    assert dvc.tracked_paths("a") == set()
    files(".dvc/config")
    assert sorted(posix(dvc.tracked_paths("a"))) == ["a/m.onnx", "b/out/n.onnx"]


def test_the_working_trees_records_take_in_the_locks_that_git_tracks(repository):
    dvc_stages("out", "m.onnx", {"small": A})
    git("add", "dvc.lock")
    assert dvc.DvcTrackingRecords.from_working_tree(".").recorded_md5(".", "out/m.onnx") == A


def test_a_project_outside_git_tracks_nothing(plain_git):
    dvc_stub("m.onnx", A)
    assert dvc.tracked_paths(".") == set()
    assert dvc.DvcTrackingRecords.from_working_tree(".").recorded_md5(".", "m.onnx") == A


def test_a_checksum_comes_from_the_files_own_record_or_from_its_folders_listing():
    dvc_stub("a/m[1].onnx", A)
    dvc_folder("out", {"deep/m.onnx": B})
    assert checksums("a/m[1].onnx", "a/m1.onnx", "out/deep/m.onnx", "out/m.onnx") == [A, None, B, None]


def test_a_folder_whose_listing_is_not_cached_has_no_checksums():
    dvc_stub("out", f"{A}.dir")
    with pytest.raises(dvc.MissingFolderListingError):
        checksums("out/m.onnx")


@pytest.mark.parametrize(
    ("wdir", "path", "name", "expected"),
    [
        ("out", "m.onnx", "out/m.onnx", A),
        ("out", "m.onnx", "other/m.onnx", None),
        ("out/v${n}", "m.onnx", "out/v2/m.onnx", A),
        ("out/v${n}", "m.onnx", "out/w2/m.onnx", None),
        ("${root}", "m.onnx", "a/b/m.onnx", A),
        ("${root}", "m.onnx", "m.onnx", A),
        ("stages", "../m.onnx", "m.onnx", A),
    ],
)
def test_a_stages_outputs_start_at_its_folder(wdir, path, name, expected):
    dvc_stages(wdir, path, {"small": A})
    assert checksums(name) == [expected]


@pytest.mark.parametrize(("wdir", "glob"), [("stages", "m.onnx"), ("${root}", "**/../m.onnx")])
def test_a_step_up_is_resolved_only_from_a_folder_that_is_known(wdir, glob):
    dvc_stages(wdir, "../m.onnx", {"small": A})
    [output] = dvc.parse_stage_outputs(Path("dvc.yaml").read_bytes(), Path("dvc.lock").read_bytes())
    assert output.glob.replace(os.sep, "/") == glob


def test_the_stages_of_a_foreach_are_told_apart_by_their_item():
    dvc_stages("out/${item}", "m.onnx", {"small": A, "large": B})
    assert checksums("out/small/m.onnx", "out/large/m.onnx") == [A, B]
    with pytest.raises(dvc.AmbiguousStageError):
        checksums("out/other/m.onnx")
    dvc_stages("out/${item}", "m.onnx", {"small": A, "large": A})
    assert checksums("out/other/m.onnx") == [A]


@pytest.mark.parametrize("text", ["outs: [", "- a list", "outs: [text]"])
def test_a_damaged_record_lists_nothing(text):
    assert dvc.parse_dvc_file_outputs(text.encode()) == []


def test_a_folders_record_changes_only_the_files_whose_checksums_differ():
    dvc_folder("out", {"same": A, "edited": A, "gone": A})
    earlier = records()
    dvc_folder("out", {"same": A, "edited": B, "new": C})
    assert dvc.files_with_changed_checksums(".", ".", "out.dvc", earlier) == {"out/edited", "out/gone", "out/new"}
    dvc_stub("out", f"{A}.dir")
    assert "out" in dvc.files_with_changed_checksums(".", ".", "out.dvc", earlier)


@pytest.mark.parametrize(
    ("wdir", "changed"), [("out/${item}", {"out/small/m.onnx"}), ("unfetched", {"unfetched/m.onnx"}), ("..", set())]
)
def test_a_lock_changes_the_outputs_that_lie_in_the_repository(wdir, changed):
    files("out/small/m.onnx")
    dvc_stages(wdir, "m.onnx", {"small": in_dvc_cache(b"[ ]")})  # content that could pass for a folder's listing
    earlier = records()
    dvc_stages(wdir, "m.onnx", {"small": in_dvc_cache(b"[]")})
    assert dvc.files_with_changed_checksums(".", ".", "dvc.lock", earlier) == changed


@pytest.mark.parametrize("cache", [".dvc/cache/files/md5", ".dvc/cache"], ids=["DVC 3", "DVC 2"])
def test_the_cache_gives_only_what_a_checksum_names(cache):
    md5 = in_dvc_cache(b"model", cache=cache)
    assert Path(dvc.find_in_cache(".", md5)).read_bytes() == b"model"
    files(f"{cache}/no/checksum")
    assert (dvc.find_in_cache(".", A), dvc.find_in_cache(".", "nochecksum")) == (None, None)


@pytest.mark.skipif(os.name == "nt", reason="Windows has other folders")
@pytest.mark.parametrize(
    ("variable", "folder"),
    [
        ("DVC_GLOBAL_CONFIG_DIR", ""),
        ("DVC_SYSTEM_CONFIG_DIR", ""),
        ("XDG_CONFIG_HOME", "dvc"),
        ("XDG_CONFIG_DIRS", "dvc"),
        ("HOME", ".config/dvc"),
        ("HOME", "Library/Application Support/dvc"),
    ],
)
def test_the_users_or_the_machines_config_may_move_the_cache(variable, folder, monkeypatch, tmp_path):
    for name in ("DVC_GLOBAL_CONFIG_DIR", "DVC_SYSTEM_CONFIG_DIR", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sys, "platform", "darwin" if "Library" in folder else "linux")
    monkeypatch.setenv(variable, str(tmp_path / "settings"))
    write_text(os.path.join("settings", folder, "config"), f'[cache]\ndir = "{tmp_path}/disk"')
    assert dvc.find_in_cache(".", in_dvc_cache(b"model", cache="disk"))
