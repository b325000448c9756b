"""Nothing runs twice."""

from collections import Counter

import numpy as np
import pytest

from onnxlint.evaluate.run import RunCounter
from onnxlint.runtime.emulation.runner import EmulationSession
from onnxlint.runtime.worker.sandbox import onnx_sandbox, sandbox
from tests.running.support import noise
from tests.support import half, onnxlint_json, write

PAIR = "i = QuantizeLinear(x, s, z)  h = DequantizeLinear(i, s, z)"
SOURCE = "g (float[2, 4] x) => (float[2, 4] y) <float source = {0.5}> { h = Mul(x, source) y = Tanh(h) }"
VARIANT = f"""g (float[2, 4] x) => (float[2, 4] y) <float16 source = {{{half(0.5)}}}> {{
    a = Cast<to = 10>(x) h = Mul(a, source) t = Tanh(h) y = Cast<to = 1>(t) }}"""


@pytest.fixture
def source_runs(monkeypatch):
    """The feeds of each unoptimised run of the float32 model, which is the one without a Cast."""
    feeds_seen, run = [], EmulationSession.run

    def counted(runner, feeds, *arguments):
        if all(node.op != "Cast" for node in runner._emulation.nodes.values()):
            feeds_seen.append(feeds["x"].tolist())
        return run(runner, feeds, *arguments)

    monkeypatch.setattr(EmulationSession, "run", counted)
    return feeds_seen


@pytest.mark.parametrize("order", [1, -1], ids=["the source first", "the variants first"])
def test_a_sources_check_and_its_variants_share_one_run(source_runs, order):
    paths = [write("m.onnx", SOURCE), write("m_fp16.onnx", VARIANT), write("m_half.onnx", VARIANT)]
    np.savez("m.inputs.npz", x=noise(2, 4))
    with open(".onnxlint.yaml", "w") as config:
        config.write('reference: {"*_fp16.onnx": "*.onnx", "*_half.onnx": "*.onnx"}')
    outcome = onnxlint_json("--measure", "--runtime", "--jobs", 1, *paths[::order])
    passed = Counter(check["name"] for file in outcome.files for check in file["checks"] if check["status"] == "passed")
    assert (outcome.status, passed["run"], passed["reference"]) == (0, 3, 2)
    assert source_runs.count(noise(2, 4).tolist()) == 1


def test_a_models_check_and_its_comparison_with_the_last_version_share_one_run(source_runs):
    write("old.onnx", VARIANT), write("m.onnx", SOURCE), np.savez("m.inputs.npz", x=noise(2, 4))
    (file,) = onnxlint_json("--measure", "--against", "old.onnx", "m.onnx").files
    assert {"name": "last-version", "status": "passed", "reason": None} in file["checks"]
    assert source_runs.count(noise(2, 4).tolist()) == 1


def test_a_file_that_has_run_as_it_is_shipped_is_not_loaded_again(monkeypatch):
    tasks, call = Counter(), sandbox.call
    monkeypatch.setattr(
        sandbox, "call", lambda task, *rest, **named: tasks.update([task]) or call(task, *rest, **named)
    )
    (file,) = onnxlint_json("--measure", "--runtime", write("m.onnx", SOURCE)).files
    assert {"name": "load", "status": "passed", "reason": None} in file["checks"]
    assert (tasks["sessions.load"], tasks["sessions.open_as_shipped"], tasks["sessions.run"]) == (0, 1, 2)


@pytest.mark.parametrize(
    ("body", "on_sample"),
    [("w = DequantizeLinear(q, s)  y = MatMul(x, w)", 1), (f"{PAIR}  y = Tanh(h)", 2)],
    ids=["quantised weights", "quantised activations, with and without their rounding"],
)
def test_a_quantised_models_check_and_its_measuring_share_one_run(monkeypatch, body, on_sample):
    text = f"""g (float[2, 2] x) => (float[2, 2] y) <int8[2, 2] q = {{1, 2, 3, 4}}, float s = {{0.05}}, int8 z = {{0}}>
        {{ {body} }}"""
    runs, run = [], EmulationSession.run
    monkeypatch.setattr(
        EmulationSession, "run", lambda runner, feeds, *rest: runs.append(feeds) or run(runner, feeds, *rest)
    )
    np.savez("m.inputs.npz", x=noise(2, 2))
    outcome = onnxlint_json("--measure", write("m.onnx", text))
    assert (outcome.status, len(runs)) == (0, on_sample)


@pytest.mark.parametrize(
    ("flags", "x", "is_started"), [((), 300, False), (("--fix",), 1, False), (("--fix",), 300, True)]
)
def test_the_checker_loads_during_the_search_only_if_a_repair_will_follow(monkeypatch, flags, x, is_started):
    write("m.onnx", "g (float16[1] x) => (float16[1] y) { square = Mul(x, x)  y = Sqrt(square) }")
    np.savez("m.inputs.npz", x=np.float16([x]))
    steps = []
    monkeypatch.setattr(RunCounter, "count_run", lambda counter: steps.append((counter.step, onnx_sandbox.process)))
    onnx_sandbox.stop()
    assert onnxlint_json("--measure", "--jobs", 1, *flags, "m.onnx").status == (x > 1 and not flags)
    first_of_search = next((process for step, process in steps if step == "finding the cause"), steps[-1][1])
    assert (first_of_search is not None) == is_started
