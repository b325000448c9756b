"""Check a sample against the model's inputs, and cast it to their types."""

from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.analysis.facts.idioms.masks import FLOAT32_MASK
from onnxlint.evaluate.cases import InputCase, InputTrustLevel
from onnxlint.evaluate.plan.sample_files import RawSample
from onnxlint.ir.declarations import shape_matches_declared_dims
from onnxlint.model.dtypes import BITS, HALVES, INT_RANGES, innermost_type, type_inside_container
from onnxlint.model.errors import MeasurementInputError
from onnxlint.runtime.emulation.halves import numpy_stand_in_type, round_to_half
from onnxlint.runtime.emulation.runner import Feed
from onnxlint.runtime.failures import RunFailure
from onnxlint.runtime.inputs.draws import InputGenerator, fill_missing_inputs
from onnxlint.runtime.inputs.ports import InputSpec

_ALIKE = 0.8  # `inputs_ids` is that close to `input_ids`, and `token_type_ids` is far from `position_ids`
_MOST_LISTED = 8  # a decoder has dozens of cache inputs


class _ArrayDoesNotFitInputError(Exception):
    pass


def case_from_sample(sample: RawSample, inputs: InputGenerator) -> InputCase:
    """Turn a user's sample into an `InputCase`, with its arrays cast to the model's input types.

    Raises `MeasurementInputError` if it does not fit the model's inputs.

    Arrays that no input asks for are left out, as a tokenizer gives more than many models take.

    Inputs that the sample lacks are generated, as a tokenizer gives no cache.
    """
    given = {port: array for port in inputs.ports if (array := sample.arrays.get(port.value.name)) is not None}
    missing = [port.value.name for port in inputs.ports if port not in given]
    if (
        lacking := _probably_misnamed_inputs(missing, sample.arrays.keys() - {port.value.name for port in given})
        if given
        else missing
    ):
        held = [f"`{name}`" for name in sample.arrays]
        has = f" (it holds {_join_truncated(held)})" if held else ""
        names = _join_truncated([f"`{name}`" for name in lacking])
        raise MeasurementInputError(
            f"the sample {sample.label} lacks {names}{has}; the model wants {describe_expected_inputs(inputs.ports)}"
        )
    exact: dict[str, Feed] = {}
    feeds: dict[str, Feed] = {}
    for port, array in given.items():
        try:
            exact[port.value.name] = _convert_to_feed(port, array)
            feeds[port.value.name] = _round_to_input_type(exact[port.value.name], innermost_type(port.type))
        except _ArrayDoesNotFitInputError as error:
            wanted = describe_expected_inputs([port])
            raise MeasurementInputError(
                f"in the sample {sample.label}, `{port.value.name}` {error}; the model wants {wanted}"
            ) from error
    unrounded = {name: feed for name, feed in exact.items() if _was_rounded(feed, feeds[name])}
    feeds = fill_missing_inputs(inputs, feeds) if missing else feeds
    return InputCase(feeds, InputTrustLevel.SAMPLE, sample.label, unrounded=unrounded, completed=tuple(missing))


def raise_if_sample_at_fault(case: InputCase, ports: Sequence[InputSpec], failure: RunFailure) -> None:
    """Raise `MeasurementInputError` if a sample that the model fails on is incomplete, or gives one axis two sizes."""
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
        wanted = describe_expected_inputs(ports)
        raise MeasurementInputError(
            f"the model fails on the sample {case.label}, {flaw}: {failure.detail}; it wants {wanted}"
        )


def _probably_misnamed_inputs(missing: Sequence[str], unused: Collection[str]) -> list[str]:
    """The `missing` input names that closely resemble the name of one of the sample's `unused` arrays."""

    def is_similar_name(name: str, key: str) -> bool:
        return key.lower().startswith(name.lower()) or SequenceMatcher(None, name, key).ratio() > _ALIKE

    return [name for name in missing if any(is_similar_name(name, key) for key in unused)]


def _was_rounded(exact: Feed, held: Feed) -> bool:
    is_tensor = isinstance(exact, np.ndarray) and exact is not held
    return is_tensor and not np.array_equal(exact, held, equal_nan=True)


def describe_expected_inputs(ports: Sequence[InputSpec]) -> str:
    """Describe these inputs for a message, as in "`x` as float32[batch, 3]"."""
    return (
        _join_truncated([f"`{port.value.name}` as {port.type}{_format_shape(port.dims)}" for port in ports])
        or "no inputs"
    )


def _join_truncated(parts: list[str]) -> str:
    rest = len(parts) - _MOST_LISTED
    return ", ".join(parts[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def _format_shape(dims: Sequence[int | str] | None) -> str:
    return "" if dims is None else f"[{', '.join(str(dim) or '?' for dim in dims)}]"


def _convert_to_feed(port: InputSpec, given: Any) -> Feed:
    type_ = type_inside_container(port.type, "optional") or port.type
    if type_ in BITS:
        return _check_and_cast_array(port, given)
    if type_inside_container(type_, "seq") in BITS and (isinstance(given, list | tuple) or np.ndim(given)):
        return [_check_and_cast_array(port, part) for part in given]
    raise _ArrayDoesNotFitInputError("cannot stand for this type")


def _check_and_cast_array(port: InputSpec, given: Any) -> NDArray[Any]:
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise _ArrayDoesNotFitInputError(f"is no array ({error})") from error
    if port.dims is not None and not shape_matches_declared_dims(array.shape, port.dims):
        raise _ArrayDoesNotFitInputError(f"has the shape {_format_shape(array.shape)}")
    dtype = innermost_type(port.type)
    if dtype == "string":
        if array.dtype.kind not in "USO":
            raise _ArrayDoesNotFitInputError(f"holds {array.dtype}")
        return np.asarray(array.astype(str), object)
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise _ArrayDoesNotFitInputError(f"holds {array.dtype}, which is no plain number")
    with np.errstate(all="ignore"):
        cast = array.astype(numpy_stand_in_type(dtype))
    if dtype in INT_RANGES and not np.array_equal(cast, array):
        raise _ArrayDoesNotFitInputError(f"holds numbers that are no {dtype}")
    return cast


def _round_to_input_type(feed: Feed, dtype: str) -> Feed:
    """Round a feed to `dtype` if that is a 16-bit type. Raises an error if a number other than a mask's overflows."""
    if dtype not in HALVES:
        return feed
    if isinstance(feed, list):
        return [np.asarray(_round_to_input_type(part, dtype)) for part in feed]
    held = round_to_half(feed, dtype)
    if (lost := feed[np.isinf(held) & np.isfinite(feed) & (feed > FLOAT32_MASK)]).size:
        raise _ArrayDoesNotFitInputError(f"holds {lost[0]:g}, which is past the limit of {dtype}")
    return held
