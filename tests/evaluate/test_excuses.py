"""Each excuse, with outputs on either side of its condition."""

import numpy as np
import pytest

from onnxlint.evaluate.excuses import is_within_noise_margin, mark_masked_positions
from onnxlint.evaluate.judge.verdict import ComparisonPolicy, DifferenceExcuse, OutputPair
from onnxlint.evaluate.run import DEPLOYED, Baseline
from tests.evaluate.support import INF, NAN, evaluator_of, generated, graph, names, noise, outputs, sample

PLAIN = "g (float[n] x) => (float[n] y) { y = Neg(x) }"
ATTENDS = """g (float[b, n] hide, float[b, n] other, float[b, n] x) => (float[b, n] p, float[?] y) <float low = {-10000}> {
    bias = Mul(hide, low)  s = Add(x, bias)  p = Softmax(s)  y = Neg(other) }"""


def judged(excuse, old, new, *, case=None, exact=None, tolerance=0.05, text=PLAIN, **policy):
    evaluator = evaluator_of(graph(text), ComparisonPolicy(tolerance, frozenset({excuse}), **policy))
    baseline = Baseline([case or sample()], [outputs(y=old)], exact=() if exact is None else [outputs(y=exact)])
    return evaluator.judge_outputs(baseline, [outputs(y=new)])


def rows(first, rest=1.0, count=400):
    return np.float32([[first] * 4] + [[rest] * 4] * (count - 1))


@pytest.mark.parametrize(("error", "own", "expected"), [(0.75, 0.25, True), (0.8, 0.25, False), (0.1, INF, False)])
def test_an_error_is_within_a_few_times_a_finite_noise(error, own, expected):
    assert is_within_noise_margin(error, own) == expected


class TestMasks:
    def masked(self, old, new, text=ATTENDS, **feeds):
        found = mark_masked_positions(
            graph(text), ["y"], OutputPair(sample(**feeds), outputs(y=old), outputs(y=new))
        ).masked
        return found.get(("y", 0))

    @pytest.mark.parametrize(("shape", "index"), [((1, 3, 2), np.s_[:, 2]), ((1, 2, 3, 5), np.s_[:, :, 2])])
    def test_padded_positions_of_vectors_and_of_a_cache_are_hidden(self, shape, index):
        expected = np.zeros(shape, bool)
        expected[index] = True
        assert np.array_equal(self.masked(np.ones(shape), np.ones(shape), hide=[[0, 0, 1]]), expected)

    @pytest.mark.parametrize(
        ("feeds", "shape"),
        [
            pytest.param({"other": [[0, 0, 1]]}, (1, 3, 2), id="an input that masks nothing"),
            pytest.param({"unknown": [[0, 0, 1]]}, (1, 3, 2), id="no input"),
            pytest.param({"hide": [[1, 1, 1]]}, (1, 3, 2), id="only padding"),
            pytest.param({"hide": [[0, 2, 1]]}, (1, 3, 2), id="other numbers"),
            pytest.param({"hide": np.array([[0, 0, 1]], object)}, (1, 3, 2), id="objects"),
            pytest.param({"hide": [[0, 0, 1]]}, (1, 4, 2), id="another length"),
            pytest.param({"hide": [[0, 0, 1]]}, (1, 3), id="no vectors"),
            pytest.param({"hide": [[0, 0, 1]]}, (1, 2, 3, 2, 2), id="five axes"),
        ],
    )
    def test_nothing_is_hidden_without_a_mask_that_fits(self, feeds, shape):
        assert self.masked(np.ones(shape), np.ones(shape), **feeds) is None

    def test_a_mask_of_zeros_that_would_hide_everything_hides_nothing(self):
        text, y = (
            ATTENDS.replace("bias = Mul(hide, low)", "on = Cast<to = 9>(hide) bias = Where(on, x, low)"),
            np.ones((1, 3, 2)),
        )
        assert self.masked(y, y, text, hide=[[0, 0, 0]]) is None
        assert self.masked(y, y, text, hide=[[0, 1, 0]]).sum() == 4

    def test_a_sequence_is_no_mask(self):
        pair = OutputPair(sample()._replace(feeds={"hide": [np.ones(2)]}), outputs(y=[1.0]), outputs(y=[1.0]))
        assert not mark_masked_positions(graph(ATTENDS), ["y"], pair).masked

    @pytest.mark.parametrize(
        ("old", "new"),
        [
            (np.ones((1, 3, 2), int),) * 2,
            (np.ones((1, 3, 2)), np.ones((1, 3, 4))),
            (np.ones((1, 3, 2)), np.full((1, 3, 2), NAN)),
        ],
    )
    def test_padding_hides_no_label_no_other_shape_and_no_nan(self, old, new):
        assert self.masked(old, new, hide=[[0, 0, 1]]) is None

    @pytest.mark.parametrize(
        ("added", "old", "new", "failed"),
        [
            ("low", -1e9, -10_000, False),
            ("low", -1e9, -9_999, True),
            ("low", -1e8, -10_000, True),
            ("small", -1e9, -10_000, True),
        ],
    )
    def test_a_masked_score_may_be_any_very_low_number(self, added, old, new, failed):
        text = f"g (float[2] x) => (float[2] y) <float[2] low = {{0, -1e9}}, float small = {{1}}> {{ h = Mul(x, x) y = Add(h, {added}) }}"
        assert judged(DifferenceExcuse.MASKED, [1.0, old], [1.0, new], text=text).failed == failed

    def test_a_mask_does_not_drown_a_real_error(self):
        text = "g (float[2] x) => (float[2] y) <float[2] low = {0, -1e9}> { y = Add(x, low) }"
        assert judged(DifferenceExcuse.MASKED, [1.0, -1e9], [2.0, -1e9], text=text).error == 1


class TestTheOriginalsExactRun:
    @pytest.mark.parametrize(
        ("new", "exact", "error", "is_excused"),
        [
            ([2.0], [2.0], 0, True),
            ([2.0], [1.5], 1, False),
            ([2.0], None, 1, False),
            ([1.03125], [1.03125], 0.03125, False),
        ],
    )
    def test_a_failure_is_excused_if_it_agrees_with_exact_arithmetic(self, new, exact, error, is_excused):
        found = judged(DifferenceExcuse.EXACT_ARITHMETIC, [1.0], new, exact=exact)
        assert (found.error, found.raw_error, bool(found.excuses)) == (error, new[0] - 1, is_excused)

    def test_exact_arithmetic_judges_what_the_original_leaves_unjudged(self):
        found = judged(
            DifferenceExcuse.EXACT_ARITHMETIC, [1.0], [1.0, 2.0], exact=[1.0, 2.0], case=generated(), may_resize={"y"}
        )
        assert (found.unjudged, found.excuses) == ((), (DifferenceExcuse.EXACT_ARITHMETIC,))

    def test_an_exact_run_that_cannot_judge_excuses_nothing(self):
        assert judged(
            DifferenceExcuse.EXACT_ARITHMETIC, [1.0], [2.0], exact=[1.0, 2.0], case=generated(), may_resize={"y"}
        ).failed

    @pytest.mark.parametrize(
        ("new", "exact", "failed"),
        [([1.4], [1.0], False), ([1.5], [1.0], True), ([1.4], None, True), ([1.4], [1.0, 1.0], True)],
    )
    def test_a_repair_may_be_three_times_as_far_off_as_the_original_is(self, new, exact, failed):
        assert judged(DifferenceExcuse.BASELINE_NOISE, [1.1], new, exact=exact).failed == failed

    def test_an_exact_run_of_another_shape_allows_nothing(self):
        assert judged(DifferenceExcuse.BASELINE_NOISE, rows(1), rows(0), exact=rows(1, count=3)).failed

    @pytest.mark.parametrize(("first", "failed"), [(0.3, False), (0.1, True)])
    def test_a_slice_may_move_eight_times_as_far_as_it_does_in_the_original(self, first, failed):
        assert judged(DifferenceExcuse.BASELINE_NOISE, rows(1), rows(first), exact=rows(1.1)).failed == failed

    @pytest.mark.parametrize(("first", "failed"), [(0.3, False), (0.2, True)])
    def test_or_eight_times_as_far_as_the_whole_output_does(self, first, failed):
        assert judged(DifferenceExcuse.BASELINE_NOISE, rows(1), rows(first), exact=rows(1, 1.1)).failed == failed


class TestQuantizationNoise:
    @pytest.mark.parametrize(
        ("case", "tolerance", "error", "failed"),
        [
            (generated(), 0.5, 0.7, False),
            (generated(), 0.5, 0.8, True),
            (generated(), 0.4, 0.7, True),
            (sample(), 0.5, 0.7, True),
        ],
    )
    def test_generated_inputs_only_show_a_collapse_unless_the_user_asks_for_more(self, case, tolerance, error, failed):
        assert (
            judged(DifferenceExcuse.QUANTIZATION_NOISE, [1.0], [1 + error], case=case, tolerance=tolerance).failed
            == failed
        )

    @pytest.mark.parametrize(
        ("case", "size", "shape", "others_move", "failed"),
        [
            pytest.param(generated(), 1, (400, 4), 0, False, id="a made-up token"),
            pytest.param(sample(), 0.25, (400, 4), 0.125, True, id="a real token"),
            pytest.param(sample(), 0.25, (1, 400, 4), 0.125, True, id="a real token in a batch"),
            pytest.param(sample(), 0.25, (1, 1, 400, 4), 0.125, False, id="a line of an image"),
            pytest.param(sample(), 0.2, (400, 4), 0.125, False, id="a small token, no further off than the rest"),
            pytest.param(sample(), 0.2, (400, 4), 0.05, True, id="a small token, much further off"),
        ],
    )
    def test_a_slice_may_be_lost_unless_it_is_a_real_token_or_stands_out(self, case, size, shape, others_move, failed):
        old, new = rows(size).reshape(shape), rows(0, 1 + others_move).reshape(shape)
        assert judged(DifferenceExcuse.QUANTIZATION_NOISE, old, new, case=case, tolerance=0.5).failed == failed

    def test_an_error_that_passes_needs_no_excuse(self):
        found = evaluator_of(graph(PLAIN), ComparisonPolicy(0.5, frozenset({DifferenceExcuse.QUANTIZATION_NOISE})))
        _, (pair,) = found.judge_and_return_output_pairs(
            Baseline([generated()], [outputs(y=[1.0])]), [outputs(y=[1.1])], None
        )
        assert pair.allowance.error == 0

    @pytest.mark.parametrize("case", [sample(), generated()])
    def test_another_shape_is_no_noise(self, case):
        assert judged(DifferenceExcuse.QUANTIZATION_NOISE, rows(1), rows(1, count=3), case=case, tolerance=0.5).failed

    def test_a_small_channel_of_tokens_that_are_kept_may_be_lost(self):
        old = rows(1) * np.float32([1, 1, 1, 0.1])
        assert not judged(DifferenceExcuse.QUANTIZATION_NOISE, old, old + np.float32(0.1), tolerance=0.5).failed


class TestOwnNoise:
    """The output is the difference between two like products, so that the weights' last digits matter much."""

    def off_by(self, share, *, make=generated, apart=0.005, index=np.s_[:]):
        """The verdict on outputs that are off by a share of themselves, and the model's noise."""
        w = noise(8, 8).astype("f2")
        near = (w + np.float32(apart) * noise(8, 8, seed=1)).astype("f2")
        text = "g (float16[n, 8] x) => (float16[n, 8] y) { a = MatMul(x, w)  b = MatMul(x, near)  y = Sub(a, b) }"
        evaluator, case = evaluator_of(graph(text, w=w, near=near)), make(x=noise(200, 8))
        exact = evaluator.run_exact_baseline([case])
        wrong = exact.outputs[0]["y"][0].copy()
        wrong[index] *= 1 + (share(evaluator.error_from_weight_jitter(case)) if callable(share) else share)
        return evaluator.judge_outputs(exact, [outputs(y=wrong)])

    @pytest.mark.parametrize(
        ("make", "times", "failed"), [(generated, 2.9, False), (generated, 3.1, True), (sample, 2.9, True)]
    )
    def test_generated_inputs_may_be_off_by_a_few_times_the_noise(self, make, times, failed):
        assert self.off_by(lambda own: times * own, make=make).failed == failed

    @pytest.mark.parametrize(("share", "failed"), [(0.45, False), (0.55, True)])
    def test_but_not_by_half_however_noisy_the_model_is(self, share, failed):
        assert self.off_by(share, apart=0.0005).failed == failed

    def test_the_noise_is_not_run_for_outputs_that_it_could_not_excuse(self):
        for make, share in ((generated, 0.01), (generated, 0.6), (sample, 0.1)):
            evaluator = evaluator_of(
                graph("g (float16[n, 8] x) => (float16[n, 8] y) { y = MatMul(x, w) }", w=noise(8, 8).astype("f2"))
            )
            exact = evaluator.run_exact_baseline([make(x=noise(2, 8))])
            evaluator.judge_outputs(exact, [outputs(y=exact.outputs[0]["y"][0] * (1 + share))])
            assert evaluator.runs.counter.runs == 1

    @pytest.mark.parametrize(("apart", "failed"), [(0.005, False), (0.5, True)])
    def test_a_slice_of_a_sample_may_be_noise_too(self, apart, failed):
        assert self.off_by(0.32, make=sample, apart=apart, index=0).failed == failed


class TestReruns:
    TIES = """g (float16[n] x) => (float16[n] y) { s = Add(x, tiny)  c = Greater(s, one)  h = Where(c, high, x)  @ }"""

    def deployed(self, text, case, **constants):
        evaluator = evaluator_of(graph(text, **constants))
        return evaluator.run_and_judge(evaluator.run_exact_baseline([case]), DEPLOYED), evaluator

    @pytest.mark.parametrize(("high", "is_excused"), [(9.0, True), (1.02, True), (1.002, False)])
    def test_a_near_tie_is_put_right_if_it_does_more_harm_than_a_search_aims_for(self, high, is_excused):
        found, _ = self.deployed(
            self.TIES.replace("@", "y = Neg(h)"), sample(x=[1, 0.25]), tiny=1e-4, one=1.0, high=high
        )
        assert (found.error == 0, found.excuses) == (is_excused, (DifferenceExcuse.NEAR_TIES,) * is_excused)

    def test_a_choice_on_wrong_numbers_is_not(self):
        text = "g (float16[2] x) => (bool[2] y) { s = Add(x, big) d = Sub(s, big) y = Greater(d, least) }"
        assert self.deployed(text, sample(x=[0.5, 0.125]), big=2048.0, least=0.25)[0].failed

    def test_a_choice_that_is_put_right_may_show_the_next(self):
        rest = "t = Add(h, tiny)  d = Greater(t, high)  y = Where(d, one, big)"
        found, _ = self.deployed(
            self.TIES.replace("@", rest), sample(x=[1, 0.25]), tiny=1e-4, one=1.0, high=9.0, big=99.0
        )
        assert found.raw_error > 0.5 and found.error == 0

    def test_a_tie_that_sets_a_shape_is_recorded_and_not_excused(self):
        text = """g (float16[2] x) => (int64[n] y) { s = Add(x, tiny)  c = Ceil(s)  t = ReduceSum<keepdims = 0>(c)
            n = Cast<to = 7>(t)  y = Range(zero, n, one) }"""
        found, evaluator = self.deployed(text, sample(x=[1, 0.25]), tiny=1e-4, zero=0, one=1)
        assert found.failed and names(evaluator.changed_shapes) == ["c"]

    @pytest.mark.parametrize(
        ("lost", "offset", "is_excused"), [(0.25, 0, True), (0.3125, 0, False), (0.25, 50, True), (0.25, 500, False)]
    )
    def test_noise_that_a_quantiser_draws_anew_is_excused_if_it_matters(self, lost, offset, is_excused):
        text = """g (float16[4] x) => (float[4] y) { s = Add(x, big)  left = Sub(s, big)  spread = Add(left, levels)
            wide = Cast<to = 1>(spread)  q = QuantizeLinear(wide, step)  d = DequantizeLinear(q, step)  y = Add(d, offset) }"""
        constants = {
            "big": 2048.0,
            "levels": [0.375, 1.375, 2.375, 3.375],
            "step": np.float32(1),
            "offset": np.float32(offset),
        }
        found, _ = self.deployed(text, sample(x=[lost] * 4), **constants)
        assert found.excuses == (DifferenceExcuse.REDRAWN_NOISE,) * is_excused
