import numpy as np
import pytest

from onnxlint.evaluate.running.opening import DynamicReshapeSearch
from onnxlint.evaluate.running.reshapes import COMPUTED, constant_reshape_targets, reshape_inputs_and_outputs
from onnxlint.evaluate.running.resizing import RunsAtTwoSizes, find_dynamic_axes, try_other_axis_sizes
from tests.evaluate.support import generated, graph, inputs_of, names, noise, probing


def opened(dims, shape, body, output="float[] y", **constants):
    """The new target of each Reshape that has to change for the axis `n` to be open."""
    typing, case = graph(f"g (float[{dims}] x) => ({output}) {{ {body} }}", **constants), generated(x=noise(*shape))
    reshapes, axes = constant_reshape_targets(typing), find_dynamic_axes(inputs_of(typing), case)
    with probing(typing, *names(reshape_inputs_and_outputs(reshapes, typing.program))) as probe:
        base = probe.run(case)
        search = DynamicReshapeSearch(
            probe,
            reshapes,
            [each for each in try_other_axis_sizes(probe, axes, base) if isinstance(each, RunsAtTwoSizes)],
        )
        first = search.find_and_record_reshape_targets(tuple(axis for axis in axes if axis.name == "n"), base)
    assert first is next((node for node in reshapes if node in search.targets), None)
    return {node.outputs[0].name: target for node, target in search.targets.items()}


@pytest.mark.parametrize(
    ("dims", "shape", "old", "new"),
    [
        pytest.param("n, 2, 2", (3, 2, 2), [3, 4], (0, 4), id="an axis that stays is copied"),
        pytest.param("n, 2, 2", (1, 2, 2), [1, -1], (0, -1), id="beside a -1"),
        pytest.param("n, 2, 2", (3, 2, 2), [6, 2], (-1, 2), id="one that is merged is inferred"),
        pytest.param("n, 2, 2", (3, 2, 2), [6, -1], (-1, 2), id="and another -1 becomes its size"),
        pytest.param("2, n, 4", (2, 3, 4), [2, 3, 2, 2], (2, 0, 2, 2), id="an inner axis"),
        pytest.param("1, n, 4", (1, 3, 4), [3, 4], (-1, 4), id="one that moves"),
        pytest.param("n, 3", (3, 3), [1, 3, 3], (1, -1, 3), id="one that moves to where its size is"),
    ],
)
def test_a_target_is_opened_where_the_axis_lies(dims, shape, old, new):
    assert opened(dims, shape, "y = Reshape(x, t)", t=old).get("y") == new


def test_a_zero_is_no_copy_where_zeros_are_allowed():
    assert opened("n, 4", (3, 4), "y = Reshape<allowzero = 1>(x, t)", t=[3, 4]) == {"y": (-1, 4)}


def test_only_the_reshapes_that_hold_the_axis_change():
    body = """a = Reshape(x, free)  b = Reshape(a, copied)  w = Shape<end = 1>(b)  t = Concat<axis = 0>(w, four)  c = Reshape(b, t)
        m = ReduceMax(k)  d = Reshape(m, one)  e = Add(c, d)  y = Reshape(e, held)"""
    assert opened("n, 4", (3, 4), body, free=[-1, 4], copied=[0, 4], four=[4], one=[1], held=[3, 2, 2], k=[1.0]) == {
        "y": (0, 2, 2)
    }


def test_a_computed_part_of_a_target_stays():
    body = "w = Shape<start = 1>(x) t = Concat<axis = 0>(three, w) y = Reshape(x, t)"
    assert opened("n, 4", (3, 4), body, three=[3]) == {"y": (0, COMPUTED)}


def test_the_factor_of_a_merged_axis_that_grows_is_found():
    body = "a = Transpose<perm = [1, 0, 2]>(x) b = Reshape(a, rows) c = Reshape(b, back) y = Transpose<perm = [1, 0, 2]>(c)"
    assert opened("n, 5, 4", (1, 5, 4), body, "float[?, 5, 4] y", rows=[5, 4], back=[5, 1, 4]) == {
        "b": (5, -1),
        "c": (5, -1, 4),
    }


@pytest.mark.parametrize(
    ("count", "are_alike", "is_repaired"), [(110, True, True), (30, False, True), (101, False, False)]
)
def test_like_reshapes_are_decided_together_since_the_search_has_few_runs(count, are_alike, is_repaired):
    body = (
        " ".join(f"r{n} = Reshape(x, t{n}) s{n} = Flatten(r{n})" for n in range(count))
        + " y = Concat<axis = 1>("
        + ", ".join(f"s{n}" for n in range(count))
        + ")"
    )
    shapes = ([2, *(1 + (n >> bit & 1) for bit in range(7))] for n in range(count))
    constants = {f"t{n}": [2, -1] if are_alike else [*shape, -1] for n, shape in enumerate(shapes)}
    assert len(opened("n, 128", (2, 128), body, **constants)) == count * is_repaired


@pytest.mark.parametrize(
    ("rest", "size", "is_repaired"),
    [
        pytest.param("y = Relu(r)", 3, True, id="each row by itself"),
        pytest.param("y = Softmax<axis = 0>(r)", 3, True, id="rows that attend to each other"),
        pytest.param("y = ReduceMean(r, first)", 3, True, id="rows that are pooled"),
        pytest.param("y = Softmax<axis = 0>(r)", 1, False, id="a batch of one, whose items would mix"),
        pytest.param("y = CumSum(r, axis)", 3, False, id="later rows that would depend on the earlier block"),
        pytest.param("y = Slice(r, first, size, first)", 3, False, id="a second block that would be dropped"),
        pytest.param("y = MatMul(w, r)", 3, False, id="a size that is held elsewhere too"),
        pytest.param(
            "s = Shape<end = 1>(r) f = Cast<to = 1>(s) d = Sub(seven, f) q = Sqrt(d) z = Mul(q, nought) y = Add(r, z)",
            3,
            False,
            id="NaN at three times the size",
        ),
        pytest.param(
            "s = Shape<end = 1>(r) z = Gather(table, s) y = Add(r, z)", 3, False, id="a failure at three times the size"
        ),
        pytest.param("u = RandomUniformLike(r) y = Add(r, u)", 3, False, id="random numbers"),
    ],
)
def test_a_repair_has_to_give_for_two_blocks_what_the_original_gives_for_each(rest, size, is_repaired):
    constants = {
        "first": [0],
        "axis": np.array(0),
        "size": [size],
        "w": noise(2, 3),
        "seven": 7.0,
        "nought": 0.0,
        "table": np.zeros(7, "f4"),
    }
    assert (
        bool(opened("n, 4", (size, 4), f"r = Reshape(x, t) {rest}", "float[?, 4] y", t=[size, 4], **constants))
        == is_repaired
    )


@pytest.mark.parametrize(
    ("rest", "is_repaired"), [("z = Shape<start = 1>(r)", True), ("z = Slice(r, first, three, first)", False)]
)
def test_a_second_output_may_stay_the_same_only_if_it_does_so_for_any_block(rest, is_repaired):
    body, output = (
        f"r = Reshape(x, t) y = Softmax<axis = 0>(r) {rest}",
        f"float[?, 4] y, {'int64' if is_repaired else 'float'}[] z",
    )
    assert bool(opened("n, 4", (3, 4), body, output, t=[3, 4], first=[0], three=[3])) == is_repaired


@pytest.mark.parametrize(
    ("output", "target", "is_repaired"),
    [
        ("float[3, 4]", [3, 4], True),
        ("float[m, 2]", [6, 2], True),
        ("float[6, 2]", [6, 2], False),
        ("float[5, 2]", [6, 2], True),
    ],
)
def test_an_output_keeps_a_fixed_size_unless_that_is_the_traced_one(output, target, is_repaired):
    assert bool(opened("n, 4", (3, 4), "y = Reshape(x, t)", f"{output} y", t=target)) == is_repaired


def test_a_repair_that_would_refuse_another_size_of_another_axis_is_none():
    """The -1 would have to stand for both axes."""
    assert opened("n, m", (1, 4), "y = Reshape<allowzero = 1>(x, t)", "float[?, ?] y", t=[1, -1]) == {}


def test_a_reshape_in_a_branch_or_with_a_target_of_unknown_parts_is_left_as_it_is():
    branch = "b = If(yes) <then_branch = a () => (float[] p) { p = Reshape(x, free) }, else_branch = e () => (float[] q) { q = Neg(x) }>"
    body = f"{branch} s = Shape(b) u = Concat<axis = 0>(one, s) r = Reshape(b, u) y = Reshape(r, t)"
    assert opened("n, 4", (3, 4), body, "float[?, 4] y", yes=True, free=[-1, 4], one=[1], t=[3, 4]) == {"y": (-1, 4)}


def test_a_repair_is_not_verified_if_the_original_refuses_the_second_block():
    body = "r = Reshape(x, t) m = Gather(r, first) d = Sub(m, known) a = Abs(d) c = Ceil(a) i = Cast<to = 7>(c) z = Gather(table, i) y = Add(r, z)"
    assert opened("n, 4", (3, 4), body, "float[?, 4] y", t=[3, 4], first=[0], known=noise(3, 4)[:1], table=[0.0]) == {}


def test_items_of_a_batch_of_one_are_not_taken_for_positions_that_mix():
    assert (
        opened("n, 4", (1, 4), "r = Reshape(x, t) y = ReduceMean(r, first)", "float[1, 4] y", t=[1, 4], first=[0]) == {}
    )


@pytest.mark.parametrize(("target", "new"), [([3, 1, -1], (0, 1, -1)), ([1, 3, -1], None)])
def test_a_repair_does_not_close_another_axis(target, new):
    assert opened("n, m", (3, 4), "y = Reshape(x, t)", t=target).get("y") == new
