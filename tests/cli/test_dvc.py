"""DVC has git ignore the models that it tracks. The files here have the form that DVC 3 gives them."""

import json
import os
from pathlib import Path

import pytest

from tests.samples import origins, write_text
from tests.support import FAULTY, onnxlint_cli, onnxlint_json, write

LOCK = """schema: '2.0'
stages:
  export@small:
    cmd: python export.py
    outs:
    - path: ../../out/small/m.onnx
      hash: md5
"""
PIPELINE = (
    "stages:\n  export:\n    foreach: [small]\n    do:\n      wdir: code\n      outs: ['../../out/${item}/m.onnx']"
)


@pytest.fixture(autouse=True)
def project(repository):
    write_text(".dvc/config", "")


def track(path):
    path = Path(path)
    write_text(f"{path}.dvc", f"outs:\n- md5: {'0' * 32}\n  hash: md5\n  path: {path.name}\n")
    with open(path.with_name(".gitignore"), "a") as ignored:
        print(f"/{path.name}", file=ignored)


def checked(*paths):
    return list(origins(onnxlint_json(*paths)))


def test_tracked_files_and_folders_are_checked(monkeypatch):
    track(write("models/m.onnx", FAULTY))
    track(write("zoo/deep/m.onnx", FAULTY).parents[1])
    assert checked() == ["models/m.onnx", "zoo/deep/m.onnx"]
    assert checked("models/m.onnx.dvc") == ["models/m.onnx"]
    monkeypatch.chdir("models")
    assert checked() == ["m.onnx"]


def test_a_stages_output_is_checked_and_its_ignored_neighbours_are_counted():
    for name in ("small/m", "small/scratch", "other/m"):
        write(f"out/{name}.onnx", FAULTY)
    write_text(".gitignore", "out/")
    write_text("pipeline/dvc.yaml", PIPELINE)
    write_text("pipeline/dvc.lock", LOCK)
    assert checked() == ["out/small/m.onnx"]
    assert "2 models skipped" in onnxlint_cli().out
    write_text("pipeline/dvc.lock", "<<<<<<< HEAD\n: [")
    assert "3 models skipped" in onnxlint_cli().out


def test_a_project_in_a_subfolder():
    os.renames(".dvc", "ml/.dvc")
    track(write("ml/m.onnx", FAULTY))
    assert checked() == ["ml/m.onnx"]


def test_a_model_that_was_not_fetched_is_a_pointer():
    track("m.onnx")
    outcome = onnxlint_cli()
    assert (outcome.status, "m.onnx: is tracked by DVC, and was not fetched; run `dvc pull`" in outcome.out) == (
        2,
        True,
    )
    assert onnxlint_cli("--skip-pointers").status == 0


def test_the_baseline_keeps_what_was_not_fetched():
    track(write("zoo/m.onnx", FAULTY).parent)
    onnxlint_cli("--write-baseline", "known.json")
    os.remove("zoo/m.onnx")
    os.rmdir("zoo")
    onnxlint_cli("--write-baseline", "known.json")
    assert len(json.loads(Path("known.json").read_text())["findings"]) == 1


@pytest.mark.parametrize(
    ("wdir", "folder"), [("out/${item}", "out/small"), ("${item.folder}", "out/small"), ("out/v-${key}", "out/v-small")]
)
def test_a_stage_whose_folder_has_a_variable(wdir, folder):
    write(f"{folder}/m.onnx", FAULTY)
    write(f"{folder}/scratch.onnx", FAULTY)
    write_text(".gitignore", "out/")
    write_text("dvc.yaml", PIPELINE.replace("code", wdir))
    write_text("dvc.lock", LOCK.replace("../../out/small/", ""))
    assert checked() == [f"{folder}/m.onnx"]
