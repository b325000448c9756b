"""The targets by name. Importing this module loads none of them."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxlint.targets.target import Target

NAMES = ("ort-cpu", "ort-cuda", "ort-webgpu", "ort-web", "tensorrt")


@cache
def load(name: str) -> "Target":
    """Raises KeyError for a name that is not in NAMES."""
    from onnxlint.targets import tables

    if name not in NAMES:
        raise KeyError(name)
    if name == "tensorrt":
        from onnxlint.targets.tensorrt import TensorRT

        return TensorRT(tables.read(name))
    from onnxlint.targets.ort import OnnxRuntime

    table = tables.read(name)
    return OnnxRuntime(table, tables.read(table["fallback"]) if table["fallback"] else None)
