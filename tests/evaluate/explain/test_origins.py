import numpy as np
import pytest

from tests.evaluate.support import causes, graph, losing, measured


def found(body, x, outputs="float16[] y", sums=(), **constants):
    return measured(graph(f"g (float16[] x) => ({outputs}) {{ {body} }}", **constants), {"x": x}, sums=sums)


@pytest.mark.parametrize(
    ("body", "origins"),
    [
        pytest.param("s = Mul(x, x) d = Add(s, s) y = Sqrt(d)", ["s"], id="the first of a chain"),
        pytest.param(
            "s = Mul(x, x) r = Sqrt(s) t = Mul(r, r) n = Abs(t) y = Sqrt(n)", ["s", "t"], id="one behind another"
        ),
        pytest.param(
            "h = Mul(x, x) u = Tanh(h) s = Mul(x, x) r = Sqrt(s) y = Mul(r, u)", ["s"], id="beside a harmless one"
        ),
        pytest.param(
            "a = Mul(x, x) r = Sqrt(a) b = Pow(x, two) q = Sqrt(b) y = Min(r, q)",
            ["a", "b"],
            id="harmful only together",
        ),
        pytest.param(
            "h = Mul(x, x) u = Tanh(h) a = Mul(x, x) n = Mul(a, tiny) y = Mul(n, u)", ["a"], id="scaled down afterwards"
        ),
    ],
)
def test_an_overflow_is_an_origin_if_it_follows_from_no_other_and_does_harm(body, origins):
    result = found(body, [300], two=2.0, tiny=1e-3)
    assert causes(result) == dict.fromkeys(origins, "OVERFLOW")
    assert {(origin.peak, origin.siblings, origin.is_inner_sum, origin.effect.failed) for origin in result.origins} == {
        (90_000, 0, False, True)
    }


def test_an_overflow_that_float32_puts_right_is_no_origin():
    """The smaller of the two is chosen, so infinity for `a` alone changes nothing."""
    body = "a = Mul(x, x) w = Cast<to = 1>(x) e = Mul(w, w) g = Cast<to = 1>(a) m = Min(g, e) h = Cast<to = 10>(m) y = Sqrt(h)"
    assert causes(found(body, [300])) == {"h": "OVERFLOW"}


def test_a_harmless_overflow_is_no_origin_beside_a_rounding():
    body = "a = Mul(x, x) h = Tanh(a) s = Add(h, big) y = Sub(s, big)"
    assert causes(found(body, [300], big=4096.0)) == {"s": "ROUNDING"}


def test_an_overflow_that_does_harm_only_with_those_that_follow_it_is_an_origin_too():
    """With only `a` or `b` rounded, the minimum is exact. `idle` leads only to what `h` explains."""
    body = """a = Mul(x, x)  b = Mul(z, z)  m = Min(a, b)  r = Sqrt(m)  h = Pow(x, two)  q = Sqrt(h)
        idle = Mul(x, z)  c = Max(idle, h)  t = Tanh(c)  y = Sum(r, q, t)"""
    assert causes(found(f"z = Neg(x) {body}", [300], two=2.0)).keys() == {"a", "b", "h"}


def test_in_a_loops_state_the_earliest_overflow_counts():
    loop = "s = Loop(trips, , x) <body = b (int64 i, bool c, float16[1] old) => (bool d, float16[1] new) { d = Identity(c) h = Add(old, x) new = Abs(h) }>"
    assert causes(found(f"{loop} y = Sqrt(s)", [30_000], trips=3)) == {"h": "OVERFLOW"}


@pytest.mark.parametrize(
    ("x", "sums", "origins"),
    [
        ([300] * 2, [], []),
        ([300] * 2, ["ReduceL2"], [(True, 180_000)]),
        ([60_000] * 2, ["ReduceL2"], [(False, 84_853)]),
    ],
)
def test_the_sum_inside_a_targets_kernel_is_blamed_only_where_the_result_would_fit(x, sums, origins):
    result = found("n = ReduceL2(x) y = Sqrt(n)", x, sums=sums)
    assert [(origin.is_inner_sum, round(origin.peak)) for origin in result.origins] == origins


def test_a_kernel_that_sums_in_float32_is_no_origin_beside_a_real_one():
    assert causes(found("n = ReduceL2(x) s = Mul(n, n) y = Sqrt(s)", [300, 300])) == {"s": "OVERFLOW"}


def test_a_kernel_that_stalls_is_a_rounding_of_its_inner_sum():
    (origin,) = found("y = CumSum(x, axis)", np.ones(4000), sums=["CumSum"], axis=0).origins
    assert (origin.damage.name, origin.is_inner_sum) == ("ROUNDING", True)


@pytest.mark.parametrize("body", ["s@ = Mul(x, x) r@ = Sqrt(s@)", "s@ = Add(x, big) d@ = Sub(s@, big) r@ = Tanh(d@)"])
@pytest.mark.parametrize(("count", "siblings"), [(3, [0] * 3), (33, [32])])
def test_many_like_places_are_layers_and_judged_together(body, count, siblings):
    layers = " ".join(body.replace("@", str(n)) for n in range(count))
    joined = f"y = Concat<axis = 0>({', '.join(f'r{n}' for n in range(count))})"
    origins = found(f"{layers} {joined}", [300 if "Mul" in body else 0.5], big=2048.0).origins
    assert origins[0].value.name == "s0" and {origin.siblings for origin in origins} == set(siblings)


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ((0.2, 0.046), {"sum0": "ROUNDING"}),
        ((0.2, 0.054), {"sum0": "ROUNDING", "sum1": "ROUNDING"}),
        ((0.027, 0.027), {"sum1": "ROUNDING"}),
        ((0.023,) * 4, {"sum2": "SPREAD"}),
    ],
)
def test_a_rounding_is_an_origin_if_it_loses_much_alone(losses, expected):
    assert causes(losing(*(("Add", loss) for loss in losses))) == expected
