import logging

import numpy as np
import pytest

from onnxlint.evaluate.evaluator import Evaluator, WatchedInnerValues
from onnxlint.evaluate.judge.verdict import ComparisonPolicy, DifferenceExcuse
from onnxlint.evaluate.run import DEPLOYED, EXACT, Baseline, RunCounter
from onnxlint.runtime.emulation.cuts import whole_model_slice
from onnxlint.runtime.failures import RunError
from tests.evaluate.support import INF, evaluator_of, generated, graph, noise, outputs, sample

PLAIN = "g (float[n] x) => (float[n] y) { y = Neg(x) }"
LAYER = "g (float16[n, 8] x) => (float16[n, 8] y) { y = MatMul(x, w) }"


@pytest.mark.parametrize(
    ("excuses", "watched"), [([], ("y", "c", "h")), ([DifferenceExcuse.REDRAWN_NOISE], ("y", "c", "h", "q"))]
)
def test_quantisers_are_watched_only_for_the_excuse_that_needs_them(excuses, watched):
    text = "g (float[2] x) => (float[2] y) { h = Neg(x) c = Floor(h) q = QuantizeLinear(h, s) d = DequantizeLinear(q, s) y = Add(c, d) }"
    typing = graph(text, s=1.0)
    assert (
        WatchedInnerValues.needed_for_comparison(typing, whole_model_slice(typing.program), excuses)
        .cut_with_watched_outputs(whole_model_slice(typing.program))
        .outputs
        == watched
    )


def test_runs_are_counted_on_the_callers_counter_under_the_steps_name():
    typing, told = graph(PLAIN), []
    evaluator = Evaluator(
        typing, whole_model_slice(typing.program), ComparisonPolicy(0.1), RunCounter(lambda *step: told.append(step))
    )
    evaluator.begin_step("a step")
    evaluator.run_exact_baseline([sample(x=[1.0])])
    assert told == [("a step", 1)]


def test_an_ignored_output_is_not_judged():
    evaluator = evaluator_of(graph("g (float[1] x) => (float[1] y, float[1] z) { y = Neg(x) z = Abs(x) }"))
    baseline, wrong = Baseline([sample()], [outputs(y=[1.0], z=[1.0])]), [outputs(y=[1.0], z=[2.0])]
    assert [evaluator.judge_outputs(baseline._replace(ignored=[name]), wrong).failed for name in "yz"] == [True, False]


def test_a_version_that_fails_on_one_case_fails():
    text = "g (float16[1] x) => (float16[1] y) { s = Add(x, big)  d = Sub(s, big)  i = Cast<to = 7>(d)  y = Gather(table, i) }"
    evaluator = evaluator_of(graph(text, big=2048.0, table=[1.0, 2.0]))
    verdict, pairs = evaluator.run_and_judge_with_outputs(
        evaluator.run_exact_baseline([sample(x=[0.0]), sample(x=[1.5])]), DEPLOYED
    )
    assert (verdict.failed, verdict.error, pairs) == (True, INF, [])


def test_only_the_excuses_of_the_policy_apply_and_only_to_the_cases_that_meet_them():
    baseline = Baseline([sample(), sample()], [outputs(y=[1.0])] * 2, exact=[outputs(y=[5.0]), outputs(y=[2.0])])
    for excuses, errors in (((), [1, 1]), ([DifferenceExcuse.EXACT_ARITHMETIC], [1, 0])):
        verdict = evaluator_of(graph(PLAIN), ComparisonPolicy(0.1, frozenset(excuses))).judge_outputs(
            baseline, [outputs(y=[2.0])] * 2
        )
        assert [each.error for each in verdict.by_case] == errors
        assert [each.excuses for each in verdict.by_case] == [(), tuple(excuses)]


def test_outputs_that_are_at_hand_are_not_run_again_for_a_near_tie():
    evaluator = evaluator_of(
        graph("g (float16[2] x) => (bool[2] y) { s = Add(x, tiny) y = Greater(s, one) }", tiny=1e-4, one=1.0)
    )
    exact = evaluator.run_exact_baseline([sample(x=[1, 0.25])])
    assert evaluator.judge_outputs(exact, evaluator.runs.run_cases(DEPLOYED, exact.cases)).failed
    assert not evaluator.run_and_judge(exact, DEPLOYED).failed


class TestTheBudget:
    def searching(self, numbers, **step):
        evaluator = evaluator_of(graph(PLAIN))
        evaluator.record_input_size(numbers)
        exact = evaluator.run_exact_baseline([sample(x=[1.0])])
        evaluator.begin_step("searching", **step)
        return evaluator, lambda times: [evaluator.run_and_judge(exact, EXACT) for _ in range(times)]

    @pytest.mark.parametrize(("numbers", "runs"), [(3 * 256 * 256, 400), (3 * 256 * 256 + 1, 60)])
    def test_a_search_starts_nothing_new_after_its_runs_which_are_fewer_for_large_inputs(self, numbers, runs):
        evaluator, run = self.searching(numbers)
        run(runs - 1)
        assert evaluator.has_search_runs_left
        run(1)
        assert not evaluator.has_search_runs_left
        evaluator.begin_step("the next search")
        assert evaluator.has_search_runs_left

    def test_the_log_says_so_when_it_stops(self, caplog):
        evaluator, run = self.searching(10**6)
        with caplog.at_level(logging.DEBUG, "onnxlint"):
            for times in (59, 1):
                run(times)
                assert evaluator.has_search_runs_left != ("the search stops" in caplog.text)

    def test_a_search_is_cut_off_at_twice_as_many(self):
        _, run = self.searching(10**6)
        run(120)
        with pytest.raises(RunError, match="all its runs: 120 runs"):
            run(1)

    def test_what_is_no_search_is_not_cut_off(self):
        _, run = self.searching(10**6, is_search=False)
        assert len(run(121)) == 121


class TestNoise:
    def test_it_is_that_of_the_weights_last_digits_and_is_run_once_for_each_case(self):
        evaluator, case = evaluator_of(graph(LAYER, w=noise(8, 8).astype("f2"))), generated(x=noise(8, 8))
        assert 1e-4 < evaluator.error_from_weight_jitter(case) == evaluator.error_from_weight_jitter(case) < 1e-3
        assert evaluator.runs.counter.runs == 2

    def test_a_model_without_weights_has_none_and_is_not_run_for_it(self):
        evaluator = evaluator_of(graph(PLAIN))
        assert (evaluator.error_from_weight_jitter(generated(x=[1.0])), evaluator.runs.counter.runs) == (0, 0)

    def test_a_choice_that_the_jitter_tips_over_is_no_noise(self):
        text = """g (float16[1, 8] x) => (float16[1, 8] y) { a = MatMul(x, w)  b = Gather(w, first)  c = Equal(a, b)
            y = Where(c, a, far) }"""
        w = np.where(np.arange(8) == 0, noise(8, 8), 0).astype("f2")
        assert (
            evaluator_of(graph(text, w=w, first=[0], far=99.0)).error_from_weight_jitter(
                generated(x=np.eye(1, 8, dtype="f4"))
            )
            < 0.01
        )

    def test_a_run_that_the_jitter_breaks_shows_none(self):
        text = """g (float16[1, 8] x) => (float16[1, 8] y) { a = MatMul(x, w)  b = Gather(w, first)  d = Sub(a, b)  e = Mul(d, huge)
            i = Cast<to = 7>(e)  y = Gather(table, i) }"""
        typing = graph(text, w=noise(8, 8).astype("f2"), first=[0], huge=6e4, table=[1.0])
        assert evaluator_of(typing).error_from_weight_jitter(generated(x=np.eye(1, 8, dtype="f4"))) == 0


def test_the_log_tells_the_verdict_and_only_the_excuses_that_mattered(caplog):
    evaluator = evaluator_of(graph(PLAIN), ComparisonPolicy(0.1, frozenset({DifferenceExcuse.BASELINE_NOISE})))
    for exact, is_excused in ((1.0, False), (2.0, True)):
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "onnxlint"):
            evaluator.judge_outputs(
                Baseline([sample()], [outputs(y=[1.0])], exact=[outputs(y=[exact])]), [outputs(y=[2.0])]
            )
        assert ("excused" in caplog.text, "it passes" in caplog.text) == (is_excused, is_excused)
