"""Unusual but legal encodings are linted and fixed like any other, and damaged data is named."""

from pathlib import Path
from random import Random

import numpy as np
import onnx
import pytest

from onnxlint.model import tensors
from onnxlint.model.model import open_model
from onnxlint.model.wire import encode_delimited_field
from tests.model.encodings import encode
from tests.model.support import error_of, findings_of, put, rules_of, with_weights
from tests.support import CLEAN, FAULTY, model, onnxlint_cli, onnxlint_json, run, write

UNKNOWN = encode_delimited_field(1000, b"from the future")


@pytest.mark.parametrize("seed", range(12))
def test_any_encoding_is_fixed(seed):
    put("m.onnx", encode(with_weights(FAULTY, 4000), Random(seed)))
    assert rules_of("m.onnx") == ["folded-float64"]
    assert onnxlint_cli("--fix", "m.onnx").status == 0
    assert run("m.onnx", x=[2, 4])[0].tolist() == [1, 2]


def test_graph_given_twice():
    first, second = model(FAULTY), onnx.ModelProto()
    second.graph.initializer.append(first.graph.initializer.pop())
    put("m.onnx", first.SerializeToString() + second.SerializeToString())
    assert onnxlint_cli("--fix", "m.onnx").status == 0
    assert run("m.onnx", x=[2, 4])[0].tolist() == [1, 2]


def test_unknown_fields_survive_a_fix():
    proto = model("g (float16[2] x, float[2] w) => (float[2] y) <double s = {2}> { h = Mul(w, s) y = Add(x, h) }")
    graph = proto.graph
    for message in (proto, graph, *graph.node, graph.initializer[0], graph.input[0], graph.output[0]):
        message.MergeFromString(UNKNOWN)
    assert onnxlint_cli("--fix", "--unsafe-fixes", write("m.onnx", proto)).status == 0
    assert Path("m.onnx").read_bytes().count(UNKNOWN) == 7


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2] x) => (float[2] y) <double ZZ = {0.5}> { y = Mul(x, ZZ) }",
        "g (float16[2] x, float[2] w) => (float[2] y) { ZZ = Neg(x) y = Add(ZZ, w) }",
    ],
    ids=["constant", "cast"],
)
def test_name_that_is_not_utf8(text):
    put("m.onnx", model(text).SerializeToString().replace(b"ZZ", b"\xff\xfe"))
    assert len(findings_of("m.onnx")) == 1
    assert onnxlint_cli("--fix", "--unsafe-fixes", "m.onnx").status == 0
    fixed = Path("m.onnx").read_bytes()
    assert b"\xff\xfe" in fixed
    onnx.checker.check_model(fixed.replace(b"\xff\xfe", b"ZZ"), full_check=True)  # it refuses such names


@pytest.mark.parametrize(("ir", "opset"), [(99, 18), (10, 999)])
def test_newer_ir_or_opset(ir, opset):
    assert rules_of(write("clean.onnx", model(CLEAN, opset, ir=ir))) == []
    outcome = onnxlint_json("--fix", write("m.onnx", model(FAULTY, opset, ir=ir)))
    assert outcome.status == 0
    assert "onnxruntime" not in outcome.files[0]["verified"]
    fixed = onnx.load("m.onnx")
    assert (fixed.ir_version, fixed.opset_import[0].version, fixed.graph.initializer[0].data_type) == (ir, opset, 1)


def test_element_type_from_the_future():
    proto = model(CLEAN)
    proto.graph.initializer[0].data_type = 77
    assert rules_of(write("m.onnx", proto)) == []


def with_data(dtype, elements, field, content):
    """A model whose weights hold this encoded field, and are cast so that their values are read."""
    proto = model("g (float16[n] x) => (float16[n] y) { k = Cast<to = 10>(w) y = Mul(x, k) }")
    tensor = onnx.TensorProto(name="w", data_type=dtype, dims=[elements]).SerializeToString()
    return put(
        "m.onnx",
        proto.SerializeToString()
        + encode_delimited_field(7, encode_delimited_field(5, tensor + encode_delimited_field(field, content))),
    )


@pytest.mark.parametrize(("dtype", "field", "width"), [(1, 4, 4), (11, 10, 8)])
def test_packed_floats_with_a_stray_byte(dtype, field, width):
    assert "is damaged" in error_of(with_data(dtype, 300, field, bytes(300 * width + 1)))


@pytest.mark.parametrize("entries", [999, 1001])
def test_packed_integers_are_counted(entries):
    (finding,) = findings_of(with_data(onnx.TensorProto.INT64, 1000, 7, b"\xac\x02" * entries))
    assert finding["rule"] == "invalid-graph"
    assert f"has {entries:,} entries of data" in finding["message"]


def test_packed_integers_are_read_across_chunks():
    elements = 1_500_000  # three bytes each, so that one straddles the end of a chunk
    with open_model(str(with_data(onnx.TensorProto.INT64, elements, 7, b"\x80\x80\x01" * elements))) as opened:
        raw = b"".join(tensors.raw_data_chunks(opened, opened.proto.graph.initializer[0]))
    assert raw == np.full(elements, 1 << 14, "<i8").tobytes()
