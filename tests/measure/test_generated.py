"""What generated inputs bring out beyond noise."""

import numpy as np
import pytest

import onnxlint
from tests.runtime.support import with_weights


def found(body, length, **constants):
    text = f"g (float16[1, 1, {length}] x) => (float16[1, 1, {length}] y) {{ h = Conv(x, w)  {body} }}"
    halves = {name: np.float16(number) for name, number in constants.items()}
    result = onnxlint.check(with_weights(text, 18, w=np.ones((1, 1, 1), np.float16), **halves), measure=True)
    return [(finding.rule, finding.origin) for finding in result.findings]


# Only where the signal is exactly zero does `quiet` pass 256.
PEAKS_ON_SILENCE = "a = Abs(h)  s = Sign(a)  off = Sub(one, s)  quiet = Mul(off, gain)  square = Mul(quiet, quiet)  r = Sqrt(square)  y = Add(r, h)"


@pytest.mark.parametrize("length", [32, 2000])
def test_an_overflow_on_silence_is_found(length):
    assert found(PEAKS_ON_SILENCE, length, one=1, gain=300) == [("float16-overflow", "square")]


def test_a_short_axis_is_not_padded():
    assert found(PEAKS_ON_SILENCE, 31, one=1, gain=300) == []


def test_a_model_that_was_not_made_for_silence_is_measured_without():
    assert found("a = Abs(h)  y = Div(h, a)", 2000) == []


def test_two_switches_are_also_set_against_each_other():
    text = """g (float16[8] x, bool a, bool b) => (float16[8] y) { differ = Xor(a, b)  y = If(differ) <
        then_branch = t () => (float16[8] r) { large = Mul(x, gain)  square = Mul(large, large)  r = Sqrt(square) },
        else_branch = e () => (float16[8] n) { n = Neg(x) }> }"""
    result = onnxlint.check(with_weights(text, 18, gain=np.float16(1000)), measure=True)
    assert [finding.origin for finding in result.findings] == ["square"]


@pytest.mark.parametrize(("rows", "token"), [(30_000, 101), (30_000, 102), (30_000, 29_999), (1000, 999)])
def test_an_overflow_on_a_special_token_is_found(rows, token):
    table = np.ones((rows, 1), np.float16)
    table[token] = 300
    text = (
        "g (int64[1, N] ids) => (float16[1, N, 1] y) { e = Gather(table, ids)  square = Mul(e, e)  y = Sqrt(square) }"
    )
    result = onnxlint.check(with_weights(text, 18, table=table), measure=True)
    assert [finding.origin for finding in result.findings] == ["square"]
