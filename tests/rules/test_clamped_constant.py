from tests.rules.cases import assert_fires, found, table
from tests.support import half


def scaled(number, body):
    return f"g (float16[2] x) => (float16[2] y) <float16 c = {{{half(number)}}}> {{ {body} }}"


FIRES = {
    "a factor": (scaled(10000, "y = Mul(x, c)"), "c", None),
    "a divisor": (scaled(-65504, "y = Div(x, c)"), "c", None),
    "a variance": (scaled(10000, "y = BatchNormalization(x, x, x, x, c)"), "c", None),
    "a temperature": (scaled(10000, "t = Mul(x, c) y = Softmax(t)"), "c", None),
    "before a blocked op": (
        scaled(
            10000,
            "mul_input_cast_0 = Cast<to = 1>(x) k = Cast<to = 1>(c) t = Mul(mul_input_cast_0, k) y = Cast<to = 10>(t)",
        ),
        "c",
        None,
    ),
}
QUIET = {
    "a multiplied mask": scaled(-10000, "m = Mul(x, c) r = Transpose(m) t = Add(x, r) y = Softmax(t)"),
    "a mask before an inlined Softmax": scaled(
        -65504, "m = Mul(x, c) t = Add(x, m) e = Exp(t) s = ReduceSum(e) y = Div(e, s)"
    ),
    "a mask on the logits": scaled(
        -10000, f"one = Constant<value = float16 {{{half(1)}}}>() off = Sub(one, x) m = Mul(off, c) y = Add(x, m)"
    ),
    "a selected mask": scaled(-10000, "b = IsNaN(x) t = Where(b, c, x) y = Softmax(t)"),
    "a numerator": scaled(10000, "y = Div(c, x)"),
    "near the clamp": scaled(9992, "y = Mul(x, c)"),
    "float32": "g (float[2] x) => (float[2] y) <float c = {10000}> { y = Mul(x, c) }",
}


@table(FIRES)
def test_fires(case):
    assert_fires("clamped-constant", case)


@table(QUIET)
def test_stays_quiet(case):
    assert found(case) == []
