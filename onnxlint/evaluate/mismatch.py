"""Tell a variant that is its reference, rounded, from one that was made from something else."""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.analysis.interface.versions import Source, SourceMove, digest_of
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate.culprits import find_culprits
from onnxlint.evaluate.excuses import is_within_noise
from onnxlint.evaluate.explain.departure import first_apart
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.last_version import drift
from onnxlint.evaluate.reference import Reference
from onnxlint.evaluate.request import Request
from onnxlint.evaluate.result import Measurement, Mismatch
from onnxlint.evaluate.run import Baseline, Version
from onnxlint.evaluate.twin import Twin
from onnxlint.evaluate.weights import Kinship, WeightMatcher
from onnxlint.ir.graph import Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import HALVES
from onnxlint.runtime.emulation.disturbances import MOST_HAND_WRITTEN
from onnxlint.runtime.emulation.overrides import Overrides
from onnxlint.runtime.emulation.quantizers import stays_quantized
from onnxlint.runtime.failures import RunError

log = logging.getLogger(__name__)
_ENOUGH_NUMBERS = 100  # in an output with fewer, two errors of one size may differ by a large factor by chance
_LEAST_MOVE = 1e-3  # of a source's outputs; a new export that computes the same moves them far less


class Staleness(NamedTuple):
    """What shows that a variant was made from another version of its source, besides a comparison of their outputs."""

    move: SourceMove | None = None  # of the source, away from a variant that stayed as it was
    other_weights: Sequence[Value] = ()  # if the two could not be run
    compared: int = 0


def find_mismatch(twin: Twin, reference: Reference, baseline: Baseline, exact: Baseline) -> Mismatch | None:
    """Find out whether a model differs from its reference by more than rounding.

    `baseline` is the reference's run, and `exact` the twin's, in which only the stored numbers are rounded.

    A tolerance is for rounding, so stale weights are a mismatch however little the outputs show of them.
    """
    gap, _ = twin.evaluator.judged(baseline, exact.outputs, twin.version)
    if reference.is_converted and not gap.failed:
        return None
    weights = reference.weights_of(twin.typing)
    culprits: Sequence[Value] = ()
    if not weights.of_kinship(Kinship.STALE):
        if not (gap.failed or _may_have_other_constants(twin, weights, baseline, gap)):
            return None
        culprits = () if gap.shapes else find_culprits(twin.evaluator, reference, exact, gap)
        if not culprits and _is_rounding(twin, reference, weights, baseline, gap):
            return None
    others = weights.of_kinship(Kinship.STALE, Kinship.FOREIGN) or weights.of_kinship(Kinship.RESCALED)
    # Quantised weights take the two apart long before a culprit does, so that place would mislead.
    wants_first = gap.failed and not (culprits and is_quantized(twin.typing.program))
    first = first_apart(twin, reference, baseline, gap) if wants_first else None
    is_swapped = reference.is_16_bit and HALVES.isdisjoint(twin.typing.types.table.values())
    return Mismatch(gap, first, list(dict.fromkeys((*culprits, *others))), len(weights.kinships), is_swapped, culprits)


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
        # No run can tell how much noise these add, so only the weights that can be read speak against it.
        is_all_foreign = bool(weights.kinships) and len(weights.of_kinship(Kinship.FOREIGN)) == len(weights.kinships)
        return not (is_all_foreign or (gap.failed and weights.are_mostly_foreign))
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


def find_staleness(typing: Typing, source: Source, measurement: Measurement | None, request: Request) -> Staleness:
    """Hold a variant against its source's last version; and if the two could not be run, against its weights."""
    if source.typing is None:
        return Staleness()
    reference, request = Reference(source.typing, source.path), request._replace(reference=source.path)
    move = _move_of(source, request)
    if move and not (measurement and measurement.mismatch) and _has_followed(typing, source, reference, move, request):
        move = None
    if measurement and not measurement.failure and not source.why_not_run:
        return Staleness(move)
    weights = reference.weights_of(typing)
    return Staleness(move, weights.from_other_training(), len(weights.kinships))


def _move_of(source: Source, request: Request) -> SourceMove | None:
    """How far a source has moved, if it has, while the variant stayed as it was."""
    if not source.is_variant_unchanged:
        return None
    if source.path not in source.moves:
        source.moves[source.path] = None
        if source.typing and (previous := source.previous()) and previous.typing:
            error = drift(source.typing, Reference(previous.typing, previous.place), request).movement.error
            log.debug("the outputs of %s have moved by %.3g", source.path, error)
            if error > _LEAST_MOVE:
                before, after = (digest_of(each.program.model) for each in (previous.typing, source.typing))
                source.moves[source.path] = SourceMove(error, (before, after))
    return source.moves[source.path]


def _has_followed(typing: Typing, source: Source, reference: Reference, move: SourceMove, request: Request) -> bool:
    """Whether it is the source that has caught up with the variant, which is clearly nearer to it than before."""
    previous = source.previous()
    assert previous and previous.typing
    then, now = (drift(typing, each, request) for each in (Reference(previous.typing, previous.place), reference))
    if then.failure or now.failure:
        return not now.failure
    before, after = then.movement.error, now.movement.error
    # Independent errors add up as squares, so the move is in the one or in the other.
    return after < before and (math.isinf(before) or before**2 - after**2 > min(move.error, before) ** 2 / 2)
