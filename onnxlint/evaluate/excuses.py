"""The excuses: conditions under which a difference between two runs does not count as an error.

An excuse rests on the graph and on the numbers, never on a name. It takes a pair of outputs with the verdict on it so
far, and returns the pair as it is to be judged instead, or None if its condition does not hold.
"""

import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from onnxlint.analysis.facts.idioms.masks import CLAMPED_MASK, flag_masked_scores
from onnxlint.analysis.facts.idioms.steering import flows_into_shape_input
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate.judge.errors import Array, root_mean_square
from onnxlint.evaluate.judge.slices import can_compare_by_slice, min_significant_slice_magnitude, zero_out_non_finite
from onnxlint.evaluate.judge.verdict import (
    ComparisonPolicy,
    DifferenceExcuse,
    NoiseAllowance,
    OutputPair,
    Place,
    Verdict,
    judge_output_pairs,
)
from onnxlint.evaluate.near_ties import DiscreteChoices
from onnxlint.evaluate.quantizer_noise import QuantizerNoiseCheck
from onnxlint.evaluate.request import QUANTIZED_TOLERANCE
from onnxlint.ir.graph import Value
from onnxlint.runtime.emulation.cuts import call_qualified_name
from onnxlint.runtime.emulation.runner import Outputs

Pinned = Mapping[str, Array]  # values that are fed, in place of being computed
_BEYOND_NOISE = 3  # a run rounds its activations as well as its weights, so it may be off by this many times the noise
_SLICE_BEYOND_NOISE = 8  # among thousands of slices, some are always several times further off than their noise
_NEVER_NOISE = 0.5  # however sensitive a model is, an error of this size shows more than that
# Random tokens put the published int8 MiniLM 0.58 from its source, and real text 0.15. Collapsed models are past this.
_COLLAPSE = 0.75
_MOST_AXES_OF_TOKENS = 3  # with more, a row is a line of an image


class ExcuseContext(Protocol):
    """The data and the reruns that an excuse may use. An excuse tests whether a difference is harmless."""

    typing: TypeCheckResult
    policy: ComparisonPolicy
    names: Collection[str]  # of the outputs that are judged
    decisions: DiscreteChoices
    quantizers: QuantizerNoiseCheck
    changed_shapes: dict[Value, None]

    def rerun_with_pinned_values(self, pair: OutputPair, pinned: Pinned) -> OutputPair | None:
        """Rerun the pair's case, feeding the `pinned` inner values instead of computing them. None if that fails."""

    def exact_and_jittered_outputs(self, pair: OutputPair) -> OutputPair | None:
        """The unrounded model's outputs on the pair's inputs, without and with random noise on its weights.

        The noise is up to half a 16-bit rounding step.
        """

    def exact_baseline_outputs(self, pair: OutputPair) -> Outputs | None:
        """The outputs of the baseline model on the pair's case with nothing rounded, if they are known."""


def is_within_noise_margin(error: float, noise: float) -> bool:
    """Whether `error` is at most three times `noise`, the error that rounding alone was measured to give.

    False if `noise` is infinite.
    """
    return error <= _BEYOND_NOISE * noise < math.inf


def mark_masked_positions(typing: TypeCheckResult, names: Collection[str], pair: OutputPair) -> OutputPair:
    """Mark the padded positions and the masked scores in a pair of outputs, so that they are not judged."""
    masks, values = typing.facts.idiom_finder.mask_analysis, typing.program.main.values
    paddings = [
        feed == number
        for name, feed in pair.case.feeds.items()
        if isinstance(feed, np.ndarray) and _looks_like_padding_mask(feed) and name in values
        if (number := masks.number_that_marks_padding(values[name])) is not None
    ]
    masked = {}
    for place, old, new in pair._replace(masked={}).expected_and_actual_arrays(names):
        if old.dtype.kind != "f" or old.shape != new.shape:
            continue
        hidden, is_low = _padded_positions(paddings, new), new <= CLAMPED_MASK
        if is_low.any() and masks.may_be_masked(values[place[0]]):
            hidden = hidden | (is_low & flag_masked_scores(old))
        if hidden.any():
            masked[place] = hidden
    return pair._replace(masked=masked)


def _looks_like_padding_mask(feed: Array) -> bool:
    """Whether the array could be a padding mask: a matrix with both zeros and ones, and nothing else."""
    is_matrix = feed.ndim == 2 and feed.dtype.kind in "biuf"
    return is_matrix and bool(feed.any() and not feed.all() and ((feed == 0) | (feed == 1)).all())


def _padded_positions(paddings: list[Array], found: Array) -> Array:
    """A mask of the padded positions in an output of vectors or a KV cache.

    NaN and infinity are never marked, since they spoil any pooling.
    """
    axis = 1 if found.ndim == 3 else 2
    fitting = [each for each in paddings if found.ndim in (3, 4) and each.shape == (len(found), found.shape[axis])]
    if len(fitting) != 1:  # of two masks, nothing tells which one is this output's
        return np.zeros((), bool)
    return np.asarray(np.expand_dims(fitting[0], (2,) if found.ndim == 3 else (1, 3)) & np.isfinite(found))


def _excuse_masked_positions(trial: ExcuseContext, pair: OutputPair, verdict: Verdict) -> OutputPair | None:
    """The pair with its padded and masked positions marked to be ignored; None if it has none.

    This applies even to a pair that passes, since a mask's huge numbers would drown a real error.
    """
    marked = mark_masked_positions(trial.typing, trial.names, pair)
    return marked if marked.masked else None


def _excuse_changed_quantizer_noise(trial: ExcuseContext, pair: OutputPair, verdict: Verdict) -> OutputPair | None:
    if verdict.worst_error <= trial.policy.repair_error_goal or not (
        pinned := trial.quantizers.baseline_quantizer_outputs(pair.expected)
    ):
        return None
    steady = trial.rerun_with_pinned_values(pair, pinned)
    return steady if steady and trial.quantizers.are_input_errors_below_noise(pair.expected, steady.actual) else None


def _excuse_near_ties(trial: ExcuseContext, pair: OutputPair, verdict: Verdict) -> OutputPair | None:
    decisions, policy, settled = trial.decisions, trial.policy, None
    # Each choice that is put right may show further ones.
    while verdict.worst_error > policy.repair_error_goal:
        flipped = decisions.flipped_choices(pair.expected, pair.actual)
        ties = [
            choice for choice in flipped if decisions.is_near_tie(choice, pair.expected, pair.actual, policy.tolerance)
        ]
        trial.changed_shapes |= dict.fromkeys(filter(flows_into_shape_input, ties))
        names = sorted(
            {call_qualified_name(choice) for choice in ties if choice not in trial.changed_shapes} - pair.pinned.keys()
        )
        pinned = {name: pair.expected[name][0].astype(pair.actual[name][0].dtype) for name in names}
        if not pinned or (again := trial.rerun_with_pinned_values(pair, pinned)) is None:
            break
        pair = settled = again
        verdict = judge_output_pairs([pair], trial.names, policy)
    return settled


def _excuse_if_exact_run_agrees(trial: ExcuseContext, pair: OutputPair, verdict: Verdict) -> OutputPair | None:
    exact = trial.exact_baseline_outputs(pair) if verdict.failed or verdict.unjudged else None
    if exact is None:
        return None
    against_exact = mark_masked_positions(trial.typing, trial.names, pair._replace(expected=exact))
    found = judge_output_pairs([against_exact], trial.names, trial.policy)
    return None if found.failed or found.unjudged else against_exact


def _excuse_baseline_rounding_error(trial: ExcuseContext, pair: OutputPair, verdict: Verdict) -> OutputPair | None:
    if not verdict.failed or (exact := trial.exact_baseline_outputs(pair)) is None:
        return None
    return pair._replace(allowance=_allowance_from_noise(trial, pair._replace(expected=exact, actual=pair.expected)))


def _excuse_weight_jitter_noise(trial: ExcuseContext, pair: OutputPair, verdict: Verdict) -> OutputPair | None:
    may_be_noise = pair.case.is_generated and verdict.error < _NEVER_NOISE
    if (
        not verdict.failed
        or not (may_be_noise or verdict.bad_slice)
        or (jittered := trial.exact_and_jittered_outputs(pair)) is None
    ):
        return None
    allowance = _allowance_from_noise(trial, jittered)
    return pair._replace(allowance=allowance._replace(error=min(allowance.error, _NEVER_NOISE) if may_be_noise else 0))


def error_between_noisy_runs(trial: ExcuseContext, noise: OutputPair) -> float:
    """The error between two runs that differ only by noise; 0 if it is infinite, as for a changed shape."""
    marked = mark_masked_positions(trial.typing, trial.names, noise)
    error = judge_output_pairs([marked], trial.names, ComparisonPolicy(tolerance=math.inf)).error
    return error if math.isfinite(error) else 0.0


def _allowance_from_noise(trial: ExcuseContext, noise: OutputPair) -> NoiseAllowance:
    """The differences to tolerate: a few times those in `noise`, a pair of outputs that differ only by noise."""
    error, moves = error_between_noisy_runs(trial, noise), {}
    for place, calm, shaken in noise._replace(masked={}).expected_and_actual_arrays(trial.names):
        if can_compare_by_slice(calm, shaken):
            moves[place] = _SLICE_BEYOND_NOISE * np.subtract(*zero_out_non_finite(calm, shaken), dtype=np.float64)
    return NoiseAllowance(_BEYOND_NOISE * error, _SLICE_BEYOND_NOISE * error, moves)


def _excuse_quantization_noise(trial: ExcuseContext, pair: OutputPair, verdict: Verdict) -> OutputPair | None:
    if not verdict.failed:
        return None
    moves: dict[Place, Array] = {}
    for place, old, new in pair.expected_and_actual_arrays(trial.names):
        if can_compare_by_slice(old, new) and pair.case.is_generated:  # made-up tokens are lost by chance
            moves[place] = np.broadcast_to(math.inf, old.shape)
        elif can_compare_by_slice(old, new):
            moves[place] = _allowed_elementwise_error(*zero_out_non_finite(old, new), trial.policy.slice_tolerance)
    is_lenient = pair.case.is_generated and trial.policy.tolerance >= QUANTIZED_TOLERANCE
    return pair._replace(allowance=NoiseAllowance(_COLLAPSE if is_lenient else 0.0, 0.0, moves))


def _allowed_elementwise_error(old: Array, new: Array, limit: float) -> Array:
    """The error allowed for each element: a few times the RMS error of the whole array.

    In an array of at most three axes, it is 0 throughout each row of significant size whose relative error is above
    `limit`.
    """
    is_lost = np.zeros((), bool)
    if old.ndim <= _MOST_AXES_OF_TOKENS:
        sizes, errors = (
            np.sqrt(np.square(each, dtype=np.float64).mean(-1, keepdims=True)) for each in (old, old - new)
        )
        is_lost = (sizes >= min_significant_slice_magnitude(old)) & (errors > limit * sizes)
    return np.broadcast_to(np.where(is_lost, 0, _BEYOND_NOISE * root_mean_square(old - new)), old.shape)


class ExcuseCondition(NamedTuple):
    """One rule for ignoring a harmless difference: its wording for the log, and the function for it."""

    words: str
    apply: Callable[[ExcuseContext, OutputPair, Verdict], OutputPair | None]


# In the order in which they are tried.
EXCUSES = {
    DifferenceExcuse.MASKED: ExcuseCondition(
        "the number is a masked score, or lies where an input that masks attention scores marks padding",
        _excuse_masked_positions,
    ),
    DifferenceExcuse.REDRAWN_NOISE: ExcuseCondition(
        "each quantiser's operand is off by less than the noise that the quantiser adds anyway",
        _excuse_changed_quantizer_noise,
    ),
    DifferenceExcuse.NEAR_TIES: ExcuseCondition(
        "a few choices tip over, though their operands are within the tolerance", _excuse_near_ties
    ),
    DifferenceExcuse.EXACT_ARITHMETIC: ExcuseCondition(
        "the outputs are those that the original gives unrounded", _excuse_if_exact_run_agrees
    ),
    DifferenceExcuse.BASELINE_NOISE: ExcuseCondition(
        "the original is about as far from its own exact outputs", _excuse_baseline_rounding_error
    ),
    DifferenceExcuse.OWN_NOISE: ExcuseCondition(
        "jittering the weights by half a step does about as much, to a slice or on generated inputs",
        _excuse_weight_jitter_noise,
    ),
    DifferenceExcuse.QUANTIZATION_NOISE: ExcuseCondition(
        "a small slice is no further off than the rest, or generated inputs fall short of a collapse",
        _excuse_quantization_noise,
    ),
}
