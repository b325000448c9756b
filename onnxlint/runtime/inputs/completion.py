"""Generate the inputs that a sample lacks, in sizes that fit those that it has."""

import numpy as np

from onnxlint.runtime.emulation.runner import Feed, Feeds
from onnxlint.runtime.inputs.axes import Axis, Sizes
from onnxlint.runtime.inputs.draws import DrawKind, Inputs, Recipe

_ANY_RANK = 3


def sizes_of(inputs: Inputs, given: Feeds, length: int = 1) -> Sizes:
    """Read the size of each open axis off the given inputs. A cache that none of them has is empty."""
    found: dict[Axis | int, int] = {}
    for port, layout in zip(inputs.ports, inputs.layouts.at(_ANY_RANK), strict=True):
        if isinstance(feed := given.get(port.value.name), np.ndarray):
            found = dict(zip(layout, feed.shape, strict=False)) | found
    if Axis.TOTAL in found:
        length = found[Axis.TOTAL] - found.get(Axis.PAST, 0)
    length = found.get(Axis.LENGTH, length)
    past = found.get(Axis.PAST, max(found.get(Axis.TOTAL, 0) - length, 0))
    return Sizes(found.get(Axis.BATCH, 1), length, found.get(Axis.OTHER, length), past, _ANY_RANK)


def completed(inputs: Inputs, given: Feeds, length: int = 1) -> dict[str, Feed]:
    """`length` is for a sequence of which nothing is given. A switch such as `use_cache` is on if there is a past."""
    sizes = sizes_of(inputs, given, length)
    is_first_step = not sizes.past and any(Axis.PAST in layout for layout in inputs.layouts.at(sizes.rank))
    return inputs.feeds(Recipe(DrawKind.ORDINARY, sizes, flag=not is_first_step, is_textlike=True)) | dict(given)
