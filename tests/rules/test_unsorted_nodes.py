from tests.rules.cases import assert_fires, found, table

FIRES = {
    "a reader first": ("g (float[2] x) => (float[2] y) { y = Neg(t) t = Abs(x) }", None, "safe"),
    "a captured value": (
        """g (bool c, float x) => (float y) { y = If(c) <then_branch = a () => (float p) { p = Neg(t) },
            else_branch = b () => (float q) { q = Abs(x) }>  t = Relu(x) }""",
        None,
        "safe",
    ),
}
QUIET = {
    "sorted": "g (float[2] x) => (float[2] y) { t = Abs(x) y = Neg(t) }",
}


@table(FIRES)
def test_fires(case):
    assert_fires("unsorted-nodes", case, extend_select="unsorted-nodes")


@table(QUIET)
def test_stays_quiet(case):
    assert found(case, extend_select="unsorted-nodes") == []


def test_is_opt_in():
    assert found(FIRES["a reader first"][0]) == []
