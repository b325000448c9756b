"""The one planner of inputs. It finds cases that a model accepts by running the model on them."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.plan.stress import Cost, element_count, stressing_recipes
from onnxlint.ir.graph import Node, Program
from onnxlint.model.dtypes import ALL_FLOATS
from onnxlint.ops import traits
from onnxlint.runtime.emulation.cuts import with_nested
from onnxlint.runtime.emulation.runner import Feed, Feeds, Outputs
from onnxlint.runtime.failures import Cause, Failure, RunError
from onnxlint.runtime.inputs.axes import Axis, Sizes
from onnxlint.runtime.inputs.draws import ANY_RANK, DrawKind, Inputs, Recipe
from onnxlint.runtime.inputs.roles import Meaning

log = logging.getLogger(__name__)
# A convolution also accepts far less, but a norm over the one position that is then left says nothing.
TOKENS, _PIXELS, _SECOND_OF_SOUND = 64, 224, 16_000
_UNPADDED = 0.25  # of a padded signal: a short clip in a long window
_SHORTEST_SIGNAL = 32  # a shorter axis holds features, not time or pixels
# Normal noise reaches about five times as far as a picture in 0..1. A model whose outputs grow far more than that was
# not made for it.
_MOST_GROWTH = 16
_OF_THE_INPUTS = (Cause.RUN_FAILED, Cause.NO_INPUTS, Cause.OUT_OF_MEMORY)  # other inputs may fare better


class Tried(NamedTuple):
    """A case that the model runs on, with what it gives."""

    case: Case
    outputs: Outputs


class Planner:
    """Finds inputs that a model accepts, by trying them with `run`. It raises `RunError` if it finds none."""

    def __init__(self, program: Program, inputs: Inputs, run: Callable[[Feeds], Outputs]) -> None:
        self.program, self.inputs, self._run = program, inputs, run

    def attempt(self, make: Callable[[], Case]) -> Tried | Failure:
        """Make a case and run it, or else say why the model does not take it."""
        try:
            case = make()
            tried = Tried(case, self._run(case.feeds))
        except RunError as error:
            if error.failure.cause not in _OF_THE_INPUTS:
                raise
            log.debug("inputs refused: %s", error)
            return error.failure
        log.debug("inputs: %s (%s)", shapes_of(case.feeds), case.label or "generated")
        return tried

    def usual(self, count: int) -> list[Tried]:
        """Up to `count` draws of ordinary numbers, at the sizes that such a model really sees."""
        usual, *others = self.inputs.layouts.candidates(_usual_length(self.program, self.inputs))
        # No model ever meets a cache of noise, so it starts empty if it can.
        first = self._first(dict.fromkeys((usual._replace(past=0), usual, *others)), has_fractional_pictures=True)
        draws = (self._another(first, draw) for draw in range(1, count if self.inputs.ports else 0))
        return [first, *filter(None, draws)]

    def stressing(self, nodes: list[Node]) -> tuple[list[Tried], dict[DrawKind, Failure]]:
        """Cases that are made to break 16 bits, after a small ordinary one; and why any kind of them did not run."""
        first = self._first(self.inputs.layouts.candidates(), has_fractional_pictures=False)
        assert first.case.recipe
        taken, skipped = [first], dict[DrawKind, Failure]()
        cost = Cost(self.inputs, list(with_nested(nodes)), first.case.recipe.sizes, first.outputs)
        for alternatives in stressing_recipes(self.inputs, first.case.recipe, cost):
            for recipe in alternatives:
                tried: Tried | Failure = Failure(Cause.LARGE, "long inputs would take too long")
                if recipe.kind is not DrawKind.LONG or cost.allows(recipe.sizes):
                    tried = self._stressed(recipe, skipped.get(recipe.kind))
                if isinstance(tried, Tried):
                    taken.append(tried)
                    break
                skipped[recipe.kind] = tried
        kinds = {each.case.kind for each in taken}
        return taken, {kind: failure for kind, failure in skipped.items() if kind not in kinds}

    def drawn(self, recipe: Recipe, label: str = "") -> Tried | Failure:
        """Generate a case by a recipe and run it, or else say why the model does not take it."""
        return self.attempt(lambda: Case(self.inputs.feeds(recipe), label=label, recipe=recipe))

    def _stressed(self, recipe: Recipe, before: Failure | None) -> Tried | Failure:
        if before and before.cause is Cause.TIMEOUT:
            return before  # the next of its kind would cost as much again
        try:
            return self.drawn(recipe, label=recipe.kind.value)
        except RunError as error:
            return error.failure

    def _first(self, candidates: Iterable[Sizes], *, has_fractional_pictures: bool) -> Tried:
        """An ordinary case of the first sizes that run."""
        refusals: list[Failure] = []
        empty: list[Tried] = []
        for sizes in candidates:
            for flag in (True, False) if self.inputs.has(Meaning.FLAG) else (True,):
                recipe = Recipe(DrawKind.ORDINARY, sizes, flag=flag, has_fractional_pictures=has_fractional_pictures)
                if isinstance(tried := self.drawn(recipe), Failure):
                    if tried.cause is Cause.OUT_OF_MEMORY:  # each further try would take as long to find that out
                        raise RunError(*tried)
                    refusals.append(tried)
                elif element_count(tried.outputs):
                    return self._in_domain(tried, recipe)
                else:
                    empty.append(tried)  # a window may be larger than the input
        if empty:
            return empty[0]
        raise RunError(Cause.NO_INPUTS if self.inputs.ports else refusals[0].cause, refusals[0].detail)

    def _in_domain(self, tried: Tried, recipe: Recipe) -> Tried:
        """Swap a case that gives NaN for one with numbers in 0..1, if that gives less: NaN hides every difference."""
        if finite_share(tried.outputs) == 1 or not self.inputs.can_be_large():
            return tried
        fractions = self.drawn(recipe._replace(is_fraction=True))
        is_better = isinstance(fractions, Tried) and finite_share(fractions.outputs) > finite_share(tried.outputs)
        return fractions if isinstance(fractions, Tried) and is_better else tried

    def _another(self, first: Tried, draw: int) -> Tried | None:
        for recipe in self._other_recipes(first, draw):
            tried = self.attempt(partial(self._with_silence, recipe))
            if isinstance(tried, Tried) and self._is_plausible(tried, first):
                return tried
        return None

    def _other_recipes(self, first: Tried, draw: int) -> Iterator[Recipe]:
        """The recipes for a further draw. Every second one has padding, a switch turned over, and pictures of noise."""
        assert first.case.recipe
        plain = first.case.recipe._replace(draw=draw, is_textlike=True, has_mixed_flags=draw > 1)
        if draw % 2:
            padded = plain._replace(is_padded=True)
            flags = (not plain.flag, plain.flag) if self.inputs.has(Meaning.FLAG) else (plain.flag,)
            for is_fractional in (False, True) if self.inputs.pictures(plain.sizes.rank) else (True,):
                yield from (padded._replace(flag=flag, has_fractional_pictures=is_fractional) for flag in flags)
        yield plain

    def _with_silence(self, recipe: Recipe) -> Case:
        feeds = self.inputs.feeds(recipe)
        padded = {name: _padded(feeds[name]) for name in signals(self.program, self.inputs) if recipe.is_padded}
        return Case(feeds | padded, recipe=recipe)

    def _is_plausible(self, tried: Tried, first: Tried) -> bool:
        """Whether the model's exact outputs look as if it was made for such inputs, beside the first case's."""
        recipe = tried.case.recipe
        assert recipe
        if recipe.is_padded and has_nan(tried.outputs) and not has_nan(first.outputs):
            log.debug("left out: the model divides by its input's size, and so was not made for padding")
            return False
        if not recipe.has_fractional_pictures and _peak(tried.outputs) > _MOST_GROWTH * _peak(first.outputs):
            log.debug("left out: the outputs grow %d times on noise, so the model takes pictures in 0..1", _MOST_GROWTH)
            return False
        return True


def shapes_of(feeds: Feeds, most: int = 4) -> str:
    """Describe the shapes of some inputs, as in `x[1, 3], mask[1] and 2 more`."""
    shapes = [f"{name}{list(np.shape(feed))}" for name, feed in feeds.items()]
    return ", ".join(shapes[:most]) + (f" and {len(shapes) - most} more" if len(shapes) > most else "")


def finite_share(outputs: Outputs) -> float:
    """The share of numbers that are finite, in the output that has the fewest."""
    floats = (array for arrays in outputs.values() for array in arrays if array.dtype.kind == "f" and array.size)
    return min((float(np.isfinite(array).mean()) for array in floats), default=1.0)


def _peak(outputs: Outputs) -> float:
    """The largest finite magnitude, and at least 1, since a score may rise from next to nothing."""
    floats = (array for arrays in outputs.values() for array in arrays if array.dtype.kind == "f")
    return max([1.0, *(float(np.abs(array[np.isfinite(array)]).max(initial=0)) for array in floats)])


def has_filters(program: Program) -> bool:
    """Whether the model has a convolution or a Fourier transform, and so takes sound or images."""
    return bool(program.with_op(*traits.FILTERS))


def signals(program: Program, inputs: Inputs) -> list[str]:
    """The inputs that may be sound or images."""
    entries = zip(inputs.ports, inputs.roles, strict=True) if has_filters(program) else ()
    return [port.value.name for port, role in entries if role.meaning is Meaning.DATA and port.type in ALL_FLOATS]


def _padded(signal: Feed) -> Feed:
    """A copy of a signal that ends in zeros, since activations peak on silence and on plain backgrounds."""
    padded = np.array(signal)
    if max(padded.shape, default=0) >= _SHORTEST_SIGNAL:
        along = np.moveaxis(padded, int(np.argmax(padded.shape)), 0)
        along[int(_UNPADDED * len(along)) :] = 0
    return padded


def _usual_length(program: Program, inputs: Inputs) -> int:
    """The size that an open axis has in real use: a second of sound, an image's side, or a number of tokens."""
    if not has_filters(program):
        return TOKENS
    for port, role, layout in zip(inputs.ports, inputs.roles, inputs.layouts.at(ANY_RANK), strict=True):
        axes = [axis for axis in layout if axis not in (Axis.BATCH, 1)]
        if role.meaning is Meaning.DATA and port.type in ALL_FLOATS and axes == [Axis.LENGTH]:
            return _SECOND_OF_SOUND
        if len(layout) == 4 and Axis.LENGTH in axes and Axis.OTHER in axes:
            return _PIXELS
    return TOKENS


def has_nan(outputs: Outputs) -> bool:
    return any(np.isnan(array).any() for arrays in outputs.values() for array in arrays if array.dtype.kind == "f")
