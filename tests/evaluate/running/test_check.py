import pytest

from onnxlint.model.errors import MeasurementInputError
from onnxlint.runtime.failures import FailureCause
from tests.evaluate.support import noise, ran

LOOKUP = "g (int64[1] i, float[n] x) => (float[1] y) { y = Gather(x, i) }"
GOOD, BAD = {"i": [0], "x": [1]}, {"i": [5], "x": [1]}
BAKED = "g (float[n, 4] x) => (float[n, 4] y) <int64[2] t = {1, 4}> { y = Reshape(x, t) }"
OPEN = "g (float[n, 4] x) => (float[n, 4] y) { y = Neg(x) }"
STUCK = "g (float[n, 4] x) => (float[1, 4] y) <float[1, 1] w = {1}> { y = MatMul(w, x) }"
NEVER = "g (float[n, 4] x) => (float[] y) <int64[1] i = {99999}> { y = Gather(x, i) }"


@pytest.mark.parametrize(
    ("samples", "inputs", "crash"),
    [
        ([], ("i[1], x[64]",), None),
        ([GOOD], ("<inputs 1>",), None),
        ([GOOD, BAD, BAD], ("<inputs 1>", "<inputs 2>", "<inputs 3>"), "<inputs 2>"),
    ],
)
def test_the_result_names_the_inputs_and_the_first_sample_that_fails(samples, inputs, crash):
    found = ran(LOOKUP, *samples)
    assert (found.inputs, found.has_samples, found.has_faults) == (inputs, bool(samples), bool(crash))
    assert (found.crash and found.crash.case.label) == crash


def test_a_sample_that_fails_convicts_even_if_no_input_works():
    found = ran("g (float[n] x) => (float[1] y) <int64[1] i = {99999}> { y = Gather(x, i) }", {"x": [1]}, other=OPEN)
    assert (found.crash.case.label, found.not_run) == ("<inputs 1>", None)


def test_an_incomplete_sample_that_fails_does_not_fit():
    with pytest.raises(MeasurementInputError, match="generated inputs were added"):
        ran(LOOKUP, {"i": [5]})


def test_a_model_that_does_not_load_has_no_verdict():
    found = ran(OPEN.replace("Neg", "Neg<nonsense = 1>"), {"x": noise(1, 4)})
    assert (found.not_run.cause, found.inputs, found.has_faults) == (FailureCause.REFUSED, ("<inputs 1>",), False)


@pytest.mark.parametrize(("text", "crashes"), [(STUCK, True), (BAKED, False), (NEVER, True)])
def test_a_size_that_another_version_takes_convicts_unless_a_baked_size_says_why(text, crashes):
    assert bool(ran(text, other=OPEN).crash) == crashes


def test_a_samples_own_failure_is_told_before_another_versions_success():
    assert ran(STUCK, {"x": noise(2, 4)}, other=OPEN).crash.note == ""


def test_a_stuck_axis_is_no_fault_by_itself():
    found = ran(STUCK)
    assert ([each.axis.name for each in found.stuck], found.has_faults, ran(OPEN).stuck) == (["n"], False, [])


def test_a_declaration_is_not_corrected_to_hide_a_baked_size():
    found = ran(BAKED.replace("{1, 4}", "{1, -1}"))
    assert found.has_faults and found.baked.sizes and not found.declarations.stale


def test_a_baked_size_that_only_fails_hides_no_stale_declaration():
    assert ran(BAKED.replace("float[n, 4] y", "float[n, 5] y")).declarations.stale


def test_nan_alone_is_a_fault():
    assert ran("g (float[1] x) => (float[1] y) { y = Sqrt(x) }", {"x": [-1]}).has_faults
