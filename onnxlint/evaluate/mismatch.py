"""Tell a variant that is its reference, rounded, from one that was made from something else."""

import logging
import math

from onnxlint.evaluate.excuses import is_within_noise
from onnxlint.evaluate.explain.departure import first_apart
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.reference import Reference
from onnxlint.evaluate.result import Mismatch
from onnxlint.evaluate.run import Baseline, Version
from onnxlint.evaluate.twin import Twin
from onnxlint.evaluate.weights import Kinship, WeightMatcher
from onnxlint.model import tensors
from onnxlint.model.dtypes import HALVES
from onnxlint.runtime.emulation.disturbances import MOST_HAND_WRITTEN
from onnxlint.runtime.emulation.overrides import Overrides
from onnxlint.runtime.emulation.quantizers import stays_quantized
from onnxlint.runtime.failures import RunError

log = logging.getLogger(__name__)
_ENOUGH_NUMBERS = 100  # in an output with fewer, two errors of one size may differ by a large factor by chance


def find_mismatch(twin: Twin, reference: Reference, baseline: Baseline, exact: Baseline) -> Mismatch | None:
    """`baseline` is the reference's run, and `exact` the twin's, in which only the stored numbers are rounded.

    A tolerance is for rounding, so stale weights are a mismatch however little the outputs show of them.
    """
    gap, _ = twin.evaluator.judged(baseline, exact.outputs, twin.version)
    if reference.is_converted and not gap.failed:
        return None
    weights = reference.weights_of(twin.typing)
    if not weights.of_kinship(Kinship.STALE):
        is_suspect = gap.failed or _may_have_other_constants(twin, weights, baseline, gap)
        if not is_suspect or _is_rounding(twin, reference, weights, baseline, gap):
            return None
    others = weights.of_kinship(Kinship.STALE, Kinship.FOREIGN) or weights.of_kinship(Kinship.RESCALED)
    first = first_apart(twin, reference, baseline, gap) if gap.failed else None
    is_swapped = reference.is_16_bit and HALVES.isdisjoint(twin.typing.types.table.values())
    return Mismatch(gap, first, others, len(weights.kinships), is_swapped)


def _may_have_other_constants(twin: Twin, weights: WeightMatcher, baseline: Baseline, gap: Verdict) -> bool:
    """Whether a gap within the tolerance is worth a look: it is not negligible, and learned numbers differ.

    An optimiser changes numbers too, as when it folds a norm into a bias, so that alone proves nothing.
    """
    if gap.output is None or gap.error <= twin.evaluator.goal or weights.has_rescaled_integers:
        return False
    others = (value.tensor for value in weights.of_kinship(Kinship.FOREIGN, Kinship.RESCALED))
    numbers = sum(array.size for outputs in baseline.outputs for array in outputs[gap.output])
    is_learned = any(tensor is not None and tensors.count(tensor) > MOST_HAND_WRITTEN for tensor in others)
    return is_learned and numbers >= _ENOUGH_NUMBERS


def _is_rounding(twin: Twin, reference: Reference, weights: WeightMatcher, baseline: Baseline, gap: Verdict) -> bool:
    """Whether rounding the reference's constants, as coarsely as the model has them, may account for the gap."""
    if gap.shapes:
        return False
    if weights.has_unread_weights or any(map(stays_quantized, twin.typing.program.nodes())):
        return not weights.kinships or len(weights.of_kinship(Kinship.FOREIGN)) < len(weights.kinships)
    if not (roundings := weights.source_roundings()):
        return False
    try:
        rounded = reference.baseline(twin.evaluator, baseline.cases, Version((), Overrides(disturbances=roundings)))
    except RunError as error:  # then nothing is proved
        log.debug("the reference does not run with its weights rounded: %s", error)
        return True
    noise = twin.evaluator.verdict_on(baseline, rounded.outputs)
    log.debug("the gap to the reference is %.3g, and rounding its weights gives %.3g", gap.error, noise.error)
    # A single slice may tip over by chance, and one constant that is rounded outward may overflow.
    return math.isinf(noise.error) or is_within_noise(gap.error, noise.error)
