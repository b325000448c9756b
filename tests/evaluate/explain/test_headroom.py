import numpy as np
import pytest

from onnxlint.analysis.facts.chains import HalfArithmeticGraph
from onnxlint.evaluate.explain.headroom import OverflowHeadroom
from onnxlint.evaluate.run import DEPLOYED
from onnxlint.evaluate.twin import UnroundedModelRunner
from tests.evaluate.support import evaluator_of, graph, names, results, sample, value
from tests.runtime.support import typed


def twin_after_run(typing, x, sums):
    twin = UnroundedModelRunner(evaluator_of(typing, sums=sums))
    twin.run_cases([sample(x=np.float32(x))])
    return twin


def twin_on(body, x, sums=(), **constants):
    return twin_after_run(graph(f"g (float16[] x) => (float16[] y) {{ {body} }}", **constants), x, sums)


def headroom(twin):
    return OverflowHeadroom(twin, HalfArithmeticGraph(twin.typing.program, twin.typing.types))


@pytest.mark.parametrize(
    ("x", "near", "values"),
    [
        (8188, [], []),
        (8192, ["y"], ["y"]),
        (16376, ["y"], ["y"]),
        (16384, ["h", "y"], ["y", "h"]),
        (32752, ["h", "y"], ["y", "h"]),
        (32768, ["h", "y"], ["h"]),
    ],
)
def test_a_value_is_near_the_limit_from_a_quarter_of_it_until_it_overflows(x, near, values):
    found = headroom(twin_on("h = Neg(x) y = Add(h, h)", [x]))
    assert (results(found.near), names(found.values_near_overflow()), found.has_enough_headroom) == (
        near,
        values,
        not near,
    )


@pytest.mark.parametrize(("x", "is_enough"), [(127, True), (128, False)])
def test_so_is_the_sum_inside_a_kernel_though_its_result_is_small(x, is_enough):
    found = headroom(twin_on("y = ReduceL2(x)", [x]))
    assert (found.has_enough_headroom, found.values_near_overflow()) == (is_enough, [])


def test_only_the_large_result_of_a_node_is_listed():
    assert names(
        headroom(
            twin_on("y, mean = LayerNormalization<stash_type = 1>(x, gain)", [0, 1], gain=[2e4, 2e4])
        ).values_near_overflow()
    ) == ["y"]


@pytest.mark.parametrize(("peak", "is_enough"), [(65504, True), (65505, False)])
def test_signals_that_are_far_too_loud_need_no_margin(peak, is_enough):
    twin = twin_on("y = Neg(x)", [1])
    twin.loud_peaks[value(twin.typing, "y")] = peak
    assert headroom(twin).has_enough_headroom == is_enough


@pytest.mark.parametrize(
    ("mask", "x", "masked", "values"),
    [
        (-20_000.0, 1, {"s", "t"}, []),
        (-16_376.0, -9000, set(), ["s", "t"]),
        (np.float32(-20_000), -20_000, set(), ["s", "t"]),
    ],
)
def test_what_a_large_mask_makes_large_needs_no_room(mask, x, masked, values):
    adds = (
        "w = Cast<to = 1>(x) m = Add(w, mask) p = Softmax(m) s = Abs(x)"
        if isinstance(mask, np.float32)
        else "s = Add(x, mask)"
    )
    found = headroom(twin_on(f"{adds} t = Add(s, zero) y = Softmax(t)", [x], mask=mask, zero=0.0))
    assert (set(results(found.masked)), names(found.values_near_overflow()), found.has_enough_headroom) == (
        masked,
        values,
        not values,
    )


def test_a_mask_does_not_excuse_what_is_large_behind_a_small_reader():
    twin = twin_on(
        "s = Add(x, mask) p = Softmax(s) small = Mul(mask, zero) y = Add(small, big)",
        [0],
        mask=-20_000.0,
        zero=0.0,
        big=20_000.0,
    )
    assert names(headroom(twin).values_near_overflow()) == ["y"]


@pytest.mark.parametrize(("length", "sums", "long"), [(512, ["MatMul"], []), (513, ["MatMul"], ["y"]), (513, [], [])])
def test_a_target_that_sums_in_16_bits_drops_the_small_weights_of_a_long_softmax(length, sums, long):
    found = headroom(twin_on("p = Softmax(x) n = Neg(p) y = MatMul(p, n)", np.ones(length), sums))
    assert (results(found.long_sums), found.has_enough_headroom) == (long, not long)


def old_softmax(axis, x, sums=()):
    """A twin that has run a Softmax of opset 11, which takes all axes from `axis` on as one."""
    text = f"g (float16[] x) => (float16[] y) {{ y = Softmax{axis}(x) }}"
    return twin_after_run(typed(text, opset=11), x, sums)


@pytest.mark.parametrize(("axis", "count"), [("", 12), ("<axis = 0>", 24), ("<axis = 2>", 4), ("<axis = -1>", 4)])
def test_an_old_softmax_sums_over_all_axes_from_its_own(axis, count):
    twin = old_softmax(axis, np.zeros((2, 3, 4)), ["MatMul"])
    assert [*twin.inner_peaks.values(), *twin.weight_counts.values()] == pytest.approx([count, count])


def test_a_row_of_small_weights_in_an_old_softmax_is_no_large_sum():
    twin = old_softmax("", [[[20, 0], [0, 0]]])
    assert list(twin.inner_peaks.values()) == pytest.approx([1]) and headroom(twin).has_enough_headroom


@pytest.mark.parametrize(("rows", "expected"), [(2, 1 / 512), (256, 0)])
def test_a_16_bit_sum_in_an_old_softmax_overflows_by_the_size_of_all_those_axes(rows, expected):
    evaluator = old_softmax("", [[[0]]], ["Softmax"]).evaluator
    (outputs,) = evaluator.runs.run_cases(DEPLOYED, [sample(x=np.zeros((1, rows, 256), np.float32))])
    assert np.array_equal(outputs["y"][0], np.full((1, rows, 256), expected))
