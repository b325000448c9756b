"""Check a sample against the model's inputs, and cast it to their types."""

from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.analysis.facts.idioms.masks import FLOAT32_MASK
from onnxlint.evaluate.cases import Case, Trust
from onnxlint.evaluate.plan.sample_files import RawSample
from onnxlint.ir.declarations import shape_fits
from onnxlint.model.dtypes import BITS, HALVES, INT_RANGES, contents, element
from onnxlint.model.errors import MisfitError
from onnxlint.runtime.emulation.halves import carrier, rounded
from onnxlint.runtime.emulation.runner import Feed
from onnxlint.runtime.failures import Failure
from onnxlint.runtime.inputs.draws import Inputs, completed
from onnxlint.runtime.inputs.ports import Port

_ALIKE = 0.8  # `inputs_ids` is that close to `input_ids`, and `token_type_ids` is far from `position_ids`
_MOST_LISTED = 8  # a decoder has dozens of cache inputs


class _ArrayError(Exception):
    pass


def fitted(sample: RawSample, inputs: Inputs) -> Case:
    """Make a case of a sample, or raise `MisfitError` if it does not fit the model's inputs.

    Arrays that no input asks for are left out, as a tokenizer gives more than many models take.

    Inputs that the sample lacks are generated, as a tokenizer gives no cache.
    """
    given = {port: array for port in inputs.ports if (array := sample.arrays.get(port.value.name)) is not None}
    missing = [port.value.name for port in inputs.ports if port not in given]
    if lacking := _misnamed(missing, sample.arrays.keys() - {port.value.name for port in given}) if given else missing:
        held = [f"`{name}`" for name in sample.arrays]
        has = f" (it holds {_listed(held)})" if held else ""
        names = _listed([f"`{name}`" for name in lacking])
        raise MisfitError(f"the sample {sample.label} lacks {names}{has}; the model wants {wanted(inputs.ports)}")
    exact: dict[str, Feed] = {}
    feeds: dict[str, Feed] = {}
    for port, array in given.items():
        try:
            exact[port.value.name] = _feed(port, array)
            feeds[port.value.name] = _held(exact[port.value.name], element(port.type))
        except _ArrayError as error:
            raise MisfitError(
                f"in the sample {sample.label}, `{port.value.name}` {error}; the model wants {wanted([port])}"
            ) from error
    unrounded = {name: feed for name, feed in exact.items() if _was_rounded(feed, feeds[name])}
    feeds = completed(inputs, feeds) if missing else feeds
    return Case(feeds, Trust.SAMPLE, sample.label, unrounded=unrounded, completed=tuple(missing))


def demand_fit(case: Case, ports: Sequence[Port], failure: Failure) -> None:
    """Raise `MisfitError` if a sample that the model fails on is incomplete, or gives one axis two sizes."""
    sizes: dict[str, set[int]] = {}
    for port in ports:
        if isinstance(feed := case.feeds[port.value.name], np.ndarray):
            for dim, size in zip(port.dims or (), feed.shape, strict=False):
                if isinstance(dim, str) and dim.isidentifier():
                    sizes.setdefault(dim, set()).add(size)
    clashes = [name for name, found in sizes.items() if len(found) > 1]
    if case.completed or clashes:
        flaw = (
            f"to which {len(case.completed):,} generated inputs were added"
            if case.completed
            else f"in which the axis `{clashes[0]}` has several sizes"
        )
        raise MisfitError(
            f"the model fails on the sample {case.label}, {flaw}: {failure.detail}; it wants {wanted(ports)}"
        )


def _misnamed(missing: Sequence[str], unused: Collection[str]) -> list[str]:
    """The missing inputs that an unused array was probably meant for."""

    def is_meant(name: str, key: str) -> bool:
        return key.lower().startswith(name.lower()) or SequenceMatcher(None, name, key).ratio() > _ALIKE

    return [name for name in missing if any(is_meant(name, key) for key in unused)]


def _was_rounded(exact: Feed, held: Feed) -> bool:
    is_tensor = isinstance(exact, np.ndarray) and exact is not held
    return is_tensor and not np.array_equal(exact, held, equal_nan=True)


def wanted(ports: Sequence[Port]) -> str:
    """Describe these inputs for a message, as in "`x` as float32[batch, 3]"."""
    return _listed([f"`{port.value.name}` as {port.type}{_shape(port.dims)}" for port in ports]) or "no inputs"


def _listed(parts: list[str]) -> str:
    rest = len(parts) - _MOST_LISTED
    return ", ".join(parts[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def _shape(dims: Sequence[int | str] | None) -> str:
    return "" if dims is None else f"[{', '.join(str(dim) or '?' for dim in dims)}]"


def _feed(port: Port, given: Any) -> Feed:
    type_ = contents(port.type, "optional") or port.type
    if type_ in BITS:
        return _tensor(port, given)
    if contents(type_, "seq") in BITS and (isinstance(given, list | tuple) or np.ndim(given)):
        return [_tensor(port, part) for part in given]
    raise _ArrayError("cannot stand for this type")


def _tensor(port: Port, given: Any) -> NDArray[Any]:
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise _ArrayError(f"is no array ({error})") from error
    if port.dims is not None and not shape_fits(array.shape, port.dims):
        raise _ArrayError(f"has the shape {_shape(array.shape)}")
    dtype = element(port.type)
    if dtype == "string":
        if array.dtype.kind not in "USO":
            raise _ArrayError(f"holds {array.dtype}")
        return np.asarray(array.astype(str), object)
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise _ArrayError(f"holds {array.dtype}, which is no plain number")
    with np.errstate(all="ignore"):
        cast = array.astype(carrier(dtype))
    if dtype in INT_RANGES and not np.array_equal(cast, array):
        raise _ArrayError(f"holds numbers that are no {dtype}")
    return cast


def _held(feed: Feed, dtype: str) -> Feed:
    """The numbers as an input of this type holds them."""
    if dtype not in HALVES:
        return feed
    if isinstance(feed, list):
        return [np.asarray(_held(part, dtype)) for part in feed]
    held = rounded(feed, dtype)
    if (lost := feed[np.isinf(held) & np.isfinite(feed) & (feed > FLOAT32_MASK)]).size:
        raise _ArrayError(f"holds {lost[0]:g}, which is past the limit of {dtype}")
    return held
