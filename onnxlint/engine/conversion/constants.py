"""Store a model's float32 constants in 16 bits, and find those that do not survive it."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxlint.analysis.facts import rounding
from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.idioms.masks import CONVERTED_MASK
from onnxlint.ir.graph import Value
from onnxlint.model import arrays, external, tensors
from onnxlint.model.payloads import RAW_DATA, LazyBytes, TensorPayload
from onnxlint.model.proto import TensorProto
from onnxlint.model.wire import ByteSpan
from onnxlint.ops.value_range import overflow_limit, smallest_usable_magnitude


class ConvertedConstant(NamedTuple):
    """A float32 constant converted to 16 bits, and whether its values survive the conversion."""

    tensor: TensorProto  # in 16 bits
    survives: bool  # no number becomes infinite, the tensor as a whole keeps its digits, and a guard stays short of 1
    wide: TensorProto | None = None  # of a mask: its clamped numbers in float32
    is_too_large: bool = False


def convert_constants(
    facts: ProgramFacts, half: str, scratch: str, progress: Callable[[], object]
) -> dict[Value, ConvertedConstant]:
    """Convert to a 16-bit type each float32 constant that a node reads and whose data is available.

    Large ones are streamed to a file in the `scratch` folder, where each run of the model finds them.
    """
    program, converted = facts.program, dict[Value, ConvertedConstant]()
    by_message: dict[bytes, ConvertedConstant] = {}  # a function's constants appear at each call
    with open(os.path.join(scratch, "weights"), "wb") as file:
        for tensor, value, _ in program.stored_tensors:
            if value and value.stored_type == "float32" and value.uses and tensors.is_readable(program.model, tensor):
                key = tensor.SerializeToString()
                if key not in by_message or tensors.element_count(tensor) <= tensors.SMALL:
                    by_message[key] = _convert_constant(facts, value, tensor, half, file)
                    progress()
                converted[value] = by_message[key]
    return converted


def _convert_constant(
    facts: ProgramFacts, value: Value, tensor: TensorProto, half: str, file: BinaryIO
) -> ConvertedConstant:
    model, is_small = facts.program.model, tensors.element_count(tensor) <= tensors.SMALL
    is_mask, is_clamped, peak = facts.idiom_finder.mask_analysis.reaches_scores(value), False, 0.0

    def clamp_chunks_and_track_peak() -> Iterator[NDArray[Any]]:
        nonlocal is_clamped, peak
        for chunk in filter(len, arrays.read_array_chunks(model, tensor)):
            low, high = _finite_min_and_max(chunk)
            if is_mask and low < -overflow_limit(half):
                chunk = np.where(np.isfinite(chunk) & (chunk < CONVERTED_MASK), np.float32(CONVERTED_MASK), chunk)
                low, is_clamped = CONVERTED_MASK, True
            peak = max(peak, -low, high)
            yield chunk

    result, wide = arrays.copy_without_data(tensor, half), None
    if is_small:
        chunks = list(clamp_chunks_and_track_peak())
        result.raw_data = b"".join(arrays.encode_raw_data(chunk, half) for chunk in chunks)
        if is_clamped:
            wide = arrays.copy_without_data(tensor, "float32")
            wide.raw_data = b"".join(arrays.encode_raw_data(chunk, "float32") for chunk in chunks)
    else:
        file.write(bytes(-file.tell() % external.ALIGNMENT))
        start = file.tell()
        file.writelines(arrays.encode_raw_data(chunk, half) for chunk in clamp_chunks_and_track_peak())
        read = partial(tensors.file_chunks, file.name, ByteSpan(start, file.tell()))
        stream = LazyBytes(file.tell() - start, read, (file.name, start))
        result.raw_data = model.payloads.add(TensorPayload(RAW_DATA, stream))
    is_lost = (
        peak > overflow_limit(half)
        or 0 < peak < smallest_usable_magnitude(half)
        or (facts.is_scalar(value) and _rounds_to_one(peak, half))
    )
    return ConvertedConstant(result, not is_lost, wide, peak > overflow_limit(half))


def _rounds_to_one(number: float, half: str) -> bool:
    """Whether a number other than 1 rounds to 1 in this 16-bit type.

    That matters for a constant such as 0.9999, which is there to keep log(1 - x) finite.
    """
    return number != 1 and rounding.cast_number(number, half) == 1


def _finite_min_and_max(numbers: NDArray[Any]) -> tuple[float, float]:
    low, high = numbers.min(), numbers.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        finite = numbers[np.isfinite(numbers)]
        low, high = finite.min(initial=0), finite.max(initial=0)
    return float(low), float(high)
