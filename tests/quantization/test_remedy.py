"""Which rewrites a quantised graph allows. Each case is a small edit of a graph that allows one."""

import numpy as np
import onnx
import pytest

from onnxlint.analysis.facts.quantized.products import find_quantized_weight_ops
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.model.model import open_model
from onnxlint.precision.rewrites import DropQdqPair, UseFloatActivations, UseMicrosoftQdqOp
from onnxlint.quantization import remedy
from onnxlint.quantization.unsigned import uint8_shift_rewrites
from tests.runtime.support import typed, with_weights
from tests.support import model

DYNAMIC = """g (float[1, 2] x, int8[2, 3] fed) => (float[1, 3] y) <int8[2, 3] w = {1, 2, 3, 4, 5, 6}, float ws = {0.1}> {
    q, s, z = DynamicQuantizeLinear(x)  i = MatMulInteger(q, w, z)  f = Cast<to = 1>(i)  both = Mul(s, ws)  y = Mul(f, both) }"""
CONV = {"MatMulInteger": "ConvInteger", "int8[2, 3] w": "int8[3, 2, 1, 1] w"}
PER_TOKEN = {"q, s, z = DynamicQuantizeLinear(x)": "a = Abs(x)  top = ReduceMax(a)  peak = Max(top, ws)  d = Div(x, peak)  q, s, z = DynamicQuantizeLinear(d)"}  # fmt: skip
SECOND = "j = MatMulInteger(q, fed, z)  g = Cast<to = 1>(j)  two = Mul(s, ws)  other = Mul(g, two)"
STATIC = """g (float[1, 2] x, float[2, 3] fed) => (float[1, 3] y)
    <float[2, 3] w = {1, 2, 3, 4, 5, 6}, float xs = {0.1}, float ws = {0.1}, uint8 xz = {0}, int8 wz = {0}, int32[3] b = {1, 2, 3}> {
    q = QuantizeLinear(x, xs, xz)  d = DequantizeLinear(q, xs, xz)
    wq = QuantizeLinear(w, ws, wz)  wd = DequantizeLinear(wq, ws, wz)  y = MatMul(d, wd) }"""
BIAS = {"y = MatMul(d, wd)": "bd = DequantizeLinear(b, xs)  y = Gemm(d, wd, bd)"}
STATIC_CONV = {"MatMul": "Conv", "float[2, 3] w": "float[3, 2, 1] w"}
QLINEAR = {"wd = DequantizeLinear(wq, ws, wz)  y = MatMul(d, wd)": "r = QLinearConv(q, xs, xz, wq, ws, wz, xs, xz, b)  y = DequantizeLinear(r, xs, xz)", "float[2, 3] w": "float[3, 2, 1] w"}  # fmt: skip


def edited(text, edits, opset=21):
    for old, new in edits.items():
        assert old in text, old
        text = text.replace(old, new)
    return typed(text, opset=opset)


def also(nodes):
    return {" y = ": f" {nodes}  y = "}


def node(typing, name):
    return typing.program.main.values[name].node


@pytest.mark.parametrize(
    ("edits", "per_token", "floats"),
    [
        pytest.param({}, True, True, id="a plain product"),
        pytest.param({"float ws = {0.1}": "float[1] ws = {0.1}"}, True, True, id="a scale in a vector"),
        pytest.param({"float ws = {0.1}": "float[3] ws = {1, 2, 3}"}, True, True, id="a scale for each column"),
        pytest.param({"float ws = {0.1}": "float[2, 1] ws = {1, 2}"}, True, False, id="a scale for each row"),
        pytest.param({"float ws": "double ws"}, True, False, id="a float64 scale"),
        pytest.param({"(q, w, z)": "(q, fed, z)"}, True, False, id="weights that are fed"),
        pytest.param(also(SECOND), True, False, id="a second product, whose weights are fed"),
        pytest.param({"int8[2, 3] w": "int8[1, 2, 3] w", "float ws = {0.1}": "float[3] ws = {1, 2, 3}"}, False, True, id="a batch of weights"),
        pytest.param({"int8[2, 3] w": "int8[6] w", "float ws = {0.1}": "float[6] ws = {1, 2, 3, 4, 5, 6}"}, False, False, id="a vector of weights"),
        pytest.param({"int8[2, 3] fed": "int8[] fed"} | also(SECOND), False, False, id="a second product of any shape"),
        pytest.param(CONV, False, True, id="a convolution"),
        pytest.param(CONV | {"float ws = {0.1}": "float[3, 1, 1] ws = {1, 2, 3}"}, False, True, id="with a scale for each channel"),
        pytest.param(CONV | {"float ws = {0.1}": "float[3] ws = {1, 2, 3}"}, False, False, id="with scales along the width"),
        pytest.param(also(SECOND.replace("MatMulInteger", "ConvInteger")), False, False, id="both kinds of product"),
        pytest.param(PER_TOKEN, False, True, id="a scale for each token already"),
        pytest.param(PER_TOKEN | {"ReduceMax": "ReduceMean"}, True, True, id="another division"),
        pytest.param(PER_TOKEN | {"Div(x, peak)": "Div(x, ws)"}, True, True, id="a division by a constant"),
        pytest.param(PER_TOKEN | {"Div(x, peak)": "Mul(x, peak)"}, True, True, id="no division"),
        pytest.param(also("shape = Shape(q)"), False, False, id="another reader of the integers"),
        pytest.param(also("copy = Neg(s)"), False, False, id="another reader of the scale"),
        pytest.param(also("copy = Identity(z)"), False, False, id="another reader of the zero point"),
        pytest.param({"(q, w, z)": "(q, w)"}, True, True, id="no reader of the zero point"),
        pytest.param({"(q, w, z)": "(fed, q)"}, False, False, id="the integers as the second operand"),
        pytest.param(also("j = MatMulInteger(q, w, z)"), False, False, id="a product that is never scaled"),
        pytest.param(also("j = QLinearMatMul(q, s, z, w, ws, fed, ws, fed)"), False, False, id="a product that scales itself"),
        pytest.param({"q, s, z = ": "s = Neg(x)  z = Neg(x)  q = "}, False, False, id="missing results"),
        pytest.param({"DynamicQuantizeLinear(x)": "DynamicQuantizeLinear()"}, False, False, id="a missing input"),
        pytest.param({"DynamicQuantizeLinear(x)": "DynamicQuantizeLinear(ws)"}, True, False, id="constant data"),
    ],
)  # fmt: skip
def test_what_a_dynamic_quantiser_can_be_rewritten_to(edits, per_token, floats):
    typing = edited(DYNAMIC, edits)
    assert len(list(remedy.per_token_scale_rewrites(typing.facts))) == per_token
    assert isinstance(remedy.rewrite_removing_quantizer(node(typing, "q"), typing.facts), UseFloatActivations) == floats


@pytest.mark.parametrize(
    ("edits", "name", "is_dropped"),
    [({}, "q", True), ({}, "wq", False), ({}, "d", False), (also("shape = Shape(q)"), "q", False)],
)
def test_a_static_quantiser_is_dropped_only_as_a_pair_on_data(edits, name, is_dropped):
    typing = edited(STATIC, edits)
    assert isinstance(remedy.rewrite_removing_quantizer(node(typing, name), typing.facts), DropQdqPair) == is_dropped


@pytest.mark.parametrize(
    ("text", "edits", "kind"),
    [
        (STATIC, {}, ("", {"MatMul"})),
        (DYNAMIC, {}, ("", {"MatMulInteger"})),
        (DYNAMIC, PER_TOKEN, ("", {"MatMulInteger"})),
        (DYNAMIC, PER_TOKEN | {"ReduceMax": "ReduceMean"}, ("Div", {"MatMulInteger"})),
    ],
)
def test_a_quantisers_kind_is_the_ops_around_it_past_its_own_scaling(text, edits, kind):
    assert remedy.quantizer_grouping_key(node(edited(text, edits), "q")) == kind


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        pytest.param({}, True, id="a plain product"),
        pytest.param({"QuantizeLinear(w,": "QuantizeLinear(fed,"}, False, id="weights that are fed"),
        pytest.param({"float[2, 3] fed": "float[2, 3] w"}, False, id="weights that may be overridden"),
        pytest.param({"float[2, 3] fed": "float ws"}, False, id="a scale that may be overridden"),
        pytest.param({"float[2, 3] w": "int8[2, 3] wq", "wq = QuantizeLinear(w, ws, wz)": ""}, False, id="no floats"),
        pytest.param({"DequantizeLinear(wq": "DequantizeLinear<block_size = 2>(wq"}, False, id="blocks"),
        pytest.param({"float ws = {0.1}": "float[3] ws = {1, 2, 3}"}, False, id="several scales already"),
        pytest.param({"(wq, ws, wz)": "(wq, fed, wz)"}, False, id="a scale that is fed"),
        pytest.param({"int8 wz": "int16 wz"}, False, id="16 bits"),
        pytest.param({"float[2, 3] w": "float[1, 2, 3] w"}, False, id="a batch of weights"),
        pytest.param(STATIC_CONV, True, id="a convolution"),
        pytest.param(
            QLINEAR | {"QLinearConv": "QLinearMatMul", ", xz, b)": ", xz)", "float[3, 2, 1] w": "float[2, 3] w"},
            True,
            id="an integer MatMul",
        ),
        pytest.param({"MatMul": "Conv"}, False, id="a convolution with no kernel"),
        pytest.param(also("copy = Identity(wq)"), False, id="another reader of the integers"),
        pytest.param(also("copy = Neg(wd)"), False, id="another reader of the floats"),
        pytest.param(BIAS, True, id="a bias"),
        pytest.param(BIAS | {"int32[3] b": "int8[3] b"}, False, id="a bias of 8 bits"),
        pytest.param(BIAS | {"int32[3] b": "int32[1, 3] b"}, False, id="a bias of another shape"),
        pytest.param(BIAS | {"float[2, 3] fed": "int32[3] b"}, False, id="a bias that may be overridden"),
        pytest.param(BIAS | {"xs = {0.1}": "xs = {0}"}, False, id="a bias whose scale would be 0"),
        pytest.param(BIAS | {"xs = {0.1}": "xs = {inf}"}, False, id="a bias whose scale would be infinite"),
        pytest.param(BIAS | {"Gemm(d,": "Gemm(x,"}, False, id="a bias with no scale to follow"),
        pytest.param(BIAS | also("copy = Neg(bd)"), False, id="another reader of the bias"),
        pytest.param(QLINEAR | also("copy = Identity(r)"), True, id="an integer op whose result is read twice"),
    ],
)
def test_which_weights_can_have_a_scale_for_each_channel(edits, expected):
    typing = edited(STATIC, edits)
    [product] = find_quantized_weight_ops(typing.program)
    assert remedy.can_scale_per_channel(product, typing.facts.quant_parameter_reader, None) == expected


def test_stored_integers_are_quantised_anew_only_from_the_floats_that_they_were_rounded_from():
    text = "g (float[1, 16] x) => (float[1, 8] y) { w = DequantizeLinear(q, s)  y = MatMul(x, w) }"
    floats, other = np.random.default_rng(0).standard_normal((2, 16, 8), np.float32)
    typing = typed(with_weights(text, q=np.rint(floats * 20).astype(np.int8), s=np.float32(0.05)))
    [product], parameters = find_quantized_weight_ops(typing.program), typing.facts.quant_parameter_reader
    own, foreign = (
        ReferenceModel(
            typed(with_weights(text.replace("w = DequantizeLinear(q, s)", ""), w=each)), ""
        ).weight_matcher_for(typing)
        for each in (floats, other)
    )
    assert remedy.can_scale_per_channel(product, parameters, own)
    assert not remedy.can_scale_per_channel(product, parameters, foreign)
    [rewrite] = remedy.per_channel_scale_rewrites(product, parameters, own, "int8")
    assert np.array_equal(rewrite.source(), floats)


@pytest.mark.parametrize(
    ("edits", "opset", "replaced"),
    [
        (BIAS, 13, []),
        (BIAS, 12, ["wd", "bd"]),
        ({"wd = Dequantize": "wd = com.microsoft.Dequantize"}, 12, []),
        (QLINEAR, 12, []),
    ],
)
def test_before_opset_13_scales_along_an_axis_take_the_runtimes_own_op(edits, opset, replaced):
    typing = edited(STATIC, edits, opset)
    [product] = find_quantized_weight_ops(typing.program)
    matcher = ReferenceModel(typed(model("g (float[1] x) => (float[1] y) { y = Neg(x) }")), "").weight_matcher_for(
        typing
    )
    scaling, *others = remedy.per_channel_scale_rewrites(product, typing.facts.quant_parameter_reader, matcher, "int8")
    assert others == [UseMicrosoftQdqOp(node(typing, name)) for name in replaced]
    assert scaling.source().ravel().tolist() == [1, 2, 3, 4, 5, 6]


SIGNED_DATA = {"uint8 xz": "int8 xz"}
LATER_PAIR = also("p = QuantizeLinear(x, xs, wz)  e = DequantizeLinear(p, xs, wz)")


@pytest.mark.parametrize(
    ("edits", "shifted"),
    [
        pytest.param(LATER_PAIR, ["wq"], id="unsigned data"),
        pytest.param(LATER_PAIR | {"MatMul(d,": "MatMul(x,"}, ["wq"], id="float data"),
        pytest.param(LATER_PAIR | SIGNED_DATA, ["wq", "q", "p"], id="signed data, which takes all pairs along"),
        pytest.param(SIGNED_DATA | also("copy = Identity(q)"), ["wq"], id="signed data with another reader"),
        pytest.param({"int8 wz": "uint8 wz"}, [], id="unsigned weights"),
        pytest.param({"float[2, 3] w": "int8[2, 3] wq", "wq = QuantizeLinear(w, ws, wz)": "", "(wq, ws, wz)": "(wq, ws)"}, ["wq"], id="stored weights with no zero point"),
        pytest.param({"float[2, 3] w": "int8[2, 3] wq", "wq = QuantizeLinear(w, ws, wz)": "", "(wq, ws, wz)": "(wq, fed)"}, None, id="no zero point, and a scale that is fed"),
        pytest.param({"float[2, 3] fed": "int8[2, 3] wq", "wq = QuantizeLinear(w, ws, wz)": ""}, None, id="integers that are fed"),
        pytest.param({"float[2, 3] fed": "int8 fed", "(wq, ws, wz)": "(wq, ws, fed)"}, None, id="a zero point that is fed"),
        pytest.param({"(wq, ws, wz)": "(wq, fed, wz)"}, ["wq"], id="a scale that is fed"),
        pytest.param({"(wq, ws, wz)": "(wq, ws, b)"}, None, id="a zero point of another type"),
        pytest.param(also("copy = Identity(wq)"), None, id="another reader"),
    ],
)  # fmt: skip
def test_which_tensors_become_unsigned_with_a_products_weights(edits, shifted):
    typing = edited(STATIC, edits)
    rewrites = uint8_shift_rewrites(
        typing.program, typing.facts.quant_parameter_reader, list(find_quantized_weight_ops(typing.program))
    )
    assert (rewrites and [each.quantizers[0].quantized_tensor.name for each in rewrites]) == shifted


def test_one_product_with_signed_data_takes_the_pairs_of_all_along():
    typing = edited(STATIC, LATER_PAIR | {"y = MatMul(d, wd)": "y = MatMul(d, wd)  other = MatMul(e, wd)"})
    rewrites = uint8_shift_rewrites(
        typing.program, typing.facts.quant_parameter_reader, list(find_quantized_weight_ops(typing.program))
    )
    assert [each.quantizers[0].quantized_tensor.name for each in rewrites] == ["wq", "p"]


def test_weights_in_a_data_file_get_no_scales_per_channel():
    text = STATIC.replace("float[2, 3] w = {1, 2, 3, 4, 5, 6}, ", "")
    onnx.save(with_weights(text, w=np.ones((2, 4096), np.float32)), "m.onnx", save_as_external_data=True)
    with open_model("m.onnx") as opened:
        typing = typed(opened)
        [product] = find_quantized_weight_ops(typing.program)
        assert not remedy.can_scale_per_channel(product, typing.facts.quant_parameter_reader, None)
