import numpy as np
import pytest

from onnxlint.evaluate.explain.departure import overrides_restoring_constants
from onnxlint.evaluate.run import Baseline
from onnxlint.evaluate.twin import (
    UnroundedModelRunner,
    describe_constant_behind_non_finite,
    slice_with_sampled_inputs,
)
from onnxlint.model.errors import MeasurementInputError
from onnxlint.runtime.failures import RunError
from tests.evaluate.support import INF, NAN, evaluator_of, graph, names, outputs, raw, sample, value

SQUARE = "g (float16[n] x) => (float16[n] y) { y = Mul(x, x) }"


def twin_of(text, sums=(), **constants):
    return UnroundedModelRunner(evaluator_of(graph(text, **constants), sums=sums))


def by_name(peaks):
    return {each.name: peak for each, peak in peaks.items()}


@pytest.mark.parametrize(
    ("samples", "fed"), [([], ("x",)), ([raw(x=1, w=1)], ("x", "w")), ([raw(x=1, w=1), raw(x=1)], ("x",))]
)
def test_an_input_with_a_default_is_fed_if_every_sample_has_it(samples, fed):
    assert (
        slice_with_sampled_inputs(
            graph("g (float[1] x, float[1] w = {1}) => (float[1] y) { y = Mul(x, w) }"), samples
        ).inputs
        == fed
    )


@pytest.mark.parametrize(
    ("dims", "samples", "count"), [("n, 2", [raw(x=[[1, 2]])], 1), ("n, 2", [], 4), ("1, 200000", [], 2), ("", [], 4)]
)
def test_without_a_sample_inputs_are_generated_and_fewer_if_they_are_large(dims, samples, count):
    twin = twin_of(f"g (float[{dims}] x) => (float[] y) {{ y = ReduceMax(x) }}")
    assert len(twin.run_samples_and_realistic_cases(samples).cases) == count


@pytest.mark.parametrize(("arrays", "error"), [({"i": [5], "x": [1]}, RunError), ({"i": [5]}, MeasurementInputError)])
def test_a_failure_on_an_incomplete_sample_is_the_samples_fault(arrays, error):
    with pytest.raises(error):
        twin_of("g (int64[1] i, float[1] x) => (float[1] y) { y = Gather(x, i) }").run_samples_and_realistic_cases(
            [raw(**arrays)]
        )


def test_a_refusal_to_load_is_not():
    with pytest.raises(RunError):
        twin_of(
            "g (float[1] x, float[1] z) => (float[1] y) { y = Add<nonsense = 1>(x, z) }"
        ).run_samples_and_realistic_cases([raw(x=[1])])


class TestPeaks:
    @pytest.mark.parametrize(("cases", "peak"), [([[300.0], [2.0]], 90_000), ([[INF, 3.0]], 9), ([[NAN, 3.0]], 9)])
    def test_a_peak_is_the_largest_finite_number_of_all_cases(self, cases, peak):
        twin = twin_of(SQUARE)
        twin.run_cases([sample(x=x) for x in cases])
        assert by_name(twin.peaks) == {"y": peak}

    def test_a_case_is_run_again_only_if_an_infinity_hides_a_peak(self):
        for x, runs in ((1.0, 1), (INF, 2)):
            twin = twin_of(SQUARE)
            twin.run_cases([sample(x=[x])])
            assert twin.evaluator.runs.counter.runs == runs

    def test_an_infinity_in_a_branch_hides_no_peak(self):
        twin = twin_of(
            """g (float16[n] x) => (float16[n] y) { y = If(yes) <then_branch = a () => (float16[n] p) { h = Neg(x) p = Mul(h, h) },
            else_branch = b () => (float16[n] q) { q = Neg(x) }> }""",
            yes=True,
        )
        twin.run_cases([sample(x=[INF, 3.0])])
        assert by_name(twin.peaks).items() >= {("h", 3), ("p", 9)}

    def test_the_sum_inside_a_kernel_has_a_peak_of_its_own(self):
        twin = twin_of("g (float16[n] x) => (float16[1] y) { y = ReduceL2(x) }")
        twin.run_cases([sample(x=[3.0, 4.0])])
        assert (by_name(twin.peaks), by_name(twin.inner_peaks), twin.weight_counts) == ({"y": 5}, {"y": 25}, {})

    @pytest.mark.parametrize(
        ("levels", "is_loud"), [([0.1], True), ([0.1, 2.0], False), ([0.0], False), ([0.35], True), ([0.6], False)]
    )
    def test_generated_signals_that_are_far_louder_than_every_sample_have_their_peaks_apart(self, levels, is_loud):
        """The four draws peak at 1.6 to 2.5 or so."""
        twin = twin_of("g (float16[1, 1, 30] x, float16[1] gain) => (float16[] y) { y = Conv(x, w) }", w=[[[1.0]]])
        twin.run_generated_cases([sample(x=[[[-level] + [0.0] * 29]], gain=[1.0]) for level in levels])
        assert (bool(twin.loud_peaks), bool(twin.peaks)) == (is_loud, not is_loud)


class TestSharing:
    TEXT = "g (float[1] x) => (float[1] y) { y = Mul(x, c) }"

    def result(self, typing, *overrides, **options):
        twin = UnroundedModelRunner(evaluator_of(typing), *overrides, **options)
        return twin.run_cases([sample(x=[1.0])]).outputs[0]["y"][0].item(), twin.evaluator.runs.counter.runs

    def test_a_run_is_not_repeated_unless_its_peaks_are_wanted(self):
        typing = graph(self.TEXT, c=2.0)
        assert [self.result(typing, wants_peaks=wanted) for wanted in (True, False, True)] == [(2, 1), (2, 0), (2, 1)]

    def test_a_run_with_other_constants_is_not_taken_for_the_models_own(self):
        typing = graph(self.TEXT, c=2.0, other=3.0)
        changed = overrides_restoring_constants(typing, {value(typing, "c"): value(typing, "other").stored_tensor})
        found = [self.result(typing, *overrides, wants_peaks=False)[0] for overrides in ([changed], [], [changed])]
        assert found == [3, 2, 3]


def test_the_floats_are_those_that_the_main_graph_computes():
    twin = twin_of("g (float[1] x) => (float[1] y) { i = Shape(x) h = Cast<to = 10>(i) y = Mul(x, c) }", c=1.0)
    assert names(twin.computed_float_values()) == ["h", "y"]


class TestNothingToCompare:
    @pytest.mark.parametrize(
        ("y", "words"),
        [
            ([], "all its outputs are empty"),
            ([NAN, NAN, 1], "`y` is NaN even in exact arithmetic$"),
            ([INF, INF, 1], "`y` is infinite"),
            ([NAN, 1], None),
            ([-INF, -INF], None),
            (["text"], None),
        ],
    )
    def test_an_output_needs_numbers_in_at_least_half_of_it(self, y, words):
        twin, baseline = twin_of(SQUARE), Baseline([sample()], [outputs(y=y)])
        if words:
            with pytest.raises(RunError, match=words):
                twin.require_comparable_outputs(baseline, is_own=False)
        else:
            twin.require_comparable_outputs(baseline, is_own=False)

    @pytest.mark.parametrize(
        ("body", "ending"),
        [
            ("a = Sqrt(x) b = Log(a) c = Neg(x) y = Add(a, b)", "begins at Sqrt `a`"),
            ("n = Neg(x) a = Log(x) y = Add(a, n)", "begins at Log `a`"),
            ("a = Sqrt(x) b = ReduceSum(a) y = Add(b, x)", "begins at Sqrt `a`"),
            (
                "a = Div(zero, zero) y = Add(a, x)",
                "begins at Div `a`, and the constant `zero` before it is 0, which may have been lost",
            ),
        ],
    )
    def test_the_twins_own_nan_is_traced_to_its_node(self, body, ending):
        twin = twin_of(f"g (float[3] x) => (float[3] y) {{ {body} }}", zero=0.0)
        with pytest.raises(RunError, match=f"{ending}$"):
            twin.require_comparable_outputs(twin.run_cases([sample(x=[-1.0, -1.0, 1.0])]), is_own=True)

    def test_an_input_that_is_returned_begins_at_no_node(self):
        twin = twin_of("g (float[1] x) => (float[1] x) { y = Neg(x) }")
        with pytest.raises(RunError, match=r"exact arithmetic$"):
            twin.require_comparable_outputs(twin.run_cases([sample(x=[NAN])]), is_own=True)

    @pytest.mark.parametrize(
        ("constant", "steps", "is_named"),
        [
            (0.0, 6, True),
            (0.0, 7, False),
            (INF, 1, True),
            (1.0, 1, False),
            (0, 1, False),
            (np.float32([1, 2]), 1, False),
        ],
    )
    def test_a_float_constant_of_zero_or_infinity_shortly_before_it_is_named(self, constant, steps, is_named):
        chain = " ".join(f"v{n + 1} = Neg(v{n})" for n in range(steps))
        typing = graph(f"g () => (float[] v{steps}) {{ v0 = Cast<to = 1>(c) {chain} }}", c=constant)
        assert bool(describe_constant_behind_non_finite(typing, value(typing, f"v{steps}"))) == is_named
