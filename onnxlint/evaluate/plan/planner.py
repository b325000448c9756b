"""Find inputs that a model accepts, by generating cases and running the model on them."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.plan.stress import RunCostEstimator, element_count, stress_test_recipes
from onnxlint.ir.graph import Node, Program
from onnxlint.model.dtypes import ALL_FLOATS
from onnxlint.ops import traits
from onnxlint.runtime.emulation.cuts import with_nested_nodes
from onnxlint.runtime.emulation.runner import Feed, Feeds, Outputs
from onnxlint.runtime.failures import FailureCause, RunError, RunFailure
from onnxlint.runtime.inputs.axes import AxisKind, AxisSizes
from onnxlint.runtime.inputs.draws import ANY_RANK, GeneratedInputKind, InputGenerator, RandomInputRecipe
from onnxlint.runtime.inputs.roles import InputMeaning

log = logging.getLogger(__name__)
# A convolution also accepts far less, but a norm over the one position that is then left says nothing.
TOKENS, _PIXELS, _SECOND_OF_SOUND = 64, 224, 16_000
_UNPADDED = 0.25  # of a padded signal: a short clip in a long window
_SHORTEST_SIGNAL = 32  # a shorter axis holds features, not time or pixels
# Normal noise reaches about five times as far as a picture in 0..1. A model whose outputs grow far more than that was
# not made for it.
_MOST_GROWTH = 16
# After these failures, other inputs may fare better.
_OF_THE_INPUTS = (FailureCause.RUN_FAILED, FailureCause.NO_INPUTS, FailureCause.OUT_OF_MEMORY)


class CaseWithOutputs(NamedTuple):
    """A case that the model has run on, with the outputs that it gave."""

    case: InputCase
    outputs: Outputs


class InputPlanner:
    """Finds inputs that a model accepts, by trying them with `run`. It raises `RunError` if it finds none."""

    def __init__(self, program: Program, inputs: InputGenerator, run: Callable[[Feeds], Outputs]) -> None:
        self.program, self.inputs, self._run = program, inputs, run

    def try_case(self, make: Callable[[], InputCase]) -> CaseWithOutputs | RunFailure:
        """Call `make` for a set of inputs and run the model on it. Returns the outputs, or the failure."""
        try:
            case = make()
            tried = CaseWithOutputs(case, self._run(case.feeds))
        except RunError as error:
            if error.failure.cause not in _OF_THE_INPUTS:
                raise
            log.debug("inputs refused: %s", error)
            return error.failure
        log.debug("inputs: %s (%s)", describe_feed_shapes(case.feeds), case.label or "generated")
        return tried

    def find_ordinary_cases(self, count: int) -> list[CaseWithOutputs]:
        """Find up to `count` sets of ordinary random inputs that the model runs on, at realistic sizes."""
        usual, *others = self.inputs.layouts.candidate_sizes(_typical_axis_length(self.program, self.inputs))
        # No model ever meets a cache of noise, so it starts empty if it can.
        first = self._first_case_that_runs(
            dict.fromkeys((usual._replace(past=0), usual, *others)), has_fractional_pictures=True
        )
        draws = (self._find_another_random_case(first, draw) for draw in range(1, count if self.inputs.ports else 0))
        return [first, *filter(None, draws)]

    def find_stress_cases(
        self, nodes: list[Node]
    ) -> tuple[list[CaseWithOutputs], dict[GeneratedInputKind, RunFailure]]:
        """Run small ordinary inputs, then large, long and empty ones that are likely to break 16-bit arithmetic.

        Returns the cases that ran, and the failure for each kind of input of which none ran.
        """
        first = self._first_case_that_runs(self.inputs.layouts.candidate_sizes(), has_fractional_pictures=False)
        assert first.case.recipe
        taken, skipped = [first], dict[GeneratedInputKind, RunFailure]()
        cost = RunCostEstimator(self.inputs, list(with_nested_nodes(nodes)), first.case.recipe.sizes, first.outputs)
        for alternatives in stress_test_recipes(self.inputs, first.case.recipe, cost):
            for recipe in alternatives:
                tried: CaseWithOutputs | RunFailure = RunFailure(FailureCause.LARGE, "long inputs would take too long")
                if recipe.kind is not GeneratedInputKind.LONG or cost.is_affordable(recipe.sizes):
                    tried = self._try_stress_case(recipe, skipped.get(recipe.kind))
                if isinstance(tried, CaseWithOutputs):
                    taken.append(tried)
                    break
                skipped[recipe.kind] = tried
        kinds = {each.case.input_kind for each in taken}
        return taken, {kind: failure for kind, failure in skipped.items() if kind not in kinds}

    def try_generated_case(self, recipe: RandomInputRecipe, label: str = "") -> CaseWithOutputs | RunFailure:
        """Generate random inputs as `recipe` specifies, and run them. Returns the outputs, or the failure."""
        return self.try_case(lambda: InputCase(self.inputs.generate_feeds(recipe), label=label, recipe=recipe))

    def _try_stress_case(self, recipe: RandomInputRecipe, before: RunFailure | None) -> CaseWithOutputs | RunFailure:
        if before and before.cause is FailureCause.TIMEOUT:
            return before  # the next of its kind would cost as much again
        try:
            return self.try_generated_case(recipe, label=recipe.kind.value)
        except RunError as error:
            return error.failure

    def _first_case_that_runs(
        self, candidates: Iterable[AxisSizes], *, has_fractional_pictures: bool
    ) -> CaseWithOutputs:
        """Find an ordinary case that the model runs on, trying the candidate sizes in order."""
        refusals: list[RunFailure] = []
        empty: list[CaseWithOutputs] = []
        for sizes in candidates:
            for flag in (True, False) if self.inputs.has_input_with_meaning(InputMeaning.FLAG) else (True,):
                recipe = RandomInputRecipe(
                    GeneratedInputKind.ORDINARY, sizes, flag=flag, has_fractional_pictures=has_fractional_pictures
                )
                if isinstance(tried := self.try_generated_case(recipe), RunFailure):
                    if (
                        tried.cause is FailureCause.OUT_OF_MEMORY
                    ):  # each further try would take as long to find that out
                        raise RunError(*tried)
                    refusals.append(tried)
                elif element_count(tried.outputs):
                    return self._retry_in_unit_range_if_not_finite(tried, recipe)
                else:
                    empty.append(tried)  # a window may be larger than the input
        if empty:
            return empty[0]
        raise RunError(FailureCause.NO_INPUTS if self.inputs.ports else refusals[0].cause, refusals[0].detail)

    def _retry_in_unit_range_if_not_finite(self, tried: CaseWithOutputs, recipe: RandomInputRecipe) -> CaseWithOutputs:
        """If a case gave NaN or infinity, rerun it with inputs in 0..1, and return the more finite of the two.

        NaN outputs would hide every difference between two runs.
        """
        if lowest_finite_fraction(tried.outputs) == 1 or not self.inputs.has_float_data():
            return tried
        fractions = self.try_generated_case(recipe._replace(is_fraction=True))
        if not isinstance(fractions, CaseWithOutputs):
            return tried
        is_better = lowest_finite_fraction(fractions.outputs) > lowest_finite_fraction(tried.outputs)
        return fractions if is_better else tried

    def _find_another_random_case(self, first: CaseWithOutputs, draw: int) -> CaseWithOutputs | None:
        for recipe in self._recipes_for_another_random_case(first, draw):
            tried = self.try_case(partial(self._generate_optionally_padded_case, recipe))
            if isinstance(tried, CaseWithOutputs) and self._has_plausible_outputs(tried, first):
                return tried
        return None

    def _recipes_for_another_random_case(self, first: CaseWithOutputs, draw: int) -> Iterator[RandomInputRecipe]:
        """Yield the input generator's settings to try, in order, for random case number `draw`.

        Every second case first tries padding, the opposite value for a boolean input, and noise as images.
        """
        assert first.case.recipe
        plain = first.case.recipe._replace(draw=draw, is_textlike=True, has_mixed_flags=draw > 1)
        if draw % 2:
            padded = plain._replace(is_padded=True)
            flags = (
                (not plain.flag, plain.flag) if self.inputs.has_input_with_meaning(InputMeaning.FLAG) else (plain.flag,)
            )
            for is_fractional in (False, True) if self.inputs.image_inputs(plain.sizes.rank) else (True,):
                yield from (padded._replace(flag=flag, has_fractional_pictures=is_fractional) for flag in flags)
        yield plain

    def _generate_optionally_padded_case(self, recipe: RandomInputRecipe) -> InputCase:
        feeds = self.inputs.generate_feeds(recipe)
        padded = {
            name: _copy_with_tail_zeroed(feeds[name])
            for name in possible_sound_or_image_inputs(self.program, self.inputs)
            if recipe.is_padded
        }
        return InputCase(feeds | padded, recipe=recipe)

    def _has_plausible_outputs(self, tried: CaseWithOutputs, first: CaseWithOutputs) -> bool:
        """Whether the outputs of `tried` suggest that the model was made for such inputs.

        False if padded inputs give NaN where the `first` case gave none, or if images of noise give far larger outputs
        than it.
        """
        recipe = tried.case.recipe
        assert recipe
        if recipe.is_padded and has_nan(tried.outputs) and not has_nan(first.outputs):
            log.debug("left out: the model divides by its input's size, and so was not made for padding")
            return False
        if recipe.has_fractional_pictures:
            return True
        if _peak_magnitude_at_least_one(tried.outputs) > _MOST_GROWTH * _peak_magnitude_at_least_one(first.outputs):
            log.debug("left out: the outputs grow %d times on noise, so the model takes pictures in 0..1", _MOST_GROWTH)
            return False
        return True


def describe_feed_shapes(feeds: Feeds, most: int = 4) -> str:
    """Describe the shapes of some inputs, as in `x[1, 3], mask[1] and 2 more`."""
    shapes = [f"{name}{list(np.shape(feed))}" for name, feed in feeds.items()]
    return ", ".join(shapes[:most]) + (f" and {len(shapes) - most} more" if len(shapes) > most else "")


def lowest_finite_fraction(outputs: Outputs) -> float:
    """The fraction of numbers that are finite, in the float output where it is lowest."""
    floats = (array for arrays in outputs.values() for array in arrays if array.dtype.kind == "f" and array.size)
    return min((float(np.isfinite(array).mean()) for array in floats), default=1.0)


def _peak_magnitude_at_least_one(outputs: Outputs) -> float:
    """The largest finite absolute value in the float outputs, or 1 if that is more.

    The floor keeps a score that rises from nearly 0 from looking like huge growth.
    """
    floats = (array for arrays in outputs.values() for array in arrays if array.dtype.kind == "f")
    return max([1.0, *(float(np.abs(array[np.isfinite(array)]).max(initial=0)) for array in floats)])


def has_convolution_or_fft(program: Program) -> bool:
    """Whether the model has a convolution or a Fourier transform, which suggests it takes sound or images."""
    return bool(program.nodes_with_op(*traits.FILTERS))


def possible_sound_or_image_inputs(program: Program, inputs: InputGenerator) -> list[str]:
    """The names of the float data inputs, if the model has a convolution or a Fourier transform."""
    entries = zip(inputs.ports, inputs.roles, strict=True) if has_convolution_or_fft(program) else ()
    return [port.value.name for port, role in entries if role.meaning is InputMeaning.DATA and port.type in ALL_FLOATS]


def _copy_with_tail_zeroed(signal: Feed) -> Feed:
    """A copy of a signal with the last three quarters of its longest axis zeroed, unless that axis is short.

    Activations peak on silence and on plain backgrounds.
    """
    padded = np.array(signal)
    if max(padded.shape, default=0) >= _SHORTEST_SIGNAL:
        along = np.moveaxis(padded, int(np.argmax(padded.shape)), 0)
        along[int(_UNPADDED * len(along)) :] = 0
    return padded


def _typical_axis_length(program: Program, inputs: InputGenerator) -> int:
    """A realistic size for a dynamic axis: a second of sound, an image's side, or a number of tokens."""
    if not has_convolution_or_fft(program):
        return TOKENS
    for port, role, layout in zip(
        inputs.ports, inputs.roles, inputs.layouts.axis_sizes_or_kinds(ANY_RANK), strict=True
    ):
        axes = [axis for axis in layout if axis not in (AxisKind.BATCH, 1)]
        if role.meaning is InputMeaning.DATA and port.type in ALL_FLOATS and axes == [AxisKind.LENGTH]:
            return _SECOND_OF_SOUND
        if len(layout) == 4 and AxisKind.LENGTH in axes and AxisKind.OTHER in axes:
            return _PIXELS
    return TOKENS


def has_nan(outputs: Outputs) -> bool:
    return any(np.isnan(array).any() for arrays in outputs.values() for array in arrays if array.dtype.kind == "f")
