"""In the worker: compare a model's outputs before and after a repair.

It takes two calls, so that the parent knows which model was running if the worker stops.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from onnxlint.runtime.feeds import seeded_feeds
from onnxlint.runtime.region import Types, changed_regions
from onnxlint.runtime.sessions import brief, session

# Relative to an output's largest value, by the narrowest float in the repaired model.
_TOLERANCES = (("bfloat16", 5e-2), ("float16", 1e-2))
_FLOAT32_TOLERANCE = 1e-4
_REFERENCE_ELEMENTS = 1 << 16  # the reference evaluator is slow
Feeds = dict[str, NDArray[Any]]
Runner = Callable[[onnx.ModelProto, Feeds], Any]


class _Trial(NamedTuple):
    scope: str
    tolerance: float
    runs: list[tuple[Runner, onnx.ModelProto, Feeds, Any]]  # how to run what, and the original's outputs


_trials: list[_Trial] = []


def run_original(before: bytes, after: bytes, types: tuple[Types, Types], whole: bool) -> bool:
    """Whether the original runs on seeded inputs, and gives the same outputs each time."""
    old, new = onnx.load_from_string(before), onnx.load_from_string(after)
    tolerance = next((t for name, t in _TOLERANCES if name in types[1].values()), _FLOAT32_TOLERANCE)
    runs = [_first_run(_in_runtime, old, new)] if whole else []
    if whole and not runs[0]:
        return False
    with suppress(Exception):  # a region that cannot be cut out is not compared
        old, new = changed_regions(old, new, types)
        if not whole:
            runs.append(_first_run(_in_runtime, old, new))
        # ONNX Runtime computes float16 in float32 on the CPU, and so hides overflow.
        if tolerance > _FLOAT32_TOLERANCE and runs[0] and old.ByteSize() < 1 << 20:
            runs.append(_first_run(_in_reference, old, new))
    _trials[:] = [_Trial("the model" if whole else "the changed region", tolerance, [run for run in runs if run])]
    return bool(_trials[0].runs)


def _first_run(
    runner: Runner, old: onnx.ModelProto, new: onnx.ModelProto
) -> tuple[Runner, onnx.ModelProto, Feeds, Any] | None:
    for open_size in (3, 1) if old.graph.output else ():
        with suppress(Exception):  # the inputs were a wrong guess
            feeds = seeded_feeds(old.graph, open_size)
            outputs = runner(old, feeds)
            if _difference(outputs, runner(old, feeds), 0.0)[1]:
                return runner, new, feeds, outputs
    return None


def run_repaired() -> tuple[str, float, bool, str | None]:
    trial, largest, agrees = _trials.pop(), 0.0, True
    for runner, model, feeds, expected in trial.runs:
        try:
            difference, close, broken = _difference(expected, runner(model, feeds), trial.tolerance)
        except Exception as error:
            if runner is _in_reference:  # it lacks some ops in some types
                continue
            return trial.scope, largest, False, f"the repaired model fails to run: {brief(error)}"
        largest, agrees = max(largest, difference), agrees and close
        if broken:
            return trial.scope, largest, False, broken
    return trial.scope, largest, agrees, None


def _in_runtime(model: onnx.ModelProto, feeds: Feeds) -> Any:
    return session(model.SerializeToString()).run(None, feeds)


def _in_reference(model: onnx.ModelProto, feeds: Feeds) -> Any:
    if sum(feed.size for feed in feeds.values()) > _REFERENCE_ELEMENTS:
        raise ValueError("too large to run")
    from onnx.reference import ReferenceEvaluator

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ReferenceEvaluator(model).run(None, feeds)


def _arrays(output: Any) -> Iterator[NDArray[Any]]:
    if isinstance(output, list | dict):
        for part in output.values() if isinstance(output, dict) else output:
            yield from _arrays(part)
    else:
        yield np.asarray(output)


def _difference(expected: Any, actual: Any, tolerance: float) -> tuple[float, bool, str | None]:
    """The largest difference, whether it is only rounding, and what is broken outright."""
    largest, close = 0.0, True
    for old, new in zip(_arrays(expected), _arrays(actual), strict=True):
        if old.shape != new.shape or old.dtype.kind in "OUS":
            close = close and np.array_equal(old, new)
            continue
        a, b = old.astype(np.float64), new.astype(np.float64)
        finite = np.isfinite(a)
        if not np.isfinite(b[finite]).all():
            return largest, False, "the repaired model gives NaN or infinity where the original does not"
        gap = float(np.abs(a[finite] - b[finite]).max(initial=0))
        allowed = 0 if old.dtype.kind in "iub" else tolerance * max(np.abs(a[finite]).max(initial=0), 1e-3)
        largest = max(largest, gap)
        close = close and gap <= allowed and np.array_equal(a[~finite], b[~finite], equal_nan=True)
    return largest, bool(close), None
