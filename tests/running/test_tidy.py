"""The opt-in rules on what exporters leave behind."""

import numpy as np
import pytest

import onnxlint
from tests.running.support import noise, rules
from tests.runtime.support import with_weights
from tests.support import CLEAN, model, run

LISTED = """g (float[1, 2] x, float[2, 1] w = {1, 2}, float cut = {9}) => (float[1, 1] y) <float b = {1}> {
    h = MatMul(x, w) c = Min(h, cut) y = Add(c, b) }"""
TWO_LAYERS = "g (float[1, 20] x) => (float[1, 20] y) { h = MatMul(x, v) y = MatMul(h, w) }"


def fixes(proto, rule):
    return [finding.fix for finding in onnxlint.check(proto, select=rule).findings]


def tidied(proto, rule):
    result = onnxlint.fix(proto, select=rule, unsafe=True)
    assert result.ok and result.changed and fixes(result.model, rule) == []
    return result.model


def test_weights_leave_the_inputs_and_a_setting_stays():
    assert rules(LISTED) == [] and fixes(model(LISTED), "initializer-input") == ["unsafe"]
    fixed = tidied(model(LISTED), "initializer-input")
    assert [entry.name for entry in fixed.graph.input] == ["x", "cut"]
    assert run(fixed, x=[[1, 1]])[0].tolist() == [[4]]


@pytest.mark.parametrize(
    "proto",
    [
        model("g (float[1, 2] x, float[2, 1] w = {1, 2}) => (float[1, 1] y) { y = MatMul(x, w) }", 8, ir=3),
        model("g (float[2] x, float cut = {1}) => (float[2] y) { y = Min(x, cut) }"),
    ],
    ids=["IR 3", "a threshold"],
)
def test_inputs_that_have_to_be_listed_are_left(proto):
    assert fixes(proto, "initializer-input") == []


def test_unread_weights_and_copies_go():
    proto = with_weights(TWO_LAYERS, v=noise(20, 20), w=noise(20, 20), old=noise(3))
    assert rules(proto) == [] and fixes(proto, "unused-weights") == ["safe", "safe"]
    fixed = tidied(proto, "unused-weights")
    assert [tensor.name for tensor in fixed.graph.initializer] == ["v"]
    np.testing.assert_array_equal(run(fixed, x=noise(1, 20))[0], run(proto, x=noise(1, 20))[0])


def test_weights_that_differ_in_one_number_or_that_only_a_branch_reads_stay():
    almost = noise(20, 20)
    almost[-1, -1] += 1
    assert fixes(with_weights(TWO_LAYERS, v=noise(20, 20), w=almost), "unused-weights") == []
    branch = "b () => (float[2] r) { r = Neg(w) }"
    text = f"g (bool c) => (float[2] y) {{ y = If(c)<then_branch = {branch}, else_branch = {branch}> }}"
    assert fixes(with_weights(text, w=noise(2)), "unused-weights") == []


def test_traces_and_home_folders_go_and_other_metadata_stays():
    proto = model(CLEAN)
    proto.doc_string = "trained on /home/user/data/train.yaml"
    proto.metadata_props.add(key="names", value="{0: 'cat'}")
    node = proto.graph.node[0]
    node.metadata_props.add(key="trace", value='File "/opt/net.py", line 7, in forward\n    return x * 2\n')
    node.metadata_props.add(key="namespace", value="net/scale")
    assert rules(proto) == [] and fixes(proto, "export-traces") == ["safe"]
    fixed = tidied(proto, "export-traces")
    assert (fixed.doc_string, fixed.metadata_props[0].value) == ("trained on train.yaml", "{0: 'cat'}")
    assert [entry.key for entry in fixed.graph.node[0].metadata_props] == ["namespace"]


@pytest.mark.parametrize(
    ("value", "expected"), [(r"C:\Users\user\best.pt", ["unsafe"]), ("https://example.com/home/docs/", [])]
)
def test_the_models_own_metadata_may_be_read_by_a_program(value, expected):
    proto = model(CLEAN)
    proto.metadata_props.add(key="source", value=value)
    assert fixes(proto, "export-traces") == expected
