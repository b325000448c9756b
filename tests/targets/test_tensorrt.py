"""TensorRT's documented rules. No test here has met a real TensorRT."""

import pytest

from onnxlint.analysis.targets.decisions import NodePlacement, NonNativeCause
from tests.rules.cases import only
from tests.targets.support import node_placements, placed

REFUSED = "refused at load"


def pair(zero_point, scale="float s = {0.1}"):
    return f"g (float[2,2] x) => (float[2,2] y) <{scale}, {zero_point}> {{ q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }}"


def weights(type_, scale="float s = {0.1}"):
    return f"g () => (float[1,2] y) <{scale}, {type_}[1,2] w = {{1, 0}}> {{ y = DequantizeLinear(w, s) }}"


CASES = {
    "uint8 in between": ("g (bool[2] x) => (float[2] y) { b = Cast<to = 2>(x) y = Cast<to = 1>(b) }", dict.fromkeys("by", REFUSED)),
    "uint8 in and out": ("g (uint8[2] x) => (uint8[2] y) { f = Cast<to = 1>(x) y = Cast<to = 2>(f) }", {}),
    "uint8 that is not cast first": ("g (uint8[2,2] x) => (uint8[2,2] y) { y = Transpose(x) }", {"y": REFUSED}),
    "a uint8 constant that is cast": ("g () => (float[1] y) <uint8[1] w = {1}> { y = Cast<to = 1>(w) }", {}),
    "int16": ("g (float[2] x) => (float[2] y) { n = Cast<to = 5>(x) y = Cast<to = 1>(n) }", dict.fromkeys("ny", REFUSED)),
    "float64": ("g (double[2] x) => (double[2] y) { y = Neg(x) }", {"y": "narrowed"}),
    "int64 in MatMul": ("g (int64[2,2] x) => (int64[2,2] y) { t = Add(x, x) y = MatMul(t, t) }", {"y": REFUSED}),
    "int32 in MatMul": ("g (int32[2,2] x) => (int32[2,2] y) { y = MatMul(x, x) }", {"y": REFUSED}),
    "a symmetric pair": (pair("int8 z = {0}"), {}),
    "a zero point": (pair("int8 z = {3}"), dict.fromkeys("qy", REFUSED)),
    "a uint8 pair": (pair("uint8 z = {0}"), dict.fromkeys("qy", "narrowed")),
    "a float8 pair of another kind": (pair("float8e5m2 z = {0}"), dict.fromkeys("qy", REFUSED)),
    "data per channel": (pair("int8[2] z = {0, 0}", "float[2] s = {1, 2}"), dict.fromkeys("qy", REFUSED)),
    "weights per channel": (weights("int8", "float[2] s = {1, 2}"), {}),
    "a pruned channel": (weights("int8", "float[2] s = {1, 0}"), {"y": REFUSED}),
    "uint8 weights": (weights("uint8"), {"y": REFUSED}),
    "an int32 bias": (weights("int32"), {"y": REFUSED}),
    "an odd number of int4 weights": ("g (int4[3] w) => (float[3] y) <float s = {1}> { y = DequantizeLinear(w, s) }", {"y": REFUSED}),
    "bool in a reduction": ("g (bool[2] x) => (bool[1] y) { t = Not(x) y = ReduceMax(t) }", {"y": REFUSED}),
    "float8 in quantisation": ("g (float[2] x, float s, float8e4m3fn z) => (float[2] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }", {}),
    "float8 elsewhere": ("g (float[2] x) => (float[2] y) { q = Cast<to = 17>(x) y = Cast<to = 1>(q) }", dict.fromkeys("qy", REFUSED)),
    "a type that no rule names": ("g (string[2] x) => (string[2] y) { y = Identity(x) }", {"y": "unchecked"}),
    "what a plugin may implement": ("g (float[2] x) => (float[2] y) { y = com.microsoft.Gelu(x) }", {"y": "unchecked"}),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_placements(name):
    text, expected = CASES[name]
    assert node_placements("tensorrt", text, 21) == expected


def test_float64_is_narrowed_at_the_interface_too():
    placement, _ = placed("tensorrt", "g (double[2] x, uint8[2] image) => (double[2] y) { y = Neg(x) }")
    assert [value.name for value in placement.interface] == ["x", "y"]
    decisions = [*placement.interface.values(), *placement.decisions.values()]
    assert {(v.where, v.cause, v.narrowed_to) for v in decisions} == {
        (NodePlacement.NARROWED, NonNativeCause.TYPE, "float32")
    }


def test_no_type_is_advised_for_an_op_that_it_lacks():
    finding = only("g (uint8[2,2] x, int8[2,2] w) => (int32[2,2] y) { y = MatMulInteger(x, w) }", target="tensorrt")
    assert finding.message.endswith("refuses MatMulInteger")
    assert "QuantFormat.QDQ" in str(finding.notes) and "would work" not in str(finding.notes)
