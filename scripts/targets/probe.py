"""Answer questions about one provider of the installed ONNX Runtime, a line of JSON for each. See `oracle.py`.

This runs in the runtime's own environment, so it imports nothing of the project.
"""

import base64
import json
import os
import sys
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime.capi import _pybind_state as internals

CPU, WEBGPU = "CPUExecutionProvider", "WebGpuExecutionProvider"


def describe(provider: str) -> dict:
    version = f"ONNX Runtime {onnxruntime.__version__}"
    if provider == WEBGPU:
        from importlib import metadata

        version += f" with WebGPU provider {metadata.version('onnxruntime-ep-webgpu')}"
        kernels = internals.get_registered_ep_kernel_defs(provider)
    else:
        kernels = [kernel for kernel in internals.get_all_opkernel_def() if kernel.provider == provider]
    return {
        "version": version,
        "operators": sorted({(schema.domain, schema.name) for schema in internals.get_all_operator_schema()}),
        "kernels": [(k.domain, k.op_name, *k.version_range, k.type_constraints) for k in kernels],
    }


def open_session(provider: str, model: bytes, optimize: bool, saved: str = "") -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = saved
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if provider != WEBGPU:
        return onnxruntime.InferenceSession(model, options, providers=[provider], enable_fallback=0)
    options.add_provider_for_devices([d for d in onnxruntime.get_ep_devices() if d.ep_name == provider][:1], {})
    return onnxruntime.InferenceSession(model, options, enable_fallback=0)


def as_placed(provider: str, model: bytes) -> dict:
    """The model after inlining, with the nodes that copy between providers."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "placed.onnx")
        open_session(provider, model, False, str(path))
        return {"model": base64.b64encode(path.read_bytes()).decode()}


def load(provider: str, request: dict) -> dict:
    try:
        session = open_session(provider, base64.b64decode(request["model"]), request["optimize"])
    except Exception as error:  # its error types share no base
        return {"load_error": str(error)}
    parts = session.get_provider_graph_assignment_info()
    answer = {"nodes": [(n.name, n.op_type, part.ep_name == provider) for part in parts for n in part.get_nodes()]}
    if request["run"]:
        try:
            session.run_with_ort_values(None, {})  # `run` cannot return the types that NumPy lacks
        except Exception as error:
            answer["run_error"] = str(error)
    return answer


def serve(provider: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the runtime prints too
    onnxruntime.set_default_logger_severity(4)
    if provider == WEBGPU:
        import onnxruntime_ep_webgpu

        onnxruntime.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
    for line in sys.stdin:
        request = json.loads(line)
        if "place" in request:
            answer = as_placed(provider, base64.b64decode(request["place"]))
        else:
            answer = load(provider, request) if request else describe(provider)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
