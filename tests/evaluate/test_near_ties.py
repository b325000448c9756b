import numpy as np
import pytest

from onnxlint.evaluate.near_ties import DiscreteChoices
from tests.evaluate.support import INF, NAN, graph, names, outputs, value


def decisions_of(body):
    typing = graph(f"g (float[n] x, int64[n] i) => (float[n] s) {{ s = Neg(x) t = Abs(x) {body} }}", one=1.0, k=[1])
    return DiscreteChoices(typing, typing.program.main.nodes), typing


def is_near_tie(body, old, new):
    decisions, typing = decisions_of(body)
    return decisions.is_near_tie(value(typing, "c"), outputs(**old), outputs(**new), 0.125)


@pytest.mark.parametrize(
    ("body", "watched"),
    [
        ("c = Greater(s, one)", ["c", "s"]),
        ("c = Greater(s, t)", ["c", "s", "t"]),
        ("v, c = TopK(s, k)", ["c", "s"]),
        ('v, "" = TopK(s, k)', []),
        ("c = Greater(x, one)", []),
        ("j = Neg(i) c = Greater(j, k)", []),
        ("c = Add(s, t)", []),
    ],
)
def test_a_decision_turns_computed_floats_into_a_choice(body, watched):
    assert names(decisions_of(body)[0].choices_and_operands) == watched


@pytest.mark.parametrize(
    ("expected", "flipped"),
    [({"c": [NAN, 1.0], "s": [0.0]}, []), ({"c": [NAN, 2.0], "s": [0.0]}, ["c"]), ({"c": [NAN, 2.0]}, [])],
)
def test_a_choice_has_flipped_if_it_differs_and_the_baseline_has_its_operands(expected, flipped):
    decisions, _ = decisions_of("c = Floor(s)")
    assert names(decisions.flipped_choices(outputs(**expected), outputs(c=[NAN, 1.0], s=[1.0]))) == flipped


@pytest.mark.parametrize(
    ("old", "new", "is_tie"),
    [
        pytest.param([0.5, 2.5], [0.625, 2.625], True, id="within the tolerance of the spread"),
        pytest.param([0.5, 2.5], [0.65, 2.65], False, id="past it"),
        pytest.param([100.5, 102.5], [100.65, 102.65], False, id="an offset decides nothing"),
        pytest.param([-0.5], [-0.55], True, id="one number, within the tolerance of its size"),
        pytest.param([-0.5], [-0.6], False, id="one number, past it"),
        pytest.param([0.0, 2.0], [0.0, 2.0], False, id="whole numbers"),
        pytest.param([0.0, 2.5], [0.0, 2.5], True, id="some whole numbers"),
        pytest.param([0.5, 2.5], [0.5, 2.5, 1], False, id="another shape"),
        pytest.param([-INF, 0.5, 2.5], [-INF, 0.5, 2.55], True, id="a mask in both"),
        pytest.param([0.5, 2.5], [0.5, INF], False, id="an overflow"),
        pytest.param([INF, 0.5], [1.0, 0.5], False, id="an infinity that is gone"),
    ],
)
def test_a_tie_is_near_if_the_scores_are_right(old, new, is_tie):
    assert is_near_tie("c = ArgMax(s)", {"s": old, "c": [0]}, {"s": new, "c": [1]}) == is_tie


@pytest.mark.parametrize(("t", "is_tie"), [(1.0, True), (2.0, False), (INF, False)])
def test_every_operand_has_to_be_right_and_only_one_a_fraction(t, is_tie):
    old, new = {"s": [0.5], "t": [1.0], "c": [True]}, {"s": [0.5], "t": [t], "c": [False]}
    assert is_near_tie("c = Greater(s, t)", old, new) == is_tie


@pytest.mark.parametrize(("t", "is_tie"), [(-INF, True), (0.0, False)])
def test_an_operand_of_only_infinities_is_right_if_it_keeps_them(t, is_tie):
    old, new = {"s": [0.5], "t": [-INF], "c": [True]}, {"s": [0.5], "t": [t], "c": [False]}
    assert is_near_tie("c = Greater(s, t)", old, new) == is_tie


def boxes(count):
    return np.arange(3 * count).reshape(count, 3)


@pytest.mark.parametrize(
    ("node", "old", "new", "is_tie"),
    [
        ("c = ArgMax(s)", [0] * 20, [5] * 2 + [0] * 18, True),
        ("c = ArgMax(s)", [0] * 20, [5] * 3 + [0] * 17, False),
        ("c = ArgMax(s)", [0], [0, 0], False),
        ("v, c = TopK(s, k)", [0, 1, 2], [2, 0, 1], True),
        ("v, c = TopK(s, k)", [0, 1, 2], [0, 1], False),
        ("c = NonMaxSuppression(s, s)", boxes(20), boxes(18), True),
        ("c = NonMaxSuppression(s, s)", boxes(20), boxes(17), False),
        ("c = NonMaxSuppression(s, s)", boxes(2), boxes(3)[::-1], True),
        ("c = Floor(s)", [0.0, 0.0], [1.0, 0.0], True),
        ("c = Floor(s)", [4.0, 0.0], [5.0, 0.0], True),
        ("c = Floor(s)", [0.0, 0.0], [2.0, 0.0], False),
        ("c = Floor(s)", [0.0, 0.0], [0.0, 0.0, 0.0], False),
    ],
)
def test_only_a_few_choices_may_tip_over(node, old, new, is_tie):
    assert is_near_tie(node, {"s": [0.5], "c": old}, {"s": [0.5], "c": new}) == is_tie
