import numpy as np
import pytest

from onnxlint.evaluate.judge.slices import (
    can_compare_by_slice,
    min_significant_slice_magnitude,
    slice_flattened_by_quantizer,
    worst_failing_slice,
    zero_out_non_finite,
)
from tests.evaluate.support import INF, NAN


def worst(old, new, allowed=None):
    found = worst_failing_slice("y", old, new, 0.25, allowed)
    return found and found.place


def with_row(row, rows=100):
    """Ones, but for the first row."""
    numbers = np.ones((rows, len(row)))
    numbers[0] = row
    return numbers


def test_a_number_that_either_side_lacks_is_left_out_of_both():
    old, new = zero_out_non_finite(np.array([NAN, 1, 2]), np.array([3, INF, 4]))
    assert (old.tolist(), new.tolist()) == ([0, 0, 2], [0, 0, 4])


@pytest.mark.parametrize(
    ("old", "new", "dtype", "expected"),
    [
        ((2, 2), (2, 2), "f", True),
        ((2, 2), (2, 2), "i", False),
        ((2, 2), (2, 3), "f", False),
        ((1, 9), (1, 9), "f", False),
    ],
)
def test_only_floats_of_one_shape_with_two_real_axes_have_slices(old, new, dtype, expected):
    assert can_compare_by_slice(np.ones(old, dtype), np.ones(new, dtype)) == expected


@pytest.mark.parametrize(("numbers", "size"), [([0, -100], 0.25), ([0, -0.5], 0.125), ([], 0)])
def test_a_slice_matters_from_a_quarter_of_one_or_of_a_smaller_peak(numbers, size):
    assert min_significant_slice_magnitude(np.array(numbers)) == size


@pytest.mark.parametrize(
    ("index", "place"),
    [(np.s_[3, 5, :], "y[3, 5, :]"), (np.s_[:, :, 7], "y[:, :, 7]")],
)
def test_a_wrong_row_or_channel_is_named_as_numpy_would_index_it(index, place):
    old, new = np.ones((2, 20, 20, 20))
    new[index] = 0
    assert worst_failing_slice("y", old, new, 0.25, None) == (place, 1)


def test_the_whole_of_an_output_is_no_slice_of_it():
    old = np.ones((1, 3, 3))
    assert worst(old, 0 * old) is None


@pytest.mark.parametrize(
    ("old", "new", "is_wrong"),
    [
        pytest.param([1] * 4, [0.75] * 4, False, id="at the limit"),
        pytest.param([1] * 4, [0.74] * 4, True, id="past it"),
        pytest.param([1, 1, 1, 0], [0] * 4, False, id="three numbers"),
        pytest.param([7e-5] * 4, [0] * 4, True, id="normal float16"),
        pytest.param([2**-14] * 16, [0] * 16, True, id="the least normal float16"),
        pytest.param([5e-5] * 16, [0] * 16, False, id="subnormal float16"),
    ],
)
def test_a_slice_fails_past_the_limit_unless_it_is_next_to_nothing(old, new, is_wrong):
    assert worst(with_row(old), with_row(new)) == ("y[0, :]" if is_wrong else None)


@pytest.mark.parametrize(("allowed", "place"), [(0.99, "y[0, :]"), (1.0, None)])
def test_a_slice_may_move_as_far_as_it_is_allowed_to(allowed, place):
    assert worst(with_row([1] * 4), with_row([0] * 4), np.full((100, 4), allowed)) == place


@pytest.mark.parametrize(("excused", "is_found"), [(31, True), (32, False)])
def test_only_the_worst_slices_are_examined(excused, is_found):
    old, new = np.ones((2, 2000, 4))
    new[:excused], new[excused] = 0, 0.5
    assert (worst(old, new, (new == 0) * 1.0) == f"y[{excused}, :]") == is_found


def ramp(span, count=8, start=0):
    return start + np.linspace(0, span, count)


@pytest.mark.parametrize(
    ("old", "new", "step", "is_wiped_out"),
    [
        pytest.param(ramp(1, 4), np.zeros(4), 0, True, id="flat"),
        pytest.param(ramp(1, 3), np.zeros(3), 0, False, id="flat, but few numbers"),
        pytest.param(ramp(0.25), np.zeros(8), 0, True, id="flat, and just significant"),
        pytest.param(ramp(0.24), np.zeros(8), 0, False, id="flat, but insignificant"),
        pytest.param(ramp(1, start=9), np.full(8, 9.5), 0, False, id="flat, but near"),
        pytest.param(ramp(1), ramp(0.5), 0.51, True, id="under two steps"),
        pytest.param(ramp(1), ramp(0.5), 0.5, False, id="two steps"),
        pytest.param(ramp(1, 7), ramp(0.5, 7), 0.51, False, id="under two steps, but few numbers"),
        pytest.param(
            np.arange(8) / 8, np.arange(8) / 8 * 0.75, 0.51, False, id="under two steps, and off by a quarter"
        ),
        pytest.param(ramp(1), ramp(0.74), 0.51, True, id="under two steps, and off by over a quarter"),
        pytest.param(ramp(1), ramp(0.76), 0.51, False, id="under two steps, but off by less"),
    ],
)
def test_scores_beside_boxes_are_wiped_out_if_a_quantiser_leaves_them_no_steps(old, new, step, is_wiped_out):
    boxes = ramp(500, len(old), 100)
    found = slice_flattened_by_quantizer("y", np.stack([boxes, old]), np.stack([boxes, new]), step)
    assert (found and found.place) == ("y[1, :]" if is_wiped_out else None)


def test_the_worst_of_the_wiped_out_slices_is_named():
    old = np.stack([ramp(1), ramp(1), ramp(1)])
    new = np.float64([[0.5], [0], [0.5]]) * np.ones(8)
    assert slice_flattened_by_quantizer("y", old, new, 0) == ("y[1, :]", 1)


@pytest.mark.parametrize("shape", [(0, 8), (8, 8)])
def test_nothing_is_wiped_out_in_an_output_of_nothing(shape):
    assert slice_flattened_by_quantizer("y", np.zeros(shape), np.zeros(shape), 1) is None
