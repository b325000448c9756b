"""Decide whether a variant is its reference with rounded numbers, or was made from another model."""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.analysis.interface.versions import SourceOutputDrift, VariantSourceModel, hash_model_and_data
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate.culprits import find_constants_explaining_gap
from onnxlint.evaluate.excuses import is_within_noise_margin
from onnxlint.evaluate.explain.departure import first_value_unlike_reference
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.last_version import measure_output_drift
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.evaluate.result import Measurement, ReferenceMismatch
from onnxlint.evaluate.run import Baseline, RunConfiguration
from onnxlint.evaluate.twin import UnroundedModelRunner
from onnxlint.evaluate.weights import WeightMatcher, WeightRelation
from onnxlint.ir.graph import Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import HALVES
from onnxlint.runtime.emulation.disturbances import MAX_HAND_WRITTEN_ELEMENTS
from onnxlint.runtime.emulation.overrides import EmulationOverrides
from onnxlint.runtime.emulation.quantizers import always_needs_quantized_input
from onnxlint.runtime.failures import RunError

log = logging.getLogger(__name__)
_ENOUGH_NUMBERS = 100  # in an output with fewer, two errors of one size may differ by a large factor by chance
_LEAST_MOVE = 1e-3  # of a source's outputs; a new export that computes the same moves them far less


class StaleVariantEvidence(NamedTuple):
    """Signs that a variant, such as an fp16 copy, was made from another version of its source model.

    They do not rest on comparing the variant's outputs with the source's.
    """

    move: SourceOutputDrift | None = None  # of the source, away from a variant that stayed as it was
    other_weights: Sequence[Value] = ()  # if the two could not be run
    compared: int = 0


def find_reference_mismatch(
    twin: UnroundedModelRunner, reference: ReferenceModel, baseline: Baseline, exact: Baseline
) -> ReferenceMismatch | None:
    """Find how a model differs from its reference by more than rounding; None if it does not.

    `baseline` has the reference's outputs. `exact` has the model's own with unrounded arithmetic, so that only its
    constants are rounded. The tolerance is meant for rounding, so weights from another version of the reference are a
    mismatch however little they change the outputs.
    """
    gap, _ = twin.evaluator.judge_and_return_output_pairs(baseline, exact.outputs, twin.version)
    if reference.is_converted and not gap.failed:
        return None
    weights = reference.weight_matcher_for(twin.typing)
    culprits: Sequence[Value] = ()
    if not weights.constants_with_relation(WeightRelation.STALE):
        if not (gap.failed or _may_other_weights_explain_gap(twin, weights, baseline, gap)):
            return None
        culprits = () if gap.shapes else find_constants_explaining_gap(twin.evaluator, reference, exact, gap)
        if not culprits and _may_rounding_explain_gap(twin, reference, weights, baseline, gap):
            return None
    stale_or_foreign = weights.constants_with_relation(WeightRelation.STALE, WeightRelation.FOREIGN)
    others = stale_or_foreign or weights.constants_with_relation(WeightRelation.RESCALED)
    # Quantised weights take the two apart long before a culprit does, so that place would mislead.
    wants_first = gap.failed and not (culprits and is_quantized(twin.typing.program))
    first = first_value_unlike_reference(twin, reference, baseline, gap) if wants_first else None
    is_swapped = reference.is_16_bit and HALVES.isdisjoint(twin.typing.types.table.values())
    return ReferenceMismatch(
        gap, first, list(dict.fromkeys((*culprits, *others))), len(weights.relations_to_source), is_swapped, culprits
    )


def _may_other_weights_explain_gap(
    twin: UnroundedModelRunner, weights: WeightMatcher, baseline: Baseline, gap: Verdict
) -> bool:
    """Whether `gap`, an output difference within the tolerance, may come from different weights.

    It may if it is not negligible and some learned constants differ. Differing constants alone prove nothing: an
    optimiser changes them too, as when it folds a norm into a bias.
    """
    if gap.output is None or gap.error <= twin.evaluator.goal or weights.has_rescaled_quantized_weights:
        return False
    others = (
        value.stored_tensor
        for value in weights.constants_with_relation(WeightRelation.FOREIGN, WeightRelation.RESCALED)
    )
    numbers = sum(array.size for outputs in baseline.outputs for array in outputs[gap.output])
    is_learned = any(
        tensor is not None and tensors.element_count(tensor) > MAX_HAND_WRITTEN_ELEMENTS for tensor in others
    )
    return is_learned and numbers >= _ENOUGH_NUMBERS


def _may_rounding_explain_gap(
    twin: UnroundedModelRunner, reference: ReferenceModel, weights: WeightMatcher, baseline: Baseline, gap: Verdict
) -> bool:
    """Whether rounded constants may account for `gap`, the model's output difference from its reference.

    To tell, the reference is run with its constants rounded as coarsely as the model stores them.
    """
    if gap.shapes:
        return False
    if weights.has_undecodable_weights or any(map(always_needs_quantized_input, twin.typing.program.nodes())):
        # No run can tell how much noise these add, so only the weights that can be read speak against it.
        compared = len(weights.relations_to_source)
        is_all_foreign = compared > 0 and len(weights.constants_with_relation(WeightRelation.FOREIGN)) == compared
        return not (is_all_foreign or (gap.failed and weights.are_most_weights_unlike_source))
    if not (roundings := weights.hooks_rounding_source_constants()):
        return False
    try:
        rounded = reference.run_as_baseline(
            twin.evaluator, baseline.cases, RunConfiguration((), EmulationOverrides(disturbances=roundings))
        )
    except RunError as error:  # then nothing is proved
        log.debug("the reference does not run with its weights rounded: %s", error)
        return True
    noise = twin.evaluator.judge_outputs(baseline, rounded.outputs)
    log.debug("the gap to the reference is %.3g, and rounding its weights gives %.3g", gap.error, noise.error)
    # A single slice may tip over by chance, and one constant that is rounded outward may overflow.
    return math.isinf(noise.error) or is_within_noise_margin(gap.error, noise.error)


def find_stale_variant_evidence(
    typing: TypeCheckResult, source: VariantSourceModel, measurement: Measurement | None, request: MeasureRequest
) -> StaleVariantEvidence:
    """Look for signs that a variant, such as an fp16 copy, is out of date with its source model.

    One sign is that the source's outputs have changed while the variant stayed the same. If the two models could not be
    run, their weights are compared too.
    """
    if source.typing is None:
        return StaleVariantEvidence()
    reference, request = ReferenceModel(source.typing, source.path), request._replace(reference=source.path)
    move = _source_output_drift(source, request)
    if (
        move
        and not (measurement and measurement.mismatch)
        and _has_source_moved_toward_variant(typing, source, reference, move, request)
    ):
        move = None
    if measurement and not measurement.failure and not source.why_not_run:
        return StaleVariantEvidence(move)
    weights = reference.weight_matcher_for(typing)
    return StaleVariantEvidence(move, weights.weights_from_other_training(), len(weights.relations_to_source))


def _source_output_drift(source: VariantSourceModel, request: MeasureRequest) -> SourceOutputDrift | None:
    """How much the source model's outputs have changed since its previous version.

    None if the change is negligible or cannot be measured, or if the variant has changed too.
    """
    if not source.is_variant_unchanged:
        return None
    if source.path not in source.moves:
        source.moves[source.path] = None
        if source.typing and (previous := source.previous()) and previous.typing:
            old_version = ReferenceModel(previous.typing, previous.description)
            error = measure_output_drift(source.typing, old_version, request).movement.error
            log.debug("the outputs of %s have moved by %.3g", source.path, error)
            if error > _LEAST_MOVE:
                before, after = (hash_model_and_data(each.program.model) for each in (previous.typing, source.typing))
                source.moves[source.path] = SourceOutputDrift(error, (before, after))
    return source.moves[source.path]


def _has_source_moved_toward_variant(
    typing: TypeCheckResult,
    source: VariantSourceModel,
    reference: ReferenceModel,
    move: SourceOutputDrift,
    request: MeasureRequest,
) -> bool:
    """Whether the source model's new version gives outputs clearly nearer to the variant's than its old one.

    If so, the variant is not out of date.
    """
    previous = source.previous()
    assert previous and previous.typing
    old_version = ReferenceModel(previous.typing, previous.description)
    then = measure_output_drift(typing, old_version, request)
    now = measure_output_drift(typing, reference, request)
    if then.failure or now.failure:
        return not now.failure
    before, after = then.movement.error, now.movement.error
    # Independent errors add up as squares, so the move is in the one or in the other.
    return after < before and (math.isinf(before) or before**2 - after**2 > min(move.error, before) ** 2 / 2)
