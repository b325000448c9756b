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


class Method(NamedTuple):
    repeats: int = 5  # the most rounds of a row
    seconds: float = 10  # once a row has taken this long, no new round starts
    by_processor: bool = False  # processor time, which other work on the machine disturbs least

    def patient(self, factor: int) -> "Method":
        return self._replace(repeats=factor * self.repeats, seconds=factor * self.seconds)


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


def once(command: Command, method: Method, statuses: tuple[int, ...]) -> Timing:
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    if method.by_processor:  # NumPy's idle threads would count against the rivals
        environment["OPENBLAS_NUM_THREADS"] = "1"
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime if method.by_processor else time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in statuses:
        raise SystemExit(f"exit status {process.returncode} from {command}")
    return Timing(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def alternate(commands: dict[str, Command], method: Method, statuses: tuple[int, ...] = (0,)) -> dict[str, Timing]:
    """Medians of the commands, taken in turn so that a change in the machine's load hits all alike."""
    for path in {word for command in commands.values() for word in command[1:] if isinstance(word, Path)}:
        _cache(path)
    rounds: list[list[Timing]] = []
    while len(rounds) < method.repeats and sum(t.seconds for each in rounds for t in each) < method.seconds:
        rounds.append([once(command, method, statuses) for command in commands.values()])
    return {
        name: Timing(statistics.median(t.seconds for t in timings), statistics.median(t.mebibytes for t in timings))
        for name, timings in zip(commands, zip(*rounds, strict=True), strict=True)
    }


def _cache(path: Path) -> None:
    """Bring a model into the page cache, which the first command would otherwise pay for."""
    if path.is_file():
        with open(path, "rb") as file:
            while file.read(1 << 16):
                pass


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_head(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")
