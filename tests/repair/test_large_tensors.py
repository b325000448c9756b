"""Tensors that are too large to hold in memory at once, or that lie in other files."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxlint.model import wire
from tests.support import model, onnxlint_cli, onnxlint_json, run, write


def with_weights(weights, dtype="float"):
    size = len(weights)
    proto = model(f"g ({dtype}[{size}] x) => ({dtype}[{size}] y) {{ y = Mul(x, w) }}")
    proto.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return proto


@pytest.mark.parametrize("field", ["raw_data", "double_data"])
def test_a_large_inline_tensor_is_converted_in_chunks(monkeypatch, field):
    monkeypatch.setattr(wire, "CHUNK", 4096)
    weights = np.random.default_rng(0).standard_normal(10_000)
    proto = with_weights(weights)
    if field == "double_data":
        proto.graph.initializer[0].CopyFrom(onnx.helper.make_tensor("w", onnx.TensorProto.DOUBLE, [10_000], weights))
    assert onnxlint_cli("--fix", write("m.onnx", proto)).status == 0
    assert [node.op_type for node in onnx.load("m.onnx").graph.node] == ["Mul"]
    np.testing.assert_array_equal(run("m.onnx", x=np.ones(10_000))[0], weights.astype(np.float32))


@pytest.mark.parametrize(
    ("last", "ops"), [(3, ["Mul"]), (0.1, ["Cast", "Mul", "Cast"]), (1e6, ["Cast", "Mul", "Cast"])]
)
def test_one_value_decides_whether_a_large_tensor_is_stored_narrower(last, ops):
    weights = np.float32([*[1] * 9999, last])
    assert onnxlint_cli("--fix", write("m.onnx", with_weights(weights, "float16"))).status == 0
    assert [node.op_type for node in onnx.load("m.onnx").graph.node] == ops


@pytest.mark.parametrize(("size", "ops"), [(8, ["Mul"]), (10_000, ["Cast", "Mul"])])
def test_a_data_file_is_never_modified(size, ops):
    weights = np.arange(size, dtype=np.float64)
    onnx.save(with_weights(weights), "m.onnx", save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    assert onnxlint_cli("--fix", "m.onnx").status == 0
    assert Path("m.onnx.data").read_bytes() == weights.tobytes()
    assert sorted(path.name for path in Path().iterdir()) == ["m.onnx", "m.onnx.data"]
    assert [node.op_type for node in onnx.load("m.onnx").graph.node] == ops
    np.testing.assert_array_equal(run("m.onnx", x=np.ones(size))[0], weights)


def test_a_large_model_is_compared_on_the_changed_region():
    proto = model("""g (int64[2] ids) => (float16[2, 1024] y) <float s = {0.3}> {
        a = Gather(table, ids)  b = Neg(a)  c = Abs(b)  d = Tanh(c)  x = Neg(d)  w = Cast<to = 1>(x)  t = Mul(w, s)  y = Cast<to = 10>(t) }""")
    proto.graph.initializer.append(numpy_helper.from_array(np.ones((17000, 1024), np.float16), "table"))
    (file,) = onnxlint_json("--fix", write("m.onnx", proto)).files
    assert file["verified"] == ["lint", "onnx.checker", "onnxruntime", "region-outputs"]
    assert 0 < file["max_difference"] < 2e-3
