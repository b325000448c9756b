import numpy as np
import onnxruntime
import pytest

import onnxlint
from onnxlint.analysis.facts.idioms import norms
from tests.measure.models import BROKEN, LARGE, NOISE, NORM, POSITIONS, Case, X, Y, norm
from tests.measure.test_findings import assert_right, types
from tests.rules.cases import found, only, table
from tests.support import half, model, onnxlint_process, write

RULE = "float16-hazard"
ON = {"extend_select": RULE}
FLOAT, HALF = 1, 10
RATES = {"last": [-1], "rates": [[1, 0.75]]}
BYTES = {"a": np.full((2, 64), 200, np.uint8), "b": np.full((64, 2), 100, np.uint8)}


def of_rows(body, **constants):
    return Case(f"g ({X}) => ({Y}) {{ {body} }}", constants, LARGE)


# Each is wrong in true fp16 on its inputs. With its origin:
FIRES = {
    "a norm": (NORM, "y_square"),
    "an old opset": (BROKEN["an old opset"], "y_square"),
    "in a branch": (BROKEN["in a branch"], "n_square"),
    "in a function": (BROKEN["in a function"], "n_square"),
    "a power, a move and an epsilon": (
        of_rows("s = Pow(x, two) t = Transpose(s) m = ReduceMean(t) e = Add(eps, m) r = Pow(e, root) y = Mul(x, r)",
                two=2.0, eps=1e-4, root=-0.5), "s"),
    "one op for the sum": (of_rows("s = ReduceSumSquare(x) r = Sqrt(s) y = Div(x, r)"), "s"),
    "only the mean is wide": (
        of_rows("i = Identity(x) s = Mul(x, i) w = Cast<to = 1>(s) m = ReduceMean(w) r = Sqrt(m) n = Cast<to = 10>(r) y = Div(x, n)"), "s"),
    "narrowed before the root": (
        of_rows("w = Cast<to = 1>(x) s = Mul(w, w) m = ReduceMean(s) n = Cast<to = 10>(m) r = Sqrt(n) y = Div(x, r)"), "n"),
    "a variance of two terms": (
        of_rows("t = ReduceSum(x) m = Mul(t, share) s = Mul(x, x) u = ReduceSum(s) a = Mul(u, share) b = Mul(m, m) "
                "v = Sub(a, b) r = Sqrt(v) c = Sub(x, m) y = Div(c, r)", share=1 / 64)._replace(inputs={"x": 1000 * NOISE + 2000}), "s"),
    "no root": (of_rows("s = Mul(x, x) t = ReduceSum(s) u = Mul(t, small) y = Add(x, u)", small=2.0**-13), "s"),
    "positions": (BROKEN["positions"], "f"),
    "positions through a product": (BROKEN["positions through a product"], "f"),
    "a sine and a cosine": (
        Case("g (int64[8] p) => (float16[8, 4] y) { f = Cast<to = 10>(p) c = Unsqueeze(f, last) a = Mul(c, rates) "
             "s = Sin(a) k = Cos(a) y = Concat<axis = 1>(s, k) }", RATES, POSITIONS), "f"),
    "only the sine is wide": (
        Case("g (int64[8] p) => (float[8] y) { f = Cast<to = 10>(p) w = Cast<to = 1>(f) y = Sin(w) }", {}, POSITIONS), "f"),
    "a timestep": (
        Case("g (float16[2] t) => (float16[2, 2] y) { c = Unsqueeze(t, last) a = Mul(c, rates) y = Cos(a) }",
             RATES, {"t": np.float32([999, 981])}), "a"),
    "a quantised product": (
        Case("g (uint8[2, 64] a, uint8[64, 2] b) => (float16[2, 2] y) { p = MatMulInteger(a, b) f = Cast<to = 10>(p) "
             "s = Mul(one, other) y = Mul(f, s) }", {"one": 2.0**-13, "other": 2.0**-13}, BYTES), "f"),
    "a running count": (
        Case("g (bool[N] m) => (float16[N] y) { f = Cast<to = 10>(m) c = CumSum(f, axis) y = Mod<fmod = 1>(c, two) }",
             {"axis": 0, "two": 2.0}, {"m": np.ones(3000, bool)}), "c"),
    "a loop's counter": (
        Case("g (int64 n) => (float16 y) { y = Loop(n, , zero) <body = b (int64 i, bool c, float16 old) => (bool d, float16 new) "
             "{ d = Identity(c) new = Add(old, one) }> }", {"zero": 0.0, "one": 1.0}, {"n": 3000}), "new"),
}  # fmt: skip
QUIET = {
    "float32": NORM.model("float"),
    "a norm in bfloat16": model(NORM.text.replace("float16", "bfloat16")),
    "a norm that is kept wide": of_rows(f"w = Cast<to = 1>(x) {norm('w', 'n')} y = Cast<to = 10>(n)").model(),
    "a fused norm": of_rows("y = LayerNormalization(x, scale)", scale=np.ones(8)).model(),
    "a square that is not summed": of_rows("y = Mul(x, x)").model(),
    "a sum of products": of_rows("n = Neg(x) p = Mul(x, n) s = ReduceSum(p) y = Add(x, s)").model(),
    "a cube": of_rows("p = Pow(x, three) s = ReduceMean(p) y = Add(x, s)", three=3.0).model(),
    "bounded squares": of_rows("t = Tanh(x) s = ReduceSumSquare(t) r = Sqrt(s) y = Div(t, r)").model(),
    "the sine of data": of_rows("a = Mul(x, rate) y = Sin(a)", rate=NOISE[0]).model(),
    "the sine of a row of data": "g (float16[8] x) => (float16[8] y) { a = Add(x, x) y = Sin(a) }",
    "the sine of masked data": f"g ({X}, int64[8] m) => ({Y}) {{ f = Cast<to = 10>(m) a = Mul(x, f) y = Sin(a) }}",
    "a few positions": "g () => (float16[8] y) <int64 a = {0}, int64 b = {8}, int64 c = {1}> { p = Range(a, b, c) f = Cast<to = 10>(p) y = Sin(f) }",
    "only the frequencies are narrow": f"""g (int64[2] p) => (float16[2] y) <float16[2] rates = {{{half(1)}, {half(0.1)}}}> {{
        f = Cast<to = 1>(p) r = Cast<to = 1>(rates) a = Mul(f, r) s = Sin(a) y = Cast<to = 10>(s) }}""",
    "a product that is scaled first": """g (uint8[2, 2] a, float s) => (float16[2, 2] y) {
        p = MatMulInteger(a, a) f = Cast<to = 1>(p) m = Mul(f, s) y = Cast<to = 10>(m) }""",
    "a running sum of data": of_rows("y = CumSum(x, axis)", axis=0).model(),
    "a loop that sums data": BROKEN["a loop's state"].model(),
}  # fmt: skip


@table(FIRES)
def test_it_is_found_and_mended(case):
    case, origin = case
    with pytest.raises(AssertionError):
        assert_right(case.model(), case, case.inputs)
    finding = only(case.model(), **ON)
    assert (finding.rule, finding.origin, finding.fix) == (RULE, origin, "safe")
    result = onnxlint.fix(case.model(), **ON)
    assert result.ok, str(result)
    assert_right(result.model, case, case.inputs)
    assert found(result.model, **ON) == []


@table(QUIET)
def test_stays_quiet(case):
    assert found(case, **ON) == []


def test_it_is_off_by_default():
    assert found(NORM.model()) == []


def test_positions_in_bfloat16():
    text = "g (int64[8] p) => (float[8] y) { f = Cast<to = 16>(p) w = Cast<to = 1>(f) y = Sin(w) }"
    assert only(text, **ON).message.endswith("in bfloat16, which skips integers past 256")


def test_the_fix_ends_with_the_norm():
    fixed = onnxlint.fix(of_rows(f"{norm('x', 'n')} y = MatMul(n, w)", w=NOISE).model(), **ON).model
    assert [types(fixed, op) for op in ("Mul", "Sqrt", "Div", "MatMul")] == [[FLOAT], [FLOAT], [FLOAT], [HALF]]


@pytest.mark.parametrize("inverse", ["Div(one, r)", "Reciprocal(r)"])
def test_the_reciprocal_of_a_root_is_part_of_it(inverse):
    """T5's norm, after a converter has left its upcast with nothing to do."""
    body = f"""h = Neg(x) c = Cast<to = 10>(h) s = Pow(c, two) m = ReduceMean(s) r = Sqrt(m)
        i = {inverse} n = Mul(c, i) y = Add(c, n)"""
    fixed = onnxlint.fix(of_rows(body, one=1.0, two=2.0).model(), **ON).model
    onnxruntime.InferenceSession(fixed.SerializeToString())  # with its default optimisations
    assert [types(fixed, op) for op in (inverse.partition("(")[0], "Mul", "Add")] == [[FLOAT], [FLOAT], [HALF]]


def test_a_fix_that_the_optimiser_would_break_is_dropped(monkeypatch):
    monkeypatch.setattr(norms, "_is_constant_over_x", lambda *_: False)
    monkeypatch.setattr(norms, "_find_norm_around_sum", lambda *_: None)
    body = """h = Neg(x) c = Cast<to = 10>(h) s = Pow(c, two) m = ReduceMean(s) r = Sqrt(m)
        i = Div(one, r) n = Mul(c, i) y = Add(c, n)"""
    result = onnxlint.fix(of_rows(body, one=1.0, two=2.0).model(), **ON)
    assert onnxruntime.InferenceSession(result.data).get_outputs()
    assert not result.changed and "optimiser refuses the result" in str(result)


def test_a_sum_that_is_a_float16_output_has_no_fix():
    finding = only("g (float16[8] x) => (float16[1] y) { y = ReduceSumSquare(x) }", **ON)
    assert (finding.origin, finding.fix) == ("y", None)


def test_with_measuring_one_cause_is_mended_once():
    result = onnxlint.fix(NORM.model(), inputs=NORM.inputs, **ON)
    assert result.ok, str(result)
    assert_right(result.model, NORM, NORM.inputs)
    assert len(types(result.model, "Cast")) == 2


def test_a_check_runs_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    outcome = onnxlint_process("--extend-select", RULE, write(tmp_path / "m.onnx", NORM.model()))
    assert RULE in outcome.out and "numpy" not in outcome.err and "onnxruntime" not in outcome.err
