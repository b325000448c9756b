"""`--expect int8` and `int4`, and the summary of a quantised model."""

import pytest

from tests.quantization.support import filled, graph, qdq
from tests.rules.cases import found, only
from tests.support import onnxlint_cli, write


def layers(first, nodes, *constants):
    """A layer of 128 weights, and then one of 32 in float32."""
    constants = [filled(*first), filled("float", "v", (8, 4)), filled("float", "s", 8), *constants]
    return graph("float[2, 16] x", "float[2, 4]", constants, f"{nodes} y = MatMul(h, v)")


MODELS = {
    "float32": (layers(("float", "w", (16, 8)), "h = MatMul(x, w)"), ["int8", "int4"]),
    "QDQ": (layers(("int8", "w", (16, 8)), "d = DequantizeLinear(w, s) h = MatMul(x, d)"), ["int4"]),
    "floats behind a pair": (layers(("float", "w", (16, 8)), "q = QuantizeLinear(w, s) d = DequantizeLinear(q, s) h = MatMul(x, d)"), ["int4"]),
    "cast and scaled": (layers(("int8", "w", (16, 8)), "c = Cast<to = 1>(w) d = Mul(c, s) h = MatMul(x, d)"), ["int4"]),
    "dynamic": (layers(("int8", "w", (16, 8)), "h = com.microsoft.DynamicQuantizeMatMul(x, w, s)"), ["int4"]),
    "4 bits": (layers(("uint8", "w", (8, 1, 8)), "h = com.microsoft.MatMulNBits<K = 16, N = 8, block_size = 16>(x, w, s)"), []),
    "8 bits": (layers(("uint8", "w", (8, 1, 16)), "h = com.microsoft.MatMulNBits<K = 16, N = 8, block_size = 16, bits = 8>(x, w, s)"), ["int4"]),
    "no weights": (graph("float[2, 2] x", "float[2, 2]", ["float s = {1}"], "y = MatMul(x, x)"), []),
}  # fmt: skip


@pytest.mark.parametrize("name", MODELS)
def test_most_weights_have_to_be_stored_so(name):
    source, too_narrow = MODELS[name]
    assert [expected for expected in ("int8", "int4") if found(source, expect=expected)] == too_narrow


def test_the_message_gives_the_share():
    source = layers(("float", "w", (16, 8)), "h = MatMul(x, w)")
    source.graph.initializer[1].name, source.graph.initializer[1].data_type = "i", 3
    source.graph.initializer[1].ClearField("float_data")
    source.graph.initializer[1].raw_data = bytes(32)
    source.graph.node.insert(0, graph("", "float", ["float s = {1}"], "v = Cast<to = 1>(i)").graph.node[0])
    assert only(source, expect="int8").message == "80% of the heavy ops' weights are stored in float32, not int8"


@pytest.mark.parametrize(
    ("source", "line"),
    [
        (qdq("Gemm", (4, 8), (8, 8), axis=1), "1 heavy op as QDQ, static uint8 data, int8 weights per channel"),
        (MODELS["4 bits"][0], "1 heavy op as MatMulNBits, float data, 4-bit weights in blocks of 16"),
    ],
    ids=["QDQ", "4 bits"],
)
def test_the_summary_says_how_it_is_quantised(source, line):
    assert line in onnxlint_cli("--summary", write("m.onnx", source)).out
