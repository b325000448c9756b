"""Represent float16 and bfloat16 numbers in float32: round arrays to them, and name the types that replace them."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.model.arrays import bfloat16_bits
from onnxlint.model.dtypes import BITS, HALVES, innermost_type
from onnxlint.ops.value_range import overflow_limit

LARGEST_HALF_VALUES = {dtype: overflow_limit(dtype) for dtype in HALVES}


def round_to_half(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Round an array to the 16-bit type `dtype`, with ties to even, and return the result as float32."""
    with np.errstate(over="ignore"):
        if dtype == "float16":
            return array.astype(np.float16).astype(np.float32)
        nearest = (bfloat16_bits(np.atleast_1d(array)) << 16).view(np.float32).reshape(array.shape)
        return np.where(np.isnan(array), array, nearest)


def overflows_half(number: float, dtype: str) -> bool:
    """Whether a finite number becomes infinite when it is rounded to this 16-bit type.

    A number only slightly above the type's maximum rounds down to it, and so does not overflow.
    """
    return abs(number) > LARGEST_HALF_VALUES[dtype] and bool(np.isinf(round_to_half(np.array([number]), dtype))[0])


@cache  # it is asked for each operand of each emulation
def widen_half_type(type_: str) -> str:
    """The type with float32 in place of float16 or bfloat16, also inside a container."""
    inner = innermost_type(type_)
    return type_.replace(inner, "float32") if inner in HALVES else type_


def numpy_stand_in_type(type_: str) -> str:
    """The type of the NumPy arrays that carry values of `type_` into and out of an emulated run.

    It is float32 for 16-bit floats, float8 and sub-byte types, most of which NumPy lacks, and otherwise `type_`.
    """
    is_small = type_ in BITS and (0 < BITS[type_] < 8 or type_.startswith("float8"))
    return "float32" if is_small else widen_half_type(type_)
