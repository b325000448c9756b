"""Start the worker process and send it tasks. One worker serves a whole run, since it is slow to start."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from onnxlint.runtime.failures import FailureCause, RunError
from onnxlint.runtime.worker.serve import TIMEOUT_STATUS

SECONDS = 60.0  # of processor time, for one check
MEMORY = 4 << 30  # on top of the weights
_TAIL_BYTES = 400  # enough for the last lines of a traceback, or a failed assertion in C++
_ACCESS_VIOLATION = 0xC0000005  # the exit status for a segfault on Windows
_EXIT_SECONDS = 2.0  # for a worker that has closed its pipes to end, and so give its status

# -P and an explicit path keep a file in the checked repository from being imported in a library's place.
_START = "import sys; sys.path[:] = sys.argv[1:]; from onnxlint.runtime.worker.serve import serve; serve()"
_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Each run gets fresh memory, and in small pages the faults take as long as the arithmetic.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


class WorkerStoppedError(RunError):
    """The worker could not start, crashed, or ran out of time or memory."""

    is_segfault = False


class _WorkerProcess:
    """The parent's handle on the worker process: it starts the worker, sends it tasks, and notices when it dies."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.lock = threading.RLock()
        self._stderr: IO[bytes] | None = None

    def call(
        self,
        task: str,
        *arguments: Any,
        seconds: float = SECONDS,
        weights: int = 0,
        meanwhile: Callable[[], object] | None = None,
    ) -> Any:
        """Run the task `module.function` in the worker and return its result. `meanwhile` is called while waiting."""
        with self.lock:
            try:
                process = self.start()
            except OSError as error:
                raise WorkerStoppedError(
                    FailureCause.UNAVAILABLE, f"the worker process does not start: {error}"
                ) from error
            assert process.stdin and process.stdout
            try:
                with self._raise_if_worker_dies(process, seconds):
                    request = (task, arguments, seconds, MEMORY + 2 * weights)
                    pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
                    process.stdin.flush()
                if meanwhile:
                    with self._use_temporary_worker():
                        meanwhile()
                with self._raise_if_worker_dies(process, seconds):
                    answer, failure = pickle.load(process.stdout)
            except BaseException:  # its answer would be taken for the next call's
                self.stop()
                raise
            if failure:
                raise WorkerStoppedError(*failure)
            return answer

    @contextmanager
    def _raise_if_worker_dies(self, process: "subprocess.Popen[bytes]", limit: float) -> Iterator[None]:
        """Turn a broken pipe inside the block into a `WorkerStoppedError`, since it means that the worker has ended."""
        try:
            yield
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise self._stop_worker_and_make_exit_error(process, limit) from error

    @contextmanager
    def _use_temporary_worker(self) -> Iterator[None]:
        """Set the busy worker aside, so that a call inside the block gets a worker of its own."""
        busy = self.process, self._stderr
        self.process = self._stderr = None
        try:
            yield
        finally:
            self.stop()
            self.process, self._stderr = busy

    def start(self, *preload: str) -> "subprocess.Popen[bytes]":
        """Start the worker unless it is running. It imports the `preload` modules while the caller does other work."""
        with self.lock:
            if self.process is None or self.process.poll() is not None:
                self.stop()
                # A nameless file, since a pipe that nobody reads would block the worker.
                with suppress(OSError):
                    self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (`stop` closes it)
                self.process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _START, *filter(None, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._stderr or subprocess.DEVNULL,
                    env={**os.environ, **_ENVIRONMENT, "ONNXLINT_PRELOAD": " ".join(preload)},
                )
            return self.process

    def stop(self) -> None:
        process, self.process = self.process, None
        if process:
            with suppress(OSError), process:
                process.kill()
        if self._stderr:
            self._stderr.close()
            self._stderr = None

    def _stderr_tail(self) -> str:
        if self._stderr is None:
            return ""
        self._stderr.seek(max(self._stderr.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        return " ".join(self._stderr.read().decode(errors="replace").split())

    def _stop_worker_and_make_exit_error(self, process: "subprocess.Popen[bytes]", limit: float) -> WorkerStoppedError:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_SECONDS)
        words = self._stderr_tail()
        self.stop()
        if process.returncode == TIMEOUT_STATUS:
            return WorkerStoppedError(FailureCause.TIMEOUT, f"the limit is {limit:g} s of processor time")
        crash = WorkerStoppedError(
            FailureCause.CRASHED, _describe_exit_status(process.returncode) + (words and f", after: {words}")
        )
        crash.is_segfault = process.returncode in (-signal.SIGSEGV, _ACCESS_VIOLATION)
        return crash


def _describe_exit_status(status: int) -> str:
    with suppress(ValueError):
        name = signal.Signals(-status).name
        return f"it got {name}" + (", which the system sends when memory runs out" if name == "SIGKILL" else "")
    return f"it ended with status {status}"


def _new_worker_handle() -> _WorkerProcess:
    made = _WorkerProcess()
    atexit.register(made.stop)
    if hasattr(os, "register_at_fork"):  # a child must not share its parent's pipes
        os.register_at_fork(after_in_child=made.__init__)  # type: ignore[misc]
    return made


sandbox = _new_worker_handle()  # for ONNX Runtime
onnx_sandbox = _new_worker_handle()  # for onnx, whose import takes over a second, in which the other can run models
