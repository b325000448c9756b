"""Measuring finds each kind of harm at its origin, mends it, and leaves alone what only looks wrong."""

import numpy as np
import onnx
import pytest

import onnxlint
from onnxlint.evaluate import evaluator
from onnxlint.evaluate import run as running
from tests.differential import true_half
from tests.measure.models import BROKEN, LARGE, LOSS, NOISE, NORM, OVERFLOW, SOUND, Case, X, Y, norm
from tests.rules.cases import table
from tests.support import half, model, run


def found(result):
    return {finding.origin: finding.rule for finding in result.findings}


def types(proto, op):
    graph = onnx.shape_inference.infer_shapes(proto).graph
    declared = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    return [declared[node.output[0]] for node in graph.node if node.op_type == op]


def assert_right(fixed, case, inputs):
    """By a judge that shares no code with onnxlint."""
    rounded = {
        name: np.float16(a) if np.asarray(a).dtype.kind == "f" and np.abs(a).max() < 6e4 else a
        for name, a in inputs.items()
    }
    for got, wanted in zip(true_half.runner(fixed)(inputs), run(case.model("float"), **rounded), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0.01, atol=0.01 * np.abs(wanted).mean())


@table(BROKEN)
def test_it_is_found_and_mended_for_good(case):
    result = onnxlint.fix(case.model(), inputs=case.inputs)
    assert found(result) == case.origins and result.ok, str(result)
    onnx.checker.check_model(result.model, full_check=True)
    assert_right(result.model, case, case.inputs)
    again = onnxlint.fix(result.data, inputs=case.inputs)
    assert not again.findings and again.data == result.data


@table(SOUND)
def test_it_is_no_finding(case):
    result = onnxlint.check(case.model(), inputs=case.inputs)
    assert not result.findings and result.measured["error_before"] < 0.01, str(result)


def test_the_message_has_the_peak_the_limit_and_the_error():
    [finding] = onnxlint.check(NORM.model(), inputs={"x": np.full((8, 8), 300)}).findings
    assert (
        finding.message == "`y_square` reaches 90,000, past float16's limit of 65,504, and the outputs are off by 100%"
    )


def layers(count, gains):
    body = " ".join(f"{norm(f'h{i}', f'n{i}')} h{i + 1} = MatMul(n{i}, w{i})" for i in range(count))
    weights = {f"w{i}": gains.get(i, 1.0) * np.eye(8) for i in range(count)}
    return Case(f"g (float16[8, 8] h0) => (float16[8, 8] h{count}) {{ {body} }}", weights, {"h0": NOISE})


def test_the_fix_holds_where_another_layer_overflows_on_other_inputs():
    case = layers(3, {1: 500.0})
    result = onnxlint.fix(case.model(), inputs=case.inputs)
    assert found(result) == {"n2_square": OVERFLOW}
    assert_right(result.model, case, {"h0": 300 * NOISE})
    assert types(result.model, "MatMul") == [onnx.TensorProto.FLOAT16] * 3


def test_layers_of_a_large_model_are_judged_together(monkeypatch):
    monkeypatch.setattr(running, "_SMALL_NODES", 0)
    count = 4
    case = layers(count, dict.fromkeys(range(count), 500.0))._replace(inputs={"h0": 300 * NOISE})
    findings = onnxlint.check(case.model(), inputs=case.inputs).findings
    assert len(findings) == count and all(f"all {count} places" in finding.notes[0] for finding in findings)


def test_a_rounding_is_named_even_if_earlier_searches_used_up_the_budget(monkeypatch):
    monkeypatch.setattr(evaluator, "_RUNS_IF_SMALL", 0)
    case = BROKEN["positions"]
    assert found(onnxlint.check(case.model(), inputs=case.inputs)) == case.origins


@pytest.mark.parametrize(("share", "type_"), [(0.9, onnx.TensorProto.FLOAT16), (1.1, onnx.TensorProto.FLOAT)])
def test_a_heavy_op_is_widened_only_near_the_limit(share, type_):
    gain = share * 16376 / 300
    case = Case(
        f"g ({X}) => ({Y}) {{ h = MatMul(x, w) {norm('h', 'y')} }}",
        {"w": gain * np.eye(8)},
        {"x": np.full((8, 8), 300)},
    )
    assert types(onnxlint.fix(case.model(), inputs=case.inputs).model, "MatMul") == [type_]


def test_widening_most_heavy_ops_is_no_repair():
    body = " ".join(f"h{i + 1} = MatMul(h{i}, w)" for i in range(6))
    text = f"g ({X}) => ({Y}) {{ h0 = Mul(x, big) {body} y = Div(h6, big) }}"
    [finding] = onnxlint.check(Case(text, {"big": 999.0, "w": np.eye(8)}, {}).model(), inputs=LARGE).findings
    assert finding.fix is None and "most heavy ops" in finding.notes[-1]


def test_an_output_that_cannot_hold_its_values():
    proto = model(f"g ({X}) => ({Y}) {{ y = Mul(x, x) }}")
    kept = onnxlint.fix(proto, inputs=LARGE)
    assert not kept.changed and "--retype-outputs" in kept.findings[0].notes[-1]
    widened = onnxlint.fix(proto, inputs=LARGE, retype_outputs=True)
    assert widened.ok and types(widened.model, "Mul") == [onnx.TensorProto.FLOAT]


def test_an_invalid_model_is_repaired_and_then_measured():
    text = f"g ({X}) => ({Y}) <float16[8, 8] n> {{ {norm('x', 'm')} n = Cast<to = 1>(m) y = Add(n, m) }}"
    before = onnxlint.check(model(text), inputs=LARGE)
    assert before.measured is None and "not measured: errors have to be repaired first" in str(before)
    result = onnxlint.fix(model(text), inputs=LARGE)
    assert result.ok and found(result)["m_square"] == OVERFLOW
    assert result.measured["error_before"] > 0.5 > 0.01 > result.measured["error_after"]


def test_a_counter_that_sticks_is_found():
    body = "b (int64 i, bool c, float16 old) => (bool d, float16 new) { new = Add(old, one) d = Less(new, end) }"
    case = Case(
        f"g (float16 x, bool go) => (float16 y) {{ y = Loop(, go, x) <body = {body}> }}",
        {"one": 1.0, "end": 2100.0},
        {},
    )
    assert found(onnxlint.check(case.model(), inputs={"x": 2040, "go": True})) == {"new": LOSS}


def test_bfloat16_has_a_tolerance_of_its_own():
    proto = model("g (int64[8] p) => (float[8] y) { h = Cast<to = 16>(p) f = Cast<to = 1>(h) y = Sin(f) }")
    result = onnxlint.fix(proto, inputs={"p": np.arange(600, 608)})
    assert found(result) == {"h": LOSS} and result.ok
    assert onnxlint.check(proto, inputs={"p": np.arange(8)}).measured["tolerance"] == 0.1


def test_the_tolerance_can_be_set():
    assert onnxlint.check(NORM.model(), inputs=LARGE, tolerance=1.5).ok


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("g (float16[2] x) => (float16[2] y) { y = custom.Op(x) }", "custom op"),
        ("g (float16[N] x) => (float16[7, 13] y) <int64[2] s = {7, 13}> { n = Neg(x) y = Reshape(n, s) }", "`inputs`"),
        ("g (float16[2] x) => (float16[2] y) { z = Sub(x, x) y = Reciprocal(z) }", "infinite even in exact arithmetic"),
    ],
)
def test_what_cannot_be_run_is_not_sound(text, words):
    result = onnxlint.check(model(text), measure=True)
    assert [finding.rule for finding in result.findings] == ["not-measured"]
    assert result.measured is None and words in str(result)


def test_weights_that_are_only_stored_in_16_bits_are_not_measured():
    proto = model(
        f"g (float[1] x) => (float[1] y) <float16[1] w = {{{half(3)}}}> {{ c = Cast<to = 1>(w) y = Mul(x, c) }}"
    )
    assert onnxlint.check(proto, measure=True).measured is None and "--measure" not in str(onnxlint.check(proto))


class TestWithAReference:
    SCALE = Case(
        "g (float16[8] x) => (float16[8] y) { y = Div(x, rate) }", {"rate": 24000.0}, {"x": np.arange(100, 108)}
    )
    ROTARY = Case(
        "g (int64[8] p) => (float16[8] y) { f = Cast<to = 10>(p) a = Mul(f, rate) y = Sin(a) }", {"rate": 0.7777}, {"p": np.arange(2000, 2008)}
    )  # fmt: skip
    EPSILON = Case(
        "g (float16[2] x) => (float16[2] y) { s = Add(x, eps) y = Div(x, s) }", {"eps": 1e-12}, {"x": [0, 1]}
    )
    FACTOR = Case("g (float16[2] x) => (float16[2] y) { y = Mul(x, big) }", {"big": 1e5}, {"x": [0, 0.001]})

    @pytest.mark.parametrize(
        ("case", "stored", "origin", "rule"),
        [
            (SCALE, {"rate": 10000.0}, "rate", "clamped-constant"),
            (ROTARY, {}, "rate", LOSS),
            (EPSILON, {}, "eps", "constant-range"),
            (FACTOR, {}, "big", "constant-range"),
        ],
    )
    def test_a_lost_constant_is_one_finding_and_is_restored(self, case, stored, origin, rule):
        converted = case._replace(constants=case.constants | stored).model()
        result = onnxlint.fix(converted, inputs=case.inputs, reference=case.model("float"))
        assert [finding.rule for finding in result.findings if finding.origin == origin] == [rule]
        assert result.ok, str(result)
        assert_right(result.model, case, case.inputs)

    def test_a_number_that_the_source_has_too_was_not_clamped(self):
        case = self.SCALE._replace(constants={"rate": 10000.0})
        assert onnxlint.check(case.model(), inputs=case.inputs, reference=case.model("float")).ok

    def test_nothing_is_restored_from_another_model(self):
        other = self.SCALE._replace(constants={"rate": 3.0}).model("float")
        result = onnxlint.fix(self.SCALE.model(), inputs=self.SCALE.inputs, reference=other)
        assert not result.changed and "even in exact arithmetic" in result.findings[0].message

    def test_other_inputs_are_an_error(self):
        with pytest.raises(onnxlint.ModelError, match="takes `p`, and the model does not"):
            onnxlint.check(self.SCALE.model(), reference=self.ROTARY.model("float"))


def test_an_output_of_negative_infinities_is_no_mask():
    case = Case(f"g ({X}) => ({Y}) {{ e = Exp(x) y = Neg(e) }}", {}, {"x": 30 + NOISE})
    assert found(onnxlint.check(case.model(), inputs=case.inputs)) == {"e": OVERFLOW}


def test_a_sample_has_to_fit_the_inputs_type_unless_it_is_a_mask():
    proto = model("g (float16[2] x) => (float16[2] y) { y = Softmax(x) }")
    assert onnxlint.check(proto, inputs={"x": [0, -1e9]}).ok
    with pytest.raises(onnxlint.ModelError, match="holds 100000, which is past the limit of float16"):
        onnxlint.check(proto, inputs={"x": [0, 1e5]})


def test_a_fix_that_leaves_no_16_bit_arithmetic_is_measured_too():
    case = Case(f"g ({X}) => ({Y}) {{ y = Mul(x, x) }}", {}, LARGE)
    result = onnxlint.fix(case.model(), inputs=LARGE, retype_outputs=True)
    assert result.ok and result.measured["error_after"] < 1e-6 and "measured" in result.verified


def test_an_infinite_weight_is_restored_from_the_reference():
    text = "g (float16[1, 2] x) => (float16[1, 1] y) { a = MatMul(x, w) y = Mul(a, small) }"
    case = Case(text, {"w": [[1.0], [1e5]], "small": 2.0**-10}, {"x": [[1, 1]]})
    result = onnxlint.fix(case.model(), inputs=case.inputs, reference=case.model("float"))
    restored = [(finding.rule, finding.fix) for finding in result.findings if finding.origin == "w"]
    assert result.ok and restored == [("non-finite-weights", "safe")]
    assert run(result.model, x=[[1, 1]])[0] == pytest.approx(100_001 / 1024, rel=1e-3)


def test_a_reference_of_another_rank_is_refused_by_the_inputs_name():
    reference = model("g (float[8] x) => (float[8] y) { y = Neg(x) }")
    with pytest.raises(onnxlint.ModelError, match="rank for input: x "):
        onnxlint.check(NORM.model(), reference=reference)
