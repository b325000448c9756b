"""Run many files, on all cores once that is worth it, and report them in order."""

import gc
import os
import signal
import time
from collections.abc import Iterator

from onnxlint.cli.progress import ProgressBar
from onnxlint.engine import Job, run_file
from onnxlint.report.results import FileReport

Task = tuple[str, Job]
_SERIAL_SECONDS = 0.1  # about what it costs to start workers


def run_all(tasks: list[Task], jobs: int | None, bar: ProgressBar) -> list[FileReport]:
    reports = []
    try:
        for report in _reports(tasks, jobs or _cores(), bar):
            reports.append(report)
            bar.files(len(reports), len(tasks))
    finally:
        bar.clear()
    return reports


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _reports(tasks: list[Task], jobs: int, bar: ProgressBar) -> Iterator[FileReport]:
    started = time.monotonic()
    # Two names for one file must not be fixed at the same time.
    may_split = jobs > 1 and len({os.path.realpath(path) for path, _ in tasks}) == len(tasks)
    for index, (path, job) in enumerate(tasks):
        if index:
            _free_last_graph()
        if may_split and len(tasks) - index > 1 and time.monotonic() - started > _SERIAL_SECONDS:
            yield from _in_parallel(tasks[index:], jobs)
            return
        yield run_file(path, job, bar.writing)


def _free_last_graph() -> None:
    """Nothing was collected while it was in use, so all of it is still in the youngest generation."""
    gc.collect(1)


def _in_parallel(tasks: list[Task], jobs: int) -> Iterator[FileReport]:
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    workers, done = min(jobs, len(tasks), 61), 0  # Windows allows no more
    pool = ProcessPoolExecutor(workers, initializer=_start_worker)
    try:
        for report in pool.map(_work, tasks, chunksize=max(1, min(8, len(tasks) // (8 * workers)))):
            done += 1
            yield report
    except BrokenExecutor:
        error = "has no result, since a worker process died; run again with --jobs 1"
        yield from (FileReport(path, error=error) for path, _ in tasks[done:])
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    gc.disable()
    # The parent stops the pool, so that a file being written is finished and no traceback is printed.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _work(task: Task) -> FileReport:
    report = run_file(*task)
    _free_last_graph()
    return report
