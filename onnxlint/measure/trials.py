"""Run variants of a model on the samples, and say how far each is from the truth."""

import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxlint.ir.graph import Node, Value
from onnxlint.measure.masked_scores import MaskedScores
from onnxlint.measure.near_ties import Decisions
from onnxlint.measure.quantizers import Quantizers
from onnxlint.measure.request import Progress
from onnxlint.runtime.emulation.cuts import Cut, bytes_of, nodes_of, weights_of
from onnxlint.runtime.emulation.differences import Difference, difference
from onnxlint.runtime.emulation.emitter import AS_WRITTEN, Variant
from onnxlint.runtime.emulation.runner import Feeds, Outputs, Runner, open_runner
from onnxlint.runtime.failures import Cause, RunError
from onnxlint.typecheck.checker import Typing

GOAL = 0.1  # of the tolerance: a repair aims this low, so that other inputs and a GPU's own roundings stay within it
SECONDS = 600.0  # for one run: a model of many gigabytes on one core
# A rounded run does a few Casts more than the exact one. One that takes this much longer is stuck in a Loop.
_STUCK_SECONDS, _STUCK_FACTOR = 5.0, 20
# A search starts nothing new after this many variants. They are counted and not timed, so all machines agree.
_VARIANTS_IF_SMALL, _VARIANTS_IF_LARGE = 400, 60
_SMALL_BYTES, _SMALL_NODES = 16 << 20, 500  # such a model runs in a few hundredths of a second
_MANY_NUMBERS = 1000  # in an output: chance does not make them all small


class Truth(NamedTuple):
    """What counts as right, for each sample."""

    feeds: Sequence[Feeds]
    outputs: Sequence[Outputs]  # with the decisions and their operands
    is_pooled: bool = False  # for a small output the samples count as one, since it may be near zero by chance
    ignored: Collection[str] = ()  # outputs


class Trials:
    def __init__(self, typing: Typing, cut: Cut, tolerance: float, progress: Progress | None) -> None:
        self.typing, self.tolerance, self.progress = typing, tolerance, progress
        self.goal = GOAL * tolerance
        program = typing.program
        self.outputs = cut.outputs
        self.masked_scores = MaskedScores(typing)
        needed = nodes_of(program, cut)
        self.decisions, self.quantizers = Decisions(typing, needed), Quantizers(needed)
        watched = (*cut.outputs, *self.decisions.watched, *self.quantizers.watched)
        self.cut = cut._replace(outputs=tuple(dict.fromkeys(watched)))
        nodes = sum(len(scope.nodes) for scope in program.scopes)
        self.is_small = nodes <= _SMALL_NODES and bytes_of(weights_of(program.main.nodes)) <= _SMALL_BYTES
        self.step = ""
        self.has_left_out_noise = False  # that of quantisation
        self._runs = self._variants = 0
        self._slowest_exact = 0.0

    def begin(self, step: str) -> None:
        self.step, self._variants = step, 0

    @property
    def has_budget(self) -> bool:
        return self._variants < (_VARIANTS_IF_SMALL if self.is_small else _VARIANTS_IF_LARGE)

    def announce(self) -> None:
        self._runs += 1
        if self.progress:
            self.progress(self.step, self._runs)

    @contextmanager
    def open(self, rounded: Collection[Node], variant: Variant, pinned: Sequence[str] = ()) -> Iterator[Runner]:
        """Only the results of the `rounded` nodes are rounded."""
        self._variants += 1
        cut = self.cut._replace(inputs=(*self.cut.inputs, *pinned))
        with open_runner(self.typing, cut, frozenset(rounded).__contains__, variant) as runner:
            yield runner

    def run_exactly(self, runner: Runner, feeds: Feeds) -> Outputs:
        self.announce()
        started = time.monotonic()
        outputs = runner.run(feeds, SECONDS)
        self._slowest_exact = max(self._slowest_exact, time.monotonic() - started)
        return outputs

    def error(self, truth: Truth, rounded: Collection[Node], variant: Variant = AS_WRITTEN) -> Difference:
        with self.open(rounded, variant) as runner:
            results = [self._run(runner, feeds) for feeds in truth.feeds]
        settled = []
        for feeds, expected, actual in zip(truth.feeds, truth.outputs, results, strict=True):
            if actual is None:
                return Difference(math.inf)
            settled.append(self._without_near_ties(feeds, expected, actual, rounded, variant))
        return self.compare(truth, settled)

    def compare(self, truth: Truth, results: Sequence[Outputs]) -> Difference:
        names = [name for name in self.outputs if name not in truth.ignored]
        pairs = [self.masked_scores.left_out(names, *pair) for pair in zip(truth.outputs, results, strict=True)]
        if truth.is_pooled and len(pairs) > 1 and all(_shapes(old) == _shapes(new) for old, new in pairs):
            small = [name for name in names if min(_size(old[name]) for old, _ in pairs) < _MANY_NUMBERS]
            olds, news = (_pooled(side, small) for side in zip(*pairs, strict=True))
            pairs = [(old | olds, new | news) for old, new in pairs]
        return max((difference(*pair) for pair in pairs), key=lambda found: found.error)

    def _run(self, runner: Runner, feeds: Feeds) -> Outputs | None:
        """None if rounding makes the run fail, as an index that is computed in 16 bits can."""
        self.announce()
        may_stick = bool(self.typing.program.with_op("Loop"))
        try:
            return runner.run(feeds, _STUCK_SECONDS + _STUCK_FACTOR * self._slowest_exact if may_stick else SECONDS)
        except RunError as error:
            if error.failure.cause is Cause.RUN_FAILED or (may_stick and error.failure.cause is Cause.TIMEOUT):
                return None
            raise

    def _without_near_ties(
        self, feeds: Feeds, expected: Outputs, actual: Outputs, rounded: Collection[Node], variant: Variant
    ) -> Outputs:
        """Run again with the true decisions in place of those that tipped over, which may show further ones."""

        def is_right(outputs: Outputs) -> bool:
            return self.compare(Truth([feeds], [expected]), [outputs]).error <= self.goal

        def run_with(pinned: Mapping[str, NDArray[Any]]) -> Outputs | None:
            with self.open(rounded, variant, list(pinned)) as runner:
                return self._run(runner, {**feeds, **pinned})

        pinned: dict[str, NDArray[Any]] = {}
        if (steps := self.quantizers.exact_results(expected)) and not is_right(actual):
            steady = run_with(steps)
            if steady and self.quantizers.drown_the_error(expected, steady):
                pinned, actual, self.has_left_out_noise = steps, steady, True
        while flipped := self.decisions.flipped(expected, actual):
            ties = [c.name for c in flipped if self.decisions.is_near_tie(c, expected, actual, self.tolerance)]
            if set(ties) <= set(pinned) or is_right(actual):
                break
            pinned |= {name: expected[name][0] for name in ties}
            actual = run_with(pinned) or actual
        return actual


def add_peaks(peaks: dict[Value, float], more: Mapping[Value, float]) -> None:
    for value, peak in more.items():
        if math.isfinite(peak):
            peaks[value] = max(peak, peaks.get(value, 0.0))


def _shapes(outputs: Outputs) -> list[list[tuple[int, ...]]]:
    return [[array.shape for array in arrays] for arrays in outputs.values()]


def _size(arrays: Sequence[NDArray[Any]]) -> int:
    return sum(array.size for array in arrays)


def _pooled(samples: Sequence[Outputs], names: Sequence[str]) -> Outputs:
    flat = {name: [array.ravel() for sample in samples for array in sample[name]] for name in names}
    return {name: [np.concatenate(arrays)] if arrays else [] for name, arrays in flat.items()}
