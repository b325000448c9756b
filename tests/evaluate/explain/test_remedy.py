import numpy as np
import pytest

from onnxlint.analysis.facts.chains import HalfArithmeticGraph
from onnxlint.evaluate.explain.headroom import OverflowHeadroom
from onnxlint.evaluate.explain.remedy import Float32RemedySearch, nodes_to_widen_for_constant
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.result import ErrorOrigin, PrecisionLossKind
from onnxlint.evaluate.twin import UnroundedModelRunner
from onnxlint.model.proto import TensorProto
from tests.evaluate.support import (
    evaluator_of,
    generated,
    graph,
    losing,
    measured,
    names,
    noise,
    results,
    sample,
    source_of,
    value,
    widened,
)

EYE = np.eye(2, dtype="f2")
WIDE_HALF = TensorProto(data_type=1, raw_data=np.float32(0.5).tobytes())
CONSTANTS = {"eye": EYE, "big": 2048.0, "one": 1.0, "mask": [0, -3e4], "c": 0.5}


def searching(body, x=(1, 2), *, wide_outputs=(), sums=(), outputs="float16[] y", **constants):
    typing = graph(f"g (float16[] x) => ({outputs}) {{ {body} }}", **CONSTANTS | constants)
    twin, chains = (
        UnroundedModelRunner(evaluator_of(typing, sums=sums)),
        HalfArithmeticGraph(typing.program, typing.types),
    )
    exact = twin.run_cases([sample(x=np.float32(x))])
    return Float32RemedySearch(
        twin.evaluator, chains, exact, [value(typing, name) for name in wide_outputs]
    ), OverflowHeadroom(twin, chains)


def remedy(body, *origins, lost=(), others=None, **options):
    """The remedy for origins that are given as a name, a damage and perhaps whether it is an inner sum."""
    search, headroom = searching(body, **options)
    typing = search.evaluator.typing
    given = [
        ErrorOrigin(value(typing, name), PrecisionLossKind[damage], Verdict(), is_inner_sum=bool(inner))
        for name, damage, *inner in origins
    ]
    baseline = others and search.evaluator.run_exact_baseline([generated(x=np.float32(others))])
    return search.find_remedy(given, headroom, {value(typing, name): WIDE_HALF for name in lost}, baseline)


def wide(*arguments, **options):
    return " ".join(results(remedy(*arguments, **options).nodes))


LAYERS = "a = Neg(x) b = Abs(a) p = MatMul(b, eye) d = Add(p, c) e = Relu(d) q = MatMul(e, eye) f = Neg(q) y = Elu(f)"


@pytest.mark.parametrize(
    ("origin", "nodes"),
    [
        (("a", "ROUNDING"), "a b"),
        (("b", "ROUNDING"), "a b"),
        (("b", "OVERFLOW"), "a b p"),
        (("p", "ROUNDING"), "p d e"),
        (("p", "ROUNDING", True), "p d e"),
        (("a", "SPREAD"), "a b d e f y"),
        (("x", "ROUNDING"), ""),
    ],
)
def test_an_origins_chain_is_widened_and_a_heavy_op_only_for_its_own_numbers(origin, nodes):
    assert wide(LAYERS, origin) == nodes


def test_an_origin_that_computes_in_float32_is_left_alone():
    assert wide("w = Cast<to = 1>(x) a = Neg(w) h = Cast<to = 10>(a) y = Neg(h)", ("a", "ROUNDING")) == ""


def test_the_same_place_in_other_layers_is_widened_too():
    body = "a = Neg(x) b = Abs(a) p = MatMul(b, eye) d = Neg(p) e = Abs(d) y = MatMul(e, eye)"
    assert wide(body, ("a", "ROUNDING")) == "a b d e"


@pytest.mark.parametrize(("is_inner_sum", "nodes"), [((True,), "a y"), ((), "a")])
def test_a_kernel_that_counts_positions_is_widened_everywhere(is_inner_sum, nodes):
    body = "a = ConvTranspose(x, w) p = MatMul(a, eye) y = ConvTranspose(p, w)"
    assert wide(body, ("a", "ROUNDING", *is_inner_sum), x=[[[1, 2]]], w=[[[1.0]]]) == nodes


@pytest.mark.parametrize(
    ("op", "options", "is_wide"),
    [
        ("Neg(x)", {}, False),
        ("Neg(x)", {"wide_outputs": ["y"]}, True),
        ("Neg(x)", {"wide_outputs": ["z"]}, False),
        ("ReduceL2(x)", {}, True),
        ("MatMul(x, eye)", {}, False),
        ("MatMul(x, eye)", {"sums": ["MatMul"]}, True),
    ],
)
def test_a_lone_node_is_widened_only_if_that_changes_what_it_gives(op, options, is_wide):
    found = remedy(
        f"a = {op} y = Identity(a) z = Identity(x)", ("a", "ROUNDING"), outputs="float16[] y, float16[] z", **options
    )
    assert ("a" in results(found.nodes)) == is_wide


def test_a_lost_constant_is_restored_and_its_chain_widened():
    found = remedy(LAYERS, ("c", "CONSTANT"), lost=["c"])
    assert (results(found.nodes), names(found.change.restores)) == (["d", "e"], ["c"])


@pytest.mark.parametrize(
    ("body", "nodes"),
    [
        ("a = Neg(x) m = Identity(c) b = Add(a, m) p = MatMul(b, eye) y = Neg(p)", "a m b"),
        ("a = Neg(x) p = MatMul(a, c) b = Neg(p) y = MatMul(p, b)", "p b"),
        ("t = Tanh(c) y = Add(x, t)", "t"),
    ],
)
def test_a_restored_constant_needs_its_readers_chains_and_those_after_a_heavy_reader(body, nodes):
    typing = graph(f"g (float16[] x) => (float16[] y) {{ {body} }}", **CONSTANTS)
    assert " ".join(results(nodes_to_widen_for_constant(typing, value(typing, "c")))) == nodes


class TestHeadroom:
    def test_what_comes_near_the_limit_is_widened_for_its_range_with_its_heavy_readers(self):
        found = remedy("a = Neg(x) b = Mul(a, big) p = MatMul(b, small) y = Neg(p)", x=[10, 1], small=EYE / 64)
        reasons = {each.subject.outputs[0].name: each.reason.name for each in found.change.requires}
        assert reasons == {"a": "ACCURACY", "b": "RANGE", "p": "RANGE"}

    @pytest.mark.parametrize(("origins", "nodes"), [([], ""), ([("a", "ROUNDING")], "a s p")])
    def test_a_mask_is_widened_only_with_a_chain_that_is_wide_anyway(self, origins, nodes):
        found = remedy("a = Neg(x) s = Add(a, mask) p = Softmax(s) y = MatMul(p, eye)", *origins)
        assert " ".join(results(found.nodes)) == nodes
        assert any(each.reason.name == "RANGE" for each in found.change.requires) == bool(origins)

    @pytest.mark.parametrize(("count", "heavy"), [(4, 4), (5, 1)])
    def test_heavy_ops_that_only_come_near_it_are_given_up_if_they_are_too_many(self, count, heavy):
        layers = " ".join(f"h{n + 1} = MatMul(h{n}, eye)" for n in range(count))
        found = results(
            remedy(f"h0 = Neg(x) {layers} a = Neg(h{count}) y = Abs(a)", (f"h{count}", "ROUNDING"), x=[2e4, 1]).nodes
        )
        assert found[-heavy - 2 :] == [*(f"h{n + 1}" for n in range(count - heavy, count)), "a", "y"]
        assert ("h1" in found) == (heavy == count)

    def test_light_ops_are_not(self):
        layers = " ".join(f"h{n + 1} = MatMul(h{n}, eye)" for n in range(5))
        assert wide(f"a = Neg(x) h0 = Abs(a) {layers} y = Identity(h5)", x=[2e4, 1]) == "a h0"


@pytest.mark.parametrize(
    ("op", "losses", "expected"),
    [
        ("Add", [0.0044], []),
        ("Add", [0.0056], [0]),
        ("Add", [0.007] * 4, [0, 1, 2, 3]),
        ("Add", [0.007] * 6, []),
        ("MatMul", [0.011, 0.018, 0.011], []),
        ("MatMul", [0.002, 0.022, 0.016], [1, 2]),
    ],
)
def test_within_the_tolerance_more_is_widened_while_that_pays(op, losses, expected):
    nodes = widened(losing(("Add", 0.2), *((op, loss) for loss in losses)))
    assert [n for n in range(len(losses)) if f"sum{n + 1}" in nodes] == expected


@pytest.mark.parametrize(("lossy", "sound", "is_found"), [(4, 0, True), (5, 0, False), (5, 5, True), (5, 4, False)])
def test_widening_most_of_the_heavy_ops_is_no_remedy(lossy, sound, is_found):
    assert bool(losing(*[("MatMul", 0.1)] * lossy, *[("MatMul", 0)] * sound).remedy) == is_found


def test_past_the_tolerance_even_a_small_gain_is_taken():
    parts = " ".join(
        f"s{n} = Add(x, big) d{n} = Sub(s{n}, big) t{n} = {op}(d{n}) w{n} = Cast<to = 1>(t{n})"
        for n, op in enumerate(["Abs", "Relu", "Elu", "Max", "Min", "Clip"])
    )
    found = remedy(f"{parts} y = Sum(w0, w1, w2, w3, w4, w5)", x=[0.5], outputs="float[] y")
    assert {f"s{n}" for n in range(6)} <= set(results(found.nodes))


def test_there_is_no_remedy_if_the_outputs_own_type_is_too_narrow():
    assert remedy("y = Mul(x, x)", ("y", "OVERFLOW"), x=[300]) is None


@pytest.mark.parametrize(
    ("error", "apart", "is_good"), [(0.005, 1, True), (0.006, 1, False), (0.05, 0.001, True), (0.051, 0.001, False)]
)
def test_an_error_is_good_enough_at_the_goal_or_within_the_tolerance_and_the_models_own_noise(error, apart, is_good):
    w = noise(8, 8).astype("f2")
    near = (w + np.float32(apart) * noise(8, 8, seed=1)).astype("f2")
    search, _ = searching("a = MatMul(x, w) b = MatMul(x, near) y = Sub(a, b)", noise(8, 8), w=w, near=near)
    search.baseline = search.baseline._replace(cases=[sample(x=np.zeros((8, 8), "f4")), *search.baseline.cases])
    assert search.is_error_small_enough(error) == is_good


def test_the_goal_itself_and_the_noise_itself_are_good_enough():
    w = noise(8, 8).astype("f2")
    search, _ = searching("y = Neg(x)")
    assert search.is_error_small_enough(search.evaluator.goal)
    search, _ = searching(
        "a = MatMul(x, w) b = MatMul(x, near) y = Sub(a, b)",
        noise(8, 8),
        w=w,
        near=w + (noise(8, 8, seed=1) / 50).astype("f2"),
    )
    own = search.evaluator.error_from_weight_jitter(search.baseline.cases[0])
    assert own > search.evaluator.goal and search.is_error_small_enough(own)


def test_a_constant_that_no_16_bit_node_reads_is_not_restored_with_a_chain():
    text = "g (float16[1] x) => (float[1] y) { s = Add(x, big)  left = Sub(s, big)  w = Cast<to = 1>(left)  y = Sub(w, c) }"
    source = source_of(text, big=2048.0, c=np.float32(0.2501))
    result = measured(graph(text, big=2048.0, c=np.float32(0.25)), {"x": [0.26]}, source)
    assert names(result.lost) == ["c"] and names(result.remedy.change.restores) == []


@pytest.mark.parametrize(
    ("rest", "others", "nodes"),
    [
        ("y = Neg(d)", [0.5], "s d y"),
        ("y = Neg(d)", [102.0], ""),
        ("y = Neg(d)", [101.0], ""),
        ("y = Mul(d, d)", [301.0], ""),
    ],
)
def test_a_remedy_holds_on_generated_inputs_too_if_it_can(rest, others, nodes):
    assert wide(f"s = Add(x, big) d = Sub(s, big) {rest}", x=[2], others=others) == nodes


def test_most_of_the_heavy_ops_are_not_widened_for_generated_inputs():
    products = " ".join(f"p{n} = MatMul(x, ones) d{n} = Sub(p{n}, big) w{n} = Cast<to = 1>(d{n})" for n in range(5))
    body = f"{products} y = Sum(w0, w1, w2, w3, w4)"
    assert wide(body, x=[[2, 2048]], others=[[0.5, 2048]], outputs="float[] y", ones=[[1.0], [1.0]]) == ""


def test_an_error_within_the_tolerance_that_no_node_causes_is_left():
    search, headroom = searching("a = Neg(x) y = Abs(a)")
    (exact,) = search.baseline.outputs
    search.baseline = search.baseline._replace(outputs=[{"y": [1.02 * exact["y"][0]]}])
    assert search.find_remedy([], headroom, {}, None).nodes == [] and search.evaluator.runs.counter.runs <= 3


@pytest.mark.parametrize(("c", "restored"), [(64.001, []), (64.01, ["c"])])
def test_a_constant_in_a_widened_chain_is_restored_if_that_helps(c, restored):
    text = """g (float16[1] x, float16[1] z) => (float16[1] y) { s = Add(x, big)  left = Sub(s, big)  offset = Sub(c, z)
        sum = Add(left, offset)  t = MatMul(sum, eye)  y = Mul(t, outside) }"""
    constants = {"big": 2048.0, "c": c, "eye": [[1.0]], "outside": 1.0001}
    result = measured(graph(text, **constants), {"x": [0.96875], "z": [64]}, source_of(text, **constants))
    assert names(result.remedy.change.restores) == restored


def test_a_constant_that_would_not_help_stays_as_it_is():
    text = """g (float16[1] x) => (float16[1] y) { s = Add(x, big)  left = Sub(s, big)  m = Mul(left, c)  t = MatMul(m, eye)  y = Mul(t, outside) }"""
    constants = {"big": 2048.0, "c": 1.0001, "eye": [[1.0]], "outside": 6.03e-6}
    result = measured(graph(text, **constants), {"x": [0.96875]}, source_of(text, **constants))
    assert "c" not in names(result.remedy.change.restores)


def test_all_that_goes_into_a_fragile_shape_is_widened_once_a_run_shows_it():
    body = "a = Tanh(x) s = Add(a, one) up = Ceil(s) t = ReduceSum<keepdims = 0>(up) n = Cast<to = 7>(t) y = Range(zero, n, step)"
    assert wide(body, x=[1e-4, 0.5], outputs="int64[] y", zero=0, step=1) == "a s up"
