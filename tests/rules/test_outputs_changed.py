import numpy as np
import pytest

import onnxlint
from tests.measure.models import LARGE, NORM
from tests.support import model, onnxlint_cli, onnxlint_json, write


def gain(factor, signature="(float[n] x) => (float[n] y)", more=""):
    return model(f"g {signature} <float gain = {{{factor}}}> {{ y = Mul(x, gain) {more} }}")


def compare(new, old, **options):
    result = onnxlint.check(new, against=old, measure=True, **options)
    return [finding.rule for finding in result.findings], result.changes["drift"]


def test_by_default_the_figure_is_only_shown():
    rules, drift = compare(gain(3), gain(2))
    assert (rules, drift["error"], drift["output"]) == ([], pytest.approx(0.5), "y")
    assert "outputs moved 50%" in str(onnxlint.check(gain(3), against=gain(2), measure=True))
    assert onnxlint.check(gain(3), against=gain(2)).changes["drift"] is None


@pytest.mark.parametrize(("factor", "tolerance", "fires"), [(3, None, True), (2.02, None, False), (3, 0.6, False)])
def test_it_fires_past_the_tolerance(factor, tolerance, fires):
    rules, _ = compare(gain(factor), gain(2), extend_select="outputs-changed", tolerance=tolerance)
    assert rules == ["outputs-changed"] * fires


@pytest.mark.parametrize("options", [{"measure": True}, {"against": gain(2)}], ids=["against", "measure"])
def test_it_needs_both_options(options):
    with pytest.raises(ValueError, match="outputs-changed"):
        onnxlint.check(gain(3), select="outputs-changed", **options)


def test_an_added_output_is_left_out():
    new = gain(2, "(float[n] x) => (float[n] y, float[n] z)", "z = Neg(x)")
    assert compare(new, gain(2))[1]["error"] == 0


def test_both_versions_run_in_true_float16():
    """In exact arithmetic, an overflow that has come or gone would not show."""
    fixed, renamed = onnxlint.fix(NORM.model(), inputs=LARGE).model, NORM.model()
    renamed.graph.name = "other"
    assert compare(renamed, NORM.model(), inputs=LARGE)[1]["error"] == 0
    assert compare(NORM.model(), fixed, inputs=LARGE)[1]["error"] == pytest.approx(1)
    assert compare(fixed, NORM.model(), inputs=LARGE)[1]["error"] > 1


def test_an_old_version_that_does_not_run_does_not_block_its_repair():
    old = model("g (float[n] x) => (float[n] y) <double gain = {2}> { y = Mul(x, gain) }")
    flags = ["--against", write("old.onnx", old), write("m.onnx", gain(2)), "--measure", "--select=all"]
    outcome = onnxlint_cli(*flags)
    assert outcome.status == 0 and "The outputs of 1 changed model were not compared" in outcome.out


def test_another_shape_is_an_infinite_error_in_json():
    new = "g (float[n] x) => (float[m] y) { y = Concat<axis = 0>(x, x) }"
    [file] = onnxlint_json("--against", write("old.onnx", gain(2)), write("m.onnx", new), "--measure").files
    assert file["changes"]["drift"]["error"] == "Infinity"


def test_a_sample_that_no_longer_fits_does_not_hide_why():
    text = "g (float16[n] x) => (float16[n] y) { y = Neg(x) }"
    np.savez("m.inputs.npz", x=[1, 2])
    outcome = onnxlint_cli(
        "--against", write("old.onnx", text), write("m.onnx", text.replace("[n]", "[1]")), "--measure"
    )
    assert outcome.status == 2 and "has its open axis 0 fixed" in outcome.out and "m.inputs.npz" in outcome.out


def test_after_a_fix_the_figure_is_of_the_repaired_model():
    broken = model("g (float[n] x) => (float[n] y) <double gain = {3}> { y = Mul(x, gain) }")
    assert "errors" in compare(broken, gain(2))[1]["reason"]
    assert onnxlint.fix(broken, against=gain(2), measure=True).changes["drift"]["error"] == pytest.approx(0.5)
