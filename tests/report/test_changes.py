"""The before and after of `--against`, in each format."""

import pytest

from onnxlint.report.formats import FORMATS
from tests.repository.support import BREAKING, OLD, RETRAINED
from tests.samples import HOSTILE_NAMES, layers
from tests.support import model, onnxlint_cli, onnxlint_json, write


def report(new, old, output_format="full"):
    write("m.onnx", new)
    return onnxlint_cli("--against", write("old.onnx", old), "m.onnx", "--output-format", output_format).out


def test_the_full_report_begins_with_a_diff():
    assert report(BREAKING, OLD).splitlines()[:9] == [
        "m.onnx has changed since old.onnx",
        "  - input       ids: int64[n]",
        "  + input       ids: int32[n]",
        "    output      y: float32[n, 16]",
        "    opsets      ai.onnx 18",
        "    IR version  10",
        "    heavy ops   none",
        "    weights     4.0 KiB of float32",
        "    size        4.1 KiB",
    ]


@pytest.mark.parametrize("output_format", ["markdown", "html"])
def test_pages_have_the_before_and_after_ahead_of_the_findings(output_format):
    page = report(BREAKING, OLD, output_format)
    assert page.index("ids: int64") < page.index("ids: int32") < page.index("interface-changed")


def test_retraining_is_told_from_no_change():
    assert "Only its weights, nodes or metadata differ." in report(RETRAINED, OLD)
    assert report(OLD, OLD) == "Found no faults in 1 model.\nSince old.onnx: 1 unchanged.\n"


def test_json():
    assert onnxlint_json(write("m.onnx", BREAKING)).files[0]["changes"] is None
    changes = onnxlint_json("--against", write("old.onnx", OLD), "m.onnx").files[0]["changes"]
    assert changes["before"]["inputs"] == [{"name": "ids", "type": "int64", "shape": ["n"], "has_default": False}]
    assert changes["after"]["opsets"] == {"ai.onnx": 18} and changes["after"]["size"] == BREAKING.ByteSize()


def test_a_change_among_many_inputs_is_shown_and_the_rest_are_counted():
    old = f"g ({', '.join(f'float[2] x{n}' for n in range(60))}) => (float[2] y) {{ y = Neg(x0) }}"
    out = report(old.replace("[2] x50", "[3] x50"), old)
    assert "+ input       x50: float32[3]" in out and "55 more" in out and "x40" not in out


@pytest.mark.parametrize("output_format", FORMATS)
def test_names_stay_text(output_format):
    new = model(
        "g (float[a] i, float[a] j, float[a] k, float[a] l, float[a] m) => (float y) { y = Constant<value_float = 1.0>() }"
    )
    for name, each in zip(HOSTILE_NAMES, new.graph.input, strict=True):
        each.name = each.type.tensor_type.shape.dim[0].dim_param = name
    out = report(new, OLD, output_format)
    assert "\x1b" not in out and "##[" not in out and "\n::error::" not in out
    if output_format in ("html", "markdown"):
        assert "<script" not in out
    if output_format == "markdown":
        assert "[link]" not in out


def test_a_quantised_model_says_how_and_keeps_the_columns_of_the_table():
    new = """g (float[1, 1] h0) => (int32[1, 1] y) <uint8[1, 1] w = {1}> {
        q, s, z = DynamicQuantizeLinear(h0) y = MatMulInteger(q, w, z) }"""
    lines = report(new, layers("float", 1), "markdown").splitlines()
    assert any(line.startswith("| **quantised** |  | <b>1 heavy op as MatMulInteger") for line in lines)
    [head] = (number for number, line in enumerate(lines) if line.startswith("| Model |"))
    assert lines[head + 2].count("|") == lines[head].count("|")
