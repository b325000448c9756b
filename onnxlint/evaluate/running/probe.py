"""Run a model without its declared shapes and without optimisation, which shows what the graph itself does."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import NamedTuple

from onnxlint.evaluate import memory
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.plan.planner import shapes_of
from onnxlint.evaluate.run import Runs, Version
from onnxlint.ir.graph import Node, Value
from onnxlint.runtime.emulation.overrides import Overrides
from onnxlint.runtime.emulation.runner import NodeError, Outputs, Session
from onnxlint.runtime.failures import Cause, Failure, RunError

log = logging.getLogger(__name__)

Shape = tuple[int, ...]


class Observation(NamedTuple):
    """What a model gives on one case."""

    case: Case
    outputs: Outputs
    shapes: Mapping[Value, Shape] = {}  # of the inner values that are watched, unless the run was remembered


class Crash(NamedTuple):
    """A run that fails."""

    case: Case
    failure: Failure
    node: Node | None = None
    note: str = ""  # what else shows that the model is at fault, and not its inputs


class Probe:
    """Its methods raise `RunError` if the model cannot be run at all."""

    def __init__(self, runs: Runs, watched: Sequence[Value], sessions: ExitStack) -> None:
        """The shapes of the `watched` values are reported with each run."""
        self.runs, self.typing, self.watched = runs, runs.typing, watched
        self.crashes: list[Crash] = []
        self._sessions = sessions

    @contextmanager
    def opened(self, overrides: Overrides, watched: Sequence[Value]) -> Iterator[Session]:
        """A runner that stops once it has the shapes of these values, or else that of the whole model."""
        cut = self.runs.cut._replace(outputs=()) if watched else None
        with self.runs.open(Version((), overrides._replace(shapes_of=watched or self.watched)), cut) as runner:
            yield runner

    def run(self, case: Case, runner: Session | None = None) -> Observation | Crash:
        """Run the model as it is written, or with another runner."""
        is_as_written, runner = runner is None, runner or self._as_written
        try:
            outputs = self.runs.run(runner, case.feeds)
        except RunError as error:
            if error.failure.cause is not Cause.RUN_FAILED:
                raise
            log.debug("it fails on %s: %s", shapes_of(case.feeds), error.failure.detail)
            crash = Crash(case, error.failure)
            if isinstance(error, NodeError):
                crash = Crash(case, Failure(Cause.RUN_FAILED, error.words), error.node)
            self.crashes += [crash] if is_as_written else []
            return crash
        log.debug("it runs on %s", shapes_of(case.feeds))
        return Observation(case, outputs, runner.shapes)

    def run_once(self, case: Case) -> Observation | Crash:
        """Run a case that other checks run too, unless one of them has."""
        if outputs := memory.recalled(self.typing, case.feeds, self.runs.cut.outputs):
            return Observation(case, outputs)
        if isinstance(result := self.run(case), Observation):
            memory.remember(self.typing, case.feeds, result.outputs)
        return result

    def with_shapes(self, seen: Observation) -> Observation:
        again = self.run(seen.case) if self.watched and not seen.shapes else seen
        return again if isinstance(again, Observation) else seen

    @cached_property
    def _as_written(self) -> Session:
        return self._sessions.enter_context(self.opened(Overrides(), ()))
