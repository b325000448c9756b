"""Tell a discrete choice that flips because its scores are nearly tied from one that is really wrong.

Two scores that differ by less than their rounding may swap places. One swap changes a label or the order of all
detections, so by their outputs alone most such models would count as broken.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.graph import Node, Value
from onnxlint.model.dtypes import FLOATS
from onnxlint.ops import traits
from onnxlint.runtime.emulation.cuts import (
    call_qualified_name,
    is_neither_model_input_nor_stored,
    with_function_body_nodes,
)
from onnxlint.runtime.emulation.runner import Outputs

_FEW = 0.1  # of one node's decisions; a single one is always few


class DiscreteChoices:
    """The results of ops that turn floats into a discrete choice, such as TopK, each with its float operands.

    It covers the main graph and the functions that it calls.
    """

    def __init__(self, typing: TypeCheckResult, needed: Collection[Node]) -> None:
        self.operands: dict[Value, list[Value]] = {}  # by the choice
        for node in with_function_body_nodes(needed):
            floats = [
                v for v in node.inputs if typing.types.actual_type(v) in FLOATS and is_neither_model_input_nor_stored(v)
            ]
            if node.op in traits.DECIDES and floats and node.outputs[-1].name:
                self.operands[node.outputs[-1]] = floats

    @property
    def choices_and_operands(self) -> list[Value]:
        """The results of ops such as TopK, and their float inputs. Both compared runs have to return these."""
        return [value for choice, operands in self.operands.items() for value in (choice, *operands)]

    def flipped_choices(self, expected: Outputs, actual: Outputs) -> list[Value]:
        """The results of ops such as TopK or ArgMax that differ between two runs."""
        known = (
            c
            for c, operands in self.operands.items()
            if all(call_qualified_name(v) in expected for v in (c, *operands))
        )
        return [
            choice
            for choice in known
            if not np.array_equal(*_expected_and_actual_array(choice, expected, actual), equal_nan=True)
        ]

    def is_near_tie(self, choice: Value, expected: Outputs, actual: Outputs, tolerance: float) -> bool:
        """Whether the result of an op such as TopK differs between two runs only because scores nearly tie.

        The op's inputs must agree within the tolerance. Its result must differ in only a few places, except for TopK,
        where one swap can shift every later place.
        """
        pairs = [_expected_and_actual_array(value, expected, actual) for value in self.operands[choice]]
        if all(_holds_only_whole_numbers(old) for old, _ in pairs):  # such as positions: they tie exactly or not at all
            return False
        is_close = all(_is_close_relative_to_spread(old, new, tolerance) for old, new in pairs)
        return is_close and _is_choice_change_minor(
            choice.producer_op, *_expected_and_actual_array(choice, expected, actual)
        )


def _expected_and_actual_array(value: Value, expected: Outputs, actual: Outputs) -> tuple[NDArray[Any], NDArray[Any]]:
    return expected[call_qualified_name(value)][0], actual[call_qualified_name(value)][0]


def _holds_only_whole_numbers(array: NDArray[Any]) -> bool:
    return bool((array == np.rint(array)).all())


def _is_close_relative_to_spread(old: NDArray[Any], new: NDArray[Any], tolerance: float) -> bool:
    """Whether the RMS difference of two arrays is within `tolerance` times the first's standard deviation.

    Their mean is left out of the scale, since a common offset does not affect a choice such as ArgMax.
    """
    if old.shape != new.shape:
        return False
    differs = old != new
    if not (np.isfinite(old[differs]).all() and np.isfinite(new[differs]).all()):
        return False
    finite = old[np.isfinite(old)].astype(np.float64)
    if not finite.size:
        return True
    gap = np.sqrt(np.square(old[differs].astype(np.float64) - new[differs]).sum() / finite.size)
    return bool(gap <= tolerance * (finite.std() if finite.size > 1 else abs(finite[0])))


def _is_choice_change_minor(op: str, old: NDArray[Any], new: NDArray[Any]) -> bool:
    if op == "TopK":  # one swap can shift every later place
        return old.shape == new.shape
    if op == "NonMaxSuppression":
        changed = set(map(tuple, old.tolist())) ^ set(map(tuple, new.tolist()))
        return len(changed) <= max(1, _FEW * len(old))
    if op in traits.ROUNDS_TO_WHOLE and old.shape == new.shape and (np.abs(old - new) > 1).any():
        return False  # no tie lies between numbers that far apart
    return old.shape == new.shape and int((old != new).sum()) <= max(1, _FEW * old.size)
