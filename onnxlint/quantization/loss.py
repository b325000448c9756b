"""Find where a quantised model's loss begins, and choose the rewrites that lessen it.

The rewrites that keep every integer op come first. Only if a model is still wrong with none of those left do some of
its ops get float activations, which is slower.
"""

import logging
from collections.abc import Collection, Iterator

import numpy as np

from onnxlint.analysis.facts.quantized.pairs import removable_qdq_outside_weight_ops
from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader
from onnxlint.analysis.facts.quantized.products import QuantizedWeightOp, find_quantized_weight_ops
from onnxlint.analysis.facts.quantized.quantizers import Quantizer, weight_output_channel_axis
from onnxlint.analysis.facts.quantized.weights import QuantizedConstant, QuantizedWeightReader
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.explain.search import ErrorSourceSearch
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.result import QuantizationLossOrigin
from onnxlint.evaluate.run import Baseline, RunConfiguration
from onnxlint.evaluate.weights import WeightMatcher
from onnxlint.ir.graph import Node, Program
from onnxlint.precision.rewrites import DropQdqPair, Rewrite
from onnxlint.quantization import remedy
from onnxlint.quantization.unsigned import uint8_shift_rewrites
from onnxlint.runtime.emulation.overrides import EmulationOverrides
from onnxlint.runtime.emulation.quantizers import is_skippable_quantizer

log = logging.getLogger(__name__)
_CONTRIBUTES = 0.25  # of the tolerance: a cause of this size is worth its rewrite
ENOUGH = 0.7  # of the tolerance, which leaves room for other inputs
_LEAST_GAIN = 0.2


def configuration_quantizing_only(program: Program, sites: Collection[Node]) -> RunConfiguration:
    """The run configuration in which only these quantisers round, and all others are skipped."""
    return RunConfiguration(
        (), EmulationOverrides(unquantized=frozenset(filter(is_skippable_quantizer, program.nodes())).difference(sites))
    )


class QuantizationLossSearch:
    """Searches for where a quantised model loses its accuracy, and for the rewrites that would lessen that."""

    def __init__(
        self,
        evaluator: Evaluator,
        baseline: Baseline,
        floats: Baseline,
        sites: list[Node],
        weights: WeightMatcher | None,
        parameters: QuantParameterReader,
    ) -> None:
        """Prepare a search among the quantiser nodes `sites`.

        `floats` has the model's outputs with all quantisers skipped. Without a reference model, `weights` is None, and
        `baseline` is the same as `floats`.
        """
        self.evaluator, self.baseline, self.floats, self.sites = evaluator, baseline, floats, sites
        self.weights, self.parameters = weights, parameters
        self.facts, self.program = evaluator.typing.facts, evaluator.typing.program
        self.products = list(find_quantized_weight_ops(self.program))
        self._against_floats = self._make_error_source_search(floats)
        self._against_baseline = self._make_error_source_search(baseline)

    def _make_error_source_search(self, baseline: Baseline) -> ErrorSourceSearch[Node]:
        evaluator = self.evaluator
        return ErrorSourceSearch(
            evaluator, lambda some: evaluator.run_and_judge(baseline, configuration_quantizing_only(self.program, some))
        )

    def find_origin_and_rewrites(
        self, risky: list[QuantizedWeightOp] | None
    ) -> tuple[QuantizationLossOrigin | None, list[Rewrite]]:
        """Return the tensor at which the accuracy loss begins, and the graph rewrites that would reduce it.

        `risky` are the integer MatMuls and Convs that can saturate on x86 without VNNI, or None if the model is not
        meant for such a CPU.
        """
        evaluator, sites = self.evaluator, self._against_floats
        evaluator.begin_step("finding the cause")
        of_weights = evaluator.judge_outputs(self.baseline, self.floats.outputs) if self.weights else Verdict()
        of_sites = sites.error_with_rounding_only_at(self.sites) if self.sites else 0.0
        loss = self._worst_quantized_weight() if of_weights.worst_error > of_sites else None
        if loss is None and of_sites:
            site = sites.bisect_first_harmful_site(self.sites, min(evaluator.tolerance, of_sites / 2))
            loss = QuantizationLossOrigin(
                site.outputs[0] if site.op.startswith(("QLinear", "QGemm")) else site.inputs[0], site
            )
        of_constants = [site for site in self.sites if self.facts.is_constant(site.inputs[0])]
        contributes, chosen, rewrites = _CONTRIBUTES * evaluator.tolerance, list[QuantizedWeightOp](), list[Rewrite]()
        if (
            max(of_weights.worst_error, sites.error_with_rounding_only_at(of_constants) if of_constants else 0)
            > contributes
        ):
            chosen = [
                each for each in self.products if remedy.can_scale_per_channel(each, self.parameters, self.weights)
            ]
        if of_sites > contributes:
            rewrites += [*remedy.per_token_scale_rewrites(self.facts), *self._choose_qdq_pairs_to_drop(loss)]
        if chosen or rewrites:
            return loss, [*rewrites, *self._per_channel_weight_rewrites(chosen, risky)]
        return loss, self._choose_quantizers_to_remove() if of_sites > contributes else []

    def _worst_quantized_weight(self) -> QuantizationLossOrigin | None:
        errors = [(self._mean_channel_weight_error(product), product) for product in self.products]
        error, worst = max(errors, key=lambda each: each[0], default=(0.0, None))
        return QuantizationLossOrigin(worst.weights.quantized_tensor, worst.node, error) if worst and error else None

    def _mean_channel_weight_error(self, product: QuantizedWeightOp) -> float:
        """The relative quantisation error of each output channel's weights, averaged over the channels.

        That way, a channel with large weights cannot hide the errors of the others.
        """
        integers = product.weights.quantized_tensor
        is_stored = self.weights is not None and self.parameters.stored(integers)
        floats = self.weights.floats_before_rounding(integers) if self.weights and is_stored else None
        if floats is None or floats.ndim < 2:
            return 0.0
        real = QuantizedWeightReader(self.parameters).dequantize(
            QuantizedConstant(integers, product.node, product.weights)
        )
        if real is None:
            return 0.0
        others = tuple(
            index for index in range(floats.ndim) if index != weight_output_channel_axis(product.node) % floats.ndim
        )
        sizes, errors = (np.square(each, dtype=np.float64).sum(others) for each in (floats, real.numbers - floats))
        return float(np.sqrt(errors[sizes > 0] / sizes[sizes > 0]).mean()) if sizes.any() else 0.0

    def _per_channel_weight_rewrites(
        self, chosen: list[QuantizedWeightOp], risky: list[QuantizedWeightOp] | None
    ) -> Iterator[Rewrite]:
        """Yield the rewrites that give the weights of the `chosen` MatMuls and Convs a scale for each channel.

        Finer scales use the whole int8 range, so weights that could then saturate also become uint8.
        """
        may_saturate = [
            each for each in chosen if risky is not None and (each.is_qdq or not self._has_int8_activations(each))
        ]
        unsigned = uint8_shift_rewrites(self.program, self.parameters, may_saturate + (risky or []))
        replaced = {product.weights.quantized_tensor for product in chosen}
        yield from (each for each in unsigned or () if each.quantizers[0].quantized_tensor not in replaced)
        for product in chosen:
            is_unsigned = unsigned is not None and product in may_saturate
            dtype = "uint8" if is_unsigned else self.parameters.type_of(product.weights.quantized_tensor) or ""
            yield from remedy.per_channel_scale_rewrites(product, self.parameters, self.weights, dtype)

    def _has_int8_activations(self, product: QuantizedWeightOp) -> bool:
        return product.data is not None and self.parameters.type_of(product.data.quantized_tensor) == "int8"

    def _choose_qdq_pairs_to_drop(self, loss: QuantizationLossOrigin | None) -> list[DropQdqPair]:
        """Choose Q/DQ pairs to remove, among those that feed no op with weights.

        It tries the pair where the accuracy loss begins, then all pairs from there on, and then every pair. The list is
        empty if even removing every pair lowers the error little.
        """
        sites, judged = self._against_floats, self.sites
        idle = [
            writer
            for writer in removable_qdq_outside_weight_ops(self.program, self.parameters)
            if writer.node in judged
        ]
        later = set(judged[judged.index(loss.node) :] if loss and loss.share is None else ())
        first = [writer for writer in idle if loss and writer.node is loss.node]

        def harm_without_quantizers(writers: list[Quantizer]) -> float:
            return sites.error_with_rounding_only_at(set(judged).difference(writer.node for writer in writers))

        for some in filter(None, (first, [writer for writer in idle if writer.node in later])):
            if harm_without_quantizers(some) <= ENOUGH * self.evaluator.tolerance:
                return list(map(DropQdqPair, some))
        return (
            list(map(DropQdqPair, idle))
            if idle and harm_without_quantizers(idle) < (1 - _LEAST_GAIN) * sites.error_with_rounding_only_at(judged)
            else []
        )

    def _choose_quantizers_to_remove(self) -> list[Rewrite]:
        """Choose rewrites that remove activation quantisers, starting with those that add the most error.

        It stops when the error is low enough, or when more would gain little. Quantisers between the same op types are
        removed together, since a choice of single nodes would suit only the sample.
        """
        self.evaluator.begin_step("finding a repair")
        sites, everything = self._against_baseline, set(self.sites)
        rewrites = {
            site: found for site in self.sites if (found := remedy.rewrite_removing_quantizer(site, self.facts))
        }
        kinds: dict[object, set[Node]] = {}
        for site in rewrites:
            kinds.setdefault(remedy.quantizer_grouping_key(site), set()).add(site)
        least = sites.error_with_rounding_only_at(everything - rewrites.keys())
        before = sites.error_with_rounding_only_at(everything)
        if least > (1 - _LEAST_GAIN) * before:
            return []
        errors = [
            (sites.verdict_with_rounding_only_at(everything - kind).error, kind)
            for kind in kinds.values()
            if self.evaluator.has_search_runs_left
        ]
        ranked = [kind for _, kind in sorted(errors, key=lambda each: each[0])]
        enough, left_out = max(ENOUGH * self.evaluator.tolerance, least / (1 - _LEAST_GAIN)), set[Node]()
        enough = min(enough, self.evaluator.tolerance) if least <= self.evaluator.tolerance else enough
        for kind in (*ranked, set(rewrites)):
            left_out |= kind
            if (
                self.evaluator.has_search_runs_left
                and sites.error_with_rounding_only_at(everything - left_out) <= enough
            ):
                break
        log.debug("leaving out %d of %d quantisers is enough", len(left_out), len(everything))
        return [rewrite for site, rewrite in rewrites.items() if site in left_out]
