import numpy as np
import pytest

from onnxlint.evaluate.running import resizing
from onnxlint.evaluate.running.resizing import (
    DynamicAxis,
    RunsAtTwoSizes,
    can_afford_input_growth,
    case_with_scaled_axis_sizes,
    find_dynamic_axes,
    resize_case,
    reverse_along_axes,
    try_other_axis_sizes,
)
from tests.evaluate.support import generated, graph, inputs_of, noise, probing

FIRST = DynamicAxis("n", (("x", 0),))


@pytest.mark.parametrize(
    ("ports", "shapes", "axes"),
    [
        ("float[b, 3, n] x, float[b] z", [(2, 3, 5), (2,)], [("n", ["x2"]), ("b", ["x0", "z0"])]),
        ("float[?, ?] x, float[?, ?] z", [(2, 2), (2, 2)], [("", ["x0", "z0"]), ("", ["x1", "z1"])]),
        ("float[n1] x, float[m] z", [(2,), (2,)], [("n1", ["x0"]), ("m", ["z0"])]),
        ('float["-1"] x, float["?"] z', [(2,), (2,)], [("", ["x0", "z0"])]),
        ("float[n] x, float[n] z", [(2,), (3,)], [("", ["z0"]), ("", ["x0"])]),
        ("float[n] x, float[] z", [(0,), (3,)], []),
    ],
)
def test_open_axes_are_one_by_their_name_or_else_by_their_role_and_size(ports, shapes, axes):
    inputs = inputs_of(graph(f"g ({ports}) => (float[] y) {{ y = Neg(x) }}"))
    found = find_dynamic_axes(inputs, generated(x=np.ones(shapes[0]), z=np.ones(shapes[1])))
    assert [(axis.name, [f"{name}{at}" for name, at in axis.places]) for axis in found] == axes


def test_a_sequence_has_no_open_axis_and_no_cost():
    case = generated()._replace(feeds={"x": [np.ones(2)]})
    assert find_dynamic_axes(inputs_of(graph("g (seq(float[n]) x) => (int64 y) { y = SequenceLength(x) }")), case) == []
    assert can_afford_input_growth(case, 10**9)


@pytest.mark.parametrize(
    ("x", "size", "expected"),
    [
        ([0.5, 3.0], 1, [0.5]),
        ([0.5, 3.0], 5, [0.5, 3, 0.25, 1.5, 0.25]),
        ([0.0, 1.0], 3, [0, 1, 1]),
        ([7, 9], 3, [7, 9, 9]),
        (np.array(["a", "b"], object), 3, ["a", "b", "a"]),
        (np.zeros((1, 0), int), 2, [[], []]),
    ],
)
def test_what_is_added_to_an_axis_differs_and_is_as_valid(x, size, expected):
    assert resize_case(generated(x=x), [(FIRST, size)]).feeds["x"].tolist() == expected


@pytest.mark.parametrize(("size", "factor", "expected"), [(1, 0.5, 1), (5, 0.5, 2), (49, 2 - 1 / 49, 97), (4, 3, 12)])
def test_a_scaled_axis_is_rounded_down_but_never_empty(size, factor, expected):
    assert FIRST.size_in_case(case_with_scaled_axis_sizes(generated(x=np.ones(size)), [FIRST], factor)) == expected


def test_an_axis_can_be_reversed():
    assert reverse_along_axes(generated(x=[[1, 2], [3, 4]]), [FIRST]).feeds["x"].tolist() == [[3, 4], [1, 2]]


@pytest.mark.parametrize(("factor", "expected"), [(1 << 22, True), ((1 << 22) + 1, False)])
def test_inputs_may_grow_to_a_batch_of_large_images(factor, expected):
    assert can_afford_input_growth(generated(x=np.ones(3), z=np.ones(1)), factor) == expected


def trials(ports, body, feeds, **constants):
    """Each resize as its axes and two sizes, and each stuck axis as the sizes that failed for each group."""
    typing = graph(f"g ({ports}) => (float[] y) {{ {body} }}", **constants)
    case = generated(**{name: noise(*shape) for name, shape in feeds.items()})
    with probing(typing) as probe:
        found = list(try_other_axis_sizes(probe, find_dynamic_axes(inputs_of(typing), case), probe.run(case)))
    return [
        ("".join(axis.name for axis in each.axes), each.small.case.feeds["x"].shape, each.large.case.feeds["x"].shape)
        if isinstance(each, RunsAtTwoSizes)
        else {
            "".join(axis.name for axis in group): [each.axis.size_in_case(crash.case) for crash in crashes]
            for group, crashes in each.attempts
        }
        for each in found
    ]


def test_each_axis_is_resized_from_the_smallest_run_so_far():
    assert trials("float[b, n] x", "y = Neg(x)", {"x": (1, 8)}) == [("n", (1, 4), (1, 8)), ("b", (1, 4), (2, 4))]


@pytest.mark.parametrize(("size", "tried"), [(1, [2, 3]), (2, [1, 4, 6]), (8, [4, 16, 15, 24])])
def test_an_axis_is_stuck_if_it_takes_no_half_and_no_multiple(size, tried):
    assert trials("float[n] x", "y = Reshape(x, t)", {"x": (size,)}, t=[size]) == [{"n": tried}]


def test_axes_of_one_size_are_resized_together_if_they_have_to_be_and_then_no_more():
    found = trials("float[a, c] x, float[b, 1] z", "y = Concat<axis = 1>(x, z)", {"x": (4, 2), "z": (4, 1)})
    assert found == [("ab", (2, 2), (4, 2)), ("c", (2, 1), (2, 2))]


def test_at_last_all_axes_are_resized_together():
    body = "d = Concat<axis = 0>(z, z) y = MatMul(x, d)"
    assert trials("float[a] x, float[b] z", body, {"x": (8,), "z": (4,)}) == [("ab", (4,), (8,))]


@pytest.mark.parametrize(("size", "expected"), [(4, [("n", (2,), (4,))]), (1, [])])
def test_an_axis_that_may_not_grow_is_not_called_stuck(monkeypatch, size, expected):
    monkeypatch.setattr(resizing, "MOST_ELEMENTS", 1)
    assert trials("float[n] x", "y = Neg(x)", {"x": (size,)}) == expected
