"""Large weights reach the runtime from wherever they lie, and leave no file behind."""

import os
import tempfile

import numpy as np
import onnx
import pytest

from onnxlint.model import arrays
from onnxlint.model.model import model_from_bytes, open_model
from onnxlint.model.proto import ModelProto
from onnxlint.runtime.emulation import weights
from onnxlint.runtime.emulation.runner import open_emulation_session
from onnxlint.runtime.failures import FailureCause, RunError
from tests.runtime.support import typed, with_weights
from tests.support import model, write

W = np.linspace(1, 400, 5000).astype(np.float16)
TEXT = "g (float16[1] x) => (float16[5000] y) { s = Mul(x, w) y = Div(s, x) }"
X = {"x": np.float32([300])}
with np.errstate(over="ignore"):
    EXPECTED = W * np.float16(300) / np.float16(300)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """The folder for temporary files. No large weight goes inline."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(weights, "INLINE_BYTES", 0)
    yield folder
    assert not os.listdir(folder)


def is_copied(source, scratch):
    with open_emulation_session(typed(source)) as runner:
        np.testing.assert_array_equal(runner.run(X)["y"][0], EXPECTED)
        return bool(os.listdir(scratch))


def save_external(path):
    onnx.save(with_weights(TEXT, w=W), path, save_as_external_data=True, location="w.bin")


def test_inline_weights_are_read_in_place(scratch):
    with open_model(str(write("m.onnx", with_weights(TEXT, w=W)))) as source:
        assert not is_copied(source, scratch)


def test_external_data_is_read_in_place(scratch):
    save_external("m.onnx")
    with open_model("m.onnx") as source:
        assert not is_copied(source, scratch)


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_a_cache_of_links_is_read_in_place(scratch):
    save_external("m.onnx")
    os.makedirs("snapshot")
    for name, blob in (("m.onnx", "blobs/aa/1"), ("w.bin", "blobs/bb/2")):
        os.renames(name, blob)
        os.symlink(f"../{blob}", f"snapshot/{name}")
    with open_model("snapshot/m.onnx") as source:
        assert not is_copied(source, scratch)


def test_a_model_in_memory_is_copied(scratch):
    assert is_copied(with_weights(TEXT, w=W), scratch)


def test_few_weights_need_no_file(scratch, monkeypatch):
    monkeypatch.setattr(weights, "INLINE_BYTES", W.nbytes)
    assert not is_copied(with_weights(TEXT, w=W), scratch)


def test_a_text_form_is_copied(scratch):
    onnx.save(with_weights(TEXT, w=W), "m.txtpb")
    with open_model("m.txtpb") as source:
        assert is_copied(source, scratch)


def test_varints_are_decoded(scratch):
    proto = model(TEXT)
    proto.graph.initializer.add(name="w", data_type=10, dims=W.shape, int32_data=W.view(np.uint16))
    with open_model(str(write("m.onnx", proto))) as source:
        assert is_copied(source, scratch)


def test_a_repair_that_is_not_written_yet_runs(scratch):
    source, proto = model_from_bytes(with_weights(TEXT, w=W.astype(np.float64)).SerializeToString()), ModelProto()
    proto.CopyFrom(source.proto)
    proto.graph.initializer[0].CopyFrom(arrays.convert_tensor(source, source.proto.graph.initializer[0], "float16"))
    assert is_copied(source.copy_with_proto(proto), scratch)


def test_a_constant_in_a_subgraph_is_read_in_place(scratch):
    proto = model("""g (float16[1] x) => (float16[5000] y) <bool c = {1}> { y = If(c) <
        then_branch = a () => (float16[5000] r) { w = Constant<value = float16 {0}>() s = Mul(x, w) r = Div(s, x) },
        else_branch = b () => (float16[N] r) { r = Neg(x) }> }""")
    proto.graph.node[0].attribute[0].g.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(W))
    with open_model(str(write("m.onnx", proto))) as source:
        assert not is_copied(source, scratch)


def test_an_interruption_leaves_nothing(scratch):
    with pytest.raises(KeyboardInterrupt), open_emulation_session(typed(with_weights(TEXT, w=W))):
        assert os.listdir(scratch)
        raise KeyboardInterrupt


def test_missing_data_is_named(scratch):
    save_external("m.onnx")
    os.remove("w.bin")
    with open_model("m.onnx") as source, pytest.raises(RunError, match="'w'") as raised:
        is_copied(source, scratch)
    assert raised.value.failure.cause is FailureCause.MISSING_DATA
