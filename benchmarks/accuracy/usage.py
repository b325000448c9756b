"""What a command costs, with all the processes that it starts."""

import contextlib
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

_INTERVAL = 0.02  # seconds between two looks at the processes


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float  # resident in all processes at once, mapped files included


def usage_of(*command: str | Path) -> Usage:
    with tempfile.TemporaryFile() as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with contextlib.suppress(psutil.Error):  # one of them has just ended
                peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))
            time.sleep(_INTERVAL)
        seconds, (_, status, resources) = time.perf_counter() - started, ended
        if status:
            output.seek(0)
            raise SystemExit(f"{command} failed:\n{output.read().decode()[-2000:]}")
    return Usage(seconds, resources.ru_utime + resources.ru_stime, peak / 2**20)
