import onnx
import pytest

import onnxlint
from tests.rules.cases import as_model, assert_fires, found, table
from tests.support import model, run, session


def nested(before, result, body):
    return f"""g (bool c, float[2] x) => (float[2] y) {{ {before} y = If(c) <
        then_branch = a () => (float[2] {result}) {{ {body} }}, else_branch = b () => (float[2] e) {{ e = Relu(x) }}> }}"""


FIRES = {
    "undefined": ("g (float[2] x) => (float[2] y) { y = Add(x, t) }", "t", None),
    "an output that nothing makes": ("g (float[2] x) => (float[2] y) { t = Neg(x) }", "y", None),
    "defined twice": ("g (float[2] x) => (float[2] y) { y = Neg(x) y = Abs(x) }", "y", None),
    "redefines an outer value": (nested("t = Neg(x)", "t", "t = Abs(x)"), "t", None),
    "returns an outer value": (nested("t = Neg(x)", "t", ""), "t", None),
    "a cycle": ("g (float[2] x) => (float[2] y) { t = Add(x, y) y = Neg(t) }", "t", None),
    "one name for two nodes": ("g (float[2] x) => (float[2] y) { [n] t = Neg(x) [n] y = Abs(t) }", None, "safe"),
    "no import": ("g (float[2] x) => (float[2] y) { y = other.Op(x) }", None, None),
    "too old an opset": (model("g (float[2] x) => (float[2] y) { y = Gelu(x) }", 17), None, None),
    "a removed op": ("g (float[1, 1] x, float[2] s) => (float[1, n] y) { y = Upsample(x, s) }", None, None),
    "too few inputs": ("g (float[2] x) => (float[2] y) { y = Add(x) }", "y", None),
    "too many inputs": ("g (float[2] x) => (float[2] y) { y = Neg(x, x) }", "y", None),
    "an omitted input": ('g (float[2] x) => (float[2] y) { y = Add(x, "") }', "y", None),
    "a Cast to nothing": ("g (float[2] x) => (float[2] y) { y = Cast<to = 0>(x) }", "y", None),
    "an attribute of an earlier opset": ("g (float[2] x) => (float[1] y) { y = ReduceMean<axes = [0]>(x) }", "y", None),
    "an attribute of a later one": (model("g (float[2] x) => (int64[1] y) { y = Shape<start = 0>(x) }", 14), "y", None),
    "an attribute of another type": ("g (float[2] x) => (float[2] y) { y = Elu<alpha = 1>(x) }", "y", None),
    "a missing attribute": ("g (float[2] x) => (float[4] y) { y = Concat(x, x) }", "y", None),
    "too little data": ("g (float[3] x) => (float[3] y) <float[3] c = {1, 2}> { y = Add(x, c) }", "c", None),
    "recursion": (
        'g (float[2] x) => (float[2] y) { y = local.F(x) } <domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a) }',
        None,
        None,
    ),
}
QUIET = {
    "an unknown domain": "g (float[2] x) => (float[2] y) { y = custom.Add(x) }",
    "ONNX Runtime's own op": "g (float[2] x) => (float[2] y) { y = SimplifiedLayerNormalization(x, x) }",
    "a TensorRT plugin": 'g (float[2] x) => (float[2] y) { y = Warp<plugin_version = "1">(x) }',
    "an op of a later opset": model("g (float[2] x) => (float[2] y) { y = NotYetInvented(x) }", 99),
    "a branch named like its If": nested("", "y", "y = Abs(x)"),
    "an optional input left out": 'g (float[2] x, float m) => (float[2] y) { y = Clip(x, "", m) }',
    "a tool's own attribute": "g (float[2] x) => (float[2] y) { y = Neg<__note = 1>(x) }",
    "an op that takes any attribute": "g (float[2] x) => (float[2] y) { y = LayerNormalization<note = 1>(x, x) }",
    "unsorted": "g (float[2] x) => (float[2] y) { y = Neg(t) t = Abs(x) }",
}


@table(FIRES)
def test_fires(case):
    assert_fires("invalid-graph", case)


@table(QUIET)
def test_stays_quiet(case):
    assert found(case) == []


def test_nothing_is_fixed_in_a_graph_whose_names_are_ambiguous():
    text = "g (float[2] x) => (float[2] y) <double c = {2}> { y = Mul(x, c) y = Abs(x) }"
    assert [finding.fix for finding in onnxlint.check(model(text)).findings] == [None, None]


def with_nameless(kind):
    proto = model("g (float16[2] x) => (float16[2] y) { y = Mul(x, x) }")
    getattr(proto.graph, kind).add().type.CopyFrom(proto.graph.input[0].type)
    return proto


@pytest.mark.parametrize("kind", ["input", "output"])
def test_a_port_of_the_graph_needs_a_name(kind):
    findings = onnxlint.check(with_nameless(kind)).findings
    assert [(f.rule, f.message) for f in findings] == [("invalid-graph", f"{kind} #1 of the graph has no name")]


@pytest.mark.parametrize("kind", ["input", "output"])
def test_a_nameless_port_is_not_measured_when_its_finding_is_ignored(kind):
    findings = onnxlint.check(with_nameless(kind), measure=True, ignore=["invalid-graph"]).findings
    assert [finding.rule for finding in findings] == ["not-measured"]


@pytest.mark.parametrize("name", [name for name in (*FIRES, *QUIET) if "attribute" in name])
def test_the_checker_and_the_runtime_agree_about_attributes(name):
    for check in (onnx.checker.check_model, session):
        if name in QUIET:
            check(as_model(QUIET[name]))
        else:
            with pytest.raises(Exception, match="ttribute"):
                check(as_model(FIRES[name][0]))


def test_constants_may_share_a_name():
    proto = model(
        "g () => (float y) { a = Constant<value_float = 1.0>()  b = Constant<value_float = 2.0>()  y = Add(a, b) }"
    )
    for node in proto.graph.node:
        node.name = "same"
    assert run(proto) == [3] and found(proto) == []
