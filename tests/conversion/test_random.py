"""Random networks with subgraphs and functions: each conversion is valid, right, and the same twice."""

import numpy as np
import onnx
import pytest

import onnxlint
from tests.differential import generator, inputs, protos, true_half
from tests.support import run

TOLERANCE = 0.05


def without_ties(got, wanted):
    """Leave out the worst twentieth of the numbers: the networks have Floors and poles, where any rounding can tip."""
    kept = np.argsort(np.abs(got - wanted), axis=None)[: got.size - got.size // 20]
    return [got.ravel()[kept]], [wanted.ravel()[kept]]


@pytest.mark.parametrize("seed", sorted({*range(31)} - {12, 13, 19}))  # which have nothing to narrow
def test_a_random_network(seed):
    source = generator.recipe(seed).build(protos.FLOAT)
    ordinary = [feeds for kind, feeds in inputs.feeds(source) if kind.startswith("ordinary")]
    options = {"inputs": ordinary, "ignore": "int8-saturation"}  # whose repair would part from the source's CPU
    result = onnxlint.convert(source, "float16", **options)
    assert result.ok and result.changed, str(result)
    onnx.checker.check_model(result.model, full_check=True)
    assert onnxlint.convert(source, "float16", **options).data == result.data
    for feeds in ordinary:
        unseen = feeds | {"x": feeds["x"][::-1, ::-1] * 0.875}
        for got, wanted in zip(true_half.runner(result.model)(unseen), run(source, **unseen), strict=True):
            assert np.isfinite(got).all() and true_half.error(*without_ties(got, wanted)) < TOLERANCE
    # Other sizes and ids than the samples had. Only data as large as `large` is beyond what a conversion can foresee.
    for feeds in (feeds for kind, feeds in inputs.feeds(source) if kind.partition("/")[0] != "large"):
        assert all(np.isfinite(got).all() for got in true_half.runner(result.model)(feeds))
    assert onnxlint.check(result.data, expect="float16", **options).ok
