"""Repairs that are easy to get wrong, each with the right numbers in true float16."""

import numpy as np
import onnx
import pytest

import onnxlint
from onnxlint.evaluate.repair_outputs import ComparedModelPart, RepairComparer, RepairComparison
from tests.differential import true_half
from tests.repair.checks import fixed, outline
from tests.rules.cases import found, only, table
from tests.support import half, model, run, typing_of


def in_true_half(proto, **feeds):
    return true_half.runner(proto)(feeds)[0]


@pytest.fixture
def nothing_runs(monkeypatch):
    """The plan must be right by itself, for the models that cannot be run."""
    monkeypatch.setattr(RepairComparer, "compare_with_original", lambda *_: RepairComparison(ComparedModelPart.NOTHING))


LONG = np.ones(70_000)
RIGHT = {
    "a count, and one": (
        "g (float16[n] x) => (float16[n] y) <int64 one = {1}> { n = Size(x)  m = Add(n, one)  y = Div(x, m) }",
        {"x": 700 * LONG},
        700 / 70_001,
    ),
    "one, and a count": (
        "g (float16[n] x) => (float16[n] y) <int64 one = {1}> { n = Size(x)  m = Add(one, n)  y = Div(x, m) }",
        {"x": 700 * LONG},
        700 / 70_001,
    ),
    "a long axis": (
        "g (float16[n] x) => (float16[n] y) <float16[1] f> { n = Shape(x)  f = Cast<to = 1>(n)  y = Div(x, f) }",
        {"x": 700 * LONG},
        0.01,
    ),
    "the Cast that protects a norm": (
        f"""g (float16[n] x) => (float16[n] y) <float16 two = {{{half(2)}}}, float16[n] w, float16[1] u, float16[n] c, float16[n] p> {{
        w = Cast<to = 1>(x)  u = ReduceMean(w)  c = Sub(w, u)  p = Pow(c, two)  m = ReduceMean(p)  r = Sqrt(m)  y = Div(c, r) }}""",
        {"x": [800, -800]},
        [1, -1],
    ),
    "the logarithm of one plus a little": (
        """g (float16[n] x) => (float16[n] y) <float one = {1}, float16[n] w, float16[n] a, float16[n] s> {
        w = Cast<to = 1>(x)  a = Abs(w)  s = Add(one, a)  y = Log(s) }""",
        {"x": [4e-4]},
        4e-4,
    ),
    "an integer accumulator": (
        f"""g (uint8[1, n] a, uint8[n, 1] b) => (float16[1, 1] y) <float16 s = {{{half(2**-10)}}}, float16[1, 1] f> {{
        sum = MatMulInteger(a, b)  f = Cast<to = 1>(sum)  y = Mul(f, s) }}""",
        {"a": np.full((1, 64), 128), "b": np.full((64, 1), 128)},
        1024,
    ),
    "a timestamp": (
        "g (int64[4] t, float[4] x) => (float[4] y) <double t0 = {1700000001}> { w = Cast<to = 11>(t)  d = Sub(w, t0)  y = Mul(d, x) }",
        {"t": np.add(1700000001, [0, 1, 29, 99]), "x": np.ones(4)},
        [0, 1, 29, 99],
    ),
    "a large id in a hash": (
        "g (int64[1] i) => (float[1] y) <float m = {10}> { y = Mod<fmod = 1>(i, m) }",
        {"i": [2**40 + 1]},
        (2**40 + 1) % 10,
    ),
    "a guard next to a pole": (
        f"g (float16[1] p) => (float16[1] y) <float hi = {{0.9999}}, float16 one = {{{half(1)}}}> {{ c = Min(p, hi)  q = Sub(one, c)  y = Log(q) }}",
        {"p": [1]},
        np.log(1e-4),
    ),
    "an offset that cancels": (
        "g (float16[1] x) => (float16[1] y) <float k = {1000.3}> { y = Sub(x, k) }",
        {"x": [1000]},
        -0.3,
    ),
    "a scale that is squared": (
        "g (float16[1] x) => (float[1] y) <float k = {32768}> { s = Mul(x, k)  y = Mul(s, s) }",
        {"x": [4]},
        2.0**34,
    ),
    "a scalar that is tiny at run time": (
        "g (float16[1] x, float s) => (float16[1] y) { y = Mul(x, s) }",
        {"x": [1e4], "s": 1e-8},
        1e-4,
    ),
    "a state that is declared wide": (
        """g (float16[n, 1] x) => (float16[1] y) <float16[1] z = {0}> { y = Scan(z, x) <num_scan_inputs = 1,
        body = b (float[1] sum, float[1] row) => (float[1] more) { more = Add(sum, row) }> }""",
        {"x": np.ones((5000, 1))},
        5000,
    ),
    "a running sum of a wide step": (
        """g (int64 n, float16[1] x) => (float16[1] y) <float step = {0.1}, bool go = {1}> { y = Loop(n, go, x) <
        body = b (int64 i, bool c, float16[1] sum) => (bool again, float16[1] more) { again = Identity(c)  more = Add(sum, step) }> }""",
        {"n": 5000, "x": [0]},
        500,
    ),
    "angles from a MatMul": (
        f"""g (int64[1, 1] i) => (float16[1, 1] y) <float16[1, 1] rate = {{{half(1)}}}, float16[1, 1] f, float16[1, 1] a> {{
        f = Cast<to = 1>(i)  a = MatMul(rate, f)  y = Sin(a) }}""",
        {"i": [[4099]]},
        np.sin(4099),
    ),
    "an offset past 32 bits": (
        "g (int32[1] i) => (float[1] y) <int64 k = {10}, int32 two = {2}> { s = Add(i, k)  d = Div(s, two)  y = Cast<to = 1>(d) }",
        {"i": [2**31 - 1]},
        2**30,
    ),
}


@table(RIGHT)
def test_the_plan_alone_gives_the_right_numbers(case, nothing_runs):
    text, feeds, expected = case
    np.testing.assert_allclose(in_true_half(fixed(text), **feeds), expected, rtol=2e-3)


def test_the_limit_of_a_range_is_a_count(nothing_runs):
    text = f"g (int64 n) => (float[m] y) <float16 a = {{0}}, float16 d = {{{half(1)}}}> {{ y = Range(a, n, d) }}"
    assert run(fixed(model(text, 27)), n=2049)[0].tolist() == list(range(2049))


@pytest.mark.parametrize(
    "body",
    [
        "k = Constant<value_float = 0.9999>()  s = Mul(w, k)  t = Atanh(s)",
        "k = Constant<value_float = 1000.3>()  t = Sub(w, k)",
        "n = Size(x)  f = Cast<to = 1>(n)  k = Mul(f, f)  t = Div(w, k)",
    ],
)
def test_a_working_model_is_not_narrowed_where_that_could_harm(body):
    text = f"g (float16[n] x) => (float16[n] y) {{ w = Cast<to = 1>(x)  {body}  y = Cast<to = 10>(t) }}"
    assert only(text).fix == "unsafe"
    assert not onnxlint.fix(model(text)).changed


def test_an_upcast_that_a_repair_keeps_is_not_reported_afterwards():
    proto = fixed("""g (float16[1] x) => (float16[1] y) <float k = {0.9999}, float16[1] w, float16[1] s> {
        w = Cast<to = 1>(x)  s = Mul(w, k)  y = Atanh(s) }""")
    assert outline(proto) == ">float Mul:float Atanh:float >float16"


def test_a_repair_that_is_off_gives_way_to_a_wider_one():
    """Nothing in the file speaks against float16 after the layer, but a run does."""
    weights = f"float16[2, 2] w = {{{half(4)}, 0, 0, {half(4)}}}"
    proto = fixed(f"""g (float16[n, 2] x) => (float16[n, 2] y) <float k = {{0.5}}, {weights}> {{
        s = Mul(x, k)  h = MatMul(s, w)  p = Mul(h, h)  m = ReduceMean(p)  r = Sqrt(m)  y = Div(h, r) }}""")
    assert "MatMul:float16 >float Mul:float" in outline(proto)
    np.testing.assert_allclose(in_true_half(proto, x=[[900, -900]]), [[1, -1]], rtol=2e-3)


def test_an_integer_base_is_cast_before_the_power():
    text = """g (float[2, 64] x) => (float[2, 64] y) <int64 last = {1}, float e = {-0.5}> {
        shape = Shape(x)  depth = Gather(shape, last)  power = Pow(depth, e)  scale = Identity(power)  y = Mul(x, scale) }"""
    assert only(text).fix == "unsafe"
    assert run(fixed(text, unsafe=True), x=np.ones((2, 64)))[0][0, 0] == 0.125


def test_a_mask_that_lost_its_cast_is_one_finding_and_truncates_nothing():
    text = """g (float[2] x, int64[2] m) => (float[1] y) <float eps = {1e-9}> {
        k = Identity(m)  p = Mul(x, k)  t = ReduceSum(p)  n = ReduceSum(k)  c = Max(n, eps)  y = Div(t, c) }"""
    assert found(text) == [("mixed-types", "k")]
    assert run(fixed(text, unsafe=True), x=[0.25, 0.5], m=[1, 1])[0].tolist() == [0.375]


SDPA = """a = Constant<value = float[1] {0}>()  b = Constant<value = float[1] {-inf}>()  mask = Where(m, a, b)
    w = Cast<to = 1>(scores)  t = Add(w, mask)  p = Softmax(t)  wide = Cast<to = 1>(v)  o = MatMul(p, wide)"""


@pytest.mark.parametrize(
    ("ending", "result", "fix"),
    [
        ("y = Cast<to = 10>(o)", "float16", "safe"),
        ("y = LayerNormalization(o, gain)", "float", "safe"),
        ("y = Identity(o)", "float", "unsafe"),
    ],
    ids=["cast back", "refused further on", "returned wide"],
)
def test_the_mask_of_attention(ending, result, fix):
    head = f"g (float16[2, 2] scores, float16[2, 2] v, bool[2, 2] m) => ({result}[2, 2] y) <float16[2] gain = {{{half(1)}, {half(1)}}}>"
    source = model(f"{head} {{ {SDPA}  {ending} }}", producer=("pytorch", "2.13.0"))
    assert (only(source).rule, only(source).fix) == ("scalar-upcast", fix)
    assert "Add:float16 Softmax:float16 MatMul:float16" in outline(fixed(source, unsafe=fix == "unsafe"))


def types_read_by(proto, op):
    typing = typing_of(proto)
    return {typing.types.actual_type(value) for node in typing.program.nodes_with_op(op) for value in node.inputs} - {
        None
    }


def test_a_wide_bias_does_not_pull_a_4_bit_layer_out_of_float16():
    source = model("""g (float16[1, 32] a, float[32] bias) => (float16[1, 1] y) <float16[1] scale = {15360}> {
        h = Add(a, bias)  y = com.microsoft.MatMulNBits<K = 32, N = 1, bits = 4, block_size = 32>(h, w, scale) }""")
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.full((1, 1, 16), 0x97, np.uint8), "w"))
    assert types_read_by(fixed(source), "MatMulNBits") == {"float16", "uint8"}


@pytest.mark.parametrize("operands", ["q, k, k", 'q, "", ""'], ids=["separate", "packed"])
def test_a_float_cache_keeps_the_type_of_the_query(operands):
    width = 8 if "k" in operands else 24
    source = model(f"""g (float16[1, 1, {width}] x, float[{width}] bias, float16[1, 1, 8] k, float16[1, 1, 4, 8] past, int32[1] seen, int32 total)
        => (float16[1, 1, 8] y, float16[1, 1, n, 8] keys, float16[1, 1, n, 8] values) {{ q = Add(x, bias)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>({operands}, past, past, seen, total) }}""")
    assert types_read_by(fixed(source), "GroupQueryAttention") == {"float16", "int32"}


@pytest.mark.parametrize("zeroed", ["Trilu(ones)", "Pad(one_by_one, pads)"])
def test_the_zeros_that_an_op_adds_to_a_constant_count(zeroed):
    text = f"""g (int32[2, 2] x) => (bool[2, 2] y)
        <float[2, 2] ones = {{1, 1, 1, 1}}, float[1, 1] one_by_one = {{1}}, int64[4] pads = {{0, 0, 1, 1}}, float one = {{1}}, float k = {{1.5}}> {{
        t = {zeroed}  m = Sub(one, t)  c = Mul(m, k)  y = Less(x, c) }}"""
    assert run(fixed(model(text)), x=np.ones((2, 2)))[0][1, 0]  # 1 < 1.5


@pytest.mark.parametrize(("reduction", "type_"), [("add", "float32"), ("mul", "float32"), ("max", "float16")])
def test_a_scatter_that_accumulates_stays_wide(reduction, type_):
    source = model(f"""g (float16[n] u, int64[n] i) => (float16[2] y) <float[2] z = {{1, 1}}> {{
        b = Cast<to = 1>(u)  s = ScatterElements<reduction = "{reduction}">(z, i, b)  y = Identity(s) }}""")
    assert types_read_by(fixed(source), "ScatterElements") == {type_, "int64"}


def test_the_lowest_float32_fits_float32():
    source = model(f"""g (float[2] x, bool[2] c) => (float[2] y) <double low = {{{float(np.finfo("f").min)!r}}}, double one = {{1}}, double zero = {{0}}> {{
        w = Where(c, one, zero)  m = Mul(w, low)  s = Add(x, m)  y = Softmax(s) }}""")
    assert types_read_by(fixed(source), "Softmax") == {"float32"}
