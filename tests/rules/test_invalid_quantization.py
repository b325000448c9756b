"""Each model that fires really fails in ONNX Runtime, and each that does not really runs."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import onnxlint
from tests.quantization.support import feeds_for, filled, graph, integers, outputs, qdq, tensor
from tests.rules.cases import assert_fires, found, table
from tests.support import ROOT

WEIGHTS = integers((6, 8))


def linear(scale, zero_point=None, attributes="", opset=21, op="DequantizeLinear", shape="6, 8"):
    constants = [tensor("float", "s", np.arange(1, 1 + np.prod(scale, dtype=int)).reshape(scale) / 8)]
    constants += [] if zero_point is None else [filled("int8", "z", zero_point, 3)]
    call = f"{op}{f'<{attributes}>' if attributes else ''}({{}}, s{'' if zero_point is None else ', z'})"
    if op == "QuantizeLinear":
        return graph(f"float[{shape}] x", "int8[?, ?]", constants, f"t = Relu(x) y = {call.format('t')}", opset)
    return graph("", "float[?, ?]", [tensor("int8", "w", WEIGHTS), *constants], f"y = {call.format('w')}", opset)


def integer_product(a_zero, b_zero):
    constants = [tensor("int8", "w", integers((4, 3))), tensor("uint8", "a", a_zero), tensor("int8", "b", b_zero)]
    return graph("uint8[2, 4] x", "int32[2, 3]", constants, "y = MatMulInteger(x, w, a, b)")


def qlinear_conv(scales):
    constants = [
        filled("int8", "w", (3, 2, 1, 1)),
        filled("float", "ws", scales),
        "float s = {1}",
        "uint8 z = {0}",
        "int8 wz = {0}",
    ]
    return graph("uint8[1, 2, 2, 2] x", "uint8[1, 3, 2, 2]", constants, "y = QLinearConv(x, s, z, w, ws, wz, s, z)")


def packed(weights=(4, 2, 8), scales=(4, 2), zero_points=None, bits=4, block=16, rows=32):
    constants = [tensor("uint8", "w", integers(weights) + 60), tensor("float", "s", integers(scales) / 64)]
    constants += [filled("uint8", "z", zero_points, 8)] if zero_points else []
    call = f"MatMulNBits<K = {rows}, N = 4, bits = {bits}, block_size = {block}>(x, w, s{', z' if zero_points else ''})"
    return graph(f"float[2, {rows}] x", "float[2, 4]", constants, f"y = com.microsoft.{call}")


FIRES = {
    "the default axis": (linear((6,)), "s", "safe"),
    "an axis out of range": (linear((8,), (8,), "axis = -3"), "s", "safe"),
    "no axis fits": (linear((5,)), "s", None),
    "on computed data": (linear((6,), (6,), op="QuantizeLinear"), "s", "safe"),
    "an open axis might fit too": (linear((6,), (6,), "axis = 2", op="QuantizeLinear", shape="6, n"), "s", None),
    "no scales": (linear((0,)), "s", None),
    "shaped to broadcast": (linear((6, 1), (6, 1)), "s", "safe"),
    "one scale as a matrix": (linear((1, 1)), "s", "safe"),
    "a scale for each number": (linear((6, 8)), "s", None),
    "one zero point for many scales": (linear((8,), ()), "z", "safe"),
    "many zero points for one scale": (linear((), (8,)), "z", "safe"),
    "an axis before opset 13": (linear((6,), (6,), "axis = 0", 12), "s", "safe"),
    "an idle axis before opset 13": (linear((), None, "axis = 0", 12), "s", "safe"),
    "blocks before opset 21": (linear((6, 2), None, "block_size = 4", 19), "s", None),
    "blocks of another size": (linear((6, 2), None, "block_size = 3"), "s", None),
    "blocks with one scale": (linear((), None, "block_size = 4"), "s", "safe"),
    "negative blocks": (linear((6, 2), None, "block_size = -4"), "s", None),
    "a float8 zero point": (graph("", "float[2]", [filled("float8e4m3fn", "w", 2), "float s = {1}", "float8e4m3fn z = {56}"], "y = DequantizeLinear(w, s, z)"), "z", None),
    "a zero point for each row": (integer_product([1, 2], 0), "a", None),
    "the same zero point for each row": (integer_product([7, 7], 0), "a", "safe"),
    "zero points for the wrong axis": (integer_product(0, [1, 2, 3, 4]), "b", None),
    "scales for a Conv's input channels": (qlinear_conv(2), "ws", "safe"),
    "3 bits": (packed((4, 2, 6), bits=3), "w", None),
    "blocks of 24": (packed((4, 2, 12), block=24), "w", None),
    "flat packed weights": (packed((4, 16)), "w", "safe"),
    "transposed packed scales": (packed(scales=(2, 4)), "s", None),
    "unpacked zero points": (packed(zero_points=(4, 2)), "z", None),
}  # fmt: skip
QUIET = {
    "per channel": linear((6,), (6,), "axis = -2"),
    "one number in two shapes": linear((1,), (), "axis = 5"),
    "an open axis": linear((2,), (2,), op="QuantizeLinear", shape="6, n"),
    "no axis before opset 13": linear((8,), opset=12),
    "a short last block": linear((6, 2), (6, 2), "block_size = 5"),
    "a zero point for each column": integer_product([0], [[1, 2, 3]]),
    "scales for a Conv's filters": qlinear_conv(3),
    "flat packed scales": packed(scales=8, zero_points=4),
    "a short last packed block": packed(rows=20),
}


@table(FIRES)
def test_fires(case):
    assert outputs(case[0]) is None
    assert_fires("invalid-quantization", case)
    if case[2]:
        repaired = onnxlint.fix(case[0]).model
        np.testing.assert_allclose(outputs(repaired, optimized=True), outputs(repaired), rtol=1e-5)


@table(QUIET)
def test_stays_quiet(case):
    assert outputs(case) is not None
    assert found(case) == []


@pytest.mark.parametrize("name", ["shaped to broadcast", "an axis before opset 13"])
def test_the_repair_computes_what_was_meant(name):
    (result,) = outputs(onnxlint.fix(FIRES[name][0]).model)
    assert (result == (WEIGHTS - 3) * np.arange(1, 7)[:, None] / 8).all()


def test_a_4_bit_zero_point_is_repeated_for_each_scale():
    source = graph("", "float[1, 3]", ["float[3] s = {1, 2, 4}"], "y = DequantizeLinear(w, s, z)")
    source.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [1, 3], [-8, 0, 7]))
    source.graph.initializer.append(helper.make_tensor("z", TensorProto.INT4, [], [-3]))
    assert outputs(onnxlint.fix(source).model)[0].tolist() == [[-5, 6, 40]]


def test_a_pair_with_one_wrong_axis_is_one_finding():
    nodes = "q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)"
    assert_fires(
        "invalid-quantization", (graph("float[2, 3] x", "float[2, 3]", ["float[2] s = {1, 2}"], nodes), "s", "safe")
    )


def test_the_messages_that_the_manual_quotes_are_real():
    misread = [qdq("Conv", (1, 8, 3, 3), (6, 8, 1, 1), axis=1), qdq("MatMul", (4, 8), (8, 6), axis=0, rounds=False)]
    complaints, options = "", onnxruntime.SessionOptions()
    options.log_severity_level = 4
    for source in (*(case[0] for case in FIRES.values()), *misread):
        assert found(source)
        try:
            onnxruntime.InferenceSession(source.SerializeToString(), options).run(None, feeds_for(source))
        except Exception as error:
            complaints += str(error)
    section = (ROOT / "docs/errors.md").read_text("utf-8").partition("## Quantised models")[2].partition("\n## ")[0]
    rows = [row.split("|") for row in section.splitlines() if row.startswith("| `") and "| TensorRT |" not in row]
    quotes = [quote for row in rows for quote in row[1].split("`")[1::2]]
    assert len(quotes) > 5
    assert [quote for quote in quotes if quote not in complaints] == []
