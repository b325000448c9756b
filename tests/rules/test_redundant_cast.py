from tests.rules.cases import assert_fires, found, table

FIRES = {
    "the same type": ("g (float[2] x) => (float[2] y) { t = Cast<to = 1>(x) y = Neg(t) }", "t", "safe"),
    "from input to output": ("g (float[2] x) => (float[2] y) { y = Cast<to = 1>(x) }", "y", "safe"),
    "through a wider type": (
        "g (float[2] x) => (float[2] y) { t = Cast<to = 11>(x) u = Cast<to = 1>(t) y = Neg(u) }",
        "t",
        "safe",
    ),
    "through a narrower type": (
        "g (float[2] x) => (float[2] y) { t = Cast<to = 10>(x) u = Cast<to = 1>(t) y = Neg(u) }",
        "t",
        "unsafe",
    ),
}
QUIET = {
    "a truncation": "g (float[2] x) => (float[2] y) { t = Cast<to = 7>(x) y = Cast<to = 1>(t) }",
    "work in between": "g (float16[2] x) => (float16[2] y) { t = Cast<to = 1>(x) u = Exp(t) y = Cast<to = 10>(u) }",
}


@table(FIRES)
def test_fires(case):
    assert_fires("redundant-cast", case, extend_select="redundant-cast")


@table(QUIET)
def test_stays_quiet(case):
    assert found(case, extend_select="redundant-cast") == []


def test_is_opt_in():
    assert found(FIRES["the same type"][0]) == []
