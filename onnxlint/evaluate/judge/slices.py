"""The error of each token, frame or channel, which the error of a whole output would hide."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnxlint.evaluate.judge.errors import Array, root_mean_square
from onnxlint.ops.value_range import smallest_normal

Index = tuple[int | slice, ...]
SLICE_MARGIN = 0.25  # a slice fails if its error is this much more than the tolerance
_LEAST_NUMBERS = 4  # that are not zero; fewer may all be small by chance
_LEAST_SIZE = smallest_normal("float16")  # a slice of smaller numbers is zero, for all practical purposes
_MOST_EXAMINED = 32  # of each kind of slice
_SIGNIFICANT = 0.25  # of 1, or of the output's peak if that is less; so a probability near 0 may be rounded away
# A detector whose scores share a quantiser with its boxes has 0.8 steps for them. Sound models have 7 and more.
_FEWEST_STEPS, _LEAST_QUANTIZED_NUMBERS = 2, 8


class WrongSlice(NamedTuple):
    """A row or a plane of an output that is wrong, even if the output's overall error is small."""

    place: str  # as NumPy would index it: `y[0, 17, :]`
    error: float


def zero_out_non_finite(expected: Array, actual: Array) -> tuple[Array, Array]:
    """Both arrays, with zeros wherever either is NaN or infinite."""
    known = np.isfinite(expected) & np.isfinite(actual)
    return (expected, actual) if known.all() else (np.where(known, expected, 0), np.where(known, actual, 0))


def can_compare_by_slice(expected: Array, actual: Array) -> bool:
    """Whether the arrays are floats of one shape with at least two axes longer than 1, and so have slices."""
    return expected.dtype.kind == "f" and expected.shape == actual.shape and np.squeeze(expected).ndim >= 2


def min_significant_slice_magnitude(expected: Array) -> float:
    """The magnitude below which a row or plane of this output is too small for its error to matter."""
    return _SIGNIFICANT * min(1.0, float(np.abs(expected).max(initial=0)))


def worst_failing_slice(
    name: str, expected: Array, actual: Array, limit: float, allowed: Array | None
) -> WrongSlice | None:
    """The row or plane with the largest relative error above `limit`, or None.

    `allowed` gives a permitted difference for each element. A slice within that, by RMS, is skipped.
    """
    old, new = zero_out_non_finite(expected, actual)
    with np.errstate(all="ignore"):
        gaps = old - new
        for error, index in sorted(_slices_past_error_limit(old, gaps, limit), key=lambda found: -found[0]):
            if np.count_nonzero(old[index]) < _LEAST_NUMBERS or root_mean_square(old[index]) < _LEAST_SIZE:
                continue
            if allowed is None or root_mean_square(gaps[index]) > root_mean_square(allowed[index]):
                return WrongSlice(_format_slice(name, index), error)
    return None


def slice_flattened_by_quantizer(name: str, expected: Array, actual: Array, step: float) -> WrongSlice | None:
    """The worst slice that should vary, but that quantisation leaves constant or with almost no levels.

    Returns None if there is none. `step` is the scale of the quantiser that produces the output, or 0 if no quantiser
    does.
    """
    old, new = zero_out_non_finite(expected, actual)
    found: list[tuple[float, Index]] = []
    for axis in range(old.ndim) if old.size else ():
        others = tuple(other for other in range(old.ndim) if other != axis)
        spans, numbers = np.ptp(old, others), old.size // old.shape[axis]
        is_coarse = (spans < _FEWEST_STEPS * step) & (numbers >= _LEAST_QUANTIZED_NUMBERS)
        is_flat = (np.ptp(new, others) == 0) & (numbers >= _LEAST_NUMBERS)
        is_wiped_out = (spans >= min_significant_slice_magnitude(old)) & (spans > 0) & (is_coarse | is_flat)
        for place in np.flatnonzero(is_wiped_out)[:_MOST_EXAMINED]:
            index = tuple(int(place) if at == axis else slice(None) for at in range(old.ndim))
            found.append((root_mean_square(old[index] - new[index]) / root_mean_square(old[index]), index))
    error, index = max(found, key=lambda each: each[0], default=(0.0, ()))
    return WrongSlice(_format_slice(name, index), error) if error > SLICE_MARGIN else None


def _slices_past_error_limit(old: Array, gaps: Array, limit: float) -> Iterator[tuple[float, Index]]:
    """Yield (relative error, index) for slices whose error is above `limit`: the worst 32 of each direction.

    A slice is a row along the last axis, or all the elements at one index of any one axis.
    """
    axes = list(range(old.ndim))
    for kept in dict.fromkeys([tuple(axes[:-1]), *((axis,) for axis in axes if old.shape[axis] > 1)]):
        sizes, squares = (np.einsum(array, axes, array, axes, list(kept)) for array in (old, gaps))
        errors = np.sqrt(np.where(sizes > _LEAST_NUMBERS * _LEAST_SIZE**2, squares / sizes, 0)).ravel()
        beyond = np.flatnonzero(errors > limit)
        for flat in beyond[np.argsort(-errors[beyond], kind="stable")][:_MOST_EXAMINED]:
            places = dict(zip(kept, map(int, np.unravel_index(flat, sizes.shape)), strict=True))
            yield float(errors[flat]), tuple(places.get(axis, slice(None)) for axis in axes)


def _format_slice(name: str, index: Index) -> str:
    return f"{name}[{', '.join(str(at) if isinstance(at, int) else ':' for at in index)}]"
