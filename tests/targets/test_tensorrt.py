"""TensorRT's documented rules. No test here has met a real TensorRT."""

import pytest

from onnxlint.targets.verdicts import Cause, Landing
from tests.targets.support import landings, placed

REFUSED = "refused at load"
CASES = {
    "uint8 in between": ("g (bool[2] x) => (float[2] y) { b = Cast<to = 2>(x) y = Cast<to = 1>(b) }", dict.fromkeys("by", REFUSED)),
    "uint8 in and out": ("g (uint8[2] x) => (uint8[2] y) { f = Cast<to = 1>(x) y = Cast<to = 2>(f) }", {}),
    "uint8 that is not cast first": ("g (uint8[2,2] x) => (uint8[2,2] y) { y = Transpose(x) }", {"y": REFUSED}),
    "a uint8 constant that is cast": ("g () => (float[1] y) <uint8[1] w = {1}> { y = Cast<to = 1>(w) }", {}),
    "int16": ("g (float[2] x) => (float[2] y) { n = Cast<to = 5>(x) y = Cast<to = 1>(n) }", dict.fromkeys("ny", REFUSED)),
    "float64": ("g (double[2] x) => (double[2] y) { y = Neg(x) }", {"y": "narrowed"}),
    "int64 in MatMul": ("g (int64[2,2] x) => (int64[2,2] y) { t = Add(x, x) y = MatMul(t, t) }", {"y": REFUSED}),
    "bool in a reduction": ("g (bool[2] x) => (bool[1] y) { t = Not(x) y = ReduceMax(t) }", {"y": REFUSED}),
    "float8 in quantisation": ("g (float[2] x, float s, float8e4m3fn z) => (float[2] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }", {}),
    "float8 elsewhere": ("g (float[2] x) => (float[2] y) { q = Cast<to = 17>(x) y = Cast<to = 1>(q) }", dict.fromkeys("qy", REFUSED)),
    "a type that no rule names": ("g (string[2] x) => (string[2] y) { y = Identity(x) }", {"y": "unchecked"}),
    "what a plugin may implement": ("g (float[2] x) => (float[2] y) { y = com.microsoft.Gelu(x) }", {"y": "unchecked"}),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_landings(name):
    text, expected = CASES[name]
    assert landings("tensorrt", text, 21) == expected


def test_float64_is_narrowed_at_the_interface_too():
    placement, _ = placed("tensorrt", "g (double[2] x, uint8[2] image) => (double[2] y) { y = Neg(x) }")
    assert [value.name for value in placement.interface] == ["x", "y"]
    verdicts = [*placement.interface.values(), *placement.verdicts.values()]
    assert {(v.landing, v.cause, v.narrowed_to) for v in verdicts} == {(Landing.NARROWED, Cause.TYPE, "float32")}
