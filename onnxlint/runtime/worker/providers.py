"""In the worker: sessions on an execution provider other than the CPU's."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

import onnxruntime

from onnxlint.analysis.targets.registry import PROVIDERS
from onnxlint.model.dtypes import set_type_proto
from onnxlint.model.proto import ModelProto
from onnxlint.runtime.failures import FailureCause, RunFailure
from onnxlint.runtime.worker import sessions

_TRIAL = -1  # the key of a session that only shows whether the provider starts


def try_provider(name: str) -> str | None:
    """Start the execution provider on a minimal model. Returns why that fails, or None."""
    if not hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info"):
        return f"ONNX Runtime {onnxruntime.__version__} does not tell which nodes a provider takes; upgrade it"
    try:
        if not _register_plugin_and_get_devices(name) and PROVIDERS[name] not in onnxruntime.get_available_providers():
            return f"ONNX Runtime {onnxruntime.__version__}, as installed here, has no {PROVIDERS[name]}"
    except Exception as error:  # from a plugin's own code
        return sessions.shorten_error_message(error)
    failure = open_on(_TRIAL, _minimal_model_bytes(), None, (), name)  # only a session shows that a driver is missing
    sessions.close(_TRIAL)
    return failure.detail if failure else None


def _minimal_model_bytes() -> bytes:
    model = ModelProto(ir_version=8)
    model.opset_import.add(version=13)
    model.graph.node.add(op_type="Relu", input=["x"], output=["y"])
    for port in (model.graph.input.add(name="x"), model.graph.output.add(name="y")):
        set_type_proto(port.type, "float32")
        port.type.tensor_type.shape.dim.add(dim_value=1)
    return model.SerializeToString()


def open_on(
    key: int, model: bytes, folder: str | None, libraries: Sequence[str], name: str, optimize: bool = True
) -> RunFailure | None:
    """Open a session on the execution provider `name` and store it under `key`. Returns any failure, or None.

    Nodes that the provider cannot run are left to the CPU.
    """
    options = sessions.make_session_options(folder, libraries, optimize=optimize)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_session_config_entry("session.disable_prepacking", "0")  # a provider may copy its weights there
    if devices := _register_plugin_and_get_devices(name):
        options.add_provider_for_devices(devices[:1], {})
    providers = None if devices else [PROVIDERS[name], sessions.CPU]
    if failure := sessions.open_and_store_session(key, model, options, providers):
        return failure
    if PROVIDERS[name] not in sessions.stored_session(key).get_providers():  # it only logs that a driver is missing
        return RunFailure(FailureCause.UNAVAILABLE, f"{PROVIDERS[name]} does not start")
    return None


def node_counts(key: int, name: str) -> tuple[int, int]:
    """Return how many nodes of the optimised graph run on the provider `name`, and how many there are in all."""
    parts = sessions.stored_session(key).get_provider_graph_assignment_info()
    taken = sum(len(part.get_nodes()) for part in parts if part.ep_name == PROVIDERS[name])
    return taken, sum(len(part.get_nodes()) for part in parts)


@cache
def _register_plugin_and_get_devices(name: str) -> list[Any]:
    """Register a provider that comes as a plugin, such as onnxruntime-ep-webgpu, and return its devices, if any."""
    try:
        plugin = import_module(f"onnxruntime_ep_{name}")
    except ModuleNotFoundError:
        return []
    onnxruntime.register_execution_provider_library(name, plugin.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDERS[name]]
