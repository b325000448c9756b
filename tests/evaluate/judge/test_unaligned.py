import numpy as np
import pytest

from onnxlint.evaluate.judge.unaligned import error_between_unaligned_outputs
from tests.evaluate.support import INF, NAN, noise


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        pytest.param(np.ones(4), np.ones((4, 1)), id="another rank"),
        pytest.param(np.ones(0), np.ones(1), id="nothing is expected"),
        pytest.param(np.ones(1), np.ones(0), id="nothing is left"),
        pytest.param(np.ones(()), np.ones(()), id="a scalar"),
        pytest.param(np.ones((8, 8)), np.ones((9, 9)), id="two axes change"),
        pytest.param(np.array(["a"]), np.array(["a", "b"]), id="strings"),
        pytest.param(np.ones(2), np.array([1, INF]), id="an infinity"),
    ],
)
def test_what_cannot_be_compared_is_infinitely_far_off(expected, actual):
    assert error_between_unaligned_outputs(expected, actual) == INF


def test_expected_numbers_that_are_not_finite_count_as_zeros():
    assert error_between_unaligned_outputs(np.array([NAN, INF, 1]), np.array([1.0, 0, 0])) == 0


def test_against_zeros_the_error_is_absolute():
    assert error_between_unaligned_outputs(np.zeros(3), np.full(3, 0.5)) == 0.5


@pytest.mark.parametrize(
    ("expected", "actual", "is_sound"),
    [
        pytest.param((2048, 1), (2048, 1), True, id="mono"),
        pytest.param((2048, 2), (2048, 2), True, id="stereo"),
        pytest.param((2048, 3), (2048, 3), False, id="three columns"),
        pytest.param((2048, 1), (2047, 1), False, id="too short"),
    ],
)
def test_a_long_row_of_floats_is_a_sound_whose_sign_does_not_matter(expected, actual, is_sound):
    wave = 5 + noise(*expected)
    assert (error_between_unaligned_outputs(wave, -wave[: actual[0]]) < 0.5) == is_sound


def test_a_long_row_of_integers_is_no_sound():
    assert error_between_unaligned_outputs(np.arange(1, 3000), -np.arange(1, 3000)) == 1


@pytest.mark.parametrize("gain", [2, 0.5])
def test_twice_or_half_the_amplitude_is_an_error_of_one(gain):
    assert error_between_unaligned_outputs(noise(4096), gain * noise(4096)) == pytest.approx(1, rel=0.01)


def tone(cycles_in_512):
    return np.sin(2 * np.pi * cycles_in_512 * np.arange(4096) / 512)


@pytest.mark.parametrize(("decibels", "is_heard"), [(-52, False), (-47, True)])
def test_a_tone_fifty_decibels_below_the_loudest_is_not_heard(decibels, is_heard):
    assert (error_between_unaligned_outputs(tone(10), tone(10) + 10 ** (decibels / 20) * tone(150)) > 0.01) == is_heard


@pytest.mark.parametrize(("pitch", "is_same"), [(175, True), (200, False)])
def test_a_pitch_may_move_within_its_band(pitch, is_same):
    assert (error_between_unaligned_outputs(tone(135), tone(pitch)) < 0.01) == is_same


def test_silence_agrees_only_with_silence():
    assert (
        error_between_unaligned_outputs(np.zeros(2048), np.zeros(2100))
        == 0
        < 1
        < error_between_unaligned_outputs(np.zeros(2048), noise(2048))
        < INF
    )


def test_each_of_some_hundred_rows_is_looked_for():
    labels = np.arange(500)
    assert error_between_unaligned_outputs(labels, np.where(labels == 1, 0, labels)) == pytest.approx(1 / 1000)


def test_a_click_between_two_frames_is_heard():
    clicks = np.where(np.arange(4096) == 512 + 256, 100, 0)
    assert error_between_unaligned_outputs(tone(10), tone(10) + clicks) > 1
