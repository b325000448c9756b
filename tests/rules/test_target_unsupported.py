import numpy as np
import pytest

import onnxlint
from tests.rules.cases import assert_fires, found, only, table
from tests.support import model, run

RULE = "target-unsupported"
MIN = "g (int16[4] x) => (int16[4] y) <int16 cap = {300}> { y = Min(x, cap) }"
CONV = "g (double[1, 1, 3] x, double[1, 1, 2] w) => (double[1, 1, 2] y) { y = Conv(x, w) }"
ON_CPU = {
    "a type that another holds": (MIN, "y", "safe"),
    "a type that none holds": (CONV, "y", "unsafe"),
    "float64 that starts and ends as float32": (
        """g (float[2] x) => (float[2] y) { d = Cast<to = 11>(x)  t = Atan(d)  y = Cast<to = 1>(t) }""",
        "t",
        "safe",
    ),
    "float64 whose digits reach the output": (
        "g (float[2] x) => (double[2] y) { d = Cast<to = 11>(x)  y = Atan(d) }",
        "y",
        "unsafe",
    ),
    "nodes that are joined by one that moves": (
        """g (bfloat16[2, 2] x) => (bfloat16[2, 2] y) { m = MatMul(x, x)  t = Transpose(m)  y = Sigmoid(t) }""",
        "m",
        "safe",
    ),
    "in a branch": (
        """g (bool c, int16[2] x) => (int16[2] y) { y = If(c) <
            then_branch = a () => (int16[2] p) { p = Min(x, x) },
            else_branch = b () => (int16[2] q) { q = Identity(x) }> }""",
        "p",
        "safe",
    ),
    "in a function that is called twice": (
        """g (int16[2] x) => (int16[2] y) { h = local.F(x)  y = local.F(h) }
        <domain: "local", opset_import: ["": 18]> F (a) => (b) { b = Min(a, a) }""",
        "b",
        "safe",
    ),
    "a contrib op": ("g (bfloat16[2] x) => (bfloat16[2] y) { y = com.microsoft.QuickGelu(x) }", "y", "safe"),
    "at run time": (
        """g (float16[4] x, int64[1, 1] i, float16[1] u) => (float16[4] y) {
            y = ScatterND<reduction = "add">(x, i, u) }""",
        "y",
        "safe",
    ),
    "a constant that no other type holds": (
        "g (double[2] x) => (double[2] y) <double[1] s = {1e300}> { y = Mean(x, s) }",
        "y",
        None,
    ),
}
ON_TENSORRT = {
    "a mask in bytes": (
        "g (bool[2] m) => (float[2] y) { b = Cast<to = 2>(m)  y = Cast<to = 1>(b) }",
        "b",
        "safe",
    ),
    "an image that is transposed before its Cast": (
        "g (uint8[2, 3] x) => (float[3, 2] y) { t = Transpose(x)  y = Cast<to = 1>(t) }",
        "t",
        "safe",
    ),
    "bytes that may wrap around": (
        "g (int64[2] n) => (float[2] y) { b = Cast<to = 2>(n)  y = Cast<to = 1>(b) }",
        "b",
        "unsafe",
    ),
    "bytes through a function": (
        """g (bool[2] m) => (float[2] y) { b = Cast<to = 2>(m)  t = local.F(b)  y = Cast<to = 1>(t) }
        <domain: "local", opset_import: ["": 18]> F (p) => (q) { q = Transpose(p) }""",
        "b",
        "safe",
    ),
    "bytes beside a float out of a branch": (
        """g (bool c, bool[2] m, float[2] x) => (float[2] y, float[2] z) {
            b = Cast<to = 2>(m)
            z, r = If(c) <then_branch = t () => (float[2] f, uint8[2] p) { f = Neg(x)  p = Identity(b) },
                          else_branch = e () => (float[2] h, uint8[2] q) { h = Abs(x)  q = Transpose(b) }>
            y = Cast<to = 1>(r) }""",
        "b",
        "safe",
    ),
    "quantised bytes": (
        """g (float[2] x) => (float[2] y) <float s = {0.5}, uint8 z = {128}> {
            q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }""",
        "q",
        None,
    ),
    "an input": ("g (int16[2] x, float[2] f) => (float[2] y) { y = Neg(f) }", "x", None),
}
QUIET = {
    "float16, which the runtime widens": "g (float16[2] x) => (float16[2] y) { y = Add(x, x) }",
    "a custom op": "g (bfloat16[2] x) => (bfloat16[2] y) { y = custom.Op(x) }",
    "bfloat16 that is only moved": "g (bfloat16[2] x) => (bfloat16[2] y) { y = Transpose(x) }",
}


@table(ON_CPU)
def test_fires_on_the_cpu(case):
    assert_fires(RULE, case, target="ort-cpu")


@table(ON_TENSORRT)
def test_fires_on_tensorrt(case):
    assert_fires(RULE, case, target="tensorrt")


@table(QUIET)
def test_stays_quiet(case):
    assert found(case, target="ort-cpu") == []


def test_needs_a_target():
    assert found(MIN, select="all") == []


def test_names_the_version_and_the_types():
    finding = only(MIN, target="ort-cpu")
    assert finding.message == "ort-cpu (ONNX Runtime 1.32.0) refuses Min in int16"
    assert "int32" in finding.notes[0]


def test_names_the_opset():
    text = "g (double[2] x) => (double[2] y) { y = Clip<min = 0.0>(x) }"
    assert "opset 12 would work" in " ".join(only(model(text, 10), target="ort-cpu").notes)


def test_names_a_banned_type_though_no_other_would_work():
    text = """g (uint8[2] x) => (float[2] y) { b = BitShift<direction = "RIGHT">(x, x)  y = Cast<to = 1>(b) }"""
    finding = only(text, target="tensorrt")
    assert finding.message.endswith("refuses BitShift and Cast in uint8") and finding.fix is None


def test_does_not_say_that_an_op_has_no_kernel_if_it_has_one():
    text = "g (bfloat16[2] x) => (bfloat16[2] y) { y = RandomNormalLike(x) }"
    assert "neither another type nor another opset" in str(onnxlint.check(model(text, 22), target="ort-cpu"))


def test_groups_that_do_not_touch_are_two_findings():
    text = "g (int16[2] a, int16[2] b) => (int16[2] p, int16[2] q) <int16 c = {1}> { p = Min(a, c)  q = Max(b, c) }"
    assert found(text, target="ort-cpu") == [(RULE, "p"), (RULE, "q")]


def test_a_fingerprint_does_not_depend_on_other_targets_or_nodes():
    longer = MIN.replace("y = Min(x, cap)", "t = Identity(x)  y = Min(t, cap)")
    both = onnxlint.check(model(longer), target=["ort-web", "ort-cpu"]).findings
    assert [finding.fingerprint == only(MIN, target="ort-cpu").fingerprint for finding in both] == [False, True]


def test_an_op_that_the_accelerator_lacks_can_still_be_made_to_load():
    text = "g (bfloat16[2, 2] x) => (bfloat16 y) { y = Det(x) }"
    result = onnxlint.fix(model(text, 22), target="ort-webgpu")
    assert {finding.rule: finding.fixed for finding in result.findings} == {RULE: True, "target-fallback": False}


def test_a_neighbour_that_cannot_move_does_not_hold_up_a_refused_node():
    text = "g (double[2] x) => (double[2] y) <double s = {1e300}> { t = Atan(x)  y = Mul(t, s) }"
    result = onnxlint.fix(model(text), target="ort-webgpu", unsafe=True)
    assert {finding.rule: finding.fixed for finding in result.findings} == {RULE: True, "target-fallback": False}


def test_a_type_conflict_is_not_reported_twice():
    text = "g (int16[2] x) => (int16[2] y) <int8[2] c = {1, 2}> { y = Min(x, c) }"
    assert found(text, target="ort-cpu") == [("mixed-types", "c")]


def test_a_type_conflict_hides_no_other_node():
    text = "g (int16[2] x) => (int16[2] y) <int8[2] c = {1, 2}> { h = Add(x, c)  y = Min(h, x) }"
    assert found(text, target="ort-cpu") == [("mixed-types", "c"), (RULE, "y")]


def test_an_invalid_model_is_repaired_and_then_moved():
    text = "g (int16[2] x) => (int16[2] y) <int8[2] c = {1, 2}> { y = Min(x, c) }"
    result = onnxlint.fix(model(text), target="ort-cpu")
    assert result.ok and "onnxruntime" in result.verified
    assert np.array_equal(run(result.model, x=[-5, 5])[0], [-5, 2])


@pytest.mark.parametrize(
    ("target", "rules"), [("ort-cuda", []), ("ort-cpu", [RULE]), (["ort-cuda", "ort-cpu"], [RULE])]
)
def test_runtime_does_not_repeat_or_contradict_a_target(target, rules):
    assert [rule for rule, _ in found(CONV, target=target, runtime=True)] == rules


def test_runtime_still_reports_what_is_no_missing_kernel():
    text = "g (float[2] a, float[3] b) => (float[2] y) { y = Add(a, b) }"
    assert found(text, target="ort-cuda", runtime=True) == [("missing-kernel", None)]
