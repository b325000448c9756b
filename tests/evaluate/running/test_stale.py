import numpy as np
import pytest

from onnxlint.evaluate.running.probe import SuccessfulRun
from onnxlint.evaluate.running.resizing import DynamicAxis
from onnxlint.evaluate.running.stale import (
    DeclaredShapeCorrection,
    corrected_output_dims,
    declares_inner_shapes,
    find_stale_inner_shapes,
    find_stale_output_shapes,
    inner_values_with_declared_shape,
)
from tests.evaluate.support import FUNCTION, generated, graph, names, outputs, sample, value
from tests.running.support import declared
from tests.support import model

AXES = [DynamicAxis("n", (("x", 0),)), DynamicAxis("", (("z", 0),))]
BRANCH = """y = If(c) <then_branch = a () => (float[2] p) <float[2] deep> { deep = Neg(x) p = Neg(deep) },
    else_branch = b () => (float[2] q) { q = Neg(x) }>"""


def seen(shape, n=2, make=generated):
    return SuccessfulRun(make(x=np.ones(n), z=np.ones(9)), outputs(y=np.ones(shape)))


def giving(declaration):
    return graph(f"g (float[n] x) => ({declaration} y) {{ y = Neg(x) }}")


@pytest.mark.parametrize(
    ("declaration", "shapes", "actual"),
    [
        ("float[2, m]", [(2, 5), (2, 6)], []),
        ("float[2, m]", [(2, 5), (3, 5), (4, 5)], [(3, 5)]),
        ("float[2, m]", [(2,)], [(2,)]),
        ("float", [(1,)], [(1,)]),
        ("float[]", [(1,)], []),
    ],
)
def test_an_output_is_stale_on_the_first_run_with_another_rank_or_fixed_size(declaration, shapes, actual):
    assert [
        each.actual for each in find_stale_output_shapes(giving(declaration), list(map(seen, shapes)), ())
    ] == actual


@pytest.mark.parametrize(("make", "is_stale"), [(generated, False), (sample, True)])
def test_a_shape_that_rests_on_a_guess_is_stale_only_on_a_sample(make, is_stale):
    typing = giving("float[2]")
    assert bool(list(find_stale_output_shapes(typing, [seen(3, make=make)], [value(typing, "y")]))) == is_stale


@pytest.mark.parametrize(
    "text",
    ["g (float[2] y) => (float[2] y) { z = Neg(y) }", "g (float[2] x) => (seq(float[1]) y) { y = SplitToSequence(x) }"],
)
def test_a_returned_input_and_a_sequence_are_never_stale(text):
    assert not list(find_stale_output_shapes(graph(text), [seen(3)], ()))


@pytest.mark.parametrize(
    ("declarations", "a", "b", "stale"),
    [
        ("float[n] a, float[3] b", (2,), (3,), []),
        ("float[n] a, float[3] b", (5,), (4,), ["a", "b"]),
        ("float[m] a, float[m] b", (5,), (5,), []),
        ("float[m] a, float[m] b", (5,), (6,), ["b"]),
        ("float[?] a, float[?] b", (5,), (6,), []),
        ("float[3, m] a, float[n, m] b", (3, 5), (2, 6), ["b"]),
        ("float[] a", (5,), (6,), []),
    ],
)
def test_an_inner_value_is_stale_if_it_has_another_size_or_gives_a_name_a_second_one(declarations, a, b, stale):
    typing = graph(
        f"g (float[n] x) => (float[1] y) <{declarations}, float[1] y> {{ a = Neg(x) b = Neg(a) y = Neg(b) }}"
    )
    run = seen(1)._replace(shapes={value(typing, "y"): (7,), value(typing, "b"): b, value(typing, "a"): a})
    assert [each.value.name for each in find_stale_inner_shapes(typing, run, AXES)] == stale


def test_a_value_of_another_scope_is_not_held_to_its_declaration():
    typing = graph(f"g (float[2] x, bool c) => (float[2] y) {{ {BRANCH} }}")
    assert find_stale_inner_shapes(typing, seen(1)._replace(shapes={value(typing, "deep"): (7,)}), AXES) == []


@pytest.mark.parametrize(
    ("declaration", "shapes", "is_settled", "dims"),
    [
        ("float[8, 3]", [(2, 3), (4, 3)], False, ("n", 3)),
        ("float[8, 3]", [(4, 5), (8, 5)], True, ("", 5)),
        ("float[8, 3]", [(4, 5), (8, 5)], False, ("", "")),
        ("float[own, ?, n]", [(2, 2, 2), (4, 4, 4)], True, ("own", "", "n")),
        ("float[n, 1]", [(1, 2), (1, 4)], True, (1, "n")),
        ("float[own]", [(3, 2), (3, 4)], True, (3, "n")),
        ("float[]", [(3,), (3,)], True, (3,)),
    ],
)
def test_a_correction_keeps_what_is_right_and_fixes_a_size_only_if_the_runs_settle_it(
    declaration, shapes, is_settled, dims
):
    runs = [seen(shapes[0], 2), seen(shapes[1], 4)]
    assert corrected_output_dims(value(giving(declaration), "y"), runs, AXES, is_settled=is_settled) == dims


def test_an_output_loses_the_name_of_any_axis_that_it_does_not_follow():
    axes = [DynamicAxis("m", (("z", 0),)), *AXES]
    assert corrected_output_dims(value(giving("float[m]"), "y"), [seen(2, 2), seen(4, 4)], axes, is_settled=True) == (
        "n",
    )


def test_an_output_keeps_its_name_for_an_axis_that_two_inputs_follow():
    axes = [DynamicAxis("m", (("x", 0),)), *AXES]
    assert corrected_output_dims(value(giving("float[n]"), "y"), [seen(2, 2), seen(4, 4)], axes, is_settled=True) == (
        "n",
    )


def test_the_inner_values_to_watch_are_computed_tensors_with_a_declared_shape():
    typing = graph("""g (float[2] x) => (float[2] y) <float[2] a, float[] b, float[2] y, float c, seq(float[1]) s> {
        c = Constant<value_float = 1.0>() a = Neg(x) b = Neg(a) d = Neg(b) s = SplitToSequence(d) y = Neg(d) }""")
    assert names(inner_values_with_declared_shape(typing)) == ["a"]


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("<float[] a> { a = Neg(x) y = Neg(a) }", False),
        ("<float[] y, float[2] a> { a = Neg(x) y = Neg(a) }", True),
        (f"{{ {BRANCH} }}", True),
        ("{ y = local.F(x) }" + FUNCTION + "F (a) => (b) <float[2] h> { h = Neg(a) b = Neg(h) }", True),
    ],
)
def test_inner_shapes_may_lie_in_any_scope(rest, expected):
    assert declares_inner_shapes(graph(f"g (float[2] x, bool c) => (float[2] y) {rest}").program) == expected


@pytest.mark.parametrize(("inner", "left"), [((), ["a", "b", "deep"]), ({"a", "deep"}, ["b", "deep"]), (None, [])])
def test_a_correction_sets_the_outputs_and_drops_the_named_inner_shapes_or_all(inner, left):
    proto = model(f"g (float[2] x, bool c) => (float[2] y) <float[2] a, float[2] b, seq(float[1]) s> {{ {BRANCH} }}")
    DeclaredShapeCorrection({"y": ("n", 3, "")}, inner).apply_to(proto)
    entries = [*proto.graph.value_info, *proto.graph.node[0].attribute[0].g.value_info]
    assert declared(proto.graph.output[0]) == ["n", 3, None]
    assert [entry.name for entry in entries if declared(entry)] == left and entries[2].type.HasField("sequence_type")
