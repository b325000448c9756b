import onnxlint
from tests.rules.cases import table
from tests.support import CLEAN, model

GELU = "g (float[2] x) => (float[2] y) { y = com.microsoft.Gelu(x) }"
CALL = 'g (float[2] x) => (float[2] y) { y = local.F(x) } <domain: "local", opset_import: ["": 18]> F (a) => (b) { b = Neg(a) }'
CASES = {
    "the opset": (model(CLEAN, 23), ["the opset has gone from 18 to 23"]),
    "the IR version": (model(CLEAN, ir=11), ["the IR version has gone from 10 to 11"]),
    "a new domain": (model(GELU), ["the model now needs the domain `com.microsoft`, at version 1"]),
    "lower versions": (model(CLEAN, 17, ir=8), []),
    "an import that nothing uses": (model(CLEAN, imports={"ai.onnx.ml": 3}), []),
    "the model's own function": (model(CALL), []),
}


@table(CASES)
def test_messages(case):
    findings = onnxlint.check(case[0], against=model(CLEAN)).findings
    assert [(finding.rule, finding.message) for finding in findings] == [("opset-raised", text) for text in case[1]]


def test_the_highest_import_counts_though_a_function_has_a_lower_one():
    [finding] = onnxlint.check(model(CALL, 19), against=model(CALL)).findings
    assert (finding.rule, finding.message) == ("opset-raised", "the opset has gone from 18 to 19")
