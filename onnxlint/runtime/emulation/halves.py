"""The two 16-bit float types, on float32 arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.model.arrays import bfloat16_bits
from onnxlint.model.dtypes import BITS, HALVES, element
from onnxlint.ops.value_range import largest

LARGEST = {dtype: largest(dtype) for dtype in HALVES}


def rounded(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """To the nearest number of `dtype`, and of two the even one."""
    with np.errstate(over="ignore"):
        if dtype == "float16":
            return array.astype(np.float16).astype(np.float32)
        nearest = (bfloat16_bits(np.atleast_1d(array)) << 16).view(np.float32).reshape(array.shape)
        return np.where(np.isnan(array), array, nearest)


def overflows(number: float, dtype: str) -> bool:
    """Whether a finite number becomes infinite. One just past the largest still rounds down to it."""
    return abs(number) > LARGEST[dtype] and bool(np.isinf(rounded(np.array([number]), dtype))[0])


def widened(type_: str) -> str:
    inner = element(type_)
    return type_.replace(inner, "float32") if inner in HALVES else type_


def carrier(type_: str) -> str:
    """The type in which a value enters or leaves an emulation: NumPy lacks the small floats and integers."""
    is_small = type_ in BITS and (0 < BITS[type_] < 8 or type_.startswith("float8"))
    return "float32" if is_small else widened(type_)
