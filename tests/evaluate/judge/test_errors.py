import numpy as np
import pytest

from onnxlint.evaluate.judge.errors import error_between, root_mean_square
from tests.evaluate.support import INF, NAN


@pytest.mark.parametrize(
    ("expected", "actual", "error"),
    [
        pytest.param(np.array([1, 2]), np.array([1, "b"], object), 0.5, id="numbers become objects"),
        pytest.param(np.array([1, "b"], object), np.array([1, 2]), 0.5, id="objects become numbers"),
        pytest.param(np.float32([]), np.float32([]), 0, id="nothing"),
        pytest.param(np.float32([0]), np.float32([2**-25]), 0.5, id="noise about zero"),
        pytest.param(np.float32([NAN, 2]), np.float32([1, 1]), 0.5, id="NaN is expected"),
        pytest.param(np.float32([NAN, 2]), np.float32([NAN, NAN]), INF, id="one NaN more"),
        pytest.param(np.float32([INF]), np.float32([65504]), 0, id="infinity is clamped"),
        pytest.param(np.float32([-INF]), np.float32([-65500]), INF, id="to less than the limit"),
    ],
)
def test_the_error_is_relative_to_what_is_expected(expected, actual, error):
    assert error_between(expected, actual).relative == error


@pytest.mark.parametrize(
    ("numbers", "size"), [([], 0), ([0, 0], 0), ([1, -7], 5), ([1e300, -7e300], 5e300), ([1, -INF], INF)]
)
def test_a_root_mean_square_neither_overflows_nor_divides_by_zero(numbers, size):
    assert root_mean_square(np.array(numbers, float)) == pytest.approx(size)
