import numpy as np
import onnx
import pytest

import onnxlint
from tests.rules.cases import table
from tests.running.support import FUNCTION, gate, noise, repaired, rules, run_as_shipped, run_check
from tests.runtime.support import with_weights
from tests.support import model, onnxlint_json, run, write

FLAT = "g (float[n, 2, 2] x) => (float[n, 4] y)"
BAKED = FLAT + "<int64[2] t = {1, 4}> { y = Reshape(x, t) }"


def in_function(target):
    return FUNCTION + f"F (a) => (b) {{ t = Constant<value = int64[2] {{{target}}}>() b = Reshape(a, t) }}"


# Each flattens a batch of 2 by 2 numbers, or is meant to.
FLATTENS = {
    "a batch of 1": BAKED,
    "a batch of 3": FLAT + "<int64[2] t = {3, 4}> { y = Reshape(x, t) }",
    "a -1 that takes the batch in": FLAT + "<int64[2] t = {1, -1}> { y = Reshape(x, t) }",
    "the same with allowzero": FLAT + "<int64[2] t = {1, -1}> { y = Reshape<allowzero = 1>(x, t) }",
    "an axis without a name": "g (float[?, 2, 2] x) => (float[?, 4] y) <int64[2] t = {1, -1}> { y = Reshape(x, t) }",
    "a Constant": FLAT + "{ t = Constant<value_ints = [1, 4]>() y = Reshape(x, t) }",
    "unfolded constants": FLAT
    + "<int64[1] a = {1}, int64[1] b = {4}> { t = Concat<axis = 0>(a, b) y = Reshape(x, t) }",
    "a target that is partly computed": FLAT
    + """<int64[1] a = {5}> { s = Shape<start = 1>(x) b = ReduceProd(s) t = Concat<axis = 0>(a, b) y = Reshape(x, t) }""",
    "a function that is called twice": FLAT + "{ r = local.F(x) y = local.F(r) }" + in_function("1, 4"),
    "a -1 in a function": FLAT + "{ y = local.F(x) }" + in_function("1, -1"),
    "a function's argument": FLAT
    + "<int64[2] t = {1, 4}> { y = local.F(x, t) }"
    + (FUNCTION + "F (a, s) => (b) { b = Reshape(a, s) }"),
    "IR 3": model("g (float[n, 2, 2] x, int64[2] t = {1, 4}) => (float[n, 4] y) { y = Reshape(x, t) }", 8, ir=3),
    "inner shapes of the trace": FLAT
    + "<int64[2] t = {1, 4}, float[1, 4] r, float[1, 4] s> { r = Reshape(x, t) s = Neg(r) y = Neg(s) }",
    "an output of the trace": BAKED.replace("float[n, 4]", "float[1, 4]"),
}


@table(FLATTENS)
def test_the_repair_takes_any_batch(case):
    assert rules(case) == ["baked-size"]
    x = noise(7, 2, 2)
    np.testing.assert_array_equal(run_as_shipped(repaired(case), {"x": x})[0], x.reshape(7, 4))


def test_the_finding_names_the_node_the_axis_and_the_way_to_export():
    result = gate(FLAT + "<int64[2] t = {3, 4}> { [flatten] y = Reshape(x, t) }")
    (finding,) = result.findings
    assert (finding.severity, finding.fix, run_check(result)[0]) == ("warning", "unsafe", "failed")
    assert "the axis `n` of `x`" in finding.message and finding.message.endswith("only if that size is 3")
    assert "node flatten" in str(result) and "dynamic_shapes" in str(result)
    assert not onnxlint.fix(model(BAKED), measure=True).changed


def test_a_16_bit_model_is_repaired():
    fixed = repaired(BAKED.replace("float", "float16"))
    assert run(fixed, x=np.ones((5, 2, 2)))[0].shape == (5, 4)


def test_a_model_with_external_data_is_repaired_in_place():
    text = FLAT + "<int64[2] t = {1, 4}> { r = Reshape(x, t) h = MatMul(r, v) y = MatMul(h, w) }"
    v, w, x = noise(4, 600), noise(600, 4), noise(5, 2, 2)
    onnx.save(with_weights(text, v=v, w=w), "m.onnx", save_as_external_data=True, location="m.onnx.data")
    assert onnxlint_json("--measure", "--fix", "--unsafe-fixes", "m.onnx").status == 0
    np.testing.assert_allclose(run("m.onnx", x=x)[0], x.reshape(5, 4) @ v @ w, atol=1e-3)


def test_a_batch_that_is_merged_with_the_heads_is_repaired_and_none_of_it_is_dropped():
    """As PyTorch writes attention. A first target of [5, 1, -1, 4] would run too, and return one item."""
    traced = model("""g (float[n, 5, 8] x) => (float[n, 5, 4] y)
        <int64[4] parts = {5, 1, 2, 4}, int64[3] heads = {5, 2, 2}, int64[2] rows = {5, 4}, int64[3] back = {5, 1, 4},
         int64 second = {1}> {
        a = Transpose<perm = [1, 0, 2]>(x)  b = Reshape<allowzero = 1>(a, parts)  c = Gather<axis = 2>(b, second)
        d = Reshape<allowzero = 1>(c, heads)  e = Softmax<axis = 0>(d)  f = Reshape<allowzero = 1>(e, rows)
        h = Reshape<allowzero = 1>(f, back)  y = Transpose<perm = [1, 0, 2]>(h) }""")
    x = noise(4, 5, 8)
    expected = np.concatenate([run(traced, x=item[None])[0] for item in x])
    np.testing.assert_allclose(run(repaired(traced), x=x)[0], expected, atol=1e-6)


def branches(inputs, condition, then, otherwise):
    return f"""g (float[n] x{inputs}) => (float[?, ?] y) <int64 k = {{64}}> {{ {condition} y = If(c)<
        then_branch = a () => (float[?, ?] p) {{ t = Constant<value_ints = {then}>() p = Reshape(x, t) }},
        else_branch = b () => (float[?, ?] q) {{ u = Constant<value_ints = {otherwise}>() q = Reshape(x, u) }}> }}"""


def sliced(output, end):
    bounds = f"<int64[1] s = {{0}}, int64[1] e = {{{end}}}, int64[1] a = {{1}}>"
    return f"g (float[b, n] x) => ({output} y) {bounds} {{ y = Slice(x, s, e, a) }}"


WITHOUT_A_FIX = {
    "a Reshape in a branch": branches(", bool c", "", [2, 32], [32, 2]),
    "a loop that was unrolled": sliced("float[b, n]", 8),
    "a stored class token": with_weights(
        "g (float[b, 3, 2] x) => (float[b, 4, 2] y) { y = Concat<axis = 1>(token, x) }", token=noise(1, 1, 2)
    ),
    "a stored first state": with_weights(
        'g (float[3, b, 2] x) => (float[3, 1, b, 2] y) { y = RNN<hidden_size = 2>(x, w, w, "", "", h) }',
        w=noise(1, 2, 2),
        h=noise(1, 1, 2),
    ),
    "a constant that mixes the batch": FLAT
    + """<int64[1] t = {4}, int64[2] u = {1, 4}, int64 axis = {0}> {
        r = Reshape(x, t) s = CumSum(r, axis) y = Reshape(s, u) }""",
}


@table(WITHOUT_A_FIX)
def test_no_repair_is_offered_unless_it_is_verified(case):
    assert [(finding.rule, finding.fix) for finding in gate(case).findings] == [("baked-size", None)]


def test_no_repair_changes_the_width_of_an_output():
    text = "g (float[b, 6, n] x) => (float[b, 12] y) <int64[2] t = {-1, 12}> { y = Reshape(x, t) }"
    (finding,) = gate(text, inputs={"x": noise(1, 6, 2)}).findings
    assert (finding.rule, finding.fix) == ("baked-size", None) and "spills into another axis of `y`" in finding.message


def reshaped(inputs, output, target):
    return f"g ({inputs} x) => ({output} y) {{ t = Constant<value_ints = {target}>() y = Reshape(x, t) }}"


SOUND = {
    "a -1 for the batch": reshaped("float[n, 2, 2]", "float[n, 4]", [-1, 4]),
    "a copied batch": reshaped("float[n, 2, 2]", "float[n, 4]", [0, -1]),
    "a fixed batch": reshaped("float[1, 2, 2]", "float[1, 4]", [1, 4]),
    "all in one row": reshaped("float[n, 3]", "float[1, m]", [1, -1]),
    "a placeholder for every name": reshaped('float["?", 2, 3]', 'float["?", "?"]', [1, -1]),
    "axes that are named -1": reshaped('float["-1", 2, "-1"]', 'float["-1", "-1"]', [0, -1]),
    "frames of a sound": reshaped("float[b, n]", "float[b, m, 441]", [0, -1, 441]),
    "a target that a caller may feed": "g (float[n, 4] x, int64[2] t = {1, 4}) => (float[n, 4] y) { y = Reshape(x, t) }",
    "a branch for each size": branches("", "s = Size(x) c = Equal(s, k)", [2, 32], [2, 50]),
    "a cut to a length of its own": sliced("float[b, 8]", 8),
    "the first token, with the length's name": """g (float[b, n, 4] x) => (float[b, n] y) <int64 i = {0}> {
        y = Gather<axis = 1>(x, i) }""",
    "a maximum, with the length's name": """g (float[b, n, 4] x) => (float[b, n] y) <int64[1] a = {1}> {
        y = ReduceMax<keepdims = 0>(x, a) }""",
    "a mask that may be longer than the tokens": """g (float[b, n] x, float[b, total] mask) => (float[b, total] y)
        <int64[1] s = {0}, int64[1] a = {1}> { e = Shape<start = 1>(x) m = Slice(mask, s, e, a) y = Mul(x, m) }""",
    "axes that have to be equal": "g (float[a, 2] x, float[b, 2] z) => (float[a, 4] y) { y = Concat<axis = 1>(x, z) }",
}


@table(SOUND)
def test_a_sound_model_passes(case):
    result = gate(case)
    assert (result.findings, run_check(result)[0]) == ((), "passed")


def test_a_model_may_want_one_more_than_a_multiple():
    text = """g (float[n] x) => (float[m, 7] y) <int64[2] t = {-1, 7}, int64[1] s = {1}, int64[1] e = {9999}> {
        rest = Slice(x, s, e) y = Reshape(rest, t) }"""
    assert run_check(gate(text, inputs={"x": noise(50)})) == ("passed", None)


def test_an_axis_that_takes_one_size_for_no_proven_cause_is_only_noted():
    positions = with_weights("g (float[n, 2] x) => (float[n, 2] y) { y = Add(x, table) }", table=noise(6, 2))
    result = gate(positions, inputs={"x": noise(6, 2)})
    assert run_check(result) == ("passed", "the axis `n` of `x` took no size but 6, which may be meant")


@pytest.mark.parametrize("failing", [0, 1])
def test_any_sample_that_a_baked_size_breaks_is_an_error(failing):
    write("m.onnx", BAKED)
    for number in (0, 1):
        np.savez(f"m.inputs.{number}.npz", x=noise(4 if number == failing else 1, 2, 2))
    (file,) = onnxlint_json("--measure", "m.onnx").files
    found = {finding["rule"]: finding for finding in file["findings"]}
    assert found["run-failure"]["severity"] == "error"
    assert f"m.inputs.{failing}.npz (x[4, 2, 2])" in found["run-failure"]["message"]
    assert onnxlint_json("--measure", "--fix", "--unsafe-fixes", "m.onnx").status == 0
    assert run("m.onnx", x=noise(4, 2, 2))[0].shape == (4, 4)


WRONGLY_OPENED = {
    "a batch that would be folded into the width": """g (float[n, 4] x) => (float[?, ?] y)
        <int64[2] t = {3, 4}, int64 axis = {0}> { r = Reshape(x, t)  y = CumSum(r, axis) }""",
    "another axis whose results would change": """g (float[n, m] x) => (float[k, m] y)
        <int64[2] t = {6, -1}> { y = Reshape(x, t) }""",
}


@table(WRONGLY_OPENED)
def test_a_target_that_runs_and_gives_other_results_is_no_repair(case):
    result = onnxlint.fix(model(case), measure=True, unsafe=True, inputs={"x": noise(3, 4)})
    assert not result.changed and [(each.rule, each.fix) for each in result.findings] == [("baked-size", None)]
