from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxlint.evaluate.plan.sample_files import read_samples
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.ir.build import build_program
from onnxlint.model.errors import MeasurementInputError
from onnxlint.model.model import open_model
from tests.samples import POINTER, write_text
from tests.support import write

TWO = "float[1] a, float[1] b"


def read(*sources, ports="float[1] a", **choices):
    """Each sample's label, and its first number for each name."""
    write("m.onnx", f"g ({ports}) => (float[1] y) {{ y = Neg(a) }}")
    with open_model("m.onnx") as opened:
        samples = list(read_samples(MeasureRequest(inputs=sources, **choices), build_program(opened)))
    return {
        Path(label).as_posix(): {name: None if each is None else each[0] for name, each in arrays.items()}
        for label, arrays in samples
    }


def data_set(folder, *tensors):
    """A name stands for a tensor that holds its own place in the set."""
    Path(folder).mkdir(parents=True)
    for place, tensor in enumerate(tensors):
        tensor = onnx.numpy_helper.from_array(np.float32([place]), tensor) if isinstance(tensor, str) else tensor
        Path(folder, f"input_{place}.pb").write_bytes(
            tensor if isinstance(tensor, bytes) else tensor.SerializeToString()
        )
    return folder


def test_samples_that_are_asked_for_come_before_the_models_own_and_those_before_its_references():
    assert read() == read(reference=b"bytes") == {}
    np.savez("source.inputs.npz", a=[1])
    assert list(read(reference="source.onnx")) == ["source.inputs.npz"]
    np.savez("m.inputs.npz", a=[2])
    assert list(read(reference="source.onnx")) == ["m.inputs.npz"]
    assert read({"a": [3]}, "source.inputs.npz") == {"<inputs 1>": {"a": 3}, "source.inputs.npz": {"a": 1}}


def test_an_array_that_no_input_asks_for_is_not_read():
    np.savez("s.npz", a=[1], other=None)
    assert read("s.npz") == {"s.npz": {"a": 1, "other": None}}


@pytest.mark.parametrize("ports", ["float[1] a", "float[1] w = {1}, float[1] a", "float[1] a = {1}"])
def test_a_lone_array_is_for_the_one_input_that_has_to_be_fed(ports):
    np.save("s.npy", [1])
    assert read("s.npy", ports=ports) == {"s.npy": {"a": 1}}


@pytest.mark.parametrize(
    ("make", "path", "words"),
    [
        (lambda path: None, "s.npz", "cannot be read: No such file or directory$"),
        (lambda path: write_text(path, "text"), "s.npz", "is no NumPy file"),
        (lambda path: write_text(path, "PK\3\4 and no more"), "s.npz", "is damaged"),
        (lambda path: write_text(path, POINTER), "s.npz", "--skip-pointers"),
        (lambda path: np.savez(path, a=None), "s.npz", "`a` holds pickled objects"),
        (lambda path: np.save(path, [1]), "s.npy", "the model has 2 inputs"),
        (data_set, "set", "holds no input_0.pb"),
        (lambda path: data_set(path, b"\xff"), "set", "is no tensor"),
        (lambda path: data_set(path, onnx.TensorProto(data_location=1)), "set", "its data lies in another file"),
        (lambda path: data_set(path, "typo", "a"), "set", "`typo` is no input's name.* name it `b`"),
    ],
)
def test_what_is_no_sample_is_refused_with_the_reason(make, path, words):
    make(path)
    with pytest.raises(MeasurementInputError, match=words):
        read(path, ports=TWO)


def test_a_pointer_that_is_to_be_skipped_is_left_out():
    write_text("s.npz", POINTER)
    assert read("s.npz", unfetched=("s.npz",)) == {}


def test_a_folder_holds_data_sets_and_numpy_files_among_other_things():
    data_set("all/test_data_set_0", "a"), np.savez("all/one.npz", a=[1])
    write_text("all/._one.npz", "a resource fork"), write_text("all/notes.txt", "text")
    assert read("all") == {"all/one.npz": {"a": 1}, "all/test_data_set_0": {"a": 0}}


@pytest.mark.parametrize(
    ("ports", "names", "expected"),
    [
        (TWO, ("", ""), {"a": 0, "b": 1}),
        (TWO, ("b", "a"), {"a": 1, "b": 0}),
        (TWO, ("b",), {"b": 0}),
        (TWO, ("a",), {"a": 0}),
        (TWO, ("a", "other"), {"a": 0, "b": 1}),
        (TWO, ("other", "a", "b"), {"a": 1, "b": 2}),
        ("float[1] w = {1}, float[1] a", ("",), {"a": 0}),
    ],
)
def test_a_tensor_goes_to_the_input_of_its_name_or_else_of_its_place(ports, names, expected):
    assert read(data_set("set", *names), ports=ports) == {"set": expected}


def test_a_bfloat16_tensor_gives_its_numbers():
    tensor = onnx.TensorProto(dims=[1], data_type=onnx.TensorProto.BFLOAT16, raw_data=b"\xc0\x3f")
    assert read(data_set("set", tensor)) == {"set": {"a": 1.5}}
