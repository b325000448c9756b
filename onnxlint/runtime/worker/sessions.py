"""In the worker: ONNX Runtime sessions. The parent has turned off its telemetry."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from onnxlint.runtime.failures import FailureCause, RunFailure

# ONNX Runtime has no error type for a failed allocation, so its words are all there is.
_NO_MEMORY = re.compile(r"bad_alloc|bad allocation|Failed to allocate|Cannot allocate memory")
# Outputs are copied to the parent, whose memory has no limit of its own.
_MOST_OUTPUT_BYTES = 1 << 29
_THREADS = 2  # on every machine, since how work is split may change the last bit of a sum
CPU = "CPUExecutionProvider"
_WIDENS_WEIGHTS = "FuseFp16InitializerToFp32NodeTransformer"  # it would hold them all in float32
_open: dict[int, Any] = {}


def load(
    model: bytes, folder: str | None, libraries: Sequence[str], optimize: bool, keeps_weights_narrow: bool = False
) -> RunFailure | None:
    """Load a model in ONNX Runtime, and return why that fails, or None. `folder` is given if weights lie on disk."""
    options = make_session_options(folder, libraries, optimize=optimize)
    if keeps_weights_narrow:
        options.add_session_config_entry("optimization.disable_specified_optimizers", _WIDENS_WEIGHTS)
    try:
        onnxruntime.InferenceSession(model, options, providers=[CPU], enable_fallback=False)
    except Exception as error:  # its error types share no base
        return _failure_from_exception(error, FailureCause.REFUSED)
    return None


def open_emulation(
    key: int,
    model: bytes,
    folder: str | None,
    libraries: Sequence[str],
    is_probed: bool,
    optimize: bool,
    prepacks: bool = False,
    uses_arena: bool = False,
) -> RunFailure | None:
    """Open a session for an emulated model and store it under `key`. `folder` is given if weights lie on disk."""
    # An optimiser drops the Casts that round.
    options = make_session_options(folder, libraries, optimize=optimize, prepacks=prepacks)
    # Each of these holds on to the memory of values that are no longer needed.
    options.enable_mem_pattern = options.enable_mem_reuse = False
    options.enable_cpu_mem_arena = uses_arena
    if folder or is_probed:
        # The default order would widen every weight before the first is used, and take the peaks last.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    return open_and_store_session(key, model, options)


def open_as_shipped(
    key: int, model: bytes, folder: str | None, libraries: Sequence[str], prepacks: bool
) -> RunFailure | None:
    """Open a session with the default optimisations, and store it under `key`."""
    return open_and_store_session(key, model, make_session_options(folder, libraries, optimize=True, prepacks=prepacks))


def open_and_store_session(
    key: int, model: bytes, options: Any, providers: Sequence[str] | None = (CPU,)
) -> RunFailure | None:
    """Load a model, and keep its session under `key`. Returns why that fails, or None.

    If `providers` is None, the execution providers that were added to `options` are used.
    """
    try:
        _open[key] = onnxruntime.InferenceSession(model, options, providers=providers, enable_fallback=False)
    except Exception as error:
        return _failure_from_exception(error, FailureCause.REFUSED)
    return None


def stored_session(key: int) -> Any:
    return _open[key]


def try_library(path: str) -> str | None:
    """Load a library of custom ops. Returns why that fails, or None."""
    try:
        make_session_options(None, [path], optimize=False)
    except Exception as error:
        return shorten_error_message(error)
    return None


def run(
    key: int, feeds: dict[str, Any], outputs: list[str], shrinks_arena: bool = False
) -> list[list[NDArray[Any]]] | RunFailure:
    """Run the session under `key`. Returns each output's arrays: one for a tensor, any number for a container.

    With `shrinks_arena`, the session's memory arena gives back what the run took, for other open sessions to use.
    """
    options = onnxruntime.RunOptions()
    if shrinks_arena:
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    try:
        results = [list(_flatten_to_arrays(result)) for result in _open[key].run(outputs, feeds, options)]
    except Exception as error:
        return _failure_from_exception(error, FailureCause.RUN_FAILED)
    if (size := sum(array.nbytes for arrays in results for array in arrays)) > _MOST_OUTPUT_BYTES:
        return RunFailure(FailureCause.OUT_OF_MEMORY, f"its outputs take {size >> 20:,} MiB")
    return results


def close(key: int) -> None:
    _open.pop(key, None)


def shorten_error_message(error: Exception) -> str:
    message = re.sub(r"^\[ONNXRuntimeError\] : \d+ : |\S*onnxruntime\S*\.(cc|h):\d+ ", "", str(error))
    # What names the C++ function, or a node of the emulation, tells a user nothing.
    message = re.sub(r"(\w+ )?onnxruntime::.* was false\. (?=\S)", "", message)
    message = re.sub(r"onnxruntime::[\w:]+\([^()]*\)( const)? |Name:'' Status Message: ", "", message)
    message = re.sub(r"virtual std::unique_ptr<", "", message)
    message = re.sub(r"(virtual )?\S+ \[ONNXRuntimeError\] : \d+ : \w+ : ", "", message)
    return " ".join(message.split())[:600] or type(error).__name__


def make_session_options(
    folder: str | None, libraries: Sequence[str], *, optimize: bool, prepacks: bool = False
) -> Any:
    """Build ONNX Runtime options for a quiet session on two threads, with these custom-op libraries.

    `folder` holds the model's external weights, if any. Only with `prepacks` are those copied into their kernels'
    layout.
    """
    options = onnxruntime.SessionOptions()
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = _THREADS
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # other models' workers want the cores
    for path in libraries:
        options.register_custom_ops_library(path)
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        # Prepacking would copy every weight. Without it, the memory pattern is planned for the initializers too,
        # which takes time by the square of their number.
        options.add_session_config_entry("session.disable_prepacking", "0" if prepacks else "1")
        options.enable_mem_pattern = False
    return options


def _failure_from_exception(error: Exception, otherwise: FailureCause) -> RunFailure:
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        return RunFailure(FailureCause.OUT_OF_MEMORY, shorten_error_message(error))
    return RunFailure(
        FailureCause.NO_KERNEL if type(error).__name__ == "NotImplemented" else otherwise, shorten_error_message(error)
    )


def _flatten_to_arrays(result: Any) -> Iterator[NDArray[Any]]:
    if isinstance(result, dict):
        yield np.asarray(list(result.values()))
    elif isinstance(result, list) and result and isinstance(result[0], dict):  # ZipMap's rows
        yield np.asarray([number for row in result for number in row.values()])
    elif isinstance(result, list):
        for part in result:
            yield from _flatten_to_arrays(part)
    elif result is not None:  # an empty optional
        yield np.asarray(result)
