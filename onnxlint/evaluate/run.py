"""Run one model, exactly or with chosen roundings, and count the runs. Nothing here knows of tolerances."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate import memory
from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.request import Progress
from onnxlint.ir.graph import Node
from onnxlint.runtime.emulation.cuts import GraphSlice, stored_tensors_read_by, total_weight_bytes
from onnxlint.runtime.emulation.overrides import NO_OVERRIDES, EmulationOverrides, round_every_node
from onnxlint.runtime.emulation.runner import Feeds, Outputs, WorkerSession, open_emulation_session
from onnxlint.runtime.failures import FailureCause, RunError, RunFailure
from onnxlint.runtime.shipped import open_unemulated_session

log = logging.getLogger(__name__)
RUN_SECONDS = 600.0  # of processor time, against a hang: one run of a model of many gigabytes on one core
_SMALL_BYTES, _SMALL_NODES = 16 << 20, 500  # such a model runs in a few hundredths of a second


class RunConfiguration(NamedTuple):
    """One way to run a model: which of its nodes round, and what else is changed."""

    rounded: Collection[Node] | None = ()  # the nodes whose 16-bit results are rounded; None for all
    overrides: EmulationOverrides = NO_OVERRIDES
    is_shipped: bool = False  # it is the file itself that runs, and no emulation


EXACT, DEPLOYED = RunConfiguration(), RunConfiguration(rounded=None)


class Baseline(NamedTuple):
    """Sets of inputs, and for each the outputs that count as correct in a comparison."""

    cases: Sequence[InputCase]
    outputs: Sequence[Outputs]  # with the inner values that excuses look at, as far as they are known
    ignored: Collection[str] = ()  # outputs
    exact: Sequence[Outputs | None] = ()  # if the baseline rounds too, what it gives without that

    def samples_or_all(self) -> "Baseline":
        """This baseline on the user's samples alone, or whole if there are none."""
        kept = [at for at, case in enumerate(self.cases) if not case.is_generated] or range(len(self.cases))
        return self._replace(
            cases=[self.cases[at] for at in kept],
            outputs=[self.outputs[at] for at in kept],
            exact=[self.exact[at] for at in kept if self.exact],
        )


class RunCounter:
    """Counts the runs of one check, for the progress bar and the log."""

    def __init__(self, progress: Progress | None = None) -> None:
        self.step, self.runs, self._progress = "", 0, progress

    def count_run(self) -> None:
        self.runs += 1
        if self._progress:
            self._progress(self.step, self.runs)


class ModelRunner:
    """Runs one model, or a part of it, and counts the runs. A failure raises `RunError`, unless noted."""

    def __init__(
        self,
        typing: TypeCheckResult,
        cut: GraphSlice,
        counter: RunCounter,
        sums_in_16_bits: frozenset[str] = frozenset(),
        seconds: float = RUN_SECONDS,
    ) -> None:
        """Prepare to run `cut`, the whole graph or a part of it.

        `sums_in_16_bits` are the op types that accumulate in 16 bits on the model's deployment targets.
        """
        self.typing, self.cut, self.counter = typing, cut, counter
        self.sums_in_16_bits, self._seconds = sums_in_16_bits, seconds

    @contextmanager
    def open_session(self, version: RunConfiguration, cut: GraphSlice | None = None) -> Iterator[WorkerSession]:
        """Load the model in one configuration, and yield the session to pass to `run`."""
        if version.is_shipped:
            with open_unemulated_session(self.typing, None, version.overrides.provider, cut or self.cut) as shipped:
                yield shipped
            return
        rounding = round_every_node if version.rounded is None else frozenset(version.rounded).__contains__
        overrides = version.overrides._replace(sums_in_16_bits=self.sums_in_16_bits | version.overrides.sums_in_16_bits)
        with open_emulation_session(self.typing, cut or self.cut, rounding, overrides) as runner:
            yield runner

    def run(self, runner: WorkerSession, feeds: Feeds) -> Outputs:
        """Run an open session on one set of inputs, and count the run."""
        self.counter.count_run()
        return runner.run(feeds, self._seconds)

    def run_cases(
        self, version: RunConfiguration, cases: Sequence[InputCase], cut: GraphSlice | None = None
    ) -> list[Outputs]:
        """Load the model in one configuration, and return its outputs on each case."""
        with self.open_session(version, cut) as runner:
            return [self.run(runner, case.feeds) for case in cases]

    def try_run_on_each_feed_set(
        self, version: RunConfiguration, all_feeds: Sequence[Feeds], cut: GraphSlice | None = None
    ) -> list[Outputs | RunFailure]:
        """Run one configuration on each set of inputs. Returns the outputs of each, or its failure."""
        if version == EXACT:
            known = [memory.cached_outputs(self.typing, feeds, (cut or self.cut).outputs) for feeds in all_feeds]
            if all(known):
                return list(filter(None, known))
        results: list[Outputs | RunFailure] = []
        with self.open_session(version, cut) as runner:
            for feeds in all_feeds:
                try:
                    results.append(self.run(runner, feeds))
                except RunError as error:
                    if error.failure.cause is not FailureCause.RUN_FAILED:
                        raise
                    log.debug("run %d: %s", self.counter.runs, error)
                    results.append(error.failure)
        return results


def is_small_model(typing: TypeCheckResult) -> bool:
    """Whether the model has so few nodes and weights that a run on small inputs costs next to nothing."""
    program = typing.program
    nodes = sum(len(scope.nodes) for scope in program.scopes)
    return nodes <= _SMALL_NODES and total_weight_bytes(stored_tensors_read_by(program.main.nodes)) <= _SMALL_BYTES
