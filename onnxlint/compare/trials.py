"""Run variants of a model on the cases, and say how far each is from the truth."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from onnxlint.compare.comparator import NO_NOISE, Comparator, Noise, Pinned, Truth
from onnxlint.compare.differences import Difference
from onnxlint.ir.graph import Node
from onnxlint.runtime.emulation.cuts import bytes_of, name_of, weights_of
from onnxlint.runtime.emulation.disturbances import jittered_weights
from onnxlint.runtime.emulation.emitter import AS_WRITTEN, Variant
from onnxlint.runtime.emulation.runner import Feeds, Outputs, Runner, open_runner
from onnxlint.runtime.failures import Cause, RunError
from onnxlint.runtime.inputs.cases import Case

SECONDS = 600.0  # for one run: a model of many gigabytes on one core
# A rounded run does a few Casts more than the exact one. One that takes this much longer is stuck in a Loop.
_STUCK_SECONDS, _STUCK_FACTOR = 5.0, 20
# A search starts nothing new after this many variants. They are counted and not timed, so all machines agree.
_VARIANTS_IF_SMALL, _VARIANTS_IF_LARGE = 400, 60
# Whatever the count, a search ends after this many seconds, or exact runs if those take longer, with what it knows.
_SEARCH_SECONDS, _SEARCH_RUNS = 120.0, 30
_SMALL_BYTES, _SMALL_NODES = 16 << 20, 500  # such a model runs in a few hundredths of a second

Progress = Callable[[str, int], None]  # the step, and how many runs have been started


class Trials:
    """`sums_in_16_bits` are the ops whose kernels add up in their own type, on the targets that the model is for."""

    def __init__(
        self, comparator: Comparator, progress: Progress | None = None, sums_in_16_bits: frozenset[str] = frozenset()
    ) -> None:
        self.comparator, self.progress, self.sums_in_16_bits = comparator, progress, sums_in_16_bits
        self.typing, self.tolerance, self.goal = comparator.typing, comparator.tolerance, comparator.goal
        self.outputs = comparator.cut.outputs
        watched = (*self.outputs, *map(name_of, comparator.watched))
        self.cut = comparator.cut._replace(outputs=tuple(dict.fromkeys(watched)))
        program = self.typing.program
        nodes = sum(len(scope.nodes) for scope in program.scopes)
        self.is_small = nodes <= _SMALL_NODES and bytes_of(weights_of(program.main.nodes)) <= _SMALL_BYTES
        self.step = ""
        self._runs = self._variants = 0
        self._slowest_exact = 0.0
        self._search_began: float | None = None
        self._noises: dict[int, tuple[Case, Noise]] = {}  # the case is held, so that its id stays its own

    def begin(self, step: str) -> None:
        """Each step after the first is a search, with a budget of its own."""
        self._search_began = time.monotonic() if self.step else None
        self.step, self._variants = step, 0

    @property
    def _search_seconds(self) -> float:
        return max(_SEARCH_SECONDS, _SEARCH_RUNS * self._slowest_exact)

    def _has_used(self, share: float) -> bool:
        """Whether the search has had this share of its time."""
        return self._search_began is not None and time.monotonic() - self._search_began > share * self._search_seconds

    @property
    def has_budget(self) -> bool:
        """Whether a search may start on a new question, which takes several runs to answer."""
        most = _VARIANTS_IF_SMALL if self.is_small else _VARIANTS_IF_LARGE
        return self._variants < most and not self._has_used(0.5)

    def announce(self) -> None:
        self._runs += 1
        if self.progress:
            self.progress(self.step, self._runs)

    @contextmanager
    def open(self, rounded: Collection[Node], variant: Variant, pinned: Sequence[str] = ()) -> Iterator[Runner]:
        """A runner in which only the results of the `rounded` nodes are rounded."""
        if self._has_used(1):
            raise RunError(Cause.SEARCH_OVER, f"{self._search_seconds:.0f} s")
        self._variants += 1
        cut = self.cut._replace(inputs=(*self.cut.inputs, *pinned))
        variant = variant._replace(sums_in_16_bits=self.sums_in_16_bits)
        with open_runner(self.typing, cut, frozenset(rounded).__contains__, variant) as runner:
            yield runner

    def run_exactly(self, runner: Runner, feeds: Feeds) -> Outputs:
        self.announce()
        started = time.monotonic()
        outputs = runner.run(feeds, SECONDS)
        self._slowest_exact = max(self._slowest_exact, time.monotonic() - started)
        return outputs

    def exact(self, cases: Sequence[Case], variant: Variant = AS_WRITTEN) -> Truth:
        """What the variant gives if nothing is rounded."""
        with self.open((), variant) as runner:
            return Truth(cases, [self.run_exactly(runner, case.feeds) for case in cases])

    def difference(self, truth: Truth, rounded: Collection[Node], variant: Variant = AS_WRITTEN) -> Difference:
        """Run the variant with these nodes rounded, and judge it."""
        return self.judged(truth, rounded, variant)[0]

    def judged(self, truth: Truth, rounded: Collection[Node], variant: Variant) -> tuple[Difference, list[Outputs]]:
        """The difference, and the outputs that it is of. There are none if a run fails."""

        def run_with(case: Case, pinned: Pinned) -> Outputs | None:
            with self.open(rounded, variant, list(pinned)) as runner:
                return self._run(runner, {**case.feeds, **pinned})

        with self.open(rounded, variant) as runner:
            results = [self._run(runner, case.feeds) for case in truth.cases]
        settled = []
        for case, expected, actual in zip(truth.cases, truth.outputs, results, strict=True):
            if actual is None:
                return Difference(math.inf), []
            settled.append(self.comparator.settled(case, expected, actual, partial(run_with, case)))
        return self.compare(truth, settled), settled

    def compare(self, truth: Truth, results: Sequence[Outputs]) -> Difference:
        return self.comparator.worst(truth, results, self.noise)

    def noise(self, case: Case) -> Noise:
        """How sensitive the model itself is on these inputs."""
        if id(case) not in self._noises:
            self._noises[id(case)] = case, self._jitter(case)
        return self._noises[id(case)][1]

    def _jitter(self, case: Case) -> Noise:
        if not (disturbances := jittered_weights(self.typing)):
            return NO_NOISE
        variant, calm = Variant(disturbances=disturbances), self.exact([case]).outputs[0]

        def run_with(pinned: Pinned) -> Outputs | None:
            with self.open((), variant, list(pinned)) as runner:
                return self._run(runner, {**case.feeds, **pinned})

        if (shaken := run_with({})) is None:
            return NO_NOISE
        shaken = self.comparator.settled(case, calm, shaken, run_with)
        if not math.isfinite(error := self.comparator.plain(case, calm, shaken).error):
            return NO_NOISE  # a shape has changed, which is no noise
        floats = [name for name in self.outputs if all(array.dtype.kind == "f" for array in calm[name])]
        with np.errstate(invalid="ignore"):
            return Noise(error, {name: list(map(np.subtract, calm[name], shaken[name])) for name in floats})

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
