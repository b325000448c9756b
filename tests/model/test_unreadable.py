"""A file that is no model gets a message with the cause and the way out, and exit 2."""

import gzip
import io
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.model.support import (
    LFS_POINTER,
    bound_by_permissions,
    error_of,
    git,
    link,
    posix_only,
    put,
    rules_of,
    with_weights,
)
from tests.support import CLEAN, FAULTY, model, onnxlint_cli, onnxlint_json, onnxlint_process, write

ANNEX_KEY = "SHA256E-s12345--abc.onnx"
POINTERS = {
    "lfs": LFS_POINTER,
    "lfs with crlf": LFS_POINTER.replace(b"\n", b"\r\n"),
    "early lfs": LFS_POINTER.replace(b"git-lfs", b"hawser"),
    "unlocked annex": f"/annex/objects/{ANNEX_KEY}\n".encode(),
    "annex link checked out as text": f"../.git/annex/objects/Xx/Yy/{ANNEX_KEY}/{ANNEX_KEY}".encode(),
}


def checkpoint():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr(zipfile.ZipInfo("model/data.pkl"), pickle.dumps({}))
    return archive.getvalue()


OTHER_FILES = {
    "empty": (b"", "is empty; download or export it again"),
    "html": (b"\n<!DOCTYPE html><html><body>404</body></html>", "probably a failed download; download"),
    "xml": (b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>', "probably a failed download"),
    "plain error": (b"Entry not found", "is text, not a binary model"),
    "json error": (b'{"error": "Invalid credentials"}', "is text, not a binary model"),
    "zip": (checkpoint(), "PyTorch checkpoint; unpack it, or export it with torch.onnx.export"),
    "pickle": (pickle.dumps({"weight": [1.0]}, 2), "old PyTorch checkpoint; export it"),
    "gzip": (gzip.compress(b"model", mtime=0), "gzip archive; unpack it"),
    "safetensors": (b"\x08" + bytes(7) + b'{"a":{}}', "safetensors"),
    "zeros": (bytes(4096), "is damaged: byte 0 starts no field; download or export it again"),
    "macos metadata": (b"\0\x05\x16\x07\0\x02\0\0Mac OS X", "macOS metadata"),
}


@pytest.mark.parametrize("kind", POINTERS)
@pytest.mark.parametrize("name", ["m.onnx", "m.onnxtxt"])
def test_pointer_names_the_command_that_fetches_it(kind, name):
    message = error_of(put(name, POINTERS[kind]))
    advice = ["git lfs pull", "lfs: true"] if "lfs" in kind else ["git annex get"]
    assert all(words in message for words in (*advice, "--skip-pointers"))


@pytest.mark.parametrize("kind", POINTERS)
def test_skipped_pointer_is_mentioned(kind):
    outcome = onnxlint_cli("--skip-pointers", put("m.onnx", POINTERS[kind]))
    assert outcome.status == 0
    assert "skipped" in outcome.out + outcome.err


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs Git LFS")
def test_pointer_made_by_git_lfs(monkeypatch):
    write("m.onnx", CLEAN)
    git("init")
    git("lfs", "install", "--local")
    git("lfs", "track", "*.onnx")
    git("add", ".")
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    git("checkout-index", "--prefix=clone/", "m.onnx")
    assert "git lfs pull" in error_of("clone/m.onnx")


def test_locked_annex_file_without_content():
    link("m.onnx", f".git/annex/objects/Xx/Yy/{ANNEX_KEY}/{ANNEX_KEY}")
    assert "git annex get" in error_of("m.onnx")
    assert onnxlint_cli("--skip-pointers", "m.onnx").status == 0


@pytest.mark.parametrize("kind", OTHER_FILES)
def test_other_file_is_named_and_left_alone(kind):
    data, expected = OTHER_FILES[kind]
    assert expected in error_of(put("m.onnx", data), "--fix", "--skip-pointers")
    assert Path("m.onnx").read_bytes() == data


def test_download_cut_at_any_byte():
    whole = model(CLEAN).SerializeToString()
    for size in range(1, len(whole)):
        message = error_of(put("m.onnx", whole[:size]))
        assert "truncated" in message or "a cut-off download" in message
        assert message.endswith("download or export it again")


def test_download_cut_inside_the_weights():
    whole = with_weights(CLEAN, 100_000).SerializeToString()
    assert "is truncated: it has 50,000 bytes" in error_of(put("m.onnx", whole[:50_000]))


@pytest.mark.parametrize("name", ["m.ort", "renamed.onnx"])
def test_ort_format(name):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "m.ort", 4
    onnxruntime.InferenceSession(model(CLEAN).SerializeToString(), options, providers=["CPUExecutionProvider"])
    os.replace("m.ort", name)
    assert ".ort format; check the .onnx file" in error_of(name)


@pytest.mark.parametrize(
    "tensor",
    [
        onnx.numpy_helper.from_array(np.ones((2, 3), np.float32)),
        onnx.numpy_helper.from_array(np.ones((2, 3), np.float32), "input"),
        onnx.numpy_helper.from_array(np.ones((3, 224, 224), np.float32), "x"),
        onnx.numpy_helper.from_array(np.float32(1), "scalar"),
        onnx.helper.make_tensor("ids", onnx.TensorProto.INT64, [3], [1, 2, 3]),
        onnx.TensorProto(data_type=onnx.TensorProto.INT64, dims=[2], int64_data=[18, 0]),  # also parses as a graph
    ],
    ids=range(6),
)
def test_tensor_file(tensor):
    assert "holds a single tensor" in error_of(put("input_0.pb", tensor.SerializeToString()))


@pytest.mark.parametrize("name", ["m.pb", "m.bin", "m"])
def test_named_model_is_read_whatever_its_extension(name):
    assert rules_of(write(name, FAULTY)) == ["folded-float64"]


def test_missing_path():
    assert error_of("m.onnx") == "does not exist; check the path"


def test_path_below_a_file():
    assert error_of(write("m.onnx", CLEAN) / "m.onnx") == "does not exist; check the path"


def test_dangling_link():
    assert error_of(link("m.onnx", "gone")) == "is a link to a file that does not exist; check the path"


@posix_only
def test_pipe_is_not_waited_for():
    os.mkfifo("m.onnx")
    assert error_of("m.onnx") == "is not a regular file; save the model to a file, and name that"


@pytest.mark.parametrize("shut", ["models/m.onnx", "models"])
def test_unreadable_path(shut):
    options = bound_by_permissions()
    write("models/m.onnx", CLEAN)
    os.chmod(shut, 0)
    outcome = onnxlint_process("--output-format", "json", **options)
    os.chmod(shut, 0o700)
    assert outcome.status == 2
    assert [(file["path"], file["error"]) for file in outcome.files] == [
        (shut, "cannot be read: Permission denied; check its permissions")
    ]


def test_other_files_are_still_checked():
    outcome = onnxlint_json(put("a.onnx", b""), write("b.onnx", FAULTY))
    assert outcome.status == 2
    assert [(bool(file["error"]), len(file["findings"])) for file in outcome.files] == [(True, 0), (False, 1)]
