"""Make the conversion that is written: draft it, measure it against the source, and widen what that shows."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from onnxlint.analysis.facts.idioms.masks import FLOAT32_MASK
from onnxlint.analysis.facts.precision import Precision
from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.engine.conversion import objections
from onnxlint.engine.conversion.account import kept_wide, size_note
from onnxlint.engine.conversion.branches import doubtful_branches
from onnxlint.engine.conversion.constants import Converted
from onnxlint.engine.conversion.draft import ConversionOptions, ModelDraft, draft
from onnxlint.engine.conversion.objections import Objection
from onnxlint.engine.conversion.survey import survey
from onnxlint.engine.run import Job, Run
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.reference import Reference
from onnxlint.evaluate.twin import HEADROOM
from onnxlint.ir.graph import Node, Value
from onnxlint.model import data_file
from onnxlint.model.model import Model
from onnxlint.ops.value_range import largest
from onnxlint.precision.solver import Style, solve
from onnxlint.repair.editor import edit
from onnxlint.repair.emit import emit
from onnxlint.repair.verify import Verifier
from onnxlint.report.conversion import Conversion
from onnxlint.report.results import FileReport
from onnxlint.rules.base import Evidence
from onnxlint.rules.lint import Lint
from onnxlint.runtime.emulation.cuts import with_nested


class Setback(Enum):
    """Why an attempt at a 16-bit conversion was rejected, where keeping more in float32 may succeed."""

    OPTIMIZER = auto()  # ONNX Runtime's optimiser refuses the result
    WEIGHTS = auto()  # rounding the weights is enough to take it past the tolerance


class ConvertedModel(NamedTuple):
    """The outcome of a conversion: the model to write, and the report on it."""

    model: Model | None  # None if it is only tried, or if none was found that is within the tolerance
    report: FileReport
    setback: Setback | None = None


class Converter:
    """Converts one float32 model whose types are in order."""

    def __init__(
        self, source: Lint, job: Job, path: str, wish: ConversionOptions, constants: Mapping[Value, Converted]
    ) -> None:
        assert job.options.measure
        self._source, self._job, self._path, self._request = source, job, path, job.options.measure
        self._wish, self._constants = wish, constants
        self._wide = dict.fromkeys(objections.named(source.typing.facts, job.keep_float32), Objection.USER)
        self._keep_wide(objections.necessary(source.typing, wish.half, job.options.targets).items())

    def try_plainly(self) -> ConvertedModel:
        """Report what a conversion that takes no care would do to the model. Nothing is to be written."""
        run = self._measured(self._draft().model, wants_headroom=False)
        return ConvertedModel(None, run.report._replace(conversion=Conversion(self._wish.half, is_plain=True)))

    def convert(self) -> ConvertedModel:
        """Keep wide all that the graph and a survey of the source speak against, and then what measuring does."""
        typing, half, targets = self._source.typing, self._wish.half, self._job.options.targets
        found = survey(typing, self._request)
        self._keep_wide(objections.prudent(typing.facts, half, self._constants))
        self._keep_wide(objections.surveyed(typing.facts, half, found, targets))
        self._wish = self._wish._replace(wide_inputs=_large_inputs(found.samples, half))
        made = self._draft()
        if doubtful := doubtful_branches(typing, made.model, found.forced, self._request, targets):
            self._keep_wide((node, Objection.BRANCH) for scope in doubtful for node in with_nested(scope.nodes))
            made = self._draft()
        result = self._finished(made)
        # A spectrum's weak bins lie far below the rounding error of the weights that make it.
        for front in objections.front_ends(typing.facts) if result.setback is Setback.WEIGHTS else ():
            if result.model is None and result.setback is not Setback.OPTIMIZER:
                self._keep_wide((node, Objection.FRONT_END) for node in front)
                result = self._finished(self._draft())
        if result.setback is Setback.OPTIMIZER:
            self._keep_wide((node, Objection.OPTIMIZER) for node in objections.fused_transposes(typing.facts))
            result = self._finished(self._draft())
        return result

    def _keep_wide(self, reasons: Iterable[tuple[Node, Objection]]) -> None:
        for node, reason in reasons:
            self._wide.setdefault(node, reason)

    def _draft(self) -> ModelDraft:
        return draft(self._source.typing, self._wish, self._constants, self._wide)

    def _measured(self, model: Model, *, wants_headroom: bool) -> Run:
        options = self._job.options._replace(measure=self._request._replace(wants_headroom=wants_headroom))
        evidence = Evidence(reference=Reference(self._source.typing, self._path, is_converted=True))
        return Run(model, self._job._replace(options=options), self._path, evidence)

    def _finished(self, made: ModelDraft) -> ConvertedModel:
        """Measure a draft, repair it, and verify the result."""
        half, first = self._wish.half, self._measured(made.model, wants_headroom=True)
        if failure := _why_pointless(first.lint.typing, half, made.objections):
            return refused(first.report, Conversion(half, failure=failure))
        run = self._with_headroom(first)
        repaired, report = run.repair()
        result = repaired or run.lint
        if failure := why_unfit(result):
            has_gap = result.measurement is not None and result.measurement.gap is not None
            return refused(run.report, Conversion(half, failure=failure), Setback.WEIGHTS if has_gap else None)
        verifier = Verifier(self._source, retype_outputs=True, may_lack_kernels=half == "bfloat16")
        if (verification := verifier.check_validity(result)).failure:
            setback = Setback.OPTIMIZER if verification.only_when_optimized else None
            return refused(run.report, Conversion(half, failure=verification.failure), setback)
        verification = verification.with_measurement(result)
        before_provider = run.lint if _is_wrong_only_on_provider(run.lint) else result
        kept = kept_wide(self._source.typing, made.objections, first.lint.typing, before_provider.typing, result.typing)
        report = report._replace(
            changed=True,
            verified=verification.passed,
            not_verified=tuple(f"{check}: {reason}" for check, reason in verification.skipped),
            max_difference=None,
            conversion=self._figures(result.typing)._replace(kept=kept),
        )
        return ConvertedModel(result.model, report)

    def _with_headroom(self, run: Run) -> Run:
        """Widen what comes near the limit in a draft that is right as it is, and so has no finding to be fixed."""
        measurement = run.lint.measurement
        if measurement is None or measurement.remedy is None or measurement.is_wrong:
            return run
        changes = [measurement.remedy.change]
        assignment = solve(run.lint.typing, changes, Style(retype_outputs=self._job.retype_outputs))
        return self._measured(run.lint.model.edited(emit(assignment, edit(assignment, changes))), wants_headroom=False)

    def _figures(self, result: Typing) -> Conversion:
        layers = Precision(result.program, result.facts).counts()
        return Conversion(
            self._wish.half,
            narrow_layers=layers[self._wish.half],
            layers=layers.total(),
            bytes_before=data_file.total_bytes(self._source.model),
            bytes_after=data_file.total_bytes(result.program.model),
            size_note=size_note(self._source.typing, result),
        )


def refused(report: FileReport, conversion: Conversion, setback: Setback | None = None) -> ConvertedModel:
    """The outcome of a conversion that writes nothing."""
    return ConvertedModel(None, report._replace(conversion=conversion), setback)


def computes_in(typing: Typing, half: str) -> bool:
    """Whether any of a model's arithmetic is in this 16-bit type."""
    return computes_in_16_bits(typing.program, typing.types) and half in typing.types.table.values()


def why_unfit(lint: Lint, *, may_be_unmeasured: bool = False) -> str | None:
    """Why a 16-bit model must not be written, if it must not."""
    measurement, run = lint.measurement, lint.evidence.provider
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
    if run and run.not_run:
        return f"it cannot be judged on {run.provider}, as {run.not_run}"
    if run and run.is_wrong_in_float32:
        return f"it is wrong on {run.provider} even in float32, so the provider is at fault"
    return f"no model was found that is right on {run.provider}" if run and run.has_failed else None


def _why_pointless(drafted: Typing, half: str, wide: Mapping[Node, Objection]) -> str | None:
    """Why a draft gains nothing, if so. A model with no layers, such as a table, gains by its storage alone."""
    has_layers = bool(Precision(drafted.program, drafted.facts).layers)
    if computes_in(drafted, half) or (not has_layers and half in drafted.types.table.values()):
        return None
    if is_quantized(drafted.program):
        return "all its arithmetic is quantised; convert its float32 source instead"
    reasons = "; ".join(dict.fromkeys(wide.values())) or Objection.OPERATOR
    return f"none of its ops can compute in {half}, as they are all among these: {reasons}"


def _is_wrong_only_on_provider(lint: Lint) -> bool:
    run = lint.evidence.provider
    return run is not None and run.has_failed and not (lint.measurement and lint.measurement.is_wrong)


def _large_inputs(samples: Sequence[Case], half: str) -> set[str]:
    """The float inputs whose samples leave too little headroom in 16 bits. A mask's huge numbers do not count."""
    names = set()
    for name, feed in (entry for case in samples for entry in case.feeds.items()):
        if isinstance(feed, np.ndarray) and feed.dtype.kind == "f":
            numbers = feed[np.isfinite(feed) & (feed > FLOAT32_MASK)]
            if np.abs(numbers).max(initial=0) > largest(half) / HEADROOM:
                names.add(name)
    return names
