"""Types are followed through subgraphs and calls, and findings there can be located."""

import onnxlint
from tests.rules.cases import found, only
from tests.support import model

FUNCTION = '<domain: "local", opset_import: ["": 18]>'


def test_a_finding_in_a_branch_names_the_way_there():
    finding = only("""g (bool c, float x) => (float y) <double k = {2}> { [choose] y = If(c) <
        then_branch = a () => (float p) { t = Neg(x)  p = Mul(t, k) }, else_branch = b () => (float q) { q = Abs(x) }> }""")
    assert (finding.graph, finding.node, finding.node_index, finding.op) == (("choose", "then_branch"), None, 1, "Mul")


def test_an_unnamed_node_is_located_by_its_output():
    result = onnxlint.check(model("g (float x) => (float y) <double k = {2}> { y = Mul(x, k) }"))
    assert "node #0 (Mul, output `y`)" in str(result)


def test_sibling_subgraphs_may_use_one_name_for_two_faults():
    branch = "() => (float p) <double k = {2}> { p = Mul(x, k) }"
    text = f"g (bool c, float x) => (float y) {{ y = If(c) <then_branch = a {branch}, else_branch = b {branch}> }}"
    assert len({finding.fingerprint for finding in onnxlint.check(model(text)).findings}) == 2


def test_a_sequence_map_hands_its_body_the_elements():
    text = """g (seq(float16[2]) s, float k) => (seq(float16[2]) y) {
        y = SequenceMap(s) <body = b (float16[2] e) => (float16[2] r) { r = Mul(e, k) }> }"""
    assert found(text) == [("mixed-float", "k")]


def test_a_function_is_checked_for_each_call():
    body = f"{FUNCTION} Sum (a, b) => (r) {{ r = Add(a, b) }}"
    assert (
        found(f"g (float x, double d) => (float y, double z) {{ y = local.Sum(x, x)  z = local.Sum(d, d) }} {body}")
        == []
    )
    finding = only(f"g (float[1] x, float16[1] h) => (float[1] y) {{ [call] y = local.Sum(x, h) }} {body}")
    assert (finding.origin, finding.graph) == ("h", ("call", "Sum"))


def test_an_uncalled_function_is_not_judged():
    body = f"{FUNCTION} F (a) => (r) {{ c = Cast<to = 11>(a)  d = Cast<to = 1>(a)  r = Add(c, d) }}"
    assert found(f"g (float x) => (float y) {{ y = Neg(x) }} {body}") == []


def test_an_attribute_comes_from_the_caller_or_else_the_default():
    body = f"{FUNCTION} As <type: int = 10> (a) => (r) {{ r = Cast<to: int = @type>(a) }}"
    assert found(f"g (float x) => (float16 y, int64 z) {{ y = local.As(x)  z = local.As<type = 7>(x) }} {body}") == []
    assert found(f"g (float x) => (float y) {{ y = local.As(x) }} {body}") == [("stale-annotation", "y")]


def test_an_absent_attribute_leaves_the_ops_own_default():
    body = f"{FUNCTION} Noise <type> (a) => (r) {{ r = RandomNormalLike<dtype: int = @type>(a) }}"
    assert found(f"g (float16 x) => (float16 y) {{ y = local.Noise(x) }} {body}") == []


def test_an_overload_picks_the_body():
    bodies = " ".join(
        f'<domain: "local", overload: "{name}", opset_import: ["": 18]> F (a) => (r) {{ r = Cast<to = {code}>(a) }}'
        for name, code in (("half", 10), ("long", 7))
    )
    assert found(f"g (float x) => (float16 y, int64 z) {{ y = local.F:half(x)  z = local.F:long(x) }} {bodies}") == []
    assert found(f"g (float x) => (float16 y) {{ y = local.F:long(x) }} {bodies}") == [("stale-annotation", "y")]


def test_nodes_may_come_in_any_order():
    assert found("g (float x) => (float y) <double k = {2}> { y = Mul(t, r)  r = Sqrt(k)  t = Neg(x) }") == [
        ("folded-float64", "k")
    ]


def test_an_unknown_op_is_counted_and_its_declared_type_used():
    result = onnxlint.check(model("g (float[1] x) => (float[1] y) <float16[1] u> { u = custom.Op(x)  y = Add(x, u) }"))
    assert (result.unchecked_nodes, [finding.origin for finding in result.findings]) == (1, ["u"])


def test_a_sparse_initializer_has_its_values_type():
    proto = model("g (float[2] x) => (float[2] y) <float16[1] w = {15360}, int64[1] i = {0}> { y = Add(x, w) }")
    proto.graph.sparse_initializer.add(values=proto.graph.initializer[0], indices=proto.graph.initializer[1], dims=[2])
    del proto.graph.initializer[:]
    assert found(proto) == [("mixed-float", "w")]


def test_a_long_chain_needs_no_recursion():
    chain = " ".join(f"t{i + 1} = Neg(t{i})" for i in reversed(range(3000)))
    source = model(f"g (float[1] x) => (float[1] y) <double t0 = {{2}}> {{ y = Mul(x, t3000) {chain} }}")
    result = onnxlint.fix(source)
    assert [(finding.origin, finding.fixed) for finding in result.findings] == [("t0", True)]
