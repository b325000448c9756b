"""`--convert` on the command line: what is written, and what never is."""

import errno
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxlint.model import atomic
from tests.differential import true_half
from tests.measure.models import norm
from tests.model.support import limited
from tests.runtime.support import with_weights
from tests.support import FAULTY, onnxlint_cli, onnxlint_json, onnxlint_process, run, write

X = np.random.default_rng(0).standard_normal((2, 128)).astype("f4")
CONVERT = ("--convert", "float16")


def source(seed=0, gain=1):
    w = gain * np.random.default_rng(seed).standard_normal((128, 128)).astype("f4")
    return with_weights(
        f"g (float[2, 128] x) => (float[2, 128] y) {{ [layer] h = MatMul(x, w)  {norm('h', 'y')} }}", w=w
    )


def save_with_data(name="m.onnx", seed=0):
    onnx.save(source(seed), name, save_as_external_data=True, location=f"{name}.data")


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_right(path, seed=0):
    assert true_half.error(true_half.runner(onnx.load(path))({"x": X}), run(source(seed), x=X)) < 0.01
    assert true_half.error(run(path, x=X), run(source(seed), x=X)) < 0.01


@pytest.mark.parametrize(("gain", "rules"), [(1, []), (100, ["float16-overflow"])])
def test_without_a_destination_it_reports_on_a_plain_conversion(gain, rules):
    write("m.onnx", source(gain=gain))
    before, outcome = files(), onnxlint_json(*CONVERT, "m.onnx")
    (file,) = outcome.files
    assert [finding["rule"] for finding in file["findings"]] == rules and outcome.status == len(rules)
    assert file["measured"]["reference"] == "m.onnx" and not file["changed"] and files() == before


def test_the_report_has_what_stayed_wide_the_error_and_the_sizes():
    write("m.onnx", source(gain=100)), np.savez("m.inputs.npz", x=X)
    outcome = onnxlint_json(*CONVERT, "--fix-to", "half.onnx", "m.onnx")
    (file,) = outcome.files
    assert (
        outcome.status == 0
        and file["measured"]["inputs"] == ["m.inputs.npz"]
        and file["measured"]["error_before"] < 0.01
    )
    assert file["conversion"] == {
        "type": "float16",
        "failure": None,
        "kept_float32": {"norms and sums of squares": ["y_square", "y_mean", "y_root", "y"]},
        "heavy_ops": 1,
        "heavy_ops_converted": 1,
        "bytes_before": os.path.getsize("m.onnx"),
        "bytes_after": os.path.getsize("half.onnx"),
    }


def test_a_model_that_cannot_be_converted_leaves_no_file():
    write("m.onnx", "g (float[2, 2] x) => (float[2, 2] y) { h = MatMul(x, x)  y = custom.Op(h) }")
    outcome = onnxlint_cli(*CONVERT, "--fix-to", "half.onnx", "m.onnx")
    assert outcome.status == 1 and "nothing was written" in outcome.out and list(files()) == ["m.onnx"]


def test_external_data_goes_to_a_file_of_its_own_in_any_folder():
    save_with_data(), os.mkdir("out")
    before = files()
    assert (
        "wrote out/half.onnx and out/half.onnx.data"
        in onnxlint_cli(*CONVERT, "--fix-to", "out/half.onnx", "m.onnx").out
    )
    first = files()
    assert before.items() < first.items() and os.path.getsize("out/half.onnx.data") == 2 * 128 * 128
    assert onnxlint_cli(*CONVERT, "--fix-to", "out/half.onnx", "m.onnx").status == 0 and files() == first
    os.remove("m.onnx.data")
    assert_right("out/half.onnx")


def test_a_data_file_that_another_model_uses_is_never_replaced():
    save_with_data("old.onnx"), save_with_data("new.onnx", seed=1)
    onnxlint_cli(*CONVERT, "--fix-to", "half.onnx", "old.onnx")
    Path("copy.onnx").write_bytes(Path("half.onnx").read_bytes())
    assert "half.onnx.data_1" in onnxlint_cli(*CONVERT, "--fix-to", "half.onnx", "new.onnx").out
    assert_right("copy.onnx"), assert_right("half.onnx", seed=1)


@pytest.mark.parametrize("suffix", [".data", "_data"])
def test_converting_again_leaves_one_data_file_named_like_the_sources(suffix):
    for seed in (0, 1):
        Path(f"m.onnx{suffix}").unlink(missing_ok=True)
        onnx.save(source(seed), "m.onnx", save_as_external_data=True, location=f"m.onnx{suffix}")
        assert f"and half.onnx{suffix}" in onnxlint_cli(*CONVERT, "--fix-to", "half.onnx", "m.onnx").out
    assert sorted(files()) == ["half.onnx", f"half.onnx{suffix}", "m.onnx", f"m.onnx{suffix}"]
    assert_right("half.onnx", seed=1)


def test_no_room_for_a_temporary_file_is_named():
    write("m.onnx", source())
    outcome = onnxlint_process(*CONVERT, "--fix-to", "half.onnx", "m.onnx", **limited("RLIMIT_FSIZE", 0))
    assert outcome.status == 2 and "there is no room" in outcome.out and list(files()) == ["m.onnx"]


def test_no_empty_data_file_is_left_if_all_weights_end_up_inline():
    small = with_weights("g (float[2, 32] x) => (float[2, 32] y) { y = MatMul(x, w) }", w=np.eye(32, dtype="f4"))
    onnx.save(small, "m.onnx", save_as_external_data=True, location="m.onnx.data")
    Path("out").mkdir()
    assert onnxlint_cli(*CONVERT, "--fix-to", "out/half.onnx", "m.onnx").status == 0
    assert os.listdir("out") == ["half.onnx"]
    assert true_half.error(run("out/half.onnx", x=X[:, :32]), [X[:, :32]]) < 0.01


@pytest.mark.parametrize("failing", [1, 2, 3], ids=["the list of leftovers", "the data", "the model"])
def test_a_full_disk_leaves_all_as_it_was(monkeypatch, failing):
    save_with_data(), write("half.onnx", source())
    before, synced = files(), []

    def fsync(descriptor):
        synced.extend([descriptor] if not os.path.isdir(descriptor) else [])
        if len(synced) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(atomic.os, "fsync", fsync)
    outcome = onnxlint_cli(*CONVERT, "--fix-to", "half.onnx", "m.onnx")
    assert outcome.status == 2 and "No space left" in outcome.out and files() == before


def test_a_fixed_copy_says_that_it_needs_the_originals_data():
    proto = write("m.onnx", FAULTY) and onnx.load("m.onnx")
    proto.graph.initializer.extend(source().graph.initializer)
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="weights")
    assert "still needs the original's data file weights" in onnxlint_cli("--fix-to", "copy.onnx", "m.onnx").out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((*CONVERT, "--fix-to", "m.onnx", "m.onnx"), "reads as the source"),
        ((*CONVERT, "--fix-to", "link.onnx", "m.onnx"), "reads as the source"),
        ((*CONVERT, "--fix-to", "m.onnx.data", "m.onnx"), "reads as the source"),
        ((*CONVERT, "--fix-to", "m.inputs.npz", "m.onnx"), "reads as a sample"),
        ((*CONVERT, "--fix-to", "half.onnx", "m.onnx", "other.onnx"), "takes one model"),
        ((*CONVERT, "--fix", "m.onnx"), "never replaces its source"),
        ((*CONVERT, "--reference", "other.onnx", "m.onnx"), "cannot be combined"),
        (("--convert", "int8", "m.onnx"), "invalid choice"),
        (("--convert-io", "m.onnx"), "needs --convert"),
    ],
)
def test_bad_usage(arguments, words):
    save_with_data(), write("other.onnx", source()), np.savez("m.inputs.npz", x=X), os.link("m.onnx", "link.onnx")
    before, outcome = files(), onnxlint_cli(*arguments)
    assert outcome.status == 2 and words in outcome.err and files() == before
