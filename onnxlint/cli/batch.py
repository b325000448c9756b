"""Process many files, on all cores once that is worth it, and return their reports in order."""

import os
import time
from collections.abc import Iterator
from typing import Any

from onnxlint.cli.progress import ProgressBar
from onnxlint.engine.files import free_last_model_memory, process_file
from onnxlint.engine.run import Job, Task
from onnxlint.report.results import FileReport

_SERIAL_SECONDS = 0.1  # about what it costs to start workers


def process_all_models(tasks: list[Task], jobs: int | None, bar: ProgressBar) -> list[FileReport]:
    """Check, fix or convert each model, and return the reports in order. Slow runs use several processes."""
    reports = {}
    try:
        for report in _process_model_groups(
            _group_models_sharing_a_source(tasks), jobs or _available_core_count(), bar
        ):
            reports[report.path] = report
            bar.show_files_done(len(reports), len(tasks))
    finally:
        bar.clear()
    return [reports[path] for path, _ in tasks]


def _available_core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _group_models_sharing_a_source(tasks: list[Task]) -> list[list[Task]]:
    """Split the (model path, settings) pairs into groups that each have to run in one process, in order.

    A source model and the models made from it, such as its fp16 and int8 copies, form a group, so that the source runs
    only once. Two paths to one file also share a group, as it must not be fixed twice at the same time.
    """
    heads = {os.path.realpath(path): _realpath_of_reference_model(job) for path, job in tasks}
    families: dict[str, list[Task]] = {}
    for path, job in tasks:
        real = os.path.realpath(path)
        source = heads[real] or real
        families.setdefault(heads.get(source) or source, []).append((path, job))  # a source may be a variant itself
    return list(families.values())


def _realpath_of_reference_model(job: Job) -> str | None:
    reference = job.options.measure and job.options.measure.reference
    return os.path.realpath(reference) if isinstance(reference, str) else None


def _process_model_groups(families: list[list[Task]], jobs: int, bar: ProgressBar) -> Iterator[FileReport]:
    """Check, fix or convert each model of each group, and yield its report.

    The models are processed in this process at first. Worker processes take over once the run is long enough to repay
    starting them.
    """
    started, is_first = time.monotonic(), True
    for index, family in enumerate(families):
        if jobs > 1 and len(families) - index > 1 and time.monotonic() - started > _SERIAL_SECONDS:
            from onnxlint.cli.pool import process_models_in_parallel

            free_last_model_memory()
            yield from process_models_in_parallel(families[index:], jobs)
            return
        for path, job in family:
            if not is_first:
                free_last_model_memory()
            is_first = False
            yield process_file(
                path, with_measure_options(job, progress=bar.show_model_run_started), bar.show_bytes_written
            )


def with_measure_options(job: Job, **changes: Any) -> Job:
    """Return a copy of the job with these `--measure` options changed; the job itself if it measures nothing."""
    if (request := job.options.measure) is None:
        return job
    return job._replace(options=job.options._replace(measure=request._replace(**changes)))
