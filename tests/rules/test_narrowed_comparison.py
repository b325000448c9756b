from tests.rules.cases import assert_fires, found, table

FIRES = {
    "truncated": (
        "g (int32[2] x) => (bool[2] y) <float c = {1.5}> { t = Cast<to = 6>(c) y = Less(x, t) }",
        "c",
        "unsafe",
    ),
    "by CastLike": (
        "g (int64[2] x) => (bool[2] y) <float c = {0.5}> { t = CastLike(c, x) y = GreaterOrEqual(x, t) }",
        "c",
        "unsafe",
    ),
    "overflows": (
        "g (float16[2] x) => (bool[2] y) <float c = {1e6}> { t = CastLike(c, x) y = Less(x, t) }",
        "c",
        "unsafe",
    ),
    "wraps": ("g (uint8[2] x) => (bool[2] y) <int64 c = {300}> { t = CastLike(c, x) y = Less(x, t) }", "c", "unsafe"),
    "flushes": (
        "g (float16[2] x) => (bool[2] y) <float c = {1e-9}> { t = CastLike(c, x) y = Less(x, t) }",
        "c",
        "unsafe",
    ),
    "reshaped on the way": (
        "g (int32[2] x) => (bool[2] y) <float c = {1.5}, int64[1] s = {2}> { t = Cast<to = 6>(c) e = Expand(t, s) y = Less(x, e) }",
        "c",
        "unsafe",
    ),
}
QUIET = {
    "rounded": "g (float16[2] x) => (bool[2] y) <float c = {0.1}> { t = CastLike(c, x) y = Less(x, t) }",
    "a whole number": "g (int32[2] x) => (bool[2] y) <float c = {2}> { t = CastLike(c, x) y = Less(x, t) }",
    "a run-time value": "g (int64[2] x, float s) => (bool[2] y) { t = Cast<to = 7>(s) y = Less(x, t) }",
    "a floor division": "g (int64[2] x) => (bool[2] y) <float a = {7}, float b = {2}> { d = Div(a, b) t = Cast<to = 7>(d) y = Less(x, t) }",
    "not compared": "g (int32[2] x) => (int32[2] y) <float c = {1.5}> { t = CastLike(c, x) y = Add(x, t) }",
}


@table(FIRES)
def test_fires(case):
    assert_fires("narrowed-comparison", case)


@table(QUIET)
def test_stays_quiet(case):
    assert found(case) == []
