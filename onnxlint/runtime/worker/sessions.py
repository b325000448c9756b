"""In the worker: ONNX Runtime sessions. The parent has turned off its telemetry."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from onnxlint.runtime.failures import Cause, Failure

# ONNX Runtime has no error type for a failed allocation, so its words are all there is.
_NO_MEMORY = re.compile(r"bad_alloc|bad allocation|Failed to allocate|Cannot allocate memory")
# Outputs are copied to the parent, whose memory has no limit of its own.
_MOST_OUTPUT_BYTES = 1 << 29
CPU = "CPUExecutionProvider"
_WIDENS_WEIGHTS = "FuseFp16InitializerToFp32NodeTransformer"  # it would hold them all in float32
_open: dict[int, Any] = {}


def load(
    model: bytes, folder: str | None, libraries: Sequence[str], optimize: bool, keeps_weights_narrow: bool = False
) -> Failure | None:
    """`folder` is given if weights lie on disk."""
    options = options_for(folder, libraries, optimize=optimize)
    if keeps_weights_narrow:
        options.add_session_config_entry("optimization.disable_specified_optimizers", _WIDENS_WEIGHTS)
    try:
        onnxruntime.InferenceSession(model, options, providers=[CPU], enable_fallback=False)
    except Exception as error:  # its error types share no base
        return _failure(error, Cause.REFUSED)
    return None


def open_emulation(
    key: int,
    model: bytes,
    folder: str | None,
    libraries: Sequence[str],
    is_probed: bool,
    optimize: bool,
    prepacks: bool = False,
) -> Failure | None:
    """Keep a session under `key`. `folder` is given if weights lie on disk."""
    # An optimiser drops the Casts that round.
    options = options_for(folder, libraries, optimize=optimize, prepacks=prepacks)
    # Each of these holds on to the memory of values that are no longer needed.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = options.enable_mem_reuse = False
    if folder or is_probed:
        # The default order would widen every weight before the first is used, and take the peaks last.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    return keep(key, model, options)


def open_as_shipped(
    key: int, model: bytes, folder: str | None, libraries: Sequence[str], prepacks: bool
) -> Failure | None:
    """Keep a session with the default optimisations under `key`."""
    return keep(key, model, options_for(folder, libraries, optimize=True, prepacks=prepacks))


def keep(key: int, model: bytes, options: Any, providers: Sequence[str] | None = (CPU,)) -> Failure | None:
    """Load a model, and keep its session under `key`. With no `providers`, those in the options count."""
    try:
        _open[key] = onnxruntime.InferenceSession(model, options, providers=providers, enable_fallback=False)
    except Exception as error:
        return _failure(error, Cause.REFUSED)
    return None


def kept(key: int) -> Any:
    return _open[key]


def try_library(path: str) -> str | None:
    """Why a library of custom ops does not load, if it does not."""
    try:
        options_for(None, [path], optimize=False)
    except Exception as error:
        return brief(error)
    return None


def run(key: int, feeds: dict[str, Any], outputs: list[str]) -> list[list[NDArray[Any]]] | Failure:
    """The arrays that each output holds: one for a tensor, any number for a container."""
    try:
        results = [list(_arrays(result)) for result in _open[key].run(outputs, feeds)]
    except Exception as error:
        return _failure(error, Cause.RUN_FAILED)
    if (size := sum(array.nbytes for arrays in results for array in arrays)) > _MOST_OUTPUT_BYTES:
        return Failure(Cause.OUT_OF_MEMORY, f"its outputs take {size >> 20:,} MiB")
    return results


def close(key: int) -> None:
    _open.pop(key, None)


def brief(error: Exception) -> str:
    message = re.sub(r"^\[ONNXRuntimeError\] : \d+ : |\S*onnxruntime\S*\.(cc|h):\d+ ", "", str(error))
    # What names the C++ function, or a node of the emulation, tells a user nothing.
    message = re.sub(r"(\w+ )?onnxruntime::.* was false\. (?=\S)", "", message)
    message = re.sub(r"onnxruntime::[\w:]+\([^()]*\)( const)? |Name:'' Status Message: ", "", message)
    message = re.sub(r"virtual std::unique_ptr<", "", message)
    message = re.sub(r"(virtual )?\S+ \[ONNXRuntimeError\] : \d+ : \w+ : ", "", message)
    return " ".join(message.split())[:600] or type(error).__name__


def options_for(folder: str | None, libraries: Sequence[str], *, optimize: bool, prepacks: bool = False) -> Any:
    """Weights that lie in a `folder` are only copied into the layout of their kernels if it `prepacks`."""
    options = onnxruntime.SessionOptions()
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    for path in libraries:
        options.register_custom_ops_library(path)
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        # Prepacking would copy every weight. Without it, the memory pattern is planned for the initializers too,
        # which takes time by the square of their number.
        options.add_session_config_entry("session.disable_prepacking", "0" if prepacks else "1")
        options.enable_mem_pattern = False
    return options


def _failure(error: Exception, otherwise: Cause) -> Failure:
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        return Failure(Cause.OUT_OF_MEMORY, brief(error))
    return Failure(Cause.NO_KERNEL if type(error).__name__ == "NotImplemented" else otherwise, brief(error))


def _arrays(result: Any) -> Iterator[NDArray[Any]]:
    if isinstance(result, dict):
        yield np.asarray(list(result.values()))
    elif isinstance(result, list) and result and isinstance(result[0], dict):  # ZipMap's rows
        yield np.asarray([number for row in result for number in row.values()])
    elif isinstance(result, list):
        for part in result:
            yield from _arrays(part)
    elif result is not None:  # an empty optional
        yield np.asarray(result)
