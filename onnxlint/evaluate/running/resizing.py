"""The open axes of a model's inputs, and cases in which they have other sizes."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.plan.planner import ANY_RANK
from onnxlint.evaluate.running.probe import Crash, Observation, Probe
from onnxlint.runtime.failures import RunError
from onnxlint.runtime.inputs.draws import MOST_ELEMENTS, Inputs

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
    attempts: Sequence[
        tuple[Sequence[OpenAxis], Sequence[Crash]]
    ]  # each set of axes that was resized, and how it failed


def open_axes(inputs: Inputs, case: Case) -> list[OpenAxis]:
    """The longest first. Axes without a name are one if they have the same role and size."""
    places: dict[tuple[str, object, int], list[tuple[str, int]]] = {}
    for port, layout in zip(inputs.ports, inputs.layouts.at(ANY_RANK), strict=True):
        feed = case.feeds[port.value.name]
        for at, dim in enumerate(port.dims or () if isinstance(feed, np.ndarray) else ()):
            if isinstance(dim, str) and (size := np.shape(feed)[at]):
                places.setdefault((dim, None if dim else layout[at], size), []).append((port.value.name, at))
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
    return resized(case, [(axis, max(1, int(axis.size_in(case) * factor))) for axis in axes])


def try_other_sizes(probe: Probe, axes: Sequence[OpenAxis], base: Observation) -> Iterator[Resize | Stuck]:
    """Find one other size that works for each axis. The smaller of the two is the base for the next, to save time."""
    settled: set[OpenAxis] = set()
    for axis in axes:
        if axis not in settled and (result := _try_axis(probe, axis, axes, base)):
            yield result
            if isinstance(result, Resize):
                base, settled = result.small, settled.union(result.axes)


def _try_axis(probe: Probe, axis: OpenAxis, axes: Sequence[OpenAxis], base: Observation) -> Resize | Stuck | None:
    """None if the machine sets the limit. Strides absorb one more, so the size is halved, doubled and trebled."""
    size, attempts = axis.size_in(base.case), []
    elements = sum(feed.size for feed in base.case.feeds.values() if isinstance(feed, np.ndarray))
    others = [other for other in axes if other != axis]
    alike = [other for other in others if other.size_in(base.case) == size]
    for group in dict.fromkeys(((axis,), (axis, *alike), (axis, *others))):  # axes of other names may be coupled
        crashes = []
        for factor in (0.5, 2, 3) if size > 1 else (2, 3):
            if elements * factor ** len(group) > MOST_ELEMENTS:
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
