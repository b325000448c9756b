"""Run a model on ONNX Runtime's WebGPU provider: `on_webgpu.py MODEL INPUTS.npz OUTPUTS.npz`.

It saves the first output twice: with graph optimisation off, and with the default.
This runs in the runtime's own environment, so it imports nothing of the project.
"""

import sys

import numpy as np
import onnxruntime
import onnxruntime_ep_webgpu

PROVIDER = "WebGpuExecutionProvider"
LEVELS = (onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL)


def run(model: str, inputs: str, level: onnxruntime.GraphOptimizationLevel) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.add_provider_for_devices([d for d in onnxruntime.get_ep_devices() if d.ep_name == PROVIDER][:1], {})
    session = onnxruntime.InferenceSession(model, options, enable_fallback=0)
    if PROVIDER not in session.get_providers():
        raise SystemExit("there is no WebGPU device")
    return session.run(None, dict(np.load(inputs)))[0]


def main(model: str, inputs: str, outputs: str) -> None:
    onnxruntime.set_default_logger_severity(3)
    onnxruntime.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
    np.savez(outputs, *(run(model, inputs, level) for level in LEVELS))


if __name__ == "__main__":
    main(*sys.argv[1:])
