"""Models come from ONNX Runtime's quantisers, and repairs are judged by ONNX Runtime on other inputs."""

import json
import logging

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import onnxlint
from tests.quantization.networks import Samples, errors
from tests.rules.cases import found, only
from tests.runtime.support import with_weights
from tests.support import model, onnxlint_cli, onnxlint_json, run, write

RULE = "quantization-loss"


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 1, shape).astype(np.float32)


def dynamic(source, **options):
    quantization.quantize_dynamic(write("source.onnx", source), "q.onnx", **{"reduce_range": True} | options)
    return onnx.load("q.onnx")


def static(source, feeds, **options):
    quantization.quantize_static(write("source.onnx", source), "q.onnx", Samples([feeds]), **options)
    return onnx.load("q.onnx")


@pytest.fixture(autouse=True)
def _quiet_quantisers(caplog):
    caplog.set_level(logging.ERROR)


def dense(weights, after="Identity(h)", opset=17, **more):
    return with_weights(
        f"g (float[n, 16] x) => (float[n, 8] y) {{ h = MatMul(x, w) y = {after} }}", opset, w=weights, **more
    )


def uneven(op, opset=17):
    """One channel's weights are 300 times the others', and are divided by that afterwards."""
    gain = np.float32([300, 1, 1, 1, 1, 1, 1, 1])
    if op == "MatMul":
        return dense(normal(16, 8) * gain, "Div(h, gain)", opset, gain=gain), (32, 16)
    text = "g (float[n, 4, 5, 5] x) => (float[n, 8, 3, 3] y) { h = Conv(x, w, b) y = Div(h, gain) }"
    return with_weights(
        text, opset, w=normal(8, 4, 3, 3) * gain.reshape(8, 1, 1, 1), b=normal(8), gain=gain.reshape(8, 1, 1)
    ), (4, 4, 5, 5)


def outliers(seed):
    x = normal(12, 16, seed=seed)
    x[seed, 3] = 900
    return {"x": x}


def test_a_token_with_an_outlier_gets_its_own_scale():
    for opset in (17, 18):
        source = dense(normal(16, 8), "LpNormalization(h)", opset)
        quantized = dynamic(source)
        finding = only(quantized, inputs=outliers(1))
        assert (finding.rule, finding.origin, finding.fix) == (RULE, "x", "unsafe")
        repaired = onnxlint.fix(quantized, inputs=outliers(1), unsafe=True).model
        assert min(errors(quantized, source, outliers(2))) > 0.5 > 0.03 > max(errors(repaired, source, outliers(2)))
        assert "MatMulInteger" in {node.op_type for node in repaired.graph.node}


@pytest.mark.parametrize("op", ["MatMul", "Conv"])
def test_weights_are_judged_and_mended_only_with_a_reference(op):
    source, shape = uneven(op)
    quantized, sample, unseen = dynamic(source), {"x": normal(*shape, seed=1)}, {"x": normal(*shape, seed=2)}
    alone = onnxlint.check(quantized, inputs=sample)
    assert alone.ok and "weights went unjudged" in str(alone)
    assert found(quantized, inputs=sample, reference=source) == [(RULE, "w_quantized")]
    repaired = onnxlint.fix(quantized, inputs=sample, reference=source, unsafe=True).model
    assert min(errors(quantized, source, unseen)) > 0.5 > 0.03 > max(errors(repaired, source, unseen))


@pytest.mark.parametrize(
    ("opset", "options"),
    [(17, {}), (12, {}), (17, {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8})],
    ids=["QDQ", "QDQ before opset 13", "QOperator"],
)
def test_a_static_convs_bias_follows_its_weights_new_scales(opset, options):
    """The large weights meet a channel of zeros, so the result's own quantiser is fine."""
    weights, x = normal(8, 4, 3, 3), normal(4, 4, 5, 5, seed=1)
    weights[0, 0], x[:, 0] = 400, 0
    source = with_weights(
        "g (float[n, 4, 5, 5] x) => (float[n, 8, 3, 3] y) { y = Conv(x, w, b) }", opset, w=weights, b=3 * normal(8)
    )
    quantized = static(source, {"x": x}, **options)
    result = onnxlint.fix(quantized, inputs={"x": x}, reference=source, unsafe=True)
    assert result.ok and "fused-outputs" in result.verified
    assert max(errors(result.model, source, {"x": x})) < 0.6 * min(errors(quantized, source, {"x": x}))


def detector():
    text = """g (float[n, 4] box, float[n, 12] logit) => (float[n, 16] y) { score = Sigmoid(logit) y = Concat<axis = 1>(box, score) }"""
    logits = np.full((200, 12), -9, np.float32)
    logits[::40] = normal(5, 12) + 2
    return model(text, 17), {"box": np.abs(normal(200, 4)) * 200, "logit": logits}


def test_a_few_scores_that_are_wiped_out_beside_boxes():
    source, feeds = detector()
    quantized = static(source, feeds, op_types_to_quantize=["Sigmoid", "Concat"])
    assert max(errors(quantized, source, feeds)) < 0.02
    finding = only(quantized, inputs=feeds)
    assert finding.rule == RULE and "which the whole output hides" in finding.message
    scores = onnxlint.fix(quantized, inputs=feeds, unsafe=True).model
    assert max(errors(scores, source, feeds | {"box": 0 * feeds["box"]})) < 0.05


def test_small_probabilities_may_round_to_zero():
    source, feeds = dense(normal(16, 8), "Softmax(s)"), {"x": normal(20, 16, seed=1)}
    source.graph.node.insert(1, onnx.helper.make_node("Add", ["h", "prior"], ["s"]))
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([-25, 0, 0, 0, 0, 0, 0, 0]), "prior"))
    result = onnxlint.check(static(source, feeds, reduce_range=True), inputs=feeds, reference=source)
    assert result.ok and result.measured["quantization"]["top_choices"] >= 0.9


def test_generated_inputs_cannot_fail_a_quantiser_that_was_made_for_others():
    source = dense(normal(16, 8))
    quantized = static(source, {"x": 500 * normal(20, 16)}, reduce_range=True)
    alone = onnxlint.check(quantized, measure=True)
    assert alone.ok and "static quantisers went unjudged" in str(alone) and alone.checks[-1]["status"] == "skipped"
    assert found(quantized, reference=source) == [("not-measured", None)]


def test_but_they_can_pass_it():
    source = dense(normal(16, 8))
    result = onnxlint.check(static(source, {"x": 12 * normal(20, 16)}, reduce_range=True), reference=source)
    assert result.ok and {check["status"] for check in result.checks} == {"passed"}


def four_bits(source):
    quantizer = MatMulNBitsQuantizer(source, block_size=16)
    quantizer.process()
    return quantizer.model.model


@pytest.mark.parametrize("quantize", [dynamic, four_bits], ids=["dynamic", "4 bits"])
def test_another_checkpoint_is_no_loss_of_quantisation(quantize):
    quantized = quantize(dense(normal(16, 8)))
    assert found(quantized, reference=dense(normal(16, 8))) == []
    assert dict(found(quantized, reference=dense(normal(16, 8)), tolerance=0.001)).keys() == {RULE}
    finding = only(quantized, reference=dense(normal(16, 8, seed=5)))
    assert finding.rule == "reference-mismatch" and "the weights differ in 1 of 1 tensors" in finding.message
    finding = only(quantized, reference=dense(normal(16, 8), "Neg(h)"))
    assert finding.rule == "reference-mismatch" and "the weights are the same" in finding.message


def test_a_fix_that_halves_the_error_is_written_and_still_wrong():
    source, options = dense(normal(16, 8), "LpNormalization(h)"), {"inputs": outliers(1), "tolerance": 1e-5}
    result = onnxlint.fix(dynamic(source), reference=source, unsafe=True, **options)
    assert result.changed and not result.ok and "measured: the outputs are still wrong" in result.not_verified
    assert [finding.fixed for finding in result.findings] == [False] and "Improved 1 model" in str(result)
    assert max(errors(result.model, source, outliers(2))) < 0.02
    assert not onnxlint.fix(result.data, reference=source, unsafe=True, **options).changed


def test_a_fix_that_gains_little_says_what_it_reaches():
    text = "g (float[n, 512] x) => (float[n, 8] y) { y = MatMul(x, w) }"
    source = with_weights(text, 17, w=np.sin(100 * normal(512, 8)))  # alike in every channel
    result = onnxlint.fix(
        dynamic(source), inputs={"x": np.float32(normal(12, 512) > 0)}, reference=source, tolerance=1e-5, unsafe=True
    )
    assert not result.changed and "the error would be 0.0" in str(result)


@pytest.mark.parametrize("op", ["MatMul", "Conv"])
@pytest.mark.parametrize("quantize", ["dynamic", "static"])
def test_only_the_kind_of_op_that_needs_them_gets_float_activations(op, quantize):
    """One feature of the second layer's input is huge, and its weights are zero."""
    shape, kernel = ((16, 8), (8, 8)) if op == "MatMul" else ((4, 8, 3, 3), (8, 8, 1, 1))
    spike, w = np.float32([3000, *[0] * 7]).reshape(8, *[1] * (len(shape) - 2)), normal(*kernel, seed=3)
    np.moveaxis(w, 0 if op == "MatMul" else 1, 0)[0] = 0
    body = f"h = {op}(x, v)  s = Add(h, spike)  y = {op}(s, w)"
    source = with_weights(
        f"g (float{list(shape)} x) => (float{list(shape)} y) {{ {body} }}", 17, v=normal(*kernel), w=w, spike=spike
    )
    sample, unseen = {"x": normal(*shape, seed=1)}, {"x": normal(*shape, seed=2)}
    options = {"weight_type": QuantType.QUInt8, "op_types_to_quantize": [op]}
    quantized = (
        dynamic(source, **options)
        if quantize == "dynamic"
        else static(source, sample, activation_type=QuantType.QUInt8, **options)
    )
    result = onnxlint.fix(quantized, inputs=sample, unsafe=True)
    if (op, quantize) == ("MatMul", "dynamic"):  # ONNX Runtime fuses this into a kernel that quantises the data again
        assert not result.changed and "with ONNX Runtime's optimisations on, the outputs move" in str(result)
        return
    assert result.ok and min(errors(quantized, source, unseen)) > 0.5 > 0.1 > max(errors(result.model, source, unseen))
    assert any("QuantizeLinear" in node.op_type and node.input[0].startswith("x") for node in result.model.graph.node)


def test_saturation_that_cannot_be_emulated_is_reported_from_the_weights():
    text = "g (float[5, 1, 16] x) => (float[5, 1, 1, 8] y) { y = LSTM<hidden_size = 8>(x, w, r) }"
    weights = {"w": np.sin(normal(1, 32, 16) * 9), "r": np.sin(normal(1, 32, 8) * 9)}
    result = onnxlint.check(dynamic(with_weights(text, 17, **weights), reduce_range=False), measure=True)
    assert [finding.rule for finding in result.findings] == ["int8-saturation"]
    assert result.measured["quantization"]["error_without_vnni"] is None


def test_measured_saturation_fires_only_for_harm():
    harmful = dense(np.abs(normal(16, 8)) + 5)
    harmless = dense(np.where(np.arange(16)[:, None] < 2, 3, normal(16, 8) / 3).astype(np.float32))
    feeds = {"x": np.abs(normal(12, 16)) * np.where(np.arange(16) < 2, 0.1, 1).astype(np.float32)}
    quantized = dynamic(harmless, reduce_range=False)
    assert found(quantized, extend_select="int8-saturation") == [("int8-saturation", "w_quantized")]
    assert found(quantized, inputs={"x": feeds["x"]}) == []
    feeds["x"] += 3
    result = onnxlint.fix(dynamic(harmful, reduce_range=False), inputs=feeds)
    assert [(finding.rule, finding.fixed) for finding in result.findings] == [("int8-saturation", True)]
    assert "without VNNI the error was" in str(result)
    assert {"outputs", "fused-outputs"} <= set(result.verified)
    assert max(errors(result.model, harmful, feeds)) < 0.01


def test_one_cause_in_the_file_and_in_a_run_is_one_finding():
    source = model(
        "g (float[4, 4] x) => (float[4, 4] y) <float s = {0}> { q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }"
    )
    assert found(source, inputs={"x": normal(4, 4)}) == [("quantization-scale", "s")]


def test_a_model_that_cannot_be_run_gets_a_note_unless_it_has_a_sample():
    write(
        "m.onnx",
        "g (float[2] x) => (float[2] y) <float s = {1}> { q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = custom.Op(d) }",
    )
    outcome = onnxlint_cli("--measure", "m.onnx")
    assert outcome.status == 0 and "1 model not measured in full" in outcome.out
    np.savez("m.inputs.npz", x=np.ones(2))
    assert [finding["rule"] for finding in onnxlint_json("--measure", "m.onnx").files[0]["findings"]] == [
        "not-measured"
    ]


def test_16_bits_and_quantisation_have_a_tolerance_each():
    text = "g (float[n, 16] x) => (float[n, 8] y) { h = MatMul(x, w) c = Cast<to = 10>(h) t = Tanh(c) y = Cast<to = 1>(t) }"
    write("m.onnx", four_bits(with_weights(text, 17, w=normal(16, 8))))
    write("source.onnx", dense(normal(16, 8), "Tanh(h)"))
    outcome = onnxlint_json("--reference", "source.onnx", "m.onnx")
    measured = json.loads(outcome.out)["files"][0]["measured"]
    assert outcome.status == 0
    assert measured["error_before"] < measured["tolerance"] == 0.05 < measured["quantization"]["error"] < 0.5


def test_confident_scores_that_are_left_one_step():
    """No channel is constant, and the whole error is under 1%."""
    text = """g (float[1, 4, 128] box, float[1, 2, 128] logit) => (float[1, 6, 128] y) <float s = {@}> {
        score = Sigmoid(logit)  both = Concat<axis = 1>(box, score)  q = QuantizeLinear(both, s)  y = DequantizeLinear(q, s) }"""
    logits = np.where(np.arange(128) % 4, -6, 3 + normal(1, 2, 128))
    coarse, fine = (
        found(
            model(text.replace("@", str(step))), inputs={"box": np.abs(normal(1, 4, 128)) * 60 * step, "logit": logits}
        )
        for step in (1.255, 0.1)
    )
    assert coarse == [(RULE, "both")] and fine == []


def test_the_cosine_and_the_top_choices_are_those_of_the_worst_output():
    text = """g (float[200, 8] x) => (float[200, 8] fine, float[200, 8] coarse) <float s = {0.05}, float t = {0.8}, int8 z = {0}> {
        p = QuantizeLinear(x, s, z)  a = DequantizeLinear(p, s, z)  fine = Softmax(a)
        q = QuantizeLinear(x, t, z)  b = DequantizeLinear(q, t, z)  coarse = Softmax(b) }"""
    x = normal(200, 8)
    exact, (_, coarse) = np.exp(x) / np.exp(x).sum(-1, keepdims=True), run(model(text), x=x)
    figures = onnxlint.check(model(text), inputs={"x": x}).measured["quantization"]
    cosine = np.vdot(exact, coarse) / np.linalg.norm(exact) / np.linalg.norm(coarse)
    assert figures["cosine"] == pytest.approx(cosine, abs=1e-4)
    assert figures["top_choices"] == pytest.approx(np.mean(exact.argmax(-1) == coarse.argmax(-1)))


def test_scores_that_are_left_constant_are_found_past_a_later_op():
    """The output comes out of no quantiser, so no step tells that they are lost."""
    text = """g (float[1, 4, 128] box, float[1, 2, 128] score) => (float[1, 6, 128] y) <float s = {4}> {
        both = Concat<axis = 1>(box, score)  q = QuantizeLinear(both, s)  d = DequantizeLinear(q, s)  y = Abs(d) }"""
    scores = np.where(np.arange(128) % 4, 0.01, 0.9) * np.ones((1, 2, 1))
    finding = only(model(text), inputs={"box": np.abs(normal(1, 4, 128)) * 200, "score": scores})
    assert (finding.rule, finding.origin) == (RULE, "both") and "`y[:, 4, :]`" in finding.message


def test_the_weights_that_lose_the_most_are_named():
    text = "g (float[n, 16] x) => (float[n, 8] y) { a = MatMul(x, u)  b = MatMul(a, v)  c = Div(b, gain)  y = MatMul(c, w) }"
    gain = np.float32([300, *[1] * 7])
    source = with_weights(text, 17, u=normal(16, 16), v=normal(16, 8, seed=1) * gain, w=normal(8, 8, seed=2), gain=gain)
    assert found(dynamic(source), inputs={"x": normal(32, 16, seed=3)}, reference=source) == [(RULE, "v_quantized")]


def test_saturation_that_adds_less_than_rounding_fires_if_it_passes_the_tolerance():
    """An eighth of the channels can saturate, and the result is rounded coarsely."""
    weights = np.random.default_rng(0).integers(-60, 61, (16, 64))
    weights[:2, :8] = 127
    text = """g (uint8[64, 16] x) => (float[64, 64] y) <float step = {12000}, int8 z = {0}> {
        i = MatMulInteger(x, w)  h = Cast<to = 1>(i)  q = QuantizeLinear(h, step, z)  y = DequantizeLinear(q, step, z) }"""
    proto = with_weights(text, w=weights.astype(np.int8))
    sample = {"x": np.random.default_rng(1).integers(0, 256, (64, 16), np.uint8)}
    loose = onnxlint.check(proto, inputs=sample)
    rounding, saturated = map(loose.measured["quantization"].get, ("error", "error_without_vnni"))
    assert loose.ok and rounding + 0.03 < saturated < 1.4 * rounding
    assert found(proto, inputs=sample, tolerance=rounding + 0.005) == [("int8-saturation", "w")]


def test_a_picture_has_no_top_choices():
    source = with_weights(
        "g (float[n, 4, 5, 5] x) => (float[n, 8, 3, 3] y) { y = Conv(x, w) }", 17, w=normal(8, 4, 3, 3)
    )
    figures = onnxlint.check(dynamic(source), inputs={"x": normal(4, 4, 5, 5)}).measured["quantization"]
    assert figures["cosine"] > 0.99 and figures["top_choices"] is None


def test_the_data_is_named_if_it_loses_more_than_the_weights():
    source = dense(normal(16, 8), "LpNormalization(h)")
    assert found(dynamic(source), inputs=outliers(1), reference=source) == [(RULE, "x")]


def test_only_the_pair_at_fault_is_dropped_if_that_is_enough():
    text = """g (float[8, 16] x) => (float[8, 16] y) <float fine = {0.05}, float coarse = {4}, int8 z = {0}> {
        p = QuantizeLinear(x, fine, z)  a = DequantizeLinear(p, fine, z)  t = Tanh(a)
        q = QuantizeLinear(t, coarse, z)  b = DequantizeLinear(q, coarse, z)  y = Neg(b) }"""
    result = onnxlint.fix(model(text), inputs={"x": normal(8, 16)}, unsafe=True)
    assert result.ok and [node.input[0] for node in result.model.graph.node if node.op_type == "QuantizeLinear"] == [
        "x"
    ]


def test_one_kernel_that_cannot_be_emulated_leaves_the_saturation_of_all_unknown():
    text = "g (float[5, 1, 16] x) => (float[5, 1, 1, 8] y) { h = LSTM<hidden_size = 8>(x, w, r)  y = MatMul(h, v) }"
    weights = {"w": np.sin(normal(1, 32, 16) * 9), "r": np.sin(normal(1, 32, 8) * 9), "v": np.ones((8, 8), np.float32)}
    result = onnxlint.check(dynamic(with_weights(text, 17, **weights), reduce_range=False), measure=True)
    assert result.measured["quantization"]["error_without_vnni"] is None


@pytest.mark.parametrize(("target", "saturates"), [("ort-cpu", True), ("ort-cuda", False)])
def test_saturation_is_measured_only_for_a_cpu(target, saturates):
    quantized = dynamic(dense(np.abs(normal(16, 8)) + 5), reduce_range=False)
    result = onnxlint.check(quantized, inputs={"x": np.abs(normal(12, 16)) + 3}, target=target)
    assert ("int8-saturation" in [finding.rule for finding in result.findings]) == saturates


def test_weights_that_two_layers_share_get_no_scales_per_channel():
    text = """g (float[n, 8] x) => (float[n, 8] y, float[n, 8] back) { d = DequantizeLinear(w, s)
        h = MatMul(x, d)  y = Div(h, gain)  back = Gemm<transB = 1>(x, d) }"""
    gain = np.float32([300, *[1] * 7])
    floats = normal(8, 8) * gain
    step = np.abs(floats).max() / np.float32(127)
    quantized = with_weights(text, w=np.rint(floats / step).astype(np.int8), s=step, gain=gain)
    source = with_weights(text.replace("d = DequantizeLinear(w, s)", ""), d=floats, gain=gain)
    finding = only(quantized, inputs={"x": normal(32, 8, seed=1)}, reference=source)
    assert (finding.rule, finding.fix) == (RULE, None)


def test_integers_that_another_node_reads_get_no_scale_per_token():
    quantized = dynamic(dense(normal(16, 8), "LpNormalization(h)"))
    quantized.graph.node.append(onnx.helper.make_node("Shape", ["x_quantized"], ["shape"]))
    quantized.graph.output.append(onnx.helper.make_tensor_value_info("shape", onnx.TensorProto.INT64, [2]))
    finding = only(quantized, inputs=outliers(1))
    assert (finding.rule, finding.fix) == (RULE, None)


@pytest.mark.parametrize(("tolerance", "goes_on"), [(0.25, True), (0.45, False)])
def test_a_repair_that_only_just_passes_goes_on_and_says_so(tolerance, goes_on):
    """A scale for each channel leaves an error of a fifth, which comes from one huge feature."""
    gain, spike = np.float32([300, *[1] * 7]), np.float32([170, *[0] * 7]).reshape(8, 1, 1)
    w = normal(8, 8, 1, 1, seed=3) * gain.reshape(8, 1, 1, 1)
    w[:, 0] = 0
    text = "g (float[4, 8, 9, 9] x) => (float[4, 8, 9, 9] y) { s = Add(x, spike)  h = Conv(s, w)  y = Div(h, gain) }"
    source = with_weights(text, 17, w=w, spike=spike, gain=gain.reshape(8, 1, 1))
    options = {"inputs": {"x": normal(4, 8, 9, 9, seed=1)}, "reference": source, "tolerance": tolerance}
    result = onnxlint.fix(dynamic(source, weight_type=QuantType.QUInt8), unsafe=True, **options)
    assert result.ok and ("; then compute the readers of 1 dynamic quantiser in float" in str(result)) == goes_on
    assert (max(errors(result.model, source, {"x": normal(4, 8, 9, 9, seed=2)})) < 0.05) == goes_on


COARSE = {
    "after a Transpose": "t = Transpose(x)  q = QuantizeLinear(t, coarse, zero)",
    "inside a QLinear op": """f = QuantizeLinear(x, fine, zero)
        q = QLinearMatMul(f, fine, zero, w, fine, zero, coarse, zero)""",
}


@pytest.mark.parametrize("nodes", COARSE.values(), ids=COARSE)
def test_generated_inputs_cannot_fail_a_coarse_quantiser_that_has_no_probe_of_its_own(nodes):
    text = f"g (float[16, 16] x) => (float[16, 16] y) {{ {nodes}  y = DequantizeLinear(q, coarse, zero) }}"
    w = np.int8(8 * normal(16, 16))
    quantized = with_weights(text, 17, w=w, fine=np.float32(1 / 40), coarse=np.float32(8), zero=np.int8(0))
    assert RULE not in {finding.rule for finding in onnxlint.check(quantized, measure=True).findings}
