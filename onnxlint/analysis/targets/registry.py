"""The targets by name. Importing this module loads none of them."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxlint.analysis.targets.target import Target

NAMES = ("ort-cpu", "ort-cuda", "ort-webgpu", "ort-web", "tensorrt")
# The execution providers that `--provider` takes, with ONNX Runtime's own names for them.
PROVIDERS = {
    "webgpu": "WebGpuExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "coreml": "CoreMLExecutionProvider",
    "directml": "DmlExecutionProvider",
    "openvino": "OpenVINOExecutionProvider",
}
ANY_RUNTIME = "opset"  # as in `opset@15`, which bounds the opset and says nothing of kernels


def strip_target_version(target: str) -> str:
    """A target's name without its version: `ort-cpu` for `ort-cpu@1.17`."""
    return target.partition("@")[0]


def distinct_runtime_names(targets: Iterable[str]) -> tuple[str, ...]:
    """The runtimes that these targets name, each once and without its version."""
    return tuple(dict.fromkeys(name for name in map(strip_target_version, targets) if name != ANY_RUNTIME))


def targets_with_version_limits(targets: Sequence[str]) -> tuple[str, ...]:
    """The targets that limit a model's opset and IR version, such as `ort-cpu@1.17` or `opset@15`.

    An ONNX Runtime target that is named only without a version is included too, and stands for the newest known
    release.
    """
    versioned = [name for name in targets if name != strip_target_version(name)]
    bounded = set(map(strip_target_version, versioned))
    return (
        *versioned,
        *(name for name in distinct_runtime_names(targets) if name.startswith("ort-") and name not in bounded),
    )


@cache
def load(name: str) -> "Target":
    """Load a target from its stored table. Raises KeyError for a name that is not in NAMES."""
    from onnxlint.analysis.targets import tables

    if name not in NAMES:
        raise KeyError(name)
    if name == "tensorrt":
        from onnxlint.analysis.targets.tensorrt import TensorRT

        return TensorRT(tables.read_table(name))
    from onnxlint.analysis.targets.ort import OnnxRuntimeTarget

    table = tables.read_table(name)
    return OnnxRuntimeTarget(table, tables.read_table(table["fallback"]) if table["fallback"] else None)
