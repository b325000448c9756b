"""Which nodes the graph shows to hold large numbers."""

import numpy as np
import onnx
import pytest

from onnxlint.engine.conversion import growth
from tests.conversion.graphs import F, branches, graph, names, value
from tests.runtime.support import typed, with_weights

COUNT = "size = Size(x)  n = Cast<to = 1>(size)"
MASKED = "m = Add(x, k)  y = Softmax(m)"


@pytest.mark.parametrize(
    ("nodes", "large"),
    [
        ("a = Neg(s)  y = MatMul(a, w)", "a s y"),
        ("a = Tanh(s)  y = Neg(a)", "a s"),
        ("a = Log(s)  y = Neg(a)", "a s"),
        ("a = Shape(s)  y = Cast<to = 1>(a)", "s"),
        ("a = ArgMax(s)  y = Cast<to = 1>(a)", "a s"),
        ("a = Div(s, k)  y = Neg(a)", "a s y"),
        ("a = Div(k, s)  y = Neg(a)", "a s"),
        ("d = Abs(x)  a = Div(s, d)  y = Neg(a)", "a s"),
        ("a = Add(x, s)  y = Neg(a)", "a s y"),
        ('a = Clip(s, "", k)  y = Neg(a)', "a s y"),
        (f"{COUNT}  m = Add(n, k)  a = Div(s, m)  y = Neg(a)", "a m n s size"),
        (f"{COUNT}  d = Mul(n, x)  a = Div(s, d)  y = Neg(a)", "a s"),
        (f"{COUNT}  m = MatMul(n, w)  a = Div(s, m)  y = Neg(a)", "a m s"),
        (f"{COUNT}  r = Reciprocal(n)  a = Mul(s, r)  y = Neg(a)", "a s"),
        (f"{COUNT}  r = Reciprocal(n)  a = Add(s, r)  y = Neg(a)", "a s y"),
        (f"{COUNT}  a = Mul(s, n)  y = Neg(a)", "a s y"),
        ("r = Reciprocal(x)  a = Mul(s, r)  y = Neg(a)", "a s y"),
        (
            "y = Scan<num_scan_inputs = 1, body = b (float[] t, float[] row) => (float[] next) { next = Tanh(t) }>(s, x)",
            "next s",
        ),
        ("a = Mul(s, s)  y = Neg(a)", "a s y"),
        (branches("@ = Abs(s)", name="a") + "  y = Neg(a)", "a1 s y"),
    ],
)
def test_a_sum_is_large_until_it_is_bounded_or_averaged(nodes, large):
    typing = graph(f"s = ReduceSum(x)  {nodes}", "float[N, 2] x, bool flag", k=2)
    assert names(growth.nodes_carrying_large_values(typing.facts, [value(typing, "s")])) == large


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = Tanh(row)  next = Add(s, t)", [("next", ["next"])]),
        ("a = Add(s, row)  next = Identity(a)", [("a", ["next"])]),
        ("a = Mul(s, k)  next = Add(a, row)", [("a next", [])]),
        ("a = Add(s, row)  next = Tanh(a)", []),
        ("a = MatMul(s, w)  next = Add(a, row)", []),
        ("next = Identity(s)", []),
        ("next = Neg(row)", []),
        (branches("@ = Add(s, row)", "Identity(s)", name="next"), [("next1", ["next"])]),
    ],
)
def test_a_state_that_light_nodes_hand_on_grows_if_they_only_add_to_it(body, expected):
    scan = f"y, all = Scan<num_scan_inputs = 1, body = b (float[2] s, float[2] row) => (float[2] next, float[2] out) {{ {body}  out = Abs(s) }}>(start, x)"
    typing = graph(scan, "float[N, 2] x, bool flag", start=[0, 0], k=0.5)
    found = [(names(nodes), [each.name for each in sums]) for nodes, sums in growth.loop_state_updates(typing.facts)]
    assert found == expected


def test_a_counter_is_no_state_to_keep_wide():
    scan = (
        "y = Scan<num_scan_inputs = 1, body = b (int64 s, float[2] row) => (int64 next) { next = Add(s, one) }>(one, x)"
    )
    assert not list(growth.loop_state_updates(graph(scan, outputs="int64 y", one=np.array(1)).facts))


@pytest.mark.parametrize(
    ("node", "shape", "signs", "stalls"),
    [
        ("MatMul(x, v)", (1025, 1), [1], True),
        ("MatMul(x, v)", (1024, 1), [1], False),
        ("MatMul(x, v)", (1, 2000), [1], False),
        ("MatMul(x, v)", (1, 2000, 1), [1], True),
        ("MatMul(x, v)", (2000,), [1], False),
        ("MatMul(x, v)", (2000, 0), [1], False),
        ("MatMul(x, v)", (2000, 1), [-1, -1, -1, -1, 1], True),
        ("MatMul(x, v)", (2000, 1), [1, 1, 1, -1], False),
        ("MatMul(x, x)", (2000, 1), [1], False),
        ("MatMul(v)", (2000, 1), [1], False),
        ("Gemm<transB = 1>(x, v)", (1, 2000), [1], True),
        ("Conv(x, v)", (1, 200, 3, 3), [1], True),
        ("Conv(x, v)", (2000, 1, 3, 3), [1], False),
    ],
)
def test_a_layer_stalls_on_many_terms_of_mostly_one_sign(node, shape, signs, stalls):
    typing = graph(f"y = {node}", v=np.resize(F(signs), shape))
    assert names(growth.layers_with_long_same_sign_sums(typing.facts)) == "y" * stalls


@pytest.mark.parametrize(
    ("nodes", "large"),
    [
        ("a = Neg(x)  b = Abs(a)  y = Sub(b, k)", "a b"),
        ("a = Neg(x)  c = Identity(k)  y = Div(a, c)", "a"),
        ("a = Neg(x)  y = Div(k, a)", ""),
        ("a = Neg(x)  y = Mul(a, k)", ""),
        ("a = Neg(x)  y = BatchNormalization(a, one, one, k, one)", "a"),
        ("a = Neg(x)  y = BatchNormalization(a, one, k, one, one)", ""),
        ("a = Neg(x)  y = Clip(a, one, one, k)", ""),
        ("a = Neg(x)  b = MatMul(a, w)  y = Add(b, k)", "b"),
        ("a = Neg(x)  b = Tanh(a)  y = Add(b, k)", ""),
        ("a = ArgMax(x)  b = Cast<to = 1>(a)  y = Add(b, k)", "b"),
        ("a = Neg(x)  b = Mul(a, limit)  y = Add(b, k)", "a b"),
        ("a = Neg(x)  b = Mul(a, huge)  y = Add(b, k)", "b"),
        ("a = Neg(x)  b = Add(a, huge)  y = Add(b, k)", "a b"),
        ("a = Neg(x)  b = Mul(a, x)  y = Add(b, k)", "a b"),
        ("a = Neg(x)  m = Add(a, k)  y = Softmax(m)", ""),
    ],
)
def test_what_meets_a_large_constant_is_large_back_to_where_it_was_made(nodes, large):
    typing = graph(nodes, k=-1e9, one=1, limit=2048, huge=3000)
    assert names(growth.nodes_matching_constant_magnitude(typing.facts, value(typing, "k"))) == large


@pytest.mark.parametrize(
    ("nodes", "k", "raw"),
    [
        ("y = Sub(x, k)", [1, 3000], "y"),
        ("y = Sub(x, k)", [1, 2048], ""),
        ("y = Sub(x, k)", [1, np.inf], ""),
        ("y = Sub(x, k)", [], ""),
        ("y = Sub(x, k)", np.array([3000]), ""),
        ("y = Div(x, k)", 3000, "y"),
        ("y = Div(k, x)", 3000, ""),
        ("y = Mul(x, k)", [0, 1, 1e-4], "y"),
        ("y = Mul(k, x)", 1e-4, "y"),
        ("y = Mul(x, k)", 1e-3, ""),
        ("y = Mul(x, k)", 0, ""),
        ("y = MatMul(x, k)", [[0, 0], [0, 0]], ""),
        ("y = Sum(x, one, one, one, k)", 3000, "y"),
        ("y = Max(x, k)", [[1e-4, 1e-4], [1e-4, 1e-4]], ""),
        ("y = Log(x)", 1, "y"),
        ("y = MatMul(x, k)", [[1e-4, 1e-4], [1, 1], [0, 0]], "y"),
        ("y = MatMul(x, k)", [[1e-4, 1], [1e-4, 1], [0, 0]], ""),
        ("y = MatMul(k, x)", [[1e-4, 1e-4], [1, 1]], ""),
        ("y = MatMul(x, k)", [1e-4, 1e-4], ""),
        ("y = Gemm<transB = 1>(x, k)", [[1e-4, 1], [1e-4, 1]], "y"),
        ("y = BatchNormalization(x, one, one, k, one)", 3000, "y"),
        ("y = BatchNormalization(x, one, one, one, k)", 3000**2, "y"),
        ("y = BatchNormalization(x, one, one, one, k)", 1000**2, ""),
        ("a = Abs(x)  b = Sub(a, k)  c = Mul(b, one)  d = Neg(c)  y = MatMul(d, w)", 3000, "a b c"),
        ("a = Abs(x)  b = Div(a, k)  y = Neg(b)", 3000, "a b"),
        ("a = Sub(x, k)  y = Add(a, other)", 3000, "a"),
        ("a = Add(x, other)  y = Sub(a, k)", 3000, ""),
        ('a = Clip(x, "", one)  y = Sub(a, k)', 3000, "a y"),
        ("a = MatMul(x, w)  y = Sub(a, k)", 3000, ""),
        ("a = ArgMax(x)  b = Cast<to = 1>(a)  y = Sub(b, k)", 3000, ""),
        ("a = Cast<to = 1>(ids)  y = Sub(a, k)", 3000, ""),
        ("y = Gather(k, ids)", [3000], ""),
        ("y = Log(default)", 1, ""),
        (MASKED, -1e9, ""),
    ],
)
def test_the_constants_that_an_input_meets_first_show_it_to_be_large(nodes, k, raw):
    typing = graph(nodes, "float[N, 2] x, float[N, 2] other, int64[N] ids, float default", k=k, one=1, default=1)
    assert names(growth.first_nodes_on_large_inputs(typing.facts)) == raw


@pytest.mark.parametrize(("count", "raw"), [(1 << 20, "y"), (1 + (1 << 20), "")])
def test_a_first_layer_of_millions_of_weights_is_not_for_raw_features(count, raw):
    assert (
        names(growth.first_nodes_on_large_inputs(graph("y = MatMul(x, k)", k=np.full((1, count), 1e-4, F)).facts))
        == raw
    )


def test_weights_in_a_data_file_that_is_not_at_hand_show_nothing():
    proto = with_weights("g (float[N, 2000] x) => (float[N, 1] y) { y = MatMul(x, k) }", k=np.full((2000, 1), 1e-4, F))
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], "missing")
    proto.graph.initializer[0].ClearField("raw_data")
    facts = typed(proto).facts
    assert [*growth.layers_with_long_same_sign_sums(facts), *growth.first_nodes_on_large_inputs(facts)] == []
