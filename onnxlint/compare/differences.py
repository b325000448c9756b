"""How far one run's outputs are from another's."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxlint.runtime.emulation.halves import LARGEST
from onnxlint.runtime.emulation.runner import Outputs

# Below float16's smallest number, an output is noise about zero, against which any difference would look huge.
_SMALLEST_SCALE = 2.0**-24


class Ruin(NamedTuple):
    """A slice of an output that is far off, however well the rest agrees."""

    place: str  # as NumPy would index it: `y[0, 17, :]`
    error: float


class Difference(NamedTuple):
    error: float = 0.0
    largest: float = 0.0  # in absolute terms, among finite numbers
    output: str | None = None  # the one with the worst error, if any differs
    ruin: Ruin | None = None
    shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # expected and actual, if they differ
    is_noise: bool = False  # the model is that sensitive on these generated inputs, whatever its types

    @property
    def harm(self) -> float:
        """What a tolerance is held against."""
        return 0.0 if self.is_noise else max(self.error, self.ruin.error if self.ruin else 0.0)


def difference(expected: Outputs, actual: Outputs) -> Difference:
    """The error is that of the worst output.

    For floats it is the root mean square of the difference, relative to that of the expected numbers; for other types,
    the share of elements that differ. It is infinite for another shape, and for a NaN or an infinity that is new.
    Where NaN is expected, anything will do.
    """
    worst = Difference()
    for name, arrays in expected.items():
        if len(arrays) != len(actual[name]):
            return worst._replace(error=math.inf, output=name)
        for old, new in zip(arrays, actual[name], strict=True):
            error, largest = _between(old, new)
            if error > worst.error:
                shapes = None if old.shape == new.shape else (old.shape, new.shape)
                worst = worst._replace(error=error, output=name, shapes=shapes)
            worst = worst._replace(largest=max(worst.largest, largest))
    return worst


def _between(expected: NDArray[Any], actual: NDArray[Any]) -> tuple[float, float]:
    if expected.shape != actual.shape:
        return math.inf, 0.0
    if np.array_equal(expected, actual):
        return 0.0, 0.0
    if expected.dtype.kind not in "fiub" or actual.dtype.kind not in "fiub":
        return float(np.mean(expected != actual)), 0.0
    if expected.dtype == actual.dtype == np.float32 and (ordinary := _between_finite(expected, actual)):
        return ordinary
    with np.errstate(all="ignore"):
        old, new = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
        is_broken = False
        if not (finite := np.isfinite(old) & np.isfinite(new)).all():
            is_broken = not _agree_beyond_range(old[~finite], new[~finite])
            old, new = old[finite], new[finite]
        gaps = np.abs(old - new)
        largest = float(gaps.max(initial=0))
        if is_broken:
            return math.inf, largest
        if expected.dtype.kind != "f":
            return float(np.mean(expected != actual)), largest
        return _root_mean_square(gaps) / max(_root_mean_square(old), _SMALLEST_SCALE), largest


def _between_finite(expected: NDArray[Any], actual: NDArray[Any]) -> tuple[float, float] | None:
    """The usual case, without copies in float64: a language model's outputs are large. None unless all is finite."""
    with np.errstate(all="ignore"):
        old = expected.ravel()
        gaps = old - actual.ravel()
        gap, scale = (math.sqrt(np.einsum("i,i", part, part, dtype=np.float64) / old.size) for part in (gaps, old))
    return (gap / max(scale, _SMALLEST_SCALE), float(max(gaps.max(), -gaps.min()))) if math.isfinite(gap) else None


def _agree_beyond_range(old: NDArray[Any], new: NDArray[Any]) -> bool:
    """An infinity may stay, or become the number that float16 could not hold."""
    stays_huge = np.isinf(old) & (new * np.sign(old) >= LARGEST["float16"])
    return bool((np.isnan(old) | stays_huge).all())


def _root_mean_square(numbers: NDArray[Any]) -> float:
    peak = float(np.abs(numbers).max(initial=0))  # dividing by it keeps the squares in range
    return peak * math.sqrt(np.mean(np.square(numbers / peak))) if 0 < peak < math.inf else peak
