"""Inputs that once made the fuzzer fail, cut down."""

from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

import onnxlint
from onnxlint.evaluate.plan.planner import InputPlanner
from onnxlint.evaluate.regions import input_specs_of_graph_cut
from onnxlint.runtime.emulation.runner import open_emulation_session
from onnxlint.runtime.inputs.draws import InputGenerator
from onnxlint.runtime.inputs.ports import UNBOUNDED
from tests.model.support import rules_of
from tests.support import model, onnxlint_cli, session, typing_of, write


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


def test_a_fixed_input_does_not_hide_how_large_long_outputs_get():
    write("m.onnx", "g (float16[300] x, float[1, n, 1] z) => (float[1, n, 300] y) { y = Mul(x, z) }")
    typing = typing_of(onnxlint.fix("m.onnx").model)
    with open_emulation_session(typing) as runner:
        inputs = InputGenerator(typing.facts, input_specs_of_graph_cut(typing, runner.cut, lambda _: UNBOUNDED))
        taken = InputPlanner(typing.program, inputs, runner.run).find_stress_cases(typing.program.main.nodes)[0]
    assert 300_000 < max(sample.outputs["y"][0].size for sample in taken) <= 2**24


def test_a_cast_to_an_unknown_type_beside_a_node_that_a_target_lacks():
    text = """g (int64[2] x) => (bool[2] y) <double c = {0}> {
        u = custom.Op(x)  k = CastLike(c, u)  n = Constant<value = int16 {7}>()  m = Min(n, k)  y = Less(m, n) }"""
    write("m.onnx", text)
    result = onnxlint_cli("--target", "ort-cpu", "m.onnx")
    assert result.status == 1 and "Min" in result.out


def test_integers_are_not_narrowed_to_bool():
    text = """g (bool[4] x) => (float[2, 2] y) <int32[2] s = {2, 2}> {
        a = Sign(x)  b = CastLike(x, a)  m = MatMul(b, s)  y = Reshape(m, s) }"""
    write("m.onnx", text)
    result = onnxlint_cli("--fix", "--unsafe-fixes", "m.onnx")
    assert result.status == 1 and "hit a bug" not in result.out
    assert onnxlint.fix("m.onnx").model.graph.initializer[0].data_type != TensorProto.BOOL


def test_a_sample_whose_header_is_never_closed():
    write("m.onnx", "g (float16[2] x) => (float16[2] y) { y = Neg(x) }")
    sample = Path("x.npy")
    np.save(sample, np.ones(2, np.float16))
    sample.write_bytes(sample.read_bytes().replace(b"}", b" "))
    result = onnxlint_cli("--measure", "--inputs", "x.npy", "m.onnx")
    assert result.status == 2 and "x.npy" in result.out and "is damaged" in result.out


def test_a_node_that_lacks_a_required_output():
    write("m.onnx", "g (float[2] x) => (float[2] y) { q = DynamicQuantizeLinear(x)  y = Cast<to = 1>(q) }")
    with pytest.raises(Exception, match="output size 1"):
        session("m.onnx")
    assert "DynamicQuantizeLinear has to list its output `y_scale`" in onnxlint_cli("m.onnx").out
    result = onnxlint_cli("--measure", "--ignore", "invalid-graph", "m.onnx")
    assert result.status == 0 and "1 model not measured in full" in result.out


def test_an_input_whose_default_has_no_type():
    proto = model("g (float[2] x) => (float[2] y) <double s = {0.5}> { y = Mul(x, s) }")
    proto.graph.initializer.add(name="x")
    result = onnxlint.fix(proto)
    assert "invalid-graph" in [finding.rule for finding in result.findings if not finding.fixed]
    assert [each.name for each in result.model.graph.input] == ["x"]
