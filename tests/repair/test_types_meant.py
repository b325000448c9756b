"""Before and after, for each case that `typecheck/intent/promotion.py` lists. `>type` is a Cast."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import onnxlint
from tests.repair.checks import fixed, outline
from tests.rules.cases import as_model, table
from tests.support import half, model, run

W = f"float16[2, 2] w = {{{half(1)}, 0, 0, {half(1)}}}"
SAFE = {
    "a stray float64 tensor": (
        "g (float[2] x) => (float[2] y) <double[2] c = {0.1, 0.2}> { r = Sqrt(c) y = Mul(x, r) }",
        "Sqrt:float Mul:float",
    ),
    "a stray float64 before a float64 output": (
        "g (float[2] x) => (double[2] y) <double c = {0.5}> { t = Mul(x, c) y = Relu(t) }",
        "Mul:float Relu:float >double",
    ),
    "float64 weights that use their precision": (
        "g (float[2] x) => (double[2] y) <double[2] c = {0.1, 0.2}> { y = Mul(x, c) }",
        ">double Mul:double",
    ),
    "an inexact float64 tensor with float16": (
        "g (float16[2] x) => (float16[2] y) <double[2] c = {0.1, 0.2}> { y = Mul(x, c) }",
        ">float Mul:float >float16",
    ),
    "a constant scalar": ("g (float16[2] x) => (float16[2] y) <float s = {0.1}> { y = Mul(x, s) }", "Mul:float16"),
    "a narrow scalar": ("g (float[2] x) => (float[2] y) <float16 s = {15360}> { y = Mul(s, x) }", "Mul:float"),
    "a scalar input": ("g (float16[2] x, float s) => (float16[2] y) { y = Mul(x, s) }", ">float Mul:float >float16"),
    "a reduced scalar": (
        "g (float16[2] x, float[2] v) => (float16[2] y) { s = ReduceMax<keepdims = 0>(v) y = Mul(x, s) }",
        "ReduceMax:float >float Mul:float >float16",
    ),
    "an exact constant": (
        "g (float16[2] x) => (float16[2] y) <float[2] c = {1, 0.5}> { y = Mul(x, c) }",
        "Mul:float16",
    ),
    "a filled tensor": (
        "g (float16[2] x) => (float16[2] y) { s = Shape(x) z = ConstantOfShape(s) y = Max(x, z) }",
        "Shape:float16 ConstantOfShape:int64 Max:float16",
    ),
    "an inexact constant": (
        "g (float16[2] x) => (float16[2] y) <float[2] c = {1, 0.1}> { y = Mul(x, c) }",
        ">float Mul:float >float16",
    ),
    "a mask out of range": (
        f"""g (float16[2, 2] x, bool[2, 2] m) => (float16[2, 2] y) <float low = {{-1e9}}, {W}> {{
            t = Where(m, x, low)  p = Softmax(t)  y = MatMul(p, w) }}""",
        ">float Where:float Softmax:float >float16 MatMul:float16",
    ),
    "a factor out of range": (
        f"""g (float16[2, 2] x) => (float16[2, 2] y) <float big = {{1e6}}, {W}> {{
            t = Mul(x, big)  u = MatMul(t, w)  y = Div(u, big) }}""",
        ">float Mul:float MatMul:float Div:float >float16",
    ),
    "a factor that looks like a clamp": (
        "g (float16[2] x) => (float16[2] y) <float s = {10000}> { y = Mul(x, s) }",
        ">float16 Mul:float16",
    ),
    "two tensors": (
        "g (float16[2] a, float[2] b) => (float[2] y) { t = Add(a, b) y = Mul(t, a) }",
        ">float Add:float Mul:float",
    ),
    "two tensors before a narrow layer": (
        f"g (float16[2, 2] a, float[2, 2] b) => (float16[2, 2] y) <{W}> {{ t = Add(a, b) y = MatMul(t, w) }}",
        ">float Add:float >float16 MatMul:float16",
    ),
    "a mask that only a Cast made wide, at a MatMul": (
        "g (float16[2, 2] x, bool[2, 2] m) => (float16[2, 2] y) { f = Cast<to = 1>(m) p = Mul(f, f) y = MatMul(p, x) }",
        ">float Mul:float >float16 MatMul:float16",
    ),
    "narrow weights in a wide model": (
        f"g (float[2, 2] x) => (float[2, 2] y) <{W}> {{ t = MatMul(x, w) u = MatMul(t, w) y = MatMul(u, w) }}",
        "MatMul:float MatMul:float MatMul:float",
    ),
    "a forgotten Cast before narrow weights": (
        f"g (float16[2, 2] x) => (float[2, 2] y) <{W}> {{ c = Cast<to = 1>(x) y = MatMul(c, w) }}",
        "MatMul:float16 >float",
    ),
    "a float64 input to a float32 Conv": (
        "g (double[1, 1, 2] x) => (float[1, 1, 1] y) <float[1, 1, 2] w = {0.1, 1}> { y = Conv(x, w) }",
        ">float Conv:float",
    ),
    "a reciprocal of an epsilon": (
        f"""g (float16[2, 2] x) => (float16[2, 2] y) <{W}, float e = {{1e-12}}, float16 one = {{{half(1)}}}, float16[2, 2] r> {{
            a = Add(x, e)  r = Div(one, a)  n = Mul(x, r)  y = MatMul(n, w) }}""",
        ">float Add:float Div:float Mul:float >float16 MatMul:float16",
    ),
    "float16 against a large integer": (
        "g (float16[2] x) => (bool[2] y) <int64 c = {2049}> { y = Less(x, c) }",
        ">float Less:float",
    ),
    "integers at an op that takes floats only": (
        model("g (int32[2] x) => (int32[2] y) <int32 c = {0}> { y = Max(x, c) }", 11),
        ">double Max:double >int32",
    ),
    "a scalar that carries an epsilon": (
        """g (float16[2] x, float n) => (float16[2] y) <float e = {1e-12}> { s = Add(n, e)  y = Div(x, s) }""",
        "Add:float >float Div:float >float16",
    ),
    "a mask that is scaled out of range": (
        """g (float16[2] x, bool[2] c) => (float16[2] y) <float a = {0}, float b = {1}, float low = {-1e9}> {
            m = Where(c, a, b)  s = Mul(m, low)  t = Add(x, s)  y = Softmax(t) }""",
        "Where:float Mul:float >float Add:float Softmax:float >float16",
    ),
    "an annotation that would narrow integers": (
        "g (int64[2] x) => (bool[2] y) <int32 c = {7}, int32[2] t> { t = Neg(x)  y = Equal(t, c) }",
        "Neg:int64 Equal:int64",
    ),
    "an integer tensor and a float16 scalar": (
        f"g (int64[2] x) => (float16[2] y) <float16 c = {{{half(0.001)}}}> {{ y = Mul(x, c) }}",
        ">float Mul:float >float16",
    ),
    "float64 constants that cancel": (
        "g (float[2] x) => (float[2] y) <double a = {1}, double b = {0.99999999}> { d = Sub(a, b)  y = Div(x, d) }",
        "Sub:double >float Div:float",
    ),
    "float64 constants whose product overflows": (
        "g (float[2] x) => (float[2] y) <double k = {1e30}> { p = Mul(k, k)  r = Sqrt(p)  y = Div(x, r) }",
        "Mul:double Sqrt:double >float Div:float",
    ),
    "one-element operands of a MatMul": (
        "g (float s) => (float[1, 1] y) <int64[2] a = {0, 1}, float16[1, 1] w = {15360}> { u = Unsqueeze(s, a)  y = MatMul(u, w) }",
        "Unsqueeze:float MatMul:float",
    ),
    "a widening Cast is not undone": (
        "g (int32[2] x) => (int64[2] y) <uint8 c = {255}> { w = Cast<to = 7>(x)  y = Min(w, c) }",
        ">int64 Min:int64",
    ),
    "a difference of bytes": (
        "g (uint8[2] x, uint8[2] z) => (float[2] y) { w = Cast<to = 6>(x)  d = Sub(w, z)  m = Mul(d, z)  y = Cast<to = 1>(m) }",
        ">int32 >int32 Sub:int32 Mul:int32 >float",
    ),
    "a mean of bools": ("g (bool[3] m) => (float[1] y) { y = ReduceMean(m) }", ">float ReduceMean:float"),
    "a zero point": (
        "g (int8[2] q) => (float[2] y) <float s = {0.5}, int32 z = {3}> { y = DequantizeLinear(q, s, z) }",
        "DequantizeLinear:int8",
    ),
    "a zero point that sets the output's type": (
        "g (float[2] x) => (uint8[2] y) <float s = {0.5}, int32 z = {3}> { y = QuantizeLinear(x, s, z) }",
        "QuantizeLinear:float",
    ),
    "a threshold that callers may feed": (
        "g (int32[2] x, float k = {2}) => (bool[2] y) { y = Less(x, k) }",
        ">float Less:float",
    ),
    "float16 with bfloat16": (
        "g (float16[2] a, bfloat16[2] b) => (float[2] y) { y = Add(a, b) }",
        ">float >float Add:float",
    ),
    "a compared scalar": ("g (float16[2] x) => (bool[2] y) <float c = {0.1}> { y = Less(x, c) }", ">float Less:float"),
    "a compared Python number": ("g (float[2] x) => (bool[2] y) <double c = {0.1}> { y = Less(x, c) }", "Less:float"),
    "a compared whole number": ("g (int64[2] x) => (bool[2] y) <double c = {3}> { y = Equal(x, c) }", "Equal:int64"),
    "compared tensors": ("g (int64[2] a, float[2] b) => (bool[2] y) { y = Less(a, b) }", ">double >double Less:double"),
    "a Slice's end": (
        "g (float[4] x, int32[1] a) => (float[n] y) <int64[1] e = {9223372036854775807}> { y = Slice(x, a, e) }",
        ">int64 Slice:float",
    ),
    "an integer literal that fits": ("g (int32[2] x) => (int32[2] y) <int64 c = {3}> { y = Add(x, c) }", "Add:int32"),
    "an integer tensor and a float scalar": (
        "g (int64[2] x) => (float[2] y) <double c = {0.5}> { y = Mul(x, c) }",
        ">float Mul:float",
    ),
    "a size among floats": (
        "g (float[2] x) => (float[2] y) { n = Size(x) y = Div(x, n) }",
        "Size:float >float Div:float",
    ),
    "a rejected type, and back": (
        model("g (float16 a) => (float16[n] y) { y = Range(a, a, a) }"),
        ">float Range:float >float16",
    ),
    "a count of bools": (
        "g (bool[4] m) => (float[4] y) <int64 a = {0}> { t = CumSum(m, a) y = Cast<to = 1>(t) }",
        ">int64 CumSum:int64 >float",
    ),
    "an integer Range": (
        """g (int64 a, int64 b) => (int64[n] y) <float c = {1}> {
            f = Cast<to = 1>(a)  g = Cast<to = 1>(b)  y = Range(f, g, c) }""",
        "Range:int64",
    ),
    "a Cast that a converter forgot": (
        f"""g (float16[2, 2] x, bool[2, 2] m) => (float16[2, 2] y) <float16 one = {{{half(1)}}}> {{
            f = Cast<to = 1>(m)  off = Sub(one, f)  y = Add(x, off) }}""",
        ">float16 Sub:float16 Add:float16",
    ),
    "a deliberate island that lost its way back": (
        """g (float16[2] x) => (float16[2] y) { w = Cast<to = 1>(x)  s = Mul(w, w)  y = Div(s, x) }""",
        ">float Mul:float Div:float >float16",
    ),
    "an annotation that the consumers side with": (
        "g (float16[2] x) => (float16[2] y) <float16[2] r> { r = RandomNormalLike<dtype = 1>(x) y = Add(x, r) }",
        "RandomNormalLike:float16 Add:float16",
    ),
    "an annotation before a node kept wide": (
        """g (int64[2] n) => (float16[2] y) <float c = {16000}, float16[2] t, float[2] d> {
            t = Cast<to = 1>(n)  d = Div(t, c)  y = Cast<to = 10>(d) }""",
        ">float Div:float >float16",
    ),
    "an annotated epsilon that does not fit": (
        """g (float16[2] x) => (float16[2] y) <float16 e, float16[2] t> {
            e = Constant<value_float = 1e-12>()  t = Add(x, e)  y = Div(x, t) }""",
        ">float Add:float Div:float >float16",
    ),
    "a size taken as a slice of the shape": (
        """g (float16[2, 2] q) => (float16[2, 2] y) {
            n = Shape<start = -1>(q)  d = Cast<to = 1>(n)  s = Sqrt(d)  a = Div(q, s)  y = MatMul(a, q) }""",
        "Shape:float16 >float Sqrt:float >float16 Div:float16 MatMul:float16",
    ),
    "a count of elements": (
        "g (float16[2] x) => (float16[2] y) <float16 f> { n = Size(x)  f = Cast<to = 1>(n)  y = Div(x, f) }",
        "Size:float16 >float >float Div:float >float16",
    ),
    "a count with no annotation": (
        "g (float16[2] x) => (float16[2] y) { n = Size(x)  y = Div(x, n) }",
        "Size:float16 >float >float Div:float >float16",
    ),
    "the author's upcast before a sum": (
        """g (float16[2] x) => (float16[2] y) <float16[2] f, float16[1] s> {
            f = Cast<to = 1>(x)  s = ReduceSum(f)  y = Div(x, s) }""",
        ">float ReduceSum:float Div:float >float16",
    ),
    "a count of a mask": (
        "g (float16[2] x, int64[n] m) => (float16[2] y) { c = ReduceSum<keepdims = 0>(m)  y = Div(x, c) }",
        "ReduceSum:int64 >float >float Div:float >float16",
    ),
    "an index that is divided": (
        f"""g (int64[2] i) => (int64[2] y) <float16 k = {{{half(80)}}}, float16[2] f, float16[2] q> {{
            f = Cast<to = 1>(i)  q = Div(f, k)  y = Cast<to = 7>(q) }}""",
        ">float Div:float >int64",
    ),
    "a position under a cosine": (
        f"""g (int64[2] i) => (float16[2] y) <float16[1] k = {{{half(1)}}}, float16[2] f, float16[2] a> {{
            f = Cast<to = 1>(i)  a = Mul(f, k)  y = Cos(a) }}""",
        ">float Mul:float Cos:float >float16",
    ),
    "the author's upcast before a sum of squares": (
        f"""g (float16[2, 2] x) => (float16[2, 2] y)
            <{W}, float16[2, 2] f, float16[2, 2] p, float16[1, 1] m, float16[1, 1] s, float16[1, 1] r, float16[2, 2] d> {{
            f = Cast<to = 1>(x)  p = Mul(f, f)  m = ReduceMean(p)  s = Sqrt(m)  r = Reciprocal(s)
            d = Mul(f, r)  y = MatMul(d, w) }}""",
        ">float Mul:float ReduceMean:float Sqrt:float Reciprocal:float Mul:float >float16 MatMul:float16",
    ),
}
UNSAFE = {
    "tensors, with an integer output": (
        "g (int64[2] i, float[2] x) => (int64[2] y) { y = Add(i, x) }",
        ">int64 Add:int64",
    ),
    "bytes that would wrap": (
        "g (uint8[2] x) => (uint8[2] y) <float c = {10}, float z = {0}> { t = Sub(x, c)  y = Max(t, z) }",
        ">float Sub:float Max:float >uint8",
    ),
    "a quotient of integers that is declared float": (
        "g (int64[2] a, int64[2] b) => (float[2] y) { y = Div(a, b) }",
        ">float >float Div:float",
    ),
    "a Cast to float before a division": (
        "g (int64[2] x, int64[2] z) => (float[2] y) { w = Cast<to = 1>(x)  a = Add(w, z)  y = Div(a, z) }",
        ">float >float Add:float Div:float",
    ),
    "tensors, with no sign": (
        "g (int64[2] i, float[2] x) => (bool[2] y) { t = Add(i, x) y = IsNaN(t) }",
        ">float Add:float IsNaN:float",
    ),
    "an upcast that reaches the output": (
        """g (float16[2, 2] x, float16[2, 2] v) => (float[2, 2] y) <float s = {0.5}> {
            w = Cast<to = 1>(x)  t = Mul(w, s)  u = Cast<to = 1>(v)  y = MatMul(t, u) }""",
        "Mul:float16 MatMul:float16 >float",
    ),
    "a truncated threshold": (
        "g (int32[2] x) => (bool[2] y) <float c = {1.5}> { t = CastLike(c, x) y = Less(x, t) }",
        ">float Less:float",
    ),
}


@table(SAFE)
def test_safe_fix(case):
    assert outline(fixed(case[0])) == case[1]


@table(UNSAFE)
def test_unsafe_fix(case):
    assert not onnxlint.fix(as_model(case[0])).changed
    assert outline(fixed(case[0], unsafe=True)) == case[1]


def test_retype_outputs_returns_an_output_to_its_type():
    proto = fixed(UNSAFE["an upcast that reaches the output"][0], unsafe=True, retype_outputs=True)
    assert outline(proto) == "Mul:float16 MatMul:float16"
    assert run(proto, x=np.eye(2), v=np.eye(2))[0].dtype == np.float16


def test_a_tiny_epsilon_still_guards_in_true_float16():
    proto = fixed(SAFE["an annotated epsilon that does not fit"][0])
    assert ReferenceEvaluator(proto).run(None, {"x": np.float16([0, 2])})[0].tolist() == [0, 1]


@pytest.mark.parametrize("constant", ["double c = {16777217}", "float c = {16777216}", "double c = {16777216.5}"])
def test_large_integers_stay_distinct(constant):
    proto = fixed(f"g (int64[2] x) => (bool[2] y) <{constant}> {{ y = LessOrEqual(x, c) }}")
    limit = float(constant.partition("{")[2][:-1])
    assert run(proto, x=[2**24, 2**24 + 1])[0].tolist() == [limit >= 2**24, limit >= 2**24 + 1]


@pytest.mark.parametrize(
    "call",
    [
        "RandomUniform<shape = [2, 2]>()",
        "RandomNormal<shape = [2, 2]>()",
        "RandomUniformLike<dtype = 1>(x)",
        "RandomNormalLike<dtype = 1>(i)",
        "EyeLike<dtype = 1>(x)",
        "EyeLike<dtype = 1>(i)",
        "Bernoulli<dtype = 1>(x)",
        "HannWindow(n)",
    ],
)
def test_a_generator_that_was_left_in_float32_still_runs(call):
    proto = fixed(
        f"g (float16[2, 2] x, int64[2, 2] i) => (float16[2, 2] y) <int64 n = {{2}}> {{ r = {call}  y = Add(x, r) }}"
    )
    assert proto.graph.node[-1].op_type == "Add"
    assert run(proto, x=np.eye(2), i=np.eye(2))[0].dtype == np.float16


def test_an_accumulator_that_is_declared_wide_stays_wide():
    proto = fixed("""g (int64 n, float16[1] x) => (float[1] y) <float[1] zero = {0}, bool go = {1}> { y = Loop(n, go, zero) <
        body = b (int64 i, bool c, float[1] total) => (bool more, float[1] r) { more = Identity(c)  r = Add(total, x) }> }""")
    assert ReferenceEvaluator(proto).run(None, {"n": np.int64(3000), "x": np.float16([1])})[0].tolist() == [3000]
