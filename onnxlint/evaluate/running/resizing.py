"""Find the dynamic axes of a model's inputs, and run the model with other sizes for them."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.running.probe import FailedRun, ShapeRecordingRunner, SuccessfulRun
from onnxlint.runtime.failures import RunError
from onnxlint.runtime.inputs.draws import ANY_RANK, MOST_ELEMENTS, InputGenerator

log = logging.getLogger(__name__)


class DynamicAxis(NamedTuple):
    """An input axis whose size the caller may choose. Several inputs may share it."""

    name: str  # empty if the model gives it none
    places: tuple[tuple[str, int], ...]  # an input's name, and the axis in it

    @property
    def description(self) -> str:
        input_, axis = self.places[0]
        return f"the axis `{self.name}` of `{input_}`" if self.name else f"axis {axis} of `{input_}`"

    def size_in_case(self, case: InputCase) -> int:
        input_, axis = self.places[0]
        return int(np.shape(case.feeds[input_])[axis])


class RunsAtTwoSizes(NamedTuple):
    """Two successful runs of a model whose inputs differ in the size of some axes."""

    axes: Sequence[DynamicAxis]  # the one that was to be tried, and those that had to follow it
    small: SuccessfulRun
    large: SuccessfulRun


class UnresizableAxis(NamedTuple):
    """A dynamic input axis for which the model failed at every other size that was tried."""

    axis: DynamicAxis
    base: SuccessfulRun
    # The axes that were resized, and how it failed.
    attempts: Sequence[tuple[Sequence[DynamicAxis], Sequence[FailedRun]]]


def find_dynamic_axes(inputs: InputGenerator, case: InputCase) -> list[DynamicAxis]:
    """The dynamic axes of the inputs, the longest first. Unnamed axes of the same kind and size count as one."""
    found = [
        (dim, layout[at], np.shape(feed)[at], (port.value.name, at))
        for port, layout in zip(inputs.ports, inputs.layouts.axis_sizes_or_kinds(ANY_RANK), strict=True)
        if isinstance(feed := case.feeds[port.value.name], np.ndarray)
        for at, dim in enumerate(port.dims or ())
        if isinstance(dim, str) and np.shape(feed)[at]
    ]
    places: dict[tuple[str, object, int], list[tuple[str, int]]] = {}
    for dim, role, size, place in found:
        # Some exporters write one placeholder, such as "?" or "-1", for every open axis.
        is_name = any(map(str.isalpha, dim)) and all(size == other for name, _, other, _ in found if name == dim)
        places.setdefault((dim, None, size) if is_name else ("", role, size), []).append(place)
    return [
        DynamicAxis(name, tuple(places[name, role, size])) for name, role, size in sorted(places, key=lambda k: -k[2])
    ]


def resize_case(case: InputCase, sizes: Iterable[tuple[DynamicAxis, int]]) -> InputCase:
    """A copy of the inputs with these axes truncated or extended to the given sizes.

    Added positions get valid numbers that are not plain repeats: the existing floats halved, or the array's largest
    value if it holds whole numbers.
    """
    feeds = dict(case.feeds)
    for axis, size in sizes:
        for name, at in axis.places:
            feeds[name] = _resize_array(np.asarray(feeds[name]), at, size)
    return InputCase(feeds)


def _resize_array(array: NDArray[Any], axis: int, size: int) -> NDArray[Any]:
    result: NDArray[Any] = np.take(array, np.arange(size) % array.shape[axis], axis)
    added = np.moveaxis(result, axis, 0)[array.shape[axis] :]
    if array.dtype.kind == "f" and not np.array_equal(array, np.rint(array)):
        added *= 0.5  # which 16 bits hold exactly
    elif array.dtype.kind in "biuf" and array.size:  # ids, masks and counts: the largest is known to be valid
        added[...] = array.max()
    return result


def case_with_scaled_axis_sizes(case: InputCase, axes: Iterable[DynamicAxis], factor: float) -> InputCase:
    return resize_case(case, [(axis, max(1, int(axis.size_in_case(case) * factor + 0.25))) for axis in axes])


def reverse_along_axes(case: InputCase, axes: Iterable[DynamicAxis]) -> InputCase:
    feeds = dict(case.feeds)
    for name, at in (place for axis in axes for place in axis.places):
        feeds[name] = np.flip(np.asarray(feeds[name]), at).copy()
    return InputCase(feeds)


def can_afford_input_growth(case: InputCase, factor: float) -> bool:
    """Whether the inputs stay within the limit on elements if they grow by this factor."""
    return sum(feed.size for feed in case.feeds.values() if isinstance(feed, np.ndarray)) * factor <= MOST_ELEMENTS


def try_other_axis_sizes(
    probe: ShapeRecordingRunner, axes: Sequence[DynamicAxis], base: SuccessfulRun
) -> Iterator[RunsAtTwoSizes | UnresizableAxis]:
    """For each axis, look for one other size at which the model runs, and yield the two runs or the failures.

    The smaller run is the base for the next axis, to save time.
    """
    settled: set[DynamicAxis] = set()
    for axis in axes:
        if axis not in settled and (result := _try_resizing_axis(probe, axis, axes, base)):
            yield result
            if isinstance(result, RunsAtTwoSizes):
                base, settled = result.small, settled.union(result.axes)


def _try_resizing_axis(
    probe: ShapeRecordingRunner, axis: DynamicAxis, axes: Sequence[DynamicAxis], base: SuccessfulRun
) -> RunsAtTwoSizes | UnresizableAxis | None:
    """Run the model at other sizes of one axis until one works. None if time, memory or size limits prevent that."""
    size, attempts = axis.size_in_case(base.case), []
    others = [other for other in axes if other != axis]
    alike = [other for other in others if other.size_in_case(base.case) == size]
    for group in dict.fromkeys(((axis,), (axis, *alike), (axis, *others))):  # axes of other names may be coupled
        crashes = []
        for factor in _resize_factors_to_try(size):
            if factor > 1 and not can_afford_input_growth(base.case, factor ** len(group)):
                break
            try:
                result = probe.run(case_with_scaled_axis_sizes(base.case, group, factor))
            except RunError as error:
                log.debug("%s is not tried at other sizes: %s", axis.description, error)
                return None
            if isinstance(result, SuccessfulRun):
                return RunsAtTwoSizes(group, *((result, base) if factor < 1 else (base, result)))
            crashes.append(result)
        else:
            attempts.append((group, crashes))
    return UnresizableAxis(axis, base, attempts) if attempts else None


def _resize_factors_to_try(size: int) -> tuple[float, ...]:
    """The factors by which to scale an axis of this size, in the order to try them.

    Adding just 1 is not enough, as a strided op would hide it. One factor gives `2 * size - 1`, for a model that needs
    one more than a multiple, such as 513.
    """
    return (2, 3) if size == 1 else (0.5, 2, 3) if size == 2 else (0.5, 2, 2 - 1 / size, 3)
