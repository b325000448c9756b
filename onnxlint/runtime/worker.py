"""The worker process: it runs each task under a limit on time and memory."""

import faulthandler
import os
import pickle
import sys
from contextlib import suppress
from importlib import import_module


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the libraries print
    for module in os.environ.get("ONNXLINT_PRELOAD", "").split():
        import_module(module)
    while True:
        try:
            task, arguments, seconds, memory = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        module, _, name = task.rpartition(".")
        function = getattr(import_module(f"onnxlint.runtime.{module}"), name)
        _limit_memory(memory)
        # This watchdog is a C thread, so it ends a kernel that never returns, even if the parent is gone.
        faulthandler.dump_traceback_later(seconds, exit=True)
        answer = function(*arguments)
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(answer, answers)
        answers.flush()


def _limit_memory(limit: int) -> None:
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # a lower limit is already in force
            resource.setrlimit(resource.RLIMIT_DATA, (limit, resource.getrlimit(resource.RLIMIT_DATA)[1]))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
