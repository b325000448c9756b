"""Leave masked scores out of an output: any very low number is right there, and would drown the others' errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.facts.idioms.masks import LEAST_MASK
from onnxlint.ir.constraints import cast_source, constraint_of
from onnxlint.ir.graph import Value
from onnxlint.ir.memo import Memo
from onnxlint.ops import traits
from onnxlint.ops.value_range import largest
from onnxlint.runtime.emulation.runner import Outputs
from onnxlint.typecheck.checker import Typing

FLOAT32_MASK = -1e9  # what models use, or less
_CLAMPED_MASK = -1e4  # the least that a converter makes of that
_MARGIN = 0.02  # scores are tiny beside the mask that is added to them
_KEEPS_MASK = traits.MOVES | traits.APPLIES_MASK | {"LogSoftmax"}


class MaskedScores:
    def __init__(self, typing: Typing) -> None:
        self._typing = typing
        self._may_be_masked = Memo(_carried_from, self._derive, False)

    def left_out(self, names: Sequence[str], expected: Outputs, actual: Outputs) -> tuple[Outputs, Outputs]:
        """The named outputs of both runs, with zeros where both are masked."""
        old, new = ({name: list(outputs[name]) for name in names} for outputs in (expected, actual))
        for name in (name for name in names if self._may_be_masked(self._typing.program.main.values[name])):
            for index, (right, found) in enumerate(zip(expected[name], actual[name], strict=False)):
                if right.dtype.kind == "f" and right.shape == found.shape and (low := found <= _CLAMPED_MASK).any():
                    masked = low & _looks_masked(right)
                    old[name][index], new[name][index] = np.where(masked, 0, right), np.where(masked, 0, found)
        return old, new

    def _derive(self, value: Value) -> bool:
        """Whether a mask's constant, or an input that may be one, reaches the value."""
        if value.node and value.op == "Mul":
            return any(map(self._is_mask_constant, value.node.inputs))
        if value.tensor is not None:
            return self._is_mask_constant(value)
        return value.is_model_input or any(map(self._may_be_masked, _carried_from(value)))

    def _is_mask_constant(self, value: Value) -> bool:
        return bool(self._typing.facts.constants.known(value)) and self._typing.ranges.of(value).low <= -LEAST_MASK


def _carried_from(value: Value) -> list[Value]:
    if source := cast_source(value):
        return [source]
    constraint = constraint_of(value)
    return constraint.operands if constraint and constraint.op in _KEEPS_MASK else []


def _looks_masked(array: NDArray[Any]) -> NDArray[Any]:
    """Whether a number is a float32 mask, or a score plus one or two of float16's."""
    masks = array / -largest("float16")
    return np.asarray((array <= FLOAT32_MASK) | (np.abs(masks - 1) < _MARGIN) | (np.abs(masks - 2) < _MARGIN))
