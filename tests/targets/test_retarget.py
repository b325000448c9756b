"""Where the fix for a target puts its Casts, and what it keeps."""

import random
from itertools import combinations

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxlint
from benchmarks.targets import random_graphs
from onnxlint.model.model import model_from_bytes
from onnxlint.precision.min_cut import min_cut_source_side
from onnxlint.rules.base import RuleOptions
from onnxlint.rules.lint import lint
from onnxlint.rules.registry import TARGET_RULES
from tests.support import model, run


def fixed(source, target="ort-cpu", **options):
    source = model(source) if isinstance(source, str) else source
    result = onnxlint.fix(source, target=target, **options)
    assert result.ok and result.changed, str(result)
    onnx.checker.check_model(result.model, full_check=True)
    assert (result.model.graph.input, result.model.graph.output) == (source.graph.input, source.graph.output)
    assert not onnxlint.fix(result.model, target=target, **options).changed
    return result


def ops(result):
    return " ".join(node.op_type for node in result.model.graph.node)


LAYOUTS = {
    "a group has Casts only at its border": (
        "g (bfloat16[2, 2] x) => (bfloat16[2, 2] y) { m = MatMul(x, x)  y = Sigmoid(m) }",
        "Cast MatMul Sigmoid Cast",
    ),
    "what lies between moves along": (
        "g (int16[2] x) => (int16[2] y) { a = Min(x, x)  t = Transpose(a)  y = Max(t, t) }",
        "Cast Min Transpose Max Cast",
    ),
    "what saves no Cast stays": (
        "g (int16[2] x) => (int16[2] y) { t = Transpose(x)  a = Min(t, t)  y = Transpose(a) }",
        "Transpose Cast Min Cast Transpose",
    ),
    "one Cast before a Split is fewer than two after it": (
        "g (int16[4] x) => (int16[2] y) { a, b = Split<num_outputs = 2>(x)  y = Min(a, b) }",
        "Cast Split Min Cast",
    ),
    "a Cast to the old type does the wrapping itself": (
        """g (uint8[2, 2] x) => (uint8[2, 2] y) { h = Einsum<equation = "ij,jk->ik">(x, x)  y = Cast<to = 2>(h) }""",
        "Cast Einsum Cast",
    ),
    "an island's own Casts go": (
        """g (float[2] x) => (float[2] y) {
            h = Cast<to = 16>(x)  t = Transpose(h)  s = Sigmoid(t)  y = Cast<to = 1>(s) }""",
        "Transpose Sigmoid",
    ),
}


@pytest.mark.parametrize(("text", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_uses_the_fewest_casts(text, expected):
    assert ops(fixed(text)) == expected


def test_narrowed_groups_join_over_what_only_picks_from_them():
    text = "g (double[2] x) => (double[2] y) { a = Atan(x)  r = Relu(a)  y = Atan(r) }"
    assert ops(fixed(text, unsafe=True)) == "Cast Atan Relu Atan Cast"


def test_the_cut_is_the_least_of_all():
    draw = random.Random(0)

    def cost(side, links):
        return sum(bool(side & link) and bool(link - side) for link in links)

    for _ in range(300):
        links = [set(draw.sample(range(8), draw.randint(2, 3))) for _ in range(draw.randint(1, 12))]
        sides = ({0, *chosen} for count in range(7) for chosen in combinations(range(2, 8), count))
        assert min_cut_source_side(0, 1, links) == min(sides, key=lambda side: cost(side, links))


def test_weights_stay_as_stored_and_a_table_is_not_widened_whole():
    source = model("""g (int64[2] ids) => (bfloat16[2, 64] y) {
        a = Gather(table, ids)  b = Gather<axis = 0>(table, ids)  s = Mul(a, b)  y = MatMul(s, w) }""")
    bfloat16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    for name in ("table", "w"):
        weights = np.random.default_rng(0).normal(size=(64, 64)).astype(bfloat16)
        source.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    result = fixed(source)
    assert result.model.graph.initializer == source.graph.initializer
    assert [node.input[0] for node in result.model.graph.node if node.op_type == "Gather"] == ["table", "table"]
    assert "outputs" in result.verified


@pytest.mark.parametrize(("result", "reader"), [("int16", "Max(h, x)"), ("int64", "Cast<to = 7>(h)")])
def test_a_widened_integer_still_wraps_around(result, reader):
    source = model(f"""g (int16[2, 2] x) => ({result}[2, 2] y) {{
        h = Einsum<equation = "ij,jk->ik">(x, x)  y = {reader} }}""")
    x = np.array([[200, 100], [3, 150]], np.int16)
    assert np.array_equal(run(fixed(source).model, x=x)[0], ReferenceEvaluator(source).run(None, {"x": x})[0])


def test_a_cast_that_wraps_around_is_not_skipped():
    text = "g (int64[2] x) => (int32[2] y, int32[2] z) { n = Cast<to = 6>(x)  y = Relu(n)  z = Neg(n) }"
    x = np.array([2**31, -(2**32) + 5])
    assert ReferenceEvaluator(fixed(text, "ort-cuda").model).run(["y"], {"x": x})[0].tolist() == [0, 5]


def test_a_cast_to_bool_still_reads_the_high_bits():
    text = """g (int64[2] x) => (bool[2] y) <int64 low = {0}, int64 high = {1099511627776}> {
        c = Clip(x, low, high)  n = Cast<to = 13>(c)  y = Cast<to = 9>(n) }"""
    assert run(fixed(text, "tensorrt").model, x=[0, 2**32])[0].tolist() == [False, True]


def test_a_round_trip_beside_a_group_still_rounds():
    text = """g (float[1] x) => (float[1] y, float[1] z) {
        h = Cast<to = 16>(x)  s = Sigmoid(h)  z = Cast<to = 1>(s)  b = Cast<to = 1>(h)  y = Sub(x, b) }"""
    assert run(fixed(text, ignore="redundant-cast").model, x=[257])[0] == 1


def test_an_integer_that_is_also_cast_to_bytes_does_not_become_a_float():
    text = """g (int32[2] x) => (float[2] y, uint8[2] z) <int32 low = {0}, int32 high = {1000}> {
        c = Clip(x, low, high)  n = Cast<to = 7>(c)  m = Neg(n)  y = Cast<to = 1>(m)  z = Cast<to = 2>(n) }"""
    result = fixed(text, "ort-webgpu").model
    (read,) = (node.input[0] for node in result.graph.node if node.output[0] == "z")
    assert ReferenceEvaluator(result).run([read], {"x": np.array([5, 900], np.int32)})[0].dtype.kind == "i"


def test_a_shared_function_changes_only_for_the_call_that_needs_it():
    result = fixed("""g (int16[2] n, float[2] x) => (int16[2] m, float[2] y) { m = local.F(n)  y = local.F(x) }
        <domain: "local", opset_import: ["": 18]> F (a) => (b) { b = Min(a, a) }""")
    assert [each.tolist() for each in run(result.model, n=[-3, 300], x=[0.5, 1e10])] == [[-3, 300], [0.5, 1e10]]


def test_no_fix_trades_one_targets_trouble_for_anothers():
    text = """g (uint16[2] x) => (uint16[2] y) { y = Min(x, x) }"""
    assert {finding.fix for finding in onnxlint.check(model(text), target=["ort-cpu", "tensorrt"]).findings} == {None}


def test_casts_that_stay_are_no_gain():
    text = """g (int8[2] x) => (int64[2] a, int64[2] b, int64[2] y, int64[2] z) {
        n = Cast<to = 7>(x)  a = Cast<to = 7>(n)  b = Cast<to = 7>(n)  y = Neg(n)  z = BitwiseNot(n) }"""
    findings = onnxlint.check(model(text), target="ort-webgpu", ignore="redundant-cast").findings
    assert {finding.fix for finding in findings} == {None}


def test_random_graphs_keep_every_bit():
    outcomes = [random_graphs.outcome_of(seed) for seed in range(300)]
    assert [graph for outcome, graph in outcomes if outcome in random_graphs.FAILURES] == []
    assert sum(outcome is random_graphs.Outcome.AGREES for outcome, _ in outcomes) > 100


def test_one_type_suits_all_targets():
    text = "g (bool[2] m) => (bool[2] y) { b = Cast<to = 5>(m)  a = Min(b, b)  y = Cast<to = 9>(a) }"
    assert ops(fixed(text, ["ort-cpu", "ort-webgpu", "ort-cuda", "ort-web", "tensorrt"])) == "Cast Min Cast"


def test_a_kernel_that_only_the_cpu_lacks_does_not_fail_a_fix():
    text = """g (bfloat16[2, 2] x) => (bfloat16[2, 2] y) <double s = {0.5}> { h = Mul(x, s)  y = MatMul(h, x) }"""
    result = fixed(text, "ort-cuda")
    assert ("outputs" in result.verified, "onnxruntime" in result.verified) == (True, False)


def test_a_targets_error_leaves_the_other_checks_on():
    text = """g (float[2] x, int16[2] n) => (float[2] y, int16[2] m) <double s = {0.5}> {
        y = Mul(x, s)  m = Identity(n) }"""
    result = onnxlint.fix(model(text), target="tensorrt")
    assert not result.ok and result.verified == ("lint", "onnx.checker", "onnxruntime", "outputs")


def test_a_move_waits_for_the_models_own_errors():
    text = """g (int16[2] x, float[2] f, int64[2] n) => (int16[2] y, int64[2] z) { y = Min(x, x)  z = Add(f, n) }"""
    result = onnxlint.fix(model(text), target="ort-cpu")
    assert not result.changed and "have to be mended first" in str(result)


def test_what_a_table_does_not_know_is_counted_once():
    text = "g (float[2] x) => (float[2] y) { g = com.microsoft.Gelu(x)  c = custom.Op(g)  y = Neg(c) }"

    def unchecked(*targets):
        opened = model_from_bytes(model(text).SerializeToString())
        return lint(opened, TARGET_RULES, RuleOptions(targets=targets), lambda _: False).unchecked_node_count

    assert (unchecked(), unchecked("ort-cpu"), unchecked("ort-cpu", "tensorrt")) == (2, 2, 3)
