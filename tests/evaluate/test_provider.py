"""`--provider`. The runs need a WebGPU device; docs/testing.md says how to get one in software."""

import numpy as np
import pytest

import onnxlint
from onnxlint.runtime.extensions import why_libraries_or_provider_fail
from tests.measure.test_findings import types
from tests.runtime.support import with_weights
from tests.support import CLEAN, model, onnxlint_cli, write

LONG = {"x": (5 + np.random.default_rng(0).standard_normal((2, 16_384))).astype("f2")}
MEAN = "g (float16[2, N] x) => (float16[2, 1] y) { h = Relu(x)  y = ReduceMean(h, last) }"


@pytest.fixture
def webgpu():
    if reason := why_libraries_or_provider_fail((), "webgpu"):
        pytest.skip(reason)


def check_of(result):
    return next(check for check in result.checks if check["name"] == "provider")


@pytest.mark.parametrize(("name", "words"), [("coreml", "coreml cannot be used"), ("cudda", "the nearest is `cuda`")])
def test_a_provider_that_is_not_there_is_bad_usage(name, words):
    if name == "coreml" and not why_libraries_or_provider_fail((), name):
        pytest.skip("this machine has it")
    outcome = onnxlint_cli("--provider", name, write("m.onnx", CLEAN))
    assert outcome.status == 2 and words in outcome.err


def test_a_kernel_that_the_emulation_lacks_is_found_and_mended(webgpu):
    source = with_weights(MEAN, last=np.array([-1]))
    assert onnxlint.check(source, inputs=LONG).ok
    (finding,) = onnxlint.check(source, inputs=LONG, provider="webgpu").findings
    assert (finding.rule, finding.op) == ("provider-mismatch", "ReduceMean")
    result = onnxlint.fix(source, inputs=LONG, provider="webgpu")
    assert result.ok and types(result.model, "ReduceMean") == [1] and check_of(result)["status"] == "passed"


def test_a_sound_model_passes_with_both_errors_and_the_count_of_nodes(webgpu):
    result = onnxlint.check(with_weights(MEAN, last=np.array([-1])), inputs={"x": LONG["x"][:, :64]}, provider="webgpu")
    assert result.ok and "emulated); it has taken 2 of 2 nodes" in str(result)


def test_a_model_that_is_left_to_the_cpu_is_an_error(webgpu):
    with pytest.raises(onnxlint.ModelError, match="leaves all its 1 nodes to the CPU"):
        onnxlint.check(model("g (double[2] x) => (double[2] y) { y = Sqrt(x) }"), provider="webgpu")


def test_a_choice_at_a_near_tie_is_no_fault_of_the_provider(webgpu):
    random = np.random.default_rng(0)
    text = "g (float16[64, 256] x) => (int64[64, 100] order) { h = MatMul(x, w)  scores, order = TopK(h, k) }"
    source = with_weights(text, w=random.standard_normal((256, 400)).astype("f2"), k=np.array([100]))
    assert check_of(onnxlint.check(source, provider="webgpu"))["status"] == "passed"


def test_a_conversion_is_widened_until_it_is_right_there(webgpu):
    text = "g (float[1, 2, 3000] x) => (float[1, 2, M] y) { h = Conv(x, k)  y = ConvTranspose<strides = [2]>(h, w) }"
    random = np.random.default_rng(0)
    source = with_weights(text, k=random.standard_normal((2, 2, 1), "f"), w=random.standard_normal((2, 2, 4), "f"))
    result = onnxlint.convert(source, "float16", target="ort-cpu", provider="webgpu")
    assert (types(result.model, "Conv"), types(result.model, "ConvTranspose")) == ([10], [1])
    assert result.ok and "kept float32: what the provider gets wrong in 16 bits (1 node)" in str(result)


def test_noise_that_is_turned_off_is_not_taken_for_the_cause(webgpu):
    text = """g (float16[2, N] x) => (float16[2, 1] y) {
        noise = RandomNormalLike(x)  none = Mul(noise, zero)  h = Add(x, none)  y = ReduceMean(h, last)
    }"""
    source = with_weights(text, zero=np.float16(0), last=np.array([-1]))
    (finding,) = onnxlint.check(source, inputs=LONG, provider="webgpu").findings
    assert (finding.rule, finding.op) == ("provider-mismatch", "ReduceMean")
