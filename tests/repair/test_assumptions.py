"""Repairs of models that break a guess which the analysis could make. The plan alone must get them right."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import onnxlint
from tests.differential import true_half
from tests.repair.checks import fixed, outline
from tests.repair.test_right_numbers import nothing_runs  # noqa: F401
from tests.rules.cases import found, only, table
from tests.support import half, model, run

pytestmark = pytest.mark.usefixtures("nothing_runs")
MASKING = "k = Cast<to = 10>(keep)  off = Sub(one, k)  m = Mul(off, low)  s = Add(x, m)  p = Softmax(s)"
NUMBERS = f"float16 one = {{{half(1)}}}, float16 low = {{{half(-10000)}}}, float16 hour = {{{half(3600)}}}"
SKIPPED = "square = Mul(row, row)  mean = ReduceMean<keepdims = 0>(square)"
RIGHT = {
    "ids that are their own mask": (
        f"""g (int64[2] gaps, float16[2] x) => (float16[2] y, float16[2] p) <{NUMBERS}> {{
        keep = Cast<to = 9>(gaps)  {MASKING}  seconds = Cast<to = 1>(gaps)  y = Div(seconds, hour) }}""",
        {"gaps": [86_400, 0], "x": [1, 2]},
        [24, 0],
    ),
    "a mask beside other numbers": (
        f"""g (int64[4] both, float16[2] x) => (float16[2] y, float16[2] p) <{NUMBERS}> {{
        keep, gaps = Split<num_outputs = 2>(both)  {MASKING}  seconds = Cast<to = 1>(gaps)  y = Div(seconds, hour) }}""",
        {"both": [1, 0, 86_400, 0], "x": [1, 2]},
        [24, 0],
    ),
    "an empty cache": (
        f"""g (float16[n] past) => (float16 y) <{NUMBERS}, int64 unit = {{1}}, int64 day = {{86400}}> {{
        n = Size(past)  has = Min(n, unit)  first = Sub(unit, has)  t = Mul(first, day)  f = Cast<to = 1>(t)  y = Div(f, hour) }}""",
        {"past": []},
        24,
    ),
    "a body that a converter skipped": (
        f"""g (float16[1, 2] x) => (float16 y) <float16 start = {{0}}> {{ total = Scan(start, x) <num_scan_inputs = 1,
        body = step (float old, float[2] row) => (float new) {{ {SKIPPED}  new = Add(old, mean) }}>  y = Sqrt(total) }}""",
        {"x": [[300, 300]]},
        300,
    ),
    "a branch that it skipped": (
        f"""g (float16[2] row, bool c) => (float16 y) {{ y = If(c) <
        then_branch = t () => (float a) {{ {SKIPPED}  a = Sqrt(mean) }},
        else_branch = e () => (float b) {{ b = ReduceMax<keepdims = 0>(row) }}> }}""",
        {"row": [300, 300], "c": True},
        300,
    ),
}


@table(RIGHT)
def test_the_repair_is_right_in_true_float16(case):
    text, feeds, right = case
    result = true_half.runner(fixed(text))({name: np.array(numbers) for name, numbers in feeds.items()})[0]
    np.testing.assert_allclose(result, right, rtol=2e-3)


def test_a_product_of_ids_that_are_their_own_mask_may_not_fit_int32():
    text = f"""g (int64[2] gaps, float16[2] x) => (int64[2] y, float16[2] p) <{NUMBERS}, int64 milli = {{1000}}> {{
        keep = Cast<to = 9>(gaps)  {MASKING}  y = Mul(gaps, milli) }}"""
    result = onnxlint.fix(model(text), target="ort-webgpu").model
    assert run(result, gaps=[10**7, 0], x=[1, 2])[0].tolist() == [10**10, 0]


@pytest.mark.parametrize(("step", "fix"), [("Cast<to = 7>", "unsafe"), ("Floor", "unsafe"), ("Tanh", "safe")])
def test_a_step_behind_the_narrowing_cast_makes_an_upcast_matter(step, fix):
    text = f"""g (float16[n] x) => ({"int64" if "Cast" in step else "float16"}[n] y) <float k = {{0.1}}> {{
        w = Cast<to = 1>(x)  s = Mul(w, k)  t = Cast<to = 10>(s)  y = {step}(t) }}"""
    assert only(text).fix == fix


def test_an_upcast_of_a_timestep_is_meant():
    text = """g (float16[1] t) => (float[2] y) <float scale = {1000}, float[2] rates = {1, 0.1}> {
        w = Cast<to = 1>(t)  s = Mul(w, scale)  h = Cast<to = 10>(rates)  r = Cast<to = 1>(h)  a = Mul(s, r)  y = Sin(a) }"""
    assert "scalar-upcast" not in dict(found(text))


def test_a_float64_that_is_only_moved_to_a_float32_output_is_narrowed_first():
    text = (
        """g (float[2] x, double[2] d) => (float[4] y) <float[2] c> { c = Identity(d)  y = Concat<axis = 0>(c, x) }"""
    )
    assert "Concat:float" in outline(fixed(text)).split()


@pytest.mark.parametrize("source", ["ConstantOfShape<value = bfloat16[1] {16256}>(s)", "EyeLike<dtype = 16>(x)"])
def test_a_type_that_an_op_cannot_give_is_cast_from_float32(source):
    text = (
        f"g (float[1, 1] x) => (float[1, 1] y) {{ s = Shape(x)  b = {source}  t = Transpose(b)  y = Cast<to = 1>(t) }}"
    )
    result = fixed(model(text, 15), loads=False)
    assert ReferenceEvaluator(result).run(None, {"x": np.float32([[5]])})[0].tolist() == [[1]]


def test_an_upcast_in_a_norm_that_has_already_rounded_its_squares_is_dropped():
    text = """g (float16[2, 2] x) => (float16[2, 2] y) <int64[1] last = {-1}, float floor = {0.125}> {
        s = Mul(x, x)  t = ReduceSum(s, last)  r = Sqrt(t)  w = Cast<to = 1>(r)  m = Max(w, floor)
        d = Cast<to = 10>(m)  y = Div(x, d) }"""
    assert "Max:float16" in outline(fixed(text)).split()
