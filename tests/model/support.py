"""What the tests of files share."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxlint.model.wire import encode_field_header
from onnxlint.runtime.checks import write_sparse_zeros_file
from tests.support import CLEAN, model, onnxlint_json, write

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"ab" * 32 + b"\nsize 12345\n"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, modes or limits")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def error_of(path, *arguments):
    """The message for a file that is refused."""
    outcome = onnxlint_json(*arguments, path)
    assert outcome.status == 2, outcome.out
    (file,) = outcome.files
    assert "bug" not in file["error"]
    return file["error"]


def findings_of(path, *arguments):
    (file,) = onnxlint_json(*arguments, path).files
    assert file["error"] is None
    return file["findings"]


def rules_of(path, *arguments):
    return [finding["rule"] for finding in findings_of(path, *arguments)]


def put(path, data):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def link(path, target):
    """A relative symbolic link, as caches make them."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.symlink_to(os.path.relpath(target, path.parent))
    except OSError:
        pytest.skip("symbolic links need a privilege here")
    if not path.is_symlink():  # Wine says that it has made one
        pytest.skip("needs symbolic links")
    return path


def git(*arguments):
    try:
        subprocess.run(["git", *arguments], check=True, capture_output=True)
    except FileNotFoundError:
        pytest.skip("needs git")


def move_outside(tensor, location, **keys):
    """Make a tensor external, and return the bytes that its data file should hold."""
    data = onnx.numpy_helper.to_array(tensor).tobytes()
    for field in ("raw_data", "float_data", "double_data", "int64_data"):
        tensor.ClearField(field)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **keys}.items():
        tensor.external_data.add(key=key, value=str(value))
    return data


def write_external(path, location, text=CLEAN, **keys):
    """Save a model whose first initializer is external, and return that tensor's bytes."""
    proto = model(text)
    data = move_outside(proto.graph.initializer[0], location, **keys)
    write(path, proto)
    return data


def with_weights(text, size):
    """The model with `size` bytes of weights that nothing uses."""
    proto = model(text)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(size // 4, dtype=np.float32), "weights"))
    return proto


def write_sparse_file(path, text, size):
    """A model of exactly `size` bytes, nearly all of them a hole in the file."""
    start = model(text).SerializeToString()

    def lead_in(elements):
        tensor = onnx.TensorProto(name="weights", data_type=2, dims=[elements]).SerializeToString()
        tensor += encode_field_header(9, elements)
        initializer = encode_field_header(5, len(tensor) + elements) + tensor
        return start + encode_field_header(7, len(initializer) + elements) + initializer

    write_sparse_zeros_file(str(path), size)
    with open(path, "r+b") as file:
        file.write(lead_in(size - len(lead_in(size))))


def bound_by_permissions():
    """Options for `subprocess.run` under which root, too, obeys a file's mode."""
    if os.name != "posix":
        pytest.skip("needs POSIX modes")
    if os.geteuid() != 0:
        return {}
    if sys.platform != "linux":
        pytest.skip("root ignores modes")
    prctl, drop_capability, overrides = ctypes.CDLL(None).prctl, 24, (1, 2)

    def give_up_overrides():
        for capability in overrides:
            prctl(drop_capability, capability, 0, 0, 0)

    probe = [sys.executable, "-S", "-c", "import os; os.mkdir('shut', 0); os.listdir('shut')"]
    is_bound = subprocess.run(probe, preexec_fn=give_up_overrides, capture_output=True, check=False).returncode
    os.rmdir("shut")
    if not is_bound:
        pytest.skip("root cannot give up its privileges here")
    return {"preexec_fn": give_up_overrides}


def limited(resource_name, amount):
    """Options for `subprocess.run` that set a resource limit."""
    resource = pytest.importorskip("resource")
    return {"preexec_fn": lambda: resource.setrlimit(getattr(resource, resource_name), (amount, amount))}
