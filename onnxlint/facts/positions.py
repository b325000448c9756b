"""Positions and timesteps: whole numbers that a model scales and takes the sine of."""

from onnxlint.facts.constants import Constants
from onnxlint.ir.constraints import cast_source, constraint_of
from onnxlint.ir.flow import Reach
from onnxlint.ir.graph import STATE, Constraint, Value
from onnxlint.ir.memo import Memo
from onnxlint.model.dtypes import INTS
from onnxlint.ops import traits


class Positions:
    def __init__(self, constants: Constants) -> None:
        self._constants, self._types = constants, constants.types
        self.is_scaled_position = Memo(_ingredients, self._derive, False)
        self.reaches_phase = Reach(lambda use: use.node.op in traits.PHASES, traits.MOVES | traits.MAKES_ANGLES)

    def is_angle(self, constraint: Constraint) -> bool:
        """Whether this op computes with a position on the way to a Sin or Cos."""
        reaches = any(map(self.reaches_phase.from_value, constraint.outputs))
        return reaches and any(map(self.is_scaled_position, constraint.operands))

    def _derive(self, value: Value) -> bool:
        if self._constants.known(value):
            return False
        return (
            self._types.actual(value) in INTS
            or value.op == "Range"
            or any(map(self.is_scaled_position, _ingredients(value)))
        )


def _ingredients(value: Value) -> list[Value]:
    if source := cast_source(value):
        return [source]
    constraint = constraint_of(value)
    if constraint is None or constraint.kind == STATE:
        return []
    return constraint.operands if constraint.op in traits.MOVES | traits.MAKES_ANGLES else []
