"""Reports for people stay short and narrow on real exports."""

import pytest

from onnxlint.report.names import make_name_shortener
from tests.samples import UNSAFE, layers
from tests.support import CLEAN, model, onnxlint_cli, onnxlint_json, write

BLOCK = "/model/decoder/up_blocks.1/attentions.0/transformer_blocks.0/attn1"


def convolutions(count):
    nodes = " ".join(f"[conv{n}] h{n + 1} = Conv(h{n}, w)" for n in range(count))
    return model(f"g (bfloat16[1, 1, 2] h0, bfloat16[1, 1, 1] w) => (bfloat16[1, 1, 2] h{count}) {{ {nodes} }}", 17)


def unknown_ops(count):
    """Findings whose messages differ in more than names, so that each op is a cause of its own."""
    proto = model("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    for n in range(count):
        proto.graph.node.add(op_type=f"Op{n}", name=f"{BLOCK}/Op_{n}", input=["x"], output=[f"{BLOCK}/out_{n}"])
    return proto


def test_one_cause_in_50_places_is_shown_once():
    write("m.onnx", convolutions(50))
    lines = onnxlint_cli().out.splitlines()
    assert lines[0] == "error[unsupported-type]: some ops lack bfloat16 at opset 17; export at opset 22 (50 places)"
    assert "  also: 46 more; `--output-format concise` lists them all" in lines
    assert len(lines) <= 20 and "converter" not in "".join(lines)


@pytest.mark.parametrize("name", ["markdown", "html"])
def test_pages_show_it_once_too(name):
    write("m.onnx", convolutions(50))
    page = onnxlint_cli("--output-format", name).out
    assert "(50 places)" in page and "conv3" in page and "conv4" not in page


def test_machine_formats_list_each_place():
    write("m.onnx", convolutions(50))
    assert len(onnxlint_json().files[0]["findings"]) == 50
    assert onnxlint_cli("--output-format", "concise").out.count("error[") == 50


@pytest.mark.parametrize("make", [convolutions, unknown_ops])
def test_the_page_of_10000_findings_stays_under_2_mb(make):
    write("m.onnx", make(10_000))
    page = onnxlint_cli("--output-format", "html").out
    assert "10,000 errors" in page and len(page.encode()) < 2_000_000


def test_long_names_fit_120_columns_and_the_location_keeps_its_own():
    proto = model(
        "g (float16[2] x) => (float16[2] y) { c = Constant<value = float {2}>()  h = Neg(x)  t = Mul(h, c)  y = Abs(t) }"
    )
    for node in proto.graph.node:
        node.name = f"{BLOCK}/{node.op_type}"
        for names in (node.input, node.output):
            names[:] = [name if name in "xy" else f"{BLOCK}/{name}_output_0" for name in names]
    lines = onnxlint_cli(write("m.onnx", proto)).out.splitlines()
    assert max(map(len, lines)) <= 120
    assert lines[:2] == [
        "error[mixed-float]: `.../c_output_0` is float32, but meets float16 at Mul",
        f"  --> m.onnx, node {BLOCK}/Mul",
    ]


@pytest.mark.parametrize(
    ("names", "shortened"),
    [
        ("/model/layers.0/attention/Mul /model/layers.0/attention/Add", ".../Mul .../Add"),
        ("model.layers.10.mlp.up.weight model.layers.10.mlp.up.bias", "...weight ...bias"),
        ("/model/encoder/layers.0/Add /model/encoder/layers.1/Add", ".../layers.0/Add .../layers.1/Add"),
        ("/model/encoder/layers.0/Add 0.125", "/model/encoder/layers.0/Add 0.125"),
    ],
)
def test_names_lose_what_they_share(names, shortened):
    assert make_name_shortener([names])(names) == shortened


def test_names_that_differ_still_do():
    names = "/first/long/path/to/a/Add /first/long/path/to/a/Mul /other/long/way/to/b/Add /other/long/way/to/b/Sub"
    assert len(set(make_name_shortener([names])(names).split())) == 4


def test_the_summary():
    text = """g (float16[1, 1] x, int64[1] ids) => (float[1, 2] y) <float16[1, 2] w = {1, 2}, float[2, 2] v = {1, 2, 3, 4}> {
        h = MatMul(x, w)  wide = Cast<to = 1>(h)  a = MatMul(wide, v)  y = MatMul(a, v) }"""
    assert onnxlint_cli("--summary", write("m.onnx", text)).out.splitlines()[:8] == [
        "precision of m.onnx",
        "  inputs     float16 (x), int64 (ids)",
        "  outputs    float32 (y)",
        "  heavy ops  2 in float32, 1 in float16",
        "  weights    16 B of float32, 4 B of float16",
        "  Casts      1",
        "  wide       2 heavy ops in float32 from `wide`",
        "Found no faults in 1 model.",
    ]


def test_the_summary_reads_no_weights():
    proto = model(layers("float16", 2))
    weights = proto.graph.initializer[0]
    weights.Clear()
    weights.name, weights.data_type, weights.dims[:], weights.data_location = "w", 10, [2**15, 2**15], 1
    weights.external_data.add(key="location", value="missing.data")
    assert "  weights    2.0 GiB of float16" in onnxlint_cli("--summary", write("m.onnx", proto)).out


def test_the_summary_stays_out_of_a_machine_format():
    outcome = onnxlint_json("--summary", write("m.onnx", layers("float16", 2)))
    assert outcome.files and "heavy ops  2 in float16" in outcome.err


def test_a_diff_says_that_it_leaves_out_unsafe_fixes():
    write("m.onnx", UNSAFE)
    assert "`--unsafe-fixes` shows it" in onnxlint_cli("--diff").err
    assert "shows it" not in onnxlint_cli("--diff", "--unsafe-fixes").err


def test_an_unchanged_copy_is_called_one():
    assert "wrote b.onnx, an unchanged copy of a.onnx" in onnxlint_cli(write("a.onnx", CLEAN), "--fix-to", "b.onnx").out


def test_the_summary_says_when_no_outputs_were_compared():
    text = "g (float[2] x) => (float[2] y) <double c = {2}> { t = Mul(x, c)  y = custom.Op(t) }"
    two = "g (float[2] x, int64[2] n) => (float[2] y) <double c = {2}> { t = Mul(x, c)  y = Add(t, n) }"
    write("a.onnx", two)
    write("b.onnx", text.replace("custom.Op", "Neg"))
    assert "No outputs were compared for 1 repaired model." in onnxlint_cli("--fix").out


def test_the_summary_is_not_lost_when_a_machine_report_goes_to_a_file():
    result = onnxlint_cli("--summary", "--output-format", "json", "--output-file", "r.json", write("m.onnx", CLEAN))
    assert "precision of m.onnx" in result.err
