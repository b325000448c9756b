"""Convert a model to 16 bits: make a draft, measure it against the source, and widen what proves wrong."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from onnxlint.analysis.facts.idioms.masks import FLOAT32_MASK
from onnxlint.analysis.facts.precision import LayerPrecisions
from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.engine.conversion import objections
from onnxlint.engine.conversion.account import explain_oversized_result, group_float32_nodes_by_reason
from onnxlint.engine.conversion.branches import branches_unsafe_in_16_bits
from onnxlint.engine.conversion.constants import ConvertedConstant
from onnxlint.engine.conversion.draft import ConversionOptions, UnmeasuredConversion, convert_without_measuring
from onnxlint.engine.conversion.objections import KeepFloat32Reason
from onnxlint.engine.conversion.survey import ForcedBranch, find_long_sums_and_branches
from onnxlint.engine.run import CheckSession, Job
from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.twin import HEADROOM
from onnxlint.ir.graph import Node, Value
from onnxlint.model import data_file
from onnxlint.model.model import Model
from onnxlint.ops.value_range import overflow_limit
from onnxlint.precision.solver import SolverOptions, solve_types
from onnxlint.repair.editor import build_edits
from onnxlint.repair.emit import build_edited_proto
from onnxlint.repair.verify import RepairVerifier
from onnxlint.report.conversion import ConversionReport
from onnxlint.report.results import FileReport
from onnxlint.rules.base import Evidence
from onnxlint.rules.lint import LintResult
from onnxlint.runtime.emulation.cuts import with_nested_nodes


class RetryableConversionFailure(Enum):
    """A reason for rejecting a 16-bit conversion that a retry with more nodes in float32 may overcome."""

    OPTIMIZER = auto()  # ONNX Runtime's optimiser refuses the result
    WEIGHTS = auto()  # rounding the weights is enough to take it past the tolerance


class ConversionOutcome(NamedTuple):
    """The outcome of a conversion: the model to write, and the report on it."""

    model: Model | None  # None if it is only tried, or if none was found that is within the tolerance
    report: FileReport
    setback: RetryableConversionFailure | None = None


class HalfPrecisionConverter:
    """Converts one float32 model, which must have no type errors, to 16 bits."""

    def __init__(
        self,
        source: LintResult,
        job: Job,
        path: str,
        wish: ConversionOptions,
        constants: Mapping[Value, ConvertedConstant],
    ) -> None:
        assert job.options.measure
        self._source, self._job, self._path, self._request = source, job, path, job.options.measure
        self._wish, self._constants = wish, constants
        self._wide = dict.fromkeys(
            objections.nodes_matching_globs(source.typing.facts, job.keep_float32), KeepFloat32Reason.USER
        )
        self._record_float32_reasons(
            objections.unconvertible_nodes(source.typing, wish.half, job.options.targets).items()
        )

    def report_naive_conversion(self) -> ConversionOutcome:
        """Measure and report a naive conversion, in which every node that can be 16-bit is.

        No model is returned to be written.
        """
        run = self._lint_and_measure(self._make_unmeasured_conversion().model, wants_headroom=False)
        return ConversionOutcome(None, run.report._replace(conversion=ConversionReport(self._wish.half, is_plain=True)))

    def convert(self) -> ConversionOutcome:
        """Convert the model to 16 bits, keeping in float32 the nodes that need it.

        Those are found by analysing the graph, by running the float32 model, and by measuring the result.
        """
        typing, half, targets = self._source.typing, self._wish.half, self._job.options.targets
        found = find_long_sums_and_branches(typing, self._request)
        self._record_float32_reasons(objections.risky_nodes_from_graph(typing.facts, half, self._constants))
        self._record_float32_reasons(objections.nodes_at_risk_on_other_inputs(typing.facts, half, found, targets))
        self._wish = self._wish._replace(wide_inputs=_inputs_too_large_for_half(found.samples, half))
        result = self._repair_and_verify_conversion(self._make_conversion_with_safe_branches(found.forced))
        # A spectrum's weak bins lie far below the rounding error of the weights that make it.
        for front in (
            objections.node_sets_up_to_early_layers(typing.facts)
            if result.setback is RetryableConversionFailure.WEIGHTS
            else ()
        ):
            if result.model is None and result.setback is not RetryableConversionFailure.OPTIMIZER:
                self._record_float32_reasons((node, KeepFloat32Reason.FRONT_END) for node in front)
                result = self._repair_and_verify_conversion(self._make_unmeasured_conversion())
        if result.setback is RetryableConversionFailure.OPTIMIZER:
            self._record_float32_reasons(
                (node, KeepFloat32Reason.OPTIMIZER) for node in objections.transposes_fused_into_matmul(typing.facts)
            )
            result = self._repair_and_verify_conversion(self._make_unmeasured_conversion())
        return result

    def _make_conversion_with_safe_branches(self, forced: Sequence[ForcedBranch]) -> UnmeasuredConversion:
        """Convert the model, and keep in float32 what it takes to make these untaken branches right.

        An unsafe branch gets a second try with only the nodes near an overflow in float32. Otherwise it stays so whole.
        """
        typing, targets = self._source.typing, self._job.options.targets
        made, is_first_try = self._make_unmeasured_conversion(), True
        while unsafe := branches_unsafe_in_16_bits(typing, made.model, forced, self._request, targets):
            to_try_again = []
            for branch, near_overflow in unsafe:
                if near_overflow and is_first_try:
                    self._record_float32_reasons((node, KeepFloat32Reason.MEASURED) for node in near_overflow)
                    to_try_again.append(branch)
                else:
                    whole = with_nested_nodes(branch.scope.nodes)
                    self._record_float32_reasons((node, KeepFloat32Reason.BRANCH) for node in whole)
            made, forced, is_first_try = self._make_unmeasured_conversion(), to_try_again, False
        return made

    def _record_float32_reasons(self, reasons: Iterable[tuple[Node, KeepFloat32Reason]]) -> None:
        """Mark these nodes to stay in float32. A node that is already marked keeps its first reason."""
        for node, reason in reasons:
            self._wide.setdefault(node, reason)

    def _make_unmeasured_conversion(self) -> UnmeasuredConversion:
        return convert_without_measuring(self._source.typing, self._wish, self._constants, self._wide)

    def _lint_and_measure(self, model: Model, *, wants_headroom: bool) -> CheckSession:
        options = self._job.options._replace(measure=self._request._replace(wants_headroom=wants_headroom))
        evidence = Evidence(reference=ReferenceModel(self._source.typing, self._path, is_converted=True))
        return CheckSession(model, self._job._replace(options=options), self._path, evidence)

    def _repair_and_verify_conversion(self, made: UnmeasuredConversion) -> ConversionOutcome:
        """Measure a newly converted model against its source, repair it, and verify the result."""
        half, first = self._wish.half, self._lint_and_measure(made.model, wants_headroom=True)
        if failure := _why_conversion_gains_nothing(first.lint.typing, half, made.objections):
            return outcome_without_model(first.report, ConversionReport(half, failure=failure))
        run = self._widen_nodes_near_overflow(first)
        repaired, report = run.repair()
        result = repaired or run.lint
        if failure := why_result_is_rejected(result):
            has_gap = result.measurement is not None and result.measurement.gap is not None
            return outcome_without_model(
                run.report,
                ConversionReport(half, failure=failure),
                RetryableConversionFailure.WEIGHTS if has_gap else None,
            )
        verifier = RepairVerifier(self._source, retype_outputs=True, may_lack_kernels=half == "bfloat16")
        if (verification := verifier.check_validity(result)).failure:
            setback = RetryableConversionFailure.OPTIMIZER if verification.only_when_optimized else None
            return outcome_without_model(run.report, ConversionReport(half, failure=verification.failure), setback)
        verification = verification.with_measurement(result)
        before_provider = run.lint if _is_wrong_only_on_provider(run.lint) else result
        kept = group_float32_nodes_by_reason(
            self._source.typing, made.objections, first.lint.typing, before_provider.typing, result.typing
        )
        report = report._replace(
            changed=True,
            verified=verification.passed,
            not_verified=tuple(f"{check}: {reason}" for check, reason in verification.skipped),
            max_difference=None,
            conversion=self._conversion_statistics(result.typing)._replace(kept=kept),
        )
        return ConversionOutcome(result.model, report)

    def _widen_nodes_near_overflow(self, run: CheckSession) -> CheckSession:
        """Apply the float32 nodes that measuring proposed as a safety margin, and return a check of the result.

        This is for a model within its tolerance, which has no finding whose fix would apply them. For any other model,
        or if nothing was proposed, `run` is returned as it is.
        """
        measurement = run.lint.measurement
        if measurement is None or measurement.remedy is None or measurement.is_float_arithmetic_wrong:
            return run
        changes = [measurement.remedy.change]
        assignment = solve_types(run.lint.typing, changes, SolverOptions(retype_outputs=self._job.retype_outputs))
        return self._lint_and_measure(
            run.lint.model.copy_with_proto(build_edited_proto(assignment, build_edits(assignment, changes))),
            wants_headroom=False,
        )

    def _conversion_statistics(self, result: TypeCheckResult) -> ConversionReport:
        layers = LayerPrecisions(result.program, result.facts).layer_counts_by_type()
        return ConversionReport(
            self._wish.half,
            narrow_layers=layers[self._wish.half],
            layers=layers.total(),
            bytes_before=data_file.encoded_size_with_data(self._source.model),
            bytes_after=data_file.encoded_size_with_data(result.program.model),
            size_note=explain_oversized_result(self._source.typing, result),
        )


def outcome_without_model(
    report: FileReport, conversion: ConversionReport, setback: RetryableConversionFailure | None = None
) -> ConversionOutcome:
    """Build the outcome of a conversion that gives a report, but no model to write."""
    return ConversionOutcome(None, report._replace(conversion=conversion), setback)


def has_arithmetic_in_type(typing: TypeCheckResult, half: str) -> bool:
    """Whether the model has 16-bit arithmetic, and some tensor of the 16-bit type `half`."""
    return computes_in_16_bits(typing.program, typing.types) and half in typing.types.table.values()


def why_result_is_rejected(lint: LintResult, *, may_be_unmeasured: bool = False) -> str | None:
    """The reason why a 16-bit model must not be written, or None if it may be."""
    measurement, run = lint.measurement, lint.evidence.provider
    if lint.errors:
        return f"the result would have an error: {lint.errors[0].diagnostic.message}"
    if measurement is None:
        return None if may_be_unmeasured else "the rules that measure it are all ignored"
    if measurement.why_skipped:
        return f"it cannot be measured, as {measurement.why_skipped}"
    if measurement.verdict.is_noise:
        return "on generated inputs its own noise is past the tolerance, so it takes a real sample to judge it"
    if measurement.is_float_arithmetic_wrong:
        return "no model was found that is within the tolerance"
    if run and run.not_run:
        return f"it cannot be judged on {run.provider}, as {run.not_run}"
    if run and run.is_wrong_in_float32:
        return f"it is wrong on {run.provider} even in float32, so the provider is at fault"
    return f"no model was found that is right on {run.provider}" if run and run.has_failed else None


def _why_conversion_gains_nothing(
    drafted: TypeCheckResult, half: str, wide: Mapping[Node, KeepFloat32Reason]
) -> str | None:
    """Say why a converted model is no gain over its source, or return None if it is a gain.

    It is a gain if some of its arithmetic is 16-bit.

    A model without layers such as MatMul or Conv, for example a lookup table, gains by 16-bit storage alone.
    """
    has_layers = bool(LayerPrecisions(drafted.program, drafted.facts).layers)
    if has_arithmetic_in_type(drafted, half) or (not has_layers and half in drafted.types.table.values()):
        return None
    if is_quantized(drafted.program):
        return "all its arithmetic is quantised; convert its float32 source instead"
    reasons = "; ".join(dict.fromkeys(wide.values())) or KeepFloat32Reason.OPERATOR
    return f"none of its ops can compute in {half}, as they are all among these: {reasons}"


def _is_wrong_only_on_provider(lint: LintResult) -> bool:
    run = lint.evidence.provider
    return run is not None and run.has_failed and not (lint.measurement and lint.measurement.is_float_arithmetic_wrong)


def _inputs_too_large_for_half(samples: Sequence[InputCase], half: str) -> set[str]:
    """The names of the float inputs whose sample values come near the largest number of the 16-bit type.

    The huge negative numbers of an attention mask do not count.
    """
    names = set()
    for name, feed in (entry for case in samples for entry in case.feeds.items()):
        if isinstance(feed, np.ndarray) and feed.dtype.kind == "f":
            numbers = feed[np.isfinite(feed) & (feed > FLOAT32_MASK)]
            if np.abs(numbers).max(initial=0) > overflow_limit(half) / HEADROOM:
                names.add(name)
    return names
