import pytest

from onnxlint.evaluate.last_version import measure_output_drift
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.request import MeasureRequest
from tests.evaluate.support import graph

SCALES = "g (float[2] x) => (float[2] y) { y = Mul(x, c) }"


def moved(new, old, *samples, tolerance=None, c=1.0):
    return measure_output_drift(
        graph(new, c=c), ReferenceModel(graph(old, c=1.0), "old"), MeasureRequest(inputs=samples, tolerance=tolerance)
    )


@pytest.mark.parametrize(("samples", "inputs"), [([], ("x[2]",)), ([{"x": [1, 2]}], ("<inputs 1>",))])
def test_a_drift_says_how_far_the_outputs_have_moved_and_on_what(samples, inputs):
    found = moved(SCALES, SCALES, *samples, c=1.25)
    assert (found.verdict.failed, found.movement.error, found.inputs, found.is_generated) == (
        True,
        pytest.approx(0.25),
        inputs,
        not samples,
    )


def test_both_versions_are_run_in_their_own_16_bits():
    text = "g (float16[1] x) => (float16[1] y) <float16 big = {26624}> { s = Add(x, big) y = Sub(s, big) }"
    assert moved(text, text, {"x": [1.5]}).movement.error == 0


@pytest.mark.parametrize(
    ("new", "error"),
    [
        ("g (float[2] x) => (float[2] more, float[2] y) { more = Neg(x) y = Mul(x, c) }", 0),
        ("g (float[2] x) => (float[2] z) { z = Neg(x) }", 2),
    ],
)
def test_outputs_are_paired_by_name_or_else_by_place(new, error):
    found = moved(new, SCALES)
    assert (found.failure, found.movement.error) == (None, error)


@pytest.mark.parametrize(
    ("new", "old", "words"),
    [
        (SCALES.replace("Mul", "Mul<nonsense = 1>"), SCALES, "does not load the model"),
        (SCALES, SCALES.replace("Mul", "Mul<nonsense = 1>"), "the reference old does not load"),
        (
            *(f"g (float[9] x) => (int64[1, n] y) {{ b = {op}(x, c) y = NonZero(b) }}" for op in ("Less", "Greater")),
            "only a sample can judge",
        ),
    ],
)
def test_why_nothing_was_measured_is_recorded(new, old, words):
    assert words in moved(new, old).failure
