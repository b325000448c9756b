"""Run many files, on all cores once that is worth it, and report them in order."""

import os
import time
from collections.abc import Iterator

from onnxlint.cli.progress import ProgressBar
from onnxlint.engine import Job, free_last_graph, run_file
from onnxlint.report.results import FileReport

_SERIAL_SECONDS = 0.1  # about what it costs to start workers


def run_all(tasks: list[tuple[str, Job]], jobs: int | None, bar: ProgressBar) -> list[FileReport]:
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


def _reports(tasks: list[tuple[str, Job]], jobs: int, bar: ProgressBar) -> Iterator[FileReport]:
    started = time.monotonic()
    # Two names for one file must not be fixed at the same time.
    may_split = jobs > 1 and len({os.path.realpath(path) for path, _ in tasks}) == len(tasks)
    for index, (path, job) in enumerate(tasks):
        if index:
            free_last_graph()
        if may_split and len(tasks) - index > 1 and time.monotonic() - started > _SERIAL_SECONDS:
            from onnxlint.cli.pool import in_parallel

            yield from in_parallel(tasks[index:], jobs)
            return
        yield run_file(path, _with_bar(job, bar), bar.writing)


def _with_bar(job: Job, bar: ProgressBar) -> Job:
    if (request := job.options.measure) is None:
        return job
    return job._replace(options=job.options._replace(measure=request._replace(progress=bar.measuring)))
