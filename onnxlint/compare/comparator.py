"""Say how far a run's outputs are from the truth, leaving out the differences that are no harm."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxlint.compare.differences import Difference, difference
from onnxlint.compare.masked import unmasked
from onnxlint.compare.near_ties import Decisions
from onnxlint.compare.quantizer_noise import QuantizerNoise
from onnxlint.compare.slices import SLICE_BEYOND_NOISE, ruined_slice
from onnxlint.facts.idioms.steering import sets_shape
from onnxlint.ir.graph import Value
from onnxlint.runtime.emulation.cuts import Cut, name_of, nodes_of
from onnxlint.runtime.emulation.runner import Outputs
from onnxlint.runtime.inputs.cases import Case
from onnxlint.typecheck.checker import Typing

GOAL = 0.1  # of the tolerance: a repair aims this low, so that other inputs and a GPU's own roundings stay within it
BEYOND_NOISE = 3  # a run rounds its activations as well as its weights, and so may be off by this many times the noise
_RUINED = 0.25  # a slice is, if its error is this much more than the tolerance
_NEVER_NOISE = 0.5  # however sensitive a model is, an error of this size shows more than that
_MANY_NUMBERS = 1000  # in an output: chance does not make them all small

Pinned = Mapping[str, NDArray[Any]]  # values that are fed, in place of being computed


class Truth(NamedTuple):
    """What counts as right, for each case."""

    cases: Sequence[Case]
    outputs: Sequence[Outputs]  # with the values that the comparator watches, as far as they are known
    ignored: Collection[str] = ()  # outputs


class Noise(NamedTuple):
    """How far the outputs move if the weights are jittered by half a step of their type."""

    error: float
    moves: Mapping[str, Sequence[NDArray[Any]]]  # of each number


NO_NOISE = Noise(0.0, {})


class Comparator:
    """Judges runs of one cut of a model."""

    def __init__(
        self, typing: Typing, cut: Cut, tolerance: float, *, excuses_ties: bool = True, excuses_quantizers: bool = True
    ) -> None:
        self.typing, self.cut, self.tolerance, self._excuses_ties = typing, cut, tolerance, excuses_ties
        self._excuses_quantizers = excuses_quantizers
        self.goal, self.slice_limit = GOAL * tolerance, tolerance + _RUINED
        self.has_left_out_noise = False  # that of quantisation
        self.changed_shapes: dict[Value, None] = {}  # the decisions on a shape that have tipped over in some run

    @cached_property
    def decisions(self) -> Decisions:
        return Decisions(self.typing, nodes_of(self.typing.program, self.cut))

    @cached_property
    def _quantizers(self) -> QuantizerNoise:
        return QuantizerNoise(nodes_of(self.typing.program, self.cut) if self._excuses_quantizers else [])

    @property
    def has_quantizers(self) -> bool:
        return bool(self._quantizers.nodes)

    @property
    def watched(self) -> list[Value]:
        """The inner values that `settled` needs of both runs."""
        return list(dict.fromkeys((*self.decisions.watched, *self._quantizers.watched)))

    def plain(self, case: Case, expected: Outputs, actual: Outputs) -> Difference:
        """The difference of whole outputs, but for what is masked."""
        return difference(*unmasked(self.typing, self.cut.outputs, case.feeds, expected, actual))

    def worst(
        self, truth: Truth, results: Sequence[Outputs], noise: Callable[[Case], Noise] = lambda case: NO_NOISE
    ) -> Difference:
        """Over all cases, whole and slice by slice. `noise` is only asked of a case that looks wrong."""
        names = [name for name in self.cut.outputs if name not in truth.ignored]
        runs = zip(truth.cases, truth.outputs, results, strict=True)
        pairs = [unmasked(self.typing, names, case.feeds, expected, actual) for case, expected, actual in runs]
        pairs = _with_small_outputs_pooled(truth.cases, pairs)
        found = [self._judged(case, *pair, partial(noise, case)) for case, pair in zip(truth.cases, pairs, strict=True)]
        real = [each for each in found if not each.is_noise] or found
        return max(real, key=lambda each: each.harm)._replace(error=max(each.error for each in real))

    def _judged(self, case: Case, expected: Outputs, actual: Outputs, noise: Callable[[], Noise]) -> Difference:
        found = difference(expected, actual)
        if found.error > self.tolerance:
            may_be_noise = case.is_generated and found.error < _NEVER_NOISE
            if not (may_be_noise and found.error <= BEYOND_NOISE * noise().error):
                return found
            found = found._replace(is_noise=True)

        def moves(name: str, index: int) -> NDArray[Any] | None:
            return next(iter(noise().moves.get(name, ())[index:]), None)

        for name in expected if found.error else ():
            for index, (old, new) in enumerate(zip(expected[name], actual[name], strict=True)):
                ruin = ruined_slice(name, old, new, self.slice_limit, partial(moves, name, index))
                if ruin and ruin.error > SLICE_BEYOND_NOISE * noise().error:
                    return found._replace(output=name, ruin=ruin, is_noise=False)
        return found

    def settled(
        self, case: Case, expected: Outputs, actual: Outputs, run_with: Callable[[Pinned], Outputs | None]
    ) -> Outputs:
        """The outputs once the true steps and choices stand in for those that merely tipped over."""

        def is_right(outputs: Outputs) -> bool:
            return self.worst(Truth([case], [expected]), [outputs]).harm <= self.goal

        pinned: dict[str, NDArray[Any]] = {}
        if (steps := self._quantizers.exact_results(expected)) and not is_right(actual):
            steady = run_with(steps)
            if steady and self._quantizers.drowns_the_error(expected, steady):
                pinned, actual, self.has_left_out_noise = steps, steady, True
        # Each choice that is put right may show further ones.
        while self._excuses_ties and (flipped := self.decisions.flipped(expected, actual)):
            ties = [
                choice for choice in flipped if self.decisions.is_near_tie(choice, expected, actual, self.tolerance)
            ]
            if not ties or is_right(actual):
                break
            self.changed_shapes |= dict.fromkeys(filter(sets_shape, ties))
            names = {name_of(choice) for choice in ties if choice not in self.changed_shapes}
            if names <= pinned.keys():
                break
            pinned |= {name: expected[name][0].astype(actual[name][0].dtype) for name in sorted(names)}
            actual = run_with(pinned) or actual
        return actual


def _with_small_outputs_pooled(
    cases: Sequence[Case], pairs: list[tuple[Outputs, Outputs]]
) -> list[tuple[Outputs, Outputs]]:
    """For a small output, the ordinary generated cases count as one, since it may be near zero by chance."""
    pool = [pair for case, pair in zip(cases, pairs, strict=True) if case.is_drawn]
    if len(pool) < 2 or any(_shapes(old) != _shapes(new) for old, new in pool):
        return pairs
    small = [name for name in pool[0][0] if min(_size(old[name]) for old, _ in pool) < _MANY_NUMBERS]
    olds, news = (_joined(side, small) for side in zip(*pool, strict=True))
    return [
        (old | olds, new | news) if case.is_drawn else (old, new) for case, (old, new) in zip(cases, pairs, strict=True)
    ]


def _shapes(outputs: Outputs) -> list[list[tuple[int, ...]]]:
    return [[array.shape for array in arrays] for arrays in outputs.values()]


def _size(arrays: Sequence[NDArray[Any]]) -> int:
    return sum(array.size for array in arrays)


def _joined(runs: Sequence[Outputs], names: Sequence[str]) -> Outputs:
    flat = {name: [array.ravel() for run in runs for array in run[name]] for name in names}
    return {name: [np.concatenate(arrays)] if arrays else [] for name, arrays in flat.items()}
