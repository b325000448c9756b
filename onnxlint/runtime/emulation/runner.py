"""Run a model in true 16-bit arithmetic, or as its exact twin. ONNX Runtime does so in the worker."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import count
from typing import Any

from google.protobuf.message import EncodeError
from numpy.typing import NDArray

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.graph import Node, Value
from onnxlint.model.errors import MAX_FILE_BYTES, ModelError
from onnxlint.model.proto import ModelProto
from onnxlint.runtime.emulation.cuts import GraphSlice, whole_model_slice
from onnxlint.runtime.emulation.emitter import EmulationModel, build_emulation_model
from onnxlint.runtime.emulation.overrides import NO_OVERRIDES, EmulationOverrides, Rounding, round_every_node
from onnxlint.runtime.emulation.probes import KernelInternalValueKey
from onnxlint.runtime.emulation.weights import WeightCopier
from onnxlint.runtime.extensions import libraries
from onnxlint.runtime.failures import FailureCause, RunError, RunFailure
from onnxlint.runtime.worker.sandbox import SECONDS, onnx_sandbox, sandbox

Feed = NDArray[Any] | list[NDArray[Any]]  # a tensor or a sequence
Feeds = Mapping[str, Feed]
Outputs = dict[str, list[NDArray[Any]]]  # one array for a tensor, any number for a container

_OLDEST_OPSET = 7  # that ONNX Runtime has kernels for
_FAILING_NODE = r"Name:'(node_\d+)' Status Message: "
_DRIVER_BYTES = 1 << 45  # a GPU's driver reserves address space by the terabyte, so memory is not limited there
_keys = count()


@contextmanager
def open_emulation_session(
    typing: TypeCheckResult,
    cut: GraphSlice | None = None,
    rounding: Rounding = round_every_node,
    overrides: EmulationOverrides = NO_OVERRIDES,
) -> Iterator["EmulationSession"]:
    """Load a model in ONNX Runtime with its 16-bit and quantised arithmetic emulated, ready to be run.

    `cut` picks a part of the graph by its inputs and outputs; the default is all of it. `rounding` tells which nodes
    round their results. This and `EmulationSession.run` raise `RunError`.
    """
    cut = cut or whole_model_slice(typing.program)
    # The lock keeps another thread's timeout from taking the session with it.
    with sandbox.lock, closing(WeightCopier(typing.program.model)) as weights:
        try:
            emulation = build_emulation_model(typing, cut, weights, rounding, overrides)
        except ModelError as error:
            raise RunError(FailureCause.MISSING_DATA, f"the model {error}") from error
        except OSError as error:
            raise RunError(
                FailureCause.UNAVAILABLE, f"weights cannot be copied to a temporary file: {error}"
            ) from error
        with closing(EmulationSession(cut, emulation, weights, overrides)) as runner:
            yield runner


class NodeRunError(RunError):
    """A run has failed inside one particular node of the model, which is given as `node`."""

    def __init__(self, node: Node, detail: str) -> None:
        super().__init__(FailureCause.RUN_FAILED, f"{node.op} `{node.display_name}`: {detail}")
        self.node, self.words = node, detail


def serialize_model(model: ModelProto) -> bytes:
    """The model's bytes. Raises `RunError` if they pass protobuf's limit."""
    with suppress(EncodeError):  # how protobuf refuses a message past its limit, if it does
        if len(data := model.SerializeToString()) <= MAX_FILE_BYTES:
            return data
    raise RunError(FailureCause.LARGE, "its graph alone passes protobuf's limit")


class WorkerSession(ABC):
    """A handle on an ONNX Runtime session in the worker process. Its methods raise `RunError`."""

    def __init__(self, weights: WeightCopier, provider: str | None) -> None:
        self._weights, self._provider, self._key = weights, provider, next(_keys)
        self.rounds = False  # whether it emulates any rounding to 16 bits
        self.peaks: dict[Value | KernelInternalValueKey, float] = {}  # of the last run, if it was probed
        self.shapes: dict[Value, tuple[int, ...]] = {}  # likewise
        self._worker: object = None  # the process that holds the session

    @abstractmethod
    def run(self, feeds: Feeds, seconds: float = SECONDS) -> Outputs: ...

    def is_open(self) -> bool:
        return sandbox.process is not None and sandbox.process is self._worker and sandbox.process.poll() is None

    def open(self, task: str, model: bytes, *settings: Any, seconds: float) -> None:
        """Create the session in the worker process, by calling the worker function that `task` names."""
        self.call_worker(
            task, model, self._weights.external_data_folder, libraries.get(), *settings, seconds=max(seconds, SECONDS)
        )
        self._worker = sandbox.process

    def call_worker(self, task: str, *arguments: Any, seconds: float = SECONDS) -> Any:
        """Call the worker function that `task` names on this session, and return its result."""
        weights = _DRIVER_BYTES if self._provider else self._weights.disk_bytes
        answer = sandbox.call(task, self._key, *arguments, seconds=seconds, weights=weights)
        if isinstance(answer, RunFailure):
            raise RunError(*answer)
        return answer

    def close(self) -> None:
        """Close the session. On Windows that has to happen before its files can be deleted."""
        if self.is_open():
            with suppress(RunError):
                self.call_worker("sessions.close")


class EmulationSession(WorkerSession):
    """Runs an emulated model, with inputs and outputs under their original names."""

    def __init__(
        self, cut: GraphSlice, emulation: EmulationModel, weights: WeightCopier, overrides: EmulationOverrides
    ) -> None:
        super().__init__(weights, overrides.provider)
        self.cut, self._emulation, self._overrides = cut, emulation, overrides
        self.rounds = emulation.roundings > 0
        self._uses_arena = not overrides.provider  # ONNX Runtime's pool of memory, which saves page faults

    def run(self, feeds: Feeds, seconds: float = SECONDS) -> Outputs:
        """Run the model. 16-bit values go in and come out as float32, and inputs have to be rounded beforehand."""
        try:
            return self._run_once(feeds, seconds)
        except RunError as error:
            if not self._uses_arena or error.failure.cause is not FailureCause.OUT_OF_MEMORY:
                raise
        # An arena reserves up to a few times what it uses, and that counts against the worker's limit. Once it has
        # failed, some of that stays reserved even after the session closes, so the run without one gets a new worker.
        sandbox.stop()
        self._uses_arena = False
        return self._run_once(feeds, seconds)

    def _run_once(self, feeds: Feeds, seconds: float) -> Outputs:
        emulation = self._emulation
        # A session's random numbers go on from run to run, so only a new one repeats them.
        if not self.is_open() or emulation.is_random:
            self._open_in_worker(seconds)
        renamed = {new: feeds[name] for name, new in zip(self.cut.inputs, emulation.inputs, strict=True)}
        wanted = [*emulation.outputs, *emulation.shapes.values(), *([emulation.peaks.name] if emulation.peaks else [])]
        try:
            results = self.call_worker("sessions.run", renamed, wanted, self._uses_arena, seconds=seconds)
        except RunError as error:
            raise self._error_with_original_names(error.failure) from error
        if emulation.peaks:
            self.peaks = dict(zip(emulation.peaks.values, results.pop()[0].tolist(), strict=True))
        shapes = results[len(emulation.outputs) :]
        self.shapes = {value: tuple(shape.tolist()) for value, (shape,) in zip(emulation.shapes, shapes, strict=True)}
        return dict(zip(self.cut.outputs, results, strict=False))

    def _error_with_original_names(self, failure: RunFailure) -> RunError:
        """Build the error for a failed run, with the original model's input and node names in its message."""
        names = dict(zip(self._emulation.inputs, self.cut.inputs, strict=True))
        detail = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), failure.detail)
        # For a subgraph it names the owner first, and then the node itself.
        place = list(re.finditer(_FAILING_NODE, detail))[-1:]
        if failure.cause is FailureCause.RUN_FAILED and place and (node := self._emulation.nodes.get(place[0][1])):
            return NodeRunError(node, detail[place[0].end() :])
        return RunError(failure.cause, re.sub(_FAILING_NODE, "", detail))

    def _open_in_worker(self, seconds: float) -> None:
        model = self._emulation.model
        data = serialize_model(model)
        if model.opset_import[0].version < _OLDEST_OPSET:
            data = onnx_sandbox.call("conversions.upgrade", data, _OLDEST_OPSET)
            if isinstance(data, RunFailure):
                raise RunError(*data)
        try:
            if provider := self._overrides.provider:
                self.open("providers.open_on", data, provider, self._overrides.is_optimized, seconds=seconds)
            else:
                is_probed = self._emulation.peaks is not None
                settings = is_probed, self._overrides.is_optimized, self._weights.should_prepack_weights
                self.open("sessions.open_emulation", data, *settings, self._uses_arena, seconds=seconds)
        except RunError as error:
            nodes = self._emulation.nodes
            detail = re.sub(
                r"node_\d+", lambda n: nodes[n[0]].display_name if n[0] in nodes else n[0], error.failure.detail
            )
            raise RunError(error.failure.cause, detail) from error
