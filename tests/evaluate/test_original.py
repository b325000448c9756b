"""What `repair_outputs.Original` runs, and which of its cases can convict a repair."""

import numpy as np
import pytest

from onnxlint.evaluate import repair_outputs
from onnxlint.evaluate.repair_outputs import ComparedModelPart, RepairComparer
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.runtime.failures import FailureCause
from tests.evaluate.support import graph

PLAIN = "g (float16[64] x) => (float16[64] y) {{ {} }}"
WIDE, NARROW = "w = Cast<to = 1>(x) s = Mul(w, w) r = Sqrt(s) y = Cast<to = 10>(r)", "s = Mul(x, x) y = Sqrt(s)"
FAILS = "i = Cast<to = 7>(x) y = Gather(x, i)"


def compare(old, new, *samples, text=PLAIN, **constants):
    request = MeasureRequest(inputs=samples) if samples else None
    return RepairComparer(graph(text.format(old), **constants), request).compare_with_original(
        graph(text.format(new), **constants)
    )


def summary(outcome):
    return outcome.verdict.failed, outcome.is_conclusive, outcome.is_less_finite


@pytest.mark.parametrize(
    ("old", "new", "on_large_inputs"),
    [
        pytest.param(WIDE, WIDE, (False, True, False), id="both right"),
        pytest.param(WIDE, NARROW, (True, True, True), id="the repair overflows"),
        pytest.param(NARROW, WIDE, (False, True, False), id="the original overflows"),
        pytest.param(NARROW, NARROW, (False, False, False), id="both overflow"),
        pytest.param(NARROW, "y = Neg(x)", (False, False, False), id="both wrong"),
        pytest.param(WIDE, FAILS, (True, True, False), id="the repair fails"),
        pytest.param(NARROW, FAILS, (False, False, False), id="it fails where the original is wrong"),
        pytest.param("z = Sub(x, x) y = Div(z, z)", "y = Neg(x)", (False, False, False), id="only NaN"),
    ],
)
def test_a_case_is_conclusive_if_the_original_or_the_repair_is_right_on_it(old, new, on_large_inputs):
    assert summary(compare(old, new).outcomes[1]) == on_large_inputs


@pytest.mark.parametrize(("x", "is_conclusive"), [(21, True), (19, False)])
def test_an_original_is_trusted_up_to_five_tolerances_from_its_exact_run(x, is_conclusive):
    comparison = compare("s = Add(x, big) y = Sub(s, big)", "y = Neg(x)", {"x": [x] * 64}, big=2048.0)
    assert summary(comparison.outcomes[-1])[:2] == (is_conclusive, is_conclusive)


def test_the_largest_difference_leaves_out_where_the_original_overflows():
    comparison = compare(NARROW, WIDE, {"x": [300] + [1] * 63})
    assert comparison.outcomes[-1].largest == 0 and not comparison.outcomes[-1].verdict.raw_error


@pytest.mark.parametrize(("new", "failed"), [("y = Mul(x, x)", False), ("s = Mul(x, x) y = Min(s, most)", True)])
def test_an_infinity_that_the_output_rightly_has_must_stay(new, failed):
    outcome = compare("y = Mul(x, x)", new, {"x": [300] + [1] * 63}, most=100.0).outcomes[-1]
    assert summary(outcome)[:2] == (failed, True)


def test_an_output_whose_shape_rounding_changes_is_compared_as_it_is():
    body = "s = Add(x, big) d = Sub(s, big) b = Greater(d, least) k = Compress(x, b) y = Mul(k, big)"
    outcome = compare(body, body, {"x": [40, 50] + [0.75] * 62}, big=2048.0, least=0.5).outcomes[-1]
    assert summary(outcome) == (False, False, False)


def test_text_outputs_are_compared_too():
    text = "g (float16[4] x) => (string[4] y) {{ n = {}(x) i = Cast<to = 7>(n) y = Cast<to = 8>(i) }}"
    assert [compare("Neg", op, text=text).outcomes[1].verdict.failed for op in ("Neg", "Abs")] == [False, True]


def test_integer_outputs_are_compared_too():
    text = "g (float16[64] x) => (int64[64] y) {{ n = {}(x) y = Cast<to = 7>(n) }}"
    assert [compare("Neg", op, text=text).outcomes[0].verdict.failed for op in ("Neg", "Abs")] == [False, True]


def test_a_sample_that_the_original_fails_on_is_left_out():
    text = "g (int64[1] i) => (float[1] y) <float[2] table = {{1, 2}}> {{ h = Gather(table, i) y = {}(h) }}"
    assert [len(compare("Neg", "Neg", {"i": [i]}, text=text).outcomes) for i in (1, 9)] == [2, 1]


def test_a_kind_of_input_that_the_original_fails_on_is_told():
    ((kind, failure),) = compare(
        *["n = Add(x, x) i = Cast<to = 7>(n) y = Gather(table, i)"] * 2, table=[1.0] * 20
    ).skipped
    assert (kind, failure.cause) == ("large", FailureCause.RUN_FAILED)


def test_the_failure_of_a_repair_is_told_even_if_it_runs_on_ordinary_inputs():
    comparison = compare("y = Neg(x)", "i = Cast<to = 7>(x) y = Gather(table, i)", table=[1.0] * 20)
    assert [bool(outcome.failure) for outcome in comparison.outcomes] == [
        False,
        True,
    ] and comparison.repaired_model_run_failure


def test_a_case_that_only_the_exact_original_fails_on_convicts_no_repair():
    lookup = "a = Abs(x) s = Add(a, big) d = Sub(s, big) i = Cast<to = 7>(d) y = Gather(table, i)"
    outcome = compare(lookup, "y = Neg(x)", {"x": [1] * 64}, big=32768.0, table=[5.0]).outcomes[-1]
    assert summary(outcome)[:2] == (False, False)


def test_a_repair_that_does_not_load_fails_every_case():
    comparison = compare(WIDE, "y = Neg<nonsense = 1>(x)")
    assert (
        comparison.repaired_model_run_failure.cause is FailureCause.REFUSED
        and compare(WIDE, WIDE).repaired_model_run_failure is None
    )


@pytest.mark.parametrize(
    ("nodes", "weights", "obstacle"),
    [
        (5000, 2, None),
        (5001, 2, "it has 5,001 nodes"),
        (3, 16 << 20, None),
        (3, (16 << 20) + 1, "it has 16 MiB of weights"),
    ],
)
def test_a_large_model_is_run_only_around_the_change(nodes, weights, obstacle):
    idle = " ".join(f"v{n} = Neg(x)" for n in range(nodes - 2))
    text = f"g (float[2] x) => (float[2] y, int64 z) {{{{ y = {{}}(x) z = Size(w) {idle} }}}}"
    comparison = compare("Neg", "Abs", {"x": [1, 2]}, text=text, w=np.zeros(weights, "u1"))
    assert (comparison.extent, len(comparison.outcomes)) == (
        (ComparedModelPart.REGION, 2) if obstacle else (ComparedModelPart.MODEL, 3)
    )
    assert (comparison.obstacle and comparison.obstacle.detail) == obstacle


@pytest.mark.parametrize(
    ("unchanged", "extent"), [("", ComparedModelPart.MODEL), ("v = Neg(x)", ComparedModelPart.REGION)]
)
def test_unless_most_of_it_has_changed(monkeypatch, unchanged, extent):
    monkeypatch.setattr(repair_outputs, "MOST_NODES", 0)
    assert (
        compare(f"a = Neg(x) b = Neg(a) y = Neg(b) {unchanged}", f"a = Abs(x) b = Abs(a) y = Neg(b) {unchanged}").extent
        is extent
    )


def test_what_keeps_a_large_model_from_running_is_told_before_its_size(monkeypatch):
    monkeypatch.setattr(repair_outputs, "MOST_NODES", 0)
    comparison = compare("y = Neg<nonsense = 1>(x)", "y = Abs(x)")
    assert (comparison.extent, comparison.obstacle.cause) == (ComparedModelPart.NOTHING, FailureCause.REFUSED)


def test_the_border_of_a_region_keeps_to_the_range_of_its_producer():
    text = "g (float16[64] z) => (float16[64] y) <float16[64] c> {{ c = custom.Op(z) h = Cast<to = 1>(c) u = custom.Op(h) x = Tanh(c) {} }}"
    assert not any(outcome.verdict.failed for outcome in compare(WIDE, NARROW, text=text).outcomes)
