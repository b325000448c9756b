import numpy as np

import onnxlint
from tests.rules.cases import table
from tests.running.support import gate, noise, repaired, rules
from tests.support import model, run

DROPOUT = "g (float[50] x) => (float[50] y) <float ratio = {0.5}, bool on = {1}> { y = Dropout(x, ratio, on) }"
NORM = """g (float[n, 2] x) => (float[n, 2] y)
    <float[2] gain = {1, 1}, float[2] bias = {0, 0}, float[2] mean = {3, 3}, float[2] variance = {4, 4}> {
    y, new_mean, new_variance = BatchNormalization<training_mode = 1>(x, gain, bias, mean, variance) }"""


def test_a_dropout_is_switched_off():
    assert [(finding.rule, finding.fix) for finding in gate(DROPOUT).findings] == [("training-mode", "unsafe")]
    np.testing.assert_array_equal(run(repaired(DROPOUT), x=noise(50))[0], noise(50))


def test_a_batch_norm_goes_back_to_its_learnt_statistics():
    assert rules(NORM) == ["training-mode"]
    np.testing.assert_allclose(run(repaired(NORM), x=noise(5, 2))[0], (noise(5, 2) - 3) / 2, rtol=1e-4)


def test_a_batch_norm_whose_statistics_are_returned_has_no_fix():
    (finding,) = gate(NORM.replace("(float[n, 2] y)", "(float[n, 2] y, float[2] new_mean)")).findings
    assert (finding.rule, finding.fix) == ("training-mode", None)


def test_it_is_off_in_a_plain_check_unless_it_is_selected():
    assert not onnxlint.check(model(DROPOUT)).findings
    assert [finding.rule for finding in onnxlint.check(model(DROPOUT), select="training-mode").findings] == [
        "training-mode"
    ]


QUIET = {
    "switched off": DROPOUT.replace("on = {1}", "on = {0}"),
    "a ratio of 0": DROPOUT.replace("0.5", "0"),
    "a mode that is an input": "g (float[2] x, bool on) => (float[2] y) <float r = {0.5}> { y = Dropout(x, r, on) }",
    "inference": NORM.replace(", new_mean, new_variance =", " =").replace("mode = 1", "mode = 0"),
}


@table(QUIET)
def test_stays_quiet(case):
    assert rules(case) == []
