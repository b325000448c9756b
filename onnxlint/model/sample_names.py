"""Recognise sample files by name: those of `m.onnx` are `m.inputs.npz` and `m.inputs.*.npz` in the same folder.

Names that plainly mean the same count too, as `m.input.npy` does, so that no sample goes unused for its spelling.
"""

import os
import re
from collections.abc import Iterable

from onnxlint.model.sniff import DVC_SUFFIX

_ENDING = r"(\.onnx)?\.inputs?(\..*)?\.np[yz]"


def is_sample_file_name(name: str) -> bool:
    return re.fullmatch(f"(?is).+{_ENDING}", name) is not None


def is_sample_file_of_model(sample_name: str, model_name: str) -> bool:
    return re.fullmatch(f"(?is){re.escape(os.path.splitext(model_name)[0])}{_ENDING}", sample_name) is not None


def default_sample_path(model_path: str) -> str:
    return f"{os.path.splitext(model_path)[0]}.inputs.npz"


def sample_paths_of_model(model_path: str) -> list[str]:
    """The paths of this model's sample input files, such as `m.inputs.npz` beside `m.onnx`.

    Those that DVC tracks and has not fetched are included.
    """
    folder, model_name = os.path.split(model_path)
    listed = os.listdir(folder or os.curdir) if os.path.isdir(folder or os.curdir) else []
    names = sorted({name.removesuffix(DVC_SUFFIX) for name in listed})
    return [os.path.join(folder, name) for name in names if is_sample_file_of_model(name, model_name)]


def first_model_sample_paths_found(model_paths: Iterable[str], left_out: Iterable[str]) -> list[str]:
    """The paths of the sample input files of the first model in `model_paths` that has any.

    Sample files whose paths are in `left_out` are ignored.
    """
    unwanted = set(map(os.path.abspath, left_out))
    found = (
        [each for each in sample_paths_of_model(path) if os.path.abspath(each) not in unwanted] for path in model_paths
    )
    return next(filter(None, found), [])
