"""Open one file, and check, fix or convert it."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from onnxlint.engine.run import CheckSession, Job
from onnxlint.model.errors import MeasurementInputError, ModelError
from onnxlint.model.model import Model, open_model
from onnxlint.model.sniff import UnfetchedFileError
from onnxlint.report.results import CheckStatus, FileReport, SkipReason
from onnxlint.rules.base import Evidence
from onnxlint.rules.registry import RULES_ENABLED_BY_MEASURE

if TYPE_CHECKING:
    from onnxlint.analysis.interface.versions import PreviousModelVersion
    from onnxlint.model.writer import ByteProgress


@contextmanager
def garbage_collector_paused() -> Iterator[None]:
    """Pause the garbage collector. A graph's many small objects all stay alive, so collecting only costs time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def free_last_model_memory() -> None:
    """Garbage-collect the graph of the model that was just processed.

    Only the collector's young generations are collected, since all of that graph is still in them.
    """
    gc.collect(1)


def process_file(path: str, job: Job, progress: ByteProgress | None = None) -> FileReport:
    """Check, fix or convert one file. Whatever is wrong with it ends up in the report, and is not raised."""
    with ExitStack() as stack:
        if job.verbose:
            from onnxlint.engine.verbose import logging_to_stderr

            stack.enter_context(logging_to_stderr(path))
        report = _process_file_catching_errors(path, job, progress)
    if report.checks:
        return report
    return report._replace(checks=(CheckStatus("types", "skipped", report.error or report.skipped),))


def _process_file_catching_errors(path: str, job: Job, progress: ByteProgress | None) -> FileReport:
    report = FileReport(path)
    try:
        if job.convert:
            return _convert_file(path, job, progress)
        with garbage_collector_paused(), open_model(path) as model, open_check_session(model, job, path) as run:
            report = run.report
            if job.mode == "diff":
                return run.report_with_fix_diff()
            return run.repair_and_write(job.destination or path, progress) if job.mode == "fix" else report
    except UnfetchedFileError as error:
        if job.options.skip_pointers:
            return report._replace(skipped=str(error).partition(";")[0])
        return report._replace(error=str(error))
    except MeasurementInputError as error:
        # Other inputs than the last version or the source has are the likely cause, and the report should show them.
        if job.options.measure and (job.against or (job.variant and job.variant.source)):
            static = job._replace(
                rules=job.rules - RULES_ENABLED_BY_MEASURE, options=job.options._replace(measure=None)
            )
            report = _process_file_catching_errors(path, static._replace(mode="check"), None)
        others = (check for check in report.checks if check.name != "rounding")
        return report._replace(
            error=str(error), checks=(*others, CheckStatus("run", "skipped", str(error), SkipReason.MISFIT))
        )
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
    from onnxlint.engine.conversion.pipeline import open_converted_model
    from onnxlint.model.writer import save_with_new_data_file

    with (
        garbage_collector_paused(),
        open_model(path) as model,
        open_converted_model(model, job, path) as (result, report, _),
    ):
        if result is None or job.destination is None:
            return report
        return report._replace(
            written_to=job.destination, own_data=save_with_new_data_file(result, job.destination, progress)
        )


@contextmanager
def open_check_session(model: Model, job: Job, path: str) -> Iterator[CheckSession]:
    """Check a model, and yield its `CheckSession`.

    Its source and its last version stay open until the context ends, since repairs are compared with them.
    """
    with ExitStack() as files:
        evidence = Evidence()
        if job.options.custom_ops:
            from onnxlint.runtime.extensions import use_custom_op_libraries

            files.enter_context(use_custom_op_libraries(job.options.custom_ops))
        if job.against:
            evidence = evidence._replace(previous=_open_last_version(model, job, files))
        if job.variant or job.options.measure:
            evidence = _with_source_model_evidence(evidence, model, job, files)
        if evidence.source and evidence.source.why_not_run:
            job = _job_without_reference(job)
        try:
            run = CheckSession(model, job, path, evidence)
        except MeasurementInputError as error:
            if not (job.is_source_found_by_name and evidence.source and evidence.reference):
                raise
            # Only their names have paired the two, so that is no bad usage.
            source = evidence.source._replace(why_not_run=error.problem)
            run = CheckSession(
                model, _job_without_reference(job), path, evidence._replace(reference=None, source=source)
            )
        yield run


def _open_last_version(model: Model, job: Job, files: ExitStack) -> PreviousModelVersion:
    from onnxlint.repository.previous import open_previous_version, require_files_match_dvc

    assert job.against
    if job.is_pre_commit_hook:
        require_files_match_dvc(job.against, model, job.variant and job.variant.source)
    is_run, skip_pointers = job.options.measure is not None, job.options.skip_pointers
    return files.enter_context(open_previous_version(job.against, model, with_data=is_run, skip_pointers=skip_pointers))


def _with_source_model_evidence(evidence: Evidence, model: Model, job: Job, files: ExitStack) -> Evidence:
    """A copy of `evidence` (what rules know besides the model) with the model's source model added.

    Raises `MeasurementInputError` if the user named that source and it cannot be read.
    """
    request, variant, problem = job.options.measure, job.variant, None
    if request and request.reference is not None:
        from onnxlint.evaluate.reference import open_reference

        try:
            evidence = evidence._replace(reference=files.enter_context(open_reference(request.reference)))
        except MeasurementInputError as error:
            if not job.is_source_found_by_name:
                raise
            problem = error.problem
    if variant is None:
        return evidence
    from onnxlint.repository import source

    typing = evidence.reference.typing if evidence.reference else source.open_source_model(variant, files)
    if variant.source:
        found = source.build_source_model_evidence(variant, typing, evidence.previous, files)
        evidence = evidence._replace(source=found._replace(why_not_run=problem))
    if job.against and evidence.previous:
        lost = source.find_lost_source_model(variant, model, typing, job.against, evidence.previous, files)
        evidence = evidence._replace(lost_source=lost)
    return evidence


def _job_without_reference(job: Job) -> Job:
    request = job.options.measure
    return job._replace(options=job.options._replace(measure=request and request._replace(reference=None)))
