"""Hold a model's stored numbers against its reference's: which were lost in a conversion, and which are others."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxlint.compare.pairing import Pairing
from onnxlint.facts.idioms.masks import CONVERTED_MASK
from onnxlint.facts.rounding import CLAMPS
from onnxlint.ir.graph import Program, Value
from onnxlint.model import arrays, tensors
from onnxlint.model.dtypes import CODES, FLOATS, HALVES
from onnxlint.model.model import Model
from onnxlint.model.proto import TensorProto
from onnxlint.ops import traits
from onnxlint.runtime.emulation.cuts import is_stored
from onnxlint.runtime.emulation.halves import rounded

# Tables of positions or frequencies fit. Beyond it lie weights, which would make the file grow.
MOST_RESTORED_ELEMENTS = 1 << 17
_TINY = 1e-6  # converters lift what is smaller to 1e-7, or to float16's least number
_COMPARED_ELEMENTS = 4096  # at the start of a weight; another checkpoint differs nearly everywhere


class Original(NamedTuple):
    tensor: TensorProto  # in float32
    is_unchanged: bool


class Originals:
    """The constants of a reference."""

    def __init__(self, program: Program, pairing: Pairing) -> None:
        self._program, self._pairing = program, pairing

    def of(self, converted: Model, constant: Value) -> Original | None:
        """What a constant was converted from, if that can be found here and put back.

        Its own type says nothing, since a repair may have stored its rounded numbers in float32.
        """
        if not _can_be_restored(converted, constant) or (stored := numbers_of(converted, constant)) is None:
            return None
        for candidate in self._pairing.counterparts(constant):
            numbers = numbers_of(self._program.model, candidate)
            if numbers is not None and _converts_to(numbers, stored, constant.stored_type):
                return Original(_as_tensor(numbers), np.array_equal(numbers, stored, equal_nan=True))
        return None

    def lost(self, converted: Program) -> dict[Value, TensorProto]:
        """The small constants that a conversion has changed, as float32 tensors."""
        originals = {value: self.of(converted.model, value) for _, value, _ in converted.stored if value}
        return {value: found.tensor for value, found in originals.items() if found and not found.is_unchanged}

    def foreign(self, program: Program) -> tuple[list[Value], int]:
        """The float constants that come from none of their shape here, and how many could be compared.

        Names play no part, since an exporter numbers them anew each time.
        """
        by_shape: dict[tuple[int, ...], list[NDArray[Any]]] = {}
        for value, start in _starts(self._program):
            by_shape.setdefault(_shape(value), []).append(start)
        compared = [(value, start) for value, start in _starts(program) if _shape(value) in by_shape]

        def is_foreign(value: Value, start: NDArray[Any]) -> bool:
            return not any(_converts_to(own, start, value.stored_type) for own in by_shape[_shape(value)])

        return [value for value, start in compared if is_foreign(value, start)], len(compared)


def numbers_of(model: Model, value: Value) -> NDArray[Any] | None:
    """The numbers of a stored float of restorable size, as float32."""
    tensor = _float_tensor(model, value)
    if tensor is None or tensors.count(tensor) > MOST_RESTORED_ELEMENTS:
        return None
    with np.errstate(over="ignore"):
        return np.concatenate([np.zeros(0), *arrays.chunks_of(model, tensor)], dtype=np.float32).reshape(tensor.dims)


def _float_tensor(model: Model, value: Value) -> TensorProto | None:
    is_float = value.tensor is not None and is_stored(value) and value.stored_type in FLOATS
    return value.tensor if is_float and value.tensor is not None and tensors.is_readable(model, value.tensor) else None


def _starts(program: Program) -> list[tuple[Value, NDArray[Any]]]:
    """Each float constant that is read, with its first numbers."""
    stored = ((value, _float_tensor(program.model, value)) for _, value, _ in program.stored if value and value.uses)
    with np.errstate(over="ignore"):
        return [
            (value, chunk[:_COMPARED_ELEMENTS].astype(np.float32))
            for value, tensor in stored
            if tensor is not None
            for chunk in islice(arrays.chunks_of(program.model, tensor), 1)
        ]


def _shape(value: Value) -> tuple[int, ...]:
    return tuple(value.tensor.dims) if value.tensor is not None else ()


def _as_tensor(numbers: NDArray[Any]) -> TensorProto:
    return TensorProto(data_type=CODES["float32"], dims=numbers.shape, raw_data=numbers.astype("<f4").tobytes())


def _can_be_restored(model: Model, value: Value) -> bool:
    """An input's default belongs to the interface, and a heavy op keeps its weights."""
    is_large = value.tensor is not None and tensors.count(value.tensor) > tensors.SMALL
    is_weight = is_large and any(node.op in traits.HEAVY for node, _ in value.uses)
    is_interface = value.is_input and model.has_overridable_inputs
    return bool(value.uses) and value.stored_type != "float64" and not is_weight and not is_interface


def _converts_to(source: NDArray[Any], stored: NDArray[Any], stored_type: str | None) -> bool:
    """Whether each number is the same, or was rounded, clamped or flushed. If not, these are different constants."""
    if source.shape != stored.shape:
        return False
    is_same = (source == stored) | (np.isnan(source) & np.isnan(stored))
    is_clamped = np.isin(np.abs(stored), CLAMPS) & (np.abs(source) >= np.abs(stored))
    is_clamped |= (stored == CONVERTED_MASK) & (source <= stored)
    is_flushed = (np.abs(source) < _TINY) & (np.abs(stored) < _TINY)
    is_explained = is_same | is_flushed | (is_clamped & (np.sign(source) == np.sign(stored)))
    halves = [stored_type] if stored_type in HALVES else sorted(HALVES)
    return any((is_explained | (rounded(source, half) == stored)).all() for half in halves)
