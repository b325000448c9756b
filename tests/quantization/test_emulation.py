"""The emulation of quantisers, against real kernels and against the float source."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from onnxlint.runtime.emulation.overrides import EmulationOverrides
from onnxlint.runtime.emulation.quantizers import is_skippable_quantizer
from onnxlint.runtime.emulation.runner import open_emulation_session
from tests.quantization import networks
from tests.quantization.support import feeds_for, graph, integers, outputs, qdq, tensor
from tests.support import ROOT, typing_of

SATURATED = graph(
    "", "int32[1, 1]", ["uint8[1, 2] a = {255, 255}", "int8[2, 1] b = {127, 127}"], "y = MatMulInteger(a, b)"
)
RUN_ALL = """
import pickle, sys
from tests.quantization.networks import run
pickle.dump([run(*job, optimized=True) for job in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
"""


def emulated(proto, feeds, **variant):
    typing = typing_of(proto)
    if variant.pop("floats", False):
        variant["unquantized"] = frozenset(filter(is_skippable_quantizer, typing.program.nodes()))
    with open_emulation_session(typing, overrides=EmulationOverrides(**variant)) as runner:
        return [arrays[0] for arrays in runner.run(feeds).values()]


def without_vnni(jobs):
    """Run each model on its feeds with kernels that saturate. Valgrind hides VNNI from a CPU that has it."""
    if outputs(SATURATED)[0].item() == 32767:
        return [networks.run(*job, optimized=True) for job in jobs]
    if shutil.which("valgrind"):
        command = ["valgrind", "-q", "--tool=none", sys.executable, "-c", RUN_ALL]
        done = subprocess.run(
            command, input=pickle.dumps([(SATURATED, {}), *jobs]), stdout=subprocess.PIPE, cwd=ROOT, check=True
        )
        probe, *results = pickle.loads(done.stdout)
        if probe[0].item() == 32767:
            return results
    return pytest.skip("no kernel here saturates")


def products(seed):
    """Powers of two as scales, so that only the sums can differ."""
    random = np.random.default_rng(seed)
    rows, columns, group = random.integers(2, 300), random.integers(2, 200), random.choice([1, 2])
    shared = ["uint8 z = {17}", "int8 wz = {0}", "float s = {0.125}", "float ys = {16}", "uint8 yz = {128}"]

    def one(data, result, weights, call, *more):
        return graph(data, result, [tensor("int8", "w", integers(weights, 127, seed)), *shared, *more], f"y = {call}")

    yield one(f"uint8[2, 5, {rows}] x", "int32[?, ?, ?]", (rows, columns), "MatMulInteger(x, w, z, o)", "int8 o = {9}")
    yield one(f"uint8[5, {rows}] x", "uint8[?, ?]", (rows, columns), "QLinearMatMul(x, s, z, w, s, wz, ys, yz)")
    bias = tensor("int32", "b", integers(6, 9000))
    yield one(
        f"uint8[5, {rows}] x", "float[?, ?]", (6, rows), "com.microsoft.QGemm<transB = 1>(x, s, z, w, s, wz, b)", bias
    )
    yield one(
        f"uint8[5, {rows}] x", "float[?, ?]", (rows, columns), "com.microsoft.MatMulIntegerToFloat(x, w, s, s, z, wz)"
    )
    channels, kernel = random.choice([3, 4, 8]), random.choice([1, 3])
    call = f"QLinearConv<group = {group}, pads = [1, 0, 1, 1], strides = [1, 2]>(x, s, z, w, s, wz, ys, yz, b)"
    yield one(f"uint8[2, {channels * group}, 6, 7] x", "uint8[?, ?, ?, ?]", (6, channels, kernel, 3), call, bias)


def test_saturation_is_that_of_real_kernels():
    exactly = [proto for seed in range(6) for proto in products(seed)]
    dynamic = graph(
        "float[4, 64] x",
        "float[4, 8]",
        [tensor("int8", "w", integers((64, 8), 127)), "float s = {0.01}"],
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, s)",
    )
    closely = [
        dynamic,
        *(
            qdq(*shapes, signed=True, limit=127)
            for shapes in [("Gemm", (9, 16), (16, 8)), ("Conv", (2, 4, 5, 5), (8, 4, 2, 2))]
        ),
    ]
    jobs = [(proto, feeds_for(proto)) for proto in exactly + closely]
    for (proto, feeds), real in zip(jobs, without_vnni(jobs), strict=True):
        harm = networks.error(emulated(proto, feeds), real)
        assert harm > 0.005
        assert networks.error(emulated(proto, feeds, saturates=True), real) <= (0 if proto in exactly else harm / 10)


def test_without_saturation_it_is_exact_on_any_cpu():
    proto = next(products(0))
    feeds, weights = (
        feeds_for(proto),
        np.reshape(proto.graph.initializer[0].int32_data, proto.graph.initializer[0].dims),
    )
    for optimized in (False, True):
        assert (
            emulated(proto, feeds, is_optimized=optimized)[0] == (feeds["x"].astype(int) - 17) @ (weights - 9)
        ).all()


def test_floats_in_place_of_integers_leave_only_the_weights_error():
    """So no absorbed Relu or Clip is lost, and no kind of op is emulated wrongly."""
    ratios = []
    for case in filter(None, map(networks.make, range(60))):
        wanted = networks.run(case.source, case.feeds, optimized=False)
        if "only" not in case.mode and networks.errors(case.model, case.source, case.feeds)[0] < 0.2:
            before, after = (
                networks.error(emulated(case.model, case.feeds, floats=floats), wanted) for floats in (False, True)
            )
            assert after < 1.2 * before + 0.003, case.mode
            ratios.append(after / before)
    assert len(ratios) > 30
    assert np.median(ratios) < 0.8  # weights and activations add about as much
