import numpy as np
import pytest

from onnxlint.evaluate.cases import InputCase, InputTrustLevel
from onnxlint.evaluate.judge.slices import WrongSlice
from onnxlint.evaluate.judge.verdict import (
    ComparisonPolicy,
    DifferenceExcuse,
    NoiseAllowance,
    OutputPair,
    Verdict,
    judge_output_pairs,
    merge_verdicts,
)
from tests.evaluate.support import INF, NAN, outputs

SAMPLE, DRAW, USE = InputCase({}, InputTrustLevel.SAMPLE), InputCase({}), InputCase({}, label="a first step")
POLICY = ComparisonPolicy(0.25)
RESIZES, SHIFTS = POLICY._replace(may_resize={"y"}), POLICY._replace(may_shift={"y"})


def pair(old, new, case=SAMPLE, **more):
    return OutputPair(case, outputs(y=old), outputs(y=new), **more)


def judged(*pairs, policy=POLICY):
    return judge_output_pairs(pairs, ["y"], policy)


def with_first_row(number):
    return np.float32([[number] * 4] + [[1] * 4] * 99)


@pytest.mark.parametrize(
    ("new", "allowed", "failed", "is_noise"),
    [(5.0, 0, False, False), (5.5, 0, True, False), (6.0, 0.5, False, True), (6.5, 0.5, True, False)],
)
def test_an_error_fails_past_both_the_tolerance_and_the_allowance(new, allowed, failed, is_noise):
    found = judged(pair([4.0], [new], allowance=NoiseAllowance(allowed)))
    assert (found.failed, found.is_noise, found.raw_error) == (failed, is_noise, new / 4 - 1)


def test_equal_outputs_name_no_worst_one():
    assert judged(pair([1.0], [1.0])).output is None


def test_masked_numbers_are_not_judged():
    assert judged(pair([1.0, 2.0], [1.0, 9.0], masked={("y", 0): np.array([False, True])})).error == 0


def test_a_search_aims_well_within_the_tolerance():
    assert ComparisonPolicy(0.5).repair_error_goal == pytest.approx(0.05)


@pytest.mark.parametrize(("first", "allowed", "failed"), [(0.5, 0, False), (0.4, 0, True), (0.4, 0.7, False)])
def test_one_slice_fails_an_output_that_agrees_as_a_whole(first, allowed, failed):
    found = judged(pair(with_first_row(1), with_first_row(first), allowance=NoiseAllowance(slice_error=allowed)))
    assert found.failed == bool(found.bad_slice) == failed and found.error < 0.1
    assert found.worst_error == (pytest.approx(0.6) if failed else found.error)


def test_wrong_labels_in_one_row_are_no_bad_slice():
    assert not judged(pair(with_first_row(1).astype(int), with_first_row(0).astype(int))).failed


def test_a_doubtful_case_leaves_the_output_with_a_bad_slice_unjudged():
    found = judged(pair(with_first_row(1), with_first_row(0), InputCase({}, InputTrustLevel.DOUBTFUL)))
    assert (found.failed, found.unjudged) == (False, ("y",))


@pytest.mark.parametrize(
    ("steps", "boxes", "failed"),
    [
        ({}, (0, 500), False),
        ({"y": 0.0}, (0, 500), False),
        ({"y": 0.6}, (0, 100), True),
        ({"y": None}, (-70, 70), True),
        ({"y": None}, (-60, 60), False),
    ],
)
def test_scores_are_held_to_the_step_of_the_outputs_quantiser_which_may_be_dynamic(steps, boxes, failed):
    scores, boxes = np.linspace(0, 1, 8), np.linspace(*boxes, 8)
    found = judged(
        pair(np.stack([boxes, scores]), np.stack([boxes, 0.6 * scores])), policy=POLICY._replace(steps=steps)
    )
    assert found.failed == failed


def test_a_quantised_output_may_have_a_bad_slice_that_is_not_wiped_out():
    assert judged(pair(with_first_row(1), with_first_row(3)), policy=POLICY._replace(steps={"y": 0.0})).bad_slice


@pytest.mark.parametrize(
    ("old", "new", "policy", "is_unaligned"),
    [
        ([1.0, 2.0], [2.0, 1.0], SHIFTS, True),
        ([1.0, 2.0], [2.0, 1.0], RESIZES, False),
        ([1.0, 2.0], [1.0, 2.0, 2.0], RESIZES, True),
        ([1.0, 2.0], [1.0, 2.0, 2.0], SHIFTS, False),
        (["a"], ["b"], SHIFTS, True),
        ([4.0], [5.0], SHIFTS, False),
        ([1.0, 2.0], [], RESIZES, False),
        ([1.0, 2.0], [[1.0, 2.0]], RESIZES, False),
        ([1.0, 2.0], [2.0, NAN], SHIFTS, False),
    ],
)
def test_an_output_that_may_have_moved_is_left_for_a_sample_to_judge(old, new, policy, is_unaligned):
    assert judged(pair(old, new, DRAW), policy=policy).unjudged == ("y",) * is_unaligned


@pytest.mark.parametrize(
    ("new", "policy", "failed", "is_unaligned", "shapes"),
    [
        ([1.0, 2.0, 2.1], RESIZES, False, True, None),
        ([1.0, 2.0, 9.0], RESIZES, True, True, None),
        ([1.0, 2.0, 2.1], POLICY, True, False, ((2,), (3,))),
        ([1.0, INF], POLICY, True, False, None),
    ],
)
def test_shapes_are_told_only_where_they_are_the_fault(new, policy, failed, is_unaligned, shapes):
    found = judged(pair([1.0, 2.0], new), policy=policy)
    assert (found.failed, found.is_unaligned, found.shapes) == (failed, is_unaligned, shapes)


def test_what_a_sample_has_judged_is_not_left_unjudged():
    moved = pair([1.0, 2.0], [2.0, 1.0], USE)
    assert judged(moved, moved._replace(case=SAMPLE), policy=SHIFTS).unjudged == ()


@pytest.mark.parametrize(
    ("cases", "sizes", "failed"),
    [
        ((DRAW, DRAW), (999, 999), False),
        ((DRAW, DRAW), (1000, 999), False),
        ((DRAW, DRAW), (1000, 1000), True),
        ((DRAW, USE), (1, 1), True),
        ((USE, DRAW), (1, 1), True),
        ((DRAW, SAMPLE), (1, 1), True),
    ],
)
def test_small_outputs_of_random_draws_are_judged_together(cases, sizes, failed):
    large, small = np.full(sizes[0], 100.0), np.ones(sizes[1])
    assert judged(pair(large, large, cases[0]), pair(small, 2 * small, cases[1])).failed == failed


def test_a_sample_does_not_dilute_the_error_of_the_draws():
    wrong = pair([1.0], [2.0], DRAW)
    assert judged(wrong, wrong, pair([100.0], [100.0])).error == 1


@pytest.mark.parametrize(("draws", "failed"), [(1, True), (2, False)])
def test_outputs_that_are_judged_together_have_no_slices(draws, failed):
    assert judged(*[pair(with_first_row(1), with_first_row(0), DRAW)] * draws).failed == failed


def test_draws_are_judged_apart_if_one_has_another_shape():
    found = judged(pair([1.0], [1.0], DRAW), pair([1.0], [1.0, 1.0], DRAW))
    assert [each.failed for each in found.by_case] == [False, True]


def test_empty_sequences_agree():
    assert not judged(*[OutputPair(DRAW, {"y": []}, {"y": []})] * 2).failed


def test_a_sequence_of_another_length_fails():
    assert judged(OutputPair(SAMPLE, outputs(y=[1.0]), {"y": []})).error == INF


FINE = Verdict(error=0.2, raw_error=0.2, output="fine")
NOISY = Verdict(error=0.9, raw_error=0.9, output="noisy", is_noise=True)
SLICED = Verdict(True, 0.1, output="sliced", bad_slice=WrongSlice("y[0]", 0.6))


@pytest.mark.parametrize(
    ("verdicts", "output", "error", "harm"),
    [
        ([NOISY], "noisy", 0.9, 0),
        ([NOISY, FINE], "fine", 0.2, 0.2),
        ([FINE, SLICED], "sliced", 0.2, 0.6),
        ([FINE, SLICED._replace(is_noise=True, error=0.9)], "sliced", 0.9, 0.6),
    ],
)
def test_the_worst_case_counts_and_noise_is_no_harm(verdicts, output, error, harm):
    found = merge_verdicts(verdicts)
    assert (found.output, found.error, found.worst_error) == (output, error, harm)


def test_a_joined_verdict_keeps_what_was_excused():
    found = merge_verdicts([FINE, NOISY._replace(excuses=(DifferenceExcuse.OWN_NOISE,))])
    assert (found.raw_error, found.excuses) == (0.9, (DifferenceExcuse.OWN_NOISE,))
