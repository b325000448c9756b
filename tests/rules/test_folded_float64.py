import pytest

from tests.rules.cases import assert_fires, found, only, table

FIRES = {
    "meets float32": ("g (float[2] x) => (float[2] y) <double c = {0.1}> { y = Add(x, c) }", "c", "safe"),
    "meets float16": ("g (float16[2] x) => (float16[2] y) <double c = {0.1}> { y = Add(x, c) }", "c", "safe"),
    "through other nodes": (
        "g (float[2] x) => (float[2] y) <double c = {2}> { r = Sqrt(c) n = Neg(r) y = Add(x, n) }",
        "c",
        "safe",
    ),
    "a Constant node": (
        "g (float[2] x) => (float[2] y) { c = Constant<value = double {2}>() y = Add(x, c) }",
        "c",
        "safe",
    ),
    "two consumers": ("g (float[2] x) => (float[2] y) <double c = {2}> { t = Add(x, c) y = Mul(t, c) }", "c", "safe"),
    "behind a contrib op": (
        "g (float[2] x) => (float[2] y) <double c = {2}> { t = com.microsoft.Gelu(x) y = Mul(t, c) }",
        "c",
        "safe",
    ),
    "in a fixed slot": (
        'g (float[1, 1] x) => (float[1, 2] y) <double[2] c = {1, 2}> { y = Resize(x, "", c) }',
        "c",
        "safe",
    ),
    "out of float32's range": ("g (float[2] x) => (float[2] y) <double c = {1e-60}> { y = Add(x, c) }", "c", "safe"),
    "annotated after folding": (
        "g (float[2] x) => (float[2] y) <double c = {2}, double[2] t> { t = Add(x, c) y = Neg(t) }",
        "c",
        "safe",
    ),
    "valid but uncalled for": (
        "g (float[2] x) => (float[2] y) <double c = {2}> { k = CastLike(c, x) y = Mul(x, k) }",
        "c",
        "safe",
    ),
    "shared with a Cast to an integer": (
        "g (float x) => (float y, int64 n) <double c = {16777217}> { y = Mul(x, c) n = Cast<to = 7>(c) }",
        "c",
        "safe",
    ),
    "valid and precise": (
        "g (int64 i) => (float y) <double[2] c = {0.1, 1e9}> { p = Gather(c, i) s = Sin(p) y = Cast<to = 1>(s) }",
        "c",
        "unsafe",
    ),
}
QUIET = {
    "a float64 model": "g (double[2] x) => (double[2] y) <double c = {2}> { y = Add(x, c) }",
    "an explicit island": "g (float[2] x) => (float[2] y) <double[2] c = {2, 3}> { d = Cast<to = 11>(x) t = Sub(d, c) y = Cast<to = 1>(t) }",
    "a literal that is cast": "g (float[2] x) => (float[2] y) { c = Constant<value = double {2}>() k = Cast<to = 1>(c) y = Mul(x, k) }",
    "a float64 output": "g (int64 i) => (double y) <double[2] c = {2, 3}> { y = Gather(c, i) }",
    "read by a custom op": "g (float[2] x) => (float[2] y) <double c = {2}> { y = custom.Op(x, c) }",
}


@table(FIRES)
def test_fires(case):
    assert_fires("folded-float64", case)


@table(QUIET)
def test_stays_quiet(case):
    assert found(case) == []


def test_is_a_warning_only_if_the_model_is_valid():
    assert only(FIRES["valid but uncalled for"][0]).severity == "warning"
    assert only(FIRES["meets float32"][0]).severity == "error"


@pytest.mark.parametrize(("number", "is_sign"), [(0.10000000149011612, True), (0.1, False), (0.5, False)])
def test_only_float32s_own_rounding_is_called_a_sign_of_folding(number, is_sign):
    text = f"g (float[2] x) => (float[2] y) <double c = {{{number}}}> {{ y = Mul(x, c) }}"
    assert ("a constant folder widened" in only(text).notes[0]) == is_sign


def test_no_fault_hides_a_later_one():
    text = """g (float[2] x, float16[2] h) => (float[2] y) <double a = {0.5}, double b = {1.5}> {
        t = Mul(x, a)  u = Relu(t)  v = Add(u, h)  y = Sub(v, b) }"""
    assert found(text) == [("folded-float64", "a"), ("mixed-float", "h"), ("folded-float64", "b")]


def test_one_finding_counts_the_nodes_after_it():
    chain = " ".join(f"t{i + 1} = Relu(t{i})" for i in range(40))
    finding = only(f"g (float[2] x) => (float[2] t40) <double c = {{2}}> {{ t0 = Mul(x, c) {chain} }}")
    assert finding.affected_nodes == 40
