"""Run a quantised model beside its truth: the reference, or else its own twin with float activations."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from onnxlint.compare.comparator import BEYOND_NOISE, Truth
from onnxlint.compare.differences import Difference
from onnxlint.compare.reference import Reference
from onnxlint.compare.search import LossySites
from onnxlint.facts.idioms.pairs import idle_pairs
from onnxlint.facts.idioms.products import Product, products
from onnxlint.facts.idioms.quantizers import Quantizer, channel_axis, writer_of
from onnxlint.facts.parameters import Parameters
from onnxlint.facts.saturation import risky_products
from onnxlint.ir.graph import Node
from onnxlint.measure import gap
from onnxlint.measure.quantization import remedy
from onnxlint.measure.quantization.judging import QuantizedTrials
from onnxlint.measure.quantization.result import LossOrigin, Quantization
from onnxlint.measure.quantization.sources import Sources
from onnxlint.measure.result import Departure, Measurement
from onnxlint.measure.sample_files import RawSample
from onnxlint.measure.twin import Twin
from onnxlint.precision.rewrites import DropPair, Rewrite
from onnxlint.precision.unsigned import make_unsigned
from onnxlint.runtime.emulation.emitter import Variant
from onnxlint.runtime.emulation.quantizers import can_leave_out, stays_quantized
from onnxlint.runtime.failures import RunError
from onnxlint.runtime.inputs.draws import Inputs

_CONTRIBUTES = 0.25  # of the tolerance: a cause of this size is worth its rewrite
_ENOUGH = 0.7  # of the tolerance, which leaves room for other inputs
_LEAST_GAIN = 0.2
_LEAST_SATURATION = 0.02  # an error that nobody would trade speed for
_FILLED = (1 / 8, 2)  # of a quantiser's range: data that peaks in between is like what calibration saw
_MOSTLY = 0.75


class QuantizationMeasurer:
    def __init__(
        self, trials: QuantizedTrials, inputs: Inputs, reference: Reference | None, *, is_for_cpu: bool
    ) -> None:
        self.trials, self.reference, self.is_for_cpu = trials, reference, is_for_cpu
        self.typing, self.program, self.tolerance = trials.typing, trials.typing.program, trials.tolerance
        self.parameters = Parameters(self.typing.facts.constants, reads_large=True)
        self.sites = list(filter(can_leave_out, self.program.nodes()))
        self.floats = Truth([], [])  # what the twin gives
        self.twin = Twin(trials, inputs, self._rounding_only(()))
        self.products = list(products(self.program))

    def run(self, samples: Sequence[RawSample]) -> Measurement:
        trials = self.trials
        trials.begin("measuring quantisation")
        self.floats = truth = self.twin.on_samples(samples, has_angles=False)
        if self.reference:
            truth = self.reference.truth(trials, self.floats.cases)
        self.twin.demand_numbers(truth, is_own=truth is self.floats)
        # A static quantiser is made for one kind of data, and other numbers show nothing about it.
        judged = self.sites if samples or self._is_like_calibration() else list(filter(self._is_dynamic, self.sites))
        found = self._compared(truth, self._rounding_only(judged))._replace(judges_activations=judged == self.sites)
        result = Measurement(
            self.tolerance, difference=found.difference, quantization=found, is_of_quantization=True
        ).on(truth.cases)
        if stale := self._staleness(truth):
            return result._replace(gap=stale[0], departure=stale[1])
        if not found.is_wrong:
            return result
        try:
            return self._explained(result, found, truth, judged)
        except RunError as error:  # the model is known to be wrong, and stays so
            return result._replace(interruption=error.failure)

    def _staleness(self, truth: Truth) -> gap.Stale | None:
        """For a gap within the tolerance. A larger one is traced to where it begins."""
        if self.reference is None:
            return None
        is_in_doubt = self.trials.goal < self.trials.compare(truth, self.floats.outputs).error <= self.tolerance
        if not is_in_doubt or any(map(stays_quantized, self.program.nodes())):
            return None
        if (sources := self._sources) is None or sources.are_rescaled:
            return None
        variants = [Variant(disturbances=roundings)] if (roundings := sources.roundings()) else []
        return gap.of_stale_variant(self.twin, self.reference, truth, sources.departure(), variants)

    def _rounding_only(self, sites: Collection[Node]) -> Variant:
        return Variant(unquantized=frozenset(self.sites).difference(sites))

    def _is_dynamic(self, site: Node) -> bool:
        """Whether it fits itself to any data, or rounds only constants."""
        writer = writer_of(site.outputs[0])
        return writer is None or self.typing.facts.is_constant(writer.tensor)

    def _is_like_calibration(self) -> bool:
        fills = []
        for site in self.sites:
            writer = None if self._is_dynamic(site) else writer_of(site.outputs[0])
            if writer and (limits := self.parameters.real_range(writer)) and (peak := self._peak(writer)) is not None:
                fills.append(_FILLED[0] * max(map(abs, limits)) <= peak <= _FILLED[1] * max(map(abs, limits)))
        return not fills or (fills[0] and fills[-1] and sum(fills) >= _MOSTLY * len(fills))

    def _peak(self, writer: Quantizer) -> float | None:
        if writer.node.op != "QuantizeLinear":
            return self.twin.peaks.get(writer.integers)
        fed = [case.feeds[writer.tensor.name] for case in self.floats.cases if writer.tensor.name in case.feeds]
        return max(float(np.abs(feed).max(initial=0)) for feed in fed) if fed else self.twin.peaks.get(writer.tensor)

    def _compared(self, truth: Truth, variant: Variant) -> Quantization:
        trials = self.trials
        difference, results = trials.judged(truth, (), variant)
        found = Quantization(self.tolerance, difference, judges_weights=self.reference is not None)
        if results:
            cosine, top_choices = trials.likeness(truth, results)
            found = found._replace(cosine=cosine, top_choices=top_choices, reshaped=trials.reshaped(truth, results))
        if not self._risky:
            return found
        saturated = trials.difference(truth, (), variant._replace(saturates=True))
        tips_it_over = difference.harm <= self.tolerance < saturated.harm - _LEAST_SATURATION
        harms = tips_it_over or _added(saturated, difference) > max(difference.error, _LEAST_SATURATION)
        return found._replace(saturated=saturated, saturation_harms=harms)

    @cached_property
    def _risky(self) -> list[Product]:
        return risky_products(self.program, self.parameters) if self.is_for_cpu else []

    @cached_property
    def _sources(self) -> Sources | None:
        return Sources(self.typing.facts, self.reference.typing.facts) if self.reference else None

    def _explained(self, result: Measurement, found: Quantization, truth: Truth, judged: list[Node]) -> Measurement:
        trials = self.trials
        trials.begin("finding the cause")
        sites = LossySites[Node](trials, lambda some: trials.difference(self.floats, (), self._rounding_only(some)))
        of_weights = trials.difference(truth, (), self.twin.variant) if self.reference else Difference()
        of_sites = sites.harm(judged) if judged else 0.0
        if of_weights.harm > self.tolerance and (departure := self._departure(truth, of_weights)):
            return result._replace(gap=of_weights, departure=departure)
        loss = self._worst_weight() if of_weights.harm > of_sites else None
        if loss is None and of_sites:
            site = sites.first_harmful(judged, min(self.tolerance, of_sites / 2))
            loss = LossOrigin(site.outputs[0] if site.op.startswith(("QLinear", "QGemm")) else site.inputs[0], site)
        of_constants = [site for site in self.sites if self.typing.facts.is_constant(site.inputs[0])]
        contributes, chosen, rewrites = _CONTRIBUTES * self.tolerance, list[Product](), list[Rewrite]()
        if max(of_weights.harm, sites.harm(of_constants) if of_constants else 0) > contributes:
            chosen = [
                each for each in self.products if remedy.can_scale_per_channel(each, self.parameters, self._sources)
            ]
        if of_sites > contributes:
            rewrites += [*remedy.per_token(self.typing.facts), *self._dropping(sites, judged, loss)]
        if chosen or rewrites:
            rewrites += self._for_weights(chosen)
        return result._replace(quantization=found._replace(loss=loss, rewrites=rewrites))

    def _departure(self, truth: Truth, apart: Difference) -> Departure | None:
        """How the model departs from its reference. None if rounding the reference's constants does as much."""
        sources, reference = self._sources, self.reference
        assert sources and reference
        if len(sources.foreign) < len(sources.found) and not apart.shapes:  # or else it is another model
            if any(map(stays_quantized, self.program.nodes())):
                return None  # the gap may be that node's
            # A single slice may tip over by chance, and one constant that is rounded outward may overflow.
            if not self.tolerance < apart.error < math.inf or not (roundings := sources.roundings()):
                return None
            rounded = reference.truth(self.trials, truth.cases, Variant(disturbances=roundings))
            if BEYOND_NOISE * self.trials.compare(truth, rounded.outputs).error >= apart.error:
                return None
        first = None
        with suppress(RunError):  # then it goes unnamed
            first = gap.first_apart(self.twin, reference, truth, self.floats, apart)
        return sources.departure(first)

    def _worst_weight(self) -> LossOrigin | None:
        sources = self._sources
        known = [product for product in self.products if sources and product.weights.integers in sources.found]
        errors = [sources.channel_error(each.weights, channel_axis(each.node)) for each in known if sources]
        if not errors:
            return None
        worst = known[errors.index(max(errors))]
        return LossOrigin(worst.weights.integers, worst.node, max(errors))

    def _for_weights(self, chosen: list[Product]) -> Iterator[Rewrite]:
        """Give these scales per channel. Finer scales fill the integers' range, so what can saturate becomes uint8."""
        may_saturate = [each for each in chosen if self.is_for_cpu and (each.is_qdq or not self._has_signed_data(each))]
        unsigned = make_unsigned(self.program, self.parameters, may_saturate + self._risky)
        replaced = {product.weights.integers for product in chosen}
        yield from (each for each in unsigned or () if each.quantizers[0].integers not in replaced)
        for product in chosen:
            is_unsigned = unsigned is not None and product in may_saturate
            dtype = "uint8" if is_unsigned else self.parameters.type_of(product.weights.integers) or ""
            yield from remedy.per_channel(product, self.parameters, self._sources, dtype)

    def _has_signed_data(self, product: Product) -> bool:
        return product.data is not None and self.parameters.type_of(product.data.integers) == "int8"

    def _dropping(self, sites: LossySites[Node], judged: list[Node], loss: LossOrigin | None) -> list[DropPair]:
        """The pair where the loss begins, or all from there on, or all: the first that is enough, if any helps."""
        idle = [writer for writer in idle_pairs(self.program, self.parameters) if writer.node in judged]
        later = set(judged[judged.index(loss.node) :] if loss and loss.share is None else ())
        first = [writer for writer in idle if loss and writer.node is loss.node]

        def harm_without(writers: list[Quantizer]) -> float:
            return sites.harm(set(judged).difference(writer.node for writer in writers))

        for some in filter(None, (first, [writer for writer in idle if writer.node in later])):
            if harm_without(some) <= _ENOUGH * self.tolerance:
                return list(map(DropPair, some))
        return list(map(DropPair, idle)) if idle and harm_without(idle) < (1 - _LEAST_GAIN) * sites.harm(judged) else []


def _added(saturated: Difference, exact: Difference) -> float:
    """The part of the error that saturation adds. Independent errors add up as squares."""
    return math.sqrt(max(saturated.error**2 - exact.error**2, 0)) if math.isfinite(exact.error) else 0.0
