"""What runs of the source show: which sums grow with an open axis, and which branches can be made to run."""

import numpy as np
import pytest

from onnxlint.engine.conversion.branches import branches_unsafe_in_16_bits
from onnxlint.engine.conversion.constants import convert_constants
from onnxlint.engine.conversion.draft import ConversionOptions, convert_without_measuring
from onnxlint.engine.conversion.survey import find_long_sums_and_branches
from onnxlint.evaluate import run
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.model.errors import MeasurementInputError
from tests.conversion.graphs import F, branches, graph, names

FLAGGED = "float[N, 2] x, bool flag"
UNFLAGGED = {"x": np.ones((4, 2), F), "flag": np.array(False)}


def surveyed(typing, **sample):
    return find_long_sums_and_branches(typing, MeasureRequest(inputs=(sample,) if sample else ()))


def results(scopes):
    return " ".join(sorted(scope.exit.inputs[0].name for scope in scopes))


@pytest.mark.parametrize(
    ("nodes", "long", "growing"),
    [
        ("a = ReduceSum(x, rows)  b = ReduceSum(x, columns)  y = Add(a, b)", "a", "a"),
        ("a = ReduceMean(x, rows)  b = ReduceMax(x, rows)  y = Add(a, b)", "a", ""),
        ("i = Cast<to = 7>(x)  a = ReduceSum(i, rows)  y = Cast<to = 1>(a)", "", ""),
        ("y = MatMul(x, w)", "", ""),
        ("t = Transpose(x)  y = MatMul(x, t)", "", ""),
        ("t = Transpose(x)  y = MatMul(t, x)", "y", "y"),
        ("t = Transpose(x)  y = Mul(t, t)", "", ""),
        ("y = Gemm<transA = 1>(x, x, w)", "y", "y"),
        ('y = Einsum<equation = "ni,nj->ij">(x, x)', "y", "y"),
        ('a = Einsum<equation = "ni,nj,nk->ij">(x, x, x)  y = Einsum<equation = "ni->i">(x)', "", ""),
        ("p = Softmax<axis = 0>(x)  t = Transpose(p)  a = MatMul(t, x)  u = Transpose(x)  y = MatMul(u, p)", "", ""),
        ("p = Softmax<axis = 0>(x)  a = Gemm<transA = 1>(p, x)  y = Gemm<transA = 1>(x, p)", "", ""),
        ("p = Softmax<axis = 0>(x)  d = Add(p, p)  y = Gemm<transA = 1>(d, x)", "y", "y"),
        ("p = Softmax<axis = 0>(x)  d = Mul(p, half)  e = Add(d, p)  y = Gemm<transA = 1>(e, x)", "", ""),
        ("q = Mul(x, half)  r = Mul(q, half)  y = Gemm<transA = 1>(r, x)", "y", "y"),
        ("r = Reshape(x, signal)  y = ConvTranspose(r, kernel)", "y", ""),
    ],
)
def test_a_result_grows_if_a_longer_input_gives_it_more_terms_that_are_not_averaged(nodes, long, growing):
    constants = {
        "rows": np.array([0]),
        "columns": np.array([1]),
        "signal": np.array([1, 1, -1]),
        "half": 0.5,
        "kernel": [[[1]]],
    }
    found = surveyed(graph(nodes, **constants), x=np.ones((4, 2), F))
    assert (names(found.long), names(found.growing)) == (long, growing)


def test_a_transposed_convolution_is_long_if_its_height_is_open():
    typing = graph("y = ConvTranspose(x, kernel)", "float[1, 1, N, 2] x", kernel=[[[[1]]]])
    assert names(surveyed(typing, x=np.ones((1, 1, 4, 2), F)).long) == "y"


def test_a_products_terms_are_counted_at_an_old_opset():
    found = surveyed(graph("t = Transpose(x)  y = MatMul(t, x)", opset=8), x=np.ones((4, 2), F))
    assert names(found.growing) == "y"


@pytest.mark.parametrize(
    ("terms", "total", "other", "long"),
    [(1024, 1.5, "x", "y"), (512, 1, "x", ""), (1024, 2, "x", ""), (1024, 1, "v", "")],
)
def test_a_weighted_mean_of_many_terms_is_long_at_any_size(terms, total, other, long):
    typing = graph(f"y = MatMul(p, {other})", f"float[1, {terms}] p, float[{terms}, 1] x", v=np.ones((terms, 1), F))
    found = surveyed(typing, p=np.full((1, terms), total / terms, F), x=np.ones((terms, 1), F))
    assert (names(found.long), found.growing) == (long, [])


def test_axes_that_have_to_agree_are_resized_together():
    typing = graph("s = Add(x, z)  y = ReduceSum(s)", "float[N, 2] x, float[M, 2] z")
    assert names(surveyed(typing, x=np.ones((3, 2), F), z=np.ones((3, 2), F)).growing) == "y"


@pytest.mark.parametrize("inputs", ["float[N, 2] x, float[N, 2] z", "float[N, 2] x, float[M, 2] z"])
def test_an_axis_is_only_doubled_so_that_a_table_of_positions_still_covers_it(inputs):
    nodes = "n = Shape<end = 1>(x)  rows = Slice(table, zero, n)  s = Sum(x, z, rows)  y = ReduceSum(s)"
    typing = graph(nodes, inputs, table=np.ones((8, 2), F), zero=np.array([0]))
    assert names(surveyed(typing, x=np.ones((3, 2), F), z=np.ones((3, 2), F)).growing) == "y"


def test_an_axis_is_doubled_alone_where_another_cannot_be():
    nodes = "r = Reshape(z, six)  t = ReduceMax(r)  s = Add(x, t)  n = Shape<end = 1>(x)  rows = Slice(table, zero, n)  p = Add(s, rows)  y = ReduceSum(p)"
    typing = graph(
        nodes, "float[N, 2] x, float[M, 2] z", six=np.array([6]), table=np.ones((8, 2), F), zero=np.array([0])
    )
    assert names(surveyed(typing, x=np.ones((3, 2), F), z=np.ones((3, 2), F)).growing) == "y"


@pytest.mark.parametrize("condition", ["Less", "Greater"])
def test_a_sum_that_runs_at_only_one_of_the_sizes_is_not_compared(condition):
    nodes = f"n = Size(x)  flag = {condition}(n, ten)  {branches('s = ReduceSum(x, columns)  @ = Abs(s)')}"
    assert surveyed(graph(nodes, ten=np.array(10), columns=np.array([1])), x=np.ones((4, 2), F)).growing == []


@pytest.mark.parametrize(
    ("is_small", "length", "growing"), [(True, 4, "across late"), (False, 4, "early late"), (False, 1, "early late")]
)
def test_a_large_model_is_tried_on_shorter_inputs_and_not_on_another_batch(is_small, length, growing, monkeypatch):
    """`early` adds up only the first four steps, and so has more terms only on the way up to that length."""
    if not is_small:
        monkeypatch.setattr(run, "_SMALL_NODES", 0)
    nodes = "across = ReduceSum(x, zero)  b = ReduceMax(across)  late = ReduceSum(x, one)  s = Slice(x, zero, four, one)  early = ReduceSum(s, one)  y = Sum(b, late, early)"
    typing = graph(nodes, "float[batch, sequence] x", zero=np.array([0]), one=np.array([1]), four=np.array([4]))
    assert names(surveyed(typing, x=np.ones((2, length), F)).growing) == growing


def test_a_model_that_does_not_run_has_all_sums_taken_as_growing_unless_its_sample_is_at_fault():
    assert names(surveyed(graph("h = custom.Op(x)  y = ReduceSum(h)"), x=np.ones((1, 2), F)).growing) == "y"
    with pytest.raises(MeasurementInputError, match="fails on the sample"):
        surveyed(graph("y = Gather(x, far)", far=np.array(9)), x=np.ones((1, 2), F))


def test_with_no_sample_the_inputs_are_generated():
    found = surveyed(graph("y = ReduceSum(x)"))
    assert (names(found.growing), found.samples) == ("y", [])


@pytest.mark.parametrize(
    ("then", "forced", "unreached"),
    [
        ("@ = Abs(x)", [("y1", [True], 4)], ""),
        ("k = Constant<value = float[1] {1}>()  @ = Concat<axis = 0>(k, k)", [], ""),
        ("r = Reshape(x, short)  @ = Abs(r)", [("y1", [True], 2)], ""),
        ("r = Reshape(x, long)  @ = Abs(r)", [("y1", [True], 8)], ""),
        ("r = Reshape(x, odd)  @ = Abs(r)", [], "y1"),
        (
            f"a = Abs(x)  {branches('@ = Abs(a)', name='i')}  @ = Abs(i)",
            [("y1", [True], 4), ("i1", [True, True], 4)],
            "",
        ),
        (f"r = Reshape(x, odd)  {branches('@ = Abs(r)', name='i')}  @ = Abs(i)", [], "i0 i1 y1"),
    ],
)
def test_a_branch_that_is_not_taken_is_forced_on_the_input_or_on_one_of_half_or_twice_its_length(
    then, forced, unreached
):
    typing = graph(branches(then), FLAGGED, short=np.array([4]), long=np.array([16]), odd=np.array([3]))
    found = surveyed(typing, **UNFLAGGED)
    described = [
        (results([each.scope]), list(each.conditions.values()), len(each.case.feeds["x"])) for each in found.forced
    ]
    assert (described, results(found.unreached)) == (forced, unreached)


def test_only_so_many_branches_are_forced_and_each_under_its_own_condition():
    nodes = " ".join(branches("@ = Abs(x)", "Identity(x)", name=f"b{n}_") for n in range(17))
    found = surveyed(
        graph(f"{nodes}  y = Sum({', '.join(f'b{n}_' for n in range(17))})", "float[4, 2] x, bool flag"), **UNFLAGGED
    )
    assert [len(each.conditions) for each in found.forced] == [1] * 16 and results(found.unreached) == "b16_1"


@pytest.mark.parametrize(("trips", "unreached"), [(0, "next"), (1, "")])
def test_a_loop_that_makes_no_trip_is_not_forced(trips, unreached):
    nodes = (
        "y = Loop<body = b (int64 i, bool on, float[] s) => (bool on, float[] next) { next = Abs(s) }>(trips, yes, x)"
    )
    found = surveyed(graph(nodes, trips=np.array(trips), yes=np.array(True)), x=UNFLAGGED["x"])
    assert (found.forced, " ".join(names(scope.nodes[:1]) for scope in found.unreached)) == ([], unreached)


def test_a_function_is_reached_with_the_graph_that_calls_it():
    functions = '} <domain: "local", opset_import: ["": 18]> F (a) => (b) { b = Abs(a)'
    found = surveyed(
        graph(f"h = local.F(x)  {branches('@ = local.F(h)', 'local.F(x)')} {functions}", FLAGGED), **UNFLAGGED
    )
    assert (results(each.scope for each in found.forced), found.unreached) == ("y1", [])


@pytest.mark.parametrize(
    ("then", "gain", "is_doubtful"),
    [
        ("@ = Mul(x, gain)", 100, False),
        ("@ = Mul(x, gain)", 30_000, True),
        ("a = Add(x, gain)  @ = Sub(a, gain)", 4096, True),
        ("a = Neg(x)  @ = Sqrt(a)", 1, True),
        ("a = Add(x, gain)  @ = Softmax(a)", [0, -60_000], False),
    ],
    ids=["sound", "near the limit", "wrong", "not a number", "a mask"],
)
@pytest.mark.parametrize("converts_io", [False, True])
def test_a_forced_branch_is_doubted_unless_it_is_right_with_room_to_spare(then, gain, is_doubtful, converts_io):
    source, request = graph(branches(then), FLAGGED, gain=gain), MeasureRequest(inputs=(UNFLAGGED,))
    constants = convert_constants(source.facts, "float16", ".", lambda: None)
    made = convert_without_measuring(source, ConversionOptions("float16", converts_io), constants, {})
    forced = find_long_sums_and_branches(source, request).forced
    unsafe = branches_unsafe_in_16_bits(source, made.model, forced, request, ())
    assert results(each.forced.scope for each in unsafe) == "y1" * is_doubtful
