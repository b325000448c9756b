import numpy as np
import pytest

from tests.evaluate.support import NAN, graph, ran

ALWAYS = "z = Sub(x, x) r = Div(z, z) y = Neg(r)"
ANY, SAMPLE = "on every kind of input that was tried", "on the sample <inputs 1>"


def text(body, ports="float[4] x"):
    return f"g ({ports}) => (float[] y) {{ {body} }}"


def nan(body, *samples, ports="float[4] x", other=None, **constants):
    found = ran(graph(text(body, ports), **constants), *samples, other=other and text(other, ports)).nan
    return found and (found.origin.name, found.where)


@pytest.mark.parametrize(
    ("x", "expected"),
    [([1, 1, 1, 1], None), ([-1, 1, 1, 1], ("y", SAMPLE)), ([NAN, 1, 1, 1], None), ([NAN, -1, 1, 1], ("y", SAMPLE))],
)
def test_nan_on_a_sample_counts_unless_it_is_the_samples_own(x, expected):
    assert nan("y = Sqrt(x)", {"x": x}) == expected


def test_a_later_sample_counts_too():
    assert nan("y = Sqrt(x)", {"x": [1] * 4}, {"x": [-1] * 4}) == ("y", "on the sample <inputs 2>")


def test_a_sample_that_was_completed_proves_nothing_alone():
    arguments = {"ports": "float[4] x, float[1] gain"}
    assert nan(ALWAYS, {"gain": [1]}, **arguments) is None
    assert nan(ALWAYS, {"gain": [1]}, other="y = Neg(x)", **arguments) == (
        "r",
        "on inputs for which the other gives none",
    )


@pytest.mark.parametrize(
    ("other", "is_found"),
    [("y = Neg(x)", True), (ALWAYS, False), ("t = Constant<value_ints = [3]>() y = Reshape(x, t)", False)],
)
def test_nan_counts_where_another_version_runs_and_gives_none(other, is_found):
    assert bool(nan("h = Sub(x, ten) y = Sqrt(h)", other=other, ten=10.0)) == is_found


@pytest.mark.parametrize(
    ("low", "high", "is_fault"),
    [(1, 2, False), (-1, 0, False), (1000, 2000, False), (3, 900, True), (2100, 9000, True)],
)
def test_nan_is_a_fault_unless_some_usual_range_of_numbers_avoids_it(low, high, is_fault):
    body = "a = Sub(x, low) b = Sub(high, x) m = Min(a, b) y = Sqrt(m)"
    assert nan(body, ports="float[50] x", low=float(low), high=float(high)) == (("y", ANY) if is_fault else None)


@pytest.mark.parametrize("order", ["a, b", "b, a"])
def test_one_input_may_have_to_be_larger_than_another(order):
    assert nan(f"d = Sub({order}) y = Sqrt(d)", ports="float[50] a, float[50] b") is None


def test_so_may_other_ids():
    body = "g = Gather(table, i) z = Sub(x, x) s = Add(z, g) y = Sqrt(s)"
    for first_sound in range(2):
        assert (
            nan(
                body,
                ports="float[4] x, int64[1] i",
                table=np.float32([-1, -1]) + 2 * np.eye(2, dtype="f4")[first_sound],
            )
            is None
        )


def test_the_other_side_of_a_flag_may_avoid_it():
    assert nan("z = Sub(x, x) r = Div(z, z) y = Where(flag, r, x)", ports="float[4] x, bool flag") is None


def test_a_model_that_takes_only_its_traced_size_is_tried_on_other_numbers_too():
    assert nan("r = Reshape(x, t) z = Sub(r, r) y = Div(z, z)", ports="float[n] x", t=[37]) == ("y", ANY)


def test_another_size_may_avoid_it():
    assert nan("m = ReduceMean(x) d = Sub(x, m) y = Div(d, d)", ports="float[b, 1] x") is None


def test_ids_and_sequences_are_left_as_they_are_drawn():
    ports = "float[4] x, int64[1] i, seq(float[1]) s"
    assert nan("g = Gather(x, i) z = Sub(g, g) y = Div(z, z)", ports=ports) == ("y", ANY)
    assert nan(ALWAYS, {"x": [1] * 4, "i": [0], "s": [[1], [2]]}, ports=ports) == ("r", SAMPLE)


def test_the_origin_is_the_first_value_with_nan_on_all_inputs():
    assert nan("a = Sqrt(x) n = Shape(a) e = Expand(a, n) z = Sub(x, x) r = Div(z, z) y = Add(e, r)") == ("r", ANY)


@pytest.mark.parametrize(
    ("body", "constant", "is_fault"),
    [
        ("y = Concat<axis = 0>(x, c)", [NAN], False),
        ("y = Concat<axis = 0>(x, c)", [NAN, NAN], True),
        ("y = Add(x, c)", [NAN], True),
        ("k = Concat<axis = 0>(c, one) y = Add(x, k)", [NAN], False),
        ("k = Concat<axis = 0>(c, more) y = Neg(k)", [NAN], False),
        ("y = Constant<value_float = nan>()", [1.0], False),
        ("y = Concat<axis = 0>(more, c)", [NAN], False),
        ("z = Sub(x, x) r = Div(z, z) y = Where(yes, r, c)", [1.0], True),
        ("y = Concat<axis = 0>(c, one)", [NAN, NAN], True),
        ("y = Div(c, c)", [0.0], True),
    ],
)
def test_a_single_stored_nan_that_is_copied_into_place_is_a_marker(body, constant, is_fault):
    assert bool(nan(body, ports="float[2] x", c=constant, one=[1.0], more=np.ones(3, "f4"), yes=True)) == is_fault
