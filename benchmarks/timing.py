"""Time whole processes. This module stays small, since a child's peak memory starts from its parent's."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

Command = list[str | Path]
PROGRAMS = Path(sys.executable).parent
ONNXLINT = [PROGRAMS / "onnxlint"]


class Timing(NamedTuple):
    seconds: float
    mebibytes: float  # the peak of the largest process

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mebibytes:.0f} MiB"


def python(code: str, *arguments: str | Path) -> Command:
    return [sys.executable, "-c", code, *arguments]


def build(call: str) -> Path:
    """Evaluate a call in `benchmarks.models`, in a process of its own."""
    command = python(f"from benchmarks.models import *; print({call})")
    return Path(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1])


def once(command: Command, statuses: tuple[int, ...]) -> Timing:
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in statuses:
        raise SystemExit(f"exit status {process.returncode} from {command}")
    return Timing(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def alternate(commands: dict[str, Command], repeats: int, statuses: tuple[int, ...] = (0,)) -> dict[str, Timing]:
    """Medians of the commands, taken in turn so that a change in the machine's load hits all alike."""
    rounds = [[once(command, statuses) for command in commands.values()] for _ in range(repeats)]
    return {
        name: Timing(statistics.median(t.seconds for t in timings), statistics.median(t.mebibytes for t in timings))
        for name, timings in zip(commands, zip(*rounds, strict=True), strict=True)
    }


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_head(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")
