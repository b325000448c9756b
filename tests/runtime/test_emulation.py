"""The emulation rounds as 16-bit hardware does, wherever the arithmetic is; its twin never does."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from onnxlint.model.model import model_from_bytes
from onnxlint.runtime.emulation.overrides import round_no_node
from onnxlint.runtime.emulation.runner import open_emulation_session
from onnxlint.runtime.failures import FailureCause, RunError
from tests.runtime.support import INF, emulated, typed, with_weights
from tests.support import half, model, run

G = "g (float16[1] x) => (float16[1] y)"
ONE = half(1)
FUNCTION = '<domain: "local", opset_import: ["": 18, "local": 1]>'
# Each computes x * x / x.
OVERFLOWS = {
    "plain": model(f"{G} {{ s = Mul(x, x) y = Div(s, x) }}"),
    "unsorted": model(f"{G} {{ y = Div(s, x) s = Mul(x, x) }}"),
    "opset 7 and IR 3": model(
        f"g (float16[1] x, float16[1] k) => (float16[1] y) <float16[1] k = {{{ONE}}}> {{ s = Mul(x, x) t = Mul(s, k) y = Div(t, x) }}",
        7,
        ir=3,
    ),
    "opset 6": model(f"{G} {{ s = Mul(x, x) y = Div(s, x) }}", 6, ir=3),
    "an overridable initializer": model(
        f"g (float16[1] x, float16[1] k) => (float16[1] y) <float16[1] k = {{{ONE}}}> {{ s = Mul(x, x) t = Mul(s, k) y = Div(t, x) }}"
    ),
    "the model's own Casts": model(
        f"{G} {{ w = Cast<to = 1>(x) s = Mul(w, w) n = Cast<to = 10>(s) b = Cast<to = 1>(n) d = Div(b, w) y = CastLike(d, x) }}"
    ),
    "ConstantOfShape": model(
        f"{G} {{ n = Shape(x) k = ConstantOfShape<value = float16[1] {{{ONE}}}>(n) t = Mul(x, k) s = Mul(t, x) y = Div(s, x) }}"
    ),
    "a dtype attribute": model(
        f"{G} <float[1, 1] m = {{5}}, int64[1] n = {{1}}> {{ e = EyeLike<dtype = 10>(m) k = Reshape(e, n) t = Mul(x, k) s = Mul(t, x) y = Div(s, x) }}"
    ),
    "DequantizeLinear": model(
        f"{G} <int8[1] q = {{1}}, float16 c = {{{ONE}}}> {{ k = DequantizeLinear<output_dtype = 10>(q, c) t = Mul(x, k) s = Mul(t, x) y = Div(s, x) }}",
        23,
    ),
    "BitCast": model(
        f"{G} {{ b = BitCast<to = 4>(x) t = BitCast<to = 10>(b) s = Mul(t, x) y = Div(s, x) }}", 26, ir=13
    ),
    "If": model(
        f"""{G} <bool c = {{1}}> {{ y = If(c) <
            then_branch = a () => (float16[1] r) {{ s = Mul(x, x) r = Div(s, x) }},
            else_branch = b () => (float16[1] r) {{ r = Neg(x) }}> }}"""
    ),
    "Loop": model(
        f"""{G} <int64 n = {{2}}> {{ y = Loop(n, "", x) <body = b (int64 i, bool c, float16[1] a) => (bool d, float16[1] r) {{
            d = Identity(c) s = Mul(a, x) r = Div(s, x) }}> }}"""
    ),
    "Scan": model(
        f"{G} {{ y = Scan<num_scan_inputs = 1, body = b (float16 a) => (float16 r) {{ s = Mul(a, a) r = Div(s, a) }}>(x) }}"
    ),
    "a sequence": model(
        f"""{G} {{ e = SequenceEmpty<dtype = 10>() q = SequenceInsert(e, x)
            m = SequenceMap<body = b (float16[1] a) => (float16[1] r) {{ s = Mul(a, a) r = Div(s, a) }}>(q)
            y = ConcatFromSequence<axis = 0>(m) }}"""
    ),
    "an optional": model(f"{G} {{ o = Optional(x) t = OptionalGetElement(o) s = Mul(t, x) y = Div(s, x) }}"),
    "a contrib op": model(f"{G} {{ s = com.microsoft.FusedMatMul(x, x) y = Div(s, x) }}"),
    "an op that only ONNX Runtime has in the default domain": model(
        f"{G} {{ n = SimplifiedLayerNormalization(x, x) s = Mul(n, x) y = Div(s, x) }}"
    ),
    "functions that pass an attribute on": model(
        f"""{G} {{ s = local.Outer<kind = 10>(x) y = Div(s, x) }}
        {FUNCTION} Outer <kind> (a) => (b) {{ b = local.Square<to: int = @kind>(a) }}
        {FUNCTION} Square <to> (a) => (b) {{ w = Cast<to = 1>(a) s = Mul(w, w) b = Cast<to: int = @to>(s) }}"""
    ),
    "a function in a branch that returns its argument": model(
        f"""{G} <bool c = {{1}}> {{ s = Mul(x, x) t = If(c) <
            then_branch = a () => (float16[1] r) {{ r = local.Same(s) }},
            else_branch = b () => (float16[1] r) {{ r = Neg(x) }}> y = Div(t, x) }}
        {FUNCTION} Same (a) => (a) {{ }}"""
    ),
}


@pytest.mark.parametrize("name", OVERFLOWS)
def test_a_square_overflows_and_the_twin_is_exact(name):
    typing = typed(OVERFLOWS[name])
    assert emulated(typing, x=[300]) == [[INF]]
    assert emulated(typing, x=[3]) == [[pytest.approx(3, rel=1e-3)]]
    assert emulated(typing, round_no_node, x=[300]) == [[pytest.approx(300)]]


def test_the_runtime_alone_hides_the_overflow():
    assert run(OVERFLOWS["plain"], x=[300])[0] == 300


def test_chosen_nodes_stay_unrounded():
    assert emulated(typed(OVERFLOWS["plain"]), lambda node: node.op != "Mul", x=[300]) == [[300]]


def test_each_call_of_a_function_rounds_in_its_own_type():
    text = f"""g (float16[1] h, float[1] f) => (float16[1] y, float[1] z) {{ y = local.F(h) z = local.F(f) }}
        {FUNCTION} F (a) => (b) {{ s = Mul(a, a) b = Div(s, a) }}"""
    assert emulated(typed(text), h=[300], f=[300]) == [[INF], [300]]


def test_bfloat16_keeps_the_range_and_loses_digits():
    text = "g (bfloat16[2] x) => (bfloat16[2] y) <bfloat16 one = {16256}> { s = Mul(x, x) y = Add(s, one) }"
    assert emulated(typed(text), x=[16, 512]) == [[256, 512 * 512]]
    assert emulated(typed(text), round_no_node, x=[16, 512]) == [[257, 512 * 512 + 1]]


def test_names_need_not_be_utf8():
    data = model("g (float16[1] QQ) => (float16[1] ZZ) { WW = Mul(QQ, QQ) ZZ = Div(WW, QQ) }").SerializeToString()
    data = data.replace(b"QQ", b"\xff1").replace(b"ZZ", b"\xff2").replace(b"WW", b"\xff3")
    assert emulated(typed(model_from_bytes(data)), **{"\udcff1": [300]}) == [[INF]]


def test_a_sparse_initializer_is_widened():
    proto = model("g (float16[2] x) => (float16[2] y) { s = Mul(x, k) y = Div(s, x) }")
    values, indices = onnx.numpy_helper.from_array(np.float16([300]), "k"), onnx.numpy_helper.from_array(np.int64([1]))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2]))
    assert emulated(typed(proto), x=[300, 300]) == [[0, INF]]


def test_outputs_may_be_inputs_constants_or_of_a_type_that_numpy_lacks():
    text = f"g (float16[1] x) => (float16[1] x, float16[1] k, float8e5m2[1] e) <float16[1] k = {{{ONE}}}> {{ e = Cast<to = 19>(x) }}"
    assert emulated(typed(text, opset=21), x=[300]) == [[300], [1], [320]]


def test_it_agrees_with_the_reference_evaluator_to_the_bit():
    random = np.random.default_rng(0)
    x, k = random.normal(0, 150, (2, 5000)).astype(np.float16)
    text = "g (float16[N] x) => (float16[N] y) { a = Mul(x, k) b = Add(a, x) c = Abs(b) d = Sqrt(c) e = Sub(d, k) y = Div(e, x) }"
    proto = with_weights(text, k=k)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(proto).run(None, {"x": x})
    assert np.isinf(expected).any()
    np.testing.assert_array_equal(emulated(typed(proto), x=x.astype(np.float32))[0], expected)


def test_an_op_without_a_float64_kernel_still_runs():
    assert emulated(typed("g (double[1] x) => (double[1] y) { y = Erf(x) }"), x=np.array([9.0])) == [[1]]


def test_random_ops_repeat_in_every_run_and_type_but_not_each_other():
    text = """g () => ({0}[9] a, {0}[9] b) {{
        a = RandomNormal<shape = [9], dtype = {1}>() b = RandomNormalLike(a) }}"""
    with open_emulation_session(typed(text.format("float", 1))) as runner:
        first, second = ([arrays[0].tolist() for arrays in runner.run({}).values()] for _ in range(2))
    assert first == second == emulated(typed(text.format("double", 11))) and first[0] != first[1]
    assert emulated(typed(text.format("float16", 10))) == np.float16(first).tolist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{G} {{ y = custom.Op(x) }}", FailureCause.UNKNOWN_OP),
        (f"{G} {{ y = Add(x, nothing) }}", FailureCause.REFUSED),
        (f"{G} {{ y = Neg<nonsense = 1>(x) }}", FailureCause.REFUSED),
        (f"{G} {{ i = Cast<to = 5>(x) m = Min(i, i) y = Cast<to = 10>(m) }}", FailureCause.NO_KERNEL),
        (f"{G} {{ i = Cast<to = 7>(x) y = Gather(x, i) }}", FailureCause.RUN_FAILED),
    ],
)
def test_a_failure_has_a_cause(text, cause):
    with pytest.raises(RunError) as raised:
        emulated(typed(text), x=[300])
    assert raised.value.failure.cause is cause and not raised.value.failure.is_machine_dependent
