"""Stand in for float16 and bfloat16 with float32: round to them, and name the types that replace them."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.model.arrays import bfloat16_bits
from onnxlint.model.dtypes import BITS, HALVES, element
from onnxlint.ops.value_range import largest

LARGEST = {dtype: largest(dtype) for dtype in HALVES}


def rounded(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Round an array to the 16-bit type `dtype`, with ties to even, and widen it again."""
    with np.errstate(over="ignore"):
        if dtype == "float16":
            return array.astype(np.float16).astype(np.float32)
        nearest = (bfloat16_bits(np.atleast_1d(array)) << 16).view(np.float32).reshape(array.shape)
        return np.where(np.isnan(array), array, nearest)


def overflows(number: float, dtype: str) -> bool:
    """Whether a finite number becomes infinite in a 16-bit type. One just past the largest still rounds down."""
    return abs(number) > LARGEST[dtype] and bool(np.isinf(rounded(np.array([number]), dtype))[0])


@cache  # it is asked for each operand of each emulation
def widened(type_: str) -> str:
    """The type with float32 in place of float16 or bfloat16, also inside a container."""
    inner = element(type_)
    return type_.replace(inner, "float32") if inner in HALVES else type_


def carrier(type_: str) -> str:
    """The type in which a value enters or leaves an emulation: NumPy lacks the small floats and integers."""
    is_small = type_ in BITS and (0 < BITS[type_] < 8 or type_.startswith("float8"))
    return "float32" if is_small else widened(type_)
