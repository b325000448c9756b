import numpy as np
import pytest

import onnxlint
from tests.rules.cases import table
from tests.running.support import declared, gate, noise, repaired, rules, run_as_shipped
from tests.support import model

OUTPUTS = {
    "a traced batch": ("g (float[batch, 3] x) => (float[8, 3] y) { y = Relu(x) }", ["batch", 3]),
    "a rank": ("g (float[2] x) => (float y) { y = Relu(x) }", [2]),
    "a size that follows no axis": ("g (float[n] x) => (float[2] y) { y = Concat<axis = 0>(x, x) }", [None]),
    "the batch in the wrong place": (
        "g (float[b, 3] x) => (float[b, 1, 3] y) <int64[1] a = {0}> { y = Unsqueeze(x, a) }",
        [1, "b", 3],
    ),
}


@table(OUTPUTS)
def test_an_output_is_given_its_real_shape(case):
    text, expected = case
    assert [(finding.rule, finding.origin, finding.fix) for finding in gate(text).findings] == [
        ("stale-shape", "y", "safe")
    ]
    assert declared(repaired(text, unsafe=False).graph.output[0]) == expected


FOLDED = """g (float[n, 2] x) => (float[n, 2] y) <float[1, 2] h> {
    h = Relu(x) s = Shape<end = 1>(h) rows = Cast<to = 1>(s) y = Div(h, rows) }"""
REUSED = """g (float[n] x) => (float[m] y) <float[n] a, float[n] b, float[n] c, float[n] d> {
    a = Relu(x) b = Neg(a) c = Concat<axis = 0>(b, b) d = Neg(c) y = Abs(d) }"""


def test_an_inner_size_that_is_folded_into_a_shape_is_dropped():
    x = np.full((4, 2), 8, np.float32)
    assert run_as_shipped(model(FOLDED), {"x": x})[0][0, 0] == 8
    (finding,) = gate(FOLDED).findings
    assert (finding.rule, finding.origin) == ("stale-shape", "h") and "other numbers" in finding.message
    assert run_as_shipped(repaired(FOLDED, unsafe=False), {"x": x})[0][0, 0] == 2


def test_an_inner_name_with_two_sizes_is_an_error_if_it_breaks_a_sample():
    with pytest.raises(Exception, match="Shape mismatch attempting to re-use buffer"):
        run_as_shipped(model(REUSED), {"x": noise(3)})
    for sample, severity in ((None, "warning"), ({"x": noise(3)}, "error")):
        found = gate(REUSED, inputs=sample).findings
        assert [(finding.rule, finding.severity) for finding in found] == [("stale-shape", severity)]
    assert run_as_shipped(repaired(REUSED, unsafe=False), {"x": noise(3)})[0].shape == (6,)


QUIET = {
    "an output that reuses a name": "g (float[n] x) => (float[n] y) { y = Concat<axis = 0>(x, x) }",
    "sizes of -1": "g (float[-1, 2] x) => (float[-1, 2] y) { y = Relu(x) }",
    "an inner size that does no harm": "g (float[n, 2] x) => (float[n, 2] y) <float[1, 2] h> { h = Neg(x) y = Abs(h) }",
    "a size that the numbers decide": "g (float[4] x) => (int64[1, 4] y) { r = Relu(x) y = NonZero(r) }",
    "an input of unknown rank": "g (float[] x) => (float[3, 5] y) { y = Relu(x) }",
}


@table(QUIET)
def test_a_declaration_that_is_harmless_or_unproven_is_left(case):
    assert rules(case) == []


def test_no_size_is_made_fixed_beside_an_axis_that_took_no_other():
    text = "g (float[n] x) => (float y) <float[3] bias = {1, 2, 3}, int64[1] three = {3}> { r = Reshape(x, three) y = Add(r, bias) }"
    result = onnxlint.fix(model(text), inputs={"x": noise(3)}, ignore="baked-size")
    assert declared(result.model.graph.output[0]) == [None]
