"""From a float32 model to a verified 16-bit one: repair its types, draft, measure, and widen what that shows."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from onnxlint.conversion.constants import Converted, convert_constants
from onnxlint.conversion.draft import ModelDraft, Wish, draft
from onnxlint.conversion.objections import Objection
from onnxlint.evaluate.reference import Reference
from onnxlint.facts.halves import computes_in_16_bits
from onnxlint.facts.idioms.quantizers import is_quantized
from onnxlint.facts.precision import Precision
from onnxlint.ir.graph import Node, Value
from onnxlint.model import data_file
from onnxlint.model.dtypes import HALVES
from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model
from onnxlint.ops import traits
from onnxlint.precision.solver import Style, solve
from onnxlint.repair.editor import edit
from onnxlint.repair.emit import emit
from onnxlint.repair.verify import Verification, Verifier
from onnxlint.report.conversion import Conversion, Kept
from onnxlint.report.results import FileReport
from onnxlint.report.text import unicode
from onnxlint.rules.base import Evidence
from onnxlint.rules.lint import Lint
from onnxlint.rules.registry import DEFAULT_RULES, EXPECT_RULES, RUN_RULES
from onnxlint.run import Job, Run
from onnxlint.runtime import checks
from onnxlint.runtime.emulation.inner_sums import counts_positions
from onnxlint.runtime.extensions import with_libraries


class ConvertedModel(NamedTuple):
    model: Model | None  # None if it is only tried, or if none was found that is within the tolerance
    report: FileReport
    is_refused_by_optimizer: bool = False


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
    with tempfile.TemporaryDirectory(prefix="onnxlint-") as scratch:
        constants, finish = _constants(source, job, wish.half, scratch), _tried if wish.is_plain else _finished
        for attempt in (wish, wish._replace(spares_optimizer=True)):
            made = draft(source.typing, attempt, constants, job.options.targets)
            result, later, is_refused_by_optimizer = finish(source, made, job, path)
            if not is_refused_by_optimizer:
                break
        repairs = [replace(finding, fixed=result is not None) for finding in report.findings if finding.fixed]
        yield ConvertedModel(result, later._replace(findings=(*repairs, *later.findings)))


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
    measurement, summary = run.lint.measurement, Conversion(job.convert or "")
    if failure := _why_pointless(run.lint, summary.type):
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
        return ConvertedModel(None, failed, verification.is_optimizers)
    verification = verification.with_measurement(lint)
    precision = Precision(lint.typing.program, lint.typing.facts).counts()
    summary = summary._replace(
        kept=_kept(made, lint),
        narrow_layers=precision[summary.type],
        layers=precision.total(),
        bytes_before=data_file.total_bytes(source.model),
        bytes_after=data_file.total_bytes(lint.model),
    )
    skipped = tuple(f"{check}: {reason}" for check, reason in verification.skipped)
    skipped += () if job.options.targets else _untried_on_webgpu(lint)
    return ConvertedModel(
        lint.model,
        report._replace(
            changed=True, verified=verification.passed, not_verified=skipped, max_difference=None, conversion=summary
        ),
    )


def _untried_on_webgpu(result: Lint) -> tuple[str, ...]:
    """A kernel that is known to ruin long outputs there. Keeping it wide for all would cost the others speed."""
    typing = result.typing
    nodes = typing.program.with_op(*filter(counts_positions, typing.program.by_op))
    ops = dict.fromkeys(node.op for node in nodes if "float16" in map(typing.types.actual, node.outputs))
    return tuple(f"ort-webgpu: its float16 {op} is wrong past 2,048 positions; name it with --target" for op in ops)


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
    return "no model was found that is within the tolerance" if measurement.is_wrong else None


def _why_pointless(drafted: Lint, half: str) -> str | None:
    program = drafted.typing.program
    if _computes_in(drafted, half) or not Precision(program, drafted.typing.facts).layers:
        return None
    if is_quantized(program):
        return "all its arithmetic is quantised; convert its float32 source instead"
    return f"none of its ops can compute in {half}, at its opset and on its targets"


def _kept(made: ModelDraft, result: Lint) -> tuple[Kept, ...]:
    """The nodes that compute in float32 in the result, by the reason for it."""

    def is_wide(node: Node) -> bool:
        computes = node.op not in traits.NO_ARITHMETIC and not node.stored_type and not node.bodies
        return computes and any(result.typing.types.actual(value) == "float32" for value in node.outputs)

    reasons = {_identity(node): objection for node, objection in made.objections.items()}
    names: dict[Objection, list[str]] = {objection: [] for objection in Objection}
    for node in result.typing.program.nodes():
        if is_wide(node):
            names[reasons.get(_identity(node), Objection.MEASURED)].append(unicode(node.name or node.outputs[0].name))
    return tuple(Kept(str(objection), tuple(dict.fromkeys(nodes))) for objection, nodes in names.items() if nodes)


def _identity(node: Node) -> tuple[str, str]:
    """What a node is known by in both models. An edit renames a model's output where it puts a Cast after it."""
    return node.op, node.name or "".join(value.name for value in node.outputs[:1]).removesuffix("_float32")
