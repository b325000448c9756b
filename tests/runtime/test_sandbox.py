"""The worker's ways of giving no answer are told apart, and the parent stays free of its libraries."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from onnxlint.runtime.emulation.runner import open_emulation_session
from onnxlint.runtime.emulation.weights import WeightCopier
from onnxlint.runtime.failures import FailureCause, RunError
from onnxlint.runtime.worker import sessions
from onnxlint.runtime.worker.sandbox import WorkerStoppedError, sandbox
from tests.model.support import posix_only
from tests.programs import call
from tests.runtime.support import emulated, typed
from tests.support import CLEAN, FAULTY, model, write


@pytest.mark.parametrize(
    ("action", "cause", "words"),
    [
        (
            "print('assertion failed', file=sys.stderr, flush=True); os.abort()",
            FailureCause.CRASHED,
            "assertion failed",
        ),
        ("raise KeyError('a bug')", FailureCause.CRASHED, "KeyError: 'a bug'"),
        ("bytearray(1 << 50)", FailureCause.OUT_OF_MEMORY, "MiB"),
        ("all(iter(lambda: 1, 0))", FailureCause.TIMEOUT, "0.5 s"),
    ],
)
def test_the_real_cause_is_kept(tmp_path, monkeypatch, action, cause, words):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "onnxruntime.py").write_text(f"import os, sys, time\ndef SessionOptions(): {action}")
    sandbox.stop()
    try:
        with pytest.raises(WorkerStoppedError) as raised:
            sandbox.call("sessions.open_emulation", 0, b"", None, (), False, False, seconds=0.5)
    finally:
        sandbox.stop()
    assert raised.value.failure.cause is cause and words in raised.value.failure.detail


def test_an_exception_in_a_worker_that_starts_slowly_is_no_timeout(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "onnxruntime.py").write_text("import time\ntime.sleep(0.6)\ndef SessionOptions(): raise KeyError")
    sandbox.stop()
    with pytest.raises(WorkerStoppedError) as raised:
        sandbox.call("sessions.open_emulation", 0, b"", None, (), False, False, seconds=0.5)
    assert raised.value.failure.cause is FailureCause.CRASHED


def test_a_call_made_meanwhile_gets_its_own_answer():
    sound, faulty = (model(text).SerializeToString() for text in (CLEAN, FAULTY))
    inner = []
    outer = sandbox.call(
        "sessions.load",
        sound,
        None,
        (),
        False,
        meanwhile=lambda: inner.append(sandbox.call("sessions.load", faulty, None, (), False)),
    )
    assert outer is None and inner[0].cause is FailureCause.REFUSED


def test_an_error_meanwhile_is_the_callers_and_leaves_no_stale_answer():
    sound, faulty = (model(text).SerializeToString() for text in (CLEAN, FAULTY))
    with pytest.raises(FileNotFoundError):
        sandbox.call("sessions.load", sound, None, (), False, meanwhile=Path("absent").read_bytes)
    assert sandbox.call("sessions.load", faulty, None, (), False).cause is FailureCause.REFUSED


def test_a_runner_outlives_its_worker():
    with open_emulation_session(typed(CLEAN)) as runner:
        for _ in range(2):
            assert runner.run({"x": np.float32([2, 4])})["y"][0].tolist() == [1, 2]
            sandbox.stop()


def test_the_parent_imports_neither_onnx_nor_its_runtime():
    script = """
import sys
import time
from onnxlint.ir.build import build_program
from onnxlint.model.model import open_model
from onnxlint.evaluate.repair_outputs import RepairComparer
from onnxlint.analysis.typecheck.checker import typecheck
with open_model("m.onnx") as model:
    typing = typecheck(build_program(model))
    print(RepairComparer(typing).compare_with_original(typing).extent, {"onnx", "onnxruntime"} & set(sys.modules))
"""
    write("m.onnx", CLEAN)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout == "the model set()\n"


def test_no_memory_pattern_is_planned_without_prepacking(tmp_path):
    """Together they make the load of 40,000 small initializers take minutes."""
    options = sessions.make_session_options(str(tmp_path), (), optimize=False)
    assert options.get_session_config_entry("session.disable_prepacking") == "1"
    assert not options.enable_mem_pattern


@posix_only
def test_a_worker_in_an_endless_loop_ends_with_its_killed_parent():
    text = """g (float[1] x) => (float[1] y) <bool yes = {1}> { y = Loop(, yes, x) <body =
        b (int64 i, bool c, float[1] old) => (bool d, float[1] new) { d = Identity(c) new = Neg(old) }> }"""
    script = """if True:
        import os, numpy, time
        from onnxlint.runtime.worker.sandbox import sandbox
        assert not sandbox.call("sessions.open_emulation", 0, open("m.onnx", "rb").read(), None, (), False, False)
        print(sandbox.process.pid, flush=True)
        feeds = {"x": numpy.ones(1, "f")}
        sandbox.call("sessions.run", 0, feeds, ["y"], meanwhile=lambda: (time.sleep(0.3), os.kill(os.getpid(), 9)))"""
    write("m.onnx", text)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == -9, done.stderr

    def is_running():
        state = call("ps", "-o", "stat=", "-p", int(done.stdout), check=False).stdout.strip()
        return state and not state.startswith("Z")

    assert not all(is_running() and not time.sleep(0.05) for _ in range(200))


@pytest.mark.parametrize(
    ("op", "size", "prepacks"),
    [("com.microsoft.MatMulNBits", 1 << 20, True), ("com.microsoft.MatMulNBits", 1 << 30, False), ("Mul", 1, False)],
)
def test_only_few_weights_in_blocks_are_copied_for_their_kernels(op, size, prepacks):
    weights = WeightCopier(typed(f"g (float[2] x) => (float[2] y) {{ y = {op}(x, x) }}").program.model)
    weights.disk_bytes = size
    assert weights.should_prepack_weights is prepacks


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a process to this limit")
def test_a_run_may_use_most_of_the_memory_limit_and_no_more(monkeypatch):
    """Three tensors are alive at once. An arena would reserve more than twice their size."""
    monkeypatch.setattr("onnxlint.runtime.worker.sandbox.MEMORY", 1 << 30)
    typing = typed("""g (int64[1] count) => (float y) { a = ConstantOfShape<value = float[1] {1}>(count)
        b = Neg(a)  c = Sub(a, b)  y = ReduceMax<keepdims = 0>(c) }""")
    floats_per_mib = 1 << 18
    sandbox.stop()
    try:
        assert emulated(typing, count=np.array([200 * floats_per_mib])) == [2]
        with pytest.raises(RunError) as raised:
            emulated(typing, count=np.array([400 * floats_per_mib]))
    finally:
        sandbox.stop()
    assert raised.value.failure.cause is FailureCause.OUT_OF_MEMORY
