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
