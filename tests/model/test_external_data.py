"""Tensor data in other files: every layout gets an answer, and those files are only read."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.model.support import (
    LFS_POINTER,
    bound_by_permissions,
    error_of,
    findings_of,
    git,
    link,
    move_outside,
    posix_only,
    put,
    rules_of,
    write_external,
)
from tests.support import CLEAN, FAULTY, model, onnxlint_cli, onnxlint_process, run, write

# This finding needs the constant's value, so it shows that the right bytes were read.
OVERFLOW = "g (float16[2] x) => (float16[2] y) <float c = {1e9}> { k = Cast<to = 10>(c) y = Mul(x, k) }"
READ = ["constant-range"]
WEIGHTED = """g (float[2] x) => (float[2] y) <float[2] w = {1, 2}, double scale = {0.5}> {
    h = Add(x, w) y = Mul(h, scale) }"""
REPOSITORY = "hub/models--org--name"
SNAPSHOT = f"{REPOSITORY}/snapshots/abc/onnx"


def problem_of(path, *arguments):
    (finding,) = findings_of(path, *arguments)
    assert finding["rule"] == "external-data"
    return finding["message"]


@pytest.mark.parametrize("location", ["w.bin", "s/w.bin", "./w.bin", "s/../w.bin", "poids é.bin", "..w"])
def test_location_inside_the_folder(location):
    os.makedirs("m/s")
    put(f"m/{location}", write_external("m/m.onnx", location, OVERFLOW))
    assert rules_of("m/m.onnx") == READ


@pytest.mark.parametrize(
    "keys", [{"length": 4}, {}, {"length": 0}, {"checksum": "0" * 40}, {"basepath": "/elsewhere"}, {"colour": "red"}]
)
def test_unaligned_slice_of_a_longer_file(keys):
    put("w.bin", bytes(3) + write_external("m.onnx", "w.bin", OVERFLOW, offset=3, **keys) + bytes(9))
    assert rules_of("m.onnx") == READ


def test_folder_is_a_link():
    put("real/w.bin", write_external("real/m.onnx", "w.bin", OVERFLOW))
    assert rules_of(link("alias", "real") / "m.onnx") == READ


@pytest.mark.parametrize(("location", "alias", "target"), [("w.bin", "w.bin", "s/w.bin"), ("t/w.bin", "t", "s")])
def test_link_within_the_folder(location, alias, target):
    put("s/w.bin", write_external("m.onnx", location, OVERFLOW))
    link(alias, target)
    assert rules_of("m.onnx") == READ


def test_data_file_with_a_second_hard_link():
    os.link(put("w.bin", write_external("m.onnx", "w.bin", OVERFLOW)), "other.bin")
    assert rules_of("m.onnx") == READ


def test_data_is_sought_beside_a_link_and_not_its_target():
    data = write_external("real/m.onnx", "w.bin", OVERFLOW)
    put("real/w.bin", data)
    assert problem_of(link("alias/m.onnx", "real/m.onnx")) == "the data file `w.bin` is missing"
    put("alias/w.bin", data)
    assert rules_of("alias/m.onnx") == READ


def hugging_face_cache(text, *, shared=()):
    data = write_external("made.onnx", "m.onnx_data", text)
    for name, content, digest in (("m.onnx", Path("made.onnx").read_bytes(), "a"), ("m.onnx_data", data, "b")):
        blob = f"{REPOSITORY}/blobs/{digest * 64}"
        if name in shared:
            link(blob, put(f"hub/blobs/{digest * 2}/{digest * 64}", content))
        else:
            put(blob, content)
        link(f"{SNAPSHOT}/{name}", blob)
    return f"{SNAPSHOT}/m.onnx"


@pytest.mark.parametrize("shared", [(), ("m.onnx_data",), ("m.onnx", "m.onnx_data")])
def test_hugging_face_cache(shared):
    assert rules_of(hugging_face_cache(OVERFLOW, shared=shared)) == READ


def test_way_out_of_the_hugging_face_cache_works():
    path = hugging_face_cache(WEIGHTED)
    assert "--fix-to" in error_of(path, "--fix")
    os.mkdir("out")
    assert "copy that file there first" in error_of(path, "--fix-to", "out/m.onnx")
    put("out/m.onnx_data", Path(SNAPSHOT, "m.onnx_data").read_bytes())
    assert onnxlint_cli("--fix-to", "out/m.onnx", path).status == 0
    assert run("out/m.onnx", x=[1, 2])[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"offset": 1}, "is too short: it has 4 bytes, and `scale` ends at 5"),
        ({"offset": 2**62}, "is too short"),
        ({"offset": -1}, "that is no number"),
        ({"length": "four"}, "that is no number"),
        ({"offset": "9" * 5000}, "that is no number"),
    ],
    ids=range(5),
)
def test_bad_range(keys, expected):
    put("w.bin", write_external("m.onnx", "w.bin", **keys))
    assert expected in problem_of("m.onnx")


def test_length_that_contradicts_the_dims():
    put("w.bin", write_external("m.onnx", "w.bin", length=8) * 2)
    assert rules_of("m.onnx") == ["invalid-graph"]


@pytest.mark.parametrize("location", ["", "a\0b", "a/" * 500_000], ids=["empty", "nul", "endless"])
def test_location_that_is_no_name(location):
    write_external("m.onnx", location)
    assert problem_of("m.onnx").endswith("has no valid name")


@posix_only
@pytest.mark.parametrize("make", ["mkdir", "mkfifo"])
def test_data_file_that_is_no_file(make):
    write_external("m.onnx", "w.bin")
    getattr(os, make)("w.bin")
    assert problem_of("m.onnx").endswith("is not a regular file")


def test_unreadable_data_file():
    options = bound_by_permissions()
    put("w.bin", write_external("m.onnx", "w.bin")).chmod(0)
    assert "the data file `w.bin` cannot be read: Permission denied" in onnxlint_process("m.onnx", **options).out


def test_pointer_is_not_taken_for_weights():
    write_external("m.onnx", "w.bin", OVERFLOW)
    put("w.bin", LFS_POINTER)
    assert "git lfs pull" in problem_of("m.onnx")
    assert rules_of("m.onnx", "--skip-pointers") == []
    assert "1 pointer file skipped." in onnxlint_cli("--skip-pointers", "m.onnx").out


@pytest.mark.parametrize("folder", [".", "models"])
def test_locked_annex_data_file_without_content(folder):
    write_external(f"{folder}/m.onnx", "w.bin")
    link(f"{folder}/w.bin", ".git/annex/objects/Xx/Yy/key/key")
    assert "git annex get" in problem_of(f"{folder}/m.onnx")
    assert rules_of(f"{folder}/m.onnx", "--skip-pointers") == []


_WATCHED = """
import sys
from onnxlint import cli
sys.addaudithook(lambda event, arguments: event == "open" and print("opened", arguments[0], file=sys.stderr))
cli.run(["--fix", "--runtime", "--jobs=1", "--output-format=concise", "m"])
"""


def test_location_outside_the_folder_is_never_opened():
    put("private.bin", bytes(64))
    link("m/file.bin", "private.bin")
    link("m/up", ".")
    put("m-sibling/private.bin", bytes(64))
    link("m/sibling.bin", "m-sibling/private.bin")
    locations = ["../private.bin", "s/../../private.bin", os.path.abspath("private.bin"), "..\\private.bin"]
    locations += ["C:/private.bin", "file.bin", "up/private.bin", "sibling.bin"]
    for number, location in enumerate(locations):
        write_external(f"m/{number}.onnx", location, WEIGHTED)
    done = subprocess.run([sys.executable, "-c", _WATCHED], capture_output=True, text=True, check=True)
    assert done.stdout.count("outside the model's folder") == len(locations)
    assert "0.onnx" in done.stderr
    assert ".bin" not in done.stderr


def _sparse(proto):
    values, indices = (onnx.numpy_helper.from_array(np.zeros(1, dtype), "s") for dtype in (np.float32, np.int64))
    return proto.graph.sparse_initializer.add(values=values, indices=indices, dims=[2])


def _one():
    return onnx.numpy_helper.from_array(np.ones(1, np.float32), "one")


def _in_training(proto):
    initializers = proto.training_info.add().algorithm.initializer
    initializers.append(_one())
    return initializers[0]


PLACES = {
    "constant node": lambda proto: proto.graph.node[0].attribute[0].t,
    "subgraph": lambda proto: proto.graph.node[1].attribute[0].g.initializer[0],
    "function": lambda proto: proto.functions[0].node[0].attribute[0].t,
    "function default": lambda proto: proto.functions[0].attribute_proto[0].t,
    "sparse values": lambda proto: _sparse(proto).values,
    "sparse indices": lambda proto: _sparse(proto).indices,
    "training": _in_training,
}
EVERYWHERE = """g (bool c) => (float y) {
    k = Constant<value = float {1}>()
    h = If(c) <then_branch = t () => (float a) <float i = {1}> { a = Neg(i) },
               else_branch = e () => (float b) { b = Neg(k) }>
    y = local.F(h) }
    <domain: "local", opset_import: ["": 18]>
    F <unused: tensor = float {1}> (a) => (b) { k = Constant<value = float {1}>() b = Add(a, k) }"""


@pytest.mark.parametrize("place", PLACES)
def test_missing_file_is_found_wherever_the_tensor_is(place):
    proto = model(EVERYWHERE)
    data = move_outside(PLACES[place](proto), "w.bin")
    assert problem_of(write("m.onnx", proto)) == "the data file `w.bin` is missing"
    put("w.bin", data)
    assert rules_of("m.onnx") == []


def test_file_that_a_commit_would_leave_behind(monkeypatch):
    git("init")
    put("m/w.bin", write_external("m/m.onnx", "w.bin"))
    assert rules_of("m/m.onnx") == []
    monkeypatch.setenv("PRE_COMMIT", "1")
    assert "neither tracked nor ignored" in problem_of("m/m.onnx")
    put(".gitignore", b"*.bin\n")
    assert rules_of("m/m.onnx") == []
    os.remove(".gitignore")
    git("add", "m/w.bin")
    assert rules_of("m/m.onnx") == []


@pytest.mark.parametrize(("text", "expected"), [(WEIGHTED, [1.5, 3]), (FAULTY, [1, 2])], ids=["bystander", "origin"])
def test_fix_never_touches_the_data_file(text, expected):
    data = write_external("m.onnx", "w.bin", text)
    before = put("w.bin", data).stat().st_mtime_ns
    assert onnxlint_cli("--fix", "m.onnx").status == 0
    assert run("m.onnx", x=[2, 4])[0].tolist() == expected
    assert (Path("w.bin").read_bytes(), os.stat("w.bin").st_mtime_ns) == (data, before)


@pytest.mark.parametrize("text", [CLEAN, WEIGHTED, FAULTY], ids=["clean", "bystander", "origin"])
def test_fix_to_never_overwrites_the_data_file(text):
    data = write_external("m.onnx", "w.bin", text)
    put("w.bin", data)
    assert "holds its external data" in error_of("m.onnx", "--fix-to", "w.bin")
    assert Path("w.bin").read_bytes() == data


def test_fix_to_refuses_a_folder_with_other_weights_of_that_name():
    put("w.bin", write_external("m.onnx", "w.bin", WEIGHTED))
    put("out/w.bin", bytes(8))
    assert "would not be found" in error_of("m.onnx", "--fix-to", "out/m.onnx")
    assert os.listdir("out") == ["w.bin"]
