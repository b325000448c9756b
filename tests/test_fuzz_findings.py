"""Inputs that once made the fuzzer fail, cut down."""

from tests.model.support import rules_of
from tests.support import onnxlint_cli, write


def test_subgraph_attribute_given_twice():
    text = """g (float[2] x, bool c) => (float[2] y) <double s = {2}> { h = Mul(x, s) y = If(c) <
        then_branch = a () => (float[2] p) { p = Neg(h) },
        then_branch = b (float[2] i) => (float[2] q) { q = Abs(h) },
        else_branch = e () => (float[2] r) { r = Relu(h) }> }"""
    before = write("m.onnx", text).read_bytes()
    assert onnxlint_cli("--fix", "--unsafe-fixes", "m.onnx").status == 1
    assert "invalid-graph" in rules_of("m.onnx")
    with open("m.onnx", "rb") as file:
        assert file.read() == before


def test_an_input_with_more_axes_than_numpy_has():
    dims = ", ".join(["1"] * 300)
    write("m.onnx", f"g (float16[{dims}] x) => (float16[{dims}] y) {{ y = Neg(x) }}")
    result = onnxlint_cli("--measure", "m.onnx")
    assert result.status == 1 and "warning[not-measured]" in result.out and "300 axes" in result.out
