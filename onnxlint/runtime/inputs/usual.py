"""Inputs for a model that comes without samples: ordinary numbers, at the sizes that such a model really sees."""

from collections.abc import Callable, Iterator

import numpy as np

from onnxlint.ir.graph import Program
from onnxlint.model.dtypes import ALL_FLOATS
from onnxlint.ops import traits
from onnxlint.runtime.emulation.runner import Feed, Feeds, Outputs
from onnxlint.runtime.failures import Cause, RunError
from onnxlint.runtime.inputs.axes import Axis
from onnxlint.runtime.inputs.cases import Case
from onnxlint.runtime.inputs.draws import Inputs, Recipe
from onnxlint.runtime.inputs.roles import Meaning
from onnxlint.runtime.inputs.samples import Sample, first_sample

# A convolution also accepts far less, but a norm over the one position that is then left says nothing.
TOKENS, _PIXELS, _SECOND_OF_SOUND = 64, 224, 16_000
_ANY_RANK = 3
_UNPADDED = 0.25  # of a padded signal: a short clip in a long window
_SHORTEST_SIGNAL = 32  # a shorter axis holds features, not time or pixels


def generate(program: Program, inputs: Inputs, run: Callable[[Feeds], Outputs], count: int) -> list[Case]:
    """Up to `count` cases on which `run` succeeds. Raises `RunError` if there is none."""

    def take(recipe: Recipe) -> Sample:
        feeds = inputs.feeds(recipe)
        if recipe.is_padded:
            feeds |= {name: _padded(feeds[name]) for name in signals(program, inputs)}
        return Sample(recipe, feeds, run(feeds))

    usual, *others = inputs.layouts.candidates(_usual_length(program, inputs))
    # No model ever meets a cache of noise, so it starts empty if it can.
    first = first_sample(inputs, take, dict.fromkeys((usual._replace(past=0), usual, *others)))
    drawn = (first.feeds, *(_others(first, take, count) if inputs.ports else ()))
    return [Case(feeds, is_generated=True) for feeds in drawn]


def has_filters(program: Program) -> bool:
    return bool(program.with_op(*traits.FILTERS))


def signals(program: Program, inputs: Inputs) -> list[str]:
    """The inputs that may be sound or images."""
    entries = zip(inputs.ports, inputs.roles, strict=True) if has_filters(program) else ()
    return [port.value.name for port, role in entries if role.meaning is Meaning.DATA and port.type in ALL_FLOATS]


def _padded(signal: Feed) -> Feed:
    """With zeros at the end of its longest axis: activations peak on silence and on plain backgrounds."""
    padded = np.array(signal)
    if max(padded.shape, default=0) >= _SHORTEST_SIGNAL:
        along = np.moveaxis(padded, int(np.argmax(padded.shape)), 0)
        along[int(_UNPADDED * len(along)) :] = 0
    return padded


def _usual_length(program: Program, inputs: Inputs) -> int:
    """Sound is a row of floats that is filtered, and an image a plane of them."""
    if not has_filters(program):
        return TOKENS
    for port, role, layout in zip(inputs.ports, inputs.roles, inputs.layouts.at(_ANY_RANK), strict=True):
        axes = [axis for axis in layout if axis not in (Axis.BATCH, 1)]
        if role.meaning is Meaning.DATA and port.type in ALL_FLOATS and axes == [Axis.LENGTH]:
            return _SECOND_OF_SOUND
        if len(layout) == 4 and Axis.LENGTH in axes and Axis.OTHER in axes:
            return _PIXELS
    return TOKENS


def _others(first: Sample, take: Callable[[Recipe], Sample], count: int) -> Iterator[Feeds]:
    """Other numbers; every second time with padding, and with the other side of a switch such as `use_cache`."""
    for draw in range(1, count):
        plain = first.recipe._replace(draw=draw, is_textlike=True, has_mixed_flags=draw > 1)
        padded = plain._replace(is_padded=True)
        for recipe in (padded._replace(flag=not plain.flag), padded, plain) if draw % 2 else (plain,):
            try:
                sample = take(recipe)
            except RunError as error:
                if error.failure.cause is not Cause.RUN_FAILED:
                    raise
                continue
            # A model that divides by its input's size was not made for padding.
            if recipe is plain or has_nan(first.outputs) or not has_nan(sample.outputs):
                yield sample.feeds
                break


def has_nan(outputs: Outputs) -> bool:
    return any(np.isnan(array).any() for arrays in outputs.values() for array in arrays if array.dtype.kind == "f")
