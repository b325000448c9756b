"""The harness itself is sound. Nothing here depends on what onnxlint does."""

import numpy as np
import onnx
import pytest

from tests.differential import cases, computing, generator, inputs, judge, metamorphic, protos, true_half
from tests.differential.cast_up import cast_up
from tests.differential.idioms import IDIOMS
from tests.differential.transforms import TRANSFORMS
from tests.support import model

SEEDS = range(60)

_SQUARE = "s = Mul(a, a)  b = Div(s, a)"
_HEAD = "g (float16[1] x) => (float16[1] y) <bool yes = {1}, int64 once = {1}, float16[1] one = {15360}>"
OVERFLOWS = {
    "main": f"{_HEAD} {{ a = Identity(x)  {_SQUARE}  y = Identity(b) }}",
    "casts": f"{_HEAD} {{ a = Cast<to = 1>(x)  s = Mul(a, a)  h = Cast<to = 10>(s)  w = Cast<to = 1>(h)  b = Div(w, a)  y = Cast<to = 10>(b) }}",
    "if": f"{_HEAD} {{ a = Identity(x)  y = If(yes) <then_branch = t () => (float16[1] b) {{ {_SQUARE} }}, else_branch = e () => (float16[1] c) {{ c = Neg(a) }}> }}",
    "loop": f"{_HEAD} {{ y = Loop(once, yes, x) <body = l (int64 i, bool c, float16[1] a) => (bool d, float16[1] b) {{ d = Identity(c)  {_SQUARE} }}> }}",
    "scan": f"{_HEAD} {{ y = Scan(x, one) <num_scan_inputs = 1, body = l (float16[1] a, float16 r) => (float16[1] b) {{ {_SQUARE} }}> }}",
    "function": f'{_HEAD} {{ y = local.F(x) }} <domain: "local", opset_import: ["": 18]> F (a) => (b) {{ {_SQUARE} }}',
}


def ordinary_outputs(proto):
    return true_half.runner(proto)(next(inputs.feeds(proto))[1])


@pytest.mark.parametrize("place", OVERFLOWS)
def test_the_oracle_overflows_where_float16_does(place):
    run = true_half.runner(model(OVERFLOWS[place]))
    assert [run({"x": [x]})[0][0] for x in (200, 300)] == [200, np.inf]


def test_the_oracle_rounds_a_running_sum_at_each_step():
    text = """g (float16[N] x) => (float16 y) <float16 zero = {0}> {
        y = Scan(zero, x) <num_scan_inputs = 1, body = l (float16 a, float16 r) => (float16 b) { b = Add(a, r) }> }"""
    assert true_half.runner(model(text))({"x": np.ones(3000)}) == [2048]


def test_casting_up_stays_wide_until_the_output():
    text = "g (float16[1] x) => (float16[1] y) <float k = {1000}> { [m] a = Mul(x, k)  [r] y = Sqrt(a) }"
    repaired = cast_up(model(text))
    assert computing.arithmetic_types(repaired) == {"m": ("float",), "r": ("float",)}
    assert true_half.runner(repaired)({"x": [1000]})[0] == 1000


def test_an_output_that_is_not_finite_is_far_off():
    exact = [np.array([3.0, 4.0])]
    assert true_half.error([np.array([3.0, 4.5])], exact) == pytest.approx(0.1)
    assert true_half.error([np.array([3.0, np.nan])], exact) == np.inf


def test_the_seeds_reach_every_idiom_and_place():
    used = {part for seed in SEEDS for idiom in generator.recipe(seed).idioms for part in idiom.split("/")}
    assert used == {*IDIOMS, "If", "Loop", "Scan", "function"}


@pytest.mark.parametrize("seed", SEEDS)
def test_unbroken_graphs_and_cast_up_repairs_are_valid(seed):
    case = cases.case(seed)
    assert case == cases.case(seed)
    for proto in (case.source, case.unbroken, cast_up(case.broken)):
        onnx.checker.check_model(proto, full_check=True)
        assert judge.load_failure(proto) is None
    assert all(np.isfinite(output).all() for output in ordinary_outputs(case.source))
    assert cast_up(case.unbroken) == protos.inlined(case.unbroken)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_keep_the_meaning(transform):
    changed = 0
    for case in map(cases.case, SEEDS[:15]):
        valid = case._replace(broken=case.source)
        other = metamorphic.transformed(valid, transform)
        changed += other != case.source
        onnx.checker.check_model(other, full_check=True)
        assert computing.arithmetic_types(other) == computing.arithmetic_types(case.source)
        assert true_half.error(ordinary_outputs(other), ordinary_outputs(case.source)) < 1e-4
    assert changed >= 10
