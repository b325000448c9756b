"""In the worker: ONNX Runtime sessions. The parent has turned off its telemetry."""

import re
from typing import Any

import onnxruntime


def session(model: bytes, folder: str | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_prepacking", "1")  # it would read every weight
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load(model: bytes, folder: str) -> str | None:
    try:
        session(model, folder)
    except Exception as error:  # its error types share no base
        return brief(error)
    return None


def brief(error: Exception) -> str:
    message = re.sub(r"^\[ONNXRuntimeError\] : \d+ : |\S*onnxruntime\S*\.(cc|h):\d+ ", "", str(error))
    return " ".join(message.split())[:600] or type(error).__name__
