"""The gate on what the real `dvc` records. These tests are skipped without it."""

import pytest

from tests.programs import call, git
from tests.repository.family import NAMES, committed, export, export_all, staged
from tests.samples import write_text, write_with_data


@pytest.fixture(autouse=True)
def project(repository, tmp_path_factory, monkeypatch):
    """Its cache lies elsewhere, and only the user's own config says where."""
    home = tmp_path_factory.mktemp("dvc")
    for name, value in {"GLOBAL_CONFIG_DIR": home, "SITE_CACHE_DIR": home / "site", "NO_ANALYTICS": 1}.items():
        monkeypatch.setenv(f"DVC_{name}", str(value))
    write_text(home / "config", f"[core]\n    check_update = false\n[cache]\n    dir = {home / 'cache'}\n")
    call("dvc", "init")


TRACKING = {
    "files": lambda: call("dvc", "add", *(f"zoo/{name}" for name in NAMES)),
    "a folder": lambda: call("dvc", "add", "zoo"),
    "a stage": lambda: (
        write_text("dvc.yaml", "stages: {export: {cmd: echo, outs: [zoo]}}"),
        call("dvc", "commit", "-f"),
    ),
}


@pytest.mark.parametrize("track", TRACKING.values(), ids=TRACKING)
def test_a_family(track):
    export_all("zoo/")
    track()
    assert staged() == {f"zoo/{name}": [] for name in NAMES}
    committed()
    export("zoo/m_int8.onnx", edits={"batch": "1"})
    track()
    assert staged() == {"zoo/m_int8.onnx": ["interface-changed"] * 2}
    export("zoo/m_int8.onnx")
    assert "is not the file that DVC has recorded" in staged()["zoo/m_int8.onnx"]


def test_a_data_file_that_is_no_longer_tracked():
    call("dvc", "add", write_with_data("m.onnx", "weights.bin"))
    committed()
    call("dvc", "remove", "--outs", "weights.bin.dvc")
    git("add", "--all")
    assert staged() == {"m.onnx": ["external-data"]}
