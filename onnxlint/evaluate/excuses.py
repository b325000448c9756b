"""The differences between two runs that do no harm, each with its condition.

An excuse rests on the graph and on the numbers, never on a name. It takes a pair of outputs with the verdict on it so
far, and returns the pair as it is to be judged instead, or None if its condition does not hold.
"""

import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from onnxlint.analysis.facts.idioms.masks import CLAMPED_MASK, looks_masked
from onnxlint.analysis.facts.idioms.steering import sets_shape
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate.judge.errors import Array, root_mean_square
from onnxlint.evaluate.judge.slices import finite_parts, has_slices, significant_size
from onnxlint.evaluate.judge.verdict import Allowance, Excuse, Pair, Place, Policy, Verdict, judge
from onnxlint.evaluate.near_ties import Decisions
from onnxlint.evaluate.quantizer_noise import QuantizerNoise
from onnxlint.evaluate.request import QUANTIZED_TOLERANCE
from onnxlint.ir.graph import Value
from onnxlint.runtime.emulation.cuts import name_of
from onnxlint.runtime.emulation.runner import Outputs

Pinned = Mapping[str, Array]  # values that are fed, in place of being computed
_BEYOND_NOISE = 3  # a run rounds its activations as well as its weights, so it may be off by this many times the noise
_SLICE_BEYOND_NOISE = 8  # among thousands of slices, some are always several times further off than their noise
_NEVER_NOISE = 0.5  # however sensitive a model is, an error of this size shows more than that
# Random tokens put the published int8 MiniLM 0.58 from its source, and real text 0.15. Collapsed models are past this.
_COLLAPSE = 0.75
_MOST_AXES_OF_TOKENS = 3  # with more, a row is a line of an image


class Trial(Protocol):
    """What an excuse may ask of the comparison that it is part of."""

    typing: Typing
    policy: Policy
    names: Collection[str]  # of the outputs that are judged
    decisions: Decisions
    quantizers: QuantizerNoise
    changed_shapes: dict[Value, None]

    def rerun(self, pair: Pair, pinned: Pinned) -> Pair | None:
        """Run the case again, with these values fed. None if that fails."""

    def jittered(self, pair: Pair) -> Pair | None:
        """The model's exact outputs on the case, and those with its weights jittered by half a step."""

    def exact_baseline(self, pair: Pair) -> Outputs | None:
        """What the baseline gives on the case if it does not round."""


def is_within_noise(error: float, noise: float) -> bool:
    """Whether an error is of the size that rounding gives, where `noise` is that of one way of rounding."""
    return error <= _BEYOND_NOISE * noise < math.inf


def with_masks(typing: Typing, names: Collection[str], pair: Pair) -> Pair:
    """Mark the padded positions and the masked scores in a pair of outputs, so that they are not judged."""
    masks, values = typing.facts.idioms.masks, typing.program.main.values
    paddings = [
        feed == number
        for name, feed in pair.case.feeds.items()
        if isinstance(feed, np.ndarray) and _is_zeros_and_ones(feed) and name in values
        if (number := masks.padding_number(values[name])) is not None
    ]
    masked = {}
    for place, old, new in pair._replace(masked={}).arrays(names):
        if old.dtype.kind != "f" or old.shape != new.shape:
            continue
        hidden, is_low = _padded(paddings, new), new <= CLAMPED_MASK
        if is_low.any() and masks.may_be_masked(values[place[0]]):
            hidden = hidden | (is_low & looks_masked(old))
        if hidden.any():
            masked[place] = hidden
    return pair._replace(masked=masked)


def _is_zeros_and_ones(feed: Array) -> bool:
    """Whether this could be a padding mask that marks something: a matrix of both numbers, and no other."""
    is_matrix = feed.ndim == 2 and feed.dtype.kind in "biuf"
    return is_matrix and bool(feed.any() and not feed.all() and ((feed == 0) | (feed == 1)).all())


def _padded(paddings: list[Array], found: Array) -> Array:
    """Where an output of vectors, or a KV cache, is padding. A NaN counts even there, as it spoils any pooling."""
    axis = 1 if found.ndim == 3 else 2
    fitting = [each for each in paddings if found.ndim in (3, 4) and each.shape == (len(found), found.shape[axis])]
    if len(fitting) != 1:  # of two masks, nothing tells which one is this output's
        return np.zeros((), bool)
    return np.asarray(np.expand_dims(fitting[0], (2,) if found.ndim == 3 else (1, 3)) & np.isfinite(found))


def _masked(trial: Trial, pair: Pair, verdict: Verdict) -> Pair | None:
    """Excuse masked positions, even in a pair that passes: a mask's huge numbers would drown a real error."""
    marked = with_masks(trial.typing, trial.names, pair)
    return marked if marked.masked else None


def _redrawn_noise(trial: Trial, pair: Pair, verdict: Verdict) -> Pair | None:
    if verdict.harm <= trial.policy.goal or not (pinned := trial.quantizers.exact_results(pair.expected)):
        return None
    steady = trial.rerun(pair, pinned)
    return steady if steady and trial.quantizers.drowns_the_error(pair.expected, steady.actual) else None


def _near_ties(trial: Trial, pair: Pair, verdict: Verdict) -> Pair | None:
    decisions, policy, settled = trial.decisions, trial.policy, None
    # Each choice that is put right may show further ones.
    while verdict.harm > policy.goal:
        flipped = decisions.flipped(pair.expected, pair.actual)
        ties = [
            choice for choice in flipped if decisions.is_near_tie(choice, pair.expected, pair.actual, policy.tolerance)
        ]
        trial.changed_shapes |= dict.fromkeys(filter(sets_shape, ties))
        names = sorted({name_of(choice) for choice in ties if choice not in trial.changed_shapes} - pair.pinned.keys())
        pinned = {name: pair.expected[name][0].astype(pair.actual[name][0].dtype) for name in names}
        if not pinned or (again := trial.rerun(pair, pinned)) is None:
            break
        pair = settled = again
        verdict = judge([pair], trial.names, policy)
    return settled


def _exact_arithmetic(trial: Trial, pair: Pair, verdict: Verdict) -> Pair | None:
    exact = trial.exact_baseline(pair) if verdict.failed or verdict.unjudged else None
    if exact is None:
        return None
    against_exact = with_masks(trial.typing, trial.names, pair._replace(expected=exact))
    found = judge([against_exact], trial.names, trial.policy)
    return None if found.failed or found.unjudged else against_exact


def _baseline_noise(trial: Trial, pair: Pair, verdict: Verdict) -> Pair | None:
    if not verdict.failed or (exact := trial.exact_baseline(pair)) is None:
        return None
    return pair._replace(allowance=_allowance(trial, pair._replace(expected=exact, actual=pair.expected)))


def _own_noise(trial: Trial, pair: Pair, verdict: Verdict) -> Pair | None:
    may_be_noise = pair.case.is_generated and verdict.error < _NEVER_NOISE
    if not verdict.failed or not (may_be_noise or verdict.bad_slice) or (jittered := trial.jittered(pair)) is None:
        return None
    allowance = _allowance(trial, jittered)
    return pair._replace(allowance=allowance._replace(error=min(allowance.error, _NEVER_NOISE) if may_be_noise else 0))


def noise_error(trial: Trial, noise: Pair) -> float:
    """The whole error of a pair that differs only by noise. A shape that has changed is no noise, and gives 0."""
    marked = with_masks(trial.typing, trial.names, noise)
    error = judge([marked], trial.names, Policy(tolerance=math.inf)).error
    return error if math.isfinite(error) else 0.0


def _allowance(trial: Trial, noise: Pair) -> Allowance:
    """How much difference is allowed, given a pair of outputs that differ only by noise."""
    error, moves = noise_error(trial, noise), {}
    for place, calm, shaken in noise._replace(masked={}).arrays(trial.names):
        if has_slices(calm, shaken):
            moves[place] = _SLICE_BEYOND_NOISE * np.subtract(*finite_parts(calm, shaken), dtype=np.float64)
    return Allowance(_BEYOND_NOISE * error, _SLICE_BEYOND_NOISE * error, moves)


def _quantization_noise(trial: Trial, pair: Pair, verdict: Verdict) -> Pair | None:
    if not verdict.failed:
        return None
    moves: dict[Place, Array] = {}
    for place, old, new in pair.arrays(trial.names):
        if has_slices(old, new) and pair.case.is_generated:  # made-up tokens are lost by chance
            moves[place] = np.broadcast_to(math.inf, old.shape)
        elif has_slices(old, new):
            moves[place] = _even_moves(*finite_parts(old, new), trial.policy.slice_limit)
    is_lenient = pair.case.is_generated and trial.policy.tolerance >= QUANTIZED_TOLERANCE
    return pair._replace(allowance=Allowance(_COLLAPSE if is_lenient else 0.0, 0.0, moves))


def _even_moves(old: Array, new: Array, limit: float) -> Array:
    """How far each number may move: a few times as far as is typical, but not at all in a token that is lost."""
    is_lost = np.zeros((), bool)
    if old.ndim <= _MOST_AXES_OF_TOKENS:
        sizes, errors = (
            np.sqrt(np.square(each, dtype=np.float64).mean(-1, keepdims=True)) for each in (old, old - new)
        )
        is_lost = (sizes >= significant_size(old)) & (errors > limit * sizes)
    return np.broadcast_to(np.where(is_lost, 0, _BEYOND_NOISE * root_mean_square(old - new)), old.shape)


class Condition(NamedTuple):
    """When an excuse holds: in words for the log, and as the function that applies it."""

    words: str
    apply: Callable[[Trial, Pair, Verdict], Pair | None]


# In the order in which they are tried.
EXCUSES = {
    Excuse.MASKED: Condition(
        "the number is a masked score, or lies where an input that masks attention scores marks padding", _masked
    ),
    Excuse.REDRAWN_NOISE: Condition(
        "each quantiser's operand is off by less than the noise that the quantiser adds anyway", _redrawn_noise
    ),
    Excuse.NEAR_TIES: Condition("a few choices tip over, though their operands are within the tolerance", _near_ties),
    Excuse.EXACT_ARITHMETIC: Condition("the outputs are those that the original gives unrounded", _exact_arithmetic),
    Excuse.BASELINE_NOISE: Condition("the original is about as far from its own exact outputs", _baseline_noise),
    Excuse.OWN_NOISE: Condition(
        "jittering the weights by half a step does about as much, to a slice or on generated inputs", _own_noise
    ),
    Excuse.QUANTIZATION_NOISE: Condition(
        "a small slice is no further off than the rest, or generated inputs fall short of a collapse",
        _quantization_noise,
    ),
}
