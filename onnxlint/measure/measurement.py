"""Measure a model: run it exactly, run it rounded, and if the two differ, find out why and what mends it."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from onnxlint.compare.comparator import Comparator, Truth
from onnxlint.compare.differences import Difference
from onnxlint.compare.reference import Reference
from onnxlint.compare.regions import ports_of
from onnxlint.compare.trials import Trials
from onnxlint.facts.chains import Chains
from onnxlint.facts.halves import computes_in_16_bits
from onnxlint.facts.idioms.quantizers import is_quantized
from onnxlint.ir.graph import Value
from onnxlint.measure import gap
from onnxlint.measure.headroom import Headroom
from onnxlint.measure.origins import Diagnosis
from onnxlint.measure.quantization.judging import QuantizedTrials
from onnxlint.measure.quantization.measuring import QuantizationMeasurer
from onnxlint.measure.remedy import RemedySearch, before_shapes
from onnxlint.measure.request import QUANTIZED_TOLERANCE, TOLERANCES, Request
from onnxlint.measure.result import Damage, Measurement, Origin
from onnxlint.measure.sample_files import RawSample, read_samples
from onnxlint.measure.twin import Twin
from onnxlint.model.dtypes import SIGNIFICANT_BITS
from onnxlint.model.proto import TensorProto
from onnxlint.runtime.emulation.cuts import Cut, whole
from onnxlint.runtime.emulation.halves import rounded
from onnxlint.runtime.emulation.inner_sums import sums_in_16_bits
from onnxlint.runtime.failures import RunError
from onnxlint.runtime.inputs.draws import Inputs
from onnxlint.runtime.inputs.ports import UNBOUNDED
from onnxlint.typecheck.checker import Typing

# Of the tolerance. Where no one cause passes it, the search goes on for those that contribute.
_THRESHOLDS = (1, 0.25)


def measure(
    typing: Typing, request: Request, reference: Reference | None, targets: Collection[str] = ()
) -> Measurement:
    """Raises `MisfitError` if a sample or the reference does not fit."""
    chains = Chains(typing.program, typing.types)
    tolerance = tolerance_for(typing, chains, request)
    samples = list(read_samples(request, typing.program))
    try:
        if _is_only_quantized(typing):
            return quantization_measurer(typing, samples, request, reference, targets).run(samples)
        cut = cut_for(typing, samples)
        trials = Trials(Comparator(typing, cut, tolerance), request.progress, sums_in_16_bits(targets))
        twin = Twin(trials, Inputs(typing.facts, ports_of(typing, cut, lambda value: UNBOUNDED)))
        if not is_quantized(typing.program):
            return _Measurer(twin, chains, request, reference).run(samples)
        # A reference in floats is far off by design. It then judges the quantisation, and here only gives constants.
        in_floats = reference if reference and not is_quantized(reference.typing.program) else None
        result = _Measurer(twin, chains, request, reference, is_truth=not in_floats).run(samples)
        other = quantization_measurer(typing, samples, request, in_floats, targets).run(samples)
        result = result._replace(quantization=other.quantization)
        return result._replace(gap=other.gap, departure=other.departure) if other.departure else result
    except RunError as error:
        return Measurement(tolerance, tuple(sample.label for sample in samples), not samples, error.failure)


def _tolerance(request: Request, default: float) -> float:
    return default if request.tolerance is None else request.tolerance


def quantization_measurer(
    typing: Typing,
    samples: Sequence[RawSample],
    request: Request,
    reference: Reference | None,
    targets: Collection[str] = (),
) -> QuantizationMeasurer:
    cut = cut_for(typing, samples)
    comparator = Comparator(typing, cut, _tolerance(request, QUANTIZED_TOLERANCE), excuses_quantizers=False)
    inputs = Inputs(typing.facts, ports_of(typing, cut, lambda value: UNBOUNDED))
    is_for_cpu = not targets or "ort-cpu" in targets
    return QuantizationMeasurer(QuantizedTrials(comparator, request.progress), inputs, reference, is_for_cpu=is_for_cpu)


class _Measurer:
    def __init__(
        self, twin: Twin, chains: Chains, request: Request, reference: Reference | None, *, is_truth: bool = True
    ) -> None:
        """Unless the reference `is_truth`, the truth is the exact run with the reference's constants."""
        self.is_truth = is_truth
        self.twin = twin  # with the harmful constants restored, once they are known
        self.trials, self.typing = twin.trials, twin.trials.typing
        self.chains, self.request, self.reference = chains, request, reference
        self.lost: Mapping[Value, TensorProto] = {}

    def run(self, samples: Sequence[RawSample]) -> Measurement:
        trials = self.trials
        trials.begin("measuring")
        exact = truth = self.twin.on_samples(samples, has_angles=self._has_fragile_angles())
        if self.reference and not self.is_truth:
            if lost := self.reference.originals.lost(self.typing.program):
                truth = trials.exact(exact.cases, gap.restoring(self.typing, lost))
        elif self.reference:
            # With the two swapped, it is the reference whose 16 bits are in question.
            is_swapped = not self.chains.nodes and not self.request.runs_any_model
            truth = self.reference.truth(trials, exact.cases, as_deployed=is_swapped and self.reference.is_16_bit)
        self.twin.demand_numbers(truth, is_own=truth is exact)
        result = Measurement(
            trials.tolerance,
            difference=trials.difference(truth, self.chains.rounding),
            peaks=dict(self.twin.peaks),
            near_limit=Headroom(self.twin, self.chains).values(),
            omits_quantization_noise=trials.comparator.has_left_out_noise,
        ).on(exact.cases)
        try:
            result = result._replace(origins=tuple(self._untried_positions()))
            if result.difference.harm > trials.tolerance:
                result, truth, exact = self._with_origins(result, truth, exact)
            stale = None if result.gap else self._staleness(truth, exact)
            result = self._with_remedy(result._replace(lost=self.lost), truth, exact)
            return result._replace(gap=stale[0], departure=stale[1]) if stale else result
        except RunError as error:  # the model is known to be wrong, and stays so
            return result._replace(interruption=error.failure, lost=self.lost)

    def _staleness(self, truth: Truth, exact: Truth) -> gap.Stale | None:
        reference = self.reference if self.is_truth and not is_quantized(self.typing.program) else None
        return gap.of_stale_halves(self.twin, reference, truth, exact) if reference else None

    def _has_fragile_angles(self) -> bool:
        """Whether far positions could bring out an error: of 16 bits, or of frequencies that were rounded."""
        nodes = (node for idiom in self.typing.facts.idioms.positions.angles() for node in idiom.nodes)
        return any(self.reference or self.chains.computes(node) for node in nodes)

    def _untried_positions(self) -> list[Origin]:
        """What the graph shows of far positions, if no run could."""
        if not self.twin.is_far_end_too_costly:
            return []
        facts, origins = self.typing.facts, {}
        if self.reference:
            self.lost = self.reference.originals.lost(self.typing.program)
        for idiom in facts.idioms.positions.angles():
            halves = (
                value for value in idiom.fragile if self.chains.is_half(value) and self.chains.computes(value.node)
            )
            large = [v for v in halves if facts.ranges.of(v).peak > 2 ** SIGNIFICANT_BITS[self.chains.type_of(v) or ""]]
            constants = [value for node in idiom.nodes for value in node.inputs if value in self.lost]
            if first := min(large or constants, key=self.typing.program.order.__getitem__, default=None):
                origins[first] = Origin(first, Damage.POSITIONS, Difference())
        return list(origins.values())

    def _with_origins(self, result: Measurement, truth: Truth, exact: Truth) -> tuple[Measurement, Truth, Truth]:
        """Also what a repair is to be held against, and the exact run with the harmful constants restored."""
        trials, origins = self.trials, list[Origin]()
        shapes = list(trials.comparator.changed_shapes) if math.isinf(result.error) else []
        trials.begin("finding the cause")
        if self.reference:
            if self.is_truth:
                origins, truth = gap.rounded_inputs(trials, self.reference, truth)
            constants, exact = self._restore_constants(self.reference, truth, exact)
            origins += constants
            if self.is_truth and (left := self._gap(truth, exact)):
                departure = gap.departure(self.twin, self.reference, truth, exact, left)
                result, truth = result._replace(gap=left, departure=departure), exact
        if spared := before_shapes(self.chains, shapes) if not result.gap else set():
            origins += (Origin(choice, Damage.SHAPE, result.difference) for choice in shapes)
        diagnosis = Diagnosis(self.twin, self.chains, exact, spared)
        lost = [origin.value for origin in origins if origin.damage is Damage.CONSTANT]
        try:
            for share in _THRESHOLDS:
                origins.extend(diagnosis.origins(share * trials.tolerance, lost))
                if origins or result.gap:
                    break
        except RunError as error:  # those that were found by then still hold
            return result._replace(origins=tuple(origins), interruption=error.failure), truth, exact
        unfit = self._unfit_outputs(exact)
        known = {origin.value for origin in origins}
        origins = [self._with_unfit_output(origin, unfit, diagnosis) for origin in origins]
        origins += (origin for origin in result.origins if origin.value not in known)
        return result._replace(origins=tuple(origins), peaks=dict(self.twin.peaks)), truth, exact

    def _gap(self, truth: Truth, exact: Truth) -> Difference | None:
        """How far the model is from the truth if nothing is rounded, if that is too far."""
        if self.trials.compare(truth, exact.outputs).harm <= self.trials.tolerance:
            return None
        left = self.trials.difference(truth, (), self.twin.variant)  # which sees through near ties
        return left if left.harm > self.trials.tolerance else None

    def _restore_constants(self, reference: Reference, truth: Truth, exact: Truth) -> tuple[list[Origin], Truth]:
        """The constants that do harm, and the exact run with those as the reference has them."""
        trials = self.trials
        self.lost, error = reference.originals.lost(self.typing.program), trials.compare(truth, exact.outputs).harm
        if not self.lost or error <= _THRESHOLDS[-1] * trials.tolerance:
            return [], exact
        # What is left with all of them restored is down to the weights, and no constant is to blame for it.
        best = trials.exact(exact.cases, gap.restoring(self.typing, self.lost))
        if error <= trials.compare(truth, best.outputs).harm:
            return [], exact
        if not (origins := list(gap.harmful_constants(trials, best, self.lost, min(trials.tolerance, error / 2)))):
            return [], exact
        restored = gap.restoring(self.typing, {origin.value: self.lost[origin.value] for origin in origins})
        self.twin = Twin(trials, self.twin.inputs, restored)
        return origins, self.twin.on(exact.cases)

    def _unfit_outputs(self, exact: Truth) -> list[Value]:
        """Those that would be wrong even if nothing but their own type rounded them."""
        unfit = []
        for value in filter(self.chains.is_half, dict.fromkeys(self.typing.program.main.exit.inputs)):
            name, type_ = value.name, self.chains.type_of(value) or ""
            stored = [{name: [rounded(outputs[name][0], type_)]} for outputs in exact.outputs]
            alone = exact._replace(ignored=set(self.trials.outputs) - {name})
            if self.trials.comparator.worst(alone, stored).harm > self.trials.tolerance:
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

    def _with_remedy(self, result: Measurement, truth: Truth, exact: Truth) -> Measurement:
        origins = [origin for origin in result.origins if origin.damage is not Damage.INPUT]
        origins = [origin for origin in origins if self.request.retype_outputs or not origin.unfit_output]
        if result.interruption or (not origins and (result.is_wrong or not self.request.wants_headroom)):
            return result
        self.trials.begin("finding a repair")
        others, unfit = None, self._unfit_outputs(exact)
        if not result.is_generated:
            with suppress(RunError):  # the user's samples will have to do
                others = self.twin.on_generated(truth.cases)
        if not self.request.retype_outputs:
            truth, unfit = truth._replace(ignored={value.name for value in unfit}), []
        headroom, search = Headroom(self.twin, self.chains), RemedySearch(self.trials, self.chains, truth, unfit)
        if not origins and headroom.is_enough and search.is_good_enough(result.difference.harm):
            return result
        return result._replace(remedy=search.remedy(origins, headroom, self.lost, others))


def tolerance_for(typing: Typing, chains: Chains, request: Request) -> float:
    types = {typing.types.actual(value) or "" for node in chains.nodes for value in (*node.inputs, *node.outputs)}
    default = max((TOLERANCES[type_] for type_ in types if type_ in TOLERANCES), default=TOLERANCES["float16"])
    return _tolerance(request, QUANTIZED_TOLERANCE if _is_only_quantized(typing) else default)


def _is_only_quantized(typing: Typing) -> bool:
    return is_quantized(typing.program) and not computes_in_16_bits(typing.program, typing.types)


def cut_for(typing: Typing, samples: Sequence[RawSample]) -> Cut:
    """An input with a default is fed too, if every sample has it."""
    cut = whole(typing.program)
    defaults = (value.name for value in typing.program.main.inputs if value.stored_type and samples)
    return cut._replace(inputs=(*cut.inputs, *(n for n in defaults if all(n in sample.arrays for sample in samples))))
