"""`run_on_provider`. The tests on WebGPU need a device, as those of `test_provider.py` do."""

import numpy as np
import pytest

from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.provider import ProviderRunResult, run_on_provider
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.model.errors import MeasurementInputError, ModelError
from onnxlint.runtime.extensions import why_libraries_or_provider_fail
from onnxlint.runtime.failures import FailureCause, RunFailure
from tests.evaluate.support import graph, noise, source_of

PLAIN = "g (float[2] x) => (float[2] y) { y = Neg(x) }"
QUANTIZED = "g (float[2] x) => (float[2] y) { q = QuantizeLinear(x, step) y = DequantizeLinear(q, step) }"


@pytest.mark.parametrize(
    ("found", "has_failed"),
    [
        ({}, False),
        ({"verdict": Verdict(True)}, True),
        ({"refusal": RunFailure(FailureCause.REFUSED)}, True),
        ({"not_run": RunFailure(FailureCause.LARGE)}, False),
    ],
)
def test_a_provider_fails_a_model_by_its_numbers_or_by_refusing_it(found, has_failed):
    assert ProviderRunResult("cuda", 0.05, **found).has_failed == has_failed


@pytest.mark.parametrize(("emulated", "beside"), [(None, ""), (0.0, " (0 emulated)")])
def test_the_real_error_is_told_beside_the_emulated_one(emulated, beside):
    words = ProviderRunResult("cuda", 0.05, Verdict(error=0.25), 3, 4).describe(emulated)
    assert words == f"on cuda the error is 0.25{beside}; it has taken 3 of 4 nodes"


def absent():
    return next(name for name in ("coreml", "directml") if why_libraries_or_provider_fail((), name))


def test_a_provider_that_does_not_start_is_an_error():
    with pytest.raises(ModelError, match="cannot be run on"):
        run_on_provider(graph(PLAIN), MeasureRequest(provider=absent()), None)


@pytest.mark.parametrize(
    ("text", "words"), [(PLAIN, "the reference source takes `more`"), (QUANTIZED, "cannot be run on")]
)
def test_a_reference_is_the_baseline_unless_the_model_is_quantised(text, words):
    reference = source_of(PLAIN.replace("float[2] x", "float[2] x, float more"))
    with pytest.raises((MeasurementInputError, ModelError), match=words):
        run_on_provider(graph(text, step=0.5), MeasureRequest(provider=absent()), reference)


def test_a_model_that_does_not_run_on_the_cpu_has_no_verdict():
    found = run_on_provider(graph(PLAIN.replace("Neg", "Neg<nonsense = 1>")), MeasureRequest(provider="cuda"), None)
    assert (found.not_run.cause, found.has_failed) == (FailureCause.REFUSED, False)


def on_webgpu(text, x, reference=None, **constants):
    if reason := why_libraries_or_provider_fail((), "webgpu"):
        pytest.skip(reason)
    return run_on_provider(graph(text, **constants), MeasureRequest(inputs=({"x": x},), provider="webgpu"), reference)


@pytest.mark.parametrize(("x", "origin"), [(2, None), (300, "s")])
def test_an_overflow_on_a_device_is_traced_and_not_blamed_on_the_provider(x, origin):
    found = on_webgpu("g (float16[1] x) => (float16[1] y) { n = Neg(x) a = Abs(n) s = Mul(a, a) y = Sqrt(s) }", [x])
    assert (found.has_failed, found.origin and found.origin.name, found.is_wrong_in_float32) == (
        bool(origin),
        origin,
        False,
    )


def test_a_float32_model_that_is_off_its_reference_there_is_wrong_in_float32():
    assert on_webgpu(PLAIN, [1, 2], source_of(PLAIN.replace("Neg", "Abs"))).is_wrong_in_float32


def test_a_model_that_draws_random_numbers_has_no_verdict():
    found = on_webgpu("g (float[64] x) => (float[64] y) { r = RandomNormalLike(x) y = Add(r, x) }", noise(64))
    assert found.not_run.cause is FailureCause.NO_RESULT


def test_a_refusal_is_recorded():
    found = on_webgpu("g (float[2] x) => (float[2] y) { y = Neg(x) unused = Neg<nonsense = 1>(x) }", np.ones(2))
    assert found.refusal.cause is FailureCause.REFUSED
