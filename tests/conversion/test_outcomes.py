"""When a conversion is made, left alone or refused, and what it then says."""

import numpy as np
import onnx
import pytest

import onnxlint
from onnxlint.engine.conversion.careful import (
    _is_wrong_only_on_provider,
    has_arithmetic_in_type,
    why_result_is_rejected,
)
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.provider import ProviderRunResult
from onnxlint.evaluate.result import Measurement
from onnxlint.rules.base import Evidence, RuleOptions
from onnxlint.rules.lint import lint
from onnxlint.runtime.failures import FailureCause, RunFailure
from tests.conversion.graphs import F, W, graph
from tests.runtime.support import typed, with_weights
from tests.support import CLEAN, FAULTY, onnxlint_cli, onnxlint_json, write

RIGHT, ON_GPU = Measurement(0.05), ProviderRunResult("webgpu", 0.05)
WRONG, NO_RESULT = Verdict(failed=True), RunFailure(FailureCause.NO_RESULT, "all its outputs are empty")
XY = "g (float[2, 2] x) => (float[2, 2] y)"
SAMPLE = {"x": F([[1, 2], [3, 4]])}
MEAN = with_weights(
    "g (float[2, 256] x) => (float[2, 2] y) { m = ReduceMean(x, last)  y = MatMul(m, w) }", last=np.array([1]), w=W[:1]
)
LOUD = {"x": np.full((2, 256), 400, F)}  # its mean fits float16, and the sum inside WebGPU's kernel does not


def linted(text, measurement, provider):
    evidence = Evidence(measurement=measurement, provider=provider)
    return lint(typed(text).program.model, (), RuleOptions(), lambda problem: False, evidence)


@pytest.mark.parametrize(
    ("text", "measurement", "provider", "words"),
    [
        (CLEAN, RIGHT, None, None),
        (CLEAN, RIGHT, ON_GPU, None),
        (FAULTY, RIGHT, None, "would have an error"),
        (CLEAN, None, None, "the rules that measure it are all ignored"),
        (CLEAN, RIGHT._replace(failure=NO_RESULT), None, "it cannot be measured"),
        (CLEAN, RIGHT._replace(verdict=Verdict(is_noise=True)), None, "takes a real sample"),
        (CLEAN, RIGHT._replace(verdict=WRONG), None, "within the tolerance"),
        (CLEAN, RIGHT, ON_GPU._replace(not_run=NO_RESULT), "cannot be judged on webgpu"),
        (CLEAN, RIGHT, ON_GPU._replace(verdict=WRONG, is_wrong_in_float32=True), "the provider is at fault"),
        (CLEAN, RIGHT, ON_GPU._replace(verdict=WRONG), "that is right on webgpu"),
    ],
)
def test_why_a_model_must_not_be_written(text, measurement, provider, words):
    result = linted(text, measurement, provider)
    why = why_result_is_rejected(result)
    assert words in why if words else why is None
    assert why_result_is_rejected(result, may_be_unmeasured=True) == (measurement and why)


@pytest.mark.parametrize(
    ("nodes", "half", "expected"),
    [("y = Mul(x, x)", "float16", True), ("y = Mul(x, x)", "bfloat16", False), ("y = Transpose(x)", "float16", False)],
)
def test_a_model_computes_in_a_type_only_if_its_arithmetic_has_it(nodes, half, expected):
    assert has_arithmetic_in_type(graph(nodes, "float16[2] x", "float16[2] y"), half) == expected


def layers(narrow, wide):
    """So many layers in float16, and then so many in float32."""
    nodes = ["h0 = Cast<to = 10>(x)", *(f"h{n + 1} = MatMul(h{n}, v)" for n in range(narrow))]
    nodes += [f"f0 = Cast<to = 1>(h{narrow})", *(f"f{n + 1} = MatMul(f{n}, w)" for n in range(wide))]
    return with_weights(f"{XY} {{ {' '.join(nodes)}  y = Identity(f{wide}) }}", v=W.astype("f2"), w=W)


@pytest.mark.parametrize(
    ("source", "is_converted"),
    [
        (layers(1, 1), True),
        (layers(1, 2), False),
        (with_weights(f"{XY} {{ h = Cast<to = 10>(x)  m = Mul(h, h)  y = Cast<to = 1>(m) }}"), True),
        (
            with_weights(f"{XY} {{ h = Cast<to = 10>(x)  m = Mul(h, h)  f = Cast<to = 1>(m)  y = MatMul(f, w) }}", w=W),
            False,
        ),
        (with_weights(f"{XY} {{ y = Mul(x, x) }}"), False),
    ],
    ids=["half the layers", "a third of them", "no layers, but arithmetic", "only light ops", "nothing"],
)
def test_a_model_is_converted_already_if_half_its_layers_are(source, is_converted):
    result = onnxlint.convert(source, "float16", inputs=SAMPLE)
    assert result.ok and (result.changed, "already" in str(result)) == (not is_converted, is_converted)


def test_a_converted_model_that_cannot_be_measured_is_refused_unless_it_is_only_tried():
    path = write("m.onnx", "g (float16[2, 2] x) => (float16[2, 2] y) { h = MatMul(x, x)  y = custom.Op(h) }")
    assert "it cannot be measured" in str(onnxlint.convert(path, "float16"))
    assert "was not converted" not in onnxlint_cli("--convert", "float16", path).out


def test_a_table_gains_by_its_storage_alone_but_a_model_with_layers_does_not():
    table = np.ones((4097, 2), F)
    lookup = with_weights("g (int64[2] ids) => (float[2, 2] y) { y = Gather(table, ids) }", table=table)
    assert onnxlint.convert(lookup, "float16").changed
    layered = with_weights(
        "g (int64[2] ids) => (float[2, 2] y) { e = Gather(table, ids)  y = MatMul(e, w) }", table=table, w=W
    )
    assert "among these: what --keep-float32 names" in str(
        onnxlint.convert(layered, "float16", keep_float32=["MatMul"])
    )


@pytest.mark.parametrize(
    ("number", "is_wide"), [(16376, False), (17000, True), (-17000, True), (-1e9, False), (np.inf, False)]
)
def test_an_input_whose_sample_comes_near_the_limit_stays_wide_unless_that_is_a_mask(number, is_wide):
    text = "g (float[2, 2] x, int64[1] i) => (float[1, 2] y) { t = Tanh(x)  r = Gather(t, i)  y = MatMul(r, w) }"
    sample = {"x": F([[1, 2], [3, number]]), "i": np.array([0])}
    result = onnxlint.convert(with_weights(text, w=W), "float16", inputs=sample, convert_io=True)
    assert (result.model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT) == is_wide


def test_the_first_layer_stays_wide_if_its_weights_need_their_digits():
    text = f"{XY} {{ a = MatMul(x, fine)  b = MatMul(a, w)  c = MatMul(b, w)  y = MatMul(c, w) }}"
    source = with_weights(text, fine=np.tile(F([[2048.9], [-2048]]), 2500), w=W)
    source.graph.node[1].input[1] = "mean"
    source.graph.initializer.append(
        onnx.numpy_helper.from_array(np.full((2500, 2), 2**-11, F) * F([[1], [-0.5]] * 1250), "mean")
    )
    result = onnxlint.convert(source, "float16", inputs={"x": F([[1, 1], [2, 2]])})
    assert result.ok and "the first layers, whose weights need more digits than 16 bits have (1 node)" in str(result)


@pytest.mark.parametrize(
    ("half", "target", "overflows"),
    [("float16", (), True), ("float16", "ort-cuda", False), ("bfloat16", (), False)],
)
def test_a_float16_draft_is_measured_with_the_kernels_of_its_targets_or_else_of_all(half, target, overflows):
    result = onnxlint.convert(MEAN, half, inputs=LOUD, target=target)
    assert result.ok and [finding.rule for finding in result.findings] == ["float16-overflow"] * overflows


def test_a_plain_conversion_is_tried_as_it_is_and_nothing_is_written():
    np.savez("m.inputs.npz", **LOUD)
    [file] = onnxlint_json("--convert", "float16", write("m.onnx", MEAN)).files
    assert (file["findings"], file["conversion"]["kept_float32"], file["changed"]) == ([], {}, False)


@pytest.mark.parametrize(
    ("type_", "options", "is_widened"),
    [("float", {"convert_io": True}, True), ("float16", {"retype_outputs": True}, True), ("float16", {}, False)],
)
def test_an_output_that_overflows_is_float32_only_where_its_type_may_be_chosen(type_, options, is_widened):
    dtype = F if type_ == "float" else np.float16
    text = f"g ({type_}[2, 2] x) => ({type_}[2, 2] y) {{ h = MatMul(x, w)  y = MatMul(h, loud) }}"
    source = with_weights(text, w=W.astype(dtype), loud=(300 * W).astype(dtype))
    result = onnxlint.convert(source, "float16", inputs={"x": (500 * W).astype(dtype)}, **options)
    assert (
        result.ok == (result.model.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT) == is_widened
    )


def test_a_model_whose_only_layer_has_16_bits_is_converted_already_even_if_unmeasured():
    result = onnxlint.convert(layers(1, 0), "float16", select=["mixed-float"])
    assert result.ok and "already" in str(result)


def test_a_model_with_no_floats_has_no_op_to_convert():
    result = onnxlint.convert(with_weights("g (int64[2] x) => (int64[2] y) { y = Neg(x) }"), "float16")
    assert not result.ok and "among these: ops that cannot compute in 16 bits" in str(result)


def test_an_input_that_is_text_or_a_sequence_has_no_size_to_watch():
    text = """g (float[2, 2] x, string[1] label, seq(float[2, 2]) past) => (float[2, 2] y, string[1] same, int64 n) {
        y = MatMul(x, w)  same = Identity(label)  n = SequenceLength(past) }"""
    sample = SAMPLE | {"label": np.array(["a"]), "past": [W]}
    assert onnxlint.convert(with_weights(text, w=W), "float16", inputs=sample).changed


@pytest.mark.parametrize(
    ("measurement", "provider", "expected"),
    [
        (RIGHT, ON_GPU, False),
        (RIGHT, ON_GPU._replace(verdict=WRONG), True),
        (None, ON_GPU._replace(verdict=WRONG), True),
        (RIGHT._replace(verdict=WRONG), ON_GPU._replace(verdict=WRONG), False),
    ],
)
def test_the_provider_is_the_reason_only_for_what_the_emulation_gets_right(measurement, provider, expected):
    """Through a conversion, this would take a device."""
    assert _is_wrong_only_on_provider(linted(CLEAN, measurement, provider)) == expected


def test_only_the_findings_that_were_repaired_in_the_source_are_carried_over():
    text = f"{XY} {{ h = MatMul(x, w)  m = Mul(h, k)  y = Add(m, bias) }}"
    source = with_weights(text.replace("x)", "x, float bias)", 1), w=W, k=np.float64(0.5), bias=F(1))
    result = onnxlint.convert(source, "float16")
    assert [finding.rule for finding in result.findings if finding.fixed] == ["folded-float64"]
