"""Every check ends as passed, failed or skipped, and no verdict depends on a clock, a name or a tolerance's excuse."""

import itertools
import os
import signal
import threading
import time

import numpy as np
import pytest

import onnxlint
from onnxlint.rules import passes
from onnxlint.runtime.worker.sandbox import sandbox
from tests.measure.models import LARGE, NOISE, Case, X, Y, norm
from tests.model.support import posix_only
from tests.runtime.support import with_weights
from tests.support import CLEAN, FAULTY, model, onnxlint_cli, onnxlint_json, run, write

NORM = Case(f"g ({X}) => ({Y}) {{ {norm('x', 'y')} }}", {}, LARGE)
RANDOM = np.random.default_rng(0)


def statuses(source, **options):
    return {check["name"]: check["status"] for check in onnxlint.check(source, **options).checks}


def test_a_plain_check():
    assert statuses(model(CLEAN)) == {"types": "passed"} and statuses(model(FAULTY)) == {"types": "failed"}
    assert statuses(NORM.model()) == {"types": "passed", "rounding": "skipped"}


def test_what_errors_keep_from_being_checked_is_skipped():
    assert statuses(model(FAULTY), runtime=True, reference=model(CLEAN)).items() >= {
        ("types", "failed"),
        ("load", "skipped"),
        ("reference", "skipped"),
    }


@pytest.mark.parametrize(("inputs", "status"), [({"x": NOISE}, "passed"), (LARGE, "failed")])
def test_a_variant_fails_its_reference_where_its_rounding_fails(inputs, status):
    found = statuses(NORM.model(), reference=NORM.model("float"), inputs=inputs)
    assert (found["rounding"], found["reference"]) == (status, status)


def test_an_ignored_failure_is_no_pass():
    result = onnxlint.check(NORM.model(), inputs=LARGE, ignore="float16-overflow")
    assert result.ok and {check["name"]: check["status"] for check in result.checks}["rounding"] == "skipped"
    assert "no faults" not in str(result) and "1 model past the tolerance" in str(result)


def test_a_file_that_cannot_be_read_has_a_skipped_check(tmp_path):
    (tmp_path / "m.onnx").write_bytes(b"\xff" * 9)
    (file,) = onnxlint_json("m.onnx").files
    assert file["checks"] == [{"name": "types", "status": "skipped", "reason": file["error"]}]


def test_a_clock_that_jumps_changes_no_verdict_and_no_byte(monkeypatch):
    steady = onnxlint.fix(NORM.model(), inputs=LARGE)
    hours = itertools.count(step=3600)
    for clock in ("monotonic", "time", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: float(next(hours)))
    jumping = onnxlint.fix(NORM.model(), inputs=LARGE)
    assert steady.changed and (jumping.data, str(jumping)) == (steady.data, str(steady))


@posix_only
def test_a_paused_worker_does_not_run_out_of_time():
    data = model(CLEAN).SerializeToString()
    assert sandbox.call("sessions.load", data, None, (), False) is None
    text = "g (float[1] x, int64 n) => (float[1] y) { y = Loop(n, , x) <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] r) { d = Identity(c) r = Neg(a) }> }"
    assert sandbox.call("sessions.open_emulation", -1, model(text).SerializeToString(), None, (), False, False) is None
    pid = sandbox.process.pid

    def pause():
        time.sleep(0.02)
        os.kill(pid, signal.SIGSTOP)
        threading.Timer(3.2, os.kill, (pid, signal.SIGCONT)).start()

    feeds = {"x": np.ones(1, "f"), "n": np.array(50_000)}
    assert sandbox.call("sessions.run", -1, feeds, ["y"], seconds=3, meanwhile=pause)[0][0] == 1


@pytest.mark.parametrize("tolerance", [0.001, 0.02, None])
def test_a_drift_is_the_same_whatever_the_tolerance(tolerance):
    text = "g (float[8, 8] x) => (float[8, 8] y) { h = Neg(x) q = QuantizeLinear(h, s, z) d = DequantizeLinear(q, s, z) y = MatMul(d, w) }"
    old, new = (with_weights(text, w=NOISE, s=np.float32(scale), z=np.int8(0)) for scale in (0.05, 0.1))
    (before,), (after,) = run(old, x=NOISE), run(new, x=NOISE)
    drift = onnxlint.check(new, against=old, inputs={"x": NOISE}, tolerance=tolerance).changes["drift"]
    assert drift["error"] == pytest.approx(np.linalg.norm(after - before) / np.linalg.norm(before), rel=1e-3)


def test_float32_has_no_noise_of_float16():
    text, w = "g (float[32, 64] x) => (float[32, 64] y) { y = MatMul(x, w) }", RANDOM.standard_normal((64, 64), "f4")
    rounded = with_weights(text, w=w.astype("f2").astype("f4"))
    assert not onnxlint.check(rounded, reference=with_weights(text, w=w), tolerance=1e-5).ok


@pytest.mark.parametrize(("gain", "is_found"), [(1.0, False), (100.0, True)])
def test_noise_is_no_picture_for_a_model_that_explodes_on_it(gain, is_found):
    """Both overflow on noise alone. The first magnifies what lies below 0, which no picture does."""
    ending = "y = Add(root, x)" if gain == 1 else "y = Div(root, far)"
    text = f"""g (float16[1, 3, 32, 32] x) => (float16[1, 3, 32, 32] y) {{ n = Neg(x)  below = Relu(n)  h = Mul(below, far)
        square = Mul(h, h)  root = Sqrt(square)  {ending} }}"""
    assert onnxlint.check(Case(text, {"far": 300.0}, {}).model(), measure=True).ok != is_found


def test_verbose_tells_the_inputs_the_runs_and_the_reasons():
    write("m.onnx", NORM.model()), np.savez("m.inputs.npz", **LARGE)
    quiet, verbose = onnxlint_cli("--measure", "m.onnx"), onnxlint_cli("--measure", "--verbose", "m.onnx")
    assert verbose.out == quiet.out and not quiet.err
    for words in (
        "m.onnx: inputs: x[8, 8] (m.inputs.npz)",
        "the error is 1; it fails",
        "stays wide: it lies in the chain",
    ):
        assert words in verbose.err


def test_verbose_gives_the_traceback_of_a_bug(monkeypatch):
    monkeypatch.setattr(passes, "lint", lambda *_: 1 / 0)
    write("m.onnx", CLEAN)
    assert "Traceback" in onnxlint_cli("-v", "m.onnx").err and "Traceback" not in onnxlint_cli("m.onnx").err


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--reference", "m.onnx"], {"reference": "m.onnx"}),
        (["--tolerance", "0.1"], {"tolerance": 0.1}),
        (["--measure", "--tolerance", "nan"], {"measure": True, "tolerance": float("nan")}),
        (["--target", ""], {"target": ""}),
        (["--against", ""], {"against": ""}),
        (["--inputs", "gone.npz"], {"inputs": "gone.npz"}),
    ],
)
def test_the_command_and_the_api_refuse_the_same(flags, options):
    write("m.onnx", CLEAN)
    assert onnxlint_cli(*flags, "m.onnx").status == 2
    with pytest.raises((ValueError, onnxlint.ModelError)):
        onnxlint.check("m.onnx", **options)
