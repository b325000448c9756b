"""The text forms are linted, and fixed in their own format unless something would be lost."""

from pathlib import Path

import onnx
import pytest

from tests.model.support import error_of, put, rules_of, with_weights
from tests.support import CLEAN, FAULTY, model, onnxlint_cli, onnxlint_process, run, write

pytestmark = pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
BOM = b"\xef\xbb\xbf"
FORMS = ("onnxtxt", "textproto", "json")


def as_text(proto, extension):
    path = f"saved.{extension}"
    onnx.save(proto, path, format="textproto" if extension == "txtpb" else None)  # unknown to onnx 1.18
    return Path(path).read_bytes()


@pytest.mark.parametrize("extension", [*FORMS, "onnxtext", "txtpb", "prototxt", "pbtxt", "onnxjson"])
def test_every_extension(extension):
    assert rules_of(put(f"m.{extension}", as_text(model(FAULTY), extension))) == ["folded-float64"]
    assert rules_of(put(f"n.{extension.upper()}", as_text(model(CLEAN), extension))) == []


@pytest.mark.parametrize("form", FORMS)
def test_fixed_in_its_own_form(form):
    path = put(f"m.{form}", as_text(model(FAULTY), form))
    assert onnxlint_cli("--fix", path).status == 0
    assert run(onnx.load(path), x=[2, 4])[0].tolist() == [1, 2]


@pytest.mark.parametrize("form", FORMS)
def test_large_tensor_survives(form):
    proto = with_weights(FAULTY, 4000)
    path = put(f"m.{form}", as_text(proto, form))
    assert onnxlint_cli("--fix", path).status == 0
    weights = next(tensor for tensor in onnx.load(path).graph.initializer if tensor.name == "weights")
    assert onnx.numpy_helper.to_array(weights).tolist() == list(range(1000))


@pytest.mark.parametrize("form", FORMS)
def test_byte_order_mark_and_line_ends_are_kept(form):
    path = put(f"m.{form}", BOM + (as_text(model(FAULTY), form) + b"\n").replace(b"\n", b"\r\n"))
    assert onnxlint_cli("--fix", path).status == 0
    fixed = path.read_bytes()
    assert fixed.startswith(BOM)
    assert fixed.count(b"\n") == fixed.count(b"\r\n") > 0
    assert rules_of(path) == []


@pytest.mark.parametrize("form", ["onnxtxt", "textproto"])
def test_comments_are_not_thrown_away(form):
    content = b"# the author's note\n" + as_text(model(FAULTY), form)
    path = put(f"m.{form}", content)
    assert "without losing its comments; write a binary with --fix-to" in error_of(path, "--fix")
    assert path.read_bytes() == content
    assert onnxlint_cli("--fix-to", "out.onnx", path).status == 0
    assert run("out.onnx", x=[2, 4])[0].tolist() == [1, 2]


@pytest.mark.parametrize("form", FORMS)
def test_hash_in_a_string_is_no_comment(form):
    path = put(f"m.{form}", as_text(model(FAULTY, producer=("it's #1", "1")), form))
    assert onnxlint_cli("--fix", path).status == 0
    assert onnx.load(path).producer_name == "it's #1"


@pytest.mark.parametrize("form", FORMS)
def test_unknown_fields_are_not_thrown_away(form):
    path = put("m.onnx", model(FAULTY).SerializeToString() + b"\xf8\x07\x01")
    assert "without losing content" in error_of(path, "--fix-to", f"out.{form}")
    assert not Path(f"out.{form}").exists()


@pytest.mark.parametrize("form", FORMS)
def test_syntax_error(form):
    assert f"is not an ONNX model in {form} form" in error_of(put(f"m.{form}", b"{ what"))


@pytest.mark.parametrize(("name", "content"), [("m.json", b"{}"), ("m.textproto", b"# nothing\n")])
def test_text_without_a_graph(name, content):
    assert error_of(put(name, content)).startswith("has no graph")


def test_binary_under_a_text_extension():
    assert "give it the extension .onnx" in error_of(write("m.json", CLEAN))


def test_utf16():
    assert "save it as UTF-8" in error_of(put("m.json", as_text(model(CLEAN), "json").decode().encode("utf-16")))


def test_what_follows_a_nul_is_not_thrown_away():
    path = put("m.onnxtxt", as_text(model(FAULTY), "onnxtxt") + b"\0 more")
    assert "is not UTF-8 text" in error_of(path, "--fix")


def test_text_under_the_binary_extension():
    assert "need the extension .onnxtxt" in error_of(put("m.onnx", as_text(model(CLEAN), "onnxtxt")))


@pytest.mark.parametrize("producer", ["plain", "an escaped line end\\\n"])
def test_deep_brackets_do_not_overflow_the_parser(producer):
    deep = "seq(" * 200_000 + "float" + ")" * 200_000
    put("m.onnxtxt", f'<producer_name: "{producer}"> g ({deep} x) => (float "y") {{}}'.encode())
    outcome = onnxlint_process("m.onnxtxt")
    assert outcome.status == 2
    assert "nests brackets more than 200 deep" in outcome.out


def test_string_that_never_ends():
    assert "is not an ONNX model in json form" in error_of(put("m.json", b'"' + b'\\"' * 500_000))
