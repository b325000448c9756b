"""Which nodes a conversion leaves wide before it has measured anything, and why."""

import numpy as np
import pytest

from onnxlint.engine.conversion import objections
from onnxlint.engine.conversion.constants import convert_constants
from onnxlint.engine.conversion.objections import KeepFloat32Reason
from onnxlint.engine.conversion.survey import SumAndBranchFindings
from onnxlint.model.errors import ModelError
from tests.conversion.graphs import F, branches, graph, names, value

QUANTIZED = {"q": np.ones((2, 2), np.int8), "s": 0.1, "z": np.array(0, np.int8)}
PAIR = "p = QuantizeLinear(x, s, z)  d = DequantizeLinear(p, s, z)"
WEIGHTS = "v = DequantizeLinear(q, s)"


def by_reason(pairs):
    pairs = list(pairs)
    return {reason.name: names(node for node, its in pairs if its is reason) for _, reason in pairs}


@pytest.mark.parametrize(
    ("nodes", "operands"),
    [
        ("y = Add(x, x)", ["x"]),
        ("y = Add(ids, ids)", []),
        ("y = Shape(x)", []),
        ("y = GridSample(x, grid)", ["x"]),
        ("y = Resize(x, grid, grid)", ["x"]),
        ("y, s, z = DynamicQuantizeLinear(x)", []),
    ],
)
def test_only_float_operands_with_a_choice_of_type_can_be_narrowed(nodes, operands):
    typing = graph(nodes, "float[] x, float[] grid, int64[] ids")
    assert [
        each.operands[0].name for each in objections.convertible_type_constraints(typing.facts, value(typing, "y").node)
    ] == operands


@pytest.mark.parametrize(
    ("nodes", "opset", "half", "wide"),
    [
        ("y = Relu(x)", 18, "float16", {}),
        ('y = local.F(x) } <domain: "local", opset_import: ["": 18]> F (a) => (b) { b = Neg(a)', 18, "float16", {}),
        ("y = RandomNormalLike(x)", 18, "float16", {"UNKNOWN": "y"}),
        ("y = Conv(x, w)", 18, "bfloat16", {"OPERATOR": "y"}),
        ("y = LayerNormalization(x, s)", 18, "bfloat16", {}),
        ("y = Pow(x, s)", 13, "bfloat16", {"OPERATOR": "y"}),
        (f"{PAIR}  y = MatMul(d, w)", 21, "float16", {"QUANTIZED": "d p"}),
        (f"{PAIR}  y = MatMul(x, d)", 21, "float16", {"QUANTIZED": "d p y"}),
        (f"{PAIR}  {WEIGHTS}  y = Conv(d, v)", 21, "float16", {"QUANTIZED": "d p v y"}),
        (f"{WEIGHTS}  y = MatMul(x, v)", 21, "float16", {}),
        ('v = DequantizeLinear(q, s, "")  y = MatMul(x, v)', 21, "float16", {}),
        (f"{WEIGHTS}  y = MatMul(x, v)", 18, "float16", {"QUANTIZED": "y"}),
        (f"{WEIGHTS}  y = Conv(x, v)", 18, "float16", {}),
        (f"{WEIGHTS}  y = MatMul(v, x)", 21, "float16", {"QUANTIZED": "v"}),
        (f"{WEIGHTS}  y = Gemm(x, w, v)", 21, "float16", {"QUANTIZED": "v"}),
        (f"{WEIGHTS}  y = Add(x, v)", 21, "float16", {"QUANTIZED": "v"}),
        (f"{WEIGHTS}  a = Add(v, x)  y = MatMul(x, v)  b = Neg(a)", 21, "float16", {"QUANTIZED": "v y"}),
        (f"{PAIR}  a = Add(d, x)  y = QuantizeLinear(a, s, z)", 21, "float16", {"QUANTIZED": "a d p y"}),
        (f"{PAIR}  a = Neg(d)  b = QuantizeLinear(a, s, z)  y = Abs(a)", 21, "float16", {"QUANTIZED": "b d p"}),
        ("a = Neg(x)  y = QuantizeLinear(a, s, z)", 21, "float16", {"QUANTIZED": "y"}),
        ("a = Neg(w)  y = MatMul(x, a)  b = Add(x, w)", 21, "float16", {}),
        ("y = com.microsoft.DynamicQuantizeMatMul(x, q, s)", 21, "float16", {}),
    ],
)
def test_what_no_conversion_can_narrow(nodes, opset, half, wide):
    found = objections.unconvertible_nodes(graph(nodes, opset=opset, **QUANTIZED), half, ["ort-cuda"])
    assert by_reason(each for each in found.items() if each[1] is not KeepFloat32Reason.TARGET) == wide


@pytest.mark.parametrize(
    ("nodes", "half", "targets", "is_wide"),
    [
        ("y = MatMul(x, w)", "bfloat16", ["ort-cpu"], True),
        ("y = MatMul(x, w)", "bfloat16", [], False),
        ("y = MatMul(x, w)", "float16", ["ort-cuda"], False),
        ("y = GridSample(x, x)", "float16", ["ort-cuda"], True),
        ("y = GridSample(x, x)", "float16", [], False),
        ('y = Resize<mode = "cubic">(x, "", w)', "float16", [], True),
    ],
)
def test_a_named_target_keeps_wide_what_it_runs_worse_and_the_usual_ones_what_they_refuse(
    nodes, half, targets, is_wide
):
    assert by_reason(objections.unconvertible_nodes(graph(nodes), half, targets).items()) == (
        {"TARGET": "y"} if is_wide else {}
    )


def test_an_ops_own_limit_is_the_reason_before_a_targets():
    assert by_reason(
        objections.unconvertible_nodes(graph("y = RandomNormalLike(x)", opset=22), "bfloat16", ["ort-cpu"]).items()
    ) == {"UNKNOWN": "y"}


@pytest.mark.parametrize(("glob", "nodes"), [("a[0]", "a"), ("a*", "a"), ("Abs", "b"), ("If", "y y0 y1")])
def test_a_node_is_named_by_its_name_or_its_op(glob, nodes):
    typing = graph(f'["a[0]"] a = Relu(x)  b = Abs(a)  {branches("@ = Tanh(b)")}', "float[2] x, bool flag")
    assert names(objections.nodes_matching_globs(typing.facts, [glob])) == nodes
    with pytest.raises(ModelError, match="matches ``"):
        objections.nodes_matching_globs(typing.facts, [glob, ""])


@pytest.mark.parametrize(
    ("half", "targets", "more"),
    [
        ("float16", [], {"KERNEL": "m", "RAW_FEATURES": "a"}),
        ("float16", ["ort-cuda"], {"RAW_FEATURES": "a"}),
        ("bfloat16", [], {}),
    ],
)
def test_what_a_survey_speaks_against(half, targets, more):
    typing = graph(
        f"a = Log(x)  m = ReduceMean(a)  s = ReduceSum(a)  {branches('@ = Tanh(m)')}", "float[N] x, bool flag"
    )
    mean, total, choice = (value(typing, name).node for name in "msy")
    found = SumAndBranchFindings(long=[mean, total], growing=[total], unreached=[choice.bodies["then_branch"]])
    assert (
        by_reason(objections.nodes_at_risk_on_other_inputs(typing.facts, half, found, targets))
        == {"GROWTH": "s", "BRANCH": "y1"} | more
    )


def prudent(nodes, inputs="float[N, 2] x", **constants):
    facts = graph(nodes, inputs, **constants).facts
    return by_reason(
        objections.risky_nodes_from_graph(facts, "float16", convert_constants(facts, "float16", ".", lambda: None))
    )


@pytest.mark.parametrize(
    ("nodes", "k", "wide"),
    [
        ("a = Neg(x)  y = Add(a, k)", 1, {}),
        ("a = Neg(x)  b = Add(a, k)  c = Abs(b)  y = MatMul(c, w)", 1e-9, {"CONSTANT": "b c"}),
        ("a = Neg(x)  b = Add(a, k)  c = Abs(b)  y = MatMul(c, w)", 1e9, {"CONSTANT": "a b c"}),
        ("a = MatMul(x, k)  y = Neg(a)", [1e9, 1], {"CONSTANT": "a"}),
        ("s = Size(x)  n = Cast<to = 1>(s)  t = ReduceSum(x)  a = Neg(x)  y = Div(t, n)  b = Div(a, n)  c = MatMul(x, n)", 1, {"POSITIONS": "b n t y"}),
    ],
)  # fmt: skip
def test_what_the_graph_alone_shows_to_be_at_risk(nodes, k, wide):
    assert prudent(nodes, k=k) == wide


@pytest.mark.parametrize(
    ("duration", "own", "others", "wide"),
    [
        ("MatMul(x, u)", 2, 8, "a d n"),
        ("MatMul(x, u)", 6, 4, "a d n"),
        ("MatMul(x, u)", 7, 3, None),
        ("Mul(x, u)", 7, 3, "a d n"),
    ],
)
def test_what_goes_into_a_duration_stays_wide_unless_its_layers_hold_most_weights(duration, own, others, wide):
    nodes = f"a = {duration}  d = Ceil(a)  n = Cast<to = 7>(d)  e = Expand(x, n)  y = MatMul(e, v)"
    assert prudent(nodes, u=np.ones((own, 2), F), v=np.ones((others, 2), F)).get("STEERING") == wide


@pytest.mark.parametrize(("layers", "sizes"), [(2, []), (3, [1]), (4, [1]), (5, [1, 2]), (8, [1, 2]), (9, [1, 2, 4])])
def test_a_front_end_is_less_than_half_of_the_layers(layers, sizes):
    nodes = " ".join(f"h{n + 1} = MatMul(h{n}, w)" for n in range(layers))
    facts = graph(f"h0 = Neg(x)  {nodes}  y = Neg(h{layers})").facts
    assert [len(front) - 1 for front in objections.node_sets_up_to_early_layers(facts)] == sizes


def test_only_a_transpose_of_data_into_a_product_is_fused():
    nodes = "a = Transpose(x)  b = Transpose( w)  c = MatMul(a, b)  d = Transpose(c)  e = Neg(d)  y = MatMul(e, x)"
    assert names(objections.transposes_fused_into_matmul(graph(nodes).facts)) == "a"
