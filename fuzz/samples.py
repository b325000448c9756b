"""Sample files for a fuzzed model: most fit it, and the others are wrong in the ways that users' files are."""

import shutil
from pathlib import Path
from random import Random

import numpy as np
import onnx
from google.protobuf.message import DecodeError

_LONGEST_AXIS, _MOST_AXES = 64, 3
_SCALES = (1, 1, 300, 60_000, 1e-6, 0, np.nan)
_ODD_ARRAYS = (np.array(["text"]), np.array([None]), np.zeros(2, "i4,f4"), np.zeros(0), np.ones((2, 3), complex))


def write_sample(data: bytes, folder: Path, random: Random) -> Path:
    """An `.npz`, an `.npy` or a data set's folder for the model in `data`."""
    arrays = {value.name: _array(value, random) for value in _inputs(data) if random.random() < 0.95}
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    form = random.choice(("npz", "npz", "npy", "pb"))
    if form == "npz":
        # A name from a fuzzed model may be no name for a file in an archive.
        np.savez(path := folder / "sample.npz", **{name: a for name, a in arrays.items() if _is_plain(name)})
    elif form == "npy":
        np.save(path := folder / "sample.npy", next(iter(arrays.values()), np.zeros(2)))
    else:
        path = folder
        for position, array in enumerate(array for array in arrays.values() if array.dtype.kind in "fc"):
            (folder / f"input_{position}.pb").write_bytes(onnx.numpy_helper.from_array(array).SerializeToString())
    if random.random() < 0.3 and (files := sorted(folder.iterdir())):
        damage(random.choice(files), random)
    return path


def _inputs(data: bytes) -> list[onnx.ValueInfoProto]:
    try:
        return list(onnx.ModelProto.FromString(data).graph.input)
    except DecodeError:
        return []


def _is_plain(name: str | bytes) -> bool:
    return isinstance(name, str) and name.isidentifier() and name not in ("file", "allow_pickle")


def _array(value: onnx.ValueInfoProto, random: Random) -> np.ndarray:
    if random.random() < 0.05:
        return random.choice(_ODD_ARRAYS)
    shape = [min(max(dim.dim_value, 0) or 2, _LONGEST_AXIS) for dim in value.type.tensor_type.shape.dim[:_MOST_AXES]]
    return np.asarray(
        np.random.default_rng(random.getrandbits(32)).integers(0, 4, shape) * float(random.choice(_SCALES))
    )


def damage(path: Path, random: Random) -> None:
    data = bytearray(path.read_bytes())
    for _ in range(random.randint(1, 4)):
        data[random.randrange(len(data))] = random.choice((0, 255, ord("9"), random.getrandbits(8)))
    path.write_bytes(data[: random.randrange(len(data))] if random.random() < 0.2 else data)
