"""No average, short sample or idle reference lets a wrong model pass, and no noise fails a right one."""

import json
import re
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxlint
from onnxlint.evaluate import evaluator
from tests.differential import true_half
from tests.measure.models import LARGE, LOSS, NOISE, OVERFLOW, Case, X, Y, norm
from tests.measure.test_findings import assert_right, types
from tests.runtime.support import with_weights
from tests.support import model, onnxlint_cli, onnxlint_json, run, write

RANDOM = np.random.default_rng(1)
FLOAT, HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
ROW_NORM = "square = Mul(x, x)  mean = ReduceMean(square, last)  root = Sqrt(mean)  y = Div(x, root)"
LAST = {"last": [-1]}


def found(result):
    return [(finding.rule, finding.origin) for finding in result.findings]


class TestSlices:
    TOKENS = Case(f"g (float16[1, N, 8] x) => (float16[1, N, 8] y) {{ {ROW_NORM} }}", LAST, {})

    def sample(self, length):
        x = RANDOM.standard_normal((1, length, 8))
        x[0, 17] *= 1000
        return {"x": x}

    def test_one_zeroed_token_among_many_is_found_and_mended(self):
        sample = self.sample(2048)
        result = onnxlint.fix(self.TOKENS.model(), inputs=sample)
        assert found(result) == [(OVERFLOW, "square")] and result.ok
        assert "`y[0, 17, :]` is off by 100%" in result.findings[0].message
        assert result.measured["error_before"] == pytest.approx(2048**-0.5, rel=0.05)
        assert_right(result.model, self.TOKENS, sample)

    @pytest.mark.parametrize(("lost", "is_ruined"), [(0.28, False), (0.32, True)])
    def test_a_slice_is_ruined_a_quarter_beyond_the_tolerance(self, lost, is_ruined):
        text = "g (float16[N, 4] x, float16[N, 4] z) => (float16[N, 4] y) { s = Add(x, big)  d = Sub(s, big)  y = Add(d, z) }"
        x, z = np.zeros((400, 4)), np.ones((400, 4))
        x[5], z[5] = lost, 1 - lost
        assert onnxlint.check(Case(text, {"big": 2048.0}, {}).model(), inputs={"x": x, "z": z}).ok != is_ruined

    @pytest.mark.parametrize(
        ("masking", "padding"),
        [
            ("off = Sub(one, keep)  bias = Mul(off, low)", 0),
            ("bias = Mul(keep, low)", 1),
            ("on = Cast<to = 9>(keep)  bias = Where(on, nought, low)", 0),
            ("on = Cast<to = 9>(keep)  off = Not(on)  bias = Where(off, low, nought)", 0),
            ("off = Equal(keep, one)  bias = Where(off, low, nought)", 1),
            ("bias = Mul(keep, one)", None),
            ("bias = Identity(one)", None),
        ],
    )
    @pytest.mark.parametrize("marked", [0, 1])
    def test_a_position_that_attention_skips_is_left_out(self, masking, padding, marked):
        """The graph tells which number marks padding, if any does. The input's name tells nothing."""
        text = f"""g (float16[1, N, 8] x, float16[1, N] attention_mask) => (float16[1, N, 8] y, float16[1, N] p) {{
            keep = Identity(attention_mask)  {masking}  even = Mul(keep, nought)  s = Add(bias, even)  p = Softmax(s)  {ROW_NORM} }}"""
        case = Case(text, {"one": 1.0, "nought": 0.0, "low": -1e4, **LAST}, {})
        sample = self.sample(32) | {"attention_mask": [[1 - marked] * 16 + [marked] * 16]}
        result = onnxlint.check(case.model(), inputs=sample)
        assert result.ok == (marked == padding)
        assert ("masked positions" in result.measured["excuses"]) == (padding is not None)

    def test_probabilities_that_are_flushed_to_zero_are_no_ruin(self):
        x = RANDOM.standard_normal((16, 8)) - 30 * (np.arange(8) == 3)
        assert onnxlint.check(
            model("g (float16[16, 8] x) => (float16[16, 8] y) { y = Softmax(x) }"), inputs={"x": x}
        ).ok

    def test_a_channel_whose_terms_cancel_is_the_models_own_noise(self):
        w = RANDOM.standard_normal((8, 8)).astype("f2")
        near = w.copy()
        near[:, 1:], near[0, 0] = 0, np.nextafter(w[0, 0], np.float16(9))
        text = f"g ({X}) => ({Y}) {{ a = MatMul(x, w)  b = MatMul(x, near)  y = Sub(a, b) }}"
        proto, x = with_weights(text, w=w, near=near), NOISE.astype("f2")
        got, exact = true_half.runner(proto)({"x": x})[0], x.astype("f8") @ (w.astype("f8") - near)
        assert true_half.error([got[:, 0]], [exact[:, 0]]) > 0.3
        assert onnxlint.check(proto, inputs={"x": x}).ok


def test_generated_inputs_fail_no_model_for_its_own_noise():
    """Each layer magnifies an error in the one before, so that jittered weights do as much as rounding."""
    body = "  ".join(f"a{n} = MatMul(h{n}, w)  h{n + 1} = Tanh(a{n})" for n in range(20))
    weights = {"w": np.random.default_rng(0).normal(0, 0.45, (64, 64))}
    proto = Case(f"g (float16[64, 64] h0) => (float16[64, 64] h20) {{ {body} }}", weights, {}).model()
    result = onnxlint.check(proto, measure=True)
    assert result.ok and result.measured["error_before"] > 0.05 and "the model's own noise" in str(result)
    assert not onnxlint.check(proto, inputs={"h0": RANDOM.standard_normal((64, 64))}).ok


class TestAReference:
    LAYERS = Case(
        f"g ({X}) => ({Y}) {{ h = MatMul(x, v)  a = Relu(h)  p = MatMul(a, w)  y = Tanh(p) }}",
        {"v": NOISE, "w": NOISE.T / 9},
        {},
    )

    @pytest.mark.parametrize("type_", ["float", "float16"])
    def test_another_checkpoint_is_named_whatever_the_types(self, type_):
        other = self.LAYERS._replace(constants=self.LAYERS.constants | {"w": NOISE[::-1] / 9})
        [finding] = onnxlint.check(other.model(type_), reference=self.LAYERS.model("float")).findings
        assert finding.rule == "reference-mismatch" and finding.fix is None
        assert "first part at `p`; the weights differ in 1 of 2 tensors, such as `w`" in finding.message

    def test_a_lost_constant_is_one_finding_though_its_reader_would_lose_it_again(self):
        case = Case(f"g ({X}) => ({Y}) {{ e = Add(x, tiny)  y = Log(e) }}", {"tiny": 1e-10}, {"x": NOISE.clip(0)})
        result = onnxlint.fix(case.model(), reference=case.model("float"), inputs=case.inputs)
        assert found(result) == [(LOSS, "tiny")] and result.ok
        assert_right(result.model, case, case.inputs)

    def test_another_graph_with_the_same_weights(self):
        other = self.LAYERS._replace(text=self.LAYERS.text.replace("Relu", "Abs"))
        [finding] = onnxlint.check(other.model(), reference=self.LAYERS.model("float")).findings
        assert "first part at `a`; the weights are the same" in finding.message

    def test_a_float32_model_that_agrees_is_measured_and_passes(self):
        result = onnxlint.check(self.LAYERS.model("float"), reference=self.LAYERS.model("float"))
        assert result.ok and result.measured["error_before"] == 0

    def test_a_swapped_pair_is_said_to_be_so(self):
        case = Case(f"g ({X}) => ({Y}) {{ {norm('x', 'y')} }}", {}, LARGE)
        [finding] = onnxlint.check(case.model("float"), reference=case.model(), inputs=LARGE).findings
        assert finding.rule == "reference-mismatch" and "may be swapped" in finding.notes[-1]

    def test_one_that_does_not_exist_is_an_error(self):
        with pytest.raises(onnxlint.ModelError, match=r"the reference gone\.onnx"):
            onnxlint.check(self.LAYERS.model("float"), reference="gone.onnx")

    def test_weights_that_need_more_digits_are_no_mismatch(self):
        case = Case(
            "g (float16[1, 1] x) => (float16[1, 5000] y) { p = MatMul(x, c)  y = Sub(p, near) }",
            {"c": np.full((1, 5000), 2048.5), "near": 2047.0},
            {},
        )
        [finding] = onnxlint.check(case.model(), reference=case.model("float"), inputs={"x": [[1]]}).findings
        assert finding.rule == LOSS and "need more than 16 bits" in finding.notes[-1]

    def test_it_gets_the_sample_before_rounding(self):
        case = Case("g (float16[8] t) => (float16[8] y) { y = Sin(t) }", {}, {"t": np.arange(5000, 5008)})
        result = onnxlint.fix(case.model(), reference=case.model("float"), inputs=case.inputs)
        assert found(result) == [(LOSS, "t")] and not result.changed
        assert result.measured["error_before"] == pytest.approx(
            true_half.error([np.sin(np.float16(case.inputs["t"]), dtype="f8")], [np.sin(case.inputs["t"])]), rel=0.01
        )

    def test_a_variant_takes_its_samples(self):
        case = Case(f"g ({X}) => ({Y}) {{ {norm('x', 'y')} }}", {}, LARGE)
        write("m_fp16.onnx", case.model()), write("m.onnx", case.model("float")), np.savez("m.inputs.npz", **LARGE)
        (file,) = onnxlint_json("--reference", "m.onnx", "m_fp16.onnx").files
        assert file["measured"]["inputs"] == ["m.inputs.npz"] and file["findings"][0]["rule"] == OVERFLOW

    def test_a_type_fix_does_not_hide_a_rounded_constant(self):
        text = "g (int64[8] p) => (float16[8] y) <float16[8] f> { f = Cast<to = 1>(p)  a = Mul(f, rate)  y = Cos(a) }"
        case = Case(text, {"rate": 0.7777}, {"p": np.arange(8000, 8008)})
        result = onnxlint.fix(case.model(), reference=case.model("float"), inputs=case.inputs)
        assert result.ok, str(result)
        assert_right(result.model, case, case.inputs)

    @pytest.mark.parametrize(
        ("hiding", "status"),
        [
            ("ignore: [precision-loss]", 1),
            ("allow: [{rule: precision-loss, origin: y}]", 1),
            ("baseline: known.json", 0),
        ],
    )
    def test_only_a_baseline_hides_the_gap_under_its_former_rule(self, hiding, status, tmp_path):
        other = self.LAYERS._replace(constants=self.LAYERS.constants | {"w": NOISE / 9})
        write("m.onnx", other.model()), write("source.onnx", self.LAYERS.model("float"))
        assert onnxlint_cli("--reference", "source.onnx", "m.onnx").status == 1
        # As a release that had no `reference-mismatch` wrote it.
        entry = {
            "path": "m.onnx",
            "rule": LOSS,
            "severity": "warning",
            "fingerprint": "fe8e1e15adb8accdcf1c",
            "context": {"source": "", "readers": []},
        }
        (tmp_path / "known.json").write_text(json.dumps({"version": 1, "findings": [entry]}))
        (tmp_path / ".onnxlint.yaml").write_text(hiding)
        assert onnxlint_cli("--reference", "source.onnx", "m.onnx").status == status


class TestUses:
    # Only a position with nothing before it is scaled up, as the first token of a language model is.
    DECODER = Case(
        """g (float16[1, length, 8] x, float16[1, past, 8] past_key) => (float16[1, length, 8] y, float16[1, total, 8] present_key) {
            present_key = Concat<axis = 1>(past_key, x)  size = Shape<start = 1, end = 2>(past_key)  is_first = Equal(size, when)
            gain = Where(is_first, high, low)  h = Mul(x, gain)  square = Mul(h, h)  mean = ReduceMean(square, last)
            root = Sqrt(mean)  y = Div(h, root) }""",
        {"when": [0], "high": 999.0, "low": 1.0, **LAST},
        {"x": NOISE[None, :1], "past_key": NOISE[None]},
    )

    @pytest.mark.parametrize("when", [0, 64], ids=["first", "later"])
    @pytest.mark.parametrize("has_sample", [False, True])
    def test_a_cache_is_run_empty_and_as_the_model_fills_it(self, when, has_sample):
        case = self.DECODER._replace(constants=self.DECODER.constants | {"when": [when]})
        result = onnxlint.check(case.model(), measure=True, inputs=case.inputs if has_sample else None)
        assert found(result) == [(OVERFLOW, "square")] and "a later step" in result.measured["also_run"]

    def test_a_state_is_run_at_zero(self):
        text = """g (float16[1, 8] x, float16[1, 8] state) => (float16[1, 8] y, float16[1, 8] stateN) {
            size = Abs(state)  floor = Add(size, tiny)  h = Div(x, floor)  square = Mul(h, h)  y = Sqrt(square)  stateN = Cos(x) }"""
        result = onnxlint.check(
            Case(text, {"tiny": 0.001}, {}).model(), inputs={"x": NOISE[:1], "state": np.ones((1, 8))}
        )
        assert found(result) == [(OVERFLOW, "square")]

    def test_a_sample_is_completed_and_the_report_says_so(self):
        result = onnxlint.check(self.DECODER.model(), inputs={"x": NOISE[None], "token_type_ids": [0]})
        assert result.measured["completed"] == ("past_key",) and "(with past_key generated to fit)" in str(result)

    def test_a_misspelt_name_is_not_completed(self):
        with pytest.raises(onnxlint.ModelError, match="lacks `past_key`"):
            onnxlint.check(self.DECODER.model(), inputs={"x": NOISE[None], "past_keys": NOISE[None]})

    ANGLES = "column = Unsqueeze(position_ids, last)  position = Cast<to = 10>(column)  angle = Mul(position, rates)  turn = Cos(angle)"
    RATES = {"rates": [1, 0.5, 0.25, 0.125], "zero": 0, "one": 1, **LAST}  # noqa: RUF012

    def test_positions_are_run_at_the_far_end_unless_a_table_bounds_them(self):
        text = f"g (int64[1, N] position_ids) => (float16[1, N, 4] y) {{ {self.ANGLES}  @ }}"
        short, case = {"position_ids": [np.arange(8)]}, Case(text.replace("@", "y = Neg(turn)"), self.RATES, {})
        result = onnxlint.fix(case.model(), inputs=short)
        assert found(result) == [(LOSS, "position")] and result.ok
        assert_right(result.model, case, {"position_ids": np.arange(7000, 7008)[None]})
        bounded = Case(
            text.replace("@", "row = Gather(table, position_ids)  y = Add(turn, row)"),
            self.RATES | {"table": np.ones((512, 4))},
            {},
        )
        assert onnxlint.check(bounded.model(), inputs=short).ok

    @pytest.mark.parametrize(
        ("rest", "words"),
        [("y = Neg(h)", "off by"), ("t = Transpose(h)  s = MatMul(h, t)  y = MatMul(s, h)", "was not run")],
    )
    def test_positions_that_follow_from_the_length(self, rest, words):
        text = f"""g (float16[seq, 4] x) => (float16[seq, 4] y) {{ shape = Shape(x)  n = Gather(shape, zero)
            position_ids = Range(zero, n, one)  {self.ANGLES}  h = Mul(x, turn)  {rest} }}"""
        result = onnxlint.fix(Case(text, self.RATES, {}).model(), inputs={"x": NOISE[:, :4]})
        assert found(result) == [(LOSS, "position")] and result.ok and words in result.findings[0].message
        assert types(result.model, "Cos") == [FLOAT]

    def test_a_voice_is_tried_beside_noise(self):
        """The filter is tuned to a vowel's first resonance."""
        case = Case(
            "g (float16[1, 1, time] x) => (float16[1, 1, frames] y) { h = Conv(x, w)  square = Mul(h, h)  y = Sqrt(square) }",
            {"w": 3 * np.sin(2 * np.pi * 730 / 16_000 * np.arange(256))[None, None]},
            {"x": RANDOM.standard_normal((1, 1, 16_000))},
        )
        assert run(case.model("float"), **case.inputs)[0].max() < 200
        result = onnxlint.check(case.model(), inputs=case.inputs)
        assert found(result) == [(OVERFLOW, "square")] and result.measured["also_run"] == ("a voiced sound",)


def test_an_embedding_beside_sound_gets_no_voice():
    text = "g (float16[1, 256] style, float16[1, 1, 8] x) => (float16[1, 1, 8] y) { gain = MatMul(style, w)  h = Conv(x, k)  y = Mul(h, gain) }"
    result = onnxlint.check(
        Case(text, {"w": np.ones((256, 1)) / 16, "k": np.ones((1, 1, 1))}, {}).model(), measure=True
    )
    assert result.measured["also_run"] == ()


def test_a_search_ends_after_its_runs_with_what_is_known(monkeypatch):
    monkeypatch.setattr(evaluator, "_RUNS_IF_SMALL", 0)
    monkeypatch.setattr(evaluator, "_RUNS_IF_LARGE", 0)
    [finding] = onnxlint.check(model(f"g ({X}) => ({Y}) {{ {norm('x', 'y')} }}"), inputs=LARGE).findings
    assert "off by 100%" in finding.message and "it has had all its runs" in finding.notes[-1]


class TestDecisions:
    DURATIONS = Case(
        """g (float16[16] x) => (float16[N] y) { shifted = Add(x, tiny)  durations = Ceil(shifted)  sum = ReduceSum<keepdims = 0>(durations)
            frames = Cast<to = 7>(sum)  times = Range(zero, frames, one)  y = Cast<to = 10>(times) }""",
        {"tiny": 1e-4, "zero": 0, "one": 1},
        {"x": [2, *np.linspace(0.3, 4.3, 15)]},
    )

    def test_settings_that_scale_a_duration_are_drawn_positive(self):
        """With normal noise the second is below zero, and no sound is long enough to overflow."""
        text = """g (float[3] scales) => (float16[N] y) { slowness = Gather(scales, one)  long = Mul(slowness, k)  whole = Ceil(long)
            count = Cast<to = 7>(whole)  frames = Max(count, one)  times = Range(zero, frames, one)  t = Cast<to = 10>(times)
            square = Mul(t, t)  y = Sqrt(square) }"""
        proto = with_weights(text, k=np.float32(600), zero=np.array(0), one=np.array(1))
        assert found(onnxlint.check(proto, measure=True)) == [(OVERFLOW, "square")]

    def test_one_that_sets_a_shape_is_no_near_tie(self):
        result = onnxlint.fix(self.DURATIONS.model(), inputs=self.DURATIONS.inputs)
        assert found(result) == [(LOSS, "durations")] and "sets a shape" in result.findings[0].message
        assert_right(result.model, self.DURATIONS, self.DURATIONS.inputs)

    def test_a_near_tie_in_a_function_is_one_too(self):
        text = """g (float16[16, 2] x) => (float16[16, 2] y) { y = local.Route(x, one, experts) }
            <domain: "local", opset_import: ["": 18]> Route (h, b, e) => (o) { s = Add(h, b)  top = ArgMax<axis = 1, keepdims = 0>(s)  o = Gather(e, top) }"""
        x = np.array([[0, 1e-4], *RANDOM.standard_normal((15, 2))])
        assert onnxlint.check(Case(text, {"one": 1.0, "experts": np.eye(2)}, {}).model(), inputs={"x": x}).ok


INNER_SUMS = {
    "ReduceL2": ("y = ReduceL2(x, last)", 12 * RANDOM.standard_normal((2, 768))),
    "ReduceMean": ("y = ReduceMean(x, last)", 5 + RANDOM.standard_normal((2, 16_384))),
    "ReduceLogSumExp": ("y = ReduceLogSumExp(x, last)", 5 * RANDOM.standard_normal((2, 1000))),
    "Softmax": ("y = Softmax(x)", 0.01 * RANDOM.standard_normal((1, 100_000))),
    "CumSum": ("y = CumSum(x, one)", RANDOM.uniform(0, 1, (1, 8000))),
}


@pytest.mark.parametrize("op", INNER_SUMS)
def test_a_sum_inside_a_targets_kernel_counts(op):
    body, x = INNER_SUMS[op]
    proto = Case(f"g (float16[A, B] x) => (float16[C, D] y) {{ {body} }}", {**LAST, "one": 1}, {}).model()
    assert onnxlint.check(proto, inputs={"x": x}, target="ort-cpu").ok
    result = onnxlint.fix(proto, inputs={"x": x}, target="ort-webgpu")
    assert result.ok and "the target adds up `y` in float16" in result.findings[0].message
    assert types(result.model, op) == [FLOAT]


@pytest.mark.parametrize(
    ("stride", "length", "is_right"),
    [(2, 1000, True), (2, 2000, False), (8, 1000, True), (8, 2000, False), (6, 1000, False)],
)
def test_a_targets_kernel_that_counts_positions_in_16_bits(stride, length, is_right):
    """The real provider gave these verdicts."""
    text = f"""g (float16[1, 2, L] x, float16[1, 2, 8] short) => (float16[1, 2, M] y, float16[1, 2, N] z) {{
        y = ConvTranspose<strides = [{stride}]>(x, w)  z = ConvTranspose<strides = [2]>(short, w) }}"""
    proto = Case(text, {"w": RANDOM.standard_normal((2, 2, 16))}, {}).model()
    inputs = {"x": RANDOM.standard_normal((1, 2, length)), "short": RANDOM.standard_normal((1, 2, 8))}
    assert onnxlint.check(proto, inputs=inputs).ok
    result = onnxlint.fix(proto, inputs=inputs, target="ort-webgpu")
    assert result.ok and found(result) == ([] if is_right else [(LOSS, "y")])
    assert is_right or "the target works out the positions of `y` in float16" in result.findings[0].message
    assert types(result.model, "ConvTranspose") == [HALF if is_right else FLOAT] * 2


PRODUCTS = {
    "MatMul(x, w)": ((64, 3072), (3072, 64), 0.0079),
    "Gemm(x, w)": ((64, 768), (768, 64), 0.0041),
    "Gemm<transB = 1>(x, w)": ((64, 768), (64, 768), 0.0021),
    "Conv(x, w)": ((1, 192, 200), (64, 192, 5), 0.0046),
}


@pytest.mark.parametrize("node", PRODUCTS)
def test_half_of_what_a_targets_product_loses_counts(node):
    """The last figure of each is the real provider's error."""
    shape, weights, real = PRODUCTS[node]
    text = f"g (float16{list(shape)} x) => (float16[{', '.join('?' * len(shape))}] y) {{ y = {node} }}"
    proto, inputs = Case(text, {"w": RANDOM.standard_normal(weights)}, {}).model(), {"x": RANDOM.standard_normal(shape)}
    assert onnxlint.check(proto, inputs=inputs).measured["error_before"] < 0.0003
    result = onnxlint.fix(proto, inputs=inputs, target="ort-webgpu", tolerance=real / 3)
    assert result.measured["error_before"] == pytest.approx(real / 2, rel=0.1)
    assert result.ok and types(result.model, re.match(r"\w+", node)[0]) == [FLOAT]


def test_a_mask_in_a_targets_product_is_no_error():
    constants = {"w": RANDOM.standard_normal((8, 8)), "mask": np.where(np.arange(8) < 4, 0, -np.inf)}
    proto = Case(f"g ({X}) => ({Y}) {{ s = Gemm(x, w, mask)  y = Softmax(s) }}", constants, {}).model()
    assert onnxlint.check(proto, measure=True, target="ort-webgpu", ignore="non-finite-weights").ok


def test_a_repair_keeps_such_a_sum_wide_with_no_target():
    text = f"g ({X}, float16[2, 768] z) => ({Y}, float16[2, 1] size) {{ {norm('x', 'y')}  size = ReduceL2(z, last) }}"
    result = onnxlint.fix(Case(text, LAST, {}).model(), inputs=LARGE | {"z": INNER_SUMS["ReduceL2"][1]})
    assert result.ok and types(result.model, "ReduceL2") == [FLOAT]


def test_matmulnbits_is_not_emulated_as_zeros():
    text = f"""g (float16[8, 256] x) => (float16[8, 1024] y) {{
        h = com.microsoft.MatMulNBits<K = 256, N = 1024, bits = 4, block_size = 32, accuracy_level = 4>(x, b, scales)  {norm("h", "y")} }}"""
    proto = with_weights(text, b=RANDOM.integers(0, 256, (1024, 8, 16), "u1"), scales=np.full(8192, 8, "f2"))
    assert found(onnxlint.check(proto, measure=True)) == [(OVERFLOW, "y_square")]


class TestRepairs:
    def test_headroom_is_added_after_a_rounding_too(self):
        text = f"g ({X}, float16[8, 8] t) => ({Y}, float16[8, 8] back) {{ late = Add(t, offset)  back = Sub(late, offset)  square = Mul(x, x)  y = Sqrt(square) }}"
        result = onnxlint.fix(
            Case(text, {"offset": 3000.0}, {}).model(), inputs={"x": np.full((8, 8), 250), "t": NOISE}
        )
        assert found(result) == [(LOSS, "late")] and types(result.model, "Mul") == [FLOAT]

    def test_headroom_is_given_up_before_the_fix_is(self):
        body = "  ".join(f"h{n + 1} = MatMul(h{n}, w)" for n in range(5))
        case = Case(
            f"g (float16[8, 8] h0) => ({Y}) {{ {body}  {norm('h5', 'y')} }}", {"w": np.eye(8)}, {"h0": 10_000 * NOISE}
        )
        result = onnxlint.fix(case.model(), inputs=case.inputs)
        assert result.ok and types(result.model, "MatMul") == [HALF] * 5
        assert_right(result.model, case, case.inputs)

    @pytest.mark.parametrize(
        "way",
        [
            "parts = SplitToSequence(square)",
            "none = SequenceEmpty<dtype = 10>()  parts = SequenceInsert(none, square)  n = SequenceLength(parts)",
        ],
    )
    def test_an_overflow_through_a_sequence(self, way):
        text = f"g ({X}) => ({Y}) {{ square = Mul(x, x)  {way}  joined = ConcatFromSequence<axis = 0>(parts)  y = Sqrt(joined) }}"
        result = onnxlint.fix(model(text), inputs=LARGE)
        assert result.ok and types(result.model, "ConcatFromSequence") == [FLOAT], str(result)
        onnx.checker.check_model(result.model, full_check=True)

    def test_a_repair_passes_the_check_that_has_no_sample(self):
        text = f"g ({X}, float16[8, 8] t) => ({Y}, float16[8, 8] back) {{ late = Add(t, offset)  back = Sub(late, offset)  {norm('x', 'y')} }}"
        result = onnxlint.fix(Case(text, {"offset": 3000.0}, {}).model(), inputs=LARGE | {"t": np.full((8, 8), 100)})
        assert found(result) == [(OVERFLOW, "y_square")] and onnxlint.check(result.data, measure=True).ok

    def test_a_table_is_cast_after_its_lookup(self):
        text = f"g (int64[8] ids) => ({Y}) {{ x = Gather(table, ids)  {norm('x', 'y')} }}"
        result = onnxlint.fix(Case(text, {"table": np.full((1000, 8), 300.0)}, {}).model(), measure=True)
        assert result.ok and result.changed and types(result.model, "Gather") == [HALF]

    def test_a_gelu_stays_in_one_piece(self):
        gelu = "cube = Pow(x, three)  a = Mul(cube, c1)  b = Add(x, a)  c = Mul(b, c2)  t = Tanh(c)  d = Add(t, one)  e = Mul(x, half)  h = Mul(e, d)"
        constants = {"three": 3.0, "c1": 0.044715, "c2": 0.7978846, "one": 1.0, "half": 0.5, "w": np.eye(8)}
        case = Case(f"g ({X}) => ({Y}) {{ {gelu}  p = MatMul(h, w)  {norm('p', 'y')} }}", constants, LARGE)
        result = onnxlint.fix(case.model(), inputs=LARGE)
        assert result.ok and {*types(result.model, "Tanh"), *types(result.model, "Add")} == {FLOAT}
        # This is the one arrangement of Casts that ONNX Runtime's fusion on a GPU knows.
        assert types(result.model, "Mul")[:4] == [FLOAT, FLOAT, HALF, FLOAT]
        assert_right(result.model, case, LARGE)

    def test_a_widened_gelu_is_still_fused(self):
        gelu = "a = Div(s, root)  e = Erf(a)  b = Add(e, one)  c = Mul(s, half)  h = Mul(c, b)"
        constants = {"root": 2**0.5, "one": 1.0, "half": 0.5, "small": 1e-3}
        case = Case(f"g ({X}) => ({Y}) {{ s = Mul(x, x)  {gelu}  y = Mul(h, small) }}", constants, LARGE)
        result, options = onnxlint.fix(case.model(), inputs=LARGE), onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = "fused.onnx", 4
        onnxruntime.InferenceSession(result.data, options)
        assert result.ok and "Gelu" in {node.op_type for node in onnx.load("fused.onnx").graph.node}
        assert_right(result.model, case, LARGE)

    @pytest.mark.parametrize(
        "head", ["up = Cast<to = 1>(unit)  wide = MatMul(up, w)  a = Cast<to = 10>(wide)", "a = local.Head(unit, w)"]
    )
    def test_an_allowed_wide_layer_stays_allowed(self, head, tmp_path):
        text = f"""g ({X}) => ({Y}) {{ {norm("x", "unit")}  {head}  b = MatMul(a, eye)  y = local.Head(b, w) }}
            <domain: "local", opset_import: ["": 18]> Head (h, k) => (o) {{ up = Cast<to = 1>(h)  wide = MatMul(up, k)  o = Cast<to = 10>(wide) }}"""
        write("m.onnx", with_weights(text, w=NOISE, eye=np.eye(8, dtype="f2"))), np.savez("m.inputs.npz", **LARGE)
        (tmp_path / ".onnxlint.yaml").write_text("expect: float16\nallow: [{rule: unexpected-precision, origin: up}]")
        outcome = onnxlint_json("--measure", "--fix", "m.onnx")
        assert outcome.status == 0 and outcome.files[0]["changed"], outcome.out

    def test_hazards_do_not_shrink_a_measured_fix_and_the_report_tells_what_is_in_the_file(self):
        text = f"g ({X}) => ({Y}) {{ h = Add(x, x)  {norm('h', 'y')} }}"
        proto = model(text)
        for node in proto.graph.node:
            node.name = node.output[0]
        alone, both = (onnxlint.fix(proto, inputs=LARGE, extend_select=more) for more in ((), "float16-hazard"))
        assert both.data == alone.data and types(both.model, "Add") == [FLOAT]
        assert both.measured["block_list"] == ("h", "y_square", "y_mean", "y_root", "y")
        summaries = {finding.rule: finding.fix_summary for finding in both.findings}
        assert summaries[OVERFLOW] == "compute 5 nodes in float32" and "another fix" in summaries["float16-hazard"]
        assert not set(both.verified) & {reason.partition(":")[0] for reason in both.not_verified}


def test_a_nan_in_exact_arithmetic_is_traced_and_asks_for_no_other_sample():
    text = f"g ({X}) => ({Y}) {{ h = Mul(x, eps)  q = Div(h, h)  r = Neg(q)  y = Abs(r) }}"
    [finding] = onnxlint.check(Case(text, {"eps": 0.0}, {}).model(), inputs={"x": NOISE}).findings
    assert "begins at Div `q`" in finding.message and "the constant `eps` before it is 0" in finding.notes[0]


@pytest.mark.parametrize(("size", "is_near"), [(120, False), (130, True)])
def test_a_model_that_passes_near_the_limit_is_told_so(size, is_near):
    result = onnxlint.check(model(f"g ({X}) => ({Y}) {{ {norm('x', 'y')} }}"), inputs={"x": np.full((8, 8), size)})
    assert result.ok and ("`y_square` reaches 16,900, within a quarter" in str(result)) == is_near


def test_a_float16_sample_gives_no_warning():
    with warnings.catch_warnings(action="error"):
        assert onnxlint.check(model(f"g ({X}) => ({Y}) {{ y = Tanh(x) }}"), inputs={"x": NOISE.astype("f2")}).ok


def test_nan_counts_even_at_a_padded_position():
    """Pooling multiplies it by 0, which leaves it NaN."""
    text = """g (float16[1, N, 8] x, float16[1, N] padding) => (float16[1, N, 8] y, float16[1, N] p) {
        bias = Mul(padding, low)  even = Mul(padding, nought)  s = Add(bias, even)  p = Softmax(s)
        square = Mul(x, x)  y = Div(square, square) }"""
    x = np.ones((1, 32, 8))
    x[0, 17] = 1000
    proto = Case(text, {"nought": 0.0, "low": -1e4}, {}).model()
    assert found(onnxlint.check(proto, inputs={"x": x, "padding": [[0] * 16 + [1] * 16]})) == [(OVERFLOW, "square")]


def test_a_single_choice_is_no_near_tie_if_its_scores_are_wrong():
    text = "g (float16[4] x) => (int64[1] y) { s = Add(x, big)  score = Sub(s, big)  y = ArgMax(score) }"
    result = onnxlint.check(Case(text, {"big": 2048.0}, {}).model(), inputs={"x": [0.1, 0.9, 0.3, 0.2]})
    assert found(result) == [(LOSS, "s")]


def test_whole_numbers_that_rounding_makes_equal_are_no_near_tie():
    text = "g (float16[4] x) => (int64[1] y) { position = Add(x, start)  y = ArgMax(position) }"
    result = onnxlint.check(Case(text, {"start": 2048.0}, {}).model(), inputs={"x": [-900, 0, 1, -500]})
    assert found(result) == [(LOSS, "position")]


@pytest.mark.parametrize("late", ["a", "b"])
def test_of_two_masks_that_fit_an_output_neither_excuses_it(late):
    text = f"""g (float16[1, N, 8] x, float16[1, N] a, float16[1, N] b) => (float16[1, N, 8] y, float16[1, N] p, float16[1, N] q) {{
        even = Mul(a, nought)  of_a = Mul(a, low)  s = Add(of_a, even)  p = Softmax(s)
        of_b = Mul(b, low)  t = Add(of_b, even)  q = Softmax(t)  {ROW_NORM} }}"""
    x = np.ones((1, 32, 8))
    x[0, 17] = 1000
    masks = {name: [np.arange(32) >= (16 if name == late else 24)] for name in "ab"}
    sample = {"x": x} | {name: np.float16(mask) for name, mask in masks.items()}
    result = onnxlint.check(Case(text, {"nought": 0.0, "low": -1e4, **LAST}, {}).model(), inputs=sample)
    assert found(result) == [(OVERFLOW, "square")]
