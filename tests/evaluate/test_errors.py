import numpy as np
import pytest

from onnxlint.evaluate.cases import InputCase, InputTrustLevel
from onnxlint.evaluate.judge.verdict import ComparisonPolicy, OutputPair, judge_output_pairs
from tests.runtime.support import INF

NAN = float("nan")


def difference(expected, actual):
    return judge_output_pairs([OutputPair(InputCase({}), expected, actual)], expected, ComparisonPolicy(tolerance=0.05))


@pytest.mark.parametrize(
    ("expected", "actual", "error", "largest"),
    [
        ([3.0, 4.0], [3.0, 4.5], 0.1, 0.5),
        ([3e200, 4e200], [3e200, 4.5e200], 0.1, 5e199),
        ([0.0, 0.0], [0.0, 0.0], 0, 0),
        ([0.0], [1e-12], 1e-12 * 2**24, 1e-12),
        ([INF, -INF, NAN, 2.0], [INF, -INF, NAN, 1.0], 0.5, 1),
        ([NAN, 1.0], [5.0, 1.0], 0, 0),
        ([INF], [90000.0], 0, 0),
        ([INF], [1.0], INF, 0),
        ([INF], [-INF], INF, 0),
        ([INF], [NAN], INF, 0),
        ([1.0], [INF], INF, 0),
        ([1.0], [NAN], INF, 0),
        ([1.0], [1.0, 1.0], INF, 0),
        ([1, 2, 3, 4], [1, 2, 3, 9], 0.25, 5),
        ([2**60, 0], [2**60 + 1, 0], 0.5, 0),
        ([True, False], [True, True], 0.5, 1),
        (["a", "b"], ["a", "c"], 0.5, 0),
    ],
)
def test_the_error_of_one_output(expected, actual, error, largest):
    found = difference({"y": [np.array(expected)]}, {"y": [np.array(actual)]})
    assert (found.error, found.largest) == pytest.approx((error, largest))


def test_each_output_is_measured_against_its_own_size():
    expected = {"big": [np.array([1000.0])], "small": [np.array([1.0])]}
    found = difference(expected, {"big": [np.array([1010.0])], "small": [np.array([2.0])]})
    assert (found.error, found.largest, found.output) == (1, 10, "small")
    assert difference(expected, {**expected, "big": []}).error == INF


@pytest.mark.parametrize("moved", [0.5, -0.5])
def test_the_largest_difference_in_float32_may_have_either_sign(moved):
    found = difference({"y": [np.float32([3, 4])]}, {"y": [np.float32([3, 4 + moved])]})
    assert (found.error, found.largest) == pytest.approx((0.1, 0.5))


@pytest.mark.parametrize(
    ("trust", "failed", "unjudged"), [(InputTrustLevel.PLAUSIBLE, True, ()), (InputTrustLevel.DOUBTFUL, False, ("y",))]
)
def test_numbers_that_a_model_was_not_made_for_cannot_fail_it(trust, failed, unjudged):
    pair = OutputPair(InputCase({}, trust), {"y": [np.array([1.0])]}, {"y": [np.array([2.0])]})
    found = judge_output_pairs([pair], ["y"], ComparisonPolicy(tolerance=0.05))
    assert (found.failed, found.unjudged) == (failed, unjudged)
