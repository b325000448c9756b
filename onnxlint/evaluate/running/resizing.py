"""The open axes of a model's inputs, and cases in which they have other sizes."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.running.probe import Crash, Observation, Probe
from onnxlint.runtime.failures import RunError
from onnxlint.runtime.inputs.draws import ANY_RANK, MOST_ELEMENTS, Inputs

log = logging.getLogger(__name__)


class OpenAxis(NamedTuple):
    """A size that the caller may choose. Several inputs may share it."""

    name: str  # empty if the model gives it none
    places: tuple[tuple[str, int], ...]  # an input's name, and the axis in it

    @property
    def words(self) -> str:
        input_, axis = self.places[0]
        return f"the axis `{self.name}` of `{input_}`" if self.name else f"axis {axis} of `{input_}`"

    def size_in(self, case: Case) -> int:
        input_, axis = self.places[0]
        return int(np.shape(case.feeds[input_])[axis])


class Resize(NamedTuple):
    """Two runs that work, and differ in the size of some axes."""

    axes: Sequence[OpenAxis]  # the one that was to be tried, and those that had to follow it
    small: Observation
    large: Observation


class Stuck(NamedTuple):
    """An axis for which no other size works."""

    axis: OpenAxis
    base: Observation
    attempts: Sequence[tuple[Sequence[OpenAxis], Sequence[Crash]]]  # the axes that were resized, and how it failed


def open_axes(inputs: Inputs, case: Case) -> list[OpenAxis]:
    """The longest first. Axes without a name are one if they have the same role and size."""
    found = [
        (dim, layout[at], np.shape(feed)[at], (port.value.name, at))
        for port, layout in zip(inputs.ports, inputs.layouts.at(ANY_RANK), strict=True)
        if isinstance(feed := case.feeds[port.value.name], np.ndarray)
        for at, dim in enumerate(port.dims or ())
        if isinstance(dim, str) and np.shape(feed)[at]
    ]
    places: dict[tuple[str, object, int], list[tuple[str, int]]] = {}
    for dim, role, size, place in found:
        # Some exporters write one placeholder, such as "?" or "-1", for every open axis.
        is_name = any(map(str.isalpha, dim)) and all(size == other for name, _, other, _ in found if name == dim)
        places.setdefault((dim, None, size) if is_name else ("", role, size), []).append(place)
    return [OpenAxis(name, tuple(places[name, role, size])) for name, role, size in sorted(places, key=lambda k: -k[2])]


def resized(case: Case, sizes: Iterable[tuple[OpenAxis, int]]) -> Case:
    """The case, cut off or carried on. What is added differs from the rest, and is as valid."""
    feeds = dict(case.feeds)
    for axis, size in sizes:
        for name, at in axis.places:
            feeds[name] = _resized(np.asarray(feeds[name]), at, size)
    return Case(feeds)


def _resized(array: NDArray[Any], axis: int, size: int) -> NDArray[Any]:
    result: NDArray[Any] = np.take(array, np.arange(size) % array.shape[axis], axis)
    added = np.moveaxis(result, axis, 0)[array.shape[axis] :]
    if array.dtype.kind == "f" and not np.array_equal(array, np.rint(array)):
        added *= 0.5  # which 16 bits hold exactly
    elif array.dtype.kind in "biuf" and array.size:  # ids, masks and counts: the largest is known to be valid
        added[...] = array.max()
    return result


def scaled(case: Case, axes: Iterable[OpenAxis], factor: float) -> Case:
    return resized(case, [(axis, max(1, int(axis.size_in(case) * factor + 0.25))) for axis in axes])


def reversed_along(case: Case, axes: Iterable[OpenAxis]) -> Case:
    feeds = dict(case.feeds)
    for name, at in (place for axis in axes for place in axis.places):
        feeds[name] = np.flip(np.asarray(feeds[name]), at).copy()
    return Case(feeds)


def is_affordable(case: Case, factor: float) -> bool:
    """Whether the inputs may grow so many times."""
    return sum(feed.size for feed in case.feeds.values() if isinstance(feed, np.ndarray)) * factor <= MOST_ELEMENTS


def try_other_sizes(probe: Probe, axes: Sequence[OpenAxis], base: Observation) -> Iterator[Resize | Stuck]:
    """Find one other size that works for each axis. The smaller of the two is the base for the next, to save time."""
    settled: set[OpenAxis] = set()
    for axis in axes:
        if axis not in settled and (result := _try_axis(probe, axis, axes, base)):
            yield result
            if isinstance(result, Resize):
                base, settled = result.small, settled.union(result.axes)


def _try_axis(probe: Probe, axis: OpenAxis, axes: Sequence[OpenAxis], base: Observation) -> Resize | Stuck | None:
    """None if the machine sets the limit."""
    size, attempts = axis.size_in(base.case), []
    others = [other for other in axes if other != axis]
    alike = [other for other in others if other.size_in(base.case) == size]
    for group in dict.fromkeys(((axis,), (axis, *alike), (axis, *others))):  # axes of other names may be coupled
        crashes = []
        for factor in _factors(size):
            if factor > 1 and not is_affordable(base.case, factor ** len(group)):
                break
            try:
                result = probe.run(scaled(base.case, group, factor))
            except RunError as error:
                log.debug("%s is not tried at other sizes: %s", axis.words, error)
                return None
            if isinstance(result, Observation):
                return Resize(group, *((result, base) if factor < 1 else (base, result)))
            crashes.append(result)
        else:
            attempts.append((group, crashes))
    return Stuck(axis, base, attempts) if attempts else None


def _factors(size: int) -> tuple[float, ...]:
    """Strides would absorb one more. A model that wants one more than a multiple, such as 513, takes 2z - 1."""
    return (2, 3) if size == 1 else (0.5, 2, 3) if size == 2 else (0.5, 2, 2 - 1 / size, 3)
