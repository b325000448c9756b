"""Which rule reports a conflict that several fit, and what silencing that rule does."""

import pytest

import onnxlint
from tests.rules.cases import found
from tests.samples import write_text
from tests.support import FAULTY, model, onnxlint_cli, onnxlint_json, run, write

REFUSED = """g (float16[2] x, float16[2] z) => (float16[2] y) <float s = {0.5}> {
    wide = Cast<to = 1>(x)  scaled = Mul(wide, s)  y = Add(scaled, z) }"""


def reported(*flags):
    (file,) = onnxlint_json(*flags, "m.onnx").files
    return [(finding["rule"], finding["severity"]) for finding in file["findings"]]


def test_the_upcast_reports_the_collision_that_it_causes():
    assert found(REFUSED) == [("scalar-upcast", "s")]


@pytest.mark.parametrize("flags", [["--ignore", "scalar-upcast"], ["--select", "mixed-float"]])
def test_silencing_a_warning_rule_leaves_the_collision_reported(flags):
    write("m.onnx", REFUSED)
    assert reported(*flags) == [("mixed-float", "error")]


def test_so_does_allowing_its_finding():
    write("m.onnx", REFUSED)
    write_text(".onnxlint.yaml", "allow:\n  - rule: scalar-upcast\n    origin: s\n")
    assert reported() == [("mixed-float", "error")]


def test_the_repair_of_that_collision_keeps_the_allowed_upcast():
    result = onnxlint.fix(model(REFUSED), ignore="scalar-upcast")
    assert result.ok and result.model.graph.node[:2] == model(REFUSED).graph.node[:2]
    assert run(result.model, x=[2, 4], z=[1, 1])[0].tolist() == [2, 3]


def test_ignoring_an_error_rule_silences_its_conflict():
    assert found(FAULTY, ignore="folded-float64") == []
    assert found(REFUSED, ignore="scalar-upcast, mixed-float") == []


@pytest.mark.parametrize("flags", [[], ["--ignore", "scalar-upcast"]])
def test_a_baseline_hides_the_collision_that_it_recorded(flags):
    onnxlint_cli("--write-baseline", "known.json", write("m.onnx", REFUSED))
    assert reported("--baseline", "known.json", *flags) == []
