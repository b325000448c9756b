"""Decode the 8-bit float types without NumPy."""

import math
from functools import cache
from typing import NamedTuple


class _Float8Format(NamedTuple):
    fraction_bits: int
    bias: int  # of the exponent
    nans: tuple[int, ...]  # bytes
    infinities: tuple[int, ...] = ()


FORMATS = {
    "float8e4m3fn": _Float8Format(3, 7, (0x7F, 0xFF)),
    "float8e4m3fnuz": _Float8Format(3, 8, (0x80,)),
    "float8e5m2": _Float8Format(2, 15, (0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF), (0x7C, 0xFC)),
    "float8e5m2fnuz": _Float8Format(2, 16, (0x80,)),
    "float8e8m0": _Float8Format(0, 127, (0xFF,)),
}


@cache
def float8_decoding_table(dtype: str) -> list[float]:
    """The number that each of the 256 bytes stands for in this 8-bit float type."""
    return [_decode_byte(byte, FORMATS[dtype]) for byte in range(256)]


def _decode_byte(byte: int, form: _Float8Format) -> float:
    if byte in form.nans:
        return math.nan
    if not form.fraction_bits:  # all exponent, so it has neither a sign nor a zero
        return 2.0 ** (byte - form.bias)
    exponent, fraction = divmod(byte & 0x7F, 1 << form.fraction_bits)
    is_normal = exponent > 0
    size = (is_normal + fraction / (1 << form.fraction_bits)) * 2.0 ** (max(exponent, 1) - form.bias)
    return (-1 if byte & 0x80 else 1) * (math.inf if byte in form.infinities else size)
