"""Run many files, on all cores once that is worth it, and report them in order."""

import os
import time
from collections.abc import Iterator
from typing import Any

from onnxlint.cli.progress import ProgressBar
from onnxlint.engine.files import free_previous_models_graph, run_file
from onnxlint.engine.run import Job, Task
from onnxlint.report.results import FileReport

_SERIAL_SECONDS = 0.1  # about what it costs to start workers


def run_all(tasks: list[Task], jobs: int | None, bar: ProgressBar) -> list[FileReport]:
    """Check, fix or convert each model, in several processes if that pays."""
    reports = {}
    try:
        for report in _reports(_families(tasks), jobs or _cores(), bar):
            reports[report.path] = report
            bar.files(len(reports), len(tasks))
    finally:
        bar.clear()
    return [reports[path] for path, _ in tasks]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _families(tasks: list[Task]) -> list[list[Task]]:
    """The tasks that have to run in one process, one after another.

    A source's variants do, so that it runs once for them all. So do two names for one file, which must not be fixed
    at the same time.
    """
    heads = {os.path.realpath(path): _source(job) for path, job in tasks}
    families: dict[str, list[Task]] = {}
    for path, job in tasks:
        real = os.path.realpath(path)
        source = heads[real] or real
        families.setdefault(heads.get(source) or source, []).append((path, job))  # a source may be a variant itself
    return list(families.values())


def _source(job: Job) -> str | None:
    reference = job.options.measure and job.options.measure.reference
    return os.path.realpath(reference) if isinstance(reference, str) else None


def _reports(families: list[list[Task]], jobs: int, bar: ProgressBar) -> Iterator[FileReport]:
    started, is_first = time.monotonic(), True
    for index, family in enumerate(families):
        if jobs > 1 and len(families) - index > 1 and time.monotonic() - started > _SERIAL_SECONDS:
            from onnxlint.cli.pool import in_parallel

            free_previous_models_graph()
            yield from in_parallel(families[index:], jobs)
            return
        for path, job in family:
            if not is_first:
                free_previous_models_graph()
            is_first = False
            yield run_file(path, with_request(job, progress=bar.measuring), bar.writing)


def with_request(job: Job, **changes: Any) -> Job:
    """The job with changes to what it measures, if it does."""
    if (request := job.options.measure) is None:
        return job
    return job._replace(options=job.options._replace(measure=request._replace(**changes)))
