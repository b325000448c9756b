"""The error of an output whose numbers do not line up with the expected ones: a sound, or a list of detections."""

import math

import numpy as np

from onnxlint.evaluate.judge.errors import Array, root_mean_square

_MOST_STRETCH = 0.25  # of the length; one row more or less is always allowed
_FRAME, _BANDS, _FLOOR = 512, 16, 1e-5  # of a spectrum. Power below -50 dB of the loudest band counts as that.
_SHORTEST_SOUND, _MOST_CHANNELS = 4 * _FRAME, 2
# 6 dB doubles an amplitude, and so is an error of 1. Sound int8 voices are 1 dB off, and wrecked ones 4 and more.
_DECIBELS_PER_ERROR = 6.0
_MOST_ROWS = 512  # that are looked for in the other output


def error_between_unaligned_outputs(expected: Array, actual: Array) -> float:
    """The error between outputs that are shifted or differ in length, so elements cannot be paired.

    Sound is compared by its long-term spectrum. Anything else is compared by the distance from each row to the nearest
    row of the other output.
    """
    if expected.ndim != actual.ndim or not (expected.size and actual.size and expected.ndim):
        return math.inf
    resized = [axis for axis in range(expected.ndim) if expected.shape[axis] != actual.shape[axis]]
    if len(resized) > 1 or expected.dtype.kind not in "fiub" or not np.isfinite(actual).all():
        return math.inf
    axis = resized[0] if resized else int(np.argmax(expected.shape))
    old, new = (np.moveaxis(each, axis, 0).reshape(each.shape[axis], -1) for each in (expected, actual))
    if abs(len(new) - len(old)) > max(1, _MOST_STRETCH * len(old)):
        return math.inf
    is_float = old.dtype.kind == "f"
    old, new = np.nan_to_num(old.astype(np.float64), posinf=0, neginf=0), new.astype(np.float64)
    if is_float and min(len(old), len(new)) >= _SHORTEST_SOUND and old.shape[1] <= _MOST_CHANNELS:
        return _spectral_distance(old, new) / _DECIBELS_PER_ERROR
    distances = np.concatenate([_distances_to_nearest_row(old, new), _distances_to_nearest_row(new, old)])
    if not is_float:
        return float(np.mean(distances > 0))
    return root_mean_square(distances) / (root_mean_square(old) or 1.0)


def _spectral_distance(old: Array, new: Array) -> float:
    """The RMS difference, in decibels, between two sounds' power in each frequency band."""
    powers = _frequency_band_powers(old), _frequency_band_powers(new)
    floor = _FLOOR * powers[0].max() or np.finfo(np.float32).tiny
    before, after = (10 * np.log10(np.maximum(power, floor)) for power in powers)
    return root_mean_square(after - before)


def _frequency_band_powers(sound: Array) -> Array:
    """A sound's mean power in each of some logarithmically spaced frequency bands, for each channel."""
    frames = np.lib.stride_tricks.sliding_window_view(sound, _FRAME, axis=0)[:: _FRAME // 2]
    spectrum = np.square(np.abs(np.fft.rfft(frames * np.hanning(_FRAME)))).mean(axis=0)
    starts = np.unique(np.geomspace(1, spectrum.shape[-1], _BANDS, endpoint=False).astype(int))
    return np.add.reduceat(spectrum, starts, axis=-1)


def _distances_to_nearest_row(rows: Array, others: Array) -> Array:
    """The RMS distance from each of an evenly spaced subset of `rows` to the nearest row in `others`."""
    some = rows[:: math.ceil(len(rows) / _MOST_ROWS)]
    nearest = others[np.argmin(np.square(others).sum(axis=1) - 2 * some @ others.T, axis=1)]
    return np.asarray(np.sqrt(np.square(some - nearest).mean(axis=1)))
