"""What becomes of a number in another type, and whether a model rounds to 16 bits at all."""

import math
import struct
from enum import IntEnum

from onnxlint.ir.graph import Node, Program
from onnxlint.ir.types import Types
from onnxlint.model.dtypes import FLOATS, HALVES, INT_RANGES, nearest_bfloat16_bits
from onnxlint.ops import traits

_MOST_ROUNDING = 2**-8  # of a number: bfloat16 rounds by as much, so only a subnormal is further off
CLAMPS = (10000.0, 65504.0)  # where the fp16 converters cut off large constants
_NEVER_ROUND = traits.having("moves", "measures", "control flow")


class Fit(IntEnum):
    """What a Cast does to a number, from best to worst."""

    EXACT = 0
    ROUNDED = 1
    BLURRED = 2  # so close to zero that most digits are lost
    TRUNCATED = 3
    FLUSHED = 4
    OVERFLOWS = 5


def cast(number: float, dtype: str) -> float | None:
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


def fit(number: float, dtype: str) -> Fit:
    """Classify what a Cast to `dtype` does to the number."""
    result = cast(number, dtype)
    if result is None:
        return Fit.OVERFLOWS
    if result == number or math.isnan(result):
        return Fit.EXACT
    if dtype not in FLOATS:
        return Fit.TRUNCATED
    if math.isinf(result):
        return Fit.OVERFLOWS
    if result == 0:
        return Fit.FLUSHED
    return Fit.ROUNDED if abs(result - number) <= abs(number) * _MOST_ROUNDING else Fit.BLURRED


def computes_in_16_bits(program: Program, types: Types) -> bool:
    """Whether any op rounds to 16 bits. Weights that are only stored so, and cast up to be used, do not count."""

    def rounds(node: Node) -> bool:
        if node.op in _NEVER_ROUND or node.is_call or node.stored_type:
            return False
        values = node.outputs if node.op in traits.CASTS else (*node.inputs, *node.outputs)
        return any(types.intended(value) in HALVES for value in values)

    return not HALVES.isdisjoint(types.table.values()) and any(map(rounds, program.nodes()))
