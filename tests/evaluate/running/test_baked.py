import numpy as np
import pytest

from tests.evaluate.support import graph, noise, ran

SIZES = {"zero": [0], "one": [1], "two": [2], "three": [3], "four": [4], "eight": [8], "rest": [-1]}


def baked(ports, output, body, shape=None, **constants):
    """Each baked axis as its name, size, symptom and node. `shape` is that of a sample's `x`."""
    typing = graph(f"g ({ports}) => ({output} y) {{ {body} }}", **SIZES, **constants)
    found = ran(typing, *([{"x": noise(*shape)}] if shape else []))
    return [(each.axis.name, each.size, each.symptom.name, each.node.outputs[0].name) for each in found.baked.sizes]


def in_branch(inner):
    return f"y = If(yes) <then_branch = a () => (float[] p) {{ {inner} }}, else_branch = b () => (float[] q) {{ q = Neg(x) }}>"


@pytest.mark.parametrize(
    ("target", "size", "is_baked"),
    [
        ("t = Concat<axis = 0>(three, four)", 3, True),
        ("t = Concat<axis = 0>(two, two, three)", 3, True),
        ("t = Concat<axis = 0>(eight, three)", 6, True),
        ("w = Shape<start = 1>(x) t = Concat<axis = 0>(three, w)", 3, True),
        ("w = Shape<start = 1>(x) t = Concat<axis = 0>(two, three, w)", 6, False),
        ("w = Shape<start = 1>(x) t = Concat<axis = 0>(one, w)", 1, False),
    ],
)
def test_a_reshape_that_cannot_be_repaired_holds_a_size_if_its_target_shows_that(target, size, is_baked):
    found = baked("float[n, 4] x", "float[]", in_branch(f"{target} p = Reshape(x, t)"), (size, 4), yes=True)
    assert found == [("n", size, "FAILS", "p")] * is_baked


def test_a_size_that_the_numbers_decide_is_not_baked():
    body = "e = Exp(x) i = NonZero(e) f = Cast<to = 1>(i) r = Reshape(f, three) y = CumSum(r, axis)"
    assert baked("float[n] x", "float[]", body, (3,), axis=np.array(0)) == []


@pytest.mark.parametrize(
    ("ports", "body", "is_baked"),
    [
        pytest.param("", "y = Concat<axis = 1>(token, x)", True, id="a stored token"),
        pytest.param("", "y = Concat<axis = 1>(token, token2, x)", True, id="two"),
        pytest.param(
            ", float[3, 1] given = {1, 2, 3}", "y = Concat<axis = 1>(given, x)", False, id="one that may be fed"
        ),
        pytest.param("", "t = Neg(token) y = Concat<axis = 1>(t, x)", False, id="a computed one"),
        pytest.param("", "y = Add(token, x)", False, id="one that is added"),
        pytest.param("", "d = Concat<axis = 0>(x, x) y = Concat<axis = 1>(six, d)", False, id="one of another size"),
    ],
)
def test_a_stored_operand_that_nothing_is_broadcast_to_holds_its_size(ports, body, is_baked):
    constants = {"token": noise(3, 1), "token2": noise(3, 2), "six": noise(6, 1)}
    assert baked("float[n, 4] x" + ports, "float[]", body, (3, 4), **constants) == [("n", 3, "FAILS", "y")] * is_baked


@pytest.mark.parametrize(
    ("op", "gates", "states"), [("RNN", 1, "h"), ("GRU", 3, "h"), ("LSTM", 4, "h"), ("LSTM", 4, '"", h')]
)
def test_a_stored_first_state_holds_the_batch(op, gates, states):
    body = f'y = {op}<hidden_size = 2>(x, w, w, "", "", {states})'
    found = baked("float[2, b, 2] x", "float[]", body, (2, 3, 2), w=noise(1, 2 * gates, 2), h=noise(1, 3, 2))
    assert found == [("b", 3, "FAILS", "y")]


def test_a_recurrent_layers_other_operands_are_no_state():
    found = baked(
        "float[2, b, 2] x",
        "float[]",
        "y = RNN<hidden_size = 2>(x, w, w, bias, lengths)",
        (2, 2, 2),
        w=noise(1, 2, 2),
        bias=noise(1, 4),
        lengths=np.int32([2, 2]),
    )
    assert found == []


@pytest.mark.parametrize(("op", "gates"), [("GRU", 3), ("LSTM", 4)])
def test_nor_are_those_of_a_gated_one(op, gates):
    body, lengths = f'y = {op}<hidden_size = 2>(x, w, w, "", lengths)', np.int32([2, 2])
    assert baked("float[2, b, 2] x", "float[]", body, (2, 2, 2), w=noise(1, 2 * gates, 2), lengths=lengths) == []


def test_a_size_is_not_baked_if_some_other_sizes_fail_for_another_cause():
    body = "g = Gather(x, two) z = Mul(g, nought) s = Add(x, z) r = Reshape(s, t) y = CumSum(r, axis)"
    assert baked("float[n, 4] x", "float[?, 4]", body, (3, 4), t=[3, 4], axis=np.array(0), nought=0.0) == []


def test_unless_opening_a_reshape_makes_larger_ones_work():
    body = "g = Gather(x, two) z = Mul(g, nought) s = Add(x, z) y = Reshape(s, t)"
    assert baked("float[n, 4] x", "float[?, 4]", body, (3, 4), t=[3, 4], nought=0.0) == [("n", 3, "FAILS", "y")]


@pytest.mark.parametrize(
    ("target", "rest", "is_repaired"),
    [
        ([3, 4], "Neg(r)", True),
        ([3, 4], "CumSum(r, axis)", False),
        ([3, -1], "Neg(r)", True),
        ([3, -1], "CumSum(r, axis)", False),
    ],
)
def test_a_baked_size_says_whether_the_new_targets_repair_it(target, rest, is_repaired):
    typing = graph(
        f"g (float[n, 4] x) => (float[n, 4] y) {{ r = Reshape(x, t) y = {rest} }}", t=target, axis=np.array(0)
    )
    found = ran(typing, {"x": noise(3, 4)}).baked
    assert [each.is_repaired for each in found.sizes] == [is_repaired] == [bool(found.operands)]


def test_a_reshape_that_passes_the_axis_on_is_not_blamed_for_a_spill():
    assert baked("float[n, 4] x", "float[n, 4]", "a = Reshape(x, open) y = Reshape(a, t)", open=[-1, 4], t=[1, -1]) == [
        ("n", 1, "SPILLS", "y")
    ]


def test_an_axis_without_a_name_is_kept_by_no_output():
    assert baked("float[?] x, float[?, 2] z", "float[?]", "y = Slice(x, zero, four)") == []


def test_nor_is_one_that_the_output_is_not_computed_from():
    typing = graph("g (float[n] x, float[n] z) => (float[n] y) { y = Slice(z, zero, four) }", **SIZES)
    assert not ran(typing).baked.sizes


def test_an_axis_is_not_blamed_for_the_failures_of_one_of_another_size():
    body = in_branch("h = MatMul(x, w) p = Reshape(h, t)")
    found = baked("float[a, b] x", "float[]", body, (2, 3), w=noise(3, 1), t=[2], yes=True)
    assert found == [("a", 2, "FAILS", "p")]


def test_nor_for_those_that_come_first_when_all_axes_are_resized():
    text = "g (float[a] z, float[b] x) => (float[] y) { r = Reshape(z, two) s = ReduceSum(r) h = Mul(x, s) y = MatMul(h, w) }"
    found = ran(graph(text, w=noise(3, 1), **SIZES), {"z": noise(2), "x": noise(3)})
    assert [each.axis.name for each in found.baked.sizes] == ["a"]


def test_the_first_reshape_that_is_opened_is_named_and_not_the_node_that_fails():
    found = baked("float[n, 4] x", "float[]", "r = Reshape(x, t) y = MatMul(r, w)", t=[1, -1], w=noise(4, 2))
    assert found == [("n", 1, "FAILS", "r")]


@pytest.mark.parametrize(
    ("output", "is_baked"),
    [
        ("float[n, 4]", True),
        ("float[1, 4]", True),
        ("float[n, m]", True),
        ("float[1, k]", True),
        ("float[1, m]", False),
        ("float[?, ?]", False),
        ("float[]", False),
        ("float[n]", False),
    ],
)
def test_an_axis_spills_if_an_output_says_that_it_should_not(output, is_baked):
    found = baked("float[n, 4] x, float[k] z", output, "r = Reshape(x, t) y = Neg(r)", t=[1, -1])
    assert found == [("n", 1, "SPILLS", "r")] * is_baked


@pytest.mark.parametrize(
    ("output", "body", "node"),
    [
        pytest.param("float[n, 4]", "y = Flatten<axis = 0>(x)", "y", id="by another op"),
        pytest.param("float[n, 4]", "r = Reshape(x, rest) y = Unsqueeze(r, zero)", "r", id="after a Reshape"),
        pytest.param("float[n, 5]", "y = Flatten<axis = 0>(x)", None, id="into a size that was never right"),
        pytest.param("float[n, 1, 4]", "y = Unsqueeze(x, zero)", None, id="an axis in the wrong place"),
        pytest.param(
            "float[n, 4]", "f = Flatten<axis = 0>(x) y = Concat<axis = 0>(f, f)", None, id="a name for another size"
        ),
    ],
)
def test_an_axis_that_stays_while_a_fixed_one_grows_has_spilt(output, body, node):
    assert baked("float[n, 4] x", output, body) == [("n", 1, "SPILLS", node)] * bool(node)


@pytest.mark.parametrize(
    ("output", "body", "length", "size"),
    [
        pytest.param("float[n]", "y = Slice(x, zero, four)", 16, 4, id="the first four"),
        pytest.param("float[n]", "y = Gather(x, first)", 4, 4, id="all that it was given"),
        pytest.param("float[n]", "y = Slice(x, zero, one)", 16, 1, id="the first one"),
        pytest.param("float[m]", "y = Slice(x, zero, four)", 16, None, id="under a name of its own"),
        pytest.param("float[n, 1]", "y = Slice(x, zero, four)", 16, None, id="with another rank"),
        pytest.param("float[n]", "y = ReduceSum(x)", 16, None, id="a sum"),
        pytest.param("float[n]", "s = Slice(x, zero, eight) y = ReduceSum(s)", 16, None, id="a sum of the first"),
        pytest.param("float[n]", "a = Abs(x) s = Sign(a) y = ReduceMax(s)", 16, None, id="the same for any position"),
        pytest.param("float[n]", "s = Slice(x, zero, one) y = Expand(s, four)", 16, None, id="the first one, repeated"),
        pytest.param(
            "float[n]",
            "s = Slice(x, zero, four) r = Slice(x, far, end) t = ReduceSum(r) y = Add(s, t)",
            16,
            None,
            id="and some far on",
        ),
        pytest.param("float[n]", "y = Cast<to = 1>(four)", 16, None, id="a constant"),
        pytest.param(
            "float[n]",
            "s = Slice(x, zero, four) t = ReduceSum(x) m = Mul(t, tiny) y = Add(s, m)",
            16,
            None,
            id="a little of the rest",
        ),
    ],
)
def test_the_rest_of_an_axis_is_ignored_if_an_output_of_its_name_reads_just_the_first_positions(
    output, body, length, size
):
    found = baked("float[n] x", output, body, (length,), first=[0, 1, 2, 3], tiny=1e-4, far=[40], end=[48])
    assert found == [("n", size, "IS_IGNORED", "y")] * bool(size)


def test_an_output_may_follow_another_axis_than_the_one_that_it_names():
    body = "s = Slice(x, zero, four) e = Shape(z) y = Slice(s, zero, e)"
    found = ran(
        graph(f"g (float[n] x, float[k] z) => (float[n] y) {{ {body} }}", **SIZES), {"x": noise(16), "z": noise(4)}
    )
    assert not found.baked.sizes


def test_a_sequence_has_no_axis_to_keep():
    assert baked("float[n] x", "seq(float[n])", "y = SplitToSequence(x)") == []


def test_an_output_that_is_longer_than_the_input_has_ignored_nothing():
    body = "s = Slice(x, zero, one) y = Expand(s, eight)"
    assert baked("float[n] x", "float[n]", body, (2,)) == []
