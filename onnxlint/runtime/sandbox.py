"""The parent's side of the worker process. One worker serves a whole run, since it is slow to start."""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

SECONDS = 60.0  # for one check
MEMORY = 4 << 30  # on top of the weights

# -P and an explicit path keep a file in the checked repository from being imported in a library's place.
_START = "import sys; sys.path[:] = sys.argv[1:]; from onnxlint.runtime.worker import serve; serve()"
_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}


class WorkerStopped(Exception):
    """The worker crashed, or ran out of time or memory."""


class _Sandbox:
    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.lock = threading.RLock()

    def call(self, task: str, *arguments: Any, seconds: float = SECONDS, weights: int = 0) -> Any:
        with self.lock:
            try:
                return pickle.load(self._send(task, arguments, seconds, weights))
            except (OSError, EOFError, pickle.UnpicklingError) as error:
                self.stop()
                raise WorkerStopped(f"it crashed, or took more than {seconds:g} s") from error
            except BaseException:  # its answer would be taken for the next call's
                self.stop()
                raise

    def start(self, *preload: str) -> "subprocess.Popen[bytes]":
        """Let the worker import its libraries while the caller does something else."""
        with self.lock:
            if self.process is None or self.process.poll() is not None:
                self.process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _START, *filter(None, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env={**os.environ, **_ENVIRONMENT, "ONNXLINT_PRELOAD": " ".join(preload)},
                )
            return self.process

    def _send(self, task: str, arguments: tuple[Any, ...], seconds: float, weights: int) -> Any:
        process = self.start()
        assert process.stdin is not None
        pickle.dump((task, arguments, seconds, MEMORY + 2 * weights), process.stdin)
        process.stdin.flush()
        return process.stdout

    def stop(self) -> None:
        process, self.process = self.process, None
        if process:
            with suppress(OSError), process:
                process.kill()


sandbox = _Sandbox()
atexit.register(sandbox.stop)
if hasattr(os, "register_at_fork"):  # a child must not share its parent's pipes
    os.register_at_fork(after_in_child=sandbox.__init__)  # type: ignore[misc]
