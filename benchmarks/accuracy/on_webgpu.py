"""Run a model on ONNX Runtime's WebGPU provider: `on_webgpu.py MODEL OPTIMIZED [INPUTS.npz OUTPUTS.npz]`.

It saves the graph that the optimiser makes, and the first output twice: with graph optimisation off, and on.
This runs in the runtime's own environment, so it imports nothing of the project.
"""

import sys

import numpy as np
import onnxruntime
import onnxruntime_ep_webgpu

PROVIDER = "WebGpuExecutionProvider"
LEVELS = (onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL)


def load(model: str, level: onnxruntime.GraphOptimizationLevel, optimized: str = "") -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, optimized
    options.add_provider_for_devices([d for d in onnxruntime.get_ep_devices() if d.ep_name == PROVIDER][:1], {})
    session = onnxruntime.InferenceSession(model, options, enable_fallback=0)
    if PROVIDER not in session.get_providers():
        raise SystemExit("there is no WebGPU device")
    return session


def main(model: str, optimized: str, inputs: str = "", outputs: str = "") -> None:
    onnxruntime.set_default_logger_severity(3)
    onnxruntime.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
    if optimized:
        load(model, LEVELS[-1], optimized)
    if inputs:
        np.savez(outputs, *(load(model, level).run(None, dict(np.load(inputs)))[0] for level in LEVELS))


if __name__ == "__main__":
    main(*sys.argv[1:])
