"""Quantised types, bit patterns and missing imports, which no Cast mends."""

import numpy as np
import pytest

import onnxlint
from tests.repair.checks import fixed
from tests.rules.cases import only, table
from tests.support import model, run

SIGNED = {
    "by its annotation": "<float s = {0.5}, int8[2] q> { q = QuantizeLinear(x, s)  y = DequantizeLinear(q, s) }",
    "by its reader's zero point": "<float s = {0.5}, int8 z = {0}> { q = QuantizeLinear(x, s)  t = Transpose(q)  y = DequantizeLinear(t, s, z) }",
}


@table(SIGNED)
@pytest.mark.parametrize(("opset", "inputs"), [(20, 3), (21, 2)])
def test_a_quantiser_that_was_meant_to_be_signed_is_made_so(case, opset, inputs):
    source = model(f"g (float[2] x) => (float[2] y) {case}", opset)
    assert only(source).fix == "unsafe"
    proto = fixed(source, unsafe=True)
    assert [len(node.input) for node in proto.graph.node if node.op_type == "QuantizeLinear"] == [inputs]
    assert "Cast" not in [node.op_type for node in proto.graph.node]
    assert run(proto, x=[-3, 2])[0].tolist() == [-3, 2]


NOT_SAFE = {
    "an output of the other sign": (
        "g (float[2] x) => (int8[2] y) <float s = {1}, uint8 z = {128}> { y = QuantizeLinear(x, s, z) }",
        None,
    ),
    "a zero point that the data's type lacks": (
        "g (int8[2] q) => (float[2] y) <float s = {1}, uint8 z = {128}> { y = DequantizeLinear(q, s, z) }",
        None,
    ),
    "a zero point of the other sign": (
        "g (int8[2] q) => (float[2] y) <float s = {1}, uint8 z = {3}> { y = DequantizeLinear(q, s, z) }",
        "unsafe",
    ),
    "stored bits, moved and declared float": (
        "g (float[2] x) => (float[2] y) <int32[2] c = {1065353216, 1073741824}, float[2] v> { v = Transpose(c)  y = Add(x, v) }",
        None,
    ),
    "stored bits that are only cast": (
        "g (float[2] x) => (float[2] y) <uint16[2] c = {15360, 16384}, float16[2] v> { v = Identity(c)  f = Cast<to = 1>(v)  y = Add(x, f) }",
        None,
    ),
    "fed bits, moved and declared float": (
        "g (int32[2] i, float[2] x) => (float[2] y) <float[2] v> { v = Transpose(i)  y = Add(x, v) }",
        "unsafe",
    ),
}


@table(NOT_SAFE)
def test_there_is_no_safe_fix(case):
    assert only(case[0]).fix == case[1]
    assert not onnxlint.fix(model(case[0])).changed


def without_import(text, opset, domain):
    source = model(text, opset, imports={domain: 1})
    for proto in (source, *source.functions):
        kept = [entry for entry in proto.opset_import if entry.domain != domain]
        del proto.opset_import[:]
        proto.opset_import.extend(kept)
    return source


ENCODE = "g (int64[1] x) => (float[1] y) { y = ai.onnx.ml.LabelEncoder<keys_int64s = [7], values_floats = [2.0]>(x) }"
IMPORTS = {
    "a contrib op": ("g (float[1] x) => (float[1] y) { y = com.microsoft.Gelu(x) }", 18, "com.microsoft", 1, 7),
    "one in a function": (
        """g (float[1] x) => (float[1] y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 18]> F (a) => (b) { b = com.microsoft.Gelu(a) }""",
        18,
        "com.microsoft",
        1,
        7,
    ),
    "an ml op of the model's time": (ENCODE, 18, "ai.onnx.ml", 3, 2),
    "an ml op that is newer than the opset": (ENCODE, 9, "ai.onnx.ml", 2, 2),
}


@table(IMPORTS)
def test_a_missing_import_is_added(case):
    text, opset, domain, version, expected = case
    proto = fixed(without_import(text, opset, domain))
    assert {entry.domain: entry.version for entry in proto.opset_import}[domain] == version
    np.testing.assert_allclose(run(proto, x=[7])[0], [expected])
