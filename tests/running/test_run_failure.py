import re

import numpy as np
import onnxruntime
import pytest

from tests.rules.cases import table
from tests.running.support import gate, ml_model, noise, rules, run_check
from tests.running.test_stale_shape import REUSED
from tests.support import ROOT, model, onnxlint_json, write

SLOPE = "g (float[1, 3, 4, 4] x) => (float[1, 3, 4, 4] y) <float[3] s = {1, 2, 3}> { [act] y = PRelu(x, s) }"
LOOKUP = "g (int64[n] i) => (float[n] y) <float[3] w = {1, 2, 3}> { y = Gather(w, i) }"


def test_a_model_that_fails_on_every_input_needs_no_sample():
    result = gate(SLOPE)
    assert [(finding.rule, finding.severity) for finding in result.findings] == [("run-failure", "error")]
    assert "node act" in str(result) and "no input can avoid this" in str(result)


def test_a_sample_that_fits_convicts():
    (finding,) = gate(LOOKUP, inputs={"i": np.array([7])}).findings
    assert finding.rule == "run-failure" and "out of data bounds" in finding.message
    assert rules(LOOKUP, inputs={"i": np.array([2])}) == []


@pytest.mark.parametrize(("other", "words"), [("reference", "its source runs"), ("against", "runs on these inputs")])
def test_inputs_that_another_version_runs_convict(other, words):
    old = SLOPE.replace("[1, 3, 4, 4]", "[n, 3, 4, 4]")
    result = gate(old, **{other: model(old.replace("float[3] s", "float[3, 1, 1] s"))})
    assert "run-failure" in [finding.rule for finding in result.findings] and words in " ".join(str(result).split())


UNPROVEN = {
    "an open axis": SLOPE.replace("[1, 3, 4, 4]", "[n, 3, 4, 4]"),
    "an index from the input": """g (int64[1] i) => (float[1] y) <float[2] w = {1, 2}, int64 k = {100}> {
        j = Sub(i, k) y = Gather(w, j) }""",
    "a sequence of another length": """g (seq(float[1, 2]) x) => (float[14] y) <int64[1] t = {14}> {
        c = ConcatFromSequence<axis = 0>(x) y = Reshape(c, t) }""",
    "a default that a caller may replace": "g (float[2] x, int64[1] i = {5}) => (float[1] y) { y = Gather(x, i) }",
    "a map": ml_model("""g (map(string, float) x) => (float[1, 2] y) {
        y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x) }"""),
}


@table(UNPROVEN)
def test_a_guess_that_fails_is_skipped_with_its_reason(case):
    result = gate(case)
    status, reason = run_check(result)
    assert (result.findings, status) == ((), "skipped") and "inputs cannot be guessed" in reason


RUNS = {
    "ZipMap": ml_model("""g (float[n, 2] x) => (seq(map(int64, float)) y) {
        p = Softmax(x) y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(p) }"""),
    "strings": ml_model("""g (string[n] x) => (int64[n] y) {
        y = ai.onnx.ml.LabelEncoder<keys_strings = ["a"], values_int64s = [1]>(x) }"""),
    "a sequence that goes in": "g (seq(float[1, 2]) x) => (float[3, 2] y) { y = ConcatFromSequence<axis = 0>(x) }",
    "a sequence that comes out": "g (float[n, 2] x) => (seq(float[1, 2]) y) { y = SplitToSequence(x) }",
    "an optional": "g (optional(float[n, 2]) x) => (float[n, 2] y) { y = OptionalGetElement(x) }",
    "random numbers": "g (float[n, 2] x) => (float[n, 2] y) { r = RandomNormalLike(x) y = Add(r, x) }",
    "no inputs": "g () => (float[2] y) { y = Constant<value = float[2] {1, 2}>() }",
    "IR 3": model("g (float[n, 2] x, float[2] w = {1, 2}) => (float[n, 2] y) { y = Mul(x, w) }", 8, ir=3),
    "a quantiser": """g (float[n, 2] x) => (float[n, 2] y) {
        q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z) }""",
}


@table(RUNS)
def test_a_sound_model_of_any_kind_is_run(case):
    result = gate(case)
    assert (result.findings, run_check(result)) == ((), ("passed", None))


@pytest.mark.parametrize(
    ("sample", "words"),
    [({"x": noise(2, 3), "z": noise(2, 2)}, "has the shape [2, 3]"), ({"x": noise(2, 2), "z": noise(3, 2)}, "several")],
)
def test_a_sample_that_does_not_fit_is_exit_2(sample, words):
    write("m.onnx", "g (float[n, 2] x, float[n, 2] z) => (float[n, 2] y) { y = Add(x, z) }")
    np.savez("m.inputs.npz", **sample)
    outcome = onnxlint_json("--measure", "--runtime", "m.onnx")
    assert outcome.status == 2 and words in outcome.out + outcome.err


def test_a_model_that_does_not_load_is_reported_once():
    result = gate("g (double[1, 1, 3] x, double[1, 1, 2] w) => (double[1, 1, 2] y) { y = Conv(x, w) }")
    assert [finding.rule for finding in result.findings] == ["missing-kernel"]
    assert run_check(result) == ("skipped", "its errors have to be repaired first")


def test_the_messages_that_the_manual_quotes_are_real(capfd):
    flat = "g (float[n, 2] x) => (float[?, ?] y) <int64[2] t = {1, %d}, float[2, 1] w = {1, 2}>"
    copy = "g (float[n, 2] x) => (float[8, 2] y) { y = Relu(x) }"
    state = "g (float[1, n, 2] x) => (float[1, 1, n, 2] y) <float[1, 2, 2] w = {1, 2, 3, 4}, float[1, 1, 2] h = {0, 0}>"
    faulty = [
        (model(flat % 2 + "{ y = Reshape(x, t) }"), (3, 2)),
        (model(flat % -1 + "{ r = Reshape(x, t) y = Gemm(r, w) }"), (3, 2)),
        (model(state + '{ y = RNN<hidden_size = 2>(x, w, w, "", "", h) }'), (1, 3, 2)),
        (model(SLOPE), (1, 3, 4, 4)),
        (model(REUSED), (3,)),
        *((proto, (3, 2)) for proto in (model(copy), model(copy, 99), model(copy, ir=99))),
        (model(copy.replace("Relu", "custom.Op")), (3, 2)),
    ]
    said = ""
    for proto, shape in faulty:
        try:
            onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": noise(*shape)})
        except Exception as error:
            said += str(error)
    said += capfd.readouterr().err
    table = (ROOT / "docs/errors.md").read_text("utf-8").split("## Shapes and versions")[1].partition("\n## ")[0]
    quotes = re.findall(r"^\| `(.+?)`", table, re.M)
    assert len(quotes) == len(faulty) and [quote for quote in quotes if quote not in said] == []
