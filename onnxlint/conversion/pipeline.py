"""From a float32 model to a verified 16-bit one: repair its types, draft, measure, and widen what that shows."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, auto
from itertools import count
from typing import NamedTuple

import numpy as np

from onnxlint.conversion import objections
from onnxlint.conversion.account import kept_wide, size_note
from onnxlint.conversion.branches import doubtful_branches
from onnxlint.conversion.constants import Converted, convert_constants
from onnxlint.conversion.draft import ModelDraft, Wish, draft
from onnxlint.conversion.objections import Objection
from onnxlint.conversion.survey import survey
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.reference import Reference
from onnxlint.evaluate.twin import HEADROOM
from onnxlint.facts.halves import computes_in_16_bits
from onnxlint.facts.idioms.masks import FLOAT32_MASK
from onnxlint.facts.idioms.quantizers import is_quantized
from onnxlint.facts.precision import Precision
from onnxlint.ir.graph import Node, Value
from onnxlint.model import data_file
from onnxlint.model.dtypes import HALVES
from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model
from onnxlint.ops.value_range import largest
from onnxlint.precision.solver import Style, solve
from onnxlint.repair.editor import edit
from onnxlint.repair.emit import emit
from onnxlint.repair.verify import Verification, Verifier
from onnxlint.report.conversion import Conversion
from onnxlint.report.results import FileReport
from onnxlint.rules.base import Evidence
from onnxlint.rules.lint import Lint
from onnxlint.rules.registry import DEFAULT_RULES, EXPECT_RULES, RUN_RULES
from onnxlint.run import Job, Run
from onnxlint.runtime import checks
from onnxlint.runtime.emulation.cuts import with_nested
from onnxlint.runtime.emulation.inner_sums import OPS_THAT_FAIL_IN_16_BITS
from onnxlint.runtime.extensions import with_libraries


class Setback(Enum):
    OPTIMIZER = auto()  # ONNX Runtime's refuses the result
    WEIGHTS = auto()  # rounding them is enough to take it past the tolerance


class ConvertedModel(NamedTuple):
    model: Model | None  # None if it is only tried, or if none was found that is within the tolerance
    report: FileReport
    setback: Setback | None = None  # if another draft may succeed


@contextmanager
def converted(model: Model, job: Job, path: str) -> Iterator[ConvertedModel]:
    """The result's weights lie in a scratch folder for as long as this lasts."""
    with with_libraries(job.options.custom_ops), _converted(model, job, path) as result:
        yield result


@contextmanager
def _converted(model: Model, job: Job, path: str) -> Iterator[ConvertedModel]:
    assert job.convert and job.options.measure
    wish = Wish(job.convert, job.converts_io, is_plain=job.mode == "check")
    request = job.options.measure._replace(reference=None, retype_outputs=job.retype_outputs or job.converts_io)
    if wish.half == "float16" and not wish.is_plain and not job.options.targets:  # it may be run anywhere
        request = request._replace(sums_in_16_bits=OPS_THAT_FAIL_IN_16_BITS)
    job = job._replace(
        rules=job.rules - EXPECT_RULES - RUN_RULES - {"training-mode"}, retype_outputs=request.retype_outputs
    )
    job = job._replace(options=job.options._replace(measure=request))
    checks.warm_up()
    typed = job._replace(
        rules=job.rules & DEFAULT_RULES, retype_outputs=False, options=job.options._replace(measure=None)
    )
    first = Run(model, typed, path, Evidence())
    if _is_converted(first.lint, wish.half):
        yield _mended(Run(model, job, path, Evidence()), wish)
        return
    repaired, report = first.repair()
    if (source := repaired or first.lint).errors:
        yield ConvertedModel(
            None,
            first.report._replace(conversion=Conversion(wish.half, failure="its errors have to be repaired first")),
        )
        return
    facts = source.typing.facts
    known = dict.fromkeys(objections.named(facts, job.keep_float32), Objection.USER)
    known = objections.necessary(source.typing, wish.half, job.options.targets) | known
    with _scratch_folder() as scratch:
        constants = _constants(source, job, wish.half, scratch)
        if wish.is_plain:
            result, later, _ = _tried(source, draft(source.typing, wish, constants, known), job, path)
        else:
            result, later, _ = _careful(source, job, path, wish, constants, known)
        repairs = [replace(finding, fixed=result is not None) for finding in report.findings if finding.fixed]
        yield ConvertedModel(result, later._replace(findings=(*repairs, *later.findings)))


def _careful(
    source: Lint, job: Job, path: str, wish: Wish, constants: Mapping[Value, Converted], known: dict[Node, Objection]
) -> ConvertedModel:
    """Keep wide all that the graph and a survey of the source speak against, and then what measuring does."""
    assert job.options.measure
    typing, found = source.typing, survey(source.typing, job.options.measure)
    for node, objection in (
        *objections.prudent(typing.facts, wish.half, constants),
        *objections.surveyed(typing.facts, wish.half, found, job.options.targets),
    ):
        known.setdefault(node, objection)
    wish = wish._replace(wide_inputs=_large_inputs(found.samples, wish.half))
    made = draft(typing, wish, constants, known)
    if doubtful := doubtful_branches(typing, made.model, found.forced, job.options.measure, job.options.targets):
        known = (
            dict.fromkeys((node for scope in doubtful for node in with_nested(scope.nodes)), Objection.BRANCH) | known
        )
        made = draft(typing, wish, constants, known)
    result = _finished(source, made, job, path)
    # A spectrum's weak bins lie far below the rounding error of the weights that make it.
    for front in objections.front_ends(typing.facts):
        if result.setback is Setback.WEIGHTS:
            known = dict.fromkeys(front, Objection.FRONT_END) | known
            result = _finished(source, draft(typing, wish, constants, known), job, path)
    if result.setback is Setback.OPTIMIZER:
        return _finished(source, draft(typing, wish._replace(spares_optimizer=True), constants, known), job, path)
    return result


def _large_inputs(samples: Sequence[Case], half: str) -> set[str]:
    """The float inputs whose samples leave too little headroom in 16 bits. A mask's huge numbers do not count."""
    feeds = (
        (name, np.asarray(feed)) for case in samples for name, feed in case.feeds.items() if not isinstance(feed, list)
    )
    return {
        name
        for name, feed in feeds
        if feed.dtype.kind == "f"
        and np.abs(feed[np.isfinite(feed) & (feed > FLOAT32_MASK)]).max(initial=0) > largest(half) / HEADROOM
    }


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
    """Whether most of its layers compute in 16 bits already."""
    counts = Precision(source.typing.program, source.typing.facts).counts()
    if counts.keys() & (HALVES - {half}):
        raise ModelError(f"computes in {min(HALVES - {half})}; convert its float32 source to {half} instead")
    return counts[half] >= counts["float32"] if counts[half] or counts["float32"] else _computes_in(source, half)


def _computes_in(source: Lint, half: str) -> bool:
    """Whether any of its arithmetic is in this 16-bit type."""
    return (
        computes_in_16_bits(source.typing.program, source.typing.types) and half in source.typing.types.table.values()
    )


def _mended(run: Run, wish: Wish) -> ConvertedModel:
    summary = Conversion(wish.half, was_converted=True)
    if wish.is_plain:
        return ConvertedModel(None, run.report._replace(conversion=summary))
    repaired, report = run.repair()
    lint = repaired or run.lint
    if failure := _why_unfit(lint, may_be_unmeasured=True):
        return ConvertedModel(None, run.report._replace(conversion=summary._replace(failure=failure)))
    return ConvertedModel(lint.model, report._replace(conversion=summary))


def _measured(source: Lint, model: Model, job: Job, path: str, *, wants_headroom: bool) -> Run:
    assert job.options.measure
    request = job.options.measure._replace(wants_headroom=wants_headroom)
    evidence = Evidence(reference=Reference(source.typing, path, is_converted=True))
    return Run(model, job._replace(options=job.options._replace(measure=request)), path, evidence)


def _tried(source: Lint, made: ModelDraft, job: Job, path: str) -> ConvertedModel:
    run = _measured(source, made.model, job, path, wants_headroom=False)
    return ConvertedModel(None, run.report._replace(conversion=Conversion(job.convert or "", is_plain=True)))


def _finished(source: Lint, made: ModelDraft, job: Job, path: str) -> ConvertedModel:
    run = _measured(source, made.model, job, path, wants_headroom=True)
    drafted = run.lint.typing
    measurement, summary = run.lint.measurement, Conversion(job.convert or "")
    if failure := _why_pointless(run.lint, summary.type, made.objections):
        return ConvertedModel(None, run.report._replace(conversion=summary._replace(failure=failure)))
    if measurement and measurement.remedy and not measurement.is_wrong:  # no finding asks for it, and it is prudent
        change = measurement.remedy.change
        assignment = solve(run.lint.typing, [change], Style(retype_outputs=job.retype_outputs))
        widened = run.lint.model.edited(emit(assignment, edit(assignment, [change])))
        run = _measured(source, widened, job, path, wants_headroom=False)
    repaired, report = run.repair()
    lint = repaired or run.lint
    verifier = Verifier(source, retype_outputs=True, may_lack_kernels=job.convert == "bfloat16")
    verification = Verification(failure=failure) if (failure := _why_unfit(lint)) else verifier.check_validity(lint)
    if verification.failure:
        failed = run.report._replace(conversion=summary._replace(failure=verification.failure))
        if lint.measurement and lint.measurement.gap:
            return ConvertedModel(None, failed, Setback.WEIGHTS)
        return ConvertedModel(None, failed, Setback.OPTIMIZER if verification.only_when_optimized else None)
    verification = verification.with_measurement(lint)
    precision = Precision(lint.typing.program, lint.typing.facts).counts()
    summary = summary._replace(
        kept=kept_wide(
            source.typing,
            made.objections,
            drafted,
            run.lint.typing if _is_wrong_there(run.lint) else lint.typing,
            lint.typing,
        ),
        size_note=size_note(source.typing, lint.typing),
        narrow_layers=precision[summary.type],
        layers=precision.total(),
        bytes_before=data_file.total_bytes(source.model),
        bytes_after=data_file.total_bytes(lint.model),
    )
    skipped = tuple(f"{check}: {reason}" for check, reason in verification.skipped)
    return ConvertedModel(
        lint.model,
        report._replace(
            changed=True, verified=verification.passed, not_verified=skipped, max_difference=None, conversion=summary
        ),
    )


def _is_wrong_there(lint: Lint) -> bool:
    """Whether it is only the provider that finds fault with the model."""
    run = lint.evidence.provider
    return run is not None and run.has_failed and not (lint.measurement and lint.measurement.is_wrong)


def _why_unfit(lint: Lint, *, may_be_unmeasured: bool = False) -> str | None:
    measurement = lint.measurement
    if lint.errors:
        return f"the result would have an error: {lint.errors[0].diagnostic.message}"
    if measurement is None:
        return None if may_be_unmeasured else "the rules that measure it are all ignored"
    if measurement.why_skipped:
        return f"it cannot be measured, as {measurement.why_skipped}"
    if measurement.verdict.is_noise:
        return "on generated inputs its own noise is past the tolerance, so it takes a real sample to judge it"
    if measurement.is_wrong:
        return "no model was found that is within the tolerance"
    if (run := lint.evidence.provider) and run.not_run:
        return f"it cannot be judged on {run.provider}, as {run.not_run}"
    if run and run.is_wrong_in_float32:
        return f"it is wrong on {run.provider} even in float32, so the provider is at fault"
    return f"no model was found that is right on {run.provider}" if run and run.has_failed else None


def _why_pointless(drafted: Lint, half: str, objections: Mapping[Node, Objection]) -> str | None:
    program = drafted.typing.program
    if half in drafted.typing.types.table.values() and (
        _computes_in(drafted, half) or not Precision(program, drafted.typing.facts).layers
    ):
        return None
    if is_quantized(program):
        return "all its arithmetic is quantised; convert its float32 source instead"
    reasons = "; ".join(dict.fromkeys(objections.values())) or Objection.OPERATOR
    return f"none of its ops can compute in {half}, as they are all among these: {reasons}"
