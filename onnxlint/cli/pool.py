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

from onnxlint.cli.console import exit_on_termination, exit_once
from onnxlint.engine.files import free_previous_models_graph, run_file
from onnxlint.engine.run import Task
from onnxlint.report.results import FileReport

_MOST_WORKERS = 61  # Windows allows no more
_MOST_AT_ONCE = 8  # families in one message to a worker
_CLEAN_UP_SECONDS = 2.0
_working = threading.Lock()


def in_parallel(families: list[list[Task]], jobs: int) -> Iterator[FileReport]:
    """Run the tasks in worker processes. A source and its variants stay together in one."""
    workers, folder, done = min(jobs, len(families), _MOST_WORKERS), os.getcwd(), 0
    with _away_from_the_repository():
        pool = ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(folder,))
    try:
        for future in _submit(pool, families, workers):
            for report in future.result():
                done += 1
                yield report
    except BrokenExecutor:
        error = "has no result, since a worker process died; run again with --jobs 1"
        yield from (FileReport(path, error=error) for path, _ in _tasks(families)[done:])
    finally:
        pool.shutdown(cancel_futures=True)


def _away_from_the_repository() -> "chdir[str]":
    """Start workers in an empty folder, since a new interpreter imports from the one that it starts in."""
    return chdir(os.path.dirname(__file__))


def _submit(pool: ProcessPoolExecutor, families: list[list[Task]], workers: int) -> list[Future[list[FileReport]]]:
    """Hand the tasks to the pool. `map` is avoided, as its cancelling makes Python 3.11 print a traceback."""
    size = max(1, min(_MOST_AT_ONCE, len(families) // (_MOST_AT_ONCE * workers)))
    with _away_from_the_repository():  # workers start on demand
        return [pool.submit(_work, _tasks(families[start : start + size])) for start in range(0, len(families), size)]


def _tasks(families: list[list[Task]]) -> list[Task]:
    return [task for family in families for task in family]


def _start_worker(folder: str) -> None:
    os.chdir(folder)
    gc.disable()
    # On Ctrl-C the parent stops the pool, so that a file being written is finished and no traceback is printed.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_on_termination()
    signal.signal(signal.SIGTERM, exit_once)  # even if it was ignored: a broken pool ends its workers with it
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Have a worker end when its parent does. Otherwise it would hold a killed parent's stdout open for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    interrupt_main(signal.SIGTERM)
    _working.acquire(timeout=_CLEAN_UP_SECONDS)
    os._exit(1)


def _work(tasks: list[Task]) -> list[FileReport]:
    reports = []
    try:
        with _working:
            for path, job in tasks:
                reports.append(run_file(path, job))
                free_previous_models_graph()
    except SystemExit:  # the pool would send it to the parent, and hand this worker the next files
        os._exit(1)
    return reports
