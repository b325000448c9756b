"""The numbers of a large tensor that bound all others. This module imports numpy."""

import numpy as np

from onnxlint.model.arrays import chunks_of
from onnxlint.model.model import Model
from onnxlint.model.proto import TensorProto


def extremes(model: Model, tensor: TensorProto) -> list[float]:
    """The least, the greatest, the nearest to zero, a fraction, and the one with the most significant bits."""
    found: set[float] = set()
    for chunk in chunks_of(model, tensor):
        numbers = chunk.astype(np.float64)
        found.update(np.unique(numbers[np.isinf(numbers)]).tolist())
        finite = numbers[np.isfinite(numbers)]
        if finite.size:
            found.update((finite.min().item(), finite.max().item()))
        if (nonzero := finite[finite != 0]).size:
            significands = nonzero.view(np.int64) | 1 << 52
            places = (np.abs(nonzero).argmin(), (nonzero % 1).argmax(), (significands & -significands).argmin())
            found.update(nonzero[list(places)].tolist())
    return sorted(found)


def first_different(model: Model, tensor: TensorProto) -> list[float]:
    """The first number, and one that differs from it if there is any."""
    found: list[float] = []
    for chunk in chunks_of(model, tensor):
        found = found or chunk[:1].tolist()
        if others := chunk[chunk != found[0]][:1].tolist():
            return [*found, *others]
    return found
