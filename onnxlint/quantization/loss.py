"""Find where a quantised model's loss begins, and choose the rewrites that lessen it.

The rewrites that keep every integer op come first. Only if a model is still wrong with none of those left do some of
its ops get float activations, which is slower.
"""

import logging
from collections.abc import Collection, Iterator

import numpy as np

from onnxlint.analysis.facts.quantized.pairs import weightless_pairs
from onnxlint.analysis.facts.quantized.parameters import Parameters
from onnxlint.analysis.facts.quantized.products import Product, products
from onnxlint.analysis.facts.quantized.quantizers import Quantizer, channel_axis
from onnxlint.analysis.facts.quantized.weights import QuantizedConstant, QuantizedWeights
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.explain.search import LossySites
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.result import LossOrigin
from onnxlint.evaluate.run import Baseline, Version
from onnxlint.evaluate.weights import WeightMatcher
from onnxlint.ir.graph import Node, Program
from onnxlint.precision.rewrites import DropPair, Rewrite
from onnxlint.quantization import remedy
from onnxlint.quantization.unsigned import make_unsigned
from onnxlint.runtime.emulation.overrides import Overrides
from onnxlint.runtime.emulation.quantizers import can_leave_out

log = logging.getLogger(__name__)
_CONTRIBUTES = 0.25  # of the tolerance: a cause of this size is worth its rewrite
ENOUGH = 0.7  # of the tolerance, which leaves room for other inputs
_LEAST_GAIN = 0.2


def quantizing_only(program: Program, sites: Collection[Node]) -> Version:
    """The version of a model in which only these quantisers round."""
    return Version((), Overrides(unquantized=frozenset(filter(can_leave_out, program.nodes())).difference(sites)))


class LossSearch:
    """Searches for where a quantised model loses its accuracy, and for the rewrites that would lessen that."""

    def __init__(
        self,
        evaluator: Evaluator,
        baseline: Baseline,
        floats: Baseline,
        sites: list[Node],
        weights: WeightMatcher | None,
        parameters: Parameters,
    ) -> None:
        """`floats` is the run with all quantisers left out, and `sites` are those that are judged.

        Without a reference there are no `weights`, and that run is the `baseline` too.
        """
        self.evaluator, self.baseline, self.floats, self.sites = evaluator, baseline, floats, sites
        self.weights, self.parameters = weights, parameters
        self.facts, self.program = evaluator.typing.facts, evaluator.typing.program
        self.products = list(products(self.program))
        self._against_floats, self._against_baseline = self._lossy_sites(floats), self._lossy_sites(baseline)

    def _lossy_sites(self, baseline: Baseline) -> LossySites[Node]:
        evaluator = self.evaluator
        return LossySites(evaluator, lambda some: evaluator.verdict(baseline, quantizing_only(self.program, some)))

    def run(self, risky: list[Product] | None) -> tuple[LossOrigin | None, list[Rewrite]]:
        """Return where the loss begins, and the rewrites for it.

        `risky` are the products that can saturate, or None if the model is not for a CPU that does.
        """
        evaluator, sites = self.evaluator, self._against_floats
        evaluator.begin("finding the cause")
        of_weights = evaluator.verdict_on(self.baseline, self.floats.outputs) if self.weights else Verdict()
        of_sites = sites.harm(self.sites) if self.sites else 0.0
        loss = self._worst_weight() if of_weights.harm > of_sites else None
        if loss is None and of_sites:
            site = sites.first_harmful(self.sites, min(evaluator.tolerance, of_sites / 2))
            loss = LossOrigin(site.outputs[0] if site.op.startswith(("QLinear", "QGemm")) else site.inputs[0], site)
        of_constants = [site for site in self.sites if self.facts.is_constant(site.inputs[0])]
        contributes, chosen, rewrites = _CONTRIBUTES * evaluator.tolerance, list[Product](), list[Rewrite]()
        if max(of_weights.harm, sites.harm(of_constants) if of_constants else 0) > contributes:
            chosen = [
                each for each in self.products if remedy.can_scale_per_channel(each, self.parameters, self.weights)
            ]
        if of_sites > contributes:
            rewrites += [*remedy.per_token(self.facts), *self._dropping_idle_pairs(loss)]
        if chosen or rewrites:
            return loss, [*rewrites, *self._for_weights(chosen, risky)]
        return loss, self._float_activations() if of_sites > contributes else []

    def _worst_weight(self) -> LossOrigin | None:
        errors = [(self._channel_error(product), product) for product in self.products]
        error, worst = max(errors, key=lambda each: each[0], default=(0.0, None))
        return LossOrigin(worst.weights.integers, worst.node, error) if worst and error else None

    def _channel_error(self, product: Product) -> float:
        """The relative error of the weights' average channel, so that a large one cannot hide the rest."""
        integers = product.weights.integers
        is_stored = self.weights is not None and self.parameters.stored(integers)
        floats = self.weights.source_floats(integers) if self.weights and is_stored else None
        if floats is None or floats.ndim < 2:
            return 0.0
        real = QuantizedWeights(self.parameters).dequantized(QuantizedConstant(integers, product.node, product.weights))
        if real is None:
            return 0.0
        others = tuple(index for index in range(floats.ndim) if index != channel_axis(product.node) % floats.ndim)
        sizes, errors = (np.square(each, dtype=np.float64).sum(others) for each in (floats, real.numbers - floats))
        return float(np.sqrt(errors[sizes > 0] / sizes[sizes > 0]).mean()) if sizes.any() else 0.0

    def _for_weights(self, chosen: list[Product], risky: list[Product] | None) -> Iterator[Rewrite]:
        """Give these scales per channel. Finer scales fill the integers' range, so what can saturate becomes uint8."""
        may_saturate = [
            each for each in chosen if risky is not None and (each.is_qdq or not self._has_signed_data(each))
        ]
        unsigned = make_unsigned(self.program, self.parameters, may_saturate + (risky or []))
        replaced = {product.weights.integers for product in chosen}
        yield from (each for each in unsigned or () if each.quantizers[0].integers not in replaced)
        for product in chosen:
            is_unsigned = unsigned is not None and product in may_saturate
            dtype = "uint8" if is_unsigned else self.parameters.type_of(product.weights.integers) or ""
            yield from remedy.per_channel(product, self.parameters, self.weights, dtype)

    def _has_signed_data(self, product: Product) -> bool:
        return product.data is not None and self.parameters.type_of(product.data.integers) == "int8"

    def _dropping_idle_pairs(self, loss: LossOrigin | None) -> list[DropPair]:
        """Choose Q/DQ pairs to remove: the one where the loss begins, all from there on, or all."""
        sites, judged = self._against_floats, self.sites
        idle = [writer for writer in weightless_pairs(self.program, self.parameters) if writer.node in judged]
        later = set(judged[judged.index(loss.node) :] if loss and loss.share is None else ())
        first = [writer for writer in idle if loss and writer.node is loss.node]

        def harm_without(writers: list[Quantizer]) -> float:
            return sites.harm(set(judged).difference(writer.node for writer in writers))

        for some in filter(None, (first, [writer for writer in idle if writer.node in later])):
            if harm_without(some) <= ENOUGH * self.evaluator.tolerance:
                return list(map(DropPair, some))
        return list(map(DropPair, idle)) if idle and harm_without(idle) < (1 - _LEAST_GAIN) * sites.harm(judged) else []

    def _float_activations(self) -> list[Rewrite]:
        """Leave out the kinds of quantiser that do the most harm, until that is enough or more gains little.

        A kind is all that stand between the same ops, since a choice of single places holds only for the sample.
        """
        self.evaluator.begin("finding a repair")
        sites, everything = self._against_baseline, set(self.sites)
        rewrites = {site: found for site in self.sites if (found := remedy.unquantizing(site, self.facts))}
        kinds: dict[object, set[Node]] = {}
        for site in rewrites:
            kinds.setdefault(remedy.kind_of(site), set()).add(site)
        least, before = sites.harm(everything - rewrites.keys()), sites.harm(everything)
        if least > (1 - _LEAST_GAIN) * before:
            return []
        errors = [(sites.effect(everything - kind).error, kind) for kind in kinds.values() if self.evaluator.has_budget]
        ranked = [kind for _, kind in sorted(errors, key=lambda each: each[0])]
        enough, left_out = max(ENOUGH * self.evaluator.tolerance, least / (1 - _LEAST_GAIN)), set[Node]()
        enough = min(enough, self.evaluator.tolerance) if least <= self.evaluator.tolerance else enough
        for kind in (*ranked, set(rewrites)):
            left_out |= kind
            if self.evaluator.has_budget and sites.harm(everything - left_out) <= enough:
                break
        log.debug("leaving out %d of %d quantisers is enough", len(left_out), len(everything))
        return [rewrite for site, rewrite in rewrites.items() if site in left_out]
