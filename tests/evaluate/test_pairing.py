import os

import numpy as np
import onnx
import pytest

from onnxlint.evaluate.pairing import ValuePairing, find_changed_nodes
from onnxlint.model.model import open_model
from tests.evaluate.support import FUNCTION, graph, names, noise, results, value
from tests.runtime.support import typed, with_weights


def plain(body, functions="", **constants):
    return graph(f"g (float[] x, bool c) => (float[] y) {{ {body} }} {functions}", **{"v": 1.0, "w": 2.0} | constants)


@pytest.mark.parametrize(
    ("theirs", "expected"),
    [
        ("h = Neg(x) y = Add(x, h)", ["h", "h"]),
        ("k = Neg(x) y = Add(x, k)", ["k"]),
        ("k = Cast<to = 1>(w) y = Add(x, k)", ["w", "k"]),
        ("k = Neg(x) y = Mul(x, k)", []),
        ("k = Neg(x) z = Add(x, k) y = Neg(z)", []),
    ],
)
def test_a_counterpart_has_the_same_name_or_the_same_reader(theirs, expected):
    own = value(plain("h = Neg(x) y = Add(x, h) unknown = Neg(h)"), "h")
    assert names(ValuePairing(plain(theirs).program).find_counterparts(own)) == expected


def test_a_reader_with_fewer_operands_gives_none():
    assert not list(
        ValuePairing(plain("y = Sum(x)").program).find_counterparts(value(plain("h = Neg(x) y = Sum(x, h)"), "h"))
    )


def test_a_run_is_translated_as_far_as_it_holds_the_counterparts():
    own, theirs = plain("h = Neg(x) g = Abs(x) y = Add(g, h)"), plain("k = Neg(x) g = Abs(x) y = Add(g, k)")
    assert ValuePairing(theirs.program).counterpart_outputs_by_name(
        [value(own, name) for name in "hgy"], {"k": [1], "g": [2]}
    ) == {
        "h": [1],
        "g": [2],
    }


def test_a_value_in_a_function_is_not_taken_for_its_namesake_outside():
    typing = plain("h = Neg(x) y = local.F(h)", FUNCTION + "F (a) => (b) { h = Neg(a) b = Abs(h) }")
    assert (
        ValuePairing(typing.program).counterpart_outputs_by_name([typing.program.scopes[1].values["h"]], {"h": [1]})
        == {}
    )


def changed(old, new):
    found = find_changed_nodes(old, new)
    return results(found.old), results(found.new), found.values


BRANCH = "h = Neg(x) y = If(c) <then_branch = a () => (float[] p) { p = @ }, else_branch = b () => (float[] q) { q = Neg(h) }>"
CALLED = FUNCTION + "F (a) => (b) { b = @(a) }"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("h = Neg(x) y = Abs(h)", "h = Neg(x) y = Abs(h)", ([], [], set())),
        ("h = Neg(x) y = Abs(h)", "h = Relu(x) y = Abs(h)", (["h"], ["h"], set())),
        ("h = Neg(x) y = Abs(x)", "k = Neg(x) y = Abs(x)", (["h"], ["k"], set())),
        (
            "h = Cast<to = 1>(x) y = Cast<to = 1>(h)",
            "h = Cast<to = 10>(x) y = Cast<to = 1>(h)",
            (["h", "y"], ["h", "y"], {"h"}),
        ),
        ("h = Neg(w) y = Add(x, h)", "h = Constant<value_float = 1.0>() y = Add(x, h)", (["h", "y"], ["y"], {"h"})),
        ("h = custom.Op(x) y = Neg(x)", "h = custom.Other(x) y = Neg(x)", ([], [], set())),
        (BRANCH.replace("@", "custom.Op(x)"), BRANCH.replace("@", "custom.Other(x)"), ([], [], set())),
        (BRANCH.replace("@", "Neg(x)"), BRANCH.replace("@", "Neg(x)"), ([], [], set())),
    ],
)
def test_a_node_has_changed_if_it_or_the_type_of_an_operand_has(old, new, expected):
    assert changed(plain(old), plain(new)) == expected


@pytest.mark.parametrize(("op", "expected"), [("Neg", []), ("Abs", ["y"])])
def test_or_a_function_that_it_calls(op, expected):
    body = BRANCH.replace("@", "local.F(x)").replace("Neg(h)", "local.G(h)")
    same = FUNCTION + "G (a) => (b) { b = Neg(a) }"
    assert (
        changed(plain(body, CALLED.replace("@", "Neg") + same), plain(body, CALLED.replace("@", op) + same))[0]
        == expected
    )


@pytest.mark.parametrize(
    ("old", "new", "has_changed"),
    [
        (noise(2), noise(2), False),
        (noise(2), -noise(2), True),
        (noise(600), noise(600), False),
        (noise(600), -noise(600), True),
        (noise(600), noise(20, 30), True),
    ],
)
def test_or_a_constant_that_it_reads(old, new, has_changed):
    assert changed(plain("y = Add(x, w)", w=old), plain("y = Add(x, w)", w=new))[0] == ["y"] * has_changed


@pytest.mark.parametrize(("location", "has_changed"), [("gone", False), ("elsewhere", True)])
def test_weights_that_cannot_be_read_are_the_same_only_at_the_same_place(location, has_changed):
    for name, data in (("old.onnx", "gone"), ("new.onnx", location)):
        proto = with_weights("g (float[] x) => (float[] y) { y = Add(x, w) }", w=np.ones(600, "f4"))
        onnx.save(proto, name, save_as_external_data=True, location=data)
        os.remove(data)
    with open_model("old.onnx") as old, open_model("new.onnx") as new:
        assert changed(typed(old), typed(new))[0] == ["y"] * has_changed
