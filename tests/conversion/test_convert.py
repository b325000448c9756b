"""A conversion is valid, right in true 16-bit arithmetic, and as narrow as it can be."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxlint
from onnxlint.runtime import checks
from tests.differential import protos, true_half
from tests.measure.models import LARGE, NOISE, norm
from tests.measure.test_findings import types
from tests.runtime.support import with_weights
from tests.support import model, run

FLOAT, HALF, BFLOAT = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16
RANDOM = np.random.default_rng(2)
XY = "g (float[8, 8] x) => (float[8, 8] y)"
W = NOISE / 3
F = np.float32


def converted(source, feeds, tolerance=0.01, **options):
    """It is judged by onnx's checker, and by an emulation that shares no code with onnxlint."""
    result = onnxlint.convert(source, "float16", **options)
    assert result.ok and result.changed and "measured" in result.verified, str(result)
    onnx.checker.check_model(result.model, full_check=True)
    assert true_half.error(true_half.runner(result.model)(feeds), run(source, **feeds)) < tolerance
    again = onnxlint.check(result.data, measure=True, expect="float16", inputs=options.get("inputs"))
    assert again.ok, str(again)
    return result


def stored(proto):
    return {tensor.name: tensor.data_type for tensor in proto.graph.initializer}


def interface(proto):
    return [(value.name, protos.element_type(value)) for value in (*proto.graph.input, *proto.graph.output)]


@pytest.mark.parametrize("has_large_weights", [False, True])
def test_a_result_that_would_crash_the_optimiser_is_made_otherwise(has_large_weights, monkeypatch):
    if has_large_weights:
        monkeypatch.setattr(checks.serialize_for_checks, "__defaults__", (0,))
        monkeypatch.setattr(checks, "_ALWAYS_KEPT", 64)
    text = """g (float[N, 1, 16] x, float[1, N, M] a) => (float[1, 32, M] y) {
        h = LSTM<hidden_size = 16, direction = "bidirectional">(x, w, r)  p = Transpose<perm = [0, 2, 1, 3]>(h)
        s = Reshape(p, shape)  t = Transpose<perm = [1, 2, 0]>(s)  m = Softmax<axis = 1>(a)  y = MatMul(t, m) }"""
    w, r = RANDOM.standard_normal((2, 2, 64, 16)).astype(F) / 4
    feeds = {"x": RANDOM.standard_normal((5, 1, 16)).astype(F), "a": RANDOM.standard_normal((1, 5, 3)).astype(F)}
    result = converted(with_weights(text, w=w, r=r, shape=np.array([0, 0, -1])), feeds, inputs=feeds)
    assert types(result.model, "MatMul") == [HALF]
    load = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.stdin.buffer.read())"
    subprocess.run([sys.executable, "-c", load], input=result.data, check=True)


def test_a_model_with_nothing_but_quantised_arithmetic_is_no_success():
    text = f"""{XY} {{ q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  v = DequantizeLinear(w, s, z)
        h = MatMul(d, v)  r = QuantizeLinear(h, s, z)  y = DequantizeLinear(r, s, z) }}"""
    result = onnxlint.convert(with_weights(text, s=F(0.05), z=np.int8(0), w=(W * 20).astype(np.int8)), "float16")
    assert not result.ok and "convert its float32 source instead" in str(result)


def test_nor_is_one_whose_target_takes_none_of_its_ops_in_16_bits():
    result = onnxlint.convert(with_weights(f"{XY} {{ y = MatMul(x, w) }}", w=W), "bfloat16", target="ort-cpu")
    assert not result.ok and "none of its ops can compute in bfloat16" in str(result)


def test_layers_and_weights_become_narrow_and_all_else_stays():
    source = with_weights(f"{XY} {{ [first] h = MatMul(x, w)  [second] y = Relu(h) }}", w=W)
    source.metadata_props.add(key="author", value="nobody")
    result = converted(source, {"x": NOISE})
    assert types(result.model, "MatMul") == [HALF] and stored(result.model) == {"w": HALF}
    assert interface(result.model) == interface(source) and result.model.metadata_props == source.metadata_props
    assert [node.name for node in result.model.graph.node if node.op_type != "Cast"] == ["first", "second"]


def test_a_norm_stays_wide_with_no_data_and_its_epsilon_with_it():
    body = "h = MatMul(x, w)  s = Mul(h, h)  m = ReduceMean(s)  e = Add(m, eps)  r = Sqrt(e)  n = Div(h, r)  y = Mul(n, gain)"
    result = converted(with_weights(f"{XY} {{ {body} }}", w=W, eps=F(1e-12), gain=NOISE[0]), LARGE)
    assert types(result.model, "Mul") == [FLOAT, HALF] and stored(result.model) == {
        "w": HALF,
        "eps": FLOAT,
        "gain": HALF,
    }
    assert "kept float32: norms and sums of squares (5 nodes)" in str(result)


def test_angles_keep_their_digits():
    text = """g (int64[8] t, float[8, 8] x) => (float[8, 8] y) { column = Unsqueeze(t, last)  f = Cast<to = 1>(column)
        angle = MatMul(f, rates)  turn = Sin(angle)  h = Mul(x, turn)  y = MatMul(h, w) }"""
    source = with_weights(text, last=np.array([-1]), rates=RANDOM.uniform(0, 1, (1, 8)).astype(F), w=W)
    result = converted(source, {"t": np.arange(7000, 7008), "x": NOISE})
    assert types(result.model, "MatMul") == [FLOAT, HALF] and stored(result.model)["rates"] == FLOAT


@pytest.mark.parametrize(
    "masking", ["off = Sub(one, keep)  bias = Mul(off, low)", "is = Cast<to = 9>(keep)  bias = Where(is, zero, low)"]
)
def test_a_mask_is_clamped_so_that_a_wholly_masked_row_stays_finite(masking):
    text = f"""g (float[8, 8] x, int64[8, 8] mask) => (float[8, 8] y) {{ keep = Cast<to = 1>(mask)  {masking}
        s = MatMul(x, w)  once = Add(s, bias)  twice = Add(once, bias)  y = Softmax(twice) }}"""
    source = with_weights(text, one=F(1), zero=F(0), low=np.finfo(F).min / F(2), w=W)
    result = converted(source, {"x": NOISE, "mask": np.tril(np.ones((8, 8), int))})
    assert types(result.model, "Add") == [HALF, HALF] and stored(result.model)["low"] == HALF
    assert np.isfinite(true_half.runner(result.model)({"x": 30 * NOISE, "mask": np.zeros((8, 8), int)})[0]).all()


@pytest.mark.parametrize("factor", [1e6, 1e-9, 10_000])
def test_a_constant_that_would_be_lost_or_look_clamped_stays_wide(factor):
    source = with_weights(f"{XY} {{ h = MatMul(x, w)  far = Mul(h, k)  y = Div(far, k) }}", w=W, k=F(factor))
    assert stored(converted(source, {"x": NOISE}).model) == {"w": HALF, "k": FLOAT}


@pytest.mark.parametrize(
    ("gain", "sample"), [(100, LARGE), (15, LARGE), (30_000, None)], ids=["past", "near", "generated"]
)
def test_measuring_widens_what_overflows_or_comes_near_it(gain, sample):
    text = f"{XY} {{ a = MatMul(x, loud)  b = Mul(a, small)  c = Tanh(b)  y = MatMul(c, w) }}"
    source = with_weights(text, loud=F(gain) * NOISE / (2 if sample is None else 1), small=F(2**-14), w=W)
    result = converted(source, {"x": 1.5 * (sample or {"x": NOISE})["x"]}, inputs=sample)
    assert types(result.model, "MatMul") == [FLOAT, HALF] and "what measuring found" in str(result)


def test_all_that_goes_into_a_duration_stays_wide_with_its_weights():
    text = """g (float[8, 8] x) => (float[N, 64] y) { score = MatMul(x, w)  time = Exp(score)  durations = Ceil(time)
        total = ReduceSum<keepdims = 0>(durations)  frames = Cast<to = 7>(total)  at = Range(zero, frames, one)
        rows = Mod(at, eight)  picked = Gather(x, rows)  y = MatMul(picked, voice) }"""
    integers = {"zero": np.array(0), "one": np.array(1), "eight": np.array(8)}
    source = with_weights(text, w=W, voice=RANDOM.standard_normal((8, 64)).astype(F), **integers)
    result = converted(source, {"x": NOISE})
    assert (stored(result.model)["w"], stored(result.model)["voice"]) == (FLOAT, HALF)
    for x in RANDOM.standard_normal((30, 8, 8)).astype(F):
        assert run(result.model, x=x)[0].shape == run(source, x=x)[0].shape


def test_a_table_is_narrow_even_if_a_norm_reads_its_rows():
    source = with_weights(
        f"g (int64[8] ids) => (float[8, 8] y) {{ e = Gather(table, ids)  {norm('e', 'n')}  y = MatMul(n, w) }}",
        table=RANDOM.standard_normal((1000, 8)).astype(F),
        w=W,
    )
    result = converted(source, {"ids": np.arange(8)})
    assert stored(result.model)["table"] == HALF and types(result.model, "Gather") == [HALF]


def test_an_input_that_is_a_scalar_or_a_default_and_a_generator():
    text = "g (float[8, 8] x, float speed, float[8] bias) => (float[8, 8] y) { h = MatMul(x, w)  n = RandomNormalLike<dtype = 1, scale = 0.0001>(h)  y = Sum(h, n, speed, bias) }"
    source = with_weights(text, w=W, bias=NOISE[0])
    assert interface(converted(source, {"x": NOISE, "speed": F(1.5)}).model) == interface(source)


def test_inputs_and_outputs_are_converted_on_request_but_for_a_timestep():
    text = """g (float[8, 8] x, float[1] t) => (float[8, 8] y, float[8, 8] same) { angle = Mul(t, rates)  turn = Sin(angle)
        h = Mul(x, turn)  y = MatMul(h, w)  same = Identity(x) }"""
    source = with_weights(text, rates=np.linspace(0.1, 1, 8, dtype=F), w=W)
    result = converted(source, {"x": NOISE, "t": F([999.3])}, convert_io=True)
    assert interface(result.model) == [("x", HALF), ("t", FLOAT), ("y", HALF), ("same", HALF)]


@pytest.mark.parametrize(("opset", "conv"), [(18, FLOAT), (22, BFLOAT)])
def test_bfloat16_goes_as_far_as_the_opset_allows(opset, conv):
    text = "g (float[1, 1, 8] x) => (float[1, 1, 8] y) { h = Conv(x, k)  y = MatMul(h, w) }"
    result = onnxlint.convert(with_weights(text, opset, k=np.ones((1, 1, 1), F), w=W), "bfloat16")
    assert result.ok and (types(result.model, "Conv"), types(result.model, "MatMul")) == ([conv], [BFLOAT])
    onnx.checker.check_model(result.model, full_check=True)
    assert (
        0 < result.measured["error_before"] < 0.02 and onnxlint.check(result.data, measure=True, expect="bfloat16").ok
    )


def test_the_float_parts_of_a_quantised_model():
    text = """g (float[8, 256] x) => (float[8, 64] y) { a = com.microsoft.MatMulNBits<K = 256, N = 64, bits = 4, block_size = 32>(x, b, scales)
        q = QuantizeLinear(a, step)  d = DequantizeLinear(q, step)  y = Tanh(d) }"""
    source = with_weights(
        text, 21, b=RANDOM.integers(0, 256, (64, 8, 16), "u1"), scales=np.full(512, 0.01, F), step=F(0.01)
    )
    result = onnxlint.convert(source, "float16")
    assert result.ok and (stored(result.model)["scales"], stored(result.model)["step"]) == (HALF, FLOAT), str(result)
    x = RANDOM.standard_normal((8, 256)).astype(F)
    assert true_half.error(run(result.model, x=x), run(source, x=x)) < 0.01


def test_a_target_is_obeyed():
    source = with_weights(
        "g (float[2, 8000] x) => (float[2, 8] y) { m = ReduceL2(x, last)  y = MatMul(m, w) }",
        last=np.array([-1]),
        w=W[:1],
    )
    sample = {"x": 5 * RANDOM.standard_normal((2, 8000)).astype(F)}
    result = onnxlint.convert(source, "float16", inputs=sample, target="ort-webgpu")
    assert result.ok and types(result.model, "ReduceL2") == [FLOAT]
    assert onnxlint.check(result.data, inputs=sample, target="ort-webgpu").ok


@pytest.mark.parametrize(
    ("terms", "target", "wanted"),
    [(600, "ort-webgpu", FLOAT), (500, "ort-webgpu", HALF), (600, "ort-cuda", HALF), (600, (), FLOAT)],
)
def test_a_long_weighted_mean_stays_wide_where_the_target_adds_it_up_in_16_bits(terms, target, wanted):
    text = "g (float[2, N] x, float[N, 8] v) => (float[2, 8] y) { p = Softmax(x)  m = MatMul(p, v)  y = MatMul(m, w) }"
    sample = {"x": np.zeros((2, terms), F), "v": RANDOM.uniform(0, 1, (terms, 8)).astype(F)}
    result = converted(with_weights(text, w=W), sample, inputs=sample, target=target)
    assert types(result.model, "MatMul") == [wanted, HALF]


@pytest.mark.parametrize(
    ("mode", "target", "wanted"), [("cubic", (), FLOAT), ("linear", (), HALF), ("cubic", "ort-cuda", HALF)]
)
def test_with_no_target_no_op_is_narrowed_that_webgpu_would_then_refuse(mode, target, wanted):
    text = f'g (float[1, 1, 4, 4] x) => (float[1, 1, 8, 8] y) {{ r = Resize<mode = "{mode}">(x, "", "", sizes)  y = MatMul(r, w) }}'
    source = with_weights(text, w=W, sizes=np.array([1, 1, 8, 8]))
    result = converted(source, {"x": NOISE[None, None, :4, :4]}, target=target)
    assert types(result.model, "Resize") == [wanted]


@pytest.mark.parametrize(
    ("loudness", "gain", "wanted"), [(0.01, 8000, HALF), (0.4, 8000, FLOAT), (0.01, 30_000, FLOAT)]
)
def test_generated_sound_far_louder_than_the_sample_needs_only_to_fit(loudness, gain, wanted):
    text = "g (float[1, 1, 200] x) => (float[1, 1, 200] y) { h = Conv(x, k)  y = Mul(h, small) }"
    sample = {"x": F(loudness * RANDOM.standard_normal((1, 1, 200)))}
    result = converted(with_weights(text, k=F([[[gain]]]), small=F(0.001)), sample, inputs=sample)
    assert types(result.model, "Conv") == [wanted]


@pytest.mark.parametrize("length", ["3000", "N"])
def test_a_kernel_that_webgpu_gets_wrong_stays_wide_unless_other_targets_are_named(length):
    text = f"g (float[1, 2, {length}] x) => (float[1, 2, M] y) {{ h = Conv(x, k)  y = ConvTranspose<strides = [2]>(h, w) }}"
    source = with_weights(text, k=W[:2, :2, None], w=W[:2].reshape(2, 2, 4))
    sample = {"x": RANDOM.standard_normal((1, 2, 3000 if length == "3000" else 20)).astype(F)}
    results = [
        onnxlint.convert(source, "float16", inputs=sample, target=each) for each in ((), "ort-cpu", "ort-webgpu")
    ]
    assert [types(result.model, "ConvTranspose") for result in results] == [[FLOAT], [HALF], [FLOAT]]
    assert not any(result.not_verified for result in results)


@pytest.mark.parametrize(
    "body",
    ["s = Sigmoid(h)  c = Min(s, guard)  d = Sub(one, c)  o = Log(d)", "s = Tanh(h)  c = Mul(s, guard)  o = Atanh(c)"],
)
def test_a_guard_that_would_round_to_one_stays_wide_though_the_sample_never_meets_it(body):
    constants = {"guard": F(0.9999), "w": W} | ({"one": F(1)} if "one" in body else {})
    source = with_weights(f"{XY} {{ h = MatMul(x, w)  {body}  y = MatMul(o, w) }}", **constants)
    result = converted(source, {"x": 10 * NOISE}, tolerance=0.05, inputs={"x": NOISE / 2})
    assert types(result.model, "MatMul") == [HALF, HALF]


@pytest.mark.parametrize(
    ("body", "unseen"),
    [
        ("n = Size(h)  count = Cast<to = 1>(n)  size = Abs(h)  total = ReduceSum(size)  mean = Div(total, count)  y = Div(h, mean)", {"x": np.tile(NOISE, (2000, 1))}),
        ("f = Cast<to = 1>(id)  l = Log(f)  y = Mul(h, l)", {"id": np.array([10**7])}),
    ],
)  # fmt: skip
def test_a_float_made_of_a_size_or_an_id_stays_wide_until_it_is_small(body, unseen):
    source = with_weights(f"g (float[N, 8] x, int64[1] id) => (float[N, 8] y) {{ h = MatMul(x, w)  {body} }}", w=W)
    sample = {"x": NOISE, "id": np.array([7])}
    result = converted(source, sample | unseen, inputs=sample)
    assert types(result.model, "MatMul") == [HALF]


def test_a_norm_whose_cast_is_shared_keeps_a_wide_scale():
    """ONNX Runtime's fusion then leaves the Cast, and refuses the norm for its mixed types."""
    text = """g (float[8, 8] x) => (float[8, 8] y, float[8, 8] h) { h = MatMul(x, w)  m = ReduceMean(h, last)  d = Sub(h, m)
        p = Pow(d, two)  v = ReduceMean(p, last)  e = Add(v, eps)  q = Sqrt(e)  n = Div(d, q)  g = Mul(n, gain)  b = Add(g, bias)  y = MatMul(b, w) }"""
    source = with_weights(text, w=W, last=np.array([-1]), two=F(2), eps=F(1e-5), gain=NOISE[0], bias=NOISE[1])
    assert types(converted(source, {"x": NOISE}).model, "MatMul") == [HALF, HALF]


def test_type_errors_in_the_source_are_repaired_first():
    source = with_weights(f"{XY} {{ h = MatMul(x, w)  y = Mul(h, k) }}", w=W, k=np.float64(0.5))
    result = onnxlint.convert(source, "float16")
    assert result.ok and [(finding.rule, finding.fixed) for finding in result.findings] == [("folded-float64", True)]
    assert true_half.error(true_half.runner(result.model)({"x": NOISE}), [NOISE @ W / 2]) < 0.01


def test_a_model_that_is_16_bit_already_is_only_mended():
    source = with_weights(
        f"g (float16[8, 8] x) => (float16[8, 8] y) {{ h = MatMul(x, w)  {norm('h', 'y')} }}", w=W.astype("f2")
    )
    result = onnxlint.convert(source, "float16", inputs=LARGE)
    assert result.ok and result.data == onnxlint.fix(source, inputs=LARGE).data and "already" in str(result)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            with_weights(
                "g (float[1, 1] x) => (float[1, 5000] y) { p = MatMul(x, c)  q = MatMul(x, d)  y = Sub(p, q) }",
                c=np.full((1, 5000), 2048.5, F),
                d=np.full((1, 5000), 2047, F),
            ),
            "takes a real sample",
        ),
        (model(f"{XY} {{ h = MatMul(x, x)  y = custom.Op(h) }}"), "cannot be measured"),
        (model(f"{XY} {{ y = Add(x, missing) }}"), "errors have to be repaired first"),
    ],
    ids=["weights that need their digits", "a custom op", "a broken graph"],
)
def test_without_a_right_model_the_result_is_the_source(source, words):
    result = onnxlint.convert(source, "float16")
    assert not result.ok and not result.changed and result.data == source.SerializeToString() and words in str(result)


def test_an_unknown_type():
    with pytest.raises(ValueError, match="float16 or bfloat16"):
        onnxlint.convert(model(f"{XY} {{ y = Neg(x) }}"), "int8")


def test_a_model_in_the_other_16_bit_type_is_refused():
    source = with_weights("g (float16[8, 8] x) => (float16[8, 8] y) { y = MatMul(x, w) }", w=W.astype("f2"))
    with pytest.raises(onnxlint.ModelError, match="computes in float16; convert its float32 source to bfloat16"):
        onnxlint.convert(source, "bfloat16")


@pytest.mark.parametrize(("target", "wanted"), [("ort-cuda", FLOAT), ((), HALF)])
def test_an_op_stays_wide_if_a_named_target_would_leave_it_to_the_cpu_in_16_bits(target, wanted):
    text = "g (float[1, 1, 8, 8] x, float[1, 8, 8, 2] grid) => (float[1, 1, 8, 8] y) { s = GridSample(x, grid)  y = MatMul(s, w) }"
    sample = {"x": NOISE[None, None], "grid": np.full((1, 8, 8, 2), 0.25, F)}
    result = converted(with_weights(text, w=W), sample, inputs=sample, target=target)
    assert types(result.model, "GridSample") == [wanted]
    assert ("ops that a target has no 16-bit kernel for" in str(result)) == (wanted == FLOAT)


def test_a_repair_of_the_source_is_not_called_fixed_if_the_conversion_fails():
    source = with_weights(f"{XY} {{ h = MatMul(x, w)  y = Mul(h, k) }}", w=W, k=np.float64(0.5))
    result = onnxlint.convert(source, "bfloat16", target="ort-cpu")
    assert not result.changed
    assert [(finding.rule, finding.fixed) for finding in result.findings] == [("folded-float64", False)]
