"""The generated networks are valid, seeded and well-conditioned, so a wrong conversion is the converter's fault."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.conversion.realistic.cases import FAMILIES, case, family_of
from tests.differential.true_half import error
from tests.support import session

SEEDS = range(2 * len(FAMILIES))


def shaken(array, share):
    if array.dtype != "f4":
        return array
    return (array * np.random.default_rng(0).uniform(1 - share, 1 + share, array.shape)).astype("f4")


def with_shaken_weights(model, share):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in model.graph.initializer:
        if tensor.dims:  # an exponent or the step of a Range is exact
            tensor.CopyFrom(numpy_helper.from_array(shaken(numpy_helper.to_array(tensor), share), tensor.name))
    return model


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"{family_of(seed)} {seed}")
def test_a_case_is_sound(seed):
    made = case(seed)
    onnx.checker.check_model(made.model, full_check=True)
    source, nearby = session(made.model), session(with_shaken_weights(made.model, 1e-6))
    for feeds in filter(None, (made.sample, *made.unseen)):
        exact = source.run(None, feeds)
        assert all(np.isfinite(output).all() and output.any() for output in exact)
        assert error(nearby.run(None, feeds), exact) < 1e-3
        # Rounding the inputs, as `convert_io` may, takes only a small part of the tolerance.
        assert error(source.run(None, {name: shaken(feed, 2**-11) for name, feed in feeds.items()}), exact) < 0.01
        assert not made.convert_io or all(np.abs(output).max() < 65504 for output in exact)
    small, large = (sum(feed.size for feed in feeds.values()) for feeds in made.unseen)
    assert large >= 30 * small


@pytest.mark.parametrize("seed", range(len(FAMILIES)), ids=family_of)
def test_a_seed_decides_the_case(seed):
    first, second = case(seed), case(seed)
    assert first.model == second.model != case(seed + len(FAMILIES)).model
    np.testing.assert_equal(first[3:], second[3:])
