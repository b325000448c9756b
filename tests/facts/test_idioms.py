"""Each idiom is found whole, in any float type, and its near misses are not."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.numpy_helper import from_array

import onnxlint
from tests.rules.cases import table
from tests.runtime.support import with_weights
from tests.support import model, typing_of

NUMBERS = {"eps": 1e-4, "one": 1, "two": 2, "three": 3, "half": 0.5, "root2": 1.4142135, "k": 0.7978846, "c": 0.044715}
WEIGHTS = {"gain": np.linspace(1, 2, 8), "bias": np.linspace(0, 1, 8), "rates": [[1, 0.3]]}
LAYER_NORM = """m = ReduceMean<axes = [-1]>(h)  d = Sub(h, m)  s = Pow(d, two)  v = ReduceMean<axes = [-1]>(s)
    e = Add(v, eps)  r = Sqrt(e)  n = Div(d, r)  g = Mul(n, gain)  u = Add(g, bias)"""
RMS_NORM = "s = Pow(h, two)  v = ReduceMean<axes = [-1]>(s)  e = Add(v, eps)  r = Sqrt(e)"
GELU = "a = Div(h, root2)  e = Erf(a)  p = Add(e, one)"
TANH_GELU = "q = Pow(h, three)  b = Mul(q, c)  s = Add(h, b)  a = Mul(s, k)  e = Tanh(a)  p = Add(e, one)"
UNITS = {
    "a layer norm": LAYER_NORM,
    "one that centres twice": LAYER_NORM.replace("n = Div(d, r)", "d2 = Sub(h, m)  n = Div(d2, r)"),
    "an RMS norm": f"{RMS_NORM}  n = Div(h, r)  u = Mul(gain, n)",
    "one with a reciprocal": f"{RMS_NORM}  i = Div(one, r)  n = Mul(h, i)  same = CastLike(n, h)  u = Mul(gain, same)",
    "one with its epsilon after the root": "s = Mul(h, h)  v = ReduceSum(s)  r = Sqrt(v)  e = Max(r, eps)  u = Div(h, e)",
    "a Gelu": f"{GELU}  t = Mul(h, p)  u = Mul(t, half)",
    "one that halves first": f"t = Mul(h, half)  {GELU}  u = Mul(t, p)",
    "one that halves its gate": f"{GELU}  t = Mul(half, p)  u = Mul(h, t)",
    "one with a Tanh": f"t = Mul(h, half)  {TANH_GELU}  u = Mul(t, p)",
}
NO_UNITS = {
    "a gate of other data": "a = Div(x, root2)  e = Erf(a)  p = Add(e, one)  u = Mul(h, p)",
    "a gate with no offset": "e = Tanh(h)  u = Mul(h, e)",
    "a sum of squares with no root": "s = Mul(h, h)  u = ReduceSum(s)",
}
POSITION = "f = CastLike(ids, x)"
NEEDS = {
    "a norm": (LAYER_NORM, "SQUARES", "m d s v e r n"),
    "an angle": (f"{POSITION}  a = MatMul(f, rates)  s = Sin(a)  u = Neg(s)", "ANGLE", "f a s"),
    "a bucket": (f"{POSITION}  l = Log(f)  b = Mul(l, k)  i = Cast<to = 7>(b)  u = CastLike(i, x)", "INDEX", "f l b i"),
    "a running count": (f"{POSITION}  n = CumSum(f, axis)  q = Div(h, n)  u = Tanh(q)", "COUNT", "n q u"),
}


def around(body, dtype="float"):
    """The body leads from `h` to `u`."""
    text = f"""g ({dtype}[2, 8] x, int64[2, 1] ids) => ({dtype}[2, 8] y) <int64 axis = {{0}}> {{
        h = Relu(x)  {body}  y = Add(u, x) }}"""
    carrier = {"float": np.float32, "float16": np.float16, "double": np.float64}[dtype]
    proto = with_weights(text, **{name: np.array(n, carrier) for name, n in (NUMBERS | WEIGHTS).items()})
    proto.opset_import[0].version = 17
    return proto


def is_weighting(node):
    return node.op == "CastLike" or any(value.name in WEIGHTS for value in node.inputs)


def names(nodes):
    return {node.outputs[0].name for node in nodes}


@pytest.mark.parametrize("dtype", ["float16", "float", "double"])
@table(UNITS)
def test_each_node_of_a_unit_leads_to_all_of_it(case, dtype):
    typing = typing_of(around(case, dtype))
    nodes = typing.program.main.nodes
    unit = [node for node in nodes[1:-1] if not is_weighting(node)]
    assert [names(typing.facts.idiom_finder.nodes_of_same_norm_or_gelu(node)) for node in unit] == [names(unit)] * len(
        unit
    )
    assert not any(typing.facts.idiom_finder.nodes_of_same_norm_or_gelu(node) for node in nodes if node not in unit)


def test_a_gate_in_a_cycle_is_no_unit():
    typing = typing_of(around("e = Erf(h)  p = Add(e, one)  t = Mul(p, t2)  t2 = Mul(t, half)  u = Neg(h)"))
    assert not any(map(typing.facts.idiom_finder.nodes_of_same_norm_or_gelu, typing.program.main.nodes))


@table(NO_UNITS)
def test_near_misses_are_no_units(case):
    typing = typing_of(around(case))
    assert not any(map(typing.facts.idiom_finder.nodes_of_same_norm_or_gelu, typing.program.main.nodes))


@pytest.mark.parametrize("dtype", ["float16", "float"])
@table(NEEDS)
def test_what_needs_float32(case, dtype):
    body, reason, nodes = case
    (idiom,) = typing_of(around(body, dtype)).facts.idiom_finder.patterns_needing_float32
    assert (idiom.reason.name, names(idiom.nodes)) == (reason, set(nodes.split()))


@pytest.mark.parametrize("opset", [14, 17])
@pytest.mark.parametrize("arriving", ["x", "f = Cast<to = 1>(x)  w = Abs(f)  narrow = Cast<to = 10>(w)"])
@pytest.mark.parametrize(
    ("unit", "fused"), [("a layer norm", "LayerNormalization"), ("an RMS norm", "SimplifiedLayerNormalization")]
)
def test_a_widened_norm_is_still_fused(unit, fused, arriving, opset):
    body = UNITS[unit] if arriving == "x" else arriving + " " + re.sub(r"\bh\b", "narrow", UNITS[unit])
    proto = around(body, "float16")
    proto.opset_import[0].version = opset
    result = onnxlint.fix(proto, extend_select="float16-hazard")
    assert_fused(result, fused)


@pytest.mark.parametrize("unit", ["a layer norm", "a Gelu", "one with a Tanh"])
@pytest.mark.parametrize("is_annotated", [False, True])
def test_one_dropped_cast_before_a_unit_is_one_finding(unit, is_annotated):
    """The unit's constants are float32, and its data is not."""
    proto = onnx.shape_inference.infer_shapes(around(UNITS[unit])) if is_annotated else around(UNITS[unit])
    for value in (proto.graph.input[0], *proto.graph.value_info[:1]):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    del proto.graph.node[-1]
    del proto.graph.value_info[-1:]
    proto.graph.output[0].name = "u"
    assert len(onnxlint.check(proto).findings) == 1
    assert onnxlint.fix(proto).ok


def test_a_type_repair_widens_a_norm_whole():
    proto = around(LAYER_NORM, "float16")
    next(t for t in proto.graph.initializer if t.name == "eps").CopyFrom(from_array(np.float32(1e-12), "eps"))
    assert_fused(onnxlint.fix(proto), "LayerNormalization")


def assert_fused(result, fused):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "optimised.onnx", 3
    onnxruntime.InferenceSession(result.data, options)
    ops = [node.op_type for node in onnx.load("optimised.onnx").graph.node]
    assert result.changed and fused in ops and not {"Sqrt", "Sub"} & set(ops)


@pytest.mark.parametrize(("op", "is_constant"), [("Neg", True), ("RandomNormalLike", False), ("Bernoulli", False)])
def test_a_random_draw_from_a_constant_is_no_constant(op, is_constant):
    typing = typing_of(model(f"g () => (float[2] y) <float[2] c = {{0.2, 0.7}}> {{ drawn = {op}(c) y = Abs(drawn) }}"))
    assert typing.facts.is_constant(typing.program.main.values["y"]) == is_constant
