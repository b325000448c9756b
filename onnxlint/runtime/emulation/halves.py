"""The two 16-bit float types, on float32 arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.model.dtypes import HALVES
from onnxlint.ops.value_range import largest

LARGEST = {dtype: largest(dtype) for dtype in HALVES}


def rounded(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """To the nearest number of `dtype`, and of two the even one."""
    with np.errstate(over="ignore"):
        if dtype == "float16":
            return array.astype(np.float16).astype(np.float32)
        bits = np.atleast_1d(array).astype(np.float32).view(np.uint32)
        nearest = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32).reshape(array.shape)
        return np.where(np.isnan(array), array, nearest)


def overflows(number: float, dtype: str) -> bool:
    """Whether a finite number becomes infinite. One just past the largest still rounds down to it."""
    return abs(number) > LARGEST[dtype] and bool(np.isinf(rounded(np.array([number]), dtype))[0])
