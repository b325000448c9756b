"""Measure a model's float arithmetic: run it exactly and rounded. If the two differ, find the cause and a remedy."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

from onnxlint.analysis.facts.chains import HalfArithmeticGraph
from onnxlint.evaluate.explain import departure
from onnxlint.evaluate.explain.headroom import OverflowHeadroom
from onnxlint.evaluate.explain.origins import ErrorOriginSearch
from onnxlint.evaluate.explain.remedy import Float32RemedySearch, half_precision_nodes_behind_shapes
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.mismatch import find_reference_mismatch
from onnxlint.evaluate.plan.sample_files import RawSample
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.evaluate.result import ErrorOrigin, Measurement, PrecisionLossKind
from onnxlint.evaluate.run import EXACT, Baseline, RunConfiguration
from onnxlint.evaluate.twin import UnroundedModelRunner
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import SIGNIFICANT_BITS
from onnxlint.model.proto import TensorProto
from onnxlint.runtime import checks
from onnxlint.runtime.emulation.halves import round_to_half
from onnxlint.runtime.failures import RunError

# Of the tolerance. Where no one cause passes it, the search goes on for those that contribute.
_THRESHOLDS = (1, 0.25)


class RoundingCheck:
    """Compares a model run in emulated 16-bit arithmetic with its unrounded run, or with its reference."""

    def __init__(
        self,
        twin: UnroundedModelRunner,
        request: MeasureRequest,
        reference: ReferenceModel | None,
        *,
        is_baseline: bool = True,
    ) -> None:
        """Prepare the check. `is_baseline` says whether the `reference`'s outputs count as the correct ones.

        If not, the correct outputs are those of this model run unrounded, with the reference's constants.
        """
        self.is_baseline = is_baseline
        self.twin = twin  # with the harmful constants restored, once they are known
        self.evaluator, self.typing = twin.evaluator, twin.typing
        self.chains = HalfArithmeticGraph(self.typing.program, self.typing.types)
        self.request = request
        self.reference = reference
        self.lost: Mapping[Value, TensorProto] = {}

    def run(self, samples: Sequence[RawSample]) -> Measurement:
        """Measure the 16-bit error on these samples, or on generated inputs.

        If the error is too large, also search for its causes and for a repair.
        """
        evaluator = self.evaluator
        evaluator.begin_step("measuring", is_search=False)
        exact = self.twin.run_samples_and_realistic_cases(samples, has_angles=self._has_risky_position_angles())
        baseline = self._make_baseline(exact)
        self.twin.require_comparable_outputs(baseline, is_own=baseline is exact)
        result = Measurement(
            evaluator.tolerance,
            verdict=self._judge_rounded_model(baseline, exact),
            peaks=dict(self.twin.peaks),
            near_limit=OverflowHeadroom(self.twin, self.chains).values_near_overflow(),
        ).with_input_cases(exact.cases)
        try:
            result = result._replace(origins=tuple(self._predict_errors_at_large_positions()))
            if result.verdict.failed:
                checks.start_workers_early(with_checker=self.request.is_for_repair)  # onnx loads during the search
                result, baseline, exact = self._find_error_origins(result, baseline, exact)
            if self.reference and self.is_baseline:
                result = result._replace(mismatch=find_reference_mismatch(self.twin, self.reference, baseline, exact))
            # No repair of the arithmetic closes a gap that exact arithmetic has too.
            return self._add_remedy_to_result(result._replace(lost=self.lost), exact if result.gap else baseline, exact)
        except RunError as error:  # the verdict stands
            return result._replace(interruption=error.failure, lost=self.lost)

    def _make_baseline(self, exact: Baseline) -> Baseline:
        if self.reference is None:
            return exact
        if not self.is_baseline:
            lost = self.reference.weight_matcher_for(self.typing).originals_of_changed_constants
            return (
                self.evaluator.run_exact_baseline(
                    exact.cases, departure.overrides_restoring_constants(self.typing, lost)
                )
                if lost
                else exact
            )
        # With the two swapped, it is the reference whose 16 bits are in question.
        is_swapped = not self.chains.nodes and not self.request.runs_any_model
        return self.reference.run_as_baseline(
            self.evaluator, exact.cases, self.reference.as_deployed if is_swapped else EXACT
        )

    def _judge_rounded_model(self, baseline: Baseline, exact: Baseline) -> Verdict:
        version = RunConfiguration(self.chains.rounding)
        if self.chains.rounding:
            return self.evaluator.run_and_judge(baseline, version)
        # Nothing rounds, so it has been run.
        return self.evaluator.judge_and_return_output_pairs(baseline, exact.outputs, version)[0]

    def _has_risky_position_angles(self) -> bool:
        """Whether the model computes position angles, as for rotary embeddings, that may fail at large positions.

        That is assumed if they are computed in 16 bits. It is also assumed if there is a reference model, which may
        reveal that their frequencies were rounded.
        """
        nodes = (
            node
            for idiom in self.typing.facts.idiom_finder.position_analysis.find_position_angle_patterns()
            for node in idiom.nodes
        )
        return any(self.reference or self.chains.is_half_arithmetic_node(node) for node in nodes)

    def _predict_errors_at_large_positions(self) -> list[ErrorOrigin]:
        """Predict from the graph where errors begin at large token positions.

        The list is empty unless a run of that length was skipped as too costly.
        """
        if not self.twin.is_far_end_too_costly:
            return []
        facts, origins = self.typing.facts, {}
        if self.reference:
            self.lost = self.reference.weight_matcher_for(self.typing).originals_of_changed_constants
        for idiom in facts.idiom_finder.position_analysis.find_position_angle_patterns():
            halves = (
                value
                for value in idiom.rounding_sensitive
                if self.chains.is_16_bit_float(value) and self.chains.is_half_arithmetic_node(value.node)
            )
            large = [
                v for v in halves if facts.ranges.range_of(v).peak > 2 ** SIGNIFICANT_BITS[self.chains.type_of(v) or ""]
            ]
            constants = [value for node in idiom.nodes for value in node.inputs if value in self.lost]
            order = self.typing.program.topological_index_by_value
            if first := min(large or constants, key=order.__getitem__, default=None):
                origins[first] = ErrorOrigin(first, PrecisionLossKind.POSITIONS, Verdict())
        return list(origins.values())

    def _find_error_origins(
        self, result: Measurement, baseline: Baseline, exact: Baseline
    ) -> tuple[Measurement, Baseline, Baseline]:
        """Find the tensors at which the error begins, and return (`result` with them, baseline, exact run).

        The baseline may be redone with rounded inputs, and the exact (unrounded) run with restored constants.
        """
        evaluator, origins = self.evaluator, list[ErrorOrigin]()
        shapes = list(evaluator.changed_shapes) if math.isinf(result.error) else []
        evaluator.begin_step("finding the cause")
        if self.reference:
            if self.is_baseline:
                origins, baseline = departure.find_harmful_input_rounding(evaluator, self.reference, baseline)
            constants, exact = self._restore_harmful_constants(self.reference, baseline, exact)
            origins += constants
            if self.is_baseline and (left := self._verdict_if_exact_run_fails(baseline, exact)):
                result = result._replace(gap=left)
        if spared := half_precision_nodes_behind_shapes(self.chains, shapes) if not result.gap else set():
            origins += (ErrorOrigin(choice, PrecisionLossKind.SHAPE, result.verdict) for choice in shapes)
        diagnosis = ErrorOriginSearch(self.twin, self.chains, exact, spared)
        lost = [origin.value for origin in origins if origin.damage is PrecisionLossKind.CONSTANT]
        try:
            for share in _THRESHOLDS:
                origins.extend(diagnosis.find_origins(share * evaluator.tolerance, lost))
                if origins or result.gap:
                    break
        except RunError as error:  # those that were found by then still hold
            return result._replace(origins=tuple(origins), interruption=error.failure), baseline, exact
        unfit = self._outputs_needing_float32(exact)
        known = {origin.value for origin in origins}
        origins = [self._link_origin_to_too_narrow_output(origin, unfit, diagnosis) for origin in origins]
        origins += (origin for origin in result.origins if origin.value not in known)
        return result._replace(origins=tuple(origins), peaks=dict(self.twin.peaks)), baseline, exact

    def _verdict_if_exact_run_fails(self, baseline: Baseline, exact: Baseline) -> Verdict | None:
        """Compare the unrounded run `exact` with the baseline. Returns the verdict if it fails, or else None."""
        left, _ = self.evaluator.judge_and_return_output_pairs(baseline, exact.outputs, self.twin.version)
        return left if left.failed else None

    def _restore_harmful_constants(
        self, reference: ReferenceModel, baseline: Baseline, exact: Baseline
    ) -> tuple[list[ErrorOrigin], Baseline]:
        """Find the constants whose conversion spoils the outputs, and use the reference's in later unrounded runs.

        Returns them as error origins, and the unrounded run with them restored.
        """
        evaluator = self.evaluator
        self.lost = reference.weight_matcher_for(self.typing).originals_of_changed_constants
        error = evaluator.judge_outputs(baseline, exact.outputs).worst_error
        if not self.lost or error <= _THRESHOLDS[-1] * evaluator.tolerance:
            return [], exact
        # What is left with all of them restored is down to the weights, and no constant is to blame for it.
        best = evaluator.run_exact_baseline(
            exact.cases, departure.overrides_restoring_constants(self.typing, self.lost)
        )
        if error <= evaluator.judge_outputs(baseline, best.outputs).worst_error:
            return [], exact
        if not (
            origins := list(
                departure.find_harmful_constants(evaluator, best, self.lost, min(evaluator.tolerance, error / 2))
            )
        ):
            return [], exact
        restored = departure.overrides_restoring_constants(
            self.typing, {origin.value: self.lost[origin.value] for origin in origins}
        )
        self.twin = UnroundedModelRunner(evaluator, restored)
        return origins, self.twin.run_cases(exact.cases)

    def _outputs_needing_float32(self, exact: Baseline) -> list[Value]:
        """The 16-bit model outputs that fail the tolerance merely by rounding the exact result to their type."""
        unfit = []
        for value in filter(self.chains.is_16_bit_float, dict.fromkeys(self.typing.program.main.exit.inputs)):
            name, type_ = value.name, self.chains.type_of(value) or ""
            stored = [outputs | {name: [round_to_half(outputs[name][0], type_)]} for outputs in exact.outputs]
            alone = exact._replace(ignored=set(self.evaluator.outputs) - {name})
            if self.evaluator.judge_outputs(alone, stored).failed:
                unfit.append(value)
        return unfit

    def _link_origin_to_too_narrow_output(
        self, origin: ErrorOrigin, unfit: Sequence[Value], diagnosis: ErrorOriginSearch
    ) -> ErrorOrigin:
        """Return `origin`, noting the first of the `unfit` outputs that its error reaches, if any.

        Those are the model outputs whose 16-bit type cannot hold the exact result.
        """
        node = origin.value.node
        if not unfit or node is None or not self.chains.is_half_arithmetic_node(node):
            return origin
        nodes = (
            diagnosis.with_downstream_overflows([node])
            if origin.damage is PrecisionLossKind.OVERFLOW
            else self.chains.nodes_and_downstream_in_chains(node)
        )
        results = (value for later in nodes for value in self.chains.half_outputs(later))
        reached = {copy for value in results for copy in self.chains.value_and_rearranged_copies(value)}
        return origin._replace(unfit_output=next(filter(reached.__contains__, unfit), None))

    def _add_remedy_to_result(self, result: Measurement, baseline: Baseline, exact: Baseline) -> Measurement:
        origins = [origin for origin in result.origins if origin.damage is not PrecisionLossKind.INPUT]
        origins = [origin for origin in origins if self.request.retype_outputs or not origin.unfit_output]
        if result.interruption or (
            not origins and (result.is_float_arithmetic_wrong or not self.request.wants_headroom)
        ):
            return result
        self.evaluator.begin_step("finding a repair")
        others, unfit = None, self._outputs_needing_float32(exact)
        if not result.is_generated:
            with suppress(RunError):  # the user's samples will have to do
                others = self.twin.run_generated_cases(baseline.cases)
        if not self.request.retype_outputs:
            baseline, unfit = baseline._replace(ignored={value.name for value in unfit}), []
        products = self.request.lossy_products if self.request.wants_headroom else frozenset()
        headroom = OverflowHeadroom(self.twin, self.chains)
        search = Float32RemedySearch(self.evaluator, self.chains, baseline, unfit, products)
        is_sound = (
            not origins and headroom.has_enough_headroom and search.is_error_small_enough(result.verdict.worst_error)
        )
        if is_sound and search.passes_with_16_bit_accumulation():
            return result
        return result._replace(remedy=search.find_remedy(origins, headroom, self.lost, others))
