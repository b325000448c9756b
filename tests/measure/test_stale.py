"""A tolerance is for rounding. It excuses no variant of another checkpoint, and fails none that was only optimised."""

import numpy as np
import pytest

import onnxlint
from tests.runtime.support import with_weights

RANDOM = np.random.default_rng(3)
W, OTHER = RANDOM.standard_normal((2, 64, 64)).astype(np.float32) / 8
SAMPLE = {"x": RANDOM.standard_normal((8, 64)).astype(np.float32)}
PORTS = "g (float[8, 64] x) => (float[8, N] y)"


def source(w):
    return with_weights(f"{PORTS} {{ y = MatMul(x, w) }}", w=w)


def in_float16(w):
    return onnxlint.convert(source(w), "float16", inputs=SAMPLE).model


def in_int8(w, factors=1):
    """The `factors` are folded into the weights, and undone after them."""
    scale = np.abs(w * factors).max() / 127
    text = f"{PORTS} {{ w = DequantizeLinear(q, scale)  h = MatMul(x, w)  y = Div(h, factors) }}"
    integers = np.rint(w * factors / scale).astype(np.int8)
    return with_weights(text, q=integers, scale=np.float32(scale), factors=np.float32(factors))


def rules(variant, reference):
    return [finding.rule for finding in onnxlint.check(variant, reference=reference, inputs=SAMPLE).findings]


@pytest.mark.parametrize(("made", "moved"), [(in_float16, 0.02), (in_int8, 0.15)])
def test_a_source_that_was_trained_a_little_more(made, moved):
    assert rules(made(W), source(W)) == []
    assert rules(made(W), source(W + moved * OTHER)) == ["reference-mismatch"]


@pytest.mark.parametrize(("moved", "expected"), [(0.003, ["reference-mismatch"]), (0.00001, [])])
def test_weights_that_moved_less_than_the_outputs_show(moved, expected):
    assert rules(in_float16(W), source(W + moved * OTHER * np.abs(W) * 8)) == expected


def test_weights_that_an_optimiser_has_rescaled():
    factors = np.geomspace(1, 60, 64)[RANDOM.permutation(64)]
    result = onnxlint.check(in_int8(W, factors), reference=source(W), inputs=SAMPLE)
    assert result.ok and result.measured["error_before"] > 0.1


@pytest.mark.parametrize("made", [in_float16, in_int8])
def test_another_number_of_classes(made):
    [finding] = onnxlint.check(made(W), reference=source(W[:, :10]), inputs=SAMPLE).findings
    assert finding.rule == "reference-mismatch" and "`y` has the shape [8, 64] in place of [8, 10]" in finding.message


def test_another_bias_is_a_mismatch_though_the_outputs_stay_within_the_tolerance():
    text = f"{PORTS} {{ h = MatMul(x, w)  y = Add(h, bias) }}"
    old, new = (with_weights(text, w=W, bias=row / 8) for row in OTHER[:2])
    variant = onnxlint.convert(old, "float16", inputs=SAMPLE).model
    assert (rules(variant, old), rules(variant, new)) == ([], ["reference-mismatch"])
