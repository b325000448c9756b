"""What `--against` shows of a family: a variant that is left behind, orphaned, or replaced by another."""

import pytest

from tests.programs import commit, git
from tests.repository.family import export, export_all
from tests.samples import write_text
from tests.support import model, onnxlint_cli, onnxlint_json, write

GATE = ("--measure", "--against", "HEAD")
FAMILY = 'reference: {"*_fp16.onnx": "*.onnx"}\n'
FORMS = {
    "plain": "g (T[n, 4] x) => (T[n, 4] y) { y = Relu(x) }",
    "renamed output": "g (T[n, 4] x) => (T[n, 4] z) { z = Relu(x) }",
    "own output name": "g (T[n, 4] x) => (T[n, 4] own) { own = Relu(x) }",
    "renamed input": "g (T[n, 4] a) => (T[n, 4] y) { y = Relu(a) }",
    "two outputs": "g (T[n, 4] x) => (T[n, 4] y, T[n, 4] b) { y = Relu(x) b = Neg(x) }",
    "three outputs": "g (T[n, 4] x) => (T[n, 4] y, T[n, 4] b, T[n, 4] c) { y = Relu(x) b = Neg(x) c = Abs(x) }",
    "fixed": "g (T[1, 4] x) => (T[1, 4] y) { y = Relu(x) }",
    "float64": "g (double[n, 4] x) => (double[n, 4] y) { y = Relu(x) }",
}
# The source before and after, the variant before and after, and the origins of the variant's findings.
CHANGES = {
    "a renamed output": ("plain", "renamed output", "plain", "plain", ["y"]),
    "a renamed input, which cannot be measured": ("plain", "renamed input", "plain", "plain", ["x"]),
    "an added output": ("plain", "two outputs", "plain", "plain", ["b"]),
    "a dropped output": ("two outputs", "plain", "two outputs", "two outputs", []),
    "a fixed axis": ("plain", "fixed", "plain", "plain", []),
    "an opened axis": ("fixed", "plain", "fixed", "fixed", ["x"]),
    "a variant that follows": ("plain", "two outputs", "plain", "two outputs", []),
    "a variant that had its own name": ("plain", "renamed output", "own output name", "own output name", ["own"]),
    "a variant that left outputs out": ("two outputs", "three outputs", "plain", "plain", ["b", "c"]),
    "another float type": ("plain", "float64", "plain", "plain", []),
}


def save(source, variant):
    write("m.onnx", FORMS[source].replace("T[", "float["))
    write("m_fp16.onnx", FORMS[variant].replace("T[", "float16["))


@pytest.mark.parametrize("case", CHANGES.values(), ids=CHANGES)
def test_a_variant_has_to_follow_its_sources_interface(repository, case):
    old_source, new_source, old_variant, new_variant, origins = case
    write_text(".onnxlint.yaml", FAMILY + "allow: [{rule: interface-changed, origin: '?'}]")  # accepts the source's
    save(old_source, old_variant)
    commit(".")
    save(new_source, new_variant)
    _, variant = onnxlint_json(*GATE, "m.onnx").files
    stale = [finding for finding in variant["findings"] if finding["rule"] == "interface-changed"]
    assert [finding["origin"] for finding in stale] == [f"reference.{name}" for name in origins]
    assert all("cannot serve the callers of its source" in finding["message"] for finding in stale)


@pytest.fixture
def family(repository):
    write_text(".onnxlint.yaml", FAMILY + 'expect: {"*_fp16.onnx": float16}')
    export_all()
    commit(".")


def test_a_reference_outside_the_repository_has_no_history(family, tmp_path_factory):
    outside = export(str(tmp_path_factory.mktemp("elsewhere") / "source.onnx"))
    assert onnxlint_cli(*GATE, "--reference", outside, "m_fp16.onnx").status == 0


def test_a_renamed_source_stands_for_the_variants_of_its_old_name(family):
    git("mv", "m.onnx", "new.onnx")
    outcome = onnxlint_cli(*GATE, "new.onnx")
    assert outcome.status == 1 and "it was made from m.onnx, and now has no source" in outcome.out
    git("mv", "m_fp16.onnx", "new_fp16.onnx")
    git("mv", "m_int8.onnx", "new_int8.onnx")
    assert onnxlint_cli(*GATE, "new.onnx").status == 0


def test_a_reference_that_was_missing_before_is_an_error(family):
    git("rm", "m.onnx")
    commit(".")
    assert "the reference of m_fp16.onnx, m.onnx, does not exist" in onnxlint_cli(*GATE, "m_fp16.onnx").err


def test_a_folder_check_names_the_models_that_it_has_lost(family):
    for name in ("sub/a.onnx", "sub/kept.onnx"):
        write(name, FORMS["plain"].replace("T[", "float["))
    commit(".")
    git("rm", "m_int8.onnx", "sub/a.onnx")
    git("mv", "m.onnx", "new.onnx")
    git("rm", "--cached", "m_fp16.onnx")
    outcome = onnxlint_cli("--against", "HEAD", "--ignore", "orphaned-variant")
    assert outcome.status == 0 and "2 models deleted: m_int8.onnx, sub/a.onnx." in outcome.out
    assert "1 model deleted: sub/a.onnx." in onnxlint_cli("--against", "HEAD", "sub").out
    assert "deleted" not in onnxlint_cli("--against", "HEAD", "new.onnx").out


QUANTISED = """g (T[2, 2] x) => (T[2, 2] y) <int8[2, 2] w = {1, 2, 3, 4}, float step = {0.1}> {
    s = CastLike(step, x) q = QuantizeLinear(x, s) a = DequantizeLinear(q, s) b = DequantizeLinear(w, s) y = MatMul(a, b) }"""


@pytest.mark.parametrize(("activations", "fires"), [("float", True), ("float16", False)])
def test_an_int8_model_in_the_place_of_a_float16_one(family, activations, fires):
    write("m_fp16.onnx", model(QUANTISED.replace("T[", f"{activations}["), 21))
    outcome = onnxlint_cli("--against", "HEAD", "--ignore", "interface-changed,opset-raised", "m_fp16.onnx")
    assert (outcome.status, "and nothing in float16" in outcome.out) == (int(fires), fires)
    assert onnxlint_cli("m_fp16.onnx").status == 0
