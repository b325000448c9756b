"""Find and read the files that hold sample inputs. Nothing is ever unpickled."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from onnxlint.measure.request import SampleSource
from onnxlint.model.errors import MisfitError
from onnxlint.model.sample_names import samples_beside
from onnxlint.model.sniff import HEAD_BYTES, pointer_kind

_DATA_SET = "test_data_set_"
_FORMS = f"an .npz keyed by input name, an .npy for a single input, or a {_DATA_SET}* folder"
_ZIP_MAGIC = b"PK"


class RawSample(NamedTuple):
    label: str
    arrays: Mapping[str | int, Any]  # by the input's name, or else by its position


def read_samples(sources: Sequence[SampleSource], model_path: str | None) -> Iterator[RawSample]:
    """Those that were asked for, or else those beside the model."""
    for number, source in enumerate(sources or (samples_beside(model_path) if model_path else ()), 1):
        if not isinstance(source, str):
            yield RawSample(f"<inputs {number}>", dict(source.items()))
            continue
        try:
            yield from _read_folder(source) if os.path.isdir(source) else [RawSample(source, _read_numpy(source))]
        except OSError as error:
            raise MisfitError(f"the sample {source} cannot be read: {error.strerror or error}") from error


def _read_numpy(path: str) -> dict[str | int, NDArray[Any]]:
    with open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
        if pointer := pointer_kind(head):
            raise MisfitError(f"the sample {path} is {pointer}")
        if not head.startswith((_ZIP_MAGIC, np.lib.format.MAGIC_PREFIX)):
            raise MisfitError(f"the sample {path} is no NumPy file, and pickles are never loaded; give {_FORMS}")
        file.seek(0)
        try:
            loaded = np.load(file, allow_pickle=False)
            return {0: loaded} if isinstance(loaded, np.ndarray) else {name: loaded[name] for name in loaded.files}
        except ValueError as error:
            raise MisfitError(
                f"the sample {path} holds pickled objects, which are never loaded, or is damaged ({error}); "
                "save plain arrays with `numpy.savez(path, name=array)`"
            ) from error
        except (OSError, MemoryError):
            raise
        except Exception as error:  # NumPy passes on whatever its unzipper or Python's parser raises
            raise MisfitError(f"the sample {path} is damaged ({error}); save it again") from error


def _read_folder(path: str) -> list[RawSample]:
    """One data set, or a folder of them."""
    names = sorted(os.listdir(path))
    folders = [path] if "input_0.pb" in names else [os.path.join(path, n) for n in names if n.startswith(_DATA_SET)]
    if not folders:
        raise MisfitError(f"the folder {path} holds neither input_0.pb nor {_DATA_SET}* folders; give {_FORMS}")
    return [RawSample(folder, _read_data_set(folder)) for folder in folders]


def _read_data_set(folder: str) -> dict[str | int, NDArray[Any]]:
    import onnx

    arrays: dict[str | int, NDArray[Any]] = {}
    position = 0
    while os.path.exists(path := os.path.join(folder, f"input_{position}.pb")):
        with open(path, "rb") as file:
            data = file.read()
        try:
            tensor = onnx.TensorProto.FromString(data)
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                raise ValueError("its data lies in another file")
            arrays[position] = onnx.numpy_helper.to_array(tensor)
        except (DecodeError, ValueError, TypeError, KeyError) as error:
            raise MisfitError(f"the sample {path} is no tensor ({error})") from error
        if tensor.name:
            arrays[tensor.name] = arrays[position]
        position += 1
    return arrays
