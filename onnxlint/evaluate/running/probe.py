"""Run a model without its declared shapes and without optimisation, which shows what the graph itself does."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import NamedTuple

from onnxlint.evaluate import memory
from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.plan.planner import describe_feed_shapes
from onnxlint.evaluate.run import ModelRunner, RunConfiguration
from onnxlint.ir.graph import Node, Value
from onnxlint.runtime.emulation.overrides import EmulationOverrides
from onnxlint.runtime.emulation.runner import NodeRunError, Outputs, WorkerSession
from onnxlint.runtime.failures import FailureCause, RunError, RunFailure

log = logging.getLogger(__name__)

Shape = tuple[int, ...]


class SuccessfulRun(NamedTuple):
    """A run that succeeded: its inputs, its outputs, and the shapes of chosen intermediate tensors."""

    case: InputCase
    outputs: Outputs
    shapes: Mapping[Value, Shape] = {}  # of the inner values that are watched, unless the run was remembered


class FailedRun(NamedTuple):
    """A run that failed: its inputs, the failure, and the node that failed, if that is known."""

    case: InputCase
    failure: RunFailure
    node: Node | None = None
    note: str = ""  # what else shows that the model is at fault, and not its inputs


class ShapeRecordingRunner:
    """Runs a model unoptimised, and records its failures and the shapes of chosen inner values.

    Its methods raise `RunError` if the model cannot be run at all.
    """

    def __init__(self, runs: ModelRunner, watched: Sequence[Value], sessions: ExitStack) -> None:
        """Prepare runs that report the shapes of the `watched` values. `sessions` closes the session at the end."""
        self.runs, self.typing, self.watched = runs, runs.typing, watched
        self.crashes: list[FailedRun] = []
        self._sessions = sessions

    @contextmanager
    def open_session(self, overrides: EmulationOverrides, watched: Sequence[Value]) -> Iterator[WorkerSession]:
        """Open a session that computes only what it takes to get the shapes of the `watched` tensors.

        If `watched` is empty, the session runs the whole model.
        """
        cut = self.runs.cut._replace(outputs=()) if watched else None
        with self.runs.open_session(
            RunConfiguration((), overrides._replace(shapes_of=watched or self.watched)), cut
        ) as runner:
            yield runner

    def run(self, case: InputCase, runner: WorkerSession | None = None) -> SuccessfulRun | FailedRun:
        """Run a case on the unmodified model, or on `runner` if that is given."""
        is_as_written, runner = runner is None, runner or self._unmodified_session
        try:
            outputs = self.runs.run(runner, case.feeds)
        except RunError as error:
            if error.failure.cause is not FailureCause.RUN_FAILED:
                raise
            log.debug("it fails on %s: %s", describe_feed_shapes(case.feeds), error.failure.detail)
            crash = FailedRun(case, error.failure)
            if isinstance(error, NodeRunError):
                crash = FailedRun(case, RunFailure(FailureCause.RUN_FAILED, error.words), error.node)
            self.crashes += [crash] if is_as_written else []
            return crash
        log.debug("it runs on %s", describe_feed_shapes(case.feeds))
        return SuccessfulRun(case, outputs, runner.shapes)

    def run_cached(self, case: InputCase) -> SuccessfulRun | FailedRun:
        """Run a case, or take its outputs from the cache if another check has run it."""
        if outputs := memory.cached_outputs(self.typing, case.feeds, self.runs.cut.outputs):
            return SuccessfulRun(case, outputs)
        if isinstance(result := self.run(case), SuccessfulRun):
            memory.cache_outputs(self.typing, case.feeds, result.outputs)
        return result

    def rerun_if_inner_shapes_missing(self, seen: SuccessfulRun) -> SuccessfulRun:
        """Return the run `seen` with the shapes of the watched intermediate tensors.

        A run that came from the cache has no such shapes, and is run again.
        """
        again = self.run(seen.case) if self.watched and not seen.shapes else seen
        return again if isinstance(again, SuccessfulRun) else seen

    @cached_property
    def _unmodified_session(self) -> WorkerSession:
        return self._sessions.enter_context(self.open_session(EmulationOverrides(), ()))
