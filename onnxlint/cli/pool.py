"""Worker processes that act alike under fork, spawn and forkserver, and never outlive the command."""

import gc
import multiprocessing
import os
import signal
import threading
from _thread import interrupt_main
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import chdir

from onnxlint.cli.console import exit_on_first_signal, install_termination_handlers
from onnxlint.engine.files import free_last_model_memory, process_file
from onnxlint.engine.run import Task
from onnxlint.report.results import FileReport

_MAX_WORKERS = 61  # Windows allows no more
_MAX_FAMILIES_PER_BATCH = 8  # families in one message to a worker
_CLEAN_UP_SECONDS = 2.0
_work_lock = threading.Lock()


def process_models_in_parallel(families: list[list[Task]], jobs: int) -> Iterator[FileReport]:
    """Check, fix or convert the models in worker processes, and yield their reports.

    Each group of related models in `families` stays in one worker.
    """
    workers, folder, done = min(jobs, len(families), _MAX_WORKERS), os.getcwd(), 0
    with _chdir_to_onnxlint_folder():
        pool = ProcessPoolExecutor(workers, initializer=_initialize_worker, initargs=(folder,))
    try:
        for future in _submit_models_in_batches(pool, families, workers):
            for report in future.result():
                done += 1
                yield report
    except BrokenExecutor:
        error = "has no result, since a worker process died; run again with --jobs 1"
        yield from (FileReport(path, error=error) for path, _ in _flatten_model_groups(families)[done:])
    finally:
        pool.shutdown(cancel_futures=True)


def _chdir_to_onnxlint_folder() -> "chdir[str]":
    """Return a context manager that changes to onnxlint's own folder, for starting worker processes.

    A new worker imports from the folder that it starts in, which must not be the repository being checked.
    """
    return chdir(os.path.dirname(__file__))


def _submit_models_in_batches(
    pool: ProcessPoolExecutor, families: list[list[Task]], workers: int
) -> list[Future[list[FileReport]]]:
    """Submit the groups of models to the process pool, a few groups per batch, and return the futures.

    `map` is avoided, as its cancelling makes Python 3.11 print a traceback.
    """
    size = max(1, min(_MAX_FAMILIES_PER_BATCH, len(families) // (_MAX_FAMILIES_PER_BATCH * workers)))
    with _chdir_to_onnxlint_folder():  # workers start on demand
        return [
            pool.submit(_process_models_in_worker, _flatten_model_groups(families[start : start + size]))
            for start in range(0, len(families), size)
        ]


def _flatten_model_groups(families: list[list[Task]]) -> list[Task]:
    return [task for family in families for task in family]


def _initialize_worker(folder: str) -> None:
    os.chdir(folder)
    gc.disable()
    # On Ctrl-C the parent stops the pool, so that a file being written is finished and no traceback is printed.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    install_termination_handlers()
    # Handle SIGTERM even if it was ignored: a broken pool ends its workers with it.
    signal.signal(signal.SIGTERM, exit_on_first_signal)
    threading.Thread(target=_exit_when_parent_exits, daemon=True).start()


def _exit_when_parent_exits() -> None:
    """Wait until the parent process has ended, and then end this worker process.

    Otherwise the worker would hold a killed parent's stdout open for ever.
    """
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    interrupt_main(signal.SIGTERM)
    _work_lock.acquire(timeout=_CLEAN_UP_SECONDS)
    os._exit(1)


def _process_models_in_worker(tasks: list[Task]) -> list[FileReport]:
    reports = []
    try:
        with _work_lock:
            for path, job in tasks:
                reports.append(process_file(path, job))
                free_last_model_memory()
    except SystemExit:  # the pool would send it to the parent, and hand this worker the next files
        os._exit(1)
    return reports
