"""Open one file, and check, fix or convert it."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from onnxlint.model.errors import MisfitError, ModelError
from onnxlint.model.model import Model, open_model
from onnxlint.model.sniff import PointerError
from onnxlint.report.results import Check, FileReport, Skip
from onnxlint.rules.base import Evidence
from onnxlint.rules.registry import WITH_MEASURE
from onnxlint.run import Job, Run

if TYPE_CHECKING:
    from onnxlint.model.writer import ByteProgress


@contextmanager
def collector_paused() -> Iterator[None]:
    """A graph is many small objects that all stay alive, so collecting while it grows only costs time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def free_last_graph() -> None:
    """Nothing was collected while it was in use, so all of it is still in the youngest generation."""
    gc.collect(1)


def run_file(path: str, job: Job, progress: ByteProgress | None = None) -> FileReport:
    """Whatever is wrong with the file ends up in the report."""
    with ExitStack() as stack:
        if job.verbose:
            from onnxlint.verbose import logging_to_stderr

            stack.enter_context(logging_to_stderr(path))
        report = _run_file(path, job, progress)
    if report.checks:
        return report
    return report._replace(checks=(Check("types", "skipped", report.error or report.skipped),))


def _run_file(path: str, job: Job, progress: ByteProgress | None) -> FileReport:
    report = FileReport(path)
    try:
        if job.convert:
            return _convert_file(path, job, progress)
        with collector_paused(), open_model(path) as model, start_run(model, job, path) as run:
            report = run.report
            if job.mode == "diff":
                return run.diff()
            return run.fix_file(job.destination or path, progress) if job.mode == "fix" else report
    except PointerError as error:
        if job.options.skip_pointers:
            return report._replace(skipped=str(error).partition(";")[0])
        return report._replace(error=str(error))
    except MisfitError as error:
        if job.against and job.options.measure:  # a changed input is the likely cause, and the report should show it
            static = job._replace(rules=job.rules - WITH_MEASURE, options=job.options._replace(measure=None))
            report = _run_file(path, static._replace(mode="check"), None)
        others = (check for check in report.checks if check.name != "rounding")
        return report._replace(error=str(error), checks=(*others, Check("run", "skipped", str(error), Skip.MISFIT)))
    except ModelError as error:
        return report._replace(error=str(error))
    except MemoryError:
        return report._replace(error="needs more memory than there is")
    except Exception as error:  # one file must not take the others with it
        import logging

        logging.getLogger(__name__).debug("a bug in onnxlint", exc_info=True)
        return report._replace(
            error=f"hit a bug in onnxlint and was left as it is; please report (see --verbose): {error!r}"
        )


def _convert_file(path: str, job: Job, progress: ByteProgress | None) -> FileReport:
    from onnxlint.conversion.pipeline import converted
    from onnxlint.model.writer import save_with_own_data

    with collector_paused(), open_model(path) as model, converted(model, job, path) as (result, report, _):
        if result is None or job.destination is None:
            return report
        return report._replace(
            written_to=job.destination, own_data=save_with_own_data(result, job.destination, progress)
        )


@contextmanager
def start_run(model: Model, job: Job, path: str) -> Iterator[Run]:
    """Check a model. What it is compared with stays open for its repairs."""
    with ExitStack() as files:
        evidence = Evidence()
        if job.options.custom_ops:
            from onnxlint.runtime.extensions import with_libraries

            files.enter_context(with_libraries(job.options.custom_ops))
        if (request := job.options.measure) and request.reference is not None:
            from onnxlint.evaluate.reference import open_reference

            evidence = evidence._replace(reference=files.enter_context(open_reference(request.reference)))
        if job.against:
            from onnxlint.history.previous import open_previous

            previous = open_previous(
                job.against, model, with_data=request is not None, skip_pointers=job.options.skip_pointers
            )
            evidence = evidence._replace(previous=files.enter_context(previous))
        if job.source_against:
            from onnxlint.history.staleness import source_change

            evidence = evidence._replace(source_change=source_change(*job.source_against))
        yield Run(model, job, path, evidence)
