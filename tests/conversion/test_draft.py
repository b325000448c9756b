"""Which types a draft gives, once it is told what has to stay wide. Nothing is run."""

import numpy as np
import pytest

from onnxlint.engine.conversion.account import explain_oversized_result, group_float32_nodes_by_reason
from onnxlint.engine.conversion.constants import convert_constants
from onnxlint.engine.conversion.draft import ConversionOptions, convert_without_measuring
from onnxlint.engine.conversion.objections import KeepFloat32Reason
from tests.conversion.graphs import F, branches, graph, value
from tests.runtime.support import typed
from tests.support import model

NORM = "m = ReduceMean(h, last)  d = Sub(h, m)  p = Mul(d, d)  v = ReduceMean(p, last)  e = Add(v, eps)  r = Sqrt(e)  n = Div(d, r)  g = Mul(n, gain)  y = MatMul(g, w)"


def reasons(typing, wide, reason=KeepFloat32Reason.USER):
    return {value(typing, name).node: reason for name in wide.split()}


def made(typing, wide="", reason=KeepFloat32Reason.USER, **wishes):
    constants = convert_constants(typing.facts, "float16", ".", lambda: None)
    return convert_without_measuring(
        typing, ConversionOptions("float16", **wishes), constants, reasons(typing, wide, reason)
    )


def drafted(*arguments, **options):
    return typed(made(*arguments, **options).model)


def in_float32(typing, values):
    return " ".join(sorted(name for name, each in values if typing.types.actual_type(each) == "float32"))


def wide_nodes(source, result):
    own = {node.name for node in source.program.main.nodes}
    return in_float32(result, ((node.name, node.outputs[0]) for node in result.program.main.nodes if node.name in own))


@pytest.mark.parametrize(
    ("nodes", "wide", "expected"),
    [
        ("a = Abs(x)  t = Transpose(a)  y = Neg(t)", "", ""),
        ("a = Abs(x)  t = Transpose(a)  y = Neg(t)", "a", "a"),
        ("a = Abs(x)  t = Transpose(a)  y = Neg(t)", "y", "y"),
        ("a = Abs(x)  t = Transpose(a)  u = Flatten(t)  y = Neg(u)", "a y", "a t u y"),
        ("a = Abs(x)  t = Relu(a)  y = Neg(t)", "a y", "a y"),
        ("t = Transpose(x)  y = Neg(t)", "y", "t y"),
        ("a = Abs(x)  y = Transpose(a)", "a", "a y"),
        ("a = Abs(x)  t = Transpose(a)  s = Shape(t)  y = Reshape(x, s)", "a", "a y"),
        ("a = Abs(x)  t = Transpose(a)  b = Neg(t)  y = Add(t, b)", "a y", "a t y"),
        ("a = Abs(x)  t = Transpose(a)  c = Cast<to = 7>(t)  y = Gather(x, c)", "a", "a t y"),
        ("a = Abs(x)  t = Transpose(a)  c = Cast<to = 1>(t)  u = Flatten(c)  y = Neg(u)", "a y", "a c t u y"),
        ("a = Abs(x)  t = Transpose(a)  c = Cast<to = 1>(t)  y = Neg(c)", "a", "a"),
        ("a = Abs(x)  c = Cast<to = 1>(a)  t = Transpose(c)  y = Neg(t)", "y", "y"),
        ("c = Cast<to = 1>(ids)  t = Transpose(c)  y = Neg(t)", "y", "c t y"),
        ("c = Cast<to = 1>(ids)  t = Transpose(c)  y = Neg(t)", "", ""),
        ("a = Abs(x)  c = Cast<to = 1>(a)  y = Neg(c)", "c y", "c y"),
        ("c = Cast<to = 1>(ids)  t = Transpose(c)  a = Abs(t)  y = Neg(c)", "c y", "c y"),
        ("a = Abs(x)  t = Transpose(a)  c = Cast<to = 1>(t)  y = Add(c, c)  b = Neg(c)", "a c y", "a c t y"),
        ("t = Gather(small, ids)  y = Neg(t)", "y", "t y"),
        ("t = Gather(table, ids)  y = Neg(t)", "y", "y"),
    ],
)
def test_a_node_that_only_moves_values_stays_wide_only_between_wide_ones(nodes, wide, expected):
    source = graph(nodes, "float[N, 2] x, int64[N] ids", small=np.ones(4096, F), table=np.ones(4097, F))
    assert wide_nodes(source, drafted(source, wide)) == expected


@pytest.mark.parametrize(
    ("nodes", "k", "wide", "stored"),
    [
        ("y = Mul(x, k)", 2, "", ("float16", 2)),
        ("y = Mul(x, k)", 2, "y", ("float32", 2)),
        ("a = Mul(x, k)  y = Mul(a, k)", 2, "y", ("float32", 2)),
        ("y = Mul(x, k)", 10_000, "", ("float32", 10_000)),
        ("s = Shape(k)  a = Mul(x, k)  y = Reshape(a, s)", 2, "", ("float16", 2)),
        ("c = Cast<to = 1>(k)  y = Mul(x, c)", 2, "", ("float16", 2)),
        ("c = Cast<to = 1>(k)  y = Mul(x, c)", 2, "y", ("float32", 2)),
        ("c = Cast<to = 7>(k)  a = Mul(x, k)  y = Gather(a, c)", 2049, "", ("float32", 2049)),
        ("m = Add(x, k)  y = Softmax(m)", -1e9, "", ("float16", -24576)),
        ("m = Add(x, k)  y = Softmax(m)", -1e9, "m", ("float32", -24576)),
    ],
)
def test_a_constant_is_stored_narrow_if_only_narrow_nodes_read_it(nodes, k, wide, stored):
    result = drafted(graph(nodes, k=k), wide)
    assert (value(result, "k").stored_type, result.facts.constants.uniform_number(value(result, "k"))) == stored


@pytest.mark.parametrize(
    ("nodes", "wide", "reason", "expected"),
    [
        ("a = Abs(x)  y = Neg(a)", "a y", KeepFloat32Reason.USER, ""),
        ("a = Abs(x)  y = Neg(a)", "a", KeepFloat32Reason.RAW_FEATURES, "x"),
        ("a = Abs(x)  y = Neg(a)", "y", KeepFloat32Reason.RAW_FEATURES, ""),
        ("t = Transpose(x)  c = Cast<to = 1>(t)  a = Abs(c)  y = Add(a, x)", "a", KeepFloat32Reason.POSITIONS, "x"),
        ("c = Cast<to = 7>(x)  a = Abs(c)  y = Gather(x, a)", "a", KeepFloat32Reason.POSITIONS, ""),
        ("a = Abs(x)  y = Transpose(a)", "a", KeepFloat32Reason.GROWTH, "y"),
        ("a = Abs(x)  y = Neg(a)", "a", KeepFloat32Reason.GROWTH, ""),
        ("a = Abs(x)  y = Tanh(a)", "a y", KeepFloat32Reason.GROWTH, ""),
        ("a = Add(x, default)  y = Neg(a)", "", None, ""),
    ],
)
def test_an_input_or_an_output_keeps_its_type_if_16_bits_would_not_hold_it(nodes, wide, reason, expected):
    source = graph(
        f"{nodes}  i = Neg(ids)", "float[N, 2] x, int64[N] ids, float default", "float[] y, int64[] i", default=1
    )
    result = drafted(source, wide, reason, converts_io=True)
    assert in_float32(result, ((name, value(result, name)) for name in "xy")) == expected
    assert [result.types.actual_type(value(result, name)) for name in ("ids", "i", "default")] == [
        "int64",
        "int64",
        "float32",
    ]


@pytest.mark.parametrize(
    ("nodes", "wide"), [("a = Abs(x)  y = Transpose(a)", "a"), ("t = Transpose(x)  y = Abs(t)", "y")]
)
def test_values_are_moved_in_16_bits_next_to_a_converted_input_or_output(nodes, wide):
    source = graph(nodes)
    assert wide_nodes(source, drafted(source, wide, converts_io=True)) == wide


@pytest.mark.parametrize(("wishes", "expected"), [({}, "x y"), ({"converts_io": True, "wide_inputs": ["x"]}, "x")])
def test_the_interface_is_converted_only_on_request_and_where_the_samples_fit(wishes, expected):
    result = drafted(graph("y = Neg(x)"), **wishes)
    assert in_float32(result, ((name, value(result, name)) for name in "xy")) == expected


@pytest.mark.parametrize(
    ("before", "wide", "is_wide"),
    [("h = Abs(x)", "", False), ("h = Abs(x)", "h", True), ("h = Abs(x)  other = Neg(h)", "other", True)],
)
def test_a_wide_norms_scale_is_wide_too_if_its_data_arrives_so(before, wide, is_wide):
    source = graph(f"{before}  {NORM}", last=np.array([-1]), eps=1e-5, gain=[1, 2])
    found = made(source, f"p {wide}").objections
    assert value(source, "n").node in found and (value(source, "g").node in found) == is_wide


def test_each_wide_node_has_the_reason_of_the_first_step_that_left_it_so():
    nodes = "a = Abs(x)  t = Transpose(a)  b = Abs(t)  k = Constant<value = float {2}>()  c = Mul(b, k)  d = Abs(c)  e = Abs(d)  y = Abs(e)"
    source = graph(nodes.replace("a = Abs", "[first] a = Abs"))
    steps = (drafted(source, wide) for wide in ("a b", "a b c", "a b c d"))
    assert group_float32_nodes_by_reason(source, reasons(source, "a"), *steps) == (
        (KeepFloat32Reason.USER, ("first",)),
        (KeepFloat32Reason.OPERATOR, ("b",)),
        (KeepFloat32Reason.MEASURED, ("c",)),
        (KeepFloat32Reason.PROVIDER, ("d",)),
    )


def test_a_node_that_computes_nothing_needs_no_reason_and_one_with_no_name_goes_by_its_result():
    source = graph(f"a = Where(flag, x, x)  {branches('@ = Abs(a)')}", "float[2] x, bool flag")
    assert group_float32_nodes_by_reason(source, {}, source, source, source) == (
        (KeepFloat32Reason.OPERATOR, ("y1", "y0")),
    )


@pytest.mark.parametrize(
    ("listed", "others", "words"),
    [(1, 1, "it has grown"), (1, 1000, None), (100, 1000, "1 weights are still stored"), (25, 1000, None)],
)
def test_the_size_is_explained_if_it_has_grown_or_listed_weights_take_much_of_it(listed, others, words):
    source = graph("y = Sum(x, u, v)", "float[2] x, float[] u", u=np.ones(listed, F), v=np.ones(others, F))
    note = explain_oversized_result(source, drafted(source))
    assert words in note if words else note is None


def test_weights_that_are_listed_as_inputs_only_as_old_formats_demand_need_no_note():
    source = typed(model("g (float[2] x, float[2] u) => (float[2] y) <float[2] u = {1, 2}> { y = Add(x, u) }", 8, ir=3))
    assert explain_oversized_result(source, source) is None
