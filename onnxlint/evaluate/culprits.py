"""Find the constants that account for the gap between a variant and its source, by putting them into the source.

An optimiser changes constants too, but makes up for that elsewhere. Such a constant takes the source further from
the variant, and a damaged one brings the two together.
"""

import logging
import math
from collections.abc import Sequence

from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.excuses import is_within_noise_margin
from onnxlint.evaluate.explain.departure import overrides_restoring_constants
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.run import Baseline, RunConfiguration
from onnxlint.evaluate.weights import WeightRelation
from onnxlint.ir.graph import Value
from onnxlint.model.proto import TensorProto
from onnxlint.runtime.failures import RunError

log = logging.getLogger(__name__)
_MOST_TRIED_ALONE = 8  # each takes a run of the source
_MOST_BYTES = 256 << 20  # of the constants that are put in, which are held in memory


def find_constants_explaining_gap(
    evaluator: Evaluator, reference: ReferenceModel, exact: Baseline, gap: Verdict
) -> Sequence[Value]:
    """Find the model's constants that cause `gap`, its output difference from the reference; empty if none do.

    They count as the cause if the reference, when it is given them, comes much closer to `exact`, the model's unrounded
    outputs.
    """
    weights = reference.weight_matcher_for(evaluator.typing)
    if weights.are_most_weights_unlike_source:  # it is another model, and no single constant is to blame
        return ()
    replacements: dict[Value, dict[Value, TensorProto]] = {}
    room = _MOST_BYTES
    for value in weights.constants_with_relation(WeightRelation.RESCALED, WeightRelation.FOREIGN):
        if found := weights.replacements_for_source_tensors(value, most_bytes=room):
            replacements[value] = found
            room -= sum(tensor.ByteSize() for tensor in found.values())

    def close_the_gap(some: Sequence[Value]) -> bool:
        tensors = {target: tensor for value in some for target, tensor in replacements[value].items()}
        try:
            changed = reference.run_as_baseline(
                evaluator, exact.cases, RunConfiguration((), overrides_restoring_constants(reference.typing, tensors))
            )
        except RunError as error:  # then nothing is proved
            log.debug("the reference does not run with the model's constants: %s", error)
            return False
        left = evaluator.judge_outputs(changed, exact.outputs).error
        log.debug(
            "with %d of the model's constants, the reference's gap goes from %.3g to %.3g", len(some), gap.error, left
        )
        return math.isfinite(left) and not is_within_noise_margin(gap.error, left)

    suspects = list(replacements)
    if suspects and close_the_gap(suspects):
        while len(suspects) > 1 and (half := next(filter(close_the_gap, _split_in_half(suspects)), None)):
            suspects = half
        return suspects
    alone = ([value] for value in suspects) if 1 < len(suspects) <= _MOST_TRIED_ALONE else ()
    return next(filter(close_the_gap, alone), ())


def _split_in_half(values: list[Value]) -> tuple[list[Value], list[Value]]:
    return values[: len(values) // 2], values[len(values) // 2 :]
