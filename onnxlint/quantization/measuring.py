"""Measure a quantised model against its reference, or else against its own twin with float activations."""

import logging
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader
from onnxlint.analysis.facts.quantized.products import QuantizedWeightOp
from onnxlint.analysis.facts.quantized.quantizers import Quantizer, producing_quantizer
from onnxlint.analysis.facts.quantized.saturation import ops_with_saturating_weights
from onnxlint.analysis.facts.quantized.weights import QuantizedWeightReader
from onnxlint.evaluate.cases import InputTrustLevel
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.mismatch import find_reference_mismatch
from onnxlint.evaluate.plan.sample_files import RawSample
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.result import Measurement, QuantizationResult
from onnxlint.evaluate.run import Baseline, RunConfiguration
from onnxlint.evaluate.twin import UnroundedModelRunner
from onnxlint.ir.flow import downstream_values, pass_through_inputs, pass_through_outputs, reachable_from
from onnxlint.ir.graph import Node
from onnxlint.quantization.likeness import lowest_cosine_similarity, lowest_top1_agreement
from onnxlint.quantization.loss import ENOUGH, QuantizationLossSearch, configuration_quantizing_only
from onnxlint.runtime.emulation.quantizers import is_skippable_quantizer
from onnxlint.runtime.emulation.saturation import find_saturating_pairs
from onnxlint.runtime.failures import RunError

log = logging.getLogger(__name__)
_LEAST_SATURATION = 0.02  # an error that nobody would trade speed for
_FILLED = (1 / 8, 2)  # of a quantiser's range: data that peaks in between is like what calibration saw
_MOSTLY = 0.75


class QuantizationCheck:
    """Compares a quantised model with itself run with float activations, or with its reference model."""

    def __init__(
        self, evaluator: Evaluator, reference: ReferenceModel | None, *, is_for_cpu: bool, wants_headroom: bool = False
    ) -> None:
        """Prepare the check. With `wants_headroom`, it also looks for fixes if the model only just passes."""
        self._wants_headroom = wants_headroom
        self.evaluator, self.reference, self.is_for_cpu = evaluator, reference, is_for_cpu
        self.typing, self.program = evaluator.typing, evaluator.typing.program
        self.parameters = QuantParameterReader(self.typing.facts.constants, reads_large=True)
        self.sites = list(filter(is_skippable_quantizer, self.program.nodes()))

    def run(self, samples: Sequence[RawSample]) -> Measurement:
        """Measure on these samples, or on generated inputs, and on a failure find the cause and the rewrites."""
        self.evaluator.begin_step("measuring quantisation", is_search=False)
        # Peaks only tell whether generated inputs are like those of the calibration.
        self.twin = UnroundedModelRunner(
            self.evaluator, configuration_quantizing_only(self.program, ()).overrides, wants_peaks=not samples
        )
        floats = baseline = self.twin.run_samples_and_realistic_cases(samples)
        if self.reference:
            baseline = self.reference.run_as_baseline(self.evaluator, floats.cases)
        self.twin.require_comparable_outputs(baseline, is_own=baseline is floats)
        found, judged = self._measure_testable_quantizers(baseline, floats)
        result = Measurement(found.tolerance, verdict=found.verdict, quantization=found, is_of_quantization=True)
        result = result.with_input_cases(baseline.cases)
        try:
            if self.reference and (mismatch := find_reference_mismatch(self.twin, self.reference, baseline, floats)):
                return result._replace(mismatch=mismatch)
            lacks_headroom = self._wants_headroom and found.verdict.worst_error > ENOUGH * found.tolerance
            if not found.verdict.failed and not lacks_headroom:
                return result
            weights = self.reference.weight_matcher_for(self.typing) if self.reference else None
            search = QuantizationLossSearch(self.evaluator, baseline, floats, judged, weights, self.parameters)
            loss, rewrites = search.find_origin_and_rewrites(
                self._integer_ops_that_can_saturate if self.is_for_cpu else None
            )
            return result._replace(quantization=found._replace(loss=loss, rewrites=rewrites))
        except RunError as error:  # the verdict stands
            return result._replace(interruption=error.failure)

    def _measure_testable_quantizers(
        self, baseline: Baseline, floats: Baseline
    ) -> tuple[QuantizationResult, list[Node]]:
        """Measure the quantisation error, and return it with the quantiser nodes that it covers.

        A static quantiser is calibrated for one kind of data. If generated inputs do not fit its range, a pass counts,
        but after a failure the model is measured again without the static quantisers.
        """
        if not floats.cases[0].is_generated or self._inputs_fit_calibrated_ranges(floats):
            return self._measure_with_quantizers(baseline, floats, self.sites), self.sites
        log.debug("the generated inputs do not fit the ranges of the static quantisers")
        doubtful = baseline._replace(cases=[case._replace(trust=InputTrustLevel.DOUBTFUL) for case in baseline.cases])
        found = self._measure_with_quantizers(doubtful, floats, self.sites)
        if not (found.verdict.unjudged or found.verdict.is_noise or found.verdict.failed):
            return found._replace(saturation_harms=False), self.sites
        dynamic = list(filter(self._needs_no_calibration, self.sites))
        return self._measure_with_quantizers(baseline, floats, dynamic)._replace(judges_activations=False), dynamic

    def _needs_no_calibration(self, site: Node) -> bool:
        """Whether the quantiser needs no calibration: it computes its range from the data, or rounds only constants."""
        writer = producing_quantizer(site.outputs[0])
        return writer is None or self.typing.facts.is_constant(writer.float_input_or_integers)

    def _inputs_fit_calibrated_ranges(self, floats: Baseline) -> bool:
        fills = []
        for site in self.sites:
            writer = None if self._needs_no_calibration(site) else producing_quantizer(site.outputs[0])
            limits = self.parameters.dequantized_range(writer) if writer else None
            if writer and limits and (peak := self._peak_of_quantizer_input(writer, floats)) is not None:
                fills.append(_FILLED[0] * max(map(abs, limits)) <= peak <= _FILLED[1] * max(map(abs, limits)))
        return not fills or (fills[0] and fills[-1] and sum(fills) >= _MOSTLY * len(fills))

    def _peak_of_quantizer_input(self, writer: Quantizer, floats: Baseline) -> float | None:
        """The largest absolute value that reached this quantiser in the float runs, or None if it is not known.

        Runs record no peak for integers or for data that is only rearranged, so it is read from the nearest float
        tensors that hold the same numbers.
        """
        if writer.node.op == "QuantizeLinear":
            values = reachable_from([writer.float_input_or_integers], pass_through_inputs)
        else:
            readers = (
                node
                for copy in downstream_values([writer.quantized_tensor], pass_through_outputs)
                for node, _ in copy.uses
            )
            values = [node.outputs[0] for node in readers if node.op == "DequantizeLinear"]
        fed = (case.feeds[value.name] for value in values for case in floats.cases if value.name in case.feeds)
        peaks = [float(np.abs(feed).max(initial=0)) for feed in fed]
        return max((*peaks, *(self.twin.peaks[value] for value in values if value in self.twin.peaks)), default=None)

    def _measure_with_quantizers(self, baseline: Baseline, floats: Baseline, sites: list[Node]) -> QuantizationResult:
        evaluator, version = self.evaluator, configuration_quantizing_only(self.program, sites)
        if sites:
            verdict, pairs = evaluator.run_and_judge_with_outputs(baseline, version)
        else:  # no activation is quantised, so it has been run
            verdict, pairs = evaluator.judge_and_return_output_pairs(baseline, floats.outputs, version)
        found = QuantizationResult(evaluator.tolerance, verdict, judges_weights=self.reference is not None)
        if pairs and not verdict.is_unaligned and not verdict.unjudged:
            found = found._replace(
                cosine=lowest_cosine_similarity(pairs, evaluator.outputs),
                top_choices=lowest_top1_agreement(self.typing.facts, pairs, evaluator.outputs),
            )
        if not self._integer_ops_that_can_saturate:
            return found
        weights = QuantizedWeightReader(self.parameters)
        if any(find_saturating_pairs(product, weights) is None for product in self._integer_ops_that_can_saturate):
            return found._replace(is_saturation_unknown=True)
        saturated = evaluator.run_and_judge(baseline, RunConfiguration((), version.overrides._replace(saturates=True)))
        tips_it_over = not verdict.failed and saturated.worst_error - _LEAST_SATURATION > evaluator.tolerance
        harms = tips_it_over or _error_added_by_saturation(saturated, verdict) > max(verdict.error, _LEAST_SATURATION)
        return found._replace(saturated=saturated, saturation_harms=harms)

    @cached_property
    def _integer_ops_that_can_saturate(self) -> list[QuantizedWeightOp]:
        return ops_with_saturating_weights(self.program, self.parameters) if self.is_for_cpu else []


def _error_added_by_saturation(saturated: Verdict, exact: Verdict) -> float:
    """The part of the error that saturation adds. Independent errors add up as squares."""
    return math.sqrt(max(saturated.error**2 - exact.error**2, 0)) if math.isfinite(exact.error) else 0.0
