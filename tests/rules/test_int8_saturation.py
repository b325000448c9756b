import numpy as np
import onnx
import pytest

import onnxlint
from tests.quantization.networks import error, run
from tests.quantization.support import feeds_for, graph, integers, outputs, qdq, tensor
from tests.rules.cases import assert_fires, found, table
from tests.support import onnxlint_cli

RULE = "int8-saturation"


def product(weights, data="uint8", type_="int8", more="", zero_point=""):
    constants = [tensor(type_, "w", weights), f"{type_} z = {{-5}}" if zero_point else "float unused = {0}"]
    return graph(
        f"{data}[3, {len(weights)}] x", "int32[3, ?]", constants, f"y = MatMulInteger(x, w{zero_point}) {more}"
    )


def conv(weights, op="QLinearConv(x, s, z, w, s, wz, s, z)", result="uint8"):
    constants = [tensor("int8", "w", weights), "float s = {0.01}", "uint8 z = {0}", "int8 wz = {0}"]
    return graph("uint8[1, 2, 3, 3] x", f"{result}[?, ?, ?, ?]", constants, f"y = {op}")


FIRES = {
    "a pair above 128": (product([[65], [64]]), "w", "safe"),
    "a pair below -128": (product([[0], [0], [-1], [-128]], zero_point=", , z"), "w", "safe"),
    "neighbours in input channel": (conv([[[[100, 0]], [[100, 0]]]]), "w", "safe"),
    "signed pairs, which ONNX Runtime makes unsigned": (qdq("MatMul", (4, 16), (16, 8), signed=True, limit=127), "w", "safe"),
    "weights that something else reads": (product([[65], [64]], more="other = Neg(w)"), "w", None),
}  # fmt: skip
QUIET = {
    "a pair of 128": product([[64], [64]]),
    "neighbours that are no pair": product([[0], [127], [127], [0]]),
    "uint8 weights": product([[255], [255]], type_="uint8"),
    "int8 data": product([[127], [127]], data="int8"),
    "neighbours in the file": conv([[[[100, 100]], [[0, 0]]]]),
    "depthwise": conv(np.full((2, 1, 2, 2), 127), "QLinearConv<group = 2>(x, s, z, w, s, wz, s, z)"),
    "ConvInteger": conv(np.full((1, 2, 1, 1), 127), "ConvInteger(x, w)", "int32"),
    "a Conv that is not fused": qdq("Conv", (1, 8, 3, 3), (8, 8, 1, 1), limit=127, rounds=False),
}


@table(FIRES)
def test_fires(case):
    assert found(case[0]) == []
    assert_fires(RULE, case, extend_select=RULE)


@table(QUIET)
def test_stays_quiet(case):
    assert found(case, extend_select=RULE) == []


@pytest.mark.parametrize("external", [False, True], ids=["inline", "external"])
def test_the_repair_is_exact_on_this_cpu(external):
    weights = integers((128, 64), 127)
    source = product(weights, zero_point=", , z")
    source.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights.astype(np.int8), "w"))
    feeds = feeds_for(source)
    onnx.save(source, "m.onnx", save_as_external_data=external)
    assert onnxlint_cli("--extend-select", RULE, "--fix", "m.onnx").status == 0
    for optimized in (False, True):
        assert (run(onnx.load("m.onnx"), feeds, optimized=optimized)[0] == feeds["x"].astype(int) @ (weights + 5)).all()


def test_a_signed_model_stays_fused():
    source = qdq("Conv", (1, 8, 3, 3), (8, 8, 1, 1), signed=True, limit=127)
    repaired = onnxlint.fix(source, extend_select=RULE).model
    assert onnx.TensorProto.INT8 not in {each.data_type for each in repaired.graph.initializer}
    assert error(outputs(repaired), outputs(source)) == 0
    assert error(outputs(repaired, optimized=True), outputs(source)) < 0.01


@pytest.mark.parametrize("zero_point", ["float z = {1e30}", "int32 z = {100000}", "uint8 z = {200}"])
def test_a_zero_point_that_is_no_int8_is_not_shifted(zero_point):
    constants = [tensor("int8", "w", [[65], [64]]), zero_point]
    result = onnxlint.fix(
        graph("uint8[3, 2] x", "int32[3, ?]", constants, "y = MatMulInteger(x, w, , z)"), extend_select=RULE
    )
    assert RULE in [finding.rule for finding in result.findings] and not result.changed


def test_there_is_no_fix_if_only_some_of_the_weights_can_be_shifted():
    constants = [tensor("int8", name, [[65], [64]]) for name in "vw"]
    nodes = "a = MatMulInteger(x, v)  b = MatMulInteger(x, w)  y = Add(a, b)  other = Neg(w)"
    assert_fires(RULE, (graph("uint8[3, 2] x", "int32[3, 1]", constants, nodes), "v", None), extend_select=RULE)
