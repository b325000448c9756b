"""The entry point of `--convert`: repair the source's types, then convert it unless it is 16-bit already."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from onnxlint.analysis.facts.precision import LayerPrecisions
from onnxlint.engine.conversion.careful import (
    ConversionOutcome,
    HalfPrecisionConverter,
    has_arithmetic_in_type,
    outcome_without_model,
    why_result_is_rejected,
)
from onnxlint.engine.conversion.constants import ConvertedConstant, convert_constants
from onnxlint.engine.conversion.draft import ConversionOptions
from onnxlint.engine.run import CheckSession, Job
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import HALVES
from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model
from onnxlint.report.conversion import ConversionReport
from onnxlint.rules.base import Evidence
from onnxlint.rules.lint import LintResult
from onnxlint.rules.registry import DEFAULT_RULES, EXPECT_RULES, RUN_RULES
from onnxlint.runtime import checks
from onnxlint.runtime.emulation.inner_sums import KNOWN_TARGETS, OPS_THAT_FAIL_IN_16_BITS, ops_summing_in_16_bits
from onnxlint.runtime.extensions import use_custom_op_libraries


@contextmanager
def open_converted_model(model: Model, job: Job, path: str) -> Iterator[ConversionOutcome]:
    """Convert a model to 16 bits, and yield the `ConversionOutcome`.

    The result's weights lie in a scratch folder until the context ends.
    """
    assert job.convert
    wish = ConversionOptions(job.convert, job.converts_io, is_plain=job.mode == "check")
    checks.start_workers_early()
    with use_custom_op_libraries(job.options.custom_ops), _scratch_folder() as scratch:
        yield _repair_and_convert(model, _job_for_measuring_conversion(job, wish), path, wish, scratch)


def _job_for_measuring_conversion(job: Job, wish: ConversionOptions) -> Job:
    """A copy of the job, set up to measure the converted model.

    It omits rules such as those on shapes and training mode, whose faults would come from the source.
    """
    assert job.options.measure
    request = job.options.measure._replace(reference=None, retype_outputs=job.retype_outputs or job.converts_io)
    if wish.half == "float16" and not wish.is_plain:
        kernels = ops_summing_in_16_bits(job.options.targets or KNOWN_TARGETS)  # with no target, it may be run anywhere
        request = request._replace(
            sums_in_16_bits=kernels & OPS_THAT_FAIL_IN_16_BITS, lossy_products=kernels - OPS_THAT_FAIL_IN_16_BITS
        )
    rules = job.rules - EXPECT_RULES - RUN_RULES - {"training-mode"}
    return job._replace(
        rules=rules, retype_outputs=request.retype_outputs, options=job.options._replace(measure=request)
    )


def _repair_and_convert(model: Model, job: Job, path: str, wish: ConversionOptions, scratch: str) -> ConversionOutcome:
    static = job.options._replace(measure=None)
    first = CheckSession(
        model, job._replace(rules=job.rules & DEFAULT_RULES, retype_outputs=False, options=static), path, Evidence()
    )
    if _is_already_mostly_16_bit(first.lint, wish.half):
        return _repair_already_16_bit_model(CheckSession(model, job, path, Evidence()), wish)
    repaired, report = first.repair()
    if (source := repaired or first.lint).errors:
        return outcome_without_model(
            first.report, ConversionReport(wish.half, failure="its errors have to be repaired first")
        )
    converter = HalfPrecisionConverter(
        source, job, path, wish, _convert_constants_with_progress(source, job, wish.half, scratch)
    )
    result, later, _ = converter.report_naive_conversion() if wish.is_plain else converter.convert()
    repairs = [replace(finding, fixed=result is not None) for finding in report.findings if finding.fixed]
    return ConversionOutcome(result, later._replace(findings=(*repairs, *later.findings)))


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="onnxlint-")
    except OSError as error:
        raise ModelError(f"cannot be converted, as there is no room for a temporary file: {error}") from error


def _convert_constants_with_progress(
    source: LintResult, job: Job, half: str, scratch: str
) -> dict[Value, ConvertedConstant]:
    progress, done = job.options.measure and job.options.measure.progress, count(1)
    try:
        return convert_constants(
            source.typing.facts, half, scratch, lambda: progress and progress("converting", next(done))
        )
    except OSError as error:
        raise ModelError(f"cannot be converted, as its weights do not fit a temporary file: {error}") from error


def _is_already_mostly_16_bit(source: LintResult, half: str) -> bool:
    """Whether at least as many of a model's layers compute in the 16-bit type `half` as in float32.

    Without such layers, any arithmetic in `half` counts. Raises `ModelError` if a layer computes in the other 16-bit
    type.
    """
    counts = LayerPrecisions(source.typing.program, source.typing.facts).layer_counts_by_type()
    if counts.keys() & (HALVES - {half}):
        raise ModelError(f"computes in {min(HALVES - {half})}; convert its float32 source to {half} instead")
    if counts[half] or counts["float32"]:
        return counts[half] >= counts["float32"]
    return has_arithmetic_in_type(source.typing, half)


def _repair_already_16_bit_model(run: CheckSession, wish: ConversionOptions) -> ConversionOutcome:
    """Check and repair a model that needs no converting."""
    summary = ConversionReport(wish.half, was_converted=True)
    if wish.is_plain:
        return outcome_without_model(run.report, summary)
    repaired, report = run.repair()
    lint = repaired or run.lint
    if failure := why_result_is_rejected(lint, may_be_unmeasured=True):
        return outcome_without_model(run.report, summary._replace(failure=failure))
    return ConversionOutcome(lint.model, report._replace(conversion=summary))
