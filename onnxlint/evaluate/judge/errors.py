"""The error of an array against the one that is expected, number by number."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxlint.runtime.emulation.halves import LARGEST_HALF_VALUES

Array = NDArray[Any]
# Below float16's smallest number, an output is noise about zero, against which any difference would look huge.
_SMALLEST_SCALE = 2.0**-24


class ArrayDifference(NamedTuple):
    """How far one array is from another: the relative error, and the largest absolute difference."""

    relative: float
    largest: float = 0.0  # absolute difference, among finite numbers


def error_between(expected: Array, actual: Array) -> ArrayDifference:
    """The relative error and the largest absolute difference between two arrays.

    For floats, the relative error is the RMS of the difference over the RMS of the expected numbers. For other types it
    is the fraction of elements that differ. It is infinite if the shapes differ, or for a new NaN or infinity. Where
    NaN is expected, any number is accepted.
    """
    if expected.shape != actual.shape:
        return ArrayDifference(math.inf)
    if np.array_equal(expected, actual):
        return ArrayDifference(0.0)
    if expected.dtype.kind not in "fiub" or actual.dtype.kind not in "fiub":
        return ArrayDifference(float(np.mean(expected != actual)))
    if expected.dtype == actual.dtype == np.float32 and (ordinary := _error_between_finite_arrays(expected, actual)):
        return ordinary
    with np.errstate(all="ignore"):
        old, new = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
        is_broken = False
        if not (finite := np.isfinite(old) & np.isfinite(new)).all():
            is_broken = not _non_finite_numbers_agree(old[~finite], new[~finite])
            old, new = old[finite], new[finite]
        gaps = np.abs(old - new)
        largest = float(gaps.max(initial=0))
        if is_broken:
            return ArrayDifference(math.inf, largest)
        if expected.dtype.kind != "f":
            return ArrayDifference(float(np.mean(expected != actual)), largest)
        return ArrayDifference(root_mean_square(gaps) / max(root_mean_square(old), _SMALLEST_SCALE), largest)


def root_mean_square(numbers: Array) -> float:
    peak = float(np.abs(numbers).max(initial=0))  # dividing by it keeps the squares in range
    return peak * math.sqrt(np.mean(np.square(numbers / peak, dtype=np.float64))) if 0 < peak < math.inf else peak


def _error_between_finite_arrays(expected: Array, actual: Array) -> ArrayDifference | None:
    """The error between arrays of finite numbers, found without large copies. None if any number is not finite."""
    with np.errstate(all="ignore"):
        old = expected.ravel()
        gaps = old - actual.ravel()
        gap, scale = (math.sqrt(np.einsum("i,i", part, part, dtype=np.float64) / old.size) for part in (gaps, old))
    if not math.isfinite(gap):
        return None
    return ArrayDifference(gap / max(scale, _SMALLEST_SCALE), float(max(gaps.max(), -gaps.min())))


def _non_finite_numbers_agree(old: Array, new: Array) -> bool:
    """Whether `new` is acceptable at positions where either array is NaN or infinite.

    An expected NaN accepts anything. An expected infinity accepts a number of the same sign that is at least as large
    as float16's largest.
    """
    stays_huge = np.isinf(old) & (new * np.sign(old) >= LARGEST_HALF_VALUES["float16"])
    return bool((np.isnan(old) | stays_huge).all())
