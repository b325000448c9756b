import numpy as np

from tests.rules.cases import table
from tests.running.support import gate, noise, rules
from tests.support import model

ROOT = "g (float[n, 8] x) => (float[n, 8] y) { r = Sqrt(x) y = Neg(r) }"
ALWAYS = {
    "zero over zero": "g (float[2] x) => (float[2] y) { z = Sub(x, x) r = Div(z, z) y = Neg(r) }",
    "the root of what is centred": """g (float[n, 8] x) => (float[n, 8] y) {
        m = ReduceMean(x) d = Sub(x, m) r = Sqrt(d) y = Neg(r) }""",
    "a second output, after one with markers": """g (float[2] x) => (float[3] k, float[2] y) <float[1] none = {nan}> {
        k = Concat<axis = 0>(x, none) z = Sub(x, x) r = Div(z, z) y = Neg(r) }""",
}


@table(ALWAYS)
def test_nan_on_every_input_is_traced_to_its_node(case):
    (finding,) = gate(case, ignore="non-finite-weights").findings
    assert (finding.rule, finding.origin) == ("non-finite-output", "r") and "every kind of input" in finding.message


def test_nan_on_a_sample_convicts():
    (finding,) = gate(ROOT, inputs={"x": noise(2, 8)}).findings
    assert (finding.rule, finding.origin) == ("non-finite-output", "r") and "on the sample" in finding.message


def test_nan_where_the_last_version_has_none_convicts():
    assert "non-finite-output" in rules(
        "g (float[n, 8] x) => (float[n, 8] y) { a = Neg(x) b = Mul(a, x) y = Sqrt(b) }", against=model(ROOT)
    )


def test_a_samples_own_missing_value_is_no_fault_and_hides_none():
    row = np.array([[np.nan, *range(7)]], np.float32)
    assert rules(ROOT, inputs={"x": row}) == []
    assert rules(ROOT, inputs={"x": -row}) == ["non-finite-output"]


MADE_FOR_OTHER_INPUTS = {
    "positive numbers": ROOT,
    "numbers above 1": "g (float[50] x) => (float[50] y) { y = Acosh(x) }",
    "kelvins": "g (float[50] x) => (float[50] y) <float zero = {273.15}> { c = Sub(x, zero) y = Log(c) }",
    "a high and a low": "g (float[50] high, float[50] low) => (float[50] y) { d = Sub(high, low) y = Sqrt(d) }",
    "the corners of boxes": """g (float[50, 2] x) => (float[50, 1] y) {
        left, right = Split<axis = 1, num_outputs = 2>(x) width = Sub(right, left) y = Log(width) }""",
    "more than one row": """g (float[b, 3] x) => (float[b, 3] y) <int64[1] a = {0}> {
        m = ReduceMean(x, a) d = Sub(x, m) s = ReduceL2(d, a) y = Div(d, s) }""",
    "a marker for what is not found": """g (float[4] x) => (float[4] y) <float least = {5000}, float none = {nan}> {
        found = Greater(x, least) y = Where(found, x, none) }""",
    "an infinity": "g (float[2] x) => (float[2] y) { z = Sub(x, x) y = Reciprocal(z) }",
}


@table(MADE_FOR_OTHER_INPUTS)
def test_nan_that_proves_no_fault_is_no_finding(case):
    assert "non-finite-output" not in rules(case)


def test_a_stored_table_with_a_nan_is_no_marker():
    text = "g (float[2] x) => (float[5] y) <float[3] table = {1, nan, 2}> { y = Concat<axis = 0>(x, table) }"
    assert rules(text, ignore="non-finite-weights") == ["non-finite-output"]
