import json

import onnxruntime

from tests.rules.cases import assert_fires, found, only, table
from tests.samples import write_text
from tests.support import model, onnxlint_cli, write

FIRES = {
    "a float64 Conv": (
        "g (double[1, 1, 3] x, double[1, 1, 2] w) => (double[1, 1, 2] y) { [conv] y = Conv(x, w) }",
        None,
        None,
    ),
    "a custom op": ("g (float[2] x) => (float[2] y) { y = custom.Op(x) }", None, None),
}
QUIET = {
    "float16, which the runtime widens": "g (float16[2] x) => (float16[2] y) { y = Add(x, x) }",
}


@table(FIRES)
def test_fires(case):
    assert_fires("missing-kernel", case, runtime=True)


@table(QUIET)
def test_stays_quiet(case):
    assert found(case, runtime=True) == []


def test_names_the_node():
    assert only(FIRES["a float64 Conv"][0], runtime=True).node == "conv"


def test_only_runtime_turns_it_on():
    assert found(FIRES["a custom op"][0], select="all") == []


def test_leaves_a_type_fault_to_its_own_rule():
    text = "g (float[2] a, float16[2] b) => (float[2] y) { y = Add(a, b) }"
    assert found(text, runtime=True) == [("mixed-float", "b")]


def test_reports_a_type_fault_whose_own_rule_is_not_selected():
    text = "g (float[2] a, float16[2] b) => (float[2] y) { y = Add(a, b) }"
    assert found(text, select="missing-kernel", runtime=True) == [("missing-kernel", None)]


def test_loads_with_the_default_optimisations_too():
    text = """g (float[2] x) => (float[2] y) <float s = {0.25}, int8 z = {0}> {
        q = QuantizeLinear<output_dtype = 3>(x, s, z)  y = DequantizeLinear(q, s, z) }"""
    try:
        onnxruntime.InferenceSession(model(text, 21).SerializeToString(), providers=["CPUExecutionProvider"])
    except Exception:
        assert "optimisation off" in only(model(text, 21), runtime=True).notes[-2]
    else:
        assert found(model(text, 21), runtime=True) == []


@table(
    {
        "a shape": ("g (float[2, 3] x) => (float[2, 3] y) { [n] y = MatMul(x, x) }", "refuses a shape"),
        "an attribute": (
            "g (float[2] x) => (float[2] y) { [n] y = Softmax<axis = 5>(x) }",
            "refuses an attribute",
        ),
        "a kernel": (FIRES["a float64 Conv"][0], "lacks a kernel"),
        "an operator": (FIRES["a custom op"][0], "lacks an operator"),
    }
)
def test_says_what_was_refused(case):
    text, words = case
    assert only(text, runtime=True).message.startswith(f"ONNX Runtime {words}: ")


def test_a_released_baseline_still_hides_a_shape_fault():
    write("m.onnx", "g (float[2, 3] x) => (float[2, 3] y) { [n] y = MatMul(x, x) }")
    entry = {"path": "m.onnx", "rule": "missing-kernel", "severity": "error", "fingerprint": "a4dae17a98660480d904"}
    known = {"version": 1, "findings": [entry | {"context": {"source": "", "readers": []}}]}
    assert onnxlint_cli("--runtime", "--baseline", write_text("known.json", json.dumps(known))).status == 0
