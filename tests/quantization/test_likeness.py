"""The cosine and the share of top choices, on outputs that are written out."""

import numpy as np
import pytest

from onnxlint.evaluate.judge.verdict import OutputPair
from onnxlint.quantization.likeness import lowest_cosine_similarity, lowest_top1_agreement
from tests.runtime.support import typed

SCORES = np.float32([[1, 0], [0, 1], [2, 1], [1, 3]])


def pair(**outputs):
    """Each output is its expected and its actual numbers."""
    return OutputPair(None, *({name: [np.asarray(both[side])] for name, both in outputs.items()} for side in (0, 1)))


def top_choices(nodes, expected, actual):
    text = f"g (float[4, 2] x) => (float[4, 2] y) <float[2, 2] w = {{1, 0, 0, 1}}, float k = {{2}}> {{ {nodes} }}"
    return lowest_top1_agreement(typed(text).facts, [pair(y=(expected, actual))], ["y"])


@pytest.mark.parametrize(
    ("expected", "actual", "cosine"),
    [
        ([3.0, 4.0], [8.0, 6.0], 0.96),
        ([3.0, 4.0, -np.inf], [4.0, 3.0, -np.inf], 0.96),
        ([3.0, 4.0], [0.0, 0.0], None),
        ([3.0, 4.0], [3.0], None),
        ([3, 4], [4, 3], None),
        ([], [], None),
    ],
)
def test_only_floats_of_one_shape_have_a_cosine(expected, actual, cosine):
    assert lowest_cosine_similarity([pair(y=(expected, actual))], ["y"]) == pytest.approx(cosine)


def test_the_cosine_is_that_of_the_worst_output_over_all_cases():
    pairs = [pair(good=([1.0], [2.0]), bad=([old], [new])) for old, new in ((3.0, 4.0), (4.0, 3.0))]
    assert lowest_cosine_similarity(pairs, ["good", "bad"]) == pytest.approx(0.96)


@pytest.mark.parametrize(
    ("nodes", "holds_scores"),
    [
        ("y = Softmax(x)", True),
        ("h = MatMul(x, w)  y = Add(k, h)", True),
        ("h = MatMul(x, w)  s = Mul(k, h)  y = Identity(s)", True),
        ("h = MatMul(x, w)  y = Add(h, x)", False),
        ("h = MatMul(x, w)  y = Pow(h, k)", False),
        ("y = Conv(x, w)", False),
        ("y = Identity(x)", False),
    ],
)
def test_only_the_result_of_a_softmax_or_a_last_layer_has_top_choices(nodes, holds_scores):
    assert top_choices(nodes, SCORES, SCORES) == (1 if holds_scores else None)


@pytest.mark.parametrize(
    ("expected", "actual", "share"),
    [
        (SCORES, SCORES * [2, 1.0], 1),
        (SCORES, SCORES * [4, 1.0], 0.75),
        (SCORES * [[1], [1], [0], [0.0]], SCORES * [1, -1.0], 0.5),
        (SCORES[:, :1], SCORES[:, :1], None),
        (1.0, 1.0, None),
    ],
)
def test_top_choices_are_counted_in_the_rows_that_have_a_choice(expected, actual, share):
    assert top_choices("y = Softmax(x)", expected, actual) == share


def test_the_share_of_top_choices_is_that_of_the_worst_output():
    facts = typed("g (float[4, 2] x) => (float[4, 2] a, float[4, 2] b) { a = Softmax(x)  b = Softmax(x) }").facts
    assert lowest_top1_agreement(facts, [pair(a=(SCORES, SCORES), b=(SCORES, -SCORES))], ["a", "b"]) == 0
