"""The way into `--convert`: repair the source's types, and hand it to the converter unless it has 16 bits already."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from onnxlint.analysis.facts.precision import Precision
from onnxlint.engine.conversion.careful import ConvertedModel, Converter, computes_in, refused, why_unfit
from onnxlint.engine.conversion.constants import Converted, convert_constants
from onnxlint.engine.conversion.draft import ConversionOptions
from onnxlint.engine.run import Job, Run
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import HALVES
from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model
from onnxlint.report.conversion import Conversion
from onnxlint.rules.base import Evidence
from onnxlint.rules.lint import Lint
from onnxlint.rules.registry import DEFAULT_RULES, EXPECT_RULES, RUN_RULES
from onnxlint.runtime import checks
from onnxlint.runtime.emulation.inner_sums import KNOWN_TARGETS, OPS_THAT_FAIL_IN_16_BITS, sums_in_16_bits
from onnxlint.runtime.extensions import with_libraries


@contextmanager
def converted(model: Model, job: Job, path: str) -> Iterator[ConvertedModel]:
    """Convert a model as the job says. The result's weights lie in a scratch folder until the context ends."""
    assert job.convert
    wish = ConversionOptions(job.convert, job.converts_io, is_plain=job.mode == "check")
    checks.warm_up()
    with with_libraries(job.options.custom_ops), _scratch_folder() as scratch:
        yield _convert(model, _for_the_result(job, wish), path, wish, scratch)


def _for_the_result(job: Job, wish: ConversionOptions) -> Job:
    """The job under which a draft is measured. Faults of shape and mode are the source's, and no conversion's."""
    assert job.options.measure
    request = job.options.measure._replace(reference=None, retype_outputs=job.retype_outputs or job.converts_io)
    if wish.half == "float16" and not wish.is_plain:
        kernels = sums_in_16_bits(job.options.targets or KNOWN_TARGETS)  # with no target, it may be run anywhere
        request = request._replace(
            sums_in_16_bits=kernels & OPS_THAT_FAIL_IN_16_BITS, lossy_products=kernels - OPS_THAT_FAIL_IN_16_BITS
        )
    rules = job.rules - EXPECT_RULES - RUN_RULES - {"training-mode"}
    return job._replace(
        rules=rules, retype_outputs=request.retype_outputs, options=job.options._replace(measure=request)
    )


def _convert(model: Model, job: Job, path: str, wish: ConversionOptions, scratch: str) -> ConvertedModel:
    static = job.options._replace(measure=None)
    first = Run(
        model, job._replace(rules=job.rules & DEFAULT_RULES, retype_outputs=False, options=static), path, Evidence()
    )
    if _is_converted(first.lint, wish.half):
        return _mended(Run(model, job, path, Evidence()), wish)
    repaired, report = first.repair()
    if (source := repaired or first.lint).errors:
        return refused(first.report, Conversion(wish.half, failure="its errors have to be repaired first"))
    converter = Converter(source, job, path, wish, _constants(source, job, wish.half, scratch))
    result, later, _ = converter.try_plainly() if wish.is_plain else converter.convert()
    repairs = [replace(finding, fixed=result is not None) for finding in report.findings if finding.fixed]
    return ConvertedModel(result, later._replace(findings=(*repairs, *later.findings)))


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="onnxlint-")
    except OSError as error:
        raise ModelError(f"cannot be converted, as there is no room for a temporary file: {error}") from error


def _constants(source: Lint, job: Job, half: str, scratch: str) -> dict[Value, Converted]:
    progress, done = job.options.measure and job.options.measure.progress, count(1)
    try:
        return convert_constants(
            source.typing.facts, half, scratch, lambda: progress and progress("converting", next(done))
        )
    except OSError as error:
        raise ModelError(f"cannot be converted, as its weights do not fit a temporary file: {error}") from error


def _is_converted(source: Lint, half: str) -> bool:
    """Whether most of a model's layers compute in 16 bits already."""
    counts = Precision(source.typing.program, source.typing.facts).counts()
    if counts.keys() & (HALVES - {half}):
        raise ModelError(f"computes in {min(HALVES - {half})}; convert its float32 source to {half} instead")
    if counts[half] or counts["float32"]:
        return counts[half] >= counts["float32"]
    return computes_in(source.typing, half)


def _mended(run: Run, wish: ConversionOptions) -> ConvertedModel:
    """Check and repair a model that needs no converting."""
    summary = Conversion(wish.half, was_converted=True)
    if wish.is_plain:
        return refused(run.report, summary)
    repaired, report = run.repair()
    lint = repaired or run.lint
    if failure := why_unfit(lint, may_be_unmeasured=True):
        return refused(run.report, summary._replace(failure=failure))
    return ConvertedModel(lint.model, report._replace(conversion=summary))
