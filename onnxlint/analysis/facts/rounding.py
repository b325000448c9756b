"""Compute what a Cast does to a single number, and tell whether a model computes in 16 bits."""

import math
import struct
from enum import IntEnum

from onnxlint.ir.graph import Node, Program
from onnxlint.ir.types import TypeTable
from onnxlint.model.dtypes import FLOATS, HALVES, INT_RANGES, nearest_bfloat16_bits
from onnxlint.ops import traits

_MOST_ROUNDING = 2**-8  # of a number: bfloat16 rounds by as much, so only a subnormal is further off
CONVERTER_CLAMP_LIMITS = (10000.0, 65504.0)  # where the fp16 converters cut off large constants
_NEVER_ROUND = traits.ops_with_any_trait("moves", "measures", "control flow")


class CastEffect(IntEnum):
    """What a Cast does to a number, from best to worst."""

    EXACT = 0
    ROUNDED = 1
    BLURRED = 2  # so close to zero that most digits are lost
    TRUNCATED = 3
    FLUSHED = 4
    OVERFLOWS = 5


def cast_number(number: float, dtype: str) -> float | None:
    """The number after ONNX's Cast to `dtype`. None where that is undefined or wraps around."""
    if dtype == "bool":
        return bool(number)
    if dtype in INT_RANGES:
        low, high = INT_RANGES[dtype]
        return int(number) if math.isfinite(number) and low <= int(number) <= high else None
    if dtype not in FLOATS:
        return None
    if dtype == "float64" or not math.isfinite(number):
        return float(number)
    code = "<e" if dtype == "float16" else "<f"
    try:
        packed = struct.pack(code, float(number))
    except OverflowError:
        return math.copysign(math.inf, number)
    if dtype == "bfloat16":
        packed = (nearest_bfloat16_bits(int.from_bytes(packed, "little")) << 16).to_bytes(4, "little")
    return float(struct.unpack(code, packed)[0])


def classify_cast_effect(number: float, dtype: str) -> CastEffect:
    """The `CastEffect` that a Cast to `dtype` has on the number, such as exact, rounded or overflowing."""
    result = cast_number(number, dtype)
    if result is None:
        return CastEffect.OVERFLOWS
    if result == number or math.isnan(result):
        return CastEffect.EXACT
    if dtype not in FLOATS:
        return CastEffect.TRUNCATED
    if math.isinf(result):
        return CastEffect.OVERFLOWS
    if result == 0:
        return CastEffect.FLUSHED
    return CastEffect.ROUNDED if abs(result - number) <= abs(number) * _MOST_ROUNDING else CastEffect.BLURRED


def computes_in_16_bits(program: Program, types: TypeTable) -> bool:
    """Whether any op computes in a 16-bit float, or casts to one.

    Weights that are only stored in 16 bits, and cast up before use, do not count.
    """

    def rounds_to_16_bits(node: Node) -> bool:
        if node.op in _NEVER_ROUND or node.is_call or node.constant_type:
            return False
        values = node.outputs if node.op in traits.CASTS else (*node.inputs, *node.outputs)
        return any(types.intended(value) in HALVES for value in values)

    return not HALVES.isdisjoint(types.table.values()) and any(map(rounds_to_16_bits, program.nodes()))
