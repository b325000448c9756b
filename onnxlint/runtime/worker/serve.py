"""The worker process: it runs each task under a limit on time and memory."""

import faulthandler
import os
import pickle
import select
import sys
import threading
from contextlib import suppress
from importlib import import_module
from typing import Any

from onnxlint.runtime.failures import Cause, Failure

WATCHDOG_STATUS = 1  # what `faulthandler` exits with
_BUG_STATUS = 70  # Python's own for an exception is the watchdog's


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
    """A parent that is killed cannot stop a task, but its end of the pipe closes. On Windows the watchdog ends it."""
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
    # This watchdog is a C thread, so it ends a kernel that never returns, even if the parent is gone.
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        return function(*arguments), None
    except MemoryError:
        return None, Failure(Cause.OUT_OF_MEMORY, f"the limit is {memory >> 20:,} MiB")
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(_BUG_STATUS)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _limit_memory(limit: int) -> None:
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # a lower limit is already in force
            resource.setrlimit(resource.RLIMIT_DATA, (limit, resource.getrlimit(resource.RLIMIT_DATA)[1]))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
