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

from onnxlint.runtime.failures import Cause, Failure

# The exit status of a worker that has used up its processor time.
TIMEOUT_STATUS = 75 if sys.platform == "win32" else -signal.SIGPROF
_BUG_STATUS = 70


def serve() -> None:
    """Answer each request with a pair: the task's result, and the failure that came in its place."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the libraries print
    threading.Thread(target=_end_with_parent, daemon=True).start()
    for module in os.environ.get("ONNXLINT_PRELOAD", "").split():
        with suppress(Exception):  # the task that needs it says why
            import_module(module)
    while True:
        try:
            request = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        pickle.dump(_answer(*request), answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


def _end_with_parent() -> None:
    """A parent that is killed cannot stop a task, but its end of the pipe closes. On Windows the time limit does."""
    if sys.platform != "win32":
        pipe = select.poll()
        pipe.register(0, select.POLLHUP)
        if any(event & select.POLLHUP for _, event in pipe.poll()):
            os._exit(0)


def _answer(task: str, arguments: tuple[Any, ...], seconds: float, memory: int) -> tuple[Any, Failure | None]:
    module, _, name = task.rpartition(".")
    try:
        function = getattr(import_module(f"onnxlint.runtime.worker.{module}"), name)
    except Exception as error:  # a broken installation raises all sorts
        return None, Failure(Cause.UNAVAILABLE, f"{type(error).__name__}: {error}")
    _limit_memory(memory)
    try:
        with _processor_time_limit(seconds):
            return function(*arguments), None
    except MemoryError:
        return None, Failure(Cause.OUT_OF_MEMORY, f"the limit is {memory >> 20:,} MiB")
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(_BUG_STATUS)


@contextmanager
def _processor_time_limit(seconds: float) -> Iterator[None]:
    """End this process once it has worked so long, even inside a kernel. Waiting and pauses do not count."""
    if sys.platform == "win32":
        done, deadline = threading.Event(), time.process_time() + seconds

        def watch() -> None:
            while not done.wait(0.1):
                if time.process_time() > deadline:
                    os._exit(TIMEOUT_STATUS)

        threading.Thread(target=watch, daemon=True).start()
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
