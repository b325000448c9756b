import pytest

from onnxlint.evaluate.running.probe import SuccessfulRun
from onnxlint.evaluate.running.reshapes import (
    COMPUTED,
    constant_reshape_targets,
    constants_for_new_reshape_target,
    filter_nodes_upstream_of,
    first_changed_axis,
    reshape_grows_wrong_axis,
    reshape_inputs_and_outputs,
    reshape_output_axes_for_input_axis,
)
from tests.evaluate.support import FUNCTION, graph, names, results, value
from tests.runtime.support import typed


def reshaping(body, functions="", ports=""):
    text = f"g (float[n, 4] x, int64[1] fed, bool flag{ports}) => (float[] y) {{ {body} }} {functions}"
    return graph(
        text, whole=[2, 4], two=[2], four=[4], rest=[-1], zero=[0], one=[1], floats=[2.0, 4.0], huge=[1] * 5000
    )


def targets(typing):
    return {node.outputs[0].name: target for node, target in constant_reshape_targets(typing).items()}


def branch(condition, inner="p = Reshape(x, whole)", result="y"):
    return f"{result} = If({condition}) <then_branch = a () => (float[] p) {{ {inner} }}, else_branch = b () => (float[] q) {{ q = Neg(x) }}>"


@pytest.mark.parametrize(
    ("making", "target"),
    [
        ("t = Identity(whole)", (2, 4)),
        ("t = Concat<axis = 0>(two, four)", (2, 4)),
        ("t = Concat<axis = 0>(whole, rest)", (2, 4, -1)),
        ("s = Squeeze(two, zero) u = Unsqueeze(s, zero) t = Concat<axis = 0>(u, four)", (2, 4)),
        ("t = Concat<axis = 0>(fed, four)", (COMPUTED, 4)),
        ("t = Concat<axis = 0>(fed, one, whole)", (COMPUTED, 1, COMPUTED)),
        ("t = Concat<axis = 0>(fed, zero, rest)", None),
        ("t = Identity(fed)", None),
        ("t = Add(fed, four)", None),
        ("t = Neg(whole)", None),
        ("t = Cast<to = 7>(floats)", None),
        ("t = Identity(default)", None),
        ("t = Identity(huge)", None),
        (f"t = Concat<axis = 0>({', '.join(['rest'] * 63)})", (-1,) * 63),
        (f"t = Concat<axis = 0>({', '.join(['rest'] * 64)})", None),
    ],
)
def test_a_target_counts_if_it_holds_a_constant_size(making, target):
    assert targets(reshaping(f"{making} y = Reshape(x, t)", ports=", int64[1] default = {8}")).get("y") == target


@pytest.mark.parametrize("body", ["y = Reshape(floats, two)", "y = Reshape(x, fed)", "y = Expand(x, whole)"])
def test_nothing_else_is_a_constant_reshape(body):
    assert targets(reshaping(body)) == {}


def test_a_reshape_with_its_target_as_an_attribute_is_left_alone():
    assert targets(typed("g (float[4] x) => (float[] y) { y = Reshape<shape = [2, 2]>(x) }", opset=4)) == {}


def test_a_target_is_followed_into_a_function_but_not_into_a_loops_state():
    assert targets(reshaping("y = local.F(x, whole)", FUNCTION + "F (a, t) => (b) { b = Reshape(a, t) }")) == {
        "b": (2, 4)
    }
    loop = "t, y = Loop(two, , whole) <body = b (int64 i, bool c, int64[2] s) => (bool d, int64[2] e, float[] r) { d = Identity(c) e = Identity(whole) r = Reshape(x, s) }>"
    assert targets(reshaping(loop)) == {}


@pytest.mark.parametrize(
    ("body", "is_constant"),
    [
        (branch("flag"), True),
        ("c = Not(flag) " + branch("c"), True),
        ("s = Size(x) c = Equal(s, four) " + branch("c"), False),
        ("s = Shape(x) c = Equal(s, four) " + branch("c", "p = local.F(x, whole)"), False),
        ("s = Shape(x) h = Expand(x, s) y = local.F(h, whole)", True),
    ],
)
def test_a_branch_that_a_size_selects_may_hold_that_size(body, is_constant):
    functions = FUNCTION + "F (a, t) => (b) { b = Reshape(a, t) }" if "local" in body else ""
    assert bool(targets(reshaping(body, functions))) == is_constant


def test_the_reshapes_ahead_of_a_value_are_found_in_and_out_of_subgraphs_and_watched_only_outside():
    typing = reshaping(
        f"r = Reshape(x, whole) aside = Reshape(x, four) n = Neg(r) {branch('flag', 'p = Reshape(n, whole)')}"
    )
    reshapes = constant_reshape_targets(typing)
    assert results(filter_nodes_upstream_of([value(typing, "y")], reshapes)) == ["r", "p"]
    assert names(reshape_inputs_and_outputs(reshapes, typing.program)) == ["x", "r", "x", "aside"]


@pytest.mark.parametrize(
    ("target", "old", "new", "operands"),
    [
        ("whole", (2, 4), (0, 4), {("y", 1): (0, 4)}),
        ("t", (2, 4), (0, 4), {("y", 1): (0, 4)}),
        ("t", (2, COMPUTED), (0, COMPUTED), {("t", 0): (0,)}),
    ],
)
def test_a_target_is_replaced_whole_unless_a_part_is_computed(target, old, new, operands):
    node = value(reshaping(f"t = Concat<axis = 0>(two, fed) y = Reshape(x, {target})"), "y").node
    assert {
        (use.node.outputs[0].name, use.slot): sizes
        for use, sizes in constants_for_new_reshape_target(node, old, new).items()
    } == operands


@pytest.mark.parametrize(("after", "axis"), [((2, 3), None), ((2, 6), 1), ((4, 6), 0), ((4, 3, 1), None)])
def test_the_first_axis_that_differs_has_grown(after, axis):
    assert first_changed_axis((2, 3), after) == axis


@pytest.mark.parametrize(
    ("axis", "data", "result", "places"),
    [
        (0, (2, 6), (2, 2, 3), [0]),
        (1, (2, 6), (2, 2, 3), [1]),
        (1, (2, 6), (12,), [0]),
        (0, (1, 4), (1, 1, 4), [0, 1, 2]),
        (1, (5, 1, 4), (5, 4), [1, 0]),
        (1, (5, 1, 4), (1, 5, 1, 4), [2, 3, 1]),
        (1, (1, 1, 4), (1, 1, 4), [1, 0, 2]),
        (0, (2, 4), (1, 2, 4), [1]),
    ],
)
def test_an_axis_begins_where_as_many_numbers_lie_before_it(axis, data, result, places):
    assert reshape_output_axes_for_input_axis(axis, data, result) == places


@pytest.mark.parametrize(
    ("target", "small", "large", "spills"),
    [
        pytest.param((1, -1), [(1, 4), (1, 4)], [(2, 4), (1, 8)], True, id="a batch that is held at 1"),
        pytest.param((-1, 12), [(1, 2, 6), (1, 12)], [(1, 2, 12), (2, 12)], True, id="a length goes into the batch"),
        pytest.param((-1, 4), [(1, 4), (1, 4)], [(2, 4), (2, 4)], False, id="the -1 is the batch"),
        pytest.param((1, -1), [(2, 4), (1, 8)], [(4, 4), (1, 16)], False, id="all in one row"),
        pytest.param((2, -1), [(2, 2, 3), (2, 6)], [(2, 4, 3), (2, 12)], False, id="a length is flattened"),
        pytest.param((1, 1, -1), [(1, 1, 4), (1, 1, 4)], [(1, 1, 8), (1, 1, 8)], False, id="the last axis stays"),
        pytest.param((2, 0, -1), [(2, 3, 4), (2, 3, 4)], [(2, 6, 8), (2, 6, 8)], False, id="an inner axis is copied"),
        pytest.param((0, -1), [(2, 4), (2, 4)], [(4, 8), (4, 8)], False, id="the batch is copied"),
        pytest.param((COMPUTED, -1), [(2, 4), (2, 4)], [(4, 4), (4, 4)], False, id="the -1 does not grow"),
        pytest.param((COMPUTED, 4), [(2, 4), (2, 4)], [(4, 4), (4, 4)], False, id="there is no -1"),
        pytest.param((COMPUTED, -1), [(2, 4), (2, 2, 2)], [(4, 4), (2, 4, 2)], False, id="the target has more parts"),
        pytest.param((1, -1), [(1, 4), (1, 4)], [(1, 4), (1, 4)], False, id="nothing grows"),
        pytest.param((1, -1), [], [(2, 4), (1, 8)], False, id="the small run was not watched"),
        pytest.param((1, -1), [(1, 4), (1, 4)], [], False, id="the large run was not watched"),
    ],
)
def test_an_axis_spills_if_a_minus_one_takes_it_from_its_own_place(target, small, large, spills):
    node = value(reshaping("y = Reshape(x, whole)"), "y").node
    seen = (
        SuccessfulRun(None, {}, dict(zip((node.inputs[0], node.outputs[0]), shapes, strict=False)))
        for shapes in (small, large)
    )
    assert reshape_grows_wrong_axis(node, target, *seen) == spills
