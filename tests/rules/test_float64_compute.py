from tests.rules.cases import assert_fires, found, table

FIRES = {
    "from an input": ("g (double[2] x) => (double[2] y) { t = Sqrt(x) y = Add(t, x) }", "x", None),
    "from a Cast": (
        "g (float[2] x) => (float[2] y) { d = Cast<to = 11>(x) t = Exp(d) y = Cast<to = 1>(t) }",
        "d",
        None,
    ),
}
QUIET = {
    "only cast down": "g (double[2] x) => (float[2] y) { t = Transpose(x) f = Cast<to = 1>(t) y = Exp(f) }",
}


@table(FIRES)
def test_fires(case):
    assert_fires("float64-compute", case, extend_select="float64-compute")


@table(QUIET)
def test_stays_quiet(case):
    assert found(case, extend_select="float64-compute") == []


def test_is_opt_in():
    assert found(FIRES["from an input"][0]) == []
