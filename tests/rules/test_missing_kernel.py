from tests.rules.cases import assert_fires, found, only, table

FIRES = {
    "a float64 Conv": (
        "g (double[1, 1, 3] x, double[1, 1, 2] w) => (double[1, 1, 2] y) { [conv] y = Conv(x, w) }",
        None,
        None,
    ),
    "a custom op": ("g (float[2] x) => (float[2] y) { y = custom.Op(x) }", None, None),
}
QUIET = {
    "float16, which the runtime widens": "g (float16[2] x) => (float16[2] y) { y = Add(x, x) }",
}


@table(FIRES)
def test_fires(case):
    assert_fires("missing-kernel", case, runtime=True)


@table(QUIET)
def test_stays_quiet(case):
    assert found(case, runtime=True) == []


def test_names_the_node():
    assert only(FIRES["a float64 Conv"][0], runtime=True).node == "conv"


def test_only_runtime_turns_it_on():
    assert found(FIRES["a custom op"][0], select="all") == []


def test_leaves_a_type_fault_to_its_own_rule():
    text = "g (float[2] a, float16[2] b) => (float[2] y) { y = Add(a, b) }"
    assert found(text, runtime=True) == [("mixed-float", "b")]
