from tests.rules.cases import assert_fires, found, table
from tests.support import half

FIRES = {
    "overflows": (
        "g (float16[2] x) => (float16[2] y) <float c = {-1e9}> { t = Cast<to = 10>(c) m = Mul(x, t) y = Softmax(m) }",
        "c",
        "unsafe",
    ),
    "flushes": (
        "g (float16[2] x) => (float16[2] y) <float c = {1e-12}> { t = CastLike(c, x) a = Add(x, t) y = Div(x, a) }",
        "c",
        "unsafe",
    ),
    "a Slice's end wraps": (
        "g (float[4] x, int32[1] a) => (float[n] y) <int64[1] c = {9223372036854775807}> { t = Cast<to = 6>(c) y = Slice(x, a, t) }",
        "c",
        "unsafe",
    ),
    "an infinite factor": (
        f"g (float16[2] x) => (float16[2] y) <float16 c = {{{half('-inf')}}}> {{ y = Mul(x, c) }}",
        "c",
        None,
    ),
    "zero under a root": (
        "g (float16[2] x) => (float16[2] y) <float16 c = {0}> { t = Add(x, c) y = Sqrt(t) }",
        "c",
        None,
    ),
    "zero in a denominator": (
        "g (float16[2] x) => (float16[2] y) <float16 c = {0}> { t = Add(c, x) y = Div(x, t) }",
        "c",
        None,
    ),
}
QUIET = {
    "a selected infinity": "g (float16[2] x, bool[2] m) => (float16[2] y) <float c = {-1e9}> { t = CastLike(c, x) y = Where(m, t, x) }",
    "an added infinity": "g (float[2] x) => (float[2] y) <float[2] c = {0, -inf}> { y = Add(x, c) }",
    "fits": "g (float16[2] x) => (float16[2] y) <float c = {-6e4}> { t = CastLike(c, x) y = Mul(x, t) }",
    "one tiny weight": "g (float16[2] x) => (float16[2] y) <float[2] c = {0.5, 1e-12}> { t = CastLike(c, x) y = Mul(x, t) }",
    "zero as a bias": "g (float16[2] x) => (float16[2] y) <float16 c = {0}> { t = Add(x, c) y = Relu(t) }",
    "zero in a numerator": "g (float16[2] x) => (float16[2] y) <float16 c = {0}> { t = Add(x, c) y = Div(t, x) }",
    "a float32 zero": "g (float[2] x) => (float[2] y) <float c = {0}> { t = Add(x, c) y = Sqrt(t) }",
}


@table(FIRES)
def test_fires(case):
    assert_fires("constant-range", case)


@table(QUIET)
def test_stays_quiet(case):
    assert found(case) == []


def bounded(body):
    return f"g (float16[2, 2] x, int64[2, 2] m) => (float16[2, 2] y) <float16 eps = {{0}}> {{ {body} }}"


LOST_BOUNDS = {
    "a length": "n = ReduceL2(x)  d = Clip(n, eps)  y = Div(x, d)",
    "a count": "f = Cast<to = 10>(m)  n = ReduceSum(f)  d = Clip(n, eps)  y = Div(x, d)",
    "under a root": "s = Mul(x, x)  n = ReduceSum(s)  d = Max(eps, n)  r = Sqrt(d)  i = Reciprocal(r)  y = Mul(x, i)",
}
MEANT_BOUNDS = {
    "no division": "n = ReduceSum(x)  d = Clip(n, eps)  r = Sqrt(d)  y = Add(x, r)",
    "a difference": "n = Exp(x)  v = Sub(n, x)  d = Max(v, eps)  r = Sqrt(d)  y = Div(x, r)",
    "an upper bound": "n = ReduceSum(x)  d = Clip(n, , eps)  y = Div(x, d)",
}


@table(LOST_BOUNDS)
def test_a_lower_bound_of_zero_under_a_divisor_was_an_epsilon(case):
    assert found(bounded(case)) == [("constant-range", "eps")]


@table(MEANT_BOUNDS)
def test_other_bounds_of_zero_are_meant(case):
    assert found(bounded(case)) == []
