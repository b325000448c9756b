"""Run a model in true 16-bit arithmetic, or as its exact twin. ONNX Runtime does so in the worker."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import count
from typing import Any

from google.protobuf.message import EncodeError
from numpy.typing import NDArray

from onnxlint.ir.graph import Value
from onnxlint.model.errors import MAX_FILE_BYTES, ModelError
from onnxlint.runtime.emulation.cuts import Cut, whole
from onnxlint.runtime.emulation.emitter import AS_WRITTEN, Emulation, Overrides, Rounding, emulate, everywhere
from onnxlint.runtime.emulation.probes import Inside
from onnxlint.runtime.emulation.weights import Weights
from onnxlint.runtime.failures import Cause, Failure, RunError
from onnxlint.runtime.worker.sandbox import SECONDS, sandbox
from onnxlint.typecheck.checker import Typing

Feed = NDArray[Any] | list[NDArray[Any]]  # a tensor or a sequence
Feeds = Mapping[str, Feed]
Outputs = dict[str, list[NDArray[Any]]]  # one array for a tensor, any number for a container

_OLDEST_OPSET = 7  # that ONNX Runtime has kernels for
_keys = count()


@contextmanager
def open_runner(
    typing: Typing, cut: Cut | None = None, rounding: Rounding = everywhere, overrides: Overrides = AS_WRITTEN
) -> Iterator["Runner"]:
    """A runner for the cut, or else the whole model. This and `Runner.run` raise `RunError`."""
    cut = cut or whole(typing.program)
    # The lock keeps another thread's timeout from taking the session with it.
    with sandbox.lock, closing(Weights(typing.program.model)) as weights:
        try:
            emulation = emulate(typing, cut, weights, rounding, overrides)
        except ModelError as error:
            raise RunError(Cause.MISSING_DATA, f"the model {error}") from error
        except OSError as error:
            raise RunError(Cause.UNAVAILABLE, f"weights cannot be copied to a temporary file: {error}") from error
        with closing(Runner(cut, emulation, weights, overrides.is_optimized)) as runner:
            yield runner


class Runner:
    def __init__(self, cut: Cut, emulation: Emulation, weights: Weights, is_optimized: bool = False) -> None:
        self.cut, self._is_optimized = cut, is_optimized
        self.rounds = emulation.roundings > 0
        self.peaks: dict[Value | Inside, float] = {}  # of the last run, if it was probed
        self._emulation, self._weights = emulation, weights
        self._key = next(_keys)
        self._worker: object = None  # the process that holds the session

    def run(self, feeds: Feeds, seconds: float = SECONDS) -> Outputs:
        """16-bit values go in and come out as float32. Inputs are taken as they are, so round them first."""
        emulation = self._emulation
        # A session's random numbers go on from run to run, so only a new one repeats them.
        if not self._is_open() or emulation.is_random:
            self._open(max(seconds, SECONDS))
        renamed = {new: feeds[name] for name, new in zip(self.cut.inputs, emulation.inputs, strict=True)}
        wanted = [*emulation.outputs, emulation.peaks.name] if emulation.peaks else emulation.outputs
        try:
            results = self._call("sessions.run", self._key, renamed, wanted, seconds=seconds)
        except RunError as error:
            raise RunError(error.failure.cause, self._with_own_names(error.failure.detail)) from error
        if emulation.peaks:
            self.peaks = dict(zip(emulation.peaks.values, results.pop()[0].tolist(), strict=True))
        return dict(zip(self.cut.outputs, results, strict=True))

    def _with_own_names(self, message: str) -> str:
        """ONNX Runtime knows the inputs only by their names in the emulation."""
        names = dict(zip(self._emulation.inputs, self.cut.inputs, strict=True))
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), message)

    def close(self) -> None:
        """The session has to go before its files can, on Windows."""
        if self._is_open():
            with suppress(RunError):
                self._call("sessions.close", self._key)

    def _is_open(self) -> bool:
        return sandbox.process is not None and sandbox.process is self._worker and sandbox.process.poll() is None

    def _open(self, seconds: float) -> None:
        model = self._emulation.model
        data = None
        with suppress(EncodeError):  # how protobuf refuses a message past its limit, if it does
            data = model.SerializeToString()
        if data is None or len(data) > MAX_FILE_BYTES:
            raise RunError(Cause.LARGE, "its graph alone passes protobuf's limit")
        if model.opset_import[0].version < _OLDEST_OPSET:
            data = self._call("conversions.upgrade", data, _OLDEST_OPSET)
        is_probed = self._emulation.peaks is not None
        self._call(
            "sessions.open_emulation",
            self._key,
            data,
            self._weights.folder,
            is_probed,
            self._is_optimized,
            seconds=seconds,
        )
        self._worker = sandbox.process

    def _call(self, task: str, *arguments: Any, seconds: float = SECONDS) -> Any:
        answer = sandbox.call(task, *arguments, seconds=seconds, weights=self._weights.disk_bytes)
        if isinstance(answer, Failure):
            raise RunError(*answer)
        return answer
