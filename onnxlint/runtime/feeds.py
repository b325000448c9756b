"""In the worker: seeded inputs for a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

MOST_ELEMENTS = 1 << 24


def seeded(shape: Sequence[int], elem_type: int, seed: int) -> NDArray[Any]:
    if np.prod(shape, dtype=float) > MOST_ELEMENTS:
        raise ValueError("too large to run")
    random, dtype = np.random.default_rng(seed), onnx.helper.tensor_dtype_to_np_dtype(elem_type)
    if dtype.kind in "iub":  # valid as a mask, an index or a size
        return np.asarray(random.integers(0 if shape else 1, 2, shape)).astype(dtype)
    if not shape:
        return np.asarray(random.uniform(0.5, 1.0)).astype(dtype)
    return random.standard_normal(shape, np.float32).astype(np.float16).astype(dtype)


def seeded_feeds(graph: onnx.GraphProto, open_size: int) -> dict[str, NDArray[Any]]:
    """Every dimension that the graph leaves open gets `open_size`."""
    feeds, stored = {}, {tensor.name for tensor in graph.initializer}
    for seed, value in enumerate(graph.input):
        if value.name not in stored:
            tensor = value.type.tensor_type
            sizes = [dim.dim_value if dim.dim_value > 0 else open_size for dim in tensor.shape.dim]
            feeds[value.name] = seeded(sizes if tensor.HasField("shape") else [open_size], tensor.elem_type, seed)
    return feeds
