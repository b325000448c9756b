"""Worker tasks that need the onnx package: opset conversion and shape inference."""

import onnx

from onnxlint.ir.declarations import Dims, declared_dims
from onnxlint.runtime.failures import FailureCause, RunFailure


def upgrade(model: bytes, opset: int) -> bytes | RunFailure:
    """Convert a serialised model to a newer opset. Returns the new bytes, or a `RunFailure` if that fails."""
    try:
        converted = onnx.version_converter.convert_version(onnx.load_from_string(model), opset)
    except Exception as error:  # its error types share no base
        return RunFailure(FailureCause.NO_KERNEL, f"its opset is too old: {' '.join(str(error).split())[-200:]}")
    return bytes(converted.SerializeToString())


def inferred_dims(model: bytes, names: list[str]) -> list[Dims | None]:
    """The dimensions that onnx's shape inference gives each of the named values, or None where it gives none."""
    try:
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    except Exception:
        return [None] * len(names)
    entries = (*graph.input, *graph.value_info, *graph.output)
    found = {entry.name: dims for entry in entries if (dims := declared_dims(entry)) is not None}
    return [found.get(name) for name in names]
