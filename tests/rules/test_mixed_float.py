from tests.rules.cases import assert_fires, found, only, table
from tests.support import model

FIRES = {
    "a scalar": ("g (float16[2] x) => (float16[2] y) <float s = {0.1}> { y = Mul(x, s) }", "s", "safe"),
    "two tensors": ("g (float16[2] a, float[2] b) => (float[2] y) { y = Add(a, b) }", "a", "safe"),
    "MatMul": ("g (float[2, 2] a, float16[2, 2] b) => (float[2, 2] y) { y = MatMul(a, b) }", "b", "safe"),
    "Concat": ("g (float[1] a, float16[1] b) => (float[3] y) { y = Concat<axis = 0>(a, b, a) }", "b", "safe"),
    "Where": ("g (bool[1] c, float[1] a, double[1] b) => (double[1] y) { y = Where(c, a, b) }", "a", "safe"),
    "LayerNormalization": (
        "g (float16[2] x) => (float16[2] y) <float[2] w = {0.1, 0.2}> { y = LayerNormalization(x, w) }",
        "w",
        "safe",
    ),
    "a contrib op": ("g (float[2] x, float16[2] b) => (float[2] y) { y = com.microsoft.BiasGelu(x, b) }", "b", "safe"),
    "a sequence": (
        "g (float[1] a, float16[1] b) => (float[2] y) { s = SequenceConstruct(a) t = SequenceInsert(s, b) y = ConcatFromSequence<axis = 0>(t) }",
        "b",
        "safe",
    ),
}
QUIET = {
    "Pow": "g (float16[2] x, float e) => (float16[2] y) { y = Pow(x, e) }",
    "BatchNormalization": "g (float16[1, 1] x, float[1] s) => (float16[1, 1] y) { y = BatchNormalization(x, s, s, s, s) }",
    "CastLike": "g (float16[2] x, float[2] like) => (float[2] y) { y = CastLike(x, like) }",
    "ONNX Runtime's own LayerNormalization": model(
        "g (float16[2] x, float[2] w) => (float[2] y) { y = LayerNormalization(x, w) }", 14
    ),
    "an unknown type": "g (float[2] x, float16[2] h) => (float16[2] y) { u = custom.Op(x) y = Add(u, h) }",
}


@table(FIRES)
def test_fires(case):
    assert_fires("mixed-float", case)


@table(QUIET)
def test_stays_quiet(case):
    assert found(case) == []


def test_a_stray_tensor_in_a_narrow_model_is_one_finding():
    text = """g (float16[2, 2] x, float[2, 2] b) => (float16[2, 2] y) <float16[2, 2] w = {1, 2, 3, 4}, float16[2] c = {1, 2}> {
        t = Add(x, b)  u = Add(t, c)  v = MatMul(u, w)  y = Add(v, x) }"""
    assert found(text) == [("mixed-float", "x")]


def test_two_stray_tensors_in_a_wide_model_are_two():
    text = "g (float[2] x, float16[2] a, float16[2] b) => (float[2] y) { t = Add(x, a) y = Add(t, b) }"
    assert found(text) == [("mixed-float", "a"), ("mixed-float", "b")]


def test_the_origin_is_described_truly_however_late_it_comes_among_the_operands():
    text = f"g (float16[2] x) => (float16[2] y) <float[2] c = {{1e9, 1}}> {{ y = Sum({'x, ' * 20}c) }}"
    assert only(text).message == "`c` is float32, but meets float16 at Sum"
