"""Why a node is not native, and what would make it so."""

import pytest

from onnxlint.analysis.targets.decisions import NodePlacement, NonNativeCause
from onnxlint.analysis.targets.placement import carriers_of_type_variable
from tests.targets.support import decision, placed


def culprits(found):
    return {culprit.variable: culprit.type for culprit in found.culprits}


def test_a_type_and_those_that_would_work():
    found = decision("ort-webgpu", "g (int64[2] x) => (int64[2] y) { y = Sub(x, x) }")
    assert (found.cause, culprits(found), found.opset) == (NonNativeCause.TYPE, {"T": "int64"}, None)
    assert set(found.culprits[0].alternatives) == {"float32", "float16", "int32", "uint32"}


def test_only_the_variable_at_fault_is_named():
    assert culprits(decision("ort-cpu", "g (float[2] x, int8[2] n) => (float[2] y) { y = Pow(x, n) }")) == {
        "T1": "int8"
    }


def test_two_variables_that_must_both_change():
    found = decision("ort-cpu", "g (bfloat16[2] x) => (bfloat16[2] y) { y = Pow(x, x) }")
    assert culprits(found) == {"T": "bfloat16", "T1": "bfloat16"}


def test_a_type_can_work_at_another_opset():
    found = decision("ort-cpu", "g (double[2] x) => (double[2] y) { y = Elu(x) }", 21)
    assert (found.cause, found.opset) == (NonNativeCause.TYPE, 18)


def test_an_opset():
    found = decision(
        "ort-cuda", "g (float[1,1,2,2] x) => (float[1,1,2,2] y) { y = MaxPool<kernel_shape = [1, 1]>(x) }", 22
    )
    assert (found.cause, found.culprits, found.opset) == (NonNativeCause.OPSET, (), 21)


def test_an_attribute():
    found = decision("ort-cuda", "g (float[2] x) => (int64[1] y) { y = ArgMax<select_last_index = 1>(x) }")
    assert (found.cause, found.condition, found.opset) == (NonNativeCause.ATTRIBUTE, "select_last_index is set", None)


def test_a_type_with_an_attribute():
    text = 'g (float16[1] x, int64[1,1] i) => (float16[1] y) { y = ScatterND<reduction = "add">(x, i, x) }'
    found = decision("ort-cpu", text)
    assert (found.where, found.cause, found.condition) == (
        NodePlacement.REFUSED_AT_RUN,
        NonNativeCause.TYPE,
        "reduction is add or mul",
    )
    assert "float32" in found.culprits[0].alternatives
    assert "bfloat16" not in found.culprits[0].alternatives


def test_an_operator():
    found = decision("ort-cuda", "g (float[2,2] x) => (float y) { y = Det(x) }")
    assert (found.where, found.cause, found.opset) == (NodePlacement.FALLBACK, NonNativeCause.OPERATOR, None)


def test_a_node_that_only_follows_another():
    text = "g (float[N] x) => (float[N] y) { s = Shape(x) n = Cast<to = 1>(s) t = Relu(x) z = Mean(t, n) y = Neg(z) }"
    assert decision("ort-cuda", text).cause is NonNativeCause.UPSTREAM


@pytest.mark.parametrize(
    ("target", "text"),
    [
        ("ort-cpu", "g (bfloat16[2] x) => (bfloat16[2] y) { y = Sigmoid(x) }"),
        ("ort-cpu", "g (bool[2] x) => (bool[2] y) { y = Where(x, x, x) }"),
        ("ort-webgpu", "g (int64[2] x) => (bool[2] y) { y = Less(x, x) }"),
        ("ort-webgpu", "g (float[2] x) => (int16[2] y) { y = Cast<to = 5>(x) }"),
        ("tensorrt", "g (uint8[2] x) => (uint8[2] y) { y = Add(x, x) }"),
    ],
)
def test_the_query_agrees_with_the_alternatives(target, text):
    placement, nodes = placed(target, text)
    node = nodes["y"]
    [culprit] = placement.decision_for_node(node).culprits
    holders = carriers_of_type_variable(node, culprit.variable)
    allowed = node.signature.allowed[culprit.variable]
    working = {
        type_
        for type_ in allowed
        if placement.placement_with_types(node, dict.fromkeys(holders, type_)) is NodePlacement.NATIVE
    }
    assert working == set(culprit.alternatives) != set()


def test_the_query_changes_only_what_it_is_given():
    placement, nodes = placed("ort-cpu", "g (bfloat16[2] x) => (bfloat16[2] y) { y = Pow(x, x) }")
    [base], [exponent] = (carriers_of_type_variable(nodes["y"], variable) for variable in ("T", "T1"))
    assert placement.placement_with_types(nodes["y"], {base: "float32"}) is NodePlacement.REFUSED_AT_LOAD
    assert placement.placement_with_types(nodes["y"], {base: "float32", exponent: "float32"}) is NodePlacement.NATIVE
    assert placement.placement_with_types(nodes["y"], {base: "bool", exponent: "float32"}) is NodePlacement.UNCHECKED
