"""A quantiser magnifies any rounding into new quantisation noise, which is no harm of the 16 bits."""

import numpy as np

import onnxlint
from tests.measure.models import NOISE, norm
from tests.runtime.support import with_weights


def quantized_layer(source, result):
    return f"""{result}_wide = Cast<to = 1>({source})
        {result}_q, {result}_scale, {result}_zero = DynamicQuantizeLinear({result}_wide)
        {result}_back = DequantizeLinear({result}_q, {result}_scale, {result}_zero)
        {result} = Cast<to = 10>({result}_back)"""


def quantized(before):
    """One outlier makes the steps coarse for all other numbers, and it is sliced off again afterwards."""
    text = f"""g (float16[N, 8] x) => (float16[N, 8] y) {{ {before}
        all = Concat<axis = 0>(h, outlier)  {quantized_layer("all", "q")}  y = Slice(q, zero, last) }}"""
    constants = {"outlier": np.full((1, 8), 255), "big": 2000, "step": 1.0005}
    halves = {name: np.asarray(numbers, np.float16) for name, numbers in constants.items()}
    return with_weights(text, 18, zero=np.array([0]), last=np.array([-1]), **halves)


def found(model, x):
    return [(finding.rule, finding.origin) for finding in onnxlint.check(model, inputs={"x": x}).findings]


def test_steps_that_tip_over_are_no_finding():
    """Each product is rounded to halfway between two steps."""
    halfway = np.arange(32).reshape(4, 8) % 4 + 0.5
    result = onnxlint.check(quantized("h = Mul(x, step)"), inputs={"x": halfway / np.float16(1.0005)})
    assert result.ok and "counting redrawn quantisation noise, the error is 30%" in str(result)


def test_an_overflow_before_a_quantiser_is_found():
    assert found(quantized(norm("x", "h")), 300 * NOISE) == [("float16-overflow", "h_square")]


def test_lost_digits_before_a_quantiser_are_found():
    model = quantized("s = Add(x, big)  d = Sub(s, big)  h = Mul(d, big)")
    assert found(model, NOISE) == [("precision-loss", "s")]
