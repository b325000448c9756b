import numpy as np
import pytest

import onnxlint
from tests.differential.true_half import runner
from tests.rules.cases import assert_fires, found, only, table
from tests.samples import layers, write_text
from tests.support import model, onnxlint_cli, onnxlint_json, typing_of, write

RULE = "unexpected-precision"


def after_a_layer(nodes, constants="", inputs="", output="float"):
    """`h` is the result of a float16 layer, and `v` holds float32 weights."""
    return f"""g (float16[2, 2] x, float16[2, 2] w{inputs}) => ({output}[2, 2] y) <float[2, 2] v = {{1, 2, 3, 4}}{constants}> {{
        h = MatMul(x, w)  {nodes} }}"""


WIDE_NORM = after_a_layer(
    """wide = Cast<to = 1>(h)  n = Mul(wide, gain)  a = MatMul(n, v)
    skip = Cast<to = 1>(h)  b = Add(a, skip)  y = MatMul(b, v)""",
    ", float[2] gain = {0.3, 0.7}",
)
FIRES = {
    "a norm's weights, and a skip connection that follows suit": (WIDE_NORM, "wide", "unsafe"),
    "wide throughout": (layers("float", 3), None, None),
    "bfloat16 throughout": (layers("bfloat16", 3), None, None),
    "a float32 input": (after_a_layer("y = MatMul(z, v)", inputs=", float[2, 2] z"), "z", "unsafe"),
    "a mask that was made earlier": (
        after_a_layer(
            "m = Cast<to = 1>(mask)  wide = Cast<to = 1>(h)  s = Add(m, wide)  y = MatMul(s, v)",
            inputs=", int64[2, 2] mask",
        ),
        "wide",
        "unsafe",
    ),
    "in a branch": (
        after_a_layer(
            """wide = Cast<to = 1>(h)  y = If(c) <then_branch = t () => (float[2, 2] a) { a = MatMul(wide, v) },
            else_branch = e () => (float[2, 2] b) { b = Neg(wide) }>""",
            inputs=", bool c",
        ),
        "wide",
        "unsafe",
    ),
    "in a function": (
        after_a_layer("wide = Cast<to = 1>(h)  y = local.f(wide, v)")
        + ' <domain: "local", opset_import: ["": 18]> f (a, b) => (c) { c = MatMul(a, b) }',
        "wide",
        "unsafe",
    ),
    "weights that do not fit": (
        after_a_layer("wide = Cast<to = 1>(h)  y = MatMul(wide, big)", ", float[2, 2] big = {1e6, 1, 1, 1}"),
        "wide",
        None,
    ),
}
QUIET = {
    "narrow throughout": layers("float16", 3),
    "no heavy op": "g (float[2] x) => (float[2] y) { y = Relu(x) }",
    "a wide softmax": after_a_layer(
        "a = Cast<to = 1>(h)  b = Softmax(a)  c = Cast<to = 10>(b)  y = MatMul(c, w)", output="float16"
    ),
    "rotary angles": after_a_layer(
        "p = Cast<to = 1>(positions)  angle = MatMul(p, v)  y = Sin(angle)", inputs=", int64[2, 2] positions"
    ),
    "a product of weights": after_a_layer("y = MatMul(v, v)"),
    "integers": after_a_layer("y = MatMul(n, n)", inputs=", int64[2, 2] n", output="int64"),
    "quantised": """g (int8[2, 2] q, int8[2, 2] k) => (float[2, 2] y) <float s = {0.1}> {
        a = DequantizeLinear(q, s)  b = DequantizeLinear(k, s)  y = MatMul(a, b) }""",
}


@table(FIRES)
def test_fires(case):
    assert_fires(RULE, case, expect="float16")


@table(QUIET)
def test_stays_quiet(case):
    assert found(case, expect="float16") == []


def test_it_counts_the_heavy_ops_behind_the_origin_and_names_the_weights():
    finding = only(WIDE_NORM, expect="fp16")
    assert "2 of 3 heavy ops compute in float32" in finding.message
    assert "`gain`" in finding.notes[0]


def test_two_origins_are_two_findings_even_if_their_regions_join():
    text = after_a_layer("a = Cast<to = 1>(h)  p = MatMul(a, v)  b = Cast<to = 1>(x)  q = MatMul(b, v)  y = Add(p, q)")
    assert found(text, expect="float16") == [(RULE, "a"), (RULE, "b")]


def test_a_narrower_model_than_expected_is_no_finding():
    assert found(layers("float16", 2), expect="float32") == []


def test_the_fix_leaves_casts_only_at_inexact_weights_and_the_output():
    fixed = onnxlint.fix(model(WIDE_NORM), expect="float16", unsafe=True).model
    assert [node.input[0] for node in fixed.graph.node if node.op_type == "Cast"] == ["gain", "y_float16"]


def test_a_layer_that_a_repair_widened_is_no_finding():
    text = """g (float16[2, 2] x) => (float16[2, 2] y) <float16[2, 2] w = {15360, 15360, 15360, 15360}> {
        h = MatMul(x, w)  big = MatMul(h, h)  y = Softmax(big) }"""
    fixed = onnxlint.fix(model(text), inputs={"x": np.full((2, 2), 200.0)}).model
    typing = typing_of(fixed)
    assert typing.types.actual_type(typing.program.main.values["big"]) == "float32"
    assert found(fixed, expect="float16") == []


def test_the_fix_leaves_a_sum_of_squares_wide():
    text = after_a_layer(
        "wide = Cast<to = 1>(h)  s = Mul(wide, wide)  m = ReduceMean(s)  r = Sqrt(m)  n = Div(wide, r)  y = MatMul(n, v)"
    )
    fixed = onnxlint.fix(model(text), expect="float16", unsafe=True).model
    typing = typing_of(fixed)
    assert [typing.types.actual_type(typing.program.main.values[name]) for name in "smrn"] == ["float32"] * 4
    feeds = {"x": np.full((2, 2), 30, np.float16), "w": np.full((2, 2), 30, np.float16)}
    np.testing.assert_allclose(runner(fixed)(feeds)[0], [[4, 6], [4, 6]], rtol=1e-2)


@pytest.mark.parametrize(("timesteps", "column"), [("[2]", "Unsqueeze(t, last)"), ("[2, 1]", "Identity(t)")])
def test_the_fix_leaves_a_timestep_wide_up_to_its_sine(timesteps, column):
    text = after_a_layer(
        f"c = {column}  angle = MatMul(c, rates)  s = Sin(angle)  y = MatMul(s, v)",
        ", int64[1] last = {-1}, float[1, 2] rates = {1, 0.3}",
        f", float{timesteps} t",
    )
    result = onnxlint.fix(model(text), expect="float16", unsafe=True)
    assert result.changed and found(result.model, expect="float16", extend_select="float16-hazard") == []
    steps, half = np.float32([999, 981]), np.ones((2, 2), np.float16)
    feeds = {"x": half, "w": half, "t": steps if timesteps == "[2]" else steps[:, None]}
    right = np.sin(np.outer(steps, [1, 0.3])) @ [[1, 2], [3, 4]]
    np.testing.assert_allclose(runner(result.model)(feeds)[0], right, atol=0.01)


def test_the_config_may_expect_a_type_for_each_glob_and_the_last_match_wins():
    for path in ("a.onnx", "full/b.onnx", "other/c.onnx"):
        write(path, layers("float", 1))
    write_text(".onnxlint.yaml", 'expect:\n  "*.onnx": float16\n  full: float32\n')
    assert [len(file["findings"]) for file in onnxlint_json().files] == [1, 0, 1]
    assert [len(file["findings"]) for file in onnxlint_json("--expect", "float32").files] == [0, 0, 0]
    assert onnxlint_cli("--select", "mixed-float").status == 0


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--expect", "flot16"], "the nearest is `float16`"),
        (["--select", RULE], "so it needs --expect"),
        (["--target", "webgpu"], "the nearest is `ort-webgpu`"),
    ],
)
def test_bad_usage(arguments, complaint):
    outcome = onnxlint_cli(*arguments, write("m.onnx", layers("float", 1)))
    assert outcome.status == 2 and complaint in outcome.err
