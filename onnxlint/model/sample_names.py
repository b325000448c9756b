"""The samples of `m.onnx` are `m.inputs.npz` and `m.inputs.*.npz` beside it."""

import os


def is_sample_name(name: str) -> bool:
    return ".inputs." in name and name.endswith(".npz")


def is_sample_of(sample_name: str, model_name: str) -> bool:
    return sample_name.startswith(f"{os.path.splitext(model_name)[0]}.inputs.") and is_sample_name(sample_name)


def default_sample(model_path: str) -> str:
    return f"{os.path.splitext(model_path)[0]}.inputs.npz"


def samples_beside(model_path: str) -> list[str]:
    folder, model_name = os.path.split(model_path)
    names = sorted(os.listdir(folder or os.curdir))
    return [os.path.join(folder, name) for name in names if is_sample_of(name, model_name)]
