"""Run one model, exactly or with chosen roundings, and count the runs. Nothing here knows of tolerances."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.request import Progress
from onnxlint.ir.graph import Node
from onnxlint.runtime.emulation.cuts import Cut, bytes_of, weights_of
from onnxlint.runtime.emulation.overrides import AS_WRITTEN, Overrides, everywhere
from onnxlint.runtime.emulation.runner import Feeds, Outputs, Session, open_runner
from onnxlint.runtime.failures import Cause, Failure, RunError
from onnxlint.runtime.shipped import open_as_shipped

log = logging.getLogger(__name__)
RUN_SECONDS = 600.0  # of processor time, against a hang: one run of a model of many gigabytes on one core
_SMALL_BYTES, _SMALL_NODES = 16 << 20, 500  # such a model runs in a few hundredths of a second


class Version(NamedTuple):
    """One way to run a model: which of its nodes round, and what else is changed."""

    rounded: Collection[Node] | None = ()  # the nodes whose 16-bit results are rounded; None for all
    overrides: Overrides = AS_WRITTEN
    is_shipped: bool = False  # it is the file itself that runs, and no emulation


EXACT, DEPLOYED = Version(), Version(rounded=None)


class Baseline(NamedTuple):
    """The outputs that count as right, for each case."""

    cases: Sequence[Case]
    outputs: Sequence[Outputs]  # with the inner values that excuses look at, as far as they are known
    ignored: Collection[str] = ()  # outputs
    exact: Sequence[Outputs | None] = ()  # if the baseline rounds too, what it gives without that


class RunCounter:
    """Counts the runs of one check, for the progress bar and the log."""

    def __init__(self, progress: Progress | None = None) -> None:
        self.step, self.runs, self._progress = "", 0, progress

    def count(self) -> None:
        self.runs += 1
        if self._progress:
            self._progress(self.step, self.runs)


class Runs:
    """Runs one model, or a part of it, and counts the runs. Each method raises `RunError` if it does not run."""

    def __init__(
        self,
        typing: Typing,
        cut: Cut,
        counter: RunCounter,
        sums_in_16_bits: frozenset[str] = frozenset(),
        seconds: float = RUN_SECONDS,
    ) -> None:
        """`sums_in_16_bits` are the ops whose kernels add up in their own type, on the model's targets."""
        self.typing, self.cut, self.counter = typing, cut, counter
        self.sums_in_16_bits, self._seconds = sums_in_16_bits, seconds

    @contextmanager
    def open(self, version: Version, cut: Cut | None = None) -> Iterator[Session]:
        """Load a version, to be given to `run`."""
        if version.is_shipped:
            with open_as_shipped(self.typing, None, version.overrides.provider, cut or self.cut) as shipped:
                yield shipped
            return
        rounding = everywhere if version.rounded is None else frozenset(version.rounded).__contains__
        overrides = version.overrides._replace(sums_in_16_bits=self.sums_in_16_bits | version.overrides.sums_in_16_bits)
        with open_runner(self.typing, cut or self.cut, rounding, overrides) as runner:
            yield runner

    def run(self, runner: Session, feeds: Feeds) -> Outputs:
        """Run a version that is open on one set of inputs."""
        self.counter.count()
        return runner.run(feeds, self._seconds)

    def outputs(self, version: Version, cases: Sequence[Case], cut: Cut | None = None) -> list[Outputs]:
        """Load a version, and run it on each case."""
        with self.open(version, cut) as runner:
            return [self.run(runner, case.feeds) for case in cases]

    def attempts(self, version: Version, all_feeds: Sequence[Feeds], cut: Cut | None = None) -> list[Outputs | Failure]:
        """Run a version on each set of inputs, and return a failure in place of the outputs where one fails."""
        results: list[Outputs | Failure] = []
        with self.open(version, cut) as runner:
            for feeds in all_feeds:
                try:
                    results.append(self.run(runner, feeds))
                except RunError as error:
                    if error.failure.cause is not Cause.RUN_FAILED:
                        raise
                    log.debug("run %d: %s", self.counter.runs, error)
                    results.append(error.failure)
        return results


def is_small(typing: Typing) -> bool:
    """Whether the model has so few nodes and weights that a run on small inputs costs next to nothing."""
    program = typing.program
    nodes = sum(len(scope.nodes) for scope in program.scopes)
    return nodes <= _SMALL_NODES and bytes_of(weights_of(program.main.nodes)) <= _SMALL_BYTES
