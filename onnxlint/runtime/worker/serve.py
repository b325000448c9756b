"""The worker process: it runs each task under a limit on time and memory."""

import os
import pickle
import select
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from onnxlint.runtime.failures import FailureCause, RunFailure

# The exit status of a worker that has used up its processor time.
TIMEOUT_STATUS = 75 if sys.platform == "win32" else -signal.SIGPROF
_BUG_STATUS = 70


def serve() -> None:
    """Read tasks from stdin until it closes, and answer each with its result and its failure, if any."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the libraries print
    threading.Thread(target=_exit_when_parent_dies, daemon=True).start()
    for module in os.environ.get("ONNXLINT_PRELOAD", "").split():
        with suppress(Exception):  # the task that needs it says why
            import_module(module)
    while True:
        try:
            request = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        pickle.dump(_run_task(*request), answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


def _exit_when_parent_dies() -> None:
    """Wait until the parent process closes its end of the pipe, and then exit this process.

    A parent that was killed cannot stop a running task itself. On Windows this does nothing, and the time limit ends
    the task.
    """
    if sys.platform != "win32":
        pipe = select.poll()
        pipe.register(0, select.POLLHUP)
        if any(event & select.POLLHUP for _, event in pipe.poll()):
            os._exit(0)


def _run_task(task: str, arguments: tuple[Any, ...], seconds: float, memory: int) -> tuple[Any, RunFailure | None]:
    module, _, name = task.rpartition(".")
    try:
        function = getattr(import_module(f"onnxlint.runtime.worker.{module}"), name)
    except Exception as error:  # a broken installation raises all sorts
        return None, RunFailure(FailureCause.UNAVAILABLE, f"{type(error).__name__}: {error}")
    _limit_memory(memory)
    try:
        with _processor_time_limit(seconds):
            return function(*arguments), None
    except MemoryError:
        return None, RunFailure(FailureCause.OUT_OF_MEMORY, f"the limit is {memory >> 20:,} MiB")
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(_BUG_STATUS)


@contextmanager
def _processor_time_limit(seconds: float) -> Iterator[None]:
    """End this process if the block uses more CPU time than this, even inside a kernel. Waiting does not count."""
    if sys.platform == "win32":
        done, deadline = threading.Event(), time.process_time() + seconds

        def exit_at_deadline() -> None:
            while not done.wait(0.1):
                if time.process_time() > deadline:
                    os._exit(TIMEOUT_STATUS)

        threading.Thread(target=exit_at_deadline, daemon=True).start()
        try:
            yield
        finally:
            done.set()
    else:
        signal.signal(signal.SIGPROF, signal.SIG_DFL)  # which ends the process
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


def _limit_memory(limit: int) -> None:
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # a lower limit is already in force
            resource.setrlimit(resource.RLIMIT_DATA, (limit, resource.getrlimit(resource.RLIMIT_DATA)[1]))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
