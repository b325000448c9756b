"""Find and read the files that hold sample inputs. Nothing is ever unpickled."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from onnxlint.evaluate.request import MeasureRequest
from onnxlint.ir.graph import Program, Value
from onnxlint.model.errors import MeasurementInputError
from onnxlint.model.sample_names import first_model_sample_paths_found
from onnxlint.model.sniff import HEAD_BYTES, why_unfetched

_DATA_SET = "test_data_set_"
_FORMS = f"an .npz keyed by input name, an .npy for a single input, or a {_DATA_SET}* folder"
_ZIP_MAGIC = b"PK"


class RawSample(NamedTuple):
    """A sample as it was read, before it is checked against the model's inputs."""

    label: str
    arrays: Mapping[str, Any]  # by the input's name


def read_samples(request: MeasureRequest, program: Program) -> Iterator[RawSample]:
    """Read the sample inputs that the request names.

    If it names none, read the sample files next to the model, or else those next to its reference model.
    """
    paths = (path for path in (program.model.path, request.reference) if isinstance(path, str))
    for number, source in enumerate(request.inputs or first_model_sample_paths_found(paths, request.untracked), 1):
        if not isinstance(source, str):
            yield RawSample(f"<inputs {number}>", dict(source.items()))
        elif source not in request.unfetched:
            try:
                yield from (_read_sample_folder if os.path.isdir(source) else _read_numpy_sample_file)(
                    source, program.main.inputs
                )
            except OSError as error:
                raise MeasurementInputError(f"the sample {source} cannot be read: {error.strerror or error}") from error


def _read_numpy_sample_file(path: str, inputs: Sequence[Value]) -> list[RawSample]:
    _reject_unfetched_pointer(path)
    with open(path, "rb") as file:
        if not file.read(HEAD_BYTES).startswith((_ZIP_MAGIC, np.lib.format.MAGIC_PREFIX)):
            raise MeasurementInputError(
                f"the sample {path} is no NumPy file, and pickles are never loaded; give {_FORMS}"
            )
        file.seek(0)
        with _translate_numpy_errors(f"the sample {path}"):
            loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return [RawSample(path, {_sole_input_name(path, inputs): loaded})]
        # An array that no input asks for is never read, so it may be anything, as a tokenizer's None is.
        arrays, names = dict.fromkeys(loaded.files), {value.name for value in inputs}
        for name in filter(names.__contains__, loaded.files):
            with _translate_numpy_errors(f"in the sample {path}, `{name}`"):
                arrays[name] = loaded[name]
        return [RawSample(path, arrays)]


def _reject_unfetched_pointer(path: str) -> None:
    if pointer := why_unfetched(path):
        raise MeasurementInputError(f"the sample {path} is {pointer}; --skip-pointers measures without it")


def _sole_input_name(path: str, inputs: Sequence[Value]) -> str:
    fed = [value for value in inputs if not value.stored_type] or inputs
    if len(fed) != 1:
        raise MeasurementInputError(
            f"the sample {path} is one array, and the model has {len(fed)} inputs; give {_FORMS}"
        )
    return fed[0].name


@contextmanager
def _translate_numpy_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise MeasurementInputError(
            f"{subject} holds pickled objects, such as None, which are never loaded, or is damaged ({error}); "
            "save plain arrays with `numpy.savez(path, name=array)`"
        ) from error
    except (OSError, MemoryError):
        raise
    except Exception as error:  # NumPy passes on whatever its unzipper or Python's parser raises
        raise MeasurementInputError(f"{subject} is damaged ({error}); save it again") from error


def _read_sample_folder(path: str, inputs: Sequence[Value]) -> list[RawSample]:
    """Read one of ONNX's test data sets, or a folder of such sets and of NumPy files."""
    names = sorted(os.listdir(path))
    if "input_0.pb" in names:
        return [RawSample(path, _match_tensors_to_inputs(path, _read_onnx_test_data_set(path), inputs))]
    samples = []
    for name in names:
        if name.startswith(_DATA_SET):
            samples += _read_sample_folder(os.path.join(path, name), inputs)
        elif name.lower().endswith((".npz", ".npy")) and not name.startswith("."):
            samples += _read_numpy_sample_file(os.path.join(path, name), inputs)
    if not samples:
        raise MeasurementInputError(
            f"the folder {path} holds no input_0.pb, {_DATA_SET}* folder or .npz; give {_FORMS}"
        )
    return samples


def _read_onnx_test_data_set(folder: str) -> list[tuple[str, NDArray[Any]]]:
    """Read a folder's `input_N.pb` files in order, as (name, array) pairs. A name may be empty."""
    tensors: list[tuple[str, NDArray[Any]]] = []
    while os.path.exists(path := os.path.join(folder, f"input_{len(tensors)}.pb")):
        _reject_unfetched_pointer(path)
        with open(path, "rb") as file:
            data = file.read()
        try:
            tensors.append(_parse_tensor(data))
        except (DecodeError, ValueError, TypeError, KeyError) as error:
            raise MeasurementInputError(f"the sample {path} is no tensor ({error})") from error
    return tensors


def _parse_tensor(data: bytes) -> tuple[str, NDArray[Any]]:
    import onnx

    tensor = onnx.TensorProto.FromString(data)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("its data lies in another file")
    if tensor.data_type != onnx.TensorProto.BFLOAT16:
        return tensor.name, onnx.numpy_helper.to_array(tensor)
    tensor.data_type = onnx.TensorProto.UINT16  # onnx 1.18 gives the bits as if they were the numbers
    return tensor.name, np.array(onnx.numpy_helper.to_array(tensor).astype(np.uint32) << 16, np.uint32).view(np.float32)


def _match_tensors_to_inputs(
    folder: str, tensors: list[tuple[str, NDArray[Any]]], inputs: Sequence[Value]
) -> dict[str, Any]:
    """Map the model's input names to the (name, array) pairs of a test data set.

    A tensor goes to the input with the same name, or else to the input at the same position. Raises
    `MeasurementInputError` if that input is already given while another is missing.
    """
    names, fed = {value.name for value in inputs}, [value.name for value in inputs if not value.stored_type]
    arrays = {name: array for name, array in tensors if name in names}
    for (name, array), place in zip(tensors, fed, strict=False):
        if name not in names and place in arrays and not arrays.keys() >= set(fed):
            lacking = next(other for other in fed if other not in arrays)
            raise MeasurementInputError(
                f"in the sample {folder}, {f'`{name}`' if name else 'a tensor with no name'} is no input's name, "
                f"and `{place}`, whose place it has, is given too; name it `{lacking}` if that is meant"
            )
        if name not in names:
            arrays.setdefault(place, array)
    return arrays
