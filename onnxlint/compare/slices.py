"""Judge an output slice by slice, so that an average cannot hide a ruined token, frame or channel."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.compare.differences import Ruin
from onnxlint.ops.value_range import smallest_normal

Index = tuple[int | slice, ...]

_LEAST_NUMBERS = 4  # that are not zero; fewer may all be small by chance
_LEAST_SIZE = smallest_normal("float16")  # a slice of smaller numbers is zero, for all practical purposes
SLICE_BEYOND_NOISE = 8  # among thousands of slices, some are always several times further off than their noise
_MOST_EXAMINED = 32  # of each kind of slice


def ruined_slice(
    name: str, expected: NDArray[Any], actual: NDArray[Any], limit: float, noise: Callable[[], NDArray[Any] | None]
) -> Ruin | None:
    """The worst slice whose error passes the limit. `noise` gives how far each number moves under a jitter."""
    if expected.dtype.kind != "f" or expected.shape != actual.shape or np.squeeze(expected).ndim < 2:
        return None
    with np.errstate(all="ignore"):
        known = np.isfinite(expected) & np.isfinite(actual)
        old, gaps = expected, expected - actual
        if not known.all():
            old, gaps = np.where(known, old, 0), np.where(known, gaps, 0)
        for error, index in sorted(_far_off(old, gaps, limit), key=lambda found: -found[0]):
            if np.count_nonzero(old[index]) < _LEAST_NUMBERS or _size(old[index]) < _LEAST_SIZE:
                continue
            moves = noise()
            if (
                moves is None
                or moves.shape != old.shape
                or _size(gaps[index]) > SLICE_BEYOND_NOISE * _size(moves[index])
            ):
                return Ruin(f"{name}[{', '.join(str(at) if isinstance(at, int) else ':' for at in index)}]", error)
    return None


def _far_off(old: NDArray[Any], gaps: NDArray[Any], limit: float) -> Iterator[tuple[float, Index]]:
    """The slices are the rows along the last axis, and all that lies at one place of any one axis."""
    axes = list(range(old.ndim))
    for kept in {tuple(axes[:-1]), *((axis,) for axis in axes if old.shape[axis] > 1)}:
        sizes, squares = (np.einsum(array, axes, array, axes, list(kept)) for array in (old, gaps))
        errors = np.sqrt(np.where(sizes > _LEAST_NUMBERS * _LEAST_SIZE**2, squares / sizes, 0)).ravel()
        beyond = np.flatnonzero(errors > limit)
        for flat in beyond[np.argsort(-errors[beyond], kind="stable")][:_MOST_EXAMINED]:
            places = dict(zip(kept, map(int, np.unravel_index(flat, sizes.shape)), strict=True))
            yield float(errors[flat]), tuple(places.get(axis, slice(None)) for axis in axes)


def _size(numbers: NDArray[Any]) -> float:
    return float(np.sqrt(np.square(numbers, dtype=np.float64).mean()))
