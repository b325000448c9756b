"""Leave out of an output what the model or its inputs mask: nobody reads it, and it would drown real errors."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.facts.idioms.masks import CONVERTED_MASK
from onnxlint.ops.value_range import largest
from onnxlint.runtime.emulation.runner import Feeds, Outputs
from onnxlint.typecheck.checker import Typing

FLOAT32_MASK = -1e9  # what models use, or less
_CLAMPED_MASK = -1e4  # the least that a converter makes of that
_MARGIN = 0.02  # scores are tiny beside the mask that is added to them
# In these, 0 marks padding. In others, such as a `key_padding_mask`, 1 does.
_PADDING_MASK = r"(?i)(.*(attention|attn|input)_?)?mask"


def unmasked(
    typing: Typing, names: Sequence[str], feeds: Feeds, expected: Outputs, actual: Outputs
) -> tuple[Outputs, Outputs]:
    """The named outputs of both runs, with zeros for masked scores and for padded positions."""
    old, new = ({name: list(outputs[name]) for name in names} for outputs in (expected, actual))
    paddings = [
        feed == 0 for name, feed in feeds.items() if isinstance(feed, np.ndarray) and _marks_padding(name, feed)
    ]
    for name in names:
        for index, (right, found) in enumerate(zip(expected[name], actual[name], strict=False)):
            if right.dtype.kind != "f" or right.shape != found.shape:
                continue
            masked = _padded(paddings, found)
            is_low = found <= _CLAMPED_MASK
            if is_low.any() and typing.facts.idioms.masks.may_be_masked(typing.program.main.values[name]):
                masked = masked | (is_low & _looks_masked(right))
            if masked.any():
                old[name][index], new[name][index] = np.where(masked, 0, right), np.where(masked, 0, found)
    return old, new


def _marks_padding(name: str, feed: NDArray[Any]) -> bool:
    is_mask = feed.ndim == 2 and feed.dtype.kind in "biuf" and re.fullmatch(_PADDING_MASK, name)
    return bool(is_mask) and set(np.unique(feed).tolist()) == {0, 1}


def _padded(paddings: Sequence[NDArray[Any]], found: NDArray[Any]) -> NDArray[Any]:
    """Where an output of vectors, or a KV cache, is padding. A NaN counts even there, as it spoils any pooling."""
    axis = 1 if found.ndim == 3 else 2
    fitting = [each for each in paddings if found.ndim in (3, 4) and each.shape == (len(found), found.shape[axis])]
    if len(fitting) != 1:  # of two masks, nothing tells which one is this output's
        return np.zeros((), bool)
    return np.asarray(np.expand_dims(fitting[0], (2,) if found.ndim == 3 else (1, 3)) & np.isfinite(found))


def _looks_masked(array: NDArray[Any]) -> NDArray[Any]:
    """Whether a number is a float32 mask, or a score plus one or two of float16's."""
    masks = (
        np.abs(array / mask - count) < _MARGIN for mask in (-largest("float16"), CONVERTED_MASK) for count in (1, 2)
    )
    return np.asarray(reduce(np.logical_or, masks, array <= FLOAT32_MASK))
