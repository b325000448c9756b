"""Measure a model's float arithmetic: run it exactly and rounded. If the two differ, find the cause and a remedy."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

from onnxlint.analysis.facts.chains import Chains
from onnxlint.evaluate.explain import departure
from onnxlint.evaluate.explain.headroom import Headroom
from onnxlint.evaluate.explain.origins import Diagnosis
from onnxlint.evaluate.explain.remedy import RemedySearch, before_shapes
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.mismatch import find_mismatch
from onnxlint.evaluate.plan.sample_files import RawSample
from onnxlint.evaluate.reference import Reference
from onnxlint.evaluate.request import Request
from onnxlint.evaluate.result import Damage, Measurement, Origin
from onnxlint.evaluate.run import EXACT, Baseline, Version
from onnxlint.evaluate.twin import Twin
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import SIGNIFICANT_BITS
from onnxlint.model.proto import TensorProto
from onnxlint.runtime.emulation.halves import rounded
from onnxlint.runtime.failures import RunError

# Of the tolerance. Where no one cause passes it, the search goes on for those that contribute.
_THRESHOLDS = (1, 0.25)


class RoundingCheck:
    """Compares a model in true 16-bit arithmetic with its exact run, or with its reference."""

    def __init__(self, twin: Twin, request: Request, reference: Reference | None, *, is_baseline: bool = True) -> None:
        """Unless the reference `is_baseline`, the baseline is the exact run with the reference's constants."""
        self.is_baseline = is_baseline
        self.twin = twin  # with the harmful constants restored, once they are known
        self.evaluator, self.typing = twin.evaluator, twin.typing
        self.chains, self.request, self.reference = Chains(self.typing.program, self.typing.types), request, reference
        self.lost: Mapping[Value, TensorProto] = {}

    def run(self, samples: Sequence[RawSample]) -> Measurement:
        """Measure on these samples, or on generated inputs, and on a failure find its origins and a remedy."""
        evaluator = self.evaluator
        evaluator.begin("measuring", is_search=False)
        exact = self.twin.on_samples(samples, has_angles=self._has_fragile_angles())
        baseline = self._baseline(exact)
        self.twin.demand_numbers(baseline, is_own=baseline is exact)
        result = Measurement(
            evaluator.tolerance,
            verdict=self._verdict(baseline, exact),
            peaks=dict(self.twin.peaks),
            near_limit=Headroom(self.twin, self.chains).values(),
        ).on(exact.cases)
        try:
            result = result._replace(origins=tuple(self._untried_positions()))
            if result.verdict.failed:
                result, baseline, exact = self._with_origins(result, baseline, exact)
            if self.reference and self.is_baseline:
                result = result._replace(mismatch=find_mismatch(self.twin, self.reference, baseline, exact))
            # No repair of the arithmetic closes a gap that exact arithmetic has too.
            return self._with_remedy(result._replace(lost=self.lost), exact if result.gap else baseline, exact)
        except RunError as error:  # the verdict stands
            return result._replace(interruption=error.failure, lost=self.lost)

    def _baseline(self, exact: Baseline) -> Baseline:
        if self.reference is None:
            return exact
        if not self.is_baseline:
            lost = self.reference.weights_of(self.typing).lost
            return self.evaluator.exact(exact.cases, departure.restoring(self.typing, lost)) if lost else exact
        # With the two swapped, it is the reference whose 16 bits are in question.
        is_swapped = not self.chains.nodes and not self.request.runs_any_model
        return self.reference.baseline(self.evaluator, exact.cases, self.reference.as_deployed if is_swapped else EXACT)

    def _verdict(self, baseline: Baseline, exact: Baseline) -> Verdict:
        version = Version(self.chains.rounding)
        if self.chains.rounding:
            return self.evaluator.verdict(baseline, version)
        return self.evaluator.judged(baseline, exact.outputs, version)[0]  # nothing rounds, so it has been run

    def _has_fragile_angles(self) -> bool:
        """Whether far positions could bring out an error: of 16 bits, or of frequencies that were rounded."""
        nodes = (node for idiom in self.typing.facts.idioms.positions.angles() for node in idiom.nodes)
        return any(self.reference or self.chains.computes(node) for node in nodes)

    def _untried_positions(self) -> list[Origin]:
        """The origins that the graph shows for far positions, if no run of that length was affordable."""
        if not self.twin.is_far_end_too_costly:
            return []
        facts, origins = self.typing.facts, {}
        if self.reference:
            self.lost = self.reference.weights_of(self.typing).lost
        for idiom in facts.idioms.positions.angles():
            halves = (
                value for value in idiom.fragile if self.chains.is_half(value) and self.chains.computes(value.node)
            )
            large = [v for v in halves if facts.ranges.of(v).peak > 2 ** SIGNIFICANT_BITS[self.chains.type_of(v) or ""]]
            constants = [value for node in idiom.nodes for value in node.inputs if value in self.lost]
            if first := min(large or constants, key=self.typing.program.order.__getitem__, default=None):
                origins[first] = Origin(first, Damage.POSITIONS, Verdict())
        return list(origins.values())

    def _with_origins(
        self, result: Measurement, baseline: Baseline, exact: Baseline
    ) -> tuple[Measurement, Baseline, Baseline]:
        """Add the origins to a result. Also returns the baseline and the exact run as the search has left them."""
        evaluator, origins = self.evaluator, list[Origin]()
        shapes = list(evaluator.changed_shapes) if math.isinf(result.error) else []
        evaluator.begin("finding the cause")
        if self.reference:
            if self.is_baseline:
                origins, baseline = departure.rounded_inputs(evaluator, self.reference, baseline)
            constants, exact = self._restore_constants(self.reference, baseline, exact)
            origins += constants
            if self.is_baseline and (left := self._gap(baseline, exact)):
                result = result._replace(gap=left)
        if spared := before_shapes(self.chains, shapes) if not result.gap else set():
            origins += (Origin(choice, Damage.SHAPE, result.verdict) for choice in shapes)
        diagnosis = Diagnosis(self.twin, self.chains, exact, spared)
        lost = [origin.value for origin in origins if origin.damage is Damage.CONSTANT]
        try:
            for share in _THRESHOLDS:
                origins.extend(diagnosis.origins(share * evaluator.tolerance, lost))
                if origins or result.gap:
                    break
        except RunError as error:  # those that were found by then still hold
            return result._replace(origins=tuple(origins), interruption=error.failure), baseline, exact
        unfit = self._unfit_outputs(exact)
        known = {origin.value for origin in origins}
        origins = [self._with_unfit_output(origin, unfit, diagnosis) for origin in origins]
        origins += (origin for origin in result.origins if origin.value not in known)
        return result._replace(origins=tuple(origins), peaks=dict(self.twin.peaks)), baseline, exact

    def _gap(self, baseline: Baseline, exact: Baseline) -> Verdict | None:
        """How far the model is from the baseline if nothing is rounded, if that is too far."""
        left, _ = self.evaluator.judged(baseline, exact.outputs, self.twin.version)
        return left if left.failed else None

    def _restore_constants(
        self, reference: Reference, baseline: Baseline, exact: Baseline
    ) -> tuple[list[Origin], Baseline]:
        """The constants that do harm, and the exact run with those as the reference has them."""
        evaluator = self.evaluator
        self.lost, error = reference.weights_of(self.typing).lost, evaluator.verdict_on(baseline, exact.outputs).harm
        if not self.lost or error <= _THRESHOLDS[-1] * evaluator.tolerance:
            return [], exact
        # What is left with all of them restored is down to the weights, and no constant is to blame for it.
        best = evaluator.exact(exact.cases, departure.restoring(self.typing, self.lost))
        if error <= evaluator.verdict_on(baseline, best.outputs).harm:
            return [], exact
        if not (
            origins := list(
                departure.harmful_constants(evaluator, best, self.lost, min(evaluator.tolerance, error / 2))
            )
        ):
            return [], exact
        restored = departure.restoring(self.typing, {origin.value: self.lost[origin.value] for origin in origins})
        self.twin = Twin(evaluator, restored)
        return origins, self.twin.on(exact.cases)

    def _unfit_outputs(self, exact: Baseline) -> list[Value]:
        """The outputs that would be wrong even if nothing but their own 16-bit type rounded them."""
        unfit = []
        for value in filter(self.chains.is_half, dict.fromkeys(self.typing.program.main.exit.inputs)):
            name, type_ = value.name, self.chains.type_of(value) or ""
            stored = [outputs | {name: [rounded(outputs[name][0], type_)]} for outputs in exact.outputs]
            alone = exact._replace(ignored=set(self.evaluator.outputs) - {name})
            if self.evaluator.verdict_on(alone, stored).failed:
                unfit.append(value)
        return unfit

    def _with_unfit_output(self, origin: Origin, unfit: Sequence[Value], diagnosis: Diagnosis) -> Origin:
        node = origin.value.node
        if not unfit or node is None or not self.chains.computes(node):
            return origin
        nodes = diagnosis.carried_on([node]) if origin.damage is Damage.OVERFLOW else self.chains.onward(node)
        results = (value for later in nodes for value in self.chains.results(later))
        reached = {copy for value in results for copy in self.chains.copies(value)}
        return origin._replace(unfit_output=next(filter(reached.__contains__, unfit), None))

    def _with_remedy(self, result: Measurement, baseline: Baseline, exact: Baseline) -> Measurement:
        origins = [origin for origin in result.origins if origin.damage is not Damage.INPUT]
        origins = [origin for origin in origins if self.request.retype_outputs or not origin.unfit_output]
        if result.interruption or (not origins and (result.is_wrong or not self.request.wants_headroom)):
            return result
        self.evaluator.begin("finding a repair")
        others, unfit = None, self._unfit_outputs(exact)
        if not result.is_generated:
            with suppress(RunError):  # the user's samples will have to do
                others = self.twin.on_generated(baseline.cases)
        if not self.request.retype_outputs:
            baseline, unfit = baseline._replace(ignored={value.name for value in unfit}), []
        products = self.request.lossy_products if self.request.wants_headroom else frozenset()
        headroom = Headroom(self.twin, self.chains)
        search = RemedySearch(self.evaluator, self.chains, baseline, unfit, products)
        is_sound = not origins and headroom.is_enough and search.is_good_enough(result.verdict.harm)
        if is_sound and search.survives_lossy_products():
            return result
        return result._replace(remedy=search.remedy(origins, headroom, self.lost, others))
