"""The before and after of `--against`, in each format."""

import json

import pytest

from onnxlint.report.formats import FORMATS
from onnxlint.report.text import format_percent
from tests.programs import git
from tests.repository.family import GATE, as_hook, committed, export, export_all
from tests.repository.support import BREAKING, OLD, RETRAINED
from tests.samples import HOSTILE_NAMES, UPCAST, layers
from tests.support import FAULTY, model, onnxlint_cli, onnxlint_json, write


def report(new, old, output_format="full"):
    write("m.onnx", new)
    return onnxlint_cli("--against", write("old.onnx", old), "m.onnx", "--output-format", output_format).out


def test_the_full_report_has_the_finding_then_the_row_then_the_lines_that_differ():
    assert report(BREAKING, OLD).splitlines()[3:] == [
        "",
        "model   change         size     checks",
        "m.onnx  new interface  4.1 KiB  FAILED: last-version; passed: types",
        "",
        "m.onnx",
        "  - input  ids: int64[n]",
        "  + input  ids: int32[n]",
        "",
        "Found 1 warning in 1 model.",
        "Since old.onnx: 1 changed.",
        "If that is meant, accept it, and commit the baseline too:",
        "  onnxlint --against old.onnx --accept m.onnx",
    ]


@pytest.mark.parametrize("output_format", ["markdown", "html"])
def test_pages_begin_with_the_findings(output_format):
    page = report(BREAKING, OLD, output_format)
    assert page.index("interface-changed") < page.index("FAILED") < page.index("ids: int64") < page.index("--accept")


@pytest.mark.parametrize("output_format", ["full", "markdown", "html", "github"])
def test_one_change_to_a_family_is_told_once(repository, output_format):
    export_all()
    export("other.onnx")
    committed()
    export_all(opset=19)
    export("other.onnx", opset=19)
    out = onnxlint_cli(*GATE, "--output-format", output_format).out
    assert out.count("a runtime that loads") == 2 and "m_fp16.onnx, m_int8.onnx" in out


def test_a_row_has_the_error_of_the_quantisation_and_not_the_smaller_one_of_16_bits():
    export("m.onnx")
    export("m_int8.onnx", edits={"y = Tanh(h)": "n = Cast<to = 10>(h) t = Tanh(n) y = Cast<to = 1>(t)"})
    measured = onnxlint_json("--measure", "m_int8.onnx").files[0]["measured"]
    assert measured["error_before"] < measured["quantization"]["error"] / 5
    row = onnxlint_cli("--measure", "m_int8.onnx").out.splitlines()[1].split()
    assert row[3:6] == [format_percent(measured["quantization"]["error"]), "50%", "m.onnx"]


@pytest.mark.parametrize(
    ("share", "words"), [(0, "0%"), (7e-7, "<0.01%"), (0.0123, "1.2%"), (0.0999, "10%"), (14, "1,400%")]
)
def test_a_share_has_no_exponent(share, words):
    assert format_percent(share) == words


def test_a_failing_hook_prints_only_what_fails(repository):
    export_all()
    export("m_fp16.onnx", checkpoint=1)
    git("add", "--all")
    out = as_hook().out
    assert "m_fp16.onnx" in out and "m_int8.onnx" not in out and "+ input" not in out


def test_sarif_says_when_it_was_cut_and_keeps_the_errors(monkeypatch):
    monkeypatch.setattr("onnxlint.report.formats.sarif._MOST_RESULTS", 1)
    [run] = json.loads(onnxlint_cli("--output-format=sarif", write("a.onnx", UPCAST), write("b.onnx", FAULTY)).out)[
        "runs"
    ]
    assert [result["level"] for result in run["results"]] == ["error"]
    assert "Only 1 of 2 findings" in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]


def test_retraining_is_told_from_no_change():
    assert "other weights, nodes or metadata" in report(RETRAINED, OLD)
    assert report(OLD, OLD) == "Found no faults in 1 model.\nSince old.onnx: 1 unchanged.\n"


def test_json():
    assert onnxlint_json(write("m.onnx", BREAKING)).files[0]["changes"] is None
    changes = onnxlint_json("--against", write("old.onnx", OLD), "m.onnx").files[0]["changes"]
    assert changes["before"]["inputs"] == [{"name": "ids", "type": "int64", "shape": ["n"], "has_default": False}]
    assert changes["after"]["opsets"] == {"ai.onnx": 18} and changes["after"]["size"] == BREAKING.ByteSize()


def test_a_change_among_many_inputs_is_shown_alone():
    old = f"g ({', '.join(f'float[2] x{n}' for n in range(60))}) => (float[2] y) {{ y = Neg(x0) }}"
    out = report(old.replace("[2] x50", "[3] x50"), old)
    assert "+ input  x50: float32[3]" in out and "x40" not in out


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
    assert any(line.startswith("| quantised |  | 1 heavy op as MatMulInteger") for line in lines)
    [head] = (number for number, line in enumerate(lines) if line.startswith("| Model | Inputs |"))
    assert lines[head + 2].count("|") == lines[head].count("|")
