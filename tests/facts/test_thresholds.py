"""Each threshold of what is known about a model, with a case on either side of it."""

import numpy as np
import pytest

from onnxlint.analysis.facts.rounding import CastEffect, classify_cast_effect
from onnxlint.ops.value_range import RangeFitsType, single_number_range
from tests.facts.test_ranges import SIZE, range_of, ranges
from tests.rules.cases import found, table
from tests.runtime.support import with_weights
from tests.support import half, model, typing_of

PEAKS = {
    "wide data": ("v = Identity(x)", 1e15),
    "a size": (f"{SIZE}  v = Identity(n)", 2**24),
    "a number of elements": ("v = Size(x)", 2**40),
    "a ratio of sizes": (f"{SIZE}  f = Cast<to = 1>(n)  v = Div(f, f)", 2**14),
    "a norm": ("one = Constant<value = float[1] {1}>()  v = LayerNormalization(x, one)", 2**8),
    "normal noise": ("v = RandomNormalLike(x)", 16),
}


@table(PEAKS)
def test_how_large_a_value_is_taken_to_get(case):
    assert range_of(case[0]).peak == case[1]


def test_a_subnormal_is_blurred_once_it_is_further_off_than_bfloat16():
    steps = (127.5, 128.5)  # each is half a step off
    assert [classify_cast_effect(count * 2.0**-24, "float16") for count in steps] == [
        CastEffect.BLURRED,
        CastEffect.ROUNDED,
    ]


def test_a_subnormal_fits_while_it_has_eight_digits():
    assert [single_number_range(2.0**-17 * factor).classify_fit_in_type("float16") for factor in (0.99, 1)] == [
        RangeFitsType.NO,
        RangeFitsType.YES,
    ]


@pytest.mark.parametrize(("count", "peak"), [(2**22, 1), (2**22 + 1, 65504)])
def test_a_large_float16_weight_is_taken_to_span_its_type(count, peak):
    proto = with_weights("g () => (float16[n] y) { y = Neg(w) }", w=np.ones(count, np.float16))
    assert ranges(proto)["w"].peak == peak


@pytest.mark.parametrize(("end", "is_scalar"), [(2**31 - 1, True), (2**31 - 2, False)])
def test_the_largest_int32_ends_a_slice_of_a_shape(end, is_scalar):
    text = f"g (float[] x) => (int64[n] y) {{ y = Shape<start = -1, end = {end}>(x) }}"
    typing = typing_of(model(text))
    assert typing.facts.is_scalar(typing.program.main.values["y"]) == is_scalar


def hazards(text):
    return [rule for rule, _ in found(text, extend_select="float16-hazard")]


@pytest.mark.parametrize(("peak", "rules"), [(1.41, []), (1.42, ["float16-hazard"])])
def test_a_sum_of_squares_is_taken_to_have_32768_terms(peak, rules):
    text = f"""g (float16[n] x) => (float16[n] y) <float16 k = {{{half(peak)}}}> {{
        t = Tanh(x)  u = Mul(t, k)  s = ReduceSumSquare(u)  r = Sqrt(s)  y = Div(u, r) }}"""
    assert hazards(text) == rules


@pytest.mark.parametrize(("rate", "rules"), [(4, []), (4.125, ["float16-hazard"])])
def test_an_angle_may_be_off_by_a_64th(rate, rules):
    text = f"""g () => (float16[8] y) <int64 a = {{0}}, int64 b = {{8}}, int64 c = {{1}}, float16 k = {{{half(rate)}}}> {{
        p = Range(a, b, c)  f = Cast<to = 10>(p)  t = Mul(f, k)  y = Sin(t) }}"""
    assert hazards(text) == rules


@pytest.mark.parametrize(("slot", "count"), [(3, 1), (4, 2)])
def test_a_wrong_annotation_explains_a_clash_among_the_first_four_operands(slot, count):
    text = f"""g (float[2] x, float16[2] h) => (float[n] y) <float16[2] t> {{
        t = Neg(x)  y = Concat<axis = 0>({"t, " * slot}h) }}"""
    assert len(found(text)) == count
